"""The user's rows, checked and in the working precision."""

import dataclasses
import warnings
from collections.abc import Set
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._core.cells import as_pandas, is_frame
from jaxsparse._core.checks import (
    Array,
    as_numbers,
    as_vector,
    cast,
    require,
    require_finite,
    require_memory,
)
from jaxsparse._core.labels import Labels, encode_labels
from jaxsparse._core.missing import name_cell, settle_missing
from jaxsparse._core.origin import find_origin, subtract_origin
from jaxsparse._core.schema import Schema
from jaxsparse._core.status import is_traced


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
    outcome: str = dataclasses.field(metadata={"static": True})  # as in `Family`
    has_offset: bool = dataclasses.field(metadata={"static": True})
    schema: Schema = dataclasses.field(metadata={"static": True})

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
        return valid & jnp.all(jnp.isfinite(self.X))

    def without_matrix(self) -> "Data":
        """Everything but X, for code that reads `Columns` instead.

        A row of weight 0 has no effect, so it has no derivative, and its wild values can go.
        """
        y, weight, offset = (
            jnp.where(self.weight > 0, field, 0) for field in (self.y, self.weight, self.offset)
        )
        return dataclasses.replace(self, X=None, y=y, weight=weight, offset=offset)

    def require_counts(self, purpose: str) -> None:
        """Refuse normalised weights where their sum stands for the number of rows."""
        if not is_traced(self.weight) and self.weight.sum() < min(3, np.count_nonzero(self.weight)):
            raise ValueError(
                f"sample_weight sums to {self.weight.sum():.3g}, but {purpose} takes weights as "
                "counts of rows; rescale them to a mean of 1"
            )

    def per_feature(self, name: str, values: Any) -> Array:
        """(p,) values, given for each feature or for each column of a frame."""
        values = self.schema.per_feature(as_numbers(name, self.schema.in_order(values)))
        return as_vector(name, values, self.X.shape[1], "column")

    def features_named(self, name: str, chosen: Any) -> np.ndarray:
        """The features that names, positions in `coef` or a mask refer to, in order."""
        if is_traced(chosen):
            raise ValueError(f"{name} sets a shape, so under jit it must be a constant")
        chosen = list(chosen) if isinstance(chosen, Set) else self.schema.in_order(chosen)
        p, items = self.X.shape[1], np.array([] if chosen is None else chosen, object).ravel()
        listed = [item.item() if hasattr(item, "item") else item for item in items]
        if listed and all(isinstance(item, bool) for item in listed):
            return np.flatnonzero(self.per_feature(name, listed)).astype(np.int32)
        features: list[int] = []
        for item in listed:
            if isinstance(item, str) and (found := self.schema.features_of(item)):
                features += found
            elif isinstance(item, int) and 0 <= item < p:
                features.append(item)
                if self.schema.features_of(str(item)) not in ([], [item]):
                    warnings.warn(
                        f"{name} holds {item}, which counts as a position; "
                        f"for the column of that name, write '{item}'",
                        stacklevel=2,
                    )
            else:
                raise ValueError(f"{name} holds {item!r}, which is none of the {p} features of X")
        if len(set(listed)) < len(listed):
            raise ValueError(f"{name} repeats a feature; if it is a mask, make it boolean")
        return np.unique(np.array(features, np.int32))

    def take(self, rows: jax.Array) -> "Data":
        """Some of the rows. A number of -1 pads them with a weightless copy of the first."""
        index = jnp.where(rows < 0, rows[0], rows)
        names = ("X", "y", "weight", "offset", "gaps", "row_groups")
        fields = jax.tree.map(lambda field: field[index], {n: getattr(self, n) for n in names})
        fields["weight"] = jnp.where(rows < 0, 0, fields["weight"])
        return dataclasses.replace(self, **fields)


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
    X, y = as_pandas(X), as_pandas(y)
    row_labels = X.index if is_frame(X) else None
    X, schema = as_features(X)
    (n, p), dtype = X.shape, working_dtype(X)
    require_memory(3 * n * p * dtype.itemsize, "use fewer rows or columns of X, or float32")
    weight = _weights(sample_weight, n, dtype)
    # Its extremes clear a finite X without a mask of its size.
    suspect = not is_traced(X) and X.dtype.kind == "f" and not np.isfinite([X.min(), X.max()]).all()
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
        raise ValueError("positive_class applies only to family='binomial'")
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
        y = _within_range("y", subtract_origin(y[:, None], y_origin)[:, 0], counted)

    rounded = subtract_origin(X, origin)
    if X.dtype.kind == "f" and X.dtype.itemsize > dtype.itemsize:
        rounded = _within_range("X", rounded, counted[:, None])
    offsets = _within_range("offset", cast(offsets, dtype), counted)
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
        outcome=outcome,
        has_offset=offset is not None,
        schema=schema,
    )


def _counts(y: Array, counted: Array, dtype: np.dtype) -> Array:
    require_finite("y", y)
    if not is_traced(y, counted):
        require("y", y, lambda y: (y >= 0) | ~counted, "non-negative under family='poisson'")
        require("y", y, lambda y: (y <= 1e15) | ~counted, "at most 1e15 under family='poisson'")
        if not y[counted].any():
            raise ValueError("y is 0 on every row with weight, so no finite model fits it")
    return _within_range("y", cast(y, dtype), counted)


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


def _within_range(name: str, rounded: Array, counted: Array) -> Array:
    """Refuse values that overflowed in rounding, unless their row has no weight."""
    if is_traced(rounded) or np.isfinite(rounded).all():
        return rounded
    if is_traced(counted):
        return jnp.where(counted, rounded, 0)
    rounded = np.where(counted, rounded, 0)
    require(name, rounded, np.isfinite, f"within the range of {rounded.dtype}")
    return rounded
