"""The inner step for many rows: one Hessian for a whole group of members.

Folds share most of their rows, so one Hessian preconditions them all, and each step is a
matrix product with a column per member. Every member keeps its own exact gradient, and so
reaches its own exact optimum. The quadratic model is minimised by ADMM (Boyd et al., 2011),
whose linear solve does not depend on a member's support.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.batching import select
from jaxsparse._core.linalg import divide_or_zero, inner, inverse, weighted_sum
from jaxsparse.glm.block import Block, Proposal
from jaxsparse.glm.problem import Coordinates, Point, Problem

_RELAXATION = 1.5
# Newton steps at one lambda, after which a fresh Hessian is the better investment.
_PATIENCE = 12


class _Metric(NamedTuple):
    """ADMM's penalty parameters, and the inverse of the Hessian with them on its diagonal."""

    rho: jax.Array  # (1, k)
    inverse: jax.Array  # (k, k)


class _State(NamedTuple):
    proposal: Proposal
    point: Point  # the latest iterate
    behind: Point  # the next step starts from `point + momentum * (point - behind)`
    momentum: jax.Array  # (G, 1)
    solution: Point  # at the last lambda that was solved
    dual: jax.Array  # (G, k)
    steps_here: jax.Array  # at the current lambda
    running: jax.Array


def solve_block(problem: Problem, block: Block, score: jax.Array) -> Proposal:
    """Solve each lambda in turn. `score` is the working set's screening score."""
    coordinates, lambdas = problem.coordinates, block.lambdas
    metric = _shared_metric(problem, block.start, score)
    max_steps = jnp.minimum(block.max_steps, _PATIENCE)
    rounding = 4 * jnp.finfo(lambdas.dtype).eps * problem.certificate.g0

    def step(state: _State) -> _State:
        last, behind = state.point, state.behind
        lam = lambdas[state.proposal.solved]
        target = problem.certificate.target(lam)
        # Extrapolating the gradient too is exact for a quadratic, and saves evaluating it.
        coef = last.coef + state.momentum * (last.coef - behind.coef)
        gradient = last.gradient + state.momentum * (last.gradient - behind.gradient)
        subgradient = coordinates.steepest(last.coef, gradient, lam) - gradient
        dual = jnp.where(state.steps_here == 0, subgradient / metric.rho, state.dual)
        # A lambda that needs many Newton steps usually needs more exact ones.
        n_iterations = 8 + 4 * state.steps_here
        coef, dual = _admm(coordinates, metric, coef, gradient, dual, lam, n_iterations)
        negligible = jnp.clip(rounding, target / 256, target / 4)
        residue = jnp.abs(coef) * metric.rho * coordinates.inverse_scale < negligible[:, None]
        coef = jnp.where((last.coef == 0) & residue, 0, coef)

        point = problem.point(lam, coef)
        excess = jnp.max(problem.violation(coef, point.gradient, lam) / target)
        done = excess <= 1
        proposal = state.proposal.extend(point, done, 1)
        next_lam = lambdas[jnp.minimum(proposal.solved, len(lambdas) - 1)]
        momentum = jnp.where(
            done, _reach(state.solution, point, next_lam), _line_minimum(coordinates, last, point)
        )
        steps_here = jnp.where(done, 0, state.steps_here + 1)
        return _State(
            proposal,
            point,
            select(done, state.solution, last),
            # After one step, `last` is still the solution at another lambda.
            jnp.where(steps_here == 1, 0, momentum),
            select(done, point, state.solution),
            dual,
            steps_here,
            (proposal.solved < block.n_wanted) & (steps_here < max_steps) & (excess < jnp.inf),
        )

    start = _State(
        Proposal.empty(block),
        block.start,
        block.before,
        jnp.full_like(problem.weight[:, :1], _reach(block.before, block.start, lambdas[0])),
        block.start,
        jnp.zeros_like(block.start.coef),
        jnp.int32(0),
        block.n_wanted > 0,
    )
    return lax.while_loop(lambda state: state.running, step, start).proposal


def _shared_metric(problem: Problem, start: Point, score: jax.Array) -> _Metric:
    coordinates = problem.coordinates
    curvature = jnp.mean(problem.curvature(start.eta), axis=0)
    centred = problem.columns - jnp.mean(coordinates.mean, axis=0)[:, None]
    scaled = centred * jnp.sqrt(curvature)[None]
    hessian = inner(scaled, scaled)
    # ADMM is fastest with a small rho where every member's coefficient is free, and a large one
    # where none is near entering. The constants were fitted on the benchmark's data sets.
    share_free = jnp.mean(coordinates.is_free(start.coef).astype(curvature.dtype), axis=0)
    distance = jnp.maximum(1 - score, 0).astype(curvature.dtype)
    rho = jnp.diag(hessian) * 0.7 * 0.07 ** (share_free**2) * (1 + 30 * distance)
    rho = jnp.where(rho > 0, rho, 1)
    return _Metric(rho[None], inverse(hessian + jnp.diag(rho)))


def _admm(
    coordinates: Coordinates,
    metric: _Metric,
    coef: jax.Array,
    gradient: jax.Array,
    dual: jax.Array,
    lam: jax.Array,
    n_iterations: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Approach the minimum of the penalised quadratic model about `coef`."""

    def iterate(_: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        sparse, dual = state
        dense = coef + inner(metric.rho * (sparse - coef - dual) - gradient, metric.inverse)
        target = sparse + _RELAXATION * (dense - sparse) + dual
        sparse = coordinates.proximal(target, metric.rho, lam)
        return sparse, target - sparse

    return lax.fori_loop(0, n_iterations, iterate, (coef, dual))


def _reach(before: Point, last: Point, lam: jax.Array) -> jax.Array:
    """How far `lam` lies beyond `last`, in units of the step from `before`."""
    return jnp.minimum(divide_or_zero(last.lam - lam, before.lam - last.lam), 2)


def _line_minimum(coordinates: Coordinates, last: Point, point: Point) -> jax.Array:
    """Where each member's objective is least along its last step, by the secant rule.

    This makes up for the shared Hessian, which is too flat for some members and too steep for
    others.
    """
    step = point.coef - last.coef
    steepest = coordinates.steepest(point.coef, point.gradient, point.lam)
    change = point.gradient - last.gradient + point.lam * coordinates.l2 * step
    slope, curvature = weighted_sum(step, steepest), weighted_sum(step, change)
    return jnp.clip(divide_or_zero(-slope, curvature), -0.9, 2)[:, None]
