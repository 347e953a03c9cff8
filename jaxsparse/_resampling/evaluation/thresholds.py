"""What follows from flagging the rows whose probability is above a threshold."""

from typing import Any

import numpy as np
import scipy

from jaxsparse._inputs.checks import as_numbers, require
from jaxsparse._inputs.spelling import spelled
from jaxsparse._resampling.evaluation.bootstrap import Bootstrap, as_columns, ratio
from jaxsparse._resampling.evaluation.forecasts import Trials
from jaxsparse._resampling.evaluation.ranks import before, tally_by

_MOST_POINTS = 500  # of a curve


def as_points(name: str, values: Any) -> np.ndarray:
    """One number or several, distinct and rising."""
    points = np.atleast_1d(np.asarray(as_numbers(spelled(name), values), float))
    if points.ndim != 1 or not len(points):
        raise ValueError(f"{spelled(name)} must list some numbers, but its shape is {points.shape}")
    require(spelled(name), points, np.isfinite, "finite")
    return np.unique(points)


def as_thresholds(thresholds: Any) -> np.ndarray:
    """The user's."""
    points = as_points("thresholds", thresholds)
    require(spelled("thresholds"), points, lambda p: (p >= 0) & (p <= 1), "from 0 to 1")
    return points


def suggested_threshold(trials: Trials) -> float:
    """The mean prediction, which reads no outcome. For a calibrated model it is the prevalence,
    where sensitivity plus specificity is greatest, and it moves with one that is off in level."""
    chances = trials.losses.mean
    mean = np.average(chances, weights=trials.weight)
    if not (np.ptp(chances) > 0 and 0 < mean < 1):
        return np.nan
    # A weak model's predictions are so close that two digits could be beyond them all.
    rounded = (_rounded(mean, digits) for digits in range(2, 17))
    return next((own for own in rounded if abs(own - mean) <= chances.std() / 4), float(mean))


def default_thresholds(suggested: float) -> np.ndarray:
    """Up to four times the suggested odds either way, and 0.5."""
    odds = scipy.special.logit(0.5 if np.isnan(suggested) else suggested)
    around = scipy.special.expit(odds + np.log([1 / 4, 1 / 2, 2, 4]))
    return np.unique([*map(_rounded, around), np.nan_to_num(suggested, nan=0.5), 0.5])


def _rounded(chance: float, digits: int = 2) -> float:
    """To so many digits of the chance, or of its complement."""
    nearer = max(min(chance, 1 - chance), np.finfo(float).tiny)
    return round(float(chance), digits - 1 - int(np.floor(np.log10(nearer))))


def threshold_table(trials: Trials, boot: Bootstrap, thresholds: np.ndarray) -> dict[str, Any]:
    """With a row for each threshold."""
    y, per_row = trials.y, trials.per_row
    flags = [trials.eta > cut for cut in scipy.special.logit(thresholds)]
    # A row that several splits tested counts by the share of them that flag it.
    flagged = [boot.copies @ (per_row(flag) / np.maximum(per_row(), 1)) for flag in flags]
    table = {"threshold": thresholds, "flagged": np.round(flagged).astype(int)}
    for name, pairs in {
        "sensitivity": [(y * flag, y) for flag in flags],
        "specificity": [((1 - y) * ~flag, 1 - y) for flag in flags],
        "precision": [(y * flag, flag) for flag in flags],
    }.items():
        table |= as_columns(name, [boot.share_of(*map(per_row, pair)) for pair in pairs])
    return table


def threshold_curves(trials: Trials) -> dict[str, np.ndarray]:
    """The same estimates at 0, and at the predictions themselves."""
    chances, tally = tally_by(trials.losses.mean)
    positive, negative = before(tally(trials.weight * np.stack([trials.y, 1 - trials.y])))
    found, false = positive[-1] - positive, negative[-1] - negative
    curves = {
        "threshold": np.append(0, chances),
        "sensitivity": ratio(found, positive[-1]),
        "specificity": ratio(negative, negative[-1]),
        "precision": ratio(found, found + false),
    }
    kept = np.unique(np.linspace(0, len(chances), _MOST_POINTS).round().astype(int))
    return {name: curve[kept] for name, curve in curves.items()}
