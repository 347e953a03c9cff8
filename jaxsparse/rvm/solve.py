"""From checked arguments to an `RVMFit`: the pure function behind `fit_rvm`."""

import dataclasses
import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.batching import pooled_over_vmap, with_bounded_vmap
from jaxsparse._core.columns import Columns, make_columns, moments, typical_row
from jaxsparse._core.compiling import jit
from jaxsparse._core.data import Data
from jaxsparse._core.derivatives import harmless_unless, when_differentiated, with_derivative_of
from jaxsparse._core.linalg import divide_or_zero, dot
from jaxsparse._core.linear import Linear
from jaxsparse._core.naming import without_names
from jaxsparse._core.status import Status
from jaxsparse.families import GAUSSIAN
from jaxsparse.rvm.fixed_point import prune_from_all
from jaxsparse.rvm.implicit import follow
from jaxsparse.rvm.noise import largest_precision
from jaxsparse.rvm.options import Options
from jaxsparse.rvm.posterior import Model, Problem, approximate, log_evidence
from jaxsparse.rvm.results import RVMFit
from jaxsparse.rvm.search import capacities, empty_model, maximise_evidence


class _Estimates(NamedTuple):
    """What can be differentiated, by slot, for standardised columns."""

    alpha: jax.Array
    coef: jax.Array
    root: jax.Array
    log_evidence: jax.Array
    precision: jax.Array


class _Solution(NamedTuple):
    estimates: _Estimates
    column: jax.Array  # (m,), as are the next two
    mean: jax.Array
    inverse_scale: jax.Array  # 0 for an empty slot
    y_level: jax.Array  # (): a Gaussian outcome is standardised too
    y_scale: jax.Array
    max_gain: jax.Array
    barred: jax.Array
    status: jax.Array


@without_names
@jit
def solve(data: Data, options: Options) -> RVMFit:
    """Maximise the evidence."""
    chex.assert_equal_shape([data.y, data.weight, data.offset])
    chex.assert_shape(data.X, (len(data.y), None))
    columns = make_columns(data.X, data.weight, options.fit_intercept)
    valid = data.is_valid() & options.is_valid()
    found = when_differentiated(_solve, _solve_differentiably)(
        columns, data.without_matrix(), options, valid
    )
    estimates = found.estimates

    def if_valid(values: jax.Array) -> jax.Array:
        return jnp.where(valid, values, jnp.nan)

    def by_column(per_slot: jax.Array, pruned: float) -> jax.Array:
        place = jnp.full(len(columns.values), pruned, per_slot.dtype).at[found.column]
        return if_valid(place.set(per_slot, mode="drop", wrap_negative_indices=False))

    def unstandardised(per_slot: jax.Array) -> jax.Array:
        scaled = per_slot * found.y_scale * found.inverse_scale[None]
        return scaled.at[:, 0].add(-dot(scaled, found.mean))

    unit = jnp.pad(columns.unit, (1, 0), constant_values=1)[found.column]
    per_unit = found.inverse_scale / unit
    coef = by_column(unstandardised(estimates.coef[None])[0].at[0].add(found.y_level), 0)
    degrees = jnp.sum(data.weight) - int(options.fit_intercept)
    noise_std = found.y_scale * lax.rsqrt(estimates.precision)
    to_users_scale = per_unit * found.y_scale
    return RVMFit(
        coef_std=by_column(jnp.linalg.norm(estimates.root, axis=0) * to_users_scale, 0)[1:],
        alpha=by_column(estimates.alpha * divide_or_zero(1, to_users_scale) ** 2, jnp.inf)[1:],
        log_evidence=if_valid(estimates.log_evidence - degrees * jnp.log(found.y_scale)),
        max_gain=if_valid(found.max_gain),
        barred=found.barred[1:],
        noise_std=jnp.where(valid & (options.family == GAUSSIAN), noise_std, jnp.nan),
        status=found.status,
        _linear=Linear.from_solver(data, columns, coef[None]),
        _scale=by_column(divide_or_zero(1, per_unit), 0)[1:],
        _noise_is_least=(options.noise_std is None)
        & (estimates.precision >= largest_precision(noise_std.dtype)),
        _slots=found.column,
        _root=if_valid(unstandardised(estimates.root) / unit[None]),
        _labels=data.labels,
        _family=options.family,
    )


def _solve(columns: Columns, data: Data, options: Options, valid: jax.Array) -> _Solution:
    member_bytes = options.fit_bytes(len(data.y), len(columns.unit))
    return with_bounded_vmap(_solve_member, member_bytes)(columns, data, options, valid)


def _solve_member(columns: Columns, data: Data, options: Options, valid: jax.Array) -> _Solution:
    share = data.weight / jnp.sum(data.weight)
    mean, scale, resolved = (field[0] for field in moments(columns, share[None]))
    if options.fit_intercept:
        mean, scale = mean.at[0].set(0), scale.at[0].set(1)
    else:
        mean, scale = jnp.zeros_like(mean), jnp.hypot(mean, scale)
    inverse_scale = divide_or_zero(1, scale)
    y_level, y_scale = _outcome_scale(data, options)
    problem = _standardised(columns.values, mean, inverse_scale, y_level, y_scale, data, options)
    capacity = options.capacity(len(data.y), len(columns.unit))
    max_steps = jnp.where(valid, options.max_steps, 0)
    start = empty_model(problem, options.fit_intercept, options.model_size.kept_columns)
    if options.method == "fixed_point":
        start, precision = prune_from_all(problem, start, capacity, max_steps)
        problem = dataclasses.replace(problem, precision=precision)
    search = maximise_evidence(problem, start, options.tol, max_steps, capacity)
    model, problem = search.model, dataclasses.replace(problem, precision=search.precision)
    occupied, evidence = (model.column >= 0) & valid, log_evidence(problem, model, search.root)
    return _Solution(
        _Estimates(model.alpha, model.coef, search.root, evidence, search.precision),
        model.column,
        jnp.where(occupied, mean[model.column], 0),
        jnp.where(occupied, inverse_scale[model.column], 0),
        y_level,
        y_scale,
        search.max_gain,
        search.survey.barred,
        jnp.where(resolved | ~valid, search.status, Status.STALLED.value),
    )


def _outcome_scale(data: Data, options: Options) -> tuple[jax.Array, jax.Array]:
    level, one = jnp.zeros((), data.y.dtype), jnp.ones((), data.y.dtype)
    if options.family != GAUSSIAN:
        return level, one
    y, share = data.y - data.offset, data.weight / jnp.sum(data.weight)
    if options.fit_intercept:
        level = typical_row(y, share)
        level += dot(share, y - level)
    reach = jnp.max(jnp.where(share > 0, jnp.abs(y - level), 0))
    scale = reach * jnp.sqrt(dot(share, jnp.where(share > 0, (y - level) / reach, 0) ** 2))
    return level, jnp.where(reach > 0, scale, 1)


def _standardised(
    values: jax.Array,
    mean: jax.Array,
    inverse_scale: jax.Array,
    y_level: jax.Array,
    y_scale: jax.Array,
    data: Data,
    options: Options,
) -> Problem:
    counted, gaussian = data.weight > 0, options.family == GAUSSIAN
    values = jnp.where(counted[None], (values - mean[:, None]) * inverse_scale[:, None], 0)
    y, offset, precision = data.y, data.offset, jnp.ones_like(y_scale)
    if gaussian:
        y, offset = jnp.where(counted, (y - offset - y_level) / y_scale, 0), jnp.zeros_like(offset)
    if options.noise_std is not None:
        precision = (y_scale / options.noise_std) ** 2
    estimates_noise = gaussian and options.noise_std is None
    return Problem(values, y, offset, data.weight, precision, options.family, estimates_noise)


def _solve_differentiably(
    columns: Columns, data: Data, options: Options, valid: jax.Array
) -> _Solution:
    found = _solve(*lax.stop_gradient((columns, data, options, valid)))
    n_slots = len(found.column)
    last_used = jnp.max(jnp.where(found.column >= 0, jnp.arange(n_slots, dtype=jnp.int32), 0))
    # With one choice for a whole batch, vmap runs one branch instead of all.
    last_used = pooled_over_vmap(jnp.max, last_used)
    sizes = capacities(n_slots - 1)
    branches = [jax.checkpoint(functools.partial(_follow_slots, size)) for size in sizes]
    estimates = lax.switch(
        jnp.sum(last_used >= jnp.int32(sizes), dtype=jnp.int32),
        branches,
        columns.values,
        *harmless_unless(valid, (data, options, found)),
    )
    return found._replace(estimates=with_derivative_of(found.estimates, estimates, valid))


def _follow_slots(
    size: int, values: jax.Array, data: Data, options: Options, found: _Solution
) -> _Estimates:
    """The estimates as a function of the data, given that only the first `size` slots are used."""
    column, mean, inverse_scale, alpha, coef = (
        field[:size]
        for field in (found.column, found.mean, found.inverse_scale, *found.estimates[:2])
    )
    # No centre or scale changes the model, so all can be held fixed.
    problem = _standardised(
        values[column], mean, inverse_scale, found.y_level, found.y_scale, data, options
    )
    if problem.estimates_noise:
        problem = dataclasses.replace(problem, precision=found.estimates.precision)
    slot = jnp.arange(size, dtype=jnp.int32)
    forced = (slot > 0) & (slot <= options.model_size.n_kept)
    # But a kept feature's prior is on the standardised scale, and so moves with it.
    spread = _variance(problem.columns, data.weight, options.fit_intercept)
    if options.family == GAUSSIAN:
        spread = divide_or_zero(
            spread, _variance(problem.y[None], data.weight, options.fit_intercept)
        )
    alpha = with_derivative_of(alpha, alpha * spread, forced)
    problem, model = follow(problem, Model(jnp.where(column < 0, -1, slot), alpha, coef, forced))
    root, spare = approximate(problem, model).root, (0, len(found.column) - size)
    evidence = log_evidence(problem, model, root)
    alpha, coef, root = (jnp.pad(field, spare) for field in (model.alpha, model.coef, root))
    return _Estimates(alpha, coef, root, evidence, problem.precision)


def _variance(rows: jax.Array, weight: jax.Array, centred: bool) -> jax.Array:
    share = weight / jnp.sum(weight)
    return dot(rows**2, share) - (dot(rows, share) ** 2 if centred else 0)
