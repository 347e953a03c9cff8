"""Draw the study's training and test rows."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._core.checks import Array
from jaxsparse._core.data import Data

_SPLITS_AT_ONCE = 64


class Splits(NamedTuple):
    """Every split has as many rows of each class as any other, so one program serves them all."""

    train: np.ndarray  # (n_splits, n) masks
    test: np.ndarray
    fold_keys: np.ndarray  # (n_splits, ...) key data

    def rows(self, numbers: np.ndarray) -> "SplitRows":
        """The row numbers of the given splits."""
        train, test = (
            np.nonzero(masks[numbers])[-1].reshape(*numbers.shape, -1).astype(np.int32)
            for masks in (self.train, self.test)
        )
        return SplitRows(train, test, self.fold_keys[numbers])


class SplitRows(NamedTuple):
    """One split, as a device gets it."""

    train: Array
    test: Array
    fold_key: Array


class Stratum(NamedTuple):
    """The rows of one class, and how many of them each split trains and tests on."""

    rows: np.ndarray
    n_train: int
    n_test: int


def _classes(data: Data) -> list[np.ndarray]:
    return [np.flatnonzero((data.y == value) & (data.weight > 0)) for value in (0, 1)]


def rows_per_class(data: Data, balance: bool, n_samples: int | None) -> list[int]:
    """How many rows of each class a split draws: equally many, or in the data's proportion."""
    counts = [len(rows) for rows in _classes(data)]
    most = 2 * min(counts) if balance else sum(counts)
    if n_samples is None:
        n_samples = most
    if n_samples > most:
        limit = "twice the rarer class, unless balance=False" if balance else "the rows with weight"
        raise ValueError(f"a sample of {n_samples} rows is too large: the most is {most}, {limit}")
    negative = n_samples // 2 if balance else round(n_samples * counts[0] / most)
    return [negative, negative if balance else n_samples - negative]


def plan_strata(
    data: Data, train_fraction: float, balance: bool, n_samples: int | None = None
) -> list[Stratum]:
    """Undersample the classes as asked, and take the same share of each for training."""
    assert data.labels is not None
    sizes = rows_per_class(data, balance, n_samples)
    source = "y" if n_samples is None else f"a sample of {n_samples}"
    strata = []
    for rows, size, label in sorted(
        zip(_classes(data), sizes, data.labels.classes, strict=True), key=lambda c: len(c[0])
    ):
        n_train = round(train_fraction * size)
        if n_train < 2 or n_train == size:
            raise ValueError(
                f"{source} has too few rows of class {label!r}: train_fraction={train_fraction:g} "
                f"of {size} gives {n_train} to train on and {size - n_train} to test on, but a "
                "split needs at least 2 and 1"
            )
        strata.append(Stratum(rows, n_train, size - n_train))
    return strata


def draw_splits(key: jax.Array, strata: list[Stratum], n: int, n_splits: int) -> Splits:
    """Split number i depends on the key and on i alone."""
    train, test = np.zeros((2, n_splits, n), bool)
    # Noise goes by position among the usable rows, so a row without weight changes nothing.
    usable = np.sort(np.concatenate([stratum.rows for stratum in strata]))
    fold_keys = []
    for start in range(0, n_splits, _SPLITS_AT_ONCE):
        noise, keys = jax.device_get(_randomness(key, start, len(usable)))
        numbers = np.arange(start, min(start + _SPLITS_AT_ONCE, n_splits))[:, None]
        fold_keys.append(keys[: len(numbers)])
        for rows, n_train, n_test in strata:
            own = noise[: len(numbers), np.searchsorted(usable, rows)]
            shuffled = rows[np.argsort(own, axis=1, kind="stable")]
            train[numbers, shuffled[:, :n_train]] = True
            test[numbers, shuffled[:, n_train : n_train + n_test]] = True
    return Splits(train, test, np.concatenate(fold_keys))


@functools.partial(jax.jit, static_argnames="n")
def _randomness(key: jax.Array, start: int, n: int) -> tuple[jax.Array, jax.Array]:
    def of_split(number: jax.Array) -> tuple[jax.Array, jax.Array]:
        for_rows, for_folds = jax.random.split(jax.random.fold_in(key, number))
        return jax.random.bits(for_rows, (n,), jnp.uint32), jax.random.bits(
            for_folds, (2,), jnp.uint32
        )

    return jax.vmap(of_split)(start + jnp.arange(_SPLITS_AT_ONCE, dtype=jnp.uint32))
