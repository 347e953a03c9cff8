"""Gamma regression."""

import math

import jax
import jax.numpy as jnp

from jaxsparse._families.family import Family


class Gamma(Family):
    """Positive outcomes whose spread grows with their mean, such as costs, with a logarithmic link.

    The loss is `y / mean + log(mean)`, so `lam` means what it does for `Gamma(link="log")` in
    glmnet. The distribution's shape is not estimated.

    Example:
        >>> import jaxsparse as js
        >>> fit = js.fit_glm([[0.0], [1.0]], [1.0, 4.0], 0.0, family=js.Gamma())
        >>> fit.predict([[2.0]]).round(1).tolist()
        [16.0]
    """

    link_name = "log"
    limits = (0, math.inf)

    def accepts(self, y: jax.Array) -> jax.Array:
        return y > 0

    def mean(self, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean)

    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        # Less a perfect fit's, and from the ratio alone, so that the unit of y costs no digits.
        log_ratio = jnp.log(y) - eta
        return jnp.expm1(log_ratio) - log_ratio
