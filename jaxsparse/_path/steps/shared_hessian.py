"""The inner step for many rows: one Hessian for a whole group of members.

Folds share most of their rows, so one Hessian preconditions them all, and each step is a
matrix product with a column per member. Every member keeps its own exact gradient, and so
reaches its own exact optimum. The quadratic model is minimised by ADMM (Boyd et al., 2011),
whose linear solve does not depend on a member's support.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._numerics.control import select
from jaxsparse._numerics.linalg import divide_or_zero, dot, inverse
from jaxsparse._numerics.lockstep import in_lockstep, unless_idle
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.steps.step import Block, Proposal, Step, reach
from jaxsparse._penalties.penalty import Penalty

_RELAXATION = 1.5
# Newton steps at one lambda, after which a fresh Hessian is the better investment.
_PATIENCE = 12


class Splitting(NamedTuple):
    """ADMM's penalty parameters, and the inverse of the Hessian with them on its diagonal."""

    rho: jax.Array  # (1, k)
    solve: Callable[[jax.Array], jax.Array]  # of (G, k)


class Quadratic(NamedTuple):
    """A quadratic model's centre and gradient, (G, k), and its lambda."""

    coef: jax.Array
    gradient: jax.Array
    lam: jax.Array


class _Progress(NamedTuple):
    proposal: Proposal
    point: Point  # the latest iterate
    behind: Point  # the next step starts from `point + momentum * (point - behind)`
    momentum: jax.Array  # (G, 1)
    solution: Point  # at the last lambda that was solved
    dual: jax.Array  # (G, k), scaled by the next
    rho: jax.Array  # (1, k)
    steps_here: jax.Array  # at the current lambda
    running: jax.Array


class SharedHessian(Step):
    """Proximal Newton with one Hessian for the block."""

    def __str__(self) -> str:
        return f"shared Hessian on {self.size - 1}"

    def solve(self, problem: Problem, block: Block, score: jax.Array) -> Proposal:
        hessian = _hessian(problem, block.start) if block.constant is None else block.constant
        metric = _metric(problem, hessian, block.start, score)
        return solve_block(problem, block, lambda _: metric)

    def constant(self, problem: Problem, start: Point) -> jax.Array | None:
        is_constant = problem.loss.family.is_quadratic and self.takes_all(problem.X.shape[0])
        return _hessian(problem, start) if is_constant else None


def solve_block(
    problem: Problem, block: Block, metric_of: Callable[[Quadratic], Splitting]
) -> Proposal:
    """Solve each lambda in turn."""
    penalty, lambdas = problem.penalty, block.lambdas
    max_steps = jnp.minimum(block.max_steps - block.spent, _PATIENCE)
    rounding = 4 * jnp.finfo(lambdas.dtype).eps * problem.certificate.g0

    def step(state: _Progress, is_running: jax.Array) -> _Progress:
        last, behind = state.point, state.behind
        lam = lambdas[state.proposal.solved]
        target = problem.certificate.target(lam)
        # Extrapolating the gradient too is exact for a quadratic, and saves evaluating it.
        coef = last.coef + state.momentum * (last.coef - behind.coef)
        gradient = last.gradient + state.momentum * (last.gradient - behind.gradient)
        subgradient = penalty.steepest(last.coef, gradient, lam) - gradient
        metric = metric_of(model := Quadratic(coef, gradient, lam))
        rescaled = state.dual * (state.rho / metric.rho)  # exact where the metric is fixed
        dual = jnp.where(state.steps_here == 0, subgradient / metric.rho, rescaled)
        # A lambda that needs many Newton steps usually needs more exact ones.
        n_iterations = unless_idle(is_running, 8 + 4 * state.steps_here, jnp.int32(0))
        coef, dual = _admm(penalty, metric, model, dual, n_iterations)
        negligible = jnp.clip(rounding, target / 256, target / 4)
        residue = penalty.size(coef * metric.rho * problem.X.inverse_scale) < negligible[:, None]
        coef = jnp.where((last.coef == 0) & residue, 0, coef)

        point = problem.point(lam, coef)
        excess = jnp.max(problem.violation(point) / target)
        done = excess <= 1
        proposal = state.proposal.extend(point, done, state.steps_here + 1, is_running)
        next_lam = lambdas[jnp.minimum(proposal.solved, len(lambdas) - 1)]
        momentum = jnp.where(
            done, reach(state.solution.lam, lam, next_lam), _line_minimum(problem, last, point)
        )
        steps_here = jnp.where(done, 0, state.steps_here + 1)
        goes_on = (proposal.solved < block.n_wanted) & (steps_here < max_steps) & (excess < jnp.inf)
        return _Progress(
            proposal,
            point,
            select(done, state.solution, last),
            # After one step, `last` is still the solution at another lambda.
            jnp.where(steps_here == 1, 0, momentum),
            select(done, point, state.solution),
            dual,
            metric.rho,
            steps_here,
            is_running & goes_on,
        )

    start = _Progress(
        Proposal.empty(block),
        block.start,
        block.before,
        jnp.full_like(block.start.eta[:, :1], reach(block.before.lam, block.start.lam, lambdas[0])),
        block.start,
        jnp.zeros_like(block.start.coef),
        jnp.ones_like(block.start.coef[:1]),
        jnp.int32(0),
        block.n_wanted > 0,
    )
    return in_lockstep(lambda state: state.running, step, start).proposal


def _hessian(problem: Problem, start: Point) -> jax.Array:
    """From the members' mean curvature."""
    curvature = problem.loss.hessian(start.eta).typical()
    # Tied to the curvature, centring stays in the loop, where it needs no copy of X.
    mean, curvature = lax.optimization_barrier((problem.X.mean, curvature))
    columns = dataclasses.replace(problem.X, mean=mean).dense()
    if not problem.loss.family.has_intercept:  # its row would be rounding, of either sign
        columns = columns.at[0].set(0)
    return curvature.gram(columns)


def _metric(problem: Problem, hessian: jax.Array, start: Point, score: jax.Array) -> Splitting:
    """With the working set's screening `score`. It does not move the point that is converged to."""
    dtype = hessian.dtype
    # ADMM is fastest with a small rho where every member's coefficient is free, and a large one
    # where none is near entering. The constants were fitted on the benchmark's data sets.
    share_free = jnp.mean(problem.penalty.is_free(start.coef).astype(dtype), axis=0)
    distance = jnp.maximum(1 - score, 0).astype(dtype)
    rho = jnp.diag(hessian) * 0.7 * 0.07 ** (share_free**2) * (1 + 30 * distance)
    rho = problem.penalty.isotropic(jnp.where(rho > 0, rho, 1)[None])[0]
    return Splitting(rho[None], functools.partial(dot, right=inverse(hessian + jnp.diag(rho))))


def _admm(
    penalty: Penalty, metric: Splitting, model: Quadratic, dual: jax.Array, n_iterations: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Approach the minimum of the penalised quadratic model. Also returns the dual."""
    coef, gradient, lam = model

    def iterate(_: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        sparse, dual = state
        dense = coef + metric.solve(metric.rho * (sparse - coef - dual) - gradient)
        target = sparse + _RELAXATION * (dense - sparse) + dual
        sparse = penalty.proximal(target, metric.rho, lam)
        return sparse, target - sparse

    return lax.fori_loop(0, n_iterations, iterate, (coef, dual))


def _line_minimum(problem: Problem, last: Point, point: Point) -> jax.Array:
    """Where each member's objective is least along its last step, by the secant rule.

    This makes up for the shared Hessian, which is too flat for some members and too steep for
    others.
    """
    penalty, step = problem.penalty, point.coef - last.coef
    steepest = penalty.steepest(point.coef, point.gradient, point.lam)
    change = point.gradient - last.gradient + penalty.slope_change(last.coef, point.coef, point.lam)
    slope, curvature = problem.inner(step, steepest), problem.inner(step, change)
    return jnp.clip(divide_or_zero(-slope, curvature), -0.9, 2)[:, None]
