"""Run one function over many members: `vmap` on a device, `pmap` across devices, in chunks."""

import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import joblib
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import threadpool_limits

from jaxsparse._core.batching import batches_are_wide, map_members
from jaxsparse._core.checks import free_memory, require_memory

# On the CPU, a chunk of small members holds about this much in all, to spread the cost of a call.
_CPU_CHUNK_BYTES = 2**22
_LONGEST_CPU_CHUNK = 16


class Schedule(NamedTuple):
    """How members are spread over devices and time."""

    n_devices: int
    per_device: int  # members in one call
    width: int  # of them, vmapped at once
    n_threads: int  # calls in flight

    @property
    def chunk(self) -> int:
        """Members in one call, over all devices."""
        return self.n_devices * self.per_device


def plan(n_members: int, member_bytes: int, remedy: str) -> Schedule:
    """Size the chunks to memory, and refuse members too large to run even alone."""
    n_devices = jax.local_device_count()
    # CPU devices share their memory.
    sharing = n_devices if jax.default_backend() == "cpu" else 1
    require_memory(sharing * member_bytes, remedy)
    room = max(1, free_memory() // (2 * sharing * member_bytes))
    if batches_are_wide():
        share = -(-n_members // n_devices)
        width = -(-share // -(-share // room))
        return Schedule(n_devices, width, width, 1)
    # A small loop runs on one core, so each core gets a call of its own.
    n_threads = min(room, -(-joblib.cpu_count() // n_devices))
    per_device = min(max(1, _CPU_CHUNK_BYTES // member_bytes), _LONGEST_CPU_CHUNK)
    return Schedule(n_devices, per_device, 1, n_threads)


class Job:
    """`function(shared, member)`, compiled for a schedule. `function` must be hashable.

    `members` maps an array of member numbers to their inputs, with that array's leading axes.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        shared: Any,
        members: Callable[[np.ndarray], Any],
        schedule: Schedule,
    ) -> None:
        self._members, self._schedule = members, schedule
        everywhere = NamedSharding(Mesh(jax.local_devices(), "device"), PartitionSpec())
        self._shared = jax.device_put(shared, everywhere)
        leaves, structure = jax.tree.flatten((shared, self._inputs(np.zeros(schedule.chunk, int))))
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        context = (batches_are_wide(), jax.dtypes.canonicalize_dtype(float))
        self._compiled = _compile(function, structure, shapes, schedule.width, context)

    def run(self, n_members: int) -> Iterator[tuple[slice, Any, float]]:
        """Each chunk's members, their results, and a device's seconds per member, in order."""
        starts = range(0, n_members, self._schedule.chunk)
        pool = ThreadPoolExecutor(self._schedule.n_threads)
        try:
            # LAPACK's own threads would fight ours for the same cores.
            with threadpool_limits(1, user_api="blas"):
                yield from pool.map(functools.partial(self._run_chunk, n_members), starts)
        finally:
            pool.shutdown(cancel_futures=True)

    def _inputs(self, numbers: np.ndarray) -> Any:
        return self._members(numbers.reshape(self._schedule.n_devices, -1))

    def _run_chunk(self, n_members: int, start: int) -> tuple[slice, Any, float]:
        count = min(self._schedule.chunk, n_members - start)
        numbers = start + np.arange(self._schedule.chunk).clip(max=count - 1)
        started = time.perf_counter()
        results = jax.device_get(self._compiled(self._shared, self._inputs(numbers)))
        seconds = (time.perf_counter() - started) / self._schedule.per_device
        flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)
        return slice(start, start + count), flat, seconds


def on_each_device(function: Callable[[Any, Any], Any], width: int) -> Callable[[Any, Any], Any]:
    """The program for one chunk."""

    def on_device(shared: Any, members: Any) -> Any:
        return map_members(functools.partial(function, shared), members, width)

    return jax.pmap(on_device, "device", in_axes=(None, 0))


@functools.lru_cache(maxsize=16)
def _compile(
    function: Callable[[Any, Any], Any], structure: Any, shapes: tuple, width: int, _context: Any
) -> Any:
    program: Any = on_each_device(function, width)
    return program.lower(*jax.tree.unflatten(structure, shapes)).compile()
