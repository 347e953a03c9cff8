"""From checked arguments to an RVM on the user's scale: set up, search, and report."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._design.centred import Centred
from jaxsparse._design.columns import make_columns
from jaxsparse._design.dense import Dense, typical_row
from jaxsparse._design.design import Columns, Design, Predictor
from jaxsparse._families.gaussian import GAUSSIAN
from jaxsparse._families.loss import loss_of
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.labels import Labels
from jaxsparse._numerics.derivatives import harmless_unless, when_differentiated, with_derivative_of
from jaxsparse._numerics.linalg import divide_or_zero, dot
from jaxsparse._numerics.lockstep import pooled_over_vmap
from jaxsparse._numerics.status import Status
from jaxsparse._runtime.batching import with_bounded_vmap
from jaxsparse._runtime.compiling import in_stages, stage
from jaxsparse._rvm.basis import Basis, Explicit, ForEachClass, in_own_class, standardised
from jaxsparse._rvm.fixed_point import prune_from_all
from jaxsparse._rvm.implicit import follow_mode
from jaxsparse._rvm.noise import largest_precision
from jaxsparse._rvm.options import RVMOptions
from jaxsparse._rvm.plan import RVMPlan
from jaxsparse._rvm.posterior import Relevant, RVMProblem, approximate, log_evidence
from jaxsparse._rvm.search import Search, empty_model, enlarge, maximise_evidence, start_search
from jaxsparse._rvm.warm import Earlier, Warm, warm_model


class _Estimates(NamedTuple):
    """What can be differentiated, by slot, for standardised columns."""

    alpha: jax.Array
    coef: jax.Array
    root: jax.Array
    log_evidence: jax.Array
    precision: jax.Array


class _Optimum(NamedTuple):
    estimates: _Estimates
    column: jax.Array  # (m,), as are the next two
    mean: jax.Array
    inverse_scale: jax.Array  # 0 for an empty slot
    y_level: jax.Array  # (): a Gaussian outcome is standardised too
    y_scale: jax.Array
    max_gain: jax.Array
    barred: jax.Array
    status: jax.Array
    n_steps: jax.Array


class RVMEstimate(NamedTuple):
    """The fields of an `RVMFit`, but for names and padding."""

    predictor: Predictor
    scale: jax.Array
    labels: Labels | None
    coef_std: jax.Array
    alpha: jax.Array
    log_evidence: jax.Array
    max_gain: jax.Array
    barred: jax.Array
    noise_std: jax.Array
    noise_is_least: jax.Array
    slots: jax.Array
    root: jax.Array
    status: jax.Array
    n_steps: jax.Array
    baseline: Any = None  # of Cox's model, once it is recalibrated


class _Units(NamedTuple):
    """What standardises a problem."""

    X: Centred
    y_level: jax.Array
    y_scale: jax.Array


@in_stages
def solve_rvm(data: Data, options: RVMOptions, plan: RVMPlan) -> RVMEstimate:
    """Maximise the evidence."""
    columns, rows, valid = _set_up(data, options)
    found = when_differentiated(_solve, _solve_differentiably)(columns, rows, options, plan, valid)
    return _report(found, columns._replace(design=None), rows, options, valid)  # type: ignore[arg-type]


@stage()
def _set_up(data: Data, options: RVMOptions) -> tuple[Columns, Data, jax.Array]:
    assert data.y.shape == data.weight.shape and data.X.shape[0] == len(data.offset)
    columns = make_columns(data, options.fit_intercept)
    return columns, data.without_matrix(), data.is_valid() & options.is_valid()


@stage()
def _report(
    found: _Optimum, columns: Columns, data: Data, options: RVMOptions, valid: jax.Array
) -> RVMEstimate:
    estimates, count = found.estimates, options.family.n_members

    def if_valid(values: jax.Array) -> jax.Array:
        return jnp.where(valid, values, jnp.nan)

    def by_column(per_slot: jax.Array, pruned: float) -> jax.Array:
        place = jnp.full(len(found.barred), pruned, per_slot.dtype).at[found.column]
        return if_valid(by_class(place.set(per_slot, mode="drop", wrap_negative_indices=False)))

    def by_class(per_column: jax.Array) -> jax.Array:
        return per_column.reshape(-1, count).T.reshape(*data.offset.shape[1:], -1)

    def unstandardised(per_slot: jax.Array) -> jax.Array:
        scaled = per_slot * found.y_scale * found.inverse_scale[None]
        means = in_own_class(found.mean[:, None], found.column, count)
        return scaled.at[:, :count].add(-dot(scaled, means))

    unit = jnp.pad(columns.unit, (1, 0), constant_values=1)[found.column // count]
    per_unit = found.inverse_scale / unit
    coef = by_column(unstandardised(estimates.coef[None])[0].at[0].add(found.y_level), 0)
    degrees = jnp.sum(data.weight) - int(options.fit_intercept)
    noise_std = found.y_scale * lax.rsqrt(estimates.precision)
    to_users_scale = per_unit * found.y_scale
    return RVMEstimate(
        coef_std=by_column(jnp.linalg.norm(estimates.root, axis=0) * to_users_scale, 0)[..., 1:],
        alpha=by_column(estimates.alpha * divide_or_zero(1, to_users_scale) ** 2, jnp.inf)[..., 1:],
        log_evidence=if_valid(estimates.log_evidence - degrees * jnp.log(found.y_scale)),
        max_gain=if_valid(found.max_gain),
        barred=by_class(found.barred)[..., 1:],
        noise_std=jnp.where(valid & (options.family == GAUSSIAN), noise_std, jnp.nan),
        status=found.status,
        n_steps=found.n_steps,
        predictor=columns.predictor(jnp.atleast_2d(coef), data),
        scale=jnp.max(jnp.atleast_2d(by_column(divide_or_zero(1, per_unit), 0)), axis=0)[1:],
        noise_is_least=(options.noise_std is None)
        & (estimates.precision >= largest_precision(noise_std.dtype)),
        slots=found.column,
        labels=jax.tree.map(jnp.copy, data.labels),
        root=if_valid(unstandardised(estimates.root) / unit[None]),
    )


def _solve(
    columns: Columns, data: Data, options: RVMOptions, plan: RVMPlan, valid: jax.Array
) -> _Optimum:
    solve = with_bounded_vmap(
        _solve_member, plan.bytes, options.memory_budget, starts_with_matrix=True
    )
    return solve(columns, data, options, plan, valid)


def _solve_member(
    columns: Columns, data: Data, options: RVMOptions, plan: RVMPlan, valid: jax.Array
) -> _Optimum:
    problem, units, resolved, max_steps, search = _pose(columns.design, data, options, valid)
    if options.method == "fixed_point":
        start, precision = prune_from_all(problem, search.model, data.n_features, plan, max_steps)
        search = _restart(dataclasses.replace(problem, precision=precision), start, max_steps)
    warm = options.earlier and _warm(
        problem, search.model, options.earlier, units, columns.unit, plan
    )
    search = maximise_evidence(problem, search, options.tol, max_steps, plan, warm)
    return _conclude(problem, units, search, plan, resolved, valid)


@stage()
def _pose(
    design: Design, data: Data, options: RVMOptions, valid: jax.Array
) -> tuple[RVMProblem, _Units, jax.Array, jax.Array, Search]:
    mean, scale, resolved = design.moments(data.weight[None] / jnp.sum(data.weight))
    scale = scale if options.fit_intercept else jnp.hypot(mean, scale)
    X = Centred.of(design, mean, scale, options.fit_intercept)
    X = X if options.family.has_intercept else X.without_intercept()
    units = _Units(X, *_outcome_scale(data, options))
    basis, count = standardised(X, data.weight > 0), options.family.n_members
    problem = _problem(basis if count == 1 else ForEachClass(basis, count), units, data, options)
    empty = empty_model(problem, options.fit_intercept, options.kept_columns)
    max_steps = jnp.where(valid, options.max_steps, 0)
    return problem, units, resolved[0], max_steps, start_search(problem, empty, max_steps)


_restart = stage()(start_search)


@stage()
def _warm(
    problem: RVMProblem,
    empty: Relevant,
    earlier: Earlier,
    units: _Units,
    unit: jax.Array,
    plan: RVMPlan,
) -> Warm:
    to_users_scale = units.X.inverse_scale[0, 1:] / unit * units.y_scale
    to_users_scale = jnp.broadcast_to(to_users_scale, earlier.coef.shape)
    coef, alpha = divide_or_zero(earlier.coef, to_users_scale), earlier.alpha * to_users_scale**2
    standardised = Earlier(coef, alpha, earlier.noise_std / units.y_scale)
    return warm_model(problem, empty, standardised, plan.capacities[-1], plan.max_features)


@stage()
def _conclude(
    problem: RVMProblem,
    units: _Units,
    search: Search,
    plan: RVMPlan,
    resolved: jax.Array,
    valid: jax.Array,
) -> _Optimum:
    problem = dataclasses.replace(problem, precision=search.precision)
    evidence = log_evidence(problem, search.model, search.root)
    search = enlarge(search, plan.capacities[-1])._replace(status=search.status)
    model = search.model
    feature = model.column // problem.loss.family.n_members
    mean, inverse_scale = (
        jnp.where((model.column >= 0) & valid, field[0, feature], 0)
        for field in (units.X.mean, units.X.inverse_scale)
    )
    return _Optimum(
        _Estimates(model.alpha, model.coef, search.root, evidence, search.precision),
        model.column,
        mean,
        inverse_scale,
        units.y_level,
        units.y_scale,
        search.max_gain,
        search.survey.barred,
        jnp.where(
            resolved | ~valid, search.status, jnp.maximum(search.status, Status.STALLED.value)
        ),
        search.steps,
    )


def _outcome_scale(data: Data, options: RVMOptions) -> tuple[jax.Array, jax.Array]:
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


def _problem(basis: Basis, units: _Units, data: Data, options: RVMOptions) -> RVMProblem:
    _, y_level, y_scale = units
    counted, gaussian = data.weight > 0, options.family == GAUSSIAN
    y, offset, precision = data.y, data.offset, jnp.ones_like(y_scale)
    if gaussian:
        y, offset = jnp.where(counted, (y - offset - y_level) / y_scale, 0), jnp.zeros_like(offset)
    if options.noise_std is not None:
        precision = (y_scale / options.noise_std) ** 2
    estimates_noise = gaussian and options.noise_std is None
    loss = loss_of(
        dataclasses.replace(data.outcome, y=y, offset=offset), data.weight, options.family
    )
    return RVMProblem(basis, loss, precision, estimates_noise)


def _solve_differentiably(
    columns: Columns, data: Data, options: RVMOptions, plan: RVMPlan, valid: jax.Array
) -> _Optimum:
    found = _solve(*lax.stop_gradient((columns, data, options, plan, valid)))
    n_slots = len(found.column)
    last_used = jnp.max(jnp.where(found.column >= 0, jnp.arange(n_slots, dtype=jnp.int32), 0))
    # With one choice for a whole batch, vmap runs one branch instead of all.
    last_used = pooled_over_vmap(jnp.max, last_used)
    sizes = plan.capacities
    branches = [jax.checkpoint(functools.partial(_follow_slots, size)) for size in sizes]
    estimates = lax.switch(
        jnp.sum(last_used >= jnp.int32(sizes), dtype=jnp.int32),
        branches,
        columns.design,
        *harmless_unless(valid, (data, options, found)),
    )
    return found._replace(estimates=with_derivative_of(found.estimates, estimates, valid))


def _follow_slots(
    size: int, design: Design, data: Data, options: RVMOptions, found: _Optimum
) -> _Estimates:
    """The estimates as a function of the data, given that only the first `size` slots are used."""
    column, mean, inverse_scale, alpha, coef = (
        field[:size]
        for field in (found.column, found.mean, found.inverse_scale, *found.estimates[:2])
    )
    # No centre or scale changes the model, so all can be held fixed.
    count = options.family.n_members
    X = Centred(Dense(design.take(column // count)), mean[None], inverse_scale[None])
    shared = jnp.where(data.weight[None] > 0, X.standardised(), 0)
    basis = Explicit(in_own_class(shared, column, count))
    problem = _problem(basis, _Units(X, found.y_level, found.y_scale), data, options)
    if problem.estimates_noise:
        problem = dataclasses.replace(problem, precision=found.estimates.precision)
    slot = jnp.arange(size, dtype=jnp.int32)
    forced = (slot > 0) & (slot < options.n_forced)
    # But a kept feature's prior is on the standardised scale, and so moves with it.
    spread = _variance(shared, data.weight, options.fit_intercept)
    if options.family == GAUSSIAN:
        spread = divide_or_zero(
            spread, _variance(problem.loss.y[None], data.weight, options.fit_intercept)
        )
    alpha = with_derivative_of(alpha, alpha * spread, forced & (slot >= count))
    problem, model = follow_mode(
        problem, Relevant(jnp.where(column < 0, -1, slot), alpha, coef, forced)
    )
    root, spare = approximate(problem, model).root, (0, len(found.column) - size)
    evidence = log_evidence(problem, model, root)
    alpha, coef, root = (jnp.pad(field, spare) for field in (model.alpha, model.coef, root))
    return _Estimates(alpha, coef, root, evidence, problem.precision)


def _variance(rows: jax.Array, weight: jax.Array, centred: bool) -> jax.Array:
    share = weight / jnp.sum(weight)
    return dot(rows**2, share) - (dot(rows, share) ** 2 if centred else 0)
