"""`tune_penalty`: minimise cross-validated deviance by gradient descent."""

import dataclasses
import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jaxsparse._core.batching import select
from jaxsparse._core.checks import Array, as_choice, as_count, require, require_memory
from jaxsparse._core.columns import make_columns
from jaxsparse._core.compiling import jit
from jaxsparse._core.data import Data
from jaxsparse._core.naming import without_names
from jaxsparse._core.report import Composite, table
from jaxsparse._core.status import Status, describe_failures, is_traced, warn_of_problems
from jaxsparse.glm.grid import Grid, lay_out, prepare_grid, single_lambda
from jaxsparse.glm.options import Options, prepare
from jaxsparse.glm.problem import pose, recentred_outcome
from jaxsparse.glm.results import GLMFit
from jaxsparse.glm.solve import solve
from jaxsparse.selection.curves import cross_validate, folds_bytes
from jaxsparse.selection.folds import folds_are_valid, prepare_folds, with_row_groups

_TUNABLE = ("lam", "l1_ratio", "group_factors")
# Logarithms and logits stay within this of their start, so that no optimiser can overflow them.
_REACH = 12.0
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

    @property
    def lam(self) -> jax.Array:
        """The tuned strength."""
        return self.fit.lam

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
            f"l1_ratio {self.l1_ratio:.3g}; {self.fit.n_nonzero} of {len(self.fit.coef)} features",
            f"Cross-validated deviance went from {self.history[0]:.4g} to {self.loss:.4g} "
            f"in {len(self.history) - 1} steps",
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

    The optimiser sees `log(lam)`, `logit(l1_ratio)` and the logarithms of the groups' factors.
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
    if refused := {"max_features", "penalty", "gamma"} & set(options):
        raise ValueError(f"tune_penalty takes no {min(refused)}")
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
    folds, n_folds = prepare_folds(
        with_row_groups(data, row_groups), key, n_folds, n_repeats, folds
    )
    needed = folds_bytes(data.X.shape, len(folds) * n_folds, checked)
    require_memory(needed, "lower n_repeats, or use fewer columns")
    optimizer = _DEFAULT_OPTIMIZER if optimizer is None else optimizer
    if not isinstance(optimizer, optax.GradientTransformation):
        raise ValueError(f"optimizer must be like optax.adam(0.1), but it is {optimizer!r}")
    n_steps = as_count("n_steps", n_steps, 1)
    search = _Search(names, int(groups.max()) + 1, n_folds, optimizer, n_steps)
    tuned = _tune(data, checked, start, groups, folds, search)
    warn_of_problems(tuned)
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


@dataclasses.dataclass(frozen=True)
class _Search:
    """What is static in a search."""

    names: tuple[str, ...]
    n_groups: int
    n_folds: int
    optimizer: optax.GradientTransformation
    n_steps: int


@without_names
@functools.partial(jit, static_argnames="search")
def _tune(
    data: Data, options: Options, start: Grid, groups: Array, folds: Array, search: _Search
) -> TunedPenalty:
    data, options, start = lax.stop_gradient((data, options, start))
    columns = make_columns(data.X, data.weight, options.fit_intercept)
    rows, _ = recentred_outcome(data, options)
    valid = data.is_valid() & options.is_valid() & start.is_valid()
    valid &= folds_are_valid(folds, search.n_folds, data)
    if "l1_ratio" in search.names:
        options = dataclasses.replace(options, l1_ratio=jnp.clip(options.l1_ratio, 0.01, 0.99))
    problem, null = pose(columns, rows.y, rows.offset, rows.weight[None], options)
    first_lam = lay_out(start, problem, null, options)[0][0] / (5 if start.lambdas is None else 1)

    def penalty(change: dict[str, jax.Array]) -> tuple[jax.Array, Options, jax.Array]:
        change = jax.tree.map(lambda x: jnp.clip(x, -_REACH, _REACH), change)
        lam = first_lam * jnp.exp(change["lam"]) if "lam" in change else first_lam
        l1_ratio = options.l1_ratio
        if "l1_ratio" in change:
            l1_ratio = jax.nn.sigmoid(jax.scipy.special.logit(l1_ratio) + change["l1_ratio"])
        log_factors = change.get("group_factors", jnp.zeros(search.n_groups, lam.dtype))
        factors = jnp.exp(log_factors - jnp.mean(log_factors))
        given = 1 if options.penalty_factor is None else options.penalty_factor
        # An infinite factor stays out of the product, whose derivative would be NaN.
        finite = jnp.isfinite(given)
        per_column = jnp.where(finite, jnp.where(finite, given, 0) * factors[groups], jnp.inf)
        tuned = dataclasses.replace(options, l1_ratio=l1_ratio, penalty_factor=per_column)
        return jnp.where(valid, lam, jnp.nan)[None], tuned, factors

    def loss(change: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
        lambdas, tuned, _ = penalty(change)
        curves = cross_validate(
            columns,
            rows,
            folds,
            lambdas,
            tuned,
            n_folds=search.n_folds,
            metric="deviance",
            may_separate=start.may_separate(options),
        )
        return jnp.where(valid, jnp.mean(curves.mean), jnp.nan), curves.status[..., 0]

    shapes = {"lam": (), "l1_ratio": (), "group_factors": (search.n_groups,)}
    unchanged = {name: jnp.zeros(shapes[name], first_lam.dtype) for name in search.names}
    history, best, status = _descend(loss, unchanged, search.optimizer, search.n_steps)
    lambdas, tuned, factors = penalty(best)
    fit = solve(data, tuned, Grid(lambdas, None, 1)).at(0)
    status = jnp.where(valid, status, Status.INVALID_INPUT.value)
    assert tuned.penalty_factor is not None
    return TunedPenalty(tuned.l1_ratio, factors, tuned.penalty_factor, history, status, folds, fit)


def _descend(
    loss: Any, start: Any, optimizer: optax.GradientTransformation, n_steps: int
) -> tuple[jax.Array, Any, jax.Array]:
    """The loss at each point visited; the best of them; and the folds' status there."""
    optimizer = optax.with_extra_args_support(optimizer)

    def step(state: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], tuple]:
        point, memory = state
        (value, status), gradient = jax.value_and_grad(loss, has_aux=True)(point)
        with jax.numpy_dtype_promotion("standard"):  # optax mixes its step count with floats
            updates, memory = optimizer.update(
                gradient, memory, point, value=value, grad=gradient, value_fn=lambda x: loss(x)[0]
            )
        moved = optax.apply_updates(point, updates)
        sound = jnp.isfinite(optax.tree.norm(moved))
        return (select(sound, moved, point), memory), (value, point, status)

    _, (history, *visited) = lax.scan(step, (start, optimizer.init(start)), length=n_steps + 1)
    best, status = jax.tree.map(lambda leaf: leaf[jnp.nanargmin(history)], visited)
    return history, best, status
