"""Minimise a Newton step's penalised quadratic model, without forming a Gram matrix.

Coordinate descent (Friedman, Hastie and Tibshirani, 2010) finds the support. It crawls among
collinear columns, so conjugate gradients then solve for the coefficients on that support.
Work is proportional to the working set, whose size is not fixed in advance.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.linalg import conjugate_gradients, divide_or_zero, dot, inner, weighted_sum
from jaxsparse.glm.problem import Point, Problem

_SWEEPS = 2
_COLUMNS_AT_ONCE = 128
# In units of eps, relative to the diagonal. Where unpenalised columns are collinear, as a text
# column's indicators are, rounding in the gradient would otherwise ask for an endless step.
_DAMPING = 64


class WorkingSet(NamedTuple):
    """Products with the first `size` coordinates in `order`, a few gathered columns at a time."""

    problem: Problem
    order: jax.Array
    size: jax.Array

    @classmethod
    def of(cls, problem: Problem, wanted: jax.Array) -> "WorkingSet":
        """The coordinates that any member wants."""
        wanted = jnp.any(wanted, axis=0)
        count = len(wanted)
        width = min(count, _COLUMNS_AT_ONCE)
        (order,) = jnp.nonzero(wanted, size=-(-count // width) * width, fill_value=count)
        return cls(problem, order.reshape(-1, width), jnp.sum(wanted, dtype=jnp.int32))

    def move(self, step: jax.Array) -> jax.Array:
        """`Problem.move`, for a step that is 0 outside the set."""

        def add(chunk: jax.Array, total: jax.Array) -> jax.Array:
            index = self.order[chunk]
            steps = step.at[:, index].get(mode="fill", fill_value=0)
            return total + dot(steps, self._columns(index))

        centre = weighted_sum(self.problem.coordinates.mean, step)[:, None]
        nothing = jnp.zeros((len(step), len(self.problem.y)), step.dtype)
        return lax.fori_loop(0, self._n_chunks, add, nothing) - centre

    def correlate(self, rows: jax.Array, power: int = 1) -> jax.Array:
        """`rows` times a power of the uncentred columns; 0 outside the set."""

        def fill(chunk: jax.Array, result: jax.Array) -> jax.Array:
            index = self.order[chunk]
            return result.at[:, index].set(inner(rows, self._columns(index) ** power), mode="drop")

        nothing = jnp.zeros((len(rows), len(self.problem.columns)), rows.dtype)
        return lax.fori_loop(0, self._n_chunks, fill, nothing)

    def hessian_times(self, curvature: jax.Array, step: jax.Array) -> jax.Array:
        """The loss's Hessian times `step`, valid inside the set."""
        return self.centred(curvature * self.move(step))

    def centred(self, rows: jax.Array) -> jax.Array:
        """The transpose of `move`, valid inside the set."""
        total = jnp.sum(rows, axis=1, keepdims=True)
        return self.correlate(rows) - total * self.problem.coordinates.mean

    def hessian_diagonal(self, curvature: jax.Array) -> jax.Array:
        """The diagonal of the loss's Hessian, valid inside the set."""
        mean = self.problem.coordinates.mean
        total = jnp.sum(curvature, axis=1, keepdims=True)
        squares = self.correlate(curvature, power=2)
        diagonal = squares - 2 * mean * self.correlate(curvature) + mean**2 * total
        # An overestimate only shortens a step; an underestimate from cancellation would diverge.
        return jnp.maximum(diagonal, 0) + 16 * jnp.finfo(mean.dtype).eps * squares

    @property
    def _n_chunks(self) -> jax.Array:
        return -(-self.size // self.order.shape[1])

    def _columns(self, index: jax.Array) -> jax.Array:
        return self.problem.columns.at[index].get(mode="clip")


class Step(NamedTuple):
    """New coefficients, and the change in the linear predictor that they bring."""

    coef: jax.Array
    move: jax.Array


def minimise_model(
    problem: Problem, point: Point, curvature: jax.Array, n_solves: jax.Array, active: jax.Array
) -> Step:
    """A descent step for the quadratic model at `point`. Does no work unless `active`."""
    coordinates = problem.coordinates
    # A gradient this close to the kink is rounding: it must not let a repeated column in.
    negligible = problem.certificate.target(point.lam)[:, None] / 4
    violating = coordinates.violations(point.coef, point.gradient, point.lam) > negligible
    working = WorkingSet.of(problem, ((point.coef != 0) | violating) & active)
    diagonal = working.hessian_diagonal(curvature)
    step = _sweep(working, point, curvature, diagonal, negligible)
    movable = (diagonal > 0) & ((point.coef != 0) | violating) & active

    # A coefficient that reaches 0 cuts a solve short. The next goes on without it, before a
    # sweep can let it back in.
    def solve_again(_: jax.Array, step: Step) -> Step:
        free = coordinates.is_free(step.coef) & movable
        return _solve_on_support(working, point, curvature, diagonal, step, free)

    return lax.fori_loop(0, n_solves, solve_again, step)


def _sweep(
    working: WorkingSet,
    point: Point,
    curvature: jax.Array,
    diagonal: jax.Array,
    negligible: jax.Array,
) -> Step:
    problem = working.problem
    order = working.order.ravel()

    def update(turn: jax.Array, step: Step) -> Step:
        coef, move = step
        j = order[turn % working.size]
        old, gradient, stiffness, coordinate = jax.tree.map(
            lambda field: lax.dynamic_slice_in_dim(field, j, 1, axis=1),
            (coef, point.gradient, diagonal, problem.coordinates),
        )
        column = problem.columns[j][None] - coordinate.mean
        gradient += weighted_sum(curvature, column * move)[:, None]
        new = coordinate.proximal(old - gradient / stiffness, stiffness, point.lam)
        stays_out = (old == 0) & (coordinate.violations(old, gradient, point.lam) <= negligible)
        new = jnp.where(stays_out | (stiffness == 0), old, new)
        coef = lax.dynamic_update_slice_in_dim(coef, new, j, axis=1)
        return Step(coef, move + (new - old) * column)

    start = Step(point.coef, jnp.zeros_like(point.eta))
    return lax.fori_loop(0, _SWEEPS * working.size, update, start)


def _solve_on_support(
    support: WorkingSet,
    point: Point,
    curvature: jax.Array,
    diagonal: jax.Array,
    step: Step,
    free: jax.Array,
) -> Step:
    """Move towards the model's minimum with the signs held, as far as the model still falls."""
    coordinates, lam = support.problem.coordinates, point.lam
    gradient = point.gradient + support.centred(curvature * step.move)
    ridge = lam * coordinates.l2 + _DAMPING * jnp.finfo(lam.dtype).eps * diagonal
    direction = conjugate_gradients(
        lambda vector: support.hessian_times(curvature, vector) + ridge * vector,
        -coordinates.steepest(step.coef, gradient, lam),
        jnp.where(free, divide_or_zero(1, diagonal + ridge), 0),
        rtol=0.03,
        max_steps=jnp.minimum(2 * support.size, 250),
    )
    lowest, highest = coordinates.smooth_interval(jnp.sign(step.coef))

    def shorten(state: tuple[jax.Array, jax.Array, Step]) -> tuple[jax.Array, jax.Array, Step]:
        length, pending, best = state
        coef = jnp.clip(step.coef + length * direction, lowest, highest)
        move = support.move(coef - step.coef)
        change = coordinates.first_order_change(step.coef, gradient, coef, lam)
        falls = change + weighted_sum(curvature, move**2) / 2 <= 0
        take = (pending & falls)[:, None]
        best = Step(jnp.where(take, coef, best.coef), jnp.where(take, step.move + move, best.move))
        return length / 2, pending & ~falls, best

    start = (jnp.ones_like(lam), jnp.any(direction != 0, axis=1), step)
    return lax.while_loop(lambda state: jnp.any(state[1]) & (state[0] > 1e-6), shorten, start)[2]
