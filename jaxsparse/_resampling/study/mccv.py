"""`mccv`: the Monte Carlo comparison, after Zanon, Zambonin, Susto and McLoone (2020)."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsparse import __version__
from jaxsparse._families.choosing import as_family
from jaxsparse._families.family import Family
from jaxsparse._families.reading import read_on_host
from jaxsparse._inputs.checks import as_count, as_key, as_names, require_finite, require_memory
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.unpenalised import blank_references
from jaxsparse._models.again import reading_for, require_no_options, with_groups_of
from jaxsparse._models.catalogue import Shared, choose_methods, named_methods, own_options
from jaxsparse._models.cv import CVModel
from jaxsparse._models.folds import count_units
from jaxsparse._models.model import Model
from jaxsparse._models.scikit import EstimatorModel, is_estimator
from jaxsparse._models.subsets_cv import SubsetsCVModel
from jaxsparse._models.tuning import TunedModel
from jaxsparse._resampling.fingerprint import of_data, require_same_everywhere
from jaxsparse._resampling.study.one_split import of_methods, of_splits
from jaxsparse._resampling.study.result import IN_TIME_ORDER, Study
from jaxsparse._resampling.study.running import run_methods
from jaxsparse._resampling.study.scores import method_result
from jaxsparse._resampling.study.splits import SplitRule, Splits, given_splits
from jaxsparse._results.held_out import StudyRows
from jaxsparse._results.report import describe_key, feature_labels, warn_of_problems
from jaxsparse._runtime import cluster
from jaxsparse._runtime.checkpoint import Checkpoint, flattened
from jaxsparse._runtime.driver import require_concrete
from jaxsparse._rvm.options import has_evidence

_OF_THE_DRIVER = ("key", "checkpoint", "memory_budget", "progress", "options")


@takes_rows
def mccv(
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    protocol: str = "standard",
    methods: Any = None,
    n_splits: int | None = None,
    n_samples: int | None = None,
    train_fraction: float | None = None,
    n_folds: int = 10,
    n_repeats: int | None = None,
    family: str | Family | None = None,
    balance: bool | None = None,
    metric: str | None = None,
    keep: Any = None,
    row_groups: Any = None,
    order: Any = None,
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
            "slope", "forward", "subsets" and "rvm"; by default the lasso, and the RVM for one
            outcome of a family that has it, but for Cox's model. A `ConcavePenalty` of your own is
            a method too.
            A fit stands for the method and the options that made it. Or a mapping from names of
            your own to any of those, to a pair like `("mcp", {"gamma": 2.0})`, or to a JAX function
            of `(X, y)` that returns a fit or `(coef, intercept)`. The function also gets those of
            `key`, `sample_weight`, `offset` and `keep` that it names. Its `y` is (n, K) indicators
            for several classes, and a `Survival` for Cox's model.
            A scikit-learn estimator or pipeline can stand wherever a name does. Each split fits a
            clone to the training rows of X as it was given, and seeds any `random_state` that is
            None. If all methods are such, X may have gaps without `missing`. Classes need its
            `predict_proba`, which is kept 2e-16 from 0 and 1. For Cox's model `predict` is a
            risk, which has a deviance only if it is from a Cox model of jaxsparse or
            scikit-survival. It has no coefficients, so all that is about features is NaN. Its
            splits run in turn, or side by side within `joblib.parallel_config(n_jobs=-1)`.
        n_splits: The number of splits, unless `splits` gives them; by default 1000, or 5 with
            `order`.
        n_samples: The rows that each split draws, for training and testing together; by default
            as many as there are. Balanced classes get `n_samples // 2` each.
        train_fraction: The fraction of each class, or of each kind of row group, to train on; by
            default 0.7. With `order`, that of the rows in the first split; by default 0.5.
        n_folds: The folds of each cross-validation.
        n_repeats: The cross-validations in each split; by default 1, or the paper's 10.
        family: As in `fit_path`; by default "binomial", or that of a fit among the methods.
        balance: Whether each split undersamples the larger classes; by default only those of
            the paper's protocol do.
        metric: What chooses lambda, as in `fit_cv`; by default "deviance", or "mce" for the
            paper's balanced splits.
        keep: Features that every model holds, unpenalised: names, positions or a boolean mask.
        row_groups: (n,) labels. Rows with the same label stay on one side of every split and
            fold.
        order: (n,) times, as numbers or dates. The rows after the first `train_fraction` are cut
            into `n_splits` consecutive blocks, and each split tests on one and trains on all that
            is earlier. Equal times stay together. Of `row_groups`, a block tests only those that
            begin in it. Your own `splits` must test on later rows than they train on.
        splits: Your own `(train, test)` boolean masks, each (n_splits, n).
        true_coef: (p,) known coefficients, for measuring how well each method finds them.
        feature_names: (p,) names; by default a frame's.
        lambdas: As in `fit_path`. By default each split has its own grid.
        n_lambdas: As in `fit_path`.
        lambda_min_ratio: As in `fit_path`.
        rvm_max_features: The `max_features` of `fit_rvm`.
        checkpoint: A folder that keeps each finished chunk. The same call carries on from it, and
            a larger `n_splits` (but not with `order`) or another method adds to it.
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
    arguments = {name: own for name, own in locals().items() if name not in _OF_THE_DRIVER}
    with cluster.together():
        seed, key = key, as_key(key)
        data, rule, drawn, _, chosen, truth = prepare_study(key=key, **arguments, **options)
        settings, by_method = {}, {}
        if checkpoint is not None or jax.process_count() > 1:
            settings = of_data(data, key) | rule.settings()
            settings |= of_splits(drawn, are_given=splits is not None)
            if data.order is not None:  # their number decides where every block ends
                settings["n_splits"] = len(drawn.train)
            by_method = of_methods(chosen, data, drawn)
        store = None if checkpoint is None else Checkpoint(checkpoint, settings, by_method)
    call = {"n_splits": len(drawn.train), "checkpoint": store is not None}
    require_same_everywhere(flattened(settings, by_method) | call)
    ran, seconds = run_methods(chosen, data, drawn, store, memory_budget, progress)
    baseline, family = data.outcome.baseline().astype(float), next(iter(chosen.values())).family
    kept = np.all([model.unpenalised(data.X.shape[1]) for model in chosen.values()], axis=0)
    rows = StudyRows(
        drawn.train, drawn.test, data.y, data.weight, baseline, data.row_groups, None, family
    )
    kept &= not all(isinstance(model, EstimatorModel) for model in chosen.values())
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
        _family=family,
        balanced=rule.balance,
        feature_names=data.schema.feature_names,
        _setup=_describe_setup(data, seed, splits is not None, keep, chosen),
    )
    has_limit = all(method.has_own_limit for method in chosen.values())
    warn_of_problems(study, data, kept, has_limit=has_limit)
    return study


def default_methods(family: str | Family | None, y: Any = None) -> tuple[str, ...]:
    """Those of a study that names none."""
    likelihood = as_family(family or "binomial", y)
    return ("lasso", "rvm") if has_evidence(likelihood) and family != "cox" else ("lasso",)


class Prepared(NamedTuple):
    """A study that is ready to run."""

    data: Data
    rule: SplitRule
    splits: Splits
    n_splits: int
    methods: dict[str, Model]
    true_coef: np.ndarray | None


def prepare_study(
    X: Any,
    y: Any,
    *,
    key: jax.Array | None,
    protocol: str,
    methods: Any,
    n_splits: int | None,
    n_samples: int | None,
    train_fraction: float | None,
    family: str | Family | None,
    balance: bool | None,
    metric: str | None,
    keep: Any,
    row_groups: Any,
    order: Any,
    splits: Any,
    true_coef: Any,
    feature_names: Any,
    **options: Any,
) -> Prepared:
    """Without a `key`, one split of the right sizes stands in for those that would be drawn."""
    if "max_features" in options:
        raise ValueError("mccv takes no max_features; for the RVM's, pass rvm_max_features")
    if "penalty" in options:
        raise ValueError("mccv takes no penalty; name it in methods")
    methods = named_methods(default_methods(family, y) if methods is None else methods)
    require_no_options(methods.values(), own_options(options | {"metric": metric}))
    options = reading_for(methods.values(), options | {"family": family})
    data, options = read_for(methods, X, y, row_groups, order=order, **options)
    data = with_groups_of(methods.values(), data)
    names = as_names(feature_names, data.X.shape[1])
    if data.schema.columns is None:  # so that labels can match them
        data = dataclasses.replace(data, schema=data.schema.named(names))
    truth = _true_coef(true_coef, data)
    data = dataclasses.replace(data, schema=data.schema.named(names))

    rule = SplitRule.checked(data, protocol, train_fraction, balance, n_samples, splits)
    if splits is None:
        is_random = data.order is None
        if n_splits is None:
            n_splits = 1000 if is_random else 5
        n_splits = as_count("n_splits", n_splits, 1)
        _require_room_for_results(data, n_splits, methods, f"lower {spelled('n_splits')}")
        drawn = rule.draw(key, data, 1 if key is None and is_random else n_splits)
    else:
        drawn = given_splits(key, splits, data)
        _require_room_for_results(data, n_splits := len(drawn.train), methods, "give fewer splits")

    is_paper = protocol == "paper"
    usual = "mce" if is_paper and rule.balance else "deviance"
    options["metric"] = usual if metric is None else metric
    if options["n_repeats"] is None:
        options["n_repeats"] = 10 if is_paper else 1
    data, keep = blank_references(data, keep, options["fit_intercept"])
    why_weights = None
    if drawn.train.sum(axis=1).min() < drawn.sizes[0]:
        why_weights = "splits of unequal size are padded with rows of weight 0"
    elif not data.weight[drawn.train.any(axis=0)].all():
        why_weights = "some training rows have no weight"
    if len(keep) and all(map(is_estimator, methods.values())):
        raise ValueError(f"{spelled('keep')} has no effect on scikit-learn estimators")
    shared = Shared(data, options, keep, why_weights, is_paper, given=(X, y))
    data, chosen = choose_methods(methods, shared)
    for model in chosen.values():
        if isinstance(model, CVModel | SubsetsCVModel | TunedModel):
            drawn.require_folds(data, model.n_folds, getattr(model, "metric", "deviance"))
        model.check(data)
    return Prepared(data, rule, drawn, n_splits, chosen, truth)


def read_for(
    methods: dict[str, Any], X: Any, y: Any, row_groups: Any, **options: Any
) -> tuple[Data, dict[str, Any]]:
    """`read_on_host`. Estimators alone may be left to deal with the gaps in X themselves."""
    if options.get("missing") is not None or not all(map(is_estimator, methods.values())):
        return read_on_host(X, y, ("sparse",), row_groups, **options)
    data, others = read_on_host(X, y, ("sparse",), row_groups, **options | {"missing": "median"})
    read_on_host(np.zeros((len(data.y), 1)), y, (), None, **options)  # which refuses gaps in y
    schema = dataclasses.replace(data.schema, missing=None, fill=None)
    return dataclasses.replace(data, schema=schema), others


def _describe_setup(
    data: Data, key: Any, are_given: bool, keep: Any, methods: dict[str, Model]
) -> str:
    """Sentences for a report, on what a study's other fields do not record."""
    sentences = ["The splits were supplied by the analyst"] * are_given
    sentences += [IN_TIME_ORDER] * (data.order is not None)
    if data.row_groups is not None:
        groups = count_units(np.ones(len(data.y), bool), data)
        sentences.append(f"Rows were kept together in {groups} groups, in every split and fold")
    if len(kept := data.features_named("keep", keep)):
        names = ", ".join(feature_labels(kept, data.schema.feature_names))
        has_others = any(isinstance(own, EstimatorModel) for own in methods.values())
        every = "Every model but scikit-learn's" if has_others else "Every model"
        sentences.append(
            f"{every} held these features, unpenalised, and was scored with them: {names}"
        )
    if data.gaps is not None:
        sentences.append(
            "Missing values were filled with the medians of each split's training rows"
            if data.schema.missing
            else "Missing values were left to the estimators"
        )
    if unused := np.count_nonzero(data.weight == 0):
        sentences.append(f"{unused} of {len(data.y)} rows were incomplete or had no weight")
    sentences += ["Rows were weighted"] * (not np.isin(data.weight, (0, 1)).all())
    sentences += [
        "The models had an offset, which counts towards their scores"
    ] * data.outcome.has_offset
    sentences.append(describe_key(key, "The random seed was {}", "The random key was {}"))
    sentences.append(
        f"It ran in jaxsparse {__version__}, on JAX {jax.__version__}, in {data.X.dtype}"
    )
    return " ".join(f"{sentence}." for sentence in sentences)


def _require_room_for_results(data: Data, n_splits: int, methods: Any, remedy: str) -> None:
    n, p = data.X.shape
    split_bytes = 2 * n + len(methods) * (n + p) * data.offset[0].nbytes
    require_memory(n_splits * split_bytes, remedy, on_host=True)


def _true_coef(true_coef: Any, data: Data) -> np.ndarray | None:
    if true_coef is None:
        return None
    true_coef = data.per_feature("true_coef", true_coef)
    require_finite("true_coef", true_coef)
    return true_coef.astype(float)
