"""How many problems run side by side, and control flow that stays cheap when they do."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

T = TypeVar("T")

# For a device that does not say how much it has.
_ASSUMED_MEMORY = 16 * 2**30

_LARGEST_WHOLE, _BLOCKS = 2**26, 32

_forced_wide = False


@contextlib.contextmanager
def accelerator_widths() -> Iterator[None]:
    """Batch as on an accelerator, whatever the backend. For tests and benchmarks."""
    global _forced_wide
    _forced_wide = True
    jax.clear_caches()
    try:
        yield
    finally:
        _forced_wide = False
        jax.clear_caches()


def batches_are_wide() -> bool:
    """A batched loop waits for its slowest member: a loss on a CPU, and the point of a GPU."""
    return _forced_wide or jax.default_backend() != "cpu"


def batch_width(n_members: int, member_bytes: int) -> int:
    """How many of `n_members` solves to vmap at once: what fits in half an accelerator."""
    if not batches_are_wide():
        return 1
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", _ASSUMED_MEMORY)
    return max(1, min(n_members, memory // 2 // member_bytes))


def map_members(function: Callable[[Any], T], members: Any, width: int) -> T:
    """Map over the leading axis, `width` members at a time."""
    if width == 1:
        return lax.map(function, members)
    # Padding the last batch spares lax.map a second copy of the program for the remainder.
    count = len(jax.tree.leaves(members)[0])
    n_batches = -(-count // width)
    width = -(-count // n_batches)
    padded = jnp.arange(n_batches * width).clip(max=count - 1)
    results = lax.map(function, jax.tree.map(lambda x: x[padded], members), batch_size=width)
    return jax.tree.map(lambda x: x[:count], results)


def in_blocks(
    function: Callable[..., T], size: int, *arrays: tuple[jax.Array, int], head: int | None = None
) -> T:
    """`function` of the arrays, each cut into blocks along its axis if `size` numbers are many.

    The leading axis of each result follows the cut. XLA holds whole intermediates, so this keeps
    those of a large X small. A `head` fills one more row, at the start of each result.
    """
    first, axis = arrays[0]
    if size <= _LARGEST_WHOLE:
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
        lambda part: jnp.full((count + extra, *part.shape[1:]), head or 0, part.dtype), shapes
    )
    return lax.fori_loop(0, -(-count // width), fill, blank)


def with_bounded_vmap(solve: Callable[..., T], member_bytes: int) -> Callable[..., T]:
    """Make a user's `vmap` of `solve` run `batch_width` members at a time.

    Each member's workspace can be as large as X, so hundreds at once would not fit.
    """
    bounded = custom_vmap(solve)

    @bounded.def_vmap
    def rule(n_members: int, is_batched: Any, *arguments: Any) -> tuple[T, Any]:
        flags = jax.tree.leaves(is_batched)
        width = batch_width(n_members, member_bytes)

        def solve_all(*arguments: Any) -> T:
            leaves, structure = jax.tree.flatten(arguments)

            def solve_member(own: dict[int, jax.Array]) -> T:
                merged = [own.get(index, leaf) for index, leaf in enumerate(leaves)]
                return solve(*jax.tree.unflatten(structure, merged))

            members = {index: leaf for index, leaf in enumerate(leaves) if flags[index]}
            return map_members(solve_member, members, width)

        # To a further vmap, this whole batch is one member.
        results = with_bounded_vmap(solve_all, width * member_bytes)(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return bounded


def pooled_over_vmap(pool: Callable[[jax.Array], jax.Array], value: jax.Array) -> jax.Array:
    """`value`; under `vmap`, `pool` of all members' values, which is then the same for all."""
    same = custom_vmap(lambda value: value)
    same.def_vmap(lambda _size, _is_batched, values: (same(pool(values)), False))
    return same(lax.stop_gradient(value))


def run_if(condition: jax.Array, compute: Callable[[jax.Array], T], otherwise: T) -> T:
    """Like `lax.cond`, but a vmapped batch skips `compute` when no member needs it.

    `compute` gets the condition, so that members which only tag along can skip its loops.
    """
    return lax.while_loop(
        lambda state: state[0],
        lambda state: (jnp.zeros_like(condition), compute(state[0])),
        (condition, otherwise),
    )[1]


def select(condition: jax.Array, chosen: T, otherwise: T) -> T:
    """`jnp.where` over two trees of the same shape."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
