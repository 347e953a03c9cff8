"""The adaptive lasso (Zou, 2006): a pilot fit's large coefficients are penalised less.

Each member of a group fits its own pilot, so a fold's weights know nothing of its held-out rows.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._core.derivatives import when_differentiated
from jaxsparse._core.linalg import correlate, divide_or_zero
from jaxsparse.glm.grid import first_point, lambda_max
from jaxsparse.glm.implicit import follow
from jaxsparse.glm.options import Options
from jaxsparse.glm.path import solve_path
from jaxsparse.glm.problem import Point, Problem

_PILOT_STEPS = np.linspace(0, 1, 16)
_N_PROBES = 4


def reweight(problem: Problem, null: Point, options: Options, valid: jax.Array) -> Problem:
    """Multiply each penalty by `(largest pilot coefficient / its own) ** gamma`."""
    options = dataclasses.replace(options, max_features=None)
    start = first_point(problem, null, options)
    # Members have their own lambda_max but share a grid, so it goes into their penalties.
    top = lambda_max(problem, start, options)
    pilot = dataclasses.replace(
        _times(problem, top[:, None]),
        certificate=problem.certificate._replace(lam_scale=problem.certificate.lam_scale * top),
    )
    # With rows to spare, the pilot is nearly unpenalised, as in the paper.
    many_rows = jnp.min(jnp.sum(problem.weight > 0, axis=1)) >= 4 * (len(problem.columns) - 1)
    end = jnp.where(many_rows, 1e-4, 0.01).astype(top.dtype)
    shares = jnp.where(valid, end ** _PILOT_STEPS.astype(top.dtype), jnp.nan)
    coef, status = when_differentiated(_fit, _fit_differentiably)(pilot, start, shares, options)

    penalised = problem.coordinates.lasso > 0
    size = jnp.where(penalised, jnp.abs(coef) * problem.coordinates.scale, 0)
    size = jax.vmap(_pool_copies)(size, _signatures(lax.stop_gradient(problem)))
    ratio = divide_or_zero(jnp.max(size, axis=1, keepdims=True), size)
    weighted = _times(problem, jnp.where(size > 0, ratio, 1) ** options.gamma)
    return dataclasses.replace(
        weighted,
        coordinates=weighted.coordinates.hold(penalised & (size == 0)),
        certificate=problem.certificate._replace(doubt=status),
    )


def _signatures(problem: Problem) -> jax.Array:
    """(G, probes, P) random projections, which agree for a column and its multiples."""
    weight, coordinates = problem.weight, problem.coordinates
    probes = jax.random.normal(jax.random.key(0), (1, _N_PROBES, len(problem.y)), weight.dtype)
    probes *= (weight / jnp.linalg.norm(weight, axis=1, keepdims=True))[:, None]
    raw = correlate(probes.reshape(-1, len(problem.y)), problem.columns)
    raw = raw.reshape(len(weight), _N_PROBES, -1)
    centred = raw - raw[..., :1] * coordinates.mean[:, None]
    return jnp.abs(centred) * coordinates.inverse_scale[:, None]


def _pool_copies(size: jax.Array, signatures: jax.Array) -> jax.Array:
    """Give each copy of a column their total size, however the pilot happened to share it out."""
    signatures = jnp.where(size[None] > 0, signatures, -1)
    order = jnp.argsort(signatures[0])
    gap = jnp.max(jnp.abs(jnp.diff(signatures[:, order])), axis=0)
    is_new = jnp.pad(gap > jnp.finfo(gap.dtype).eps ** 0.5, (1, 0))
    group = jnp.zeros_like(order).at[order].set(jnp.cumsum(is_new, dtype=order.dtype))
    return jax.ops.segment_sum(size, group, len(size))[group]


def _times(problem: Problem, factor: jax.Array) -> Problem:
    old = problem.coordinates
    new = old._replace(lasso=old.lasso * factor, l1=old.l1 * factor, l2=old.l2 * factor)
    return dataclasses.replace(problem, coordinates=new)


def _fit(
    problem: Problem, start: Point, lambdas: jax.Array, options: Options
) -> tuple[jax.Array, jax.Array]:
    path = solve_path(problem, start, lambdas, options, lambda at: at.coef, may_separate=False)
    return path.kept[-1], path.status[-1]


def _fit_differentiably(
    problem: Problem, start: Point, lambdas: jax.Array, options: Options
) -> tuple[jax.Array, jax.Array]:
    coef, status = _fit(*lax.stop_gradient((problem, start, lambdas, options)))
    last = jnp.nan_to_num(lambdas[-1:])
    return follow(problem, last, coef, problem.coordinates.is_free(coef)), status
