"""The inner step that factorises nothing: memoryless BFGS (Shanno, 1978), within an orthant.

A turn is two matrix products that all members share. Each member learns its own curvature from its
last move, and goes down the block at its own pace. With its line search, this is conjugate
gradients for a quadratic. Nearly independent columns take about five turns a lambda. Among
collinear ones it crawls, so it is only a trial.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._numerics.control import select
from jaxsparse._numerics.linalg import divide_or_zero, weighted_sum
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.steps.step import Block, Proposal, Step, reach
from jaxsparse._penalties.penalty import Penalty

# The shares of a move between which a parabola through its ends is trusted.
_NEAREST, _FARTHEST = 0.15, 2


class _Preconditioner(NamedTuple):
    """Of the inverse Hessian, for a pair to correct. It has the penalty's part exactly."""

    diagonal: jax.Array  # (G, k): 0 for a coordinate that is held
    coupling: jax.Array | None
    factor: jax.Array  # as in `_stiffness`
    problem: Problem

    def times(self, vector: jax.Array) -> jax.Array:
        along = self._without_factor(self.factor)
        share = weighted_sum(along, vector) / (1 + weighted_sum(along, self.factor))
        return self._without_factor(vector) - share[:, None] * along

    def _without_factor(self, vector: jax.Array) -> jax.Array:
        """A norm is stiff across its own direction but not along it (Sherman and Morrison)."""
        if self.coupling is None:
            return self.diagonal * vector
        along, pooled = self.diagonal * self.coupling, self.problem.penalty.pooled
        softness = jnp.maximum(1 - pooled(along * self.coupling), 16 * jnp.finfo(along.dtype).eps)
        return self.diagonal * vector + along * pooled(along * vector) / softness


class _Pair(NamedTuple):
    """Each member's last move, and the change in the objective's gradient that it brought."""

    move: jax.Array  # (G, k), as is `change`
    change: jax.Array
    bend: jax.Array  # (G,): their product

    def scale(self, guess: _Preconditioner) -> jax.Array:
        """What fits the guess to the curvature along the move; 0 if the pair is of no use."""
        scale = divide_or_zero(
            self.bend, guess.problem.inner(guess.times(self.change), self.change)
        )
        return jnp.where((scale > 0) & (scale < jnp.inf), scale, 0)

    def solve(self, gradient: jax.Array, guess: _Preconditioner, scale: jax.Array) -> jax.Array:
        """`gradient` times BFGS's update of the scaled guess."""
        inner, is_free = guess.problem.inner, guess.diagonal > 0
        gradient = jnp.where(is_free, gradient, 0)
        share = divide_or_zero(inner(gradient, self.move), self.bend)
        first = scale[:, None] * guess.times(gradient - share[:, None] * self.change)
        share -= divide_or_zero(inner(first, self.change), self.bend)
        return jnp.where(is_free, first + share[:, None] * self.move, 0)

    def only(self, members: jax.Array) -> "_Pair":
        move, change = (jnp.where(members[:, None], field, 0) for field in (self.move, self.change))
        return _Pair(move, change, jnp.where(members, self.bend, 0))


class _Place(NamedTuple):
    coef: jax.Array  # (G, k), as is `gradient`
    gradient: jax.Array


class _Turn(NamedTuple):
    coef: jax.Array  # (G, k): where the gradient is taken next
    best: _Place
    length: jax.Array  # (G, 1): of the step from `best` to `coef`, halved while `best` stays put
    previous: jax.Array  # (G, k): the last solution
    solutions: jax.Array  # (K, G, k)
    solved: jax.Array  # (G,)
    n_steps: jax.Array  # (K,), of the member that lags


@dataclasses.dataclass(frozen=True)
class QuasiNewton(Step):
    """It gives up on a block after `max_turns`, which is about what the next step would cost."""

    max_turns: int

    is_trial = True

    def __str__(self) -> str:
        return f"quasi-Newton on {self.size - 1}"

    def solve(self, problem: Problem, block: Block, score: jax.Array) -> Proposal:
        penalty, lambdas, start, before = problem.penalty, block.lambdas, block.start, block.before
        members, rows = (np.arange(len(field), dtype=np.int32) for field in (start.coef, lambdas))
        targets = jax.vmap(problem.certificate.target)(lambdas)
        stiffness, factor = _stiffness(problem, start)
        grid = jnp.concatenate([before.lam[None], start.lam[None], lambdas, lambdas[-1:]])
        # A concave penalty's path jumps, and then stands still.
        reaches = reach(grid[:-2], grid[1:-1], grid[2:]) if penalty.is_convex else 0 * grid[2:]

        def extrapolate(before: jax.Array, last: jax.Array, row: jax.Array) -> jax.Array:
            ahead = jnp.where(last == 0, 0, last + reaches[row][:, None] * (last - before))
            return penalty.short_of_kinks(ahead, last)

        def turn(state: _Turn) -> _Turn:
            row = jnp.minimum(state.solved, len(lambdas) - 1)
            lam, is_idle = lambdas[row][:, None], state.solved >= block.n_wanted
            here = _Place(state.coef, problem.gradient(problem.predictor(state.coef)))
            violation = problem.worst(jnp.max(problem.violations(*here, lam), axis=1))
            done = (violation <= targets[row, members]) & ~is_idle
            pair, rise = _compare(problem, state.best, here, lam)
            best, falls = _search_line(penalty, state.best, here, pair.bend, rise)
            best = select(done[:, None], here, best)
            length = jnp.where(falls | done[:, None], 1, state.length / 2)

            convex = penalty.tangent(best.coef, lam)
            steepest = convex.steepest(*best, lam)
            free = _may_move(problem, best.coef, steepest)
            diagonal = jnp.where(
                free, divide_or_zero(1, stiffness + convex.curvature(best.coef, lam)), 0
            )
            guess = _Preconditioner(diagonal, convex.coupling(best.coef, lam), factor, problem)
            scale = pair.scale(guess)
            pair, scale = pair.only(scale > 0), jnp.where(scale > 0, scale, 1)
            coef = best.coef - length * _direction(pair, guess, scale, best.coef, steepest)
            coef = penalty.short_of_kinks(coef, jnp.where(best.coef == 0, -steepest, best.coef))

            coef = jnp.where(done[:, None], extrapolate(state.previous, best.coef, row + 1), coef)
            return _Turn(
                jnp.where(is_idle[:, None], best.coef, coef),
                best,
                length,
                jnp.where(done[:, None], best.coef, state.previous),
                state.solutions.at[state.solved, members].set(here.coef, mode="drop"),
                state.solved + done.astype(jnp.int32),
                state.n_steps + (rows == jnp.min(state.solved)).astype(jnp.int32),
            )

        def running(state: _Turn) -> jax.Array:
            has_time = jnp.sum(state.n_steps, dtype=jnp.int32) < self.max_turns
            has_time &= jnp.max(state.n_steps) < block.max_steps
            return (jnp.min(state.solved) < block.n_wanted) & has_time

        empty, none = Proposal.empty(block), jnp.zeros(len(members), jnp.int32)
        first = _Turn(
            extrapolate(before.coef, start.coef, none),
            _Place(start.coef, start.gradient),
            jnp.ones_like(stiffness[:, :1]),
            start.coef,
            empty.coef,
            none,
            empty.n_steps,
        )
        end = lax.while_loop(running, turn, first)
        is_solved = rows[:, None] < end.solved[None]
        coef = jnp.where(is_solved[..., None], end.solutions, end.best.coef[None])
        coef = jax.vmap(problem.settled)(coef)
        eta = jax.vmap(problem.predictor)(coef)
        return Proposal(coef, eta, jnp.min(end.solved), end.n_steps, empty.failure)


def _may_move(problem: Problem, coef: jax.Array, steepest: jax.Array) -> jax.Array:
    """Under a concave penalty only the worst outsider enters, since the first to arrive decides
    which minimum is found. A ridge term shares the weight among copies, so they enter together."""
    penalty = problem.penalty
    movable = penalty.is_free(coef) | (steepest != 0)
    if penalty.is_convex:
        return movable
    inside = (coef != 0) | (penalty.l1 == 0) | (penalty.l2 > 0)
    violation = jnp.where(inside, 0, jnp.abs(steepest) * problem.X.inverse_scale)
    is_worst = np.arange(coef.shape[1])[None] == jnp.argmax(violation, axis=1)[:, None]
    return movable & (inside | is_worst)


def _stiffness(problem: Problem, start: Point) -> tuple[jax.Array, jax.Array]:
    """The loss's Hessian, roughly: a diagonal, plus the outer square of the columns' main factor.

    Real columns often rise and fall together, and that one stiff direction would cut short every
    move. Two turns of the power method find it.
    """
    X, curvature = problem.X, problem.loss.curvature(start.eta)
    whole = divide_or_zero(jnp.sum(curvature, axis=1, keepdims=True), X.inverse_scale**2)
    scales, first = whole, start.gradient
    if not problem.penalty.is_convex:  # which minimum it finds must not hang on the working set
        scales, first = jnp.where(start.coef == 0, 0, whole), whole * start.coef

    def sharpen(_: jax.Array, factor: jax.Array) -> jax.Array:
        rows = X.times(divide_or_zero(factor, scales))
        size = jnp.sqrt(weighted_sum(curvature, rows**2))[:, None]
        return X.correlate(curvature * divide_or_zero(rows, size))

    return whole, lax.fori_loop(0, 2, sharpen, first)


def _compare(problem: Problem, old: _Place, new: _Place, lam: jax.Array) -> tuple[_Pair, jax.Array]:
    """What a move shows, and how far the objective rose.

    That is judged by the slope halfway, which keeps digits that a difference of values would lose.
    """
    penalty = problem.penalty
    move, middle = new.coef - old.coef, (new.coef + old.coef) / 2
    change = new.gradient - old.gradient + penalty.slope_change(old.coef, new.coef, lam)
    halfway = (new.gradient + old.gradient) / 2
    rise = penalty.tangent(middle, lam).first_order_change(old.coef, halfway, new.coef, lam)
    return _Pair(move, change, problem.inner(move, change)), problem.total(rise)


def _search_line(
    penalty: Penalty, old: _Place, new: _Place, bend: jax.Array, rise: jax.Array
) -> tuple[_Place, jax.Array]:
    """The lowest place on the parabola through two, and whether that is lower than `old`.

    Its gradient is interpolated, and so costs no product. That is exact for a quadratic, short of
    any kink, and no solution is accepted on it.
    """
    share = jnp.minimum(0.5 - divide_or_zero(rise, bend), _FARTHEST)
    fits = ((bend > 0) & (share > _NEAREST))[:, None]
    coef, gradient = (a + share[:, None] * (b - a) for a, b in zip(old, new, strict=True))
    lowest = _Place(penalty.short_of_kinks(coef, old.coef + new.coef), gradient)
    falls = (rise <= 0)[:, None]
    return select(fits, lowest, select(falls, new, old)), fits | falls


def _direction(
    pair: _Pair, guess: _Preconditioner, scale: jax.Array, coef: jax.Array, steepest: jax.Array
) -> jax.Array:
    """Uphill. A group that enters goes the way that it is pulled, or its norm could cost more."""
    diagonal, penalty = guess.diagonal, guess.problem.penalty
    if (is_out := penalty.is_out(coef)) is None:
        return pair.solve(steepest, guess, scale)
    way = jnp.where(is_out, divide_or_zero(steepest, penalty.l1**2), 0)
    gain, bend = penalty.pooled(way * steepest), penalty.pooled(divide_or_zero(way**2, diagonal))
    entering = scale[:, None] * divide_or_zero(gain, bend) * way
    within = guess._replace(diagonal=jnp.where(is_out, 0, diagonal))
    return entering + pair.solve(steepest, within, scale)
