"""Start the search from the features and priors that an earlier fit found."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._families.loss import Loss
from jaxsparse._inputs.checks import Array
from jaxsparse._numerics.control import select
from jaxsparse._numerics.linalg import dot
from jaxsparse._rvm.noise import largest_precision
from jaxsparse._rvm.posterior import Relevant, RVMProblem


class Earlier(NamedTuple):
    """Of an `RVMFit`."""

    coef: Array  # (p,), or (K, p), as is `alpha`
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
    loss, count = problem.loss, problem.loss.family.n_members
    coef, alpha, noise_std = earlier.coef.T.ravel(), earlier.alpha.T.ravel(), earlier.noise_std
    kept = empty.column[count:] - count
    strength = jnp.where((alpha > 0) & (alpha < jnp.inf), alpha * coef**2, 0).at[kept].set(0)
    strength, index = lax.top_k(strength, n_slots - len(empty.column))
    slot = np.arange(len(empty.column), n_slots, dtype=np.int32)
    stays = (strength > 0) & (slot <= max_features)
    none = jnp.zeros_like(stays)
    spare = Relevant(
        jnp.full_like(index, -1), jnp.ones_like(strength), jnp.zeros_like(strength), none
    )
    added = select(stays, Relevant(index + count, alpha[index], coef[index], none), spare)
    cold = jax.tree.map(jnp.append, empty, spare)
    warm = jax.tree.map(jnp.append, empty._replace(coef=jnp.pad(coef[kept], (count, 0))), added)

    def predictor(model: Relevant) -> jax.Array:
        return dot(model.coef, problem.gather(model.column)) + problem.loss.offset

    warm = warm._replace(coef=warm.coef.at[:count].set(_intercepts(loss, predictor(warm), empty)))
    precision = problem.precision
    if problem.estimates_noise:
        own = jnp.minimum(noise_std**-2, largest_precision(noise_std.dtype))
        precision = jnp.where(own > 0, own, precision)
    is_better = loss.value(predictor(warm)) < loss.value(predictor(cold))
    return select(is_better, Warm(warm, precision), Warm(cold, problem.precision))


def _intercepts(loss: Loss, eta: jax.Array, empty: Relevant) -> jax.Array:
    """Those that suit the features' `eta`, with the class that `empty` pins still at 0."""
    count = loss.family.n_members
    y, eta = (own.reshape(count, -1) if count > 1 else own for own in (loss.y, eta))
    share = count * loss.weight.reshape(count, -1) / jnp.sum(loss.weight)
    level = dataclasses.replace(loss, y=y, offset=eta, weight=share).null_intercept()
    # Only the pinned intercept has an `alpha`, of 1, so the product is that class's level.
    return jnp.where(empty.column[:count] >= 0, level - dot(empty.alpha[:count], level), 0)
