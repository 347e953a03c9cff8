"""Run one function over many members: `vmap` on a device, `shard_map` across devices, in chunks.

In a cluster, each process runs chunks of its own on its own devices, and all get every result.
"""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import joblib
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from jaxsparse._core import cluster
from jaxsparse._core.batching import batches_are_wide, map_members
from jaxsparse._core.checks import as_scalar, free_memory, require_memory

# On the CPU, a chunk of small members holds about this much in all, to spread the cost of a call.
_CPU_CHUNK_BYTES = 2**22
_LONGEST_CPU_CHUNK = 16


class Schedule(NamedTuple):
    """How members are spread over this process's devices, and over time."""

    n_devices: int
    per_device: int  # members in one call
    width: int  # of them, vmapped at once
    n_threads: int  # calls in flight

    @property
    def chunk(self) -> int:
        """Members in one call, over all devices."""
        return self.n_devices * self.per_device


class Chunk(NamedTuple):
    """Some members' results, each with a leading axis as long as `numbers`."""

    numbers: np.ndarray
    results: Any
    seconds: float  # that one device spent on each


def plan(n_members: int, member_bytes: int, budget: Any = None, width: int = 0) -> Schedule:
    """Size the chunks to memory, and refuse members too large to run even alone.

    Args:
        n_members: Over all processes.
        member_bytes: What one holds while it runs.
        budget: The bytes to use on each accelerator, or on the CPU; by default half the free ones.
        width: The width to keep if it fits, because rounding depends on it.
    """
    n_devices = jax.local_device_count()
    # CPU devices share their memory.
    needed = member_bytes * (n_devices if jax.default_backend() == "cpu" else 1)
    remedy = "use fewer rows or columns of X"
    require_memory(needed, remedy)
    room, most = max(1, free_memory() // (2 * needed)), free_memory() // needed
    if budget is not None:
        if isinstance(budget, str):
            raise ValueError(f"memory_budget is {budget!r}, but must be in bytes, as in 8 * 2**30")
        rule = "a positive number of bytes"
        budget = as_scalar("memory_budget", budget, np.dtype(float), lambda b: b > 0, rule)
        if needed > budget:
            raise ValueError(
                f"one split needs about {needed:,} bytes of memory, but memory_budget is "
                f"{budget:,.0f} bytes; raise it, or {remedy}"
            )
        room = most = max(1, int(min(budget / needed, most)))
    if batches_are_wide():
        share = -(-n_members // jax.device_count())
        width = width if 0 < width <= most else -(-share // -(-share // room))
        return Schedule(n_devices, width, width, 1)
    # A small loop runs on one core, so each core gets a call of its own.
    n_threads = min(room, -(-joblib.cpu_count() // n_devices))
    per_device = min(max(1, _CPU_CHUNK_BYTES // member_bytes), _LONGEST_CPU_CHUNK)
    return Schedule(n_devices, per_device, 1, n_threads)


def progress_bar(name: str, total: int, unit: str, progress: bool | None) -> tqdm:
    """By default it shows only on a terminal, and in a cluster only on the first process."""
    hidden = True if not cluster.is_first() else None if progress is None else not progress
    return tqdm(desc=name, total=total, unit=unit, disable=hidden)


class Job:
    """`function(shared, member)`, compiled for a schedule. `function` must be hashable.

    `members` maps an array of member numbers to their inputs, which have that leading axis.
    `reuse` is False where the same function may trace differently next time.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        shared: Any,
        members: Callable[[np.ndarray], Any],
        schedule: Schedule,
        *,
        reuse: bool = True,
    ) -> None:
        self._members, self.schedule = members, schedule
        self._shared = jax.device_put(shared, NamedSharding(_mesh(), PartitionSpec()))
        leaves, structure = jax.tree.flatten((shared, members(np.zeros(schedule.chunk, int))))
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        context = (batches_are_wide(), jax.dtypes.canonicalize_dtype(float))
        compile_program = _compile if reuse else _compile.__wrapped__
        self._compiled = compile_program(function, structure, shapes, schedule.width, context)

    def run(self, numbers: np.ndarray) -> Iterator[Chunk]:
        """These members' results, in order."""
        sizes = cluster.gather(self.schedule.chunk)
        first = [0, *itertools.accumulate(sizes)][jax.process_index()]
        starts = range(first, first + len(numbers), sum(sizes))
        own = (numbers[start : start + self.schedule.chunk] for start in starts)
        pool = ThreadPoolExecutor(self.schedule.n_threads)
        try:
            # LAPACK's own threads would fight ours for the same cores.
            with threadpool_limits(1, user_api="blas"):
                chunks = pool.map(self._run_chunk, own)
                for _ in starts:
                    with cluster.together():
                        chunk = next(chunks)
                    yield from filter(None, cluster.gather(chunk))
        finally:
            pool.shutdown(cancel_futures=True)

    def _run_chunk(self, numbers: np.ndarray) -> Chunk | None:
        if not (count := len(numbers)):
            return None
        padded = np.pad(numbers, (0, self.schedule.chunk - count), "edge")
        started = time.perf_counter()
        results = jax.device_get(self._compiled(self._shared, self._members(padded)))
        seconds = (time.perf_counter() - started) / self.schedule.per_device
        return Chunk(numbers, jax.tree.map(lambda leaf: leaf[:count], results), seconds)


def on_each_device(function: Callable[[Any, Any], Any], width: int) -> Callable[[Any, Any], Any]:
    """The program for one chunk."""

    def on_device(shared: Any, members: Any) -> Any:
        return map_members(functools.partial(function, shared), members, width)

    # `pmap` does the same in one process, but in a cluster would tie all processes together.
    mesh, whole, divided = _mesh(), PartitionSpec(), PartitionSpec("device")
    program = jax.shard_map(
        on_device, mesh=mesh, in_specs=(whole, divided), out_specs=divided, check_vma=False
    )
    return jax.jit(program, in_shardings=(NamedSharding(mesh, whole), NamedSharding(mesh, divided)))


def _mesh() -> Mesh:
    return Mesh(jax.local_devices(), "device")


@functools.lru_cache(maxsize=16)
def _compile(
    function: Callable[[Any, Any], Any], structure: Any, shapes: tuple, width: int, _context: Any
) -> Any:
    program: Any = on_each_device(function, width)
    return program.lower(*jax.tree.unflatten(structure, shapes)).compile()
