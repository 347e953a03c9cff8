"""Run a study's splits: those that no checkpoint holds, on every device of every process."""

import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxsparse._core import cluster
from jaxsparse._core.data import Data
from jaxsparse._core.devices import Chunk, Job, Schedule, plan, progress_bar
from jaxsparse._core.naming import nameless
from jaxsparse._core.status import Status
from jaxsparse.selection.checkpoint import Checkpoint
from jaxsparse.selection.fingerprint import setting_of, split_program
from jaxsparse.selection.methods import Method, UsersOwn, run_split
from jaxsparse.selection.scores import SCORES, MethodResult
from jaxsparse.selection.splits import Splits

# On an accelerator, all splits may fit in one chunk, and a checkpoint would then keep nothing.
_WIDEST_CHECKPOINTED = 256
# How closely a function must repeat a stored split, relative to its largest prediction.
_REPRODUCED = 1e-3


def schedule(
    data: Data, method: Method, splits: Splits, budget: Any = None, width: int = 0, count: int = 0
) -> Schedule:
    """How a method's splits, or `count` of them at a time, are spread over the devices."""
    (n, p), n_train = data.X.shape, splits.sizes[0]
    copies = 2 if data.gaps is None else 6
    split_bytes = (n + copies * n_train) * p * data.X.itemsize + method.fit_bytes(n_train, p)
    return plan(count or len(splits.train), split_bytes, budget, width)


def run_methods(
    methods: Mapping[str, Method],
    data: Data,
    splits: Splits,
    checkpoint: Checkpoint | None,
    memory_budget: Any,
    progress: bool | None,
    true_coef: Any,
) -> tuple[tuple[MethodResult, ...], float]:
    """Each method's result, and the seconds of compiling. What cannot fit is refused first."""
    runs = [_Run(i, data, method, splits, checkpoint) for i, method in enumerate(methods.values())]
    if checkpoint is not None:
        programs = [setting_of(name) for name, m in methods.items() if isinstance(m, UsersOwn)]
        retraced = cluster.on_first(checkpoint.verify, programs)
        for setting, run in zip(map(setting_of, methods), runs, strict=True):
            run.restore(checkpoint)
            if setting in retraced and not cluster.on_first(run.reproduces_a_split):
                raise checkpoint.refusal(f"{setting} differs, and gives other results")
    with cluster.together():
        schedules = [run.plan(memory_budget) for run in runs]
    if checkpoint is not None and any(sized is not None for sized in schedules):
        # Only now, so that the remedy for a refusal does not count as another study.
        cluster.on_first(checkpoint.claim)
    started = time.perf_counter()
    with cluster.together():
        for run, sized in zip(runs, schedules, strict=True):
            run.compile(sized)
    seconds = time.perf_counter() - started
    named = zip(methods, runs, strict=True)
    return tuple(run.finish(name, progress, true_coef) for name, run in named), seconds


class _Run:
    """One method's splits, and the results so far."""

    def __init__(
        self, number: int, data: Data, method: Method, splits: Splits, checkpoint: Checkpoint | None
    ) -> None:
        self._number, self._data, self._method, self._splits = number, data, method, splits
        self._checkpoint, self._n_splits = checkpoint, len(splits.train)
        self._arrays: dict[str, np.ndarray] = {}
        self._split_seconds = np.full(self._n_splits, np.nan)
        self._seconds, self._width = 0.0, 0
        self._job: Job | None = None

    def restore(self, checkpoint: Checkpoint) -> None:
        """Take what the checkpoint holds."""
        for path in cluster.on_first(checkpoint.files, self._number):
            if (found := cluster.on_first(checkpoint.read, path)) is not None:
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
        again = split_program(self._method)(nameless(self._data), rows)["test_eta"]
        stored = self._arrays["test_eta"][split]
        slack = _REPRODUCED * np.max(np.abs(stored), where=np.isfinite(stored), initial=0)
        return np.allclose(again, stored, rtol=0, atol=slack, equal_nan=True)

    def plan(self, budget: Any) -> Schedule | None:
        """None if nothing is left to do."""
        if not (count := len(self._missing)):
            return None
        if self._checkpoint is not None:
            count = min(count, _WIDEST_CHECKPOINTED * jax.device_count())
        return schedule(self._data, self._method, self._splits, budget, self._width, count)

    def compile(self, sized: Schedule | None) -> None:
        """Build the program for a chunk."""
        if sized is not None:
            shared = (nameless(self._data), self._method)
            reuse = not isinstance(self._method, UsersOwn)
            self._job = Job(run_split, shared, self._splits.rows, sized, reuse=reuse)

    def finish(self, name: str, progress: bool | None, true_coef: Any) -> MethodResult:
        """Run the other splits."""
        if self._job is not None:
            self._run(self._job, name, progress)
        arrays, origin = self._arrays, self._data.origin
        # In float64, so that the intercept and `coef` reproduce the scores even on Unix times.
        far = np.flatnonzero(origin[0])
        at_origin = arrays["coef"][:, far] @ origin[:, far].sum(0, float) - self._data.y_origin
        return MethodResult(
            _scores={score: arrays.pop(score) for score in SCORES if score in arrays},
            intercept=arrays.pop("intercept") - at_origin,
            _test_eta=arrays.pop("test_eta"),
            _n_rows=arrays.pop("n_rows"),
            **arrays,
            split_seconds=self._split_seconds,
            seconds=self._seconds,
            _true_coef=true_coef,
        )

    def _run(self, job: Job, name: str, progress: bool | None) -> None:
        missing, last = self._missing, time.perf_counter()
        notes = {"n_splits": self._n_splits, "width": job.schedule.width}
        with progress_bar(name, self._n_splits, "split", progress) as bar:
            bar.update(self._n_splits - len(missing))
            for chunk in job.run(missing):
                elapsed = time.perf_counter() - last
                last += elapsed
                if self._checkpoint is not None:
                    timed = notes | {"elapsed": elapsed}
                    cluster.on_first(self._checkpoint.write, self._number, chunk, timed)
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
