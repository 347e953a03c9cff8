"""The floating search (Pudil, Novovičová and Kittler, 1994), with swaps.

It keeps a record for each size: the best subset so far. It examines the smallest record that is
new, and refits each move from it that might break a record. It ends when none is new.
Shapes are as in `moves.py`, with L sizes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._methods.subsets.doubt import Doubt
from jaxsparse._methods.subsets.moves import (
    Candidates,
    Expansion,
    Submodel,
    expand,
)
from jaxsparse._methods.subsets.refits import Goal, Neighbours, Objective, Refits, Start, refit
from jaxsparse._numerics.control import run_if, select
from jaxsparse._numerics.status import Status

_MOST_SUSPECTS = 1024  # moves from one subset that only a hidden gain would make worth a refit
# The order of refits. Backward steps go first, for their costs. Moves not in doubt are below 0.
_BACKWARD, _SWAP, _FORWARD = 6, 4, 2
_HOPELESS = 0.1  # as in `Goal`
_MOST_VISITS = 1000  # for each size
_SPANNED = 100  # in units of eps: a column that is no further from the others is their sum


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
    status: jax.Array  # of a search that may have missed a better subset; else CONVERGED
    n_steps: jax.Array

    def with_refits(
        self, moves: _Moves, slots: jax.Array, fits: Refits, wins: jax.Array, status: jax.Array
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
            jnp.maximum(self.status, jnp.max(jnp.where(of_size, status[None], 0), axis=1)),
            self.n_steps + jnp.where(jnp.any(of_size, axis=1), fits.steps, 0),
        )


class _Examination(NamedTuple):
    records: Records
    untried: jax.Array  # (S, P)
    n_tried: jax.Array
    costs: jax.Array  # (S,) of emptying each slot
    priorities: Any = None  # (S, P)


class FloatingSearch(NamedTuple):
    """What stays the same throughout."""

    candidates: Candidates
    null: Submodel  # the kept features, with only the intercept fitted
    n_kept: int
    doubt: Doubt
    n_sure: int  # so many moves from each subset are refitted, whatever they promise
    exhaustive: bool  # whether that is all of them, each to its end
    goal: Goal

    def run(self) -> Records:
        """Until no record is new."""
        count = len(self.null.slots) - self.n_kept
        subsets = jax.tree.map(lambda own: jnp.stack([own] * count), self.null)
        subsets = subsets._replace(objective=jnp.full_like(subsets.objective, jnp.inf))
        zeros = jnp.zeros(count, jnp.int32)
        first = Records(subsets, jnp.arange(count) == 0, zeros, zeros)

        def unfinished(state: tuple[Records, jax.Array]) -> jax.Array:
            return jnp.any(state[0].is_new) & (state[1] < _MOST_VISITS * count)

        def turn(state: tuple[Records, jax.Array]) -> tuple[Records, jax.Array]:
            records, visits = state
            size = jnp.argmax(records.is_new).astype(jnp.int32)
            records = records._replace(is_new=records.is_new.at[size].set(False))
            return self._examine(records, size, unfinished(state)), visits + 1

        end = lax.while_loop(unfinished, turn, (first, jnp.int32(0)))[0]
        return end._replace(status=jnp.where(end.is_new, Status.MAX_STEPS.value, end.status))

    def _to_beat(self, records: Records, sizes: jax.Array) -> jax.Array:
        """The objective that breaks each size's record, by more than `tol` and than rounding."""
        best = records.subsets.objective
        return (best * (1 - self.goal.tol / 2) - self.goal.rounding).at[sizes].get(mode="clip")

    def _examine(self, records: Records, size: jax.Array, running: jax.Array) -> Records:
        subset = jax.tree.map(lambda field: field[size], records.subsets)
        expansion, allowed = expand(self.candidates, subset), self._allowed(subset)
        leaves, enters = _kinds(allowed.shape)
        sizes = size + enters.astype(jnp.int32) - leaves.astype(jnp.int32)
        width = min(refits_at_once(expansion.columns.shape[1]), allowed.size)

        def prioritised(state: _Examination) -> _Examination:
            return state._replace(priorities=self._priorities(expansion, size, state))

        def has_more(state: _Examination) -> jax.Array:
            return jnp.any(state.priorities > -jnp.inf)

        def may_go_on(state: _Examination) -> jax.Array:
            return (state.n_tried < self.n_sure) | (state.n_tried // width <= self.goal.max_steps)

        def try_next(state: _Examination) -> _Examination:
            best, places = lax.top_k(state.priorities.ravel(), width)
            leaving, entering = jnp.divmod(places, allowed.shape[1])
            moves = _Moves(leaving, entering, sizes[leaving, entering], best > -jnp.inf)
            records, values = self._try(state.records, expansion, moves)
            is_backward = moves.wanted & (leaving > 0) & (entering == 0)
            costs = state.costs.at[jnp.where(is_backward, leaving, len(allowed))].set(
                jnp.maximum(values - subset.objective, 0), mode="drop"
            )
            untried = state.untried.at[leaving, entering].min(~moves.wanted)
            return prioritised(_Examination(records, untried, state.n_tried + width, costs))

        untried = allowed & (sizes < len(records.is_new)) & running
        start = prioritised(_Examination(records, untried, jnp.int32(0), expansion.costs))
        end = lax.while_loop(lambda own: has_more(own) & may_go_on(own), try_next, start)
        is_cut = has_more(end) & (end.records.subsets.objective[size] == subset.objective)
        status = end.records.status.at[size].max(jnp.where(is_cut, Status.MAX_STEPS.value, 0))
        return end.records._replace(status=status)

    def _priorities(self, expansion: Expansion, size: jax.Array, state: _Examination) -> jax.Array:
        """(S, P) the order in which to refit the moves; -inf for those that are not worth it."""
        (leaves, enters), present = _kinds(state.untried.shape), expansion.subset.objective
        below, same, above = self._to_beat(state.records, size + jnp.arange(-1, 2, dtype=jnp.int32))
        record = jnp.where(enters == leaves, same, jnp.where(enters, above, below))
        change, second_order = expansion.changes(state.costs)
        margin = record - present - change  # by which each is predicted to break its record
        doubt = self.doubt.share(expansion) * second_order
        wider_doubt = doubt + self.doubt.hidden[None] * (state.costs[:, None] - change)

        in_doubt = ~(margin + doubt <= 0)
        most = jnp.where(margin + wider_doubt > 0, max(self.n_sure, _MOST_SUSPECTS), self.n_sure)
        # Once a swap has taken this subset's record, only a better swap is of any use.
        is_current = state.records.subsets.objective[size] == present
        is_worth = (in_doubt & leaves) | (is_current & (in_doubt | (state.n_tried < most)))

        tier = jnp.where(leaves, _SWAP, _FORWARD) + jnp.tanh(-change / self.null.objective)
        priority = jnp.where(enters, jnp.where(in_doubt, tier, margin / wider_doubt), _BACKWARD)
        is_worth = (is_worth & (record > 0)) | ~enters  # nothing beats a perfect fit
        return jnp.where(state.untried & is_worth, jnp.nan_to_num(priority), -jnp.inf)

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
        hopeless = _HOPELESS / (1 + self.doubt.hidden[moves.entering])
        goal = (
            self.goal if self.exhaustive else self.goal._replace(hopeless=hopeless, record=to_beat)
        )
        fits = refit(objective, start, covariance, moves.wanted, goal)
        wins = moves.wanted & (fits.objective < to_beat)
        eps, ones = jnp.finfo(to_beat.dtype).eps, jnp.ones_like(to_beat)
        novelty = run_if(jnp.any(wins), lambda _: models.novelty(loss.weight[0]), ones)
        # Between the two, a column may well add something, but no Hessian can resolve what.
        is_spanned, is_resolved = novelty <= _SPANNED * eps, novelty > eps**0.5
        status = jnp.where(fits.pending, Status.MAX_STEPS.value, 0)
        status = jnp.where(wins & ~is_resolved, Status.STALLED.value, status)
        status = jnp.where(is_spanned, 0, status).astype(jnp.int32)
        return records.with_refits(moves, slots, fits, wins & is_resolved, status), fits.objective


def _kinds(shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """(S, P) whether a feature leaves in each move, and whether one enters."""
    return lax.broadcasted_iota(jnp.int32, shape, 0) > 0, lax.broadcasted_iota(
        jnp.int32, shape, 1
    ) > 0


def _packed(slots: jax.Array, coef: jax.Array, objective: jax.Array) -> Submodel:
    order = jnp.argsort(slots < 0, stable=True)[:-1]
    return Submodel(slots[order], coef[:, order], objective)
