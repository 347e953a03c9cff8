"""`fit_path` and `fit_glm`."""

from typing import Any

from jaxsparse._api.entry import takes_rows
from jaxsparse._api.starts import coefficients_of
from jaxsparse._inputs.buckets import bucket
from jaxsparse._inputs.checks import as_choice, as_scalar, require_memory
from jaxsparse._inputs.unpenalised import warn_if_unpenalised
from jaxsparse._methods.constrained import Budget, solve_constrained
from jaxsparse._methods.options import EVERYTHING, prepare, require_known
from jaxsparse._path.batch import fit_alone
from jaxsparse._path.grid import prepare_grid, single_lambda
from jaxsparse._path.options import MAX_STEPS
from jaxsparse._path.plan import general_bytes
from jaxsparse._results.penalised import GLMFit, PathFit, glm_fit, path_fit
from jaxsparse._results.report import warn_of_problems


@takes_rows
def fit_path(
    X: Any,
    y: Any,
    *,
    family: str = "binomial",
    ties: str = "efron",
    penalty: str = "lasso",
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
            "cox": a `Survival`, or a record array of scikit-survival.
        family: "binomial", "multinomial", "gaussian", "poisson" or "cox".
        ties: For "cox": "efron" or "breslow".
        penalty: "lasso"; or, to shrink the selected features less, "relaxed", "adaptive", "scad"
            or "mcp"; or "slope", which asks more of the first features to enter than of the last.
            A multinomial fit takes only "lasso".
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
        offset: (n,) known part of the linear predictor; (n, K) for K classes.
        penalty_factor: (p,) factors, used as given. 0 leaves a column unpenalised, and infinity
            keeps it out.
        keep: Features to leave unpenalised, whatever their factor: names, positions or a boolean
            mask.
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
    data, options = prepare(
        X,
        y,
        EVERYTHING,
        family=family,
        ties=ties,
        penalty=penalty,
        gamma=gamma,
        l1_ratio=l1_ratio,
        feature_groups=feature_groups,
        grouped=grouped,
        within_groups=within_groups,
        slope_weights=slope_weights,
        sample_weight=sample_weight,
        offset=offset,
        penalty_factor=penalty_factor,
        keep=keep,
        lower=lower,
        upper=upper,
        fit_intercept=fit_intercept,
        standardize=standardize,
        positive_class=positive_class,
        missing=missing,
        tol=tol,
        max_steps=max_steps,
        max_features=max_features,
        memory_budget=memory_budget,
    )
    grid = prepare_grid(lambdas, n_lambdas, lambda_min_ratio, data.X.dtype)
    warn_if_unpenalised(data, grid.lambdas, options.penalty_factor, bool(options.fit_intercept))
    found = fit_alone(data, options, grid, coefficients_of(init, data, grid))
    path = path_fit(found, data, options)
    warn_of_problems(path, data, options.penalty_factor, has_limit=max_features is not None)
    return path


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
    data, checked = prepare(X, y, EVERYTHING, **options)
    grid = single_lambda(lam, data.X.dtype)
    warn_if_unpenalised(data, grid.lambdas, checked.penalty_factor, bool(checked.fit_intercept))
    found = fit_alone(data, checked, grid, coefficients_of(init, data, grid))
    fit = glm_fit(found, data, checked)
    warn_of_problems(fit, data, checked.penalty_factor)
    return fit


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
            `init` and those of the group lasso.

    Example:
        >>> import jaxsparse as js
        >>> fit = js.fit_constrained([[-1.0], [1.0]], [0.0, 4.0], 1.5, family="gaussian")
        >>> round(float(fit.coef[0]), 3), round(float(fit.lam), 3)
        (1.5, 0.5)
    """
    others: tuple[str, ...] = (
        "l1_ratio",
        "gamma",
        "max_features",
        "feature_groups",
        "within_groups",
    )
    others += ("grouped", "slope_weights", "ties")
    if refused := options.keys() & others:
        raise ValueError(f"fit_constrained takes no {min(refused)}")
    require_known(options, without=(*others, "penalty"))
    l1_ratio = float(as_choice("penalty", penalty, ("lasso", "ridge")) == "lasso")
    data, checked = prepare(X, y, l1_ratio=l1_ratio, **options)
    t = as_scalar("t", t, data.X.dtype, lambda t: t >= 0, "non-negative")
    require_memory(general_bytes(data), "use fewer rows or columns of X")
    shape = bucket(*data.X.shape)
    found = solve_constrained(data.for_solver(shape), checked.for_solver(shape[1]), Budget(t))
    fit = glm_fit(found, data, checked)
    warn_of_problems(fit, data, checked.penalty_factor)
    return fit
