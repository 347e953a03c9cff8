"""Test each feature given all the others, and control the false discoveries.

The test is the distilled conditional randomisation test (Liu, Katsevich, Janson and Ramdas, 2022).
Fit the lasso without feature j, and correlate its residuals with that feature. If the feature adds
nothing, it could be drawn anew from the others, as a knockoff is, without changing the law of that
correlation. That law is worked out, so no draws are needed: it stands for infinitely many.

docs/mathematics.md has the formulas.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxsparse._inputs.data import Data
from jaxsparse._numerics.saddlepoint import normal_score
from jaxsparse._resampling.discoveries import column_models as models
from jaxsparse._resampling.discoveries.groups import first_beyond, parents
from jaxsparse._resampling.discoveries.neighbours import SPANNED
from jaxsparse._resampling.discoveries.periods import (
    calendar_of,
    effective_rows,
    period_of_each,
    serial_spread,
)

# Features that the lasso leaves out only add to a sum, which this many of them estimate.
_MOST_BYSTANDERS = 256
# With so many, each feature is regressed on all the others.
_ROWS_PER_FEATURE = 2


class Tested(NamedTuple):
    """The features that can be discoveries, and the evidence for each."""

    features: np.ndarray
    sign: np.ndarray  # with a row for each class
    statistic: np.ndarray
    p_value: np.ndarray
    q_value: np.ndarray


def evidence_for(
    candidates: np.ndarray,
    residuals: np.ndarray,
    data: Data,
    columns: np.ndarray,
    factor: np.ndarray,
    by_group: bool,
) -> Tested:
    """Test the features that the lasso selects; or all of them, where rows are many.

    Args:
        candidates: (k,) those features.
        residuals: (k + 1, classes, n) of the lasso without each, and then of the lasso itself. That
            is also the lasso without any feature that it does not select.
        data: The rows.
        columns: (p,) the user's column of each feature. Those of one column are omitted together.
        factor: (p,) penalty factors.
        by_group: Whether `columns` are groups, each with one test. If one member is a candidate,
            all must be.
    """
    counted = data.weight > 0
    root_weight = np.sqrt(data.weight[counted] / data.weight[counted].mean())
    strata, groups = (
        np.unique((usual if own is None else own)[counted], return_inverse=True)[1]
        for own, usual in (
            (data.outcome.strata, counted),
            (data.row_groups, np.arange(len(counted))),
        )
    )
    calendar = None if data.order is None else calendar_of(data)
    if calendar is not None:
        strata = _within_periods(strata, calendar)
    Z = models.standardised(data.X[counted], root_weight, factor, strata)
    is_tested, n_kept = np.asarray(Z.any(axis=1)), int(np.sum(factor == 0)) + strata.max()
    is_tall = groups.max() + 1 - n_kept >= _ROWS_PER_FEATURE * is_tested.sum()
    refits = residuals[np.append(is_tested[candidates], True)][..., counted] * root_weight
    candidates = candidates[is_tested[candidates]]
    if not (is_tested.any() if is_tall else len(candidates)):
        return Tested(candidates, np.zeros((refits.shape[1], 0)), *np.zeros((3, 0)))

    if calendar is not None:  # the lasso has no intercept for each period
        levels = scipy.sparse.csr_array((root_weight, (strata, np.arange(len(strata)))))
        flat = refits.reshape(-1, len(strata))
        refits = refits - ((flat @ levels.T / (levels @ root_weight)) @ levels).reshape(
            refits.shape
        )

    # Columns and residuals are both centred within strata, so their product loses no degree twice.
    inflation = len(strata) / max(len(strata) - strata.max(), 1)
    setting = _Setting(
        Z, columns, root_weight, groups, n_kept, is_tall, inflation, calendar, by_group
    )
    by_class = (_of_class(setting, candidates, own) for own in refits.swapaxes(0, 1).astype(float))
    (features, *_), z, *nulls = map(np.array, zip(*by_class, strict=True))
    statistic = np.abs(z).max(axis=0)
    if by_group:
        return Tested(features, np.sign(z), *_of_groups(statistic, columns[features], *nulls))
    return Tested(features, np.sign(z), statistic, *_error_rates(statistic, *nulls))


def _within_periods(numbers: np.ndarray, calendar: np.ndarray) -> np.ndarray:
    """New numbers for strata or groups, each divided among the periods."""
    return np.unique(numbers * len(calendar) + period_of_each(calendar), return_inverse=True)[1]


class _Setting(NamedTuple):
    """What all classes' tests share."""

    Z: np.ndarray  # as in `column_models`, as is the next
    columns: np.ndarray
    root_weight: np.ndarray
    groups: np.ndarray
    n_kept: int  # the degrees of freedom that covariates and strata take
    is_tall: bool
    inflation: float  # of a column's variance
    calendar: np.ndarray | None  # of rows in time order
    by_group: bool


def _of_class(
    setting: _Setting, candidates: np.ndarray, refits: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The tested features and their z-scores; and the null laws, as the error rates take them."""
    Z, columns, root_weight, groups, n_kept, is_tall, inflation, calendar, by_group = setting
    refits, is_tested, n_units = _of_unit_length(refits), Z.any(axis=1), groups.max() + 1
    if calendar is not None:
        n_units = min(n_units, effective_rows(Z, calendar))
    pull, others = (
        Z @ refits[-1].astype(Z.dtype),
        np.setdiff1d(np.flatnonzero(is_tested), candidates),
    )
    others, share = (others, np.ones(len(others))) if is_tall else _sample(others, pull)
    features = np.append(candidates, others)
    count = len(features) if is_tall else len(candidates)

    own = refits[np.arange(len(features)).clip(max=len(candidates))]
    linear, unexplained = models.innovations(Z, columns, features, root_weight, refits[-1], n_units)
    if is_tall:
        own, variance, parts = models.given_all_others(Z, columns, features, own)
        explained = np.zeros_like(linear)
    else:
        explained, variance = Z[features] - linear, np.mean(linear**2, axis=1)
        parts = unexplained
        for i in np.flatnonzero(models.are_dense(Z, columns, candidates, groups, n_kept, by_group)):
            own[i] = models.outside(
                own[i], Z[models.dense_model(Z, columns, candidates[i], n_units)]
            )
    # A feature that the others span, such as a copy, has no evidence.
    own = _of_unit_length(own) * (variance > SPANNED)[:, None]
    centre, total = (np.sum(own * part, axis=1) for part in (explained, unexplained))
    drawn = (
        unexplained
        * np.sqrt(models.ratio(variance * inflation, np.mean(linear**2, axis=1)))[:, None]
    )

    def spread_by(units: np.ndarray) -> np.ndarray:
        return np.array([_spread(*each, units) for each in zip(total, own, drawn, strict=True)])

    spread = spread_by(groups)
    if calendar is not None:
        # Not `drawn`: least squares takes more from a smooth column than its degrees of freedom.
        serial = [serial_spread(*each, calendar) for each in zip(own, unexplained, strict=True)]
        variance = np.square(serial)
        if (cells := _within_periods(groups, calendar)).max() > groups.max():
            # Groups that span periods add their part, as in two-way clustering (Thompson, 2011).
            variance += np.maximum(spread**2 - spread_by(cells) ** 2, 0)
        spread = np.maximum(spread, np.sqrt(variance))

    # Its deviation if the others varied too. That puts features with and without neighbours on one
    # scale, and keeps the evidence that a feature's neighbours lean its way.
    of_others = min(np.mean(pull[is_tested] ** 2), 1)
    scale = np.sqrt(spread**2 + of_others * np.mean(explained**2, axis=1))
    z, share = ((centre + total) / scale)[:count], np.append(np.ones(len(candidates)), share)
    found = features[:count], z, centre / scale, spread / scale, share
    if not by_group:
        return found
    # The scores' correlation under each law of `_spread`. One that stands for others has none.
    terms = np.array([np.bincount(groups, each) for each in own * parts])
    return *found, *parents(np.where(share == 1, columns[features], -1), parts, terms)


def _spread(
    total: float, residual: np.ndarray, unexplained: np.ndarray, groups: np.ndarray
) -> float:
    """The deviation of a normal law whose tail, at `total`, is that of a feature drawn anew.

    Two laws are tried, and the wider counts. One draws each group's part from those of all groups,
    which holds for rare alleles and rare classes. The other is the sandwich, which holds where the
    rows that vary most in the feature also do in the outcome.
    """
    sizes = np.bincount(groups)
    a, b = (np.bincount(groups, own) / np.sqrt(sizes) for own in (residual, unexplained))
    within = (residual @ residual - a @ a) * (unexplained @ unexplained - b @ b)
    variance = a @ a * np.mean(b**2) + within / max(len(groups) - len(sizes), 1)
    if not (total and variance > 0):
        return 1.0
    drawn = abs(total) / normal_score(a, b, total, variance)
    terms = residual * (unexplained - residual * (residual @ unexplained))
    return max(drawn, float(np.linalg.norm(np.bincount(groups, terms))))


def _of_unit_length(rows: np.ndarray) -> np.ndarray:
    return models.ratio(rows, np.linalg.norm(rows, axis=1, keepdims=True))


def _error_rates(
    statistic: np.ndarray, centre: np.ndarray, spread: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """p-values, and Benjamini and Hochberg's rule for null laws that differ (Heyse, 2011).

    Each law is normal, and stands for `share` features. The first ones are those of `statistic`.
    The laws have a row for each class, and by Bonferroni's bound their tails add up.
    """
    tails: Any = sum(
        scipy.special.ndtr((side * centre - statistic[:, None, None]) / spread) for side in (-1, 1)
    )
    tails /= 2 if len(share) == 2 else 1  # two classes have one test
    p_value = np.minimum(np.diagonal(tails.sum(axis=1)), 1)
    return p_value, _q_values(statistic, p_value, np.sum(tails * share, axis=(1, 2)))


def _of_groups(
    statistic: np.ndarray,
    groups: np.ndarray,
    centre: np.ndarray,
    spread: np.ndarray,
    share: np.ndarray,
    *tree: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_error_rates`, for groups: each member gets its group's statistic, p and q."""
    labels, group = np.unique(groups, return_inverse=True)
    largest, p_value, expected_false = np.zeros((3, len(labels)))
    np.maximum.at(largest, group, statistic)
    for i, bar in enumerate(largest):
        tails = np.array(
            [first_beyond(bar, *law) for law in zip(centre, spread, *tree, strict=True)]
        )
        tails /= 2 if len(share) == 2 else 1  # two classes have one test
        p_value[i] = min(tails[:, np.flatnonzero(group == i)].sum(), 1)
        expected_false[i] = np.sum(tails * share)
    return largest[group], p_value[group], _q_values(largest, p_value, expected_false)[group]


def _q_values(statistic: np.ndarray, p_value: np.ndarray, expected_false: np.ndarray) -> np.ndarray:
    reached = statistic[None] >= statistic[:, None]
    rate = expected_false / reached.sum(axis=1)
    return np.maximum(np.where(reached, rate[:, None], 1).min(axis=0), p_value)


def _sample(features: np.ndarray, pull: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features that pull hardest and an even sample of the rest; how many each stands for."""
    if len(features) <= _MOST_BYSTANDERS:
        return features, np.ones(len(features))
    ranked, half = features[np.argsort(-np.abs(pull[features]))], _MOST_BYSTANDERS // 2
    share = (len(features) - half) / half
    places = np.append(np.arange(half), half + (np.arange(half) + 0.5) * share).astype(int)
    return ranked[places], np.repeat([1, share], half)
