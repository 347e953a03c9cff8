"""The arguments of `fit_rvm`, checked."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.choosing import require_one_outcome
from jaxsparse._families.family import Family
from jaxsparse._families.gaussian import GAUSSIAN
from jaxsparse._inputs.buckets import padded
from jaxsparse._inputs.checks import Array, as_choice, as_scalar, as_stopping_rule
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.model_size import ModelSize
from jaxsparse._inputs.storage import Storage
from jaxsparse._runtime.policy import as_budget
from jaxsparse._rvm.warm import Earlier

RVM_TOL = 1e-5
RVM_MAX_STEPS = 5000
_LARGEST_DEFAULT_MODEL = 1023


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RVMOptions:
    """The likelihood, the stopping rule and the model's capacity."""

    tol: Array
    max_steps: Array
    noise_std: Array | None  # None unless the user fixes it
    model_size: ModelSize
    family: Family = dataclasses.field(metadata={"static": True})
    method: str = dataclasses.field(metadata={"static": True})
    fit_intercept: bool = dataclasses.field(metadata={"static": True})
    memory_budget: int | None = dataclasses.field(default=None, metadata={"static": True})
    earlier: Earlier | None = None  # the user's `init`
    storage: Storage = dataclasses.field(default=Storage(), metadata={"static": True})

    @classmethod
    def checked(
        cls,
        data: Data,
        *,
        family: Family,
        fit_intercept: bool,
        method: str = "sequential",
        noise_std: Any = None,
        keep: Any = None,
        tol: Any = RVM_TOL,
        max_steps: Any = RVM_MAX_STEPS,
        max_features: int | None = None,
        memory_budget: Any = None,
    ) -> "RVMOptions":
        """From the user's arguments."""
        require_one_outcome(family, "the RVM")
        if not has_evidence(family):
            raise ValueError(
                f"the RVM needs a whole likelihood, but the {family.name} family has a dispersion "
                "that it cannot estimate; use fit_cv"
            )
        model_size, dtype = ModelSize.checked(data, keep, max_features), data.X.dtype
        if noise_std is not None:
            if family != GAUSSIAN:
                raise ValueError("noise_std applies only to family='gaussian'")
            noise_std = as_scalar(
                "noise_std", noise_std, dtype, _is_deviation, "positive and finite"
            )
        method = as_choice("method", method, ("sequential", "fixed_point"))
        if method == "fixed_point" and family.joint_loss:
            raise ValueError(
                f"family={family.name!r} takes no method='fixed_point': it inverts a Hessian of "
                "all the features by way of the rows, which needs a loss whose rows and classes "
                "are apart"
            )
        tol, max_steps = as_stopping_rule(tol, max_steps, dtype)
        budget = as_budget(memory_budget)
        own = (tol, max_steps, noise_std, model_size, family, method, fit_intercept, budget)
        return cls(*own, storage=data.storage)

    def for_solver(self, p: int) -> "RVMOptions":
        """Padded to p features."""
        if (old := self.earlier) is None:
            return self
        earlier = old._replace(coef=padded(old.coef, p), alpha=padded(old.alpha, p))
        return dataclasses.replace(self, earlier=earlier)

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. These names are part of its format."""
        return self.model_size.settings() | {
            "tol": self.tol,
            "max_steps": self.max_steps,
            "noise_std": self.noise_std,
            **self.family.settings(),
            "method": self.method,
            "fit_intercept": self.fit_intercept,
        }

    def is_valid(self) -> jax.Array:
        """What `checked` would have checked, had the values been concrete."""
        noise = True if self.noise_std is None else _is_deviation(self.noise_std)
        return (self.tol > 0) & (self.max_steps > 0) & noise

    def capacity(self, n: int, p: int) -> int:
        """The most columns that the model may hold besides its first: features, for one class."""
        count, size = self.family.n_members, self.model_size
        default = min(max(n, 31), _LARGEST_DEFAULT_MODEL)
        return max(size.capacity(p * count, default), size.n_kept * count) + count - 1

    @property
    def n_forced(self) -> int:
        """The slots that every model has: those of the intercept, and of the kept features."""
        return (1 + self.model_size.n_kept) * self.family.n_members

    @property
    def kept_columns(self) -> jax.Array:
        """Those of the features that the user keeps, for every class."""
        count = self.family.n_members
        by_class = (
            self.model_size.kept_columns[:, None] * count + np.arange(count, dtype=np.int32)[None]
        )
        return by_class.ravel()


def _is_deviation(value: Array) -> Array:
    return (value > 0) & (value < jnp.inf)


def has_evidence(family: Family) -> bool:
    """Whether the RVM takes it. The only dispersion that it estimates is one outcome's noise."""
    return family == GAUSSIAN or not family.has_dispersion
