"""The RVM's capacities and memory."""

import dataclasses

import jax
import numpy as np

from jaxsparse._inputs.buckets import bucket
from jaxsparse._inputs.checks import Array
from jaxsparse._runtime.policy import require_budget
from jaxsparse._rvm.options import RVMOptions


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RVMPlan:
    """Shapes may be padded. The most features that the model may hold are not."""

    max_features: Array
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})
    capacities: tuple[int, ...] = dataclasses.field(metadata={"static": True})  # slots, rising
    bytes: int = dataclasses.field(metadata={"static": True})  # about, besides the copies of X

    def describe(self) -> tuple[str, ...]:
        """The capacities, in words."""
        return tuple(f"search of {min(slots - 1, self.max_features)}" for slots in self.capacities)


def plan_rvm(shape: tuple[int, int], options: RVMOptions, *, pads: bool) -> RVMPlan:
    """The plan for X of this shape."""
    max_features = options.capacity(*shape)
    n, p = bucket(*shape, pads and options.storage.is_plain)
    sizes = (*capacities(max_features)[:-1], options.capacity(n, p) + 1)
    slots = sizes[-1]
    from_all = 2 * n * p + 5 * min(n, p) ** 2 if options.method == "fixed_point" else 0
    floats = 3 * slots * (n + p) * options.family.n_members + 8 * slots**2 + from_all
    floats += 4 * n * p * options.family.joins_rows  # every column goes through the Hessian
    dtype = options.tol.dtype
    n_bytes = dtype.itemsize * floats + options.storage.matrix_bytes(n, p, dtype)
    require_budget("fit", n_bytes, options.memory_budget)
    return RVMPlan(np.int32(max_features), (n, p), sizes, n_bytes)


def capacities(max_features: int) -> list[int]:
    """A step costs the square of its slots, so small models run in small loops."""
    largest = max_features + 1
    middle = (8 * round(largest / 2.6**power / 8) for power in (2, 1))
    return [*([32] if largest >= 64 else []), *(m for m in middle if m >= 96), largest]
