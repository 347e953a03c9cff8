"""What `penalty="slope"` stands for: its weights, and the derivative of its clusters."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._inputs.checks import Array, as_vector, cast, require
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._numerics.linalg import checked_solve, divide_or_zero
from jaxsparse._path.implicit import follow_path
from jaxsparse._path.problem import Problem
from jaxsparse._path.recipe import Parameter, Recipe
from jaxsparse._penalties.slope import Slope, mean_within


class _Sorted(Recipe):
    def follow(
        self,
        problem: Problem,
        lambdas: jax.Array,
        coef: jax.Array,
        status: jax.Array,
        coef_at_gamma: Callable[[jax.Array], jax.Array] | None = None,
    ) -> jax.Array:
        return follow_path(problem, lambdas, coef, status, _follow_clusters)


SLOPE = _Sorted("slope", Parameter(0.1, lambda q: (q > 0) & (q < 1), "between 0 and 1"), Slope)


def weights_by_rank(given: Any, rate: Array, p: int) -> Array:
    """(p,) the user's `slope_weights`, or Benjamini and Hochberg's at this false discovery rate."""
    name = "slope_weights"
    if given is None:
        from scipy.special import ndtri

        shares = np.arange(1, p + 1) / (2 * p)
        if is_traced(rate):
            return -jax.scipy.special.ndtri(rate * shares.astype(rate.dtype))
        return -ndtri(rate * shares).astype(rate.dtype)
    weights = cast(as_vector(name, given, p, "column"), rate.dtype)
    require(name, weights, lambda w: (w >= 0) & (w < np.inf), "finite and non-negative")
    require(name, weights, lambda w: np.diff(w, prepend=w[0]) <= 0, "in falling order")
    require(name, weights[:1], lambda w: w > 0, "positive at first")
    return weights


def _follow_clusters(
    problem: Problem, lambdas: jax.Array, coef: jax.Array, free: jax.Array
) -> jax.Array:
    """As `follow`, where the unknowns are the clusters' sizes, and any unpenalised coefficients."""
    problem, lam = problem.for_each(lambdas), problem.by_member(lambdas)[:, None]
    penalty = problem.penalty
    assert isinstance(penalty, Slope)
    cluster, rank = lax.stop_gradient(penalty).clusters(coef)
    is_ranked = free & (penalty.l1 > 0)
    per_size = jnp.where(is_ranked, divide_or_zero(jnp.sign(coef), penalty.l1), 1)

    def pooled(values: jax.Array) -> jax.Array:
        return jnp.where(is_ranked, mean_within(values, cluster), jnp.where(free, values, 0))

    def stationarity(sizes: jax.Array) -> jax.Array:
        gradient = problem.gradient(problem.predictor(per_size * pooled(sizes)))
        slope = jnp.where(is_ranked, lam * penalty.by_rank[rank], 0)
        return pooled(per_size * gradient + slope)

    stiffness = pooled(divide_or_zero(per_size**2, problem.X.inverse_scale**2))
    preconditioner, found = lax.stop_gradient((divide_or_zero(1, stiffness), coef / per_size))
    solve = functools.partial(checked_solve, preconditioner=preconditioner, total=problem.total)
    tangent_solve = functools.partial(lax.custom_linear_solve, solve=solve, symmetric=True)
    sizes = lax.custom_root(stationarity, found, lambda _, root: root, tangent_solve)
    return problem.settled(per_size * pooled(sizes))
