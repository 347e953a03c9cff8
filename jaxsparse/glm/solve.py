"""From checked arguments to a `PathFit`: the pure function behind every penalised fit."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.batching import with_bounded_vmap
from jaxsparse._core.columns import Columns, make_columns
from jaxsparse._core.compiling import jit
from jaxsparse._core.data import Data
from jaxsparse._core.derivatives import harmless_unless, when_differentiated, with_derivative_of
from jaxsparse._core.linalg import divide_or_zero
from jaxsparse._core.linear import Linear
from jaxsparse._core.naming import without_names
from jaxsparse._core.status import Status
from jaxsparse.glm.grid import Grid, lay_out
from jaxsparse.glm.implicit import follow_path
from jaxsparse.glm.options import Options
from jaxsparse.glm.path import solve_path, workspace_bytes
from jaxsparse.glm.problem import Point, Problem, pose, recentred_outcome
from jaxsparse.glm.results import PathFit


class _Solution(NamedTuple):
    lambdas: jax.Array  # (L,), in the user's order
    coef: jax.Array  # (L, P), of the uncentred columns
    explained: jax.Array
    kkt: jax.Array
    status: jax.Array
    inverse_scale: jax.Array  # (P,)


def path_bytes(data: Data, options: Options, grid: Grid) -> int:
    """About what one path holds, besides the copies of X that a batch shares."""
    n, p, itemsize = len(data.y), len(options.lower), data.y.dtype.itemsize
    return workspace_bytes(n, p + 1, options.max_features, itemsize) + 3 * grid.size * p * itemsize


@without_names
@jit
def solve(data: Data, options: Options, grid: Grid) -> PathFit:
    """The whole path."""
    chex.assert_equal_shape([data.y, data.weight, data.offset])
    chex.assert_shape(data.X, (len(data.y), len(options.lower)))
    columns = make_columns(data.X, data.weight, options.fit_intercept)
    valid = data.is_valid() & options.is_valid() & grid.is_valid()
    rows, level = recentred_outcome(data, options)
    found = when_differentiated(_solve, _solve_differentiably)(columns, rows, options, grid, valid)

    def if_valid(values: jax.Array) -> jax.Array:
        return jnp.where(valid, values, jnp.nan)

    return PathFit(
        deviance_ratio=if_valid(jnp.where(found.explained < 0, 0, found.explained)),
        kkt=if_valid(found.kkt),
        status=jnp.where(valid, found.status, Status.INVALID_INPUT.value),
        _linear=Linear.from_solver(data, columns, if_valid(found.coef.at[:, 0].add(level))),
        _scale=divide_or_zero(columns.unit, found.inverse_scale[1:]),
        _labels=data.labels,
        _family=options.family,
        lambdas=if_valid(found.lambdas),
    )


def _solve(
    columns: Columns, data: Data, options: Options, grid: Grid, valid: jax.Array
) -> _Solution:
    member = with_bounded_vmap(_solve_member, path_bytes(data, options, grid))
    return member(columns, data, options, grid, valid)


def _solve_member(
    columns: Columns, data: Data, options: Options, grid: Grid, valid: jax.Array
) -> _Solution:
    # NaN weights and lambdas end every loop at once.
    weight = jnp.where(valid, data.weight, jnp.nan)
    problem, null = pose(columns, data.y, data.offset, weight[None], options)
    lambdas, start = lay_out(grid, problem, null, options)
    lambdas = jnp.where(valid, lambdas, jnp.nan)
    order = None if grid.lambdas is None or grid.size == 1 else jnp.argsort(-lambdas)

    def keep(point: Point) -> tuple[jax.Array, jax.Array]:
        return problem.uncentred(point.coef), _explained(problem, null, point.eta)

    path = solve_path(
        problem,
        start,
        lambdas if order is None else lambdas[order],
        options,
        keep,
        may_separate=grid.may_separate(options),
    )
    path = jax.tree.map(lambda leaf: leaf[:, 0], path)
    if order is not None:
        path = jax.tree.map(lambda leaf: leaf[jnp.argsort(order)], path)
    coef, explained = path.kept
    inverse_scale = problem.coordinates.inverse_scale[0]
    return _Solution(lambdas, coef, explained, path.kkt, path.status, inverse_scale)


def _solve_differentiably(
    columns: Columns, data: Data, options: Options, grid: Grid, valid: jax.Array
) -> _Solution:
    found = _solve(*lax.stop_gradient((columns, data, options, grid, valid)))
    data, options, grid = harmless_unless(valid, (data, options, grid))
    problem, null = pose(columns, data.y, data.offset, data.weight[None], options)
    lambdas, _ = lay_out(grid, problem, null, options)
    coef = problem.centred(jnp.where(valid, found.coef, 0))
    coef = follow_path(problem, lambdas, coef, found.status)
    lambdas, coef, explained = with_derivative_of(
        (found.lambdas, found.coef, found.explained),
        (lambdas, problem.uncentred(coef), _explained(problem, null, problem.predictor(coef))),
        valid,
    )
    return found._replace(lambdas=lambdas, coef=coef, explained=explained)


def _explained(problem: Problem, null: Point, eta: jax.Array) -> jax.Array:
    """The share of the null model's deviance that each row of `eta` explains."""

    def deviance(eta: jax.Array) -> jax.Array:
        counted = jnp.where(problem.weight > 0, eta, 0)
        return jnp.sum(problem.weight * problem.family.deviance(problem.y[None], counted), axis=1)

    return divide_or_zero(deviance(null.eta) - deviance(eta), deviance(null.eta))
