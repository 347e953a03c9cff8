"""The penalised objective, for a group of members that differ in their row weights or outcomes.

A plain fit is a group of one; the folds of a cross-validation may be a larger one.
A multinomial fit takes a member for each class, and its verdicts hold for each of them.
Shapes: G members, n rows, P coordinates, of which the first is the intercept.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._design.centred import Centred
from jaxsparse._families.loss import Loss
from jaxsparse._numerics.linalg import weighted_sum
from jaxsparse._numerics.sums import over_classes
from jaxsparse._path.certificate import Certificate
from jaxsparse._penalties.penalty import Penalty


class Point(NamedTuple):
    """The group's coefficients at one lambda, with what follows from them."""

    lam: jax.Array  # ()
    coef: jax.Array  # (G, P)
    eta: jax.Array  # (G, n)
    gradient: jax.Array  # (G, P)

    def restrict(self, index: jax.Array) -> "Point":
        """The point on a working set that holds its whole support."""
        return self._replace(coef=self.coef[:, index], gradient=self.gradient[:, index])

    def member(self, number: jax.Array) -> "Point":
        """As in `Problem`."""
        return Point(self.lam, *(field[number][None] for field in self[1:]))


class Problem(NamedTuple):
    """All that a solver knows."""

    X: Centred
    loss: Loss  # each member's weights sum to 1
    penalty: Penalty
    certificate: Certificate

    @property
    def n_classes(self) -> int:
        """The members in each fit."""
        return self.loss.family.n_members

    def total(self, values: jax.Array) -> jax.Array:
        """For each member, the sum over those of its fit."""
        return over_classes(jnp.sum, values, self.n_classes)

    def worst(self, values: jax.Array) -> jax.Array:
        """Likewise, the maximum."""
        return over_classes(jnp.max, values, self.n_classes)

    def inner(self, left: jax.Array, right: jax.Array) -> jax.Array:
        """Each fit's inner product, (G,)."""
        return self.total(weighted_sum(left, right))

    def settled(self, coef: jax.Array) -> jax.Array:
        """As in `Penalty`."""
        return (
            self.penalty.settled(coef, self.n_classes) if self.loss.family.has_free_shift else coef
        )

    def n_selected(self, coef: jax.Array) -> jax.Array:
        """The features in each member's fit, (G,)."""
        return jnp.sum(self.worst(coef[:, 1:] != 0), axis=1, dtype=jnp.int32)

    @property
    def n_fits(self) -> int:
        """In the group."""
        return len(self.loss.weight) // self.n_classes

    def by_member(self, values: jax.Array) -> jax.Array:
        """From one value for each fit."""
        return values.repeat(self.n_classes, axis=0)

    def by_fit(self, values: jax.Array) -> jax.Array:
        """With an axis for the fits, and then one for their classes if they have any."""
        count = self.n_classes
        return values if count == 1 else values.reshape(-1, count, *values.shape[1:])

    def predictor(self, coef: jax.Array) -> jax.Array:
        """The linear predictor, (G, n), from the very intercept that would be reported."""
        return self.X.design.times(self.X.uncentred(coef)) + jnp.atleast_2d(self.loss.offset)

    def gradient(self, eta: jax.Array) -> jax.Array:
        """The loss's gradient in the coefficients, (G, P). A block's axis may come first."""
        return self.X.correlate(self.loss.gradient(eta))

    def point(self, lam: jax.Array, coef: jax.Array) -> Point:
        """Coefficients, with what follows from them."""
        eta = self.predictor(coef)
        return Point(lam, coef, eta, self.gradient(eta))

    def objective(self, point: Point, lam: jax.Array) -> jax.Array:
        """Each member's objective, less the loss of a perfect fit, (G,)."""
        return self.total(self.loss.deviance(point.eta) / 2 + self.penalty.value(point.coef, lam))

    def violations(self, coef: jax.Array, gradient: jax.Array, lam: jax.Array) -> jax.Array:
        """Each coordinate's departure from optimality, per standardised column, (G, P)."""
        steepest = self.penalty.tangent(coef, lam).steepest(coef, gradient, lam)
        size = self.penalty.size(steepest * self.X.inverse_scale)
        # Ending on a `where` makes the maximum that follows ten times faster on XLA's CPU.
        return jnp.where(self.X.inverse_scale == 0, 0, size)

    def violation(self, point: Point) -> jax.Array:
        """Each member's largest violation, (G,)."""
        return self.worst(jnp.max(self.violations(point.coef, point.gradient, point.lam), axis=-1))

    def expecting(self, error: jax.Array) -> "Problem":
        """The problem whose solvers leave room for so much rounding error."""
        return self._replace(certificate=self.certificate._replace(expected_error=error))

    def pull(self, start: Point) -> jax.Array:
        """`Penalty.pull`, less what the certificate cannot tell from 0, which is rounding."""
        pull = self.penalty.pull(start.gradient)
        rounding = self.certificate.threshold(jnp.zeros_like(start.lam))
        return jnp.where(pull * self.X.inverse_scale > rounding[:, None], pull, 0)

    def lambda_max(self, start: Point) -> jax.Array:
        """Each member's smallest lambda at which `start` is optimal, (G,); 1 if that is 0."""
        largest = self.worst(self.penalty.lambda_max(self.pull(start)))
        return jnp.where(largest > 0, largest, 1)

    def tangent(self, coef: jax.Array, lam: jax.Array) -> "Problem":
        """The convex problem that touches this one at `coef`: itself, if it is convex."""
        return self._replace(penalty=self.penalty.tangent(coef, lam))

    def unpenalised_on(self, support: jax.Array) -> "Problem":
        """The problem with no penalty, on the intercept and a (G, P) mask of other coordinates."""
        none = jnp.zeros_like(self.penalty.l1)
        penalty = self.penalty.with_weights(none, none).hold(~support.at[:, 0].set(True))
        return self._replace(penalty=penalty)

    def in_units_of(self, top: jax.Array) -> "Problem":
        """The problem in which a lambda of 1 is each member's `top`, so they can share a grid."""
        certificate = self.certificate._replace(lam_scale=self.certificate.lam_scale * top)
        return self._replace(penalty=self.penalty.times(top[:, None]), certificate=certificate)

    def restrict(self, index: jax.Array) -> "Problem":
        """The problem on a working set of coordinates."""
        certificate = self.certificate._replace(size=self.certificate.size[:, index])
        return Problem(self.X.restrict(index), self.loss, self.penalty.restrict(index), certificate)

    def member(self, number: jax.Array) -> "Problem":
        """One member, as a group of one. The classes of a fit cannot be parted so."""
        assert self.n_classes == 1
        # A slice clamps, so a row that all members share is each one's.
        return self._map_members(lambda field: lax.dynamic_slice_in_dim(field, number, 1))

    def repeated(self, count: int) -> "Problem":
        """A group of so many copies of this one's only fit."""
        return self._map_members(lambda field: jnp.tile(field, (count, 1)[: field.ndim]))

    def _map_members(self, function: Callable[[jax.Array], jax.Array]) -> "Problem":
        def mapped(field: jax.Array) -> jax.Array:
            return function(field) if field.ndim else field

        X = Centred(self.X.design, mapped(self.X.mean), mapped(self.X.inverse_scale))
        certificate = jax.tree.map(mapped, self.certificate)
        return Problem(X, self.loss.map(mapped), self.penalty.map(mapped), certificate)

    def for_each(self, lambdas: jax.Array) -> "Problem":
        """This one's only fit, for coefficients with a row for each lambda and class."""
        return self if self.n_classes == 1 else self.repeated(len(lambdas))
