"""Recognise classes, or counts of 0, that unpenalised columns separate, wholly or in part.

The gradient then vanishes as the coefficients run to infinity, so the certificate alone would
call the fit converged. One more Newton step tells the two apart. If it moves every linear
predictor towards its label by less than 1, the residuals that it predicts keep their signs and
are orthogonal to the columns, which proves that a finite optimum exists. At a true optimum it
moves them by almost nothing; under separation it always moves some by 1 or more.
"""

import jax
import jax.numpy as jnp

from jaxsparse._core.linalg import conjugate_gradients, divide_or_zero
from jaxsparse.glm.coordinate_descent import WorkingSet
from jaxsparse.glm.problem import Point, Problem


def is_separated(problem: Problem, point: Point) -> jax.Array:
    """Whether each member's objective has no finite minimum, (G,)."""
    coordinates = problem.tangent(point.coef, point.lam).coordinates
    unpenalised = point.lam * (coordinates.l1 + coordinates.l2) == 0
    unbounded = jnp.where(point.coef < 0, coordinates.lower, coordinates.upper) ** 2 == jnp.inf
    free = unpenalised & unbounded & coordinates.is_free(point.coef)
    # The intercept cannot separate two classes on its own.
    free &= jnp.any(free[:, 1:], axis=1, keepdims=True)

    working = WorkingSet.of(problem, free)
    curvature = problem.curvature(point.eta)
    newton = conjugate_gradients(
        lambda step: working.hessian_times(curvature, step),
        -point.gradient,
        jnp.where(free, divide_or_zero(1, working.hessian_diagonal(curvature)), 0),
        rtol=1e-3,
        max_steps=jnp.minimum(4 * working.size, 500),
    )
    escape, move = problem.family.escape(problem.y)[None], working.move(newton)
    # A row with nowhere to escape to, such as a positive count, loses by any move.
    towards = jnp.where(escape == 0, -jnp.abs(move), escape * move)
    towards = jnp.where(problem.weight > 0, towards, 0)
    furthest = jnp.max(towards, axis=1)
    # A row that is far out can move a long way at a true optimum, but then others move against.
    return (furthest > 0.9) & (jnp.min(towards, axis=1) > -furthest / 16)
