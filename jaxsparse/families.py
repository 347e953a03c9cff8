"""Likelihoods with canonical links, as functions of the linear predictor `eta`."""

import abc
import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, xlogy

# A held-out row can have any eta. Its weight of 0 must not meet an infinity.
_LARGEST_ETA = 40.0


@dataclasses.dataclass(frozen=True)
class Family(abc.ABC):
    """What a solver needs to know of a loss. Every method works element by element."""

    name: ClassVar[str]
    link_name: ClassVar[str]
    outcome: ClassVar[str]  # what y holds: "classes", "quantities" or "counts"
    limits: ClassVar[tuple[float, float]]  # of the mean
    max_move: ClassVar[float]  # how far eta may move before the quadratic model misleads

    @abc.abstractmethod
    def mean(self, eta: jax.Array) -> jax.Array:
        """The expected outcome."""

    @abc.abstractmethod
    def link(self, mean: jax.Array) -> jax.Array:
        """The inverse of `mean`."""

    @abc.abstractmethod
    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The negative log-likelihood; for "gaussian", less its normalising constant."""

    @abc.abstractmethod
    def deviance(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """Twice the loss in excess of a perfect fit's."""

    @abc.abstractmethod
    def curvature(self, eta: jax.Array) -> jax.Array:
        """The loss's second derivative."""

    @abc.abstractmethod
    def third_derivative(self, eta: jax.Array) -> jax.Array:
        """The slope of `curvature`."""

    @abc.abstractmethod
    def remainder(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        """The change in loss from `eta` to `eta + move`, less its first-order part.

        Line searches use it because, near an optimum, the difference of two losses is noise.
        """

    def slope(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The loss's first derivative."""
        return self.mean(eta) - y

    def allows(self, mean: jax.Array) -> jax.Array:
        """Whether this is a possible mean."""
        return (mean >= self.limits[0]) & (mean <= self.limits[1])

    def escape(self, y: jax.Array) -> jax.Array:
        """The direction in which a row's loss falls for ever; 0 if it has a finite minimum."""
        return (y == self.limits[1]).astype(y.dtype) - (y == self.limits[0]).astype(y.dtype)


class Gaussian(Family):
    """Half the squared error."""

    name = "gaussian"
    link_name = "identity"
    outcome = "quantities"
    limits = (-math.inf, math.inf)
    max_move = math.inf

    def mean(self, eta: jax.Array) -> jax.Array:
        return eta

    def link(self, mean: jax.Array) -> jax.Array:
        return mean

    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return (y - eta) ** 2 / 2

    def deviance(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return (y - eta) ** 2

    def curvature(self, eta: jax.Array) -> jax.Array:
        return jnp.ones_like(eta)

    def third_derivative(self, eta: jax.Array) -> jax.Array:
        return jnp.zeros_like(eta)

    def remainder(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        return move**2 / 2


class Binomial(Family):
    """The logistic loss, for outcomes in [0, 1]."""

    name = "binomial"
    link_name = "logit"
    outcome = "classes"
    limits = (0, 1)
    max_move = 1.0

    def mean(self, eta: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(eta)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean) - jnp.log1p(-mean)

    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        smaller = jnp.log1p(jnp.exp(jnp.where(eta > 0, -eta, eta)))
        return smaller + jnp.where(eta > 0, 1 - y, -y) * eta

    def deviance(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        # Keeping 0 and 1 out of the logarithms keeps the derivative in y finite.
        inside = (y > 0) & (y < 1)
        share = jnp.where(inside, y, 0.5)
        entropy = jnp.where(inside, -xlogy(share, share) - xlogy(1 - share, 1 - share), 0)
        return 2 * (self.loss(y, eta) - entropy)

    def slope(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        # Working from the smaller probability keeps the digits of well-fitted rows.
        smaller = jax.nn.sigmoid(jnp.where(eta > 0, -eta, eta))
        return jnp.where(eta > 0, (1 - y) - smaller, smaller - y)

    def curvature(self, eta: jax.Array) -> jax.Array:
        smaller = jax.nn.sigmoid(jnp.where(eta > 0, -eta, eta))
        return smaller * (1 - smaller)

    def third_derivative(self, eta: jax.Array) -> jax.Array:
        return self.curvature(eta) * (1 - 2 * self.mean(eta))

    def remainder(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        move = jnp.where(eta > 0, -move, move)
        eta = -jnp.abs(eta)
        exact = jax.nn.softplus(eta + move) - jax.nn.softplus(eta) - self.mean(eta) * move
        return jnp.where(jnp.abs(move) < 0.03, self.curvature(eta) * move**2 / 2, exact)


class Poisson(Family):
    """Counts, or any outcome that is at least 0, with a logarithmic link."""

    name = "poisson"
    link_name = "log"
    outcome = "counts"
    limits = (0, math.inf)
    max_move = 1.0

    def mean(self, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean)

    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return self.curvature(eta) - y * eta + gammaln(y + 1)

    def deviance(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        # Working from the ratio of mean to count keeps the digits of large counts.
        excess = jnp.minimum(eta, _LARGEST_ETA) - jnp.log(jnp.where(y > 0, y, 1))
        return 2 * jnp.where(y > 0, y * (jnp.expm1(excess) - excess), self.curvature(eta))

    def slope(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return self.curvature(eta) - y

    def curvature(self, eta: jax.Array) -> jax.Array:
        return jnp.exp(jnp.minimum(eta, _LARGEST_ETA))

    def third_derivative(self, eta: jax.Array) -> jax.Array:
        return self.curvature(eta)

    def remainder(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        exact = jnp.expm1(jnp.minimum(move, _LARGEST_ETA)) - move
        return self.curvature(eta) * jnp.where(jnp.abs(move) < 0.03, move**2 / 2, exact)


BINOMIAL, GAUSSIAN, POISSON = Binomial(), Gaussian(), Poisson()
FAMILIES: dict[str, Family] = {family.name: family for family in (BINOMIAL, GAUSSIAN, POISSON)}
