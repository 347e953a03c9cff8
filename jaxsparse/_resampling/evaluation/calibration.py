"""How the outcomes compare with their predictions: as a line, and bin by bin."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._families.loss import loss_of
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._numerics.linalg import dot, inner
from jaxsparse._resampling.evaluation.bootstrap import Bootstrap, Bounded, as_columns, ratio
from jaxsparse._resampling.evaluation.forecasts import Trials
from jaxsparse._results.calibration import fit_level, fit_line
from jaxsparse._runtime.compiling import stage

_MOST_BINS, _ROWS_PER_BIN, _EVENTS_PER_BIN = 10, 20, 4


def line_scores(trials: Trials, boot: Bootstrap) -> tuple[dict[str, Bounded], list[str]]:
    """The slope and any level of `Calibration`; and why, if the predictions allow no slope."""
    family, outcome, x = _regression(trials)
    has_level = trials.family.has_intercept and trials.eta.ndim == 1
    names = ["calibration_slope", *["calibration_in_the_large"] * has_level]
    scores = dict.fromkeys(names, Bounded(np.array([np.nan]), trials.per_row()))
    kinds = outcome.essential_rows() & (outcome.weight > 0)[None]
    if not kinds.any(axis=1).all() or x.shape[2:] == (1,):
        return scores, []
    known = np.nan_to_num(x)
    levels = [0 * known + own for own in np.eye(family.n_members)] * family.has_intercept
    support = min(kinds * trials.per_row(), key=boot.count)
    support = trials.per_row() if trials.outcome.is_count else support

    def scored(estimate: float, eta: np.ndarray, design: list[np.ndarray]) -> Bounded | None:
        return _first_coefficient(family, outcome, trials, boot, support, estimate, eta, design)

    if has_level:
        shift = float(fit_level(family, outcome, x))
        scores[names[1]] = scored(shift, known + shift, levels) or scores[names[1]]
    slope, level = fit_line(family, outcome, x)
    if np.isnan(slope):
        return scores, ["The predictions are all alike, so they have no calibration slope."]
    centred = known - np.average(x[trials.tested], axis=0, weights=trials.weight)
    if found := scored(slope, slope * known + level, [centred, *levels]):
        return scores | {names[0]: found}, []
    return scores, ["The predictions order the outcomes perfectly, so no finite slope fits them."]


def _regression(trials: Trials) -> tuple[Family, Any, np.ndarray]:
    """In float64, with the offset in the predictor, and without a class that no row has."""
    family, outcome = trials.family, trials.outcome.nameless()
    y, weight = np.zeros((2, len(outcome.y)))
    y[trials.row], weight[trials.row] = trials.y, trials.weight
    x = np.full(trials.forecasts.eta.shape, np.nan)
    x[trials.tested] = trials.eta
    if x.ndim == 3:
        present = np.unique(trials.y).astype(int)
        x, y = x[..., present], np.searchsorted(present, y).astype(float)
        x = x - x.mean(axis=2, keepdims=True)
    outcome = dataclasses.replace(outcome, y=y, weight=weight, offset=np.zeros(x.shape[1:]))
    return family.suited_to(outcome), outcome, x


def _first_coefficient(
    family: Family,
    outcome: Outcome,
    trials: Trials,
    boot: Bootstrap,
    support: np.ndarray,
    estimate: float,
    eta: np.ndarray,
    columns: list[np.ndarray],
) -> Bounded | None:
    """Each draw takes one Newton step from the optimum. None if there is no finite optimum."""
    weight = trials.tested * outcome.weight / (total := trials.weight.sum())
    eta, *columns = (
        np.where(trials.tested[..., None], own.reshape(*weight.shape, -1), 0)
        for own in (eta, *columns)
    )
    spread = np.sqrt(np.einsum("sn,snk->", weight, columns[0] ** 2))
    design = np.stack([columns[0] / spread, *columns[1:]])
    with jax.enable_x64(True):
        gradient, hessian, pulls = jax.device_get(
            _derivatives(family, outcome, weight, eta, design)
        )
    inverse = np.linalg.pinv(hessian, rcond=1e-12)[0]
    if family.may_separate and not (hessian[0, 0] > 1e-12 and abs(inverse @ gradient) < 1e-4):
        return None
    influence = np.einsum("m,msn,sn->n", inverse, pulls, trials.tested) / (total * spread)
    moves = boot.total(influence)
    # Few events can all lie near the line by luck, so the likelihood's own error is the least.
    least = np.sqrt(inverse[0] / boot.count(trials.per_row())) / spread * family.may_separate
    return boot.symmetric(estimate + moves[0] - moves, support, least)


@stage(static=["family"])
def _derivatives(
    family: Family, outcome: Outcome, weight: jax.Array, eta: jax.Array, design: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The gradient and Hessian in the coefficients, and that gradient's slope in each weight."""
    eta, design = (own.mT.reshape(*own.shape[:-3], -1, weight.shape[1]) for own in (eta, design))
    flat = design.reshape(len(design), -1)

    def gradient(weight: jax.Array) -> jax.Array:
        return dot(flat, loss_of(outcome, weight, family).gradient(eta).ravel())

    bent = loss_of(outcome, weight, family).hessian(eta).times(design).reshape(flat.shape)
    return gradient(weight), inner(bent, flat), jax.jacrev(gradient)(weight)


def bins_of(values: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    """Numbers from 0 for up to `count` bins of equal weight. Equal values share a bin."""
    _, place = np.unique(values, return_inverse=True)
    mass = np.bincount(place, weight)
    middle = (np.cumsum(mass) - mass / 2) / mass.sum()
    return np.unique(np.minimum(middle * count, count - 1).astype(int), return_inverse=True)[1][
        place
    ]


def reliability_table(trials: Trials, boot: Bootstrap) -> dict[str, np.ndarray]:
    """The mean prediction and the mean outcome in bins of the former; for each of K classes."""
    means = trials.losses.mean.reshape(len(trials.y), -1).T
    outcomes = trials.y[None] if len(means) == 1 else trials.y == np.arange(len(means))[:, None]
    are_shares, rows = trials.family.limits == (0, 1), boot.count(trials.per_row())
    series, predicted, observed = [], [], []
    for k, (mean, y) in enumerate(zip(means, outcomes.astype(float), strict=True)):
        events = min(boot.count(trials.per_row(own)) for own in (y, 1 - y)) if are_shares else rows
        count = np.clip(min(rows // _ROWS_PER_BIN, events // _EVENTS_PER_BIN), 3, _MOST_BINS)
        bins = bins_of(mean, trials.weight, int(count))
        for inside in (bins == number for number in range(bins.max() + 1)):
            total, among = trials.per_row(y * inside), trials.per_row(inside)
            series.append(k)
            predicted.append(np.average(mean[inside], weights=trials.weight[inside]))
            if are_shares:
                observed.append(boot.share_of(total, among))
            elif trials.outcome.is_count:
                observed.append(boot.mean_of(total, among, 1))
            else:
                observed.append(boot.symmetric(ratio(boot.total(total), boot.total(among)), among))
    table = {"class": np.array(series), "predicted": np.array(predicted)}
    return table | as_columns("observed", observed)
