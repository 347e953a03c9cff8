"""What a user waits for in a fresh process, compiling included and importing not."""

import os
import subprocess
import sys
import tempfile
import warnings

import jax
import numpy as np

import jaxsparse as js
from benchmarks import datasets
from benchmarks.timing import once

NAMES = ("saheart", "colon", "arcene")
CALLS = {"fit_path": {}, "fit_cv": {}, "fit_rvm": {}, "mccv": {"n_splits": 2, "protocol": "paper"}}


def target(function, name):
    return {"fit_rvm": 2.5, "mccv": 7}.get(function, 4.5 if name == "arcene" else 2)


def _cold(function):
    warnings.filterwarnings("ignore", ".* is at the small end")
    jax.config.update("jax_enable_compilation_cache", False)
    return getattr(js, function)


def first_call(function, name):
    """On all of a data set's rows, with the defaults."""
    fit, (X, y) = _cold(function), datasets.load(name)
    result, seconds = once(lambda: fit(X, y, **CALLS[function]))
    assert np.all(result.converged)
    return seconds


def twelve_shapes():
    """`fit_cv` on data sets from 100 x 300 to 155 x 410."""
    fit, rng, seconds = _cold("fit_cv"), np.random.default_rng(0), 0
    for i in range(12):
        X = rng.normal(size=(100 + 5 * i, 300 + 10 * i))
        y = X[:, :5].sum(axis=1) + rng.logistic(size=len(X)) > 0
        result, own = once(lambda X=X, y=y: fit(X, y))
        assert result.converged
        seconds += own
    return seconds


def demo():
    """The whole command, with an empty cache."""
    command = [sys.executable, "-m", "jaxsparse", "compare"]
    with tempfile.TemporaryDirectory() as cache:
        settings = {
            "env": os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
            "capture_output": True,
        }
        return once(lambda: subprocess.run(command, check=True, **settings).returncode)[1]
