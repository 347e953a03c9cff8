"""Recognise unpenalised columns that give a joint loss no finite minimum.

That is separation of classes, or Cox's monotone likelihood. It depends on those columns alone, so
Newton's method starts afresh on them, from 0. A full step that moves no two linear predictors 1
apart leaves every probability of its quadratic model positive, and those balance the outcomes
exactly. So a minimum exists (Stiemke's theorem). On the way to infinity, no step is so short.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._design.subset import Subset
from jaxsparse._numerics.control import run_if
from jaxsparse._numerics.linalg import conjugate_gradients, divide_or_zero
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.separation import unpenalised_at

_SHORT = 0.5


class _Escape(NamedTuple):
    eta: jax.Array  # (G, n), as is the next
    move: jax.Array
    pending: jax.Array  # (G,)
    steps: jax.Array


def find_runaways(
    problem: Problem, points: Point, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """As `find_separation`, for a block of points. Most ask about the same columns as the last."""
    penalty = problem.penalty

    def judge(last: tuple, at: tuple[Point, jax.Array]) -> tuple[tuple, tuple]:
        point, wanted = at
        has_room = jnp.isinf(jnp.where(point.coef < 0, penalty.lower, penalty.upper))
        inside = (point.coef > penalty.lower) & (point.coef < penalty.upper)
        free = unpenalised_at(problem, point) & has_room & inside & wanted[:, None]
        is_new = jnp.any(free != last[0])
        verdict = run_if(is_new, lambda asked: _run(problem, free & asked), last[1])
        return (free, verdict), verdict

    none = jnp.zeros_like(wanted[0])
    start = jnp.zeros(points.coef.shape[1:], bool), (none, none)
    return lax.scan(judge, start, (points, wanted))[1]


def _run(problem: Problem, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    loss, working = problem.loss, Subset.of(problem.X, free)
    eps = float(jnp.finfo(loss.weight.dtype).eps)

    def spread(move: jax.Array) -> jax.Array:
        ends = (jnp.max(jnp.where(loss.weight > 0, m, -jnp.inf), axis=1) for m in (move, -move))
        return sum(map(problem.worst, ends))  # type: ignore[return-value]

    def step(state: _Escape) -> _Escape:
        hessian = loss.hessian(state.eta)
        diagonal = working.hessian_diagonal(hessian.diagonal)
        direction = conjugate_gradients(
            lambda vector: working.correlate(hessian.times(working.times(vector))),
            -working.correlate(loss.gradient(state.eta)),
            jnp.where(free & state.pending[:, None], divide_or_zero(1, diagonal), 0),
            rtol=eps**0.4,
            max_steps=jnp.minimum(4 * working.size * loss.family.n_members, 500),
            total=problem.total,
        )
        move = working.times(direction)
        decrement = problem.total(hessian.along(move))

        def too_long(length: jax.Array) -> jax.Array:
            rise = problem.total(loss.remainder(state.eta, length[:, None] * move))
            return (rise > 0.9 * length * decrement) & (length > 2.0**-20)

        length = lax.while_loop(
            lambda length: jnp.any(too_long(length)),
            lambda length: jnp.where(too_long(length), length / 2, length),
            jnp.ones_like(decrement),
        )
        pending = state.pending & ~(spread(move) < _SHORT)
        return _Escape(state.eta + length[:, None] * move, move, pending, state.steps + 1)

    # Each step takes a runaway's pull down by a factor of e, and rounding must not hide it.
    most = round(-0.75 * math.log(eps))
    zeros = jnp.zeros_like(loss.weight)
    start = _Escape(zeros, zeros, problem.worst(jnp.any(free, axis=1)), jnp.int32(0))
    end = lax.while_loop(lambda s: jnp.any(s.pending) & (s.steps < most), step, start)
    further = problem.total(loss.deviance(end.eta + 4 * end.move) - loss.deviance(end.eta))
    separated = end.pending & (further <= eps**0.75)
    return separated, end.pending & ~separated
