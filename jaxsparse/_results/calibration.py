"""Regress outcomes on their own predictions (Cox, 1958). A calibrated model gives the identity."""

from typing import NamedTuple

import jax
import numpy as np

from jaxsparse._families.family import Family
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
    slope, intercept = fit_line(family, y, eta, weight, np.zeros_like(eta))
    return Calibration(slope, intercept, fit_level(family, y, weight, eta))


def fit_line(
    family: Family, y: np.ndarray, x: np.ndarray, weight: np.ndarray, offset: np.ndarray
) -> tuple[float, float]:
    """The slope and intercept of the unpenalised regression of `y` on `x`."""
    centre = np.average(x, weights=weight)
    spread = np.sqrt(np.average((x - centre) ** 2, weights=weight))
    if not spread > _CONSTANT * (1 if family.may_separate else np.std(y)):
        return np.nan, np.nan
    if family.outcome == "classes":
        for sign in (1, -1):
            if np.max(sign * x[y < 1]) <= np.min(sign * x[y > 0]):
                return sign * np.inf, np.nan
    columns = np.stack([np.ones_like(x), (x - centre) / spread])
    level, slope = _maximise(family, y, columns, weight, offset)
    return float(slope / spread), float(level - centre * slope / spread)


def fit_level(family: Family, y: np.ndarray, weight: np.ndarray, offset: np.ndarray) -> float:
    """The intercept of the model that has only that and `offset`."""
    return float(_maximise(family, y, np.ones((1, len(y))), weight, offset)[0])


def _maximise(
    family: Family, y: np.ndarray, columns: np.ndarray, weight: np.ndarray, offset: np.ndarray
) -> np.ndarray:
    """Newton's method on the host, in float64. The first of `columns` is the intercept's."""
    share, coef = weight / weight.sum(), np.zeros(len(columns))
    with jax.enable_x64(True):
        coef[0] = family.link(share @ y) - share @ offset
        for _ in range(200):
            slope, curvature = jax.device_get(_derivatives(family, y, coef @ columns + offset))
            hessian = (columns * share * curvature) @ columns.T
            step = np.linalg.lstsq(hessian, columns @ (share * slope))[0]
            # Far from the optimum the quadratic model misleads, so the typical row moves little.
            move = np.sqrt(share @ (step @ columns) ** 2)
            coef -= step / max(1, move / family.max_move)
            if move <= 1e-9 * (1 + np.abs(coef).max()):
                break
    return coef


@stage(static=["family"])
def _derivatives(family: Family, y: jax.Array, eta: jax.Array) -> tuple[jax.Array, jax.Array]:
    return family.slope(y, eta), family.curvature(y, eta)
