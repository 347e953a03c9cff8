"""What the study does with one split: fit a method on the training rows, and score it."""

import dataclasses
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxsparse import metrics
from jaxsparse._core.columns import make_columns
from jaxsparse._core.data import Data
from jaxsparse._core.linalg import dot
from jaxsparse._core.linear import Linear
from jaxsparse._core.missing import weighted_median
from jaxsparse._core.status import Status
from jaxsparse.glm import options as glm
from jaxsparse.glm.grid import Grid, lay_out
from jaxsparse.glm.path import solve_point
from jaxsparse.glm.problem import pose
from jaxsparse.rvm import solve as rvm
from jaxsparse.selection.curves import as_loss, cross_validate, folds_bytes, largest_within
from jaxsparse.selection.folds import draw_folds
from jaxsparse.selection.splits import SplitRows


class Fitted(NamedTuple):
    """A method's model for one split."""

    linear: Linear
    status: jax.Array
    lam: jax.Array  # NaN for a method without one
    n_failed_folds: jax.Array
    at_grid_end: jax.Array


class Method(Protocol):
    """A pytree of settings that can fit training rows."""

    def fit(self, train: Data, key: jax.Array) -> Fitted:
        """Fit, knowing nothing of the test rows."""

    def fit_bytes(self, n: int, p: int) -> int:
        """About what `fit` holds, besides copies of X."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lasso:
    """Each repeat of cross-validation picks a lambda, and the model is fitted at their median."""

    options: glm.Options
    grid: Grid  # decreasing
    n_folds: int = dataclasses.field(metadata={"static": True})
    n_repeats: int = dataclasses.field(metadata={"static": True})
    metric: str = dataclasses.field(metadata={"static": True})

    def fit(self, train: Data, key: jax.Array) -> Fitted:
        options, may_separate = self.options, self.grid.may_separate(self.options)
        columns = make_columns(train.X, train.weight, options.fit_intercept)
        problem, null = pose(columns, train.y, train.offset, train.weight[None], options)
        lambdas, start = lay_out(self.grid, problem, null, options)
        curves = cross_validate(
            columns,
            train.without_matrix(),
            draw_folds(key, train, self.n_folds, self.n_repeats),
            lambdas,
            options,
            n_folds=self.n_folds,
            metric=self.metric,
            may_separate=may_separate,
        )
        picks = jax.vmap(lambda loss: largest_within(lambdas, loss, 0))(
            as_loss(curves.mean, self.metric)
        )
        lam = jnp.median(lambdas[picks])
        coef, status = solve_point(problem, start, lambdas, lam, options, may_separate=may_separate)
        fold_status = jnp.max(curves.status, axis=-1)
        return Fitted(
            Linear.from_solver(train, columns, problem.uncentred(coef)),
            jnp.maximum(status[0], jnp.max(fold_status)),
            lam,
            jnp.sum(fold_status != Status.CONVERGED.value, dtype=jnp.int32),
            (lam == lambdas[-1]) & (lam < lambdas[0]) & (lam > 0),
        )

    def fit_bytes(self, n: int, p: int) -> int:
        return folds_bytes((n, p), self.n_folds * self.n_repeats, self.options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RVM:
    """One fit, with nothing to tune."""

    options: rvm.Options

    def fit(self, train: Data, key: jax.Array) -> Fitted:
        fit = rvm.solve(train, self.options)
        no_lam = jnp.full_like(fit.max_gain, jnp.nan)
        return Fitted(fit._linear, fit.status, no_lam, jnp.int32(0), jnp.bool_(False))

    def fit_bytes(self, n: int, p: int) -> int:
        return self.options.fit_bytes(n, p)


def _filled(train: Data, test: Data) -> tuple[Data, ...]:
    """Both sides, with their gaps filled from the training rows alone."""
    if train.gaps is None or test.gaps is None:
        return train, test
    fill = weighted_median(jnp.where(train.gaps, jnp.nan, train.X), train.weight)[None]
    return tuple(
        dataclasses.replace(side, X=jnp.where(gaps, fill, side.X), gaps=None)
        for side, gaps in ((train, train.gaps), (test, test.gaps))
    )


def run_split(shared: tuple[Data, Method], split: SplitRows) -> dict[str, jax.Array]:
    """One split's entry in each array of a `MethodResult`."""
    data, method = shared
    key = jax.random.wrap_key_data(split.fold_key, impl="threefry2x32")
    train, test = _filled(data.take(split.train), data.take(split.test))
    fitted = method.fit(train, key)
    linear = fitted.linear
    # `Data` has had the first two terms of the origin subtracted already.
    eta = dot(test.X - linear.origin[2:], linear.coef[0]) + linear.level[0] + test.offset
    rows = (test.y, eta, test.weight)
    return {
        "mce": metrics.mce(*rows),
        "auc": metrics.auc(*rows),
        "log_loss": metrics.log_loss(*rows),
        "sensitivity": metrics.sensitivity(*rows),
        "specificity": metrics.specificity(*rows),
        "coef": linear.coef[0],
        "intercept": linear.level[0] - dot(linear.origin[2], linear.coef[0]),  # at `data.origin`
        "lam": fitted.lam,
        "status": fitted.status,
        "n_failed_folds": fitted.n_failed_folds,
        "at_grid_end": fitted.at_grid_end,
        "_test_eta": eta,
    }
