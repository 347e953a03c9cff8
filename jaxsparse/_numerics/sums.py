"""Sums along the last axis, and over the classes of one fit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._numerics.linalg import dot
from jaxsparse._numerics.shards import varying_like

_BLOCK, _FEW = 16, 1024
# For `.at[index]`, where the index needs no check.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def running_total(values: jax.Array) -> jax.Array:
    """`jnp.cumsum`, which on a CPU is several times slower than these products with a triangle."""
    *batch, n = values.shape
    if values.size <= _FEW or n <= _BLOCK:
        return jnp.cumsum(values, axis=-1)
    others = [(0, 0)] * len(batch)
    blocks = jnp.pad(values, [*others, (0, -n % _BLOCK)]).reshape(-1, _BLOCK)
    within = dot(blocks, jnp.asarray(np.triu(np.ones((_BLOCK, _BLOCK), values.dtype))))
    within = within.reshape(*batch, -1, _BLOCK)
    before = jnp.pad(running_total(within[..., -1])[..., :-1], [*others, (1, 0)])
    return (within + before[..., None]).reshape(*batch, -1)[..., :n]


def range_sums(
    values: jax.Array, low: jax.Array, high: jax.Array, add: Any = jnp.add, zero: float = 0
) -> jax.Array:
    """The sum of `values[..., low[i] : high[i]]` for each i, or that under another `add`.

    A difference of running totals would lose a small range beside a large one. So each range is
    cut into runs whose lengths are powers of two, and nothing is subtracted.
    """
    *batch, n = values.shape

    def add_runs(sums: tuple[jax.Array, jax.Array], length: jax.Array) -> tuple[tuple, None]:
        runs, total = sums
        is_used = ((high - low) & length) > 0
        first = jnp.where(is_used, low + ((high - low) & (length - 1)), n)
        later = lax.dynamic_slice_in_dim(
            jnp.pad(runs, ((0, n), (0, 0)), constant_values=zero), length, n + 1
        )
        own = runs.at[first].get(**IN_BOUNDS)
        return (add(runs, later), add(total, own)), None

    # With the other axes last, each index moves a whole row of memory.
    runs = jnp.pad(values.reshape(-1, n).T, ((0, 1), (0, 0)), constant_values=zero)
    start = varying_like(
        (values, low), (runs, jnp.full((len(low), runs.shape[1]), zero, runs.dtype))
    )
    lengths = jnp.asarray(2 ** np.arange(n.bit_length(), dtype=np.int32))
    return lax.scan(add_runs, start, lengths)[0][1].T.reshape(*batch, -1)


def less_products(start: jax.Array, left: jax.Array, right: jax.Array) -> jax.Array:
    """`start - sum(left * right)` over the last axis, rounded only once, however far they cancel.

    Half-length numbers multiply exactly (Dekker, 1971), and multiples of one unit add exactly.
    """
    limits = jnp.finfo(start.dtype)
    high, higher = (
        lax.reduce_precision(x, limits.nexp, limits.nmant // 2 - 1)
        for x in lax.stop_gradient((left, right))
    )
    main = high * higher
    most = jnp.sum(jnp.abs(main), axis=-1, keepdims=True)
    unit = jnp.ldexp(jnp.full_like(most, limits.eps), jnp.frexp(most)[1]).clip(limits.tiny)
    coarse = jnp.round(main / unit) * unit
    fine = (main - coarse) + high * (right - higher) + (left - high) * right
    return (start - coarse.sum(axis=-1)) - fine.sum(axis=-1)


def over_classes(reduce: Callable[..., jax.Array], values: jax.Array, n_classes: int) -> jax.Array:
    """For each member on the first axis, `reduce` of the adjacent ones that make up its fit."""
    if n_classes == 1:
        return values
    by_fit = values.reshape(-1, n_classes, *values.shape[1:])
    reduced = reduce(by_fit, axis=1, keepdims=True)
    return jnp.broadcast_to(reduced, by_fit.shape).reshape(values.shape)
