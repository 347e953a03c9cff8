"""The driver: one function for every split, shuffle, half-sample or outcome, on all devices.

An estimate sizes the first program, and the compiler's own figure for it sizes the one that runs.

In a cluster, each process runs chunks of its own on its own devices, and all get every result.
"""

import contextlib
import functools
import itertools
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, Self

import jax
import numpy as np
from tqdm import tqdm

from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._numerics.status import POSTPONED
from jaxsparse._runtime import cluster
from jaxsparse._runtime.batching import worker_threads
from jaxsparse._runtime.devices import Chunk, Program, Schedule, first_schedule

_LEAST_SECOND_BATCH = 8
# XLA's own allocator, and NVIDIA's libraries.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|ALLOC_FAILED|out.of.memory", re.IGNORECASE)


def drive(
    function: Callable[[Any, Any], Any],
    shared: Any,
    members: Any,
    member_bytes: int,
    budget: int | None,
    bar: tuple[str, str, bool | None],
    n_units: int | None = None,
    **options: Any,
) -> Any:
    """`function(shared, member)` for each member, stacked, from every core and device.

    `members` is a pytree, whose first axis counts them. `bar` is a progress bar's title, its unit
    and whether to show it; by default a member is a unit. `options` are those of `Job`.
    """
    (title, unit, progress), chunks = bar, []
    count = len(jax.tree.leaves(members)[0])
    n_units = n_units or count

    def inputs(numbers: np.ndarray) -> Any:
        return jax.tree.map(lambda field: field[numbers], members)

    with cluster.together():
        schedule = first_schedule(count, member_bytes, budget)
        job = Job(function, jax.device_get(shared), inputs, schedule, **options)
        job.ready()
    with progress_bar(title, n_units, unit, progress) as shown:
        for chunk in job.run(np.arange(count)):
            chunks.append(chunk.results)
            shown.update(int(chunk.numbers[-1] + 1) * n_units // count - shown.n)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)


def require_concrete(name: str, *arguments: Any) -> None:
    """Refuse a transform around a function that drives the devices from the host."""
    if is_traced(arguments):
        raise ValueError(f"{name} hands out its own work, so call it outside jit and vmap")


def progress_bar(name: str, total: int, unit: str, progress: bool | None) -> tqdm:
    """By default it shows only on a terminal, and in a cluster only on the first process."""
    hidden = True if not cluster.is_first() else None if progress is None else not progress
    return tqdm(desc=name, total=total, unit=unit, disable=hidden)


class Job:
    """A `Program`, which has these arguments, and what stands in for it where it is not enough.

    A member whose result has the "status" `POSTPONED` runs again in a small second batch, with
    `thorough` for `shared`. That program is compiled only once it is needed. All compiling starts
    on the caller's thread, whose settings of JAX the tracing must see.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        shared: Any,
        members: Callable[[np.ndarray], Any],
        schedule: Schedule,
        *,
        reuse: bool = True,
        thorough: Any = None,
    ) -> None:
        self._build = functools.partial(Program, function, members=members, reuse=reuse)
        self._thorough, self.late_compile_seconds = thorough, 0.0
        self._first = self._build(shared, schedule=schedule)
        self._second: Program | None = None
        # A second batch waits its turn, or the device would need the memory of both.
        self._in_flight = threading.Semaphore(schedule.n_threads)

    @property
    def width(self) -> int:
        """The members that run side by side, as things stand."""
        return self._first.schedule.width

    def ready(self) -> Self:
        """Wait for the compiler, which works while the caller goes on."""
        self._first = self._fitted(self._first)
        return self

    def clock(self) -> float:
        """Seconds, of which compiling takes none."""
        return time.perf_counter() - self.late_compile_seconds

    def run(self, numbers: np.ndarray) -> Iterator[Chunk]:
        """These members' results, in order."""
        sizes = cluster.gather(size := self._first.schedule.chunk)
        first = [0, *itertools.accumulate(sizes)][jax.process_index()]
        starts = range(first, first + len(numbers), sum(sizes))
        own = [numbers[start : start + size] for start in starts if start < len(numbers)]
        with contextlib.closing(self._chunks(own)) as chunks:
            for _ in starts:
                with cluster.together():
                    chunk = next(chunks, None)
                yield from filter(None, cluster.gather(chunk))

    def _chunks(self, batches: list[np.ndarray]) -> Generator[Chunk, None, None]:
        done = 0
        while done < len(batches):
            try:
                with worker_threads(self._first.schedule.n_threads) as pool:
                    for chunk in pool.map(self._run_chunk, batches[done:]):
                        yield self._completed(chunk)
                        done += 1
            except jax.errors.JaxRuntimeError as error:
                if not _OUT_OF_MEMORY.search(str(error)):
                    raise
                self._halve(error)

    def _run_chunk(self, numbers: np.ndarray) -> Chunk:
        with self._in_flight:
            chunk = self._first.run(numbers)
        return chunk if self._second is None else self._completed(chunk)

    def _completed(self, chunk: Chunk) -> Chunk:
        """With the postponed members' results."""
        if self._thorough is None:
            return chunk
        if not len(hard := np.flatnonzero(chunk.results["status"] == POSTPONED)):
            return chunk
        if self._second is None:
            self._second = self._late(self._thorough, self._second_schedule(len(hard)))
        with self._in_flight:
            again = self._second.run(chunk.numbers[hard])
        for field, values in again.results.items():
            chunk.results[field][hard] = values
        extra = again.seconds * len(hard) / len(chunk.numbers)
        return chunk._replace(seconds=chunk.seconds + extra)

    def _second_schedule(self, n_hard: int) -> Schedule:
        """Wide enough for this chunk's hard members, and so for about any other's."""
        first = self._first.schedule
        width = min(first.width, max(_LEAST_SECOND_BATCH, -(-n_hard // first.n_devices)))
        return first._replace(per_device=width, width=width, unserved=0)

    def _halve(self, error: Exception) -> None:
        schedule = self._first.schedule
        if schedule.at_once == 1:
            raise MemoryError(
                "the device ran out of memory for a single split; free some, set a smaller "
                f"{spelled('memory_budget')}, or use fewer rows or columns of X. A checkpoint "
                "keeps the splits that are done"
            ) from error
        narrower = schedule.resized(-(-schedule.at_once // 2))
        self._first, self._second = self._late(self._first.shared, narrower), None

    def _late(self, shared: Any, schedule: Schedule) -> Program:
        started = time.perf_counter()
        program = self._fitted(self._build(shared, schedule=schedule))
        self.late_compile_seconds += time.perf_counter() - started
        return program

    def _fitted(self, program: Program) -> Program:
        while (own := program.schedule.resized(program.members_that_fit())) != program.schedule:
            program = self._build(program.shared, schedule=own)
        return program
