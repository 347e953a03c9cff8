"""Logistic regression."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy

from jaxsparse._families.family import Family
from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.labels import Labels, encode_labels
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.tracing import is_traced


@jax.tree_util.register_dataclass
class TwoClasses(Outcome):
    """`y` is each row's share of the positive class."""

    metrics = ("deviance", "mce", "auc", "mse")
    test_scores = ("mce", "auc", "log_loss", "sensitivity", "specificity")
    is_binary = True
    separation = "separates the classes"

    @classmethod
    def encode(
        cls, y: Any, weight: Array, offset: Any, positive_class: Any, fit_intercept: bool
    ) -> Self:
        y, labels = encode_labels(y, len(weight), weight > 0, positive_class, weight.dtype)
        return cls.of(y, weight, offset, labels=labels)

    def essential_rows(self) -> Array:
        return (jnp if is_traced(self.y) else np).stack([self.y < 1, self.y > 0])

    def _is_positive(self) -> Array:
        return self.y > 0.5

    def split_strata(self) -> list[np.ndarray]:
        return [(self.weight > 0) & rows for rows in (self.y == 0, self.y > 0)]

    @staticmethod
    def describe(labels: Labels | None) -> str:
        return f", positive class {labels.classes[1]!r}" if labels else ""

    def _sides(self, y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(y > 0, y < 1)]


class Binomial(Family):
    """The logistic loss, for outcomes in [0, 1]."""

    link_name = "logit"
    effect_name = "odds ratio"
    outcome = TwoClasses
    limits = (0, 1)
    has_dispersion = False
    is_canonical = True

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

    def curvature(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        smaller = jax.nn.sigmoid(jnp.where(eta > 0, -eta, eta))
        return smaller * (1 - smaller)

    def third_derivative(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        return self.curvature(y, eta) * (1 - 2 * self.mean(eta))

    def remainder(self, y: jax.Array, eta: jax.Array, move: jax.Array) -> jax.Array:
        move = jnp.where(eta > 0, -move, move)
        eta = -jnp.abs(eta)
        exact = jax.nn.softplus(eta + move) - jax.nn.softplus(eta) - self.mean(eta) * move
        return jnp.where(jnp.abs(move) < 0.03, self.curvature(y, eta) * move**2 / 2, exact)

    def smoothing(self, outcome: Outcome, worth: np.ndarray) -> np.ndarray:
        y = outcome.y
        return y / (y @ worth + 2) - (1 - y) / ((1 - y) @ worth + 2)


BINOMIAL = Binomial()
