"""What changing one feature's `alpha` would do to the evidence (Tipping and Faul, 2003).

With a feature left out, `s` is its sparsity factor and `q` its quality factor. It belongs in the
model when `q**2 > s`, and the evidence is then highest at `alpha = s**2 / (q**2 - s)`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._numerics.linalg import divide_or_zero, inner
from jaxsparse._rvm.basis import Basis
from jaxsparse._rvm.posterior import Posterior, Relevant


class Factors(NamedTuple):
    """`s` and `q` for some features."""

    s: jax.Array
    q: jax.Array

    @property
    def excess(self) -> jax.Array:
        """`q**2 / s - 1`, which is positive where the feature belongs in the model."""
        return divide_or_zero(self.q**2, self.s) - 1

    @property
    def best_alpha(self) -> jax.Array:
        """The `alpha` with the highest evidence, for a feature that belongs."""
        return divide_or_zero(self.s, self.excess)

    def gain_from_adding(self) -> jax.Array:
        """The log evidence that adding each feature would bring."""
        return gain_of_mismatch(jnp.maximum(self.excess, 0))

    def gain_from_reestimating(self, alpha: jax.Array) -> jax.Array:
        """The log evidence that moving `alpha` to its best value would bring."""
        return jnp.where(self.excess > 0, gain_of_mismatch(self._mismatch(alpha)), 0)

    def gain_from_deleting(self, alpha: jax.Array) -> jax.Array:
        """The log evidence that deleting each feature would bring."""
        return (jnp.log1p(self.s / alpha) - self.q**2 / (alpha + self.s)) / 2

    def _mismatch(self, alpha: jax.Array) -> jax.Array:
        return (alpha * self.excess - self.s) / (alpha + self.s)


def gain_of_mismatch(mismatch: jax.Array) -> jax.Array:
    """The log evidence lost by a variance whose best value is `1 + mismatch` times as large."""
    return (mismatch - jnp.log1p(mismatch)) / 2


def factors_inside(model: Relevant, posterior: Posterior) -> Factors:
    """The factors of the features in the model."""
    variance = jnp.diag(posterior.covariance)
    return Factors(posterior.gamma / variance, (model.coef + posterior.step) / variance)


class Outsiders(NamedTuple):
    """Columns that are not in the model, scored against it."""

    factors: Factors
    whitened: jax.Array  # (c, m): the Hessian's entries against the model, times `root.T`
    repeats: jax.Array  # whether the column equals one in the model, as far as rounding can tell


def score_outside(columns: Basis, posterior: Posterior) -> Outsiders:
    """The factors of columns that are not in the model."""
    eps = jnp.finfo(posterior.eta.dtype).eps
    coupling = columns.against(posterior.curvature.times(posterior.columns))
    whitened = inner(coupling, posterior.root)
    alone = columns.along(posterior.curvature)
    s = jnp.maximum(alone - jnp.sum(whitened**2, axis=1), 4 * eps * alone)
    aligned = coupling**2 * divide_or_zero(1, jnp.diag(posterior.information))[None]
    repeats = jnp.max(aligned, axis=1) > (1 - 32 * eps) * alone
    return Outsiders(Factors(s, columns.against(posterior.residual[None])[:, 0]), whitened, repeats)
