"""Minimise a Newton step's penalised quadratic model, without forming a Gram matrix.

Coordinate descent (Friedman, Hastie and Tibshirani, 2010) finds the support. It crawls among
collinear columns, so conjugate gradients then solve for the coefficients on that support.
Work is proportional to the working set, whose size is not fixed in advance.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._design.subset import Subset
from jaxsparse._families.curvature import Curvature
from jaxsparse._numerics.linalg import conjugate_gradients, divide_or_zero, weighted_sum
from jaxsparse._path.problem import Point, Problem
from jaxsparse._penalties.penalty import Penalty

_SWEEPS = 2
# In units of eps, relative to the diagonal. Where unpenalised columns are collinear, as a text
# column's indicators are, rounding in the gradient would otherwise ask for an endless step.
_DAMPING = 64


class Move(NamedTuple):
    """New coefficients, and the change in the linear predictor that they bring."""

    coef: jax.Array
    move: jax.Array


def minimise_model(
    problem: Problem, point: Point, curvature: Curvature, n_solves: jax.Array, active: jax.Array
) -> Move:
    """A descent step for the quadratic model at `point`. Does no work unless `active`."""
    # A gradient this close to the kink is rounding: it must not let a repeated column in.
    negligible = problem.certificate.target(point.lam)[:, None] / 4
    violating = problem.violations(point.coef, point.gradient, point.lam) > negligible
    working = Subset.of(problem.X, ((point.coef != 0) | violating) & active)
    diagonal = working.hessian_diagonal(curvature.diagonal)
    step = _sweep(problem.penalty, working, point, curvature.diagonal, diagonal, negligible)
    movable = (diagonal > 0) & ((point.coef != 0) | violating) & active

    # A coefficient that reaches 0 cuts a solve short. The next goes on without it, before a
    # sweep can let it back in.
    def solve_again(_: jax.Array, step: Move) -> Move:
        free = problem.penalty.is_free(step.coef) & movable
        return _solve_on_support(problem, working, point, curvature, diagonal, step, free)

    return lax.fori_loop(0, n_solves, solve_again, step)


def _sweep(
    penalty: Penalty,
    working: Subset,
    point: Point,
    curvature: jax.Array,
    diagonal: jax.Array,
    negligible: jax.Array,
) -> Move:
    order = working.order.ravel()

    def update(turn: jax.Array, step: Move) -> Move:
        coef, move = step
        j = order[turn % working.size]
        at_j = functools.partial(lax.dynamic_slice_in_dim, start_index=j, slice_size=1, axis=1)
        old, gradient, stiffness = map(at_j, (coef, point.gradient, diagonal))
        own, column = penalty.map(at_j), working.X.column(j)
        gradient += weighted_sum(curvature, column * move)[:, None]
        new = own.proximal(old - gradient / stiffness, stiffness, point.lam)
        violation = jnp.abs(own.steepest(old, gradient, point.lam)) * at_j(working.X.inverse_scale)
        stays_out = (old == 0) & (violation <= negligible)
        new = jnp.where(stays_out | (stiffness == 0), old, new)
        coef = lax.dynamic_update_slice_in_dim(coef, new, j, axis=1)
        return Move(coef, move + (new - old) * column)

    start = Move(point.coef, jnp.zeros_like(point.eta))
    return lax.fori_loop(0, _SWEEPS * working.size, update, start)


def _solve_on_support(
    problem: Problem,
    support: Subset,
    point: Point,
    curvature: Curvature,
    diagonal: jax.Array,
    step: Move,
    free: jax.Array,
) -> Move:
    """Move towards the model's minimum with the signs held, as far as the model still falls."""
    lam, penalty = point.lam, problem.penalty
    gradient = point.gradient + support.correlate(curvature.times(step.move))
    ridge = lam * penalty.l2 + _DAMPING * jnp.finfo(lam.dtype).eps * diagonal
    direction = conjugate_gradients(
        lambda vector: support.correlate(curvature.times(support.times(vector))) + ridge * vector,
        -penalty.steepest(step.coef, gradient, lam),
        jnp.where(free, divide_or_zero(1, diagonal + ridge), 0),
        rtol=0.03,
        max_steps=jnp.minimum(2 * support.size, 250),
        total=problem.total,
    )
    lowest, highest = penalty.smooth_interval(jnp.sign(step.coef))

    def shorten(state: tuple[jax.Array, jax.Array, Move]) -> tuple[jax.Array, jax.Array, Move]:
        length, pending, best = state
        coef = jnp.clip(step.coef + length * direction, lowest, highest)
        move = support.times(coef - step.coef)
        change = penalty.first_order_change(step.coef, gradient, coef, lam)
        falls = problem.total(change + curvature.along(move) / 2) <= 0
        take = (pending & falls)[:, None]
        best = Move(jnp.where(take, coef, best.coef), jnp.where(take, step.move + move, best.move))
        return length / 2, pending & ~falls, best

    start = (jnp.ones_like(lam), problem.worst(jnp.any(direction != 0, axis=1)), step)
    return lax.while_loop(lambda state: jnp.any(state[1]) & (state[0] > 1e-6), shorten, start)[2]
