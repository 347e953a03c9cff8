"""How many problems run side by side: the one memory policy."""

import functools
from typing import Any

import joblib
import numpy as np

from jaxsparse._inputs.checks import as_scalar
from jaxsparse._inputs.memory import Memory, device_memory, local_devices, platform
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.tracing import is_traced

# For an accelerator that does not say how much memory it has.
_ASSUMED_MEMORY = 16 * 2**30
# JAX has set an accelerator's memory aside for this process. The host's is shared.
_ACCELERATOR_SHARE, _HOST_SHARE = 0.85, 0.5
# Fits that are mapped over one X hold this share of it each; or in all, so many copies, or bytes.
_PROBING_SHARE, _PROBING_COPIES, _PROBING_FLOOR = 1 / 16, 24, 2**24
UNLIMITED = 2**62  # a budget of all that is free


cores = functools.cache(joblib.cpu_count)


def batches_are_wide() -> bool:
    """A batched loop waits for its slowest member: a loss on a CPU, and the point of a GPU."""
    return platform() != "cpu"


def as_budget(memory_budget: Any) -> int | None:
    """The user's, in whole bytes."""
    if memory_budget is None:
        return None
    if isinstance(memory_budget, str) or is_traced(memory_budget):
        raise ValueError(
            f"memory_budget is {memory_budget!r}, but must be a constant in bytes, as in 8 * 2**30"
        )
    rule = "a positive number of bytes"
    budget = as_scalar("memory_budget", memory_budget, np.dtype(float), lambda b: b > 0, rule)
    return int(min(budget, UNLIMITED))


def require_budget(noun: str, needed: int, budget: int | None) -> None:
    """Refuse a budget that even the least work would break."""
    if budget is not None and needed > budget:
        raise ValueError(
            f"one {noun} needs about {needed:,} bytes of memory, but {spelled('memory_budget')} is "
            f"{budget:,} bytes; raise it, or use fewer rows or columns of X"
        )


def room(budget: int | None = None) -> int:
    """The bytes that a call may hold: its budget or a share of the device's, if so much is free.

    Rounding depends on a batch's width, so what happens to be free counts only when it must.
    """
    stated = device_memory()
    memory = stated or Memory(_ASSUMED_MEMORY, _ASSUMED_MEMORY)
    if budget is None:
        budget = int(memory.total * (_ACCELERATOR_SHARE if batches_are_wide() else _HOST_SHARE))
    elif stated is None:
        return budget  # the user knows what the allocator does not say
    return min(budget, memory.free)


def probing_budget(n_members: int, matrix_bytes: int) -> int:
    """For a user's `vmap` over outcomes or weights, inside a program that needs memory too."""
    copies = max(_PROBING_SHARE * n_members, _PROBING_COPIES)
    return min(room(), max(_PROBING_FLOOR, int(copies * matrix_bytes)))


def batch_width(n_members: int, member_bytes: int, budget: int | None = None) -> int:
    """How many of `n_members` solves to vmap at once, in batches that are all alike."""
    if not batches_are_wide():
        return 1
    return even_width(n_members, room(budget) // member_bytes)


def even_width(count: int, most: int) -> int:
    """The width of the fewest equal batches, none wider than `most`, that hold `count` members."""
    n_batches = -(-count // max(1, most))
    return -(-count // n_batches)


def group_size(count: int, most: int, *, take_turns: bool = False) -> int:
    """The members in each of some equal groups, of which every core or device gets as many.

    Members that would only `take_turns` stay single where a driver runs them side by side.
    """
    if batches_are_wide() and take_turns:
        return 1
    workers = len(local_devices()) if batches_are_wide() else cores()
    n_groups = workers * -(-count // (workers * most))
    return -(-count // n_groups)


def thread_count(n_members: int, member_bytes: int, budget: int | None = None) -> int:
    """How many of them to call at once. A small loop runs on one core, so each core gets one."""
    if batches_are_wide() or n_members == 1:
        return 1
    return max(1, min(n_members, cores(), room(budget) // member_bytes))
