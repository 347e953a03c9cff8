"""SCAD (Fan and Li, 2001) and MCP (Zhang, 2010): penalties that level off.

At any point, such a penalty lies below its tangent, which is a weighted lasso (Zou and Li, 2008).
So the general solver descends it unchanged, taking a new tangent before each step, and the lasso's
certificate on the tangent certifies a stationary point.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

KNEES = {"mcp": 0.0, "scad": 1.0}


class Concavity(NamedTuple):
    """In units of lambda: the slope is the lasso's up to `knee`, and falls to 0 at `gamma`."""

    knee: jax.Array
    gamma: jax.Array

    def slope(self, size: jax.Array) -> jax.Array:
        """The penalty's slope, as a share of the lasso's."""
        falling = (self.gamma - size) / (self.gamma - self.knee)
        return jnp.where(size <= self.knee, 1, jnp.where(size < self.gamma, falling, 0))

    def curvature(self, size: jax.Array) -> jax.Array:
        """The derivative of `slope`."""
        return jnp.where((size > self.knee) & (size < self.gamma), 1 / (self.knee - self.gamma), 0)
