"""The benchmarks' data, from the folder that JAXSPARSE_DATA names."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from jaxsparse._core.checks import as_key
from jaxsparse.glm.options import prepare
from jaxsparse.selection.splits import draw_splits, plan_strata
from tests.problems import standardise

RESULTS = Path(__file__).parent / "results"
NAMES = ("saheart", "arcene", "madelon", "gisette_like")


def locate(name):
    """The path of `NAME.npz`, or None. A script `NAME.py` in its place is run to write it."""
    folder = Path(os.environ.get("JAXSPARSE_DATA", "data"))
    given, script, built = folder / f"{name}.npz", folder / f"{name}.py", RESULTS / f"{name}.npz"
    if given.exists():
        return given
    if script.exists() and not built.exists():
        RESULTS.mkdir(exist_ok=True)
        subprocess.run([sys.executable, script, built], check=True)
    return built if built.exists() else None


def available(names):
    """Those of `names` that can be loaded. Says which cannot, and exits if none can."""
    found = [name for name in names if locate(name)]
    for name in names:
        if name not in found:
            print(f"Skipping {name}: {name}.npz is not in the folder that JAXSPARSE_DATA names.")
    return found or sys.exit(1)


def load(name):
    with np.load(locate(name)) as archive:
        return archive["X"], archive["y"]


def splits(X, y, n_splits):
    """The splits that `mccv` draws with its defaults."""
    strata = plan_strata(prepare(X, y)[0], 0.7, balance=True)
    return draw_splits(as_key(0), strata, len(y), n_splits)


def training_sample(name):
    """The first split's training rows: a balanced 70% sample."""
    X, y = load(name)
    rows = splits(X, y, 1).train[0]
    return X[rows], y[rows]


def grid(X, y, ratio):
    """The automatic grid, for peers to be given."""
    lambda_max = np.abs((y - y.mean()) @ standardise(X)).max() / len(y)
    return lambda_max * np.geomspace(1, ratio, 100)
