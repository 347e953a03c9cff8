"""Run every member to the end: in chunks, narrower where memory is short, and the hard ones again.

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
from jaxsparse._numerics.status import POSTPONED
from jaxsparse._runtime import cluster
from jaxsparse._runtime.batching import worker_threads
from jaxsparse._runtime.devices import Chunk, Program, Schedule

_LEAST_SECOND_BATCH = 8
# XLA's own allocator, and NVIDIA's libraries.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|ALLOC_FAILED|out.of.memory", re.IGNORECASE)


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
        return first._replace(per_device=width, width=width)

    def _halve(self, error: Exception) -> None:
        schedule = self._first.schedule
        if schedule.at_once == 1:
            raise MemoryError(
                "the device ran out of memory for a single split; free some, set a smaller "
                f"{spelled('memory_budget')}, or use fewer rows or columns of X. A checkpoint "
                "keeps the splits that are done"
            ) from error
        narrower = schedule.narrowed(-(-schedule.at_once // 2))
        self._first, self._second = self._late(self._first.shared, narrower), None

    def _late(self, shared: Any, schedule: Schedule) -> Program:
        started = time.perf_counter()
        program = self._fitted(self._build(shared, schedule=schedule))
        self.late_compile_seconds += time.perf_counter() - started
        return program

    def _fitted(self, program: Program) -> Program:
        """The policy sizes a program by an estimate. The compiler knows."""
        while program.schedule.at_once > max(most := program.members_that_fit(), 1):
            program = self._build(program.shared, schedule=program.schedule.narrowed(most))
        return program
