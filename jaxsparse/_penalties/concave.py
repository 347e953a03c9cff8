"""Penalties that level off, such as SCAD (Fan and Li, 2001) and MCP (Zhang, 2010).

At any point, such a penalty lies below its tangent, which is a weighted lasso (Zou and Li, 2008).
So the lasso's solvers descend it unchanged, taking a new tangent before each step, and the lasso's
certificate on the tangent certifies a stationary point.
"""

import abc

import jax
import jax.numpy as jnp

from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._penalties.penalty import Penalty


class Concave(Penalty, abc.ABC):
    """The elastic net, with its L1 part bent down."""

    is_convex = False

    @abc.abstractmethod
    def slope(self, size: jax.Array) -> jax.Array:
        """As a share of the lasso's, for a standardised coefficient of `size` lambdas. 1 at 0."""

    def tangent(self, coef: jax.Array, lam: jax.Array) -> Penalty:
        return self.with_weights(self.l1 * self.slope(self._in_lambdas(coef, lam)), self.l2)

    def curvature(self, coef: jax.Array, lam: jax.Array) -> jax.Array:
        size = self._in_lambdas(coef, lam)
        bend = jax.jvp(self.slope, (size,), (jnp.ones_like(size),))[1]
        return lam * self.l2 + jnp.where(size > 0, bend, 0) * self.scale**2

    def _in_lambdas(self, coef: jax.Array, lam: jax.Array) -> jax.Array:
        return divide_or_zero(self.scale**2 * jnp.abs(coef), lam * self.l1)


@jax.tree_util.register_dataclass
class MCP(Concave):
    """The slope falls evenly, to 0 at `gamma`."""

    def slope(self, size: jax.Array) -> jax.Array:
        return jnp.where(size < self.gamma, (self.gamma - size) / self.gamma, 0)


@jax.tree_util.register_dataclass
class SCAD(Concave):
    """The slope is the lasso's up to 1, and falls to 0 at `gamma`."""

    def slope(self, size: jax.Array) -> jax.Array:
        falling = (self.gamma - size) / (self.gamma - 1)
        return jnp.where(size <= 1, 1, jnp.where(size < self.gamma, falling, 0))
