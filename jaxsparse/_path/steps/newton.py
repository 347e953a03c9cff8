"""Proximal Newton at one lambda (Lee, Sun and Saunders, 2014): the general solver.

It holds no matrix but X, so it has no capacity, and its line search makes it converge from any
start. The path turns to it wherever a faster step does not apply or does not finish.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._numerics.status import Status
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.rounding import rounding_error
from jaxsparse._path.steps.coordinate_descent import Move, minimise_model
from jaxsparse._path.steps.step import Block, Proposal, Step

_SUFFICIENT_DECREASE = 0.01
# After this many steps that lower neither the objective nor the violation, rounding has won.
_IDLE_STEPS = 5
# Of one quadratic model. A lambda that needs many Newton steps usually needs more exact ones.
_MAX_SOLVES = 6


class Newton(Step):
    """`proximal_newton` at each lambda in turn. Its word is final, converged or not.

    It comes last in a plan, and takes any block that no other step has room for. It also takes
    those within its own `max_support`, ahead of the others.
    """

    def __str__(self) -> str:
        return "proximal Newton"

    def minimise(
        self, problem: Problem, start: Point, max_steps: jax.Array
    ) -> tuple[Point, jax.Array, jax.Array]:
        """At one lambda, as `proximal_newton` does."""
        return proximal_newton(problem, start, max_steps)

    def solve(self, problem: Problem, block: Block, score: jax.Array) -> Proposal:
        def unfinished(state: tuple[Proposal, Point]) -> jax.Array:
            proposal, point = state
            more = proposal.solved < block.n_wanted
            if block.max_features is None:
                return more
            # Points past the limit are thrown away, and are the dearest.
            past = jnp.all(problem.n_selected(point.coef) > block.max_features)
            return more & ~(past & (proposal.solved > 0))

        def solve_next(state: tuple[Proposal, Point]) -> tuple[Proposal, Point]:
            proposal, point = state
            row = proposal.solved
            max_steps = block.max_steps - jnp.where(row == 0, block.spent, 0)
            max_steps = jnp.where(unfinished(state), max_steps, 0)
            point = point._replace(lam=block.lambdas[row])
            point, status, steps = self.minimise(problem, point, max_steps)
            proposal = proposal._replace(failure=proposal.failure.at[row].set(status))
            return proposal.extend(point, jnp.bool_(True), steps), point

        return lax.while_loop(unfinished, solve_next, (Proposal.empty(block), block.start))[0]


class _Descent(NamedTuple):
    point: Point
    violation: jax.Array  # (G,), as are the next two
    least_violation: jax.Array
    idle_steps: jax.Array
    steps: jax.Array


def proximal_newton(
    problem: Problem, start: Point, max_steps: jax.Array
) -> tuple[Point, jax.Array, jax.Array]:
    """Solve at `start.lam`. Also returns why each member may fail its check, and the steps."""
    lam, loss = start.lam, problem.loss
    target = problem.certificate.target(lam)
    eps = jnp.finfo(lam.dtype).eps
    is_hopeless = problem.certificate.is_hopeless(lam, rounding_error(problem, start))

    def pending(state: _Descent) -> jax.Array:
        # Written with > so that a NaN ends the loop instead of holding up the batch.
        return (state.violation > target) & (state.idle_steps < _IDLE_STEPS)

    def unfinished(state: _Descent) -> jax.Array:
        return jnp.any(pending(state)) & (state.steps < max_steps)

    def step(state: _Descent) -> _Descent:
        point = state.point
        # The floor keeps the model bounded where every probability has rounded to 0 or 1.
        floor = eps * jnp.minimum(jnp.abs(loss.gradient(point.eta)), loss.weight)
        curvature = loss.hessian(point.eta).raised(floor)
        n_solves = jnp.minimum(1 + state.steps // 8, _MAX_SOLVES)
        convex = problem.tangent(point.coef, lam)
        proposal = minimise_model(convex, point, curvature, n_solves, unfinished(state))
        coef, decrease = _line_search(convex, point, proposal, pending(state))
        point = problem.point(lam, problem.settled(coef))
        violation = problem.violation(point)
        noise = eps**1.5 * problem.total(loss.deviance(point.eta)) / 2
        # Outliers inflate this estimate, and rough steps gain little while much remains.
        noise += jnp.where(is_hopeless & (n_solves == _MAX_SOLVES), _cancelling(problem, point), 0)
        progress = (violation < 0.99 * state.least_violation) | (decrease > noise)
        return _Descent(
            point,
            violation,
            jnp.minimum(violation, state.least_violation),
            jnp.where(progress, 0, state.idle_steps + 1),
            state.steps + 1,
        )

    violation = problem.violation(start)
    idle_steps = jnp.zeros_like(violation, jnp.int32)
    end = lax.while_loop(
        unfinished, step, _Descent(start, violation, violation, idle_steps, jnp.int32(0))
    )
    status = jnp.where(pending(end), Status.MAX_STEPS.value, Status.STALLED.value)
    return end.point, status.astype(jnp.int32), end.steps


def _cancelling(problem: Problem, point: Point) -> jax.Array:
    """What a step gains by fitting the rounding errors of huge coefficients that cancel, (G,)."""
    errors = jnp.finfo(point.coef.dtype).eps * point.coef * problem.certificate.size
    curvature = jnp.sum(problem.loss.curvature(point.eta), axis=1)
    return problem.total(curvature * jnp.sum(errors**2, axis=1)) / 2


class _LineSearch(NamedTuple):
    length: jax.Array
    pending: jax.Array
    coef: jax.Array
    decrease: jax.Array


def _line_search(
    problem: Problem, point: Point, proposal: Move, pending: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Halve each pending member's step until its objective falls enough (Armijo's rule)."""

    def halve(state: _LineSearch) -> _LineSearch:
        partial = point.coef + state.length * (proposal.coef - point.coef)
        coef = jnp.where(state.length == 1, proposal.coef, partial)
        linear = problem.penalty.first_order_change(point.coef, point.gradient, coef, point.lam)
        change = linear + problem.loss.remainder(point.eta, state.length * proposal.move)
        linear, change = problem.total(linear), problem.total(change)
        take = state.pending & (change <= _SUFFICIENT_DECREASE * linear)
        return _LineSearch(
            state.length / 2,
            state.pending & ~take,
            jnp.where(take[:, None], coef, state.coef),
            jnp.where(take, -change, state.decrease),
        )

    start = _LineSearch(
        jnp.ones_like(point.lam), pending, point.coef, jnp.zeros_like(point.eta[:, 0])
    )
    end = lax.while_loop(lambda s: jnp.any(s.pending) & (s.length > 2.0**-40), halve, start)
    return end.coef, end.decrease
