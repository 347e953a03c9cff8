"""Least squares."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.checks import Array, as_vector, cast, require_finite
from jaxsparse._inputs.origin import find_origin, subtract_origin
from jaxsparse._inputs.outcome import Outcome, as_offsets, within_range
from jaxsparse._inputs.tracing import is_traced


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Quantities(Outcome):
    """Any numbers."""

    removed: Array | None = None  # the user's offset, where `y` has lost it

    metrics = ("deviance", "mse")
    test_scores = ("mse", "r2")
    per_row = (*Outcome.per_row, "removed")
    has_units = True

    @classmethod
    def encode(
        cls, y: Any, weight: Array, offset: Any, positive_class: Any, fit_intercept: bool
    ) -> Self:
        n, dtype, counted = len(weight), weight.dtype, weight > 0
        y, origin = as_vector("y", y, n, "row"), np.zeros((2, 1), dtype)
        require_finite("y", y)
        has_offset, removed = offset is not None, None
        if has_offset and not is_traced(y, offset):
            # Least squares sees only their difference, which rounding each could erase.
            removed, offset = np.asarray(as_offsets(offset, (n,), dtype), float), None
            y = y - removed
        if fit_intercept:
            origin = find_origin(y[:, None], counted, dtype)
        y = within_range("y", y, subtract_origin(y[:, None], origin)[:, 0], counted)
        return cls.of(
            y, weight, offset, origin=origin.sum(), has_offset=has_offset, removed=removed
        )

    def padded(self, n: int) -> Self:
        return dataclasses.replace(super().padded(n), removed=None)

    def nameless(self) -> Self:
        removed = None if self.removed is None else cast(self.removed, self.y.dtype)
        return dataclasses.replace(super().nameless(), removed=removed)

    def essential_rows(self) -> Array:
        return self.weight[None] > 0

    def _is_positive(self) -> Array:
        return self.y > np.inf

    def baseline(self) -> Array:
        if self.removed is None:
            return super().baseline()
        return self.origin + (cast(self.removed, self.y.dtype) if is_traced(self) else self.removed)

    def _in_one_number(self) -> Array:
        return self.y - self.offset


class Gaussian(Family):
    """Half the squared error."""

    name = "gaussian"
    link_name = "identity"
    outcome = Quantities
    limits = (-math.inf, math.inf)
    max_move = math.inf
    is_quadratic = True

    def mean(self, eta: jax.Array) -> jax.Array:
        return eta

    def link(self, mean: jax.Array) -> jax.Array:
        return mean

    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return (y - eta) ** 2 / 2

    def deviance(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return (y - eta) ** 2

    def slope(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return eta - y

    def curvature(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return jnp.ones_like(eta)

    def third_derivative(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return jnp.zeros_like(eta)

    def remainder(self, y: jax.Array, eta: jax.Array, move: jax.Array) -> jax.Array:
        return move**2 / 2


GAUSSIAN = Gaussian()
