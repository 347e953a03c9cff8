"""Intervals from the Bayesian bootstrap (Rubin, 1981), which reweights rows and loses none.

It gives each score a standard error. The interval's shape comes from the kind of score, since
percentiles collapse where a score is near its limit, and are too narrow where events are few.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from jaxsparse._inputs.checks import as_key
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.order import periods_of
from jaxsparse._inputs.units import observations

_FEWEST_DRAWS, _MOST_DRAWS = 200, 1000
_AT_ONCE = 2**20  # draws times predictions


class Bounded(NamedTuple):
    """A score and its interval."""

    draws: np.ndarray  # under the rows' own weights, and then under each reweighting
    support: np.ndarray  # (n,) how much it rests on each row, for each unit of weight
    low: float = np.nan
    high: float = np.nan

    @property
    def triple(self) -> np.ndarray:
        """The estimate, and the interval's ends."""
        return np.array([self.draws[0], self.low, self.high])


def ratio(above: Any, below: Any) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.nan)


def as_columns(name: str, scores: list[Bounded]) -> dict[str, np.ndarray]:
    """Three columns of a table."""
    values = np.reshape([own.triple for own in scores], (-1, 3)).T
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


class Bootstrap:
    """Reweightings of the independent units: periods of time, or else groups, or else rows."""

    def __init__(
        self, data: Data, tested: np.ndarray, key: Any, level: float, widening: float
    ) -> None:
        self.tail, self.widening = (1 - level) / 2, widening
        self.weight = np.where(tested.any(axis=0), np.asarray(data.weight, float), 0)
        # A row of a frequency table stands for several.
        self.copies = np.maximum(np.asarray(observations(data), float), 1)
        self.groups = None if data.row_groups is None else np.asarray(data.row_groups)
        self.clusters = self.groups if data.order is None else _periods(data)
        self._units = np.arange(len(self.weight)) if self.clusters is None else self.clusters
        sizes = self.copies if self.clusters is None else np.ones(self.clusters.max() + 1)
        self._chunk = max(_AT_ONCE // max(int(tested.sum()), len(self.weight)), 1)
        count = int(np.clip(self._chunk, _FEWEST_DRAWS, _MOST_DRAWS))
        random = np.random.default_rng(np.asarray(jax.random.key_data(as_key(key))))
        self._factors = random.standard_gamma(sizes, (1 + count, len(sizes)))
        self._factors /= sizes
        self._factors[0] = 1

    def total(self, values: np.ndarray) -> np.ndarray:
        """The draws of the weighted sum of (n,) values."""
        return self._factors @ np.bincount(self._units, self.weight * values)

    def over(self, score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The draws of a function of (draws, n) weights."""
        starts = range(0, len(self._factors), self._chunk)
        chunks = (self._factors[i : i + self._chunk].take(self._units, axis=1) for i in starts)
        return np.concatenate([score(factors * self.weight) for factors in chunks])

    def count(self, support: np.ndarray, labels: np.ndarray | None = None) -> float:
        """Kish's effective number of rows, or of the clusters that have these labels."""
        mass = self.weight * support
        squares = mass**2 / self.copies if labels is None else np.bincount(labels, mass) ** 2
        return float(mass.sum() ** 2 / squares.sum()) if mass.any() else 0.0

    def error(self, draws: np.ndarray, support: np.ndarray) -> tuple[float, float]:
        """The standard error, and its degrees of freedom. One unit shows no spread."""
        units, others = self.count(support, self.clusters), draws[1:][np.isfinite(draws[1:])]
        if units < 1 + 1e-6 or len(others) < 2:
            return np.nan, np.nan
        degrees = max(units - 1, 1)
        return float(self.widening * others.std() * np.sqrt(1 + 2 / degrees)), degrees

    def quantile(self, degrees: float) -> float:
        """Student's, for the level."""
        return float(scipy.special.stdtrit(degrees, 1 - self.tail))

    def symmetric(self, draws: np.ndarray, support: np.ndarray, least_error: float = 0) -> Bounded:
        """Student's interval."""
        error, degrees = self.error(draws, support)
        reach = self.quantile(degrees) * np.maximum(error, self.widening * least_error)
        return Bounded(draws, support, draws[0] - reach, draws[0] + reach)

    def share(self, draws: np.ndarray, support: np.ndarray, most: float | None = None) -> Bounded:
        """Clopper and Pearson's, for as many trials as would give this error (Korn and Graubard,
        1998). They are at `most` so many: by default, the rows."""
        if np.isnan(draws[0]):
            return Bounded(draws, support)
        draws, rows = np.clip(draws, 0, 1), self.count(support)
        (error, degrees), share = self.error(draws, support), draws[0]
        trials = (rows if most is None else most) / self.widening**2
        if np.isnan(error):
            trials = 1.0
        elif error > 1e-9:
            error *= self.quantile(degrees) / self.quantile(max(rows - 1, 1))
            trials = min(trials, share * (1 - share) / error**2)
        hits, misses = trials * share, trials * (1 - share)
        low = scipy.special.betaincinv(hits, misses + 1, self.tail) if hits > 1e-9 else 0.0
        high = scipy.special.betaincinv(hits + 1, misses, 1 - self.tail) if misses > 1e-9 else 1.0
        # However alike the subjects were, so few may all have missed a kind that is this common.
        unseen = 1 - self.tail ** (1 / self.count(support, self.groups))
        return Bounded(draws, support, min(low, 1 - unseen, share), max(high, unseen, share))

    def share_of(self, hits: np.ndarray, among: np.ndarray) -> Bounded:
        """`share`, for a ratio of two totals."""
        return self.share(ratio(self.total(hits), self.total(among)), among)

    def mean_of(self, losses: np.ndarray, among: np.ndarray, least_step: float = 0) -> Bounded:
        """Fay and Feuer's (1997) gamma interval, for a mean of skewed terms that are at least 0.

        Its upper end allows for one more of the largest term, or of `least_step`.
        """
        draws = ratio(self.total(losses), size := self.total(among))
        (error, degrees), mean = self.error(draws, among), draws[0]
        variance = (error * self.quantile(degrees) / self.quantile(np.inf)) ** 2
        largest = np.max(self.weight * losses / self.copies) / size[0]
        step = max(largest, least_step / self.count(among))

        def end(mean: float, variance: float, chance: float) -> float:
            if variance == 0 or mean <= 0:
                return mean
            return variance / mean * scipy.special.gammaincinv(mean**2 / variance, chance)

        high = end(mean + step, variance + step**2, 1 - self.tail)
        return Bounded(draws, among, end(mean, variance, self.tail), high)


def _periods(data: Data) -> np.ndarray:
    """`periods_of`, from 0 and with each group whole."""
    periods = periods_of(data) + 1
    if data.row_groups is None:
        return periods
    latest = np.zeros(np.max(data.row_groups) + 1, periods.dtype)
    np.maximum.at(latest, data.row_groups, periods)
    return latest[data.row_groups]
