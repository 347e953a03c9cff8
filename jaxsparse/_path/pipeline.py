"""From checked arguments to coefficients on the user's scale: set up, search, and report.

Every penalised fit passes through here, with a `Solver` of its own for the middle.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._design.columns import make_columns
from jaxsparse._design.design import Columns
from jaxsparse._families.cox import Baseline
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.labels import Labels
from jaxsparse._numerics.derivatives import harmless_unless, when_differentiated, with_derivative_of
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._numerics.status import Status
from jaxsparse._path.options import PathOptions
from jaxsparse._path.posing import recentred_outcome
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.reach import GridEnd
from jaxsparse._runtime.batching import with_bounded_vmap
from jaxsparse._runtime.compiling import stage
from jaxsparse._runtime.policy import require_budget


class Solution(NamedTuple):
    """What a solver found for the fit to all the rows, at L lambdas."""

    lambdas: jax.Array  # (L,), in the user's order
    coef: Any  # (L, P), or (L * K, P), of the uncentred columns; None, as is the next, if not kept
    explained: Any
    kkt: jax.Array
    status: jax.Array
    n_steps: jax.Array
    inverse_scale: jax.Array  # (P,)
    extra: Any = None  # whatever else the solver has to report
    end: Any = None  # a path's `End`
    grid_end: Any = np.int32(GridEnd.GIVEN)

    @classmethod
    def of(
        cls, problem: Problem, null: Point, lambdas: jax.Array, coef: jax.Array, *verdict: jax.Array
    ) -> "Solution":
        """From the problem's own (L, P) coefficients, and their kkt, status and steps."""
        each = problem.for_each(lambdas)
        deviance = each.total(each.loss.deviance(each.predictor(coef)))[:: each.n_classes]
        kkt, status, n_steps = verdict
        return cls(
            lambdas,
            each.X.uncentred(coef),
            explained(jnp.sum(problem.loss.deviance(null.eta)), deviance),
            kkt,
            status,
            n_steps,
            problem.X.inverse_scale[0],
        )

    def moving_as(
        self, problem: Problem, null: Point, lambdas: jax.Array, coef: jax.Array, valid: jax.Array
    ) -> "Solution":
        """The same values, with the derivatives of a differentiable twin."""
        twin = Solution.of(problem, null, lambdas, coef, self.kkt, self.status, self.n_steps)
        lambdas, coef, explained = with_derivative_of(self[:3], twin[:3], valid)
        return self._replace(lambdas=lambdas, coef=coef, explained=explained)


def explained(null_deviance: jax.Array, deviance: jax.Array) -> jax.Array:
    """The share of the null model's deviance that a fit removes."""
    return divide_or_zero(null_deviance - deviance, null_deviance)


class Task(NamedTuple):
    """What a solver is given."""

    columns: Columns
    rows: Data  # without X
    options: PathOptions
    request: Any  # the solver's own arguments, which have an `is_valid(data)`
    valid: jax.Array


class Solver(NamedTuple):
    """A search, and how to differentiate what it finds."""

    search: Callable[[Task], Solution]
    # Given `find`, which has no derivative: the same values as it gives, with derivatives.
    follow: Callable[[Callable[[Task], Solution], Task], Solution]
    member_bytes: int

    def solve(self, task: Task) -> Solution:
        """The search, under any transform."""
        require_budget("fit", self.member_bytes, task.options.memory_budget)
        find = with_bounded_vmap(
            self.search, self.member_bytes, task.options.memory_budget, starts_with_matrix=True
        )

        def find_differentiably(task: Task) -> Solution:
            return self.follow(lambda task: find(lax.stop_gradient(task)), task)

        return when_differentiated(find, find_differentiably)(task)


class Estimate(NamedTuple):
    """A `Solution` in the user's terms, but for names and padding. Invalid input gives NaN."""

    predictor: Any  # a `Predictor`; None, as is the next, if the models were not kept
    deviance_ratio: Any
    lambdas: jax.Array
    kkt: jax.Array
    status: jax.Array
    n_steps: jax.Array
    scale: jax.Array  # (p,): each column's standard deviation
    gamma: jax.Array
    labels: Labels | None
    extra: Any
    # What turns any other model of the solver's into the user's terms: columns without their
    # design, and the level that the outcome lost.
    units: tuple[Columns, jax.Array]
    baseline: Baseline | None  # of Cox's models, if they were kept
    grid_end: jax.Array  # a `GridEnd`


def estimate(solver: Solver, data: Data, options: PathOptions, request: Any) -> Estimate:
    """Run a solver."""
    task, level = set_up(data, options, request)
    return report(solver.solve(task), task, level)


@stage()
def set_up(data: Data, options: PathOptions, request: Any) -> tuple[Task, jax.Array]:
    """A solver's task, and the level that its outcome has lost."""
    assert data.y.shape[:1] == data.weight.shape
    assert data.X.shape == (len(data.offset), len(options.lower))
    columns = make_columns(data, options.fit_intercept)
    valid = data.is_valid() & options.is_valid() & request.is_valid(data)
    rows, level = recentred_outcome(data, options)
    return Task(columns, rows, options, request, valid), level


@stage()
def report(found: Solution, task: Task, level: jax.Array) -> Estimate:
    """What a solver found, in the user's terms."""

    def if_valid(values: jax.Array) -> jax.Array:
        return jnp.where(task.valid, values, jnp.nan)

    predictor = ratio = None
    if found.coef is not None:
        predictor = task.columns.predictor(if_valid(found.coef), task.rows, level)
        ratio = if_valid(jnp.where(found.explained < 0, 0, found.explained))
    return Estimate(
        predictor,
        ratio,
        if_valid(found.lambdas),
        if_valid(found.kkt),
        jnp.where(task.valid, found.status, Status.INVALID_INPUT.value),
        found.n_steps,
        divide_or_zero(task.columns.unit, found.inverse_scale[1:]),
        # Copies are on the device with the rest, wherever the arguments were.
        jnp.copy(task.options.gamma),
        jax.tree.map(jnp.copy, task.rows.labels),
        found.extra,
        (task.columns._replace(design=None), level),  # type: ignore[arg-type]
        _baseline(found, task),
        jnp.copy(found.grid_end),
    )


def _baseline(found: Solution, task: Task) -> Baseline | None:
    if found.coef is None or (family := task.options.family).has_intercept:
        return None
    rows, coef = harmless_unless(task.valid, (task.rows, found.coef))
    return family.baseline(rows.outcome, task.columns.design.times(coef) + rows.offset[None])
