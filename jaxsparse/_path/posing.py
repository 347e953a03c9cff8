"""From checked arguments to a `Problem`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._design.centred import Centred
from jaxsparse._design.dense import typical_row
from jaxsparse._design.design import Columns, Moments
from jaxsparse._families.loss import Loss, loss_of
from jaxsparse._inputs.data import Data
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._numerics.status import Status
from jaxsparse._path.certificate import Certificate, null_gradient
from jaxsparse._path.options import PathOptions
from jaxsparse._path.problem import Point, Problem
from jaxsparse._penalties.penalty import Penalty


def recentred_outcome(data: Data, options: PathOptions) -> tuple[Data, jax.Array]:
    """The rows as the solver reads them, and what the intercept must get back.

    A loss of the residual depends on the level of neither `y` nor the offset, which would only cost
    it digits.
    """
    rows = data.without_matrix()
    if not options.family.depends_on_residual:
        return rows, jnp.zeros((), data.y.dtype)
    level = typical_row(rows.y - rows.offset, rows.weight).reshape(jnp.shape(rows.outcome.origin))
    level = jnp.where(options.fit_intercept, level, 0)
    y, offset = rows.y - rows.offset - level, jnp.zeros_like(rows.offset)
    return rows.with_outcome(y=y, offset=offset), level


def pose(
    columns: Columns, rows: Data, weights: jax.Array, options: PathOptions
) -> tuple[Problem, Point]:
    """The problem for each row of `weights`, and its model with only intercept and offset."""
    weights = weights / jnp.sum(weights, axis=1, keepdims=True)
    loss, moments = loss_of(rows.outcome, weights, options.family), columns.design.moments(weights)
    if (n_classes := options.family.n_members) > 1:
        moments = jax.tree.map(lambda field: jnp.repeat(field, n_classes, axis=0), moments)
    moments = _without_idle_columns(columns, moments, loss)
    X, penalty, lam_scale = _standardise(columns, moments, options)

    intercept = jnp.where(options.fit_intercept, loss.null_intercept(), 0)[:, None]
    coef = jnp.where(np.arange(X.shape[0])[None] == 0, intercept, 0)
    eta = intercept + jnp.atleast_2d(loss.offset)
    null = Point(jnp.zeros((), eta.dtype), coef, eta, X.correlate(loss.gradient(eta)))

    g0 = null_gradient(X, loss, eta, null.gradient)
    overriding = jnp.where(moments.resolved, np.int32(Status.CONVERGED), np.int32(Status.STALLED))
    size = jnp.hypot(*lax.stop_gradient((moments.mean, moments.deviation)))
    lopsided = jnp.max(size * X.inverse_scale, axis=1)
    certificate = Certificate(g0, lam_scale, options.tol, overriding, size, lopsided, 0 * g0)
    return Problem(X, loss, penalty, lax.stop_gradient(certificate)), null


def _without_idle_columns(columns: Columns, moments: Moments, loss: Loss) -> Moments:
    """One that the loss cannot see, such as a property of Cox's strata, counts as constant."""
    design, (mean, deviation, _), loss = lax.stop_gradient((columns.design, moments, loss))
    if (probes := loss.probes(jnp.zeros_like(loss.weight))) is None:
        return moments
    seen = jnp.abs(Centred.of(design, mean, deviation, True).correlate(probes))
    typical = jnp.linalg.norm(probes, axis=-1, keepdims=True) * deviation[None]
    # About three times the most that rounding leaves, from a hundred rows to 50,000.
    rounding = 5 * probes.shape[-1] ** 0.25 * jnp.finfo(seen.dtype).eps
    is_idle = jnp.all(seen <= rounding * typical, axis=0)
    return moments._replace(deviation=jnp.where(is_idle, 0, moments.deviation))


def _standardise(
    columns: Columns, moments: Moments, options: PathOptions
) -> tuple[Centred, Penalty, jax.Array]:
    """The design and the penalty in each member's units, and the certificate's `lam_scale`."""

    def by_coordinate(per_feature: jax.Array, intercept: Any) -> jax.Array:
        return jnp.pad(per_feature, (1, 0), constant_values=intercept)[None]

    unit, deviation = by_coordinate(columns.unit, 1), moments.deviation
    scale = jnp.where(options.standardize, deviation, 1 / unit)
    # With neither an intercept nor standardising, a constant column is an ordinary feature.
    ordinary = (deviation > 0) | options.fit_intercept | options.standardize
    deviation = jnp.where(ordinary, deviation, jnp.abs(moments.mean))
    given = options.penalty_factor
    factor = by_coordinate(jnp.ones_like(columns.unit) if given is None else given, 0)
    deviation = jnp.where(factor < jnp.inf, deviation, 0)
    X = Centred.of(columns.design, moments.mean, deviation, options.fit_intercept)
    if not options.family.has_intercept:  # centring changes no such loss, and helps every step
        X = X.without_intercept()

    usable = X.inverse_scale > 0
    lasso = jnp.where(usable, factor, 0) * scale
    penalty = options.recipe.penalty(
        options.structure,
        options.family.n_members,
        scale=scale,
        lasso=lasso,
        l1=options.l1_ratio * lasso,
        l2=(1 - options.l1_ratio) * lasso * scale,
        lower=jnp.where(usable, by_coordinate(options.lower * columns.unit, -np.inf), 0),
        upper=jnp.where(usable, by_coordinate(options.upper * columns.unit, np.inf), 0),
        gamma=options.gamma,
    )
    widest = jnp.maximum(jnp.max(divide_or_zero(unit, X.inverse_scale), axis=1), 1)
    return X, penalty, jnp.where(options.standardize, 1, 1 / widest)
