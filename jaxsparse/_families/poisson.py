"""Poisson regression."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from jaxsparse._families.family import Family

# A held-out row can have any eta. Its weight of 0 must not meet an infinity.
_LARGEST_ETA = 40.0


class Poisson(Family):
    """Counts, or any outcome that is at least 0, with a logarithmic link."""

    name = "poisson"
    link_name = "log"
    outcome = "counts"
    limits = (0, math.inf)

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
