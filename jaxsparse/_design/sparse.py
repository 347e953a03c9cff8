"""A design that holds only its non-zero entries. Centring never touches them: see `Centred`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._design.dense import Dense
from jaxsparse._design.design import FEWEST_LEVELS, Columns, Design, Moments, pooled_weight, unit_of
from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.sparse import ENTRIES_AT_ONCE, SparseMatrix
from jaxsparse._numerics.control import run_if
from jaxsparse._numerics.derivatives import safe_sqrt, with_derivative_of
from jaxsparse._numerics.shards import on_own_shard, varying_like
from jaxsparse._numerics.sums import IN_BOUNDS

# A column is summed in runs of so many entries. One long sum in float32 would drift by about `tol`.
_RUN = 64
_VECTORS_AT_ONCE = 16
# An entry costs a product as much as 40 cells do, and the columns that are selected are the fuller.
_MOST_DENSE_CELLS, _GATHERED_AT_ONCE = 2**20, 2**12


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sparse(Design):
    """The intercept's column is not among the entries."""

    matrix: SparseMatrix
    start: jax.Array  # (p + 1,): each feature's first entry, and then the first that pads
    head: jax.Array  # (): the intercept's column is 1, or 0
    # Where `correlate` adds each entry: in its column's place, or after those in that of its run.
    place: jax.Array
    leader: jax.Array  # the column with which each run begins
    # A working set has room for all the entries, and its products stop at the last that it uses.
    # Such a loop has no derivative.
    is_part: bool = dataclasses.field(default=False, metadata={"static": True})

    @classmethod
    def of(cls, matrix: SparseMatrix, head: Array = False) -> "Sparse":
        """The matrix as it is."""
        counts = jnp.bincount(matrix.column, length=matrix.shape[1] + 1).astype(jnp.int32)
        matrix = jax.tree.map(jnp.asarray, matrix)
        head = jnp.asarray(head, matrix.dtype)
        return cls(matrix, jnp.cumsum(counts) - counts, head, *_runs(matrix))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape[1] + 1, self.matrix.shape[0]

    def times(self, coef: jax.Array) -> jax.Array:
        def of_few(coef: jax.Array) -> jax.Array:
            by_feature = jnp.pad(coef[:, 1:], ((0, 0), (0, 1))).T
            eta = self._sum(self.shape[1], by_feature, self.matrix.column, self.matrix.row)
            return eta.T + self.head * coef[:, :1]

        return _in_batches(of_few, coef)

    def correlate(self, rows: jax.Array) -> jax.Array:
        def of_few(rows: jax.Array) -> jax.Array:
            size = self.shape[0]
            sums = self._sum(size + len(self.leader), rows.T, self.matrix.row, self.place)
            totals = sums[:size].at[self.leader].add(sums[size:], **IN_BOUNDS)
            return jnp.hstack([self.head * jnp.sum(rows, axis=1, keepdims=True), totals[:-1].T])

        return _in_batches(of_few, rows)

    def _sum(self, length: int, vectors: jax.Array, sources: Array, targets: Array) -> jax.Array:
        """Add each entry, times its source's row of `vectors`, into its target's row."""
        matrix = self.matrix
        width = min(len(matrix.values), ENTRIES_AT_ONCE)

        def add(block: jax.Array, total: jax.Array) -> jax.Array:
            first = jnp.asarray(block, jnp.int32) * width
            values, source, target = (
                lax.dynamic_slice_in_dim(field, first, width)
                for field in (matrix.values, sources, targets)
            )
            terms = values[:, None] * vectors.at[source].get(**IN_BOUNDS)
            return total.at[target].add(terms, **IN_BOUNDS)

        n_blocks = -(-self.start[-1] // width) if self.is_part else len(matrix.values) // width
        nothing = jnp.zeros((length, vectors.shape[1]), vectors.dtype)
        return lax.fori_loop(0, n_blocks, add, varying_like((self, vectors), nothing))

    def squared(self) -> "Sparse":
        return self._with_values(self.matrix.values**2)

    def take(self, index: jax.Array | slice) -> jax.Array:
        (size, n), matrix = self.shape, self.matrix
        index = jnp.arange(size)[index] if isinstance(index, slice) else index.clip(0, size - 1)
        if index.ndim == 0:
            return self._column(index)
        count = len(index)
        slot = jnp.full(size + 1, count, jnp.int32).at[index].set(np.arange(count, dtype=np.int32))
        dense = jnp.zeros((count, n), matrix.dtype)
        dense = dense.at[slot[matrix.column + 1], matrix.row].add(matrix.values, mode="drop")
        return jnp.where(index[:, None] == 0, self.head, dense[slot[index]])

    def _column(self, j: jax.Array) -> jax.Array:
        n, matrix = self.shape[1], self.matrix
        entry = self.start[j - 1] + np.arange(min(n, len(matrix.values)), dtype=np.int32)
        row = jnp.where(entry < self.start[j], matrix.row[entry], n)
        column = jnp.zeros(n, matrix.dtype).at[row].add(matrix.values[entry], mode="drop")
        return jnp.where(j == 0, self.head, column)

    def restrict(self, index: jax.Array) -> Design:
        """The first of them stands for the intercept's."""
        matrix, features = self.matrix, index[1:] - 1
        counts = jnp.where(features < 0, 0, jnp.diff(self.start)[features])
        start = jnp.pad(jnp.cumsum(counts), (1, 0))

        def entries(first: Array, count: int) -> SparseMatrix:
            """So many of the working set's, from this one on."""
            ends = jnp.maximum(start[1:] - first, 0)
            column = jnp.cumsum(jnp.zeros(count, jnp.int32).at[ends].add(1, mode="drop"))
            source = (self.start[features] - start[:-1]).at[column].get(mode="clip")
            source += first + np.arange(count, dtype=np.int32)
            values = jnp.where(column < len(features), matrix.values[source], 0)
            return SparseMatrix(values, matrix.row[source], column, (len(matrix), len(features)))

        def fill(block: jax.Array, dense: jax.Array) -> jax.Array:
            part = entries(block * _GATHERED_AT_ONCE, _GATHERED_AT_ONCE)
            return dense.at[1 + part.column, part.row].set(part.values, mode="drop")

        if len(index) * len(matrix) > _MOST_DENSE_CELLS:
            part = entries(0, len(matrix.values))
            return Sparse(part, start, self.head, *_runs(part), is_part=True)
        blank = jnp.zeros((len(index), len(matrix)), matrix.dtype).at[0].set(self.head)
        n_blocks = -(-start[-1] // _GATHERED_AT_ONCE)
        return Dense(lax.fori_loop(np.int32(0), n_blocks, fill, varying_like(start, blank)))

    def moments(self, weights: jax.Array) -> Moments:
        mean = self.correlate(weights)
        variance = self.squared().correlate(weights) - mean**2
        exact, resolved = _recount(*lax.stop_gradient((self, weights, mean, variance)))
        deviation = safe_sqrt(jnp.where(exact > 0, with_derivative_of(exact, variance), 0))
        return Moments(mean, deviation, resolved)

    def by_column(self, per_entry: jax.Array) -> jax.Array:
        """(p,) the sums of a value for each entry."""
        return self._with_values(per_entry).correlate(
            jnp.ones((1, self.shape[1]), per_entry.dtype)
        )[0, 1:]

    def _with_values(self, values: jax.Array) -> "Sparse":
        return dataclasses.replace(self, matrix=dataclasses.replace(self.matrix, values=values))


def _runs(matrix: SparseMatrix) -> tuple[jax.Array, jax.Array]:
    """Only the column with which a run begins is summed in that run's place."""
    runs = jnp.reshape(matrix.column, (-1, _RUN))
    own = matrix.shape[1] + 1 + lax.broadcasted_iota(jnp.int32, runs.shape, 0)
    return jnp.where(runs == runs[:, :1], own, runs).ravel(), runs[:, 0]


def _in_batches(product: Any, vectors: jax.Array) -> jax.Array:
    """A few at a time, so that the sums stay within a cache."""
    if len(vectors) <= _VECTORS_AT_ONCE:
        return product(vectors)
    whole = jnp.pad(vectors, ((0, -len(vectors) % _VECTORS_AT_ONCE), (0, 0)))
    results = lax.map(product, whole.reshape(-1, _VECTORS_AT_ONCE, vectors.shape[1]))
    return results.reshape(len(whole), -1)[: len(vectors)]


def sparse_columns(X: SparseMatrix, weight: jax.Array, fit_intercept: Array) -> Columns:
    """As `dense_columns`. Only a column with an entry in every row can be shifted."""
    design, share = Sparse.of(X, fit_intercept), pooled_weight(weight)
    X, used = design.matrix, share > 0
    is_used = used[X.row] & jnp.isfinite(X.values)
    values, fixed = jnp.where(is_used, X.values, 0), lax.stop_gradient(X.values)

    def of_entries(reduce: Any, per_entry: jax.Array) -> jax.Array:
        return reduce(jnp.where(is_used, per_entry, 0), X.column, X.shape[1])

    counts = of_entries(jax.ops.segment_sum, jnp.ones_like(X.row))
    is_full = fit_intercept & (counts == jnp.sum(used, dtype=jnp.int32))
    mean = of_entries(jax.ops.segment_sum, fixed * (share / jnp.sum(share))[X.row])
    shift = jnp.where(is_full, mean, 0)
    reach = of_entries(jax.ops.segment_max, jnp.abs(fixed - shift[X.column]))
    unit = unit_of(jnp.maximum(reach, 0))
    values = jnp.where(
        is_used & (X.column < X.shape[1]), (values - shift[X.column]) / unit[X.column], 0
    )
    matrix = dataclasses.replace(X, values=values)
    return Columns(dataclasses.replace(design, matrix=matrix), shift, unit)


@on_own_shard
def _recount(
    design: Sparse, weights: jax.Array, mean: jax.Array, variance: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The variances without cancellation, and whether each member's are all resolved."""
    X, eps = design.matrix, jnp.finfo(mean.dtype).eps

    def of_member(member: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        weight, centre = member[0], member[1][1:]
        own = jnp.where(X.column < X.shape[1], weight[X.row], 0)
        is_counted = (own > 0).astype(own.dtype)
        has_zeros = design.by_column(is_counted) < jnp.sum(weight > 0).astype(own.dtype)
        of_zeros = jnp.where(has_zeros, jnp.maximum(1 - design.by_column(own), 0), 0)
        variance = design.by_column(own * (X.values - centre[X.column]) ** 2) + of_zeros * centre**2
        one_row = design.by_column(
            jnp.where(X.row == jnp.argmax(weight).astype(jnp.int32), X.values, 0)
        )
        differs = design.by_column(is_counted * jnp.abs(X.values - one_row[X.column])) > 0
        varies = differs | (has_zeros & (one_row != 0))
        # The weight of the zeros is known only to within eps.
        noise = jnp.where(has_zeros, FEWEST_LEVELS * eps, (FEWEST_LEVELS * eps) ** 2)
        coarse = variance < noise * centre**2
        return jnp.pad(jnp.where(varies, variance, 0), (1, 0)), ~jnp.any(varies & coarse)

    doubtful = variance < mean**2 / 64
    as_they_are = (variance.at[:, 0].set(0), jnp.ones(len(weights), bool))
    return run_if(
        jnp.any(doubtful[:, 1:]), lambda _: lax.map(of_member, (weights, mean)), as_they_are
    )
