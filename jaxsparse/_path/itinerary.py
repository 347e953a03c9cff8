"""Which lambdas a walk's next round solves.

A concave penalty's minimum depends on the start, so there a gap in the grid is crossed in short
strides, whose points are not kept.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._path.plan import BLOCK
from jaxsparse._path.problem import Problem

_STRIDE = 0.9
_ROUNDING = 0.999  # a grid with the stride's own ratio has no gaps
_LAST_STRIDE = _STRIDE**100  # of the top of the path. From there it jumps, as it must to reach 0.


class Leg(NamedTuple):
    """The lambdas of one round. Past those that are wanted, the last one repeats."""

    lambdas: jax.Array  # (K,)
    n_wanted: jax.Array
    is_detour: jax.Array | bool  # they are strides, and not of the grid


def next_leg(
    problem: Problem, grid: jax.Array, position: jax.Array, last: jax.Array, top: jax.Array
) -> Leg:
    """From the lambda `last` on to `grid[position]`, on a path that began at the lambda `top`."""
    rows = np.arange(min(BLOCK, len(grid)), dtype=np.int32)
    coming = grid.at[position + rows].get(mode="clip", wrap_negative_indices=False)
    n_left = jnp.minimum(len(rows), len(grid) - position)
    if problem.penalty.is_convex:
        return Leg(coming, n_left, False)

    def is_short_of(stride: jax.Array, lam: jax.Array) -> jax.Array:
        return (lam < _ROUNDING * stride) & (stride > _LAST_STRIDE * top)

    after_gap = is_short_of(_STRIDE * jnp.concatenate([last[None], coming[:-1]]), coming)
    strides = last * (_STRIDE ** (1.0 + rows)).astype(last.dtype)
    is_detour = after_gap[0]
    n_wanted = jnp.where(
        is_detour,
        jnp.sum(is_short_of(strides, coming[0]), dtype=jnp.int32),
        jnp.min(jnp.where(after_gap, rows, n_left)),
    )
    lambdas = jnp.where(is_detour, strides, coming)[jnp.minimum(rows, n_wanted - 1)]
    return Leg(lambdas, n_wanted, is_detour)
