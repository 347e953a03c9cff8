"""Solve the linear systems that differentiate a path: one for each lambda, on its support.

Every solution is checked against its system. One that cannot be found is NaN, and never a guess.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve, lu_factor, lu_solve

from jaxsparse._design.subset import Subset
from jaxsparse._families.curvature import Curvature
from jaxsparse._numerics.control import run_if
from jaxsparse._numerics.linalg import checked_solve, divide_or_zero, dot, inner
from jaxsparse._numerics.refinement import refined
from jaxsparse._path.problem import Problem
from jaxsparse._penalties.penalty import Penalty
from jaxsparse._runtime.batching import map_members
from jaxsparse._runtime.policy import batch_width

# In units of eps, relative to the diagonal. The ridge lets a singular Hessian factorise, and a
# pivot under `_SPANNED` marks a column that the others span.
_RIDGE, _SPANNED = 8, 128
_LARGEST_FACTORISATION = 1024
_SET_UP = 16  # so many entries of a Hessian for each column take under a tenth of a gradient's time


class DerivativePlan(NamedTuple):
    """For the linear systems that differentiate one path."""

    capacities: list[int]  # of the supports that are factorised; larger ones are iterated on
    width: int  # lambdas that are vmapped
    bytes: int


def plan_derivative(n: int, size: int, n_lambdas: int, itemsize: int) -> DerivativePlan:
    """With many rows Hessians are well conditioned, so iterating on all lambdas at once wins."""
    iterating_wins = (n > 400 or 4 * size <= n) and n_lambdas > 2
    largest = min(size, n + 4, 64 if iterating_wins else _LARGEST_FACTORISATION)
    capacities = [*(k for k in (largest // 6, largest * 2 // 5) if k >= 32), largest]
    if n_lambdas == 1:  # each is code to compile, so it must save enough
        pairs = itertools.pairwise(capacities)
        capacities = [*(own for own, larger in pairs if larger**2 > _SET_UP * size), largest]
    width = batch_width(n_lambdas, 3 * largest * n * itemsize)
    floats = 3 * n * min(size, _LARGEST_FACTORISATION) + 8 * n_lambdas * size
    return DerivativePlan(capacities, width, itemsize * floats)


class _System(NamedTuple):
    """One lambda's, or with a first axis, every lambda's."""

    eta: jax.Array  # (n,)
    ridge: jax.Array  # (P,), as are the rest: the penalty's curvature, which may be negative
    free: jax.Array
    target: jax.Array
    coupling: jax.Array | None  # as in `Penalty`

    def penalty_times(self, penalty: Penalty, vector: jax.Array) -> jax.Array:
        """The penalty's Hessian times a vector."""
        if self.coupling is None:
            return self.ridge * vector
        return self.ridge * vector - self.coupling * penalty.pooled(self.coupling * vector)


def solve_hessians(
    plan: DerivativePlan,
    problem: Problem,
    lam: jax.Array,
    coef: jax.Array,
    free: jax.Array,
    target: jax.Array,
) -> jax.Array:
    """Small supports are factorised, one lambda at a time. The rest share conjugate gradients."""
    # On wide data, passes over the dense (L, P) arrays cost more than the factorisations do.
    (size, n), capacities = problem.X.shape, plan.capacities
    eta, penalty = problem.predictor(coef), problem.penalty
    systems = _System(eta, penalty.curvature(coef, lam), free, target, penalty.coupling(coef, lam))
    if problem.n_classes > 1:  # a factorisation would have a block for each pair of classes
        return _iterate(problem, systems)
    solution = map_members(functools.partial(_factorise, problem, capacities), systems, plan.width)
    if capacities[-1] == size:
        return solution
    count = jnp.sum(free, axis=1, keepdims=True)
    large = count > capacities[-1]

    def iterate(wanted: jax.Array) -> jax.Array:
        found = _iterate(problem, systems._replace(free=free & large & wanted))
        return jnp.where(large, found, solution)

    solution = run_if(jnp.any(large), iterate, solution)
    # Where iterating fails, the largest factorisation that a single fit would get takes over.
    largest = plan_derivative(n, size, 1, coef.dtype.itemsize).capacities[-1]
    if largest == capacities[-1]:
        return solution
    failed = large & (count <= largest) & jnp.any(jnp.isnan(solution), axis=1, keepdims=True)

    def rescue(wanted: jax.Array) -> jax.Array:
        again = systems._replace(free=free & failed & wanted)
        found = lax.map(functools.partial(_factorise, problem, [largest]), again)
        return jnp.where(failed, found, solution)

    return run_if(jnp.any(failed), rescue, solution)


def _factorise(problem: Problem, capacities: list[int], system: _System) -> jax.Array:
    """One lambda's system, in the smallest capacity that holds its support; 0 if none does."""

    def at_capacity(capacity: int, wanted: jax.Array) -> jax.Array:
        _, index = lax.top_k((system.free & wanted).astype(jnp.float32), capacity)
        own = _System(system.eta, *jax.tree.map(lambda field: field[index], system[1:]))
        curvature = problem.loss.map(lambda field: field[0]).hessian(system.eta)
        found = _solve_dense(problem.X.take(index), curvature, own, problem.penalty.restrict(index))
        return jnp.zeros_like(system.target).at[index].set(found)

    solution, count = jnp.zeros_like(system.target), jnp.sum(system.free)
    for smaller, capacity in zip([0, *capacities], capacities, strict=False):
        fits = (count > smaller) & (count <= capacity)
        solution = run_if(fits, functools.partial(at_capacity, capacity), solution)
    return solution


def _solve_dense(
    columns: jax.Array, curvature: Curvature, system: _System, penalty: Penalty
) -> jax.Array:
    """A column that the others span has no coefficient of its own, so it is held still."""
    _, ridge, free, target, coupling = system
    gram, eps = inner(curvature.times(columns), columns), jnp.finfo(target.dtype).eps
    scale = jnp.diag(gram) + jnp.abs(ridge)
    usable = free & (scale > 0)
    if coupling is not None:
        gram -= coupling[None] * penalty.pooled(jnp.diag(coupling))

    def matrix(used: jax.Array, extra: jax.Array) -> jax.Array:
        within = jnp.where(used[:, None] & used[None], gram, 0)
        return within + jnp.diag(jnp.where(used, extra, 1))

    def factor(used: jax.Array, extra: jax.Array) -> jax.Array:
        return lax.linalg.cholesky(matrix(used, extra), symmetrize_input=False)

    def multiply(used: jax.Array, vector: jax.Array) -> jax.Array:
        # Through the columns, which keep the digits that forming `gram` loses.
        of_loss = dot(columns, curvature.times(dot(vector, columns)))
        return jnp.where(used, of_loss + system.penalty_times(penalty, vector), 0)

    def independent(wanted: jax.Array) -> jax.Array:
        unit = jnp.where(usable & wanted, lax.rsqrt(scale), 0)
        return _basis(unit[:, None] * matrix(usable, jnp.maximum(ridge, 0)) * unit[None])

    def attempt(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        is_first = state[1] == 0
        used = run_if(~is_first, independent, usable)
        root, asked = factor(used, ridge + _RIDGE * eps * scale), jnp.where(used, target, 0)
        solve = functools.partial(cho_solve, (root, True))
        found = refined(functools.partial(multiply, used), solve, asked, jnp.sqrt(scale))
        if not penalty.is_convex:
            # A stationary point may be a saddle, whose Hessian has no Cholesky factor.
            def pivoting(_: jax.Array) -> jax.Array:
                solve = functools.partial(lu_solve, lu_factor(matrix(used, ridge)))
                return refined(functools.partial(multiply, used), solve, asked, jnp.sqrt(scale))

            found = run_if(~is_first & jnp.any(jnp.isnan(found)), pivoting, found)
        spanned = jnp.any(used & (jnp.diag(root) ** 2 < _SPANNED * eps * scale))
        return jnp.where(is_first & spanned, jnp.nan, found), state[1] + 1

    def unfinished(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        return jnp.any(jnp.isnan(state[0])) & (state[1] < 2)

    return lax.while_loop(unfinished, attempt, (jnp.full_like(target, jnp.nan), jnp.int32(0)))[0]


def _basis(matrix: jax.Array) -> jax.Array:
    """Columns that span the rest, by Cholesky's method with pivoting. The diagonal is at most 1."""

    def unfinished(state: tuple[jax.Array, ...]) -> jax.Array:
        return jnp.max(state[1]) > _SPANNED * jnp.finfo(matrix.dtype).eps

    def take_largest(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        rows, left, taken = state
        j = jnp.argmax(left)
        row = (matrix[j] - dot(rows[:, j], rows)) * lax.rsqrt(left[j])
        return rows.at[j].set(row), (left - row**2).at[j].set(0), taken.at[j].set(True)

    start: tuple = (jnp.zeros_like(matrix), jnp.diag(matrix), jnp.zeros(len(matrix), bool))
    return lax.while_loop(unfinished, take_largest, start)[2]


def _iterate(problem: Problem, systems: _System) -> jax.Array:
    eta, ridge, free, target, _ = systems
    # Each chunk of columns costs a pass over every lambda's rows, so the chunks are few.
    curvature, support = problem.loss.hessian(eta), Subset.of(problem.X, free, at_once=512)
    diagonal = support.hessian_diagonal(curvature.diagonal) + jnp.abs(ridge)

    def multiply(vector: jax.Array) -> jax.Array:
        of_loss = support.correlate(curvature.times(support.times(vector)))
        return of_loss + systems.penalty_times(problem.penalty, vector)

    preconditioner = jnp.where(free, divide_or_zero(1, diagonal), 0)
    return checked_solve(multiply, target, preconditioner, problem.total)
