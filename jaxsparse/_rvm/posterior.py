"""The Laplace approximation to the posterior, on the features in the model.

Columns are standardised here. That rescales each `alpha`, and leaves the evidence as it is.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._families.curvature import Curvature
from jaxsparse._families.gaussian import GAUSSIAN
from jaxsparse._families.loss import Loss
from jaxsparse._numerics.linalg import dot, from_root, inner, inverse_cholesky
from jaxsparse._rvm.basis import Basis


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RVMProblem:
    """For K classes, the rows come K times over, and each class has columns of its own."""

    columns: Basis
    loss: Loss  # whose weights are counts
    precision: jax.Array  # of Gaussian noise; 1 for the other families
    estimates_noise: bool = dataclasses.field(metadata={"static": True})

    def curvature(self, eta: jax.Array) -> jax.Array:
        """The log-likelihood's negative second derivative in `eta`."""
        return self.precision * self.loss.curvature(eta)

    def hessian(self, eta: jax.Array) -> Curvature:
        """The same, with whatever joins the classes."""
        return dataclasses.replace(self.loss, weight=self.precision * self.loss.weight).hessian(eta)

    def residual(self, eta: jax.Array) -> jax.Array:
        """The log-likelihood's gradient in `eta`."""
        return -self.precision * self.loss.gradient(eta)

    def gather(self, index: jax.Array) -> jax.Array:
        """The given columns, with zeros where the index is -1."""
        return jnp.where(index[:, None] >= 0, self.columns.take(index), 0)


class Relevant(NamedTuple):
    """The features in the model, in m slots of which the first is the intercept's.

    An empty slot has column -1, which reads as zeros, and an `alpha` of 1, so it changes nothing.
    """

    column: jax.Array
    alpha: jax.Array
    coef: jax.Array
    forced: jax.Array  # the user keeps this feature, under a broad prior

    @property
    def is_estimated(self) -> jax.Array:
        """Which slots hold a feature whose `alpha` may change."""
        return (self.column > 0) & ~self.forced


class Posterior(NamedTuple):
    """The Gaussian approximation about the model's coefficients, which may be short of the mode."""

    columns: jax.Array  # (m, n)
    eta: jax.Array  # (n,)
    curvature: Curvature
    information: jax.Array  # (m, m): the likelihood's part of the Hessian
    root: jax.Array  # (m, m), with `root.T @ root` the covariance
    covariance: jax.Array
    gradient: jax.Array  # (m,): of the log posterior
    step: jax.Array  # (m,): Newton's step towards the mode
    move: jax.Array  # (n,): that step's change in `eta`
    residual: jax.Array  # (n,): the log-likelihood's gradient in `eta`, after the step
    decrement: jax.Array  # twice the log posterior that the step should gain

    @property
    def gamma(self) -> jax.Array:
        """`1 - alpha * variance`, without the cancellation that a large alpha would bring."""
        return jnp.sum(self.covariance * self.information, axis=1)


def approximate(problem: RVMProblem, model: Relevant) -> Posterior:
    """Expand the log posterior to second order about `model.coef`."""
    columns = problem.gather(model.column)
    eta = dot(model.coef, columns) + problem.loss.offset
    curvature, residual = problem.hessian(eta), problem.residual(eta)
    information = inner(curvature.times(columns), columns)
    # This much ridge is below rounding, but lets nearly repeated columns factorise.
    jitter = 2 * jnp.finfo(eta.dtype).eps * jnp.diag(information)
    root = inverse_cholesky(information + jnp.diag(model.alpha + jitter))
    covariance = from_root(root)
    gradient = dot(columns, residual) - model.alpha * model.coef
    step = dot(covariance, gradient)
    move = dot(step, columns)
    residual -= curvature.times(move)
    decrement = dot(step, gradient)
    return Posterior(
        columns,
        eta,
        curvature,
        information,
        root,
        covariance,
        gradient,
        step,
        move,
        residual,
        decrement,
    )


def step_length(problem: RVMProblem, model: Relevant, posterior: Posterior) -> jax.Array:
    """Halve Newton's step until the log posterior rises enough (Armijo's rule)."""
    prior = dot(model.alpha, posterior.step**2) / 2

    def too_long(length: jax.Array) -> jax.Array:
        remainder = problem.loss.remainder(posterior.eta, length * posterior.move)
        lost = problem.precision * remainder + length**2 * prior
        return (lost > 0.9 * length * posterior.decrement) & (length > 2.0**-30)

    return lax.while_loop(too_long, lambda length: length / 2, jnp.ones_like(prior))


def log_evidence(problem: RVMProblem, model: Relevant, root: jax.Array) -> jax.Array:
    """The Laplace approximation at the mode. The intercept's flat prior adds log(2 pi) / 2."""
    eta = dot(model.coef, problem.gather(model.column)) + problem.loss.offset
    log_likelihood = -problem.precision * problem.loss.value(eta)
    if problem.loss.family == GAUSSIAN:
        log_likelihood += (
            jnp.sum(problem.loss.weight) * jnp.log(problem.precision / (2 * jnp.pi)) / 2
        )
    log_alpha = jnp.log(jnp.where(model.alpha == 0, 2 * jnp.pi, model.alpha))
    per_slot = (log_alpha - model.alpha * model.coef**2) / 2 + jnp.log(jnp.diag(root))
    return log_likelihood + jnp.sum(per_slot)
