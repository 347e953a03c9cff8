"""When a point counts as converged."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._design.centred import Centred
from jaxsparse._families.loss import Loss
from jaxsparse._numerics.linalg import weighted_sum
from jaxsparse._numerics.status import Status
from jaxsparse._numerics.sums import over_classes

# The certificate's C: however small lambda is, a violation of C * eps * g0 is accepted.
ROUNDING_ALLOWANCE = 200
# Where rounding may take more of the threshold than this, a solver cannot aim for the rest.
_HOPELESS = 0.85


class Certificate(NamedTuple):
    """What a member's largest violation is measured against, (G,)."""

    g0: jax.Array
    lam_scale: jax.Array  # 1, unless unstandardised columns put lambda in larger units
    tol: jax.Array
    # The status of every point where the problem itself is in doubt, as when its columns are not
    # `resolved`; else CONVERGED.
    overriding_status: jax.Array
    size: jax.Array  # (G, P): each column's root mean square, as the products meet it
    lopsided: jax.Array  # the largest such over a column's deviation
    expected_error: jax.Array  # the `rounding_error` near the points that are being sought

    def threshold(self, lam: jax.Array) -> jax.Array:
        """The largest violation at which a point counts as converged."""
        rounding = ROUNDING_ALLOWANCE * jnp.finfo(self.g0.dtype).eps * self.g0
        relative_to_lam = 100 * self.tol * lam * self.lam_scale
        return jnp.minimum(self.tol * self.g0, jnp.maximum(relative_to_lam, rounding))

    def is_hopeless(self, lam: jax.Array, error: jax.Array) -> jax.Array:
        """Whether so much rounding error leaves no room to aim for."""
        return error > _HOPELESS * self.threshold(lam)

    def target(self, lam: jax.Array) -> jax.Array:
        """What solvers aim for: enough below the threshold for a recomputation to confirm it."""
        threshold = self.threshold(lam)
        usual = jnp.maximum(
            0.95 * threshold - 64 * jnp.finfo(lam.dtype).eps * self.g0, threshold / 2
        )
        error = jnp.where(self.is_hopeless(lam, self.expected_error), 0, self.expected_error)
        return jnp.minimum(usual, 0.95 * threshold - error)

    def judge(
        self, lam: jax.Array, violation: jax.Array, error: jax.Array, failure: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Whether a point meets the rule with room for its rounding `error`, and its solver's
        `failure`, which is now 0 wherever another try could help."""
        threshold = self.threshold(lam)
        is_close, is_hopeless = violation <= threshold, self.is_hopeless(lam, error)
        aimed_too_high = is_close & (self.expected_error < 0.9 * error)
        failure = jnp.where(
            is_close & is_hopeless, Status.STALLED.value, jnp.where(aimed_too_high, 0, failure)
        )
        return violation + error <= threshold, failure


def null_gradient(X: Centred, loss: Loss, eta: jax.Array, gradient: jax.Array) -> jax.Array:
    """The certificate's `g0`, from the model with only intercept and offset."""
    eps = jnp.finfo(eta.dtype).eps
    of_fit = functools.partial(over_classes, jnp.max, n_classes=loss.family.n_members)
    largest = of_fit(jnp.max(jnp.abs(gradient) * X.inverse_scale, axis=1))
    # Squared in its own units, an outcome could overflow, and an infinite g0 certifies anything.
    unit = jnp.where(largest > 1, largest, 1)
    squares = weighted_sum(loss.weight, (loss.residuals(eta) / unit[:, None]) ** 2)
    rms = unit * jnp.sqrt(of_fit(squares))
    # Where the gradient is nothing but rounding, no fit could get within tol of its floor.
    g0 = jnp.where(largest > 16 * eps * rms, jnp.maximum(largest, eps**0.5 * rms), rms)
    return jnp.where(g0 == 0, 1, g0)
