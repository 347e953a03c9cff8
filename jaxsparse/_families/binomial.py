"""Logistic regression."""

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy

from jaxsparse._families.family import Family


class Binomial(Family):
    """The logistic loss, for outcomes in [0, 1]."""

    name = "binomial"
    link_name = "logit"
    outcome = "classes"
    limits = (0, 1)

    def mean(self, eta: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(eta)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean) - jnp.log1p(-mean)

    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        smaller = jnp.log1p(jnp.exp(jnp.where(eta > 0, -eta, eta)))
        return smaller + jnp.where(eta > 0, 1 - y, -y) * eta

    def deviance(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        # Keeping 0 and 1 out of the logarithms keeps the derivative in y finite.
        inside = (y > 0) & (y < 1)
        share = jnp.where(inside, y, 0.5)
        entropy = jnp.where(inside, -xlogy(share, share) - xlogy(1 - share, 1 - share), 0)
        return 2 * (self.loss(y, eta) - entropy)

    def slope(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        # Working from the smaller probability keeps the digits of well-fitted rows.
        smaller = jax.nn.sigmoid(jnp.where(eta > 0, -eta, eta))
        return jnp.where(eta > 0, (1 - y) - smaller, smaller - y)

    def curvature(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        smaller = jax.nn.sigmoid(jnp.where(eta > 0, -eta, eta))
        return smaller * (1 - smaller)

    def third_derivative(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return self.curvature(y, eta) * (1 - 2 * self.mean(eta))

    def remainder(self, y: jax.Array, eta: jax.Array, move: jax.Array) -> jax.Array:
        move = jnp.where(eta > 0, -move, move)
        eta = -jnp.abs(eta)
        exact = jax.nn.softplus(eta + move) - jax.nn.softplus(eta) - self.mean(eta) * move
        return jnp.where(jnp.abs(move) < 0.03, self.curvature(y, eta) * move**2 / 2, exact)


BINOMIAL = Binomial()
