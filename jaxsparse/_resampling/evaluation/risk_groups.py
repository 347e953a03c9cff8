"""Thirds of the held-out predicted risk: their survival, and whether it differs."""

from typing import NamedTuple

import numpy as np
import scipy

from jaxsparse._resampling.evaluation.bootstrap import Bootstrap, as_columns
from jaxsparse._resampling.evaluation.calibration import bins_of
from jaxsparse._resampling.evaluation.forecasts import Trials
from jaxsparse._resampling.evaluation.horizons import enters_late, mean_risk
from jaxsparse._resampling.evaluation.kaplan_meier import LifeTable, end_of_follow_up

GROUP_NAMES = {1: ("all",), 2: ("low", "high"), 3: ("low", "middle", "high")}


class RiskGroups(NamedTuple):
    """Tables, in which the groups are numbered from the lowest risk."""

    curves: dict[str, np.ndarray]  # a row for each group and each time at which it changes
    calibration: dict[str, np.ndarray]  # a row for each group and each of the forecasts' times
    p_value: float


def risk_groups_of(trials: Trials, boot: Bootstrap) -> RiskGroups:
    """A row's group comes from its mean predictor, over the splits that tested it."""
    eta, tests = trials.eta.copy(), trials.per_row()
    for own in np.split(eta, 1 + np.flatnonzero(np.diff(trials.split))):
        own -= np.median(own)  # each split's model has a level of its own, which means nothing
    rows, group = tests > 0, np.full(len(tests), -1)
    group[rows] = bins_of(trials.per_row(eta)[rows] / tests[rows], boot.weight[rows], 3)
    members = group == np.arange(group.max() + 1)[:, None]
    has_times = trials.forecasts.survival is not None and not enters_late(trials.outcome, rows)
    return RiskGroups(
        _stacked([_curve(trials, boot, own) for own in members]),
        _stacked([_calibration(trials, boot, own) for own in members]) if has_times else {},
        _log_rank(trials, boot, members),
    )


def _stacked(tables: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    group = np.repeat(np.arange(len(tables)), [len(table["time"]) for table in tables])
    return {"group": group} | {
        name: np.concatenate([t[name] for t in tables]) for name in tables[0]
    }


def _curve(trials: Trials, boot: Bootstrap, rows: np.ndarray) -> dict[str, np.ndarray]:
    """`at_risk` counts the rows up to each time, from the time before."""
    spells, event = trials.outcome.spells, trials.outcome.y[rows]
    time, entry = spells.time[rows], None if spells.entry is None else spells.entry[rows]
    weights = np.stack([boot.weight[rows], boot.copies[rows]])
    if entry is not None:  # a weightless row at each entry, where the number at risk changes too
        time, event = np.append(time, entry), np.append(event, 0 * event)
        entry, weights = np.tile(entry, 2), np.hstack([weights, 0 * weights])
    table = LifeTable.of(weights, event, time, entry)
    counts = {name: getattr(table, name)[1].round().astype(int) for name in LifeTable._fields[1:]}
    return {"time": table.time.astype(float), "survival": table.survival(table.time)[0], **counts}


def _calibration(trials: Trials, boot: Bootstrap, rows: np.ndarray) -> dict[str, np.ndarray]:
    _, survival, times = trials.forecasts
    assert survival is not None
    time, event = trials.outcome.spells.time, trials.outcome.y
    cuts = np.asarray(times).astype(time.dtype)
    risk = 1 - boot.over(
        lambda weights: LifeTable.of(weights[:, rows], event[rows], time[rows], None).survival(cuts)
    )
    risk[:, cuts >= end_of_follow_up(time[rows], event[rows])] = np.nan
    known = rows & ((time > cuts[:, None]) | (event > 0))
    predicted = [mean_risk(trials, boot, 1 - own, rows) for own in survival[trials.tested].T]
    table = {"time": np.asarray(times, float), "predicted": np.array(predicted)}
    return table | as_columns("observed", list(map(boot.share, risk.T, known)))


def _log_rank(trials: Trials, boot: Bootstrap, members: np.ndarray) -> float:
    """Within any strata. Where rows are clustered or weighted, the draws must agree with it."""
    spells, event = trials.outcome.spells, trials.outcome.y

    def compared(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, LifeTable]:
        whole, *parts = (
            LifeTable.of(weights * own, event, spells.stop, spells.start)
            for own in (1, *members[1:])
        )
        among = np.where(whole.events > 0, whole.at_risk, np.inf)
        shares = np.stack([part.at_risk / among for part in parts], axis=1)
        observed = np.stack([part.events.sum(axis=1) for part in parts], axis=1)
        return observed - np.einsum("dgt,dt->dg", shares, whole.events), shares, whole

    if len(members) < 2:
        return np.nan
    counts = boot.copies * (boot.weight > 0)
    (excess,), (shares,), whole = compared(boot.weight[None] * counts.sum() / boot.weight.sum())
    at_risk, events = whole.at_risk[0], whole.events[0]
    spread = events * np.minimum((at_risk - events) / np.maximum(at_risk - 1, 1e-9), 1)
    variance = np.diag(shares @ spread) - (shares * spread) @ shares.T
    if not (degrees := np.linalg.matrix_rank(variance, tol=1e-9)):
        return np.nan

    def statistic(excess: np.ndarray, variance: np.ndarray) -> float:
        return excess @ np.linalg.pinv(np.atleast_2d(variance), 1e-10) @ excess / boot.widening**2

    p_value = scipy.special.chdtrc(degrees, statistic(excess, variance))
    if boot.clusters is None and np.array_equal(boot.weight, counts):
        return float(p_value)
    draws, units = boot.over(lambda w: compared(w)[0]), boot.count(counts > 0, boot.clusters)
    if units <= degrees + 1e-6:
        return np.nan
    hotelling = statistic(draws[0], np.cov(draws[1:].T)) * (units - degrees) / (units * degrees)
    return float(max(p_value, scipy.special.fdtrc(degrees, units - degrees, hotelling)))
