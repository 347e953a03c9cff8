"""Choose lambda, and the relaxed lasso's gamma, among the points of the grid that exist.

Where a fit separates it has no optimum, and its score depends on where the solver stopped. Such
points take no part, unless one scores over a standard error better than all the rest. Then the
classes really are separable, and a model without the columns that do it would mislead.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._design.columns import shifted_product
from jaxsparse._families.metrics import Metric
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.outcome import along_rows
from jaxsparse._models.folds import Folds
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._numerics.status import Status, is_no_failure
from jaxsparse._path.pipeline import Estimate
from jaxsparse._runtime.compiling import stage

_FOLD_SEPARATES, _MODEL_SEPARATES = 1, 2


class Curves(NamedTuple):
    """Each repeat's cross-validation curve. Where K gammas are tried, their axis follows L."""

    mean: jax.Array  # (n_repeats, L)
    se: jax.Array  # (n_repeats, L)
    status: jax.Array  # (n_repeats, n_folds, L)
    n_steps: jax.Array  # of all the folds


def draw_curves(found: Estimate, folds: Folds, data: Data) -> Curves:
    """From a batch whose members are these folds."""
    paths = found.extra
    valid = found.status.ravel()[0] != Status.INVALID_INPUT.value
    mean, se = (jnp.where(valid, curve, jnp.nan) for curve in folds.curves(paths.kept.score, data))
    status = jnp.where(valid, paths.status, Status.INVALID_INPUT.value)
    n_steps = jnp.sum(paths.n_steps, dtype=jnp.int32)
    return Curves(mean, se, status.reshape(len(mean), -1, *found.status.shape), n_steps)


class Pick(NamedTuple):
    """A point, with its score over all repeats."""

    lam: jax.Array
    gamma: jax.Array
    mean: jax.Array
    se: jax.Array


class Choice(NamedTuple):
    """What the curves pick."""

    best: Pick
    simplest: Pick  # within one standard error of `best`
    curves: Curves  # at the best gamma, as are the next two
    loss: jax.Array  # (n_repeats, L): lower is better, and NaN is no candidate
    eligible: jax.Array  # (L,)
    candidates: jax.Array  # (L, K) the points that took part, at every gamma


def separation(status: jax.Array, fold_status: jax.Array) -> jax.Array:
    """How far each lambda is from existing: 0 if it does, and most if the model itself does not."""
    in_folds = jnp.any(fold_status == Status.SEPARATED.value, axis=(-3, -2))
    grade = jnp.where(in_folds, _FOLD_SEPARATES, 0)
    return jnp.where(status == Status.SEPARATED.value, _MODEL_SEPARATES, grade)


def choose(found: Estimate, curves: Curves, metric: Metric) -> Choice:
    """Ties go to the largest lambda, and then to the largest gamma, as in glmnet."""
    fields = (*curves[:3], found.status, found.gamma)
    means, ses, fold_status, status, gammas = (
        field if found.gamma.ndim else field[..., None] for field in fields
    )
    mean, se = means.mean(axis=0), ses.mean(axis=0)  # (L, K)
    sign = -1 if metric.higher_is_better else 1

    largest = functools.partial(_largest, found.lambdas, gammas)

    def pick(at: tuple[jax.Array, jax.Array]) -> Pick:
        return Pick(found.lambdas[at[0]], gammas[at[1]], mean[at], se[at])

    # A point past max_features only repeats an earlier fit, so it cannot be the choice.
    loss = jnp.where(status == Status.MAX_FEATURES.value, jnp.nan, sign * mean)
    grade = jax.vmap(separation, -1, -1)(status, fold_status)
    good_enough = _within(loss, se[largest(loss, 0)])
    eligible = grade <= jnp.min(jnp.where(good_enough, grade, _MODEL_SEPARATES))
    loss = jnp.where(eligible, loss, jnp.nan)
    best = largest(loss, 0)

    # A failure at another gamma may have changed the choice too.
    k = best[1]
    counted = eligible | (jnp.arange(len(gammas), dtype=k.dtype) == k)[None]
    fold_status = jnp.max(jnp.where(counted[None, None], fold_status, 0), axis=-1)
    return Choice(
        pick(best),
        pick(largest(loss, se[best])),
        Curves(means[..., k], ses[..., k], fold_status, curves.n_steps),
        jnp.where(eligible[None, :, k], sign * means[..., k], jnp.nan),
        eligible[:, k],
        ~jnp.isnan(loss),
    )


def _choose_apart(
    found: Estimate, choice: Choice, folds: Folds, data: Data
) -> tuple[jax.Array, jax.Array]:
    """(2, n_folds in all) where each fold would find `best` and `simplest` without its own rows,
    as places in the flattened (L, K) points; and the loss that it would find at `best`.

    To leave out the fold's score is not enough, since its rows trained the other folds' models.
    But a row bears on another's prediction about as much as that one bears on its own. So what it
    did to their scores is about its own score again, which is taken off a second time.
    In time order only one of two rows bears on the other, so the scores' errors are uncorrelated.
    """
    weight, shape = jnp.asarray(folds.weights(data))[..., None, None], choice.candidates.shape
    loss = found.extra.kept.score.reshape(*weight.shape[:2], *shape)
    loss = jnp.where(weight > 0, -loss if folds.metric.higher_is_better else loss, 0)
    total = jnp.sum(weight * loss, axis=1, keepdims=True)
    others = jnp.sum(weight, axis=1, keepdims=True) - weight
    again = jnp.minimum(weight, others / 2)  # or with two folds, nothing would be left
    again = again if folds.order is None else jnp.zeros_like(again)
    # That holds to first order only, so a loss that explodes counts up to Tukey's outer fence.
    change = loss - loss[:, :, jnp.argmax(found.lambdas)][:, :, None]
    low, high = jnp.quantile(change, np.array([0.25, 0.75], loss.dtype), axis=1, keepdims=True)
    echo = loss - jnp.maximum(change - high - 3 * (high - low), 0)
    curves = divide_or_zero(total - weight * loss - again * echo, others - again)
    curves = jnp.where(choice.candidates[None], curves.reshape(-1, *shape), jnp.nan)

    def place(curve: jax.Array, margin: jax.Array) -> jax.Array:
        row, column = _largest(found.lambdas, jnp.atleast_1d(found.gamma), curve, margin)
        return row * shape[1] + column

    margins = jnp.stack([jnp.zeros_like(choice.best.se), choice.best.se])
    return jax.vmap(jax.vmap(place, (0, None)), (None, 0))(curves, margins), jnp.nanmin(
        curves, axis=(1, 2)
    )


def median_pick(choice: Choice, lambdas: jax.Array) -> jax.Array:
    """The median of the lambdas that the repeats pick, each on its own."""
    close = jax.vmap(lambda loss: _within(loss, 0))(choice.loss)
    return jnp.median(lambdas[jnp.argmax(jnp.where(close, lambdas[None], -1), axis=1)])


def first_best(loss: jax.Array) -> jax.Array:
    """The first of the places that tie for the least."""
    return jnp.argmax(_within(loss, 0))


def _largest(
    lambdas: jax.Array, gammas: jax.Array, loss: jax.Array, margin: jax.Array | float
) -> tuple[jax.Array, jax.Array]:
    close = _within(loss, margin)
    row = jnp.argmax(jnp.where(jnp.any(close, axis=1), lambdas, -1))
    return row, jnp.argmax(jnp.where(close[row], gammas, -1))


def _within(loss: jax.Array, margin: jax.Array | float) -> jax.Array:
    least = jnp.nanmin(loss)
    # Equal counts of errors, summed in a different order, must still tie.
    rounding = 4 * jnp.finfo(loss.dtype).eps * jnp.abs(least)
    return loss <= least + margin + rounding


class Validated(NamedTuple):
    """The curve over all repeats, and what it picks."""

    mean: jax.Array  # (L,), as is `se`
    se: jax.Array
    best: Pick
    simplest: Pick
    folds: jax.Array  # a copy, so that it is on the device with the rest
    fold_status: jax.Array
    n_steps: jax.Array  # of the folds and of the fit to all the rows
    # (n_repeats, n) each row's linear predictor from the fold that holds it out, at that fold's
    # own choice. Any classes are a last axis.
    held_out: jax.Array
    scores: jax.Array  # (2, 2) of `best` and `simplest`, chosen in that way: the mean and its se
    # For a choice among several cross-validations.
    fold_scores: jax.Array  # (n_folds in all, 2) what `scores` averages
    loss_apart: jax.Array  # (n_folds in all,) as in `_choose_apart`
    failure: jax.Array  # (n_repeats, n_folds) the worst status that bore on the choice


def scores_of(fold_scores: jax.Array, folds: Folds, data: Data) -> jax.Array:
    """As in `Validated`."""
    return jnp.stack([field.mean(axis=0) for field in folds.curves(fold_scores, data)], axis=1)


@stage()
def validated(found: Estimate, folds: Folds, data: Data) -> Validated:
    """From a batch whose members are these folds, and which kept their predictions."""
    choice = choose(found, draw_curves(found, folds, data), folds.metric)
    curves, (places, loss_apart) = choice.curves, _choose_apart(found, choice, folds, data)
    own = jnp.take_along_axis(found.extra.kept.score.reshape(folds.count, -1), places.T, axis=1)
    has_failed = choice.eligible[None, None] & ~is_no_failure(curves.status)
    return Validated(
        curves.mean.mean(axis=0),
        curves.se.mean(axis=0),
        choice.best,
        choice.simplest,
        jnp.copy(folds.numbers),
        curves.status,
        curves.n_steps + jnp.sum(found.n_steps, dtype=jnp.int32),
        _held_out(found, places[0], folds, data),
        jnp.where(jnp.isnan(choice.best.mean), jnp.nan, scores_of(own, folds, data)),
        own,
        loss_apart,
        jnp.max(jnp.where(has_failed, curves.status, Status.CONVERGED.value), axis=-1),
    )


def _held_out(found: Estimate, places: jax.Array, folds: Folds, data: Data) -> jax.Array:
    """X is there only if the folds' models were kept as coefficients."""
    predictor, (columns, level) = found.extra.kept.predictor, found.units
    predictor = predictor.reshape(
        folds.count, found.status.size, *predictor.shape[1 + found.status.ndim :]
    )
    predictor = predictor[np.arange(folds.count, dtype=np.int32), places]
    valid = found.status.ravel()[0] != Status.INVALID_INPUT.value
    counted = valid & (data.weight > 0)

    def of_repeat(repeat: tuple[jax.Array, jax.Array]) -> jax.Array:
        models, numbers = repeat
        if data.X is not None:
            coef = models[:, 1:] / columns.unit[None]
            models = shifted_product(data, columns.shift, coef, counted) + models[:, :1]
        by_fold = models.reshape(folds.n_folds, -1, len(numbers))
        own = jnp.take_along_axis(by_fold, numbers[None, None], axis=0, mode="clip")[0]
        eta = own.T.reshape(data.offset.shape) + (level + data.offset)
        return jnp.where(along_rows(counted & (numbers >= 0), eta), eta, jnp.nan)

    by_repeat = jnp.where(valid, predictor, 0).reshape(len(folds.numbers), -1, predictor.shape[-1])
    return lax.map(of_repeat, (by_repeat, folds.numbers))
