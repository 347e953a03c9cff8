"""How much larger a point's violation may be in exact arithmetic than as it was computed.

A linear predictor errs by a rounding of its terms, however far they cancel. Over the rows that
partly averages out, but the error of centring is the same in all. Both have a cheap bound, which is
nearly always negligible. Where it is not, two products with X give a closer figure.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._numerics.control import run_if
from jaxsparse._numerics.linalg import divide_or_zero, weighted_sum
from jaxsparse._path.problem import Point, Problem

_ROUNDINGS = 1.5  # of the terms' norm: the most that was met in float32
_NEGLIGIBLE = 1 / 8  # of the threshold


def rounding_error(problem: Problem, point: Point) -> jax.Array:
    """For each member, (G,)."""
    X, loss, certificate = problem.X, problem.loss, problem.certificate
    curvature = loss.curvature(point.eta)
    # In units of g0, so that no square overflows.
    coef, eps = point.coef / certificate.g0[:, None], jnp.finfo(curvature.dtype).eps

    def norm(values: jax.Array) -> jax.Array:
        return jnp.sqrt(problem.inner(values, values))

    def total(over_rows: jax.Array, of_centring: jax.Array) -> jax.Array:
        # Without an intercept in the loss, a shift of all rows changes nothing.
        return problem.worst(in_each_row * over_rows + int(loss.family.has_intercept) * of_centring)

    def measured(_: jax.Array) -> jax.Array:
        # The large terms may all be in outliers that are fitted, and so have no curvature.
        signs = np.random.RandomState(0).choice([-1, 1], (1, coef.shape[1])).astype(coef.dtype)
        terms = X.design.times((coef * signs).at[:, 0].set(0))
        over_rows = divide_or_zero(norm(curvature * terms), norm(jnp.sqrt(loss.weight) * terms))
        reported = X.design.times(X.uncentred(point.coef)) + jnp.atleast_2d(loss.offset)
        shift = weighted_sum(curvature, jnp.where(curvature > 0, reported - point.eta, 0))
        return total(over_rows, jnp.abs(shift))

    unit = eps * certificate.g0
    in_each_row = _ROUNDINGS * unit * certificate.lopsided * norm(coef * certificate.size)
    bound = total(norm(curvature), unit * norm(coef * X.mean) * jnp.sum(curvature, axis=1))
    return run_if(jnp.any(bound > _NEGLIGIBLE * certificate.threshold(point.lam)), measured, bound)
