"""From the user's X, y, weights and offset to `Data`."""

import dataclasses
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.cells import as_pandas, is_frame
from jaxsparse._inputs.checks import (
    Array,
    as_numbers,
    as_vector,
    cast,
    require,
    require_finite,
    require_length,
    require_memory,
)
from jaxsparse._inputs.data import COPIES_OF_X, Data
from jaxsparse._inputs.missing import name_cell, settle_missing
from jaxsparse._inputs.origin import find_origin, subtract_origin
from jaxsparse._inputs.outcome import Outcome, within_range
from jaxsparse._inputs.schema import Schema
from jaxsparse._inputs.sparse import (
    as_compressed,
    is_sparse,
    of_compressed,
    of_traced,
    require_room_for_columns,
    should_stay_sparse,
    unnamed,
)
from jaxsparse._inputs.spelling import setting, spelled
from jaxsparse._inputs.storage import Storage
from jaxsparse._inputs.tracing import is_traced


def as_features(X: Any) -> tuple[Array, Schema]:
    """An array, a sparse matrix or a data frame as a matrix, and how its columns were read."""
    X, names = unnamed(as_pandas(X))
    if not is_frame(X):
        return as_matrix(X), Schema().named(names)
    schema = Schema.of_frame(X)
    return as_matrix(schema.encode(X)), schema


def as_matrix(X: Any) -> Array:
    """X as a two-dimensional real array that is not empty."""
    X = as_numbers("X", X)
    if X.ndim != 2:
        raise ValueError(
            f"X must have two dimensions (rows, columns), but its shape is {X.shape}; "
            "for a single feature, use X[:, None]"
        )
    if 0 in X.shape:
        raise ValueError(f"X has no {'rows' if len(X) == 0 else 'columns'}: its shape is {X.shape}")
    return X


def working_dtype(X: Array) -> np.dtype:
    """JAX's default float, unless X is float32 already."""
    return X.dtype if X.dtype == np.float32 else jax.dtypes.canonicalize_dtype(np.float64)


def prepare_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    *,
    kind: type[Outcome],
    positive_class: Any,
    fit_intercept: bool,
    missing: str | None,
    reads: Collection[str] = (),
) -> Data:
    """Check the rows, and round them without losing a column to its mean.

    X stays "sparse" or "sharded" only if the caller `reads` it so.
    """
    X, y, offset = as_pandas(X), as_pandas(y), as_pandas(offset)
    row_labels = X.index if is_frame(X) else None
    X, schema, storage = _read(X, missing, reads)
    (n, p), dtype = X.shape, working_dtype(X)
    n_bytes = COPIES_OF_X * storage.matrix_bytes(n, p, dtype)
    require_memory(n_bytes, "use fewer rows or columns of X, or float32")
    weight = _weights(sample_weight, n, dtype)
    y = kind.as_given(y, n, allows_gaps=missing is not None)
    # Its extremes clear a finite X without a mask of its size.
    on_host = isinstance(X, np.ndarray)
    suspect = on_host and X.dtype.kind == "f" and not np.isfinite([X.min(), X.max()]).all()
    gaps = np.isnan(X) if suspect and np.isnan(X.min()) else None
    X, y, weight, gaps, schema = settle_missing(
        X, gaps, y, kind, weight, schema, missing, row_labels
    )
    if suspect and np.isinf(X).any():
        row, feature = np.argwhere(np.isinf(X))[0]
        cell = name_cell(row, feature, schema, row_labels)
        raise ValueError(f"X must be finite, but has {X[row, feature]} at {cell}")

    if positive_class is not None and not kind.is_binary:
        raise ValueError(
            f"{spelled('positive_class')} applies only to {setting('family', 'binomial')}"
        )
    outcome = kind.encode(y, weight, offset, positive_class, fit_intercept)
    # Without an intercept, subtracting an origin would change the model.
    X, origin = _rounded(X, storage, weight > 0, dtype, needs_origin=fit_intercept)
    return Data(X, origin, outcome, gaps, None, np.int32(p), schema, storage=storage)


def with_row_groups(data: Data, row_groups: Any) -> Data:
    """The data with its groups, numbered from 0 in their order of appearance."""
    if row_groups is None:
        return data
    data = dataclasses.replace(data, schema=dataclasses.replace(data.schema, has_row_groups=True))
    if is_traced(row_groups):
        require_length("row_groups", row_groups, len(data.y), "row")
        return dataclasses.replace(data, row_groups=row_groups)
    import pandas as pd

    labels = np.asarray(row_groups, object if isinstance(row_groups, list | tuple) else None)
    require_length("row_groups", labels, len(data.y), "row")
    require("row_groups", labels, pd.notna, "free of missing labels")
    return dataclasses.replace(data, row_groups=pd.factorize(labels)[0].astype(np.int32))


def _read(X: Any, missing: str | None, reads: Collection[str]) -> tuple[Any, Schema, Storage]:
    """X as a matrix, which is dense and on the host unless it can stay as it is."""
    sparse, names = unnamed(X)
    schema = Schema().named(names)
    if is_sparse(sparse):
        require_room_for_columns(sparse)
    if "sparse" in reads and missing != "median" and should_stay_sparse(sparse):
        if is_traced(sparse):
            return sparse, schema, Storage.of_entries(sparse.nse)
        sparse = as_compressed(sparse)
        if np.isfinite(sparse.data).all():
            return sparse, schema, Storage.of_entries(sparse.nnz)
        if missing is None:
            entries = sparse.tocoo()
            first = np.argmin(np.isfinite(entries.data))
            cell = name_cell(entries.row[first], entries.col[first], schema, None)
            raise ValueError(f"X must be finite, but has {entries.data[first]} at {cell}")
    if names is not None:
        return as_matrix(sparse), schema, Storage()
    storage = Storage.of_array(X) if "sharded" in reads else Storage()
    if is_traced(X) and storage.is_sharded:
        return X, schema, storage
    if missing is None and _is_ready_on_a_device(X, storage):
        return X, schema, storage
    return *as_features(X), Storage()


def _rounded(
    X: Any, storage: Storage, counted: Array, dtype: np.dtype, needs_origin: bool
) -> tuple[Array, np.ndarray]:
    """X in the working precision, less an origin; and that origin."""
    origin = np.zeros((2, X.shape[1]), dtype)
    if storage.is_sparse and is_traced(X):
        return of_traced(X, dtype), origin
    if storage.is_sparse:
        return of_compressed(X, counted, dtype, needs_origin)
    if storage.is_sharded:
        return cast(storage.placed(X), dtype), origin
    origin = find_origin(X, counted, dtype) if needs_origin else origin
    rounded = subtract_origin(X, origin)
    if X.dtype.kind == "f" and X.dtype.itemsize > dtype.itemsize:
        rounded = within_range("X", X, rounded, counted[:, None])
    return rounded, origin


def _is_ready_on_a_device(X: Any, storage: Storage) -> bool:
    """Whether X needs nothing from the host: no rounding, no gathering, and no error message."""
    if not isinstance(X, jax.Array) or is_traced(X) or X.ndim != 2 or not X.size:
        return False
    if storage.is_plain and (X.dtype != working_dtype(X) or len(X.devices()) > 1):
        return False
    with jax.core.eval_context():
        return bool(_is_finite(X))


@jax.jit
def _is_finite(X: jax.Array) -> jax.Array:
    return jnp.all(jnp.isfinite(X))


def _weights(sample_weight: Any, n: int, dtype: np.dtype) -> Array:
    if sample_weight is None:
        return np.ones(n, dtype)
    weight = as_vector("sample_weight", sample_weight, n, "row")
    require_finite("sample_weight", weight)
    require("sample_weight", weight, lambda w: w >= 0, "non-negative")
    if not is_traced(weight):
        total, limits = weight.sum(dtype=np.float64), np.finfo(dtype)
        if total == 0:
            raise ValueError("sample_weight is zero for every row")
        if not limits.tiny**0.5 < total < limits.max**0.5:
            raise ValueError(
                f"sample_weight sums to {total:.3g}, too far from 1 for {dtype}; rescale it"
            )
    return cast(weight, dtype)
