"""Clocks, fresh processes, the journal of results, and Markdown tables."""

import json
import multiprocessing
import os
import platform
import resource
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import joblib
import numpy as np

RESULTS = Path(__file__).parent / "results"
CORES = joblib.cpu_count()


def without_caches():
    """This environment, less any setting of a compilation cache."""
    return {k: v for k, v in os.environ.items() if not (k.startswith("JAX") and "CACHE" in k)}


def fresh(function, *arguments, timeout=None):
    """`function(*arguments)`, in a process of its own, so that it inherits no compiled program."""
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_reply, args=(writer, function, arguments))
    process.start()
    writer.close()
    try:
        if not reader.poll(timeout):
            raise TimeoutError
        failed, value = reader.recv()
        process.join(5)
    finally:
        process.kill()
        process.join()
    if failed:
        raise value
    return value


def _reply(pipe, function, arguments):
    warnings.filterwarnings("ignore", ".* is at the small end")
    try:
        reply = False, function(*arguments)
    except Exception as error:
        error.add_note(traceback.format_exc())
        reply = True, error
    sys.stdout.flush()
    pipe.send(reply)


def compile_everything():
    """Turn this process's compilation cache off, before its first fit."""
    os.environ["JAXSPARSE_CACHE"] = "0"
    jax.config.update("jax_enable_compilation_cache", False)


def once(call):
    """A call's result, and its seconds."""
    started = time.perf_counter()
    result = jax.block_until_ready(call())
    return result, time.perf_counter() - started


def timed(call, budget=0.7):
    """The last result, and the median seconds of the calls after the first."""
    once(call)
    warm = []
    while sum(warm) < budget:
        result, seconds = once(call)
        warm.append(seconds)
    return result, float(np.median(warm))


def peak_gib():
    """The most memory that this process, or its accelerator, has held."""
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"] / 2**30
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30


def machine():
    device, info = jax.local_devices()[0], Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    host = f"{next(names, platform.processor())}, {CORES} cores"
    return f"{host if device.platform == 'cpu' else device.device_kind}; JAX {jax.__version__}"


class Journal:
    """Results by name, each written as it comes, so that a run can resume."""

    def __init__(self, path, resumes=False):
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        text = path.read_text() if resumes and path.exists() else ""
        path.write_text(text[: text.rfind("\n") + 1])  # a last line may have been cut short
        self._kept = self.read()

    def read(self):
        """With what other processes have written."""
        return dict(map(json.loads, self.path.read_text().split("\n")[:-1]))

    def write(self, name, value):
        with self.path.open("a") as file:
            file.write(json.dumps([name, value], default=lambda number: number.item()) + "\n")
        self._kept[name] = value

    def of(self, name, measure):
        if name not in self._kept:
            self.write(name, measure())
        return self._kept[name]


class Draws(NamedTuple):
    """Monte Carlo draws."""

    journal: Journal
    count: int

    def of(self, name, measure):
        """A row for each number that `measure(seed)` returns, and a column for each seed."""

        def draw(seed):
            return self.journal.of(f"{name}, {seed}", lambda: list(map(float, measure(seed))))

        return np.transpose(list(map(draw, range(self.count))))


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def table(header, rows=()):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def table_of(rows):
    """Of mappings from a column to its cell."""
    header = list(dict.fromkeys(column for row in rows for column in row))
    return table(header, [[row.get(column, "") for column in header] for row in rows])


def _cell(value):
    if isinstance(value, bool):
        return "yes" if value else "**no**"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def any_failed(rows):
    """A cell that is False is a check that failed."""
    return any(cell is False for row in rows for cell in row.values())
