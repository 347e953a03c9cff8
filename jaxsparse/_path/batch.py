"""Paths for a batch of members on one grid: the fit to all the rows, and any folds beside it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._families.metrics import Metric
from jaxsparse._inputs.buckets import padded
from jaxsparse._inputs.checks import Array, require_memory
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._numerics.derivatives import harmless_unless, with_derivative_of
from jaxsparse._numerics.status import Status
from jaxsparse._path.ending import end_grid
from jaxsparse._path.filtering import filtered
from jaxsparse._path.grid import Grid, first_point
from jaxsparse._path.legs import walk_in_legs
from jaxsparse._path.options import PathOptions
from jaxsparse._path.pipeline import Estimate, Solution, Solver, Task, estimate, explained
from jaxsparse._path.plan import Plan, plan_path
from jaxsparse._path.posing import pose
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.reach import (
    GridEnd,
    judge_curve,
    leaves_signal,
    loss_curve,
    moved,
    stretch_while_wanted,
    stretched,
)
from jaxsparse._path.records import (
    Keep,
    Kept,
    Path,
    for_predictions,
    for_scores,
    n_distinct,
    places,
    repeat_the_end,
)
from jaxsparse._path.walk import Control
from jaxsparse._path.warm import route_is_free, warm_start, with_trial_first
from jaxsparse._penalties.penalty import MIN_L1_RATIO
from jaxsparse._runtime.batching import map_members, map_numbers
from jaxsparse._runtime.compiling import in_stages, stage
from jaxsparse._runtime.policy import batch_width


class HeldOut(Protocol):
    """A pytree of the rows that each of a batch's other members is scored on, and not fitted to."""

    def masks(self, numbers: jax.Array) -> jax.Array:
        """A row for each of these folds. One that does not exist holds out nothing."""

    def left_out(self, masks: jax.Array) -> jax.Array:
        """The rows that the folds with these `masks` do not train on."""

    def is_valid(self, data: Data) -> jax.Array:
        """What the host would have checked, had the values been concrete."""

    def curves(self, scores: jax.Array, data: Data) -> tuple[jax.Array, jax.Array]:
        """Each repeat's mean of the folds' scores, and its standard error."""

    @property
    def count(self) -> int:
        """How many folds there are."""

    @property
    def order(self) -> Array | None:
        """The rows' times, if each fold trains on the past alone."""

    @property
    def metric(self) -> Metric:
        """What scores them."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Member 0 is the fit to all the rows, and member i + 1 is fold i."""

    grid: Grid
    plan: Plan
    folds: HeldOut | None = None
    guess: Array | None = None  # for a batch of one: as in `warm_start`
    # Whether to keep the coefficients of member 0, and of the folds.
    keeps_path: bool = dataclasses.field(default=True, metadata={"static": True})
    keeps_folds: bool = dataclasses.field(default=False, metadata={"static": True})
    predicts: bool = dataclasses.field(default=False, metadata={"static": True})  # as in `Keep`
    # Whether the aim is to reach `max_features`, for which a default grid then goes on.
    fills_up: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def goes_on(self) -> bool:
        """Whether the grid's end depends on what is found."""
        return self.grid.goes_on and (self.fills_up or self.folds is not None)

    def is_valid(self, data: Data) -> jax.Array:
        """What the host would have checked, had the values been concrete."""
        return self.grid.is_valid() & (self.folds is None or self.folds.is_valid(data))


def fit_alone(data: Data, options: PathOptions, grid: Grid, guess: Array | None = None) -> Estimate:
    """A batch of one, from arguments that are checked but not yet padded."""
    plan = plan_path(data.X.shape, options, grid.size)
    require_memory(plan.bytes, "lower n_lambdas, or use fewer columns")
    data = data.for_solver(plan.shape)
    guess = padded(guess, data.X.shape[1]) if route_is_free(options) else None
    if guess is not None and grid.size == 1:
        plan = with_trial_first(plan, options)
    return fit_batch(data, options.for_solver(plan.shape[1]), Batch(grid, plan, guess=guess))


def fit_batch(data: Data, options: PathOptions, batch: Batch) -> Estimate:
    """The estimate's `extra` is the folds' `Path`, whose arrays start with (folds, lambdas)."""
    return (_fit_in_stages if batch.plan.width == 1 else _fit_as_one)(data, options, batch)


def _fit(data: Data, options: PathOptions, batch: Batch) -> Estimate:
    return estimate(Solver(_search, _follow, batch.plan.bytes), data, options, batch)


# Groups that run side by side need the same steps at different times, so they share one program.
_fit_in_stages, _fit_as_one = in_stages(_fit), stage(has_loops=True)(_fit)


class _Group(NamedTuple):
    problem: Problem
    null: Point
    start: Point
    held_out: jax.Array | None  # (fits, n) weights
    y: Any = None  # for scoring those


def _search(task: Task) -> Solution:
    first = _adapted(_pose_group(task, np.int32(0)), task)

    def attempt(reach: Array) -> tuple[Solution, jax.Array]:
        return _look_beyond(task, _walk(task, first, reach), reach)

    if not task.request.goes_on:
        return _walk(task, first, None)
    return stretch_while_wanted(attempt, np.ones(2, task.rows.weight.dtype))


def _walk(task: Task, first: _Group, reach: Array | None) -> Solution:
    batch, recipe = task.request, task.options.recipe
    plan, control = batch.plan, control_of(task)
    n_models = plan.group if batch.keeps_folds else int(batch.keeps_path)
    score = batch.folds and batch.folds.metric.score
    is_ordered = batch.folds is not None and batch.folds.order is not None
    lambdas, decreasing = _lay_out(task, first, reach)
    if batch.guess is not None:
        start = warm_start(first.problem, first.start, batch.guess, task.columns.unit, decreasing)
        first = first._replace(start=start)

    def pose_group(number: Any) -> tuple[Problem, Point, Keep]:
        is_first = not is_traced(number) and number == 0
        group = first if is_first else _adapted(_pose_group(task, number), task)
        keep = Keep(n_models, group.held_out, score, batch.predicts, group.y, is_ordered)
        return group.problem, group.start, keep

    def solve_group(number: Any) -> tuple[tuple[Path, Any], Kept]:
        problem, start, keep = pose_group(number)
        path, walked = recipe.solve(problem, start, decreasing, keep, control)
        path, models = path.split(batch.keeps_folds)
        return (path, walked.kept.score), models

    def look(scores: Array, n_known: Array) -> tuple[Array, Array]:
        return end_grid(task, first.problem, first.start, lambdas, scores, n_known)

    if plan.pauses:
        return _collect(batch, first, *walk_in_legs(task, pose_group, look, decreasing, control))
    each, models = map_numbers(solve_group, plan.n_groups, plan.width, plan.n_threads)
    paths, scores = each
    if not plan.may_end_early:
        return _collect(batch, first, lambdas, paths, models)
    ended = look(scores, np.int32(len(lambdas)))[0]
    return _collect(batch, first, ended, *_end_afterwards(ended, paths, models))


@stage()
def _end_afterwards(lambdas: jax.Array, paths: Path, models: Kept) -> tuple[Path, Kept]:
    """The same result as legs give, where the groups could not all be held between them."""
    models = jax.tree.map(lambda leaf: leaf[places(lambdas)], models)
    return jax.vmap(repeat_the_end, (0, None))(paths, lambdas), models


@stage()
def _look_beyond(task: Task, found: Solution, reach: jax.Array) -> tuple[Solution, jax.Array]:
    """The solution with its `grid_end`, and the reach that its grid should have."""
    rows, folds, end = task.rows, task.request.folds, found.end
    exists = found.status == Status.CONVERGED.value
    if folds is None:
        return found, moved(reach, False, exists[-1] & leaves_signal(end, rows.n_features))
    exists &= jnp.all(found.extra.status == Status.CONVERGED.value, axis=0)
    mean, se = loss_curve(folds, found.extra.kept.score, rows)
    loss = jnp.where(exists, mean, jnp.inf)
    if loss.ndim == 2:  # at the best of the gammas that are tried
        best = jnp.argmin(loss, axis=1, keepdims=True)
        loss, se = (jnp.take_along_axis(curve, best, axis=1)[:, 0] for curve in (loss, se))
    rises, falls, matters = judge_curve(loss, se, end, rows.outcome.has_units)
    is_whole = n_distinct(found.lambdas) == len(found.lambdas)
    falls, matters = falls & is_whole, matters & is_whole
    is_unresolved = matters & ~end.is_resolved
    grid_end = jnp.where(is_unresolved, np.int32(GridEnd.UNRESOLVED), np.int32(GridEnd.ENOUGH))
    # Only a ridge has anything left to shrink at its first lambda.
    rises &= (task.options.l1_ratio < MIN_L1_RATIO) & (mean.ndim == 1)
    return found._replace(grid_end=grid_end), moved(reach, rises, falls & end.is_resolved)


def control_of(task: Task) -> Control:
    """For a task whose request is a `Batch`."""
    options, batch = task.options, task.request
    always_penalised = batch.grid.is_positive and options.recipe.kind.is_convex
    return Control(
        options.max_steps,
        None if options.max_features is None else np.int32(min(options.max_features, 2**31 - 1)),
        batch.plan.steps,
        may_separate=options.has_unpenalised or not always_penalised,
        postpones=batch.plan.postpones,
    )


@stage()
def _pose_group(task: Task, number: jax.Array) -> _Group:
    # NaN weights end every loop at once.
    weights, held_out = jnp.where(task.valid, task.rows.weight, jnp.nan)[None], None
    if (folds := task.request.folds) is not None:
        size = task.request.plan.group
        masks = folds.masks(number * size + np.arange(size, dtype=np.int32) - 1)
        weights, held_out = (
            jnp.where(folds.left_out(masks), 0, weights),
            jnp.where(masks, weights, 0),
        )
    problem, null = pose(task.columns, task.rows, weights, task.options)
    y = folds and task.options.family.observed(task.rows.outcome)
    if folds is not None and held_out is not None and folds.order is not None:
        y = jax.vmap(functools.partial(_observed, task))(weights + held_out)
    return _Group(problem, null, null, held_out, y)


def _observed(task: Task, weight: jax.Array) -> Any:
    """The outcomes of the rows that a fold trains or tests on. Cox's score depends on them all."""
    return task.options.family.observed(task.rows.with_outcome(weight=weight).outcome)


def _adapted(group: _Group, task: Task) -> _Group:
    problem, start = start_of(group.problem, group.null, task)
    return group._replace(problem=problem, start=start)


def start_of(problem: Problem, null: Point, task: Task) -> tuple[Problem, Point]:
    """After the fits that come before the path: of unpenalised columns, any filter and pilot."""
    options, start = task.options, null
    if task.request.grid.lambdas is None or options.recipe.has_pilot or options.screen is not None:
        start = first_point(problem, start, options)
    if options.screen is not None:
        problem = filtered(problem, start, options.screen)
    return options.recipe.adapt(problem, start, control_of(task), task.rows, task.valid), start


@stage()
def _lay_out(task: Task, first: _Group, reach: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    """The lambdas in the user's order, and in the walk's."""
    grid = task.request.grid
    lambdas = grid.lay_out(first.problem, first.start, task.rows)
    lambdas = jnp.where(
        task.valid, lambdas if reach is None else stretched(lambdas, reach), jnp.nan
    )
    return lambdas, lambdas if grid.is_decreasing else -jnp.sort(-lambdas)


@stage()
def _collect(
    batch: Batch, first: _Group, lambdas: jax.Array, paths: Path, models: Kept
) -> Solution:
    def in_users_order(leaf: jax.Array) -> jax.Array:
        return leaf if batch.grid.is_decreasing else leaf[jnp.argsort(jnp.argsort(-lambdas))]

    def by_member(leaf: jax.Array) -> jax.Array:
        leaf = in_users_order(leaf.swapaxes(0, 1))
        return leaf.reshape(len(leaf), -1, *leaf.shape[3:]).swapaxes(0, 1)

    members, folds = jax.tree.map(by_member, paths), None
    if batch.folds is not None:
        end = 1 + batch.folds.count
        folds = jax.tree.map(lambda leaf: leaf[1:end], members._replace(end=None))

    X, coef, ratio = first.problem.X.first_member(), None, None
    if batch.keeps_path:
        own, deviance, *_ = jax.tree.map(lambda leaf: in_users_order(leaf[:, 0]), models)
        coef = X.uncentred(own.reshape(-1, X.shape[0]))
        null = first.problem.total(first.problem.loss.deviance(first.null.eta))
        ratio = explained(null[0], deviance)
    kkt, status, n_steps = (field[0] for field in members[1:-1])
    last = jax.tree.map(lambda field: field[0, -1], members.end)
    return Solution(lambdas, coef, ratio, kkt, status, n_steps, X.inverse_scale[0], folds, last)


def _follow(find: Callable[[Task], Solution], task: Task) -> Solution:
    batch, options, valid = task.request, task.options, task.valid
    folds_move = batch.folds and not options.recipe.has_refit
    folds_move = folds_move and (batch.predicts or not batch.folds.metric.counts_rows)
    found = find(task._replace(request=dataclasses.replace(batch, keeps_folds=bool(folds_move))))
    rows, safe, grid = harmless_unless(valid, (task.rows, options, batch.grid))
    moving = Task(task.columns, rows, safe, dataclasses.replace(batch, grid=grid), valid)
    problem, null, start, *_ = _pose_member(moving, rows.weight)
    lambdas = grid.lay_out(problem, start, rows)
    if batch.goes_on:  # the reach stays as it was found
        lambdas *= lax.stop_gradient(jnp.where(valid, found.lambdas / lambdas, 1))

    def own(found: Solution) -> jax.Array:
        return problem.X.first_member().centred(jnp.where(valid, found.coef, 0))

    def own_at(gamma: jax.Array) -> jax.Array:
        return own(find(task._replace(options=dataclasses.replace(options, gamma=gamma))))

    if batch.keeps_path:
        coef = options.recipe.follow(problem, lambdas, own(found), found.status, own_at)
        found = found.moving_as(problem, null, lambdas, coef, valid)
    if folds_move:
        kept = found.extra.kept._replace(coef=None)
        kept = with_derivative_of(kept, _follow_folds(moving, lambdas, found.extra), valid)
        found = found._replace(extra=found.extra._replace(kept=kept))
    return found


def _pose_member(task: Task, weight: jax.Array) -> _Group:
    problem, null = pose(task.columns, task.rows, weight[None], task.options)
    return _adapted(_Group(problem, null, null, None), task)


def _follow_folds(task: Task, lambdas: jax.Array, found: Path) -> Kept:
    """The folds' held-out scores and predictions, as a function of the task."""
    rows, folds, family = task.rows, task.request.folds, task.options.family

    # Recomputing a fold on the way back keeps one fold's intermediates, not every fold's.
    @jax.checkpoint
    def of_fold(fold: tuple[jax.Array, ...]) -> Kept:
        test, coef, status = fold
        training = jnp.where(folds.left_out(test[None])[0] & task.valid, 0, rows.weight)
        problem = _pose_member(task, training).problem
        coef = jnp.where(task.valid, coef, 0).reshape(-1, coef.shape[-1])
        coef = task.options.recipe.follow(problem, lambdas, coef, status)
        weight = jnp.where(test, rows.weight, 0)
        # A fold that holds out nothing is left out of the curve, but must stay finite.
        weight = jnp.where(jnp.any(weight > 0), weight, 1)
        y = _observed(task, jnp.where(test, rows.weight, training))
        score = functools.partial(folds.metric.score, family, y, weight=weight)
        problem = problem.for_each(lambdas)
        eta, scores = problem.predictor(coef), jnp.zeros_like(lambdas)
        if not folds.metric.counts_rows:
            scores = jax.vmap(score)(for_scores(problem, eta))
        predictor = for_predictions(problem, coef, eta) if task.request.predicts else None
        return Kept(None, None, scores, predictor)

    test, coef = folds.masks(np.arange(folds.count, dtype=np.int32)), found.kept.coef
    return map_members(
        of_fold, (test, coef, found.status), batch_width(len(test), 16 * coef[0].nbytes)
    )
