"""A design as each member of a group sees it: about its own means, with its own scales.

They are applied to vectors, before and after each product, so all members share every product.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._design.design import Design
from jaxsparse._inputs.checks import Array
from jaxsparse._numerics.linalg import divide_or_zero, weighted_sum
from jaxsparse._numerics.sums import less_products


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Centred:
    """Coefficients multiply the design's columns less `mean`."""

    design: Design
    mean: jax.Array  # (G, P)
    inverse_scale: jax.Array  # (G, P): what standardises a column; 0 if it is of no use

    @classmethod
    def of(
        cls, design: Design, mean: jax.Array, scale: jax.Array, fit_intercept: Array
    ) -> "Centred":
        """Without an intercept, nothing is centred."""
        is_feature = np.arange(design.shape[0])[None] > 0
        # Centring only renames the intercept, so any fixed centre gives the same derivatives.
        mean = jnp.where(is_feature & fit_intercept, lax.stop_gradient(mean), 0)
        scale = jnp.where(is_feature, scale, jnp.asarray(fit_intercept, scale.dtype))
        return cls(design, mean, divide_or_zero(1, scale))

    @property
    def shape(self) -> tuple[int, ...]:
        """(P, n)."""
        return self.design.shape

    def times(self, coef: jax.Array) -> jax.Array:
        """From (G, P) to (G, n)."""
        return self.design.times(coef) - weighted_sum(self.mean, coef)[:, None]

    def correlate(self, rows: jax.Array) -> jax.Array:
        """The transpose of `times`. More axes may come first."""
        raw = self.design.correlate(rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], -1)
        # The intercept's column is all ones, so its product is the rows' sum.
        return raw - raw[..., :1] * jnp.broadcast_to(self.mean, raw.shape)

    def column(self, j: jax.Array) -> jax.Array:
        """One coordinate's column, for each member, (G, n)."""
        return self.design.take(j)[None] - lax.dynamic_slice_in_dim(self.mean, j, 1, axis=1)

    def dense(self) -> jax.Array:
        """The (P, n) matrix, about the members' average mean."""
        return self.design.take(slice(None)) - jnp.mean(self.mean, axis=0)[:, None]

    def standardised(self) -> jax.Array:
        """`dense` with unit scales, for a group of one."""
        return self.dense() * self.inverse_scale[0, :, None]

    def restrict(self, index: jax.Array) -> "Centred":
        """A working set, of which the first is the intercept's coordinate."""
        return Centred(
            self.design.restrict(index), self.mean[:, index], self.inverse_scale[:, index]
        )

    def take(self, index: jax.Array) -> jax.Array:
        """Any rows of `dense`."""
        return self.design.take(index) - jnp.mean(self.mean[:, index], axis=0)[:, None]

    def first_member(self) -> "Centred":
        """As a group of one."""
        return Centred(self.design, self.mean[:1], self.inverse_scale[:1])

    def without_intercept(self) -> "Centred":
        """Still centred, but with no use for the intercept's coordinate."""
        return dataclasses.replace(self, inverse_scale=self.inverse_scale.at[:, 0].set(0))

    def uncentred(self, coef: jax.Array) -> jax.Array:
        """The same model's coefficients for the design as it is."""
        mean = jnp.broadcast_to(self.mean, coef.shape)
        return coef.at[:, 0].set(less_products(coef[:, 0], mean, coef))

    def centred(self, coef: jax.Array) -> jax.Array:
        """The inverse of `uncentred`."""
        return coef.at[:, 0].add(weighted_sum(self.mean, coef))
