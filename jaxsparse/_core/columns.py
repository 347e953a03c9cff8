"""X as the solvers read it, and each fit's standardisation of it.

There is one copy of X however many weight vectors are fitted to it. Their means and scales
are applied to vectors, before and after each product.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.batching import pooled_over_vmap, run_if
from jaxsparse._core.derivatives import safe_sqrt, with_derivative_of
from jaxsparse._core.linalg import inner


class Columns(NamedTuple):
    """`values[j + 1] = (X[:, j] - shift[j]) / unit[j]`; `values[0]` is the intercept's column."""

    values: jax.Array  # (p + 1, n), so that a working set is a gather of whole rows
    shift: jax.Array  # (p,)
    unit: jax.Array  # (p,), powers of two, so that bounds and zeros survive rescaling


def make_columns(X: jax.Array, weight: jax.Array, fit_intercept: bool) -> Columns:
    """Bring each column near [-1, 1], so that neither its mean nor its unit costs digits."""
    # Members of a vmap that share X then share its columns.
    pooled = pooled_over_vmap(_total_share, weight)
    # A NaN makes the fit invalid, which its status says; here it would only spoil derivatives.
    X = jnp.where(jnp.isfinite(X), X, 0)
    shift = typical_row(X, pooled) if fit_intercept else jnp.zeros_like(X[0])
    used = pooled[:, None] > 0
    reach = jnp.max(jnp.where(used, jnp.abs(lax.stop_gradient(X) - shift[None]), 0), axis=0)
    unit = jnp.ldexp(jnp.ones_like(reach), jnp.frexp(reach)[1] - 1)
    features = jnp.where(used, (X - shift[None]) / unit[None], 0)
    intercept = jnp.full((1, len(X)), fit_intercept, X.dtype)
    return Columns(jnp.concatenate([intercept, features.T]), shift, unit)


def typical_row(X: jax.Array, weight: jax.Array) -> jax.Array:
    """Tukey's ninther of nine rows spread evenly by weight: a cheap median of each column."""
    cumulative = jnp.cumsum(weight)
    targets = cumulative[-1] * (jnp.arange(9, dtype=weight.dtype) + 0.5) / 9
    reached = (cumulative[None] >= targets[:, None]) & (weight[None] > 0)
    sample = lax.stop_gradient(X)[jnp.argmax(reached, axis=1)].reshape(3, 3, *X.shape[1:])
    return _median_of_three(*_median_of_three(*sample))


def _median_of_three(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    return jnp.maximum(jnp.minimum(a, b), jnp.minimum(jnp.maximum(a, b), c))


def _total_share(weights: jax.Array) -> jax.Array:
    shares = weights / jnp.sum(weights, axis=1, keepdims=True)
    return jnp.sum(jnp.where(shares > 0, shares, 0), axis=0)


def moments(values: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each column's mean and standard deviation, for each row of `weights` (which sums to 1).

    The deviation is exactly 0 for a column that is constant on the rows with weight.
    """
    mean = inner(weights, values)
    variance = inner(weights, values**2) - mean**2
    exact = _without_cancellation(*lax.stop_gradient((values, weights, mean, variance)))
    # A constant column deviates from its computed mean by that mean's rounding error.
    varies = exact > (64 * jnp.finfo(values.dtype).eps * mean) ** 2
    return mean, safe_sqrt(jnp.where(varies, with_derivative_of(exact, variance), 0))


def _without_cancellation(
    values: jax.Array, weights: jax.Array, mean: jax.Array, variance: jax.Array
) -> jax.Array:
    def about_the_mean(member: tuple[jax.Array, jax.Array]) -> jax.Array:
        weight, centre = member
        return jnp.sum((values - centre[:, None]) ** 2 * weight[None], axis=1)

    # The shift is near most members' means, so the slower second pass is seldom needed.
    cancelled = jnp.any(variance[:, 1:] < mean[:, 1:] ** 2 / 64)
    return run_if(cancelled, lambda _: lax.map(about_the_mean, (weights, mean)), variance)
