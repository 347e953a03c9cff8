"""Robust regression (Huber, 1964)."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from jaxsparse._families.family import Family


@dataclasses.dataclass(frozen=True)
class Huber(Family):
    """Half the squared residual up to `delta`, and linear beyond, so that outliers pull less.

    Args:
        delta: In the units of y. At 1.345 deviations of normal noise, a fit keeps 95% of the
            efficiency of least squares.

    Example:
        >>> import jaxsparse as js
        >>> X, y = [[0.0], [1.0], [2.0], [3.0], [4.0]], [0.0, 1.0, 500.0, 3.0, 4.0]
        >>> fit = js.fit_glm(X, y, 0.0, family=js.Huber(1.0))
        >>> round(float(fit.intercept), 2), round(float(fit.coef[0]), 2)
        (0.25, 1.0)
    """

    delta: float

    link_name = "identity"
    depends_on_residual = True

    def __post_init__(self) -> None:
        if isinstance(self.delta, jax.core.Tracer) or not 0 < self.delta < math.inf:
            raise ValueError(f"delta must be a positive, finite constant, but it is {self.delta}")
        object.__setattr__(self, "delta", float(self.delta))

    @property
    def max_move(self) -> float:  # type: ignore[override]
        return self.delta

    def mean(self, eta: jax.Array) -> jax.Array:
        return eta

    def link(self, mean: jax.Array) -> jax.Array:
        return mean

    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        pull = self.slope(y, eta)
        return pull * (eta - y - pull / 2)

    def slope(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return jnp.clip(eta - y, -self.delta, self.delta)

    def remainder(self, y: jax.Array, eta: jax.Array, move: jax.Array) -> jax.Array:
        before, after = self.slope(y, eta), self.slope(y - eta, move)
        return (after - before) * ((after - before) / 2 + (move - (y - eta) - after))
