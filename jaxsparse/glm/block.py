"""What passes between the path's outer loop and an inner step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse.glm.problem import Point


class Block(NamedTuple):
    """A request to solve the next few lambdas of the path."""

    lambdas: jax.Array  # (K,), decreasing
    n_wanted: jax.Array
    max_steps: jax.Array  # at any one lambda
    start: Point
    before: Point  # the point before `start`, from which to extrapolate


class Proposal(NamedTuple):
    """An inner step's answer, which the outer loop has yet to check against every feature.

    The first `solved` rows are optimal on the working set. The next is where the step gave up.
    """

    coef: jax.Array  # (K, G, P)
    eta: jax.Array  # (K, G, n)
    solved: jax.Array
    steps: jax.Array  # in all

    @classmethod
    def empty(cls, block: Block) -> "Proposal":
        """A proposal with nothing solved."""
        coef, eta = (
            jnp.zeros((len(block.lambdas), *field.shape), field.dtype)
            for field in (block.start.coef, block.start.eta)
        )
        return cls(coef, eta, jnp.int32(0), jnp.int32(0))

    def extend(self, point: Point, solved: jax.Array, steps: jax.Array | int) -> "Proposal":
        """Put `point` in the first unsolved row."""
        return Proposal(
            jax.lax.dynamic_update_index_in_dim(self.coef, point.coef, self.solved, 0),
            jax.lax.dynamic_update_index_in_dim(self.eta, point.eta, self.solved, 0),
            self.solved + solved.astype(jnp.int32),
            self.steps + steps,
        )
