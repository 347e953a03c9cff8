"""Rows that follow each other in time."""

import dataclasses
from typing import Any

import numpy as np

from jaxsparse._inputs.cells import as_pandas
from jaxsparse._inputs.checks import require, require_length
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.tracing import is_traced


def with_order(data: Data, order: Any) -> Data:
    """The data with the rank of each row's time. Equal times have equal ranks."""
    if order is None:
        return data
    name = spelled("order")
    data = dataclasses.replace(data, schema=dataclasses.replace(data.schema, has_order=True))
    if is_traced(order):
        require_length(name, order, len(data.y), "row")
        return dataclasses.replace(data, order=order)
    import pandas as pd

    require_length(name, np.asarray(order := as_pandas(order), object), len(data.y), "row")
    times = pd.Series(order).infer_objects()
    require(name, times.to_numpy(object), pd.notna, "free of missing times")
    if times.dtype.kind not in "iufmM" and not getattr(times.dtype, "ordered", False):
        kind = pd.api.types.infer_dtype(times)
        if kind not in ("date", "datetime", "period"):
            raise ValueError(
                f"{name} must hold numbers or dates, but it has {times.iloc[0]!r}; text would be "
                "sorted by its letters, so convert it, as with pandas.to_datetime"
            )
    ranks = pd.factorize(times, sort=True)[0].astype(np.int32)
    if not ranks.any():
        raise ValueError(f"{name} is {times.iloc[0]} in every row, so no row follows another")
    return dataclasses.replace(data, order=ranks)


def in_sequence(data: Data) -> np.ndarray:
    """The numbers of the rows with weight, by time. A group's rows all follow its first."""
    assert data.order is not None
    rows = np.flatnonzero(data.weight > 0)
    rows = rows[np.argsort(data.order[rows], kind="stable")]
    if data.row_groups is None:
        return rows
    _, first, group = np.unique(data.row_groups[rows], return_index=True, return_inverse=True)
    return rows[np.argsort(first[group], kind="stable")]


def periods_of(data: Data) -> np.ndarray:
    """(n,) numbers of runs `in_sequence`, all but the last of one length; -1 without weight.

    Neighbours in time depend on each other, and these runs far less. Their length and their number
    both grow as the root of n.
    """
    rows = in_sequence(data)
    length = max(int(np.sqrt(len(rows))), 2)
    if data.row_groups is not None:
        length = max(length, 2 * len(rows) // len(np.unique(data.row_groups[rows])))
    periods = np.full(len(data.y), -1, np.int32)
    periods[rows] = np.arange(len(rows)) // length
    return periods
