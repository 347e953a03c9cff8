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
    Submodel,
    expand,
)
from jaxsparse._methods.subsets.refits import Goal, Neighbours, Objective, Refits, Start, refit
from jaxsparse._numerics.control import run_if, select
from jaxsparse._path.certificate import ROUNDING_ALLOWANCE


def refits_at_once(n: int) -> int:
    """On few rows, a narrow batch is all overhead."""
    return 8 if n > 512 else 32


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


class Records(NamedTuple):
    """The best subset of each size, from that of the kept features up."""

    subsets: Submodel  # with a first axis of L; the objective is infinite where there is none
    is_new: jax.Array  # (L,), as are the next two
    cut_short: jax.Array  # some refit of this size ran out of steps, and might have been the best
    n_steps: jax.Array

    def with_refits(
        self, moves: _Moves, slots: jax.Array, fits: Refits, wins: jax.Array
    ) -> "Records":
        """The best of each size's winners takes its record."""
        sizes = jnp.arange(len(self.is_new), dtype=jnp.int32)
        of_size = moves.wanted[None] & (moves.sizes[None] == sizes[:, None])
        values = jnp.where(of_size & wins[None], fits.objective[None], jnp.inf)
        winners, is_broken = jnp.argmin(values, axis=1), jnp.min(values, axis=1) < jnp.inf
        found = jax.vmap(_packed)(slots[winners], fits.coef[winners], fits.objective[winners])
        return Records(
            jax.vmap(select)(is_broken, found, self.subsets),
            self.is_new | is_broken,
            self.cut_short | jnp.any(of_size & fits.pending[None], axis=1),
            self.n_steps + jnp.where(jnp.any(of_size, axis=1), fits.steps, 0),
        )


class _Examination(NamedTuple):
    records: Records
    untried: jax.Array  # (S, P)
    costs: jax.Array  # (S,) of emptying each slot
    promises: jax.Array  # (S, P)


class FloatingSearch(NamedTuple):
    """What stays the same throughout."""

    candidates: Candidates
    null: Submodel  # the kept features, with only the intercept fitted
    n_kept: int
    n_rows: jax.Array
    n_sure: int  # so many moves from each subset are refitted, whatever they promise
    exhaustive: bool  # and then none is given up
    goal: Goal

    def run(self) -> Records:
        """It ends, because each record can fall by `tol` only so often."""
        count = len(self.null.slots) - self.n_kept
        subsets = jax.tree.map(lambda own: jnp.stack([own] * count), self.null)
        subsets = subsets._replace(objective=jnp.full_like(subsets.objective, jnp.inf))
        none = jnp.zeros(count, bool)
        first = Records(subsets, none.at[0].set(True), none, none.astype(jnp.int32))

        def turn(records: Records) -> Records:
            size, running = jnp.argmax(records.is_new).astype(jnp.int32), jnp.any(records.is_new)
            records = records._replace(is_new=records.is_new.at[size].set(False))
            return self._examine(records, size, running)

        return lax.while_loop(lambda records: jnp.any(records.is_new), turn, first)

    def _to_beat(self, records: Records, sizes: jax.Array) -> jax.Array:
        """The objective that breaks each size's record, by more than `tol` and than rounding."""
        best = records.subsets.objective
        rounding = (ROUNDING_ALLOWANCE * jnp.finfo(best.dtype).eps) ** 2 * self.null.objective
        return (best * (1 - self.goal.tol / 2) - rounding).at[sizes].get(mode="clip")

    def _examine(self, records: Records, size: jax.Array, running: jax.Array) -> Records:
        subset = jax.tree.map(lambda field: field[size], records.subsets)
        expansion, allowed = expand(self.candidates, subset), self._allowed(subset)
        leaves, enters = (lax.broadcasted_iota(jnp.int32, allowed.shape, a) > 0 for a in (0, 1))
        sizes = size + enters.astype(jnp.int32) - leaves.astype(jnp.int32)

        wanted = allowed & (sizes < len(records.is_new)) & running
        doubt, width = (
            self._doubt(expansion),
            min(refits_at_once(len(expansion.columns.T)), allowed.size),
        )

        def promises(records: Records, untried: jax.Array, costs: jax.Array) -> jax.Array:
            """The order in which to refit the moves; -inf for those that are not worth it."""
            below, same, above = self._to_beat(records, size + jnp.arange(-1, 2, dtype=jnp.int32))
            record = jnp.where(enters == leaves, same, jnp.where(enters, above, below))
            change, second_order = expansion.changes(costs)
            expected = subset.objective + change
            margin = jnp.minimum(record, self.null.objective) - expected
            in_doubt = ~(expected - doubt * second_order >= record)
            # Backward steps go first, for their costs, and then the swaps and the forward steps
            # that are in doubt. A subset that has lost its record needs only those swaps.
            rank = jnp.where(leaves, 4, 2) + jnp.tanh(margin / self.null.objective)
            rank = jnp.where(enters, jnp.where(in_doubt, rank, margin / second_order), 6)
            is_current = records.subsets.objective[size] == subset.objective
            has_room = jnp.sum(wanted & ~untried, dtype=jnp.int32) < self.n_sure
            is_worth = (in_doubt & leaves) | ~enters | (is_current & (in_doubt | has_room))
            return jnp.where(untried & is_worth, jnp.nan_to_num(rank), -jnp.inf)

        def try_next(state: _Examination) -> _Examination:
            best, places = lax.top_k(state.promises.ravel(), width)
            leaving, entering = jnp.divmod(places, allowed.shape[1])
            moves = _Moves(leaving, entering, sizes[leaving, entering], best > -jnp.inf)
            records, values = self._try(state.records, expansion, moves)
            emptied = jnp.where(
                moves.wanted & (leaving > 0) & (entering == 0), leaving, len(allowed)
            )
            costs = state.costs.at[emptied].set(
                jnp.maximum(values - subset.objective, 0), mode="drop"
            )
            untried = state.untried.at[leaving, entering].min(~moves.wanted)
            return _Examination(records, untried, costs, promises(records, untried, costs))

        first = records, wanted, expansion.costs
        start = _Examination(*first, promises(*first))
        return lax.while_loop(lambda own: jnp.any(own.promises > -jnp.inf), try_next, start).records

    def _doubt(self, expansion: Expansion) -> jax.Array | float:
        """The share of a move's second-order term by which the quadratic model may overstate it.

        It falls with the information in the rows. The constants were set against exhaustive
        searches, which `benchmarks/subsets.py` repeats on other data.
        """
        family = self.candidates.loss.family
        if family.is_quadratic:
            return 0.02  # for rounding
        information = self.n_rows * jnp.minimum(expansion.total_curvature, 0.25)
        return 0.4 if family.joins_rows else jnp.clip(2.5 / jnp.sqrt(information), 0.05, 0.4)

    def _allowed(self, subset: Submodel) -> jax.Array:
        """(S, P). The kept features start unfitted, and their only move is to stay."""
        slots, usable = subset.slots, self.candidates.X.inverse_scale[0] > 0
        may_leave = ((jnp.arange(len(slots)) > self.n_kept) & (slots > 0)).at[0].set(True)
        may_enter = usable.at[slots.clip(0)].set(False).at[0].set(True)
        is_fitted = subset.objective < jnp.inf
        return (may_leave[:, None] & may_enter[None] & is_fitted).at[0, 0].set(~is_fitted)

    def _try(
        self, records: Records, expansion: Expansion, moves: _Moves
    ) -> tuple[Records, jax.Array]:
        """Refit some moves, and enter those that break a record. Also returns their objectives."""
        slots, to_beat = (
            moves.slots_from(expansion.subset.slots),
            self._to_beat(records, moves.sizes),
        )
        models = Neighbours(expansion.columns, self.candidates.take(slots[:, -1]), slots >= 0)
        loss = self.candidates.loss.map(lambda field: jnp.tile(field, (len(slots), 1)))
        objective = Objective(models, loss, self.candidates.ridge)

        guess, covariance = jax.vmap(expansion.after)(moves.leaving, moves.entering)
        start = objective.at(objective.identified(guess))
        # Far from its centre the quadratic model may lead anywhere, even to an overflow.
        is_sane = (start.objective <= self.null.objective * 1.001) | ~moves.wanted
        null = jnp.pad(self.null.coef, ((0, 0), (0, 1)))[None]

        def restarted(_: jax.Array) -> tuple[Start, jax.Array]:
            own = objective.at(jnp.where(is_sane[:, None, None], start.coef, null))
            return own, objective.covariance(own.eta)

        start, covariance = run_if(~jnp.all(is_sane), restarted, (start, covariance))
        goal = self.goal if self.exhaustive else self.goal._replace(record=to_beat)
        fits = refit(objective, start, covariance, moves.wanted, goal)
        wins = moves.wanted & (fits.objective < to_beat)
        wins = run_if(jnp.any(wins), lambda _: wins & ~models.is_spanned(loss.weight[0]), wins)
        return records.with_refits(moves, slots, fits, wins), fits.objective


def _packed(slots: jax.Array, coef: jax.Array, objective: jax.Array) -> Submodel:
    order = jnp.argsort(slots < 0, stable=True)[:-1]
    return Submodel(slots[order], coef[:, order], objective)
