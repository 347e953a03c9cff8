"""Draw and check the folds of a cross-validation."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._core.checks import Array, as_count, as_key, as_numbers, require
from jaxsparse._core.data import Data
from jaxsparse._core.naming import nameless
from jaxsparse._core.status import is_traced


def prepare_folds(
    data: Data, key: Any, n_folds: int, n_repeats: int, folds: Any
) -> tuple[Array, int]:
    """The user's folds, or new ones, as (n_repeats, n); and how many folds each repeat has."""
    n_folds, n_repeats = as_count("n_folds", n_folds, 2), as_count("n_repeats", n_repeats, 1)
    if folds is not None:
        folds, n_folds = _check_folds(folds, n_folds, data)
        if n_repeats not in (1, len(folds)):
            raise ValueError(f"n_repeats is {n_repeats}, but folds holds {len(folds)} repeats")
        return folds, n_folds
    _require_enough_rows(data, n_folds)
    rows = nameless(dataclasses.replace(data, X=None, gaps=None))
    return draw_folds(as_key(key), rows, n_folds, n_repeats), n_folds


@functools.partial(jax.jit, static_argnames=("n_folds", "n_repeats"))
def draw_folds(key: jax.Array, data: Data, n_folds: int, n_repeats: int) -> jax.Array:
    """(n_repeats, n) folds, stratified if there are classes.

    Rows are shuffled within each class and dealt out in turn, so a class of two rows lands in
    two folds. Rows without weight are dealt last, and do not disturb the others.
    """
    n, counted = len(data.y), data.weight > 0
    stratum = jnp.where(counted, ((data.y > 0.5) & (data.labels is not None)).astype(jnp.int32), 2)
    position = jnp.cumsum(counted, dtype=jnp.int32) - 1
    dealt = jnp.arange(n, dtype=jnp.int32) % n_folds

    def draw(repeat: jax.Array) -> jax.Array:
        noise = jax.random.bits(jax.random.fold_in(key, repeat), (n,), jnp.uint32)
        return jnp.zeros_like(dealt).at[jnp.lexsort((noise[position], stratum))].set(dealt)

    return jax.vmap(draw)(jnp.arange(n_repeats, dtype=jnp.uint32))


def held_out(folds: jax.Array, n_folds: int) -> jax.Array:
    """(n_repeats * n_folds, n) masks of the rows that each fold holds out."""
    masks = folds[:, None] == jnp.arange(n_folds, dtype=folds.dtype)[None, :, None]
    return masks.reshape(-1, folds.shape[1])


def folds_are_valid(folds: jax.Array, n_folds: int, data: Data) -> jax.Array:
    """What the checks below would have found, had the values been concrete."""
    in_range = jnp.all((folds >= 0) & (folds < n_folds))
    return in_range & jnp.all(_trainable(~held_out(folds, n_folds), data))


def _trainable(training: Array, data: Data) -> Array:
    training = training & (data.weight > 0)[None]
    if data.labels is None:
        return training.any(axis=1)
    return (training & (data.y > 0)[None]).any(axis=1) & (training & (data.y < 1)[None]).any(axis=1)


def has_whole_classes(data: Data) -> Array:
    """For each row, whether its outcome is a class rather than a share."""
    return (data.y == 0) | (data.y == 1) | (data.weight == 0)


def require_whole_classes(data: Data, purpose: str) -> None:
    """Refuse shares where classes are needed."""
    if not is_traced(data.weight):
        rule = f"one of two classes, not a share, {purpose}"
        require("y", data.y, lambda _: has_whole_classes(data), rule)


def _require_enough_rows(data: Data, n_folds: int) -> None:
    """Refuse data from which `draw_folds` could not make the folds."""
    counted = np.ones(len(data.y), bool) if is_traced(data.weight) else data.weight > 0
    if counted.sum() < n_folds:
        raise ValueError(
            f"n_folds is {n_folds}, but there are only {counted.sum()} rows with weight"
        )
    if data.labels is None or is_traced(data.y, data.weight):
        return
    require_whole_classes(data, "to stratify the folds (or pass folds of your own)")
    for value, label in enumerate(data.labels.classes):
        if np.count_nonzero(data.y[counted] == value) < 2:
            raise ValueError(
                f"y has only one row of class {label!r}; cross-validation needs two, "
                "so that every training fold has both classes"
            )


def _check_folds(folds: Any, n_folds: int, data: Data) -> tuple[Array, int]:
    """The user's folds as (n_repeats, n), and how many of the `n_folds` they use."""
    folds, n = as_numbers("folds", folds), len(data.y)
    if folds.ndim not in (1, 2) or folds.shape[-1] != n or folds.size == 0:
        raise ValueError(f"folds must have shape ({n},) or (n_repeats, {n}), not {folds.shape}")
    rule = f"whole numbers in range(n_folds), and n_folds is {n_folds}"
    require("folds", folds, lambda f: np.isin(f, np.arange(n_folds)), rule)
    folds = folds.reshape(-1, n).astype(np.int32)
    if not is_traced(folds, data.y, data.weight):
        for fold in range(n_folds):
            if not _trainable(folds != fold, data).all():
                lacking = "no row" if data.labels is None else "fewer than two classes"
                raise ValueError(f"folds leaves {lacking} to train on when fold {fold} is held out")
    return folds, n_folds if is_traced(folds) else int(folds.max()) + 1
