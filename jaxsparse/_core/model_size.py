"""How small and how large a searched model may be: the RVM's, or forward selection's."""

import dataclasses
from typing import Any

import jax

from jaxsparse._core.checks import Array, as_count
from jaxsparse._core.data import Data


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ModelSize:
    """The user's `keep` and `max_features`."""

    keep: Array  # (k,) features
    max_features: int | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def checked(cls, data: Data, keep: Any, max_features: int | None) -> "ModelSize":
        """From the user's arguments."""
        keep = data.features_named("keep", keep)
        if max_features is not None:
            max_features = as_count("max_features", max_features, len(keep))
        return cls(keep, max_features)

    def capacity(self, p: int, default: int) -> int:
        """The most features that the model may hold."""
        limit = max(default, len(self.keep)) if self.max_features is None else self.max_features
        return min(p, limit)
