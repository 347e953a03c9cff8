"""What is kept of a path's points. All the folds' coefficients would not fit."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax

from jaxsparse._path.problem import Point, Problem


class Kept(NamedTuple):
    """Of one point. What is not asked for is None."""

    coef: Any  # (Keep.n_models, P)
    deviance: Any  # (Keep.n_models,), on the training rows
    score: Any  # (G,), on the held-out rows
    brief: Any = None  # (G, min(n, P)): see `in_brief`


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Keep:
    """The models of a group's first members, and every member's held-out score."""

    n_models: int = dataclasses.field(metadata={"static": True})
    held_out: jax.Array | None = None  # (G, n) weights
    # Of (family, y, eta, weight), for one member.
    score: Any = dataclasses.field(default=None, metadata={"static": True})
    predicts: bool = dataclasses.field(default=False, metadata={"static": True})

    def of(self, problem: Problem, point: Point) -> Kept:
        """What is kept of one point."""
        loss, count = problem.loss, self.n_models
        kept = Kept(None, None, None)
        if count:
            trained = loss.map(lambda field: field[:count])
            kept = Kept(point.coef[:count], trained.deviance(point.eta[:count]), None)
        if self.score is None:
            return kept
        score = jax.vmap(functools.partial(self.score, loss.family, loss.y))
        brief = in_brief(problem, point.coef, point.eta) if self.predicts else None
        return kept._replace(score=score(point.eta, self.held_out), brief=brief)


def in_brief(problem: Problem, coef: jax.Array, eta: jax.Array) -> jax.Array:
    """The less of two things that give a model's predictions: those, or its coefficients.

    Predictions are without the offset, and coefficients are for the uncentred columns.
    """
    size, n = problem.X.shape
    return eta - problem.loss.offset[None] if n <= size else problem.X.uncentred(coef)


class Path(NamedTuple):
    """A group's certified points. Every array starts with the axes (lambdas, members)."""

    kept: Kept
    kkt: jax.Array
    status: jax.Array
    n_steps: jax.Array
