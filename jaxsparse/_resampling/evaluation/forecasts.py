"""Predictions for held-out rows: those of one model, or those of each of some splits."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import spelled
from jaxsparse._models.cv_fit import CVFit
from jaxsparse._models.model import single_fit
from jaxsparse._models.subsets_fit import SubsetsCVFit
from jaxsparse._models.tuning import TunedPenalty
from jaxsparse._results.fit import SingleFit
from jaxsparse._results.report import require_one
from jaxsparse._runtime.compiling import stage


class Forecasts(NamedTuple):
    """For S splits of the same n rows, in float64, with NaN where a split did not test a row."""

    eta: np.ndarray  # (S, n) or (S, n, K), on the user's scale and with any offset
    survival: np.ndarray | None = None  # (S, n, T): the chance of no event up to each of the times
    times: np.ndarray | None = None  # (T,)


def single_model(model: Any) -> SingleFit:
    """The one that a result predicts with."""
    if isinstance(model, CVFit | SubsetsCVFit | TunedPenalty):
        require_one(model, "evaluate")
        model = single_fit(model)
    if not isinstance(model, SingleFit):
        raise ValueError(
            "model must be one fitted model, as from fit_cv or fit_rvm, but it is a "
            f"{type(model).__name__}; of a path, pass one of its fits"
        )
    require_one(model, "evaluate")
    return model


def forecast(
    model: Any,
    X: Any,
    *,
    offset: Any = None,
    strata: Any = None,
    times: Any = None,
    allow_unseen: bool = False,
) -> Forecasts:
    """One split, which tests every row. `strata` are the user's labels, and serve the `times`."""
    fit = single_model(model)
    X, offset = fit._new_rows(X, offset, allow_unseen)
    eta = np.asarray(fit._predicting.relative(X, offset), float)[None, :, 0]
    if times is None or not len(times):
        return Forecasts(eta)
    hazard = np.asarray(fit._hazards.cumulative_hazard(X, times, offset, strata), float)
    return Forecasts(eta, np.exp(-hazard)[None, :, 0], np.asarray(times, float))


def strata_of(fit: SingleFit, data: Data) -> np.ndarray | None:
    """Each row's label, if the model has a baseline hazard for each."""
    if not (known := fit._hazards.known_strata):
        return None
    spells = data.outcome.spells  # type: ignore[attr-defined]
    if spells.stratum is None:
        raise ValueError(f"the model has strata, so {spelled('y needs them too')}")
    labels = np.array(spells.names, object)[spells.stratum] if spells.names else spells.stratum
    return np.where(data.weight > 0, labels, np.array(known[0], object))


def is_tested(forecasts: Forecasts, data: Data) -> np.ndarray:
    """(S, n) where a row with weight has a prediction."""
    eta = forecasts.eta.reshape(*forecasts.eta.shape[:2], -1)
    return np.isfinite(eta).all(axis=2) & (np.asarray(data.weight) > 0)[None]


class Losses(NamedTuple):
    """A family's view of each prediction."""

    mean: np.ndarray
    loss: np.ndarray
    deviance: np.ndarray
    squared_error: np.ndarray
    misclassified: np.ndarray


class Trials:
    """The predictions that exist, in flat arrays with an entry for each split and row."""

    def __init__(
        self, forecasts: Forecasts, tested: np.ndarray, data: Data, family: Family
    ) -> None:
        self.forecasts, self.tested, self.family = forecasts, tested, family
        self.outcome: Any = jax.device_get(data.outcome)
        self.split, self.row = np.nonzero(tested)
        self.eta = np.asarray(forecasts.eta, float)[tested]
        self.y = (np.asarray(data.y, float) + self.outcome.baseline())[self.row]
        self.weight = np.asarray(data.weight, float)[self.row]

    def per_row(self, values: Any = 1.0) -> np.ndarray:
        """(n,) the total of each row's values, over the splits that tested it."""
        values = np.broadcast_to(values, self.row.shape)
        return np.bincount(self.row, values, self.tested.shape[1])

    @functools.cached_property
    def losses(self) -> Losses:
        """For a family whose rows have losses of their own."""
        with jax.enable_x64(True):
            return Losses(*jax.device_get(_losses(self.family, self.y, self.eta)))


@stage(static=["family"])
def _losses(family: Family, y: jax.Array, eta: jax.Array) -> tuple[Any, ...]:
    return family.mean(eta), *(getattr(family, name)(y, eta) for name in Losses._fields[1:])
