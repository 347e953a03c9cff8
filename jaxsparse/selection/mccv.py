"""`mccv`: the Monte Carlo comparison of Zanon, Zambonin, Susto and McLoone (2020), Algorithm 1."""

import dataclasses
import functools
import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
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
from jaxsparse._core.naming import nameless
from jaxsparse._core.status import is_traced, warn_of_problems
from jaxsparse.glm.options import prepare
from jaxsparse.selection.catalogue import Context, choose_methods
from jaxsparse.selection.checkpoint import Checkpoint, differences, digest, fingerprint
from jaxsparse.selection.folds import require_whole_classes, with_row_groups
from jaxsparse.selection.methods import Method, UsersOwn, run_split
from jaxsparse.selection.running import Run, schedule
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
        keep: Features that every model holds, unpenalised: names, column numbers or a (p,) mask.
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
        **options: The other options of `fit_path`, except `max_features`. `sample_weight`,
            `offset`, `missing`, `fit_intercept`, `positive_class`, `tol` and `max_steps` apply to
            every method, and the rest to the penalised ones.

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
    # Each method checks `gamma` against its own penalty.
    shared = {name: value for name, value in options.items() if name != "gamma"}
    data, checked = prepare(X, y, family=family, **shared)
    data, key = with_row_groups(data, row_groups), as_key(key)
    (n, p), labels = data.X.shape, as_names(feature_names, data.X.shape[1])
    truth = _true_coef(true_coef, data)
    protocol = _Protocol.checked(data, train_fraction, balance, n_samples, splits)
    n_splits = as_count("n_splits", n_splits, 1)
    n_methods = len(methods) if isinstance(methods, Sequence | Mapping) else 1
    result_bytes = n_splits * (2 * n + n_methods * (n + p) * data.X.itemsize)
    require_memory(result_bytes if splits is None else 0, "lower n_splits", on_host=True)
    drawn = (
        protocol.draw(key, data, n_splits) if splits is None else given_splits(key, splits, data)
    )

    options |= {
        "lambdas": lambdas,
        "n_lambdas": n_lambdas,
        "lambda_min_ratio": lambda_min_ratio,
        "n_folds": n_folds,
        "n_repeats": n_repeats,
        "metric": metric if metric is not None else "mce" if protocol.balance else "deviance",
        "rvm_max_features": rvm_max_features,
    }
    named = dataclasses.replace(data, schema=data.schema.named(labels))
    kept = named.features_named("keep", keep)
    context = Context(data, checked.family, checked.fit_intercept, kept, drawn, options)
    chosen = choose_methods(methods, context)
    cluster.together(lambda: [schedule(data, m, drawn, memory_budget) for m in chosen.values()])

    store = None
    if checkpoint is not None or jax.process_count() > 1:
        settings = _settings(key, data, protocol, drawn if splits is not None else None)
        settings |= _method_settings(chosen, data, drawn)
        _require_one_study(
            settings | {"n_splits": len(drawn.train), "checkpoint": bool(checkpoint)}
        )
        if checkpoint is not None:
            store = Checkpoint(Path(checkpoint), settings)
            cluster.on_first(store.claim)
    runs = [
        Run(number, data, method, drawn, store) for number, method in enumerate(chosen.values())
    ]
    for run in runs:
        run.restore()
    started = time.perf_counter()
    for run in runs:
        cluster.together(functools.partial(run.compile, memory_budget))
    study = Study(
        train=drawn.train,
        test=drawn.test,
        compile_seconds=time.perf_counter() - started,
        _results=tuple(r.finish(m, progress, truth) for r, m in zip(runs, chosen, strict=True)),
        _y=data.y,
        _weight=data.weight,
        _labels=data.labels,
        methods=tuple(chosen),
        family=family,
        balanced=protocol.balance,
        feature_names=labels or data.schema.feature_names,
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


def _true_coef(true_coef: Any, data: Data) -> np.ndarray | None:
    if true_coef is None:
        return None
    true_coef = data.per_feature("true_coef", true_coef)
    require_finite("true_coef", true_coef)
    return true_coef.astype(float)


def _settings(
    key: jax.Array, data: Data, protocol: _Protocol, own: Splits | None
) -> dict[str, Any]:
    """All but the methods that decides the result of split number i."""
    gaps = [] if data.gaps is None else [data.gaps]
    return fingerprint(
        {
            "precision": data.X.dtype.name,
            "X": digest(data.X, data.origin, *gaps),
            "y": digest(data.y, np.asarray(data.y_origin)),
            "sample_weight": data.weight,
            "offset": data.offset,
            "row_groups": data.row_groups,
            "splits": own and digest(own.train, own.test),
            "key": np.asarray(jax.random.key_data(key)).tolist(),
            **dataclasses.asdict(protocol),
        }
    )


def _method_settings(methods: dict[str, Method], data: Data, splits: Splits) -> dict[str, Any]:
    def described(method: Method) -> Any:
        if not isinstance(method, UsersOwn):
            return method
        # A function is known by the program that it traces to, with the values that it closes over.
        program = jax.jit(functools.partial(_run_own, method))
        text = program.lower(nameless(data), splits.rows(np.array(0))).as_text()
        return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"

    settings: dict[str, Any] = {"methods": list(methods)}
    for name, method in methods.items():
        settings |= fingerprint({f"method {name!r}": described(method)})
    return settings


def _run_own(method: Method, data: Data, rows: Any) -> Any:
    return run_split((data, method), rows)


def _require_one_study(settings: dict[str, Any]) -> None:
    first, *others = cluster.gather(settings)
    for number, other in enumerate(others, 1):
        if changed := differences(first, other):
            raise ValueError(f"process {number} is running another study than process 0: {changed}")
