"""The user's rows, checked and in the working precision."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.buckets import padded
from jaxsparse._inputs.checks import (
    Array,
    as_numbers,
    cast,
)
from jaxsparse._inputs.labels import Labels
from jaxsparse._inputs.origin import subtract_origin
from jaxsparse._inputs.schema import Schema
from jaxsparse._inputs.storage import Storage
from jaxsparse._inputs.survival import Spells
from jaxsparse._inputs.tracing import is_traced, outside_any_transform

_CHEAP_TO_SEND = 2**14
COPIES_OF_X = 3  # that a fit holds: as given, as the solvers read it, and in passing


class Source(NamedTuple):
    """Some rows of a matrix, or all of them."""

    matrix: Array
    rows: Array | None

    def read(self) -> Array:
        """Those rows."""
        return self.matrix if self.rows is None else self.matrix[self.rows]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Data:
    """`X` and `y` are the user's, less `origin` and `y_origin`."""

    X: Array  # (n, p), or a `SparseMatrix`
    y: Array  # (n,), as is `weight`. It numbers categories from 0, and is 1 for an event.
    weight: Array
    offset: Array  # (n,), or (n, K) for categories
    origin: Array  # (2, p)
    y_origin: Array  # ()
    labels: Labels | None  # None unless the outcome has classes
    gaps: Array | None  # (n, p): where X holds a median in place of a missing value
    row_groups: Array | None  # (n,) numbers: rows that share one stay on one side of a split
    n_features: Array  # (): p, before any padding
    outcome: str = dataclasses.field(metadata={"static": True})  # as in `Family`
    has_offset: bool = dataclasses.field(metadata={"static": True})
    schema: Schema = dataclasses.field(metadata={"static": True})
    taken_from: Source | None = None  # where X is some rows of a larger matrix
    spells: Spells | None = None  # None unless the outcome is events
    storage: Storage = dataclasses.field(default=Storage(), metadata={"static": True})

    @property
    def source(self) -> Source:
        """X, in a form that a batch can keep without a copy for each member."""
        return self.taken_from or Source(self.X, None)

    def is_valid(self) -> jax.Array:
        """What `prepare_data` would have checked, had the values been concrete."""
        rows, counted = jnp.isfinite(self.y) & jnp.isfinite(self.weight), self.weight > 0
        valid = jnp.all(rows & (self.weight >= 0)) & jnp.all(jnp.isfinite(self.offset))
        valid &= jnp.isfinite(jnp.sum(self.weight))
        valid &= jnp.all(jnp.any(counted[None] & self.essential_rows(), axis=1))
        if self.outcome == "counts":
            valid &= ~jnp.any(counted & (self.y < 0))
        values = self.X.values if self.storage.is_sparse else self.source.matrix
        return valid & jnp.all(jnp.isfinite(values))

    def essential_rows(self) -> Array:
        """A row of masks for each kind of row without which nothing can be fitted."""
        y = self.y[None]
        if self.labels is None:
            return self.weight[None] > 0 if self.outcome == "quantities" else y > 0
        if self.outcome == "categories":
            return y == np.arange(self.labels.count, dtype=y.dtype)[:, None]
        return (jnp if is_traced(y) else np).concatenate([y < 1, y > 0])

    def n_events(self) -> Array:
        """The rows with weight of the scarcest essential kind: events, or the rarest class's."""
        return (self.essential_rows() & (self.weight > 0)[None]).sum(axis=1, dtype=np.int32).min()

    @property
    def matrix_bytes(self) -> int:
        """What one copy of X takes on a device."""
        return self.storage.matrix_bytes(len(self.X), self.X.shape[1], self.X.dtype)

    def densified(self) -> "Data":
        """With a concrete sparse X made dense, for a method that reads nothing else."""
        if not self.storage.is_sparse:
            return self
        return dataclasses.replace(self, X=as_numbers("X", self.X.to_scipy()), storage=Storage())

    def nameless(self) -> "Data":
        """The same numbers, without the names and flags that would each compile a program."""
        labels = self.labels and Labels(self.labels.numbers)
        spells = self.spells and dataclasses.replace(self.spells, names=None)
        plain: dict[str, Any] = {"has_offset": False, "schema": Schema()}
        return dataclasses.replace(self, labels=labels, spells=spells, **plain)

    def for_solver(self, shape: tuple[int, int] | None = None) -> "Data":
        """What a solver reads. In an eager call it is padded to `shape`."""
        data = dataclasses.replace(self.nameless(), gaps=None, row_groups=None)
        if not outside_any_transform():
            return data
        if not self.storage.is_plain:
            return dataclasses.replace(
                data, X=jax.device_put(self.X) if self.storage.is_sparse else self.X
            )
        n, p = shape or self.X.shape
        X, origin = padded(self.X, n, p), padded(self.origin, p)
        X = X if X.size <= _CHEAP_TO_SEND else jax.device_put(X)  # once, not at each stage
        return dataclasses.replace(data.with_rows(n), X=X, origin=origin)

    def with_rows(self, n: int) -> "Data":
        """Everything but the matrices, padded to n rows."""
        rows = {name: padded(getattr(self, name), n) for name in ("y", "weight", "row_groups")}
        rows["offset"] = padded(self.offset, n, *self.offset.shape[1:])
        rows["spells"] = self.spells and self.spells.with_rows(n)
        return dataclasses.replace(self, X=None, gaps=None, storage=Storage(), **rows)

    def host_columns(self, features: np.ndarray | slice) -> np.ndarray:
        """Some columns of a concrete X, on the rows with weight. The rest stay where they are."""
        X = self.X.to_scipy() if self.storage.is_sparse else self.X
        with jax.core.eval_context():
            return as_numbers("X", X[:, features])[self.weight > 0]

    def varying_columns(self) -> np.ndarray:
        """(p,) which of a concrete X are not constant on the rows with weight."""
        if not self.storage.is_sparse:
            return np.ptp(self.host_columns(slice(None)), axis=0) > 0
        X = self.X.to_scipy()[self.weight > 0]
        return (X.max(axis=0) - X.min(axis=0)).toarray().ravel() > 0

    def without_matrix(self) -> "Data":
        """Everything but X, for code that reads `Columns` instead.

        A row of weight 0 has no effect, so it has no derivative, and its wild values can go.
        """
        y, weight, offset = (
            jnp.where(along_rows(self.weight > 0, field), field, 0)
            for field in (self.y, self.weight, self.offset)
        )
        return dataclasses.replace(self, X=None, taken_from=None, y=y, weight=weight, offset=offset)

    def baseline(self, offset: Any) -> Array:
        """(n,) what `y` and its predictions lack of the user's, given the user's `offset`."""
        if self.outcome != "quantities" or offset is None:
            return np.zeros(len(self.y), self.y.dtype) + self.y_origin
        lost = as_numbers("offset", offset)
        lost = cast(lost, self.y.dtype) if is_traced(self.y, lost) else lost.astype(float)
        return self.y_origin + (lost - self.offset)

    def checksum(self) -> Array:
        """(2,) numbers near 1 that change with the weights or outcomes, or with their order.

        No unit or level changes them, nor does padding.
        """
        xp: Any = jnp if is_traced(self.y, self.weight, self.offset) else np
        y = self.y - self.offset if self.outcome == "quantities" else self.y
        if self.spells is not None:
            y = y + xp.sin(cast(self.spells.stop % 1009, y.dtype))
        y = xp.where(self.weight > 0, y - y[xp.argmax(self.weight > 0)], 0)
        rows = xp.stack([self.weight, self.weight / self.weight.max() * y])
        rows /= xp.maximum(abs(rows).max(axis=1, keepdims=True), np.finfo(rows.dtype).tiny)
        pattern = xp.sin((xp.arange(len(y), dtype=np.int32) % 1009).astype(rows.dtype) ** 2 % 1009)
        total = (rows * pattern[None]).sum(axis=1)
        return total / xp.sqrt(xp.maximum((rows**2).sum(axis=1), 1))

    def filled_with(self, fill: tuple[float, ...] | None) -> "Data":
        """With these values in the gaps, in place of its own medians."""
        data = dataclasses.replace(self, schema=dataclasses.replace(self.schema, fill=fill))
        if self.gaps is None:
            return data
        values = subtract_origin(np.array([fill]), self.origin)
        return dataclasses.replace(data, X=np.where(self.gaps, values, self.X))

    def require_counts(self, purpose: str) -> None:
        """Refuse normalised weights where their sum stands for the number of rows."""
        if not is_traced(self.weight) and self.weight.sum() < min(3, np.count_nonzero(self.weight)):
            raise ValueError(
                f"sample_weight sums to {self.weight.sum():.3g}, but {purpose} takes weights as "
                "counts of rows; rescale them to a mean of 1"
            )

    def per_feature(self, name: str, values: Any) -> Array:
        """(p,) values, given for each feature or for each column of a frame."""
        return self.schema.spread(name, values, self.X.shape[1])

    def features_named(self, name: str, chosen: Any) -> np.ndarray:
        """The features that names, positions in `coef` or a mask refer to, in order."""
        return self.schema.select(name, chosen, self.X.shape[1])

    def take(self, rows: jax.Array) -> "Data":
        """Some of the rows. A number of -1 pads them with a weightless copy of the first."""
        index = jnp.where(rows < 0, rows[0], rows)
        names = ("y", "weight", "offset", "gaps", "row_groups", "spells")
        fields = jax.tree.map(lambda field: field[index], {n: getattr(self, n) for n in names})
        fields["weight"] = jnp.where(rows < 0, 0, fields["weight"])
        source = Source(self.X, index) if self.gaps is None and self.storage.is_plain else None
        return dataclasses.replace(self, X=self.X[index], **fields, taken_from=source)


def along_rows(per_row: Array, like: Array) -> Array:
    """(n,) values, shaped to broadcast against an array that may have an axis for classes."""
    return per_row.reshape(-1, *[1] * (like.ndim - 1))
