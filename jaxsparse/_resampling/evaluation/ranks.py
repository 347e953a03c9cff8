"""Scores of a ranking, under many weightings at once. No array has an entry for each pair.

Weights are (draws, m). Two predictions are a pair only if one split made both.
"""

from collections.abc import Callable

import numpy as np

from jaxsparse._resampling.evaluation.bootstrap import ratio


def before(values: np.ndarray) -> np.ndarray:
    """Running totals along the last axis, from 0 up to the whole."""
    totals = np.zeros((*values.shape[:-1], values.shape[-1] + 1), values.dtype)
    np.cumsum(values, axis=-1, out=totals[..., 1:])
    return totals


def tally_by(keys: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """The distinct keys in order, and a function that totals weights for each."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    if len(distinct) == len(keys):
        return distinct, lambda weights: weights.take(order, axis=-1)
    return distinct, lambda weights: np.add.reduceat(weights.take(order, axis=-1), starts, axis=-1)


def auc_of(split: np.ndarray, score: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The AUC as a function of the positive and the negative weights. Ties count as half."""
    keys, tally = tally_by(split * len(score) + np.unique(score, return_inverse=True)[1])
    splits = keys // len(score)
    starts = np.unique(splits, return_index=True)[1]

    def auc(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
        positive, negative = tally(positive), tally(negative)
        cases, controls = (np.add.reduceat(own, starts, axis=1) for own in (positive, negative))
        below = np.cumsum(negative, axis=1) - negative / 2
        of_earlier_splits = np.sum(cases * before(controls)[:, :-1], axis=1)
        concordant = np.einsum("dm,dm->d", positive, below) - of_earlier_splits
        return ratio(concordant, np.sum(cases * controls, axis=1))

    return auc


def average_precision_of(score: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Likewise, from the positive and the whole weights.

    All splits share one ranking, as they share a threshold. Within a split that has two events,
    even a random ranking would score far above the prevalence.
    """
    _, tally = tally_by(-score)

    def average_precision(positive: np.ndarray, weight: np.ndarray) -> np.ndarray:
        found = np.cumsum(positive := tally(positive), axis=1)
        precision = found / np.cumsum(tally(weight), axis=1)
        return ratio(np.einsum("dm,dm->d", positive, precision), found[:, -1])

    return average_precision


def concordance_of(
    split: np.ndarray,
    eta: np.ndarray,
    event: np.ndarray,
    stop: np.ndarray,
    start: np.ndarray | None,
) -> Callable[[np.ndarray], np.ndarray]:
    """Harrell's C as a function of the weights, from the ranks of `Spells`."""
    rank, span = np.unique(eta, return_inverse=True)[1], 2 * int(stop.max()) + 2
    events, stop = np.flatnonzero(event), 2 * stop.astype(np.int64)
    origin = split * span

    def later(keys: np.ndarray, than: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        order = np.argsort(origin + keys, kind="stable")
        bounds = origin[events] + np.stack([than[events] + 1, np.full(len(events), span)])
        return _outranked(rank, events, order, *np.searchsorted((origin + keys)[order], bounds))

    outliving = later(stop + (event == 0), stop)
    waiting = None if start is None else later(2 * start.astype(np.int64) + 1, stop)

    def concordance(weights: np.ndarray) -> np.ndarray:
        concordant, comparable = outliving(weights) - (waiting(weights) if waiting else 0)
        rounding = 1e-14 * weights.sum(axis=1) * weights[:, events].sum(axis=1)
        return ratio(concordant, np.where(comparable > rounding, comparable, 0))

    return concordance


def _outranked(
    rank: np.ndarray, events: np.ndarray, order: np.ndarray, low: np.ndarray, high: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """(2, draws) the weight of the pairs in which an event outranks one of its `order[low:high]`,
    and of all those pairs. It is the wavelet matrix of `_families/concordance.py`, built once."""
    whole, levels = (order, events, low, high), []
    for bit in 2 ** np.arange(int(rank.max()).bit_length())[::-1]:
        is_low, is_above = (rank[order] & bit) == 0, (rank[events] & bit) > 0
        count = before(is_low.astype(np.int64))
        ends = count[low[is_above]], count[high[is_above]]
        levels.append((order[is_low], events[is_above], *ends))
        low, high = (
            np.where(is_above, count[-1] + at - count[at], count[at]) for at in (low, high)
        )
        order = np.append(order[is_low], order[~is_low])

    def pairs(weights: np.ndarray) -> np.ndarray:
        def within(rows: np.ndarray, own: np.ndarray, *ends: np.ndarray) -> np.ndarray:
            mass = before(weights.take(rows, axis=1))
            others = mass.take(ends[1], axis=1) - mass.take(ends[0], axis=1)
            return np.einsum("dm,dm->d", weights.take(own, axis=1), others)

        tied = within(order, events, low, high)
        return np.stack([sum(within(*level) for level in levels) + tied / 2, within(*whole)])

    return pairs
