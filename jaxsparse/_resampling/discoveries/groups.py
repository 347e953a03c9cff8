"""Test a group of features by its strongest member.

The chance that any member goes beyond a bar is at most the sum, over the members, of the chance
that one does while an earlier one, its parent, does not (Hunter, 1976). That is Bonferroni's bound
for unrelated members, and counts near copies as little more than one. It inverts no matrix, so a
group may have more members than there are rows.
"""

from typing import Any

import numpy as np
import scipy

from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import spelled
from jaxsparse._methods.grouped import number_groups
from jaxsparse._resampling.discoveries.column_models import ratio

_NEAR_ONE = 1 - 1e-12


def columns_of(data: Data) -> np.ndarray:
    """(p,) the user's column of each feature."""
    return np.array([f.column for f in data.schema.features] or range(data.X.shape[1]), np.int32)


def read_groups(labels: Any, data: Data) -> tuple[np.ndarray, tuple[str, ...]]:
    """(p,) each feature's group, as a number and by the user's label."""
    numbers, schema = np.asarray(number_groups(labels, data)), data.schema
    columns = columns_of(data)
    _, first, column = np.unique(columns, return_index=True, return_inverse=True)
    if len(split := np.flatnonzero(numbers != numbers[first][column])):
        raise ValueError(
            f"{spelled('feature_groups')} must give one label to all the features of a column, "
            f"since each follows from the rest, but {schema.features[split[0]].name!r} has another"
        )
    given = schema.columns if isinstance(labels, str) else schema.in_order("feature_groups", labels)
    names = [str(label) for label in np.asarray(given, object)]
    return numbers, tuple(names if len(names) == len(columns) else (names[c] for c in columns))


def parents(groups: np.ndarray, *views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each feature, the earlier one of its group that is most like it, and their correlation.

    Each view has a row for each feature, and the weakest of their correlations counts. A feature
    that is first in its group, or whose group is negative, has a correlation of NaN.
    """
    parent, correlation = np.arange(len(groups)), np.full(len(groups), np.nan)
    for group in np.unique(groups[groups >= 0]):
        members = np.flatnonzero(groups == group)
        units = [ratio(v[members], np.linalg.norm(v[members], axis=1)[:, None]) for v in views]
        for i, member in enumerate(members[1:], 1):
            each = np.array([unit[:i] @ unit[i] for unit in units])
            weakest = np.median([each.min(axis=0), each.max(axis=0), np.zeros(i)], axis=0)
            best = np.argmax(np.abs(weakest))
            parent[member], correlation[member] = members[best], weakest[best]
    return parent, correlation


def first_beyond(
    bar: float, centre: np.ndarray, spread: np.ndarray, parent: np.ndarray, correlation: np.ndarray
) -> np.ndarray:
    """At least the chance that each normal score is beyond ±bar, and its parent's is not."""
    chance, sign = np.zeros(len(centre)), np.where(correlation < 0, -1, 1)
    for side in (-1, 1):
        h, k = (bar - side * centre) / spread, (bar - side * sign * centre[parent]) / spread[parent]
        alone = scipy.special.ndtr(-h)
        chance += np.fmin(alone, np.maximum(_only_first(h, k, np.abs(correlation)), 0))
    return chance


def _only_first(h: np.ndarray, k: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """P(A > h, B <= k) for standard normals, by Owen's (1956) formula."""
    h, k = (np.where(own == 0, 1e-12, own) for own in (h, k))
    rho, special = np.minimum(correlation, _NEAR_ONE), scipy.special
    wedges = sum(
        special.owens_t(a, (b - rho * a) / (a * np.sqrt(1 - rho**2))) for a, b in ((h, k), (k, h))
    )
    return (special.ndtr(-h) - special.ndtr(-k)) / 2 + wedges + (h * k < 0) / 2
