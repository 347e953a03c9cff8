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
)
from jaxsparse._inputs.labels import Labels
from jaxsparse._inputs.origin import subtract_origin
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.schema import Schema
from jaxsparse._inputs.storage import Storage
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
    """`X` is the user's, less `origin`."""

    X: Array  # (n, p), or a `SparseMatrix`
    origin: Array  # (2, p)
    outcome: Outcome
    gaps: Array | None  # (n, p): where X holds a median in place of a missing value
    row_groups: Array | None  # (n,) numbers: rows that share one stay on one side of a split
    n_features: Array  # (): p, before any padding
    schema: Schema = dataclasses.field(metadata={"static": True})
    taken_from: Source | None = None  # where X is some rows of a larger matrix
    storage: Storage = dataclasses.field(default=Storage(), metadata={"static": True})
    order: Array | None = None  # (n,) ranks in time: a model is tested only on later rows

    @property
    def source(self) -> Source:
        """X, in a form that a batch can keep without a copy for each member."""
        return self.taken_from or Source(self.X, None)

    @property
    def y(self) -> Array:
        """The outcome's."""
        return self.outcome.y

    @property
    def weight(self) -> Array:
        """The outcome's."""
        return self.outcome.weight

    @property
    def offset(self) -> Array:
        """The outcome's."""
        return self.outcome.offset

    @property
    def labels(self) -> Labels | None:
        """The outcome's."""
        return self.outcome.labels

    def with_outcome(self, outcome: Outcome | None = None, **fields: Any) -> "Data":
        """With another outcome, or with other fields of its own."""
        outcome = dataclasses.replace(outcome or self.outcome, **fields)
        return dataclasses.replace(self, outcome=outcome)

    def about_origin(self) -> "Data":
        """Whose models predict `y` as it is held here, and not the user's."""
        return self.with_outcome(origin=jnp.zeros_like(self.outcome.origin))

    def is_valid(self) -> jax.Array:
        """What `prepare_data` would have checked, had the values been concrete."""
        values = self.X.values if self.storage.is_sparse else self.source.matrix
        return self.outcome.is_valid() & jnp.all(jnp.isfinite(values))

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
        return dataclasses.replace(self, outcome=self.outcome.nameless(), schema=Schema())

    def filled(self) -> "Data":
        """`nameless`, and with the medians in its gaps taken as values."""
        return dataclasses.replace(self.nameless(), gaps=None)

    def for_solver(self, shape: tuple[int, int] | None = None) -> "Data":
        """What a solver reads. In an eager call it is padded to `shape`."""
        data = dataclasses.replace(self.filled(), row_groups=None, order=None)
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
        rows = {name: padded(getattr(self, name), n) for name in ("row_groups", "order")}
        rows["outcome"] = self.outcome.padded(n)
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
        """Everything but X, for code that reads `Columns` instead."""
        return dataclasses.replace(self, X=None, taken_from=None, outcome=self.outcome.counted())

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
        fields = {name: getattr(self, name) for name in ("gaps", "row_groups", "order")}
        fields = jax.tree.map(lambda field: field[index], fields)
        outcome = self.outcome.take(index)
        outcome = dataclasses.replace(outcome, weight=jnp.where(rows < 0, 0, outcome.weight))
        source = Source(self.X, index) if self.gaps is None and self.storage.is_plain else None
        return dataclasses.replace(
            self, X=self.X[index], outcome=outcome, **fields, taken_from=source
        )
