"""The splits of a scikit-learn estimator, which no device can run."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._families.metrics import held_out_scores
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._models.scikit import EstimatorModel
from jaxsparse._numerics.status import Status
from jaxsparse._resampling.study.splits import Splits
from jaxsparse._runtime import cluster
from jaxsparse._runtime.compiling import stage
from jaxsparse._runtime.devices import Chunk

# How near a prediction may come to a limit of its family, as in scikit-learn's log loss.
_MARGIN = np.finfo(float).eps


class HostJob:
    """What a `Job` is to the other methods. Each split is a chunk, and joblib hands them out."""

    width, late_compile_seconds = 1, 0.0
    clock = staticmethod(time.perf_counter)

    def __init__(self, name: str, data: Data, method: EstimatorModel, splits: Splits) -> None:
        self._name, self._method, self._splits = name, method, splits
        self._data = dataclasses.replace(data, X=None, gaps=None)  # the method has its own

    def ready(self) -> Self:
        """There is nothing to compile."""
        return self

    def run(self, numbers: np.ndarray) -> Iterator[Chunk]:
        """These splits' results, in order. In a cluster, the first process runs them all."""
        chunks = self._chunks(numbers)
        for _ in numbers:
            yield cluster.on_first(next, chunks)
        cluster.on_first(next, chunks, None)  # so that joblib sees its work end

    def _chunks(self, numbers: np.ndarray) -> Iterator[Chunk]:
        from sklearn.utils.parallel import Parallel, delayed

        data, splits = self._data, self._splits
        tasks = (
            delayed(_predict)(
                f"method {self._name!r} failed in split {number}",
                dataclasses.replace(self._method, key=splits.fold_keys[number]),
                data.with_outcome(weight=np.where(splits.train[number], data.weight, 0)),
                np.flatnonzero(splits.test[number] & (data.weight > 0)),
            )
            for number in numbers
        )
        done = Parallel(return_as="generator")(tasks)
        for number, (mean, seconds) in zip(numbers, done, strict=True):
            results = {name: np.array([own]) for name, own in self._results(number, mean).items()}
            yield Chunk(np.array([number]), results, seconds)

    def _results(self, number: int, mean: np.ndarray) -> dict[str, Any]:
        """As `run_split` gives them, with NaN for all that only a linear model has."""
        data, family, rows = self._data, self._method.family, self._splits.rows(np.array(number))
        test = data.outcome.take(np.where(rows.test < 0, rows.test[0], rows.test))
        test = dataclasses.replace(test, weight=np.where(rows.test < 0, 0, test.weight))
        low, high = family.limits
        with jax.enable_x64(True):
            linked = np.asarray(family.link(np.clip(mean, low + _MARGIN, high - _MARGIN)))
        eta = np.zeros_like(test.offset)
        eta[test.weight > 0] = linked
        nothing = np.full(eta.shape[1:], np.nan, eta.dtype)
        scores = jax.device_get(_scores(family, test.nameless(), eta))
        if not self._method.has_likelihood:
            scores["deviance"] = nothing
        return scores | {
            "coef": np.repeat(nothing[..., None], data.n_features, axis=-1),
            "intercept": nothing,
            "lam": eta.dtype.type(np.nan),
            "gamma": eta.dtype.type(np.nan),
            "status": np.int32(Status.CONVERGED.value),
            "n_steps": np.int32(0),
            "n_failed_folds": np.int32(0),
            "at_grid_end": False,
            "n_rows": np.int32(np.count_nonzero(data.weight[self._splits.train[number]])),
            "test_eta": eta,
        }


def _predict(
    failure: str, method: EstimatorModel, train: Data, test: np.ndarray
) -> tuple[np.ndarray, float]:
    started = time.perf_counter()
    try:
        mean = method.predictions(train, test)
    except Exception as error:
        raise ValueError(f"{failure}: {type(error).__name__}: {error}") from error
    if (impossible := ~np.isfinite(mean) | (mean < method.family.limits[0])).any():
        raise ValueError(
            f"{failure}: it predicts {mean[impossible][0]:.3g}, which family "
            f"{method.family.name!r} does not allow"
        )
    return mean, time.perf_counter() - started


@stage(static=["family"])
def _scores(family: Family, test: Outcome, eta: jax.Array) -> dict[str, jax.Array]:
    return held_out_scores(family, family.observed(test), eta, jax.numpy.asarray(test.weight))
