"""What `fit_cv` returns."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.forking import require_own_process
from jaxsparse._inputs.spelling import spelled
from jaxsparse._models.cv_choice import Pick, separation
from jaxsparse._models.path_fit import GLMFit, PathFit, describe_penalty, solved_points
from jaxsparse._numerics.status import Status, describe_failures, is_no_failure
from jaxsparse._path.reach import GridEnd
from jaxsparse._results.calibration import Calibration
from jaxsparse._results.fit import linear_of
from jaxsparse._results.held_out import HeldOutRows, Predictions
from jaxsparse._results.kept import NOT_RECORDED, KeptModel
from jaxsparse._results.report import Composite, by_class, require_one, table
from jaxsparse._runtime.compiling import stage

SHORT_GRID = "the small end of the grid, so a smaller one may be better"
UNRESOLVED = (
    "The grid has gone as far as rounding allows, and weaker features may lie beyond it; turn on "
    'float64 with jax.config.update("jax_enable_x64", True) and pass X as float64, or lower tol.'
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class CVFit(Composite):
    """A path, and how each of its L lambdas did on held-out rows.

    Attributes:
        mean: (L,) the metric, averaged over folds and repeats. Its best point is the luckiest too,
            so report `score`.
        se: (L,) its standard error across folds, averaged over repeats.
        lambda_min: The `eligible` lambda with the best `mean`. Ties go to the largest.
        folds: (n_repeats, n) the fold that holds out each row. With `order`, it is -1 for a row
            that none does.
        fold_status: (n_repeats, n_folds, L) `Status` values.
        n_steps: The solver's steps, summed over the folds and `path`.
        path: The fit to all the rows.
        metric: The metric's name.
    """

    mean: jax.Array
    se: jax.Array
    lambda_min: jax.Array
    # Where gamma was chosen too, this point is not on `path`: then its fit, `mean` and `se`.
    _lambda_1se: jax.Array | tuple[GLMFit, jax.Array, jax.Array]
    folds: jax.Array
    fold_status: jax.Array
    n_steps: jax.Array
    path: PathFit
    _predictions: Predictions | None
    _scores: jax.Array | None  # as in `Validated`; None if it was saved without them
    _grid_end: jax.Array | None  # a `GridEnd`; None, where it was not kept, counts as GIVEN
    _model: KeptModel  # how it was tuned; the rest is the path's
    metric: str = dataclasses.field(metadata={"static": True})

    @property
    def lambdas(self) -> jax.Array:
        """The grid, (L,). One that ended early repeats its last point, with its fit and scores."""
        return self.path.lambdas

    @property
    def lambda_1se(self) -> jax.Array:
        """The largest lambda within one `se` of the best, at any gamma that was tried."""
        held = self._lambda_1se
        return held[0].lam if isinstance(held, tuple) else held

    @property
    def l1_ratio(self) -> jax.Array:
        """That of `path`: the best, if a list was given. Ties go to the largest."""
        kept: Any = self.path._model
        if "l1_ratio" not in kept.arrays:
            raise AttributeError(NOT_RECORDED)
        return kept.arrays["l1_ratio"]

    @property
    def eligible(self) -> jax.Array:
        """Which lambdas took part in the choice, (L,). Those where a fit separates seldom do."""
        return _eligible(self.path.status, self.fold_status, self.lambdas, self.lambda_min)

    @property
    def best(self) -> GLMFit:
        """The fit at `lambda_min`."""
        return self.path._nearest(self.lambda_min)

    @property
    def best_1se(self) -> GLMFit:
        """The fit at `lambda_1se`."""
        held = self._lambda_1se
        return held[0] if isinstance(held, tuple) else self.path._nearest(held)

    @property
    def coef(self) -> jax.Array:
        """The coefficients of `best`, (p,)."""
        return self.best.coef

    @property
    def intercept(self) -> jax.Array:
        """The intercept of `best`."""
        return self.best.intercept

    def linear_predictor(
        self, X: Any, offset: Any = None, *, allow_unseen: bool = False
    ) -> jax.Array:
        """The linear predictor of `best`, (n,)."""
        return self.best.linear_predictor(X, offset, allow_unseen=allow_unseen)

    def predict(self, X: Any, offset: Any = None, *, allow_unseen: bool = False) -> jax.Array:
        """The expected outcome under `best`, (n,)."""
        return self.best.predict(X, offset, allow_unseen=allow_unseen)

    def survival(
        self,
        X: Any,
        times: Any,
        offset: Any = None,
        *,
        strata: Any = None,
        allow_unseen: bool = False,
    ) -> jax.Array:
        """For Cox's model: the survival curves under `best`, (n, T)."""
        return self.best.survival(X, times, offset, strata=strata, allow_unseen=allow_unseen)

    @property
    def score(self) -> jax.Array:
        """The metric to expect of `best` on new rows: the folds' mean, each as in `held_out`."""
        if self._scores is None:
            raise AttributeError(NOT_RECORDED)
        return self._scores[..., 0, 0]

    @property
    def held_out(self) -> jax.Array:
        """(n_repeats, n) each row's expected outcome, from the fit without its fold.

        Each fold takes the lambda that is best once its own rows' part in the curve is taken out.
        A row of weight 0 has NaN, as have those of the first window with `order`. K classes add a
        last axis. For Cox's model, the risk is relative to that of the fold's mean training row.
        """
        return self._recorded.mean(self.path._family)

    @property
    def brier(self) -> np.ndarray:
        """For classes: the mean squared error of `held_out`, averaged over repeats."""
        return self._held_out_rows().brier().mean(axis=-1)

    @property
    def average_precision(self) -> np.ndarray:
        """For classes: the area under `held_out`'s precision-recall curve, likewise."""
        return self._held_out_rows().average_precision().mean(axis=-1)

    def calibration(self) -> Calibration:
        """How the outcomes compare with `held_out`, over all repeats."""
        require_one(self, "calibration")
        found = self._held_out_rows().calibration()
        # An empty model's predictions differ only in leaning away from each fold's own rows.
        is_empty = not (np.asarray(self.coef).any() or linear_of(self.path).has_offset)
        return found._replace(slope=np.nan, intercept=np.nan) if is_empty else found

    @property
    def _recorded(self) -> Predictions:
        require_own_process()
        if self._predictions is None:
            raise AttributeError(NOT_RECORDED)
        return self._predictions

    def _held_out_rows(self) -> HeldOutRows:
        return self._recorded.rows(self.path._family)

    @property
    def converged(self) -> jax.Array:
        """Whether every fold, and `path`, meets its certificate at every `eligible` lambda.

        To reach `max_features` does not count against it.
        """
        folds = jnp.all(is_no_failure(self.fold_status), axis=(-3, -2))
        sound = jnp.all((folds & is_no_failure(self.path.status)) | ~self.eligible, axis=-1)
        return sound & self.best_1se.converged if self._has_two_gammas else sound

    def to_frame(self) -> Any:
        """The frame of `best`, with the coefficients of `best_1se` beside them."""
        simplest = by_class("coef_1se", np.asarray(self.best_1se.coef), self.classes)
        return self.best.to_frame().assign(**simplest)

    @property
    def _inner(self) -> PathFit:
        return self.path

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self.lambda_min.shape

    @property
    def _has_two_gammas(self) -> bool:
        return isinstance(self._lambda_1se, tuple)

    def _counted(self) -> tuple[np.ndarray, np.ndarray]:
        """The statuses of `path` and each fold's worst, over the `eligible` lambdas."""
        solved = solved_points(self.path)
        status, folds = (
            np.asarray(own)[..., solved] for own in (self.path.status, self.fold_status)
        )
        folds = np.where(is_no_failure(folds), 0, folds)
        if not any(np.any(field == Status.SEPARATED) for field in (status, folds)):
            return status, folds.max(axis=-1)  # which spares a first call one program
        eligible = np.asarray(self.eligible)[..., solved]
        return status[eligible], np.where(eligible[..., None, None, :], folds, 0).max(axis=-1)

    def _lines(self) -> list[str]:
        return [*curve_lines(self), "At lambda_min:", *self.best._feature_lines(10)]

    def _problems(self) -> list[str]:
        status, folds = self._counted()
        problems = describe_failures(status, "points of the path")
        if self._has_two_gammas and not problems:
            problems = describe_failures(self.best_1se.status, "fits at lambda_1se")
        problems += describe_failures(folds, "folds")
        lambdas, chosen = np.asarray(self.lambdas), np.asarray(self.lambda_min)
        end = np.asarray(GridEnd.GIVEN if self._grid_end is None else self._grid_end)
        is_last = (chosen == lambdas.min(axis=-1)) & (chosen < lambdas.max(axis=-1)) & (chosen > 0)
        problems += [UNRESOLVED] * bool(np.any(end == GridEnd.UNRESOLVED))
        if np.any(is_last & (end == GridEnd.GIVEN)):
            remedy = f"{spelled('lambda_min_ratio')}, {spelled('or extend lambdas')}"
            problems.append(f"lambda_min is at {SHORT_GRID}; lower {remedy}.")
        return problems


def tuned_gamma(cv: CVFit) -> bool:
    """Whether it chose gamma as well as lambda."""
    return cv._has_two_gammas


def tried_mixes(cv: CVFit) -> jax.Array | None:
    """The values of `l1_ratio` that it chose from, if there were several."""
    return cv._model.arrays.get("l1_ratio")


def at_own_gamma(path: PathFit, pick: Pick) -> tuple[GLMFit, jax.Array, jax.Array]:
    """What a `CVFit` keeps of a point that is on another path than its own."""
    return path._nearest(pick.lam), pick.mean, pick.se


@stage()
def _eligible(
    status: jax.Array, fold_status: jax.Array, lambdas: jax.Array, chosen: jax.Array
) -> jax.Array:
    grade = separation(status, fold_status)
    allowed = jnp.where(lambdas == chosen[..., None], grade, 0)
    return grade <= jnp.max(allowed, axis=-1, keepdims=True)


def curve_lines(cv: CVFit) -> list[str]:
    """The part of the summary that describes the choice of lambda."""

    def row(name: str, lam: jax.Array, mean: Any, se: Any, n_nonzero: Any) -> list[str]:
        return [name, f"{lam:.4g}", f"{mean:.4g}", f"{se:.2g}", f"{n_nonzero}"]

    def on_path(name: str, lam: jax.Array) -> list[str]:
        i = np.argmax(np.asarray(cv.lambdas) == lam)
        return row(name, lam, cv.mean[i], cv.se[i], cv.path.n_nonzero[i])

    header = ["", "lambda", cv.metric, "se", "selected"]
    rows = [on_path("lambda_min", cv.lambda_min), on_path("lambda_1se", cv.lambda_1se)]
    if isinstance(cv._lambda_1se, tuple):
        fit, mean, se = cv._lambda_1se
        header.append("gamma")
        rows[0].append(f"{cv.path.gamma:.3g}")
        rows[1] = [*row("lambda_1se", fit.lam, mean, se, fit.n_nonzero), f"{fit.gamma:.3g}"]

    note = "These scores helped to choose lambda, so they flatter"
    if cv._scores is not None:
        note = "Each fold is scored at a lambda that was chosen apart from it"
        for cells, (mean, se) in zip(rows, np.asarray(cv._scores), strict=True):
            cells[2:4] = f"{mean:.4g}", f"{se:.2g}"
    if (mixes := tried_mixes(cv)) is not None:
        listed = ", ".join(f"{mix:g}" for mix in np.asarray(mixes)[::-1])
        note += f"\nl1_ratio {cv.l1_ratio:g} is the best of {listed}, and each fold has its own too"
    n_repeats, n_folds, _ = cv.fold_status.shape
    n_lambdas = len(np.asarray(cv.lambdas)[solved_points(cv.path)])
    # A user's folds need not use every number.
    used = (np.asarray(cv.folds)[:, None] == np.arange(n_folds)[:, None]).any(axis=-1)
    status, folds = cv._counted()
    count = (
        f"{np.count_nonzero(used & (folds == Status.CONVERGED))} of {used.sum()} folds converged"
    )
    if n_left_out := n_lambdas - len(status):
        count += f"; {n_left_out} lambdas are left out, because a fit separates there"
    return [
        f"Cross-validation ({describe_penalty(cv.path)}) of {n_lambdas} lambdas, "
        f"{n_repeats} x {used.sum(axis=1).max()} folds"
        + " in time order"
        * bool(linear_of(cv.path).schema.has_order),
        *table(header, rows),
        *note.splitlines(),
        count,
    ]
