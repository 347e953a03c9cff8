"""The programs that an accelerator would run, as functions that any machine can compile."""

import functools
import inspect

import jax
import numpy as np
from jax.experimental.sparse import BCOO

import jaxsparse as js
from benchmarks import problems
from jaxsparse._inputs.checks import as_key
from jaxsparse._resampling.study.mccv import prepare_study
from jaxsparse._resampling.study.one_split import run_split
from jaxsparse._resampling.study.sizing import size_study
from jaxsparse._runtime.batching import map_members
from tests.accelerator import accelerator_widths

_OF_THE_DRIVER = ("checkpoint", "memory_budget", "progress", "options")


def as_on_accelerator(function, memory):
    """`function`, with the plans that a device of so many bytes gets, wherever it is traced."""

    @functools.wraps(function)
    def planned(*arguments):
        with accelerator_widths(memory):
            return function(*arguments)

    return planned


def prepared_study(X, y, method, n_splits, **options):
    """The data, the method and the splits, as `mccv` prepares them for the paper's protocol."""
    options = {"protocol": "paper", "lambda_min_ratio": 0.01} | options
    call = inspect.signature(js.mccv).bind(X, y, key=as_key(0), methods=[method], n_splits=n_splits)
    call.apply_defaults()
    arguments = {k: v for k, v in call.arguments.items() if k not in _OF_THE_DRIVER}
    study = prepare_study(**arguments | options)
    return study.data.nameless(), study.methods[method], study.splits


def study_call(X, y, method, n_splits, memory):
    """What `mccv` runs on an accelerator with `memory` bytes.

    Returns a function, its arguments, and how many of the `n_splits` that one call covers.
    """
    with accelerator_widths(memory):
        data, method, splits = prepared_study(X, y, method, n_splits)
        method, _, schedule = size_study(data, method, splits, n_splits)
    width = schedule.width
    arguments = (data, method), splits.rows(np.arange(width))
    return as_on_accelerator(_side_by_side, memory), arguments, width


def _side_by_side(shared, rows):
    return map_members(functools.partial(run_split, shared), rows, len(rows.train))


def study_size(X, y, method, n_splits, memory):
    """What the memory policy makes of that study."""
    with accelerator_widths(memory):
        return size_study(*prepared_study(X, y, method, n_splits), n_splits)


def first_splits(arguments, count):
    """A study's arguments, for a narrower batch of the same program."""
    shared, rows = arguments
    return shared, jax.tree.map(lambda field: field[:count], rows)


def fit_call(X, y, name, memory):
    """One of the fitting functions, under `jit` on that accelerator, and its arguments."""
    options = {"recalibrate": False} if name == "fit_rvm" else {"lambda_min_ratio": 0.01}
    fit = functools.partial(getattr(js, name), **options)
    return as_on_accelerator(fit, memory), (np.float32(X), np.float32(y))


def _of_classes():
    X, y = problems.classes(200, 5000, 0.5, 4)
    return functools.partial(js.fit_cv, family="multinomial"), X, np.eye(4)[y]


def _of_survival():
    return functools.partial(js.fit_cv, family="cox"), *problems.survival(200, 5000, 0.5)


def _of_groups():
    fit = functools.partial(js.fit_cv, feature_groups=np.arange(5000) // 5)
    return fit, *problems.classes(200, 5000, 0.5, 2)


def _of_slope():
    return functools.partial(js.fit_path, penalty="slope"), *problems.classes(200, 5000, 0.5, 2)


def _of_sparse():
    X, y = problems.text(20_000, 200_000, 50, 1)
    return functools.partial(js.fit_path, lambda_min_ratio=0.05), BCOO.from_scipy_sparse(X), y


def _of_many():
    X, y = problems.classes(2000, 512, 0.5, 2)
    Y = y[:, None] ^ (np.random.default_rng(0).uniform(size=(2000, 16)) < 0.1)
    return functools.partial(js.fit_many, method="path", lambda_min_ratio=0.01), X, Y


def _of_warm_start():
    X, y = problems.classes(2000, 512, 0.5, 2)
    fit = functools.partial(js.fit_glm, lam=0.01, init=js.fit_glm(X, y, 0.01))
    return fit, X + np.random.default_rng(0).normal(size=X.shape) / 100, y


# Each brings its own data.
MODELS = {
    "multinomial": _of_classes,
    "cox": _of_survival,
    "groups": _of_groups,
    "slope": _of_slope,
    "sparse": _of_sparse,
    "many": _of_many,
    "warm": _of_warm_start,
}


def model_call(name, memory):
    """As `fit_call`, for one of those."""
    fit, *data = MODELS[name]()
    single = jax.tree.map(lambda x: np.float32(x) if isinstance(x, np.ndarray) else x, tuple(data))
    return as_on_accelerator(fit, memory), single
