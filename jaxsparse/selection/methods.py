"""What the study does with one split: fit a method on the training rows, and score it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse import metrics
from jaxsparse._core.columns import make_columns
from jaxsparse._core.data import Data
from jaxsparse._core.linalg import dot
from jaxsparse._core.linear import Linear
from jaxsparse._core.missing import weighted_median
from jaxsparse._core.status import Status
from jaxsparse.families import Family
from jaxsparse.glm import options as glm
from jaxsparse.glm.grid import Grid, lay_out
from jaxsparse.glm.penalties import pose_penalised, solve_point
from jaxsparse.glm.problem import recentred_outcome
from jaxsparse.glm.results import GLMFit
from jaxsparse.models import Model
from jaxsparse.rvm import options as rvm
from jaxsparse.rvm.solve import solve as solve_rvm
from jaxsparse.selection.curves import (
    as_loss,
    at_best_gamma,
    cross_validate,
    folds_bytes,
    largest_within,
)
from jaxsparse.selection.cv import CVFit
from jaxsparse.selection.folds import draw_folds
from jaxsparse.selection.forward import ForwardOptions, solve_forward
from jaxsparse.selection.splits import SplitRows


class Fitted(NamedTuple):
    """A method's model for one split."""

    linear: Linear
    status: jax.Array
    lam: Any = np.nan
    gamma: Any = np.nan
    n_failed_folds: Any = np.int32(0)
    at_grid_end: Any = False


class Method(Protocol):
    """A pytree of settings that can fit training rows."""

    @property
    def family(self) -> Family:
        """The likelihood, by which it is scored."""

    def fit(self, train: Data, key: jax.Array) -> Fitted:
        """Fit, knowing nothing of the test rows."""

    def fit_bytes(self, n: int, p: int) -> int:
        """About what `fit` holds, besides copies of X."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Penalised:
    """Each repeat of cross-validation picks a lambda, and the model is fitted at their median."""

    options: glm.Options
    grid: Grid  # decreasing
    n_folds: int = dataclasses.field(metadata={"static": True})
    n_repeats: int = dataclasses.field(metadata={"static": True})
    metric: str = dataclasses.field(metadata={"static": True})

    @property
    def family(self) -> Family:
        return self.options.family

    def fit(self, train: Data, key: jax.Array) -> Fitted:
        options, may_separate = self.options, self.grid.may_separate(self.options)
        columns = make_columns(train.X, train.weight, options.fit_intercept)
        rows, level = recentred_outcome(train, options)
        problem, null = pose_penalised(columns, rows, rows.weight[None], options, jnp.bool_(True))
        lambdas, start = lay_out(self.grid, problem, null, options)
        curves = cross_validate(
            columns,
            rows,
            draw_folds(key, train, self.n_folds, self.n_repeats),
            lambdas,
            options,
            n_folds=self.n_folds,
            metric=self.metric,
            may_separate=may_separate,
        )
        curves, options = at_best_gamma(curves, options, self.metric)
        picks = jax.vmap(lambda loss: largest_within(lambdas, loss, 0))(
            as_loss(curves.mean, self.metric)
        )
        lam = jnp.median(lambdas[picks])
        coef, status = solve_point(problem, start, lambdas, lam, options, may_separate=may_separate)
        fitted = Fitted(
            Linear.from_solver(train, columns, problem.uncentred(coef).at[:, 0].add(level)),
            status[0],
            lam,
            np.nan if options.penalty == "lasso" else options.gamma,
            at_grid_end=(lam == lambdas[-1]) & (lam < lambdas[0]) & (lam > 0),
        )
        return _with_folds(fitted, curves.status)

    def fit_bytes(self, n: int, p: int) -> int:
        return folds_bytes((n, p), self.n_folds * self.n_repeats, self.options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RVM:
    """One fit, with nothing to tune."""

    options: rvm.Options

    @property
    def family(self) -> Family:
        return self.options.family

    def fit(self, train: Data, key: jax.Array) -> Fitted:
        return _of_model(solve_rvm(train, self.options))

    def fit_bytes(self, n: int, p: int) -> int:
        return self.options.fit_bytes(n, p)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Forward:
    """One search, which its own rule stops."""

    options: glm.Options
    search: ForwardOptions

    @property
    def family(self) -> Family:
        return self.options.family

    def fit(self, train: Data, key: jax.Array) -> Fitted:
        return _of_model(solve_forward(train, self.options, self.search))

    def fit_bytes(self, n: int, p: int) -> int:
        return self.search.fit_bytes(n, p)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class UsersOwn:
    """`function(X, y, ...)`, which is given the named `keywords`."""

    function: Callable[..., Any] = dataclasses.field(metadata={"static": True})
    keywords: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    kept: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    family: Family = dataclasses.field(metadata={"static": True})

    def fit(self, train: Data, key: jax.Array) -> Fitted:
        offered = {"key": key, "sample_weight": train.weight, "offset": train.offset}
        offered["keep"] = np.array(self.kept, int)
        result = self.function(train.X, train.y, **{name: offered[name] for name in self.keywords})
        p, dtype = train.X.shape[1], train.X.dtype
        model = result.best if isinstance(result, CVFit) else result
        if isinstance(model, Model) and model.coef.shape == (p,):
            if model._family != self.family:
                raise ValueError(f"a method fits family {model.family!r}, not {self.family.name!r}")
            fitted = _of_model(model)
            return _with_folds(fitted, result.fold_status) if result is not model else fitted
        if not isinstance(result, tuple | list) or list(map(jnp.shape, result)) != [(p,), ()]:
            raise ValueError(
                "a method's function must return one fit of jaxsparse's, or (coef, intercept) "
                f"with the shapes ({p},) and ()"
            )
        coef, level = (jnp.asarray(part, dtype)[None] for part in result)
        n_rows = jnp.sum(train.weight > 0, dtype=jnp.int32)
        linear = Linear(coef, level, jnp.zeros((3, p), dtype), n_rows, False, train.schema)
        sound = jnp.all(jnp.isfinite(coef)) & jnp.isfinite(level[0])
        return Fitted(linear, jnp.where(sound, Status.CONVERGED.value, Status.INVALID_INPUT.value))

    def fit_bytes(self, n: int, p: int) -> int:
        return 32 * n * p  # a guess


def _of_model(model: Model) -> Fitted:
    lam = model.lam if isinstance(model, GLMFit) else np.nan
    return Fitted(model._linear, model.status, lam)


def _with_folds(fitted: Fitted, status: jax.Array) -> Fitted:
    """A split has converged only if all its folds have, at every lambda."""
    worst = jnp.max(status, axis=-1)
    return fitted._replace(
        status=jnp.maximum(fitted.status, jnp.max(worst)),
        n_failed_folds=jnp.sum(worst != Status.CONVERGED.value, dtype=jnp.int32),
    )


def run_split(shared: tuple[Data, Method], split: SplitRows) -> dict[str, jax.Array]:
    """One split's entry in each array of a `MethodResult`, about the data's origins."""
    data, method = shared
    data = dataclasses.replace(data, y_origin=jnp.zeros_like(data.y_origin))
    key = jax.random.wrap_key_data(split.fold_key, impl="threefry2x32")
    train, test = _filled(data.take(split.train), data.take(split.test))
    fitted = method.fit(train, key)
    linear = fitted.linear
    # `Data` has had the first two terms of the origin subtracted already.
    eta = dot(test.X - linear.origin[2:], linear.coef[0]) + linear.level[0] + test.offset
    return metrics.held_out_scores(method.family, test.y, eta, test.weight) | {
        "coef": linear.coef[0],
        "intercept": linear.level[0] - dot(linear.origin[2], linear.coef[0]),
        "lam": jnp.asarray(fitted.lam, eta.dtype),
        "gamma": jnp.asarray(fitted.gamma, eta.dtype),
        "status": fitted.status.astype(jnp.int32),
        "n_failed_folds": fitted.n_failed_folds,
        "at_grid_end": jnp.asarray(fitted.at_grid_end),
        "n_rows": linear.n_rows,
        "test_eta": eta,
    }


def _filled(train: Data, test: Data) -> tuple[Data, ...]:
    """Both sides, with their gaps filled from the training rows alone."""
    if train.gaps is None or test.gaps is None:
        return train, test
    fill = weighted_median(jnp.where(train.gaps, jnp.nan, train.X), train.weight)[None]
    return tuple(
        dataclasses.replace(side, X=jnp.where(gaps, fill, side.X), gaps=None)
        for side, gaps in ((train, train.gaps), (test, test.gaps))
    )
