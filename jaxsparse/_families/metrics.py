"""Scores of a linear predictor `eta` on weighted rows. A row of weight 0 has no effect."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._families.binomial import BINOMIAL
from jaxsparse._families.concordance import comparable_pairs, concordance
from jaxsparse._families.family import Family
from jaxsparse._families.gaussian import GAUSSIAN
from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data, along_rows
from jaxsparse._numerics.linalg import dot, weighted_sum


def _mean(values: jax.Array, weight: jax.Array) -> jax.Array:
    return weighted_sum(weight, values) / jnp.sum(weight)


def deviance(family: Family, y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The mean deviance."""
    return family.mean_deviance(y, eta, weight)


def mse(family: Family, y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The mean squared error of the predicted mean; for probabilities, the Brier score."""
    return _mean(family.squared_error(y, eta), weight)


def mce(y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The misclassification error, calling a row positive above a probability of 0.5."""
    return _mean(BINOMIAL.misclassified(y, eta), weight)


def sensitivity(y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The share of positive rows that are called positive."""
    return 1 - mce(y, eta, weight * y)


def specificity(y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The share of negative rows that are called negative."""
    return 1 - mce(y, eta, weight * (1 - y))


def log_loss(y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """The mean negative log-likelihood."""
    return _mean(BINOMIAL.loss(y, eta), weight)


def auc(y: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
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
    centred = y - y[jnp.argmax(weight)]  # exactly 0 if y is constant
    variance = _mean((centred - _mean(centred, weight)) ** 2, weight)
    return jnp.where(variance > 0, 1 - mse(family, y, eta, weight) / variance, jnp.nan)


def unless_failed(score: jax.Array, eta: jax.Array, weight: jax.Array) -> jax.Array:
    """NaN where a prediction is, which a count of errors would take for a negative call."""
    return jnp.where(jnp.any(jnp.isnan(eta) & along_rows(weight > 0, eta)), jnp.nan, score)


def held_out_scores(family: Family, *rows: Any) -> dict[str, jax.Array]:
    """What a study reports of `y`, `eta` and `weight` on its test rows."""
    if family.outcome == "categories":
        errors = unless_failed(METRICS["mce"].score(family, *rows), *rows[1:])
        return {"mce": errors, "log_loss": deviance(family, *rows) / 2}
    if family.outcome == "events":
        ranked = unless_failed(concordance(*rows), *rows[1:])
        return {"concordance": ranked, "deviance": deviance(family, *rows)}
    if family == BINOMIAL:
        of_classes = (mce, auc, log_loss, sensitivity, specificity)
        return {f.__name__: unless_failed(f(*rows), *rows[1:]) for f in of_classes}
    scores = (mse, r2) if family == GAUSSIAN else (deviance, mse, r2)
    return {score.__name__: score(family, *rows) for score in scores}


def _total(_: Data, weights: Array) -> Array:
    return weights.sum(axis=1)


def _total_with_both_classes(rows: Data, weights: Array) -> Array:
    negative, positive = (((weights > 0) & (rows.y == c)[None]).any(axis=1) for c in (0, 1))
    return weights.sum(axis=1) * (negative & positive).astype(weights.dtype)


class Metric(NamedTuple):
    """A score by which cross-validation can choose lambda."""

    name: str
    score: Callable[[Family, Any, jax.Array, jax.Array], jax.Array]
    outcomes: tuple[str, ...] | None = None  # those that have it, if not all do
    counts_rows: bool = False  # so it has no slope, and takes no proportions
    # What a fold must hold out to be scored; and from its rows' weights, what it then counts for.
    needs: str | None = None
    weigh: Callable[[Data, Array], Array] = _total
    higher_is_better: bool = False


METRICS = {
    metric.name: metric
    for metric in (
        Metric("deviance", deviance),
        Metric(
            "mce",
            lambda family, y, eta, weight: _mean(family.misclassified(y, eta), weight),
            ("classes", "categories"),
            counts_rows=True,
        ),
        Metric(
            "auc",
            lambda _, y, eta, weight: auc(y, eta, weight),
            ("classes",),
            counts_rows=True,
            needs="both classes",
            weigh=_total_with_both_classes,
            higher_is_better=True,
        ),
        Metric("mse", mse, ("classes", "categories", "quantities", "counts")),
        Metric(
            "concordance",
            lambda _, y, eta, weight: concordance(y, eta, weight),
            ("events",),
            counts_rows=True,
            needs="an event and a row of its stratum that outlives it",
            weigh=comparable_pairs,
            higher_is_better=True,
        ),
    )
}
