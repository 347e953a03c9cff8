"""The penalised objective, for a group of members that differ only in their row weights.

A plain fit is a group of one; the folds of a cross-validation are a larger one. Coordinate 0
is the intercept, and the others multiply `Columns.values` less the member's own mean. So a
member's standardisation appears only in its penalties, and all members share every product.

Shapes: G members, n rows, P coordinates.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.columns import Columns, Moments, moments, typical_row
from jaxsparse._core.data import Data
from jaxsparse._core.linalg import correlate, divide_or_zero, dot, weighted_sum
from jaxsparse._core.status import Status
from jaxsparse.families import GAUSSIAN, Family
from jaxsparse.glm.concave import KNEES, Concavity
from jaxsparse.glm.options import Options

# The certificate's C: however small lambda is, a violation of C * eps * g0 is accepted.
ROUNDING_ALLOWANCE = 200


class Coordinates(NamedTuple):
    """What is known of each coordinate, (G, P). Equal bounds hold a coordinate at 0."""

    mean: jax.Array
    inverse_scale: jax.Array
    scale: jax.Array  # the penalty's `s`
    lasso: jax.Array  # `l1` at an l1_ratio of 1
    l1: jax.Array
    l2: jax.Array
    lower: jax.Array
    upper: jax.Array

    def steepest(self, coef: jax.Array, gradient: jax.Array, lam: jax.Array) -> jax.Array:
        """The objective's smallest subgradient within the bounds, which is 0 at the optimum."""
        smooth = gradient + lam * self.l2 * coef
        kink = lam * self.l1
        upwards = smooth + jnp.where(coef >= 0, kink, -kink)
        downwards = smooth + jnp.where(coef > 0, kink, -kink)
        return jnp.where(coef < self.upper, jnp.minimum(upwards, 0), 0) + jnp.where(
            coef > self.lower, jnp.maximum(downwards, 0), 0
        )

    def violations(self, coef: jax.Array, gradient: jax.Array, lam: jax.Array) -> jax.Array:
        """Each coordinate's departure from optimality, per standardised column."""
        size = jnp.abs(self.steepest(coef, gradient, lam)) * self.inverse_scale
        # Ending on a `where` makes the maximum that follows ten times faster on XLA's CPU.
        return jnp.where(self.inverse_scale == 0, 0, size)

    def proximal(self, target: jax.Array, stiffness: jax.Array, lam: jax.Array) -> jax.Array:
        """The minimiser of `stiffness / 2 * (coef - target)**2` plus the penalty."""
        pull = stiffness * target
        shrunk = pull - jnp.clip(pull, -lam * self.l1, lam * self.l1)
        return jnp.clip(shrunk / (stiffness + lam * self.l2), self.lower, self.upper)

    def is_free(self, coef: jax.Array) -> jax.Array:
        """Where the objective is smooth: inside the bounds, and off the penalty's kink."""
        return (coef > self.lower) & (coef < self.upper) & ((coef != 0) | (self.l1 == 0))

    def hold(self, held: jax.Array) -> "Coordinates":
        """The same coordinates, with some held at 0."""
        lower, upper = (jnp.where(held, 0, bound) for bound in (self.lower, self.upper))
        return self._replace(lower=lower, upper=upper)

    def clip(self, coef: jax.Array) -> jax.Array:
        """The nearest coefficients within the bounds."""
        return jnp.clip(coef, self.lower, self.upper)

    def in_lambdas(self, coef: jax.Array, lam: jax.Array) -> jax.Array:
        """Each standardised coefficient's size, over its own column's lambda."""
        return divide_or_zero(self.scale**2 * jnp.abs(coef), lam * self.l1)

    def smooth_interval(self, sign: jax.Array) -> tuple[jax.Array, jax.Array]:
        """How far a coefficient of this sign can move before it meets a kink or a bound."""
        kinked = self.l1 > 0
        return (
            jnp.where(kinked & (sign > 0), 0, self.lower),
            jnp.where(kinked & (sign < 0), 0, self.upper),
        )

    def first_order_change(
        self, coef: jax.Array, gradient: jax.Array, moved: jax.Array, lam: jax.Array
    ) -> jax.Array:
        """The objective's change from `coef` to `moved`, with the loss taken as linear. (G,)"""
        step = moved - coef
        penalty = self.l1 * (jnp.abs(moved) - jnp.abs(coef)) + self.l2 * step * (coef + moved) / 2
        return jnp.sum(jnp.where(step == 0, 0, gradient * step + lam * penalty), axis=-1)


class Certificate(NamedTuple):
    """What a member's largest violation is measured against, (G,)."""

    g0: jax.Array
    lam_scale: jax.Array  # 1, unless unstandardised columns put lambda in larger units
    tol: jax.Array
    # The status of every point where the problem itself is in doubt, as when its columns are not
    # `resolved`; else CONVERGED.
    doubt: jax.Array

    def threshold(self, lam: jax.Array) -> jax.Array:
        """The largest violation at which a point counts as converged."""
        rounding = ROUNDING_ALLOWANCE * jnp.finfo(self.g0.dtype).eps * self.g0
        relative_to_lam = 100 * self.tol * lam * self.lam_scale
        return jnp.minimum(self.tol * self.g0, jnp.maximum(relative_to_lam, rounding))

    def target(self, lam: jax.Array) -> jax.Array:
        """What solvers aim for: enough below the threshold for a recomputation to confirm it."""
        threshold = self.threshold(lam)
        return jnp.maximum(
            0.95 * threshold - 64 * jnp.finfo(lam.dtype).eps * self.g0, threshold / 2
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """A group's data, penalties and stopping rule."""

    columns: jax.Array  # (P, n)
    y: jax.Array  # (n,)
    offset: jax.Array  # (n,)
    weight: jax.Array  # (G, n); each row sums to 1
    coordinates: Coordinates
    certificate: Certificate
    concavity: Concavity | None
    family: Family = dataclasses.field(metadata={"static": True})

    def move(self, step: jax.Array) -> jax.Array:
        """The change in the linear predictor for a change in the coefficients."""
        centre = weighted_sum(self.coordinates.mean, step)[:, None]
        return dot(step, self.columns) - centre

    def predictor(self, coef: jax.Array) -> jax.Array:
        """The linear predictor, (G, n)."""
        return self.move(coef) + self.offset[None]

    def uncentred(self, coef: jax.Array) -> jax.Array:
        """The same model's coefficients for `columns` as they are, without their means taken."""
        return coef.at[:, 0].add(-weighted_sum(self.coordinates.mean, coef))

    def centred(self, coef: jax.Array) -> jax.Array:
        """The inverse of `uncentred`."""
        return coef.at[:, 0].add(weighted_sum(self.coordinates.mean, coef))

    def residual(self, eta: jax.Array) -> jax.Array:
        """The loss's gradient in the linear predictor."""
        return self.weight * self.family.slope(self.y[None], eta)

    def gradient(self, eta: jax.Array) -> jax.Array:
        """The loss's gradient in the coefficients, (G, P). A block's axis may come first."""
        residual = self.residual(eta) if eta.ndim == 2 else jax.vmap(self.residual)(eta)
        raw = correlate(residual.reshape(-1, len(self.y)), self.columns)
        raw = raw.reshape(*eta.shape[:-1], -1)
        # The intercept's column is all ones, so its product is the residuals' sum.
        return raw - raw[..., :1] * jnp.broadcast_to(self.coordinates.mean, raw.shape)

    def curvature(self, eta: jax.Array) -> jax.Array:
        """The Newton weights, (G, n)."""
        return self.weight * self.family.curvature(eta)

    def violation(self, coef: jax.Array, gradient: jax.Array, lam: jax.Array) -> jax.Array:
        """Each member's largest violation, (G,)."""
        return jnp.max(self.tangent(coef, lam).coordinates.violations(coef, gradient, lam), axis=-1)

    def point(self, lam: jax.Array, coef: jax.Array) -> "Point":
        """Coefficients, with what follows from them."""
        eta = self.predictor(coef)
        return Point(lam, coef, eta, self.gradient(eta))

    def deviance(self, eta: jax.Array) -> jax.Array:
        """Each member's mean deviance, (G,)."""
        counted = jnp.where(self.weight > 0, eta, 0)
        return weighted_sum(self.weight, self.family.deviance(self.y[None], counted))

    def tangent(self, coef: jax.Array, lam: jax.Array) -> "Problem":
        """The convex problem that touches this one at `coef`: itself, if it is convex."""
        if self.concavity is None:
            return self
        share = self.concavity.slope(self.coordinates.in_lambdas(coef, lam))
        coordinates = self.coordinates._replace(l1=self.coordinates.l1 * share)
        return dataclasses.replace(self, coordinates=coordinates, concavity=None)

    def unpenalised_on(self, support: jax.Array) -> "Problem":
        """The problem with no penalty, on the intercept and a (G, P) mask of other coordinates."""
        none = jnp.zeros_like(self.coordinates.l1)
        coordinates = self.coordinates.hold(~support.at[:, 0].set(True))._replace(l1=none, l2=none)
        return dataclasses.replace(self, coordinates=coordinates, concavity=None)

    def objective(self, point: "Point", lam: jax.Array) -> jax.Array:
        """Each member's objective, less the loss of a perfect fit, (G,)."""
        coordinates, size = self.coordinates, jnp.abs(point.coef)
        penalty = weighted_sum(size, coordinates.l1 + coordinates.l2 * size / 2)
        return self.deviance(point.eta) / 2 + lam * penalty

    def restrict(self, index: jax.Array) -> "Problem":
        """The problem on a working set of coordinates."""
        coordinates = jax.tree.map(lambda field: field[:, index], self.coordinates)
        return dataclasses.replace(self, columns=self.columns[index], coordinates=coordinates)


class Point(NamedTuple):
    """The group's coefficients at one lambda, with what follows from them."""

    lam: jax.Array  # ()
    coef: jax.Array  # (G, P)
    eta: jax.Array  # (G, n)
    gradient: jax.Array  # (G, P)

    def restrict(self, index: jax.Array) -> "Point":
        """The point on a working set that holds its whole support."""
        return self._replace(coef=self.coef[:, index], gradient=self.gradient[:, index])


def recentred_outcome(data: Data, options: Options) -> tuple[Data, jax.Array]:
    """The rows as the solver reads them, and what the intercept must get back.

    Least squares depends on the level of neither `y` nor the offset, which would only cost the
    residuals their digits.
    """
    rows, level = data.without_matrix(), jnp.zeros((), data.y.dtype)
    if options.family != GAUSSIAN:
        return rows, level
    if options.fit_intercept:
        level = typical_row(rows.y - rows.offset, rows.weight)
    y, offset = rows.y - rows.offset - level, jnp.zeros_like(rows.offset)
    return dataclasses.replace(rows, y=y, offset=offset), level


def pose(
    columns: Columns, y: jax.Array, offset: jax.Array, weights: jax.Array, options: Options
) -> tuple[Problem, Point]:
    """The problem for each row of `weights`, and its model with only intercept and offset."""
    weights = weights / jnp.sum(weights, axis=1, keepdims=True)
    found = moments(columns, weights)
    coordinates = _coordinates(columns, found, options)
    intercept = jnp.zeros_like(weights[:, 0])
    if options.fit_intercept:
        intercept = _null_intercept(options.family, y, offset, weights)
    coef = jnp.zeros_like(coordinates.mean).at[:, 0].set(intercept)
    eta = intercept[:, None] + offset[None]

    lam_scale = jnp.ones_like(intercept)
    if not options.standardize:
        spread = divide_or_zero(columns.unit[None], coordinates.inverse_scale[:, 1:])
        lam_scale /= jnp.maximum(jnp.max(spread, axis=1), 1)
    doubt = jnp.where(found.resolved, jnp.int32(Status.CONVERGED), jnp.int32(Status.STALLED))
    certificate = Certificate(jnp.ones_like(intercept), lam_scale, options.tol, doubt)
    concavity = None
    if options.penalty in KNEES:
        concavity = Concavity(jnp.full_like(options.gamma, KNEES[options.penalty]), options.gamma)
    problem = Problem(
        columns.values, y, offset, weights, coordinates, certificate, concavity, options.family
    )
    null = Point(jnp.zeros((), y.dtype), coef, eta, problem.gradient(eta))
    certificate = lax.stop_gradient(certificate._replace(g0=_null_gradient(problem, null)))
    return dataclasses.replace(problem, certificate=certificate), null


def _coordinates(columns: Columns, found: Moments, options: Options) -> Coordinates:
    mean, deviation = found.mean[:, 1:], found.deviation[:, 1:]
    unit = columns.unit[None]
    penalty_scale = deviation if options.standardize else jnp.ones_like(deviation) / unit
    if not options.fit_intercept:
        if not options.standardize:
            # Here, and only here, a constant column is an ordinary feature.
            deviation = jnp.where(deviation > 0, deviation, jnp.abs(mean))
        mean = jnp.zeros_like(mean)
    factor = jnp.ones_like(unit) if options.penalty_factor is None else options.penalty_factor[None]
    usable = (deviation > 0) & (factor < jnp.inf)
    lasso = jnp.where(usable, factor, 0) * penalty_scale
    features = Coordinates(
        # Centring only renames the intercept, so any fixed centre gives the same derivatives.
        mean=lax.stop_gradient(mean),
        inverse_scale=jnp.where(usable, divide_or_zero(1, deviation), 0),
        scale=penalty_scale,
        lasso=lasso,
        l1=options.l1_ratio * lasso,
        l2=(1 - options.l1_ratio) * lasso * penalty_scale,
        lower=jnp.where(usable, options.lower[None] * unit, 0),
        upper=jnp.where(usable, options.upper[None] * unit, 0),
    )
    reach = jnp.inf if options.fit_intercept else 0
    intercept = (0, int(options.fit_intercept), 0, 0, 0, 0, -reach, reach)
    return Coordinates(
        *(
            jnp.pad(field, ((0, 0), (1, 0)), constant_values=first)
            for field, first in zip(features, intercept, strict=True)
        )
    )


def _null_intercept(
    family: Family, y: jax.Array, offset: jax.Array, weights: jax.Array
) -> jax.Array:
    """Each member's intercept when no feature is in the model. It can be differentiated."""

    def slope(intercept: jax.Array) -> jax.Array:
        return jnp.sum(weights * family.slope(y[None], intercept[:, None] + offset[None]), axis=1)

    def solve(*_: object) -> jax.Array:
        return _find_intercept(family, *lax.stop_gradient((y, offset, weights)))

    ones = jnp.ones_like(weights[:, 0])
    return lax.custom_root(slope, ones, solve, lambda times, by: divide_or_zero(by, times(ones)))


def _find_intercept(
    family: Family, y: jax.Array, offset: jax.Array, weights: jax.Array
) -> jax.Array:
    """Newton's method in one dimension, with bisection as its safeguard."""
    level = family.link(dot(weights, y))
    below = level - jnp.max(jnp.where(weights > 0, offset[None], -jnp.inf), axis=1)
    above = level - jnp.min(jnp.where(weights > 0, offset[None], jnp.inf), axis=1)
    resolution = 4 * jnp.finfo(y.dtype).eps * (jnp.abs(below) + jnp.abs(above))

    def unfinished(state: tuple[jax.Array, ...]) -> jax.Array:
        _, change, _, _, steps = state
        return jnp.any(change > resolution) & (steps < 60)

    def step(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        intercept, _, below, above, steps = state
        eta = intercept[:, None] + offset[None]
        slope = jnp.sum(weights * family.slope(y[None], eta), axis=1)
        newton = intercept - slope / jnp.sum(weights * family.curvature(eta), axis=1)
        below = jnp.where(slope < 0, intercept, below)
        above = jnp.where(slope > 0, intercept, above)
        moved = jnp.where((newton >= below) & (newton <= above), newton, (below + above) / 2)
        return moved, jnp.abs(moved - intercept), below, above, steps + 1

    start: tuple = (level - dot(weights, offset), above - below, below, above, jnp.int32(0))
    return lax.while_loop(unfinished, step, start)[0]


def _rms_residual(problem: Problem, eta: jax.Array) -> jax.Array:
    """The size of the residuals, which bounds every standardised gradient. (G,)"""
    return jnp.sqrt(weighted_sum(problem.weight, problem.family.slope(problem.y[None], eta) ** 2))


def _null_gradient(problem: Problem, null: Point) -> jax.Array:
    eps = jnp.finfo(null.eta.dtype).eps
    largest = jnp.max(jnp.abs(null.gradient) * problem.coordinates.inverse_scale, axis=1)
    rms = _rms_residual(problem, null.eta)
    # Where the gradient is nothing but rounding, no fit could get within tol of its floor.
    g0 = jnp.where(largest > 16 * eps * rms, jnp.maximum(largest, eps**0.5 * rms), rms)
    return jnp.where(g0 == 0, 1, g0)
