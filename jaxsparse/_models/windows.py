"""Folds for rows in time order: each trains on all that came before the rows that it tests."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.tracing import is_traced

# The first window holds one part in so many of the rows. It holds as large a part of each class, or
# of the events, unless fewer are enough to start with.
_PARTS, _ENOUGH = 3, 5


def folds_in_order(data: Data, n_folds: int) -> Array:
    """(n,) the fold that tests each row; -1 in the first window, and without weight.

    The rows after that window are cut into runs of about one length. A group is tested whole, at
    the time of its first row. Ties can leave a fold empty; if they leave only one, all are.
    """
    xp: Any = jnp if is_traced(data.order, data.row_groups, data.outcome) else np
    order: Any = data.order
    n, counted = len(data.y), data.weight > 0
    start = time = xp.where(counted, xp.searchsorted(xp.sort(order), order), n)
    if (group := data.row_groups) is not None:
        rows = xp.lexsort((time, group))
        first = xp.searchsorted(xp.asarray(group)[rows], group)
        start = xp.where(counted, time[rows][first], n)

    def before(limit: Array) -> Array:
        return xp.where(start < limit, start, -1).max()

    starts, count, last = xp.sort(start), counted.sum(dtype=np.int32), before(n)
    kinds = data.outcome.essential_rows() & counted[None]
    times = xp.sort(xp.where(kinds, time[None], n), axis=1)
    wanted = xp.clip((kinds.sum(axis=1, dtype=np.int32) - 1) // _PARTS, 0, _ENOUGH - 1)
    enough = xp.take_along_axis(times, wanted[:, None], axis=1).max()
    end = xp.minimum(xp.maximum(starts[(count - 1) // _PARTS], enough), before(before(last)))
    end = xp.maximum(end, times[:, 0].max())

    tested = counted & (start > end) & (end < before(last)) & ~(counted & xp.isnan(order)).any()
    n_tested = tested.sum(dtype=np.int32)
    place = xp.searchsorted(starts, start) - (count - n_tested)
    fold = xp.where(start == last, n_folds - 1, place * n_folds // xp.maximum(n_tested, 1))
    return xp.where(tested, fold, -1).astype(np.int32)


def not_before(tests: Array, order: Array) -> Array:
    """For each row of masks, the rows that are as late as the first that it holds."""
    xp: Any = jnp if is_traced(tests, order) or isinstance(tests, jax.Array) else np
    first = xp.where(tests, order[None], order.max()).min(axis=1, keepdims=True)
    return (order[None] >= first) & tests.any(axis=1, keepdims=True)


def tests_every_kind(folds: Array, data: Data) -> Array:
    """For each essential kind of row, whether any fold tests one."""
    return (data.outcome.essential_rows() & (folds >= 0)[None]).any(axis=1)


def require_a_past(data: Data, to_recalibrate: bool = False) -> None:
    """Refuse times that `folds_in_order` cannot cut."""
    if is_traced(data.order, data.row_groups, data.outcome):
        return
    name, folds, words = spelled("order"), folds_in_order(data, 2), data.outcome.essential_words()
    if folds.max() < 0:
        order, counted = np.asarray(data.order), data.weight > 0
        firsts = [order[rows & counted].min() for rows in data.outcome.essential_rows()]
        later = counted & (order > max(firsts))
        what = "rows" if data.row_groups is None else f"new {spelled('row_groups')}"
        raise ValueError(
            f"{name} leaves too little to test: the first window must reach the first row"
            f"{words[np.argmax(firsts)]}, which only {later.sum()} rows follow, and folds need "
            f"{what} at two or more later times"
        )
    if to_recalibrate and not (is_tested := tests_every_kind(folds, data)).all():
        raise ValueError(
            f"{name} puts every row{words[np.argmin(is_tested)]} in the first window, which is "
            "never held out, so there is none to recalibrate on"
        )
