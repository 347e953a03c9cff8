"""Uncertainty from splits that share their rows."""

from typing import NamedTuple

import numpy as np
import scipy

from jaxsparse._inputs.checks import as_scalar

# A row's weight in training, for each unit of root instability. It is set by simulation.
_TRAINING_WEIGHT = 1.15


class Comparison(NamedTuple):
    """One method's mean score less another's, on the same splits.

    Attributes:
        difference: The mean over the splits.
        low: The lower end of its interval.
        high: The upper end.
        p_value: Of the two-sided test that the methods are equally good, over data sets like this.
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


def corrected_t(
    values: np.ndarray, test_per_train: float, instability: float, level: float
) -> Comparison:
    """Nadeau and Bengio's (2003) test of a mean over splits against 0, leaving out NaN.

    More splits are no more data, so their variance counts for `test_per_train` however many.
    That allows for the luck of the test rows. But a lucky row also trains a better model, and as
    it moves between the sides those effects cancel in the spread. So the error is raised by how
    far the predictions hang on the training rows: to about double, if they hang on little else.
    """
    values = values[~np.isnan(values)].astype(float)
    if (count := len(values)) < 2:
        return Comparison(float(values[0]) if count else np.nan, np.nan, np.nan, np.nan)
    overlap = test_per_train * widening_for(instability) ** 2
    mean, error = values.mean(), np.sqrt((1 / count + overlap) * values.var(ddof=1))
    reach = scipy.special.stdtrit(count - 1, (1 + level) / 2) * error
    with np.errstate(divide="ignore"):
        p_value = 2 * scipy.special.stdtr(count - 1, -abs(mean) / error) if mean else 1.0
    return Comparison(*map(float, (mean, mean - reach, mean + reach, p_value)))


def widening_for(instability: float) -> float:
    """What a standard error from the test rows alone is multiplied by."""
    return float(1 + _TRAINING_WEIGHT * np.sqrt(instability))


def instability_of(test: np.ndarray, test_eta: np.ndarray) -> float:
    """The share of the predictions' variance that comes from the choice of training rows.

    `test_eta` is as in `StudyRows.with_predictions`. The share is 1 if the splits cannot show it.
    """
    split, row = np.nonzero(test)
    eta = test_eta[np.arange(test_eta.shape[1]) < test.sum(axis=1)[:, None]].astype(float)
    eta = eta.reshape(len(row), -1)
    known = np.isfinite(eta).all(axis=1)

    def about_means(values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
        _, labels, counts = np.unique(labels[known], return_inverse=True, return_counts=True)
        means = np.stack([np.bincount(labels, column) / counts for column in values.T], axis=1)
        return values - means[labels], len(labels) - len(counts)

    eta, degrees = about_means(eta[known], split)
    within, repeats = about_means(eta, row)
    if not (repeats and eta.any()):
        return 1.0
    return float(min(np.sum(within**2) / repeats / (np.sum(eta**2) / degrees), 1))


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
    reach = scipy.special.ndtri((1 + level) / 2) * np.sqrt(4 * influence.var() / count)
    return Stability(float(index), float(index - reach), float(min(index + reach, 1)))
