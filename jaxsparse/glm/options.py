"""The arguments that every penalised fit shares, checked."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._core.checks import (
    Array,
    as_choice,
    as_count,
    as_flag,
    as_numbers,
    as_scalar,
    as_stopping_rule,
    cast,
    require,
)
from jaxsparse._core.data import Data, prepare_data
from jaxsparse._core.status import is_traced
from jaxsparse.families import FAMILIES, Family

MAX_STEPS = 1000


class _Gamma(NamedTuple):
    """A penalty's second parameter."""

    default: float
    allows: Callable[[Array], Array]
    rule: str


PENALTIES = {
    "lasso": _Gamma(1.0, lambda g: g == 1, "1"),
    "relaxed": _Gamma(0.0, lambda g: (g >= 0) & (g <= 1), "within [0, 1]"),
    "adaptive": _Gamma(1.0, lambda g: (g > 0) & (g <= 4), "above 0 and at most 4"),
    "scad": _Gamma(3.7, lambda g: (g > 2) & (g < np.inf), "above 2 and finite"),
    "mcp": _Gamma(3.0, lambda g: (g > 1) & (g < np.inf), "above 1 and finite"),
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Options:
    """The penalty and the stopping rule. Vectors are (p,), on the user's scale."""

    l1_ratio: Array
    gamma: Array  # (), or (K,) where cross-validation tries several
    penalty_factor: Array | None
    lower: Array
    upper: Array
    tol: Array
    max_steps: Array
    penalty: str = dataclasses.field(metadata={"static": True})
    family: Family = dataclasses.field(metadata={"static": True})
    fit_intercept: bool = dataclasses.field(metadata={"static": True})
    standardize: bool = dataclasses.field(metadata={"static": True})
    max_features: int | None = dataclasses.field(metadata={"static": True})
    # Whether folds may share a Hessian. It is derived from X, and changes only the speed.
    folds_are_alike: bool = dataclasses.field(
        default=True, metadata={"static": True, "derived": True}
    )

    def is_valid(self) -> jax.Array:
        """What `prepare` would have checked, had the values been concrete."""
        per_column = (self.lower <= 0) & (self.upper >= 0)
        if self.penalty_factor is not None:
            per_column &= self.penalty_factor >= 0
        scalars = (self.l1_ratio >= 0) & (self.l1_ratio <= 1) & (self.tol > 0)
        scalars &= jnp.all(PENALTIES[self.penalty].allows(self.gamma))
        return jnp.all(per_column) & scalars & (self.max_steps > 0)


def prepare(
    X: Any,
    y: Any,
    *,
    family: str = "binomial",
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    positive_class: Any = None,
    missing: str | None = None,
    **options: Any,
) -> tuple[Data, Options]:
    """Check the arguments, which `fit_path` documents."""
    valid = [*(prepare.__kwdefaults__ or ()), *(check_options.__kwdefaults__ or ())]
    if unknown := [name for name in options if name not in valid]:
        raise TypeError(
            f"unknown option {unknown[0]!r}; besides this function's own arguments, "
            f"the valid ones are {', '.join(valid)}"
        )
    fit_intercept = as_flag("fit_intercept", fit_intercept)
    likelihood = FAMILIES[as_choice("family", family, FAMILIES)]
    data = prepare_data(
        X,
        y,
        sample_weight,
        offset,
        outcome=likelihood.outcome,
        positive_class=positive_class,
        fit_intercept=fit_intercept,
        missing=missing,
    )
    return data, check_options(data, likelihood, fit_intercept, **options)


def check_options(
    data: Data,
    family: Family,
    fit_intercept: bool,
    *,
    penalty: str = "lasso",
    gamma: Any = None,
    l1_ratio: Any = 1.0,
    penalty_factor: Any = None,
    keep: Any = None,
    lower: Any = None,
    upper: Any = None,
    standardize: bool = True,
    tol: Any = 1e-4,
    max_steps: Any = MAX_STEPS,
    max_features: int | None = None,
) -> Options:
    """The arguments that describe the penalty and the stopping rule."""
    p, dtype = data.X.shape[1], data.X.dtype

    def per_column(name: str, values: Any, holds: Any, rule: str) -> Array:
        values = cast(as_numbers(name, data.schema.in_order(values)), dtype)
        require(name, values, holds, rule)
        return values.repeat(p) if values.ndim == 0 else data.per_feature(name, values)

    if penalty_factor is not None:
        penalty_factor = per_column("penalty_factor", penalty_factor, _non_negative, "non-negative")
    if len(kept := data.features_named("keep", keep)):
        xp: Any = jnp if is_traced(penalty_factor) else np
        factor = np.ones(p, dtype) if penalty_factor is None else penalty_factor
        penalty_factor = xp.where(np.isin(np.arange(p), kept), 0, factor)
    lower, upper = -np.inf if lower is None else lower, np.inf if upper is None else upper
    shape = PENALTIES[as_choice("penalty", penalty, PENALTIES)]
    if penalty == "lasso" and gamma is not None:
        raise ValueError(f"gamma applies only to the penalties {', '.join(list(PENALTIES)[1:])}")
    if max_features is not None:
        max_features = as_count("max_features", max_features, len(kept))
    gamma = shape.default if gamma is None else gamma
    return Options(
        as_scalar("l1_ratio", l1_ratio, dtype, lambda r: 0 <= r <= 1, "within [0, 1]"),
        as_scalar("gamma", gamma, dtype, shape.allows, f"{shape.rule} for penalty={penalty!r}"),
        penalty_factor,
        per_column("lower", lower, lambda b: b <= 0, "at most 0, so that the bounds include 0"),
        per_column("upper", upper, _non_negative, "at least 0, so that the bounds include 0"),
        *as_stopping_rule(tol, max_steps, dtype),
        penalty=penalty,
        family=family,
        fit_intercept=fit_intercept,
        standardize=as_flag("standardize", standardize),
        max_features=max_features,
    )


def _non_negative(values: np.ndarray) -> np.ndarray:
    return values >= 0
