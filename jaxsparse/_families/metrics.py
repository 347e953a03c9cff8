"""Scores of a linear predictor `eta` on weighted rows. A row of weight 0 has no effect."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._families.concordance import comparable_pairs, concordance
from jaxsparse._families.family import Family
from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.outcome import Outcome, along_rows
from jaxsparse._numerics.linalg import dot, weighted_sum


def _mean(values: jax.Array, weight: jax.Array) -> jax.Array:
    return weighted_sum(weight, values) / jnp.sum(weight)


def deviance(family: Family, y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The mean deviance."""
    return family.mean_deviance(y, eta, weight)


def mse(family: Family, y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The mean squared error of the predicted mean; for probabilities, the Brier score."""
    return _mean(family.squared_error(y, eta), weight)


def mce(family: Family, y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The misclassification error: how often the most probable class is wrong."""
    return _mean(family.misclassified(y, eta), weight)


def sensitivity(family: Family, y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The share of positive rows that are called positive."""
    return 1 - mce(family, y, eta, weight * y)


def specificity(family: Family, y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The share of negative rows that are called negative."""
    return 1 - mce(family, y, eta, weight * (1 - y))


def log_loss(family: Family, y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The mean negative log-likelihood."""
    return _mean(family.loss(y, eta), weight)


def auc(family: Family, y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The chance that a positive row outranks a negative one, with ties counted as half."""
    eta, positive, negative = jax.lax.sort((eta, weight * y, weight * (1 - y)))
    up_to = jnp.cumsum(negative)
    new_score = eta[1:] != eta[:-1]
    # Spread the negative weight before and after each run of tied scores over that run.
    starts, ends = jnp.pad(new_score, (1, 0)), jnp.pad(new_score, (0, 1))
    below = jax.lax.cummax(jnp.where(starts, jnp.roll(up_to, 1), 0))
    through = jax.lax.cummin(jnp.where(ends, up_to, up_to[-1]), reverse=True)
    return dot(positive / jnp.sum(positive), (below + through) / 2) / up_to[-1]


def r2(family: Family, y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The share of these rows' variance that the predictions explain; NaN if they have none."""
    centred = (y - y[jnp.argmax(weight)][None]).reshape(len(y), -1).T  # exactly 0 if y is constant
    weights = weight[None]
    variance = jnp.sum(_mean((centred - _mean(centred, weights)[:, None]) ** 2, weights))
    return jnp.where(variance > 0, 1 - mse(family, y, eta, weight) / variance, jnp.nan)


def harrells_c(family: Family, y: Any, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The `concordance`."""
    return concordance(y, eta, weight)


_SCORES = {
    own.__name__: own for own in (deviance, mse, mce, sensitivity, specificity, log_loss, auc, r2)
}
_SCORES["concordance"] = harrells_c


def unless_failed(score: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """NaN where a prediction is, which a count of errors would take for a negative call."""
    return jnp.where(jnp.any(jnp.isnan(eta) & along_rows(weight > 0, eta)), jnp.nan, score)


def held_out_scores(
    family: Family, y: Any, eta: jax.Array, weight: jax.Array
) -> dict[str, jax.Array]:
    """What a study reports of its test rows."""
    return {
        name: unless_failed(_SCORES[name](family, y, eta, weight), eta, weight)
        for name in family.outcome.test_scores
    }


def _total(_: Outcome, weights: Array) -> Array:
    return weights.sum(axis=1)


def _total_with_both_classes(rows: Outcome, weights: Array) -> Array:
    negative, positive = (((weights > 0) & (rows.y == c)[None]).any(axis=1) for c in (0, 1))
    return weights.sum(axis=1) * (negative & positive).astype(weights.dtype)


class Metric(NamedTuple):
    """A score by which cross-validation can choose lambda."""

    name: str
    score: Callable[[Family, Any, jax.Array, jax.Array], jax.Array]
    counts_rows: bool = False  # so it has no slope, and takes no proportions
    # What a fold must hold out to be scored; and from its rows' weights, what it then counts for.
    needs: str | None = None
    weigh: Callable[[Outcome, Array], Array] = _total
    higher_is_better: bool = False


METRICS = {
    metric.name: metric
    for metric in (
        Metric("deviance", deviance),
        Metric("mce", mce, counts_rows=True),
        Metric("auc", auc, True, "both classes", _total_with_both_classes, higher_is_better=True),
        Metric("mse", mse),
        Metric(
            "concordance",
            harrells_c,
            counts_rows=True,
            needs="an event and a row of its stratum that outlives it",
            weigh=comparable_pairs,
            higher_is_better=True,
        ),
    )
}
