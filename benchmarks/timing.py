"""Clocks, memory, and fresh processes, so that no measurement inherits another's caches."""

import multiprocessing
import platform
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import joblib
import numpy as np

CORES = joblib.cpu_count()


def fresh(function, *arguments):
    """`function(*arguments)`, in a process of its own."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def once(call):
    """A call's result, and its seconds."""
    started = time.perf_counter()
    result = jax.block_until_ready(call())
    return result, time.perf_counter() - started


def timed(call, budget=2.0):
    """A call's result, its median warm seconds, and what its first call took beyond those."""
    result, first = once(call)
    warm = []
    while sum(warm) < budget:
        warm.append(once(call)[1])
    seconds = float(np.median(warm))
    return result, {"seconds": seconds, "compile": max(first - seconds, 0)}


def peak_gib():
    """The most memory that this process, or its accelerator, has held."""
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"] / 2**30
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30


def machine():
    """The hardware, and its float32 matrix-product rate on all cores."""
    matrix = jnp.ones((2048, 2048), jnp.float32)
    product = jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    rate = 2 * len(matrix) ** 3 / timed(lambda: product(matrix))[1]["seconds"]
    device = jax.local_devices()[0]
    name = device.device_kind if device.platform != "cpu" else f"{_processor()}, {CORES} cores"
    return {"name": name, "jax": jax.__version__, "flops_per_second": rate}


def _processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
