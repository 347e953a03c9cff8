"""Likelihoods with canonical links, as functions of the linear predictor `eta`."""

import abc
import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy


@dataclasses.dataclass(frozen=True)
class Family(abc.ABC):
    """What a solver needs to know of a loss. Every method works element by element."""

    name: ClassVar[str]
    link_name: ClassVar[str]
    max_move: ClassVar[float]  # how far eta may move before the quadratic model misleads

    @abc.abstractmethod
    def mean(self, eta: jax.Array) -> jax.Array:
        """The expected outcome."""

    @abc.abstractmethod
    def link(self, mean: jax.Array) -> jax.Array:
        """The inverse of `mean`."""

    @abc.abstractmethod
    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The negative log-likelihood."""

    @abc.abstractmethod
    def deviance(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """Twice the loss in excess of a perfect fit's."""

    @abc.abstractmethod
    def curvature(self, eta: jax.Array) -> jax.Array:
        """The loss's second derivative."""

    @abc.abstractmethod
    def remainder(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        """The change in loss from `eta` to `eta + move`, less its first-order part.

        Line searches use it because, near an optimum, the difference of two losses is noise.
        """

    def slope(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The loss's first derivative."""
        return self.mean(eta) - y


class Gaussian(Family):
    """Half the squared error."""

    name = "gaussian"
    link_name = "identity"
    max_move = float("inf")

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

    def remainder(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        return move**2 / 2


class Binomial(Family):
    """The logistic loss, for outcomes in [0, 1]."""

    name = "binomial"
    link_name = "logit"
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

    def remainder(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        move = jnp.where(eta > 0, -move, move)
        eta = -jnp.abs(eta)
        exact = jax.nn.softplus(eta + move) - jax.nn.softplus(eta) - self.mean(eta) * move
        return jnp.where(jnp.abs(move) < 0.03, self.curvature(eta) * move**2 / 2, exact)


BINOMIAL = Binomial()
GAUSSIAN = Gaussian()
FAMILIES: dict[str, Family] = {family.name: family for family in (BINOMIAL, GAUSSIAN)}
