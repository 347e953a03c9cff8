"""Recognise classes, or counts of 0, that unpenalised columns separate, wholly or in part.

The gradient then vanishes as the coefficients run to infinity, so the certificate alone would
call the fit converged. The proof of separation is a direction that moves some rows towards their
labels, and none against. The fit offers two guesses at one: its next Newton step, if it is still
on its way out, and its own coefficients, if it has gone so far that the loss is flat. Each also
moves rows that overlap, so it is projected to hold those still.

A guess can fail, so finding none proves nothing. A fit counts as finite only by the proof in
`overlap.py`, and a search for that which fails gives a third guess.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._design.subset import Subset
from jaxsparse._numerics.control import run_if, select
from jaxsparse._numerics.linalg import conjugate_gradients, divide_or_zero
from jaxsparse._path.overlap import Balance, first_balance, holds_still, rebalance
from jaxsparse._path.problem import Point, Problem

# The residual below which a row may be on its way to a perfect fit.
_WELL_FITTED = 0.02
# A smaller move is no sign of separation. Under it, each guess moves some row by 1 or more.
_FAR = 0.5
_MAX_PROJECTIONS = 8
# In units of eps, relative to a direction's largest move: what still counts as no move.
_ROUNDING = 64
# For each attempt: the rounds of balancing so far, and the power of eps that passes as balanced.
# One round clears most fits. The laxer test waits for the fit's own two guesses to fail. The last
# attempt starts again without the faint rows.
_ROUNDS, _BALANCED = (1, 1, 16, 8), (0.5, 0.5, 0.35, 0.35)


class _Guess(NamedTuple):
    step: jax.Array  # (G, size): the direction, in the coefficients
    move: jax.Array  # (G, n): its change in the linear predictor
    held: jax.Array  # (G, n): the rows that it must not move


class _Search(NamedTuple):
    balance: Balance
    undecided: jax.Array  # (G,), as is `separated`
    separated: jax.Array
    attempts: jax.Array


def find_separation(
    problem: Problem, point: Point, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Of the `wanted` members, (G,): those with no finite minimum, and those left in doubt."""
    unpenalised = unpenalised_at(problem, point) & wanted[:, None]
    penalty, loss = problem.penalty, problem.loss
    unbounded = jnp.isinf(jnp.where(point.coef < 0, penalty.lower, penalty.upper))
    free = unpenalised & unbounded & (point.coef > penalty.lower) & (point.coef < penalty.upper)
    working, eps = Subset.of(problem.X, unpenalised), jnp.finfo(point.eta.dtype).eps
    trapped = loss.escape() == 0

    coef = jnp.where(free, point.coef, 0)
    misfitted = jnp.abs(loss.residuals(point.eta)) >= _WELL_FITTED
    fitted = _Guess(coef, working.times(coef), misfitted | trapped)
    # No allowance for rounding: an outlier's margin would excuse the other rows' errors.
    separated = _is_proof(problem, fitted.move, rounding=0)
    no_proof = jnp.zeros_like(separated)

    def newton(_: Balance, moving: jax.Array) -> tuple[_Guess, jax.Array]:
        curvature = loss.curvature(point.eta)
        step = _solve(working, moving, curvature, -point.gradient, curvature, 1e-3)
        step = jnp.where(_meets_bound(problem, step), 0, step)
        move = working.times(step)
        held = (_towards_labels(problem, move) <= 0) | trapped
        return _Guess(step, move, held), _is_proof(problem, move)

    def unbalanced(balance: Balance, _: jax.Array) -> tuple[_Guess, jax.Array]:
        step = jnp.where(_meets_bound(problem, balance.step), 0, balance.step)
        move = working.times(step)
        towards = _towards_labels(problem, move)
        furthest = jnp.max(towards, axis=1, keepdims=True)
        step, move = (divide_or_zero(field, furthest) for field in (step, move))
        return _Guess(step, move, (towards <= _WELL_FITTED * furthest) | trapped), no_proof

    def attempt(state: _Search) -> _Search:
        number, asked = state.attempts, unpenalised & state.undecided[:, None]
        allowed = eps ** jnp.asarray(_BALANCED, eps.dtype)[number]
        rounds = jnp.asarray(_ROUNDS, jnp.int32)[number]
        is_last = number == len(_ROUNDS) - 1
        balance = select(is_last, first_balance(problem, point, free, False), state.balance)
        balance = rebalance(problem, working, asked, balance, allowed, rounds)
        finite = balance.imbalance <= allowed
        finite = run_if(
            is_last,
            lambda wanted: finite & holds_still(problem, working, asked & wanted, balance),
            finite,
        )
        undecided = state.undecided & ~finite

        def look(wanted: jax.Array) -> jax.Array:
            moving = jnp.where(number < 2, free, balance.free) & (undecided & wanted)[:, None]
            guessers = (newton, lambda *_: (fitted, no_proof), unbalanced)
            guess, found = lax.switch(number, guessers, balance, moving)
            return found | _leads_to_proof(problem, working, moving & ~found[:, None], guess)

        found = undecided & run_if(jnp.any(undecided) & ~is_last, look, no_proof)
        return _Search(balance, undecided & ~found, state.separated | found, number + 1)

    def unfinished(state: _Search) -> jax.Array:
        return jnp.any(state.undecided) & (state.attempts < len(_ROUNDS))

    undecided = jnp.any(unpenalised, axis=1) & ~separated
    start = _Search(first_balance(problem, point, free, True), undecided, separated, jnp.int32(0))
    end = lax.while_loop(unfinished, attempt, start)
    return end.separated, end.undecided


def unpenalised_at(problem: Problem, point: Point) -> jax.Array:
    """The coordinates that neither a penalty nor bounds keep from growing, (G, size)."""
    penalty = problem.penalty.tangent(point.coef, point.lam)
    unbounded = jnp.isinf(penalty.lower) | jnp.isinf(penalty.upper)
    found = (point.lam * (penalty.l1 + penalty.l2) == 0) & unbounded
    # The intercept cannot separate two classes on its own.
    return found & jnp.any(found[:, 1:], axis=1, keepdims=True)


class _Projection(NamedTuple):
    guess: _Guess
    free: jax.Array
    pending: jax.Array  # (G,), as is `found`
    found: jax.Array
    projections: jax.Array


def _leads_to_proof(problem: Problem, working: Subset, free: jax.Array, guess: _Guess) -> jax.Array:
    """Project `guess`, and hold the rows that it harms most, until it harms none or vanishes."""
    # The system can be singular, and diverges if solved to rounding. Later projections refine it.
    rtol = float(jnp.finfo(guess.move.dtype).eps) ** 0.75

    def project(state: _Projection) -> _Projection:
        step, move, held = state.guess
        weight = jnp.where(held, problem.loss.weight, 0)
        target, moving = working.correlate(weight * move), state.free & state.pending[:, None]
        # Scaled by all rows, since a column may be constant on the held ones.
        excess = _solve(working, moving, weight, target, problem.loss.weight, rtol)
        blocked = _meets_bound(problem, step - excess)
        excess = jnp.where(blocked, step, excess)
        step, move = step - excess, move - working.times(excess)

        towards = _towards_labels(problem, move)
        survives = state.pending & (jnp.max(towards, axis=1) > _FAR)
        found = survives & _is_proof(problem, move)
        # A row that is harmed only a little may yet escape, once the worst are held.
        held |= towards < jnp.min(towards, axis=1, keepdims=True) / 2
        return _Projection(
            _Guess(step, move, held),
            state.free & ~blocked,
            survives & ~found,
            state.found | found,
            state.projections + 1,
        )

    def unfinished(state: _Projection) -> jax.Array:
        return jnp.any(state.pending) & (state.projections < _MAX_PROJECTIONS)

    pending = jnp.any(free, axis=1) & (jnp.max(_towards_labels(problem, guess.move), axis=1) > _FAR)
    start = _Projection(guess, free, pending, jnp.zeros_like(pending), jnp.int32(0))
    return lax.while_loop(unfinished, project, start).found


def _is_proof(problem: Problem, move: jax.Array, rounding: int = _ROUNDING) -> jax.Array:
    """Whether `move` takes some row far towards its label, and none against, (G,)."""
    towards = _towards_labels(problem, move)
    furthest, least = jnp.max(towards, axis=1), jnp.min(towards, axis=1)
    return (furthest > _FAR) & (least >= -rounding * jnp.finfo(move.dtype).eps * furthest)


def _meets_bound(problem: Problem, step: jax.Array) -> jax.Array:
    """The coordinates that cannot follow `step` for ever."""
    lower, upper = problem.penalty.lower, problem.penalty.upper
    return ((step < 0) & jnp.isfinite(lower)) | ((step > 0) & jnp.isfinite(upper))


def _solve(
    working: Subset,
    free: jax.Array,
    weight: jax.Array,
    target: jax.Array,
    scaling_weight: jax.Array,
    rtol: float,
) -> jax.Array:
    """The normal equations of weighted least squares, on the `free` coordinates."""
    return conjugate_gradients(
        lambda step: working.hessian_times(weight, step),
        target,
        jnp.where(free, divide_or_zero(1, working.hessian_diagonal(scaling_weight)), 0),
        rtol=rtol,
        max_steps=jnp.minimum(4 * working.size, 500),
    )


def _towards_labels(problem: Problem, move: jax.Array) -> jax.Array:
    """How far a change in the linear predictor takes each row towards its label."""
    escape = problem.loss.escape()
    # A row with nowhere to escape to, such as a positive count, loses by any move.
    towards = jnp.where(escape == 0, -jnp.abs(move), escape * move)
    return jnp.where(problem.loss.weight > 0, towards, 0)
