"""Loops and choices in which the members of a `vmap` keep step. Without one, they cost nothing.

JAX's own rule for a batched loop copies the whole state at every turn, to preserve that of the
members which have finished. On an accelerator, those copies can be most of the bytes moved.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from jaxsparse._numerics.control import select

T = TypeVar("T")


def pooled_over_vmap(pool: Callable[[jax.Array], jax.Array], value: jax.Array) -> jax.Array:
    """`value`; under `vmap`, `pool` of all members' values, which is then the same for all."""
    same = custom_vmap(lambda value: value)
    same.def_vmap(lambda _size, _is_batched, values: (same(pool(values)), False))
    return same(lax.stop_gradient(value))


def in_lockstep(
    running: Callable[[T], jax.Array], turn: Callable[[T, jax.Array], T], state: T
) -> T:
    """A `while_loop` in which a member that has finished takes turns until the whole batch has.

    `turn` is told whether its member is running. It must keep whatever is read after the loop, and
    whatever `running` reads, with `unless_idle`. The rest may turn to nonsense.
    """
    return lax.while_loop(
        lambda state: pooled_over_vmap(jnp.any, running(state)),
        lambda state: turn(state, running(state)),
        state,
    )


def unless_idle(is_running: jax.Array, new: T, old: T) -> T:
    """`new`, but for a member that only tags along in a batch. Alone, a member never does."""
    choose = custom_vmap(lambda _is_running, new, _old: new)

    @choose.def_vmap
    def rule(size: int, is_batched: Any, *arguments: Any) -> tuple[T, Any]:
        axes = jax.tree.map(lambda batched: 0 if batched else None, tuple(is_batched))
        chosen = jax.vmap(select, axes, axis_size=size)(*arguments)
        return chosen, jax.tree.map(lambda _: True, chosen)

    return choose(is_running, new, old)
