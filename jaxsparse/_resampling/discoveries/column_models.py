"""How a feature depends on the others, which is what its randomisation test must draw from.

`Z` is (p, n) standardised features, and `columns` (p,) the user's column of each, or its group. A
feature is never modelled by those of its own column.
"""

import numpy as np
import scipy

from jaxsparse._resampling.discoveries.neighbours import SPANNED, unexplained_parts

_MOST_SQUARES = 32
# A square must clear the bar for this many, since one that fits by chance only adds noise.
_FEWEST_TRIED = 100
# A column that squares explain but for this share is a polynomial's term, there to be tested.
_EXACT = 0.01
_RIDGE = 1e-9
# The z-score from which a feature counts as a total of many others.
_DENSE = 3.5
# A dense model takes a third of the rows' degrees of freedom, in this many rounds.
_ROUNDS = 8


def standardised(
    X: np.ndarray, root_weight: np.ndarray, factor: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """(p, n) columns of unit variance, less what the strata and the kept ones explain.

    An untested one is 0.
    """
    varies = (np.ptp(X, axis=0) > 0) & (factor < np.inf)
    Z = np.where(varies, X - X[0], 0).T
    Z /= np.where(varies, np.abs(Z).max(axis=1), 1)[:, None]
    Z = (Z - np.average(Z, axis=1, weights=root_weight**2)[:, None]) * root_weight
    Z /= np.where(varies, np.sqrt(np.mean(Z**2, axis=1)), 1)[:, None]
    Z = given_covariates(Z, Z[factor == 0], root_weight, strata)
    Z[np.mean(Z**2, axis=1) < SPANNED] = 0
    return np.ascontiguousarray(Z)


def given_covariates(
    Z: np.ndarray, kept: np.ndarray, root_weight: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """What least squares on the `kept` columns, with a level for each stratum, leaves of Z's."""
    levels = scipy.sparse.csr_array((root_weight, (strata, np.arange(len(strata)))))
    Z, kept = (own - (own @ levels.T / (levels @ root_weight)) @ levels for own in (Z, kept))
    return Z - Z @ np.linalg.pinv(kept, rtol=SPANNED) @ kept if len(kept) else Z


def innovations(
    Z: np.ndarray,
    columns: np.ndarray,
    features: np.ndarray,
    root_weight: np.ndarray,
    residual: np.ndarray,
    n_units: int,
) -> tuple[np.ndarray, np.ndarray]:
    """What each feature's neighbours leave of it, and what the others' squares leave of that."""
    own, squares = columns[features], _favoured_squares(Z, columns, root_weight, residual)
    linear = unexplained_parts(Z[features], own, Z, columns, least_share(2, len(Z), n_units))
    least = least_share(2, max(len(Z), _FEWEST_TRIED), n_units)
    left = unexplained_parts(linear, own, *squares, least)
    is_term = np.sum(left**2, axis=1) < _EXACT * np.sum(linear**2, axis=1)
    return linear, np.where(is_term[:, None], linear, left)


def _favoured_squares(
    Z: np.ndarray, columns: np.ndarray, root_weight: np.ndarray, residual: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The squares that best fit the lasso's residuals, and their features; the columns of both."""
    squares = Z**2 / root_weight
    squares -= np.outer(squares @ root_weight / len(root_weight), root_weight)
    squares -= Z * ratio(np.sum(squares * Z, axis=1), np.sum(Z**2, axis=1))[:, None]
    size = np.sqrt(np.mean(squares**2, axis=1))
    size[size**2 < SPANNED] = np.inf  # as for a 0/1 column, which is its own square
    top = np.argsort(-np.abs(squares @ residual.astype(Z.dtype)) / size)[:_MOST_SQUARES]
    return np.vstack([squares[top] / size[top, None], Z[top]]), np.tile(columns[top], 2)


def given_all_others(
    Z: np.ndarray, columns: np.ndarray, features: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each feature: its residuals, orthogonal to every other column; and its variance and its
    part given those, by least squares. The rows must outnumber the columns."""
    Z, is_tested = Z.astype(float), Z.any(axis=1)
    Z, columns, features = Z[is_tested], columns[is_tested], np.cumsum(is_tested)[features] - 1
    precision = np.linalg.inv(_gram(Z))
    dual, degrees = precision @ Z, Z.shape[1] - 1 - len(Z)
    left, variance = residuals - residuals @ dual.T @ Z, np.zeros(len(features))
    parts = np.zeros_like(left)
    for column in np.unique(columns[features]):
        own, at = np.flatnonzero(columns == column), columns[features] == column
        alone = np.linalg.solve(precision[np.ix_(own, own)], dual[own])
        left[at] += residuals[at] - outside(residuals[at], alone)
        parts[at] = alone[np.searchsorted(own, features[at])]
        variance[at] = np.sum(parts[at] ** 2, axis=1) / (degrees + len(own))
    return left, variance, parts


def are_dense(
    Z: np.ndarray,
    columns: np.ndarray,
    features: np.ndarray,
    groups: np.ndarray,
    n_kept: int,
    by_group: bool,
) -> np.ndarray:
    """Which features depend on many others, each too weakly to be found as a neighbour.

    This is the test of a variance component: such a feature is alike in rows that are alike in the
    rest. It must show both with the shared factors and without them, and past its clear neighbours,
    since those can be modelled. With `by_group`, the rest leaves out a feature's whole group.
    """
    sums = scipy.sparse.csr_array((np.ones(len(groups), Z.dtype), (groups, np.arange(len(groups)))))
    n_units, is_tested = sums.shape[0], Z.any(axis=1)
    left = unexplained_parts(
        Z[features], columns[features], Z, columns, least_share(4, len(Z), n_units)
    )
    rows = sums @ Z.T
    size = np.linalg.norm(rows, axis=1, keepdims=True)
    rows, left = ratio(rows, size), ratio(sums @ left.T, size)
    dense = _are_alike(rows, rows[:, features], left, int(is_tested.sum()), n_kept)
    labels, sizes = np.unique(columns[features], return_counts=True)
    for label in labels[(sizes > 1) & by_group]:
        at, rest = columns[features] == label, is_tested & (columns != label)
        own = left[:, at]
        dense[at] = rest.any() and _are_alike(rows[:, rest], 0 * own, own, rest.sum(), n_kept)
    return dense


def _are_alike(
    rows: np.ndarray, selves: np.ndarray, left: np.ndarray, p: int, n_kept: int
) -> np.ndarray:
    """Which columns of `left` are alike where `rows` are, each without its column of `selves`."""
    n_units = len(rows)
    # A factor's eigenvalue lies past Marchenko and Pastur's edge for the smaller ones.
    values, vectors = np.linalg.eigh((rows @ rows.T).astype(float))
    means = np.cumsum(values) / np.arange(1, n_units + 1)
    end = 1 + np.argmax(np.cumsum(values <= 1.1 * means * (1 + np.sqrt(n_units / p)) ** 2))

    def shows_below(end: int) -> np.ndarray:
        part = slice(1 + n_kept, end)  # centring and each kept covariate leave an empty direction
        if (degrees := end - part.start) < 2 or not means[end - 1] > 0:
            return np.zeros(left.shape[1], bool)
        precision = 1 / (values[part].clip(0) + means[end - 1])
        own, rest = (vectors[:, part].T @ field for field in (selves, left))
        # The second term takes the feature itself out of the rows' likeness.
        form = precision @ rest**2 + ratio((precision @ (own * rest)) ** 2, 1 - precision @ own**2)
        length, deviation = np.sum(rest**2, axis=0), np.sqrt(2 * precision.var() / (degrees + 2))
        return precision.mean() * length - form > _DENSE * deviation * length

    return shows_below(n_units) & shows_below(int(end))


def dense_model(Z: np.ndarray, columns: np.ndarray, feature: int, n_units: int) -> np.ndarray:
    """A mask of many columns, among which are most of those that the feature depends on."""
    model = np.zeros(len(Z), bool)
    for _ in range(_ROUNDS):
        pull = np.abs(Z @ outside(Z[feature], Z[model]).astype(Z.dtype))
        pull[model | (columns == columns[feature])] = 0
        best = np.argsort(-pull)[: max(n_units // (3 * _ROUNDS), 1)]
        model[best[pull[best] > 0]] = True
    return model


def least_share(multiple: int, p: int, n_units: int) -> float:
    """What gains `multiple * log p` in the likelihood ratio. Chance seldom gains 2 log p."""
    return -np.expm1(-multiple * np.log(max(p, 3)) / n_units)


def outside(vector: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Its part that is orthogonal to the rows; or that of each of several."""
    rows = rows.astype(float)
    return vector - np.linalg.solve(_gram(rows), rows @ vector.T).T @ rows


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """0 where `below` is."""
    return above / np.where(below > 0, below, np.inf)


def _gram(rows: np.ndarray) -> np.ndarray:
    return rows @ rows.T + _RIDGE * rows.shape[1] * np.eye(len(rows))
