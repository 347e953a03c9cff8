"""Outcomes that are plain numbers."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import Array, as_vector, cast, require_finite
from jaxsparse._inputs.origin import find_origin, subtract_origin
from jaxsparse._inputs.outcome import Outcome, along_rows, as_offsets, within_range
from jaxsparse._inputs.tracing import is_traced


@jax.tree_util.register_dataclass
class Numbers(Outcome):
    """As they were given. Their family says which it takes."""

    metrics = ("deviance", "mse")
    test_scores = ("deviance", "mse", "r2")
    separation = "separates the outcomes at a limit of the family from the rest"

    @classmethod
    def encode(
        cls, y: Any, weight: Array, offset: Any, positive_class: Any, fit_intercept: bool
    ) -> Self:
        require_finite("y", y := as_vector("y", y, len(weight), "row"))
        return cls.of(within_range("y", y, cast(y, weight.dtype), weight > 0), weight, offset)

    def counted(self) -> Self:
        """0 may be no outcome that the family takes, so a row with weight lends its own."""
        stand_in = jax.lax.stop_gradient(jnp.asarray(self.y)[jnp.argmax(self.weight)][None])
        y = jnp.where(along_rows(self.weight > 0, self.y), self.y, stand_in)
        return dataclasses.replace(super().counted(), y=y)

    def essential_rows(self) -> Array:
        return self.weight[None] > 0


@jax.tree_util.register_dataclass
class Measurements(Numbers):
    """With noise of an unknown size."""

    has_units = True


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Quantities(Measurements):
    """For a loss of the residual alone, which lets them lose their level and their offset."""

    removed: Array | None = None  # the user's offset, where `y` has lost it

    test_scores = ("mse", "r2")  # type: ignore[assignment]
    per_row = (*Outcome.per_row, "removed")
    separation = None  # type: ignore[assignment]

    @classmethod
    def encode(
        cls, y: Any, weight: Array, offset: Any, positive_class: Any, fit_intercept: bool
    ) -> Self:
        return cls.about_own_origin(
            as_vector("y", y, len(weight), "row"), weight, offset, fit_intercept
        )

    @classmethod
    def about_own_origin(
        cls, y: Array, weight: Array, offset: Any, fit_intercept: bool, **fields: Any
    ) -> Self:
        """`encode`, for a `y` whose shape has been checked."""
        dtype, counted, columns = weight.dtype, weight > 0, y.shape[1:]
        require_finite("y", y)
        fields |= {"has_offset": offset is not None}
        if offset is not None and not is_traced(y, offset):
            # The loss sees only their difference, which rounding each could erase.
            fields["removed"], offset = np.asarray(as_offsets(offset, y.shape, dtype), float), None
            y = y - fields["removed"]
        matrix = y.reshape(len(y), -1)
        origin = np.zeros((2, matrix.shape[1]), dtype)
        origin = find_origin(matrix, counted, dtype) if fit_intercept else origin
        rounded = subtract_origin(matrix, origin).reshape(y.shape)
        y = within_range("y", y, rounded, along_rows(counted, y))
        fields["origin"] = origin.sum(axis=0, keepdims=True) if columns else origin.sum()
        return cls.of(y, weight, offset, *columns, **fields)

    def padded(self, n: int) -> Self:
        return dataclasses.replace(super().padded(n), removed=None)

    def nameless(self) -> Self:
        removed = None if self.removed is None else cast(self.removed, self.y.dtype)
        return dataclasses.replace(super().nameless(), removed=removed)

    def _is_positive(self) -> Array:
        return self.weight > np.inf

    def baseline(self) -> Array:
        if self.removed is None:
            return super().baseline()
        return self.origin + (cast(self.removed, self.y.dtype) if is_traced(self) else self.removed)

    def _in_one_number(self) -> Array:
        return self.y - self.offset
