"""`fit_path`, `fit_glm` and `fit_constrained`."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from jaxsparse._families.choosing import require_one_outcome
from jaxsparse._families.family import Family
from jaxsparse._inputs.buckets import bucket
from jaxsparse._inputs.checks import Array, as_choice, as_scalar, require_memory
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._inputs.unpenalised import warn_if_unpenalised
from jaxsparse._methods.constrained import Budget, solve_constrained
from jaxsparse._methods.grouped import ACROSS_CLASSES, GROUPED
from jaxsparse._methods.options import PENALTIES, check_options, require_known
from jaxsparse._methods.slope import weights_by_rank
from jaxsparse._models.model import STATIC, Account, Cost, Model
from jaxsparse._models.path_fit import GLMFit, PathFit, glm_fit, path_fit
from jaxsparse._models.starts import coefficients_of
from jaxsparse._path.batch import fit_alone
from jaxsparse._path.grid import Grid, prepare_grid, single_lambda
from jaxsparse._path.options import MAX_STEPS, PathOptions
from jaxsparse._path.pipeline import Estimate
from jaxsparse._path.plan import Plan, general_bytes, plan_path
from jaxsparse._penalties.concave import ConcavePenalty
from jaxsparse._results.kept import KeptModel


@takes_rows
def fit_path(
    X: Any,
    y: Any,
    *,
    family: str | Family = "binomial",
    ties: str = "efron",
    penalty: str | ConcavePenalty = "lasso",
    gamma: Any = None,
    l1_ratio: Any = 1.0,
    feature_groups: Any = None,
    grouped: bool = False,
    within_groups: Any = 0.0,
    slope_weights: Any = None,
    lambdas: Any = None,
    n_lambdas: int = 100,
    lambda_min_ratio: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    penalty_factor: Any = None,
    keep: Any = None,
    screen: Any = None,
    lower: Any = None,
    upper: Any = None,
    fit_intercept: bool = True,
    standardize: bool = True,
    positive_class: Any = None,
    missing: str | None = None,
    tol: Any = 1e-4,
    max_steps: Any = MAX_STEPS,
    max_features: int | None = None,
    memory_budget: float | None = None,
    init: Any = None,
) -> PathFit:
    """Fit the lasso, the elastic net or ridge along a grid of penalties.

    Each point minimises the weighted mean of the loss plus
    `lam * sum(v * (l1_ratio * |s * b| + (1 - l1_ratio) / 2 * (s * b)**2))`, where `v` is
    `penalty_factor` and `s` each column's standard deviation. This is the model of Friedman,
    Hastie and Tibshirani (2010), so `lam` means what it does in glmnet.

    Args:
        X: (n, p) features: an array, a sparse matrix of SciPy or JAX, or a pandas or polars
            frame. A JAX array whose columns are divided among devices stays so.
        y: (n,) outcomes. For "binomial": two distinct labels, or proportions within [0, 1].
            For "multinomial": labels, or (n, K) indicators, which a traced `y` must be. For
            "cox": a `Survival`, or a record array of scikit-survival. For "gaussian" it may be
            (n, m): the outcomes then share one support, and the penalty is on each feature's
            Euclidean norm over them.
        family: "binomial", "multinomial", "gaussian", "poisson" or "cox"; or an object: `Gamma`,
            `Huber`, or a `Family` of your own.
        ties: For "cox": "efron" or "breslow".
        penalty: "lasso"; or, to shrink the selected features less, "relaxed", "adaptive", "scad"
            or "mcp"; or "slope", which asks more of the first features to enter than of the last.
            Or a `ConcavePenalty` of your own.
        gamma: For "relaxed", the lasso's weight in a blend with the unpenalised refit (0). For
            "adaptive", the power of the weights (1). For "scad" (3.7) and "mcp" (3), the size in
            lambdas from which a coefficient is not shrunk. For "slope", the false discovery rate
            of its Benjamini-Hochberg weights (0.1).
        l1_ratio: 1 is the lasso, 0 is ridge, and between them is the elastic net.
        feature_groups: A label for each column. Features with the same label enter and leave
            together, by the group lasso. With "columns", those are a frame's text columns' levels.
        grouped: For "multinomial": whether a feature enters and leaves for all classes together.
        within_groups: The share of the L1 term that still selects single features within a
            group. 0 is the group lasso, and 1 the lasso.
        slope_weights: For "slope": (p,) weights of your own, the largest coefficient's first.
        lambdas: A grid of your own, in any order. It overrides the next two arguments.
        n_lambdas: The length of the automatic grid, which starts where all coefficients are 0.
        lambda_min_ratio: The grid's last lambda over its first. By default it is 1e-4, or 0.01
            where the features outnumber the rows, the rarest class's rows, or half of the events.
        sample_weight: (n,) weights. A row of weight 0 has no effect at all.
        offset: (n,) known part of the linear predictor; (n, K) for K classes or outcomes.
        penalty_factor: (p,) factors, used as given. 0 leaves a column unpenalised, and infinity
            keeps it out.
        keep: Features to leave unpenalised, whatever their factor: names, positions or a boolean
            mask.
        screen: Use only so many of the penalised features: those with the largest standardised
            score under the null model, or that of `keep`. For two classes or more, or a quantity,
            the null model's ranking is the F test's. Each fold filters on its own training rows.
        lower: Lower bounds on the coefficients, a number or (p,), at most 0.
        upper: Upper bounds on the coefficients, a number or (p,), at least 0.
        fit_intercept: Whether to fit an intercept, which is never penalised. Cox's model has none.
        standardize: With False, `s` is 1. Coefficients are on the scale of X either way.
        positive_class: The label to model; by default the greater, whatever its case, or a
            categorical's later level.
        missing: What to do about NaN: by default refuse it. "drop" leaves its row out, and
            "median" fills it. Either leaves out a row with no outcome.
        tol: The largest `kkt` at which a point counts as converged.
        max_steps: The most Newton steps at any one lambda. A solver may first try up to as
            many quasi-Newton steps.
        max_features: Stop where more features than this would be selected. Later points repeat
            the last valid fit, with the status `MAX_FEATURES`.
        memory_budget: The bytes of working memory, besides `X`, for fits that run side by side:
            the folds of `fit_cv`, or the fits of a `jax.vmap`. By default a map over outcomes
            holds about 24 times `X`, so on a GPU a larger budget can make it much faster.
        init: An earlier fit to the same features, or (p,) coefficients, from which to start at
            the largest of your `lambdas`. It changes only the time. SCAD, MCP and a fit with
            `max_features` ignore it, since their answers depend on the way down.

    Raises:
        ValueError: An argument is invalid. Inside `jit` or `vmap`, a bad value gives the status
            `INVALID_INPUT` instead.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> X = np.random.default_rng(0).normal(size=(60, 200))
        >>> path = js.fit_path(X, X[:, 3] - X[:, 7] > 0)
        >>> path.coef.shape, bool(path.converged.all())
        ((100, 200), True)
        >>> np.flatnonzero(path.at(0.2).coef)
        array([3, 7])
    """
    return PathModel.run(**locals())


@takes_rows
def fit_glm(X: Any, y: Any, lam: Any, *, init: Any = None, **options: Any) -> GLMFit:
    """Fit the lasso, the elastic net or ridge at one penalty, `lam`.

    `options` are those of `fit_path`, but for the three that describe a grid. In a loop where the
    data or `lam` move a little, `init=` the last result saves most of the solver's steps.

    Example:
        >>> import jaxsparse as js
        >>> fit = js.fit_glm([[-1.0], [1.0]], [0.0, 4.0], 0.5, family="gaussian")
        >>> round(float(fit.intercept), 3), round(float(fit.coef[0]), 3)
        (2.0, 1.5)
    """
    return GLMModel.run(X, y, lam=lam, init=init, **options)


@takes_rows
def fit_constrained(X: Any, y: Any, t: Any, *, penalty: str = "lasso", **options: Any) -> GLMFit:
    """Minimise the loss subject to a budget `t` for the size of the coefficients.

    The result's `lam` is the penalty at which `fit_glm` gives the same fit. It is 0 where the
    constraint is slack.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        t: The budget, at least 0.
        penalty: "lasso" requires `sum(v * |s * b|) <= t`, and "ridge" `sum(v * (s * b)**2) <= t`,
            with `v` and `s` as in `fit_path`.
        **options: The other options of `fit_glm`, except `l1_ratio`, `gamma`, `max_features`,
            `init`, `screen` and those of the group lasso.

    Example:
        >>> import jaxsparse as js
        >>> fit = js.fit_constrained([[-1.0], [1.0]], [0.0, 4.0], 1.5, family="gaussian")
        >>> round(float(fit.coef[0]), 3), round(float(fit.lam), 3)
        (1.5, 0.5)
    """
    return ConstrainedModel.run(X, y, t=t, penalty=penalty, **options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PathModel(Model):
    """A penalty along a grid."""

    options: PathOptions
    grid: Grid
    guess: Array | None = None  # at the largest lambda

    name = "path"

    @classmethod
    def checked(
        cls,
        data: Data,
        /,
        lambdas: Any = None,
        n_lambdas: int = 100,
        lambda_min_ratio: Any = None,
        **options: Any,
    ) -> tuple[Data, Self]:
        grid = prepare_grid(lambdas, n_lambdas, lambda_min_ratio, data.X.dtype)
        return data, cls._on(grid, data, **options)

    @classmethod
    def _on(cls, grid: Grid, data: Data, init: Any = None, **given: Any) -> Self:
        require_known(given)
        options = check_options(data, **given)
        warn_if_unpenalised(data, grid.lambdas, options.penalty_factor, given["fit_intercept"])
        return cls(options, grid, coefficients_of(init, data, grid))

    def fit(self, data: Data) -> Any:
        return self.result(fit_alone(data, self.options, self.grid, self.guess), data)

    def result(self, found: Estimate, data: Data) -> Any:
        """From what the solver reported."""
        return path_fit(found, data, self)

    def cost(self, shape: tuple[int, int]) -> Cost:
        plan = plan_path(shape, self.options, self.grid.size, repeated=self.repeated)
        return cost_of_plan(plan, self.options, self.grid.size)

    def account(self) -> Account:
        kind, words = describe_options(self.options)
        return Account(kind, f"penalised regression: {words}, at a lambda that was given")

    def settings(self) -> dict[str, Any]:
        return self.options.settings() | self.grid.settings()

    def kept(self) -> KeptModel:
        """As its results keep it."""
        return keep_options(self.options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GLMModel(PathModel):
    """A path of one point."""

    is_point: bool = dataclasses.field(default=True, metadata=STATIC)  # or JAX sees a `PathModel`

    name = "glm"

    @classmethod
    def checked(cls, data: Data, /, lam: Any, **options: Any) -> tuple[Data, Self]:  # type: ignore[override]
        return data, cls._on(single_lambda(lam, data.X.dtype), data, **options)

    def result(self, found: Estimate, data: Data) -> GLMFit:
        return glm_fit(found, data, self)

    @property
    def has_own_limit(self) -> bool:
        return False  # past it, there is no fit at this lambda

    @classmethod
    def arguments_of(cls, result: Any) -> dict[str, Any]:
        """For a path, all but `lam`."""
        arguments, penalty, gamma = super().arguments_of(result), result.penalty, result.gamma
        arguments |= {"lam": result.lam} if isinstance(result, GLMFit) else {}
        if penalty in (GROUPED.name, ACROSS_CLASSES.name):
            return arguments | {"within_groups": gamma, "grouped": penalty == ACROSS_CLASSES.name}
        if "penalty" in arguments:  # the user's own
            return arguments | {"gamma": gamma}
        if (weights := arguments.get("slope_weights")) is not None:
            usual = weights_by_rank(None, jax.device_get(gamma), len(weights))
            if is_traced(weights, usual) or not np.allclose(weights, usual, rtol=1e-5):
                return arguments | {"penalty": penalty}
            del arguments["slope_weights"]
        return arguments | {
            "penalty": penalty,
            "gamma": gamma if PENALTIES[penalty].has_gamma else None,
        }


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ConstrainedModel(Model):
    """The lasso or ridge, within a budget for the coefficients' size."""

    options: PathOptions
    budget: Budget
    penalty: str = dataclasses.field(metadata=STATIC)

    name, reads = "constrained", ("sparse",)

    @classmethod
    def checked(cls, data: Data, /, t: Any, penalty: str, **given: Any) -> tuple[Data, Self]:  # type: ignore[override]
        others = ("l1_ratio", "gamma", "max_features", "slope_weights")
        others += ("feature_groups", "within_groups", "grouped", "screen")  # type: ignore[assignment]
        if refused := given.keys() & others:
            raise ValueError(f"fit_constrained takes no {min(refused)}")
        require_known(given, without=(*others, "penalty"))
        require_one_outcome(given["family"], "fit_constrained")
        l1_ratio = float(as_choice("penalty", penalty, ("lasso", "ridge")) == "lasso")
        t = as_scalar("t", t, data.X.dtype, lambda t: t >= 0, "non-negative")
        return data, cls(check_options(data, l1_ratio=l1_ratio, **given), Budget(t), penalty)

    def fit(self, data: Data) -> GLMFit:
        shape, _, n_bytes, *_ = self.cost(data.X.shape)
        require_memory(n_bytes, "use fewer rows or columns of X")
        options = self.options.for_solver(shape[1])
        return glm_fit(solve_constrained(data.for_solver(shape), options, self.budget), data, self)

    def cost(self, shape: tuple[int, int]) -> Cost:
        padded_shape = bucket(*shape, self.options.storage.is_plain and not self.repeated)
        return Cost(padded_shape, ("proximal Newton",), general_bytes(shape, self.options))

    def account(self) -> Account:
        return Account(self.penalty, f"penalised regression: {self.penalty}, within a budget")

    def settings(self) -> dict[str, Any]:
        return self.options.settings() | {"t": self.budget.t}

    def kept(self) -> KeptModel:
        """As its results keep it."""
        arrays = keep_options(self.options).arrays | {"t": self.budget.t}
        others = {name: arrays[name] for name in arrays.keys() - {"l1_ratio"}}
        return KeptModel.of(ConstrainedModel, others, penalty=self.penalty)


def keep_options(options: PathOptions, is_tuned: bool = False) -> KeptModel:
    """All are leaves, so that fits with different options can be stacked, or carried by a loop.

    The penalty's name and gamma are the result's own.
    """
    names = ("l1_ratio", "lower", "upper", "feature_groups", "slope_weights", "tol", "max_steps")
    arrays = {name: getattr(options, name) for name in (*names, "fit_intercept", "standardize")}
    arrays["screen"], factor = options.screen, options.penalty_factor
    arrays["penalty_factor"] = (
        np.ones(len(options.lower), options.tol.dtype) if factor is None else factor
    )
    own = {"penalty": options.recipe.own_object} if options.recipe.own_object else {}
    return KeptModel.of(GLMModel, arrays, **own).marked(is_tuned=np.bool_(is_tuned))


def cost_of_plan(plan: Plan, options: PathOptions, n_lambdas: int, n_fits: int = 1) -> Cost:
    """Of a batch of paths."""
    floats = (n_lambdas * options.family.n_members + 7) * plan.shape[1] + n_lambdas * plan.shape[0]
    return Cost(
        plan.shape,
        plan.describe(),
        plan.bytes,
        floats * options.tol.dtype.itemsize,
        n_fits,
        min(n_fits, plan.n_threads * plan.width * plan.group),
        plan.n_threads,
    )


TITLES = {
    "lasso": "lasso",
    "rvm": "RVM",
    "elastic_net": "elastic net",
    "ridge": "ridge",
    "group": "group lasso",
    "grouped": "grouped lasso",
    "slope": "SLOPE",
    "relaxed": "relaxed lasso",
    "adaptive": "adaptive lasso",
    "scad": "SCAD",
    "mcp": "MCP",
    "forward": "forward",
    "subsets": "best subset",
}


def describe_options(options: PathOptions, mixes: Array | None = None) -> tuple[str, str]:
    """The name of such a method in a study, and a phrase for it."""
    share = float(options.l1_ratio if mixes is None else np.mean(mixes))
    kind, details = options.recipe.name, []
    kind = "lasso" if options.family.shares_support else kind  # which they have no other form of
    if (share < 1 and kind == "lasso") or (share == 0 and kind in ("group", "grouped")):
        kind = "elastic_net" if share else "ridge"
    if mixes is not None:
        details.append(f"l1_ratio {' or '.join(f'{mix:g}' for mix in mixes[::-1])}, tuned too")
    elif share < 1 and kind != "ridge":
        details.append(f"l1_ratio {share:g}")
    if options.recipe.has_gamma:
        details.append("gamma tuned too" if options.gamma.ndim else f"gamma {options.gamma:g}")
    if options.feature_groups is not None:
        details.append(f"{len(np.unique(options.feature_groups))} groups")
        details += [f"within_groups {options.gamma:g}"] * bool(options.gamma)
    details += [f"on the {options.screen} features that score best alone"] * (
        options.screen is not None
    )
    details += ["unstandardised features"] * (not options.standardize)
    details += ["bounds"] * bool(np.isfinite([options.lower, options.upper]).any())
    if options.penalty_factor is not None:
        details += ["penalty factors"] * (not np.isin(options.penalty_factor, (0, 1)).all())
    return kind, TITLES.get(kind, kind) + (f" ({', '.join(details)})" if details else "")
