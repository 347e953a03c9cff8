"""What the functions share that hand out a batch of refits on one X."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxsparse._inputs.tracing import is_traced
from jaxsparse._runtime import cluster
from jaxsparse._runtime.devices import plan
from jaxsparse._runtime.jobs import Job, progress_bar
from jaxsparse._runtime.policy import UNLIMITED, batches_are_wide

Options = TypeVar("Options", bound=Any)


def require_concrete(name: str, *arguments: Any) -> None:
    """Refuse a transform around a function that drives the devices from the host."""
    if is_traced(arguments):
        raise ValueError(f"{name} hands out its own work, so call it outside jit and vmap")


def sharing_x(options: Options) -> Options:
    """The members share X, but the driver sizes their batch, so a user's `vmap`'s thrift can go."""
    return dataclasses.replace(options, memory_budget=UNLIMITED if batches_are_wide() else None)


def run_members(
    function: Callable[[Any, Any], Any],
    shared: Any,
    members: Any,
    member_bytes: int,
    budget: int | None,
    bar: tuple[str, str, bool | None],
    n_units: int | None = None,
    **options: Any,
) -> Any:
    """`function(shared, member)` for each member, stacked, from every core and device.

    `members` is a pytree, whose first axis counts them. `bar` is a progress bar's title, its unit
    and whether to show it; by default a member is a unit. `options` are those of `Job`.
    """
    (title, unit, progress), chunks = bar, []
    count = len(jax.tree.leaves(members)[0])
    n_units = n_units or count

    def inputs(numbers: np.ndarray) -> Any:
        return jax.tree.map(lambda field: field[numbers], members)

    with cluster.together():
        schedule = plan(count, member_bytes, budget)
        job = Job(function, jax.device_get(shared), inputs, schedule, **options)
        job.ready()
    with progress_bar(title, n_units, unit, progress) as shown:
        for chunk in job.run(np.arange(count)):
            chunks.append(chunk.results)
            shown.update(int(chunk.numbers[-1] + 1) * n_units // count - shown.n)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)
