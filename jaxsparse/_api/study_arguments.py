"""The arguments of `mccv`, checked."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsparse import __version__
from jaxsparse._api.catalogue import Context, choose_methods
from jaxsparse._inputs.checks import (
    as_choice,
    as_count,
    as_flag,
    as_key,
    as_names,
    as_scalar,
    require_finite,
    require_memory,
)
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.unpenalised import blank_references
from jaxsparse._methods.options import prepare, require_known
from jaxsparse._path.options import PathOptions
from jaxsparse._resampling.folds import count_units, require_whole_classes, with_row_groups
from jaxsparse._resampling.methods import Method
from jaxsparse._resampling.splits import (
    Splits,
    draw_grouped_splits,
    draw_splits,
    given_splits,
    plan_strata,
)
from jaxsparse._results.report import feature_labels

# Arguments that only the methods read, and check.
_OF_METHODS = (
    "gamma",
    "slope_weights",
    "lambdas",
    "n_lambdas",
    "lambda_min_ratio",
    "n_folds",
    "n_repeats",
    "rvm_max_features",
    "penalty_factor",
    "lower",
    "upper",
    "feature_groups",
    "within_groups",
)
PROTOCOLS = ("standard", "paper")


class StudyArguments(NamedTuple):
    """A study that is ready to run."""

    data: Data
    rule: "SplitRule"
    splits: Splits
    n_splits: int
    methods: dict[str, Method]
    true_coef: np.ndarray | None
    kept: np.ndarray  # (p,) a mask of the features that every model holds


def prepare_study(
    X: Any,
    y: Any,
    *,
    key: jax.Array | None,
    protocol: str,
    methods: Any,
    n_splits: int,
    n_samples: int | None,
    train_fraction: float,
    family: str,
    balance: bool | None,
    metric: str | None,
    keep: Any,
    row_groups: Any,
    splits: Any,
    true_coef: Any,
    feature_names: Any,
    **options: Any,
) -> StudyArguments:
    """Without a `key`, one split of the right sizes stands in for those that would be drawn."""
    if "max_features" in options:
        raise ValueError("mccv takes no max_features; for the RVM's, pass rvm_max_features")
    if "penalty" in options:
        raise ValueError("mccv takes no penalty; name it in methods")
    if methods is None:
        methods = ("lasso",) if family == "cox" else ("lasso", "rvm")
    data, checked = prepare_rows(X, y, family, row_groups, options, ("joint", "sparse"))
    names = as_names(feature_names, data.X.shape[1])
    if data.schema.columns is None:  # so that labels can match them
        data = dataclasses.replace(data, schema=data.schema.named(names))
    truth = _true_coef(true_coef, data)
    data = dataclasses.replace(data, schema=data.schema.named(names))

    rule = SplitRule.checked(data, protocol, train_fraction, balance, n_samples, splits)
    if splits is None:
        n_splits = as_count("n_splits", n_splits, 1)
        _require_room_for_results(data, n_splits, methods, f"lower {spelled('n_splits')}")
        drawn = rule.draw(key, data, 1 if key is None else n_splits)
    else:
        drawn = given_splits(key, splits, data)
        _require_room_for_results(data, n_splits := len(drawn.train), methods, "give fewer splits")

    is_paper = protocol == "paper"
    usual = "mce" if is_paper and rule.balance else "deviance"
    options["metric"] = usual if metric is None else metric
    if options["n_repeats"] is None:
        options["n_repeats"] = 10 if is_paper else 1
    fit_intercept = bool(checked.fit_intercept)
    data, kept = blank_references(data, keep, fit_intercept)
    is_padded = drawn.train.sum(axis=1).min() < drawn.sizes[0]
    why_weights = "splits of unequal size are padded with rows of weight 0" if is_padded else None
    context = Context(
        data, checked.family, fit_intercept, kept, drawn, options, why_weights, is_paper
    )
    chosen = choose_methods(methods, context)
    if data.storage.is_sparse and not all(method.reads_sparse for method in chosen.values()):
        chosen = choose_methods(methods, context._replace(data=(data := data.densified())))
    return StudyArguments(
        data, rule, drawn, n_splits, chosen, truth, np.isin(np.arange(data.X.shape[1]), kept)
    )


def prepare_rows(
    X: Any,
    y: Any,
    family: str,
    row_groups: Any,
    options: dict[str, Any],
    reads: Collection[str] = (),
) -> tuple[Data, PathOptions]:
    """The data on the host, and the options that all methods share."""
    shared = {name: value for name, value in options.items() if name not in _OF_METHODS}
    require_known(shared, without=("max_features", "penalty", "family", "keep"))
    on_host = np.asarray(X) if isinstance(X, jax.Array) else X
    data, checked = prepare(on_host, y, reads, family=family, **shared)
    return with_row_groups(data, row_groups), checked


def describe_setup(data: Data, key: Any, are_given: bool, keep: Any) -> str:
    """Sentences for a report, on what a study's other fields do not record."""
    seed = np.asarray(jax.random.key_data(as_key(key))).tolist()
    is_seed = not isinstance(key, jax.Array) and np.ndim(key) == 0
    sentences = ["The splits were supplied by the analyst"] * are_given
    if data.row_groups is not None:
        groups = count_units(np.ones(len(data.y), bool), data)
        sentences.append(f"Rows were kept together in {groups} groups, in every split and fold")
    if len(kept := data.features_named("keep", keep)):
        names = ", ".join(feature_labels(kept, data.schema.feature_names))
        sentences.append(
            f"Every model held these features, unpenalised, and was scored with them: {names}"
        )
    if data.gaps is not None:
        sentences.append(
            "Missing values were filled with the medians of each split's training rows"
        )
    if unused := np.count_nonzero(data.weight == 0):
        sentences.append(f"{unused} of {len(data.y)} rows were incomplete or had no weight")
    sentences += ["Rows were weighted"] * (not np.isin(data.weight, (0, 1)).all())
    sentences += ["The models had an offset, which counts towards their scores"] * data.has_offset
    sentences.append(f"The random seed was {key}" if is_seed else f"The random key was {seed}")
    sentences.append(
        f"It ran in jaxsparse {__version__}, on JAX {jax.__version__}, in {data.X.dtype}"
    )
    return " ".join(f"{sentence}." for sentence in sentences)


@dataclasses.dataclass(frozen=True)
class SplitRule:
    """How splits are drawn."""

    protocol: str
    train_fraction: float
    balance: bool
    n_samples: int | None

    @classmethod
    def checked(
        cls,
        data: Data,
        protocol: Any,
        train_fraction: Any,
        balance: Any,
        n_samples: Any,
        splits: Any,
    ) -> "SplitRule":
        is_paper = as_choice("protocol", protocol, PROTOCOLS) == "paper"
        can_balance = data.labels is not None and splits is None
        by_default = is_paper and can_balance and data.outcome == "classes"
        balance = by_default if balance is None else as_flag("balance", balance)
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
        return cls(protocol, float(fraction), balance, n_samples)

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. These names are part of its format."""
        return {
            "protocol": self.protocol,
            "train_fraction": self.train_fraction,
            "balance": self.balance,
            "n_samples": self.n_samples,
        }

    def draw(self, key: jax.Array | None, data: Data, n_splits: int) -> Splits:
        if data.row_groups is not None:
            return draw_grouped_splits(key, data, self.train_fraction, self.balance, n_splits)
        strata = plan_strata(data, self.train_fraction, self.balance, self.n_samples)
        return draw_splits(key, strata, len(data.y), n_splits)


def _require_room_for_results(data: Data, n_splits: int, methods: Any, remedy: str) -> None:
    n, p = data.X.shape
    n_methods = len(methods) if isinstance(methods, list | tuple | Mapping) else 1
    split_bytes = 2 * n + n_methods * (n + p) * data.offset[0].nbytes
    require_memory(n_splits * split_bytes, remedy, on_host=True)


def _true_coef(true_coef: Any, data: Data) -> np.ndarray | None:
    if true_coef is None:
        return None
    true_coef = data.per_feature("true_coef", true_coef)
    require_finite("true_coef", true_coef)
    return true_coef.astype(float)
