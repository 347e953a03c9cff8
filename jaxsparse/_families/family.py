"""What is particular to one likelihood, as functions of the linear predictor `eta`."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxsparse._inputs.data import Data
from jaxsparse._numerics.linalg import weighted_sum


@dataclasses.dataclass(frozen=True)
class Family(abc.ABC):
    """A loss that is convex in `eta`. Every method works element by element.

    The derivatives follow from `loss`. A family overrides them to keep more digits. One whose rows
    or classes share their terms names a `joint_loss`, which solvers read in their place.
    """

    name: ClassVar[str]
    link_name: ClassVar[str]
    outcome: ClassVar[str]  # "classes" (two), "categories", "quantities", "counts" or "events"
    limits: ClassVar[tuple[float, float]]  # of the mean
    max_move: ClassVar[float] = 1.0  # how far eta may move before the quadratic model misleads
    has_intercept: ClassVar[bool] = True
    joint_loss: ClassVar[Any] = None  # a kind of `Loss`

    @property
    def n_members(self) -> int:
        """The members of a group that make up one fit: a row of coefficients each."""
        return 1

    def observed(self, rows: Data) -> Any:
        """What scores take as `y`."""
        return rows.y

    def identified(self, intercept: Any) -> Any:
        """The intercept that is reported, where the loss leaves a part of it free."""
        return intercept

    @abc.abstractmethod
    def mean(self, eta: jax.Array) -> jax.Array:
        """The expected outcome."""

    @abc.abstractmethod
    def link(self, mean: jax.Array) -> jax.Array:
        """The inverse of `mean`."""

    @abc.abstractmethod
    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The negative log-likelihood; for "gaussian", less its normalising constant."""

    def deviance(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """Twice the loss in excess of a perfect fit's."""
        return 2 * (self.loss(y, eta) - self.loss(y, self.link(y)))

    def mean_deviance(self, y: Any, eta: jax.Array, weight: jax.Array) -> jax.Array:
        """The score of the rows with weight."""
        return weighted_sum(weight, self.deviance(y, eta)) / jnp.sum(weight)

    def squared_error(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """Of the expected outcome."""
        return (y - self.mean(eta)) ** 2

    def misclassified(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """For classes: 1 where the more probable one is wrong."""
        return jnp.where(eta > 0, 1 - y, y)

    def slope(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The loss's first derivative."""
        return _derivative(self.loss, y, eta)

    def curvature(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The loss's second derivative."""
        return _derivative(self.slope, y, eta)

    def third_derivative(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The slope of `curvature`."""
        return _derivative(self.curvature, y, eta)

    def remainder(self, y: jax.Array, eta: jax.Array, move: jax.Array) -> jax.Array:
        """The change in loss from `eta` to `eta + move`, less its first-order part.

        Line searches use it because, near an optimum, the difference of two losses is noise.
        """
        exact = self.loss(y, eta + move) - self.loss(y, eta) - self.slope(y, eta) * move
        return jnp.where(jnp.abs(move) < 0.03, self.curvature(y, eta) * move**2 / 2, exact)

    @property
    def may_separate(self) -> bool:
        """Whether an outcome can lie at a limit of the mean, which no finite `eta` reaches."""
        return any(map(math.isfinite, self.limits))

    def allows(self, mean: jax.Array) -> jax.Array:
        """Whether this is a possible mean."""
        return (mean >= self.limits[0]) & (mean <= self.limits[1])

    def escape(self, y: jax.Array) -> jax.Array:
        """The direction in which a row's loss falls for ever; 0 if it has a finite minimum."""
        return (y == self.limits[1]).astype(y.dtype) - (y == self.limits[0]).astype(y.dtype)


def _derivative(function: Callable[..., jax.Array], y: jax.Array, eta: jax.Array) -> jax.Array:
    return jax.jvp(functools.partial(function, y), (eta,), (jnp.ones_like(eta),))[1]
