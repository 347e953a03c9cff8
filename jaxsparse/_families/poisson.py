"""Poisson regression."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxsparse._families.family import Family
from jaxsparse._families.numbers import Numbers
from jaxsparse._inputs.checks import Array, require
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.spelling import setting
from jaxsparse._inputs.tracing import is_traced

# A held-out row can have any eta. Its weight of 0 must not meet an infinity.
_LARGEST_ETA = 40.0


@jax.tree_util.register_dataclass
class Counts(Outcome):
    """Numbers that are at least 0, and not all 0."""

    metrics = ("deviance", "mse")
    test_scores = ("deviance", "mse", "r2")
    is_count = True
    separation = "separates counts of 0 from the rest"

    @classmethod
    def encode(
        cls, y: Any, weight: Array, offset: Any, positive_class: Any, fit_intercept: bool
    ) -> Self:
        numbers = Numbers.encode(y, weight, offset, positive_class, fit_intercept)
        y, counted = numbers.y, weight > 0
        if not is_traced(y, counted):
            family = setting("family", "poisson")
            require("y", y, lambda y: (y >= 0) | ~counted, f"non-negative under {family}")
            require("y", y, lambda y: (y <= 1e15) | ~counted, f"at most 1e15 under {family}")
            if not y[counted].any():
                raise ValueError("y is 0 on every row with weight, so no finite model fits it")
        return cls(**vars(numbers))

    def is_valid(self) -> jax.Array:
        return super().is_valid() & ~jnp.any((self.weight > 0) & (self.y < 0))

    def essential_words(self) -> list[str]:
        return [" with a count above 0"]

    def split_strata(self) -> list[np.ndarray]:
        """Counts that are mostly 0 have two classes."""
        zero, positive = ((self.weight > 0) & rows for rows in (self.y == 0, self.y > 0))
        return [zero, positive] if zero.sum() > positive.sum() else [zero | positive]

    def _sides(self, y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(y > 0, y >= 0)]


class Poisson(Family):
    """Counts, or any outcome that is at least 0, with a logarithmic link."""

    link_name = "log"
    effect_name = "rate ratio"
    outcome = Counts
    limits = (0, math.inf)
    has_dispersion = False
    is_canonical = True

    def mean(self, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean)

    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return self.curvature(y, eta) - y * eta + gammaln(y + 1)

    def deviance(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        # Working from the ratio of mean to count keeps the digits of large counts.
        excess = jnp.minimum(eta, _LARGEST_ETA) - jnp.log(jnp.where(y > 0, y, 1))
        return 2 * jnp.where(y > 0, y * (jnp.expm1(excess) - excess), self.curvature(y, eta))

    def slope(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return self.curvature(y, eta) - y

    def curvature(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return jnp.exp(jnp.minimum(eta, _LARGEST_ETA))

    def third_derivative(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return self.curvature(y, eta)

    def remainder(self, y: jax.Array, eta: jax.Array, move: jax.Array) -> jax.Array:
        exact = jnp.expm1(jnp.minimum(move, _LARGEST_ETA)) - move
        return self.curvature(y, eta) * jnp.where(jnp.abs(move) < 0.03, move**2 / 2, exact)


POISSON = Poisson()
