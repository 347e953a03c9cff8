"""One function for a chunk of members: `vmap` on a device, and `shard_map` across devices."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsparse._inputs.checks import require_memory
from jaxsparse._inputs.memory import local_devices, platform
from jaxsparse._runtime.batching import map_members
from jaxsparse._runtime.compiling import compiler_options
from jaxsparse._runtime.policy import (
    batch_width,
    batches_are_wide,
    cores,
    even_width,
    require_budget,
    room,
    thread_count,
)

# On the CPU, a chunk of small members holds about this much in all, to spread the cost of a call.
_CPU_CHUNK_BYTES = 2**22
_LONGEST_CPU_CHUNK = 16


class Schedule(NamedTuple):
    """How members are spread over this process's devices, and over time."""

    n_devices: int
    per_device: int  # members in one call
    width: int  # of them, vmapped at once
    n_threads: int  # calls in flight
    room: int  # the bytes that a device's calls may hold
    unserved: int = 0  # a device's members, if only the estimate keeps them from running at once

    @property
    def chunk(self) -> int:
        """Members in one call, over all devices."""
        return self.n_devices * self.per_device

    @property
    def at_once(self) -> int:
        """Members that are running on one device."""
        return self.width * self.n_threads

    def resized(self, most: int) -> "Schedule":
        """For the compiler's word that so many members fit at once. Another size is another
        program, so a batch grows only if it can double."""
        if self.unserved and (wider := even_width(self.unserved, most)) >= 2 * self.width:
            return self._replace(per_device=wider, width=wider, unserved=0)
        if max(most, 1) >= self.at_once:
            return self
        if self.width == 1:
            return self._replace(n_threads=max(1, most))
        width = even_width(self.width, most)
        return self._replace(per_device=width, width=width, unserved=0)


class Chunk(NamedTuple):
    """Some members' results, each with a leading axis as long as `numbers`."""

    numbers: np.ndarray
    results: Any
    seconds: float  # that one device spent on each


def first_schedule(
    n_members: int, member_bytes: int, budget: int | None = None, width: int = 0
) -> Schedule:
    """From an estimate, which also refuses members too large to run even alone.

    Args:
        n_members: Over all processes.
        member_bytes: About what one holds while it runs.
        budget: The bytes to use on each accelerator, or on the CPU; by default, the policy's.
        width: The width to keep if it fits, because rounding depends on it.
    """
    n_devices = len(local_devices())
    # CPU devices share their memory.
    needed = member_bytes * (n_devices if platform() == "cpu" else 1)
    require_memory(needed, "use fewer rows or columns of X")
    require_budget("split", needed, budget)
    if batches_are_wide():
        if 0 < width * needed <= room(budget):
            return Schedule(n_devices, width, width, 1, room(budget))
        count = -(-n_members // (n_devices * jax.process_count()))
        width = batch_width(count, needed, budget)
        return Schedule(n_devices, width, width, 1, room(budget), count * (width < count))
    per_device = min(max(1, _CPU_CHUNK_BYTES // member_bytes), _LONGEST_CPU_CHUNK)
    n_threads = thread_count(-(-cores() // n_devices), needed, budget)
    return Schedule(n_devices, per_device, 1, n_threads, room(budget) * member_bytes // needed)


class Program:
    """`function(shared, member)`, compiled in the background for a schedule.

    `members` maps an array of member numbers to their inputs, which have that leading axis.
    `function` must be hashable. `reuse` is False where it may trace differently next time.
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
        self.schedule, self._members, self._mesh = schedule, members, _mesh()
        leaves, structure = jax.tree.flatten((shared, members(np.zeros(schedule.chunk, int))))
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        context = (self._mesh, batches_are_wide(), jax.dtypes.canonicalize_dtype(float))
        compile_program = _compile if reuse else _compile.__wrapped__
        with jax.set_mesh(None):  # the user's mesh is for the user's programs
            self.shared = jax.device_put(shared, NamedSharding(self._mesh, PartitionSpec()))
            self._compiled = compile_program(function, structure, shapes, schedule.width, context)

    def members_that_fit(self) -> int:
        """In the schedule's room, by the compiler's own figure. It waits for the compiler."""
        if self._compiled.exception():
            _compile.cache_clear()
        held = self._compiled.result().memory_analysis().temp_size_in_bytes
        return self.schedule.room * self.schedule.width // max(held, 1)

    def run(self, numbers: np.ndarray) -> Chunk:
        """These members' results, in as many calls as they take."""
        size, parts, started = self.schedule.chunk, [], time.perf_counter()
        for start in range(0, len(numbers), size):
            own = numbers[start : start + size]
            parts.append(self._call(np.pad(own, (0, size - len(own)), "edge")))
        results = jax.tree.map(lambda *own: np.concatenate(own)[: len(numbers)], *parts)
        seconds = (time.perf_counter() - started) / (len(parts) * self.schedule.per_device)
        return Chunk(numbers, results, seconds)

    def _call(self, numbers: np.ndarray) -> Any:
        return jax.device_get(self._compiled.result()(self.shared, self._members(numbers)))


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
    return Mesh(local_devices(), "device")


@functools.lru_cache(maxsize=16)
def _compile(
    function: Callable[[Any, Any], Any], structure: Any, shapes: tuple, width: int, _context: Any
) -> Future:
    program: Any = on_each_device(function, width)
    lowered = program.lower(*jax.tree.unflatten(structure, shapes))
    # Compiling needs no Python, so it goes on while the next program is traced.
    pool = ThreadPoolExecutor(1)
    compiled = pool.submit(lowered.compile, compiler_options())
    pool.shutdown(wait=False)
    return compiled
