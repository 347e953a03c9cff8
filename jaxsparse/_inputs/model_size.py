"""How small and how large a searched model may be."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import Array, as_count
from jaxsparse._inputs.data import Data


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ModelSize:
    """The user's `keep` and `max_features`."""

    # (k,) features. Never empty: on several devices, that crashes JAX 0.11.2's compiler.
    keep: Array | None
    max_features: int | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def checked(cls, data: Data, keep: Any, max_features: int | None) -> "ModelSize":
        """From the user's arguments."""
        keep = data.features_named("keep", keep)
        if max_features is not None:
            max_features = as_count("max_features", max_features, len(keep))
        return cls(keep if len(keep) else None, max_features)

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. These names are part of its format."""
        keep = np.zeros(0, np.int32) if self.keep is None else self.keep
        return {"keep": keep, "max_features": self.max_features}

    @property
    def n_kept(self) -> int:
        """How many features `keep` names."""
        return 0 if self.keep is None else len(self.keep)

    def mask(self, p: int) -> np.ndarray:
        """(p,) which features a concrete `keep` names."""
        return np.isin(np.arange(p), [] if self.keep is None else self.keep)

    @property
    def kept_columns(self) -> Array:
        """`keep` as columns of the design, where column 0 is the intercept's."""
        return jnp.zeros(0, jnp.int32) if self.keep is None else self.keep + 1

    def capacity(self, p: int, default: int) -> int:
        """The most features that the model may hold."""
        limit = max(default, self.n_kept) if self.max_features is None else self.max_features
        return min(p, limit)
