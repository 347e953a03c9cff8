"""A fitted linear predictor, held so that neither it nor its predictions lose digits."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._design.design import Predictor
from jaxsparse._design.sparse import Sparse
from jaxsparse._inputs.alignment import in_row_order
from jaxsparse._inputs.buckets import unpadded
from jaxsparse._inputs.cells import as_pandas, is_frame
from jaxsparse._inputs.checks import Array, as_numbers, cast, require_finite, require_range
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.forking import require_own_process
from jaxsparse._inputs.missing import name_cell
from jaxsparse._inputs.origin import subtract_origin
from jaxsparse._inputs.schema import Schema
from jaxsparse._inputs.sparse import (
    as_compressed,
    of_compressed,
    of_traced,
    should_stay_sparse,
    unnamed,
)
from jaxsparse._inputs.spelling import setting
from jaxsparse._inputs.storage import Storage
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._numerics.linalg import dot, inner
from jaxsparse._results.report import sparsity_ratio
from jaxsparse._runtime.compiling import stage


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

    of_each_model: ClassVar[tuple[str, ...]] = ("coef", "level")  # the fields that have L's axis

    @classmethod
    def of(cls, predictor: Predictor, data: Data) -> Self:
        """From a solver's, with the data's names and without its padding."""
        coef, origin = (
            unpadded(field, data.X.shape[1]) for field in (predictor.coef, predictor.origin)
        )
        return cls(
            coef, predictor.level, origin, predictor.n_rows, data.outcome.has_offset, data.schema
        )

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
    def selected(self) -> jax.Array:
        """The features that each model selects, (..., L, p)."""
        return jnp.abs(self.coef) > 0

    @property
    def n_nonzero(self) -> jax.Array:
        """How many they are, (..., L)."""
        return jnp.sum(self.selected, axis=-1, dtype=jnp.int32)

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

    @property
    def used(self) -> np.ndarray | None:
        """(p,) the features that any model selects, if that is known."""
        if is_traced(self):
            return None
        return (np.abs(np.asarray(self.coef)) > 0).reshape(-1, self.coef.shape[-1]).any(axis=0)

    def on_features(self, features: np.ndarray) -> Self:
        """The same models, of an X that has only these columns."""
        coef, origin = (np.asarray(field)[..., features] for field in (self.coef, self.origin))
        fill = self.schema.fill and tuple(np.array(self.schema.fill)[features])
        schema = Schema(missing=self.schema.missing, fill=fill)
        return dataclasses.replace(self, coef=coef, origin=origin, schema=schema)  # type: ignore[arg-type]

    def as_sparse(self, X: Any) -> Any:
        """X, if it has the fit's columns and is too large to be made dense; else None."""
        X, names = unnamed(X)
        if not should_stay_sparse(X) or (names and self.schema.columns not in (None, names)):
            return None
        self._require_width(X.shape)
        return X if is_traced(X) else as_compressed(X)

    def _require_width(self, shape: tuple[int, ...]) -> None:
        if shape[1:] != (p := self.coef.shape[-1],):
            raise ValueError(f"X must have shape (rows, {p}), as in the fit, but it is {shape}")

    def new_rows(self, X: Any, allow_unseen: bool, **per_row: Any) -> tuple[Any, ...]:
        """X, and then each of the others in the order of its rows. A series is one row, unless
        it is the only column."""
        require_own_process()
        is_series = hasattr(X, "iloc") and X.ndim == 1
        if is_series and self.schema.columns == (str(X.name),):
            X = X.to_frame()
        elif is_series:
            X = X.to_frame().T.infer_objects()
            per_row = {name: _for_one_row(values) for name, values in per_row.items()}
        per_row = in_row_order(X := as_pandas(X), **per_row)
        if allow_unseen and is_frame(X) and any(self.schema.levels):
            X = self.schema.encode(X, self.used, allow_unseen=True)
        return X, *per_row.values()

    def _read(self, X: Any) -> Array:
        """New rows as a matrix, encoded and filled as the training rows were."""
        schema, used = self.schema, self.used
        row_labels = X.index if is_frame(X := as_pandas(X)) else None
        if row_labels is not None and schema.columns is not None:
            X = schema.encode(X, used)
        X = as_numbers("X", X)
        self._require_width(X.shape)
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
        eta = self.without_offset(X)
        checked = self.checked_offset(offset, eta.shape[-2:-1])
        return eta if offset is None else eta + jnp.broadcast_to(checked[:, None], eta.shape)

    def relative(self, X: Any, offset: Any) -> jax.Array:
        """`predictor`, up to whatever constant the loss ignores: the one that costs no digits."""
        return self.predictor(X, offset)

    def without_offset(self, X: Any) -> jax.Array:
        """`predictor`, for an offset of 0."""
        if (storage := Storage.of_array(X)).is_sharded and self.schema.fill is None:
            self._require_width(X.shape)
            eta = _of_sharded(storage, self.coef, self.level, self.origin, storage.placed(X))
            if not is_traced(eta) and np.isnan(eta).any():
                self._read(X)  # which names a gap, if that is the cause
            return eta
        if (sparse := self.as_sparse(X)) is not None:
            return self._of_sparse(sparse)
        return _predictor(self.coef, self.level, *self.centre(X))

    def _of_sparse(self, sparse: Any) -> jax.Array:
        coef, dtype = self.coef.reshape(-1, self.coef.shape[-1]), self.coef.dtype
        if is_traced(self, sparse):
            every_row = np.ones(sparse.shape[0], bool)
            X = (
                of_traced(sparse, dtype)
                if is_traced(sparse)
                else of_compressed(sparse, every_row, dtype, False)[0]
            )
            eta = Sparse.of(X, True).times(jnp.hstack([self.intercept.reshape(-1, 1), coef]))
            return eta.reshape(*self.level.shape, -1).mT
        features = np.flatnonzero(self.used)  # type: ignore[arg-type]
        few = sparse[:, features]
        if not np.isfinite(few.data).all():  # a gap is filled or refused as in a dense X
            return self.on_features(features).without_offset(few.toarray())
        eta = few @ np.asarray(coef, float)[:, features].T + self.exact_intercept.ravel()
        return jnp.asarray(np.moveaxis(eta.reshape(-1, *self.level.shape), 0, -2).astype(dtype))

    def checked_offset(self, offset: Any, shape: tuple[int, ...]) -> Array:
        """The user's, or zeros if the fit needs none."""
        if offset is None and self.has_offset:
            raise ValueError("offset is needed to predict, because the fit had one")
        offset = np.zeros(shape) if offset is None else as_numbers("offset", offset)
        if offset.shape != shape:
            raise ValueError(f"offset must have shape {shape}, but it is {offset.shape}")
        require_finite("offset", require_range("offset", offset, self.coef.dtype))
        return cast(offset, self.coef.dtype)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class VectorLinear(Linear):
    """For K outcomes: `coef` is (L, K, p) and `level` (L, K)."""

    @property
    def intercept(self) -> jax.Array:
        return self._flat.intercept.reshape(self.level.shape)

    @property
    def exact_intercept(self) -> np.ndarray:
        return self._flat.exact_intercept.reshape(self.level.shape)

    @property
    def selected(self) -> jax.Array:
        return jnp.any(jnp.abs(self.coef) > 0, axis=-2)

    def predictor(self, X: Any, offset: Any) -> jax.Array:
        """(..., n, L, K)."""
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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassLinear(VectorLinear):
    """For K classes. The intercepts that it reports sum to 0."""

    @property
    def intercept(self) -> jax.Array:
        own = super().intercept
        return own - own.mean(axis=-1, keepdims=True)

    @property
    def exact_intercept(self) -> np.ndarray:
        own = super().exact_intercept
        return own - own.mean(axis=-1, keepdims=True)

    def predictor(self, X: Any, offset: Any) -> jax.Array:
        common = super().intercept.mean(axis=-1, keepdims=True)
        return self.relative(X, offset) - jnp.expand_dims(common, -3)

    def relative(self, X: Any, offset: Any) -> jax.Array:
        """About the origin, so that a large common part costs no digits."""
        return super().predictor(X, offset)


def _for_one_row(values: Any) -> Any:
    """A value, or one for each class, as a row of them."""
    if hasattr(values, "iloc") and values.ndim == 1 and len(values) > 1:
        return values.to_frame(0).T
    is_row = values is None or np.shape(values)[:1] == (1,)
    return values if is_row else values[None] if is_traced(values) else [values]


def _first_origin(origin: jax.Array) -> np.ndarray:
    return np.asarray(origin).reshape(-1, *origin.shape[-2:])[0]


@stage(static=["storage"])
def _of_sharded(
    storage: Storage, coef: jax.Array, level: jax.Array, origin: jax.Array, X: jax.Array
) -> jax.Array:
    """Each device scores its own columns."""

    def own_part(coef: jax.Array, origin: jax.Array, X: jax.Array) -> jax.Array:
        first = jax.lax.axis_index(storage.axes) * X.shape[1]
        coef, origin = (
            jax.lax.dynamic_slice_in_dim(f, first, X.shape[1], -1) for f in (coef, origin)
        )
        part = Linear(coef, jnp.zeros_like(coef[..., 0]), origin, jnp.zeros(()), False, Schema())
        return jax.lax.psum(_predictor(coef, part.level, *part.centre(X)), storage.axes)

    whole = jax.sharding.PartitionSpec()
    parts = storage.on_each(own_part, (whole, whole, storage.by_columns()), whole)
    return parts(coef, origin, X) + level[..., None, :]


@stage()
def _predictor(
    coef: jax.Array, level: jax.Array, centred: jax.Array, apart: jax.Array
) -> jax.Array:
    # NaN goes round the product, not through it: in a column that is not selected it is then
    # harmless, and an invalid member cannot spoil the gradient of the X that its batch shares.
    invalid = jnp.isnan(level)
    coef = jnp.where(invalid[..., None], 0, coef)
    finite = jnp.isfinite(centred)
    level = level - dot(coef, apart[..., None])[..., 0]
    eta = inner(coef, jnp.where(finite, centred, 0)) + level[..., None]
    unreadable = inner((coef != 0).astype(coef.dtype), (~finite).astype(coef.dtype)) > 0
    return jnp.where(unreadable | invalid[..., None], jnp.nan, eta).mT
