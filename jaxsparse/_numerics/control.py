"""Control flow that stays cheap under `vmap`, and on large arrays."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._inputs.tracing import array_module, outside_any_transform
from jaxsparse._numerics.shards import varying_like

T = TypeVar("T")

_LARGEST_WHOLE, _BLOCKS = 2**26, 32


def run_if(condition: jax.Array, compute: Callable[[jax.Array], T], otherwise: T) -> T:
    """Like `lax.cond`, but a vmapped batch skips `compute` when no member needs it.

    `compute` gets the condition, so that members which only tag along can skip its loops.
    """
    return repeat_while(
        lambda state: state[0],
        lambda state: (array_module().zeros_like(condition), compute(state[0])),
        (condition, otherwise),
    )[1]


def repeat_while(running: Callable[[T], Any], turn: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`, which in an eager call the host runs, so that `turn` goes in stages."""
    if not outside_any_transform():
        return lax.while_loop(running, turn, state)
    while running(state):
        state = turn(state)
    return state


def select(condition: jax.Array, chosen: T, otherwise: T) -> T:
    """`jnp.where` over two trees of the same shape."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def in_blocks(
    function: Callable[..., T],
    size: int,
    *arrays: tuple[jax.Array, int],
    head: Any = None,
    most: int | None = None,
) -> T:
    """`function` of the arrays, each cut into blocks along its axis if `size` is over `most`.

    The leading axis of each result follows the cut. XLA holds whole intermediates, so this keeps
    those of a large X small. A `head` fills one more row, at the start of each result.
    """
    first, axis = arrays[0]
    if size <= (most or _LARGEST_WHOLE):
        whole = function(*(array for array, _ in arrays))
        if head is None:
            return whole
        return jax.tree.map(lambda x: jnp.concatenate([jnp.full_like(x[:1], head), x]), whole)
    count = first.shape[axis]
    width, extra = -(-count // _BLOCKS), int(head is not None)

    def of_block(start: Any) -> T:
        return function(*(lax.dynamic_slice_in_dim(a, start, width, axis) for a, axis in arrays))

    def fill(number: jax.Array, whole: T) -> T:
        start = jnp.minimum(number * width, count - width)  # the last block may overlap
        put = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start + extra, axis=0)
        return jax.tree.map(put, whole, of_block(start))

    shapes = jax.eval_shape(of_block, 0)
    blank = jax.tree.map(
        lambda part: jnp.full((count + extra, *part.shape[1:]), head if extra else 0, part.dtype),
        shapes,
    )
    return lax.fori_loop(
        0, -(-count // width), fill, varying_like([array for array, _ in arrays], blank)
    )
