"""The inner step for several outcomes on few rows, whose support grows far past the rows.

It is `SharedHessian`, but ADMM's parameters follow the curvature of each feature's norm, as the
weights of a reweighted ridge regression do. That takes a factorisation for each step, which is
cheap on the shorter side of the working set.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._numerics.linalg import divide_or_zero, dot, inner, inverse, inverse_cholesky
from jaxsparse._path.problem import Problem
from jaxsparse._path.steps.shared_hessian import Quadratic, Splitting, solve_block
from jaxsparse._path.steps.step import Block, Proposal, Step

# ADMM's parameter, over the Hessian's diagonal: at least, and for a feature with no pull at all.
_SOFTEST, _STIFFEST = 0.03, 1000


class Reweighted(Step):
    """For a group of one fit."""

    def __str__(self) -> str:
        return f"reweighted ridge on {self.size - 1}"

    def solve(self, problem: Problem, block: Block, score: jax.Array) -> Proposal:
        penalty, start = problem.penalty, block.start
        columns = problem.X.dense() * jnp.sqrt(problem.loss.curvature(start.eta)[:1])
        diagonal, factorise = jnp.sum(columns**2, axis=1)[None], _ridge(columns)
        slack = problem.certificate.threshold(start.lam)[:, None] / 4 / problem.X.inverse_scale

        def metric_of(model: Quadratic) -> Splitting:
            coef, gradient, lam = model
            curvature = penalty.curvature(coef, lam)
            inside = jnp.maximum(divide_or_zero(curvature, curvature + diagonal), _SOFTEST)
            outside = 1 + _STIFFEST * jnp.maximum(1 - penalty.nearness(gradient, lam, slack), 0)
            share = jnp.where(penalty.is_free(coef), inside, outside)
            rho = diagonal * jnp.min(share, axis=0, keepdims=True)
            return factorise(jnp.where(rho > 0, rho, 1))

        return solve_block(problem, block, metric_of)


def _ridge(columns: jax.Array) -> Callable[[jax.Array], Splitting]:
    """From `rho` to the metric, for (k, n) columns whose Gram matrix is the Hessian."""
    size, n = columns.shape
    if size <= n:
        hessian = inner(columns, columns)
        return lambda rho: Splitting(
            rho, functools.partial(dot, right=inverse(hessian + jnp.diag(rho[0])))
        )
    rows = columns.T

    def by_woodbury(rho: jax.Array) -> Splitting:
        scaled = rows * lax.rsqrt(rho)
        root = inverse_cholesky(inner(scaled, scaled) + jnp.eye(n, dtype=rho.dtype))
        transposed = lax.optimization_barrier(root.T)  # or XLA transposes it for each product

        def solve(pull: jax.Array) -> jax.Array:
            # Two products with the root keep digits that one with the inverse would lose.
            among_rows = dot(dot(dot(pull / rho, columns), transposed), root)
            return (pull - dot(among_rows, rows)) / rho

        return Splitting(rho, solve)

    return by_woodbury
