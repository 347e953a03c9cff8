"""What passes between the path's outer loop and an inner step."""

import abc
import dataclasses
import functools
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._numerics.lockstep import unless_idle
from jaxsparse._path.problem import Point, Problem

ANY = 2**31 - 1  # a limit that never binds
BLOCK = 8  # lambdas in a round. On Arcene, 13 or 15 are a third slower.


class Block(NamedTuple):
    """A request to solve the next few lambdas of the path."""

    lambdas: jax.Array  # (K,), decreasing
    n_wanted: jax.Array
    max_steps: jax.Array  # at any one lambda
    spent: jax.Array  # of those, at the first, by earlier rounds
    max_features: jax.Array | None
    start: Point
    before: Point  # the point before `start`, from which to extrapolate
    constant: jax.Array | None = None  # see `Step.constant`


class Proposal(NamedTuple):
    """An inner step's answer, which the outer loop has yet to check against every feature.

    The first `solved` rows are optimal on the working set. The next is where the step gave up.
    """

    coef: jax.Array  # (K, G, k), on the working set
    eta: jax.Array  # (K, G, n)
    solved: jax.Array
    n_steps: jax.Array  # (K,)
    # (K, G). Unless this is 0, a point stands even if it misses its certificate, with this status.
    failure: jax.Array

    @classmethod
    def empty(cls, block: Block, size: int | None = None) -> "Proposal":
        """A proposal with nothing solved, for so many coordinates; by default the block's."""
        count, (members, own_size) = len(block.lambdas), block.start.coef.shape
        coef = jnp.zeros((count, members, size or own_size), block.start.coef.dtype)
        eta = jnp.zeros((count, *block.start.eta.shape), coef.dtype)
        failure = jnp.zeros((count, members), jnp.int32)
        return cls(coef, eta, jnp.int32(0), failure[:, 0], failure)

    def extend(
        self,
        point: Point,
        solved: jax.Array,
        n_steps: jax.Array,
        is_running: jax.Array | None = None,
    ) -> "Proposal":
        """Put `point` in the first unsolved row, which has now taken `n_steps`.

        A loop that runs `in_lockstep` says whether this member `is_running`.
        """
        fields, row = (self.coef, self.eta, self.n_steps), self.solved
        old = [lax.dynamic_index_in_dim(field, row, keepdims=False) for field in fields]
        new = [point.coef, point.eta, n_steps, row + solved.astype(jnp.int32)]
        *values, n_solved = new if is_running is None else unless_idle(is_running, new, [*old, row])
        put = functools.partial(lax.dynamic_update_index_in_dim, index=row, axis=0)
        coef, eta, n_steps = map(put, fields, values)
        return Proposal(coef, eta, n_solved, n_steps, self.failure)


@dataclasses.dataclass(frozen=True)
class Step(abc.ABC):
    """An inner step at one capacity. Shapes are static, so each capacity is code of its own."""

    size: int  # of its working set
    # The most coordinates with which it takes a block: non-zero ones, and with those about to be.
    max_support: int
    max_entering: int
    # Once it has spent so many steps on a lambda in vain, its kind gives way to the later ones.
    patience: int = dataclasses.field(default=ANY, kw_only=True)

    is_trial: ClassVar[bool] = False  # it gives way as soon as it leaves a block unfinished
    needs_order: ClassVar[bool] = False  # of its working set, by falling score

    @abc.abstractmethod
    def __str__(self) -> str:
        """Its name, and the features that it has room for."""

    @abc.abstractmethod
    def solve(self, problem: Problem, block: Block, score: jax.Array) -> Proposal:
        """Solve the block, as if the problem had no other coordinates."""

    def takes_all(self, size: int) -> bool:
        """Whether it solves a problem of so many coordinates as it is, without a working set."""
        return self.size >= size and not self.needs_order

    def constant(self, problem: Problem, start: Point) -> jax.Array | None:
        """Work that serves all its blocks. The compiler does not hoist any out of a branch."""
        return None

    def propose(
        self, problem: Problem, block: Block, score: jax.Array, ranking: jax.Array
    ) -> Proposal:
        """`solve` on the first coordinates in `ranking`."""
        # Depending on the request stops XLA from hoisting the set-up out of a branch.
        index = jnp.where(block.n_wanted > 0, ranking[: self.size], 0)
        few = block._replace(start=block.start.restrict(index), before=block.before.restrict(index))
        return self.solve(problem.restrict(index), few, score[index])


def reach(before: jax.Array, last: jax.Array, lam: jax.Array, most: float = 2) -> jax.Array:
    """How far `lam` lies beyond the lambda `last`, in units of the step from `before`."""
    return jnp.minimum(divide_or_zero(last - lam, before - last), most)
