"""`fit_cv`: one batch of the folds and the fit to all the rows, and a choice of lambda."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._families.metrics import METRICS
from jaxsparse._inputs.buckets import padded, unpadded
from jaxsparse._inputs.checks import Array, as_choice, as_count, as_key, require_memory
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.order import with_order
from jaxsparse._inputs.preparing import with_row_groups
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.tracing import is_traced, outside_any_transform
from jaxsparse._methods.options import require_known
from jaxsparse._models.cv_choice import (
    Choice,
    Validated,
    choose,
    draw_curves,
    median_pick,
    validated,
)
from jaxsparse._models.cv_fit import CVFit, at_own_gamma, tried_mixes, tuned_gamma
from jaxsparse._models.folds import (
    Folds,
    check_folds,
    check_metric,
    draw_folds,
    prepare_folds,
    require_a_score,
)
from jaxsparse._models.mixes import across_mixes, best_mix, check_mixes, for_each_mix
from jaxsparse._models.model import STATIC, Account, Cost, Fitted, Model, Scored, with_folds
from jaxsparse._models.path import GLMModel, PathModel, cost_of_plan, describe_options, keep_options
from jaxsparse._models.path_fit import PathFit, path_fit
from jaxsparse._path.batch import Batch, fit_alone, fit_batch
from jaxsparse._path.grid import Grid
from jaxsparse._path.options import PathOptions
from jaxsparse._path.pipeline import Estimate
from jaxsparse._path.plan import Plan, plan_path, seldom_needs_general
from jaxsparse._path.reach import GridEnd
from jaxsparse._results.held_out import Predictions
from jaxsparse._results.kept import KeptModel, beside


@takes_rows
def fit_cv(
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
    lambdas: Any = None,
    n_lambdas: int = 100,
    lambda_min_ratio: Any = None,
    **options: Any,
) -> CVFit:
    """Fit a path, and choose its lambda by cross-validation.

    A default grid ends once the held-out score has clearly turned, and its remaining points then
    repeat its last. It goes on, with its points further apart, while its end may be the best.
    Each fold is standardised on its own training rows, and fitted on the full fit's grid.
    The folds and the full fit are solved as one batch, each to its own certificate.
    Lambdas at which a fit separates, as SCAD, MCP and relaxed fits of classes come to, take no
    part in the choice unless they score over a standard error better than all the rest.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        key: A JAX key or an integer seed, for the folds. They are stratified by class or by event.
        n_folds: The number of folds.
        n_repeats: How many times to draw them.
        folds: Your own, (n,) or (n_repeats, n), with values in `range(n_folds)`.
        row_groups: (n,) labels. Rows with the same label are held out together.
        order: (n,) times, as numbers or dates. The earliest third of the rows, or more if that
            holds few of a class or of the events, is never held out. The rest is cut into
            `n_folds` runs, and each is tested on a fit to all that is strictly earlier. Equal times
            stay together, so there may be fewer runs. A group is tested at its first time.
        metric: "deviance", "mce", "auc" or "mse". AUC leaves out a fold that holds only one class.
            For "cox": "deviance", from the partial likelihood as in Verweij and van Houwelingen
            (1993), or "concordance", which is Harrell's C over the pairs within each fold.
        lambdas: As in `fit_path`.
        n_lambdas: As in `fit_path`.
        lambda_min_ratio: As in `fit_path`.
        **options: The other options of `fit_path`, except `init`. For `penalty="relaxed"`, `gamma`
            is chosen too, from 0, 0.25, 0.5, 0.75 and 1, unless it is given; `best_1se` has a gamma
            of its own. `l1_ratio` may be a list to choose from: each value gets the same folds and
            a grid of its own, and the result's curve and path are those of the best.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(60, 200))
        >>> cv = js.fit_cv(X, 2 * X[:, 3] + rng.logistic(size=60) > 0)
        >>> int(np.argmax(cv.best.coef)), bool(cv.lambda_1se >= cv.lambda_min)
        (3, True)
    """
    grid = {"lambdas": lambdas, "n_lambdas": n_lambdas, "lambda_min_ratio": lambda_min_ratio}
    held_out = {
        "n_folds": n_folds,
        "n_repeats": n_repeats,
        "folds": folds,
        "row_groups": row_groups,
        "order": order,
    }
    return CVModel.run(X, y, key=key, metric=metric, **grid, **held_out, **options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CVModel(Model):
    """A penalty whose lambda is chosen by cross-validation."""

    options: PathOptions  # whose gamma has an axis, where several are tried
    grid: Grid
    folds: Array | None  # the user's
    n_folds: int = dataclasses.field(metadata=STATIC)
    n_repeats: int = dataclasses.field(metadata=STATIC)
    metric: str = dataclasses.field(metadata=STATIC)
    # The paper's rule: each repeat picks a lambda, and `select` fits at their median.
    takes_median: bool = dataclasses.field(default=False, metadata=STATIC)
    postpones: bool = dataclasses.field(default=False, metadata=STATIC)  # as in `Plan`
    budget: int | None = dataclasses.field(default=None, metadata=STATIC)
    mixes: Array | None = None  # values of `l1_ratio` to choose from; `options` has the least

    name = "cv"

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
        require_known(given.keys() & {"init"})
        data = with_order(with_row_groups(data, row_groups), order)
        given["l1_ratio"], mixes = check_mixes(given.get("l1_ratio", 1.0), data.X.dtype)
        data, path = PathModel.checked(data, **given)
        options = path.options
        if given.get("gamma") is None and (gammas := options.recipe.gammas_to_try):
            options = dataclasses.replace(options, gamma=np.array(gammas, options.gamma.dtype))
        n_folds, n_repeats = as_count("n_folds", n_folds, 2), as_count("n_repeats", n_repeats, 1)
        if folds is not None:
            folds, n_folds, n_repeats = check_folds(data, n_folds, n_repeats, folds)
        metric, key = as_choice("metric", metric, METRICS), as_key(key) if folds is None else None
        return data, cls(
            options, path.grid, folds, n_folds, n_repeats, metric, mixes=mixes, key=key
        )

    def check(self, data: Data) -> None:
        check_metric(self.metric, data)
        check_folds(data, self.n_folds, self.n_repeats, self.folds)
        if self.folds is not None:
            require_a_score(data, Folds(self.folds, self.n_folds, METRICS[self.metric]))

    def fit(self, data: Data) -> CVFit:
        if (mixes := self.mixes) is None:
            return self._result(data, *self.solve(data))
        folds = self._folds(data)
        each = for_each_mix(lambda mix: self._solve(data, folds, mix), mixes)
        rows = dataclasses.replace(data.nameless().with_rows(folds.numbers.shape[1]), origin=None)
        found, choice, mix = across_mixes(*each, mixes, folds, rows)
        return self._at(mix if is_traced(mix) else np.asarray(mix))._result(data, found, choice)

    def _at(self, mix: Array) -> Self:
        return dataclasses.replace(self, options=dataclasses.replace(self.options, l1_ratio=mix))

    def _result(self, data: Data, found: Estimate, choice: Validated) -> CVFit:
        simplest: Any
        if found.predictor is None:
            path, other = self._paths_at(data, found, choice.best.gamma, choice.simplest.gamma)
            simplest = at_own_gamma(other, choice.simplest)
            # The folds' grid came from another program, and may differ from the path's by rounding.
            lambda_min = at_own_gamma(path, choice.best)[0].lam
        else:
            path = path_fit(found, data, self)
            lambda_min, simplest = choice.best.lam, choice.simplest.lam
        grid = {"lambdas": self.grid.lambdas, "lambda_min_ratio": self.grid.min_ratio}
        counts = {"n_lambdas": self.grid.size, "n_folds": self.n_folds, "n_repeats": self.n_repeats}
        tuning = KeptModel.of(
            CVModel,
            grid | {"l1_ratio": self.mixes},
            max_features=self.options.max_features,
            **counts,
        )
        numbers = unpadded(choice.folds, len(data.y))
        return CVFit(
            choice.mean,
            choice.se,
            lambda_min,
            simplest,
            folds=numbers,
            fold_status=choice.fold_status,
            n_steps=choice.n_steps,
            path=path,
            metric=self.metric,
            _predictions=Predictions.of(choice.held_out, data, numbers, self.folds is not None),
            _scores=choice.scores,
            _grid_end=found.grid_end,
            _model=beside(choice.mean, tuning),
        )

    def solve(self, data: Data) -> tuple[Estimate, Validated]:
        """Where several gammas are tried, the estimate holds no models. It tries one mix."""
        return self._solve(data, self._folds(data), self.options.l1_ratio)

    def _folds(self, data: Data) -> Folds:
        """In an eager call, padded as the rows will be."""
        numbers, _ = prepare_folds(data, self.key, self.n_folds, self.n_repeats, self.folds)
        stratified = self.folds is None and data.order is None and data.outcome.has_classes
        folds = Folds(numbers, self.n_folds, METRICS[self.metric], stratified, data.order)
        require_a_score(data, folds)
        plan = self._plan(data.X.shape, folds.count)
        require_memory(plan.bytes, "lower n_lambdas, or use fewer columns")
        # Each fold keeps a score and, for `held_out`, its predictions at every lambda.
        kept = 2 * folds.count * self.grid.size * (4 + min(data.X.shape)) * data.offset[0].nbytes
        require_memory(kept, f"lower {spelled('n_repeats')} or n_lambdas")
        if outside_any_transform():
            numbers = padded(
                jax.device_get(numbers), plan.shape[0], value=-(data.order is not None)
            )
            folds = dataclasses.replace(
                folds, numbers=numbers, order=padded(data.order, plan.shape[0])
            )
        return folds

    def _solve(self, data: Data, folds: Folds, mix: Array) -> tuple[Estimate, Validated]:
        plan = self._plan(data.X.shape, folds.count)
        data, options = data.for_solver(plan.shape), self._at(mix).options.for_solver(plan.shape[1])
        batch = Batch(self.grid, plan, folds, keeps_path=not options.gamma.ndim, predicts=True)
        found = fit_batch(data, options, batch)
        n, p = data.X.shape
        rows = dataclasses.replace(data, X=data.X if n > p + 1 else None, origin=None)
        return found, validated(found._replace(predictor=None, baseline=None), folds, rows)

    def _paths_at(
        self, data: Data, found: Estimate, first: jax.Array, second: jax.Array
    ) -> tuple[PathFit, PathFit]:
        """The fits to all the rows at two gammas, as far down as the folds took the grid."""
        grid = self.grid
        if grid.goes_on:
            shares = lax.stop_gradient(found.lambdas / found.lambdas[0])
            grid = dataclasses.replace(grid, found_shares=shares)

        def at(gamma: jax.Array) -> PathFit:
            options = dataclasses.replace(self.options, gamma=gamma)
            return path_fit(fit_alone(data, options, grid), data, self)

        if outside_any_transform():
            path = at(first)
            return path, path if float(first) == float(second) else at(second)
        both = lax.map(at, jnp.stack([first, second]))  # which compiles the fit once
        return both[0], both[1]

    def select(self, train: Data, key: jax.Array) -> Fitted:
        numbers = draw_folds(key, train, self.n_folds, self.n_repeats)
        folds = Folds(numbers, self.n_folds, METRICS[self.metric])
        found, choice, mix = self._choose(train, folds)
        curves, lambdas = choice.curves, found.lambdas
        lam = median_pick(choice, lambdas) if self.takes_median else choice.best.lam
        is_last = (lam == lambdas[-1]) & (lam < lambdas[0]) & (lam > 0)
        is_unresolved = found.grid_end == GridEnd.UNRESOLVED.value
        options = dataclasses.replace(self.options, l1_ratio=mix, gamma=choice.best.gamma)

        # One more fit goes down to it, since a median may lie between two points.
        down_to_lam = dataclasses.replace(self.grid, lambdas=jnp.maximum(lambdas, lam))
        plan = self._plan(train.X.shape, folds.count).alone()
        model = fit_batch(train, options, Batch(down_to_lam, plan))
        predictor = model.predictor
        fitted = Fitted(
            predictor._replace(coef=predictor.coef[-1:], level=predictor.level[-1:]),
            model.status[-1],
            curves.n_steps + jnp.sum(model.n_steps, dtype=jnp.int32),
            lam,
            options.gamma if options.recipe.has_gamma else np.nan,
            at_grid_end=is_unresolved if self.grid.goes_on else is_last,
        )
        return with_folds(fitted, curves.status, choice.eligible)

    def cross_validate(self, data: Data, folds: Folds, key: jax.Array) -> Scored:
        _, choice, _ = self._choose(data, folds)
        status = jnp.where(choice.eligible[None, None], choice.curves.status, 0)
        return Scored(choice.best.mean, jnp.max(status), choice.curves.n_steps)

    def _choose(self, data: Data, folds: Folds) -> tuple[Estimate, Choice, Array]:
        folds = dataclasses.replace(folds, order=data.order)
        batch = Batch(self.grid, self._plan(data.X.shape, folds.count), folds, keeps_path=False)

        def at(mix: Array) -> tuple[Estimate, Choice, Array]:
            found = fit_batch(data, self._at(mix).options, batch)
            return found, choose(found, draw_curves(found, folds, data), folds.metric), mix

        if self.mixes is None:
            return at(self.options.l1_ratio)
        tried = for_each_mix(at, self.mixes)
        each, best = tried[1], best_mix(tried[1].best.mean, folds)
        found, choice, mix = jax.tree.map(lambda field: field[best], tried)
        # A failure at another mix may have changed the choice too.
        failure = jnp.where(each.eligible[:, None, None], each.curves.status, 0).max(axis=(0, -1))
        curves = choice.curves._replace(
            status=jnp.maximum(choice.curves.status, failure[..., None]),
            n_steps=jnp.sum(each.curves.n_steps, dtype=jnp.int32),
        )
        return found, choice._replace(curves=curves), mix

    def _plan(self, shape: tuple[int, int], n_folds: int) -> Plan:
        plan = plan_path(
            *(shape, self.options, self.grid.size, 1 + n_folds),
            repeated=self.repeated,
            keeps_path=not self.repeated,
            postpones=self.postpones,
            may_end_early=self.grid.goes_on,
        )
        return plan.widened_to(self.budget) if self.repeated else plan

    def cost(self, shape: tuple[int, int]) -> Cost:
        count = self.n_folds * self.n_repeats
        cost = cost_of_plan(self._plan(shape, count), self.options, self.grid.size, 1 + count)
        return cost if self.mixes is None else cost._replace(n_fits=cost.n_fits * len(self.mixes))

    def for_resamples(self) -> Self:
        grid = self.grid if self.grid.lambdas is None else Grid.given(-np.sort(-self.grid.lambdas))
        postpones = seldom_needs_general(self.options)
        return dataclasses.replace(super().for_resamples(), grid=grid, postpones=postpones)

    def within(self, budget: int) -> Self:
        return dataclasses.replace(self, budget=budget)

    @property
    def thorough(self) -> Model | None:
        return dataclasses.replace(self, postpones=False) if self.postpones else None

    def account(self) -> Account:
        kind, name = describe_options(self.options, self.mixes)
        folds = f"{self.n_folds}-fold cross-validation"
        metric = "deviance" if self.metric == "deviance" else self.metric.upper()
        if self.n_repeats > 1:
            rule = "the median pick" if self.takes_median else "the mean curve"
            folds = f"{rule} of {self.n_repeats} repeats of {folds}"
        return Account(
            kind,
            f"penalised regression: {name}, with lambda chosen from {self.grid.size} values "
            f"on {metric}, by {folds}",
        )

    def settings(self) -> dict[str, Any]:
        folds = {"n_folds": self.n_folds, "n_repeats": self.n_repeats, "metric": self.metric}
        mixes = {} if self.mixes is None else {"l1_ratio": self.mixes}
        return self.options.settings() | self.grid.settings() | folds | mixes

    def kept(self) -> KeptModel:
        """That of its path."""
        return keep_options(self.options, is_tuned=True)

    @classmethod
    def arguments_of(cls, result: Any) -> dict[str, Any]:
        arguments = GLMModel.arguments_of(result.path) | {"metric": result.metric}
        arguments |= result._model.arguments() | ({"gamma": None} if tuned_gamma(result) else {})
        if (mixes := tried_mixes(result)) is not None:
            arguments["l1_ratio"] = tuple(mixes if is_traced(mixes) else np.asarray(mixes))
        return arguments
