"""The arguments that every penalised fit shares."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.buckets import padded
from jaxsparse._inputs.checks import (
    Array,
)
from jaxsparse._inputs.storage import Storage
from jaxsparse._inputs.tracing import outside_any_transform
from jaxsparse._path.recipe import Recipe

MAX_STEPS = 1000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PathOptions:
    """The penalty and the stopping rule. Vectors are (p,), on the user's scale."""

    l1_ratio: Array
    gamma: Array  # (), or (K,) where cross-validation tries several
    penalty_factor: Array | None
    lower: Array
    upper: Array
    tol: Array
    max_steps: Array
    fit_intercept: Array
    standardize: Array
    recipe: Recipe = dataclasses.field(metadata={"static": True})
    family: Family = dataclasses.field(metadata={"static": True})
    max_features: int | None = dataclasses.field(metadata={"static": True})
    # False where every factor is known to be positive, which spares the code for the others.
    has_unpenalised: bool = dataclasses.field(metadata={"static": True})
    memory_budget: int | None = dataclasses.field(default=None, metadata={"static": True})
    feature_groups: Array | None = None  # counted from 1
    slope_weights: Array | None = None  # by rank
    screen: Array | None = None  # as in `filtered`
    storage: Storage = dataclasses.field(default=Storage(), metadata={"static": True})

    @property
    def structure(self) -> Array | None:
        """What a penalty that joins the features knows of them."""
        return self.feature_groups if self.slope_weights is None else self.slope_weights

    def for_solver(self, p: int) -> "PathOptions":
        """In an eager call, padded to p features, and with one structure whatever was given."""
        if not outside_any_transform():
            return self
        factor = np.ones_like(self.lower) if self.penalty_factor is None else self.penalty_factor
        names = ("lower", "upper", "feature_groups", "slope_weights")
        vectors = {name: getattr(self, name) for name in names}
        vectors["penalty_factor"] = factor
        return dataclasses.replace(self, **{name: padded(v, p) for name, v in vectors.items()})

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. These names are part of its format."""
        rare = {"feature_groups": self.feature_groups, "slope_weights": self.slope_weights}
        rare["screen"] = self.screen
        return {
            **{name: value for name, value in rare.items() if value is not None},
            **self.recipe.settings(),
            **self.family.settings(),
            "l1_ratio": self.l1_ratio,
            "gamma": self.gamma,
            "penalty_factor": self.penalty_factor,
            "lower": self.lower,
            "upper": self.upper,
            "tol": self.tol,
            "max_steps": self.max_steps,
            "fit_intercept": bool(self.fit_intercept),
            "standardize": bool(self.standardize),
            "max_features": self.max_features,
        }

    def is_valid(self) -> jax.Array:
        """What `check_options` would have checked, had the values been concrete."""
        per_column = (self.lower <= 0) & (self.upper >= 0)
        if self.penalty_factor is not None:
            per_column &= self.penalty_factor >= 0
        if (weights := self.slope_weights) is not None:
            falls = jnp.diff(weights, append=0) <= 0
            per_column &= falls & (weights[0] > 0) & (weights[0] < np.inf) & (self.l1_ratio == 1)
        if not self.recipe.kind.is_separable:
            per_column &= is_sign_bound(self.lower) & is_sign_bound(self.upper)
        scalars = (self.l1_ratio >= 0) & (self.l1_ratio <= 1) & (self.tol > 0)
        scalars &= jnp.all(self.recipe.gamma.allows(self.gamma))
        if self.screen is not None:
            scalars &= self.screen > 0
        return jnp.all(per_column) & scalars & (self.max_steps > 0)


def is_sign_bound(bound: Array) -> Array:
    """Whether it fixes at most a sign. No other bound commutes with a joint shrinking."""
    return (bound == 0) | (abs(bound) == np.inf)
