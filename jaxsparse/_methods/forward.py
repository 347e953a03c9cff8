"""Forward stepwise selection, as a solver for the pipeline."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse._inputs.checks import Array, as_choice, as_scalar
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.model_size import ModelSize
from jaxsparse._inputs.units import observations
from jaxsparse._methods.stepwise import on_slots, select_forward
from jaxsparse._methods.stopping import CRITERIA, Rule
from jaxsparse._numerics.derivatives import harmless_unless
from jaxsparse._path.implicit import follow
from jaxsparse._path.options import PathOptions
from jaxsparse._path.pipeline import Estimate, Solution, Solver, Task, estimate
from jaxsparse._path.posing import pose
from jaxsparse._path.steps.newton import proximal_newton
from jaxsparse._runtime.compiling import in_stages, stage

_LARGEST_DEFAULT_MODEL = 255


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ForwardOptions:
    """Where the search starts, and when it stops."""

    threshold: Array
    model_size: ModelSize
    criterion: str = dataclasses.field(metadata={"static": True})

    @classmethod
    def checked(
        cls,
        data: Data,
        threshold: Any = 0.05,
        criterion: str = "search",
        max_features: int | None = None,
        keep: Any = None,
    ) -> "ForwardOptions":
        """From the user's arguments."""
        data.require_counts("forward selection")
        model_size = ModelSize.checked(data, keep, max_features)
        threshold = as_scalar("threshold", threshold, data.X.dtype, _is_level, "above 0, at most 1")
        return cls(threshold, model_size, as_choice("criterion", criterion, CRITERIA))

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. These names are part of its format."""
        return self.model_size.settings() | {
            "threshold": self.threshold,
            "criterion": self.criterion,
        }

    def is_valid(self, data: Data) -> jax.Array:
        """What `checked` would have checked, had the values been concrete."""
        return _is_level(self.threshold)

    def capacity(self, n: int, p: int) -> int:
        """The most features that the model may hold."""
        return self.model_size.capacity(p, default=min(n, _LARGEST_DEFAULT_MODEL))

    def fit_bytes(self, shape: tuple[int, int], n_classes: int) -> int:
        """About what one fit holds, besides the copies of X that a batch shares."""
        (n, p), slots = shape, self.capacity(*shape) + 17
        floats = 4 * n * p + 4 * slots * (n + p + slots)
        return self.threshold.dtype.itemsize * floats * n_classes**2


def _is_level(threshold: Array) -> Array:
    return (threshold > 0) & (threshold <= 1)


@in_stages
def solve_forward(data: Data, options: PathOptions, search: ForwardOptions) -> Estimate:
    """A path of one point. Its `extra` is the features in order of entry, and their p-values."""
    n_bytes = search.fit_bytes(data.X.shape, options.family.n_members)
    return estimate(Solver(_search, _follow, n_bytes), data, options, search)


@stage(has_loops=True)
def _search(task: Task) -> Solution:
    columns, data, options, search, valid = task
    weight, p = jnp.where(valid, data.weight, jnp.nan), len(columns.unit)
    problem, null = pose(columns, data, weight[None], options)
    kept, start = search.model_size.kept_columns, null
    if len(kept):
        start = proximal_newton(on_slots(problem, kept), null, options.max_steps)[0]
    # At this lambda, which no penalty multiplies, the certificate asks for `tol`.
    start = start._replace(lam=problem.certificate.g0[0])
    estimates_noise = options.family.has_dispersion
    rule = Rule(
        search.criterion,
        search.threshold,
        jnp.sum(weight),
        observations(data),
        p,
        estimates_noise,
        options.fit_intercept,
        max(options.family.n_members - 1, 1),
        data.outcome.sample_size(),
    )
    capacity = search.capacity(len(data.y), p)
    end = select_forward(problem, start, kept, capacity, rule, options.max_steps)
    point = problem.point(null.lam, end.coef)
    violation = on_slots(problem, end.slots).violation(point)
    kkt = (violation / problem.certificate.g0)[:1]
    found = Solution.of(problem, null, null.lam[None], end.coef, kkt, end.status, end.n_steps[None])
    return found._replace(extra=(jnp.maximum(end.slots[1:] - 1, -1), end.p_values[1:]))


def _follow(find: Callable[[Task], Solution], task: Task) -> Solution:
    found, valid = find(task), task.valid
    rows = harmless_unless(valid, task.rows)
    problem, null = pose(task.columns, rows, rows.weight[None], task.options)
    problem = on_slots(problem, found.extra[0] + 1)
    coef = problem.X.centred(jnp.where(valid, found.coef, 0))
    coef = follow(problem, found.lambdas, coef, problem.penalty.is_free(coef))
    return found.moving_as(problem, null, found.lambdas, coef, valid)
