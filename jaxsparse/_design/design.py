"""What a solver may ask of X, however it is stored.

There is one design however many weight vectors are fitted to it. Coordinate 0 is the intercept's
column, and coordinate j + 1 is feature j. Shapes: G members, n rows, P coordinates.
"""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data


class Moments(NamedTuple):
    """Of each coordinate, for each member."""

    mean: jax.Array  # (G, P)
    deviation: jax.Array  # (G, P); exactly 0 where the rows with weight are all equal
    # (G,). Members share a shift and a unit, so rows that one ignores can still swamp its own.
    # Its columns are then too coarse for a certificate.
    resolved: jax.Array


class Design(abc.ABC):
    """A pytree that stands for a (P, n) matrix."""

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
    def moments(self, weights: jax.Array) -> Moments:
        """For each row of (G, n) `weights`, which sums to 1."""


class Predictor(NamedTuple):
    """L models `level + (x - origin.sum(0)) @ coef`, on the user's scale."""

    coef: jax.Array  # (L, p)
    level: jax.Array  # (L,)
    origin: jax.Array  # (3, p): the first two rows are those of `Data`
    n_rows: jax.Array  # (): the training rows with weight


class Columns(NamedTuple):
    """A design whose coordinate j + 1 is `(X[:, j] - shift[j]) / unit[j]`."""

    design: Design
    shift: jax.Array  # (p,)
    unit: jax.Array  # (p,), powers of two, so that bounds and zeros survive rescaling

    def predictor(self, coef: jax.Array, data: Data, level: Array = 0) -> Predictor:
        """From (L, P) coefficients of the design, for an outcome less `level`.

        Members of a vmap that share X share the origin, so predicting does not copy X for each.
        """
        return Predictor(
            coef[:, 1:] / self.unit[None],
            coef[:, 0] + level + data.y_origin,
            jnp.concatenate([data.origin, self.shift[None]]),
            jnp.sum(data.weight > 0, dtype=jnp.int32),
        )
