"""Recognise classes, or counts of 0, that unpenalised columns separate, wholly or in part.

The gradient then vanishes as the coefficients run to infinity, so the certificate alone would
call the fit converged. The proof of separation is a direction that moves some rows towards their
labels, and none against. The fit offers two guesses at one: its next Newton step, if it is still
on its way out, and its own coefficients, if it has gone so far that the loss is flat. Each also
moves rows that overlap, so it is projected to hold those still.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.linalg import conjugate_gradients, divide_or_zero
from jaxsparse.glm.coordinate_descent import WorkingSet
from jaxsparse.glm.problem import Point, Problem

# The residual below which a row may be on its way to a perfect fit.
_WELL_FITTED = 0.02
# A smaller move is no sign of separation. Under it, each guess moves some row by 1 or more.
_FAR = 0.5
_MAX_PROJECTIONS = 8
# In units of eps, relative to a direction's largest move: what still counts as no move.
_ROUNDING = 64


class _Guess(NamedTuple):
    step: jax.Array  # (G, size): the direction, in the coefficients
    move: jax.Array  # (G, n): its change in the linear predictor
    held: jax.Array  # (G, n): the rows that it must not move


def is_separated(problem: Problem, point: Point) -> jax.Array:
    """Whether each member's objective is shown to have no finite minimum, (G,)."""
    free = _may_diverge(problem, point)
    working, y = WorkingSet.of(problem, free), problem.y[None]
    trapped = problem.family.escape(y) == 0

    coef = jnp.where(free, point.coef, 0)
    misfitted = jnp.abs(problem.family.slope(y, point.eta)) >= _WELL_FITTED
    fitted = _Guess(coef, working.move(coef), misfitted | trapped)
    # No allowance for rounding: an outlier's margin would excuse the other rows' errors.
    found = _is_proof(problem, fitted.move, rounding=0)

    curvature = problem.curvature(point.eta)
    step = _solve(working, free & ~found[:, None], curvature, -point.gradient, curvature, 1e-3)
    step = jnp.where(_meets_bound(problem, step), 0, step)
    move = working.move(step)
    newton = _Guess(step, move, (_towards_labels(problem, move) <= 0) | trapped)
    found |= _is_proof(problem, newton.move)

    def attempt(found: jax.Array, guess: _Guess) -> tuple[jax.Array, None]:
        return found | _leads_to_proof(working, free & ~found[:, None], guess), None

    # A scan compiles the search once for both guesses.
    guesses = jax.tree.map(lambda *leaves: jnp.stack(leaves), newton, fitted)
    return lax.scan(attempt, found, guesses)[0]


def _may_diverge(problem: Problem, point: Point) -> jax.Array:
    """The coordinates that neither a penalty nor a bound keeps from growing, (G, size)."""
    coordinates = problem.tangent(point.coef, point.lam).coordinates
    unpenalised = point.lam * (coordinates.l1 + coordinates.l2) == 0
    unbounded = jnp.isinf(jnp.where(point.coef < 0, coordinates.lower, coordinates.upper))
    free = unpenalised & unbounded & coordinates.is_free(point.coef)
    # The intercept cannot separate two classes on its own.
    return free & jnp.any(free[:, 1:], axis=1, keepdims=True)


class _Search(NamedTuple):
    guess: _Guess
    free: jax.Array
    pending: jax.Array  # (G,), as is `found`
    found: jax.Array
    projections: jax.Array


def _leads_to_proof(working: WorkingSet, free: jax.Array, guess: _Guess) -> jax.Array:
    """Project `guess`, and hold the rows that it harms most, until it harms none or vanishes."""
    problem = working.problem
    # The system can be singular, and diverges if solved to rounding. Later projections refine it.
    rtol = float(jnp.finfo(guess.move.dtype).eps) ** 0.75

    def project(state: _Search) -> _Search:
        step, move, held = state.guess
        weight = jnp.where(held, problem.weight, 0)
        target, moving = working.centred(weight * move), state.free & state.pending[:, None]
        # Scaled by all rows, since a column may be constant on the held ones.
        excess = _solve(working, moving, weight, target, problem.weight, rtol)
        blocked = _meets_bound(problem, step - excess)
        excess = jnp.where(blocked, step, excess)
        step, move = step - excess, move - working.move(excess)

        towards = _towards_labels(problem, move)
        survives = state.pending & (jnp.max(towards, axis=1) > _FAR)
        found = survives & _is_proof(problem, move)
        # A row that is harmed only a little may yet escape, once the worst are held.
        held |= towards < jnp.min(towards, axis=1, keepdims=True) / 2
        return _Search(
            _Guess(step, move, held),
            state.free & ~blocked,
            survives & ~found,
            state.found | found,
            state.projections + 1,
        )

    def unfinished(state: _Search) -> jax.Array:
        return jnp.any(state.pending) & (state.projections < _MAX_PROJECTIONS)

    pending = jnp.any(free, axis=1) & (jnp.max(_towards_labels(problem, guess.move), axis=1) > _FAR)
    start = _Search(guess, free, pending, jnp.zeros_like(pending), jnp.int32(0))
    return lax.while_loop(unfinished, project, start).found


def _is_proof(problem: Problem, move: jax.Array, rounding: int = _ROUNDING) -> jax.Array:
    """Whether `move` takes some row far towards its label, and none against, (G,)."""
    towards = _towards_labels(problem, move)
    furthest, least = jnp.max(towards, axis=1), jnp.min(towards, axis=1)
    return (furthest > _FAR) & (least >= -rounding * jnp.finfo(move.dtype).eps * furthest)


def _meets_bound(problem: Problem, step: jax.Array) -> jax.Array:
    """The coordinates that cannot follow `step` for ever."""
    lower, upper = problem.coordinates.lower, problem.coordinates.upper
    return ((step < 0) & jnp.isfinite(lower)) | ((step > 0) & jnp.isfinite(upper))


def _solve(
    working: WorkingSet,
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
    escape = problem.family.escape(problem.y)[None]
    # A row with nowhere to escape to, such as a positive count, loses by any move.
    towards = jnp.where(escape == 0, -jnp.abs(move), escape * move)
    return jnp.where(problem.weight > 0, towards, 0)
