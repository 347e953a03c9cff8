"""Fit the models that several moves lead to, side by side.

They share all their columns but one, so each step is a matrix product. The method is nonlinear
conjugate gradients (Hestenes and Stiefel, 1952), preconditioned by a Hessian that is seldom
renewed. Shapes are as in `moves.py`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._families.loss import Loss
from jaxsparse._methods.subsets.moves import newton_weights, ridged_inverse
from jaxsparse._numerics.control import run_if
from jaxsparse._numerics.linalg import divide_or_zero, dot, inner

_STEPS_PER_HESSIAN = 6
_SUFFICIENT_DECREASE = 0.1
_IDLE_STEPS = 5  # after so many without progress, rounding has won


class Neighbours(NamedTuple):
    """W models, each on some of the shared columns and perhaps on one of its own."""

    shared: jax.Array  # (S, n)
    own: jax.Array  # (W, n)
    inside: jax.Array  # (W, S + 1)

    def times(self, coef: jax.Array) -> jax.Array:
        """From (W, C, S + 1) to (W * C, n), as a loss takes it."""
        eta = dot(coef[..., :-1], self.shared) + coef[..., -1:] * self.own[:, None]
        return eta.reshape(-1, eta.shape[-1])

    def correlate(self, rows: jax.Array) -> jax.Array:
        """The transpose of `times`."""
        rows = rows.reshape(len(self.own), -1, rows.shape[-1])
        both = inner(rows, self.shared), dot(rows, self.own[..., None])
        return jnp.where(self.inside[:, None], jnp.concatenate(both, axis=-1), 0)

    def grams(self, weights: jax.Array) -> jax.Array:
        """(W, C, S + 1, S + 1) under (W or 1, C, n) weights."""
        edge = self.correlate(weights * self.own[:, None])
        corner = inner(weights[:, :, None] * self.shared[None, None], self.shared)
        corner = jnp.broadcast_to(corner, (*edge.shape[:2], *corner.shape[-2:]))
        upper = jnp.concatenate([corner, edge[..., :-1, None]], axis=-1)
        both = self.inside[:, None, :, None] & self.inside[:, None, None]
        return jnp.where(both, jnp.concatenate([upper, edge[..., None, :]], axis=-2), 0)

    def novelty(self, weight: jax.Array) -> jax.Array:
        """(W,) how far each model's own column is from a sum of its others, per unit of the sum's
        coefficients. It is measured on the rows, since a Gram matrix has lost half the digits."""
        weights = weight[None, None]
        others = self._replace(inside=self.inside.at[:, -1].set(False))
        covariance = ridged_inverse(others.grams(weights), 0)
        coef = jnp.zeros_like(covariance[:, :, 0]).at[..., -1].set(1)
        for _ in range(3):
            pull = others.correlate(weights[0] * self.times(coef))
            coef -= jnp.sum(covariance * pull[..., None, :], axis=-1)
        left = dot(self.times(coef) ** 2, weight) / jnp.sum(coef**2, axis=(1, 2))
        return jnp.where(self.inside[:, -1], jnp.sqrt(left), 1)


class Goal(NamedTuple):
    """When a refit may stop."""

    gradient: jax.Array
    tol: jax.Array
    rounding: jax.Array  # of an objective
    max_steps: jax.Array
    # (W,) each. A fit is given up once a step gains under this share of what it lacks of a record.
    hopeless: jax.Array | float = 0.0
    record: jax.Array | float = 0.0


class Start(NamedTuple):
    """Where the descent sets out from."""

    coef: jax.Array
    eta: jax.Array
    objective: jax.Array


class Refits(NamedTuple):
    """The state of the descent."""

    coef: jax.Array  # (W, C, S + 1), as are the next two
    gradient: jax.Array
    direction: jax.Array
    eta: jax.Array
    objective: jax.Array  # (W,), as are the next three
    pending: jax.Array
    least_gradient: jax.Array
    idle_steps: jax.Array
    covariance: jax.Array  # the preconditioner
    steps: jax.Array


class Objective(NamedTuple):
    """Half the mean deviance, with the ridge, for each of the neighbours."""

    models: Neighbours
    loss: Loss  # with a copy of its members for each
    ridge: jax.Array

    def total(self, values: jax.Array) -> jax.Array:
        """Over all that each model has."""
        return jnp.sum(values.reshape(len(self.models.own), -1), axis=1)

    def at(self, coef: jax.Array) -> Start:
        """With the linear predictors, and the values."""
        eta = self.models.times(coef) + jnp.atleast_2d(self.loss.offset)
        penalty = self.total(self.shrinking(coef) * coef)
        return Start(coef, eta, (self.total(self.loss.deviance(eta)) + penalty) / 2)

    def shrinking(self, coef: jax.Array) -> jax.Array:
        """The ridge's gradient."""
        return self.ridge * coef.at[..., 0].set(0)

    def gradient(self, coef: jax.Array, eta: jax.Array) -> jax.Array:
        """In the coefficients."""
        return self.models.correlate(self.loss.gradient(eta)) + self.shrinking(coef)

    def identified(self, coef: jax.Array) -> jax.Array:
        """Within each model, and without any shift of all the classes, which only costs."""
        if self.loss.family.has_free_shift:
            coef -= jnp.mean(coef, axis=1, keepdims=True)
        return jnp.where(self.models.inside[:, None], coef, 0)

    def covariance(self, eta: jax.Array) -> jax.Array:
        """Each member's inverse Hessian."""
        models = self.models
        if self.loss.family.joins_rows:  # its diagonal is far too stiff for a row that is fitted
            # The intercept's coordinate has no curvature but rounding.
            inside = models.inside.T.at[0].set(False)[..., None]
            shared = jnp.broadcast_to(models.shared[:, None], (len(models.shared), *eta.shape))
            columns = jnp.where(inside, jnp.concatenate([shared, models.own[None]]), 0)
            images = self.loss.hessian(eta).times(columns)
            grams = jax.vmap(inner, 1)(images, columns)
            return ridged_inverse(grams[:, None], self.ridge)
        weights = newton_weights(self.loss, eta).reshape(len(models.own), -1, eta.shape[-1])
        return ridged_inverse(models.grams(weights), self.ridge)


def refit(
    objective: Objective, start: Start, covariance: jax.Array, wanted: jax.Array, goal: Goal
) -> Refits:
    """Minimise. Those that are still `pending` ran out of steps."""
    total, eps = objective.total, jnp.finfo(start.coef.dtype).eps

    def newton_step(covariance: jax.Array, gradient: jax.Array) -> jax.Array:
        return objective.identified(-jnp.sum(covariance * gradient[..., None, :], axis=-1))

    def step(state: Refits) -> Refits:
        move = objective.models.times(state.direction)
        length, decrease = _line_search(objective, state, move)
        coef = state.coef + length[:, None, None] * state.direction
        eta = state.eta + _per_member(length, move) * move
        gradient, value = objective.gradient(coef, eta), state.objective - decrease
        is_due = jnp.any(state.pending) & ((state.steps + 1) % _STEPS_PER_HESSIAN == 0)
        covariance = run_if(is_due, lambda _: objective.covariance(eta), state.covariance)
        newton, change = newton_step(covariance, gradient), gradient - state.gradient
        momentum = divide_or_zero(-total(newton * change), total(state.direction * change))
        direction = newton + jnp.maximum(momentum, 0)[:, None, None] * state.direction
        direction = jnp.where(total(direction * gradient)[:, None, None] < 0, direction, newton)

        largest, to_gain = jnp.max(jnp.abs(gradient), axis=(1, 2)), -total(newton * gradient) / 2
        is_solved = (largest <= goal.gradient) & (to_gain <= goal.tol * value / 100 + goal.rounding)
        is_lost = jnp.maximum(decrease, to_gain).clip(0) < goal.hopeless * (value - goal.record)
        progress = (largest < 0.9 * state.least_gradient) | (
            decrease > eps * jnp.abs(value) + goal.rounding
        )
        idle_steps = jnp.where(progress, 0, state.idle_steps + 1)
        pending = state.pending & ~(is_solved | is_lost) & (idle_steps < _IDLE_STEPS)
        least = jnp.minimum(largest, state.least_gradient)
        own = value, pending, least, idle_steps, covariance, state.steps + 1
        return Refits(coef, gradient, direction, eta, *own)

    coef, eta, value = start
    gradient = objective.gradient(coef, eta)
    newton = newton_step(covariance, gradient)
    pending = wanted & ~(
        jnp.abs(total(newton * gradient)) / 2 < goal.hopeless * (value - goal.record)
    )
    first = Refits(
        *(coef, gradient, newton, eta, value, pending),
        *(jnp.full_like(value, jnp.inf), jnp.zeros_like(value, jnp.int32)),
        *(covariance, jnp.int32(0)),
    )
    end = lax.while_loop(lambda s: jnp.any(s.pending) & (s.steps < goal.max_steps), step, first)
    # The steps' decreases do not add up exactly.
    value = run_if(end.steps > 0, lambda _: objective.at(end.coef).objective, value)
    return end._replace(objective=value)


def _per_member(values: jax.Array, rows: jax.Array) -> jax.Array:
    return values.repeat(len(rows) // len(values))[:, None]


def _line_search(
    objective: Objective, state: Refits, move: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Newton's length along the direction, cut until the objective falls enough; and that fall."""
    loss, total = objective.loss, objective.total
    slope = total(state.gradient * state.direction)
    of_ridge = total(objective.shrinking(state.direction) * state.direction)
    floor = jnp.finfo(move.dtype).eps ** 2 * loss.weight
    curvature = total(loss.hessian(state.eta).raised(floor).along(move)) + of_ridge

    def attempt(search: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        length, _, pending, tries = search
        length = jnp.where(pending & (tries > 0), length / 4, length)
        change = total(loss.remainder(state.eta, _per_member(length, move) * move))
        change += length * (slope + length * of_ridge / 2)
        is_enough = change <= _SUFFICIENT_DECREASE * length * slope
        return length, -change, pending & ~is_enough, tries + 1

    length = jnp.where(state.pending, divide_or_zero(-slope, curvature), 0)
    first: tuple = length, jnp.zeros_like(length), state.pending, jnp.int32(0)
    length, fall, failed, _ = lax.while_loop(lambda s: jnp.any(s[2]) & (s[3] < 60), attempt, first)
    return jnp.where(failed, 0, length), jnp.where(failed, 0, fall)
