"""The loss of a group of fits, over all rows at once."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._families.curvature import Curvature
from jaxsparse._families.family import Family
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._numerics.derivatives import when_differentiated
from jaxsparse._numerics.linalg import divide_or_zero, dot, weighted_sum
from jaxsparse._numerics.shards import on_own_shard


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Loss:
    """A weighted sum over rows. `eta` has the shape of `weight`, and more axes may come first."""

    y: jax.Array  # (n,), or (G, n) where each member has its own
    offset: jax.Array  # (n,)
    weight: jax.Array  # (G, n), or (n,) for a single fit
    family: Family = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, rows: Outcome, weight: jax.Array, family: Family) -> "Loss":
        """For each row of `weight`."""
        return cls(rows.y, rows.offset, weight, family)

    def value(self, eta: jax.Array) -> jax.Array:
        """The negative log-likelihood."""
        return self._total(self.family.loss, eta)

    def deviance(self, eta: jax.Array) -> jax.Array:
        """Twice the value in excess of a perfect fit's."""
        return self._total(self.family.deviance, eta)

    def gradient(self, eta: jax.Array) -> jax.Array:
        """The value's gradient in `eta`."""
        return self._weighted(self.family.slope, eta)

    def curvature(self, eta: jax.Array) -> jax.Array:
        """The diagonal of its Hessian, or for a joint loss about that: the Newton weights."""
        return self._weighted(self.family.curvature, eta)

    def hessian(self, eta: jax.Array) -> Curvature:
        """The whole of it."""
        return Curvature(self.curvature(eta))

    def third_derivative(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        """For each move, the gradient in `eta` of the second derivative along it."""
        third = self._weighted(self.family.third_derivative, eta)
        return move**2 * jnp.broadcast_to(third, move.shape)

    def remainder(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        """The change in value from `eta` to `eta + move`, less its first-order part."""
        return self._total(functools.partial(self.family.remainder, move=move), eta)

    def most_gain(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        """For a single fit: the most deviance that the columns of each Newton `move` can remove.

        The move predicts means whose residuals are orthogonal to those columns. By duality, their
        deviance from the present fit is the bound. It is infinite if no such means are possible,
        or if the link is not canonical.
        """
        if not self.family.is_canonical:
            return jnp.full(move.shape[:-1], jnp.inf, move.dtype)
        y, weight, eta = (jnp.broadcast_to(own, move.shape) for own in (self.y, self.weight, eta))
        means = self.family.mean(eta) + self.family.curvature(y, eta) * move
        possible = jnp.all(self.family.allows(means) | (weight == 0), axis=-1)
        deviance = jnp.where(weight > 0, self.family.deviance(means, eta), 0)
        return jnp.where(possible, weighted_sum(weight, deviance), jnp.inf)

    def residuals(self, eta: jax.Array) -> jax.Array:
        """`gradient`, without the weights."""
        return self.family.slope(jnp.broadcast_to(self.y, eta.shape), eta)

    def longest_step(self, move: jax.Array) -> jax.Array:
        """The multiple of `move` beyond which a quadratic model misleads."""
        return self.family.max_move / jnp.max(jnp.where(self.weight > 0, jnp.abs(move), 0))

    def null_intercept(self) -> jax.Array:
        """Each member's intercept when no feature is in the model, (G,). Weights must sum to 1."""
        return when_differentiated(_find_intercept, _follow_intercept)(self)

    def probes(self, eta: jax.Array) -> jax.Array | None:
        """(R, G, n) vectors to which only a column without any effect on the loss is orthogonal.

        None where that is just a constant column.
        """
        return None

    def escape(self) -> jax.Array:
        """The direction in which each row's loss falls for ever, (G, n); else 0."""
        return jnp.broadcast_to(self.family.escape(self.y), self.weight.shape)

    def map(self, function: Callable[[jax.Array], jax.Array]) -> "Loss":
        """Apply `function` to every (G, n) array, as to choose members."""
        return jax.tree.map(lambda field: function(field) if field.ndim == 2 else field, self)

    def _weighted(self, of_rows: Callable[..., jax.Array], eta: jax.Array) -> jax.Array:
        y, weight = (jnp.broadcast_to(field, eta.shape) for field in (self.y, self.weight))
        if not self.family.is_canonical:  # which may overflow on a row that it ignores
            eta = jnp.where(weight > 0, eta, 0)
        return weight * of_rows(y, eta)

    def _total(self, of_rows: Callable[..., jax.Array], eta: jax.Array) -> jax.Array:
        y, weight = (jnp.broadcast_to(field, eta.shape) for field in (self.y, self.weight))
        return weighted_sum(weight, of_rows(y, jnp.where(weight > 0, eta, 0)))


class JointLoss(Loss, abc.ABC):
    """A sum of log-sum-exps, each over several classes or rows."""

    @abc.abstractmethod
    def rivals(self, eta: jax.Array) -> jax.Array:
        """The most by which each predictor exceeds that of an observed outcome that it rivals."""

    def most_gain(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        """The probabilities stay positive if no two predictors move 1 apart, and their deviance is
        at most twice Pearson's."""
        counted = jnp.broadcast_to(self.weight > 0, move.shape)
        spread = sum(jnp.max(jnp.where(counted, own, -jnp.inf), axis=-1) for own in (move, -move))
        return jnp.where(spread <= 1, 2 * self.hessian(eta).along(move), jnp.inf)


def loss_of(rows: Outcome, weight: jax.Array, family: Family) -> Loss:
    """Of the kind that the family needs."""
    return (family.joint_loss or Loss).of(rows, weight, family)


def by_member(
    y: jax.Array, offset: jax.Array, weight: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """From (n, K) columns, and (fits, n) weights to (fits * K, n); or from (n,) to (K * n,)."""
    fields = jnp.broadcast_arrays(y.T[None], offset.T[None], weight.reshape(-1, 1, len(y)))
    shape = (-1, len(y)) if weight.ndim == 2 else -1
    y, offset, weight = (field.reshape(shape) for field in fields)
    return y, offset, weight


def _follow_intercept(loss: Loss) -> jax.Array:
    def slope(intercept: jax.Array) -> jax.Array:
        return jnp.sum(loss.gradient(intercept[:, None] + loss.offset[None]), axis=1)

    found = _find_intercept(lax.stop_gradient(loss))
    ones = jnp.ones_like(found)
    return lax.custom_root(
        slope, found, lambda _, root: root, lambda times, by: divide_or_zero(by, times(ones))
    )


class _Interval(NamedTuple):
    intercept: jax.Array
    change: jax.Array
    below: jax.Array
    above: jax.Array
    steps: jax.Array


@on_own_shard
def _find_intercept(loss: Loss) -> jax.Array:
    """Newton's method in one dimension, with bisection as its safeguard."""
    weight, offset, family = loss.weight, loss.offset, loss.family
    level = family.link((dot if loss.y.ndim == 1 else weighted_sum)(weight, loss.y))
    # It lies among the intercepts that suit single rows; under a canonical link, the mean outcome.
    suited = level[:, None] if family.is_canonical else jnp.atleast_2d(family.perfect(loss.y))
    below = jnp.min(jnp.where(weight > 0, suited - offset[None], jnp.inf), axis=1)
    above = jnp.max(jnp.where(weight > 0, suited - offset[None], -jnp.inf), axis=1)
    eps = jnp.finfo(level.dtype).eps

    def unfinished(state: _Interval) -> jax.Array:
        size = jnp.abs(below) + jnp.abs(above)
        if not family.is_canonical:  # an outlier may lie at any distance
            size = jnp.minimum(size, jnp.abs(state.intercept) + family.max_move)
        return jnp.any(state.change > 4 * eps * size) & (state.steps < 100)

    def step(state: _Interval) -> _Interval:
        intercept, _, below, above, steps = state
        eta = intercept[:, None] + offset[None]
        slope = jnp.sum(loss.gradient(eta), axis=1)
        newton = intercept - slope / jnp.sum(loss.curvature(eta), axis=1)
        below = jnp.where(slope < 0, intercept, below)
        above = jnp.where(slope > 0, intercept, above)
        moved = jnp.where((newton >= below) & (newton <= above), newton, (below + above) / 2)
        return _Interval(moved, jnp.abs(moved - intercept), below, above, steps + 1)

    start = _Interval(level - dot(weight, offset), above - below, below, above, jnp.int32(0))
    return lax.while_loop(unfinished, step, start).intercept
