"""Studentised score tests of every column at once, against redrawn residuals."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from jaxsparse._resampling.analysis.redraws import Flips, Redraws, Shuffles
from jaxsparse._resampling.analysis.sample import Sample
from jaxsparse._resampling.discoveries.column_models import ratio

_AT_ONCE = 2**22  # numbers in an array
# Null scores are counted in bins of this many to a standard deviation.
_BINS = 1000


class Scan(NamedTuple):
    """Each p-value is the largest that any kind of redraw gives."""

    statistic: np.ndarray  # (p,) the largest |z| over the classes
    p_value: np.ndarray  # (p,) against all columns' redrawn statistics, which resolve the far tail
    adjusted: np.ndarray  # (p,) against the largest of all columns (Westfall and Young, 1993)
    largest: np.ndarray  # (kinds, draws) statistic of any column
    squares: np.ndarray  # (kinds, draws) the sum of all z²


def scan(
    sample: Sample,
    held: np.ndarray,
    residual: np.ndarray,
    Z: np.ndarray,
    redraws: Redraws,
) -> Scan:
    """Test the columns of `Z`, which are apart from those that the residuals' model `held`."""
    residual = sample.apart_from(held, residual * sample.outcome.weight)
    residual = ratio(residual, np.abs(residual).max(axis=1, keepdims=True)).astype(Z.dtype)
    each = (_against(sample, held, residual, Z, own) for own in redraws)
    statistic, p_value, adjusted, largest, squares = map(np.array, zip(*each, strict=True))
    return Scan(statistic[0], p_value.max(axis=0), adjusted.max(axis=0), largest, squares)


def _against(
    sample: Sample, held: np.ndarray, residual: np.ndarray, Z: np.ndarray, kind: Shuffles | Flips
) -> Scan:
    count = len(kind.draws)
    observed, (largest, squares) = [], np.zeros((2, count))
    counts = np.zeros(_BINS * (2 + int(np.sqrt(count))), int)
    for columns in _parts(Z, count * len(residual)):
        each = (kind._replace(draws=own).of(residual) for own in _parts(kind.draws, residual.size))
        z = np.hstack([_scores(sample, held, own, columns) for own in each])
        # Columns that follow the groups or the periods vary more than others.
        z -= z.mean(axis=1, keepdims=True)
        spread = np.sqrt(np.mean(z**2, axis=1, keepdims=True))
        z /= np.where(spread > 1e-3, spread, np.inf)
        statistics = np.abs(z).max(axis=0)
        observed.append(statistics[0].copy())
        largest = np.maximum(largest, statistics.max(axis=1))
        squares += np.einsum("kbp,kbp->b", z, z)
        counts += np.bincount(_bins(statistics).ravel(), minlength=len(counts))
    statistic, beyond = np.concatenate(observed), np.cumsum(counts[::-1])[::-1]
    p_value = beyond[_bins(statistic)] / beyond[0]
    return Scan(statistic, p_value, _share_reaching(largest, statistic), largest, squares)


def _scores(sample: Sample, held: np.ndarray, redrawn: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """(classes, draws, columns), over the larger of the sandwich and the usual deviation."""
    residual = sample.apart_from(held, redrawn.reshape(-1, Z.shape[1]))
    squares, score = Z**2, residual @ Z.T
    usual = np.outer(np.sum(residual**2, axis=1), squares.mean(axis=1))
    # The sandwich is of what the column leaves, or else a strong effect would hide itself.
    slope = score / squares.sum(axis=1)
    fitted = slope * (slope * np.sum(squares**2, axis=1) - 2 * residual @ (squares * Z).T)
    variance = np.maximum(residual**2 @ squares.T + fitted, np.maximum(usual, 1e-20))
    return (score / np.sqrt(variance)).reshape(*redrawn.shape[:2], -1)


def _parts(rows: np.ndarray, numbers_each: int) -> Iterator[np.ndarray]:
    size = max(_AT_ONCE // numbers_each, 1)
    return (rows[first : first + size] for first in range(0, len(rows), size))


def _bins(statistic: np.ndarray) -> np.ndarray:
    return (statistic * _BINS).astype(np.int32)


def _share_reaching(null: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The share of `null` that is as large as each value, but for rounding."""
    return 1 - np.searchsorted(np.sort(null), values * (1 - 1e-5)) / len(null)


def principal_components(Z: np.ndarray, most: int) -> np.ndarray:
    """The leading ones, each with unit variance."""
    is_wide, Z = len(Z) > Z.shape[1], Z.astype(float)
    values, vectors = scipy.linalg.eigh(Z.T @ Z if is_wide else Z @ Z.T)
    leading = vectors[:, values > 1e-8 * values[-1]][:, -most:].T
    components = leading if is_wide else leading @ Z
    return components / np.sqrt(np.mean(components**2, axis=1, keepdims=True))


def global_p_value(of_features: Scan, of_components: Scan) -> float:
    """Of the least of three p-values, each of which suits one kind of signal: a few strong
    features, many weak ones, or features that show only beside each other."""
    found = []
    for statistics in zip(
        of_features.largest, of_features.squares, of_components.squares, strict=True
    ):
        p_values = np.array([_share_reaching(own, own) for own in statistics])
        # Their mean breaks the ties.
        least = p_values.min(axis=0) + p_values.mean(axis=0) / (2 * p_values.shape[1])
        found.append(float(np.mean(least <= least[0])))
    return max(found)
