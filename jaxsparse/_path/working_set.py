"""The coordinates that a round's proposal is about, and its check against all the others."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._numerics.ranking import best_of
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.rounding import rounding_error
from jaxsparse._path.steps.step import Block, Proposal, Step


class WorkingSet(NamedTuple):
    """One ranking for all of a program's steps. Each takes as much of it as it has room for.

    A proposal then holds only the ranked coordinates, unless some step takes them all.
    """

    score: jax.Array  # (P,)
    ranking: jax.Array
    is_compact: bool

    @classmethod
    def of(cls, steps: Sequence[Step], score: jax.Array, is_separable: bool) -> "WorkingSet":
        """From the screening scores. Only a separable penalty can be checked in two parts."""
        sizes = [min(step.size, len(score)) for step in steps if not step.takes_all(len(score))]
        ranking = best_of(score, max(sizes)) if sizes else jnp.zeros(0, jnp.int32)
        is_compact = len(sizes) == len(steps) and 2 * max(sizes) < len(score)
        return cls(score, ranking, is_compact and is_separable)

    def nothing(self, block: Block) -> Proposal:
        """A proposal with nothing solved."""
        return Proposal.empty(block, len(self.ranking if self.is_compact else self.score))

    def ask(self, step: Step, problem: Problem, block: Block) -> Proposal:
        """A step's proposal, in the form that all share."""
        if step.takes_all(len(self.score)):
            return step.solve(problem, block, self.score)
        answer = step.propose(problem, block, self.score, self.ranking)
        if not self.is_compact:
            return answer._replace(coef=self._spread(answer.coef))
        spare = len(self.ranking) - answer.coef.shape[-1]
        return answer._replace(coef=jnp.pad(answer.coef, ((0, 0), (0, 0), (0, spare))))

    def whole(self, points: Point) -> Point:
        """Proposed points, or one of them, with a coefficient for every coordinate."""
        return points._replace(coef=self._spread(points.coef)) if self.is_compact else points

    def violation(self, problem: Problem, points: Point) -> jax.Array:
        """Of each proposed point, over all coordinates, (K, G)."""
        if not self.is_compact:
            return jax.vmap(problem.violation)(points)
        ranked = points._replace(gradient=points.gradient[..., self.ranking])
        inside = jax.vmap(problem.restrict(self.ranking).violation)(ranked)
        is_ranked = jnp.zeros(len(self.score), bool).at[self.ranking].set(True)[None]
        X = dataclasses.replace(
            problem.X, inverse_scale=jnp.where(is_ranked, 0, problem.X.inverse_scale)
        )
        zeros = points._replace(coef=jnp.zeros_like(points.gradient))
        return jnp.maximum(inside, jax.vmap(problem._replace(X=X).violation)(zeros))

    def rounding_error(self, problem: Problem, points: Point) -> jax.Array:
        """Of each proposed point, (K, G)."""
        problem = problem.restrict(self.ranking) if self.is_compact else problem
        return jax.vmap(functools.partial(rounding_error, problem))(points)

    def _spread(self, coef: jax.Array) -> jax.Array:
        zeros = jnp.zeros((*coef.shape[:-1], len(self.score)), coef.dtype)
        return zeros.at[..., self.ranking[: coef.shape[-1]]].set(coef, unique_indices=True)
