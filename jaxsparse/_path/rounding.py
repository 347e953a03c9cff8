"""How much larger a point's violation may be in exact arithmetic than as it was computed.

A linear predictor errs by a rounding of its terms, however far they cancel, and over the rows that
only partly averages out. A cheap estimate is nearly always negligible. Where it is not, one product
with X says which rows have the large terms.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._numerics.control import run_if
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._path.problem import Point, Problem

_NEGLIGIBLE = 1 / 8  # of the threshold


def rounding_error(problem: Problem, point: Point) -> jax.Array:
    """For each member, (G,)."""
    loss, certificate = problem.loss, problem.certificate
    curvature = loss.curvature(point.eta)
    # In units of g0, so that no square overflows.
    coef, unit = (
        point.coef / certificate.g0[:, None],
        jnp.finfo(curvature.dtype).eps * certificate.g0,
    )

    def norm(values: jax.Array) -> jax.Array:
        return jnp.sqrt(problem.inner(values, values))

    def row_by_row(wanted: jax.Array) -> jax.Array:
        # Outliers that are fitted have no curvature. Random signs keep their terms from cancelling.
        signs = np.random.RandomState(0).choice([-1, 1], (1, coef.shape[1])).astype(coef.dtype)
        # Depending on `wanted` stops XLA from hoisting the product out of its branch.
        terms = problem.X.design.times(jnp.where(wanted, coef * signs, 0).at[:, 0].set(0))
        return in_a_row * divide_or_zero(
            norm(curvature * terms), norm(jnp.sqrt(loss.weight) * terms)
        )

    # Each addition rounds again. The constants were fitted to errors in float32.
    n_terms = jnp.sum(coef != 0, axis=1).astype(coef.dtype)
    roundings = problem.worst(jnp.minimum(0.5 + 0.2 * jnp.sqrt(n_terms), 2))
    in_a_row = roundings * unit * certificate.lopsided * norm(coef * certificate.size)
    error = in_a_row * norm(curvature)
    threshold = certificate.threshold(point.lam)
    error = run_if(jnp.any(error > _NEGLIGIBLE * threshold), row_by_row, error)
    # That is about one standard deviation. Three are allowed for, as far as a solver can aim.
    return jnp.maximum(error, jnp.minimum(3 * error, threshold / 2))
