"""From checked arguments to an `RVMFit`: the pure function behind `fit_rvm`."""

import dataclasses
import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.batching import pooled_over_vmap, with_bounded_vmap
from jaxsparse._core.checks import Array, as_count, as_stopping_rule
from jaxsparse._core.columns import Columns, make_columns, moments
from jaxsparse._core.compiling import jit
from jaxsparse._core.data import Data
from jaxsparse._core.derivatives import harmless_unless, when_differentiated, with_derivative_of
from jaxsparse._core.linalg import divide_or_zero, dot
from jaxsparse._core.linear import Linear
from jaxsparse._core.naming import without_names
from jaxsparse._core.status import Status
from jaxsparse.families import BINOMIAL
from jaxsparse.rvm.implicit import follow
from jaxsparse.rvm.posterior import Model, Problem, approximate, log_evidence
from jaxsparse.rvm.results import RVMFit
from jaxsparse.rvm.search import capacities, maximise_evidence

TOL = 1e-5
MAX_STEPS = 5000
_LARGEST_DEFAULT_MODEL = 1023


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Options:
    """The stopping rule and the model's capacity."""

    tol: Array
    max_steps: Array
    fit_intercept: bool = dataclasses.field(metadata={"static": True})
    max_features: int | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def checked(
        cls, data: Data, tol: Any, max_steps: Any, fit_intercept: bool, max_features: int | None
    ) -> "Options":
        """From the user's arguments."""
        if max_features is not None:
            max_features = as_count("max_features", max_features, 0)
        stopping_rule = as_stopping_rule(tol, max_steps, data.X.dtype)
        return cls(*stopping_rule, fit_intercept, max_features)

    def capacity(self, n: int, p: int) -> int:
        """The most features that the model may hold."""
        if self.max_features is None:
            return min(p, max(n, 31), _LARGEST_DEFAULT_MODEL)
        return min(p, self.max_features)

    def fit_bytes(self, n: int, p: int) -> int:
        """About what one fit holds, besides the copies of X that a batch shares."""
        slots = self.capacity(n, p) + 1
        return self.tol.dtype.itemsize * (2 * n * p + 3 * slots * (n + p) + 8 * slots**2)


class _Estimates(NamedTuple):
    """What can be differentiated, by slot, for standardised columns."""

    alpha: jax.Array
    coef: jax.Array
    root: jax.Array
    log_evidence: jax.Array


class _Solution(NamedTuple):
    estimates: _Estimates
    column: jax.Array  # (m,), as are the next two
    mean: jax.Array
    inverse_scale: jax.Array  # 0 for an empty slot
    max_gain: jax.Array
    barred: jax.Array
    status: jax.Array


@without_names
@jit
def solve(data: Data, options: Options) -> RVMFit:
    """Maximise the evidence."""
    chex.assert_equal_shape([data.y, data.weight, data.offset])
    chex.assert_shape(data.X, (len(data.y), None))
    assert data.labels is not None
    columns = make_columns(data.X, data.weight, options.fit_intercept)
    valid = data.is_valid() & (options.tol > 0) & (options.max_steps > 0)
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
        scaled = per_slot * found.inverse_scale[None]
        return scaled.at[:, 0].add(-dot(scaled, found.mean))

    unit = jnp.pad(columns.unit, (1, 0), constant_values=1)[found.column]
    per_unit = found.inverse_scale / unit
    coef = by_column(unstandardised(estimates.coef[None])[0], 0)
    return RVMFit(
        coef_std=by_column(jnp.linalg.norm(estimates.root, axis=0) * per_unit, 0)[1:],
        alpha=by_column(estimates.alpha * divide_or_zero(1, per_unit) ** 2, jnp.inf)[1:],
        log_evidence=if_valid(estimates.log_evidence),
        max_gain=if_valid(found.max_gain),
        barred=found.barred[1:],
        status=found.status,
        _linear=Linear.from_solver(data, columns, coef[None]),
        _scale=by_column(divide_or_zero(1, per_unit), 0)[1:],
        _slots=found.column,
        _root=if_valid(unstandardised(estimates.root) / unit[None]),
        _labels=data.labels,
        _family=BINOMIAL,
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
    problem = _standardised(columns.values, mean, inverse_scale, data)
    search = maximise_evidence(
        problem,
        options.fit_intercept,
        options.tol,
        jnp.where(valid, options.max_steps, 0),
        options.capacity(len(data.y), len(columns.unit)),
    )
    model = search.model
    occupied = (model.column >= 0) & valid
    return _Solution(
        _Estimates(model.alpha, model.coef, search.root, log_evidence(problem, model, search.root)),
        model.column,
        jnp.where(occupied, mean[model.column], 0),
        jnp.where(occupied, inverse_scale[model.column], 0),
        search.max_gain,
        search.survey.barred,
        jnp.where(resolved | ~valid, search.status, Status.STALLED.value),
    )


def _standardised(
    values: jax.Array, mean: jax.Array, inverse_scale: jax.Array, data: Data
) -> Problem:
    values = (values - mean[:, None]) * inverse_scale[:, None]
    return Problem(jnp.where(data.weight[None] > 0, values, 0), data.y, data.offset, data.weight)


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
        harmless_unless(valid, data),
        found._replace(estimates=harmless_unless(valid, found.estimates)),
    )
    return found._replace(estimates=with_derivative_of(found.estimates, estimates, valid))


def _follow_slots(size: int, values: jax.Array, data: Data, found: _Solution) -> _Estimates:
    """The estimates as a function of the data, given that only the first `size` slots are used."""
    column, mean, inverse_scale, alpha, coef = (
        field[:size]
        for field in (found.column, found.mean, found.inverse_scale, *found.estimates[:2])
    )
    # Neither a column's centre nor its scale changes the model, so both can be held fixed.
    problem = _standardised(values[column], mean, inverse_scale, data)
    slot = jnp.where(column < 0, -1, jnp.arange(size, dtype=jnp.int32))
    model = follow(problem, Model(slot, alpha, coef))
    root, spare = approximate(problem, model).root, (0, len(found.column) - size)
    evidence = log_evidence(problem, model, root)
    alpha, coef, root = (jnp.pad(field, spare) for field in (model.alpha, model.coef, root))
    return _Estimates(alpha, coef, root, evidence)
