"""Sequential evidence maximisation (Tipping and Faul, 2003), many features at a time.

The paper changes one `alpha` per step, and scores all p features to choose it. Here a step
re-estimates every `alpha`, and adds or deletes several features that barely interact. Additions
come from a short list, which `search` renews now and then.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._numerics.linalg import dot, inner
from jaxsparse._rvm.evidence import Factors, Outsiders
from jaxsparse._rvm.posterior import Posterior, Relevant

_MAX_ADDED = 16
_MAX_LOG_CHANGE = 2.0
# Two changes whose posterior correlation is higher than this do not share a step.
_MAX_CORRELATION = 0.2
# An addition waits while another would gain this many times as much.
_MAX_GAIN_RATIO = 2.0
# While a feature's alpha keeps its direction, its steps lengthen by this factor, up to a limit.
_RATE_GROWTH, _MAX_RATE = 1.3, 1.5


class Damping(NamedTuple):
    """Each slot's share of its full change in `log alpha`, and its last change."""

    rate: jax.Array
    last: jax.Array


class Shortlist(NamedTuple):
    """Features that may be added, and what each would gain now."""

    column: jax.Array
    values: jax.Array
    scores: Outsiders
    gain: jax.Array


def revise(
    model: Relevant, posterior: Posterior, factors: Factors, damping: Damping
) -> tuple[Relevant, Damping]:
    """Re-estimate every `alpha`, and delete features that no longer belong."""
    belongs = model.is_estimated & (factors.excess > 0)
    change = jnp.log(jnp.where(belongs, factors.best_alpha / model.alpha, 1))
    change = jnp.clip(change, -_MAX_LOG_CHANGE, _MAX_LOG_CHANGE)
    # Features that explain the same thing overshoot when they all move at once.
    flipped = change * damping.last < 0
    rate = jnp.where(flipped, damping.rate / 2, jnp.minimum(damping.rate * _RATE_GROWTH, _MAX_RATE))
    alpha = model.alpha * jnp.exp(rate * change)

    due = model.is_estimated & ~belongs
    deleted = _independent(due, factors.gain_from_deleting(model.alpha), posterior.covariance)
    # Where the mode would go if each change were the only one: a start for the next Newton step.
    variance, raised = jnp.diag(posterior.covariance), alpha - model.alpha
    pressure = jnp.where(deleted, 1 / variance, raised / (1 + raised * variance))
    coef = model.coef - dot(posterior.covariance, pressure * model.coef)
    revised = Relevant(
        jnp.where(deleted, -1, model.column),
        jnp.where(deleted, 1, alpha),
        jnp.where(deleted, 0, coef),
        model.forced,
    )
    return revised, Damping(jnp.where(belongs, rate, 1 / _RATE_GROWTH), change)


def add(
    model: Relevant, posterior: Posterior, shortlist: Shortlist, floor: jax.Array, usable: jax.Array
) -> Relevant:
    """Add the best features that would gain more than `floor`, while `usable` slots are empty."""
    _, best = lax.top_k(shortlist.gain.astype(jnp.float32), min(_MAX_ADDED, len(shortlist.gain)))
    index, columns, scores, gain = jax.tree.map(lambda field: field[best], shortlist)
    unexplained = inner(posterior.curvature.times(columns), columns)
    unexplained -= inner(scores.whitened, scores.whitened)
    wanted = gain > jnp.maximum(floor, gain[0] / _MAX_GAIN_RATIO)
    chosen = _independent(wanted, gain, unexplained)

    # The i-th feature chosen takes the i-th empty slot.
    empty = usable & (model.column < 0)
    placed = (_rank(empty)[:, None] == _rank(chosen)[None]) & empty[:, None] & chosen[None]
    alpha = scores.factors.best_alpha
    coef = jnp.where(jnp.any(placed, axis=0), scores.factors.q / (scores.factors.s + alpha), 0)
    displaced = dot(dot(coef, scores.whitened), posterior.root)
    staying = model._replace(coef=jnp.where(model.column < 0, 0, model.coef - displaced))
    source = jnp.argmax(placed, axis=1)
    return jax.tree.map(
        lambda new, old: jnp.where(jnp.any(placed, axis=1), new[source], old),
        Relevant(index, alpha, coef, jnp.zeros_like(chosen)),
        staying,
    )


def _independent(wanted: jax.Array, gain: jax.Array, covariance: jax.Array) -> jax.Array:
    """The wanted changes that no better one is correlated with."""
    variance, position = jnp.diag(covariance), jnp.arange(len(gain))
    correlated = covariance**2 > _MAX_CORRELATION**2 * variance[:, None] * variance[None]
    tied_earlier = (gain[None] == gain[:, None]) & (position[None] < position[:, None])
    better = wanted[None] & ((gain[None] > gain[:, None]) | tied_earlier)
    return wanted & ~jnp.any(correlated & better, axis=1)


def _rank(mask: jax.Array) -> jax.Array:
    return jnp.cumsum(mask, dtype=jnp.int32)
