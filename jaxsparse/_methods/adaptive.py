"""The adaptive lasso (Zou, 2006): a pilot fit's large coefficients are penalised less.

Each member of a group fits its own pilot, so a fold's weights know nothing of its held-out rows.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._inputs.data import Data
from jaxsparse._numerics.derivatives import when_differentiated
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._numerics.shards import on_own_shard
from jaxsparse._numerics.status import Status
from jaxsparse._path.implicit import follow
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.reach import leaves_signal, lowered, stretch_while_wanted
from jaxsparse._path.recipe import Recipe
from jaxsparse._path.records import Keep, Path
from jaxsparse._path.walk import Control, solve_path
from jaxsparse._runtime.compiling import stage

_PILOT_STEPS = np.linspace(0, 1, 16)
_N_PROBES = 4


class Adaptive(Recipe):
    """Multiply each penalty by `(largest pilot coefficient / its own) ** gamma`."""

    has_pilot = True

    def adapt(
        self, problem: Problem, start: Point, control: Control, rows: Data, valid: jax.Array
    ) -> Problem:
        control = dataclasses.replace(control, max_features=None, may_separate=False)
        fit = when_differentiated(_fit, _fit_differentiably)
        return _reweigh(problem, *fit(problem, start, rows.n_features, valid, control)[:2])


@stage()
def _pose_pilot(
    problem: Problem, start: Point, p: jax.Array, valid: jax.Array, reach: jax.Array
) -> tuple[Problem, jax.Array]:
    # With rows to spare, the pilot is nearly unpenalised, as in the paper.
    many_rows = jnp.sum(problem.loss.weight > 0, axis=1, dtype=jnp.int32) >= 4 * p
    ends = problem.by_member(reach) * jnp.where(many_rows, 1e-4, 0.01).astype(start.lam.dtype)
    end = jnp.min(ends)
    pilot = problem.in_units_of(problem.lambda_max(start) * ends / end)
    return pilot, jnp.where(valid, end ** _PILOT_STEPS.astype(end.dtype), jnp.nan)


class _Pilot(NamedTuple):
    coef: jax.Array  # (G, P)
    status: jax.Array  # (fits,), as is the next
    reach: jax.Array  # how much further than usual each path went


@on_own_shard
def _fit(
    problem: Problem, start: Point, p: jax.Array, valid: jax.Array, control: Control
) -> _Pilot:
    """A feature that the pilot leaves out stays out, so it goes on past a dominant one."""

    def attempt(reach: jax.Array) -> tuple[_Pilot, jax.Array]:
        pilot, lambdas = _pose_pilot(problem, start, p, valid, reach)
        return _last(solve_path(pilot, start, lambdas, Keep(problem.n_fits), control), p, reach)

    return stretch_while_wanted(attempt, np.ones(problem.n_fits, start.coef.dtype))


@stage()
def _last(path: Path, p: jax.Array, reach: jax.Array) -> tuple[_Pilot, jax.Array]:
    last = jax.tree.map(lambda field: field[-1], path)
    wanted = (last.status == Status.CONVERGED.value) & leaves_signal(last.end, p)
    coef = last.kept.coef.reshape(-1, last.kept.coef.shape[-1])
    return _Pilot(coef, last.status, jnp.copy(reach)), lowered(reach, wanted)


def _fit_differentiably(
    problem: Problem, start: Point, p: jax.Array, valid: jax.Array, control: Control
) -> _Pilot:
    found = _fit(*lax.stop_gradient((problem, start, p, valid, control)))
    pilot, lambdas = _pose_pilot(problem, start, p, valid, found.reach)
    free = pilot.penalty.is_free(found.coef)
    return found._replace(coef=follow(pilot, jnp.nan_to_num(lambdas[-1:]), found.coef, free))


@stage()
def _reweigh(problem: Problem, coef: jax.Array, status: jax.Array) -> Problem:
    penalty = problem.penalty
    penalised = penalty.lasso > 0
    # Over any classes: the sum is the same for all the solutions that tie.
    size = problem.total(jnp.where(penalised, jnp.abs(coef) * penalty.scale, 0))
    size = jax.vmap(_pool_copies, (0, 1))(size, _signatures(lax.stop_gradient(problem)))
    ratio = divide_or_zero(jnp.max(size, axis=1, keepdims=True), size)
    penalty = penalty.times(jnp.where(size > 0, ratio, 1) ** penalty.gamma)
    return problem._replace(
        penalty=penalty.hold(penalised & (size == 0)),
        certificate=problem.certificate._replace(overriding_status=problem.by_member(status)),
    )


def _signatures(problem: Problem) -> jax.Array:
    """(probes, G, P) random projections, which agree for a column and its multiples."""
    weight = problem.loss.weight
    probes = jax.random.normal(jax.random.key(0), (_N_PROBES, 1, weight.shape[1]), weight.dtype)
    probes *= (weight / jnp.linalg.norm(weight, axis=1, keepdims=True))[None]
    return jnp.abs(problem.X.correlate(probes)) * problem.X.inverse_scale[None]


def _pool_copies(size: jax.Array, signatures: jax.Array) -> jax.Array:
    """Give each copy of a column their total size, however the pilot happened to share it out."""
    signatures = jnp.where(size[None] > 0, signatures, -1)
    order = jnp.argsort(signatures[0])
    gap = jnp.max(jnp.abs(jnp.diff(signatures[:, order])), axis=0)
    is_new = jnp.pad(gap > jnp.finfo(gap.dtype).eps ** 0.5, (1, 0))
    group = jnp.zeros_like(order).at[order].set(jnp.cumsum(is_new, dtype=order.dtype))
    return jax.ops.segment_sum(size, group, len(size))[group]
