"""Walk a cross-validation's groups in legs, and end the grid once its curve has turned.

Where the grid ends depends on the curve alone. The legs only spare the work beyond it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.tracing import outside_any_transform
from jaxsparse._path.pipeline import Task
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.reach import find_turn, may_turn, window_of
from jaxsparse._path.records import Keep, Path
from jaxsparse._path.walk import Control, Walk, arrive, n_standing, set_out, walk_on
from jaxsparse._runtime.batching import map_numbers, pick, stacked
from jaxsparse._runtime.compiling import stage


class _Paused(NamedTuple):
    """One group between legs. Neither X nor the one path that is wanted is held for each."""

    problem: Problem
    keep: Keep
    walk: Walk


class _Journey(NamedTuple):
    walks: Any  # each group's
    models: jax.Array | None  # the first group's coefficients
    lambdas: jax.Array  # of which the last that counts is repeated
    until: Array  # the end of the next leg; 0 if there is none


def walk_in_legs(
    task: Task,
    pose: Callable[[Any], tuple[Problem, Point, Keep]],
    lambdas: jax.Array,
    control: Control,
) -> tuple[jax.Array, Callable[[Any], tuple[Problem, Path, Keep]]]:
    """The lambdas as far as they count, and a function that gives a group's path on them."""
    batch, recipe, plan = task.request, task.options.recipe, task.request.plan
    n_threads = plan.n_threads
    are_shared = not (batch.keeps_folds or recipe.has_refit)

    def for_each_group(function: Callable[[Any], Any]) -> Any:
        return map_numbers(function, plan.n_groups, plan.width, n_threads)

    def apart(walk: Walk) -> tuple[Walk, jax.Array | None]:
        return (_with_models(walk, None), walk.path.kept.coef) if are_shared else (walk, None)

    def depart(number: Any) -> tuple[_Paused, jax.Array | None]:
        problem, start, keep = pose(number)
        walk, models = apart(
            set_out(problem, lambdas, recipe.on_the_way(problem, keep), control, start)
        )
        return _Paused(_with_design(problem, None), keep, walk), models

    groups, models = for_each_group(depart)

    def resume(journey: _Journey, number: Any, lambdas: jax.Array) -> tuple:
        problem, keep, _ = pick(groups, number)
        problem, walk = _with_design(problem, task.columns.design), pick(journey.walks, number)
        walk = _with_models(walk, journey.models) if are_shared else walk
        return problem, lambdas, recipe.on_the_way(problem, keep), control, walk

    def take_leg(journey: _Journey) -> _Journey:
        walks, models = for_each_group(
            lambda number: apart(walk_on(*resume(journey, number, lambdas), journey.until))
        )
        seen = stacked(_each(lambda walk: (walk.path.kept.score, walk.step, walk.position), walks))
        return _Journey(
            walks, models, *_look(batch.folds, task.rows, lambdas, journey.until, *seen)
        )

    walks = _each(lambda group: group.walk, groups)
    journey = _Journey(walks, models, lambdas, _first_leg(task.rows, lambdas))
    if outside_any_transform():
        while until := np.int32(journey.until):
            journey = take_leg(journey._replace(until=until))
    else:
        journey = lax.while_loop(lambda journey: journey.until > 0, take_leg, journey)

    def path_of(number: Any) -> tuple[Problem, Path, Keep]:
        course = resume(journey, number, journey.lambdas)
        return course[0], arrive(*course), pick(groups, number).keep

    return journey.lambdas, path_of


def _each(part: Callable[[Any], Any], groups: Any) -> Any:
    return list(map(part, groups)) if isinstance(groups, list) else part(groups)


def _with_design(problem: Problem, design: Any) -> Problem:
    return problem._replace(X=dataclasses.replace(problem.X, design=design))


def _with_models(walk: Walk, coef: jax.Array | None) -> Walk:
    return walk._replace(path=walk.path._replace(kept=walk.path.kept._replace(coef=coef)))


@stage()
def _first_leg(rows: Data, lambdas: jax.Array) -> jax.Array:
    return jnp.where(may_turn(rows), 2 * window_of(len(lambdas)), np.int32(len(lambdas)))


@stage()
def _look(
    folds: Any,
    rows: Data,
    lambdas: jax.Array,
    until: jax.Array,
    scores: jax.Array,
    step: jax.Array,
    position: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    n_known = jnp.minimum(jnp.min(n_standing(step, position)), len(lambdas))
    ended, further = end_grid(folds, rows, lambdas, scores[:, : len(lambdas)], n_known)
    is_postponed = n_known < jnp.minimum(until, len(lambdas))
    return ended, jnp.where(is_postponed, 0, further)


def end_grid(
    folds: Any, rows: Data, lambdas: jax.Array, scores: jax.Array, n_known: Array
) -> tuple[jax.Array, jax.Array]:
    """`find_turn` on the (groups, L, fits) held-out scores, with the lambdas for their count."""
    size = scores.shape[1]
    by_fold = scores.swapaxes(1, 2).reshape(-1, size)[1 : 1 + folds.count]
    mean, se = (curve.mean(axis=0) for curve in folds.curves(by_fold, rows))
    loss = -mean if folds.metric.higher_is_better else mean
    end, further = find_turn(loss, se, jnp.int32(n_known), folds.metric.counts_rows)
    return jnp.maximum(lambdas, lambdas[jnp.where(may_turn(rows), end, size) - 1]), further
