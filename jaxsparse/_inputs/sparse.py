"""A sparse X, from SciPy or JAX, as one pytree that a solver can read."""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.cells import is_frame
from jaxsparse._inputs.checks import (
    MOST_SPARSE_CELLS,
    Array,
    as_numbers,
    cast,
    is_jax_sparse,
    range_rule,
    require_memory,
)
from jaxsparse._inputs.origin import find_origin, subtract_origin
from jaxsparse._inputs.tracing import is_traced

# With fewer cells, or with more of them filled, a dense copy is several times faster to fit.
_FEWEST_CELLS, _LARGEST_SHARE = 2**22, 1 / 32
ENTRIES_AT_ONCE = 2**14
_BYTES_PER_COLUMN = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseMatrix:
    """Entries in the order of their columns, none repeated. Those that pad come last, in column p.

    Their number is a multiple of `ENTRIES_AT_ONCE`, unless it is smaller.
    """

    values: Array
    row: Array
    column: Array
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})

    ndim: ClassVar[int] = 2

    @property
    def dtype(self) -> np.dtype:
        """Of the values."""
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        """What it holds."""
        return len(self.values) * (self.dtype.itemsize + 8)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: jax.Array) -> "SparseMatrix":
        """Some rows. One that is named again is empty there."""
        count, p = len(rows), self.shape[1]
        place = jnp.full(len(self), count, jnp.int32).at[rows].min(np.arange(count, dtype=np.int32))
        row = place[self.row]
        (kept,) = jnp.nonzero((row < count) & (self.column < p), size=len(row), fill_value=len(row))
        values, row, column = (
            jnp.asarray(field).at[kept].get(mode="fill", fill_value=blank)
            for field, blank in ((self.values, 0), (row, 0), (self.column, p))
        )
        return SparseMatrix(values, row, column, (count, p))

    def with_every_entry(self, columns: np.ndarray) -> "SparseMatrix":
        """Of a concrete one: with an entry for each row, in order, in a (p,) mask of columns."""
        (n, p), full = self.shape, np.flatnonzero(columns)
        others = ~np.append(columns, True)[self.column]
        values = np.append(self.values[others], self.to_scipy()[:, full].toarray().T)
        row = np.append(self.row[others], np.tile(np.arange(n), len(full)))
        return _in_column_order(values, row, np.append(self.column[others], full.repeat(n)), (n, p))

    def shuffled(self, columns: Array, source: jax.Array) -> "SparseMatrix":
        """With the `source` row's value in each row of some columns, which have every entry."""
        entry = np.arange(len(self.row), dtype=np.int32)
        moves = jnp.append(columns, False)[self.column]
        donor = jnp.where(moves, entry + source[self.row] - self.row, entry)
        return dataclasses.replace(self, values=jnp.asarray(self.values)[donor])

    def to_scipy(self) -> Any:
        """Of a concrete one, by rows."""
        from scipy.sparse import csr_array

        values, row, column = jax.device_get((self.values, self.row, self.column))
        real = column < self.shape[1]
        return csr_array((values[real], (row[real], column[real])), self.shape)


@dataclasses.dataclass(frozen=True)
class NamedSparse:
    """A matrix of SciPy's with names. pandas is slow with a sparse frame of many columns."""

    matrix: Any
    columns: tuple[str, ...]


def is_sparse(X: Any) -> bool:
    """Whether X is one of SciPy's sparse matrices, or of JAX's."""
    return hasattr(X, "tocsc") or is_jax_sparse(X)


def unnamed(X: Any) -> tuple[Any, tuple[str, ...] | None]:
    """Sparse columns that have names, as a matrix and those names. Any other X as it is.

    A pandas frame counts if its every column is sparse, and 0 where it has no entry.
    """
    if isinstance(X, NamedSparse):
        return X.matrix, X.columns
    dtypes = set(X.dtypes) if is_frame(X) else ()
    if dtypes and all(_is_filled_with_zeros(dtype) for dtype in dtypes):
        return X.sparse.to_coo(), tuple(map(str, X.columns))
    return X, None


def _is_filled_with_zeros(dtype: Any) -> bool:
    return dtype.kind in "biuf" and getattr(dtype, "fill_value", None) == 0


def should_stay_sparse(X: Any) -> bool:
    """Whether X is sparse, and a dense copy would cost more than it saves."""
    if not is_sparse(X) or len(X.shape) != 2 or not (cells := math.prod(X.shape)):
        return False
    is_thin = (
        cells > _FEWEST_CELLS and (X.nse if is_jax_sparse(X) else X.nnz) < _LARGEST_SHARE * cells
    )
    return is_traced(X) or is_thin or cells > MOST_SPARSE_CELLS


def require_room_for_columns(X: Any) -> None:
    """However few its entries, a fit holds some dozens of numbers for each row and column."""
    if (size := max(X.shape)) >= 2**30:
        raise ValueError(f"X has shape {X.shape}, but the most rows or columns is {2**30 - 1:,}")
    remedy = f"X has shape {X.shape}, so drop its empty rows and columns"
    require_memory(_BYTES_PER_COLUMN * size, remedy, on_host=True)


def as_compressed(X: Any) -> Any:
    """A concrete sparse X as SciPy's compressed columns, with no entry repeated or 0."""
    from scipy.sparse import csc_array

    if is_jax_sparse(X):
        values, (row, column) = jax.device_get(_entries(X))
        inside = (row < X.shape[0]) & (column < X.shape[1])
        X = csc_array((values[inside], (row[inside], column[inside])), X.shape)
    X = csc_array(X, copy=True)
    X.data = as_numbers("X", X.data)
    X.sum_duplicates()
    X.eliminate_zeros()
    return X


def _entries(X: Any) -> tuple[Array, Array]:
    X = X.to_bcoo() if hasattr(X, "to_bcoo") else X
    if X.n_batch or X.n_dense:
        X = X.update_layout(n_batch=0, n_dense=0)
    return X.data, X.indices.T


def of_traced(X: Any, dtype: np.dtype) -> SparseMatrix:
    """From one of JAX's, whose entries may repeat, and lie outside it to pad."""
    (values, indices), (n, p) = _entries(X), X.shape
    row, column = jnp.asarray(indices, jnp.int32)
    outside = (row >= n) | (column >= p)
    row, column = jnp.where(outside, 0, row), jnp.where(outside, p, column)
    order = jnp.lexsort((row, column))
    values, row, column = (
        jnp.where(outside, 0, cast(values, dtype))[order],
        row[order],
        column[order],
    )
    is_new = jnp.pad((jnp.diff(row) != 0) | (jnp.diff(column) != 0), (1, 0))
    place, size = jnp.cumsum(is_new, dtype=jnp.int32)[: len(row)], room_for(len(row))
    return SparseMatrix(
        jnp.zeros(size, dtype).at[place].add(values),
        jnp.zeros(size, jnp.int32).at[place].set(row),
        jnp.full(size, p, jnp.int32).at[place].set(column),
        (n, p),
    )


def of_compressed(
    X: Any, counted: Array, dtype: np.dtype, needs_origin: bool
) -> tuple[SparseMatrix, np.ndarray]:
    """In the working precision, less an origin, as in `Data`.

    Only a column that is mostly filled can have a mean far above its spread. Such a column gets
    all its entries, so that it can be shifted.
    """
    (n, p), counts = X.shape, np.diff(X.indptr)
    full = np.flatnonzero(2 * counts > n)
    block, origin = X[:, full].toarray(), np.zeros((2, p), dtype)
    if needs_origin and len(full):
        origin[:, full] = find_origin(block, counted, dtype)
    column = np.repeat(np.arange(p), counts)
    thin = 2 * counts[column] <= n
    values = np.append(cast(X.data[thin], dtype), subtract_origin(block, origin[:, full]).T)
    row = np.append(X.indices[thin], np.tile(np.arange(n), len(full)))
    column = np.append(column[thin], np.repeat(full, n))
    if not is_traced(counted):
        values = np.where(counted[row], values, 0)
    if len(lost := np.flatnonzero(np.isinf(values))):
        raise ValueError(
            f"X must be {range_rule(dtype)}, but row {row[lost[0]]}, "
            f"column {column[lost[0]]} is not"
        )
    return _in_column_order(values, row, column, (n, p)), origin


def _in_column_order(
    values: np.ndarray, row: np.ndarray, column: np.ndarray, shape: tuple[int, int]
) -> SparseMatrix:
    order, spare = np.argsort(column, kind="stable"), (0, room_for(len(row)) - len(row))
    row, column = (field[order].astype(np.int32) for field in (row, column))
    padding = np.pad(values[order], spare), np.pad(row, spare)
    return SparseMatrix(*padding, np.pad(column, spare, constant_values=shape[1]), shape)


def room_for(count: int) -> int:
    """One of few sizes, so that matrices with about as many entries share their programs."""
    power = 2 ** max(count - 1, 63).bit_length()
    step = min(power, max(power // 16, ENTRIES_AT_ONCE))
    return max(-(-count // step), 1) * step
