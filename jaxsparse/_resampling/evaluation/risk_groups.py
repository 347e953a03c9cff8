"""Thirds of the held-out predicted risk: their survival, and whether it differs."""

from typing import NamedTuple

import numpy as np
import scipy

from jaxsparse._resampling.evaluation.bootstrap import Bootstrap, as_columns
from jaxsparse._resampling.evaluation.calibration import bins_of
from jaxsparse._resampling.evaluation.forecasts import Trials
from jaxsparse._resampling.evaluation.horizons import enters_late, mean_risk
from jaxsparse._resampling.evaluation.kaplan_meier import LifeTable, end_of_follow_up
from jaxsparse._resampling.evaluation.ranks import before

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
    """Within any strata. Where rows are clustered or weighted, the robust score test of Lin and
    Wei (1989) must agree with it."""
    if len(members) < 2:
        return np.nan
    spells, event = trials.outcome.spells, trials.outcome.y
    counts, inside = boot.copies * (boot.weight > 0), members[1:]
    weight = boot.weight * (counts.sum() / boot.weight.sum())
    table = LifeTable.of(np.vstack([weight, weight * inside]), event, spells.stop, spells.start)
    at_risk, events = table.at_risk[0], table.events[0]
    among = np.where(events > 0, at_risk, np.inf)
    shares, hazard = table.at_risk[1:] / among, events / among
    excess = table.events[1:].sum(axis=1) - shares @ events
    spread = events * np.minimum((at_risk - events) / np.maximum(at_risk - 1, 1e-9), 1)
    variance = np.diag(shares @ spread) - (shares * spread) @ shares.T
    if not (degrees := np.linalg.matrix_rank(variance, tol=1e-9)):
        return np.nan

    def statistic(variance: np.ndarray) -> float:
        return excess @ np.linalg.pinv(variance, 1e-10) @ excess / boot.widening**2

    plain = float(scipy.special.chdtrc(degrees, statistic(variance)))
    if boot.clusters is None and np.array_equal(boot.weight, counts):
        return plain
    if (units := boot.count(counts > 0, boot.clusters)) <= degrees + 1e-6:
        return np.nan
    last = np.searchsorted(table.time, spells.stop, "right")
    first = 0 * last if spells.start is None else np.searchsorted(table.time, spells.start, "right")

    def while_at_risk(values: np.ndarray) -> np.ndarray:
        return (totals := before(values))[..., last] - totals[..., first]

    expected = inside * while_at_risk(hazard) - while_at_risk(shares * hazard)
    residuals = weight * (event * (inside - shares[:, last - 1]) - expected)
    if boot.clusters is None:
        by_unit = residuals / np.sqrt(boot.copies)
    else:
        by_unit = np.stack([np.bincount(boot.clusters, own) for own in residuals])
    # Against chi-squared, 20 groups of like rows would reject twice too often.
    robust = scipy.special.fdtrc(degrees, units - degrees, statistic(by_unit @ by_unit.T) / degrees)
    return max(plain, float(robust))
