"""`mccv`: the Monte Carlo comparison of Zanon, Zambonin, Susto and McLoone (2020), Algorithm 1."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxsparse._core.checks import (
    as_choice,
    as_count,
    as_flag,
    as_key,
    as_names,
    as_scalar,
    as_vector,
    require_finite,
    require_memory,
)
from jaxsparse._core.data import Data
from jaxsparse._core.devices import Job, Schedule, plan
from jaxsparse._core.naming import nameless
from jaxsparse._core.status import is_traced, warn_of_problems
from jaxsparse.glm.grid import prepare_grid
from jaxsparse.glm.options import prepare
from jaxsparse.rvm import solve as rvm
from jaxsparse.selection.cv import check_metric
from jaxsparse.selection.folds import require_whole_classes
from jaxsparse.selection.methods import RVM, Lasso, Method, run_split
from jaxsparse.selection.splits import Splits, Stratum, draw_splits, plan_strata
from jaxsparse.selection.study import MethodResult, Study


def mccv(
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    methods: Sequence[str] = ("lasso", "rvm"),
    n_splits: int = 1000,
    n_samples: int | None = None,
    train_fraction: float = 0.7,
    n_folds: int = 10,
    n_repeats: int = 10,
    family: str = "binomial",
    balance: bool | None = None,
    metric: str | None = None,
    true_coef: Any = None,
    feature_names: Sequence[str] | None = None,
    lambdas: Any = None,
    n_lambdas: int = 100,
    lambda_min_ratio: Any = None,
    rvm_max_features: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Study:
    """Compare the lasso and the RVM over many random splits into training and test rows.

    In each split the lasso cross-validates `n_repeats` times and is fitted at the median of the
    chosen lambdas, and the RVM is fitted once. Test rows influence nothing that is fitted.
    This is a host-side driver that uses every core or device, so it cannot be traced.

    Args:
        X: (n, p) features.
        y: (n,) outcomes, of two classes.
        key: A JAX key or an integer seed. Split number i depends only on it and on i.
        methods: "lasso", "rvm" or both.
        n_splits: The number of splits.
        n_samples: The rows that each split draws, for training and testing together; by default
            as many as there are. Balanced classes get `n_samples // 2` each.
        train_fraction: The share of each class to train on.
        n_folds: The folds of each cross-validation.
        n_repeats: The cross-validations in each split.
        family: "binomial".
        balance: Whether each split undersamples the larger class; by default it does.
        metric: What chooses lambda, as in `fit_cv`: "mce" if balanced, else "deviance".
        true_coef: (p,) known coefficients, for measuring how well each method finds them.
        feature_names: (p,) names for the summary.
        lambdas: As in `fit_path`. By default each split has its own grid.
        n_lambdas: As in `fit_path`.
        lambda_min_ratio: As in `fit_path`.
        rvm_max_features: The `max_features` of `fit_rvm`.
        progress: Whether to show a progress bar; by default only on a terminal.
        **options: The other options of `fit_path`, except `max_features`. `sample_weight` and
            `offset` apply to both methods and to the scores. `fit_intercept`, `positive_class`,
            `tol` and `max_steps` apply to both methods, and the rest to the lasso.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 20))
        >>> y = 3 * X[:, 3] + rng.logistic(size=100) > 0
        >>> study = js.mccv(X, y, methods=["rvm"], n_splits=8)
        >>> float(study["rvm"].selection_frequency[3])
        1.0
    """
    if is_traced(X, y, key, options):
        raise ValueError("mccv drives the devices from the host, so call it outside jit and vmap")
    if "max_features" in options:
        raise ValueError("mccv takes no max_features; for the RVM's, pass rvm_max_features")
    data, checked = prepare(X, y, family=as_choice("family", family, ["binomial"]), **options)
    n, p = data.X.shape
    balance = balance is None or as_flag("balance", balance)
    metric = metric if metric is not None else "mce" if balance else "deviance"
    require_whole_classes(data, "to be split by class")
    check_metric(metric, data)
    fraction = as_scalar(
        "train_fraction", train_fraction, np.dtype(float), lambda f: 0 < f < 1, "between 0 and 1"
    )
    n_samples = None if n_samples is None else as_count("n_samples", n_samples, 1)
    strata = plan_strata(data, float(fraction), balance, n_samples)

    grid = prepare_grid(lambdas, n_lambdas, lambda_min_ratio, data.X.dtype)
    if grid.lambdas is not None:
        grid = dataclasses.replace(grid, lambdas=-np.sort(-grid.lambdas))
    n_folds, n_repeats = as_count("n_folds", n_folds, 2), as_count("n_repeats", n_repeats, 1)
    rvm_rule = options.get("tol", rvm.TOL), options.get("max_steps", rvm.MAX_STEPS)
    available: dict[str, Method] = {
        "lasso": Lasso(checked, grid, n_folds, n_repeats, metric),
        "rvm": RVM(rvm.Options.checked(data, *rvm_rule, checked.fit_intercept, rvm_max_features)),
    }
    names = _method_names(methods, available)
    chosen = {name: available[name] for name in names}
    if "lasso" in names:
        _require_rows_for_folds(strata, n_folds, metric)
    truth, labels = (
        _true_coef(true_coef, p),
        as_names(feature_names, p) or data.schema.feature_names,
    )

    n_splits = as_count("n_splits", n_splits, 1)
    result_bytes = n_splits * (2 * n + len(names) * (n + p) * data.X.itemsize)
    require_memory(result_bytes, "lower n_splits", on_host=True)
    splits = draw_splits(as_key(key), strata, n, n_splits)
    started = time.perf_counter()
    jobs = {
        name: Job(run_split, (nameless(data), method), splits.rows, schedule(data, method, splits))
        for name, method in chosen.items()
    }
    compile_seconds = time.perf_counter() - started
    results = tuple(
        _run(name, job, n_splits, data.origin, truth, progress) for name, job in jobs.items()
    )
    assert data.labels is not None
    study = Study(
        train=splits.train,
        test=splits.test,
        compile_seconds=compile_seconds,
        _results=results,
        _y=data.y,
        _weight=data.weight,
        _labels=data.labels,
        methods=names,
        balanced=balance,
        feature_names=labels,
    )
    warn_of_problems(study)
    return study


def _method_names(methods: Sequence[str], available: dict[str, Method]) -> tuple[str, ...]:
    listed = [methods] if isinstance(methods, str) else list(methods)
    if not listed:
        raise ValueError(f"methods is empty; the valid ones are {list(available)}")
    return tuple(dict.fromkeys(as_choice("method", name, available) for name in listed))


def _require_rows_for_folds(strata: list[Stratum], n_folds: int, metric: str) -> None:
    n_train = sum(stratum.n_train for stratum in strata)
    if n_train < n_folds:
        raise ValueError(f"n_folds is {n_folds}, but each split has only {n_train} training rows")
    if metric == "auc" and n_train == n_folds:
        raise ValueError("metric 'auc' is undefined on folds of one row; lower n_folds")


def _true_coef(true_coef: Any, p: int) -> np.ndarray | None:
    if true_coef is None:
        return None
    true_coef = as_vector("true_coef", true_coef, p, "column")
    require_finite("true_coef", true_coef)
    return true_coef.astype(float)


def schedule(data: Data, method: Method, splits: Splits) -> Schedule:
    """How a method's splits are spread over the devices."""
    (n, p), n_train = data.X.shape, int(splits.train[0].sum())
    split_bytes = (n + 2 * n_train) * p * data.X.itemsize + method.fit_bytes(n_train, p)
    return plan(len(splits.train), split_bytes, "use fewer rows or columns of X")


def _run(
    name: str,
    job: Job,
    n_splits: int,
    origin: np.ndarray,
    true_coef: np.ndarray | None,
    progress: bool | None,
) -> MethodResult:
    arrays: dict[str, np.ndarray] = {}
    split_seconds = np.empty(n_splits)
    started = time.perf_counter()
    hidden = None if progress is None else not progress
    with tqdm(desc=name, total=n_splits, unit="split", disable=hidden) as bar:
        for numbers, chunk, seconds in job.run(n_splits):
            arrays = arrays or jax.tree.map(
                lambda x: np.empty((n_splits, *x.shape[1:]), x.dtype), chunk
            )
            for field, values in chunk.items():
                arrays[field][numbers] = values
            split_seconds[numbers] = seconds
            bar.update(numbers.stop - numbers.start)
    # In float64, so that the intercept and `coef` reproduce the scores even on Unix times.
    far = np.flatnonzero(origin[0])
    arrays["intercept"] = arrays["intercept"] - arrays["coef"][:, far] @ origin[:, far].sum(
        0, float
    )
    return MethodResult(
        **arrays,
        split_seconds=split_seconds,
        seconds=time.perf_counter() - started,
        _true_coef=true_coef,
    )
