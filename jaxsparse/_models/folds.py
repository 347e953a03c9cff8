"""Draw and check the folds of a cross-validation."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._families import FAMILIES
from jaxsparse._families.metrics import METRICS, Metric
from jaxsparse._inputs.buckets import bucket, unpadded
from jaxsparse._inputs.checks import (
    Array,
    as_choice,
    as_count,
    as_key,
    as_numbers,
    require,
    require_memory,
)
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import setting, spelled
from jaxsparse._inputs.tracing import array_module, is_traced, outside_any_transform
from jaxsparse._models.windows import folds_in_order, not_before, require_a_past
from jaxsparse._numerics.derivatives import safe_sqrt
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._runtime.compiling import stage

UNUSED = 2**30


def prepare_folds(
    data: Data, key: Any, n_folds: int, n_repeats: int, folds: Any
) -> tuple[Array, int]:
    """The user's folds, or new ones, as (n_repeats, n); and how many folds each repeat has."""
    folds, n_folds, n_repeats = check_folds(data, n_folds, n_repeats, folds)
    if folds is not None:
        return folds, n_folds
    if data.order is not None:
        return jnp.asarray(folds_in_order(data, n_folds)[None]), n_folds
    n, eager = len(data.y), outside_any_transform()
    rows = data.nameless().with_rows(bucket(n, data.X.shape[1], eager and data.storage.is_plain)[0])
    rows = dataclasses.replace(rows, origin=None)
    folds = unpadded(draw_folds(as_key(key), rows, n_folds, n_repeats), n)
    if data.row_groups is not None:
        _require_trainable(folds, n_folds, data, spelled("row_groups"))
    return folds, n_folds


def check_folds(data: Data, n_folds: int, n_repeats: int, folds: Any) -> tuple[Array, int, int]:
    """The user's folds, if any, and how many folds and repeats there are."""
    n_folds, n_repeats = as_count("n_folds", n_folds, 2), as_count("n_repeats", n_repeats, 1)
    if data.order is not None and folds is not None:
        raise ValueError("pass folds or order, not both: order makes folds of its own")
    if data.order is not None and n_repeats > 1:
        raise ValueError(
            f"{spelled('n_repeats')} must be 1 with {spelled('order')}, whose folds are not random"
        )
    if folds is None:
        if data.order is None:
            require_enough_rows(data, n_folds)
        else:
            require_a_past(data)
        masks = 16 * n_repeats * n_folds * len(data.y)
        require_memory(masks, f"lower {spelled('n_repeats')} or {spelled('n_folds')}")
        return None, n_folds, n_repeats
    if data.row_groups is not None:
        raise ValueError("pass folds or row_groups, not both")
    folds, n_folds = _check_given(folds, n_folds, data)
    if n_repeats not in (1, len(folds)):
        raise ValueError(f"n_repeats is {n_repeats}, but folds holds {len(folds)} repeats")
    return folds, n_folds, len(folds)


def strata_of_groups(group: Array, data: Data) -> Array:
    """For each of n group numbers, its `fold_strata`; or `UNUSED`, if no row of it has weight."""
    xp, counted = array_module(), data.weight > 0
    length = {"minlength" if xp is np else "length": len(group)}

    def holds(rows: Array) -> Array:
        return xp.bincount(group, (counted & rows).astype(np.int32), **length) > 0

    return xp.where(holds(counted), data.outcome.fold_strata(holds), UNUSED)


@stage(static=["n_folds", "n_repeats"])
def draw_folds(key: jax.Array, data: Data, n_folds: int, n_repeats: int) -> jax.Array:
    """(n_repeats, n) folds, stratified if there are classes.

    Rows, or their groups, are shuffled within each class and dealt out in turn, so a class of two
    lands in two folds. Those without weight are dealt last, and do not disturb the others.
    Rows that have an order are cut as in `folds_in_order` instead.
    """
    if data.order is not None:
        return jnp.tile(folds_in_order(data, n_folds), (n_repeats, 1))
    n = len(data.y)
    group = jnp.arange(n, dtype=jnp.int32)
    dealt = group % n_folds
    if data.row_groups is not None:
        group = jnp.unique(data.row_groups, return_inverse=True, size=n)[1]
    stratum = strata_of_groups(group, data)
    position = jnp.cumsum(stratum < UNUSED, dtype=jnp.int32) - 1

    def draw(repeat: jax.Array) -> jax.Array:
        noise = jax.random.bits(jax.random.fold_in(key, repeat), (n,), jnp.uint32)
        return jnp.zeros_like(dealt).at[jnp.lexsort((noise[position], stratum))].set(dealt)[group]

    return jax.vmap(draw)(jnp.arange(n_repeats, dtype=jnp.uint32))


def held_out(folds: Array, n_folds: int) -> Array:
    """(n_repeats * n_folds, n) masks of the rows that each fold holds out."""
    masks = folds[:, None] == np.arange(n_folds, dtype=folds.dtype)[None, :, None]
    return masks.reshape(-1, folds.shape[1])


def left_out(tests: Array, order: Array | None) -> Array:
    """From masks of the rows that folds hold out, those of the rows that they do not train on."""
    return tests if order is None else not_before(tests, order)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Folds:
    """A cross-validation, as the members of a `Batch`."""

    numbers: Array  # (n_repeats, n): the fold that holds out each row
    n_folds: int = dataclasses.field(metadata={"static": True})
    metric: Metric = dataclasses.field(metadata={"static": True})
    stratified: bool = dataclasses.field(default=False, metadata={"static": True})
    order: Array | None = None  # (n,): then folds train on the past, and a number may be -1

    @property
    def count(self) -> int:
        """Over all repeats."""
        return len(self.numbers) * self.n_folds

    def masks(self, numbers: Array) -> jax.Array:
        """The rows that each of these folds holds out."""
        exists = (numbers >= 0) & (numbers < self.count)
        masks = jnp.asarray(held_out(self.numbers, self.n_folds))
        return masks.at[numbers].get(mode="clip") & exists[:, None]

    def left_out(self, masks: jax.Array) -> jax.Array:
        """The rows that the folds with these `masks` do not train on."""
        return left_out(masks, self.order)

    def weights(self, data: Data) -> Array:
        """(n_repeats, n_folds) held-out weights; 0 for a fold that lacks what its metric needs."""
        weight = held_out(self.numbers, self.n_folds).astype(data.y.dtype) * data.weight[None]
        return self.metric.weigh(data.outcome, weight).reshape(-1, self.n_folds)

    def curves(self, scores: jax.Array, data: Data) -> tuple[jax.Array, jax.Array]:
        """From (count, ...) scores, each repeat's mean and its standard error, (n_repeats, ...)."""
        weight = self.weights(data)
        mean, se = _summarise(scores.reshape(*weight.shape, -1), weight[..., None])
        return mean.reshape(-1, *scores.shape[1:]), se.reshape(-1, *scores.shape[1:])

    def is_valid(self, data: Data) -> jax.Array:
        """What the host would have checked, had the values been concrete."""
        least = 0 if self.order is None else -1
        valid = jnp.all((self.numbers >= least) & (self.numbers < self.n_folds))
        valid &= jnp.all(_trainable(~self.left_out(held_out(self.numbers, self.n_folds)), data))
        if self.stratified or self.metric.counts_rows:
            valid &= jnp.all(has_whole_classes(data))
        return valid & jnp.all(jnp.any(self.weights(data) > 0, axis=1))


def _summarise(scores: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weighted mean over axis 1, and its standard error as glmnet defines it."""
    share = weight / jnp.sum(weight, axis=1, keepdims=True)
    scores = jnp.where(weight > 0, scores, 0)
    mean = jnp.sum(share * scores, axis=1)
    # Squaring after scaling keeps a squared error in large units within range.
    unit = jnp.maximum(lax.stop_gradient(jnp.abs(mean)), jnp.finfo(mean.dtype).tiny)
    spread = jnp.sum(share * ((scores - mean[:, None]) / unit[:, None]) ** 2, axis=1)
    variance = divide_or_zero(spread, jnp.sum(weight > 0, axis=1).astype(mean.dtype) - 1)
    return mean, unit * safe_sqrt(variance)


def _trainable(training: Array, data: Data) -> Array:
    """For each row of masks, whether it holds every essential kind of row."""
    training = training & (data.weight > 0)[None]
    return (training[:, None] & data.outcome.essential_rows()[None]).any(axis=2).all(axis=1)


def has_whole_classes(data: Data) -> Array:
    """For each row, whether its outcome is a class rather than a share."""
    return (data.y == data.y.round()) | (data.weight == 0)


def require_whole_classes(data: Data, purpose: str) -> None:
    """Refuse shares where classes are needed."""
    if not is_traced(data.weight):
        rule = f"one of two classes, not a proportion, {purpose}"
        require("y", data.y, lambda _: has_whole_classes(data), rule)


def count_units(rows: np.ndarray, data: Data) -> int:
    """How many of these rows have weight; or how many groups they are in, if there are groups."""
    rows = rows & (data.weight > 0)
    return int(rows.sum()) if data.row_groups is None else len(np.unique(data.row_groups[rows]))


def essential_rows(data: Data) -> dict[str, np.ndarray]:
    """The kinds of row without which nothing can be fitted, and words for each."""
    return dict(zip(data.outcome.essential_words(), data.outcome.essential_rows(), strict=True))


def require_enough_rows(data: Data, n_folds: int) -> None:
    """Refuse data from which `draw_folds` could not make the folds."""
    n, noun = len(data.y), "row" if data.row_groups is None else "group"
    known = not is_traced(data.weight, data.row_groups)
    if (count := count_units(np.ones(n, bool), data) if known else n) < n_folds:
        raise ValueError(f"there are only {count} {noun}s with weight, too few for {n_folds} folds")
    if is_traced(data.y) or not known:
        return
    if data.outcome.has_classes:
        require_whole_classes(
            data, f"to stratify the folds (or use {setting('family', 'gaussian')})"
        )
    require_two_of_each(data, "; resampling needs two, so that every fit has one")


def require_two_of_each(data: Data, why: str) -> None:
    """Refuse concrete data in which holding out one row or group leaves nothing to fit."""
    noun = "row" if data.row_groups is None else "group"
    for kind, rows in essential_rows(data).items():
        if count_units(rows, data) < 2:
            raise ValueError(f"y has only one {noun}{kind}{why}")


def _check_given(folds: Any, n_folds: int, data: Data) -> tuple[Array, int]:
    """The user's folds as (n_repeats, n), and how many of the `n_folds` they use."""
    folds, n = as_numbers("folds", folds), len(data.y)
    if folds.ndim not in (1, 2) or folds.shape[-1] != n or folds.size == 0:
        raise ValueError(f"folds must have shape ({n},) or (n_repeats, {n}), not {folds.shape}")
    rule = f"whole numbers in range(n_folds), and n_folds is {n_folds}"
    require("folds", folds, lambda f: np.isin(f, np.arange(n_folds)), rule)
    folds = folds.reshape(-1, n).astype(np.int32)
    _require_trainable(folds, n_folds, data, "folds")
    return folds, n_folds if is_traced(folds) else int(folds.max()) + 1


def _require_trainable(folds: Array, n_folds: int, data: Data, source: str) -> None:
    if is_traced(folds, data.y, data.weight):
        return
    for fold in range(n_folds):
        training = (np.asarray(folds) != fold) & (data.weight > 0)
        for kind, rows in essential_rows(data).items():
            if not (training & rows).any(axis=1).all():
                raise ValueError(
                    f"{source} leaves no row{kind} to train on when fold {fold} is held out"
                )


def check_metric(metric: str, data: Data) -> None:
    """Refuse a metric that is unknown, or that these outcomes do not have."""
    if as_choice("metric", metric, METRICS) not in data.outcome.metrics:
        family = next(name for name, own in FAMILIES.items() if metric in own.outcome.metrics)
        others = " or ".join(map(repr, data.outcome.metrics))
        raise ValueError(f"metric {metric!r} needs {setting('family', family)}; use {others}")
    if METRICS[metric].counts_rows:
        require_whole_classes(data, f"for metric {metric!r} (use 'deviance' or 'mse')")


def require_a_score(data: Data, folds: Folds) -> None:
    """Refuse folds of which none can be scored."""
    if not folds.metric.needs or is_traced(folds, data.outcome):
        return
    with jax.core.eval_context():
        weights = np.asarray(jax.device_get(folds).weights(data))
    if not weights.any(axis=1).all():
        raise ValueError(
            f"metric {folds.metric.name!r} is undefined, because no fold holds out "
            f"{folds.metric.needs}; use fewer folds, or metric='deviance'"
        )
