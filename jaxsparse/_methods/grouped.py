"""What `feature_groups`, `grouped` and `within_groups` stand for."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import Array, require
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._path.recipe import Parameter, Recipe
from jaxsparse._penalties.groups import AcrossClasses, GroupLasso


class _Grouped(Recipe):
    @property
    def has_gamma(self) -> bool:
        return False  # the user calls it `within_groups`


_WITHIN = Parameter(0.0, lambda share: (share >= 0) & (share <= 1), "within [0, 1]")
GROUPED = _Grouped("group", _WITHIN, GroupLasso)
ACROSS_CLASSES = _Grouped("grouped", _WITHIN, AcrossClasses)


def number_groups(labels: Any, data: Data) -> Array:
    """(p,) each feature's group, counted from 1."""
    name = "feature_groups"
    if is_traced(labels):
        labels = data.per_feature(name, labels)
        return 1 + jnp.unique(labels, return_inverse=True, size=len(labels))[1].astype(jnp.int32)
    if isinstance(labels, str):
        if labels != "columns" or data.schema.columns is None:
            raise ValueError(
                f"{name} must have a label for each column of X, but it is {labels!r}; "
                "'columns' works only where a frame is passed straight to a fitting function"
            )
        return np.array([1 + feature.column for feature in data.schema.features], np.int32)
    import pandas as pd

    labels = np.asarray(data.schema.in_order(name, labels), object)
    if labels.ndim != 1 or any(isinstance(label, list | set | np.ndarray) for label in labels):
        raise ValueError(
            f"{name} must have one label for each column of X, such as [0, 0, 1, 2, 1]"
        )
    require(name, labels, pd.notna, "free of missing labels")
    return data.per_feature(name, 1 + pd.factorize(labels)[0]).astype(np.int32)
