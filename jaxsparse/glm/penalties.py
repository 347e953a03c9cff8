"""Pose and solve a path under any `penalty`. Each is a small step away from the lasso."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse._core.batching import batches_are_wide
from jaxsparse._core.columns import Columns
from jaxsparse._core.data import Data
from jaxsparse.glm.adaptive import reweight
from jaxsparse.glm.grid import lambda_max
from jaxsparse.glm.options import Options
from jaxsparse.glm.path import Path, solve_generally, solve_path
from jaxsparse.glm.problem import Point, Problem, pose
from jaxsparse.glm.relaxed import relax

# The size of X from which one point is better reached along the path.
_WORTH_WALKING = 2**19


def pose_penalised(
    columns: Columns, data: Data, weights: jax.Array, options: Options, valid: jax.Array
) -> tuple[Problem, Point]:
    """`pose`, with any penalty weights that depend on each member's rows."""
    problem, null = pose(columns, data.y, data.offset, weights, options)
    if options.penalty == "adaptive":
        problem = reweight(problem, null, options, valid)
    return problem, null


def solve_penalised(
    problem: Problem,
    start: Point,
    lambdas: jax.Array,
    options: Options,
    extract: Callable[[Point], Any],
    *,
    may_separate: bool,
) -> Path:
    """`solve_path`, with any refit that follows it."""
    if problem.concavity is not None:
        start = start._replace(lam=jnp.max(lambda_max(problem, start, options)))
    if options.penalty != "relaxed":
        return solve_path(problem, start, lambdas, options, extract, may_separate=may_separate)
    lasso = solve_path(
        problem, start, lambdas, options, lambda point: point.coef, may_separate=may_separate
    )
    return relax(problem, lambdas, lasso, options, extract)


def solve_point(
    problem: Problem,
    start: Point,
    lambdas: jax.Array,
    lam: jax.Array,
    options: Options,
    *,
    may_separate: bool,
) -> tuple[jax.Array, jax.Array]:
    """The coefficients and status at `lam`, which lies within the decreasing `lambdas`.

    The general solver alone is quicker to compile. But from a cold start it can cost as much as
    forty folds' paths on a large X, and on an accelerator its many steps would set the time.
    """
    small = not batches_are_wide() and problem.columns.size <= _WORTH_WALKING
    if small and options.penalty in ("lasso", "adaptive"):
        point, _, status = solve_generally(
            problem, start._replace(lam=lam), options.max_steps, may_separate=may_separate
        )
        return point.coef, status
    down_to_lam = jnp.maximum(lambdas, lam)
    path = solve_penalised(
        problem, start, down_to_lam, options, lambda point: point.coef, may_separate=may_separate
    )
    return path.kept[-1], path.status[-1]
