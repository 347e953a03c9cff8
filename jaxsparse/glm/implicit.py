"""Derivatives of a solution, by the implicit function theorem (Bertrand et al., 2022).

On its free coordinates a solution makes the objective's gradient vanish. Differentiating that
condition gives one linear system in the Hessian on the support. The other coordinates stay at 0
or at their bound. Here the problem has one member, and each row is one of its L lambdas.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.batching import batch_width, map_members, run_if, with_bounded_vmap
from jaxsparse._core.linalg import conjugate_gradients, divide_or_zero, inner
from jaxsparse._core.status import Status
from jaxsparse.glm.coordinate_descent import WorkingSet
from jaxsparse.glm.problem import Problem
from jaxsparse.glm.working_set import shares_hessian

_LARGEST_FACTORISATION = 1024
_MAX_KRYLOV_STEPS = 2000
# In units of eps, relative to the diagonal: it lets a singular Hessian factorise.
_RIDGE = 8


def follow_path(
    problem: Problem, lambdas: jax.Array, coef: jax.Array, status: jax.Array
) -> jax.Array:
    """A path's (L, P) solutions `coef`, as a function of the problem and the lambdas."""
    # A point past max_features repeats the last one within it, and so moves as that one does.
    repeated = status == Status.MAX_FEATURES.value
    last_valid = lambdas[jnp.argmin(jnp.where(repeated, jnp.inf, lambdas))]
    never_fitted = repeated[:, None] & (coef == 0) & (jnp.arange(coef.shape[1]) > 0)[None]
    free = problem.coordinates.is_free(coef) & ~never_fitted
    return follow(problem, jnp.where(repeated, last_valid, lambdas), coef, free)


def follow(problem: Problem, lambdas: jax.Array, coef: jax.Array, free: jax.Array) -> jax.Array:
    """`coef`, which is optimal over its `free` coordinates, as a function of the problem."""
    coordinates, lam, sign = problem.coordinates, lambdas[:, None], jnp.sign(coef)
    at_upper, at_lower = coef == coordinates.upper, coef == coordinates.lower
    held = jnp.where(at_upper & (sign > 0), coordinates.upper, coef)
    held = jnp.where(at_lower & (sign < 0), coordinates.lower, held)

    def stationarity(root: jax.Array) -> jax.Array:
        coef = jnp.where(free, root, held)
        penalty = lam * (problem.tangent(coef, lam).coordinates.l1 * sign + coordinates.l2 * coef)
        return jnp.where(free, problem.gradient(problem.predictor(coef)) + penalty, 0)

    size, n = problem.columns.shape
    member_bytes = coef.dtype.itemsize * (3 * n * min(size, _LARGEST_FACTORISATION) + 8 * coef.size)
    fixed = lax.stop_gradient((problem, lam, coef, free))

    def solve(_hessian: object, target: jax.Array) -> jax.Array:
        return with_bounded_vmap(_solve_hessians, member_bytes)(*fixed, target)

    tangent_solve = functools.partial(lax.custom_linear_solve, solve=solve, symmetric=True)
    root = lax.custom_root(stationarity, coef, lambda _, found: found, tangent_solve)
    return jnp.where(free, root, held)


def _solve_hessians(
    problem: Problem, lam: jax.Array, coef: jax.Array, free: jax.Array, target: jax.Array
) -> jax.Array:
    """Small supports are factorised, one lambda at a time. The rest share conjugate gradients."""
    size, n = problem.columns.shape
    curvature = problem.curvature(problem.predictor(coef))
    coordinates = problem.coordinates
    ridge = lam * coordinates.l2
    if problem.concavity is not None:
        bend = problem.concavity.curvature(coordinates.in_lambdas(coef, lam))
        ridge += bend * coordinates.scale**2
    capacities = _capacities(n, size, len(lam))
    width = batch_width(len(lam), 3 * capacities[-1] * n * coef.dtype.itemsize)
    by_factorising = functools.partial(_factorise, problem, capacities)
    solution = map_members(by_factorising, (curvature, ridge, free, target), width)
    if capacities[-1] == size:
        return solution
    large = jnp.sum(free, axis=1, keepdims=True) > capacities[-1]

    def iterate(wanted: jax.Array) -> jax.Array:
        found = _iterate(problem, curvature, ridge, free & large & wanted, target)
        return jnp.where(large, found, solution)

    return run_if(jnp.any(large), iterate, solution)


def _capacities(n: int, size: int, n_lambdas: int) -> list[int]:
    # With many rows Hessians are well conditioned, and iterating on all lambdas at once is cheaper.
    iterating_wins = shares_hessian(n, size) and n_lambdas > 2
    largest = min(size, n + 4, 64 if iterating_wins else _LARGEST_FACTORISATION)
    return [*(k for k in (largest // 6, largest * 2 // 5) if k >= 32), largest]


def _factorise(problem: Problem, capacities: list[int], system: tuple[jax.Array, ...]) -> jax.Array:
    """One lambda's system, in the smallest capacity that holds its support; 0 if none does."""
    curvature, ridge, free, target = system
    eps, count = jnp.finfo(target.dtype).eps, jnp.sum(free)

    def at_capacity(capacity: int, wanted: jax.Array) -> jax.Array:
        _, index = lax.top_k((free & wanted).astype(jnp.float32), capacity)
        columns = problem.columns[index] - problem.coordinates.mean[0, index, None]
        hessian = inner(columns * curvature[None], columns) + jnp.diag(ridge[index])
        diagonal = jnp.diag(hessian)

        def factor_on(used: jax.Array) -> jax.Array:
            matrix = jnp.where(used[:, None] & used[None], hessian, 0)
            matrix += jnp.diag(jnp.where(used, _RIDGE * eps * diagonal, 1))
            return lax.linalg.cholesky(matrix, symmetrize_input=False)

        used = free[index] & (diagonal > 0)
        factor = factor_on(used)
        # A column that the others span has no coefficient of its own, so it is held still.
        spanned = used & (jnp.diag(factor) ** 2 < 16 * _RIDGE * eps * diagonal)
        factor = run_if(jnp.any(spanned), lambda redo: factor_on(used & ~(spanned & redo)), factor)
        found = jax.scipy.linalg.cho_solve(
            (factor, True), jnp.where(used & ~spanned, target[index], 0)
        )
        return jnp.zeros_like(target).at[index].set(found)

    solution = jnp.zeros_like(target)
    for smaller, capacity in zip([0, *capacities], capacities, strict=False):
        fits = (count > smaller) & (count <= capacity)
        solution = run_if(fits, functools.partial(at_capacity, capacity), solution)
    # Rounding can leave a singular Hessian without a factor. Its coefficients are then held still.
    return jnp.where(jnp.isnan(solution) & ~jnp.any(jnp.isnan(target)), 0, solution)


def _iterate(
    problem: Problem, curvature: jax.Array, ridge: jax.Array, free: jax.Array, target: jax.Array
) -> jax.Array:
    eps = jnp.finfo(target.dtype).eps
    support = WorkingSet.of(problem, free)
    diagonal = support.hessian_diagonal(curvature) + ridge
    ridge += _RIDGE * eps * diagonal
    # A cotangent can be of any size, and its square must stay within range.
    target = jnp.where(free, target, 0)
    scale = jnp.max(jnp.abs(target), axis=1, keepdims=True)
    return scale * conjugate_gradients(
        lambda vector: support.hessian_times(curvature, vector) + ridge * vector,
        divide_or_zero(target, scale),
        jnp.where(free, divide_or_zero(1, diagonal), 0),
        rtol=float(eps) ** 0.6,
        max_steps=_MAX_KRYLOV_STEPS,
    )
