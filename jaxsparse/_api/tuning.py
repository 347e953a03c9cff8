"""`tune_penalty`: minimise cross-validated deviance by gradient descent."""

from collections.abc import Collection
from typing import Any

import numpy as np
import optax

from jaxsparse._api.entry import takes_rows
from jaxsparse._families.metrics import METRICS
from jaxsparse._inputs.buckets import unpadded
from jaxsparse._inputs.checks import as_choice, as_count, require, require_memory
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._methods.options import prepare, require_known
from jaxsparse._path.batch import Batch
from jaxsparse._path.grid import prepare_grid, single_lambda
from jaxsparse._path.plan import plan_path
from jaxsparse._resampling.folds import Folds, prepare_folds, with_row_groups
from jaxsparse._resampling.tuning import Descent, tune_by_descent
from jaxsparse._results.penalised import glm_fit
from jaxsparse._results.report import warn_of_problems
from jaxsparse._results.tuning import TunedPenalty

_TUNABLE = ("lam", "l1_ratio", "group_factors")


_DEFAULT_OPTIMIZER = optax.adam(0.15)


@takes_rows
def tune_penalty(
    X: Any,
    y: Any,
    *,
    optimizer: optax.GradientTransformation | None = None,
    n_steps: int = 50,
    tune: Collection[str] | None = None,
    lam: Any = None,
    l1_ratio: Any = None,
    feature_groups: Any = None,
    key: Any = 0,
    n_folds: int = 5,
    n_repeats: int = 1,
    folds: Any = None,
    row_groups: Any = None,
    **options: Any,
) -> TunedPenalty:
    """Tune a penalty by descending its cross-validated deviance (Bertrand et al., 2022).

    The optimiser sees `logit(l1_ratio)`, and the logarithms of `lam`, the groups' factors and the
    deviance.
    The loss is only piecewise smooth and has local minima, so the best point visited is returned.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        optimizer: Any optax optimiser, line searches included; by default `optax.adam(0.15)`.
        n_steps: How many steps it takes.
        tune: Which of "lam", "l1_ratio" and "group_factors" to tune; by default all.
        lam: Where to start; by default at a fifth of `lambda_max`.
        l1_ratio: Where to start: by default 0.9, or 1 if it is not tuned. If it is tuned, a start
            of 0 or 1 is moved inside by 0.01.
        feature_groups: (p,) each column's group, numbered from 0. Each group gets one factor,
            which multiplies `penalty_factor`. Under `jit` it must be a constant.
        key: As in `fit_cv`. The folds stay the same throughout.
        n_folds: As in `fit_cv`.
        n_repeats: As in `fit_cv`.
        folds: As in `fit_cv`.
        row_groups: As in `fit_cv`.
        **options: The other options of `fit_glm`, except `max_features`, `penalty` and `gamma`.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 20))
        >>> y = X[:, :10].sum(axis=1) + rng.normal(size=100)
        >>> tuned = js.tune_penalty(X, y, family="gaussian", feature_groups=np.arange(20) // 10)
        >>> bool(tuned.group_factors[1] > 3 * tuned.group_factors[0])
        True
    """
    if refused := {"max_features", "penalty", "gamma", "within_groups"} & set(options):
        raise ValueError(f"tune_penalty takes no {min(refused)}")
    require_known(
        options, without=("max_features", "penalty", "gamma", "within_groups", "l1_ratio")
    )
    listed = _TUNABLE if tune is None else [tune] if isinstance(tune, str) else tune
    names = tuple(sorted({as_choice("tune", name, _TUNABLE) for name in listed}))
    if not names:
        raise ValueError(f"tune is empty; the valid ones are {list(_TUNABLE)}")
    if names == ("group_factors",) and feature_groups is None:
        raise ValueError("tuning 'group_factors' needs feature_groups")
    if l1_ratio is None:
        l1_ratio = 0.9 if "l1_ratio" in names else 1.0
    data, checked = prepare(X, y, l1_ratio=l1_ratio, **options)
    dtype = data.X.dtype
    groups = _check_groups(feature_groups, data)
    start = prepare_grid(None, 1, None, dtype) if lam is None else single_lambda(lam, dtype)
    if start.lambdas is not None and "lam" in names:
        require("lam", start.lambdas[0], lambda lam: lam > 0, "positive to be tuned")
    data = with_row_groups(data, row_groups)
    folds, n_folds = prepare_folds(data, key, n_folds, n_repeats, folds)
    members = Folds(folds, n_folds, METRICS["deviance"])
    plan = plan_path(data.X.shape, checked, 1, 1 + members.count, repeated=True)
    require_memory(plan.bytes, "lower n_repeats, or use fewer columns")
    optimizer = _DEFAULT_OPTIMIZER if optimizer is None else optimizer
    if not isinstance(optimizer, optax.GradientTransformation):
        raise ValueError(f"optimizer must be like optax.adam(0.1), but it is {optimizer!r}")
    n_steps = as_count("n_steps", n_steps, 1)
    search = Descent(names, int(groups.max()) + 1, optimizer, n_steps)
    batch = Batch(start, plan, members, keeps_path=False)
    found = tune_by_descent(data.for_solver(), checked, batch, groups, search)
    tuned = TunedPenalty(
        *found[:-1], unpadded(folds, len(data.y)), glm_fit(found.fit, data, checked)
    )
    warn_of_problems(tuned, data, checked.penalty_factor)
    return tuned


def _check_groups(feature_groups: Any, data: Data) -> np.ndarray:
    p = data.X.shape[1]
    if feature_groups is None:
        return np.zeros(p, np.int32)
    if is_traced(feature_groups):
        raise ValueError("feature_groups sets a shape, so under jit it must be a constant")
    groups = data.per_feature("feature_groups", feature_groups)
    numbers = np.arange(len(np.unique(groups)))
    require(
        "feature_groups", groups, lambda g: np.isin(g, numbers), "numbered from 0, without gaps"
    )
    return groups.astype(np.int32)
