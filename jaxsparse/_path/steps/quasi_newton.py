"""The inner step that factorises nothing: orthant-wise L-BFGS (Andrew and Gao, 2007).

A turn is two matrix products that all members share. Each member learns its own curvature from its
last few moves, and goes down the block at its own pace. Nearly independent columns take about five
turns a lambda. Among collinear ones it crawls, so it is only a trial.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._numerics.control import select
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._path.problem import Problem
from jaxsparse._path.steps.step import Block, Proposal, Step, reach

_MEMORY = 4
_HEAD_START = 2  # how many times more than any in the model a lone entrant must violate


class _Preconditioner(NamedTuple):
    """Of the inverse Hessian, for the pairs to correct. It has the penalty's part exactly."""

    diagonal: jax.Array  # (G, k): 0 for a coordinate that is held
    coupling: jax.Array | None
    problem: Problem

    def times(self, vector: jax.Array) -> jax.Array:
        """A norm is stiff across its own direction but not along it (Sherman and Morrison)."""
        if self.coupling is None:
            return self.diagonal * vector
        along, pooled = self.diagonal * self.coupling, self.problem.penalty.pooled
        softness = jnp.maximum(1 - pooled(along * self.coupling), 16 * jnp.finfo(along.dtype).eps)
        return self.diagonal * vector + along * pooled(along * vector) / softness


class _Memory(NamedTuple):
    """Each member's last moves, in a ring, and the changes in its gradient that they brought."""

    moves: jax.Array  # (m, G, k), as is `changes`
    changes: jax.Array
    weights: jax.Array  # (m, G): 1 over their product, or 0 for a pair that is of no use
    scale: jax.Array  # (G,): of the guess that the pairs correct
    newest: jax.Array

    @classmethod
    def blank(cls, coef: jax.Array) -> "_Memory":
        pairs = jnp.zeros((_MEMORY, *coef.shape), coef.dtype)
        return cls(pairs, pairs, pairs[..., 0], jnp.ones_like(coef[:, 0]), jnp.int32(0))

    def add(self, move: jax.Array, change: jax.Array, guess: _Preconditioner) -> "_Memory":
        bend = guess.problem.inner(move, change)
        scale = divide_or_zero(bend, guess.problem.inner(guess.times(change), change))
        usable, newest = (scale > 0) & (scale < jnp.inf), (self.newest + 1) % _MEMORY
        pair = [jnp.where(usable[:, None], field, 0) for field in (move, change)]
        moves, changes, weights = (
            lax.dynamic_update_index_in_dim(ring, field, newest, 0)
            for ring, field in zip(self, [*pair, jnp.where(usable, 1 / bend, 0)], strict=False)
        )
        return _Memory(moves, changes, weights, jnp.where(usable, scale, self.scale), newest)

    def forget(self, members: jax.Array) -> "_Memory":
        weights, scale = (
            jnp.where(members[None], 0, self.weights),
            jnp.where(members, 1, self.scale),
        )
        return self._replace(weights=weights, scale=scale)

    def solve(self, gradient: jax.Array, guess: _Preconditioner) -> jax.Array:
        """The inverse Hessian times `gradient`, by Nocedal's two loops."""
        diagonal, inner = guess.diagonal, guess.problem.inner

        def back(vector: jax.Array, slot: jax.Array) -> tuple[jax.Array, jax.Array]:
            share = self.weights[slot] * inner(vector, self.moves[slot])
            return jnp.where(diagonal > 0, vector - share[:, None] * self.changes[slot], 0), share

        def forth(vector: jax.Array, at: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            slot, share = at
            share -= self.weights[slot] * inner(vector, self.changes[slot])
            return jnp.where(diagonal > 0, vector + share[:, None] * self.moves[slot], 0), None

        slots = (self.newest - np.arange(_MEMORY, dtype=np.int32)) % _MEMORY
        rest, shares = lax.scan(back, jnp.where(diagonal > 0, gradient, 0), slots)
        first = self.scale[:, None] * guess.times(rest)
        return lax.scan(forth, first, (slots, shares), reverse=True)[0]


class _Place(NamedTuple):
    coef: jax.Array  # (G, k), as is `gradient`
    gradient: jax.Array


class _Turn(NamedTuple):
    coef: jax.Array  # (G, k): where the gradient is taken next
    best: _Place
    length: jax.Array  # (G, 1): of the step from `best` to `coef`, halved until the objective falls
    memory: _Memory
    previous: jax.Array  # (G, k): the last solution
    solutions: jax.Array  # (K, G, k)
    solved: jax.Array  # (G,)
    n_steps: jax.Array  # (K,), of the member that lags


@dataclasses.dataclass(frozen=True)
class QuasiNewton(Step):
    """It gives up on a block after `max_turns`, which is about what the next step would cost."""

    max_turns: int
    # Whether features enter one at a time. Otherwise near copies enter together, and stay: the
    # certificate cannot tell them apart.
    is_choosy: bool = False

    is_trial = True

    def __str__(self) -> str:
        return f"quasi-Newton on {self.size - 1}"

    def solve(self, problem: Problem, block: Block, score: jax.Array) -> Proposal:
        penalty, lambdas, start, before = problem.penalty, block.lambdas, block.start, block.before
        members, rows = (np.arange(len(field), dtype=np.int32) for field in (start.coef, lambdas))
        targets = jax.vmap(problem.certificate.target)(lambdas)
        curvature = jnp.sum(problem.loss.curvature(start.eta), axis=1, keepdims=True)
        stiffness = divide_or_zero(curvature, problem.X.inverse_scale**2)
        grid = jnp.concatenate([before.lam[None], start.lam[None], lambdas, lambdas[-1:]])
        # A concave penalty's path jumps, and then stands still.
        reaches = reach(grid[:-2], grid[1:-1], grid[2:]) if penalty.is_convex else 0 * grid[2:]

        def extrapolate(before: jax.Array, last: jax.Array, row: jax.Array) -> jax.Array:
            return penalty.short_of_kinks(last + reaches[row][:, None] * (last - before), last)

        def turn(state: _Turn) -> _Turn:
            row = jnp.minimum(state.solved, len(lambdas) - 1)
            lam, is_idle = lambdas[row][:, None], state.solved >= block.n_wanted
            here = _Place(state.coef, problem.gradient(problem.predictor(state.coef)))
            violation = problem.worst(jnp.max(problem.violations(*here, lam), axis=1))
            done = (violation <= targets[row, members]) & ~is_idle
            move, change, falls = _compare(problem, state.best, here, lam)
            falls = (falls | done)[:, None]
            best, length = select(falls, here, state.best), jnp.where(falls, 1, state.length / 2)

            convex = penalty.tangent(best.coef, lam)
            steepest = convex.steepest(*best, lam)
            free = self._may_move(problem, best.coef, steepest)
            diagonal = jnp.where(
                free, divide_or_zero(1, stiffness + convex.curvature(best.coef, lam)), 0
            )
            guess = _Preconditioner(diagonal, convex.coupling(best.coef, lam), problem)
            memory = state.memory.add(move, change, guess)
            coef = best.coef - length * _direction(memory, guess, best.coef, steepest)
            coef = penalty.short_of_kinks(coef, jnp.where(best.coef == 0, -steepest, best.coef))

            coef = jnp.where(done[:, None], extrapolate(state.previous, best.coef, row + 1), coef)
            if not penalty.is_convex:  # which minimum it finds must not hang on where blocks begin
                memory = memory.forget(done)
            return _Turn(
                jnp.where(is_idle[:, None], best.coef, coef),
                best,
                length,
                memory,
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
            jnp.ones_like(curvature),
            _Memory.blank(start.coef),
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

    def _may_move(self, problem: Problem, coef: jax.Array, steepest: jax.Array) -> jax.Array:
        penalty = problem.penalty
        movable = penalty.is_free(coef) | (steepest != 0)
        if not self.is_choosy:
            return movable
        # A ridge term shares the weight among copies, so there they may as well enter together.
        inside = (coef != 0) | (penalty.l1 == 0) | (penalty.l2 > 0)
        # A concave penalty itself drives one of two copies out.
        head_start = _HEAD_START if penalty.is_convex else 0
        ranks = jnp.abs(steepest) * problem.X.inverse_scale * jnp.where(inside, head_start, 1)
        is_worst = np.arange(coef.shape[1])[None] == jnp.argmax(ranks, axis=1)[:, None]
        return movable & (inside | is_worst)


def _compare(
    problem: Problem, old: _Place, new: _Place, lam: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The move, the change in the objective's gradient, and whether the objective fell.

    That is judged by the slope halfway, which keeps digits that a difference of values would lose.
    """
    penalty = problem.penalty
    move, middle = new.coef - old.coef, (new.coef + old.coef) / 2
    change = new.gradient - old.gradient + penalty.slope_change(old.coef, new.coef, lam)
    halfway = (new.gradient + old.gradient) / 2
    rise = penalty.tangent(middle, lam).first_order_change(old.coef, halfway, new.coef, lam)
    return move, change, problem.total(rise) <= 0


def _direction(
    memory: _Memory, guess: _Preconditioner, coef: jax.Array, steepest: jax.Array
) -> jax.Array:
    """Uphill. A group that enters goes the way that it is pulled, or its norm could cost more."""
    diagonal, penalty = guess.diagonal, guess.problem.penalty
    if (is_out := penalty.is_out(coef)) is None:
        return memory.solve(steepest, guess)
    way = jnp.where(is_out, divide_or_zero(steepest, penalty.l1**2), 0)
    gain, bend = penalty.pooled(way * steepest), penalty.pooled(divide_or_zero(way**2, diagonal))
    entering = memory.scale[:, None] * divide_or_zero(gain, bend) * way
    return entering + memory.solve(
        steepest, guess._replace(diagonal=jnp.where(is_out, 0, diagonal))
    )
