"""Score tests of every column at once, against shuffles of a model's residuals.

The shuffles are Freedman and Lane's (1983). Without covariates they are shuffles of the outcomes,
and the tests are exact. Each score is studentised, so that it holds its level where the residuals
are not exchangeable too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import scipy

from jaxsparse._inputs.checks import require_memory
from jaxsparse._inputs.data import Data
from jaxsparse._resampling.analysis.sample import Sample
from jaxsparse._resampling.discoveries.column_models import ratio
from jaxsparse._resampling.discoveries.periods import calendar_of
from jaxsparse._resampling.permutation import Blocks
from jaxsparse._runtime.compiling import stage

_AT_ONCE = 2**22  # numbers in an array
_SHUFFLES_AT_ONCE = 100
# Null scores are counted in bins of this many to a standard deviation.
_BINS = 1000


def draw_shuffles(data: Data, key: jax.Array, count: int) -> np.ndarray:
    """(count, rows with weight) the row from which each takes its residual. The first moves none.

    Groups move as in `Blocks`. Rows in time order move as whole periods, which keep their course.
    """
    counted = data.weight > 0
    places = np.cumsum(counted) - 1
    places = places.astype(np.min_scalar_type(places[-1]))
    require_memory(count * places.nbytes, "use fewer rows", on_host=True)
    shuffles = np.tile(places[counted], (count, 1))
    if data.order is not None:
        whole = (calendar := calendar_of(data))[calendar[:, -1] >= 0]
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        for shuffle in shuffles[1:]:
            shuffle[whole] = rng.permutation(whole)
        return shuffles
    blocks = Blocks.of(data)
    for first in range(1, count, _SHUFFLES_AT_ONCE):
        drawn = np.asarray(_draw(blocks, key, np.uint32(first)))[: count - first, counted]
        shuffles[first : first + _SHUFFLES_AT_ONCE] = places[drawn]
    return shuffles


@stage(has_loops=True)
def _draw(blocks: Blocks, key: jax.Array, first: jax.Array) -> jax.Array:
    numbers = first + np.arange(_SHUFFLES_AT_ONCE, dtype=np.uint32)
    return jax.vmap(lambda number: blocks.draw(jax.random.fold_in(key, number)))(numbers)


class Scan(NamedTuple):
    """A column's statistic is its largest |z| over the classes."""

    z: np.ndarray  # (classes, p) as observed
    largest: np.ndarray  # (shuffles,) statistic of any column
    squares: np.ndarray  # (shuffles,) the sum of all z²
    counts: np.ndarray  # of the statistics of all shuffles and columns, in each bin

    @property
    def statistic(self) -> np.ndarray:
        """(p,) as observed."""
        return np.abs(self.z).max(axis=0)

    def p_values(self) -> np.ndarray:
        """Each column's own. All share their shuffles' statistics, which resolves the far tail."""
        beyond = np.cumsum(self.counts[::-1])[::-1]
        return beyond[_bins(self.statistic)] / beyond[0]

    def adjusted_p_values(self) -> np.ndarray:
        """Each column's, against the largest of all columns (Westfall and Young, 1993)."""
        return share_reaching(self.largest, self.statistic)


def scan(
    sample: Sample, held: np.ndarray, residual: np.ndarray, Z: np.ndarray, shuffles: np.ndarray
) -> Scan:
    """Test the columns of `Z`, which are apart from those that the residuals' model `held`."""
    residual = sample.apart_from(held, residual * sample.root_weight)
    residual = ratio(residual, np.abs(residual).max(axis=1, keepdims=True)).astype(Z.dtype)
    observed, (largest, squares) = [], np.zeros((2, len(shuffles)))
    counts = np.zeros(_BINS * (2 + int(np.sqrt(len(shuffles)))), int)
    for columns in _parts(Z, len(shuffles) * len(residual)):
        each = (residual[:, own] for own in _parts(shuffles, residual.size))
        z = np.hstack([_scores(sample, held, own, columns) for own in each])
        # Columns that follow the groups or the periods vary more than others.
        z -= z.mean(axis=1, keepdims=True)
        spread = np.sqrt(np.mean(z**2, axis=1, keepdims=True))
        z /= np.where(spread > 1e-3, spread, np.inf)
        statistic = np.abs(z).max(axis=0)
        observed.append(z[:, 0].copy())
        largest = np.maximum(largest, statistic.max(axis=1))
        squares += np.einsum("kbp,kbp->b", z, z)
        counts += np.bincount(_bins(statistic).ravel(), minlength=len(counts))
    return Scan(np.hstack(observed), largest, squares, counts)


def _scores(sample: Sample, held: np.ndarray, shuffled: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """(classes, shuffles, columns), over the larger of the sandwich and the usual deviation."""
    residual = sample.apart_from(held, shuffled.reshape(-1, Z.shape[1]))
    squares, score = Z**2, residual @ Z.T
    usual = np.outer(np.sum(residual**2, axis=1), squares.mean(axis=1))
    # The sandwich is of what the column leaves, or else a strong effect would hide itself.
    slope = score / squares.sum(axis=1)
    fitted = slope * (slope * np.sum(squares**2, axis=1) - 2 * residual @ (squares * Z).T)
    variance = np.maximum(residual**2 @ squares.T + fitted, np.maximum(usual, 1e-20))
    return (score / np.sqrt(variance)).reshape(*shuffled.shape[:2], -1)


def _parts(rows: np.ndarray, numbers_each: int) -> Iterator[np.ndarray]:
    size = max(_AT_ONCE // numbers_each, 1)
    return (rows[first : first + size] for first in range(0, len(rows), size))


def _bins(statistic: np.ndarray) -> np.ndarray:
    return (statistic * _BINS).astype(np.int32)


def share_reaching(null: np.ndarray, values: np.ndarray) -> np.ndarray:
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
    statistics = of_features.largest, of_features.squares, of_components.squares
    p_values = np.array([share_reaching(own, own) for own in statistics])
    # Their mean breaks the ties.
    least = p_values.min(axis=0) + p_values.mean(axis=0) / (2 * p_values.shape[1])
    return float(np.mean(least <= least[0]))
