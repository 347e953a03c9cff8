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

from jaxsparse._core import cluster
from jaxsparse._core.batching import batch_width, map_members
from jaxsparse._core.checks import as_count, as_key, as_scalar, require
from jaxsparse._core.compiling import outside_any_transform
from jaxsparse._core.data import Data
from jaxsparse._core.devices import Job, plan, progress_bar
from jaxsparse._core.labels import Labels
from jaxsparse._core.naming import nameless
from jaxsparse._core.report import (
    Summarised,
    describe_outcome,
    describe_sparsity,
    feature_frame,
    feature_labels,
    ranked,
    sparsity_ratio,
    table,
)
from jaxsparse._core.status import Status, describe_failures, is_traced, warn_of_problems
from jaxsparse.glm.grid import Grid, prepare_grid
from jaxsparse.glm.options import Options, prepare
from jaxsparse.glm.solve import path_bytes, solve
from jaxsparse.selection.fingerprint import fingerprint, of_data, require_same_everywhere
from jaxsparse.selection.folds import draw_folds, require_enough_rows, with_row_groups


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class StabilitySelection(Summarised):
    """How often each feature is among the first that the lasso selects from half of the rows.

    Attributes:
        selection_probability: (p,) the share of half-samples that selected each feature.
        status: (n_pairs, 2) each half-sample's `Status`.
        threshold: The probability from which a feature is `selected`.
        max_features: q, the most penalised features that a half-sample may select.
        false_bound: `q**2 / ((2 * threshold - 1) * p)`. The expected number of noise features in
            `selected` is at most this, if each is selected with a probability of at most q / p.
            That holds if they are exchangeable, and the lasso is no worse than guessing.
        family: The name of the likelihood.
        feature_names: The features' names, (p,), if X was a data frame.
    """

    selection_probability: jax.Array
    status: jax.Array
    _n_rows: jax.Array
    _labels: Labels | None
    threshold: float = dataclasses.field(metadata={"static": True})
    max_features: int = dataclasses.field(metadata={"static": True})
    false_bound: float = dataclasses.field(metadata={"static": True})
    family: str = dataclasses.field(metadata={"static": True})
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
    def classes(self) -> tuple[Any, Any] | None:
        """The negative and the positive class of a binomial outcome."""
        return None if self._labels is None else self._labels.classes

    def to_frame(self) -> Any:
        """A pandas frame with a row for each feature."""
        self._require_one("to_frame")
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
        return [
            f"Stability selection ({describe_outcome(self.family, self._labels)}) on "
            f"{len(self.status)} pairs of halves, each with up to {self.max_features} features",
            f"{selected.sum()} of {len(selected)} features have a probability of "
            f"{self.threshold:g} or more",
            *table(["feature", "probability", "selected"], rows),
            f"At most {self.false_bound:.2f} of them are expected to be noise, if the noise "
            "features are exchangeable and the lasso is no worse than guessing",
            describe_sparsity(sparsity_ratio(selected.sum(), len(selected), int(self._n_rows))),
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "half-samples")


def stability_selection(
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    n_pairs: int = 50,
    threshold: float = 0.75,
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
    holds at most `max_features` penalised features. An eager call spreads the pairs over every core
    or device as `mccv` does; it also works under `jit` and `vmap`.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        key: A JAX key or an integer seed. Pair number i depends only on it and on i.
        n_pairs: The number of pairs.
        threshold: The probability that selects a feature, above 0.5.
        max_false: The bound to aim for on the expected number of false selections.
        max_features: Overrides `max_false`; by default the most that keeps within it.
        row_groups: (n,) labels. Rows that share one stay in one half.
        n_lambdas: As in `fit_path`.
        lambda_min_ratio: As in `fit_path`.
        memory_budget: As in `mccv`.
        progress: As in `mccv`.
        **options: The other options of `fit_path`. Under `jit`, `penalty_factor` is a constant.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(100, 200))
        >>> y = X[:, 3] - X[:, 7] + rng.normal(size=100) / 2
        >>> np.flatnonzero(js.stability_selection(X, y, family="gaussian").selected)
        array([3, 7])
    """
    with cluster.together() if outside_any_transform() else contextlib.nullcontext():
        data, checked = prepare(X, y, **options)
        data, key = with_row_groups(data, row_groups), as_key(key)
        require_enough_rows(data, 2)
        grid = prepare_grid(None, n_lambdas, lambda_min_ratio, data.X.dtype)
        n_pairs = as_count("n_pairs", n_pairs, 1)
        bound = _Bound.checked(checked, threshold, max_false, max_features)
    checked = dataclasses.replace(checked, max_features=bound.max_features + bound.n_unpenalised)

    rows = nameless(dataclasses.replace(data, gaps=None))
    shared = (rows, checked, grid, jax.random.bits(key, (2,), jnp.uint32))
    pair_bytes = path_bytes(data, checked, grid) + 3 * data.X.size * data.X.dtype.itemsize
    numbers = np.arange(n_pairs, dtype=np.uint32)
    if is_traced(shared):
        select = functools.partial(_select_on_pair, shared)
        chosen, status = map_members(select, numbers, batch_width(n_pairs, pair_bytes))
    else:
        if jax.process_count() > 1:
            settings = {"lasso": checked, "grid": grid, "n_pairs": n_pairs}
            require_same_everywhere(of_data(data, key) | fingerprint(settings))
        with cluster.together():
            sized = plan(n_pairs, pair_bytes, memory_budget)
            job = Job(_select_on_pair, jax.device_get(shared), np.uint32, sized)
        chunks = []
        with progress_bar("stability", n_pairs, "pair", progress) as bar:
            for chunk in job.run(numbers):
                chunks.append(chunk.results)
                bar.update(len(chunk.numbers))
        chosen, status = map(jnp.asarray, map(np.concatenate, zip(*chunks, strict=True)))
    invalid = jnp.any(status == Status.INVALID_INPUT.value)
    result = StabilitySelection(
        jnp.where(invalid, jnp.nan, jnp.mean(chosen.astype(data.X.dtype), axis=(0, 1))),
        status,
        jnp.sum(data.weight > 0, dtype=jnp.int32),
        data.labels,
        threshold=bound.threshold,
        max_features=bound.max_features,
        false_bound=bound.false_bound,
        family=checked.family.name,
        feature_names=data.schema.feature_names,
    )
    warn_of_problems(result)
    return result


class _Bound(NamedTuple):
    """Meinshausen and Bühlmann's bound on false selections, and what it rests on."""

    threshold: float
    max_features: int  # their q
    false_bound: float
    n_unpenalised: int  # no part of q or p

    @classmethod
    def checked(
        cls, options: Options, threshold: Any, max_false: Any, max_features: int | None
    ) -> "_Bound":
        factor, real = options.penalty_factor, np.dtype(float)
        if is_traced(threshold, max_false, factor):
            raise ValueError(
                "threshold, max_false and penalty_factor set a shape, so cannot be traced"
            )
        level = float(
            as_scalar("threshold", threshold, real, lambda t: 0.5 < t <= 1, "in (0.5, 1]")
        )
        aim = float(as_scalar("max_false", max_false, real, lambda v: 0 < v < np.inf, "positive"))
        require("l1_ratio", options.l1_ratio, lambda ratio: ratio > 0, "above 0 to select features")
        factor = np.ones(len(options.lower)) if factor is None else factor
        scale = (2 * level - 1) * max(int(np.sum((factor > 0) & (factor < np.inf))), 1)
        if max_features is None and aim * scale < 1:
            raise ValueError(f"with so few features, max_false must be at least {1 / scale:.3g}")
        q = math.isqrt(int(aim * scale + 1e-9)) if max_features is None else max_features
        q = as_count("max_features", q, 1)
        return cls(level, q, q**2 / scale, int(np.sum(factor == 0)))


def _select_on_pair(
    shared: tuple[Data, Options, Grid, jax.Array], number: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each half's (2, p) mask of selected features, and its status."""
    data, options, grid, key_data = shared
    key = jax.random.fold_in(jax.random.wrap_key_data(key_data, impl="threefry2x32"), number)
    half = draw_folds(key, data, 2, 1)[0] == 0

    def select(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        path = solve(
            dataclasses.replace(data, weight=jnp.where(rows, data.weight, 0)), options, grid
        )
        # Reaching the limit is the aim here, and the points past it repeat the last within it.
        status = jnp.where(path.status == Status.MAX_FEATURES.value, 0, path.status)
        return _last_within_limit(path.coef != 0, options), jnp.max(status)

    return lax.map(select, jnp.stack([half, ~half]))


def _last_within_limit(supports: jax.Array, options: Options) -> jax.Array:
    """An unpenalised column that is constant in this half must not cede its place to another."""
    if options.penalty_factor is None or options.max_features is None:
        return supports[-1]
    too_many = (
        jnp.sum(supports | (options.penalty_factor == 0)[None], axis=1) > options.max_features
    )
    return supports[jnp.where(jnp.any(too_many), jnp.argmax(too_many), len(supports)) - 1]
