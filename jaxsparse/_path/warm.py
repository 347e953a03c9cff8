"""Start a walk from coefficients that an earlier fit found."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxsparse._numerics.control import select
from jaxsparse._path.options import PathOptions
from jaxsparse._path.problem import Point, Problem
from jaxsparse._runtime.compiling import stage


def route_is_free(options: PathOptions) -> bool:
    """Whether every start leads to one answer. A path's limit is met on the way down."""
    return options.recipe.kind.is_convex and options.max_features is None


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
