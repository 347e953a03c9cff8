"""What a solver may ask of X, however it is stored.

There is one design however many weight vectors are fitted to it. Coordinate 0 is the intercept's
column, and coordinate j + 1 is feature j. Shapes: G members, n rows, P coordinates.
"""

import abc
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._numerics.lockstep import pooled_over_vmap

# A deviation must span this many rounding errors of its mean.
FEWEST_LEVELS = 2048


class Moments(NamedTuple):
    """Of each coordinate, for each member."""

    mean: jax.Array  # (G, P)
    deviation: jax.Array  # (G, P); exactly 0 where the rows with weight are all equal
    # (G,). Members share a shift and a unit, so rows that one ignores can still swamp its own.
    # Its columns are then too coarse for a certificate.
    resolved: jax.Array


class Design(abc.ABC):
    """A pytree that stands for a (P, n) matrix."""

    # Whether a product with some of its columns is cheapest by way of `take`.
    gathers_cheaply: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """(P, n)."""

    @abc.abstractmethod
    def times(self, coef: jax.Array) -> jax.Array:
        """From (G, P) to (G, n)."""

    @abc.abstractmethod
    def correlate(self, rows: jax.Array) -> jax.Array:
        """The transpose of `times`."""

    @abc.abstractmethod
    def take(self, index: jax.Array | slice) -> jax.Array:
        """Some coordinates' columns, as the rows of a dense matrix. An index is clipped."""

    @abc.abstractmethod
    def restrict(self, index: jax.Array) -> "Design":
        """A working set, of which the first is the intercept's coordinate."""

    @abc.abstractmethod
    def squared(self) -> "Design":
        """With each entry squared."""

    @abc.abstractmethod
    def moments(self, weights: jax.Array) -> Moments:
        """For each row of (G, n) `weights`, which sums to 1."""


class Predictor(NamedTuple):
    """L models `level + (x - origin.sum(0)) @ coef`, on the user's scale."""

    coef: jax.Array  # (L, p), or (L, K, p) for categories
    level: jax.Array  # (L,), or (L, K)
    origin: jax.Array  # (3, p): the first two rows are those of `Data`
    n_rows: jax.Array  # (): the training rows with weight


class Columns(NamedTuple):
    """A design whose coordinate j + 1 is `(X[:, j] - shift[j]) / unit[j]`."""

    design: Design
    shift: jax.Array  # (p,)
    unit: jax.Array  # (p,), powers of two, so that bounds and zeros survive rescaling

    def predictor(self, coef: jax.Array, data: Data, level: Array = 0) -> Predictor:
        """From (L, P) coefficients of the design, or (L * K, P), for an outcome less `level`.

        Members of a vmap that share X share the origin, so predicting does not copy X for each.
        """
        models = (-1, *data.offset.shape[1:])
        return Predictor(
            (coef[:, 1:] / self.unit[None]).reshape(*models, len(self.unit)),
            coef[:, 0].reshape(models) + level + data.outcome.origin,
            jnp.concatenate([data.origin, self.shift[None]]),
            jnp.sum(data.weight > 0, dtype=jnp.int32),
        )


def pooled_weight(weight: jax.Array) -> jax.Array:
    """The rows' weights over all members of a vmap, which then share their columns."""
    return pooled_over_vmap(_total_share, weight)


def _total_share(weights: jax.Array) -> jax.Array:
    shares = weights / jnp.sum(weights, axis=1, keepdims=True)
    return jnp.sum(jnp.where(shares > 0, shares, 0), axis=0)


def unit_of(reach: jax.Array) -> jax.Array:
    """The power of two at or just below each column's largest size."""
    return jnp.ldexp(jnp.ones_like(reach), jnp.frexp(reach)[1] - 1)
