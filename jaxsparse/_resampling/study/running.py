"""Run a study's splits: those that no checkpoint holds, on every device of every process."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsparse._inputs.data import Data
from jaxsparse._models.model import Model
from jaxsparse._models.scikit import EstimatorModel
from jaxsparse._numerics.status import Status
from jaxsparse._resampling.study.on_host import HostJob
from jaxsparse._resampling.study.one_split import run_split, split_program
from jaxsparse._resampling.study.sizing import Sized, size_study
from jaxsparse._resampling.study.splits import Splits
from jaxsparse._runtime import cluster
from jaxsparse._runtime.checkpoint import Checkpoint, setting_of
from jaxsparse._runtime.devices import Chunk
from jaxsparse._runtime.driver import Job, progress_bar
from jaxsparse._runtime.policy import as_budget

# How closely a function must repeat a stored split, relative to its largest prediction.
_REPRODUCED = 1e-3


class Ran(NamedTuple):
    """One method's results."""

    arrays: dict[str, np.ndarray]  # each with a row for each split
    seconds: float


def run_methods(
    methods: Mapping[str, Model],
    data: Data,
    splits: Splits,
    checkpoint: Checkpoint | None,
    memory_budget: Any,
    progress: bool | None,
) -> tuple[dict[str, Ran], float]:
    """Each method's result, and the seconds of compiling. What cannot fit is refused first."""
    runs = [_Run(name, data, method, splits, checkpoint) for name, method in methods.items()]
    if checkpoint is not None:
        programs = [setting_of(name) for name, m in methods.items() if m.settings() is None]
        retraced = cluster.on_first(checkpoint.verify, programs)
        for setting, run in zip(map(setting_of, methods), runs, strict=True):
            run.restore(checkpoint)
            if setting in retraced and not cluster.on_first(run.reproduces_a_split):
                raise checkpoint.refusal(f"{setting} differs, and gives other results")
    with cluster.together():
        schedules = [run.plan(as_budget(memory_budget)) for run in runs]
    if checkpoint is not None and any(sized is not None for sized in schedules):
        # Only now, so that the remedy for a refusal does not count as another study.
        cluster.on_first(checkpoint.claim)
    started = time.perf_counter()
    with cluster.together():
        for run, sized in zip(runs, schedules, strict=True):
            run.compile(sized)
        jobs = [run.job.ready() for run in runs if run.job is not None]
    seconds = time.perf_counter() - started
    results = {name: run.finish(progress) for name, run in zip(methods, runs, strict=True)}
    return results, seconds + sum(job.late_compile_seconds for job in jobs)


class _Run:
    """One method's splits, and the results so far."""

    def __init__(
        self, name: str, data: Data, method: Model, splits: Splits, checkpoint: Checkpoint | None
    ) -> None:
        self._name, self._data, self._method, self._splits = name, data, method, splits
        self._checkpoint, self._n_splits = checkpoint, len(splits.train)
        self._arrays: dict[str, np.ndarray] = {}
        self._split_seconds = np.full(self._n_splits, np.nan)
        self._seconds, self._width = 0.0, 0
        self.job: Job | HostJob | None = None

    def restore(self, checkpoint: Checkpoint) -> None:
        """Take what the checkpoint holds."""
        for path in cluster.on_first(checkpoint.files, self._name):
            if (found := cluster.on_first(checkpoint.read, self._name, path)) is not None:
                chunk, notes = found
                self._keep(chunk, notes["elapsed"])
                if notes["n_splits"] == self._n_splits:
                    self._width = notes["width"]

    def reproduces_a_split(self) -> bool:
        """Whether a restored split, if there is one, comes out the same again."""
        if not len(done := np.flatnonzero(~np.isnan(self._split_seconds))):
            return True
        # The first that converged, if any did: the others end wherever the solver gave up.
        split = done[np.argmax(self._arrays["status"][done] == Status.CONVERGED.value)]
        rows = self._splits.rows(np.array(split))
        again = split_program(self._method)(self._data.nameless(), rows)["test_eta"]
        stored = self._arrays["test_eta"][split]
        slack = _REPRODUCED * np.max(np.abs(stored), where=np.isfinite(stored), initial=0)
        return np.allclose(again, stored, rtol=0, atol=slack, equal_nan=True)

    def plan(self, budget: int | None) -> Sized | None:
        """None if nothing is left to do."""
        if not (count := len(self._missing)):
            return None
        return size_study(
            *(self._data, self._method, self._splits, self._n_splits, budget),
            has_checkpoint=self._checkpoint is not None,
            resumed=(count, self._width),
        )

    def compile(self, sized: Sized | None) -> None:
        """Start to build the program for a chunk."""
        if sized is not None and isinstance(self._method, EstimatorModel):
            self.job = HostJob(self._name, self._data, self._method, self._splits)
        elif sized is not None:
            data, method = self._data.nameless(), sized.method
            self.job = Job(
                run_split,
                (data, method),
                self._splits.rows,
                sized.schedule,
                reuse=method.settings() is not None,
                thorough=method.thorough and (data, method.thorough),
            )

    def finish(self, progress: bool | None) -> Ran:
        """Run the other splits."""
        if self.job is not None:
            self._run(self.job, progress)
        arrays, origin = self._arrays, self._data.origin
        # In float64, so that the intercept and `coef` reproduce the scores even on Unix times.
        far = np.flatnonzero(origin[0])
        at_origin = (
            arrays["coef"][..., far] @ origin[:, far].sum(0, float) - self._data.outcome.origin
        )
        intercept = self._method.family.identified(arrays["intercept"] - at_origin)
        own = {"intercept": intercept, "split_seconds": self._split_seconds}
        return Ran(arrays | own, self._seconds)

    def _run(self, job: Job | HostJob, progress: bool | None) -> None:
        missing, last = self._missing, job.clock()
        with progress_bar(self._name, self._n_splits, "split", progress) as bar:
            bar.update(self._n_splits - len(missing))
            for chunk in job.run(missing):
                elapsed = job.clock() - last
                last += elapsed
                if self._checkpoint is not None:
                    notes = {"n_splits": self._n_splits, "width": job.width, "elapsed": elapsed}
                    cluster.on_first(self._checkpoint.write, self._name, chunk, notes)
                self._keep(chunk, elapsed)
                bar.update(len(chunk.numbers))

    @property
    def _missing(self) -> np.ndarray:
        return np.flatnonzero(np.isnan(self._split_seconds))

    def _keep(self, chunk: Chunk, elapsed: float) -> None:
        self._arrays = self._arrays or jax.tree.map(
            lambda x: np.empty((self._n_splits, *x.shape[1:]), x.dtype), chunk.results
        )
        wanted = chunk.numbers < self._n_splits  # a checkpoint may hold a longer study
        for field, values in chunk.results.items():
            self._arrays[field][chunk.numbers[wanted]] = values[wanted]
        self._split_seconds[chunk.numbers[wanted]] = chunk.seconds
        self._seconds += elapsed * float(wanted.mean())
