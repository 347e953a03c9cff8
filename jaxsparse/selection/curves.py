"""Fit every fold's path in one program, and turn held-out scores into a choice of lambda."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._core.batching import batch_width, map_members, with_bounded_vmap
from jaxsparse._core.columns import Columns
from jaxsparse._core.data import Data
from jaxsparse._core.derivatives import (
    harmless_unless,
    safe_sqrt,
    when_differentiated,
    with_derivative_of,
)
from jaxsparse._core.linalg import divide_or_zero
from jaxsparse._core.status import is_traced
from jaxsparse.glm.implicit import follow_path
from jaxsparse.glm.options import Options
from jaxsparse.glm.path import Path, member_floats, workspace_bytes
from jaxsparse.glm.penalties import pose_penalised, solve_penalised
from jaxsparse.glm.problem import Point, Problem
from jaxsparse.glm.relaxed import GAMMAS
from jaxsparse.glm.working_set import shares_hessian
from jaxsparse.metrics import METRICS
from jaxsparse.selection.folds import held_out

_GROUP_BYTES = 2**29


class _Layout(NamedTuple):
    """How the folds are cut into groups that share a Hessian, and how many groups run at once."""

    group: int
    width: int
    bytes: int


def _layout(n: int, size: int, n_members: int, options: Options) -> _Layout:
    itemsize = options.tol.dtype.itemsize
    # The relaxed lasso keeps a whole path's coefficients, of about this many points.
    member_bytes = itemsize * (member_floats(n, size) + 100 * size * (options.penalty == "relaxed"))
    together = shares_hessian(n, size) and options.folds_are_alike
    largest = max(1, _GROUP_BYTES // member_bytes) if together else 1
    n_groups = -(-n_members // largest)
    group = -(-n_members // n_groups)
    group_bytes = workspace_bytes(n, size, options.max_features, itemsize) + group * member_bytes
    width = batch_width(n_groups, group_bytes)
    return _Layout(group, width, width * group_bytes)


def for_folds(options: Options, data: Data, n_train: int, gamma: Any) -> Options:
    """The options with which folds are solved. `gamma` is as the user gave it."""
    if options.penalty == "relaxed" and gamma is None:
        options = dataclasses.replace(options, gamma=np.array(GAMMAS, options.gamma.dtype))
    p = data.X.shape[1]
    if is_traced(data.X, data.weight) or p < 100 or not shares_hessian(n_train, p + 1):
        return options
    # Where one row carries most of a column's variance, the fold without that row has a Hessian of
    # its own. Sparse columns do no harm, since without the row they are nearly constant.
    sample = data.X[:, :: -(-p // 256)][data.weight > 0].astype(float)
    squares = (sample - sample.mean(axis=0)) ** 2
    dense = np.mean(sample != np.median(sample[:: -(-len(sample) // 99)], axis=0), axis=0) > 0.25
    dominated = dense & (squares.max(axis=0) > 0.7 * squares.sum(axis=0))
    return dataclasses.replace(options, folds_are_alike=bool(dominated.sum() < 3))


def folds_bytes(shape: tuple[int, int], n_members: int, options: Options) -> int:
    """About what `solve_folds` holds, besides the copies of X."""
    n, p = shape
    return _layout(n, p + 1, n_members, options).bytes


def solve_folds(
    columns: Columns,
    data: Data,
    test: jax.Array,
    lambdas: jax.Array,
    options: Options,
    extract: Callable[[Problem, Point, jax.Array], Any],
    *,
    may_separate: bool,
) -> Path:
    """A path for each row of the masks `test`, fitted on the other rows; arrays are (folds, L).

    `extract` gets a group's problem, one of its points, and the weights of its held-out rows.
    """
    n_members, n = test.shape
    layout = _layout(n, len(columns.values), n_members, options)

    def solve_group(test: jax.Array) -> Path:
        test_weight = jnp.where(test, data.weight[None], 0)
        training = data.weight[None] - test_weight
        problem, null = pose_penalised(columns, data, training, options, lambdas[0] >= 0)
        return solve_penalised(
            problem,
            null,
            lambdas,
            options,
            lambda point: extract(problem, point, test_weight),
            may_separate=may_separate,
        )

    padded = jnp.pad(test, ((0, -n_members % layout.group), (0, 0)), mode="edge")
    paths = map_members(solve_group, padded.reshape(-1, layout.group, n), layout.width)

    def by_fold(leaf: jax.Array) -> jax.Array:
        return leaf.swapaxes(1, 2).reshape(-1, len(lambdas), *leaf.shape[3:])[:n_members]

    return jax.tree.map(by_fold, paths)


class Curves(NamedTuple):
    """Each repeat's cross-validation curve. With K gammas, `mean` and `se` have L * K points."""

    mean: jax.Array  # (n_repeats, L)
    se: jax.Array  # (n_repeats, L)
    status: jax.Array  # (n_repeats, n_folds, L)


class _Scorer(NamedTuple):
    """Fits folds, and keeps their held-out scores."""

    metric: str
    may_separate: bool

    def score(self, *arguments: Any) -> Path:
        return self._solve(self._of_point, *arguments)

    def score_differentiably(
        self, columns: Columns, data: Data, test: jax.Array, lambdas: jax.Array, options: Options
    ) -> Path:
        def extract(
            problem: Problem, point: Point, test_weight: jax.Array
        ) -> tuple[jax.Array, ...]:
            return self._of_point(problem, point, test_weight), point.coef

        found = self._solve(extract, *lax.stop_gradient((columns, data, test, lambdas, options)))
        valid = lambdas[0] >= 0
        data, lambdas, options = harmless_unless(valid, (data, lambdas, options))

        # Recomputing a fold on the way back keeps one fold's intermediates, not every fold's.
        @jax.checkpoint
        def of_fold(fold: tuple[jax.Array, ...]) -> jax.Array:
            test, coef, status = fold
            training = jnp.where(test & valid, 0, data.weight)
            problem, _ = pose_penalised(columns, data, training[None], options, valid)
            eta = problem.predictor(
                follow_path(problem, lambdas, jnp.where(valid, coef, 0), status)
            )
            weight = jnp.where(test, data.weight, 0)
            # A fold that holds out nothing is left out of the curve, but must stay finite.
            weight = jnp.where(jnp.any(weight > 0), weight, 1)
            return jax.vmap(functools.partial(self._of_rows, problem), (0, None))(eta, weight)

        scores, coef = found.kept
        if METRICS[self.metric].needs_classes:
            return found._replace(kept=scores)  # counts of rows are steps, with no slope
        width = batch_width(len(test), 16 * coef[0].nbytes)
        moving = map_members(of_fold, (test, coef, found.status), width)
        return found._replace(kept=with_derivative_of(scores, moving, valid))

    def _solve(self, extract: Callable, columns: Columns, data: Data, *rest: Any) -> Path:
        test, _, options = rest
        member_bytes = folds_bytes((len(data.y), len(columns.unit)), len(test), options)
        member = functools.partial(solve_folds, extract=extract, may_separate=self.may_separate)
        return with_bounded_vmap(member, member_bytes)(columns, data, *rest)

    def _of_point(self, problem: Problem, point: Point, test_weight: jax.Array) -> jax.Array:
        return jax.vmap(functools.partial(self._of_rows, problem))(point.eta, test_weight)

    def _of_rows(self, problem: Problem, eta: jax.Array, weight: jax.Array) -> jax.Array:
        return METRICS[self.metric].score(problem.family, problem.y, eta, weight)


def cross_validate(
    columns: Columns,
    data: Data,
    folds: jax.Array,
    lambdas: jax.Array,
    options: Options,
    *,
    n_folds: int,
    metric: str,
    may_separate: bool,
) -> Curves:
    """Score decreasing `lambdas` on (n_repeats, n) folds. NaN lambdas mark invalid input."""
    test = held_out(folds, n_folds)
    scorer = _Scorer(metric, may_separate)
    arguments = (columns, data, test, lambdas, options)
    if options.penalty == "relaxed":
        paths = scorer.score(*lax.stop_gradient(arguments))
    else:
        paths = when_differentiated(scorer.score, scorer.score_differentiably)(*arguments)
    shape = (len(folds), n_folds, -1)
    mean, se = summarise_folds(
        paths.kept.reshape(shape), fold_weights(data, test, metric).reshape(shape)
    )
    return Curves(mean, se, paths.status.reshape(shape))


def at_best_gamma(curves: Curves, options: Options, metric: str) -> tuple[Curves, Options]:
    """Where several gammas were tried, the one whose curve over all repeats goes lowest."""
    if not options.gamma.ndim:
        return curves, options
    mean, se = (curve.reshape(len(curve), -1, len(options.gamma)) for curve in curves[:2])
    least = jnp.nanmin(as_loss(mean.mean(axis=0), metric), axis=0)
    best = largest_within(options.gamma, least, 0)
    chosen = dataclasses.replace(options, gamma=options.gamma[best])
    return Curves(mean[..., best], se[..., best], curves.status), chosen


def fold_weights(data: Data, test: jax.Array, metric: str) -> jax.Array:
    """Each fold's held-out weight; 0 where it has no AUC for want of a class."""
    weight = jnp.where(test, data.weight[None], 0)
    total = jnp.sum(weight, axis=1)
    if metric != "auc":
        return total
    has_positive, has_negative = (jnp.any((weight > 0) & (data.y == c)[None], 1) for c in (1, 0))
    return jnp.where(has_positive & has_negative, total, 0)


def summarise_folds(scores: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weighted mean over axis 1, and its standard error as glmnet defines it."""
    share = weight / jnp.sum(weight, axis=1, keepdims=True)
    scores = jnp.where(weight > 0, scores, 0)
    mean = jnp.sum(share * scores, axis=1)
    # Squaring after scaling keeps a squared error in large units within range.
    unit = jnp.maximum(lax.stop_gradient(jnp.abs(mean)), jnp.finfo(mean.dtype).tiny)
    spread = jnp.sum(share * ((scores - mean[:, None]) / unit[:, None]) ** 2, axis=1)
    variance = divide_or_zero(spread, jnp.sum(weight > 0, axis=1).astype(mean.dtype) - 1)
    return mean, unit * safe_sqrt(variance)


def as_loss(curve: jax.Array, metric: str) -> jax.Array:
    """The curve, turned so that lower is better."""
    return -curve if METRICS[metric].higher_is_better else curve


def largest_within(lambdas: jax.Array, loss: jax.Array, margin: jax.Array | float) -> jax.Array:
    """The index of the largest lambda whose loss is within `margin` of the least."""
    least = jnp.nanmin(loss)
    # Equal counts of errors, summed in a different order, must still tie.
    rounding = 4 * jnp.finfo(loss.dtype).eps * jnp.abs(least)
    return jnp.argmax(jnp.where(loss <= least + margin + rounding, lambdas, -1))
