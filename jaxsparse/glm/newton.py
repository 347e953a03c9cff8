"""Proximal Newton at one lambda (Lee, Sun and Saunders, 2014): the general solver.

It holds no matrix but X, so it has no capacity, and its line search makes it converge from any
start. The path turns to it wherever a faster step does not apply or does not finish.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.linalg import weighted_sum
from jaxsparse._core.status import Status
from jaxsparse.glm.coordinate_descent import Step, minimise_model
from jaxsparse.glm.problem import Point, Problem

_SUFFICIENT_DECREASE = 0.01
# After this many steps that lower neither the objective nor the violation, rounding has won.
_IDLE_STEPS = 5
# Of one quadratic model. A lambda that needs many Newton steps usually needs more exact ones.
_MAX_SOLVES = 6


class _Newton(NamedTuple):
    point: Point
    violation: jax.Array  # (G,), as are the next two
    least_violation: jax.Array
    idle_steps: jax.Array
    steps: jax.Array


def proximal_newton(
    problem: Problem, start: Point, max_steps: jax.Array
) -> tuple[Point, jax.Array, jax.Array]:
    """Solve at `start.lam`. Also returns why each member may fail its check, and the steps."""
    lam = start.lam
    target = problem.certificate.target(lam)
    eps = jnp.finfo(lam.dtype).eps

    def pending(state: _Newton) -> jax.Array:
        # Written with > so that a NaN ends the loop instead of holding up the batch.
        return (state.violation > target) & (state.idle_steps < _IDLE_STEPS)

    def unfinished(state: _Newton) -> jax.Array:
        return jnp.any(pending(state)) & (state.steps < max_steps)

    def step(state: _Newton) -> _Newton:
        point = state.point
        # The floor keeps the model bounded where every probability has rounded to 0 or 1.
        floor = eps * jnp.minimum(jnp.abs(problem.residual(point.eta)), problem.weight)
        curvature = problem.curvature(point.eta) + floor
        n_solves = jnp.minimum(1 + state.steps // 8, _MAX_SOLVES)
        convex = problem.tangent(point.coef, lam)
        proposal = minimise_model(convex, point, curvature, n_solves, unfinished(state))
        coef, decrease = _line_search(convex, point, proposal, pending(state))
        point = problem.point(lam, coef)
        violation = problem.violation(coef, point.gradient, lam)
        loss = problem.deviance(point.eta) / 2
        progress = (violation < 0.99 * state.least_violation) | (decrease > eps**1.5 * loss)
        return _Newton(
            point,
            violation,
            jnp.minimum(violation, state.least_violation),
            jnp.where(progress, 0, state.idle_steps + 1),
            state.steps + 1,
        )

    violation = problem.violation(start.coef, start.gradient, lam)
    idle_steps = jnp.zeros_like(violation, jnp.int32)
    end = lax.while_loop(
        unfinished, step, _Newton(start, violation, violation, idle_steps, jnp.int32(0))
    )
    status = jnp.where(pending(end), Status.MAX_STEPS.value, Status.STALLED.value)
    return end.point, status.astype(jnp.int32), end.steps


class _Search(NamedTuple):
    length: jax.Array
    pending: jax.Array
    coef: jax.Array
    decrease: jax.Array


def _line_search(
    problem: Problem, point: Point, proposal: Step, pending: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Halve each pending member's step until its objective falls enough (Armijo's rule)."""

    def halve(state: _Search) -> _Search:
        partial = point.coef + state.length * (proposal.coef - point.coef)
        coef = jnp.where(state.length == 1, proposal.coef, partial)
        linear = problem.coordinates.first_order_change(point.coef, point.gradient, coef, point.lam)
        remainder = problem.family.remainder(point.eta, state.length * proposal.move)
        change = linear + weighted_sum(problem.weight, remainder)
        take = state.pending & (change <= _SUFFICIENT_DECREASE * linear)
        return _Search(
            state.length / 2,
            state.pending & ~take,
            jnp.where(take[:, None], coef, state.coef),
            jnp.where(take, -change, state.decrease),
        )

    start = _Search(jnp.ones_like(point.lam), pending, point.coef, jnp.zeros_like(point.eta[:, 0]))
    end = lax.while_loop(lambda s: jnp.any(s.pending) & (s.length > 2.0**-40), halve, start)
    return end.coef, end.decrease
