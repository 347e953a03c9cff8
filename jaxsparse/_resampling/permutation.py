"""Shuffle the outcomes, and cross-validate a method on each shuffle."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._resampling.folds import Folds, draw_folds
from jaxsparse._resampling.methods import Method


class Blocks(NamedTuple):
    """Which rows may exchange outcomes. A block is a group of rows, or else one row.

    A block takes the outcomes of another of its kind, in a random order. Where each group has one
    outcome, all are of one kind. Otherwise only groups of one size are.
    """

    block: Array  # (n,) of each row
    place: Array  # (n,) of each row within its block
    kind: Array  # (n,) of each block, as are the next two; numbers beyond the last are empty
    start: Array  # among the rows, sorted by block
    size: Array

    @classmethod
    def of(cls, data: Data) -> "Blocks":
        """A row without weight is a block of a kind of its own, so it stays as it is."""
        rows, counted = np.arange(n := len(data.y)), data.weight > 0
        group = rows if data.row_groups is None else data.row_groups
        _, first, block = np.unique(
            np.where(counted, group, n + rows), return_index=True, return_inverse=True
        )
        size = np.bincount(block, minlength=n)
        start = np.cumsum(size) - size
        place = np.argsort(np.argsort(block, kind="stable")) - start[block]
        kind = np.zeros(n) if np.all(data.y == data.y[first][block]) else size
        kind = np.where(np.isin(rows, block[counted]), kind, -1 - rows)
        return cls(*(field.astype(np.int32) for field in (block, place, kind, start, size)))

    def n_movable(self, y: np.ndarray) -> int:
        """The rows that can get another outcome than their own."""
        _, first, kind = np.unique(self.kind[self.block], return_index=True, return_inverse=True)
        return int(np.isin(kind, kind[y != y[first][kind]]).sum())

    def draw(self, key: jax.Array) -> jax.Array:
        """(n,) the row from which each takes its outcome."""
        of_blocks, of_rows = jax.random.bits(key, (2, len(self.block)), jnp.uint32)
        in_order, shuffled = jnp.argsort(self.kind), jnp.lexsort((of_blocks, self.kind))
        donor = jnp.zeros_like(shuffled).at[in_order].set(shuffled)[self.block]
        rows = jnp.lexsort((of_rows, self.block)).astype(jnp.int32)
        return rows[self.start[donor] + self.place % self.size[donor]]


class Trial(NamedTuple):
    """What all the shuffles share."""

    data: Data
    method: Method
    blocks: Blocks
    covariates: Array | None  # (p,) a mask of the features that move with the outcome
    folds: Folds  # whose numbers only give a shape
    key_data: Array


def score_shuffle(trial: Trial, number: jax.Array) -> dict[str, jax.Array]:
    """Number 0 is the data as it is. All draw their folds from one key, as `fit_cv` would."""
    data, key = trial.data, jax.random.wrap_key_data(trial.key_data, impl="threefry2x32")
    # Folds take the key's first numbers, one for each repeat.
    source = trial.blocks.draw(jax.random.fold_in(key, ~number))
    source = jnp.where(number == 0, jnp.arange(len(source), dtype=source.dtype), source)
    moved = {name: getattr(data, name)[source] for name in ("y", "weight", "offset")}
    if trial.covariates is not None:
        moved["X"] = jnp.where(trial.covariates[None], data.X[source], data.X)
    data = dataclasses.replace(data, **moved)
    numbers = draw_folds(key, data, trial.folds.n_folds, len(trial.folds.numbers))
    folds = dataclasses.replace(trial.folds, numbers=numbers)
    return trial.method.cross_validate(data, folds, key)._asdict()
