"""Scores of predicted survival at chosen times.

A row whose status at a time is known stands in for those that were censored, by the inverse of its
chance of being uncensored: the Brier score of Graf et al. (1999), and the cumulative/dynamic AUC of
Uno et al. (2007). That chance is estimated within each stratum, and again in every draw.
"""

from typing import Any

import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.checks import require
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.survival import as_days
from jaxsparse._resampling.evaluation.bootstrap import Bootstrap, as_columns
from jaxsparse._resampling.evaluation.forecasts import Trials
from jaxsparse._resampling.evaluation.kaplan_meier import LifeTable, end_of_follow_up
from jaxsparse._resampling.evaluation.ranks import auc_of
from jaxsparse._resampling.evaluation.scores import of_pairs, of_probabilities
from jaxsparse._resampling.evaluation.thresholds import as_points

LATE_ENTRY = (
    "Rows enter late, so their risk from time 0 is not observed, and there are no scores at times."
)


def enters_late(outcome: Any, rows: np.ndarray) -> bool:
    """Whether any of these rows was not followed from the beginning."""
    entry = outcome.spells.entry
    return entry is not None and bool(np.max(entry[rows]) > min(np.min(entry[rows]), 0))


def times_for(times: Any, data: Data, family: Family) -> np.ndarray | None:
    """The user's, or the default; None for any family but Cox's."""
    name = spelled("times")
    if times is None:
        return default_times(data) if family.joins_rows else None
    if not family.joins_rows:
        raise ValueError(f"{name} is for Cox's model, but this one is {family.name}")
    times = as_points("times", as_days("times", times))
    require(name, times, lambda time: time >= 0, "non-negative")
    return times


def default_times(data: Data) -> np.ndarray:
    """Up to four round times, after an event and while a tenth of the rows are still followed.

    There are none without events, or with late entry.
    """
    outcome: Any = data.outcome
    rows = np.flatnonzero(data.weight > 0)
    time, event = np.asarray(outcome.spells.time, float)[rows], outcome.y[rows] > 0
    end = _end(outcome, rows)
    horizon = min(np.quantile(time, 0.9, method="lower"), end)
    if not event.any() or enters_late(outcome, rows) or horizon <= 0:
        return np.zeros(0)
    steps = 10 ** np.floor(np.log10(horizon / 2.5)) * np.array([1, 2, 5])
    step = steps[steps <= horizon / 2.5 * (1 + 1e-9)].max()
    times = np.array([float(f"{step * i:.3g}") for i in range(1, 8)])
    times = times[
        (times >= time[event].min()) & (times <= horizon) & (times < min(end, time.max()))
    ]
    return times[1::2] if len(times) > 4 else times


def _by_stratum(outcome: Any, rows: np.ndarray) -> list[np.ndarray]:
    if outcome.strata is None:
        return [rows]
    rows = rows[np.argsort(outcome.strata[rows], kind="stable")]
    return np.split(rows, 1 + np.flatnonzero(np.diff(outcome.strata[rows])))


def _end(outcome: Any, rows: np.ndarray) -> float:
    strata = _by_stratum(outcome, rows)
    return min(end_of_follow_up(outcome.spells.time[own], outcome.y[own]) for own in strata)


def time_table(trials: Trials, boot: Bootstrap) -> tuple[dict[str, np.ndarray], list[str]]:
    """With a row for each of the forecasts' times; and why any score is missing."""
    outcome, row, rows = trials.outcome, trials.row, np.unique(trials.row)
    if enters_late(outcome, rows):
        return {}, [LATE_ENTRY]
    if (times := trials.forecasts.times) is None or trials.forecasts.survival is None:
        return {}, []
    time, event = outcome.spells.time, np.asarray(outcome.y, float)
    cuts, strata = np.asarray(times).astype(time.dtype), _by_stratum(outcome, rows)
    is_followed = cuts < (end := _end(outcome, rows))
    risks = 1 - trials.forecasts.survival[trials.tested].T
    cases, controls = (time <= cuts[:, None]) * event, (time > cuts[:, None]) * 1.0
    # Without strata the predictor gives the same order, and is not rounded to 0 or 1.
    aucs = [auc_of(trials.split, trials.eta if len(strata) == 1 else risk) for risk in risks]
    tests = trials.per_row()
    errors = [(trials.per_row((1 - risk) ** 2), trials.per_row(risk**2)) for risk in risks]

    def scores(weights: np.ndarray) -> np.ndarray:
        found = np.full((len(weights), 3, len(cuts)), np.nan)
        tables = [LifeTable.of(weights[:, own], event[own], time[own], None) for own in strata]
        for j in np.flatnonzero(is_followed):
            known = np.zeros_like(weights)
            for own, table in zip(strata, tables, strict=True):
                # Just after the cut, for a row that outlives it; else just before its own time.
                when = np.minimum(time[own], np.nextafter(cuts[j], time.dtype.type(np.inf)))
                known[:, own] = weights[:, own] / table.uncensored(when)
            ill, well = known * cases[j], known * controls[j]
            found[:, 0, j] = aucs[j](ill.take(row, axis=1), well.take(row, axis=1))
            found[:, 1, j] = (ill @ errors[j][0] + well @ errors[j][1]) / ((ill + well) @ tests)
            found[:, 2, j] = ill.sum(axis=1) / weights.sum(axis=1)
        return found

    auc, brier, observed = boot.over(scores).transpose(1, 2, 0)
    each, known = range(len(cuts)), cases + controls
    by_time = [of_pairs(boot, auc[j], cases[j] * tests, controls[j] * tests) for j in each]
    table = {"time": np.asarray(times, float), **as_columns("auc", by_time)}
    table |= as_columns("brier", [of_probabilities(boot, brier[j], known[j] * tests) for j in each])
    table["predicted"] = np.array([mean_risk(trials, boot, risk, tests > 0) for risk in risks])
    table |= as_columns("observed", [boot.share(observed[j], known[j]) for j in each])

    notes = []
    if not is_followed.all():
        where = " in one of the strata" * (len(strata) > 1)
        notes += [f"Follow-up ends at {end:g}{where}, so from then on there are no scores."]
    if len(unranked := table["time"][is_followed & np.isnan(table["auc"])]):
        listed = ", ".join(f"{own:g}" for own in unranked)
        notes += [
            f"An AUC needs an event by its time and a row that outlives it: not so at {listed}."
        ]
    return table, notes


def mean_risk(trials: Trials, boot: Bootstrap, risk: np.ndarray, rows: np.ndarray) -> float:
    """Over a mask of rows, each of which counts once however many splits tested it."""
    own = trials.per_row(risk)[rows] / trials.per_row()[rows]
    return float(np.average(own, weights=boot.weight[rows]))
