"""The lasso and ridge as constraints: find the lambda whose solution has a given size."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._numerics.control import select
from jaxsparse._numerics.derivatives import harmless_unless
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._numerics.status import Status
from jaxsparse._path.grid import first_point
from jaxsparse._path.implicit import follow
from jaxsparse._path.options import PathOptions
from jaxsparse._path.pipeline import Estimate, Solution, Solver, Task, estimate
from jaxsparse._path.plan import general_bytes
from jaxsparse._path.posing import pose
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.verdict import judge, solve_generally
from jaxsparse._runtime.compiling import in_stages, stage

_STRIDE = 4
_MAX_SOLVES = 120


class _Bracket(NamedTuple):
    """Solutions on either side of the constraint's edge, and the best guess between them."""

    inside: Point
    outside: Point  # with a lambda of -1 until one is found
    guess: Point
    failure: jax.Array
    done: jax.Array
    solves: jax.Array
    n_steps: jax.Array


class Budget(NamedTuple):
    """The constraint's right side."""

    t: Array

    def is_valid(self, data: Data) -> jax.Array:
        """What the host would have checked, had the value been concrete."""
        return self.t >= 0


@in_stages
def solve_constrained(data: Data, options: PathOptions, budget: Budget) -> Estimate:
    """A path of one point. `l1_ratio` is 1 for the lasso's constraint, and 0 for ridge's."""
    return estimate(
        Solver(_search, _follow, general_bytes(data.X.shape, options)), data, options, budget
    )


@stage(has_loops=True)
def _search(task: Task) -> Solution:
    columns, rows, options, (t,), valid = task
    problem, null = pose(columns, rows, jnp.where(valid, rows.weight, jnp.nan)[None], options)
    start = first_point(problem, null, options)
    start = start._replace(lam=_safe_lambda(problem, start, t))
    # Below this, the certificate cannot tell a lambda from 0.
    negligible = jnp.finfo(t.dtype).eps * jnp.minimum(start.lam, 1)

    def step(state: _Bracket) -> _Bracket:
        inside, outside = state.inside, state.outside
        descending = jnp.where(inside.lam > negligible, inside.lam / _STRIDE, 0)
        # The secant alone can leave one end standing for ever, so every other step bisects.
        between = jnp.where(state.solves % 2, (inside.lam + outside.lam) / 2, state.guess.lam)
        lam = jnp.where(outside.lam < 0, descending, between)
        steps = jnp.where(state.done, 0, options.max_steps)
        point, _, failure, n_steps = solve_generally(problem, state.guess._replace(lam=lam), steps)
        fits = _size(problem, point.coef) <= t
        inside, outside = select(fits, point, inside), select(fits, outside, point)
        guess = select(outside.lam < 0, inside, _on_edge(problem, inside, outside, t))
        violation = problem.violation(guess)
        certified = violation[0] <= problem.certificate.threshold(guess.lam)[0]
        done = jnp.where(outside.lam < 0, lam == 0, certified)
        return _Bracket(
            inside, outside, guess, failure, done, state.solves + 1, state.n_steps + n_steps
        )

    stalled = jnp.full(len(start.coef), Status.STALLED.value, jnp.int32)
    none_yet = start._replace(lam=-jnp.ones_like(t))
    trivial = ~valid | (t == 0) | (start.lam == 0)
    end = lax.while_loop(
        lambda state: ~state.done & (state.solves < _MAX_SOLVES),
        step,
        _Bracket(start, none_yet, start, stalled, trivial, jnp.int32(0), jnp.int32(0)),
    )
    # Ridge reaches a size of 0 only at an infinite lambda, where its coefficients cannot move.
    infinite = jnp.isinf(end.guess.lam)
    held = problem.penalty.hold(infinite & (problem.penalty.lasso > 0))
    judged = problem._replace(penalty=held)
    point = end.guess._replace(lam=jnp.where(infinite, problem.certificate.g0[0], end.guess.lam))
    failure = jnp.where(end.failure == Status.MAX_STEPS.value, end.failure, stalled)
    kkt, status = judge(judged, point, failure, may_separate=True)
    return Solution.of(
        problem, null, end.guess.lam[None], point.coef, kkt[:1], status[:1], end.n_steps[None]
    )


def _size(problem: Problem, coef: jax.Array) -> jax.Array:
    """The left side of the constraint."""
    penalty = problem.penalty
    return jnp.sum(penalty.l1 * jnp.abs(coef) + penalty.l2 * coef**2)


def _safe_lambda(problem: Problem, start: Point, t: jax.Array) -> jax.Array:
    """A lambda whose solution meets the constraint: lambda_max, or a bound for ridge."""
    penalty, pull = problem.penalty, problem.pull(start)
    for_ridge = jnp.linalg.norm(divide_or_zero(pull, jnp.sqrt(penalty.l2)))
    for_ridge = jnp.where(for_ridge > 0, for_ridge / jnp.sqrt(jnp.minimum(t, 1e30)), 0)
    return jnp.max(divide_or_zero(pull, penalty.l1)) + for_ridge


def _on_edge(problem: Problem, inside: Point, outside: Point, t: jax.Array) -> Point:
    """The point between two solutions whose size is t, with its lambda in proportion."""

    def coef_at(share: jax.Array) -> jax.Array:
        return inside.coef + share * (outside.coef - inside.coef)

    def halve(_: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        share, step = state
        return jnp.where(_size(problem, coef_at(share + step)) <= t, share + step, share), step / 2

    half = jnp.full_like(t, 0.5)
    share, _ = lax.fori_loop(0, jnp.finfo(t.dtype).nmant, halve, (0 * half, half))
    return problem.point(inside.lam + share * (outside.lam - inside.lam), coef_at(share))


def _follow(find: Callable[[Task], Solution], task: Task) -> Solution:
    """The solution follows lambda, and lambda moves so as to keep the size at t."""
    found, valid = find(task), task.valid
    rows, options, (t,) = harmless_unless(valid, (task.rows, task.options, task.request))
    problem, null = pose(task.columns, rows, rows.weight[None], options)
    coef = problem.X.centred(jnp.where(valid, found.coef, 0))
    movable = valid & (found.lambdas < jnp.inf)
    lam, free = jnp.where(movable, found.lambdas, 0), problem.penalty.is_free(coef)
    free &= (movable[:, None] & valid) | (problem.penalty.lasso == 0)

    def size_at(problem: Problem, lam: jax.Array) -> jax.Array:
        return _size(problem, follow(problem, lam, coef, free))

    _, slope = jax.jvp(
        functools.partial(size_at, lax.stop_gradient(problem)), (lam,), (jnp.ones_like(lam),)
    )
    excess = jnp.where(lam > 0, size_at(problem, lam) - t, 0)
    lam += divide_or_zero(excess - lax.stop_gradient(excess), -slope)
    return found.moving_as(problem, null, lam, follow(problem, lam, coef, free), valid)
