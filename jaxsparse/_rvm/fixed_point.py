"""The fixed-point rule (Tipping, 2001; equation 15 of Zanon et al., 2020).

Start with every feature, repeat `alpha = gamma / coef**2`, and prune a feature when its `alpha`
passes a threshold. The rule only creeps towards its limit and never takes a feature back, so it
ends by handing its survivors to `search`, which finishes and certifies the fit.

The state is each feature's prior variance, `1 / alpha`, which is 0 once it is pruned.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._numerics.linalg import divide_or_zero, dot, from_root, inner, inverse_cholesky
from jaxsparse._runtime.compiling import stage
from jaxsparse._rvm import noise
from jaxsparse._rvm.plan import RVMPlan
from jaxsparse._rvm.posterior import Relevant, RVMProblem

_PRUNED_ALPHA = 1e12
_MAX_ROUNDS = 500
# The rule has settled when no `gamma` times its change in `log alpha` is larger than this.
_SETTLED = 1e-3


class _Round(NamedTuple):
    variance: jax.Array  # (p,)
    intercept: jax.Array
    coef: jax.Array  # (p,)
    gamma: jax.Array  # (p,)
    precision: jax.Array
    change: jax.Array
    number: jax.Array


@stage(has_loops=True)
def prune_from_all(
    problem: RVMProblem, start: Relevant, n_features: jax.Array, plan: RVMPlan, max_steps: jax.Array
) -> tuple[Relevant, jax.Array]:
    """The surviving features, in the plan's largest capacity, and the precision."""
    features = problem.columns.take(jnp.arange(1, len(problem.columns), dtype=jnp.int32))
    has_intercept = start.column[0] == 0
    p, family = len(features), problem.loss.family
    place = jnp.zeros(p, bool).at[start.column[1:] - 1]
    forced, fixed_variance = place.set(True), 1 / start.alpha[-1]

    def step(state: _Round) -> _Round:
        now = dataclasses.replace(problem, precision=state.precision)
        fitted = state.intercept + dot(state.coef, features)
        eta = fitted + problem.loss.offset
        curvature = now.curvature(eta)
        # One step of iteratively reweighted least squares. Centring stands in for the intercept.
        share = jnp.where(has_intercept, curvature / jnp.sum(curvature), 0)
        response = fitted + divide_or_zero(now.residual(eta), curvature)
        means, level, root = dot(features, share), dot(response, share), jnp.sqrt(curvature)
        basis = (features - means[:, None]) * root[None] * jnp.sqrt(state.variance)[:, None]
        whitened, gamma = _posterior(basis, root * (response - level))
        coef = whitened * jnp.sqrt(state.variance)
        intercept = level - dot(means, coef)

        move = intercept + dot(coef, features) - fitted
        length = jnp.minimum(4 * family.max_move / jnp.max(jnp.abs(move)), 1)
        variance = divide_or_zero(coef**2, gamma)
        variance = jnp.where(variance * _PRUNED_ALPHA > 1, variance, 0)
        variance = jnp.where(
            forced, fixed_variance, jnp.where(length < 1, state.variance, variance)
        )
        ratio = jnp.where(variance > 0, divide_or_zero(variance, state.variance), 1)
        precision = state.precision
        if problem.estimates_noise:
            used = jnp.append(gamma, has_intercept.astype(gamma.dtype))
            precision = noise.best_precision(*noise.degrees_and_squares(problem, eta + move, used))
        return _Round(
            variance,
            state.intercept + length * (intercept - state.intercept),
            jnp.where(variance > 0, state.coef + length * (coef - state.coef), 0),
            gamma,
            precision,
            jnp.maximum(jnp.max(gamma * jnp.abs(jnp.log(ratio))), 1 - length),
            state.number + 1,
        )

    def unfinished(state: _Round) -> jax.Array:
        return (state.change > _SETTLED) & (state.number < jnp.minimum(max_steps, _MAX_ROUNDS))

    # Together, the features start with a prior variance of 1 for the linear predictor.
    zeros, one = jnp.zeros_like(features[:, 0]), jnp.ones_like(problem.precision)
    variance = jnp.where(forced, fixed_variance, zeros + 1 / n_features.astype(zeros.dtype))
    first = _Round(variance, start.coef[0], zeros, zeros, problem.precision, one, jnp.int32(0))
    end = lax.while_loop(unfinished, step, first)

    # A feature that the data barely determine is on its way out.
    standing = jnp.where(forced, 2, jnp.where(end.variance > 0, jnp.nan_to_num(end.gamma), 0))
    standing, index = lax.top_k(standing, plan.capacities[-1] - 1)
    stays = (standing > _SETTLED) & (np.arange(len(index), dtype=np.int32) < plan.max_features)
    model = Relevant(
        jnp.append(start.column[0], jnp.where(stays, index + 1, -1)),
        jnp.append(start.alpha[0], jnp.where(stays, 1 / end.variance[index], 1)),
        jnp.append(end.intercept, jnp.where(stays, end.coef[index], 0)),
        jnp.append(False, forced[index]),
    )
    return model, end.precision


def _posterior(basis: jax.Array, response: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean and `gamma` of (p,) standard normal weights on a (p, n) basis, with unit noise.

    It factorises a matrix of size p or, by Woodbury's identity, of size n: whichever is smaller.
    """
    p, n = basis.shape
    gram = inner(basis, basis) if p <= n else from_root(basis)
    rounding = 8 * jnp.finfo(gram.dtype).eps * jnp.diag(gram)
    root = inverse_cholesky(gram + jnp.diag(1 + rounding))
    if p <= n:
        covariance = from_root(root)
        return dot(covariance, dot(basis, response)), jnp.sum(covariance * gram, axis=1)
    whitened = inner(basis, root)
    return dot(whitened, dot(root, response)), jnp.sum(whitened**2, axis=1)
