"""Each score by its name, with its totals pooled over the splits."""

from collections.abc import Callable

import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._resampling.evaluation.bootstrap import Bootstrap, Bounded, ratio
from jaxsparse._resampling.evaluation.forecasts import Trials
from jaxsparse._resampling.evaluation.ranks import auc_of, average_precision_of, concordance_of


def headline_of(family: Family) -> str:
    """The one score to quote. The study's `SCORES` says whether higher is better."""
    return scores_of(family)[0]


def scores_of(family: Family) -> list[str]:
    """The names of a family's scores, the headline first."""
    names = {*family.outcome.test_scores}
    names |= {"average_precision", "brier"} if family.outcome.is_binary else set()
    names -= {"deviance"} if family.joins_rows else set()  # which depends on the set of rows
    return [name for name in SCORERS if name in names]


def of_pairs(
    boot: Bootstrap, draws: np.ndarray, cases: np.ndarray, controls: np.ndarray
) -> Bounded:
    """The interval of a share of pairs, which rests on the scarcer side."""
    m, n = boot.count(cases), boot.count(controls)
    # A random ranking is worth 3mn / (m + n) trials, and a nearly perfect one a third more.
    return boot.share(draws, cases if m <= n else controls, 4 * m * n / max(m + n, 1))


def of_probabilities(boot: Bootstrap, draws: np.ndarray, support: np.ndarray) -> Bounded:
    """That of a Brier score, whose terms vary less than a count of errors does."""
    varies = np.ptp(draws) > 1e-8 * boot.widening
    return boot.share(draws, support, np.inf if varies else None)


def _auc(trials: Trials, boot: Bootstrap) -> Bounded:
    auc, y = auc_of(trials.split, trials.eta), trials.y
    draws = boot.over(lambda w: auc((own := w.take(trials.row, axis=1)) * y, own * (1 - y)))
    return of_pairs(boot, draws, trials.per_row(y), trials.per_row(1 - y))


def _average_precision(trials: Trials, boot: Bootstrap) -> Bounded:
    score, y = average_precision_of(trials.eta), trials.y
    draws = boot.over(lambda w: score((own := w.take(trials.row, axis=1)) * y, own))
    return boot.share(draws if np.any(y < 1) else np.nan * draws, trials.per_row(y))


def _concordance(trials: Trials, boot: Bootstrap) -> Bounded:
    spells, row = trials.outcome.spells, trials.row
    start = None if spells.start is None else spells.start[row]
    score = concordance_of(trials.split, trials.eta, trials.y, spells.stop[row], start)
    draws = boot.over(lambda weights: score(weights.take(row, axis=1)))
    return of_pairs(boot, draws, trials.per_row(trials.y), trials.per_row())


def _log_loss(trials: Trials, boot: Bootstrap) -> Bounded:
    rows = trials.per_row()
    # An outcome whose chance is 1 / n may well be absent, and would cost log(n).
    return boot.mean_of(trials.per_row(trials.losses.loss), rows, np.log(boot.count(rows)))


def _deviance(trials: Trials, boot: Bootstrap) -> Bounded:
    return boot.mean_of(trials.per_row(trials.losses.deviance), trials.per_row())


def _mse(trials: Trials, boot: Bootstrap) -> Bounded:
    return boot.mean_of(trials.per_row(trials.losses.squared_error), trials.per_row())


def _brier(trials: Trials, boot: Bootstrap) -> Bounded:
    errors, rows = trials.per_row(trials.losses.squared_error), trials.per_row()
    return of_probabilities(boot, ratio(boot.total(errors), boot.total(rows)), rows)


def _r2(trials: Trials, boot: Bootstrap) -> Bounded:
    y, rows = trials.y - np.median(trials.y), trials.per_row()
    errors, first, second = (
        boot.total(trials.per_row(own)) for own in (trials.losses.squared_error, y, y**2)
    )
    left = ratio(errors, second - first**2 / boot.total(rows))
    # A ratio of variances is nearer to normal on the scale of its logarithm.
    logs = boot.symmetric(np.log(np.maximum(left, np.finfo(float).tiny)), rows)
    return Bounded(1 - left, rows, -np.expm1(logs.high), -np.expm1(logs.low))


def _mce(trials: Trials, boot: Bootstrap) -> Bounded:
    return boot.share_of(trials.per_row(trials.losses.misclassified), trials.per_row())


def _sensitivity(trials: Trials, boot: Bootstrap) -> Bounded:
    return boot.share_of(trials.per_row(trials.y * (trials.eta > 0)), trials.per_row(trials.y))


def _specificity(trials: Trials, boot: Bootstrap) -> Bounded:
    negative = 1 - trials.y
    return boot.share_of(trials.per_row(negative * (trials.eta <= 0)), trials.per_row(negative))


SCORERS: dict[str, Callable[[Trials, Bootstrap], Bounded]] = {
    "auc": _auc,
    "concordance": _concordance,
    "average_precision": _average_precision,
    "brier": _brier,
    "log_loss": _log_loss,
    "deviance": _deviance,
    "r2": _r2,
    "mse": _mse,
    "mce": _mce,
    "sensitivity": _sensitivity,
    "specificity": _specificity,
}
