"""`tune_penalty`: minimise cross-validated deviance by gradient descent."""

import dataclasses
from collections.abc import Collection
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxsparse._families.metrics import METRICS
from jaxsparse._inputs.buckets import unpadded
from jaxsparse._inputs.checks import Array, as_choice, as_count, as_key, require, require_memory
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.order import with_order
from jaxsparse._inputs.preparing import with_row_groups
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._methods.grouped import ACROSS_CLASSES
from jaxsparse._methods.options import check_options, require_known
from jaxsparse._models.descent import Descent, tune_by_descent
from jaxsparse._models.folds import Folds, check_folds, prepare_folds
from jaxsparse._models.model import STATIC, Account, Cost, Model
from jaxsparse._models.path import cost_of_plan, keep_options
from jaxsparse._models.path_fit import GLMFit, glm_fit
from jaxsparse._numerics.status import Status, describe_failures
from jaxsparse._path.batch import Batch
from jaxsparse._path.grid import Grid, prepare_grid, single_lambda
from jaxsparse._path.options import PathOptions
from jaxsparse._path.plan import Plan, plan_path
from jaxsparse._results.fit import reading_of
from jaxsparse._results.kept import KeptModel, beside
from jaxsparse._results.report import Composite, table

_TUNABLE = ("lam", "l1_ratio", "group_factors")
_DEFAULT_OPTIMIZER = optax.adam(0.15)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class TunedPenalty(Composite):
    """The penalty with the lowest cross-validated deviance that the optimiser visited.

    Attributes:
        l1_ratio: The tuned mix of lasso and ridge.
        group_factors: (n_groups,) penalty factors, with a geometric mean of 1.
        penalty_factor: (p,) each column's factor, to pass to `fit_glm` with `lam` and `l1_ratio`.
        history: (n_steps + 1,) the cross-validated deviance at the start and after each step.
        fold_status: (n_repeats, n_folds) `Status` values at the tuned penalty.
        folds: (n_repeats, n) the fold that holds out each row.
        fit: The fit to all the rows, at the tuned penalty.
    """

    l1_ratio: jax.Array
    group_factors: jax.Array
    penalty_factor: jax.Array
    history: jax.Array
    fold_status: jax.Array
    folds: jax.Array
    fit: GLMFit
    _model: KeptModel

    @property
    def lam(self) -> jax.Array:
        """The tuned strength."""
        return self.fit.lam

    @property
    def n_steps(self) -> int:
        """The optimiser's steps. Those of the last solve are in `fit`."""
        return self.history.shape[-1] - 1

    @property
    def loss(self) -> jax.Array:
        """The least of `history`. It was minimised, so it flatters: score on rows of your own."""
        return jnp.nanmin(self.history, axis=-1)

    @property
    def converged(self) -> jax.Array:
        """Whether `fit` and every fold meet their certificates. It does not judge the optimiser."""
        return self.fit.converged & jnp.all(self.fold_status == Status.CONVERGED.value, (-2, -1))

    def to_frame(self) -> Any:
        """The frame of `fit`, with each feature's `penalty_factor`."""
        return self.fit.to_frame().assign(penalty_factor=np.asarray(self.penalty_factor))

    @property
    def _inner(self) -> GLMFit:
        return self.fit

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self.l1_ratio.shape

    def _lines(self) -> list[str]:
        factors = [[f"{g}", f"{factor:.3g}"] for g, factor in enumerate(self.group_factors)]
        more = [f"  and {len(factors) - 10} more"] if len(factors) > 10 else []
        return [
            f"Tuned penalty ({self.fit._outcome}): lambda {self.lam:.4g}, "
            f"l1_ratio {self.l1_ratio:.3g}; "
            f"{self.fit.n_nonzero} of {self.fit.coef.shape[-1]} features",
            f"Cross-validated deviance went from {self.history[0]:.4g} to {self.loss:.4g} "
            f"in {self.n_steps} steps",
            *(table(["group", "factor"], factors[:10]) + more if len(factors) > 1 else []),
        ]

    def _problems(self) -> list[str]:
        problems = self.fit._problems() + describe_failures(self.fold_status, "folds")
        flat = np.ptp(np.asarray(self.history), axis=-1) == 0
        if np.any(flat & (np.asarray(self.fit.n_nonzero) == 0)):
            problems.append(
                "No feature is selected, so the loss has no slope; start at a lower lam."
            )
        return problems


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
    order: Any = None,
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
        order: As in `fit_cv`.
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
    arguments = {name: value for name, value in locals().items() if name != "options"}
    return TunedModel.run(**arguments, **options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TunedModel(Model):
    """An elastic net whose penalty is found by descent."""

    options: PathOptions
    start: Grid  # of one lambda
    groups: Array  # (p,)
    folds: Array | None  # the user's
    n_folds: int = dataclasses.field(metadata=STATIC)
    n_repeats: int = dataclasses.field(metadata=STATIC)
    search: Descent = dataclasses.field(metadata=STATIC)

    name, reads = "tuned", ("sparse",)

    @classmethod
    def checked(  # type: ignore[override]
        cls,
        data: Data,
        /,
        optimizer: Any,
        n_steps: int,
        tune: Any,
        l1_ratio: Any,
        feature_groups: Any,
        n_folds: int,
        n_repeats: int,
        lam: Any = None,
        key: Any = 0,
        folds: Any = None,
        row_groups: Any = None,
        order: Any = None,
        **given: Any,
    ) -> tuple[Data, Self]:
        others = ("max_features", "penalty", "gamma", "within_groups")
        if refused := given.keys() & others:
            raise ValueError(f"tune_penalty takes no {min(refused)}")
        require_known(given, without=(*others, "l1_ratio"))
        listed = _TUNABLE if tune is None else [tune] if isinstance(tune, str) else tune
        names = tuple(sorted({as_choice("tune", name, _TUNABLE) for name in listed}))
        if not names:
            raise ValueError(f"tune is empty; the valid ones are {list(_TUNABLE)}")
        if names == ("group_factors",) and feature_groups is None:
            raise ValueError("tuning 'group_factors' needs feature_groups")
        if l1_ratio is None:
            l1_ratio = 0.9 if "l1_ratio" in names else 1.0
        options, dtype = check_options(data, l1_ratio=l1_ratio, **given), data.X.dtype
        groups = _check_groups(feature_groups, data)
        start = prepare_grid(None, 1, None, dtype) if lam is None else single_lambda(lam, dtype)
        if start.lambdas is not None and "lam" in names:
            require("lam", start.lambdas[0], lambda lam: lam > 0, "positive to be tuned")
        optimizer = _DEFAULT_OPTIMIZER if optimizer is None else optimizer
        if not isinstance(optimizer, optax.GradientTransformation):
            raise ValueError(f"optimizer must be like optax.adam(0.1), but it is {optimizer!r}")
        search = Descent(names, int(groups.max()) + 1, optimizer, as_count("n_steps", n_steps, 1))
        data = with_order(with_row_groups(data, row_groups), order)
        held_out = check_folds(data, n_folds, n_repeats, folds)
        return data, cls(options, start, groups, *held_out, search, key=as_key(key))

    def fit(self, data: Data) -> TunedPenalty:
        numbers, _ = prepare_folds(data, self.key, self.n_folds, self.n_repeats, self.folds)
        plan = self._plan(data.X.shape)
        require_memory(plan.bytes, "lower n_repeats, or use fewer columns")
        folds = Folds(numbers, self.n_folds, METRICS["deviance"], order=data.order)
        batch = Batch(self.start, plan, folds, keeps_path=False)
        found = tune_by_descent(data.for_solver(), self.options, batch, self.groups, self.search)
        options = dataclasses.replace(
            self.options, l1_ratio=found.l1_ratio, penalty_factor=found.penalty_factor
        )
        fit = glm_fit(found.fit, data, dataclasses.replace(self, options=options))
        kept = beside(found.history, self._search())
        return TunedPenalty(*found[:-1], unpadded(numbers, len(data.y)), fit, kept)

    def _plan(self, shape: tuple[int, int]) -> Plan:
        return plan_path(shape, self.options, 1, 1 + self.n_folds * self.n_repeats, repeated=True)

    def cost(self, shape: tuple[int, int]) -> Cost:
        return cost_of_plan(self._plan(shape), self.options, 1, 1 + self.n_folds * self.n_repeats)

    def account(self) -> Account:
        tuned = ", ".join(self.search.names)
        return Account("tuned", f"an elastic net, with {tuned} tuned by gradient descent")

    def settings(self) -> None:
        """An optimiser is known by its program."""

    def kept(self) -> KeptModel:
        """That of its last fit."""
        return keep_options(self.options, is_tuned=True)

    def _search(self) -> KeptModel:
        arrays = self.kept().arrays
        lam = None if self.start.lambdas is None else self.start.lambdas[0]
        optimizer = self.search.optimizer
        return KeptModel.of(
            TunedModel,
            arrays | {"lam": lam, "feature_groups": self.groups, "folds": self.folds},
            optimizer=None if optimizer is _DEFAULT_OPTIMIZER else optimizer,
            n_steps=self.search.n_steps,
            tune=self.search.names,
            n_folds=self.n_folds,
            n_repeats=self.n_repeats,
            grouped=self.options.recipe is ACROSS_CLASSES,
        )

    @classmethod
    def arguments_of(cls, result: Any) -> dict[str, Any]:
        if not result._model.is_whole:
            raise ValueError(
                "this was saved by an earlier jaxsparse, or with an optimizer of your own, which "
                "no file keeps; run tune_penalty again"
            )
        arguments = reading_of(result.fit) | result._model.arguments()
        arguments.pop("folds", None)
        return arguments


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
