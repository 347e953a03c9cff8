"""`fit_subsets_cv`: choose the size of a subset by cross-validation."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._design.design import Predictor
from jaxsparse._families.family import Family
from jaxsparse._families.metrics import METRICS
from jaxsparse._inputs.buckets import unpadded
from jaxsparse._inputs.checks import Array, as_choice, as_count, as_key
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.order import with_order
from jaxsparse._inputs.preparing import with_row_groups
from jaxsparse._methods.subsets.solver import SubsetOptions, solve_subsets
from jaxsparse._models.folds import (
    Folds,
    check_folds,
    check_metric,
    draw_folds,
    prepare_folds,
    require_a_score,
)
from jaxsparse._models.model import (
    STATIC,
    Account,
    Cost,
    Fitted,
    Model,
    Scored,
    fitted_of,
    fold_score,
    linear_predictor,
    training_rows,
)
from jaxsparse._models.subsets import SubsetsModel
from jaxsparse._models.subsets_fit import SubsetsCVFit
from jaxsparse._numerics.status import Status
from jaxsparse._path.options import PathOptions
from jaxsparse._results.fit import reading_of
from jaxsparse._results.kept import KeptModel, beside
from jaxsparse._runtime.batching import map_numbers
from jaxsparse._runtime.compiling import stage
from jaxsparse._runtime.policy import batch_width, thread_count


@takes_rows
def fit_subsets_cv(
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    n_folds: int = 10,
    n_repeats: int = 1,
    folds: Any = None,
    row_groups: Any = None,
    order: Any = None,
    metric: str = "deviance",
    **options: Any,
) -> SubsetsCVFit:
    """`fit_subsets`, with the size chosen by cross-validation. Each fold does its own search.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        key: This and the other named arguments are those of `fit_cv`.
        **options: Those of `fit_subsets`. Here `max_features` may exceed the rank.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(120, 8))
        >>> y = X[:, 5] - 2 * X[:, 1] + rng.normal(size=120)
        >>> np.flatnonzero(js.fit_subsets_cv(X, y, family="gaussian").best_1se.coef).tolist()
        [1, 5]
    """
    arguments = {name: value for name, value in locals().items() if name != "options"}
    return SubsetsCVModel.run(**arguments, **options)


class _SizeCurve(NamedTuple):
    mean: jax.Array  # (L,)
    se: jax.Array
    best: jax.Array  # a place among the sizes, as is the next
    simplest: jax.Array
    status: jax.Array  # (n_repeats, n_folds, L)
    n_steps: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SubsetsCVModel(Model):
    """The best subset, of the size that cross-validation chooses."""

    options: PathOptions
    search: SubsetOptions
    folds: Array | None  # the user's
    n_folds: int = dataclasses.field(metadata=STATIC)
    n_repeats: int = dataclasses.field(metadata=STATIC)
    metric: str = dataclasses.field(metadata=STATIC)

    name, reads = "subsets_cv", SubsetsModel.reads

    @classmethod
    def checked(
        cls,
        data: Data,
        /,
        key: Any = 0,
        n_folds: int = 10,
        n_repeats: int = 1,
        folds: Any = None,
        row_groups: Any = None,
        order: Any = None,
        metric: str = "deviance",
        **given: Any,
    ) -> tuple[Data, Self]:
        data = with_order(with_row_groups(data, row_groups), order)
        data, each = SubsetsModel.checked(data, **given)
        n_folds, n_repeats = as_count("n_folds", n_folds, 2), as_count("n_repeats", n_repeats, 1)
        if folds is not None:
            folds, n_folds, n_repeats = check_folds(data, n_folds, n_repeats, folds)
        own = (folds, n_folds, n_repeats, as_choice("metric", metric, METRICS))
        return data, cls(each.options, each.search, *own, key=as_key(key))

    @property
    def _each(self) -> SubsetsModel:
        return SubsetsModel(self.options, self.search)

    def check(self, data: Data) -> None:
        self._each.require_range(data)
        check_metric(self.metric, data)
        check_folds(data, self.n_folds, self.n_repeats, self.folds)

    def fit(self, data: Data) -> SubsetsCVFit:
        numbers, _ = prepare_folds(data, self.key, self.n_folds, self.n_repeats, self.folds)
        return self._fit_with(data, numbers)

    def select(self, train: Data, key: jax.Array) -> Fitted:
        return fitted_of(
            self._fit_with(train, draw_folds(key, train, self.n_folds, self.n_repeats))
        )

    def _fit_with(self, data: Data, numbers: Array) -> SubsetsCVFit:
        stratified = self.folds is None and data.order is None and data.outcome.has_classes
        folds = Folds(numbers, self.n_folds, METRICS[self.metric], stratified, data.order)
        require_a_score(data, folds)
        path = self._each.up_to_rank(data)
        curve = _score_sizes(data.for_solver(), self._each, folds, path.sizes)
        kept: Any = path._model
        tuned = kept.marked(**beside(path.status, {"is_tuned": np.True_}))
        own = KeptModel.of(
            SubsetsCVModel, {"folds": self.folds}, n_folds=self.n_folds, n_repeats=self.n_repeats
        )
        return SubsetsCVFit(
            mean=curve.mean,
            se=curve.se,
            size_min=path.sizes[curve.best],
            size_1se=path.sizes[curve.simplest],
            fold_status=curve.status,
            folds=unpadded(numbers, len(data.y)),
            n_steps=curve.n_steps,
            path=dataclasses.replace(path, _model=tuned),
            metric=self.metric,
            _model=beside(path.status, own),
        )

    def cross_validate(self, data: Data, folds: Folds, key: jax.Array) -> Scored:
        folds = dataclasses.replace(folds, order=data.order)
        curve = _score_sizes(data.for_solver(), self._each, folds)
        return Scored(curve.mean[curve.best], curve.status.max(), curve.n_steps)

    def cost(self, shape: tuple[int, int]) -> Cost:
        return self._each.cost(shape)._replace(n_fits=1 + self.n_folds * self.n_repeats)

    def unpenalised(self, p: int) -> np.ndarray:
        return self._each.unpenalised(p)

    def account(self) -> Account:
        metric = "deviance" if self.metric == "deviance" else self.metric.upper()
        tuning = f"with its size chosen on {metric}, by {self.n_folds}-fold cross-validation"
        return Account("subsets", f"{self._each.account().procedure}, {tuning}")

    def settings(self) -> dict[str, Any]:
        folds = {"n_folds": self.n_folds, "n_repeats": self.n_repeats, "metric": self.metric}
        return self._each.settings() | folds

    @classmethod
    def arguments_of(cls, result: Any) -> dict[str, Any]:
        arguments = reading_of(result.path) | result.path._model.arguments()
        arguments |= result._model.arguments() | {"metric": result.metric}
        arguments.pop("folds", None)
        return arguments


def _score_sizes(data: Data, model: SubsetsModel, folds: Folds, sizes: Array = None) -> _SizeCurve:
    def of_fold(number: jax.Array) -> tuple[tuple[jax.Array, ...], None]:
        train, test = _split(data, folds, number)
        found = solve_subsets(train, model.options, model.search)
        scores = _scores(model.family, found.predictor, data, folds, test)
        return (scores, found.status, found.n_steps), None

    sizing = folds.count, model.member_bytes(data), model.options.memory_budget
    each, _ = map_numbers(of_fold, folds.count, batch_width(*sizing), thread_count(*sizing))
    return _choose_size(*each, data, folds, sizes)


@stage()
def _split(data: Data, folds: Folds, number: jax.Array) -> tuple[Data, jax.Array]:
    test = folds.masks(number[None])[0]
    return training_rows(data.about_origin(), folds, test), test


@stage(static=["family"])
def _scores(
    family: Family, models: Predictor, data: Data, folds: Folds, test: jax.Array
) -> jax.Array:
    data = data.about_origin()

    def of_size(coef: jax.Array, level: jax.Array) -> jax.Array:
        eta = linear_predictor(models._replace(coef=coef[None], level=level[None]), data)
        return fold_score(family, data, folds, test, eta)

    return jax.vmap(of_size)(models.coef, models.level)


@stage()
def _choose_size(
    scores: jax.Array, status: jax.Array, n_steps: jax.Array, data: Data, folds: Folds, sizes: Array
) -> _SizeCurve:
    """Ties go to the smallest."""
    valid = folds.is_valid(data)
    mean, se = (jnp.where(valid, own.mean(axis=0), jnp.nan) for own in folds.curves(scores, data))
    status = jnp.where(valid, status, Status.INVALID_INPUT.value)
    loss = jnp.nan_to_num(-mean if folds.metric.higher_is_better else mean, nan=jnp.inf)
    if sizes is not None:  # past the rank of all the rows, there is no model to choose
        loss = jnp.where(jnp.diff(sizes, prepend=-1) > 0, loss, jnp.inf)
    best = jnp.argmin(loss)
    simplest = jnp.argmax(loss <= loss[best] + se[best])
    status = status.reshape(-1, folds.n_folds, len(mean))
    return _SizeCurve(mean, se, best, simplest, status, jnp.sum(n_steps, dtype=jnp.int32))
