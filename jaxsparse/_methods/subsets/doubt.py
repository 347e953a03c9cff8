"""How far the quadratic model may overstate the objective after a move.

This is an estimate and no bound. Its constants were set against exhaustive searches, which
`benchmarks/subsets.py` repeats.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._families.family import Family
from jaxsparse._methods.subsets.moves import Candidates, Expansion
from jaxsparse._numerics.linalg import divide_or_zero

_FOR_ROUNDING, _LEAST, _MOST = 0.02, 0.05, 0.4  # shares of a move's second-order term
_MOST_HIDDEN = 15


class Doubt(NamedTuple):
    """For one outcome."""

    family: Family
    n_rows: jax.Array
    hidden: jax.Array  # (P,) how many times its predicted gain each column may hide

    @classmethod
    def of(cls, candidates: Candidates, null_eta: jax.Array, n_rows: jax.Array) -> "Doubt":
        """Where a few rows hold most of a column, they supply the curvature, and lose it as soon
        as they are fitted. Its kurtosis, beyond a normal column's, says how few they are."""
        loss, squares = candidates.loss, candidates.squares
        if loss.family.is_quadratic:
            return cls(loss.family, n_rows, jnp.zeros_like(candidates.X.mean[0]))
        second, fourth = (own.correlate(loss.weight[:1])[0] for own in (squares, squares.squared()))
        excess = jnp.maximum(divide_or_zero(fourth, second**2) - 3, 0)
        share = excess / _information(n_rows, jnp.sum(loss.curvature(null_eta)))
        return cls(loss.family, n_rows, jnp.minimum((4 * share) ** 2, _MOST_HIDDEN))

    def share(self, expansion: Expansion) -> jax.Array | float:
        """Of any move's second-order term. It falls as the rows hold more information."""
        if self.family.is_quadratic:  # only rounding, which collinear features inflate
            inflation = jnp.max(expansion.covariance)
            return jnp.clip(64 * jnp.finfo(inflation.dtype).eps * inflation, _FOR_ROUNDING, 1)
        share = 2.5 / jnp.sqrt(_information(self.n_rows, expansion.total_curvature))
        return _MOST if self.family.joins_rows else jnp.clip(share, _LEAST, _MOST)


def _information(n_rows: jax.Array, curvature: jax.Array) -> jax.Array:
    """For two classes, about the rows of the rarer. No row counts for more than theirs can."""
    return n_rows * jnp.minimum(curvature, 0.25)
