"""X as the solvers read it, and each fit's standardisation of it.

There is one copy of X however many weight vectors are fitted to it. Their means and scales
are applied to vectors, before and after each product.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.batching import in_blocks, pooled_over_vmap, run_if
from jaxsparse._core.derivatives import safe_sqrt, with_derivative_of
from jaxsparse._core.linalg import inner

# A deviation must span this many rounding errors of its mean.
_FEWEST_LEVELS = 2048


class Columns(NamedTuple):
    """`values[j + 1] = (X[:, j] - shift[j]) / unit[j]`; `values[0]` is the intercept's column."""

    values: jax.Array  # (p + 1, n), so that a working set is a gather of whole rows
    shift: jax.Array  # (p,)
    unit: jax.Array  # (p,), powers of two, so that bounds and zeros survive rescaling
    X: jax.Array  # (n, p), to tell a constant column from one whose digits `values` has lost


def make_columns(X: jax.Array, weight: jax.Array, fit_intercept: bool) -> Columns:
    """Bring each column near [-1, 1], so that neither its mean nor its unit costs digits."""
    # Members of a vmap that share X then share its columns.
    pooled = pooled_over_vmap(_total_share, weight)
    used = pooled[:, None] > 0

    def of_columns(X: jax.Array) -> tuple[jax.Array, ...]:
        # A NaN makes the fit invalid, which its status says; here it would only spoil derivatives.
        X = jnp.where(jnp.isfinite(X), X, 0)
        shift = typical_row(X, pooled) if fit_intercept else jnp.zeros_like(X[0])
        reach = jnp.max(jnp.where(used, jnp.abs(lax.stop_gradient(X) - shift[None]), 0), axis=0)
        unit = jnp.ldexp(jnp.ones_like(reach), jnp.frexp(reach)[1] - 1)
        return jnp.where(used, (X - shift[None]) / unit[None], 0).T, shift, unit

    values, shift, unit = in_blocks(of_columns, X.size, (X, 1), head=int(fit_intercept))
    return Columns(values, shift[1:], unit[1:], lax.stop_gradient(X))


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


class Moments(NamedTuple):
    """Of each column of `Columns.values`, for each of G members."""

    mean: jax.Array  # (G, p + 1)
    deviation: jax.Array  # (G, p + 1); exactly 0 where the rows with weight are all equal
    # (G,). Members share a shift and a unit, so rows that one ignores can still swamp its own.
    # Its columns are then too coarse for a certificate.
    resolved: jax.Array


def moments(columns: Columns, weights: jax.Array) -> Moments:
    """The moments for each row of `weights`, which sums to 1."""
    values = columns.values
    mean = inner(weights, values)
    squares = in_blocks(lambda block: inner(weights, block**2).T, values.size, (values, 0)).T
    variance = squares - mean**2
    exact, resolved = _look_closely(*lax.stop_gradient((columns, weights, mean, variance)))
    return Moments(
        mean, safe_sqrt(jnp.where(exact > 0, with_derivative_of(exact, variance), 0)), resolved
    )


def _look_closely(
    columns: Columns, weights: jax.Array, mean: jax.Array, variance: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The variances without cancellation, and whether each member's are all resolved."""
    limits = jnp.finfo(mean.dtype)
    underflows = limits.tiny / limits.eps

    def of_member(member: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        weight, centre = member

        def spread(values: jax.Array, centre: jax.Array) -> jax.Array:
            return jnp.sum((values - centre[:, None]) ** 2 * weight[None], axis=1)

        variance = in_blocks(spread, columns.X.size, (columns.values, 0), (centre, 0))[1:]
        own_row = columns.X[jnp.argmax(weight)]
        varies = jnp.any((own_row[None] != columns.X) & (weight[:, None] > 0), axis=0)
        coarse = variance < jnp.maximum((_FEWEST_LEVELS * limits.eps * centre[1:]) ** 2, underflows)
        return jnp.pad(jnp.where(varies, variance, 0), (1, 0)), ~jnp.any(varies & coarse)

    # The shift is near most members' means, so this slower pass is seldom needed.
    doubtful = (variance < jnp.maximum(mean**2 / 64, underflows)) & (mean != 0)
    as_they_are = (variance.at[:, 0].set(0), jnp.ones(len(weights), bool))
    return run_if(
        jnp.any(doubtful[:, 1:]), lambda _: lax.map(of_member, (weights, mean)), as_they_are
    )
