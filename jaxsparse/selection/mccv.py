"""`mccv`: the Monte Carlo comparison of Zanon, Zambonin, Susto and McLoone (2020), Algorithm 1."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxsparse._core import cluster
from jaxsparse._core.checks import (
    as_count,
    as_flag,
    as_key,
    as_names,
    as_scalar,
    require_finite,
    require_memory,
)
from jaxsparse._core.data import Data
from jaxsparse._core.status import is_traced, warn_of_problems
from jaxsparse.glm.options import prepare
from jaxsparse.selection import fingerprint
from jaxsparse.selection.catalogue import Context, choose_methods
from jaxsparse.selection.checkpoint import Checkpoint
from jaxsparse.selection.folds import require_whole_classes, with_row_groups
from jaxsparse.selection.running import run_methods
from jaxsparse.selection.splits import (
    Splits,
    draw_grouped_splits,
    draw_splits,
    given_splits,
    plan_strata,
)
from jaxsparse.selection.study import Study


def mccv(
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    methods: Sequence[str] | Mapping[str, Any] = ("lasso", "rvm"),
    n_splits: int = 1000,
    n_samples: int | None = None,
    train_fraction: float = 0.7,
    n_folds: int = 10,
    n_repeats: int = 10,
    family: str = "binomial",
    balance: bool | None = None,
    metric: str | None = None,
    keep: Any = None,
    row_groups: Any = None,
    splits: tuple[Any, Any] | None = None,
    true_coef: Any = None,
    feature_names: Sequence[str] | None = None,
    lambdas: Any = None,
    n_lambdas: int = 100,
    lambda_min_ratio: Any = None,
    rvm_max_features: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    memory_budget: float | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Study:
    """Compare methods over many random splits into training and test rows.

    In each split a penalised method cross-validates `n_repeats` times and is fitted at the median
    of the chosen lambdas; the others are fitted once. Test rows influence nothing that is fitted.
    This is a host-side driver that uses every core or device, of every process in a JAX cluster,
    so it cannot be traced.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        key: A JAX key or an integer seed. Split number i depends only on it and on i.
        methods: Any of "lasso", "elastic_net", "ridge", "relaxed", "adaptive", "scad", "mcp",
            "forward" and "rvm". Or a mapping from names of your own to such a name, to a pair like
            `("mcp", {"gamma": 2.0})`, or to a JAX function of `(X, y)` that returns a fit or
            `(coef, intercept)`. The function also gets those of `key`, `sample_weight`, `offset`
            and `keep` that it names.
        n_splits: The number of splits, unless `splits` gives them.
        n_samples: The rows that each split draws, for training and testing together; by default
            as many as there are. Balanced classes get `n_samples // 2` each.
        train_fraction: The share of each class, or of each kind of row group, to train on.
        n_folds: The folds of each cross-validation.
        n_repeats: The cross-validations in each split.
        family: "binomial", "gaussian" or "poisson".
        balance: Whether each split undersamples the larger class; by default drawn splits do.
        metric: What chooses lambda, as in `fit_cv`: "mce" if balanced, else "deviance".
        keep: Features that every model holds, unpenalised: names, positions or a boolean mask.
        row_groups: (n,) labels. Rows that share one stay on one side of every split and fold.
        splits: Your own `(train, test)` boolean masks, each (n_splits, n).
        true_coef: (p,) known coefficients, for measuring how well each method finds them.
        feature_names: (p,) names; by default a frame's.
        lambdas: As in `fit_path`. By default each split has its own grid.
        n_lambdas: As in `fit_path`.
        lambda_min_ratio: As in `fit_path`.
        rvm_max_features: The `max_features` of `fit_rvm`.
        checkpoint: A folder that keeps each finished chunk. The same call carries on from it, and
            a larger `n_splits` adds to it.
        memory_budget: The bytes of working memory on each accelerator, or for all of a process's
            CPU cores; by default half of what is free.
        progress: Whether to show a progress bar; by default only on a terminal.
        **options: The other options of `fit_path`, except `penalty` and `max_features`.
            `sample_weight`, `offset`, `missing`, `fit_intercept`, `positive_class`, `tol` and
            `max_steps` apply to every method, and the rest to the penalised ones.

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
    if "penalty" in options:
        raise ValueError("mccv takes no penalty; name it in methods")
    with cluster.together():
        # Each method checks `gamma` against its own penalty.
        shared = {name: value for name, value in options.items() if name != "gamma"}
        data, checked = prepare(X, y, family=family, **shared)
        data, key = with_row_groups(data, row_groups), as_key(key)
        names, truth = as_names(feature_names, data.X.shape[1]), _true_coef(true_coef, data)
        data = dataclasses.replace(data, schema=data.schema.named(names))
        protocol = _Protocol.checked(data, train_fraction, balance, n_samples, splits)
        if splits is None:
            n_splits = as_count("n_splits", n_splits, 1)
            _require_room_for_results(data, n_splits, methods, "lower n_splits")
            drawn = protocol.draw(key, data, n_splits)
        else:
            drawn = given_splits(key, splits, data)
            _require_room_for_results(data, len(drawn.train), methods, "give fewer splits")
        options |= {
            "lambdas": lambdas,
            "n_lambdas": n_lambdas,
            "lambda_min_ratio": lambda_min_ratio,
            "n_folds": n_folds,
            "n_repeats": n_repeats,
            "metric": metric if metric is not None else "mce" if protocol.balance else "deviance",
            "rvm_max_features": rvm_max_features,
        }
        kept = data.features_named("keep", keep)
        context = Context(data, checked.family, checked.fit_intercept, kept, drawn, options)
        chosen, settings = choose_methods(methods, context), {}
        if checkpoint is not None or jax.process_count() > 1:
            settings = fingerprint.of_data(data, key) | dataclasses.asdict(protocol)
            settings |= fingerprint.of_splits(drawn, are_given=splits is not None)
            settings |= fingerprint.of_methods(chosen, data, drawn)
        store = None if checkpoint is None else Checkpoint(checkpoint, settings)
    call = {"n_splits": len(drawn.train), "checkpoint": store is not None}
    fingerprint.require_same_everywhere(settings | call)
    results, seconds = run_methods(chosen, data, drawn, store, memory_budget, progress, truth)
    study = Study(
        train=drawn.train,
        test=drawn.test,
        compile_seconds=seconds,
        _results=results,
        _y=data.y,
        _weight=data.weight,
        _labels=data.labels,
        methods=tuple(chosen),
        family=family,
        balanced=protocol.balance,
        feature_names=data.schema.feature_names,
    )
    warn_of_problems(study)
    return study


@dataclasses.dataclass(frozen=True)
class _Protocol:
    """How splits are drawn."""

    train_fraction: float
    balance: bool
    n_samples: int | None

    @classmethod
    def checked(
        cls, data: Data, train_fraction: Any, balance: Any, n_samples: Any, splits: Any
    ) -> "_Protocol":
        can_balance = data.labels is not None and splits is None
        balance = can_balance if balance is None else as_flag("balance", balance)
        if balance and not can_balance:
            raise ValueError("balance applies only to classes, in splits that the study draws")
        if data.labels is not None:
            require_whole_classes(data, "to be split by class")
        if n_samples is not None:
            n_samples = as_count("n_samples", n_samples, 1)
            if splits is not None or data.row_groups is not None:
                raise ValueError("n_samples cannot be combined with splits or row_groups")
        fraction = as_scalar(
            "train_fraction",
            train_fraction,
            np.dtype(float),
            lambda f: 0 < f < 1,
            "between 0 and 1",
        )
        return cls(float(fraction), balance, n_samples)

    def draw(self, key: jax.Array, data: Data, n_splits: int) -> Splits:
        if data.row_groups is not None:
            return draw_grouped_splits(key, data, self.train_fraction, self.balance, n_splits)
        strata = plan_strata(data, self.train_fraction, self.balance, self.n_samples)
        return draw_splits(key, strata, len(data.y), n_splits)


def _require_room_for_results(data: Data, n_splits: int, methods: Any, remedy: str) -> None:
    n, p = data.X.shape
    n_methods = len(methods) if isinstance(methods, list | tuple | Mapping) else 1
    split_bytes = 2 * n + n_methods * (n + p) * data.X.itemsize
    require_memory(n_splits * split_bytes, remedy, on_host=True)


def _true_coef(true_coef: Any, data: Data) -> np.ndarray | None:
    if true_coef is None:
        return None
    true_coef = data.per_feature("true_coef", true_coef)
    require_finite("true_coef", true_coef)
    return true_coef.astype(float)
