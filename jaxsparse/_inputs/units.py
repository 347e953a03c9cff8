"""How many independent rows the data are worth, given their weights and row groups."""

from typing import NamedTuple

import numpy as np

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.tracing import array_module


class EffectiveRows(NamedTuple):
    """Both count the rows if groups do not matter, and the groups if their rows are alike."""

    for_level: Array  # by Kish's design effect
    for_slope: Array  # more, since rows that differ within a group all inform a slope


def observations(data: Data) -> Array:
    """(n,) each row's count, where the weights are those of a frequency table; and else 1.

    Trials of a proportion may be overdispersed, and weights that balance classes repeat no row.
    """
    xp, weight, used = array_module(), data.weight, data.weight > 0
    heaviest = [xp.max(xp.where(side, weight, 0)) for side in (data.y > 0, data.y <= 0)]
    is_by_class = xp.all(~used | (weight == xp.where(data.y > 0, *heaviest)))
    are_trials = xp.any(used & (data.y > 0) & (data.y < 1)) & data.outcome.is_binary
    is_table = xp.all(weight == xp.round(weight)) & ~is_by_class & ~are_trials
    return xp.where(is_table, weight, xp.sign(weight))


def unit_shares(data: Data) -> Array:
    """(n,) each row's share of an independent unit, if a row or a group is at most one."""
    xp = array_module()
    worth = xp.minimum(data.weight, 1)
    return worth / xp.maximum(_group_totals(data, worth), 1)


def effective_rows(data: Data) -> EffectiveRows:
    """From the share of the outcome's variance that lies within groups. A row is at most one."""
    xp = array_module()
    worth = xp.minimum(data.weight, 1)
    n_rows = worth.sum()
    if data.row_groups is None:
        return EffectiveRows(n_rows, n_rows)
    n_units, size = unit_shares(data).sum(), _group_totals(data, worth)

    def ratio(above: Array, below: Array) -> Array:
        return above / xp.where(below > 0, below, 1)

    within = total = 0
    for y in data.outcome.indicators():
        y = xp.where(worth > 0, y, 0).astype(worth.dtype)
        y = ratio(y, xp.abs(y).max())
        within += xp.sum(worth * (y - ratio(_group_totals(data, worth * y), size)) ** 2)
        total += xp.sum(worth * (y - ratio(xp.sum(worth * y), n_rows)) ** 2)
    share = xp.minimum(ratio(ratio(within, n_rows - n_units), ratio(total, n_rows - 1)), 1)
    neighbours = ratio(xp.sum(worth * xp.maximum(size - 1, 0)), n_rows)
    return EffectiveRows(
        n_rows / (1 + neighbours * (1 - share)), n_units + (n_rows - n_units) * share
    )


def _group_totals(data: Data, values: Array) -> Array:
    """(n,) for each row, the sum over its group."""
    if data.row_groups is None:
        return values
    xp = array_module()
    group = xp.searchsorted(xp.sort(data.row_groups), data.row_groups)
    totals = xp.bincount(group, values, **{"minlength" if xp is np else "length": len(values)})
    return totals.astype(values.dtype)[group]
