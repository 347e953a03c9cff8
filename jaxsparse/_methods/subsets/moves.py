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
import numpy as np
from jax import lax

from jaxsparse._design.centred import Centred
from jaxsparse._design.design import Design
from jaxsparse._families.loss import Loss
from jaxsparse._numerics.linalg import divide_or_zero, dot, inner

_ROWS_AT_ONCE = 8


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


class Submodel(NamedTuple):
    """A fitted model."""

    slots: jax.Array  # (S,) coordinates: the intercept's, the features', and then -1
    coef: jax.Array  # (C, S)
    objective: jax.Array


class Expansion(NamedTuple):
    """The quadratic model about a subset's fit."""

    subset: Submodel
    columns: jax.Array  # (S, n)
    total_curvature: jax.Array
    covariance: jax.Array  # (C, S, S): the inverse Hessian
    gradient: jax.Array  # (C, P)
    regression: jax.Array  # (C, S, P): of each column on the subset's
    information: jax.Array  # (C, P): the curvature along what that leaves of it
    stiffness: jax.Array  # (C, S): the same for each slot, on the others; 0 for the intercept's
    distance: jax.Array  # (C, S): how far a coefficient must move to leave

    @property
    def costs(self) -> jax.Array:
        """(S,) what emptying each slot adds to the objective: Wald's statistic."""
        return jnp.sum(self.stiffness * self.distance**2, axis=0) / 2

    def changes(self, costs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """(S, P) what each move adds to the objective, and the second-order part of that.

        Each slot's stiffness is made to agree with its true cost. Wald's can be far too small, as
        for a feature that fits some rows perfectly (Hauck and Donner, 1977).
        """
        stiffness = self.stiffness * jnp.where(self.costs > 0, costs / self.costs, 1)[None]
        present = self.gradient[:, None]
        gradient = present - (stiffness * self.distance)[..., None] * self.regression
        information = self.information[:, None] + stiffness[..., None] * self.regression**2
        newcomer = jnp.where(
            np.arange(present.shape[-1])[None, None] > 0, -gradient / information, 0
        )
        change = costs[:, None] + jnp.sum(newcomer * gradient, axis=0) / 2
        return change, change - jnp.sum(newcomer * present, axis=0)

    def after(self, leaving: jax.Array, entering: jax.Array) -> tuple[jax.Array, jax.Array]:
        """One move's (C, S + 1) minimiser, with the newcomer last, and its inverse Hessians."""

        def padded(slots: jax.Array) -> jax.Array:
            return jnp.pad(slots, [(0, 0)] + [(0, 1)] * (slots.ndim - 1))

        def outer(scale: jax.Array, vector: jax.Array) -> jax.Array:
            return scale[..., None] * vector[:, None] * vector[..., None]

        stiffness, distance = self.stiffness[:, leaving, None], self.distance[:, leaving, None]
        handed_on, overlap = (
            self.covariance[:, leaving],
            self.regression[:, leaving, entering, None],
        )
        gradient = self.gradient[:, entering, None] - stiffness * distance * overlap
        information = self.information[:, entering, None] + stiffness * overlap**2
        variance = jnp.where(entering > 0, 1 / information, 0)
        # Along this, the newcomer's coefficient rises and the others make room for it.
        entry = padded(stiffness * overlap * handed_on - self.regression[..., entering])
        entry = entry.at[:, -1].set(1)
        coef = padded(self.subset.coef - stiffness * distance * handed_on)
        covariance = padded(self.covariance - outer(stiffness, handed_on))
        return coef - gradient * variance * entry, covariance + outer(variance, entry)


def expand(candidates: Candidates, subset: Submodel) -> Expansion:
    """In a product with X for each feature that it has. That is most of the work."""
    X, squares, loss, ridge = candidates
    columns, scale = candidates.take(subset.slots), X.inverse_scale
    eta = dot(subset.coef, columns) + jnp.atleast_2d(loss.offset)
    slope, curvature = loss.gradient(eta), newton_weights(loss, eta)
    weighted = curvature[:, None] * columns[None]
    covariance = ridged_inverse(inner(weighted, columns), ridge)

    rows = jnp.concatenate([slope[:, None], weighted], axis=1)
    products = _correlate_first(X, rows, 1 + jnp.sum(subset.slots >= 0, dtype=jnp.int32))
    # Slot 0 holds ones wherever the columns have a mean to lose.
    sums, total = products[:, 1], jnp.sum(curvature, axis=1, keepdims=True)
    own = (squares.correlate(curvature) - X.mean * (2 * sums + X.mean * total)) * scale**2
    products *= scale[None]
    regression = dot(covariance, products[:, 1:])
    left = own - jnp.sum(regression * products[:, 1:], axis=1)
    limits = jnp.finfo(eta.dtype)
    information = jnp.maximum(left, limits.eps * own + limits.tiny) + ridge

    stiffness = 1 / jnp.diagonal(covariance, axis1=1, axis2=2)
    distance = subset.coef
    if loss.family.has_free_shift:  # a feature has left once all its coefficients are equal
        distance -= divide_or_zero(jnp.sum(stiffness * distance, 0), jnp.sum(stiffness, 0))[None]
    return Expansion(
        subset=subset,
        columns=columns,
        total_curvature=jnp.sum(total),
        covariance=covariance,
        gradient=products[:, 0],
        regression=regression,
        information=information,
        stiffness=stiffness.at[:, 0].set(0),
        distance=distance,
    )


def _correlate_first(X: Centred, rows: jax.Array, count: jax.Array) -> jax.Array:
    """From (C, R, n) rows, of which all but the first `count` are 0, to (C, R, P)."""
    width = min(_ROWS_AT_ONCE, rows.shape[1])

    def fill(block: jax.Array, products: jax.Array) -> jax.Array:
        own = X.correlate(lax.dynamic_slice_in_dim(rows, block * width, width, 1))
        return lax.dynamic_update_slice_in_dim(products, own, block * width, 1)

    blank = jnp.zeros((*rows.shape[:2], X.shape[0]), rows.dtype)
    return lax.fori_loop(np.int32(0), -(-count // width), fill, blank)


def newton_weights(loss: Loss, eta: jax.Array) -> jax.Array:
    """The Hessian's diagonal, with a floor for where the loss is straight or has rounded to be."""
    count, curvature = loss.family.n_members, loss.curvature(eta)
    if loss.family.has_free_shift:  # which is right for two classes, or any that are equally likely
        curvature *= count / (count - 1)
    return curvature + jnp.finfo(eta.dtype).eps ** 2 * loss.weight


def ridged_inverse(grams: jax.Array, ridge: jax.Array | float) -> jax.Array:
    """Of each matrix in a stack. A column of zeros gets a 1 on the diagonal.

    It sweeps (Goodnight, 1979), because two of LAPACK's batches at once can deadlock a CPU.
    """
    size = grams.shape[-1]
    stack, places = grams.reshape(-1, size, size), jnp.arange(size, dtype=jnp.int32)[None]
    own = jnp.diagonal(stack, axis1=1, axis2=2)
    added = jnp.where(own > 0, ridge + 16 * jnp.finfo(own.dtype).eps * own, 1)

    def sweep(k: jax.Array, stack: jax.Array) -> jax.Array:
        row = jnp.where(places == k, -1, stack[:, k])
        pivot = jnp.maximum(stack[:, k, k], added[:, k])[:, None, None]
        crossed = (places == k)[:, None] | (places == k)[..., None]
        return jnp.where(crossed, 0, stack) - row[:, None] * row[..., None] / pivot

    stack += added[:, None] * jnp.eye(size, dtype=own.dtype)[None]
    return -lax.fori_loop(np.int32(0), np.int32(size), sweep, stack).reshape(grams.shape)
