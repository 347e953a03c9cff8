"""What SCAD, MCP and a penalty of the user's stand for."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.parts import as_part, code_of, is_own
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._path.recipe import Parameter, Recipe
from jaxsparse._penalties.concave import MCP, SCAD, Concave, ConcavePenalty
from jaxsparse._penalties.penalty import Penalty

_SIZES = np.array([0, *np.geomspace(1e-3, 1e3, 61)], np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Levelling(Recipe):
    """A path under a `Concave` penalty of this shape."""

    shape: ConcavePenalty
    kind: type[Penalty] = Concave

    def penalty(self, structure: Array | None, n_classes: int, **fields: Any) -> Penalty:
        return super().penalty(structure, n_classes, shape=self.shape, **fields)

    @property
    def own_object(self) -> ConcavePenalty | None:
        return self.shape if is_own(self.shape) else None

    def settings(self) -> dict[str, Any]:
        code = {"penalty's code": code_of(self.shape.slope)} if is_own(self.shape) else {}
        return super().settings() | code

    def check(self, gamma: Array) -> None:
        if not is_own(self.shape):
            return
        gamma = np.float32(self.gamma.default if is_traced(gamma) else gamma)
        with jax.core.eval_context():
            slope = np.asarray(self.shape.slope(*jax.device_put((_SIZES, gamma))))
        falls = slope.shape == _SIZES.shape and np.all(np.diff(slope, append=0) <= 1e-6)
        if not falls or abs(slope[0] - 1) > 1e-6:
            raise ValueError(
                f"{type(self.shape).__name__}.slope must work element by element, be 1 at 0, never "
                f"rise and never be negative, but with gamma {gamma:g} it does not"
            )


def _above(least: int, default: float) -> Parameter:
    return Parameter(default, _ABOVE[least], f"above {least} and finite")


# Functions that close over nothing, so that a stage's trace can be kept.
_ABOVE = {
    0: lambda gamma: (gamma > 0) & (gamma < np.inf),
    1: lambda gamma: (gamma > 1) & (gamma < np.inf),
    2: lambda gamma: (gamma > 2) & (gamma < np.inf),
}
SCAD_PATH = Levelling("scad", _above(2, 3.7), shape=SCAD())
MCP_PATH = Levelling("mcp", _above(1, 3.0), shape=MCP())


def own_recipe(penalty: Any) -> Recipe:
    """For an object of the user's."""
    shape = as_part("penalty", penalty, ConcavePenalty, ("slope",))
    return Levelling(shape.name, _above(0, shape.gamma), shape=shape)
