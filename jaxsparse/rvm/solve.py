"""From checked arguments to an `RVMFit`: the pure function behind `fit_rvm`."""

import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxsparse._core.batching import with_bounded_vmap
from jaxsparse._core.checks import Array, as_count, as_stopping_rule
from jaxsparse._core.columns import Columns, make_columns, moments
from jaxsparse._core.data import Data
from jaxsparse._core.linalg import divide_or_zero
from jaxsparse._core.linear import Linear
from jaxsparse.rvm.posterior import Problem, log_evidence
from jaxsparse.rvm.results import RVMFit
from jaxsparse.rvm.search import maximise_evidence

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
        return cls(*stopping_rule, bool(fit_intercept), max_features)

    def capacity(self, n: int, p: int) -> int:
        """The most features that the model may hold."""
        if self.max_features is None:
            return min(p, max(n, 31), _LARGEST_DEFAULT_MODEL)
        return min(p, self.max_features)

    def fit_bytes(self, n: int, p: int) -> int:
        """About what one fit holds, besides the copies of X that a batch shares."""
        slots = self.capacity(n, p) + 1
        return self.tol.dtype.itemsize * (2 * n * p + 3 * slots * (n + p) + 8 * slots**2)


@jax.jit
def solve(data: Data, options: Options) -> RVMFit:
    """Maximise the evidence."""
    chex.assert_equal_shape([data.y, data.weight, data.offset])
    chex.assert_shape(data.X, (len(data.y), None))
    columns = make_columns(data.X, data.weight, options.fit_intercept)
    valid = data.is_valid() & (options.tol > 0) & (options.max_steps > 0)
    member = with_bounded_vmap(_solve_member, options.fit_bytes(*data.X.shape))
    return member(columns, data.without_matrix(), options, valid)


def _solve_member(columns: Columns, data: Data, options: Options, valid: jax.Array) -> RVMFit:
    assert data.labels is not None
    problem, mean, scale = _standardise(columns, data, options.fit_intercept)
    size, n = problem.columns.shape
    max_steps = jnp.where(valid, options.max_steps, 0)
    search = maximise_evidence(
        problem, options.fit_intercept, options.tol, max_steps, options.capacity(n, size - 1)
    )
    model = search.model

    def if_valid(values: jax.Array) -> jax.Array:
        return jnp.where(valid, values, jnp.nan)

    def by_column(per_slot: jax.Array, pruned: float) -> jax.Array:
        place = jnp.full(size, pruned, per_slot.dtype).at[model.column]
        return if_valid(place.set(per_slot, mode="drop", wrap_negative_indices=False))

    user_scale = (scale * jnp.pad(columns.unit, (1, 0), constant_values=1))[model.column]
    per_unit = divide_or_zero(1, jnp.where(model.column >= 0, user_scale, 0))
    coef = by_column(divide_or_zero(model.coef, scale[model.column]), 0)
    return RVMFit(
        coef_std=by_column(jnp.linalg.norm(search.root, axis=0) * per_unit, 0)[1:],
        alpha=by_column(model.alpha * user_scale**2, jnp.inf)[1:],
        log_evidence=if_valid(log_evidence(problem, model, search.root)),
        max_gain=if_valid(search.max_gain),
        barred=search.survey.barred[1:],
        status=search.status,
        _linear=Linear.from_solver(data, columns, mean, coef[None]),
        _slots=model.column,
        _root=if_valid(search.root * per_unit[None]),
        _labels=data.labels,
    )


def _standardise(
    columns: Columns, data: Data, fit_intercept: bool
) -> tuple[Problem, jax.Array, jax.Array]:
    """The problem, and the mean and scale that were taken from each column."""
    share = data.weight / jnp.sum(data.weight)
    mean, scale = (moment[0] for moment in moments(columns.values, share[None]))
    if fit_intercept:
        mean, scale = mean.at[0].set(0), scale.at[0].set(1)
    else:
        mean, scale = jnp.zeros_like(mean), jnp.hypot(mean, scale)
    counted = data.weight > 0
    values = (columns.values - mean[:, None]) * divide_or_zero(1, scale)[:, None]
    y, offset = (jnp.where(counted, field, 0) for field in (data.y, data.offset))
    return Problem(jnp.where(counted[None], values, 0), y, offset, data.weight), mean, scale
