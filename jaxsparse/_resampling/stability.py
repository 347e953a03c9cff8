"""Stability selection (Meinshausen and Bühlmann, 2010), in complementary pairs of half-samples
(Shah and Samworth, 2013)."""

import contextlib
import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._families.family import Family
from jaxsparse._families.reading import read_rows
from jaxsparse._inputs.checks import as_count, as_key, as_scalar, require, require_memory
from jaxsparse._inputs.data import COPIES_OF_X, Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.labels import Labels
from jaxsparse._inputs.preparing import with_row_groups
from jaxsparse._inputs.tracing import is_traced, outside_any_transform
from jaxsparse._methods.options import require_known
from jaxsparse._models.folds import draw_folds, require_enough_rows
from jaxsparse._models.path import PathModel
from jaxsparse._numerics.status import Status, describe_failures
from jaxsparse._path.batch import Batch, fit_batch
from jaxsparse._path.options import PathOptions
from jaxsparse._path.plan import plan_path
from jaxsparse._resampling.fingerprint import fingerprint, of_data, require_same_everywhere
from jaxsparse._results.report import (
    OfFamily,
    describe_outcome,
    describe_sparsity,
    feature_frame,
    feature_labels,
    ranked,
    require_one,
    sparsity_ratio,
    table,
    warn_of_problems,
)
from jaxsparse._runtime import cluster
from jaxsparse._runtime.batching import map_members
from jaxsparse._runtime.driver import drive
from jaxsparse._runtime.policy import as_budget, batch_width, require_budget

_THRESHOLD = 0.75
# A lasso seldom holds more features than a third of its rows, which are half of the data's.
_ROWS_PER_FEATURE = 6
_NONE_STABLE = (
    "No feature is stable. The signal may be too weak for half of the rows, or spread over "
    "correlated features; try a larger max_false, a lower threshold, or l1_ratio=0.5"
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class StabilitySelection(OfFamily):
    """How often each feature is among the first that the lasso selects from half of the rows.

    Attributes:
        selection_probability: (p,) the fraction of half-samples that selected each feature.
        status: (n_pairs, 2) each half-sample's `Status`.
        n_steps: (n_pairs, 2) the solver's steps on each half-sample.
        threshold: The probability from which a feature is `selected`.
        max_features: q, the most penalised features that a half-sample may select.
        false_bound: `q**2 / ((2 * threshold - 1) * p)`. The expected number of noise features in
            `selected` is at most this, if each is selected with a probability of at most q / p.
            That holds if they are exchangeable, and the lasso is no worse than guessing.
            p leaves out kept, barred and constant columns; under `jit` it cannot know the last.
        feature_names: The features' names, (p,), if X was a data frame.
    """

    selection_probability: jax.Array
    status: jax.Array
    n_steps: jax.Array
    _n_rows: jax.Array
    _n_short: jax.Array | None  # the half-samples whose grid ended before `max_features` entered
    _labels: Labels | None
    threshold: float = dataclasses.field(metadata={"static": True})
    max_features: int = dataclasses.field(metadata={"static": True})
    false_bound: float = dataclasses.field(metadata={"static": True})
    _family: Family = dataclasses.field(metadata={"static": True})
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata={"static": True})

    @property
    def selected(self) -> jax.Array:
        """(p,) whether each feature's probability reaches `threshold`."""
        return self.selection_probability >= self.threshold - 1e-6  # less its rounding

    @property
    def converged(self) -> jax.Array:
        """Whether every half-sample's path meets its certificate."""
        return jnp.all(self.status == Status.CONVERGED.value, axis=(-2, -1))

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The negative and the positive class, or all those of a multinomial outcome."""
        return None if self._labels is None else self._labels.classes

    def to_frame(self) -> Any:
        """A pandas frame with a row for each feature."""
        require_one(self, "to_frame")
        columns = {"selection_probability": self.selection_probability, "selected": self.selected}
        return feature_frame(columns, self.feature_names, self.classes)

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self._n_rows.shape

    def _lines(self) -> list[str]:
        probability, selected = np.asarray(self.selection_probability), np.asarray(self.selected)
        shown = ranked(probability)[: max(10, selected.sum())]
        rows = [
            [name, f"{probability[j]:.2f}", "yes" if selected[j] else ""]
            for j, name in zip(shown, feature_labels(shown, self.feature_names), strict=True)
        ]
        verdict = (
            f"At most {self.false_bound:.2f} of them are expected to be noise, if the noise "
            "features are exchangeable and the lasso is no worse than guessing"
        )
        return [
            f"Stability selection ({describe_outcome(self._family, self._labels)}) on "
            f"{len(self.status)} pairs of halves, each with up to {self.max_features} features",
            f"{selected.sum()} of {len(selected)} features have a probability of "
            f"{self.threshold:.3g} or more",
            *table(["feature", "probability", "selected"], rows),
            verdict if selected.any() else _NONE_STABLE,
            describe_sparsity(sparsity_ratio(selected.sum(), len(selected), int(self._n_rows))),
        ]

    def _problems(self) -> list[str]:
        problems = describe_failures(self.status, "half-samples")
        if self._n_short is not None and (count := np.asarray(self._n_short).sum()):
            problems.append(
                f"In {count} of {self.status.size} half-samples the grid ended before "
                f"{self.max_features} features had entered, so some may be missed; lower "
                "lambda_min_ratio or max_features."
            )
        return problems


@takes_rows
def stability_selection(
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    n_pairs: int = 50,
    threshold: float | None = None,
    max_false: float = 1.0,
    max_features: int | None = None,
    row_groups: Any = None,
    n_lambdas: int = 100,
    lambda_min_ratio: Any = None,
    memory_budget: float | None = None,
    progress: bool | None = None,
    **options: Any,
) -> StabilitySelection:
    """Select the features that the lasso takes early in most half-samples.

    Each pair divides the rows in two, by class. Each half follows its own path for as long as it
    holds at most `max_features` penalised features. A direct call spreads the pairs over every core
    or device as `mccv` does; it also works under `jit` and `vmap`.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        key: A JAX key or an integer seed. Pair number i depends only on it and on i.
        n_pairs: The number of pairs.
        threshold: The probability that selects a feature, above 0.5. By default it is 0.75; or,
            where the rows limit `max_features`, the lowest that keeps within `max_false`.
        max_false: The bound to aim for on the expected number of false selections.
        max_features: Overrides `max_false`; by default the most that keeps within it, and at most
            a sixth of the rows.
        row_groups: (n,) labels. Rows with the same label stay in one half.
        n_lambdas: As in `fit_path`.
        lambda_min_ratio: As in `fit_path`.
        memory_budget: As in `mccv`.
        progress: As in `mccv`.
        **options: The other options of `fit_path`, except `init`. Under `jit`, `penalty_factor` is
            a constant.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 200))
        >>> y = X[:, 3] - X[:, 7] + rng.normal(size=100) / 2
        >>> np.flatnonzero(js.stability_selection(X, y, family="gaussian").selected)
        array([3, 7])
    """
    with cluster.together() if outside_any_transform() else contextlib.nullcontext():
        require_known(options)
        data, options = read_rows(X, y, ("sparse",), **options)
        data, key = with_row_groups(data, row_groups), as_key(key)
        _, model = PathModel.checked(data, None, n_lambdas, lambda_min_ratio, **options)
        checked, grid = model.options, model.grid
        require_enough_rows(data, 2)
        n_pairs = as_count("n_pairs", n_pairs, 1)
        require_memory(8 * n_pairs * data.X.shape[1], "lower n_pairs", on_host=True)
        bound = Bound.checked(data, checked, threshold, max_false, max_features)
        budget = as_budget(memory_budget)
    limit = bound.max_features + bound.n_unpenalised
    checked = dataclasses.replace(model.sharing_x().options, max_features=limit)

    batch = Batch(grid, plan_path(data.X.shape, checked, grid.size, repeated=True), fills_up=True)
    shared = (data.filled(), checked, batch, jax.random.bits(key, (2,), jnp.uint32))
    pair_bytes = batch.plan.bytes + COPIES_OF_X * data.matrix_bytes
    numbers = np.arange(n_pairs, dtype=np.uint32)
    if is_traced(shared):
        select = functools.partial(_select_on_pair, shared)
        require_budget("pair", pair_bytes, budget)
        width = batch_width(n_pairs, pair_bytes, budget)
        chosen, status, n_steps, size = map_members(select, numbers, width)
    else:
        if jax.process_count() > 1:
            settings = checked.settings() | grid.settings() | {"n_pairs": n_pairs}
            require_same_everywhere(of_data(jax.device_get(data), key) | fingerprint(settings))
        bar = ("stability", "pair", progress)
        found = drive(_select_on_pair, shared, numbers, pair_bytes, budget, bar)
        chosen, status, n_steps, size = map(jnp.asarray, found)
    invalid = jnp.any(status == Status.INVALID_INPUT.value)
    is_short = (size >= 0) & (size < bound.n_expected) & ~invalid
    result = StabilitySelection(
        jnp.where(invalid, jnp.nan, jnp.mean(chosen.astype(data.X.dtype), axis=(0, 1))),
        status,
        n_steps,
        jnp.sum(data.weight > 0, dtype=jnp.int32),
        jnp.sum(is_short, dtype=jnp.int32),
        data.labels,
        threshold=bound.threshold,
        max_features=bound.max_features,
        false_bound=bound.false_bound,
        _family=checked.family,
        feature_names=data.schema.feature_names,
    )
    warn_of_problems(result, data, model.unpenalised(data.X.shape[1]))
    return result


class Bound(NamedTuple):
    """Meinshausen and Bühlmann's bound on false selections, and what it rests on."""

    threshold: float
    max_features: int  # their q
    false_bound: float
    n_unpenalised: int  # no part of q or p
    n_expected: int  # the features that a half should reach; 0 where its rows may hold fewer

    @classmethod
    def checked(
        cls,
        data: Data,
        options: PathOptions,
        threshold: Any,
        max_false: Any,
        max_features: int | None,
    ) -> "Bound":
        factor, real = options.penalty_factor, np.dtype(float)
        if is_traced(threshold, max_false, factor):
            raise ValueError(
                "threshold, max_false and penalty_factor set a shape, so cannot be traced"
            )
        level = _THRESHOLD if threshold is None else threshold
        level = float(as_scalar("threshold", level, real, lambda t: 0.5 < t <= 1, "in (0.5, 1]"))
        aim = float(as_scalar("max_false", max_false, real, lambda v: 0 < v < np.inf, "positive"))
        require("l1_ratio", options.l1_ratio, lambda ratio: ratio > 0, "above 0 to select features")
        factor = np.ones(len(options.lower)) if factor is None else factor
        candidates = (factor > 0) & (factor < np.inf)
        if not is_traced(data.X, data.weight):  # a constant column cannot be a false selection
            candidates &= data.varying_columns()
        scale = (2 * level - 1) * max(p := int(candidates.sum()), 1)
        if max_features is None and aim * scale < 1:
            raise ValueError(f"with so few features, max_false must be at least {1 / scale:.3g}")
        q = math.isqrt(int(aim * scale + 1e-9)) if max_features is None else max_features
        q = as_count("max_features", q, 1)
        if q < (largest := _largest_group(options, candidates)):
            raise ValueError(
                f"each half-sample may select {q} features, but one of feature_groups has "
                f"{largest}; raise max_false, or set max_features to at least {largest}"
            )
        n = len(data.y) if is_traced(data.weight) else np.count_nonzero(data.weight)
        expected = min(q, p)
        if max_features is None and q > (within_reach := max(int(n) // _ROWS_PER_FEATURE, largest)):
            q, expected = within_reach, 0
            if threshold is None:  # what that saves of the bound goes to finding more
                level = (1 + q**2 / (aim * p)) / 2
        bound = q**2 / ((2 * level - 1) * max(p, 1))
        return cls(level, q, bound, int(np.sum(factor == 0)), expected)


def _largest_group(options: PathOptions, candidates: np.ndarray) -> int:
    """A group of more than q would end each path as it entered, and never be selected."""
    groups = options.feature_groups
    if groups is None or is_traced(groups, options.gamma) or options.gamma > 0:
        return 1
    return max(int(np.bincount(groups, candidates).max()), 1)


def _select_on_pair(
    shared: tuple[Data, PathOptions, Batch, jax.Array], number: jax.Array
) -> tuple[jax.Array, ...]:
    """Each half's (2, p) mask of selected features, its status, its steps, and its final size.

    That size is -1 if the half reached its limit before the grid ended.
    """
    data, options, batch, key_data = shared
    key = jax.random.fold_in(jax.random.wrap_key_data(key_data, impl="threefry2x32"), number)
    half = draw_folds(key, data, 2, 1)[0] == 0

    def select(rows: jax.Array) -> tuple[jax.Array, ...]:
        own = data.with_outcome(weight=jnp.where(rows, data.weight, 0))
        path = fit_batch(own, options, batch)
        # Reaching the limit is the aim here, and the points past it repeat the last within it.
        status = jnp.where(path.status == Status.MAX_FEATURES.value, 0, path.status)
        coef = path.predictor.coef
        supports = jnp.any(coef.reshape(len(coef), -1, coef.shape[-1]) != 0, axis=1)
        chosen = _last_within_limit(supports, options)
        is_cut = path.status[-1] == Status.MAX_FEATURES.value
        penalised = True if options.penalty_factor is None else options.penalty_factor > 0
        size = jnp.where(is_cut, -1, jnp.sum(supports[-1] & penalised, dtype=jnp.int32))
        return chosen, jnp.max(status), jnp.sum(path.n_steps, dtype=jnp.int32), size

    return lax.map(select, jnp.stack([half, ~half]))


def _last_within_limit(supports: jax.Array, options: PathOptions) -> jax.Array:
    """An unpenalised column that is constant in this half must not cede its place to another."""
    if options.penalty_factor is None or options.max_features is None:
        return supports[-1]
    too_many = (
        jnp.sum(supports | (options.penalty_factor == 0)[None], axis=1) > options.max_features
    )
    return supports[jnp.where(jnp.any(too_many), jnp.argmax(too_many), len(supports)) - 1]
