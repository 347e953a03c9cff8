"""A design that is held as a dense matrix."""

import dataclasses
from typing import cast

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._design.design import FEWEST_LEVELS, Columns, Design, Moments, pooled_weight, unit_of
from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Source
from jaxsparse._numerics.control import in_blocks, run_if
from jaxsparse._numerics.derivatives import safe_sqrt, with_derivative_of
from jaxsparse._numerics.linalg import correlate, dot, inner
from jaxsparse._numerics.shards import on_own_shard
from jaxsparse._runtime.policy import batches_are_wide

_CACHED = 2**18  # about the numbers that a core's cache holds


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dense(Design):
    """A matrix with a row for each coordinate, so that a working set is a gather of whole rows."""

    values: jax.Array  # (P, n)
    # The user's (n, p) X, to tell a constant column from one whose digits `values` has lost.
    source: Source | None = None

    gathers_cheaply = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def times(self, coef: jax.Array) -> jax.Array:
        return dot(coef, self.values)

    def correlate(self, rows: jax.Array) -> jax.Array:
        return correlate(rows, self.values)

    def take(self, index: jax.Array | slice) -> jax.Array:
        return self.values.at[index].get(mode="clip")

    def restrict(self, index: jax.Array) -> "Dense":
        return Dense(self.take(index))

    def squared(self) -> "Dense":
        return Dense(self.values**2)

    def moments(self, weights: jax.Array) -> Moments:
        values = self.values
        mean = inner(weights, values)
        # Outside a loop, XLA transposes X again to square it. But a loop's derivative is slow.
        most = _CACHED if len(weights) == 1 and not batches_are_wide() else None
        rough = _variance(*lax.stop_gradient((values, weights, mean)), most=most)
        exact, resolved = _look_closely(*lax.stop_gradient((self, weights, mean)), rough)
        variance = with_derivative_of(exact, _variance(values, weights, mean))
        deviation = safe_sqrt(jnp.where(exact > 0, variance, 0))
        return Moments(mean, deviation, resolved)


def _variance(
    values: jax.Array, weights: jax.Array, mean: jax.Array, most: int | None = None
) -> jax.Array:
    def squares(block: jax.Array) -> jax.Array:
        return inner(weights, block**2).T

    return in_blocks(squares, values.size, (values, 0), most=most).T - mean**2


def dense_columns(source: Source, weight: jax.Array, fit_intercept: Array) -> Columns:
    """`make_columns`, for a dense X."""
    pooled = pooled_weight(weight)
    used = pooled[:, None] > 0

    def of_columns(X: jax.Array) -> tuple[jax.Array, ...]:
        # A NaN makes the fit invalid, which its status says; here it would only spoil derivatives.
        shift = typical_row(X, pooled)
        shift = jnp.where(fit_intercept & jnp.isfinite(shift), shift, 0)
        shifted = jnp.where(used & jnp.isfinite(X), X - shift[None], 0)
        unit = unit_of(jnp.max(jnp.abs(lax.stop_gradient(shifted)), axis=0))
        return (shifted / unit[None]).T, shift, unit

    X = source.read()
    values, shift, unit = in_blocks(of_columns, X.size, (X, 1), head=fit_intercept)
    return Columns(Dense(values, source), shift[1:], unit[1:])


def typical_row(X: jax.Array, weight: jax.Array) -> jax.Array:
    """Tukey's ninther of nine rows spread evenly by weight: a cheap median of each column."""
    cumulative = jnp.cumsum(weight)
    targets = cumulative[-1] * (jnp.arange(9, dtype=weight.dtype) + 0.5) / 9
    reached = (cumulative[None] >= targets[:, None]) & (weight[None] > 0)
    sample = lax.stop_gradient(X)[jnp.argmax(reached, axis=1)].reshape(3, 3, *X.shape[1:])
    return _median_of_three(_median_of_three(sample))


def _median_of_three(values: jax.Array) -> jax.Array:
    # Without a reduction, XLA computes it anew for every cell that it is subtracted from.
    return jnp.max(jnp.minimum(values, jnp.roll(values, 1, axis=0)), axis=0)


@on_own_shard
def _look_closely(
    design: Dense, weights: jax.Array, mean: jax.Array, variance: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The variances without cancellation, and whether each member's are all resolved."""
    source, limits = cast(Source, design.source), jnp.finfo(mean.dtype)
    underflows = limits.tiny / limits.eps

    def of_member(member: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        weight, centre = member

        def spread(values: jax.Array, centre: jax.Array) -> jax.Array:
            return jnp.sum((values - centre[:, None]) ** 2 * weight[None], axis=1)

        X = source.read()
        variance = in_blocks(spread, X.size, (design.values, 0), (centre, 0))[1:]
        own_row = X[jnp.argmax(weight)]
        varies = jnp.any((own_row[None] != X) & (weight[:, None] > 0), axis=0)
        coarse = variance < jnp.maximum((FEWEST_LEVELS * limits.eps * centre[1:]) ** 2, underflows)
        return jnp.pad(jnp.where(varies, variance, 0), (1, 0)), ~jnp.any(varies & coarse)

    # The shift is near most members' means, so this slower pass is seldom needed.
    doubtful = (variance < jnp.maximum(mean**2 / 64, underflows)) & (mean != 0)
    as_they_are = (variance.at[:, 0].set(0), jnp.ones(len(weights), bool))
    return run_if(
        jnp.any(doubtful[:, 1:]), lambda _: lax.map(of_member, (weights, mean)), as_they_are
    )
