"""Derivatives of a solution, by the implicit function theorem (Bertrand et al., 2022).

On its free coordinates a solution makes the objective's gradient vanish. Differentiating that
condition gives one linear system in the Hessian on the support. The other coordinates stay at 0
or at their bound. Here the problem has one fit, and each row is one of its L lambdas, or one class
at one of them.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._numerics.status import Status
from jaxsparse._path.hessians import plan_derivative, solve_hessians
from jaxsparse._path.problem import Problem
from jaxsparse._runtime.batching import with_bounded_vmap


def follow_path(
    problem: Problem,
    lambdas: jax.Array,
    coef: jax.Array,
    status: jax.Array,
    follow_points: Callable[..., jax.Array] | None = None,
) -> jax.Array:
    """A path's (L, P) solutions `coef`, as a function of the problem and the lambdas.

    `follow_points` stands in for `follow`.
    """
    # A point past max_features repeats the last one within it, and so moves as that one does.
    repeated = status == Status.MAX_FEATURES.value
    last_valid = lambdas[jnp.argmin(jnp.where(repeated, jnp.inf, lambdas))]
    is_feature = jnp.arange(coef.shape[1]) > 0
    never_fitted = problem.by_member(repeated)[:, None] & (coef == 0) & is_feature[None]
    free = problem.for_each(lambdas).penalty.is_free(coef) & ~never_fitted
    return (follow_points or follow)(problem, jnp.where(repeated, last_valid, lambdas), coef, free)


def follow(problem: Problem, lambdas: jax.Array, coef: jax.Array, free: jax.Array) -> jax.Array:
    """`coef`, which is optimal over its `free` coordinates, as a function of the problem."""
    problem, lam = problem.for_each(lambdas), problem.by_member(lambdas)[:, None]
    penalty, sign = problem.penalty, jnp.sign(coef)
    at_upper, at_lower = coef == penalty.upper, coef == penalty.lower
    held = jnp.where(at_upper & (sign > 0), penalty.upper, coef)
    held = jnp.where(at_lower & (sign < 0), penalty.lower, held)

    def stationarity(root: jax.Array) -> jax.Array:
        coef = jnp.where(free, root, held)
        slope = penalty.slope_at(coef, sign, lam)
        return jnp.where(free, problem.gradient(problem.predictor(coef)) + slope, 0)

    size, n = problem.X.shape
    plan = plan_derivative(n, size, len(lam), coef.dtype.itemsize)
    # Written as in `stationarity`, so that the compiler finds one linear predictor for both.
    fixed = lax.stop_gradient((problem, lam, jnp.where(free, coef, held), free))

    def solve(_hessian: object, target: jax.Array) -> jax.Array:
        return with_bounded_vmap(functools.partial(solve_hessians, plan), plan.bytes)(
            *fixed, target
        )

    tangent_solve = functools.partial(lax.custom_linear_solve, solve=solve, symmetric=True)
    root = lax.custom_root(stationarity, coef, lambda _, found: found, tangent_solve)
    return problem.settled(jnp.where(free, root, held))
