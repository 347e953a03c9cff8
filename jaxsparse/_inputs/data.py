"""The user's rows, checked and in the working precision."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.alignment import warn_if_misaligned
from jaxsparse._inputs.buckets import padded
from jaxsparse._inputs.cells import as_pandas, is_frame
from jaxsparse._inputs.checks import (
    Array,
    as_numbers,
    as_vector,
    cast,
    range_rule,
    require,
    require_finite,
    require_memory,
)
from jaxsparse._inputs.labels import Labels, encode_labels
from jaxsparse._inputs.missing import name_cell, settle_missing
from jaxsparse._inputs.origin import find_origin, subtract_origin
from jaxsparse._inputs.schema import Schema
from jaxsparse._inputs.spelling import setting, spelled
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

    X: Array  # (n, p)
    y: Array  # (n,), as are the next two
    weight: Array
    offset: Array
    origin: Array  # (2, p)
    y_origin: Array  # ()
    labels: Labels | None  # None unless the outcome is yes/no
    gaps: Array | None  # (n, p): where X holds a median in place of a missing value
    row_groups: Array | None  # (n,) numbers: rows that share one stay on one side of a split
    n_features: Array  # (): p, before any padding
    outcome: str = dataclasses.field(metadata={"static": True})  # as in `Family`
    has_offset: bool = dataclasses.field(metadata={"static": True})
    schema: Schema = dataclasses.field(metadata={"static": True})
    taken_from: Source | None = None  # where X is some rows of a larger matrix

    @property
    def source(self) -> Source:
        """X, in a form that a batch can keep without a copy for each member."""
        return self.taken_from or Source(self.X, None)

    def is_valid(self) -> jax.Array:
        """What `prepare_data` would have checked, had the values been concrete."""
        rows = jnp.isfinite(self.y) & jnp.isfinite(self.offset) & jnp.isfinite(self.weight)
        counted = self.weight > 0
        valid = jnp.all(rows & (self.weight >= 0)) & jnp.any(counted)
        valid &= jnp.isfinite(jnp.sum(self.weight))
        if self.labels is not None:
            valid &= jnp.any(counted & (self.y > 0)) & jnp.any(counted & (self.y < 1))
        if self.outcome == "counts":
            valid &= jnp.any(counted & (self.y > 0)) & ~jnp.any(counted & (self.y < 0))
        return valid & jnp.all(jnp.isfinite(self.source.matrix))

    def nameless(self) -> "Data":
        """The same numbers, without the names and flags that would each compile a program."""
        labels = self.labels and Labels(self.labels.numbers)
        return dataclasses.replace(self, labels=labels, has_offset=False, schema=Schema())

    def for_solver(self, shape: tuple[int, int] | None = None) -> "Data":
        """What a solver reads. In an eager call it is padded to `shape`."""
        data = dataclasses.replace(self.nameless(), gaps=None, row_groups=None)
        if not outside_any_transform():
            return data
        n, p = shape or self.X.shape
        X, origin = padded(self.X, n, p), padded(self.origin, p)
        X = X if X.size <= _CHEAP_TO_SEND else jax.device_put(X)  # once, not at each stage
        return dataclasses.replace(data.with_rows(n), X=X, origin=origin)

    def with_rows(self, n: int) -> "Data":
        """Everything but the matrices, padded to n rows."""
        rows = {
            name: padded(getattr(self, name), n) for name in ("y", "weight", "offset", "row_groups")
        }
        return dataclasses.replace(self, X=None, gaps=None, **rows)

    def host_columns(self, features: np.ndarray | slice) -> np.ndarray:
        """Some columns of a concrete X, on the rows with weight. The rest stay where they are."""
        with jax.core.eval_context():
            return np.asarray(self.X[:, features])[self.weight > 0]

    def without_matrix(self) -> "Data":
        """Everything but X, for code that reads `Columns` instead.

        A row of weight 0 has no effect, so it has no derivative, and its wild values can go.
        """
        y, weight, offset = (
            jnp.where(self.weight > 0, field, 0) for field in (self.y, self.weight, self.offset)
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
        names = ("X", "y", "weight", "offset", "gaps", "row_groups")
        fields = jax.tree.map(lambda field: field[index], {n: getattr(self, n) for n in names})
        fields["weight"] = jnp.where(rows < 0, 0, fields["weight"])
        source = Source(self.X, index) if self.gaps is None else None
        return dataclasses.replace(self, **fields, taken_from=source)


def as_features(X: Any) -> tuple[Array, Schema]:
    """An array, a sparse matrix or a data frame as a matrix, and how its columns were read."""
    if not is_frame(X := as_pandas(X)):
        return as_matrix(X), Schema()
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
    outcome: str,
    positive_class: Any,
    fit_intercept: bool,
    missing: str | None,
) -> Data:
    """Check the rows, and round them without losing a column to its mean."""
    warn_if_misaligned(X, y=y, sample_weight=sample_weight, offset=offset)
    X, y = as_pandas(X), as_pandas(y)
    row_labels = X.index if is_frame(X) else None
    stays = missing is None and _is_ready_on_a_device(X)
    X, schema = (X, Schema()) if stays else as_features(X)
    (n, p), dtype = X.shape, working_dtype(X)
    require_memory(
        COPIES_OF_X * n * p * dtype.itemsize, "use fewer rows or columns of X, or float32"
    )
    weight = _weights(sample_weight, n, dtype)
    # Its extremes clear a finite X without a mask of its size.
    on_host = isinstance(X, np.ndarray)
    suspect = on_host and X.dtype.kind == "f" and not np.isfinite([X.min(), X.max()]).all()
    gaps = np.isnan(X) if suspect and np.isnan(X.min()) else None
    X, y, weight, gaps, schema = settle_missing(X, gaps, y, weight, schema, missing, row_labels)
    if suspect and np.isinf(X).any():
        row, feature = np.argwhere(np.isinf(X))[0]
        cell = name_cell(row, feature, schema, row_labels)
        raise ValueError(f"X must be finite, but has {X[row, feature]} at {cell}")
    counted = weight > 0
    # Without an intercept, subtracting an origin would change the model.
    origin = find_origin(X, counted, dtype) if fit_intercept else np.zeros((2, p), dtype)

    offsets = np.zeros(n, dtype) if offset is None else as_vector("offset", offset, n, "row")
    require_finite("offset", offsets)

    labels, y_origin = None, np.zeros((2, 1), dtype)
    if outcome == "classes":
        y, labels = encode_labels(y, n, counted, positive_class, dtype)
    elif positive_class is not None:
        raise ValueError(
            f"{spelled('positive_class')} applies only to {setting('family', 'binomial')}"
        )
    elif outcome == "counts":
        y = _counts(as_vector("y", y, n, "row"), counted, dtype)
    else:
        y = as_vector("y", y, n, "row")
        require_finite("y", y)
        if offset is not None and not is_traced(y, offsets):
            # Least squares sees only their difference, which rounding each could erase.
            y, offsets = np.subtract(y, offsets, dtype=np.float64), np.zeros(n, dtype)
        if fit_intercept:
            y_origin = find_origin(y[:, None], counted, dtype)
        y = _within_range("y", y, subtract_origin(y[:, None], y_origin)[:, 0], counted)

    rounded = subtract_origin(X, origin)
    if X.dtype.kind == "f" and X.dtype.itemsize > dtype.itemsize:
        rounded = _within_range("X", X, rounded, counted[:, None])
    offsets = _within_range("offset", offsets, cast(offsets, dtype), counted)
    return Data(
        rounded,
        y,
        weight,
        offsets,
        origin,
        y_origin.sum(),
        labels,
        gaps,
        row_groups=None,
        n_features=np.int32(p),
        outcome=outcome,
        has_offset=offset is not None,
        schema=schema,
    )


def _is_ready_on_a_device(X: Any) -> bool:
    """Whether X needs nothing from the host: no rounding, no gathering, and no error message."""
    if not isinstance(X, jax.Array) or is_traced(X) or X.ndim != 2 or not X.size:
        return False
    if X.dtype != working_dtype(X) or len(X.devices()) > 1:
        return False
    with jax.core.eval_context():
        return bool(_is_finite(X))


@jax.jit
def _is_finite(X: jax.Array) -> jax.Array:
    return jnp.all(jnp.isfinite(X))


def _counts(y: Array, counted: Array, dtype: np.dtype) -> Array:
    require_finite("y", y)
    if not is_traced(y, counted):
        family = setting("family", "poisson")
        require("y", y, lambda y: (y >= 0) | ~counted, f"non-negative under {family}")
        require("y", y, lambda y: (y <= 1e15) | ~counted, f"at most 1e15 under {family}")
        if not y[counted].any():
            raise ValueError("y is 0 on every row with weight, so no finite model fits it")
    return _within_range("y", y, cast(y, dtype), counted)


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


def _within_range(name: str, values: Array, rounded: Array, counted: Array) -> Array:
    """Refuse values that overflowed in rounding, unless their row has no weight."""
    if is_traced(rounded) or np.isfinite(rounded).all():
        return rounded
    if is_traced(counted):
        return jnp.where(counted, rounded, 0)
    rounded = np.where(counted, rounded, 0)
    require(name, values, lambda _: np.isfinite(rounded), range_rule(rounded.dtype))
    return rounded
