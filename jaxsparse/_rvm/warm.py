"""Start the search from the features and priors that an earlier fit found."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._inputs.checks import Array
from jaxsparse._numerics.control import select
from jaxsparse._numerics.linalg import dot
from jaxsparse._rvm.noise import largest_precision
from jaxsparse._rvm.posterior import Relevant, RVMProblem


class Earlier(NamedTuple):
    """Of an `RVMFit`."""

    coef: Array  # (p,), as is `alpha`
    alpha: Array
    noise_std: Array


class Warm(NamedTuple):
    """A start in the largest capacity, whose empty slots come last."""

    model: Relevant
    precision: jax.Array


def warm_model(
    problem: RVMProblem,
    empty: Relevant,
    earlier: Earlier,
    n_slots: int,
    max_features: jax.Array,
) -> Warm:
    """From a standardised fit. One that fits no better than the `empty` model gives way to that."""
    coef, alpha, noise_std = earlier
    kept = empty.column[1:] - 1
    strength = jnp.where((alpha > 0) & (alpha < jnp.inf), alpha * coef**2, 0).at[kept].set(0)
    strength, index = lax.top_k(strength, n_slots - len(empty.column))
    slot = np.arange(len(empty.column), n_slots, dtype=np.int32)
    stays = (strength > 0) & (slot <= max_features)
    none = jnp.zeros_like(stays)
    spare = Relevant(
        jnp.full_like(index, -1), jnp.ones_like(strength), jnp.zeros_like(strength), none
    )
    added = select(stays, Relevant(index + 1, alpha[index], coef[index], none), spare)
    cold = jax.tree.map(jnp.append, empty, spare)
    warm = jax.tree.map(jnp.append, empty._replace(coef=jnp.pad(coef[kept], (1, 0))), added)

    def predictor(model: Relevant) -> jax.Array:
        return dot(model.coef, problem.gather(model.column)) + problem.loss.offset

    loss, eta = problem.loss, predictor(warm)
    share = loss.weight[None] / jnp.sum(loss.weight)
    intercept = dataclasses.replace(loss, offset=eta, weight=share).null_intercept()[0]
    intercept = jnp.where(empty.column[0] == 0, intercept, 0)
    warm = warm._replace(coef=warm.coef.at[0].set(intercept))
    precision = problem.precision
    if problem.estimates_noise:
        own = jnp.minimum(noise_std**-2, largest_precision(noise_std.dtype))
        precision = jnp.where(own > 0, own, precision)
    is_better = loss.value(eta + intercept) < loss.value(predictor(cold))
    return select(is_better, Warm(warm, precision), Warm(cold, problem.precision))
