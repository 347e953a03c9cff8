"""A fitted linear predictor, held so that neither it nor its predictions lose digits."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._core.checks import Array, as_numbers, cast, require, require_finite
from jaxsparse._core.columns import Columns
from jaxsparse._core.data import Data
from jaxsparse._core.linalg import dot
from jaxsparse._core.origin import subtract_origin
from jaxsparse._core.status import is_traced


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Linear:
    """L models `level + (x - origin) @ coef` about one origin. A vmap adds leading axes."""

    coef: jax.Array  # (L, p), on the user's scale
    level: jax.Array  # (L,)
    origin: jax.Array  # (3, p): the sum of its rows is a typical training row
    has_offset: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_solver(cls, data: Data, columns: Columns, coef: jax.Array) -> "Linear":
        """From (L, p + 1) coefficients of `columns.values`.

        Members of a vmap that share X share the origin, so predicting does not copy X for each.
        """
        origin = jnp.concatenate([data.origin, columns.shift[None]])
        level = coef[:, 0] + data.y_origin
        return cls(coef[:, 1:] / columns.unit[None], level, origin, data.has_offset)

    @property
    def intercept(self) -> jax.Array:
        """The prediction at x = 0, (..., L)."""
        if is_traced(self):
            return self.level - dot(self.coef, self.origin.sum(axis=-2)[..., None])[..., 0]
        # The terms can be far larger than their sum, so add them in float64.
        origin = np.asarray(self.origin).sum(axis=-2, dtype=np.float64)
        at_origin = np.einsum("...lp,...p->...l", np.asarray(self.coef), origin)
        return jnp.asarray((np.asarray(self.level) - at_origin).astype(self.level.dtype))

    @property
    def n_nonzero(self) -> jax.Array:
        """How many features each model selects, (..., L)."""
        return jnp.sum(jnp.abs(self.coef) > 0, axis=-1, dtype=jnp.int32)

    def take(self, index: jax.Array) -> "Linear":
        """Model number `index` of each member, as a `Linear` with L = 1."""
        coef = jnp.take_along_axis(self.coef, index[..., None, None], axis=-2)
        level = jnp.take_along_axis(self.level, index[..., None], axis=-1)
        return dataclasses.replace(self, coef=coef, level=level)

    def centre(self, X: Any) -> tuple[Array, jax.Array]:
        """X less the first member's origin, and how far each member's origin lies from that.

        All members then share one copy of X.
        """
        X = as_numbers("X", X)
        p = self.coef.shape[-1]
        if X.ndim != 2 or X.shape[1] != p:
            raise ValueError(f"X must have shape (rows, {p}), as in the fit, but it is {X.shape}")
        if not is_traced(X, self):
            unused = ~(np.abs(np.asarray(self.coef)) > 0).reshape(-1, p).any(axis=0)
            require("X", X, lambda x: np.isfinite(x) | unused, "finite in the selected columns")
        first = self.origin.reshape(-1, 3, p)[0] if is_traced(self) else _first_origin(self.origin)
        apart = jnp.sum(self.origin - jnp.broadcast_to(first, self.origin.shape), axis=-2)
        return subtract_origin(X, first), apart

    def predictor(self, X: Any, offset: Any) -> jax.Array:
        """The linear predictor of each model, (..., n, L)."""
        centred, apart = self.centre(X)
        if offset is None:
            if self.has_offset:
                raise ValueError("offset is needed to predict, because the fit had one")
            offset = np.zeros(len(centred))
        offset = as_numbers("offset", offset)
        if offset.shape != (len(centred),):
            raise ValueError(f"offset must have shape ({len(centred)},), but it is {offset.shape}")
        require_finite("offset", offset)
        return _predictor(self.coef, self.level, centred, apart, cast(offset, self.coef.dtype))


def _first_origin(origin: jax.Array) -> np.ndarray:
    return np.asarray(origin).reshape(-1, *origin.shape[-2:])[0]


@jax.jit
def _predictor(
    coef: jax.Array, level: jax.Array, centred: jax.Array, apart: jax.Array, offset: jax.Array
) -> jax.Array:
    # NaN goes round the product, not through it: in a column that is not selected it is then
    # harmless, and an invalid member cannot spoil the gradient of the X that its batch shares.
    invalid = jnp.isnan(level)
    coef = jnp.where(invalid[..., None], 0, coef)
    finite = jnp.isfinite(centred)
    level = level - dot(coef, apart[..., None])[..., 0]
    eta = dot(coef, jnp.where(finite, centred, 0).T) + level[..., None]
    unreadable = dot((coef != 0).astype(coef.dtype), (~finite).astype(coef.dtype).T) > 0
    eta += jnp.broadcast_to(offset, eta.shape)
    return jnp.where(unreadable | invalid[..., None], jnp.nan, eta).mT
