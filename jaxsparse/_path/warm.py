"""Start a walk from coefficients that an earlier fit found."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxsparse._numerics.control import select
from jaxsparse._path.options import PathOptions
from jaxsparse._path.plan import Plan
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.steps.quasi_newton import QuasiNewton
from jaxsparse._path.steps.shared_hessian import SharedHessian
from jaxsparse._runtime.compiling import stage
from jaxsparse._runtime.policy import batches_are_wide

_DEAR_HESSIAN = 128  # coordinates


def route_is_free(options: PathOptions) -> bool:
    """Whether every start leads to one answer. A path's limit is met on the way down."""
    return options.recipe.kind.is_convex and options.max_features is None


def with_trial_first(plan: Plan, options: PathOptions) -> Plan:
    """From near one lambda's solution, a few quasi-Newton turns are cheaper than a Hessian.

    They are given about what it would cost, and the plan then goes on as it is.
    """
    first, is_plain = plan.steps[0], options.recipe.kind.is_separable
    is_dear = isinstance(first, SharedHessian) and first.size >= _DEAR_HESSIAN
    if not (is_dear and is_plain) or options.family.n_members > 1 or batches_are_wide():
        return plan
    # At a capacity that the plan has already, the step compiles to the same kernels.
    like = next((step for step in plan.steps if step.is_trial), plan.steps[-2])
    trial = QuasiNewton(like.size, like.max_support, like.max_entering, first.size // 4)
    return dataclasses.replace(plan, steps=(trial, *plan.steps))


@stage()
def warm_start(
    problem: Problem, cold: Point, guess: jax.Array, unit: jax.Array, lambdas: jax.Array
) -> Point:
    """The (p,) or (K, p) `guess` of the user's, unless `cold` does better at the first lambda."""
    lam, loss = lambdas[0], problem.loss
    coef = problem.penalty.clip(jnp.pad(jnp.atleast_2d(guess) * unit[None], ((0, 0), (1, 0))))
    # The columns' means may have moved, so the intercept is found anew.
    eta = problem.predictor(coef)
    intercept = dataclasses.replace(loss, offset=eta.reshape(loss.offset.shape)).null_intercept()
    intercept = jnp.where(problem.X.inverse_scale[:, 0] > 0, intercept, 0)
    eta += intercept[:, None]
    warm = Point(lam, coef.at[:, 0].set(intercept), eta, problem.gradient(eta))
    return select(jnp.all(problem.objective(warm, lam) < problem.objective(cold, lam)), warm, cold)
