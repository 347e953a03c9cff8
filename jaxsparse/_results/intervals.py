"""Uncertainty from splits that share their rows."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from jaxsparse._inputs.checks import as_scalar


class Comparison(NamedTuple):
    """One method's mean score less another's, on the same splits.

    Attributes:
        difference: The mean over the splits.
        low: The lower end of its interval.
        high: The upper end.
        p_value: Of the two-sided test that the methods, trained on these rows, are equally good.
    """

    difference: float
    low: float
    high: float
    p_value: float


class Stability(NamedTuple):
    """How far the splits agree on the selected features (Nogueira, Sechidis and Brown, 2018).

    Attributes:
        index: 1 if all select the same, and 0 on average if they select at random. NaN if none
            selects a feature, or each selects them all.
        low: The lower end of its interval, for these rows: more splits narrow it.
        high: The upper end.
    """

    index: float  # type: ignore[assignment]
    low: float
    high: float


def as_level(level: float) -> float:
    """A confidence level."""
    return float(as_scalar("level", level, np.dtype(float), lambda v: 0 < v < 1, "between 0 and 1"))


def corrected_t(values: np.ndarray, test_per_train: float, level: float) -> Comparison:
    """Nadeau and Bengio's (2003) test of a mean over splits against 0, leaving out NaN.

    More splits are no more data, so their variance counts for `test_per_train` however many.
    """
    values = values[~np.isnan(values)].astype(float)
    if (count := len(values)) < 2:
        return Comparison(float(values[0]) if count else np.nan, np.nan, np.nan, np.nan)
    mean, error = values.mean(), np.sqrt((1 / count + test_per_train) * values.var(ddof=1))
    reach = stdtrit(count - 1, (1 + level) / 2) * error
    with np.errstate(divide="ignore"):
        p_value = 2 * stdtr(count - 1, -abs(mean) / error) if mean else 1.0
    return Comparison(*map(float, (mean, mean - reach, mean + reach, p_value)))


def stability_of(selected: np.ndarray, level: float) -> Stability:
    """From (n_splits, p) masks."""
    count, p = selected.shape
    if count < 2 or selected.all() or not selected.any():
        return Stability(np.nan, np.nan, np.nan)
    sizes, frequency = selected.mean(axis=1), selected.mean(axis=0)
    by_chance = (size := sizes.mean()) * (1 - size)
    index = 1 - count / (count - 1) * np.mean(frequency * (1 - frequency)) / by_chance
    agreement = np.einsum("sp,p->s", selected, frequency) / p - sizes * size
    influence = (agreement + index / 2 * (2 * size * sizes - sizes - size + 1)) / by_chance
    reach = ndtri((1 + level) / 2) * np.sqrt(4 * influence.var() / count)
    return Stability(float(index), float(index - reach), float(min(index + reach, 1)))
