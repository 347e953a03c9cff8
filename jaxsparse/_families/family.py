"""What is particular to one likelihood, as functions of the linear predictor `eta`."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.spelling import setting, spelled
from jaxsparse._numerics.linalg import weighted_sum


@dataclasses.dataclass(frozen=True)
class Family(abc.ABC):
    """A loss that is convex in `eta`. Every method works element by element.

    The derivatives follow from `loss`. A family overrides them to keep more digits. One whose rows
    or classes share their terms names a `joint_loss`, which solvers read in their place.
    """

    name: ClassVar[str]
    link_name: ClassVar[str]
    outcome: ClassVar[type[Outcome]]
    limits: ClassVar[tuple[float, float]]  # of the mean
    max_move: ClassVar[float] = 1.0  # how far eta may move before the quadratic model misleads
    effect_name: ClassVar[str] = "slope"  # any other is a ratio: a coefficient's exponential
    is_quadratic: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True
    joins_rows: ClassVar[bool] = False  # a row's loss depends on other rows' predictors
    joint_loss: ClassVar[Any] = None  # a kind of `Loss`

    @property
    def n_members(self) -> int:
        """The members of a group that make up one fit: a row of coefficients each."""
        return 1

    def with_ties(self, ties: str) -> Self:
        """With the user's `ties`."""
        if ties != "efron":
            raise ValueError(f"{spelled('ties')} applies only to {setting('family', 'cox')}")
        return self

    def suited_to(self, outcome: Outcome) -> Self:
        """With whatever it takes from the data."""
        return self

    def observed(self, rows: Outcome) -> Any:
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

    def total_loss(self, y: Any, eta: jax.Array, weight: jax.Array) -> jax.Array:
        """Of the `observed` rows, which have these weights."""
        return weighted_sum(weight, self.loss(y, eta))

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

    def baseline(self, rows: Any, eta: jax.Array) -> Any:
        """What takes an intercept's place, if it has none: from (L, n) linear predictors."""
        raise NotImplementedError

    def smoothing(self, outcome: Outcome, worth: np.ndarray) -> np.ndarray:
        """The outcomes less Platt's (1999) targets, where each row is `worth` so many.

        Those are as if one more row of each kind went either way. They keep a few rows that are all
        called rightly from giving a recalibration an infinite slope.
        """
        return np.zeros(outcome.offset.shape)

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
