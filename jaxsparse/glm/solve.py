"""From checked arguments to a `PathFit`: the pure function behind every penalised fit."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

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
from jaxsparse.glm.path import member_floats, workspace_bytes
from jaxsparse.glm.penalties import pose_penalised, solve_penalised
from jaxsparse.glm.problem import Point, Problem, recentred_outcome
from jaxsparse.glm.relaxed import follow_relaxed
from jaxsparse.glm.results import PathFit


class Solution(NamedTuple):
    """What a solver found for one member, at L lambdas."""

    lambdas: jax.Array  # (L,), in the user's order
    coef: jax.Array  # (L, P), of the uncentred columns
    explained: jax.Array
    kkt: jax.Array
    status: jax.Array
    inverse_scale: jax.Array  # (P,)
    extra: Any = None  # whatever else the solver has to report

    @classmethod
    def of(
        cls,
        problem: Problem,
        null: Point,
        lambdas: jax.Array,
        coef: jax.Array,
        kkt: jax.Array,
        status: jax.Array,
    ) -> "Solution":
        """From the problem's own (L, P) coefficients."""
        explained = _explained(problem, null, problem.predictor(coef))
        inverse_scale = problem.coordinates.inverse_scale[0]
        return cls(lambdas, problem.uncentred(coef), explained, kkt, status, inverse_scale)

    def moving_as(
        self, problem: Problem, null: Point, lambdas: jax.Array, coef: jax.Array, valid: jax.Array
    ) -> "Solution":
        """The same values, with the derivatives of a differentiable twin."""
        twin = Solution.of(problem, null, lambdas, coef, self.kkt, self.status)
        lambdas, coef, explained = with_derivative_of(self[:3], twin[:3], valid)
        return self._replace(lambdas=lambdas, coef=coef, explained=explained)


def general_bytes(data: Data, options: Options) -> int:
    """About what the general solver holds, besides the copies of X that a batch shares."""
    n, size = len(data.y), len(options.lower) + 1
    return data.y.dtype.itemsize * (member_floats(n, size) + 2 * n * min(size, 128))


def path_bytes(data: Data, options: Options, grid: Grid) -> int:
    """About what one path holds, besides the copies of X that a batch shares."""
    n, p, itemsize = len(data.y), len(options.lower), data.y.dtype.itemsize
    return workspace_bytes(n, p + 1, options.max_features, itemsize) + 3 * grid.size * p * itemsize


class Solver(NamedTuple):
    """A search, and how to differentiate what it finds.

    Its `arguments` are `(columns, rows, options, request, valid)`, where `request` is its own.
    """

    search: Callable[..., Solution]  # (*arguments), for one member
    follow: Callable[..., Solution]  # (found, *arguments): the same values, with derivatives
    member_bytes: int

    def find(self, *arguments: Any) -> Solution:
        """The search alone."""
        return with_bounded_vmap(self.search, self.member_bytes)(*arguments)

    def find_differentiably(self, *arguments: Any) -> Solution:
        """The search, with the derivatives of its solution."""
        return self.follow(self.find(*lax.stop_gradient(arguments)), *arguments)


@without_names
@jit
def solve(data: Data, options: Options, grid: Grid) -> PathFit:
    """The whole path."""
    return solve_with(_path_solver(data, options, grid), data, options, grid, grid.is_valid())[0]


def solve_with(
    solver: Solver, data: Data, options: Options, request: Any, valid: jax.Array
) -> tuple[PathFit, Any]:
    """Run a solver, and put its answer in the user's terms. Also returns its `extra`."""
    chex.assert_equal_shape([data.y, data.weight, data.offset])
    chex.assert_shape(data.X, (len(data.y), len(options.lower)))
    columns = make_columns(data.X, data.weight, options.fit_intercept)
    valid &= data.is_valid() & options.is_valid()
    rows, level = recentred_outcome(data, options)
    find = when_differentiated(solver.find, solver.find_differentiably)
    found = find(columns, rows, options, request, valid)

    def if_valid(values: jax.Array) -> jax.Array:
        return jnp.where(valid, values, jnp.nan)

    path = PathFit(
        lambdas=if_valid(found.lambdas),
        deviance_ratio=if_valid(jnp.where(found.explained < 0, 0, found.explained)),
        kkt=if_valid(found.kkt),
        gamma=options.gamma,
        penalty=options.penalty,
        status=jnp.where(valid, found.status, Status.INVALID_INPUT.value),
        _linear=Linear.from_solver(data, columns, if_valid(found.coef.at[:, 0].add(level))),
        _scale=divide_or_zero(columns.unit, found.inverse_scale[1:]),
        _labels=data.labels,
        _family=options.family,
    )
    return path, found.extra


def _path_solver(data: Data, options: Options, grid: Grid) -> Solver:
    return Solver(_search, _follow, path_bytes(data, options, grid))


def _search(
    columns: Columns, data: Data, options: Options, grid: Grid, valid: jax.Array
) -> Solution:
    # NaN weights and lambdas end every loop at once.
    weight = jnp.where(valid, data.weight, jnp.nan)
    problem, null = pose_penalised(columns, data, weight[None], options, valid)
    lambdas, start = lay_out(grid, problem, null, options)
    lambdas = jnp.where(valid, lambdas, jnp.nan)
    order = None if grid.lambdas is None or grid.size == 1 else jnp.argsort(-lambdas)
    walk = lambdas if order is None else lambdas[order]

    def extract(point: Point) -> tuple[jax.Array, jax.Array]:
        return problem.uncentred(point.coef), _explained(problem, null, point.eta)

    may_separate = grid.may_separate(options)
    path = solve_penalised(problem, start, walk, options, extract, may_separate=may_separate)
    path = jax.tree.map(lambda leaf: leaf[:, 0], path)
    if order is not None:
        path = jax.tree.map(lambda leaf: leaf[jnp.argsort(order)], path)
    coef, explained = path.kept
    inverse_scale = problem.coordinates.inverse_scale[0]
    return Solution(lambdas, coef, explained, path.kkt, path.status, inverse_scale)


def _follow(
    found: Solution, columns: Columns, data: Data, options: Options, grid: Grid, valid: jax.Array
) -> Solution:
    fixed = lax.stop_gradient((columns, data, options, grid, valid))
    data, options, grid = harmless_unless(valid, (data, options, grid))
    problem, null = pose_penalised(columns, data, data.weight[None], options, valid)
    lambdas, _ = lay_out(grid, problem, null, options)

    def own(found: Solution) -> jax.Array:
        return problem.centred(jnp.where(valid, found.coef, 0))

    def own_at(gamma: jax.Array) -> jax.Array:
        columns, data, options, grid, valid = fixed
        options = dataclasses.replace(options, gamma=gamma)
        return own(_path_solver(data, options, grid).find(columns, data, options, grid, valid))

    if options.penalty == "relaxed":
        ends = lax.map(own_at, jnp.array([1, 0], lambdas.dtype))
        coef = follow_relaxed(problem, lambdas, ends, found.status, options.gamma)
    else:
        coef = follow_path(problem, lambdas, own(found), found.status)
    return found.moving_as(problem, null, lambdas, coef, valid)


def _explained(problem: Problem, null: Point, eta: jax.Array) -> jax.Array:
    """The share of the null model's deviance that each row of `eta` explains."""
    at_null = problem.deviance(null.eta)
    return divide_or_zero(at_null - problem.deviance(eta), at_null)
