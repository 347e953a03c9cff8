"""The procedure that gives an analysis its model, and that procedure's held-out predictions."""

import dataclasses
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.data import Data
from jaxsparse._models.cv import CVModel
from jaxsparse._models.folds import held_out, prepare_folds
from jaxsparse._models.windows import require_a_past
from jaxsparse._numerics.status import Status
from jaxsparse._resampling.analysis.covariates import unpenalised
from jaxsparse._resampling.calibration import CalibratedFit, calibrated_by_its_folds
from jaxsparse._resampling.evaluation.forecasts import Forecasts, forecast, strata_of
from jaxsparse._resampling.fingerprint import fingerprint, of_data
from jaxsparse._resampling.study.intervals import instability_of, widening_for
from jaxsparse._resampling.study.splits import ordered_splits
from jaxsparse._results.fit import linear_of
from jaxsparse._runtime.checkpoint import Checkpoint, setting_of
from jaxsparse._runtime.devices import Chunk

OUTER_FOLDS, INNER_FOLDS = 5, 10
_METHOD = "analysis"  # its name in a checkpoint


@dataclasses.dataclass(frozen=True)
class Procedure:
    """A cross-validated lasso, recalibrated from its own folds.

    A split only changes the weights, so all splits run in the programs of the first.
    """

    X: Any  # as the user gave it, so that each split fills its own gaps
    y: Any
    arguments: dict[str, Any]  # of `fit_cv`
    data: Data  # all the rows
    family: Family
    kept: np.ndarray  # (p,) a mask of the covariates
    has_features: bool = True  # or else it may choose none but those

    def checked(self, rows: np.ndarray, **own: Any) -> tuple[Data, CVModel]:
        """For a mask of training rows."""
        own |= {"sample_weight": self.data.weight * rows, "n_folds": INNER_FOLDS}
        own |= {"keep": np.flatnonzero(unpenalised(self.data, self.family, self.kept, rows))}
        if not self.has_features:
            own |= {"penalty_factor": np.where(self.kept, 1, np.inf), "screen": None}
        with warnings.catch_warnings(action="ignore"):  # the first reading has warned of the data
            train, lasso = CVModel.of(self.X, self.y, **self.arguments | own)
        if train.order is not None:
            require_a_past(train, to_recalibrate=True)
        return train, lasso

    def fit(self, rows: np.ndarray, **own: Any) -> tuple[CalibratedFit, list[str]]:
        """The model, and whatever went wrong."""
        train, lasso = self.checked(rows, **own)
        cv = lasso.fit(train)
        return calibrated_by_its_folds(cv, train), cv._problems()


class OuterFolds(NamedTuple):
    """(splits, n) masks. Each `OUTER_FOLDS` splits are a repeat, which tests no row twice."""

    train: np.ndarray
    test: np.ndarray
    keys: np.ndarray  # key data, for each split's own folds

    @classmethod
    def draw(cls, data: Data, key: jax.Array, n_repeats: int) -> "OuterFolds":
        """Stratified folds; or in time order, a rolling origin over the later half."""
        if data.order is not None:
            return cls(*ordered_splits(key, data, 0.5, OUTER_FOLDS)[:3])
        folds = np.asarray(prepare_folds(data, key, OUTER_FOLDS, n_repeats, None)[0])
        test = held_out(folds, OUTER_FOLDS)
        rng = np.random.default_rng(jax.random.key_data(key).tolist())
        keys = rng.integers(2**32, size=(len(test), 2), dtype=np.uint32)
        return cls(~test & (data.weight > 0), test & (data.weight > 0), keys)


class Validation(NamedTuple):
    """What the splits' models say of their test rows."""

    forecasts: Forecasts
    of_covariates: Forecasts | None  # from the same procedure, without the other features
    scores: np.ndarray  # (repeats, classes, n) the other features' part of the linear predictor
    widening: float  # of a standard error, for the luck of the training rows
    n_failed: int


def open_checkpoint(folder: Any, data: Data, lasso: CVModel, times: Any) -> Checkpoint:
    """Split number i does not depend on how many there are, so `n_repeats` may grow."""
    shared = of_data(data, lasso.key) | {"protocol": "standard", "function": "analyze"}
    own = fingerprint(lasso.settings() | {"times": times}, f"{setting_of(_METHOD)}: ")
    (checkpoint := Checkpoint(folder, shared, {_METHOD: own})).claim()
    return checkpoint


def validate(
    procedure: Procedure,
    plan: OuterFolds,
    times: np.ndarray | None,
    checkpoint: Checkpoint | None,
    begin: Callable[[str], object],
) -> Validation:
    """Run each split that the checkpoint lacks."""
    data, done = procedure.data, {}
    if checkpoint:
        stored = (checkpoint.read(_METHOD, path) for path in checkpoint.files(_METHOD))
        done = {int(chunk.numbers[0]): chunk.results for chunk, _ in filter(None, stored)}
    for number, (train, test, key) in enumerate(zip(*plan, strict=True)):
        begin("held-out rows")
        if number not in done:
            started = time.perf_counter()
            done[number] = _run_split(procedure, train, test, key, times)
            if checkpoint:
                chunk = Chunk(np.array([number]), done[number], time.perf_counter() - started)
                checkpoint.write(_METHOD, chunk, {})

    def gathered(name: str) -> Any:
        if name not in done[0]:
            return None
        values = np.full((*plan.test.shape, *done[0][name].shape[1:]), np.nan)
        values[plan.test] = np.concatenate([done[i][name] for i in range(len(plan.test))])
        return values

    eta, alone = gathered("eta"), gathered("eta_of_covariates")
    scores = gathered("score").reshape(-1, OUTER_FOLDS, len(data.y), eta[0, 0].size)
    widening = 1.0  # each block of a rolling origin is new to all the models before it
    if data.order is None:
        widening = widening_for(instability_of(plan.test, _listed(eta, plan.test)))
    return Validation(
        Forecasts(eta, gathered("survival"), times),
        None if alone is None else Forecasts(alone),
        np.fmax.reduce(scores, axis=1).swapaxes(1, 2),
        widening,
        sum(int(done[i]["status"][0] != Status.CONVERGED) for i in range(len(plan.test))),
    )


def _listed(eta: np.ndarray, test: np.ndarray) -> np.ndarray:
    """With each split's test rows first, as a study holds them."""
    return eta[np.arange(len(test))[:, None], np.argsort(~test, axis=1, kind="stable")]


def _run_split(
    procedure: Procedure, train: np.ndarray, test: np.ndarray, key: np.ndarray, times: Any
) -> dict[str, np.ndarray]:
    X, data, offset = procedure.X, procedure.data, procedure.arguments["offset"]
    model, _ = procedure.fit(train, key=key)
    strata = None if times is None else strata_of(model, data)
    eta, survival, _ = forecast(model, X, offset=offset, strata=strata, times=times)
    coef = np.atleast_2d(np.asarray(model.coef, float)) * ~procedure.kept
    used = np.flatnonzero(coef.any(axis=0))
    columns = data.filled_with(linear_of(model).schema.fill).X[:, used].astype(float)
    score = (columns[test] - columns[train].mean(axis=0)) @ coef[:, used].T
    score -= score.mean(axis=1, keepdims=True) * (len(coef) > 1)  # only their differences count
    results = {"eta": eta[0, test], "score": score, "status": np.asarray(model.status)[None]}
    if survival is not None:
        results["survival"] = survival[0, test]
    if procedure.kept.any() or data.outcome.has_offset:
        alone, _ = dataclasses.replace(procedure, has_features=False).fit(train, key=key)
        results["eta_of_covariates"] = forecast(alone, X, offset=offset).eta[0, test]
    return results
