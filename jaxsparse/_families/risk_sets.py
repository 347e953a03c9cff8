"""Sums over the rows at risk at each event, and over the events at which a row is at risk.

Both are running totals in the order of time. Arrays keep the rows' own order, on their last axis.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._inputs.survival import Spells
from jaxsparse._numerics.sums import IN_BOUNDS, range_sums, running_total


class RiskSets(NamedTuple):
    """Each row's place in time. At one time, events come before the rows that are censored."""

    order: jax.Array  # (n,): the rows by place
    first: jax.Array  # (n,): a row is tied with the places from here up to, but without, `last`
    last: jax.Array
    entry: jax.Array | None  # the first place at which it is at risk; None if that is always 0
    stratum: jax.Array | None  # numbered below n

    @classmethod
    def of(cls, spells: Spells, event: jax.Array) -> "RiskSets":
        """From the rows' ranks."""
        key = 2 * spells.stop + (event == 0).astype(jnp.int32)
        order = jnp.argsort(key).astype(jnp.int32)

        def place(values: jax.Array, side: str) -> jax.Array:
            return jnp.searchsorted(jnp.asarray(key)[order], values, side).astype(jnp.int32)

        first, last = place(key, "left"), place(key, "right")
        if spells.start is None:
            return cls(order, first, last, None, None)
        entry, stratum = jnp.minimum(place(2 * spells.start + 1, "right"), first), spells.stratum
        if stratum is not None:
            stratum = jnp.searchsorted(jnp.asarray(stratum)[order], stratum).astype(jnp.int32)
        return cls(order, first, last, entry, stratum)

    def highest(self, values: jax.Array) -> jax.Array:
        """For each row, the greatest in its stratum. The last axis may have length 1."""
        if self.stratum is None:
            return jnp.max(values, axis=-1, keepdims=True)
        return _take(
            jnp.full_like(values, -jnp.inf).at[..., self.stratum].max(values), self.stratum
        )

    def over_spell(self, values: jax.Array) -> jax.Array:
        """For each row, the total over the rows at whose times it is at risk."""
        in_order = _take(values, self.order)
        if self.entry is None:
            return _take(running_total(in_order), self.last - 1)
        return range_sums(in_order, self.entry, self.last)

    def least_over_spell(self, values: jax.Array) -> jax.Array:
        """Likewise the minimum; infinite if there are none."""
        entry = jnp.zeros_like(self.last) if self.entry is None else self.entry
        return range_sums(_take(values, self.order), entry, self.last, jnp.minimum, jnp.inf)

    def at_risk(self, values: jax.Array) -> jax.Array:
        """For each row, the total over the rows at risk at its time: `over_spell`, transposed."""
        if self.entry is None:
            backwards = running_total(_take(values, self.order[::-1]))
            return _take(backwards, len(self.order) - 1 - self.first)
        return jax.vjp(self.over_spell, values)[1](values)[0]

    def tied(self, values: jax.Array) -> jax.Array:
        """For each row, the total over those that are tied with it."""
        by_row = values.reshape(-1, values.shape[-1]).T  # so each index moves adjacent numbers
        totals = jnp.zeros_like(by_row).at[self.first].add(by_row, **IN_BOUNDS)
        return totals.at[self.first].get(**IN_BOUNDS).T.reshape(values.shape)

    def tied_before(self, values: jax.Array) -> jax.Array:
        """Likewise over those with an earlier place, for small whole numbers."""
        before = running_total(in_order := _take(values, self.order)) - in_order
        return _take(before, jnp.argsort(self.order)) - _take(before, self.first)


def _take(values: jax.Array, index: jax.Array) -> jax.Array:
    return values.at[..., index].get(**IN_BOUNDS)
