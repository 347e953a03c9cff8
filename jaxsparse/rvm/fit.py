"""`fit_rvm`."""

from typing import Any

from jaxsparse._core.checks import as_choice, as_flag, require_memory
from jaxsparse._core.data import prepare_data
from jaxsparse._core.status import warn_of_problems
from jaxsparse.families import FAMILIES
from jaxsparse.rvm.options import MAX_STEPS, TOL, Options
from jaxsparse.rvm.results import RVMFit
from jaxsparse.rvm.solve import solve


def fit_rvm(
    X: Any,
    y: Any,
    *,
    family: str = "binomial",
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    positive_class: Any = None,
    missing: str | None = None,
    method: str = "sequential",
    noise_std: Any = None,
    keep: Any = None,
    tol: Any = TOL,
    max_steps: Any = MAX_STEPS,
    max_features: int | None = None,
) -> RVMFit:
    """Fit a relevance vector machine: a linear model with one prior precision per feature.

    The precisions maximise the evidence (Tipping and Faul, 2003), which sends most of them to
    infinity and so prunes their features. There is no penalty to tune, and no kernel.

    Args:
        X: (n, p) features. Their units do not matter.
        y: (n,) outcomes. For "binomial": two distinct labels, or shares within [0, 1].
        family: "binomial", "gaussian" or "poisson".
        sample_weight: (n,) counts. They are not normalised: 2 means that a row was seen twice.
        offset: (n,) known part of the linear predictor.
        fit_intercept: Whether to fit an intercept, which has a flat prior.
        positive_class: The label to model; by default the greater, or the later level.
        missing: What to do about NaN: by default refuse it. "drop" leaves its row out, and
            "median" fills it. Either leaves out a row with no outcome.
        method: "sequential" starts empty. "fixed_point" starts with every feature and prunes,
            which is slower, and usually ends at another local maximum.
        noise_std: For "gaussian", the noise's standard deviation; by default it is estimated.
        keep: Features that are never pruned or shrunk: names, positions or a boolean mask.
        tol: The largest `max_gain`, in log evidence, at which the fit counts as converged.
        max_steps: The most Newton steps in all.
        max_features: The model's capacity; by default `min(p, max(n, 31), 1023)`. Where it
            binds, the status is `MAX_FEATURES`.

    Raises:
        ValueError: If concrete arguments are invalid. Traced ones give `INVALID_INPUT` instead.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> X = np.random.default_rng(0).normal(size=(60, 200))
        >>> rvm = js.fit_rvm(X, X[:, 3] - X[:, 7] > 0)
        >>> bool(rvm.converged), bool(rvm.coef[3] > 0 > rvm.coef[7])
        (True, True)
    """
    likelihood = FAMILIES[as_choice("family", family, FAMILIES)]
    fit_intercept = as_flag("fit_intercept", fit_intercept)
    data = prepare_data(
        X,
        y,
        sample_weight,
        offset,
        outcome=likelihood.outcome,
        positive_class=positive_class,
        missing=missing,
        fit_intercept=fit_intercept,
    )
    options = Options.checked(
        data,
        likelihood,
        fit_intercept,
        method=method,
        noise_std=noise_std,
        keep=keep,
        tol=tol,
        max_steps=max_steps,
        max_features=max_features,
    )
    require_memory(options.fit_bytes(*data.X.shape), "lower max_features, or use fewer columns")
    fit = solve(data, options)
    warn_of_problems(fit)
    return fit
