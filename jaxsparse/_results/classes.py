"""The linear predictors of a multinomial model."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._results.linear import Linear


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassLinear(Linear):
    """`coef` is (L, K, p) and `level` (L, K). The intercepts that it reports sum to 0."""

    @property
    def intercept(self) -> jax.Array:
        own = self._flat.intercept.reshape(self.level.shape)
        return own - own.mean(axis=-1, keepdims=True)

    @property
    def exact_intercept(self) -> np.ndarray:
        own = self._flat.exact_intercept.reshape(self.level.shape)
        return own - own.mean(axis=-1, keepdims=True)

    @property
    def selected(self) -> jax.Array:
        return jnp.any(jnp.abs(self.coef) > 0, axis=-2)

    def predictor(self, X: Any, offset: Any) -> jax.Array:
        common = self._flat.intercept.reshape(self.level.shape).mean(axis=-1, keepdims=True)
        return self._logits(X, offset) - jnp.expand_dims(common, -3)

    def expected(self, family: Family, X: Any, offset: Any) -> jax.Array:
        return family.mean(self._logits(X, offset))

    def _logits(self, X: Any, offset: Any) -> jax.Array:
        """(..., n, L, K), about the origin, so that a large common part costs no digits."""
        eta = self._flat.without_offset(X)
        eta = eta.reshape(*eta.shape[:-1], *self.level.shape[-2:])
        offset = self.checked_offset(offset, (eta.shape[-3], eta.shape[-1]))
        return eta + jnp.broadcast_to(offset[:, None], eta.shape)

    @property
    def _flat(self) -> Linear:
        """As L * K models."""
        level = self.level.reshape(*self.level.shape[:-2], -1)
        coef = self.coef.reshape(*level.shape, -1)
        return Linear(coef, level, self.origin, self.n_rows, self.has_offset, self.schema)
