"""The penalties by name, and the checks of the arguments that every penalised fit shares."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._families.reading import read_rows
from jaxsparse._inputs.checks import (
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
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import setting, spelled
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._inputs.unpenalised import bar_references
from jaxsparse._methods.adaptive import Adaptive
from jaxsparse._methods.concave import MCP_PATH, SCAD_PATH, own_recipe
from jaxsparse._methods.grouped import ACROSS_CLASSES, GROUPED, number_groups
from jaxsparse._methods.relaxed import Relaxed
from jaxsparse._methods.slope import SLOPE, weights_by_rank
from jaxsparse._path.options import MAX_STEPS, PathOptions, is_sign_bound
from jaxsparse._path.recipe import Parameter, Recipe
from jaxsparse._penalties.concave import ConcavePenalty
from jaxsparse._runtime.policy import as_budget

PENALTIES: dict[str, Recipe] = {
    recipe.name: recipe
    for recipe in (
        Recipe("lasso"),
        Relaxed("relaxed", Parameter(0.0, lambda g: (g >= 0) & (g <= 1), "within [0, 1]")),
        Adaptive("adaptive", Parameter(1.0, lambda g: (g > 0) & (g <= 4), "above 0 and at most 4")),
        SCAD_PATH,
        MCP_PATH,
        SLOPE,
    )
}


def require_known(options: Collection[str], without: Collection[str] = ()) -> None:
    """Refuse a mistyped option. The valid ones are those of every penalised fit, less some."""
    names = [*(read_rows.__kwdefaults__ or ()), *(check_options.__kwdefaults__ or ())]
    valid = [name for name in names if name not in without]
    if unknown := [name for name in options if name not in valid]:
        raise TypeError(
            f"unknown option {unknown[0]!r}; besides this function's own arguments, "
            f"the valid ones are {', '.join(valid)}"
        )


def check_options(
    data: Data,
    family: Family,
    fit_intercept: bool,
    *,
    penalty: str | ConcavePenalty = "lasso",
    gamma: Any = None,
    l1_ratio: Any = 1.0,
    feature_groups: Any = None,
    grouped: bool = False,
    within_groups: Any = 0.0,
    slope_weights: Any = None,
    penalty_factor: Any = None,
    keep: Any = None,
    screen: Any = None,
    lower: Any = None,
    upper: Any = None,
    standardize: bool = True,
    tol: Any = 1e-4,
    max_steps: Any = MAX_STEPS,
    max_features: int | None = None,
    memory_budget: Any = None,
) -> PathOptions:
    """The arguments that describe the penalty and the stopping rule."""
    p, dtype = data.X.shape[1], data.X.dtype

    def per_column(name: str, values: Any, holds: Any, rule: str) -> Array:
        values = cast(as_numbers(name, data.schema.in_order(name, values)), dtype)
        require(name, values, holds, rule)
        return values.repeat(p) if values.ndim == 0 else data.per_feature(name, values)

    if penalty_factor is not None:
        penalty_factor = per_column("penalty_factor", penalty_factor, _non_negative, "non-negative")
    if len(kept := data.features_named("keep", keep)):
        xp: Any = jnp if is_traced(penalty_factor) else np
        factor = np.ones(p, dtype) if penalty_factor is None else penalty_factor
        penalty_factor = xp.where(np.isin(np.arange(p), kept), 0, factor)
    penalty_factor = bar_references(data, penalty_factor, fit_intercept)
    lower, upper = -np.inf if lower is None else lower, np.inf if upper is None else upper
    recipe = as_recipe(penalty)
    if gamma is not None and not recipe.has_gamma:
        shaped = ", ".join(name for name, other in PENALTIES.items() if other.has_gamma)
        raise ValueError(f"gamma applies only to the penalties {shaped}")
    if max_features is not None:
        max_features = as_count("max_features", max_features, len(kept))
    lower = per_column("lower", lower, lambda b: b <= 0, "at most 0, so that the bounds include 0")
    upper = per_column("upper", upper, _non_negative, "at least 0, so that the bounds include 0")
    if slope_weights is not None and recipe is not SLOPE:
        raise ValueError("slope_weights needs penalty='slope'")
    if slope_weights is not None and gamma is not None:
        raise ValueError("slope_weights takes the place of gamma, so pass only one of them")
    if screen is not None and feature_groups is not None:
        raise ValueError(
            f"{spelled('screen')} ranks single features, so it would break up "
            f"{spelled('feature_groups')}; pass only one of them"
        )
    if is_traced(screen):
        screen = jnp.reshape(screen, ()).astype(np.int32)
    elif screen is not None:
        screen = np.int32(min(as_count("screen", screen, 1), p))
    grouped = as_flag("grouped", grouped) or family.shares_support
    if grouped or feature_groups is not None:
        recipe = _group_recipe(family, recipe.name, grouped)
        feature_groups = None if feature_groups is None else number_groups(feature_groups, data)
        gamma = as_scalar("within_groups", within_groups, dtype, *recipe.gamma[1:])
    else:
        if is_traced(within_groups) or np.any(within_groups):
            raise ValueError(f"{spelled('within_groups')} needs {spelled('feature_groups')}")
        default, allows, rule = recipe.gamma
        gamma = default if gamma is None else gamma
        gamma = as_scalar("gamma", gamma, dtype, allows, f"{rule} for penalty={penalty!r}")
        recipe.check(gamma)
    if recipe is SLOPE:
        slope_weights = weights_by_rank(slope_weights, gamma, p)
        as_scalar("l1_ratio", l1_ratio, dtype, lambda ratio: ratio == 1, "1 for penalty='slope'")
    if not recipe.kind.is_separable:
        together = "several outcomes" if family.shares_support else "grouped=True"
        cause = {SLOPE: "penalty='slope'", GROUPED: "feature_groups"}.get(recipe, together)
        for name, bound in (("lower", lower), ("upper", upper)):
            require(name, bound, is_sign_bound, f"0 or infinite with {cause}")
    has_unpenalised = penalty_factor is not None and (
        is_traced(penalty_factor) or not penalty_factor.all()
    )
    return PathOptions(
        as_scalar("l1_ratio", l1_ratio, dtype, lambda r: 0 <= r <= 1, "within [0, 1]"),
        gamma,
        penalty_factor,
        lower,
        upper,
        *as_stopping_rule(tol, max_steps, dtype),
        fit_intercept=np.bool_(fit_intercept),
        standardize=np.bool_(as_flag("standardize", standardize)),
        recipe=recipe,
        family=family,
        max_features=max_features,
        has_unpenalised=has_unpenalised,
        memory_budget=as_budget(memory_budget),
        feature_groups=feature_groups,
        slope_weights=slope_weights,
        screen=screen,
        storage=data.storage,
    )


def as_recipe(penalty: Any) -> Recipe:
    """From a name, or an object of the user's."""
    if isinstance(penalty, str):
        return PENALTIES[as_choice("penalty", penalty, PENALTIES)]
    if (recipe := own_recipe(penalty)).name in (*PENALTIES, GROUPED.name, ACROSS_CLASSES.name):
        raise ValueError(f"{type(penalty).__name__} needs a name other than {recipe.name!r}")
    return recipe


def _group_recipe(family: Family, penalty: str, grouped: bool) -> Recipe:
    if family.shares_support and penalty != "lasso":
        raise ValueError(
            f"the columns of a matrix y share their support through the lasso, not {penalty!r}; "
            "pass one as a vector, or for a fit to each on its own, use fit_many"
        )
    if grouped and not (family.has_free_shift or family.shares_support):
        raise ValueError(f"{spelled('grouped')} applies only to {setting('family', 'multinomial')}")
    if penalty != "lasso":
        raise ValueError(f"{spelled('feature_groups')} applies to the lasso, not to {penalty!r}")
    return ACROSS_CLASSES if grouped else GROUPED


def _non_negative(values: np.ndarray) -> np.ndarray:
    return values >= 0
