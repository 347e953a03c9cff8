"""Logistic regression of K classes, with coefficients for each (Friedman et al., 2010).

To a solver, a fit is K adjacent members of a group. They share every product with X, and only
the softmax joins them. Everywhere else the classes are the last axis.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._families.curvature import Curvature, JointCurvature
from jaxsparse._families.family import Family
from jaxsparse._families.loss import JointLoss, by_member
from jaxsparse._inputs.alignment import in_class_order
from jaxsparse._inputs.checks import Array, listing
from jaxsparse._inputs.labels import Labels, encode_categories
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.tracing import array_module
from jaxsparse._numerics.derivatives import when_differentiated
from jaxsparse._numerics.linalg import weighted_sum
from jaxsparse._numerics.shards import on_own_shard

_MAX_SCALINGS = 1000


@jax.tree_util.register_dataclass
class Categories(Outcome):
    """`y` numbers K classes from 0."""

    metrics = ("deviance", "mce", "mse")
    test_scores = ("mce", "log_loss")
    separation = "separates a class from the rest"

    @classmethod
    def encode(
        cls, y: Any, weight: Array, offset: Any, positive_class: Any, fit_intercept: bool
    ) -> Self:
        y, labels = encode_categories(y, len(weight), weight > 0, weight.dtype)
        offset = in_class_order("offset", offset, labels.classes)
        return cls.of(y, weight, offset, labels.count, labels=labels)

    def essential_rows(self) -> Array:
        return self.y[None] == np.arange(self.offset.shape[1], dtype=self.y.dtype)[:, None]

    def fold_strata(self, holds: Callable[[Array], Array]) -> Array:
        """A group counts as the rarest class that it holds."""
        xp = array_module()
        held = xp.stack([holds(rows) for rows in self.essential_rows()])
        counts = xp.where(held, held.sum(axis=1, keepdims=True), len(self.y) + 1)
        return xp.argmin(counts, axis=0).astype(np.int32)

    def split_strata(self) -> list[np.ndarray]:
        return [(self.weight > 0) & rows for rows in self.essential_rows()]

    @staticmethod
    def describe(labels: Labels | None) -> str:
        return f", classes {listing(labels.classes, 6)}" if labels else ""

    def as_argument(self) -> Array:
        return self.indicators().T

    def indicators(self) -> Array:
        return self.essential_rows().astype(self.y.dtype)

    def _sides(self, y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(y == label, y != label) for label in np.unique(y)]


def _by_class(values: jax.Array, like: jax.Array, n_classes: int) -> jax.Array:
    """Values with the shape of the weights `like`, or more axes before, as (..., fits, K, n)."""
    n = like.shape[-1] // (n_classes if like.ndim == 1 else 1)
    return values.reshape(*values.shape[: values.ndim - like.ndim], -1, n_classes, n)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _SoftmaxCurvature(JointCurvature):
    """Half of `diagonal` is the Hessian's own."""

    weight: jax.Array
    probability: jax.Array
    n_classes: int = dataclasses.field(metadata={"static": True})

    @property
    def exact_diagonal(self) -> jax.Array:
        return self.diagonal / 2

    def times(self, move: jax.Array) -> jax.Array:
        return self._weighted(self._centred(move))

    def bend(self, move: jax.Array) -> jax.Array:
        """The gradient of `along` in the linear predictor."""
        return self.times(self._centred(move) ** 2)

    def _weighted(self, values: jax.Array) -> jax.Array:
        return jnp.broadcast_to(self.weight * self.probability, values.shape) * values

    def _centred(self, move: jax.Array) -> jax.Array:
        """Less each row's mean under its probabilities."""
        chance, own = (
            _by_class(jnp.broadcast_to(field, move.shape), self.weight, self.n_classes)
            for field in (self.probability, move)
        )
        return (own - jnp.sum(chance * own, axis=-2, keepdims=True)).reshape(move.shape)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SoftmaxLoss(JointLoss):
    """`y` marks each member's own class, and it and `offset` have the shape of `weight`.

    That is (fits * K, n), or (K * n,) for a single fit. A member's value is its share of its fit's.
    """

    @classmethod
    def of(cls, rows: Outcome, weight: jax.Array, family: Any) -> "SoftmaxLoss":
        marks = rows.y[:, None] == np.arange(family.n_classes, dtype=rows.y.dtype)[None]
        return cls(*by_member(marks.astype(weight.dtype), rows.offset, weight), family)

    def value(self, eta: jax.Array) -> jax.Array:
        own = jax.nn.log_softmax(self._split(self._where_counted(eta)), axis=-2)
        return -weighted_sum(
            jnp.broadcast_to(self.weight * self.y, eta.shape), own.reshape(eta.shape)
        )

    def deviance(self, eta: jax.Array) -> jax.Array:
        return 2 * self.value(eta)

    def gradient(self, eta: jax.Array) -> jax.Array:
        return jnp.broadcast_to(self.weight, eta.shape) * self.residuals(eta)

    def residuals(self, eta: jax.Array) -> jax.Array:
        # Working from the other classes' probabilities keeps the digits of well-fitted rows.
        is_own = self._split(jnp.broadcast_to(self.y > 0, eta.shape))
        others = jnp.where(is_own, 0, self._split(self._probability(eta)))
        return jnp.where(is_own, -jnp.sum(others, -2, keepdims=True), others).reshape(eta.shape)

    def curvature(self, eta: jax.Array) -> jax.Array:
        probability = self._probability(eta)
        return jnp.broadcast_to(self.weight, eta.shape) * probability * (1 - probability)

    def hessian(self, eta: jax.Array) -> Curvature:
        probability, count = self._probability(eta), self.family.n_members
        return _SoftmaxCurvature(2 * self.curvature(eta), self.weight, probability, count)

    def third_derivative(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        return self.hessian(eta).bend(move)  # type: ignore[attr-defined]

    def remainder(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        log_chance = jax.nn.log_softmax(self._split(self._where_counted(eta)), axis=-2)
        chance, move = jnp.exp(log_chance), self._split(move)
        move -= jnp.sum(chance * move, axis=-2, keepdims=True)
        each = jnp.where(
            jnp.max(jnp.abs(move), axis=-2, keepdims=True) < 0.03,
            jnp.sum(chance * move**2, axis=-2, keepdims=True) / 2,
            jax.nn.logsumexp(log_chance + move, axis=-2, keepdims=True),
        )
        return weighted_sum(
            self.weight * self.y, jnp.broadcast_to(each, move.shape).reshape(eta.shape)
        )

    def rivals(self, eta: jax.Array) -> jax.Array:
        own = jnp.sum(self._split(self.y * eta), axis=-2, keepdims=True)
        return (self._split(eta) - own).reshape(eta.shape)

    def null_intercept(self) -> jax.Array:
        return when_differentiated(_scale_to_shares, _follow_shares)(self)

    def shares(self, intercept: jax.Array) -> jax.Array:
        """(G,) each class's expected share of the weight, in the model with only an intercept."""
        return weighted_sum(self.weight, self._probability(intercept[:, None] + self.offset))

    def _probability(self, eta: jax.Array) -> jax.Array:
        return jax.nn.softmax(self._split(eta), axis=-2).reshape(eta.shape)

    def _where_counted(self, eta: jax.Array) -> jax.Array:
        return jnp.where(jnp.broadcast_to(self.weight, eta.shape) > 0, eta, 0)

    def _split(self, values: jax.Array) -> jax.Array:
        return _by_class(values, self.weight, self.family.n_members)


@on_own_shard
def _scale_to_shares(loss: SoftmaxLoss) -> jax.Array:
    """Iterative scaling. Without an offset, its first step is exact."""
    observed = weighted_sum(loss.weight, loss.y)
    resolution = 8 * jnp.finfo(observed.dtype).eps

    def scale(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        change = jnp.log(observed / loss.shares(state[0]))
        return state[0] + change, jnp.max(jnp.abs(change)), state[2] + 1

    def unfinished(state: tuple[jax.Array, ...]) -> jax.Array:
        return (state[1] > resolution * (1 + jnp.max(jnp.abs(state[0])))) & (
            state[2] < _MAX_SCALINGS
        )

    start: tuple = -weighted_sum(loss.weight, loss.offset), jnp.ones_like(observed[0]), jnp.int32(0)
    return lax.while_loop(unfinished, scale, start)[0]


def _follow_shares(loss: SoftmaxLoss) -> jax.Array:
    """For one fit. Holding the intercepts' sum makes the root unique."""
    found = _scale_to_shares(lax.stop_gradient(loss))

    def mismatch(intercept: jax.Array) -> jax.Array:
        return (
            loss.shares(intercept) - weighted_sum(loss.weight, loss.y) + jnp.sum(intercept - found)
        )

    def solve(times: Any, target: jax.Array) -> jax.Array:
        return jnp.linalg.solve(jax.jacfwd(times)(found), target)

    return lax.custom_root(mismatch, found, lambda _, root: root, solve)


@dataclasses.dataclass(frozen=True)
class Multinomial(Family):
    """`y` holds the classes' numbers, and `eta` has a last axis for the classes."""

    n_classes: int = 0

    link_name = "softmax"
    effect_name = "odds ratio"
    outcome = Categories
    limits = (0, 1)
    has_dispersion = False
    is_canonical = True
    has_free_shift = True
    joint_loss = SoftmaxLoss

    @property
    def n_members(self) -> int:
        return self.n_classes

    def suited_to(self, outcome: Outcome) -> Self:
        return dataclasses.replace(self, n_classes=outcome.offset.shape[1])

    def smoothing(self, outcome: Outcome, worth: np.ndarray) -> np.ndarray:
        own = outcome.indicators().T
        return (own - (1 - own) / (self.n_classes - 1)) / (own @ (worth @ own) + 2)[:, None]

    def mean(self, eta: jax.Array) -> jax.Array:
        return jax.nn.softmax(eta, axis=-1)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean)

    def identified(self, intercept: Any) -> Any:
        return intercept - intercept.mean(axis=-1, keepdims=True)

    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return -weighted_sum(_indicators(y, eta), jax.nn.log_softmax(eta, axis=-1))

    def deviance(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return 2 * self.loss(y, eta)

    def squared_error(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return jnp.sum((_indicators(y, eta) - self.mean(eta)) ** 2, axis=-1)

    def misclassified(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return (jnp.argmax(eta, axis=-1).astype(y.dtype) != y).astype(y.dtype)


def _indicators(y: jax.Array, eta: jax.Array) -> jax.Array:
    return (y[..., None] == lax.broadcasted_iota(y.dtype, eta.shape, y.ndim)).astype(eta.dtype)
