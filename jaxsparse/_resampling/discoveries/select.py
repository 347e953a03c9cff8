"""`select_features`: a list of features, with its false discoveries controlled."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._families.loss import loss_of
from jaxsparse._families.reading import read_on_host
from jaxsparse._inputs.checks import as_scalar
from jaxsparse._inputs.data import COPIES_OF_X, Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.labels import Labels
from jaxsparse._models.cv import CVModel
from jaxsparse._models.model import Fitted, Model
from jaxsparse._numerics.status import Status, describe_failures
from jaxsparse._path.batch import Batch, fit_batch
from jaxsparse._path.grid import Grid
from jaxsparse._path.options import PathOptions
from jaxsparse._path.plan import plan_path, seldom_needs_general
from jaxsparse._path.reach import GridEnd
from jaxsparse._resampling.discoveries.evidence import evidence_for
from jaxsparse._resampling.discoveries.groups import columns_of, read_groups
from jaxsparse._resampling.discoveries.periods import without_drift
from jaxsparse._results.report import (
    OfFamily,
    by_class,
    describe_outcome,
    feature_frame,
    feature_labels,
    ranked,
    table,
    warn_of_problems,
)
from jaxsparse._runtime.driver import drive, require_concrete

_N_LAMBDAS = 40
_WARM_UP = 8  # points on the way to lambda, which are one round of the walk
_ASSUMPTIONS = (
    "The rate is approximate. It assumes independent rows or groups, and enough of them to show "
    "how each feature depends on the rest."
)


_NONE_FOUND = (
    "That does not show that none matters: the rows may be too few, or correlated features may "
    "stand in for each other. permutation_test asks whether they predict together."
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Discoveries(OfFamily):
    """The evidence that each feature adds to all the others. Vectors are (p,), and NaN for `keep`.

    Attributes:
        statistic: On about the scale of a z-score; 0 for a feature that was not tested.
        p_value: Of each feature's own test, which takes no account of the others' tests.
        q_value: The least `fdr` at which each feature is selected.
        sign: That of each feature's coefficient in the lasso, or else of its test: -1, 0 or 1.
            For K classes it is (K, p).
        status: The `Status` of the lasso, and then of each refit.
        n_steps: Likewise, the solver's steps; the lasso's include its folds'.
        fdr: The false discovery rate that was asked for.
        feature_names: The features' names, if X was a data frame.
        feature_groups: Each feature's group, as text, if groups were tested. Every member then has
            its group's `statistic`, `p_value` and `q_value`, and its own `sign`.
    """

    statistic: np.ndarray
    p_value: np.ndarray
    q_value: np.ndarray
    sign: np.ndarray
    status: np.ndarray
    n_steps: np.ndarray
    _labels: Labels | None
    fdr: float = dataclasses.field(metadata={"static": True})
    _family: Family = dataclasses.field(metadata={"static": True})
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata={"static": True})
    feature_groups: tuple[str, ...] | None = dataclasses.field(
        default=None, metadata={"static": True}
    )

    @property
    def selected(self) -> np.ndarray:
        """(p,) whether each feature is selected."""
        return self.q_value <= self.fdr

    @property
    def converged(self) -> np.bool_:
        """Whether the lasso and all its refits meet their certificates."""
        return np.all(self.status == Status.CONVERGED)

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The negative and the positive class, or all those of a multinomial outcome."""
        return None if self._labels is None else self._labels.classes

    def to_frame(self) -> Any:
        """A pandas frame with a row for each feature."""
        columns: dict[str, Any] = {"group": self.feature_groups} if self.feature_groups else {}
        columns |= {"selected": self.selected} | by_class("sign", self.sign, self.classes)
        columns |= {name: getattr(self, name) for name in ("statistic", "p_value", "q_value")}
        return feature_frame(columns, self.feature_names, self.classes)

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return ()

    def _lines(self) -> list[str]:
        if self.feature_groups is None:
            unit, detail, units = "feature", "sign", np.arange(len(self.q_value))
            names = feature_labels(units, self.feature_names)
            details = ["".join("0+-"[int(own)] for own in self.sign[..., j].flat) for j in units]
        else:
            tested = np.flatnonzero(~np.isnan(self.q_value))
            labels = np.array(self.feature_groups)[tested]
            _, first, sizes = np.unique(labels, return_index=True, return_counts=True)
            unit, detail, units = "group", "features", tested[first]
            names, details = feature_labels(units, self.feature_groups), list(map(str, sizes))
        selected, order = self.selected[units], ranked(np.nan_to_num(self.statistic[units]))
        count = selected.sum()
        shown = order[np.argsort(~selected[order], kind="stable")][: max(10, count)]
        rows = [
            [
                *(names[i], details[i], f"{self.statistic[j]:.2f}"),
                *(f"{self.p_value[j]:.2g}", f"{self.q_value[j]:.2g}", "yes" * int(selected[i])),
            ]
            for i, j in zip(shown, units[shown], strict=True)
        ]
        verdict = f"{count} of {len(units)} {unit}s are" if count else f"No {unit} can be"
        header = [unit, detail, "statistic", "p_value", "q_value", "selected"]
        return [
            f"Conditional randomisation tests ({describe_outcome(self._family, self._labels)})",
            f"{verdict} selected at a false discovery rate of {self.fdr:g}",
            *(table(header, rows) if rows else []),
            _ASSUMPTIONS if count else _NONE_FOUND,
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "lasso fits")


@takes_rows
def select_features(
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    fdr: float = 0.1,
    family: str | Family = "binomial",
    ties: str = "efron",
    keep: Any = None,
    feature_groups: Any = None,
    row_groups: Any = None,
    order: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    positive_class: Any = None,
    missing: str | None = None,
    n_folds: int = 10,
    n_repeats: int | None = None,
    memory_budget: float | None = None,
    progress: bool | None = None,
) -> Discoveries:
    """Select features so that, on average, at most a share `fdr` of them is false.

    A feature is false if it says nothing about the outcome once all the others are known. So of
    two near copies neither is likely to be selected, however well each predicts. With
    `feature_groups` they can be selected together.

    Each feature that a cross-validated lasso selects gets a conditional randomisation test; with
    twice as many rows as features, every feature does. That asks what model-X knockoffs ask, but
    averages over all their draws, and can select fewer than `1 / fdr` features. Control is
    approximate. It assumes independent rows or groups, some dozens of them, and that the rows are
    enough to show how each feature depends on the rest. The outcome need not follow `family`.
    It cannot be called inside `jit` or `vmap`.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        key: A JAX key or an integer seed. It draws only the folds that choose the lasso's lambda.
        fdr: The false discovery rate to stay within.
        family: As in `fit_path`. Among classes, a feature counts by the one that shows it best.
        ties: As in `fit_path`.
        keep: Covariates to adjust for, which are not tested: names, positions or a boolean mask.
        feature_groups: Labels, as in `fit_path`. Each group is tested as a whole, by its strongest
            member: does it add to all the features outside it? `fdr` is then a share of groups.
            A member that is in `keep` stays a covariate, and the rest of its group is tested.
        row_groups: (n,) labels. Rows with the same label may depend on each other.
        order: (n,) times, if features and outcome may drift or be autocorrelated. Rows are then
            compared only within periods of about √n rows, and only periods need be independent.
            A feature that changes more slowly than that cannot be found.
        sample_weight: (n,) importances. A row counts as one observation, whatever its weight.
        offset: As in `fit_path`.
        positive_class: As in `fit_path`.
        missing: As in `fit_path`.
        n_folds: As in `fit_cv`.
        n_repeats: As in `fit_cv`; by default 3, or 1 with `order`.
        memory_budget: As in `mccv`.
        progress: As in `mccv`.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 200))
        >>> y = X[:, 3] - X[:, 7] + rng.normal(size=100)
        >>> np.flatnonzero(js.select_features(X, y, family="gaussian", fdr=0.05).selected)
        array([3, 7])
    """
    require_concrete("select_features", X, y, key, sample_weight, offset)
    rate = float(as_scalar("fdr", fdr, np.dtype(float), lambda q: 0 < q < 1, "between 0 and 1"))
    rows = {"sample_weight": sample_weight, "offset": offset, "missing": missing}
    # The null laws centre every column, so X is dense.
    data, given = read_on_host(
        X, y, (), row_groups, order, family=family, ties=ties, positive_class=positive_class, **rows
    )
    data = data if order is None else without_drift(data)
    by_group, columns, group_labels = feature_groups is not None, columns_of(data), None
    if by_group:
        columns, group_labels = read_groups(feature_groups, data)
    given |= {"n_lambdas": _N_LAMBDAS, "keep": keep, "memory_budget": memory_budget}
    if n_repeats is None:
        n_repeats = 3 if order is None else 1
    data, model = CVModel.checked(data, key, n_folds, n_repeats, **given)
    # Groups may all begin together, and without the drift they are folds enough.
    folded = data if row_groups is None else dataclasses.replace(data, order=None)
    path, choice = jax.device_get(model.solve(folded))

    best, p = np.argmax(path.lambdas == choice.best.lam), data.X.shape[1]
    factor = np.ones(p) if model.options.penalty_factor is None else model.options.penalty_factor
    coef, status = path.predictor.coef[best, ..., :p], path.status[best, None]
    if path.grid_end == GridEnd.UNRESOLVED:
        status = np.maximum(status, np.int32(Status.STALLED))
    n_steps, sign = choice.n_steps[None], np.sign(np.atleast_2d(coef))
    statistic, p_value, q_value = np.where(factor > 0, [[0.0], [1.0], [1.0]], np.nan)
    if choice.best.lam > 0:  # or else nothing varies
        candidates = np.flatnonzero(sign.any(axis=0) & (factor > 0))
        units, refit = columns[candidates], np.arange(len(candidates))
        if by_group:
            columns = np.where(factor > 0, columns, np.int32(0))  # no refit omits a covariate
            candidates = np.flatnonzero(np.isin(columns, units))
            units, refit = np.unique(columns[candidates], return_inverse=True)
        lambdas = np.geomspace(path.lambdas[0], choice.best.lam, _WARM_UP, dtype=data.X.dtype)
        omitted = np.append(units, np.int32(-1))
        refits = _refit(data, model, Grid.given(lambdas), columns, omitted, progress)
        residuals = refits["residual"][np.append(refit, -1)]
        tested = evidence_for(candidates, residuals, data, columns, factor, by_group)
        at = tested.features
        statistic[at], p_value[at], q_value[at] = tested.statistic, tested.p_value, tested.q_value
        if by_group:  # a member that does not vary has its group's results too
            speaker = np.full(columns.max() + 1, -1)
            speaker[columns[at]] = at
            source = np.where(speaker[columns] < 0, np.arange(p), speaker[columns])
            statistic, p_value, q_value = statistic[source], p_value[source], q_value[source]
        sign[:, at] = np.where(sign[:, at].any(axis=0), sign[:, at], tested.sign)
        status, n_steps = np.append(status, refits["status"]), np.append(n_steps, refits["n_steps"])

    result = Discoveries(
        *(statistic, p_value, q_value, sign.reshape(coef.shape), status, n_steps, data.labels),
        fdr=rate,
        _family=model.family,
        feature_names=data.schema.feature_names,
        feature_groups=group_labels,
    )
    warn_of_problems(result, data, factor == 0)
    return result


def _refit(
    data: Data,
    model: Model,
    grid: Grid,
    columns: np.ndarray,
    omitted: np.ndarray,
    progress: bool | None,
) -> dict[str, np.ndarray]:
    """The lasso without each of the `omitted` columns, as one batch."""
    options = model.sharing_x().options
    rows = dataclasses.replace(data.filled(), row_groups=None, order=None)
    plan = functools.partial(plan_path, data.X.shape, options, grid.size, repeated=True)
    quick, thorough = (
        (rows, options, Batch(grid, plan(postpones=postpones).alone()), columns)
        for postpones in (seldom_needs_general(options), False)
    )
    n_bytes = plan().bytes + COPIES_OF_X * data.matrix_bytes
    budget, bar = model.options.memory_budget, ("refits", "fit", progress)
    return drive(_residual_without, quick, omitted, n_bytes, budget, bar, thorough=thorough)


def _residual_without(
    shared: tuple[Data, PathOptions, Batch, jax.Array], column: jax.Array
) -> dict[str, jax.Array]:
    """The lasso's residuals without the features of one of the user's columns; -1 omits none.

    They have a row for each class. Cox's are the martingale residuals.
    """
    data, options, batch, columns = shared
    given = 1 if options.penalty_factor is None else options.penalty_factor
    factor = jnp.where(columns == column, jnp.inf, given).astype(data.y.dtype)
    found = fit_batch(
        data.about_origin(), dataclasses.replace(options, penalty_factor=factor), batch
    )
    eta = Fitted(found.predictor, found.status, found.n_steps).linear_predictor(data)
    loss = loss_of(data.outcome, data.weight[None], options.family)
    residual = jnp.where(loss.weight > 0, -loss.residuals(jnp.atleast_2d(eta.T)), 0)
    n_steps = jnp.sum(found.n_steps, dtype=jnp.int32)
    return {"residual": residual, "status": jnp.max(found.status), "n_steps": n_steps}
