"""What a path keeps of its options, so that it can be fitted again at another lambda."""

import dataclasses

import jax
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.buckets import unpadded
from jaxsparse._inputs.checks import Array, cast
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._path.options import PathOptions
from jaxsparse._path.pipeline import Estimate
from jaxsparse._path.recipe import Recipe


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Settings:
    """All are leaves, so that paths with different options can be stacked."""

    l1_ratio: jax.Array
    per_feature: jax.Array  # (3, p): the penalty factors, and the lower and upper bounds
    feature_groups: jax.Array | None  # (p,), counted from 1
    slope_weights: jax.Array | None  # (p,)
    tol: jax.Array
    max_steps: jax.Array
    fit_intercept: jax.Array
    standardize: jax.Array
    checksum: jax.Array  # of the rows, as in `Data`

    @classmethod
    def of(cls, found: Estimate, data: Data) -> "Settings":
        """From what the pipeline reported."""
        names = ("per_feature", "feature_groups", "slope_weights")
        vectors = {name: found.settings[name] for name in names}
        return cls(**found.settings | jax.tree.map(lambda v: unpadded(v, data.X.shape[1]), vectors))

    def require_same_rows(self, data: Data) -> None:
        """Refuse other outcomes or weights. X is taken on trust."""
        if is_traced(self.checksum, data.y, data.weight, data.offset):
            return
        if np.abs(data.checksum() - np.asarray(self.checksum)).max() > 1e-3:
            raise ValueError(
                "refit takes the y and the sample_weight that the path was fitted with, but these "
                "differ; for other rows, use fit_glm with init=path"
            )

    def as_options(self, data: Data, family: Family, recipe: Recipe, gamma: Array) -> PathOptions:
        """In the precision of `data`, which may not be the path's."""
        own, gamma = (self, gamma) if is_traced(self, gamma) else jax.device_get((self, gamma))
        factor, lower, upper = cast(own.per_feature, data.X.dtype)
        l1_ratio, gamma, tol = (cast(x, data.X.dtype) for x in (own.l1_ratio, gamma, own.tol))
        return PathOptions(
            *(l1_ratio, gamma, factor, lower, upper, tol, own.max_steps),
            fit_intercept=own.fit_intercept,
            standardize=own.standardize,
            recipe=recipe,
            family=family,
            max_features=None,
            feature_groups=own.feature_groups,
            slope_weights=None if own.slope_weights is None else cast(own.slope_weights, tol.dtype),
            storage=data.storage,
            has_unpenalised=is_traced(factor) or not factor.all(),
        )
