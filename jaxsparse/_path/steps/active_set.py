"""The inner step for few rows: an active set with a maintained inverse Hessian.

With p far above n the support is small and its columns are nearly collinear. Newton steps on
the support handle that well, and one feature enters or leaves per step, by a rank-one update
of the inverse. The Hessian is frozen for the block, so it only preconditions: gradients and
step lengths use the current weights. The group has one member.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._families.curvature import Curvature
from jaxsparse._numerics.linalg import divide_or_zero, dot, inner, inverse, two_products
from jaxsparse._numerics.lockstep import in_lockstep, unless_idle
from jaxsparse._path.problem import Problem
from jaxsparse._path.steps.step import Block, Proposal, Step
from jaxsparse._penalties.penalty import Penalty

# Relative to the diagonal. It keeps the inverse bounded as the support fills the space of rows.
_RIDGE = 1e-5


class _Hessian(NamedTuple):
    """The frozen Hessian over the k candidates, of which only single rows are ever formed."""

    columns: jax.Array  # (k, n), centred
    curvature: Curvature
    diagonal: jax.Array  # (k,)
    ridge: jax.Array  # (k,)


class _Support(NamedTuple):
    """The free coordinates, each in a slot of the inverse Hessian.

    That inverse is `inverse + outer(left, right)`. The last update waits for the next step
    because XLA, given the chance, recomputes its two factors for every entry of the matrix.
    """

    members: jax.Array  # (slots,): the coordinate in each slot, or -1
    slot_of: jax.Array  # (k,): each coordinate's slot, or -1
    inverse: jax.Array  # (slots, slots), 0 in the rows of empty slots
    left: jax.Array
    right: jax.Array

    @classmethod
    def factorise(cls, hessian: _Hessian, free: jax.Array, n_slots: int) -> "_Support":
        """Invert the Hessian on the free coordinates, which come first."""
        occupied = free[:n_slots]
        columns = jnp.where(occupied[:, None], hessian.columns[:n_slots], 0)
        matrix = inner(hessian.curvature.times(columns), columns)
        matrix += jnp.diag(jnp.where(occupied, hessian.ridge[:n_slots], 1))
        slot_of = jnp.where(free & (_indices(free) < n_slots), _indices(free), -1)
        inverted = jnp.where(occupied[:, None], inverse(matrix), 0)
        return cls(slot_of[:n_slots], slot_of, inverted, *jnp.zeros_like(matrix[:2]))

    def exchange(
        self, hessian: _Hessian, entrant: jax.Array, leaver: jax.Array, steepest: jax.Array
    ) -> tuple["_Support", jax.Array]:
        """Take one coordinate in, or let one out; -1 is none. Both are rank-one updates.

        Also returns the Newton step on the new support, with signs held.
        """
        enters = entrant >= 0
        slot = jnp.where(enters, _first(self.members < 0), _take(self.slot_of, leaver, -1))
        here = _indices(self.members) == slot
        row = dot(hessian.columns, hessian.curvature.times(hessian.columns[entrant]))
        coupling = jnp.where(enters, _take(row, self.members, 0), here.astype(row.dtype))
        inverted = self.inverse + self.left[:, None] * self.right[None]
        members = jnp.where(here, entrant, self.members)
        by_slot = _take(steepest, members, 0)
        image, step = two_products(inverted, coupling, by_slot)
        explained = dot(image, coupling)
        schur = jnp.maximum(hessian.diagonal[entrant] - explained, 0) + hessian.ridge[entrant]
        scale = jnp.where(enters, 1 / schur, -divide_or_zero(1, explained))
        image = jnp.where(enters & here, -1, image)
        coordinate = _indices(self.slot_of)
        slot_of = jnp.where(coordinate == leaver, -1, self.slot_of)
        slot_of = jnp.where(coordinate == entrant, slot, slot_of)
        support = _Support(members, slot_of, inverted, scale * image, image)
        return support, -_take(step + support.left * dot(image, by_slot), slot_of, 0)


class _Tally(NamedTuple):
    coef: jax.Array  # (k,)
    solved: jax.Array
    steps_here: jax.Array  # at the current lambda
    n_steps: jax.Array  # (K,)
    running: jax.Array


class _Iterate(NamedTuple):
    tally: _Tally
    solutions: jax.Array  # (K + 1, k): a member that is idle in its batch writes to the last row
    eta: jax.Array  # (n,)
    support: _Support
    leaver: jax.Array  # the coordinate that the last step took to a kink or a bound, or -1


@dataclasses.dataclass(frozen=True)
class ActiveSet(Step):
    """Its working set holds `n_slots` free coordinates at most, and candidates to enter."""

    n_slots: int

    needs_order = True

    def __str__(self) -> str:
        return f"active set of {self.n_slots - 1}"

    def solve(self, problem: Problem, block: Block, score: jax.Array) -> Proposal:
        return _follow_path(problem, block, min(self.n_slots, len(score)))


def _follow_path(problem: Problem, block: Block, n_slots: int) -> Proposal:
    """Follow the path on a working set that lists the free coordinates first."""
    penalty, lambdas = problem.penalty.map(lambda field: field[0]), block.lambdas
    loss = problem.loss.map(lambda field: field[0])
    columns, inverse_scale = problem.X.dense(), problem.X.inverse_scale[0]
    frozen = loss.hessian(block.start.eta[0])
    diagonal = frozen.along(columns)
    ridge = _RIDGE * diagonal + lambdas[len(lambdas) // 2] * penalty.l2
    hessian = _Hessian(columns, frozen, diagonal, ridge)
    targets = jax.vmap(problem.certificate.target)(lambdas)[:, 0]
    max_steps = jnp.minimum(block.max_steps - block.spent, 2 * n_slots + 16)

    def step(state: _Iterate, is_running: jax.Array) -> _Iterate:
        coef, here = state.tally.coef, state.tally.solved
        gradient = dot(columns, loss.gradient(state.eta))
        violation = jnp.max(problem.violations(coef[None], gradient[None], lambdas[here]))
        done = violation <= targets[here]
        solved = here + done.astype(jnp.int32)
        lam = lambdas[jnp.minimum(solved, len(lambdas) - 1)]

        steepest = penalty.steepest(coef, gradient, lam)
        violations = jnp.abs(steepest) * inverse_scale
        entrant = _choose_entrant(violations, state.support, state.leaver, targets[here])
        overflows = (entrant >= 0) & jnp.all(state.support.members >= 0)
        support, direction = state.support.exchange(hessian, entrant, state.leaver, steepest)

        move = dot(direction, columns)
        curvature = loss.hessian(state.eta).along(move)
        curvature += lam * dot(penalty.l2, direction**2)
        length = jnp.minimum(
            divide_or_zero(-dot(steepest, direction), curvature), loss.longest_step(move)
        )
        moved, length, leaver = _advance(penalty, coef, steepest, direction, length)

        steps_here = jnp.where(done, 1, state.tally.steps_here + 1)
        running = (solved < block.n_wanted) & (steps_here <= max_steps) & (violation < jnp.inf)
        n_steps = state.tally.n_steps + (_indices(lambdas) == here).astype(jnp.int32)
        tally = _Tally(moved, solved, steps_here, n_steps, running & ~overflows)
        tally, row = unless_idle(is_running, (tally, here), (state.tally, jnp.int32(len(lambdas))))
        solutions = lax.dynamic_update_index_in_dim(state.solutions, coef, row, 0)
        return _Iterate(tally, solutions, state.eta + length * move, support, leaver)

    coef, zero = block.start.coef[0], jnp.int32(0)
    free = penalty.is_free(coef) & ((coef != 0) | (_indices(coef) == 0))
    support, empty = _Support.factorise(hessian, free, n_slots), Proposal.empty(block)
    tally = _Tally(coef, zero, zero, empty.n_steps, block.n_wanted > 0)
    solutions = jnp.zeros((len(lambdas) + 1, len(coef)), coef.dtype)
    start = _Iterate(tally, solutions, block.start.eta[0], support, zero - 1)
    end, solutions, *_ = in_lockstep(lambda state: state.tally.running, step, start)
    # Stopping just as a lambda is solved leaves the next row unwritten.
    unwritten = _indices(lambdas) >= end.solved + (end.steps_here > 1).astype(jnp.int32)
    solutions = jnp.where(unwritten[:, None], end.coef[None], solutions[:-1])
    eta = dot(solutions, columns) + loss.offset[None]
    return Proposal(solutions[:, None], eta[:, None], end.solved, end.n_steps, empty.failure)


def _choose_entrant(
    violations: jax.Array, support: _Support, leaver: jax.Array, target: jax.Array
) -> jax.Array:
    """The worst outsider, if it is clearly worse than any member and none is leaving; or -1.

    A repeated column only ties with its twin, and so stays out.
    """
    outside = support.slot_of < 0
    worst = jnp.max(jnp.where(outside, violations, 1.01 * violations))
    entrant = _first(outside & (violations == worst))
    return jnp.where((leaver < 0) & (worst > target / 2), entrant, -1)


def _advance(
    penalty: Penalty,
    coef: jax.Array,
    steepest: jax.Array,
    direction: jax.Array,
    length: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Step until a coefficient meets a kink or a bound. Also returns the length, and which."""
    lowest, highest = penalty.smooth_interval(jnp.where(coef == 0, -steepest, coef))
    limit = jnp.where(direction > 0, highest, lowest)
    room = jnp.where(direction == 0, jnp.inf, (limit - coef) / direction)
    length = jnp.minimum(length, jnp.min(room))
    leaver = _first(room <= length)
    moved = jnp.clip(coef + length * direction, lowest, highest)
    return jnp.where(_indices(coef) == leaver, limit, moved), length, leaver


def _indices(vector: jax.Array) -> jax.Array:
    return jnp.arange(len(vector), dtype=jnp.int32)


def _first(mask: jax.Array) -> jax.Array:
    """The index of the first true entry, or -1."""
    index = jnp.min(jnp.where(mask, _indices(mask), len(mask)))
    return jnp.where(index < len(mask), index, -1)


def _take(values: jax.Array, index: jax.Array, missing: int) -> jax.Array:
    """`values[index]`, with `missing` where the index is -1."""
    taken = values.at[index].get(mode="clip", wrap_negative_indices=False)
    return jnp.where(index >= 0, taken, missing)
