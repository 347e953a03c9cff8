"""The general solver for a penalty that couples coordinates: FISTA (Beck and Teboulle, 2009).

It asks only for the penalty's proximal step, holds no matrix, and converges from any start. Its
momentum restarts where it stops helping (O'Donoghue and Candès, 2015).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._numerics.control import select
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._numerics.status import Status
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.steps.newton import Newton

_TURNS_FOR_A_STEP = 20  # of `max_steps`, which counts Newton's
# After so many steps that do not lower the violation, rounding has won.
_IDLE_STEPS = 100


class _Flight(NamedTuple):
    coef: jax.Array  # (G, P), as is `gradient`
    gradient: jax.Array
    eta: jax.Array  # (G, n)
    ahead: jax.Array  # where the next turn starts, with its linear predictor
    eta_ahead: jax.Array
    age: jax.Array  # (G, 1), as are the next four: the turns since a restart
    bound: jax.Array  # on the loss's curvature, for standardised columns
    violation: jax.Array
    least_violation: jax.Array
    idle_turns: jax.Array


class Accelerated(Newton):
    """`Newton`'s place in the plan, for such a penalty."""

    def __str__(self) -> str:
        return "accelerated proximal gradient"

    def minimise(
        self, problem: Problem, start: Point, max_steps: jax.Array
    ) -> tuple[Point, jax.Array, jax.Array]:
        lam, loss = start.lam, problem.loss
        target = problem.certificate.target(lam)[:, None]
        variance = jnp.where(problem.X.inverse_scale > 0, problem.X.inverse_scale, 1) ** -2
        variance = problem.penalty.isotropic(variance)

        def pending(state: _Flight) -> jax.Array:
            # Written with > so that a NaN ends the loop instead of holding up the batch.
            has_hope = state.idle_turns < _TURNS_FOR_A_STEP * _IDLE_STEPS
            return (state.violation > target) & has_hope

        def turn(state: _Flight) -> _Flight:
            stiffness = state.bound * variance
            downhill = state.ahead - problem.gradient(state.eta_ahead) / stiffness
            coef = problem.penalty.proximal(downhill, stiffness, lam)
            point, step = problem.point(lam, coef), coef - state.ahead
            rise = loss.remainder(state.eta_ahead, problem.X.times(step))
            is_safe = (problem.total(rise) <= problem.inner(stiffness, step**2) / 2)[:, None]

            helps = problem.inner(variance, step * (coef - state.coef))[:, None] >= 0
            age = jnp.where(helps, state.age + 1, 0)
            momentum = divide_or_zero(age, age + 3)
            violation = problem.violation(point)[:, None]
            improves = violation < 0.99 * state.least_violation
            further = _Flight(
                *(coef, point.gradient, point.eta),
                coef + momentum * (coef - state.coef),
                point.eta + momentum * (point.eta - state.eta),
                age,
                0.95 * state.bound,
                violation,
                jnp.where(improves, violation, state.least_violation),
                jnp.where(improves, 0, state.idle_turns + 1),
            )
            shorter = state._replace(bound=2 * state.bound, idle_turns=state.idle_turns + 1)
            return select(pending(state), select(is_safe, further, shorter), state)

        def unfinished(state: tuple[_Flight, jax.Array]) -> jax.Array:
            return jnp.any(pending(state[0])) & (state[1] // _TURNS_FOR_A_STEP < max_steps)

        violation, zero = problem.violation(start)[:, None], jnp.zeros_like(target)
        bound = problem.worst(jnp.sum(loss.curvature(start.eta), axis=1, keepdims=True))
        first = _Flight(
            *(start.coef, start.gradient, start.eta, start.coef, start.eta),
            *(zero, jnp.where(bound > 0, bound, 1), violation, violation, zero),
        )
        end, turns = lax.while_loop(
            unfinished, lambda state: (turn(state[0]), state[1] + 1), (first, jnp.int32(0))
        )
        status = jnp.where(pending(end)[:, 0], Status.MAX_STEPS.value, Status.STALLED.value)
        point = Point(lam, problem.settled(end.coef), end.eta, end.gradient)
        return point, status.astype(jnp.int32), turns
