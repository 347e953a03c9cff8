"""Missing values: refuse them, leave their rows out, or fill them with medians."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import Array, as_choice
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.schema import Schema
from jaxsparse._inputs.spelling import setting, spelled
from jaxsparse._inputs.tracing import is_traced


class Complete(NamedTuple):
    """Rows without gaps. One that is left out has no weight, so the rows keep their numbers."""

    X: Array
    y: Any
    weight: Array
    gaps: np.ndarray | None  # (n, p), where X was filled
    schema: Schema


def settle_missing(
    X: Array,
    gaps: np.ndarray | None,
    y: Any,
    kind: type[Outcome],
    weight: Array,
    schema: Schema,
    missing: str | None,
    row_labels: Any,
) -> Complete:
    """Apply the user's `missing` to X's `gaps`. Either remedy leaves out a row with no outcome."""
    if missing is not None:
        as_choice("missing", missing, ("drop", "median"))
        if is_traced(X, weight):
            raise ValueError(
                "missing= needs the values of X and the weights, so use it outside jit"
            )
    no_outcome = kind.gaps(y, X.shape[0])
    if missing is None:
        if gaps is not None:
            raise ValueError(_count_gaps(gaps, schema, row_labels))
        if no_outcome.any():
            raise ValueError(_count_outcomes(y, no_outcome, row_labels))
        return Complete(X, y, weight, None, schema)

    left_out = no_outcome | (gaps.any(axis=1) if missing == "drop" and gaps is not None else False)
    weight = np.where(left_out, 0, weight)
    if not weight.any():
        can_fill = missing == "drop" and not no_outcome.all()
        remedy = f"; use {setting('missing', 'median')}" if can_fill else ""
        raise ValueError(f"every row has a missing value, so none is left to fit{remedy}")
    if no_outcome.any():
        y = kind.with_placeholders(y, no_outcome)
    if missing == "drop":
        X = X if gaps is None else np.where(gaps, 0, X)
        return Complete(X, y, weight, None, dataclasses.replace(schema, missing=missing))
    fill = weighted_median(X, weight.astype(float))
    schema = dataclasses.replace(schema, missing=missing, fill=tuple(fill.tolist()))
    X = X if gaps is None else np.where(gaps, fill.astype(X.dtype), X)
    return Complete(X, y, weight, gaps, schema)


def weighted_median(X: Array, weight: Array) -> Array:
    """Of each column's values that are not NaN; 0 where no row with weight has one."""
    xp: Any = jnp if is_traced(X, weight) else np
    order = xp.argsort(X, axis=0)
    values = xp.take_along_axis(X, order, axis=0)
    below = xp.cumsum(xp.where(xp.isnan(values), 0, weight[order]), axis=0)
    low, high = (
        xp.take_along_axis(values, xp.argmax(reached, axis=0)[None], axis=0)[0]
        for reached in (2 * below >= below[-1:], 2 * below > below[-1:])
    )
    with np.errstate(invalid="ignore"):  # infinity is refused later, by its cell
        return xp.where(below[-1] > 0, low / 2 + high / 2, 0)


def name_cell(row: int, feature: int, schema: Schema, row_labels: Any) -> str:
    """A cell of X, in the terms in which the user gave it."""
    if schema.columns is None or row_labels is None:
        return f"row {row}, column {feature}"
    return f"row {row_labels[row]}, column {schema.columns[schema.features[feature].column]!r}"


def _count_gaps(gaps: np.ndarray, schema: Schema, row_labels: Any) -> str:
    row, feature = divmod(int(np.argmax(gaps)), gaps.shape[1])
    first = name_cell(row, feature, schema, row_labels)
    most = ""
    if schema.columns is not None:
        # A gap in a text column is one missing value, however many indicators the column has.
        gaps = gaps[:, np.unique([f.column for f in schema.features], return_index=True)[1]]
        if (shares := gaps.mean(axis=0)).max() > 0.5:
            name = schema.columns[np.argmax(shares)]
            most = f". Column {name!r} is mostly empty; you could {spelled('drop the column')}"
    count = gaps.any(axis=1).sum()
    drop = f"{setting('missing', 'drop')} to leave such rows out, or " * (
        len(gaps) - int(count) > 1
    )
    return (
        f"X must be finite, but has {_values(gaps.sum())} in {count:,} of its {len(gaps):,} rows, "
        f"first at {first}; pass {drop}{setting('missing', 'median')} to fill the features' "
        f"gaps{most}"
    )


def _count_outcomes(y: Any, no_outcome: np.ndarray, row_labels: Any) -> str:
    row = int(np.argmax(no_outcome))
    first = f"y[{row}] is {np.asarray(y, object)[row]}"
    if row_labels is not None:
        first = f"first in row {row_labels[row]}"
    return (
        f"y must be free of missing labels and values, but has {_values(no_outcome.sum())} "
        f"({first}); pass {setting('missing', 'drop')} or {setting('missing', 'median')}, which "
        "both leave such rows out"
    )


def _values(count: int) -> str:
    return f"{count:,} missing value{'' if count == 1 else 's'}"
