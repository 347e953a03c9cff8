"""`fit_cv`: choose lambda by cross-validation."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._core.checks import as_choice, require_memory
from jaxsparse._core.columns import make_columns
from jaxsparse._core.compiling import jit
from jaxsparse._core.data import Data
from jaxsparse._core.naming import without_names
from jaxsparse._core.report import Composite, table
from jaxsparse._core.status import Status, describe_failures, is_traced, warn_of_problems
from jaxsparse.glm.grid import Grid, prepare_grid
from jaxsparse.glm.options import Options, prepare
from jaxsparse.glm.problem import recentred_outcome
from jaxsparse.glm.results import GLMFit, PathFit, describe_penalty
from jaxsparse.glm.solve import path_bytes, solve
from jaxsparse.metrics import METRICS
from jaxsparse.selection.curves import (
    as_loss,
    at_best_gamma,
    cross_validate,
    fold_weights,
    folds_bytes,
    for_folds,
    largest_within,
)
from jaxsparse.selection.folds import (
    folds_are_valid,
    has_whole_classes,
    held_out,
    prepare_folds,
    require_whole_classes,
    with_row_groups,
)

SHORT_GRID = "the small end of the grid, so a smaller one may be better; lower lambda_min_ratio"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class CVFit(Composite):
    """A path, and how each of its L lambdas did on held-out rows.

    Attributes:
        mean: (L,) the metric, averaged over folds and repeats.
        se: (L,) its standard error across folds, averaged over repeats.
        lambda_min: The lambda with the best `mean`. Ties go to the largest.
        lambda_1se: The largest lambda within one `se` of that best.
        folds: (n_repeats, n) the fold that holds out each row.
        fold_status: (n_repeats, n_folds, L) `Status` values.
        path: The fit to all the rows.
        metric: The metric's name.
    """

    mean: jax.Array
    se: jax.Array
    lambda_min: jax.Array
    lambda_1se: jax.Array
    folds: jax.Array
    fold_status: jax.Array
    path: PathFit
    metric: str = dataclasses.field(metadata={"static": True})

    @property
    def lambdas(self) -> jax.Array:
        """The grid, (L,)."""
        return self.path.lambdas

    @property
    def best(self) -> GLMFit:
        """The fit at `lambda_min`."""
        return self.path._nearest(self.lambda_min)

    @property
    def best_1se(self) -> GLMFit:
        """The fit at `lambda_1se`."""
        return self.path._nearest(self.lambda_1se)

    @property
    def converged(self) -> jax.Array:
        """Whether every point of every fold, and of `path`, meets its certificate."""
        folds = jnp.all(self.fold_status == Status.CONVERGED.value, axis=(-3, -2, -1))
        return folds & jnp.all(self.path.converged, axis=-1)

    def to_frame(self) -> Any:
        """The frame of `best`, with the coefficients of `best_1se` beside them."""
        return self.best.to_frame().assign(coef_1se=np.asarray(self.best_1se.coef))

    @property
    def _inner(self) -> PathFit:
        return self.path

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self.lambda_min.shape

    def _lines(self) -> list[str]:
        return [*self._headline(), "At lambda_min:", *self.best._feature_lines(10)]

    def _headline(self) -> list[str]:
        def row(name: str, lam: jax.Array) -> list[str]:
            i = np.argmax(np.asarray(self.lambdas) == lam)
            scores = (f"{self.mean[i]:.4g}", f"{self.se[i]:.2g}")
            return [name, f"{lam:.4g}", *scores, f"{self.path.n_nonzero[i]}"]

        n_repeats, n_folds, n_lambdas = self.fold_status.shape
        # A user's folds need not use every number.
        used = (np.asarray(self.folds)[:, None] == np.arange(n_folds)[:, None]).any(axis=-1)
        n_converged = np.count_nonzero(used & ~np.asarray(self.fold_status).any(axis=-1))
        return [
            f"Cross-validation ({describe_penalty(self.path)}) of {n_lambdas} lambdas, "
            f"{n_repeats} x {used.sum(axis=1).max()} folds",
            *table(
                ["", "lambda", self.metric, "se", "selected"],
                [row("lambda_min", self.lambda_min), row("lambda_1se", self.lambda_1se)],
            ),
            f"{n_converged} of {used.sum()} folds converged",
        ]

    def _problems(self) -> list[str]:
        worst = np.max(np.asarray(self.fold_status), axis=-1)
        problems = self.path._problems() + describe_failures(worst, "folds")
        lambdas, chosen = np.asarray(self.lambdas), np.asarray(self.lambda_min)
        if np.any(
            (chosen == lambdas.min(axis=-1)) & (chosen < lambdas.max(axis=-1)) & (chosen > 0)
        ):
            problems.append(f"lambda_min is at {SHORT_GRID}, or extend lambdas.")
        return problems


def fit_cv(
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    n_folds: int = 10,
    n_repeats: int = 1,
    folds: Any = None,
    row_groups: Any = None,
    metric: str = "deviance",
    lambdas: Any = None,
    n_lambdas: int = 100,
    lambda_min_ratio: Any = None,
    **options: Any,
) -> CVFit:
    """Fit a path, and choose its lambda by cross-validation.

    Each fold is standardised on its own training rows, and fitted on the full fit's grid.
    All folds are solved in one program, each to its own certificate.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        key: A JAX key or an integer seed, for the folds. Binomial folds are stratified.
        n_folds: The number of folds.
        n_repeats: How many times to draw them.
        folds: Your own, (n,) or (n_repeats, n), with values in `range(n_folds)`.
        row_groups: (n,) labels. Rows that share one are held out together.
        metric: "deviance", "mce", "auc" or "mse". AUC leaves out a fold that holds only one class.
        lambdas: As in `fit_path`.
        n_lambdas: As in `fit_path`.
        lambda_min_ratio: As in `fit_path`.
        **options: The other options of `fit_path`. For `penalty="relaxed"`, `gamma` is chosen too,
            from 0, 0.25, 0.5, 0.75 and 1, unless it is given.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(60, 200))
        >>> cv = js.fit_cv(X, 2 * X[:, 3] + rng.logistic(size=60) > 0)
        >>> int(np.argmax(cv.best.coef)), bool(cv.lambda_1se >= cv.lambda_min)
        (3, True)
    """
    data, checked = prepare(X, y, **options)
    grid = prepare_grid(lambdas, n_lambdas, lambda_min_ratio, data.X.dtype)
    check_metric(metric, data)
    stratified = folds is None and data.labels is not None
    folds, n_folds = prepare_folds(
        with_row_groups(data, row_groups), key, n_folds, n_repeats, folds
    )
    in_folds = for_folds(checked, data, len(data.y), options.get("gamma"))
    if metric == "auc":
        _require_an_auc(data, folds, n_folds)
    needed = folds_bytes(data.X.shape, len(folds) * n_folds, in_folds)
    require_memory(
        needed + path_bytes(data, checked, grid), "lower n_lambdas, or use fewer columns"
    )
    needs_classes = stratified or METRICS[metric].needs_classes
    path = solve(data, checked, grid)
    cv, gamma = _validate(data, in_folds, grid, path, folds, n_folds, metric, needs_classes)
    if in_folds.gamma.ndim:
        path = solve(data, dataclasses.replace(checked, gamma=gamma), grid)
        cv = dataclasses.replace(cv, path=path)
    warn_of_problems(cv)
    return cv


def check_metric(metric: str, data: Data) -> None:
    """Refuse a metric that is unknown, or that these outcomes do not have."""
    if METRICS[as_choice("metric", metric, METRICS)].needs_classes:
        if data.labels is None:
            raise ValueError(f"metric {metric!r} needs family='binomial'; use 'deviance' or 'mse'")
        require_whole_classes(data, f"for metric {metric!r} (use 'deviance' or 'mse')")


def _require_an_auc(data: Data, folds: jax.Array, n_folds: int) -> None:
    weight = fold_weights(data, held_out(folds, n_folds), "auc").reshape(-1, n_folds)
    if not is_traced(weight) and not np.asarray(weight).any(axis=1).all():
        raise ValueError(
            "metric 'auc' is undefined, because no fold holds out both classes; "
            "use fewer folds, or metric='deviance'"
        )


@without_names
@functools.partial(jit, static_argnames=("n_folds", "metric", "needs_classes"))
def _validate(
    data: Data,
    options: Options,
    grid: Grid,
    path: PathFit,
    folds: jax.Array,
    n_folds: int,
    metric: str,
    needs_classes: bool,
) -> tuple[CVFit, jax.Array]:
    valid = (path.status[0] != Status.INVALID_INPUT.value) & folds_are_valid(folds, n_folds, data)
    valid &= jnp.all(
        fold_weights(data, held_out(folds, n_folds), metric).reshape(-1, n_folds).any(1)
    )
    if needs_classes:
        valid &= jnp.all(has_whole_classes(data))
    order = jnp.argsort(-path.lambdas)
    curves = cross_validate(
        make_columns(data.X, data.weight, options.fit_intercept),
        recentred_outcome(data, options)[0],
        folds,
        jnp.where(valid, path.lambdas[order], jnp.nan),
        options,
        n_folds=n_folds,
        metric=metric,
        may_separate=grid.may_separate(options),
    )
    curves, options = at_best_gamma(curves, options, metric)
    curves = jax.tree.map(lambda leaf: leaf[..., jnp.argsort(order)], curves)
    mean, se = (jnp.where(valid, curve.mean(axis=0), jnp.nan) for curve in (curves.mean, curves.se))
    # A point past max_features only repeats an earlier fit, so it cannot be the choice.
    loss = jnp.where(path.status == Status.MAX_FEATURES.value, jnp.nan, as_loss(mean, metric))
    best = largest_within(path.lambdas, loss, 0)
    simplest = largest_within(path.lambdas, loss, se[best])
    lambda_min, lambda_1se = (jnp.where(valid, path.lambdas[i], jnp.nan) for i in (best, simplest))
    status = jnp.where(valid, curves.status, Status.INVALID_INPUT.value)
    return CVFit(mean, se, lambda_min, lambda_1se, folds, status, path, metric), options.gamma
