"""What a name given as `penalty` stands for."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._path.implicit import follow_path
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.records import Keep, Path
from jaxsparse._path.walk import Control, solve_path
from jaxsparse._penalties.penalty import Penalty


class Parameter(NamedTuple):
    """A penalty's second parameter."""

    default: float
    allows: Callable[[Array], Array]
    rule: str


_NO_GAMMA = Parameter(1.0, lambda gamma: gamma == 1, "1")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """One path under one kind of `Penalty`. A method that does more overrides a step."""

    name: str
    gamma: Parameter = _NO_GAMMA
    kind: type[Penalty] = Penalty

    gammas_to_try: ClassVar[tuple[float, ...]] = ()  # in cross-validation, unless one is given
    has_pilot: ClassVar[bool] = False  # a fit in `adapt`, which `max_features` does not limit
    has_refit: ClassVar[bool] = False  # `finish` needs the whole path, and folds have no derivative

    @property
    def has_gamma(self) -> bool:
        """Whether the user may set it."""
        return self.gamma is not _NO_GAMMA

    @property
    def own_object(self) -> Any:
        """What the user passed as `penalty`, if that was no name."""
        return None

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. These names are part of its format."""
        return {"penalty": self.name}

    def check(self, gamma: Array) -> None:
        """Refuse a penalty that its solver could not certify."""

    def penalty(self, structure: Array | None, n_classes: int, **fields: Any) -> Penalty:
        """As in `Penalty.of`."""
        return self.kind.of(structure, n_classes, **fields)

    def adapt(
        self, problem: Problem, start: Point, control: Control, rows: Data, valid: jax.Array
    ) -> Problem:
        """The problem with any penalty weights that depend on each member's rows."""
        return problem

    def solve(
        self, problem: Problem, start: Point, lambdas: jax.Array, keep: Keep, control: Control
    ) -> tuple[Path, Path]:
        """The path at decreasing `lambdas`, and that of its walk."""
        walked = solve_path(problem, start, lambdas, self.on_the_way(problem, keep), control)
        return self.finish(problem, lambdas, walked, keep, control), walked

    def on_the_way(self, problem: Problem, keep: Keep) -> Keep:
        """What its walk must keep."""
        return keep

    def finish(
        self, problem: Problem, lambdas: jax.Array, walked: Path, keep: Keep, control: Control
    ) -> Path:
        """Its own path, from that of its walk."""
        return walked

    def follow(
        self,
        problem: Problem,
        lambdas: jax.Array,
        coef: jax.Array,
        status: jax.Array,
        coef_at_gamma: Callable[[jax.Array], jax.Array] | None = None,
    ) -> jax.Array:
        """A path's (L, P) solutions `coef`, as a function of the problem and the lambdas.

        Only a recipe that `has_refit` needs its solutions at other gammas.
        """
        return follow_path(problem, lambdas, coef, status)
