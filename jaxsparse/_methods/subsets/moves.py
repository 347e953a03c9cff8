"""What each move from a subset would gain, by the quadratic model of the objective.

A move `(i, j)` empties slot i and takes coordinate j in. Either may be 0, for none, so that
forward steps, backward steps and swaps are all one table. For least squares the table is exact.
It leaves out what a joint loss has off its Hessian's diagonal.

Shapes: C members in a fit, S slots with the intercept's, n rows, P coordinates, W moves.
Columns and coefficients are standardised.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._design.centred import Centred
from jaxsparse._design.design import Design
from jaxsparse._families.loss import Loss
from jaxsparse._numerics.linalg import divide_or_zero, dot, inner, inverse


class Candidates(NamedTuple):
    """All the columns, and the objective."""

    X: Centred  # of one member
    squares: Design
    loss: Loss
    ridge: jax.Array

    def take(self, index: jax.Array) -> jax.Array:
        """Some columns as rows, with zeros for an index of -1."""
        scale = jnp.where(index >= 0, self.X.inverse_scale[0, index], 0)
        return self.X.take(index) * scale[:, None]


class Subset(NamedTuple):
    """A fitted model."""

    slots: jax.Array  # (S,) coordinates: the intercept's, the features', and then -1
    coef: jax.Array  # (C, S)
    objective: jax.Array


class Expansion(NamedTuple):
    """The quadratic model about a subset's fit."""

    subset: Subset
    columns: jax.Array  # (S, n)
    curvature: jax.Array  # (C, n)
    gram: jax.Array  # (C, S, S), under the curvature
    covariance: jax.Array  # (C, S, S): its inverse, with the ridge
    gradient: jax.Array  # (C, P)
    regression: jax.Array  # (C, S, P): of each column on the subset's
    information: jax.Array  # (C, P): the curvature along what that leaves of it
    stiffness: jax.Array  # (C, S): the same for each slot, on the others; 0 for the intercept's
    loses: jax.Array  # (C, S): how far a coefficient must move to leave

    def costs_and_gains(self) -> tuple[jax.Array, jax.Array]:
        """(S,) what emptying each slot costs, and (S, P) what each coordinate then gains."""
        pull = self.stiffness * self.loses
        gradient = self.gradient[:, None] - pull[..., None] * self.regression
        information = self.information[:, None] + self.stiffness[..., None] * self.regression**2
        gains = jnp.sum(gradient**2 / information, axis=0) / 2
        return jnp.sum(pull * self.loses, axis=0) / 2, gains

    def minimisers(self, leaving: jax.Array, entering: jax.Array) -> jax.Array:
        """(W, C, S + 1) coefficients after each move: the slots', and then the newcomer's."""
        stiffness, loses = self.stiffness[:, leaving], self.loses[:, leaving]
        overlap = self.regression[:, leaving, entering]
        gradient = self.gradient[:, entering] - stiffness * loses * overlap
        newcomer = -gradient / (self.information[:, entering] + stiffness * overlap**2)
        newcomer = jnp.where(entering[None] > 0, newcomer, 0)[:, None]
        handed_on = stiffness[:, None] * (loses[:, None] - newcomer * overlap[:, None])
        others = self.subset.coef[..., None] - newcomer * self.regression[..., entering]
        others -= handed_on * self.covariance[..., leaving]
        return jnp.moveaxis(jnp.concatenate([others, newcomer], axis=1), -1, 0)


def expand(candidates: Candidates, subset: Subset) -> Expansion:
    """In one product with X, and one with its squares."""
    X, squares, loss, ridge = candidates
    columns, scale = candidates.take(subset.slots), X.inverse_scale
    eta = dot(subset.coef, columns) + jnp.atleast_2d(loss.offset)
    slope, curvature = loss.gradient(eta), newton_weights(loss, eta)
    weighted = curvature[:, None] * columns[None]
    gram = inner(weighted, columns)
    covariance = ridged_inverse(gram, ridge)

    products = X.correlate(jnp.concatenate([slope[:, None], weighted], axis=1))
    # Slot 0 holds ones wherever the columns have a mean to lose.
    sums, total = products[:, 1], jnp.sum(curvature, axis=1, keepdims=True)
    own = (squares.correlate(curvature) - X.mean * (2 * sums + X.mean * total)) * scale**2
    products *= scale[None]
    regression = dot(covariance, products[:, 1:])
    left = own - jnp.sum(regression * products[:, 1:], axis=1)
    limits = jnp.finfo(eta.dtype)
    information = jnp.maximum(left, limits.eps * own + limits.tiny) + ridge

    stiffness = 1 / jnp.diagonal(covariance, axis1=1, axis2=2)
    loses = subset.coef
    if loss.family.has_free_shift:  # a feature has left once all its coefficients are equal
        loses -= divide_or_zero(jnp.sum(stiffness * loses, 0), jnp.sum(stiffness, 0))[None]
    return Expansion(
        *(subset, columns, curvature, gram, covariance),
        *(products[:, 0], regression, information, stiffness.at[:, 0].set(0), loses),
    )


def newton_weights(loss: Loss, eta: jax.Array) -> jax.Array:
    """The floor keeps a step finite where the loss is straight, or has rounded to be."""
    return loss.curvature(eta) + jnp.finfo(eta.dtype).eps * jnp.minimum(
        jnp.abs(loss.gradient(eta)), loss.weight
    )


def ridged_inverse(grams: jax.Array, ridge: jax.Array | float) -> jax.Array:
    """Of each matrix in a stack. A column of zeros gets a 1 on the diagonal."""

    def of_one(gram: jax.Array) -> jax.Array:
        own = jnp.diag(gram)
        jitter = 16 * jnp.finfo(gram.dtype).eps * own
        return inverse(gram + jnp.diag(jnp.where(own > 0, ridge + jitter, 1)))

    return jax.vmap(of_one)(grams.reshape(-1, *grams.shape[-2:])).reshape(grams.shape)
