"""The search for subsets, as a solver for the pipeline."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._design.design import Design
from jaxsparse._families.family import Family
from jaxsparse._inputs.checks import Array, as_flag, as_scalar
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.model_size import ModelSize
from jaxsparse._methods.subsets.doubt import Doubt
from jaxsparse._methods.subsets.moves import Candidates, Submodel
from jaxsparse._methods.subsets.refits import Goal
from jaxsparse._methods.subsets.search import FloatingSearch, refits_at_once
from jaxsparse._numerics.derivatives import harmless_unless
from jaxsparse._numerics.status import Status
from jaxsparse._path.certificate import ROUNDING_ALLOWANCE
from jaxsparse._path.implicit import follow
from jaxsparse._path.options import PathOptions
from jaxsparse._path.pipeline import Estimate, Solution, Solver, Task, report, set_up
from jaxsparse._path.posing import pose
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.verdict import judge
from jaxsparse._runtime.compiling import in_stages, stage

_RIDGE = 1e-5
_DEFAULT_SIZE = 20
# A move's refit takes a cell for each row and member. The moves from one subset may have:
_SPARE_CELLS = 2**15  # for those that are not in doubt
_CHEAP_TO_EXHAUST = 2**17  # in all, for the search to be exhaustive by default


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SubsetOptions:
    """Which sizes to search, and how."""

    ridge: Array
    model_size: ModelSize
    exhaustive: bool | None = dataclasses.field(metadata={"static": True})
    family: Family = dataclasses.field(metadata={"static": True})

    @classmethod
    def checked(
        cls,
        data: Data,
        family: Family,
        max_features: int | None,
        keep: Any,
        ridge: Any,
        exhaustive: bool | None,
    ) -> "SubsetOptions":
        """From the user's arguments."""
        exhaustive = None if exhaustive is None else as_flag("exhaustive", exhaustive)
        own = cls(ridge, ModelSize.checked(data, keep, max_features), exhaustive, family)
        rule, usual = "finite and at least 0", 0.0
        if family.may_separate:
            rule = "finite and above 0, or a subset that separates the outcomes would have no fit"
            usual = _RIDGE
        ridge = as_scalar(
            "ridge", usual if ridge is None else ridge, data.X.dtype, own.allows, rule
        )
        return dataclasses.replace(own, ridge=ridge)

    def allows(self, ridge: Array) -> Array:
        """Whether every subset has a fit with it."""
        return (ridge > 0 if self.family.may_separate else ridge >= 0) & (ridge < np.inf)

    def can_square(self, data: Data) -> Array:
        """Whether the residuals' squares, by which subsets are compared, stay within range."""
        if not self.family.depends_on_residual:
            return np.True_
        y, limits = data.y - data.offset, np.finfo(data.y.dtype)
        apart = abs(y - y[data.weight.argmax()][None]).reshape(len(y), -1).max(axis=1)
        reach = (apart * (data.weight > 0).astype(y.dtype)).max()
        return (reach == 0) | ((reach > limits.tiny**0.5 / limits.eps) & (reach < limits.max**0.4))

    def is_valid(self, data: Data) -> jax.Array:
        """What the host would have checked, had the values been concrete."""
        return self.allows(self.ridge) & self.can_square(data)

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. These names are part of its format."""
        return self.model_size.settings() | {"ridge": self.ridge, "exhaustive": self.exhaustive}

    def capacity(self, n: int, p: int) -> int:
        """The largest size."""
        return self.model_size.capacity(p, default=min(n - 1, _DEFAULT_SIZE))

    def refits_all(self, shape: tuple[int, int]) -> bool:
        """Whether every move is refitted, and none is ruled out by its quadratic model."""
        cells = shape[0] * shape[1] * self.capacity(*shape) * self.family.n_members
        is_cheap = cells <= _CHEAP_TO_EXHAUST and not self.family.is_quadratic
        return is_cheap if self.exhaustive is None else self.exhaustive

    def fit_bytes(self, shape: tuple[int, int], n_members: int) -> int:
        """About what one fit holds, besides the copies of X that a batch shares."""
        (n, p), slots = shape, self.capacity(*shape) + 2
        of_member = slots * (12 * p + 2 * refits_at_once(n) * (n + 3 * slots))
        return self.ridge.dtype.itemsize * (n * p + n_members * of_member)


class Supports(NamedTuple):
    """The `extra` of a path over the sizes."""

    sizes: jax.Array  # (L,)
    slots: jax.Array  # (L, S), as in `Submodel`


class _Request(NamedTuple):
    options: SubsetOptions
    squares: Design


@in_stages
def solve_subsets(data: Data, options: PathOptions, request: SubsetOptions) -> Estimate:
    """A path over the sizes. Past the rank of X, it repeats its last model."""
    n_bytes = request.fit_bytes(data.X.shape, options.family.n_members)
    task, level = set_up(data, options, request)
    # Squared out here, once for all the members of a vmap.
    task = task._replace(request=_Request(request, _squared(task.columns.design)))
    return report(Solver(_search, _follow, n_bytes).solve(task), task, level)


@stage()
def _squared(design: Design) -> Design:
    return design.squared()


def _pose(task: Task, rows: Data, weight: jax.Array) -> tuple[Problem, Point]:
    """With a ridge on the standardised coefficients, in place of the lasso."""
    problem, null = pose(task.columns, rows, weight[None], task.options)
    penalty = problem.penalty
    ridge = penalty.with_weights(jnp.zeros_like(penalty.l1), penalty.lasso * penalty.scale)
    return problem._replace(penalty=ridge), null


@stage(has_loops=True)
def _search(task: Task) -> Solution:
    columns, data, options, (request, squares), valid = task
    problem, null = _pose(task, data, jnp.where(valid, data.weight, jnp.nan))
    # Cox's loss has no use for an intercept, but its Hessian's diagonal stands in better with one.
    X = problem.X.first_member()
    scale = X.inverse_scale.at[0, 0].set(options.fit_intercept.astype(X.mean.dtype))
    X = dataclasses.replace(X, inverse_scale=scale)

    shape, kept = (len(data.y), len(columns.unit)), request.model_size.kept_columns
    empty = request.capacity(*shape) - len(kept)
    slots = jnp.pad(jnp.append(jnp.int32(0), kept), (0, empty), constant_values=-1)
    coef = jnp.pad(null.coef[:, :1], ((0, 0), (0, len(slots) - 1)))
    start = Submodel(slots, coef, jnp.sum(problem.loss.deviance(null.eta)) / 2)
    goal = Goal(
        gradient=options.tol * problem.certificate.g0[0] / 4,
        tol=options.tol,
        rounding=(ROUNDING_ALLOWANCE * jnp.finfo(coef.dtype).eps) ** 2 * start.objective,
        max_steps=jnp.where(valid, options.max_steps, 0),
    )
    candidates = Candidates(X, squares, problem.loss, request.ridge)
    exhaustive = request.refits_all(shape)
    spare = 0 if options.family.is_quadratic else _SPARE_CELLS // null.eta.size
    n_sure = len(slots) * X.shape[0] if exhaustive else spare
    doubt = Doubt.of(candidates, null.eta, jnp.sum(data.weight > 0).astype(coef.dtype))
    records = FloatingSearch(candidates, start, len(kept), doubt, n_sure, exhaustive, goal).run()

    reached = jnp.sum(records.subsets.objective < jnp.inf, dtype=jnp.int32)
    places = jnp.arange(empty + 1, dtype=jnp.int32).clip(max=reached - 1).clip(0)
    subsets = jax.tree.map(lambda field: field[places], records.subsets)
    coef = jax.vmap(_spread, (None, 0, 0))(problem.X.inverse_scale, subsets.slots, subsets.coef)
    coef, lambdas = coef.reshape(-1, coef.shape[-1]), jnp.full(empty + 1, request.ridge)

    each = problem.repeated(empty + 1)
    each = each._replace(penalty=each.penalty.hold(~_support(problem, subsets.slots)))
    stalled = jnp.full(len(coef), Status.STALLED.value, jnp.int32)
    point = each.point(request.ridge, coef)
    kkt, status = judge(each, point, stalled, may_separate=False, to_tol=True)
    kkt, status = kkt[:: problem.n_classes], status[:: problem.n_classes]
    status = jnp.maximum(status, jnp.maximum(records.status, records.status[places]))
    found = Solution.of(problem, null, lambdas, coef, kkt, status, records.n_steps)
    return found._replace(extra=Supports(places + len(kept), subsets.slots))


def _spread(inverse_scale: jax.Array, slots: jax.Array, coef: jax.Array) -> jax.Array:
    """From standardised coefficients in slots, to the problem's."""
    blank = jnp.zeros_like(inverse_scale)
    return blank.at[:, slots].set(coef, mode="drop", wrap_negative_indices=False) * inverse_scale


def _support(problem: Problem, slots: jax.Array) -> jax.Array:
    """From (L, S) slots, a mask for each size's members."""
    blank = jnp.zeros(problem.X.shape[0], bool).at[0].set(True)
    return problem.by_member(jax.vmap(lambda own: blank.at[own.clip(0)].set(True))(slots))


def _follow(find: Callable[[Task], Solution], task: Task) -> Solution:
    found, valid = find(task), task.valid
    rows = harmless_unless(valid, task.rows)
    problem, null = _pose(task, rows, rows.weight)
    lambdas = jnp.full(len(found.lambdas), harmless_unless(valid, task.request.options.ridge))
    each = problem.for_each(lambdas)
    coef = each.X.centred(jnp.where(valid, found.coef, 0))
    free = _support(problem, found.extra.slots) & (each.X.inverse_scale > 0)
    return found.moving_as(problem, null, lambdas, follow(problem, lambdas, coef, free), valid)
