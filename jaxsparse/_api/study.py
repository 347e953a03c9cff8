"""`mccv`: the Monte Carlo comparison, after Zanon, Zambonin, Susto and McLoone (2020)."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from jaxsparse._api.batches import require_concrete
from jaxsparse._api.entry import takes_rows
from jaxsparse._api.study_arguments import describe_setup, prepare_study
from jaxsparse._inputs.checks import (
    as_key,
)
from jaxsparse._resampling import fingerprint
from jaxsparse._resampling.running import run_methods
from jaxsparse._results.held_out import StudyRows
from jaxsparse._results.report import warn_of_problems
from jaxsparse._results.scores import method_result
from jaxsparse._results.study import Study
from jaxsparse._runtime import cluster
from jaxsparse._runtime.checkpoint import Checkpoint, flattened


@takes_rows
def mccv(
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    protocol: str = "standard",
    methods: Sequence[str] | Mapping[str, Any] | None = None,
    n_splits: int = 1000,
    n_samples: int | None = None,
    train_fraction: float = 0.7,
    n_folds: int = 10,
    n_repeats: int | None = None,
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

    Splits are stratified, and take the rows as they are. In each, a penalised method is tuned as
    `fit_cv` tunes it, and the others are fitted once. Test rows influence nothing that is fitted.
    It hands out the work to every core or GPU itself, on every machine of a JAX cluster, so it
    cannot be called inside `jit` or `vmap`.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        key: A JAX key or an integer seed. Split number i depends only on it and on i.
        protocol: "standard"; or "paper", for Algorithm 1 of Zanon et al. (2020). That balances two
            classes, and fits at the median of the lambdas that ten repeats pick by "mce", on a grid
            that ends at 0.01 where n < p, and else at 1e-4.
        methods: Any of "lasso", "elastic_net", "ridge", "relaxed", "adaptive", "scad", "mcp",
            "slope", "forward" and "rvm"; by default the lasso, and but for Cox's model the RVM.
            Or a mapping from names of your own to such a name, to a pair like
            `("mcp", {"gamma": 2.0})`, or to a JAX function of `(X, y)` that returns a fit or
            `(coef, intercept)`. The function also gets those of `key`, `sample_weight`, `offset`
            and `keep` that it names.
        n_splits: The number of splits, unless `splits` gives them.
        n_samples: The rows that each split draws, for training and testing together; by default
            as many as there are. Balanced classes get `n_samples // 2` each.
        train_fraction: The fraction of each class, or of each kind of row group, to train on.
        n_folds: The folds of each cross-validation.
        n_repeats: The cross-validations in each split; by default 1, or the paper's 10.
        family: As in `fit_path`. "multinomial" and "cox" take neither "forward" nor a function.
        balance: Whether each split undersamples the larger classes; by default only those of
            the paper's protocol do.
        metric: What chooses lambda, as in `fit_cv`; by default "deviance", or "mce" for the
            paper's balanced splits.
        keep: Features that every model holds, unpenalised: names, positions or a boolean mask.
        row_groups: (n,) labels. Rows with the same label stay on one side of every split and
            fold.
        splits: Your own `(train, test)` boolean masks, each (n_splits, n).
        true_coef: (p,) known coefficients, for measuring how well each method finds them.
        feature_names: (p,) names; by default a frame's.
        lambdas: As in `fit_path`. By default each split has its own grid.
        n_lambdas: As in `fit_path`.
        lambda_min_ratio: As in `fit_path`.
        rvm_max_features: The `max_features` of `fit_rvm`.
        checkpoint: A folder that keeps each finished chunk. The same call carries on from it, and
            a larger `n_splits` or another method adds to it.
        memory_budget: The bytes of working memory on each accelerator, or for all of a process's
            CPU cores; by default 85% of an accelerator's or half of the host's, if so much is free.
        progress: Whether to show a progress bar; by default only on a terminal.
        **options: The other options of `fit_path`, except `penalty`, `max_features` and `init`.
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
    require_concrete("mccv", X, y, key, options)
    with cluster.together():
        seed, key = key, as_key(key)
        data, rule, drawn, _, chosen, truth, kept = prepare_study(
            X,
            y,
            key=key,
            protocol=protocol,
            methods=methods,
            n_splits=n_splits,
            n_samples=n_samples,
            train_fraction=train_fraction,
            n_folds=n_folds,
            n_repeats=n_repeats,
            family=family,
            balance=balance,
            metric=metric,
            keep=keep,
            row_groups=row_groups,
            splits=splits,
            true_coef=true_coef,
            feature_names=feature_names,
            lambdas=lambdas,
            n_lambdas=n_lambdas,
            lambda_min_ratio=lambda_min_ratio,
            rvm_max_features=rvm_max_features,
            **options,
        )
        settings, of_methods = {}, {}
        if checkpoint is not None or jax.process_count() > 1:
            settings = fingerprint.of_data(data, key) | rule.settings()
            settings |= fingerprint.of_splits(drawn, are_given=splits is not None)
            of_methods = fingerprint.of_methods(chosen, data, drawn)
        store = None if checkpoint is None else Checkpoint(checkpoint, settings, of_methods)
    call = {"n_splits": len(drawn.train), "checkpoint": store is not None}
    fingerprint.require_same_everywhere(flattened(settings, of_methods) | call)
    ran, seconds = run_methods(chosen, data, drawn, store, memory_budget, progress)
    baseline = data.baseline(options.get("offset")).astype(float)
    rows = StudyRows(
        drawn.train, drawn.test, data.y, data.weight, baseline, data.row_groups, None, family
    )
    results = (method_result(ran[name], truth, rows, chosen[name].account()) for name in chosen)
    study = Study(
        train=drawn.train,
        test=drawn.test,
        compile_seconds=seconds,
        _results=tuple(results),
        _y=data.y,
        _weight=data.weight,
        _labels=data.labels,
        _kept=kept,
        methods=tuple(chosen),
        family=family,
        balanced=rule.balance,
        feature_names=data.schema.feature_names,
        _setup=describe_setup(data, seed, splits is not None, keep),
    )
    has_limit = all(method.has_own_limit for method in chosen.values())
    warn_of_problems(study, data, ~kept, has_limit=has_limit)
    return study
