"""From held-out predictions to their `Evaluation`, or to the difference between two sets."""

from typing import Any

import numpy as np
import scipy

from jaxsparse._families.family import Family
from jaxsparse._inputs.checks import as_choice, listing
from jaxsparse._inputs.data import Data
from jaxsparse._resampling.evaluation.bootstrap import Bootstrap
from jaxsparse._resampling.evaluation.calibration import line_scores, reliability_table
from jaxsparse._resampling.evaluation.forecasts import Forecasts, Trials, is_tested
from jaxsparse._resampling.evaluation.horizons import time_table
from jaxsparse._resampling.evaluation.result import LABELS, Evaluation
from jaxsparse._resampling.evaluation.risk_groups import risk_groups_of
from jaxsparse._resampling.evaluation.scores import SCORERS, headline_of, scores_of
from jaxsparse._resampling.evaluation.thresholds import (
    as_thresholds,
    default_thresholds,
    suggested_threshold,
    threshold_curves,
    threshold_table,
)
from jaxsparse._resampling.study.intervals import Comparison, as_level


def assess(
    forecasts: Forecasts,
    data: Data,
    family: Family,
    *,
    key: Any,
    level: float = 0.95,
    widening: float = 1.0,
    thresholds: Any = None,
) -> Evaluation:
    """Every score of the family, with each standard error multiplied by `widening`."""
    level, tested = as_level(level), _with_any(is_tested(forecasts, data))
    trials = Trials(forecasts, tested, data, family)
    boot = Bootstrap(data, tested, key, level, widening)
    line, notes = line_scores(trials, boot)
    scored = {name: SCORERS[name](trials, boot) for name in scores_of(family)} | line
    scores = {name: own.triple for name, own in scored.items()}
    notes = [*_why_undefined(trials, scores, has_slope_note=bool(notes)), *notes]
    if boot.count(trials.per_row(), boot.clusters) < 1 + 1e-6:
        notes += ["All the rows are one group, which cannot show how far a score varies."]

    tables: dict[str, dict[str, np.ndarray]] = {}
    suggested = p_value = np.nan
    if family.joins_rows:
        tables["times"], reasons = time_table(trials, boot)
        tables["curves"], tables["reliability"], p_value = risk_groups_of(trials, boot)
        notes += reasons
        if np.isnan(p_value) and trials.y.any():
            notes += ["There are too few rows or distinct predictions to compare risk groups."]
    else:
        tables["reliability"] = reliability_table(trials, boot)
    if family.outcome.is_binary:
        suggested = suggested_threshold(trials)
        cuts = default_thresholds(suggested) if thresholds is None else as_thresholds(thresholds)
        tables["thresholds"] = threshold_table(trials, boot, cuts)
        tables["threshold_curves"] = threshold_curves(trials)

    copies = boot.copies * tested.any(axis=0)
    has_events = family.joins_rows or family.outcome.is_binary
    return Evaluation(
        _family=family,
        classes=data.labels.classes if data.labels else None,
        feature_names=data.schema.feature_names,
        converged=np.array(True),
        n_rows=int(copies.sum()),
        n_events=int(copies[data.y > 0].sum()) if has_events else None,
        level=level,
        notes=tuple(notes),
        suggested_threshold=np.array(suggested),
        log_rank_p_value=np.array(p_value),
        _scores=scores,
        _tables=tables,
    )


def compare_forecasts(
    first: Forecasts,
    second: Forecasts,
    data: Data,
    family: Family,
    metric: str | None = None,
    *,
    key: Any,
    level: float = 0.95,
    widening: float = 1.0,
) -> Comparison:
    """The first's score less the second's, where both have a prediction, under the same draws."""
    metric = as_choice("metric", metric or headline_of(family), scores_of(family))
    tested = _with_any(is_tested(first, data) & is_tested(second, data))
    boot = Bootstrap(data, tested, key, as_level(level), widening)
    ours, theirs = (
        SCORERS[metric](Trials(own, tested, data, family), boot) for own in (first, second)
    )
    error, degrees = boot.error(draws := ours.draws - theirs.draws, ours.support)
    if np.isnan(difference := draws[0]):
        return Comparison(np.nan, np.nan, np.nan, np.nan)
    if LABELS[metric].limits == (0, 1) and metric != "brier":
        # Two rankings that agree on a few rows may differ on the next: allow for half a row.
        error = np.hypot(error, widening / 2 / boot.count(ours.support, boot.groups))
    reach = boot.quantile(degrees) * error
    with np.errstate(divide="ignore"):
        p_value = 2 * scipy.special.stdtr(degrees, -abs(difference) / error) if difference else 1.0
    return Comparison(*map(float, (difference, difference - reach, difference + reach, p_value)))


def _with_any(tested: np.ndarray) -> np.ndarray:
    if not tested.any():
        raise ValueError("no row has both a prediction and an outcome, so none can be scored")
    return tested


def _why_undefined(
    trials: Trials, scores: dict[str, np.ndarray], has_slope_note: bool
) -> list[str]:
    """A sentence on what the outcomes lack."""
    outcome = trials.outcome
    names = [name for name, own in scores.items() if np.isnan(own[0])]
    names = [name for name in names if name != "calibration_slope" or not has_slope_note]
    is_absent = ~outcome.essential_rows()[:, trials.row].any(axis=1)
    if is_absent.any() and outcome.labels:
        absent = [own for own, gone in zip(outcome.labels.classes, is_absent, strict=True) if gone]
        cause = f"No row has the class {listing(absent, 5)}"
    elif is_absent.any():
        cause = f"There is no row{outcome.essential_words()[0]}"
    elif not names:
        return []
    elif names[0] in ("auc", "concordance"):
        cause = "No two rows that were tested together can be ranked by their outcomes"
    else:
        cause = "The outcomes do not vary"
    if not names:
        return [f"{cause}, so the scores say nothing of how well it is found."]
    return [f"{cause}, so these are undefined: {', '.join(LABELS[name].label for name in names)}."]
