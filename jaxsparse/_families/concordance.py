"""Harrell's C (Harrell et al., 1982), in n log n steps."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._families.cox import Cox, CoxLoss
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._numerics.linalg import divide_or_zero, dot


def concordance(y: CoxLoss, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The chance that an event has a higher risk than a row that outlives it, with ties as half.

    A pair counts with the product of its weights. With no such pair, it is NaN.
    """
    concordant, comparable = _pairs(y, eta, weight)
    return jnp.where(comparable > 0, divide_or_zero(concordant, comparable), jnp.nan)


def comparable_pairs(rows: Outcome, weights: jax.Array) -> jax.Array:
    """Their weight, under each row of `weights`."""
    return _comparable_pairs(rows.nameless(), weights)


@jax.jit
def _comparable_pairs(rows: Outcome, weights: jax.Array) -> jax.Array:
    y = Cox().observed(rows)
    return lax.map(lambda weight: _pairs(y, 0 * weight, weight)[1], weights)


def _pairs(y: CoxLoss, eta: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
    sets, eta = y.events.sets, lax.stop_gradient(eta)
    rank = jnp.searchsorted(jnp.sort(eta), eta).astype(jnp.int32)
    counts = _outranked(rank, weight, sets.order, sets.last)
    if sets.entry is not None:  # less the rows that have yet to enter
        by_entry = jnp.argsort(sets.entry)
        waiting = jnp.searchsorted(sets.entry[by_entry], sets.first, "right").astype(jnp.int32)
        counts -= _outranked(rank, weight, by_entry, waiting)
    concordant, comparable = dot(counts, weight * y.y)
    rounding = jnp.finfo(eta.dtype).eps * jnp.sum(weight) ** 2
    return concordant, jnp.where(comparable > rounding, comparable, 0)


def _outranked(rank: jax.Array, weight: jax.Array, order: jax.Array, low: jax.Array) -> jax.Array:
    """(2, n) for each row i: the weight of those in `order[low[i]:]` that it outranks, and of all.

    It is a wavelet matrix (Claude et al., 2015): each bit of the rank, from the highest, divides
    the rows in two, and every range follows its own row's bit.
    """
    n = len(rank)

    def before(values: jax.Array) -> jax.Array:
        return jnp.pad(jnp.cumsum(values, dtype=values.dtype), (1, 0))

    def divide(state: tuple[jax.Array, ...], bit: jax.Array) -> tuple[tuple, jax.Array]:
        ranks, weights, low, high = state
        is_low, is_above = (ranks & bit) == 0, (rank & bit) > 0
        count, mass = before(is_low.astype(jnp.int32)), before(jnp.where(is_low, weights, 0))

        def moved(place: jax.Array, goes_up: jax.Array) -> jax.Array:
            return jnp.where(goes_up, count[-1] + place - count[place], count[place])

        places = moved(jnp.arange(n, dtype=jnp.int32), ~is_low)
        divided = (field.at[places].set(field, unique_indices=True) for field in (ranks, weights))
        below = jnp.where(is_above, mass[high] - mass[low], 0)
        return (*divided, moved(low, is_above), moved(high, is_above)), below

    bits = jnp.asarray(2 ** np.arange(n.bit_length(), dtype=np.int32)[::-1])
    start: tuple = (rank[order], weight[order], low, jnp.full_like(low, n))
    (_, weights, equal_from, equal_to), below = lax.scan(divide, start, bits)
    equal, everyone = before(weights), before(weight[order])
    outranked = jnp.sum(below, axis=0) + (equal[equal_to] - equal[equal_from]) / 2
    return jnp.stack([outranked, everyone[-1] - everyone[low]])
