"""Residuals as they might have been, had no feature mattered. The first draw changes nothing.

Shuffles are exact for plain rows, however rare a class or a column's values. But beside covariates
a residual's spread may follow a feature, and so may that of a group or a period. Flipping signs
keeps each spread where it is (Hemerik, Goeman and Finos, 2020), though it misses any skew. So
there a finding must pass both.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxsparse._inputs.checks import require_memory
from jaxsparse._inputs.data import Data
from jaxsparse._resampling.discoveries.periods import calendar_of
from jaxsparse._resampling.permutation import Blocks
from jaxsparse._runtime.compiling import stage

_SHUFFLES_AT_ONCE = 100


class Shuffles(NamedTuple):
    """Freedman and Lane's (1983)."""

    draws: np.ndarray  # (count, n) the row from which each takes its residual

    def of(self, residual: np.ndarray) -> np.ndarray:
        """(classes, count, n)."""
        return residual[:, self.draws]


class Flips(NamedTuple):
    """Of whole clusters."""

    draws: np.ndarray  # (count, n) signs

    def of(self, residual: np.ndarray) -> np.ndarray:
        """(classes, count, n)."""
        return residual[:, None] * self.draws


Redraws = Sequence[Shuffles | Flips]


def draw(data: Data, clusters: np.ndarray, key: jax.Array, count: int) -> Redraws:
    """For the rows with weight: shuffles, and then flips for each row of `clusters`."""
    require_memory(6 * count * clusters.shape[1], "use fewer rows", on_host=True)
    rng, flips = np.random.default_rng(np.asarray(jax.random.key_data(key))), []
    for numbers in clusters:
        signs = 2 * rng.integers(2, size=(count, numbers.max() + 1), dtype=np.int8) - 1
        signs[0] = 1
        flips.append(Flips(signs[:, numbers]))
    return [Shuffles(_shuffles(data, key, rng, count)), *flips]


def are_plain(data: Data, n_covariates: int) -> bool:
    """Whether shuffles of the residuals are shuffles of independent outcomes."""
    counted = data.weight > 0
    are_alike = not (np.ptp(data.weight[counted]) or np.ptp(data.offset[counted], axis=0).any())
    return are_alike and not n_covariates and data.row_groups is None and data.order is None


def _shuffles(data: Data, key: jax.Array, rng: np.random.Generator, count: int) -> np.ndarray:
    """Groups move as in `Blocks`. Periods of time move whole, and keep their course."""
    counted = data.weight > 0
    places = np.cumsum(counted) - 1
    places = places.astype(np.min_scalar_type(places[-1]))
    shuffles = np.tile(places[counted], (count, 1))
    if data.order is not None:
        whole = (calendar := calendar_of(data))[calendar[:, -1] >= 0]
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
