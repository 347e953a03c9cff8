"""The floating search (Pudil, Novovičová and Kittler, 1994), with swaps.

It keeps a record for each size: the best subset so far. It examines the smallest record that is
new, and refits each move from it that might break a record. It ends when none is new.
Shapes are as in `moves.py`, with L sizes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._methods.subsets.moves import (
    Candidates,
    Expansion,
    Subset,
    expand,
    ridged_inverse,
)
from jaxsparse._methods.subsets.refits import Goal, Neighbours, Objective, refit
from jaxsparse._numerics.control import select
from jaxsparse._numerics.linalg import inner
from jaxsparse._path.certificate import ROUNDING_ALLOWANCE

REFITS_AT_ONCE = 8
# A move is refitted if it would break a record with its cost less, and its gain more, by this
# factor. For least squares it has only rounding to allow for.
_SLACK, _SLACK_OF_SQUARES = 1.2, 1.02


class Records(NamedTuple):
    """The best subset of each size, from that of the kept features up."""

    subsets: Subset  # with a first axis of L; the objective is infinite where there is none
    is_new: jax.Array  # (L,), as are the next two
    cut_short: jax.Array  # some refit of this size ran out of steps, and might have been the best
    n_steps: jax.Array


class Search(NamedTuple):
    """What stays the same throughout."""

    candidates: Candidates
    null: Subset  # the kept features, with only the intercept fitted
    n_kept: int
    exhaustive: bool
    goal: Goal

    def run(self) -> Records:
        """A size that is left new was cut short by `max_steps`."""
        count = len(self.null.slots) - self.n_kept
        subsets = jax.tree.map(lambda own: jnp.stack([own] * count), self.null)
        subsets = subsets._replace(objective=jnp.full_like(subsets.objective, jnp.inf))
        none = jnp.zeros(count, bool)
        first = Records(subsets, none.at[0].set(True), none, none.astype(jnp.int32))

        def unfinished(state: tuple[Records, jax.Array]) -> jax.Array:
            return jnp.any(state[0].is_new & (state[1] < self.goal.max_steps))

        def turn(state: tuple[Records, jax.Array]) -> tuple[Records, jax.Array]:
            records, visits = state
            size = jnp.argmax(records.is_new & (visits < self.goal.max_steps)).astype(jnp.int32)
            records = records._replace(is_new=records.is_new.at[size].set(False))
            return self._examine(records, size, unfinished(state)), visits.at[size].add(1)

        return lax.while_loop(unfinished, turn, (first, first.n_steps))[0]

    def _to_beat(self, records: Records, sizes: jax.Array) -> jax.Array:
        """The objective that breaks each size's record, by more than `tol` and than rounding."""
        best = records.subsets.objective
        rounding = (ROUNDING_ALLOWANCE * jnp.finfo(best.dtype).eps) ** 2 * self.null.objective
        return (best * (1 - self.goal.tol / 2) - rounding).at[sizes].get(mode="clip")

    def _examine(self, records: Records, size: jax.Array, running: jax.Array) -> Records:
        subset = jax.tree.map(lambda field: field[size], records.subsets)
        expansion, loss = expand(self.candidates, subset), self.candidates.loss
        cost, gain = expansion.costs_and_gains()
        slack = _SLACK_OF_SQUARES if loss.family.is_quadratic else _SLACK
        enters = lax.broadcasted_iota(jnp.int32, gain.shape, 1) > 0
        leaves = lax.broadcasted_iota(jnp.int32, gain.shape, 0) > 0
        sizes = size + enters.astype(jnp.int32) - leaves.astype(jnp.int32)
        hope = subset.objective + cost[:, None] / slack - slack * jnp.where(enters, gain, 0)
        allowed = self._allowed(subset) & (sizes < len(records.is_new)) & running
        hope = jnp.nan_to_num(hope, nan=0, posinf=0, neginf=0)
        weighted = expansion.columns * loss.weight[:1]
        plain_gram = inner(weighted, expansion.columns)[None]

        def promise(records: Records, untried: jax.Array) -> jax.Array:
            """By how much each move might break its record; -inf if it is not worth a refit."""
            below, same, above = self._to_beat(records, size + jnp.arange(-1, 2, dtype=jnp.int32))
            record = jnp.where(enters == leaves, same, jnp.where(enters, above, below))
            is_worth = untried & ((hope < record) | self.exhaustive)
            return jnp.where(is_worth, jnp.minimum(record, self.null.objective) - hope, -jnp.inf)

        def try_next(state: tuple[Records, jax.Array]) -> tuple[Records, jax.Array]:
            records, promises = state
            width = min(REFITS_AT_ONCE, promises.size)
            best, moves = lax.top_k(promises.ravel(), width)
            leaving, entering = jnp.divmod(moves, promises.shape[1])
            batch = _Moves(leaving, entering, sizes[leaving, entering], best > -jnp.inf)
            records = self._try(records, expansion, plain_gram, batch)
            return records, promise(records, (promises > -jnp.inf).at[leaving, entering].set(False))

        start = records, promise(records, allowed)
        return lax.while_loop(lambda state: jnp.any(state[1] > -jnp.inf), try_next, start)[0]

    def _allowed(self, subset: Subset) -> jax.Array:
        """(S, P). The kept features start unfitted, and their only move is to stay."""
        slots, usable = subset.slots, self.candidates.X.inverse_scale[0] > 0
        may_leave = ((jnp.arange(len(slots)) > self.n_kept) & (slots > 0)).at[0].set(True)
        may_enter = usable.at[slots.clip(0)].set(False).at[0].set(True)
        is_fitted = subset.objective < jnp.inf
        return (may_leave[:, None] & may_enter[None] & is_fitted).at[0, 0].set(~is_fitted)

    def _try(
        self, records: Records, expansion: Expansion, plain_gram: jax.Array, moves: "_Moves"
    ) -> Records:
        """Refit some moves, and enter those that break a record."""
        candidates, width = self.candidates, len(moves.wanted)
        slots = moves.slots_from(expansion.subset.slots)
        models = Neighbours(expansion.columns, candidates.take(slots[:, -1]), slots >= 0)
        loss = candidates.loss.map(lambda field: jnp.tile(field, (width, 1)))
        objective = Objective(models, loss, candidates.ridge)
        wanted = moves.wanted & ~models.is_spanned(loss.weight[:1], plain_gram)

        # Far from its centre the quadratic model may lead anywhere, even to an overflow.
        guess = objective.identified(expansion.minimisers(moves.leaving, moves.entering))
        is_sane = objective.at(guess)[1] <= self.null.objective
        null = jnp.pad(self.null.coef, ((0, 0), (0, 1)))[None]
        start = jnp.where(is_sane[:, None, None], guess, null)
        grams = models.grams(expansion.curvature[None], expansion.gram[None])
        to_beat = self._to_beat(records, moves.sizes)
        goal = self.goal if self.exhaustive else self.goal._replace(record=to_beat)
        fits = refit(objective, start, ridged_inverse(grams, candidates.ridge), wanted, goal)

        of_size = wanted[None] & (
            moves.sizes[None] == jnp.arange(len(records.is_new), dtype=jnp.int32)[:, None]
        )
        values = jnp.where(
            of_size & (fits.objective < to_beat)[None], fits.objective[None], jnp.inf
        )
        winners, is_broken = jnp.argmin(values, axis=1), jnp.min(values, axis=1) < jnp.inf
        found = jax.vmap(_packed)(slots[winners], fits.coef[winners], fits.objective[winners])
        return Records(
            jax.vmap(select)(is_broken, found, records.subsets),
            records.is_new | is_broken,
            records.cut_short | jnp.any(of_size & fits.pending[None], axis=1),
            records.n_steps + jnp.where(jnp.any(of_size, axis=1), fits.steps, 0),
        )


class _Moves(NamedTuple):
    """(W,) each."""

    leaving: jax.Array
    entering: jax.Array
    sizes: jax.Array  # of the models that they lead to
    wanted: jax.Array

    def slots_from(self, slots: jax.Array) -> jax.Array:
        """(W, S + 1), with the newcomer last."""
        places = jnp.arange(len(slots), dtype=jnp.int32)[None]
        staying = jnp.where((places == self.leaving[:, None]) & (places > 0), -1, slots[None])
        return jnp.hstack([staying, jnp.where(self.entering > 0, self.entering, -1)[:, None]])


def _packed(slots: jax.Array, coef: jax.Array, objective: jax.Array) -> Subset:
    order = jnp.argsort(slots < 0, stable=True)[:-1]
    return Subset(slots[order], coef[:, order], objective)
