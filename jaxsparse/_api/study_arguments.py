"""The arguments of `mccv`, checked."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsparse._api.catalogue import Context, choose_methods
from jaxsparse._inputs.alignment import warn_if_misaligned
from jaxsparse._inputs.checks import (
    as_count,
    as_flag,
    as_names,
    as_scalar,
    require_finite,
    require_memory,
)
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.unpenalised import blank_references
from jaxsparse._methods.options import prepare, require_known
from jaxsparse._resampling.folds import require_whole_classes, with_row_groups
from jaxsparse._resampling.methods import Method
from jaxsparse._resampling.splits import (
    Splits,
    draw_grouped_splits,
    draw_splits,
    given_splits,
    plan_strata,
)

# Arguments that only the methods read, and check.
_OF_METHODS = (
    "gamma",
    "lambdas",
    "n_lambdas",
    "lambda_min_ratio",
    "n_folds",
    "n_repeats",
    "rvm_max_features",
)


class StudyArguments(NamedTuple):
    """A study that is ready to run."""

    data: Data
    rule: "SplitRule"
    splits: Splits
    n_splits: int
    methods: dict[str, Method]
    true_coef: np.ndarray | None


def prepare_study(
    X: Any,
    y: Any,
    *,
    key: jax.Array | None,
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
    shared = {name: value for name, value in options.items() if name not in _OF_METHODS}
    require_known(shared, without=("max_features", "penalty", "family", "keep"))
    on_host = np.asarray(X) if isinstance(X, jax.Array) else X
    data, checked = prepare(on_host, y, family=family, **shared)
    warn_if_misaligned(X, row_groups=row_groups)
    data = with_row_groups(data, row_groups)
    names, truth = as_names(feature_names, data.X.shape[1]), _true_coef(true_coef, data)
    data = dataclasses.replace(data, schema=data.schema.named(names))

    rule = SplitRule.checked(data, train_fraction, balance, n_samples, splits)
    if splits is None:
        n_splits = as_count("n_splits", n_splits, 1)
        _require_room_for_results(data, n_splits, methods, f"lower {spelled('n_splits')}")
        drawn = rule.draw(key, data, 1 if key is None else n_splits)
    else:
        drawn = given_splits(key, splits, data)
        _require_room_for_results(data, n_splits := len(drawn.train), methods, "give fewer splits")

    options["metric"] = metric if metric is not None else "mce" if rule.balance else "deviance"
    fit_intercept = bool(checked.fit_intercept)
    data, kept = blank_references(data, keep, fit_intercept)
    chosen = choose_methods(
        methods, Context(data, checked.family, fit_intercept, kept, drawn, options)
    )
    return StudyArguments(data, rule, drawn, n_splits, chosen, truth)


@dataclasses.dataclass(frozen=True)
class SplitRule:
    """How splits are drawn."""

    train_fraction: float
    balance: bool
    n_samples: int | None

    @classmethod
    def checked(
        cls, data: Data, train_fraction: Any, balance: Any, n_samples: Any, splits: Any
    ) -> "SplitRule":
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

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. These names are part of its format."""
        return {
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
    split_bytes = 2 * n + n_methods * (n + p) * data.X.itemsize
    require_memory(n_splits * split_bytes, remedy, on_host=True)


def _true_coef(true_coef: Any, data: Data) -> np.ndarray | None:
    if true_coef is None:
        return None
    true_coef = data.per_feature("true_coef", true_coef)
    require_finite("true_coef", true_coef)
    return true_coef.astype(float)
