"""Penalties that level off, such as SCAD (Fan and Li, 2001) and MCP (Zhang, 2010).

At any point, such a penalty lies below its tangent, which is a weighted lasso (Zou and Li, 2008).
So the lasso's solvers descend it unchanged, taking a new tangent before each step, and the lasso's
certificate on the tangent certifies a stationary point.
"""

import dataclasses

import jax
import jax.numpy as jnp

from jaxsparse._inputs.parts import Part
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._penalties.penalty import Penalty


class ConcavePenalty(Part):
    """The base of a penalty of your own that levels off. Pass an object of it as `penalty`.

    Define `slope`. Each fit is certified as a stationary point, as those of SCAD and MCP are.

    Attributes:
        name: For summaries; by default the class's, in lower case.
        gamma: The default of the fit's `gamma`, which must be positive. Unlike the object's own
            attributes, that can be traced and differentiated.

    Example:
        >>> import jaxsparse as js
        >>> class Log(js.ConcavePenalty):
        ...     gamma = 5.0
        ...
        ...     def slope(self, size, gamma):
        ...         return gamma / (gamma + size)
        >>> fit = js.fit_glm([[-1.0], [1.0]], [0.0, 4.0], 0.5, family="gaussian", penalty=Log())
        >>> round(float(fit.coef[0]), 2)  # the lasso's is 1.5
        1.7
    """

    gamma: float = 1.0

    def slope(self, size: jax.Array, gamma: jax.Array) -> jax.Array:
        """The derivative over the lasso's, at `size` lambdas: 1 at 0, never rising, never negative.

        `size` is a standardised coefficient's, and the function works element by element.
        """
        raise NotImplementedError


class MCP(ConcavePenalty):
    """The slope falls evenly, to 0 at `gamma`."""

    def slope(self, size: jax.Array, gamma: jax.Array) -> jax.Array:
        return jnp.where(size < gamma, (gamma - size) / gamma, 0)


class SCAD(ConcavePenalty):
    """The slope is the lasso's up to 1, and falls to 0 at `gamma`."""

    def slope(self, size: jax.Array, gamma: jax.Array) -> jax.Array:
        falling = (gamma - size) / (gamma - 1)
        return jnp.where(size <= 1, 1, jnp.where(size < gamma, falling, 0))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Concave(Penalty):
    """The elastic net, with its L1 part bent down."""

    shape: ConcavePenalty = dataclasses.field(metadata={"static": True})

    is_convex = False

    def tangent(self, coef: jax.Array, lam: jax.Array) -> Penalty:
        return self.with_weights(self.l1 * self._slope(self._in_lambdas(coef, lam)), self.l2)

    def curvature(self, coef: jax.Array, lam: jax.Array) -> jax.Array:
        size = self._in_lambdas(coef, lam)
        bend = jax.jvp(self._slope, (size,), (jnp.ones_like(size),))[1]
        return lam * self.l2 + jnp.where(size > 0, bend, 0) * self.scale**2

    def _slope(self, size: jax.Array) -> jax.Array:
        return self.shape.slope(size, self.gamma)

    def _in_lambdas(self, coef: jax.Array, lam: jax.Array) -> jax.Array:
        return divide_or_zero(self.scale**2 * jnp.abs(coef), lam * self.l1)
