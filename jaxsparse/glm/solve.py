"""From checked arguments to a `PathFit`: the pure function behind every penalised fit."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxsparse._core.batching import with_bounded_vmap
from jaxsparse._core.columns import Columns, make_columns
from jaxsparse._core.data import Data
from jaxsparse._core.linalg import divide_or_zero
from jaxsparse._core.linear import Linear
from jaxsparse._core.status import Status
from jaxsparse.glm.grid import Grid, lay_out
from jaxsparse.glm.options import Options
from jaxsparse.glm.path import solve_path, workspace_bytes
from jaxsparse.glm.problem import Point, Problem, pose, recentred_outcome
from jaxsparse.glm.results import PathFit


class _Kept(NamedTuple):
    coef: jax.Array
    deviance: jax.Array


def path_bytes(data: Data, options: Options, grid: Grid) -> int:
    """About what one path holds, besides the copies of X that a batch shares."""
    (n, p), itemsize = data.X.shape, data.X.dtype.itemsize
    return workspace_bytes(n, p + 1, options.max_features, itemsize) + 3 * grid.size * p * itemsize


@jax.jit
def solve(data: Data, options: Options, grid: Grid) -> PathFit:
    """The whole path."""
    chex.assert_equal_shape([data.y, data.weight, data.offset])
    chex.assert_shape(data.X, (len(data.y), len(options.lower)))
    columns = make_columns(data.X, data.weight, options.fit_intercept)
    valid = data.is_valid() & options.is_valid() & grid.is_valid()
    member = with_bounded_vmap(_solve_member, path_bytes(data, options, grid))
    return member(columns, data.without_matrix(), options, grid, valid)


def _solve_member(
    columns: Columns, data: Data, options: Options, grid: Grid, valid: jax.Array
) -> PathFit:
    y, offset, level = recentred_outcome(data, options)
    # NaN weights end every loop at once.
    weight = jnp.where(valid, data.weight, jnp.nan)
    problem, null = pose(columns, y, offset, weight[None], options)
    lambdas, start = lay_out(grid, problem, null, options)
    lambdas = jnp.where(valid, lambdas, jnp.nan)
    order = None if grid.lambdas is None or grid.size == 1 else jnp.argsort(-lambdas)
    path, _ = solve_path(
        problem,
        start,
        lambdas if order is None else lambdas[order],
        options,
        functools.partial(_keep, problem),
        may_separate=grid.may_separate(options),
    )
    path = jax.tree.map(lambda leaf: leaf[:, 0], path)
    if order is not None:
        path = jax.tree.map(lambda leaf: leaf[jnp.argsort(order)], path)

    coef = jnp.where(valid, path.kept.coef.at[:, 0].add(level), jnp.nan)
    null_deviance = _keep(problem, null).deviance
    explained = divide_or_zero(null_deviance - path.kept.deviance, null_deviance)
    return PathFit(
        deviance_ratio=jnp.where(valid, jnp.maximum(explained, 0), jnp.nan),
        kkt=jnp.where(valid, path.kkt, jnp.nan),
        status=jnp.where(valid, path.status, Status.INVALID_INPUT.value),
        _linear=Linear.from_solver(data, columns, problem.coordinates.mean[0], coef),
        _scale=divide_or_zero(columns.unit, problem.coordinates.inverse_scale[0, 1:]),
        _labels=data.labels,
        _family=options.family,
        lambdas=lambdas,
    )


def _keep(problem: Problem, point: Point) -> _Kept:
    deviance = problem.family.deviance(problem.y[None], point.eta)
    return _Kept(
        point.coef, jnp.sum(jnp.where(problem.weight > 0, problem.weight * deviance, 0), 1)
    )
