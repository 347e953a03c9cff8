"""Least squares."""

import math

import jax
import jax.numpy as jnp

from jaxsparse._families.family import Family


class Gaussian(Family):
    """Half the squared error."""

    link_name = "identity"
    depends_on_residual = True
    is_canonical = True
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
