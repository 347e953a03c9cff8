"""A fitted linear predictor, held so that neither it nor its predictions lose digits."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._design.design import Predictor
from jaxsparse._inputs.alignment import warn_if_misaligned
from jaxsparse._inputs.buckets import unpadded
from jaxsparse._inputs.cells import as_pandas, is_frame
from jaxsparse._inputs.checks import Array, as_numbers, cast, require_finite, require_range
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.missing import name_cell
from jaxsparse._inputs.origin import subtract_origin
from jaxsparse._inputs.schema import Schema
from jaxsparse._inputs.spelling import setting
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._numerics.linalg import dot
from jaxsparse._results.report import sparsity_ratio


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Linear:
    """L models `level + (x - origin) @ coef` about one origin. A vmap adds leading axes."""

    coef: jax.Array  # (L, p), on the user's scale
    level: jax.Array  # (L,)
    origin: jax.Array  # (3, p): the sum of its rows is a typical training row
    n_rows: jax.Array  # (): the training rows with weight
    has_offset: bool = dataclasses.field(metadata={"static": True})
    schema: Schema = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, predictor: Predictor, data: Data) -> "Linear":
        """From a solver's, with the data's names and without its padding."""
        coef, origin = (
            unpadded(field, data.X.shape[1]) for field in (predictor.coef, predictor.origin)
        )
        return cls(coef, predictor.level, origin, predictor.n_rows, data.has_offset, data.schema)

    @property
    def intercept(self) -> jax.Array:
        """The prediction at x = 0, (..., L)."""
        if is_traced(self):
            return self.level - dot(self.coef, self.origin.sum(axis=-2)[..., None])[..., 0]
        return jnp.asarray(self.exact_intercept.astype(self.level.dtype))

    @property
    def exact_intercept(self) -> np.ndarray:
        """`intercept` in float64, since its terms can be far larger than their sum."""
        origin = np.asarray(self.origin).sum(axis=-2, dtype=np.float64)
        return np.asarray(self.level) - np.einsum("...lp,...p->...l", np.asarray(self.coef), origin)

    @property
    def n_nonzero(self) -> jax.Array:
        """How many features each model selects, (..., L)."""
        return jnp.sum(jnp.abs(self.coef) > 0, axis=-1, dtype=jnp.int32)

    @property
    def sparsity_ratio(self) -> jax.Array:
        """`s log(p) / n` for each model, (..., L)."""
        s, n = self.n_nonzero.astype(np.float32), self.n_rows[..., None].astype(np.float32)
        return sparsity_ratio(s, self.coef.shape[-1], n)

    def centre(self, X: Any) -> tuple[Array, jax.Array]:
        """X less the first member's origin, and how far each member's origin lies from that.

        All members then share one copy of X.
        """
        X, p = self._read(X), self.coef.shape[-1]
        first = self.origin.reshape(-1, 3, p)[0] if is_traced(self) else _first_origin(self.origin)
        apart = jnp.sum(self.origin - jnp.broadcast_to(first, self.origin.shape), axis=-2)
        return subtract_origin(X, first), apart

    def _read(self, X: Any) -> Array:
        """New rows as a matrix, encoded and filled as the training rows were."""
        p, schema = self.coef.shape[-1], self.schema
        used = (
            None if is_traced(self) else (np.abs(np.asarray(self.coef)) > 0).reshape(-1, p).any(0)
        )
        row_labels = X.index if is_frame(X := as_pandas(X)) else None
        if row_labels is not None and schema.columns is not None:
            X = schema.encode(X, used)
        X = as_numbers("X", X)
        if X.ndim != 2 or X.shape[1] != p:
            raise ValueError(f"X must have shape (rows, {p}), as in the fit, but it is {X.shape}")
        if schema.fill is not None and X.dtype.kind == "f":
            xp: Any = jnp if is_traced(X) else np
            X = xp.where(xp.isnan(X), np.array([schema.fill], X.dtype), X)
        if used is not None and not is_traced(X):
            require_range("X", X, self.coef.dtype, used)
            # A model that left incomplete rows out predicts NaN for them.
            bad = (np.isinf(X) if schema.missing == "drop" else ~np.isfinite(X)) & used
            if bad.any():
                row, feature = np.argwhere(bad)[0]
                raise ValueError(
                    f"X must be finite in the selected columns, but {bad.sum():,} of their values "
                    f"are not, first at {name_cell(row, feature, schema, row_labels)}; a model "
                    f"that is fitted with {setting('missing', 'median')} or "
                    f"{setting('missing', 'drop')} can take gaps"
                )
        return X

    def predictor(self, X: Any, offset: Any) -> jax.Array:
        """The linear predictor of each model, (..., n, L)."""
        warn_if_misaligned(X, offset=offset)
        centred, apart = self.centre(X)
        if offset is None:
            if self.has_offset:
                raise ValueError("offset is needed to predict, because the fit had one")
            offset = np.zeros(len(centred))
        offset = as_numbers("offset", offset)
        if offset.shape != (len(centred),):
            raise ValueError(f"offset must have shape ({len(centred)},), but it is {offset.shape}")
        require_finite("offset", require_range("offset", offset, self.coef.dtype))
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
