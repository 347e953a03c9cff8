"""What is kept of a path's points. All the folds' coefficients would not fit."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._path.problem import Point, Problem


class Kept(NamedTuple):
    """Of one point. What is not asked for is None."""

    coef: Any  # (Keep.n_models, P), with an axis for any classes between
    deviance: Any  # (Keep.n_models,), on the training rows
    score: Any  # (fits,), on the held-out rows
    predictor: Any = None  # (fits, min(n, P)), likewise: see `for_predictions`


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Keep:
    """The models of a group's first fits, and every fit's held-out score."""

    n_models: int = dataclasses.field(metadata={"static": True})
    held_out: jax.Array | None = None  # (fits, n) weights
    # Of (family, y, eta, weight), for one member.
    score: Any = dataclasses.field(default=None, metadata={"static": True})
    predicts: bool = dataclasses.field(default=False, metadata={"static": True})
    y: Any = None  # as the family's scores take it
    each_has_y: bool = dataclasses.field(default=False, metadata={"static": True})  # of the fits

    def of(self, problem: Problem, point: Point) -> Kept:
        """What is kept of one point."""
        loss, count = problem.loss, self.n_models * problem.n_classes
        kept = Kept(None, None, None)
        if count:
            trained = loss.map(lambda field: field[:count])
            deviance = problem.total(trained.deviance(point.eta[:count]))[:: problem.n_classes]
            kept = Kept(problem.by_fit(point.coef[:count]), deviance, None)
        if self.score is None:
            return kept
        score = jax.vmap(
            functools.partial(self.score, loss.family), (0 if self.each_has_y else None, 0, 0)
        )
        predictor = for_predictions(problem, point.coef, point.eta) if self.predicts else None
        return kept._replace(
            score=score(self.y, for_scores(problem, point.eta), self.held_out), predictor=predictor
        )


def for_scores(problem: Problem, eta: jax.Array) -> jax.Array:
    """Each fit's linear predictor, with any classes last."""
    return jnp.moveaxis(problem.by_fit(eta), 1, -1)


def for_predictions(problem: Problem, coef: jax.Array, eta: jax.Array) -> jax.Array:
    """The less of two things that give a model's predictions: those, or its coefficients.

    Predictions are without the offset, and coefficients are for the uncentred columns.
    """
    size, n = problem.X.shape
    less = eta - jnp.atleast_2d(problem.loss.offset) if n <= size else problem.X.uncentred(coef)
    return problem.by_fit(less)


class End(NamedTuple):
    """What is left for a lambda below a path's last to fit."""

    gain: jax.Array  # the most that one more step in one coefficient takes off the total deviance
    dispersion: jax.Array  # about what a column of noise would take off
    is_resolved: jax.Array  # whether the certificate can tell that step from none

    @classmethod
    def of(cls, problem: Problem, last: Point) -> "End":
        """For each member."""
        penalty, loss = problem.penalty, problem.loss
        may_move = jnp.where(
            last.gradient > 0, last.coef > penalty.lower, last.coef < penalty.upper
        )
        pull = jnp.where(may_move, jnp.abs(last.gradient) * problem.X.inverse_scale, 0)
        pull = problem.worst(jnp.max(pull, axis=1))
        n = jnp.sum(loss.weight > 0, axis=1).astype(pull.dtype)
        gain = n * divide_or_zero(pull**2, jnp.sum(loss.curvature(last.eta), axis=1))
        has_units = loss.family.outcome.has_units
        dispersion = problem.worst(loss.deviance(last.eta)) if has_units else jnp.ones_like(gain)
        return cls(gain, dispersion, pull > 2 * problem.certificate.threshold(last.lam))


class Path(NamedTuple):
    """A group's certified points. Every array starts with the axes (lambdas, fits)."""

    kept: Kept
    kkt: jax.Array
    status: jax.Array
    n_steps: jax.Array
    end: Any = None  # an `End`, the same at every lambda

    def split(self, keeps_folds: bool) -> tuple["Path", Kept]:
        """What a batch needs of every group, and what only of the first."""
        scores = self.kept._replace(coef=self.kept.coef if keeps_folds else None, deviance=None)
        return self._replace(kept=scores), self.kept._replace(score=None, predictor=None)


def n_distinct(lambdas: jax.Array) -> jax.Array:
    """Shapes are static, so decreasing lambdas that end early repeat their last."""
    return 1 + jnp.sum(lambdas > lambdas[-1], dtype=jnp.int32)


def places(lambdas: jax.Array) -> jax.Array:
    """For each of those lambdas, the point that is solved for it."""
    return jnp.minimum(np.arange(len(lambdas), dtype=np.int32), n_distinct(lambdas) - 1)


def is_distinct(lambdas: jax.Array) -> jax.Array:
    """Which of them are no repeats."""
    return n_distinct(lambdas) > np.arange(len(lambdas), dtype=np.int32)


def repeat_the_end(path: Path, lambdas: jax.Array) -> Path:
    """With its last point again, at no cost in steps, wherever the last lambda is repeated."""
    own = places(lambdas)
    path = jax.tree.map(lambda leaf: leaf[own], path)
    return path._replace(n_steps=jnp.where(is_distinct(lambdas)[:, None], path.n_steps, 0))
