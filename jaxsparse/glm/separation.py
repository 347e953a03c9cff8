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
# Under separation, even a Newton step moves some linear predictor by 1 or more.
_FAR = 0.5
_MAX_PROJECTIONS = 8
# In units of eps, relative to a direction's largest move: what still counts as no move.
_ROUNDING = 64


def is_separated(problem: Problem, point: Point) -> jax.Array:
    """Whether each member's objective is shown to have no finite minimum, (G,)."""
    coordinates = problem.tangent(point.coef, point.lam).coordinates
    unpenalised = point.lam * (coordinates.l1 + coordinates.l2) == 0
    unbounded = jnp.where(point.coef < 0, coordinates.lower, coordinates.upper) ** 2 == jnp.inf
    free = unpenalised & unbounded & coordinates.is_free(point.coef)
    # The intercept cannot separate two classes on its own.
    free &= jnp.any(free[:, 1:], axis=1, keepdims=True)
    working, y = WorkingSet.of(problem, free), problem.y[None]

    fitted = working.move(jnp.where(free, point.coef, 0))
    # A fit that classifies every row is its own proof, and spares the search.
    margin = _towards_labels(problem, fitted)
    complete = jnp.all(margin >= 0, axis=1) & (jnp.max(margin, axis=1) > _FAR)
    free &= ~complete[:, None]

    newton = working.move(
        _solve(working, free, problem.curvature(point.eta), -point.gradient, rtol=1e-3)
    )
    misfitted = jnp.abs(problem.family.slope(y, point.eta)) >= _WELL_FITTED
    moves = jnp.stack([newton, fitted])
    held = jnp.stack([_towards_labels(problem, newton) <= 0, misfitted])
    held |= problem.family.escape(y)[None] == 0

    def attempt(guess: jax.Array, found: jax.Array) -> jax.Array:
        return found | _leads_to_proof(working, free & ~found[:, None], moves[guess], held[guess])

    return lax.fori_loop(0, len(moves), attempt, complete)


class _Search(NamedTuple):
    move: jax.Array  # (G, n): the direction, as its change in the linear predictor
    held: jax.Array  # (G, n): the rows that it must not move
    pending: jax.Array  # (G,), as is `found`
    found: jax.Array
    projections: jax.Array


def _leads_to_proof(
    working: WorkingSet, free: jax.Array, move: jax.Array, held: jax.Array
) -> jax.Array:
    """Project `move`, and hold the rows that it harms most, until it harms none or vanishes."""
    problem, eps = working.problem, jnp.finfo(move.dtype).eps

    def project(state: _Search) -> _Search:
        weight = jnp.where(state.held, problem.weight, 0)
        target = working.centred(weight * state.move)
        excess = _solve(working, free & state.pending[:, None], weight, target, _ROUNDING / 4 * eps)
        move = state.move - working.move(excess)
        towards = _towards_labels(problem, move)
        furthest, least = jnp.max(towards, axis=1), jnp.min(towards, axis=1)
        survives = state.pending & (furthest > _FAR)
        found = survives & (least > -_ROUNDING * eps * furthest)
        # A row that is harmed only a little may yet escape, once the worst are held.
        held = state.held | (towards < least[:, None] / 2)
        return _Search(move, held, survives & ~found, state.found | found, state.projections + 1)

    def unfinished(state: _Search) -> jax.Array:
        return jnp.any(state.pending) & (state.projections < _MAX_PROJECTIONS)

    pending = jnp.any(free, axis=1) & (jnp.max(_towards_labels(problem, move), axis=1) > _FAR)
    start = _Search(move, held, pending, jnp.zeros_like(pending), jnp.int32(0))
    return lax.while_loop(unfinished, project, start).found


def _solve(
    working: WorkingSet, free: jax.Array, weight: jax.Array, target: jax.Array, rtol: float
) -> jax.Array:
    """The normal equations of weighted least squares, on the `free` coordinates."""
    return conjugate_gradients(
        lambda step: working.hessian_times(weight, step),
        target,
        jnp.where(free, divide_or_zero(1, working.hessian_diagonal(weight)), 0),
        rtol=rtol,
        max_steps=jnp.minimum(4 * working.size, 500),
    )


def _towards_labels(problem: Problem, move: jax.Array) -> jax.Array:
    """How far a change in the linear predictor takes each row towards its label."""
    escape = problem.family.escape(problem.y)[None]
    # A row with nowhere to escape to, such as a positive count, loses by any move.
    towards = jnp.where(escape == 0, -jnp.abs(move), escape * move)
    return jnp.where(problem.weight > 0, towards, 0)
