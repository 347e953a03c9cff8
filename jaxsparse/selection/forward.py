"""`fit_forward`: forward stepwise selection."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._core.checks import Array, as_choice, as_scalar, require_memory
from jaxsparse._core.columns import Columns
from jaxsparse._core.compiling import jit
from jaxsparse._core.data import Data
from jaxsparse._core.derivatives import harmless_unless
from jaxsparse._core.model_size import ModelSize
from jaxsparse._core.naming import without_names
from jaxsparse._core.status import describe_failures, warn_of_problems
from jaxsparse.families import GAUSSIAN
from jaxsparse.glm.implicit import follow
from jaxsparse.glm.newton import proximal_newton
from jaxsparse.glm.options import MAX_STEPS, Options, prepare
from jaxsparse.glm.problem import pose
from jaxsparse.glm.solve import Solution, Solver, solve_with
from jaxsparse.glm.stepwise import on_slots, select_forward
from jaxsparse.glm.stopping import CRITERIA, Rule
from jaxsparse.models import Model

_LARGEST_DEFAULT_MODEL = 255


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class ForwardFit(Model):
    """The unpenalised fit on the features that forward selection chose.

    Attributes:
        order: (max_features,) the features in the order in which they entered, and then -1.
        p_values: (max_features,) of each step's test, and NaN for the others and for `keep`.
            Each feature was the best of many, so these are far too small to be taken as they are.
        deviance_ratio: The share of the null model's deviance that the fit explains.
        kkt: The largest gradient on the selected features, relative to the null gradient.
        status: A `Status` value.
    """

    order: jax.Array
    p_values: jax.Array
    deviance_ratio: jax.Array
    kkt: jax.Array

    def _columns(self) -> dict[str, Array]:
        order, columns = np.asarray(self.order), np.full((2, len(self.coef)), np.nan)
        steps = np.flatnonzero(order >= 0)
        columns[:, order[steps]] = steps + 1, np.asarray(self.p_values)[steps]
        return {"coef": self.coef, "step": columns[0], "p_value": columns[1]}

    def _importance(self) -> jax.Array:
        return jnp.asarray(np.nan_to_num(1 / self._columns()["step"]))

    def _headline(self) -> list[str]:
        return [
            f"Forward selection ({self._outcome}); its p-values are not valid after selection",
            self._verdict(f"deviance explained {self.deviance_ratio:.1%}", f"kkt {self.kkt:.1e}"),
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "forward selections")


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
        criterion: str = "test",
        max_features: int | None = None,
        keep: Any = None,
    ) -> "ForwardOptions":
        """From the user's arguments."""
        data.require_counts("forward selection")
        model_size = ModelSize.checked(data, keep, max_features)
        threshold = as_scalar("threshold", threshold, data.X.dtype, _is_level, "above 0, at most 1")
        return cls(threshold, model_size, as_choice("criterion", criterion, CRITERIA))

    def capacity(self, n: int, p: int) -> int:
        """The most features that the model may hold."""
        return self.model_size.capacity(p, default=min(n, _LARGEST_DEFAULT_MODEL))

    def fit_bytes(self, n: int, p: int) -> int:
        """About what one fit holds, besides the copies of X that a batch shares."""
        slots = self.capacity(n, p) + 17
        return self.threshold.dtype.itemsize * (4 * n * p + 4 * slots * (n + p + slots))


def fit_forward(
    X: Any,
    y: Any,
    *,
    family: str = "binomial",
    threshold: Any = 0.05,
    criterion: str = "test",
    max_features: int | None = None,
    keep: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    positive_class: Any = None,
    missing: str | None = None,
    tol: Any = 1e-4,
    max_steps: Any = MAX_STEPS,
) -> ForwardFit:
    """Start empty, add the feature that improves the fit most, and stop when that is too little.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        family: "binomial", "gaussian" or "poisson".
        threshold: The p-value below which a feature enters: of the F test for "gaussian", and
            else of the likelihood-ratio test. With many features, a fixed one admits noise.
        criterion: "test" uses `threshold`. "aic", "bic" and "ebic" (the extended BIC, which
            allows for p) go on while that criterion falls.
        max_features: The model's capacity; by default `min(p, n, 255)`. Where it binds, the status
            is `MAX_FEATURES`.
        keep: Features to start with: names, positions or a boolean mask.
        sample_weight: (n,) counts: the tests take their sum as the number of rows.
        offset: This and the other arguments are those of `fit_path`.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(120, 8))
        >>> y = X[:, 5] - 2 * X[:, 1] + rng.normal(size=120)
        >>> fit = js.fit_forward(X, y, family="gaussian", criterion="ebic")
        >>> fit.order[: fit.n_nonzero].tolist()
        [1, 5]
    """
    data, options = prepare(
        X,
        y,
        family=family,
        sample_weight=sample_weight,
        offset=offset,
        fit_intercept=fit_intercept,
        positive_class=positive_class,
        missing=missing,
        tol=tol,
        max_steps=max_steps,
    )
    search = ForwardOptions.checked(data, threshold, criterion, max_features, keep)
    require_memory(search.fit_bytes(*data.X.shape), "lower max_features, or use fewer columns")
    fit = solve_forward(data, options, search)
    warn_of_problems(fit)
    return fit


def _is_level(threshold: Array) -> Array:
    return (threshold > 0) & (threshold <= 1)


@without_names
@jit
def solve_forward(data: Data, options: Options, search: ForwardOptions) -> ForwardFit:
    """The pure function behind `fit_forward`."""
    solver = Solver(_search, _follow, search.fit_bytes(*data.X.shape))
    path, (slots, p_values) = solve_with(solver, data, options, search, _is_level(search.threshold))
    return ForwardFit(
        order=jnp.maximum(slots[1:] - 1, -1),
        p_values=p_values[1:],
        deviance_ratio=path.deviance_ratio[0],
        kkt=path.kkt[0],
        status=path.status[0],
        _linear=path._linear,
        _scale=path._scale,
        _labels=path._labels,
        _family=path._family,
    )


def _search(
    columns: Columns, data: Data, options: Options, search: ForwardOptions, valid: jax.Array
) -> Solution:
    weight, p = jnp.where(valid, data.weight, jnp.nan), len(columns.unit)
    problem, null = pose(columns, data.y, data.offset, weight[None], options)
    kept, start = search.model_size.kept_columns, null
    if len(kept):
        start = proximal_newton(on_slots(problem, kept), null, options.max_steps)[0]
    # At this lambda, which no penalty multiplies, the certificate asks for `tol`.
    start = start._replace(lam=problem.certificate.g0[0])
    estimates_noise = options.family == GAUSSIAN
    rule = Rule(
        search.criterion, search.threshold, weight.sum(), p, estimates_noise, options.fit_intercept
    )
    capacity = search.capacity(len(data.y), p)
    end = select_forward(problem, start, kept, capacity, rule, options.max_steps)
    point = problem.point(null.lam, end.coef)
    violation = on_slots(problem, end.slots).violation(point.coef, point.gradient, point.lam)
    kkt = violation / problem.certificate.g0
    found = Solution.of(problem, null, null.lam[None], end.coef, kkt, end.status)
    return found._replace(extra=(end.slots, end.p_values))


def _follow(
    found: Solution,
    columns: Columns,
    data: Data,
    options: Options,
    search: ForwardOptions,
    valid: jax.Array,
) -> Solution:
    data = harmless_unless(valid, data)
    problem, null = pose(columns, data.y, data.offset, data.weight[None], options)
    problem = on_slots(problem, found.extra[0])
    coef = problem.centred(jnp.where(valid, found.coef, 0))
    coef = follow(problem, found.lambdas, coef, problem.coordinates.is_free(coef))
    return found.moving_as(problem, null, found.lambdas, coef, valid)
