"""Time and memory on large files, long studies and large matrices. Run it as `make bench-scale`."""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import jaxsparse as js
from benchmarks import markdown
from benchmarks.timing import fresh, once, peak_gib
from jaxsparse._families.reading import read_rows
from jaxsparse.cli.readers.spreadsheets import Dialect
from jaxsparse.cli.readers.tables import features_and_outcome, read_table


def write_csv(path, n, p):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=(n, p)), rng.integers(0, 2, n)]
    header = ",".join([*(f"gene{j}" for j in range(p)), "y"])
    np.savetxt(path, rows, "%.6g", ",", header=header, comments="")


def load(path):
    """From the file to the arrays that a solver gets."""
    _, seconds = once(
        lambda: read_rows(*features_and_outcome(read_table(path, Dialect()), "y", (), ()))
    )
    return seconds, peak_gib()


def load_with_pandas(path):
    return once(lambda: pd.read_csv(path).to_numpy())[1], peak_gib()


def files():
    for shape in ((100_000, 200), (200, 50_000)):
        with tempfile.TemporaryDirectory() as folder:
            fresh(write_csv, path := Path(folder, "table.csv"), *shape)
            (seconds, gib), (theirs, their_gib) = fresh(load, path), fresh(load_with_pandas, path)
        yield (
            "Loading a {:,} x {:,} CSV".format(*shape),
            f"{seconds:.1f} s, {gib:.2f} GiB",
            f"`read_csv` alone: {theirs:.1f} s, {their_gib:.2f} GiB",
            "10 s, 1.5 GiB",
            seconds < 10 and gib < 1.5,
        )


def long_study(n_splits):
    warnings.simplefilter("ignore", js.ConvergenceWarning)
    study = js.mccv(*js.load_dataset("saheart"), protocol="paper", n_splits=n_splits)
    return sum(study[method].seconds for method in study), peak_gib()


def studies():
    (_, short), (seconds, long) = fresh(long_study, 1000), fresh(long_study, 10_000)
    measured = f"{seconds:.0f} s, {long:.2f} GiB"
    yield (
        "10,000 splits of saheart",
        measured,
        f"1000 splits: {short:.2f} GiB",
        "flat",
        long < 1.1 * short,
    )


def large_path(n, p):
    """The most memory that `fit_path` adds, compiling included, less that of its result."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p), np.float32)
    y = X[:, :10].sum(axis=1) + rng.logistic(size=n) > 0
    before = psutil.Process().memory_info().rss
    path, seconds = once(lambda: js.fit_path(X, y))
    added = peak_gib() * 2**30 - before - path.coef.nbytes
    return seconds, added / X.nbytes, bool(path.converged.all())


def paths():
    for shape in ((200, 1_000_000), (1_000_000, 200)):
        seconds, copies, converged = fresh(large_path, *shape)
        measured = f"{seconds:.0f} s, {copies:.1f} times X"
        yield (
            "`fit_path` on {:,} x {:,}".format(*shape),
            measured,
            "",
            "4 times X",
            converged and copies <= 4,
        )


PARTS = {part.__name__: part for part in (files, studies, paths)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parts = parser.parse_args().only
    print(markdown.table(("Measurement", "jaxsparse", "Beside it", "Target")))
    for part in parts:
        for *cells, target, met in PARTS[part]():
            print(markdown.row([*cells, f"{target}: {'met' if met else '**missed**'}"]), flush=True)
