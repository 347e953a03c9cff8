"""Features that nothing shrinks have unique coefficients only if they are linearly independent.

A text column's indicators sum to the intercept's column, so one level becomes the reference. Its
coefficient stays in the result, as exactly 0. Any other dependence brings a warning.
"""

import dataclasses
import itertools
from typing import Any

import numpy as np

from jaxsparse._inputs.checks import Array, listing
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import warn_caller
from jaxsparse._inputs.tracing import is_traced


def bar_references(data: Data, penalty_factor: Array | None, fit_intercept: bool) -> Array | None:
    """For a penalised fit: the factors, with infinity for each reference level."""
    if penalty_factor is None or is_traced(penalty_factor):
        return penalty_factor
    return np.where(_identify(data, penalty_factor == 0, fit_intercept), np.inf, penalty_factor)


def blank_references(data: Data, keep: Any, fit_intercept: bool) -> tuple[Data, np.ndarray]:
    """For a search: the data with 0 for each reference level, and the features left to keep."""
    kept = np.isin(np.arange(data.X.shape[1]), data.features_named("keep", keep))
    if (reference := _identify(data, kept, fit_intercept)).any():
        # No solver selects a constant column.
        data = dataclasses.replace(data, X=data.X * (~reference[None]).astype(data.X.dtype))
    return data, np.flatnonzero(kept & ~reference).astype(np.int32)


def warn_if_unpenalised(
    data: Data, lambdas: Array | None, penalty_factor: Array | None, fit_intercept: bool
) -> None:
    """At a lambda of 0, every feature that is not barred must be independent."""
    if lambdas is not None and not is_traced(lambdas, penalty_factor) and not lambdas.all():
        free = np.ones(data.X.shape[1]) if penalty_factor is None else penalty_factor
        _warn_if_dependent(data, np.isfinite(free), fit_intercept)


def _identify(data: Data, free: np.ndarray, fit_intercept: bool) -> np.ndarray:
    """The (p,) mask of reference levels, given that of the unpenalised features."""
    reference = np.zeros_like(free)
    if not free.any():
        return reference
    features, has_constant = data.schema.features, fit_intercept
    for _, group in itertools.groupby(range(len(features)), lambda j: features[j].column):
        levels = np.fromiter(group, int)
        if len(levels) == 1:
            continue
        levels = _in_use(data, levels)
        others = levels[~free[levels]]
        if has_constant and len(others) <= 1 < len(levels):
            reference[[*others, *levels][0]] = True
        # Without an intercept, the first column that is kept whole stands in for it.
        has_constant |= len(levels) > 1 and not len(others)
    _warn_if_dependent(data, free & ~reference, fit_intercept)
    return reference


def _in_use(data: Data, levels: np.ndarray) -> np.ndarray:
    """Those of a column's indicators that have rows; none if one has been blanked already."""
    if is_traced(data.X, data.weight):
        return levels
    rows = (data.weight > 0) & (True if data.gaps is None else ~data.gaps[:, levels[0]])
    # An origin may have been subtracted, so an indicator is 1 where it is above its least.
    block = data.X[np.ix_(rows, levels)]
    indicated = block > block.min(axis=0, initial=0)
    return levels[indicated.any(axis=0) & indicated.any(axis=1).all()]


def _warn_if_dependent(data: Data, free: np.ndarray, fit_intercept: bool) -> None:
    if free.sum() < 2 or is_traced(data.X, data.weight, data.outcome.strata):
        return
    block = data.host_columns(np.flatnonzero(free))
    if data.outcome.strata is not None:
        # Each stratum has an intercept of its own, in effect.
        strata = data.outcome.strata[data.weight > 0]
        _, first, own = np.unique(strata, return_index=True, return_inverse=True)
        block = block - block[first[own]]
    varies = block.max(axis=0) > block.min(axis=0)  # a constant column's coefficient is 0
    features = np.flatnonzero(free)[varies]
    if not len(dependent := features[_dependent(block[:, varies], fit_intercept)]):
        return
    names = data.schema.feature_names
    warn_caller(
        f"the unpenalised features {listing([names[j] if names else int(j) for j in dependent], 8)}"
        f" are linearly dependent{', counting the intercept' * fit_intercept}, so their "
        "coefficients are not identified; leave one out, or give them a penalty"
    )


def _dependent(block: np.ndarray, fit_intercept: bool) -> np.ndarray:
    """Which columns take part in a combination that is 0 to within rounding."""
    n, k = block.shape
    if k == 0 or k > n - fit_intercept:
        return np.ones(k, bool)
    columns = block / np.abs(block).max(axis=0).astype(float)
    columns -= columns.mean(axis=0) * fit_intercept
    columns /= np.linalg.norm(columns, axis=0)
    values, vectors = np.linalg.eigh(columns.T @ columns)
    null = values < (100 * np.finfo(block.dtype).eps) ** 2 + 1e-14 * k
    return np.linalg.norm(vectors[:, null], axis=1) > 1e-4
