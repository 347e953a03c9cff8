"""Least squares for m outcomes on one support (Obozinski, Taskar and Jordan, 2010).

To a solver, a fit is m adjacent members of a group, as a multinomial one is. Only the penalty joins
them.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.gaussian import Gaussian
from jaxsparse._families.loss import Loss, by_member
from jaxsparse._families.numbers import Quantities
from jaxsparse._inputs.alignment import in_class_order
from jaxsparse._inputs.checks import Array, as_numbers, listing
from jaxsparse._inputs.labels import Labels, plain_label
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.survival import refuse_survival
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._numerics.linalg import weighted_sum


@jax.tree_util.register_dataclass
class Vectors(Quantities):
    """`y` is (n, m) and `origin` (1, m). Its `labels` name the outcomes."""

    @classmethod
    def as_given(cls, y: Any, n: int, allows_gaps: bool) -> Any:
        refuse_survival(y)
        if len(shape := np.shape(y)) != 2 or shape[0] != n or not shape[1]:
            raise ValueError(
                f"y must have shape ({n},), or ({n}, m) for m outcomes, with a row for each row of "
                f"X, but its shape is {shape}{'; transpose it' * (shape[1:] == (n,))}"
            )
        if not hasattr(y, "iloc"):
            return as_numbers("y", y)
        if text := [name for name, dtype in y.dtypes.items() if dtype.kind not in "biuf"]:
            raise ValueError(f"y must hold numbers, but its column {text[0]!r} does not")
        return y.astype(float)

    @staticmethod
    def gaps(y: Any, n: int) -> np.ndarray:
        return np.zeros(n, bool) if is_traced(y) else np.isnan(np.asarray(y)).any(axis=1)

    @classmethod
    def encode(
        cls, y: Any, weight: Array, offset: Any, positive_class: Any, fit_intercept: bool
    ) -> Self:
        names = tuple(map(plain_label, y.columns)) if hasattr(y, "iloc") else None
        if names and len(set(names)) < len(names):
            raise ValueError(f"the columns of y must have distinct names: {listing(names)}")
        labels = Labels(np.arange(y.shape[1], dtype=weight.dtype), names)
        offset = in_class_order("offset", offset, labels.classes)
        return cls.about_own_origin(
            as_numbers("y", y), weight, offset, fit_intercept, labels=labels
        )

    @property
    def has_classes(self) -> bool:
        return False

    def codes(self) -> np.ndarray:
        return np.unique(self.y, axis=0, return_inverse=True)[1].ravel()

    @staticmethod
    def describe(labels: Labels | None) -> str:
        return f", outcomes {listing(labels.classes, 6)}" if labels else ""

    def indicators(self) -> Array:
        return self.y.T

    def _in_one_number(self) -> Array:
        mix = np.cos(np.arange(self.y.shape[1])).astype(self.y.dtype)
        return ((self.y - self.offset) * mix[None]).sum(axis=1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StackedLoss(Loss):
    """Each member has its own `y` and `offset`."""

    # Or JAX would take it for a `Loss`, which has the same fields.
    is_stacked: bool = dataclasses.field(default=True, metadata={"static": True})

    @classmethod
    def of(cls, rows: Outcome, weight: jax.Array, family: Any) -> "StackedLoss":
        return cls(*by_member(rows.y, rows.offset, weight), family)

    def null_intercept(self) -> jax.Array:
        return weighted_sum(self.weight, self.y - self.offset)


@dataclasses.dataclass(frozen=True)
class MultiGaussian(Gaussian):
    """What "gaussian" means for a matrix. `y` and `eta` have a last axis for the outcomes."""

    n_outcomes: int = 0

    name = "gaussian"
    outcome = Vectors
    joint_loss = StackedLoss
    shares_support = True

    @property
    def n_members(self) -> int:
        return self.n_outcomes

    def suited_to(self, outcome: Outcome) -> Self:
        return dataclasses.replace(self, n_outcomes=outcome.offset.shape[1])

    def total_loss(self, y: Any, eta: jax.Array, weight: jax.Array) -> jax.Array:
        return weighted_sum(weight, self.squared_error(y, eta)) / 2

    def mean_deviance(self, y: Any, eta: jax.Array, weight: jax.Array) -> jax.Array:
        return weighted_sum(weight, self.squared_error(y, eta)) / jnp.sum(weight)

    def squared_error(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return jnp.sum((y - eta.reshape(y.shape)) ** 2, axis=-1)  # a solver has no axis for m = 1
