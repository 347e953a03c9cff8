"""All that says what to fit: the family, the method, its options, and how it is tuned.

A procedure that is written against `Model` and `Outcome` works for every method and family.
"""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._design.columns import shifted_product
from jaxsparse._design.design import Predictor
from jaxsparse._families.family import Family
from jaxsparse._families.metrics import unless_failed
from jaxsparse._families.reading import ANY_STORAGE, read_rows
from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import COPIES_OF_X, Data
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._models.folds import Folds
from jaxsparse._numerics.status import Status
from jaxsparse._results.fit import predictor_of, reading_of
from jaxsparse._results.report import warn_of_problems
from jaxsparse._runtime.policy import UNLIMITED, batches_are_wide

STATIC = {"static": True}


class Fitted(NamedTuple):
    """A method's model for one split."""

    predictor: Predictor  # of which the last model counts
    status: jax.Array
    n_steps: jax.Array
    lam: Any = np.nan
    gamma: Any = np.nan
    n_failed_folds: Any = np.int32(0)
    at_grid_end: Any = False

    def linear_predictor(self, rows: Data) -> jax.Array:
        """For rows of the same `Data`, which has lost the first two terms of the origin already."""
        return linear_predictor(self.predictor, rows)


def linear_predictor(models: Predictor, rows: Data) -> jax.Array:
    """Of the last of them, as in `Fitted`."""
    eta = shifted_product(rows, models.origin[2], jnp.atleast_2d(models.coef[-1]))
    return (eta + models.level[-1].reshape(-1, 1)).T.reshape(rows.offset.shape) + rows.offset


@dataclasses.dataclass(frozen=True)
class Account:
    """What a method is, for people to read."""

    kind: str | None  # a short name, as in a study's `methods`; None for a user's function
    procedure: str  # a phrase, such as "the lasso, with lambda chosen by ..."


class Scored(NamedTuple):
    """A method's cross-validation."""

    score: jax.Array
    status: jax.Array
    n_steps: jax.Array


class Cost(NamedTuple):
    """How one fit would run. Nothing is compiled to find it."""

    shape: tuple[int, int]  # of X, with any padding
    steps: tuple[str, ...]  # the solver's, in words
    bytes: int  # about, besides the copies of X
    result_bytes: int = 0
    n_fits: int = 1
    width: int = 1  # of those, at once
    n_threads: int = 1  # of an eager call, each of which holds `bytes`


@dataclasses.dataclass(frozen=True)
class Model(abc.ABC):
    """An immutable pytree. `checked` raises on the host, and all past it can be traced."""

    options: Any  # its solver's
    key: Any = dataclasses.field(default=None, kw_only=True)  # for any folds
    # Whether a driver runs it on many resamples, so that running costs more than compiling.
    repeated: bool = dataclasses.field(default=False, kw_only=True, metadata=STATIC)

    name: ClassVar[str]  # in saved results
    reads: ClassVar[tuple[str, ...]] = ANY_STORAGE

    @classmethod
    def run(cls, X: Any, y: Any, **arguments: Any) -> Any:
        """Its public function: read, check, fit, and warn."""
        data, model = cls.of(X, y, **arguments)
        result = model.fit(data)
        if not is_traced(result):
            kept = model.unpenalised(data.X.shape[1])
            warn_of_problems(result, data, kept, has_limit=model.has_own_limit)
        return result

    @classmethod
    def of(cls, X: Any, y: Any, /, **arguments: Any) -> tuple[Data, Self]:
        """From the arguments of its public function."""
        data, arguments = read_rows(X, y, cls.reads, **arguments)
        data, model = cls.checked(data, **arguments)
        model.check(data)
        return data, model

    @classmethod
    @abc.abstractmethod
    def checked(cls, data: Data, /, *_: Any, **arguments: Any) -> tuple[Data, Self]:
        """From what `read_rows` gives. The data gains any groups, times and reference levels."""

    def check(self, data: Data) -> None:  # noqa: B027
        """Refuse an outcome that it cannot be fitted to."""

    @abc.abstractmethod
    def fit(self, data: Data) -> Any:
        """The public result."""

    def select(self, train: Data, key: jax.Array) -> Fitted:
        """Only the linear predictor that it ends with, for rows that it has not seen."""
        return fitted_of(dataclasses.replace(self, key=key).fit(train))

    def cross_validate(self, data: Data, folds: Folds, key: jax.Array) -> Scored:
        """Its held-out score, at the best of whatever it tunes."""
        data, folds = data.about_origin(), dataclasses.replace(folds, order=data.order)

        def of_fold(test: jax.Array, key: jax.Array) -> Scored:
            fitted = self.select(training_rows(data, folds, test), key)
            score = fold_score(self.family, data, folds, test, fitted.linear_predictor(data))
            return Scored(score, fitted.status, fitted.n_steps)

        tests = folds.masks(np.arange(folds.count, dtype=np.int32))
        keys = jax.random.split(key, folds.count)
        scores, status, n_steps = lax.map(lambda fold: of_fold(*fold), (tests, keys))
        score = folds.curves(scores, data)[0].mean()
        return Scored(score, status.max(), jnp.sum(n_steps, dtype=jnp.int32))

    @abc.abstractmethod
    def cost(self, shape: tuple[int, int]) -> Cost:
        """For an X of this shape."""

    # For the driver.

    def for_resamples(self) -> Self:
        """Planned to `select` many times, each with a key of its own."""
        return dataclasses.replace(self, key=None, repeated=True)

    def sharing_x(self) -> Self:
        """The driver sizes a batch of these, so the thrift that a user's `vmap` needs can go."""
        budget = UNLIMITED if batches_are_wide() else None
        return dataclasses.replace(
            self, options=dataclasses.replace(self.options, memory_budget=budget)
        )

    def within(self, budget: int) -> Self:
        """With no more of its own fits side by side than so many bytes hold."""
        return self

    def member_bytes(self, data: Data) -> int:
        """The driver's first guess at one fit with a copy of X of its own."""
        return self.cost(data.X.shape).bytes + COPIES_OF_X * data.matrix_bytes

    @property
    def thorough(self) -> "Model | None":
        """What runs a member again if `select` gives it the status `POSTPONED`."""
        return None

    # What it is.

    @property
    def family(self) -> Family:
        """The likelihood."""
        return self.options.family

    def unpenalised(self, p: int) -> Array:
        """(p,) a mask of the features that every fit holds."""
        factor = self.options.penalty_factor
        return np.zeros(p, bool) if factor is None else factor == 0

    @property
    def has_own_limit(self) -> bool:
        """Whether any `max_features` that it may reach is the user's."""
        return True

    @abc.abstractmethod
    def account(self) -> Account:
        """In words, whatever it has been named."""

    @abc.abstractmethod
    def settings(self) -> dict[str, Any] | None:
        """What a checkpoint records, under its format's names; None if only its program can say."""

    @classmethod
    def arguments_of(cls, result: Any) -> dict[str, Any]:
        """Those of `run` that made one of its results, but for those with a value for each row."""
        return reading_of(result) | result._model.arguments()


def training_rows(data: Data, folds: Folds, test: jax.Array) -> Data:
    """What the fold that holds out the `test` rows is fitted to."""
    return data.with_outcome(weight=jnp.where(folds.left_out(test[None])[0], 0, data.weight))


def fold_score(
    family: Family, data: Data, folds: Folds, test: jax.Array, eta: jax.Array
) -> jax.Array:
    """That fold's, from its linear predictor for all the rows."""
    training = training_rows(data, folds, test).weight
    seen = data.with_outcome(weight=jnp.where(test, data.weight, training)).outcome
    weight = jnp.where(test, data.weight, 0)
    return unless_failed(
        folds.metric.score(family, family.observed(seen), eta, weight), eta, weight
    )


def single_fit(result: Any) -> Any:
    """The one linear model that a result stands for, if it holds one; and else the result."""
    return getattr(result, "best", getattr(result, "fit", result))


def fitted_of(result: Any) -> Fitted:
    """From a public result. With folds, it has converged only if they have."""
    fit = single_fit(result)
    fitted = Fitted(
        predictor_of(fit), fit.status, jnp.int32(result.n_steps), getattr(fit, "lam", np.nan)
    )
    if result is fit:
        return fitted
    status = result.fold_status.reshape(*result.fold_status.shape[:2], -1)
    return with_folds(fitted, status, getattr(result, "eligible", jnp.ones(1, bool)))


def with_folds(fitted: Fitted, status: jax.Array, eligible: jax.Array) -> Fitted:
    """A split has converged only if all its folds have, at every lambda that could be chosen."""
    worst = jnp.max(jnp.where(eligible[None, None], status, Status.CONVERGED.value), axis=-1)
    return fitted._replace(
        status=jnp.maximum(fitted.status, jnp.max(worst)),
        n_failed_folds=jnp.sum(worst != Status.CONVERGED.value, dtype=jnp.int32),
    )
