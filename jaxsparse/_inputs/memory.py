"""Which device a call runs on, and how much memory it and the host have."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import psutil

_OWN_GROUPS, _ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller's name, which is empty in version 2: the files of a control group's limit and
# use, and the prefix of the statistics for the cache that the kernel gives back before it kills.
_ACCOUNTS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_CACHES = ("active_file", "inactive_file")


class Memory(NamedTuple):
    """In bytes."""

    total: int
    free: int


def local_devices() -> list[Any]:
    """This process's devices, or those of them that `jax.default_device` names."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def platform() -> str:
    """Of those devices."""
    return local_devices()[0].platform


def device_memory() -> Memory | None:
    """Of the first of them. None where the allocator states no limit, or one of 0."""
    if platform() == "cpu":
        return host_memory()
    statistics = local_devices()[0].memory_stats() or {}
    limit = statistics.get("bytes_limit")
    return Memory(limit, limit - statistics["bytes_in_use"]) if limit else None


def host_memory() -> Memory:
    """The machine's, within the limits that a container or a scheduler sets."""
    machine = psutil.virtual_memory()
    limits = [Memory(machine.total, machine.available), *_control_groups()]
    return Memory(*map(min, zip(*limits, strict=True)))


def _control_groups() -> Iterator[Memory]:
    """Linux applies the limit of the process's own group, and of each group above it."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controller, own = line.split(":", 2)
        if controller not in _ACCOUNTS:
            continue
        *files, prefix = _ACCOUNTS[controller]
        for group in (path := Path(own.lstrip("/")), *path.parents):
            folder = _ALL_GROUPS / controller / group
            # A container sees only some of the groups, and "max" is no limit.
            with contextlib.suppress(OSError, ValueError):
                limit, used = (int((folder / name).read_text()) for name in files)
                statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cache = sum(int(statistics.get(prefix + kind, 0)) for kind in _CACHES)
                yield Memory(limit, max(limit - used + cache, 0))
