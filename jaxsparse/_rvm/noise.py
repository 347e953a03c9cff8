"""The Gaussian RVM's noise precision, re-estimated from the evidence (Tipping, 2001).

The outcome is standardised here, so a precision of 1 explains nothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._numerics.linalg import dot
from jaxsparse._rvm.evidence import gain_of_mismatch
from jaxsparse._rvm.posterior import Posterior, RVMProblem


def largest_precision(dtype: jnp.dtype) -> float:
    """With enough features the evidence rises for ever as the noise vanishes. This ends it."""
    return min(1e8, 0.01 / float(jnp.finfo(dtype).eps))


class Reestimate(NamedTuple):
    """The best precision if the features' `gamma` stayed as they are, and what it would gain."""

    precision: jax.Array
    gain: jax.Array


def degrees_and_squares(
    problem: RVMProblem, eta: jax.Array, gamma: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The residuals' degrees of freedom and sum of squares."""
    degrees = jnp.sum(problem.loss.weight) - jnp.sum(gamma)
    return jnp.maximum(degrees, 1e-6), dot(problem.loss.weight, (problem.loss.y - eta) ** 2)


def best_precision(degrees: jax.Array, squares: jax.Array) -> jax.Array:
    """Their ratio, within the limit."""
    return jnp.minimum(degrees / squares, largest_precision(squares.dtype))


def reestimate(problem: RVMProblem, posterior: Posterior) -> Reestimate:
    """No change, unless the problem estimates its noise."""
    if not problem.estimates_noise:
        return Reestimate(problem.precision, jnp.zeros_like(problem.precision))
    degrees, squares = degrees_and_squares(problem, posterior.eta + posterior.move, posterior.gamma)
    best = best_precision(degrees, squares)
    change = problem.precision / best - 1
    # The second term is 0 unless the limit binds.
    gain = gain_of_mismatch(change) + change * (best * squares / degrees - 1) / 2
    return Reestimate(best, degrees * gain)
