"""Recognise classes, or counts of 0, that unpenalised columns separate, wholly or in part.

The gradient then vanishes as the coefficients run to infinity, so the certificate alone would
call the fit converged. Separation is a direction that moves some rows towards their labels, and
none against. Newton's method shows it in a fit that is still on its way out. In one that has gone
so far that the loss is flat, the coefficients themselves show it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.linalg import conjugate_gradients, divide_or_zero
from jaxsparse.glm.coordinate_descent import WorkingSet
from jaxsparse.glm.problem import Point, Problem

# The residual below which a row may be on its way to a perfect fit.
_WELL_FITTED = 0.02
# Under separation, a Newton step moves some linear predictor by 1 or more. This is 1, less error.
_FAR = 0.9
_MAX_PROJECTIONS = 8


def is_separated(problem: Problem, point: Point) -> jax.Array:
    """Whether each member's objective has no finite minimum, (G,)."""
    coordinates = problem.tangent(point.coef, point.lam).coordinates
    unpenalised = point.lam * (coordinates.l1 + coordinates.l2) == 0
    unbounded = jnp.where(point.coef < 0, coordinates.lower, coordinates.upper) ** 2 == jnp.inf
    free = unpenalised & unbounded & coordinates.is_free(point.coef)
    # The intercept cannot separate two classes on its own.
    free &= jnp.any(free[:, 1:], axis=1, keepdims=True)

    working = WorkingSet.of(problem, free)
    escaped = _has_escaped(working, point, free)
    return escaped | _is_escaping(working, point, free & ~escaped[:, None])


class _Search(NamedTuple):
    rows: jax.Array  # (G, n): what the search carries from one round to the next
    pending: jax.Array  # (G,), as is `found`
    found: jax.Array
    rounds: jax.Array


def _search(
    advance: Callable[[_Search], _Search], rows: jax.Array, free: jax.Array, max_rounds: int
) -> jax.Array:
    """Whether `advance` finds a direction. It costs nothing where every column is penalised."""
    pending = jnp.any(free, axis=1)
    start = _Search(rows, pending, jnp.zeros_like(pending), jnp.int32(0))
    return lax.while_loop(
        lambda state: jnp.any(state.pending) & (state.rounds < max_rounds), advance, start
    ).found


def _has_escaped(working: WorkingSet, point: Point, free: jax.Array) -> jax.Array:
    """Whether the coefficients are such a direction, once projected to hold some rows still.

    Those are the rows that are not well fitted, and then those that the direction harms most.
    """
    problem, eps = working.problem, jnp.finfo(point.eta.dtype).eps
    whole = working.move(jnp.where(free, point.coef, 0))

    def project(state: _Search) -> _Search:
        held = state.rows
        weight = jnp.where(held, problem.weight, 0)
        target = working.centred(weight * whole)
        finite_part = _solve(working, free & state.pending[:, None], weight, target, 16 * eps)
        towards = _towards_labels(problem, whole - working.move(finite_part))
        furthest, least = jnp.max(towards, axis=1), jnp.min(towards, axis=1)
        moves = state.pending & (furthest > _FAR)
        found = moves & (least > -64 * eps * furthest)
        harmed = (towards < least[:, None] / 2) & ~held
        pending = moves & ~found & jnp.any(harmed, axis=1)
        return _Search(held | harmed, pending, state.found | found, state.rounds + 1)

    y = problem.y[None]
    well_fitted = jnp.abs(problem.family.slope(y, point.eta)) < _WELL_FITTED
    may_escape = well_fitted & (problem.family.escape(y) != 0)
    return _search(project, ~may_escape, free, _MAX_PROJECTIONS)


def _is_escaping(working: WorkingSet, point: Point, free: jax.Array) -> jax.Array:
    """Whether Newton's method goes on in such a direction.

    If a step moves every linear predictor towards its label by less than 1, the residuals that it
    predicts keep their signs and are orthogonal to the columns, which proves that a finite optimum
    exists. Otherwise the second step is judged, as the first also finishes whatever is finite.
    """
    problem = working.problem

    def step(state: _Search) -> _Search:
        eta, moving = state.rows, free & state.pending[:, None]
        gradient = working.centred(problem.residual(eta))
        move = working.move(_solve(working, moving, problem.curvature(eta), -gradient, 1e-3))
        towards = _towards_labels(problem, move)
        furthest, least = jnp.max(towards, axis=1), jnp.min(towards, axis=1)
        moves = furthest > _FAR
        # A row that is far out can move a long way at a true optimum, but then others move against.
        return _Search(eta + move, moves, moves & (least > -furthest / 16), state.rounds + 1)

    return _search(step, point.eta, free, max_rounds=2)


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
