"""The benchmarks' data, by the names that `load_dataset` takes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import jaxsparse as js
from benchmarks.digits import gisette_synthetic
from jaxsparse._datasets.files import read_npz
from jaxsparse._families.reading import read_rows
from jaxsparse._inputs.checks import as_key
from jaxsparse._resampling.study.splits import draw_splits, plan_strata
from tests.problems import standardise

RESULTS = Path(__file__).parent / "results"
NAMES = ("saheart", "arcene", "madelon", "gisette_like")


def load(name):
    """A named set. If JAXSPARSE_DATA has a script `NAME.py` in its place, that writes it."""
    if name == "gisette_synthetic":
        return gisette_synthetic()
    script = Path(os.environ.get("JAXSPARSE_DATA", "data")) / f"{name}.py"
    if not script.exists() or script.with_suffix(".npz").exists():
        return js.load_dataset(name)
    if not (built := RESULTS / f"{name}.npz").exists():
        RESULTS.mkdir(exist_ok=True)
        subprocess.run([sys.executable, script, built], check=True)
    return read_npz(built)


def can_load(name):
    """Whether the set is at hand, or can be downloaded. Says why not."""
    try:
        load(name)
    except (OSError, ValueError) as error:
        print(f"Skipping {name}: {error}")
        return False
    return True


def available(names):
    """Those of `names` that can be loaded. Exits if none can."""
    return list(filter(can_load, names)) or sys.exit(1)


def splits(X, y, n_splits):
    """The splits that `mccv` draws under the paper's protocol."""
    strata = plan_strata(read_rows(X, y)[0], 0.7, balance=True)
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
