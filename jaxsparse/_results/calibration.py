"""Regress outcomes on their own predictions (Cox, 1958). A calibrated model gives the identity."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from jaxsparse._families.family import Family
from jaxsparse._families.loss import loss_of
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._numerics.linalg import dot, inner
from jaxsparse._runtime.compiling import stage

# Predictions that vary by less than this, in the link's units, differ only by rounding.
_CONSTANT = 1e-5


class Calibration(NamedTuple):
    """The line that best turns held-out linear predictors into outcomes, on the link's scale.

    Attributes:
        slope: 1 is ideal. Below 1, predictions are too extreme; above it, too timid. NaN if they
            are all alike, and infinite if they order the classes perfectly.
        intercept: That of the same line; 0 is ideal.
        in_the_large: The intercept if the slope is held at 1. Below 0, predictions are too high.
    """

    slope: float
    intercept: float
    in_the_large: float


def calibration_of(
    family: Family, y: np.ndarray, eta: np.ndarray, weight: np.ndarray
) -> Calibration:
    """From flat arrays of rows."""
    if not len(y) or np.all(y == family.limits[0]) or np.all(y == family.limits[1]):
        return Calibration(np.nan, np.nan, np.nan)
    outcome, eta = family.outcome(y, weight, np.zeros(len(y)), np.zeros(())), eta[None]
    slope, intercept = fit_line(family, outcome, eta)
    for sign in (1, -1) * (family.outcome.is_binary and not np.isnan(slope)):
        if np.max(sign * eta[0, y < 1]) <= np.min(sign * eta[0, y > 0]):
            slope, intercept = sign * np.inf, np.array(np.nan)
    return Calibration(slope, float(intercept), float(fit_level(family, outcome, eta)))


def fit_line(
    family: Family, outcome: Outcome, x: np.ndarray, smoothing: Any = 0.0
) -> tuple[float, np.ndarray]:
    """The slope and the level of the unpenalised regression on `x`, beside the outcome's offset.

    `x` has a linear predictor for each of some repeats, with NaN where a row has none.
    `smoothing` is as in `Family`.
    """
    x, share = _with_shares(outcome, x)
    centre = np.einsum("rn,rnk->k", share, x)
    spread = np.sqrt(np.einsum("rn,rnk->", share, (x - centre) ** 2))
    if not spread > _CONSTANT * (np.std(outcome.y) if family.depends_on_residual else 1):
        return np.nan, np.array(np.nan)
    slope, *level = _maximise(family, outcome, share, 0 * x, [(x - centre) / spread], smoothing)
    return slope / spread, (level - centre * slope / spread).reshape(outcome.offset.shape[1:])


def fit_level(family: Family, outcome: Outcome, x: np.ndarray) -> np.ndarray:
    """That of `fit_line`, for a slope of 1."""
    x, share = _with_shares(outcome, x)
    return _maximise(family, outcome, share, x, [], 0.0).reshape(outcome.offset.shape[1:])


def _with_shares(outcome: Outcome, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`x` as (repeats, n, classes), and each of its rows' share of the weight."""
    x = x.reshape(*x.shape[:2], -1)
    weight = np.where(np.isfinite(x).all(axis=2), outcome.weight, 0)
    return np.where(weight[..., None] > 0, x, 0), weight / weight.sum()


def _maximise(
    family: Family,
    outcome: Outcome,
    share: np.ndarray,
    known: np.ndarray,
    columns: list[np.ndarray],
    smoothing: Any,
) -> np.ndarray:
    """The columns' slopes, and then each class's level, by Newton's method in float64."""
    n, count = known.shape[1:]
    known = known + outcome.offset.reshape(n, count)
    design = np.stack([*columns, *(0 * known + own for own in np.eye(count))])
    pull = np.einsum(
        "mrnk,rn,nk->m", design, share, (0 * outcome.offset + smoothing).reshape(n, -1)
    )
    coef = np.append(np.zeros(len(columns)), -np.einsum("rn,rnk->k", share, known))

    def derivatives(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        eta = known + np.tensordot(coef, design, 1)
        return jax.device_get(_derivatives(family, outcome, share, eta, design))

    with jax.enable_x64(True):
        if not family.is_canonical:
            return _by_line_searches(derivatives, coef, family.max_move)
        for _ in range(200):
            gradient, hessian = derivatives(coef)
            # A level that the loss ignores stays as it is.
            step = np.linalg.lstsq(hessian, gradient + pull, rcond=1e-12)[0]
            # Far from the optimum the quadratic model misleads, so the typical row moves little.
            move = np.sqrt(np.einsum("rn,rnk->", share, np.tensordot(step, design, 1) ** 2))
            coef -= step / max(1, move / family.max_move)
            if move <= 1e-9 * (1 + np.abs(coef).max()):
                break
    return coef


def _by_line_searches(derivatives: Callable, coef: np.ndarray, stride: float) -> np.ndarray:
    """Newton's directions, for a loss whose curvature may vanish, and so cannot set a length."""
    for _ in range(100):
        gradient, hessian = derivatives(coef)
        damping = np.linalg.norm(gradient) / (1e3 * stride) * np.eye(len(coef))
        step = -np.linalg.lstsq(hessian + damping, gradient)[0]

        def slope(length: float, coef: np.ndarray = coef, step: np.ndarray = step) -> float:
            return np.nan_to_num(derivatives(coef + length * step)[0] @ step, nan=1e300)

        far = next((length for length in 4.0 ** np.arange(30) if slope(length) > 0), None)
        if far is None or not slope(0) < 0:
            return coef
        coef = coef + (move := scipy.optimize.brentq(slope, 0, far, disp=False) * step)
        if np.abs(move).max() <= 1e-9 * (stride + np.abs(coef).max()):
            break
    return coef


@stage(static=["family"])
def _derivatives(
    family: Family, outcome: Outcome, share: jax.Array, eta: jax.Array, design: jax.Array
) -> tuple[jax.Array, jax.Array]:
    eta, design = (own.mT.reshape(*own.shape[:-3], -1, share.shape[1]) for own in (eta, design))
    loss, flat = loss_of(outcome, share, family), design.reshape(len(design), -1)
    bent = loss.hessian(eta).times(design).reshape(flat.shape)
    return dot(flat, loss.gradient(eta).ravel()), inner(bent, flat)
