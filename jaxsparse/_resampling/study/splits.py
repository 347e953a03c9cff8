"""The study's training and test rows: drawn by row or by group, cut in time, or given."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import Array, as_choice, as_count, as_flag, as_scalar
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import spelled
from jaxsparse._models.folds import (
    UNUSED,
    count_units,
    essential_rows,
    require_whole_classes,
    strata_of_groups,
)
from jaxsparse._runtime.compiling import stage

_SPLITS_AT_ONCE = 64
# Multiplying by it gives noise a second, unrelated order (Knuth's multiplicative hash).
_SCRAMBLE = np.uint32(2654435761)


class SplitRows(NamedTuple):
    """One split, as a device gets it. Row numbers are padded with -1."""

    train: Array
    test: Array
    fold_key: Array


class Splits(NamedTuple):
    """All splits are padded to the same sizes, so one program serves them all."""

    train: np.ndarray  # (n_splits, n) masks
    test: np.ndarray
    fold_keys: np.ndarray  # (n_splits, ...) key data
    sizes: tuple[int, int]

    def rows(self, numbers: np.ndarray) -> SplitRows:
        """The row numbers of the given splits."""

        def listed(masks: np.ndarray, size: int) -> np.ndarray:
            rows = np.argsort(~masks, axis=-1, kind="stable")[..., :size]
            return np.where(np.take_along_axis(masks, rows, -1), rows, -1).astype(np.int32)

        train, test = map(listed, (self.train[numbers], self.test[numbers]), self.sizes)
        return SplitRows(train, test, self.fold_keys[numbers])

    def require_folds(self, data: Data, n_folds: int, metric: str) -> None:
        """Refuse training rows that cannot be cross-validated."""
        noun = "rows" if data.row_groups is None else spelled("row_groups")
        fewest = min(count_units(train, data) for train in self.train)
        if fewest < n_folds:
            raise ValueError(
                f"{spelled('n_folds')} is {n_folds}, but a split has only {fewest} training {noun}"
            )
        if metric == "auc" and fewest == n_folds and data.row_groups is None:
            raise ValueError("metric 'auc' is undefined on folds of one row; lower n_folds")


@dataclasses.dataclass(frozen=True)
class SplitRule:
    """How splits are drawn."""

    protocol: str
    train_fraction: float
    balance: bool
    n_samples: int | None

    @classmethod
    def checked(
        cls,
        data: Data,
        protocol: Any,
        train_fraction: Any,
        balance: Any,
        n_samples: Any,
        splits: Any,
    ) -> "SplitRule":
        is_paper = as_choice("protocol", protocol, ("standard", "paper")) == "paper"
        is_ordered = data.order is not None
        can_balance = data.outcome.has_classes and splits is None and not is_ordered
        by_default = is_paper and can_balance and data.outcome.is_binary
        balance = by_default if balance is None else as_flag("balance", balance)
        if is_ordered and (balance or n_samples is not None):
            raise ValueError(
                f"{spelled('balance' if balance else 'n_samples')} draws rows at random, so it "
                f"cannot be combined with {spelled('order')}, which takes them as they come"
            )
        if balance and not can_balance:
            raise ValueError("balance applies only to classes, in splits that the study draws")
        if data.outcome.has_classes:
            require_whole_classes(data, "to be split by class")
        if n_samples is not None:
            n_samples = as_count("n_samples", n_samples, 1)
            if splits is not None or data.row_groups is not None:
                raise ValueError("n_samples cannot be combined with splits or row_groups")
        if train_fraction is None:
            train_fraction = 0.5 if is_ordered else 0.7
        fraction = as_scalar(
            "train_fraction",
            train_fraction,
            np.dtype(float),
            lambda f: 0 < f < 1,
            "between 0 and 1",
        )
        return cls(protocol, float(fraction), balance, n_samples)

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. These names are part of its format."""
        return {
            "protocol": self.protocol,
            "train_fraction": self.train_fraction,
            "balance": self.balance,
            "n_samples": self.n_samples,
        }

    def draw(self, key: jax.Array | None, data: Data, n_splits: int) -> Splits:
        if data.order is not None:
            return ordered_splits(key, data, self.train_fraction, n_splits)
        if data.row_groups is not None:
            return draw_grouped_splits(key, data, self.train_fraction, self.balance, n_splits)
        strata = plan_strata(data, self.train_fraction, self.balance, self.n_samples)
        return draw_splits(key, strata, len(data.y), n_splits)


class Stratum(NamedTuple):
    """The rows or groups of one kind, and how many of them each split trains and tests on."""

    members: np.ndarray
    n_train: int
    n_test: int


def _classes(data: Data) -> list[np.ndarray]:
    return [np.flatnonzero(rows) for rows in data.outcome.split_strata()]


def rows_per_class(data: Data, balance: bool, n_samples: int | None) -> list[int]:
    """How many rows of each class a split draws: equally many, or in the data's proportion."""
    counts = [len(rows) for rows in _classes(data)]
    most = len(counts) * min(counts) if balance else sum(counts)
    if n_samples is None:
        n_samples = most
    if n_samples > most:
        share = "twice the rarer class" if len(counts) == 2 else "the rarest class for each"
        limit = f"{share}, unless balance=False" if balance else "the rows with weight"
        raise ValueError(f"a sample of {n_samples} rows is too large: the most is {most}, {limit}")
    if balance:
        return [n_samples // len(counts)] * len(counts)
    return np.diff(np.round(n_samples * np.cumsum([0, *counts]) / most)).astype(int).tolist()


def plan_strata(
    data: Data, train_fraction: float, balance: bool, n_samples: int | None = None
) -> list[Stratum]:
    """Undersample the classes as asked, and take the same share of each for training."""
    sizes = rows_per_class(data, balance, n_samples)
    source = "y" if n_samples is None else f"a sample of {n_samples}"
    kinds = ["", *essential_rows(data)][-len(sizes) :] if len(sizes) > 1 else [""]
    strata = []
    for rows, size, kind in sorted(
        zip(_classes(data), sizes, kinds, strict=True), key=lambda c: len(c[0])
    ):
        n_train = round(train_fraction * size)
        if n_train < 2 or n_train == size:
            raise ValueError(
                f"{source} has too few rows{kind}: train_fraction={train_fraction:g} "
                f"of {size} gives {n_train} to train on and {size - n_train} to test on, but a "
                "split needs at least 2 and 1"
            )
        strata.append(Stratum(rows, n_train, size - n_train))
    return strata


def draw_splits(key: jax.Array | None, strata: list[Stratum], n: int, n_splits: int) -> Splits:
    """Split number i depends on the key and on i alone."""
    train, test = np.zeros((2, n_splits, n), bool)
    # Noise goes by position among the usable rows, so a row without weight changes nothing.
    usable = np.sort(np.concatenate([stratum.members for stratum in strata]))
    fold_keys = []
    for numbers, noise, keys in _in_batches(key, n_splits, len(usable)):
        fold_keys.append(keys)
        for rows, n_train, n_test in strata:
            own = noise[:, np.searchsorted(usable, rows)]
            shuffled = rows[np.argsort(own, axis=1, kind="stable")]
            train[numbers[:, None], shuffled[:, :n_train]] = True
            test[numbers[:, None], shuffled[:, n_train : n_train + n_test]] = True
    sizes = int(train[0].sum()), int(test[0].sum())
    return Splits(train, test, np.concatenate(fold_keys), sizes)


def draw_grouped_splits(
    key: jax.Array | None, data: Data, train_fraction: float, balance: bool, n_splits: int
) -> Splits:
    """Divide whole groups, by the classes that they hold. Then balance each side's rows."""
    assert data.row_groups is not None
    usable = np.flatnonzero(data.weight > 0)
    group, kind = data.row_groups[usable], strata_of_groups(data.row_groups, data)
    counts, strata = np.bincount(group), []
    for members in (np.flatnonzero(kind == value) for value in np.unique(kind[kind < UNUSED])):
        n_train = max(min(round(train_fraction * len(members)), len(members) - 1), 1)
        strata += [Stratum(members, n_train, len(members) - n_train)] * bool(len(members))
    of_groups = draw_splits(key, strata, len(counts), n_splits)
    train, test = np.zeros((2, n_splits, len(data.y)), bool)
    train[:, usable], test[:, usable] = of_groups.train[:, group], of_groups.test[:, group]
    if balance:
        for numbers, noise, _ in _in_batches(key, n_splits, len(usable)):
            for number, own in zip(numbers, noise * _SCRAMBLE, strict=True):
                shuffled = usable[np.argsort(own, kind="stable")]
                for side in (train[number], test[number]):
                    by_class = [
                        shuffled[(side & own)[shuffled]] for own in data.outcome.essential_rows()
                    ]
                    for rows in by_class:
                        side[rows[min(map(len, by_class)) :]] = False
    # The sizes hold for any split, so that adding splits does not change the program.
    n_train = n_test = 0
    for stratum in strata:
        largest_first = -np.sort(-counts[stratum.members])
        n_train += int(largest_first[: stratum.n_train].sum())
        n_test += int(largest_first[: stratum.n_test].sum())
    return _checked(
        Splits(train, test, of_groups.fold_keys, (n_train, n_test)), data, spelled("row_groups")
    )


def ordered_splits(
    key: jax.Array | None, data: Data, train_fraction: float, n_splits: int
) -> Splits:
    """A rolling origin: each split tests on the next block of time, and trains on all before it.

    A group that has begun by the origin is trained on, so its later rows are not tested.
    """
    assert data.order is not None
    time, usable = np.asarray(data.order), data.weight > 0
    units = np.arange(len(time)) if data.row_groups is None else data.row_groups
    first = np.full(units.max() + 1, time.max())
    np.minimum.at(first, units[usable], time[usable])
    begins = first[units]
    origins = _origins(time[usable], begins[usable], train_fraction, n_splits)[:, None]
    ends = np.vstack([origins[1:], time.max() + 1])
    train, test = usable & (time < origins), usable & (begins >= origins) & (time < ends)
    return _of_masks(key, train, test, data, spelled("order"))


def _origins(
    time: np.ndarray, begins: np.ndarray, train_fraction: float, n_splits: int
) -> np.ndarray:
    """The times at which test blocks start: as evenly spaced in rows as ties and groups allow."""
    times = np.unique(begins)[1:]
    if not len(times):
        raise ValueError(
            f"by {spelled('order')}, every row with weight, or every one of "
            f"{spelled('row_groups')}, begins at the same time, so none is left to test on"
        )
    before = np.searchsorted(np.sort(time), times)
    places = [int(np.abs(before - train_fraction * len(time)).argmin())]
    if (most := len(times) - places[0]) < n_splits:
        raise ValueError(
            f"{spelled('n_splits')} is {n_splits}, but with {spelled('order')} the rows after the "
            f"first {before[places[0]]} make at most {most} test blocks, since equal times and "
            f"groups stay together; lower it or {spelled('train_fraction')}"
        )
    for left in range(n_splits - 1, 0, -1):
        done = before[places[-1]]
        nearest = np.abs(before - done - (len(time) - done) / (left + 1)).argmin()
        places.append(int(np.clip(nearest, places[-1] + 1, len(times) - left)))
    return times[places]


def given_splits(key: jax.Array | None, masks: Any, data: Data) -> Splits:
    """The user's `(train, test)`, each (n,) or (n_splits, n)."""
    n = len(data.y)
    pair = [np.array(side, ndmin=2) for side in masks] if hasattr(masks, "__len__") else []
    if len(pair) != 2 or any(side.dtype != bool or side.shape[1:] != (n,) for side in pair):
        raise ValueError(f"splits must be (train, test): boolean masks of shape (n_splits, {n})")
    train, test = pair
    if train.shape != test.shape or not len(train):
        raise ValueError(f"splits holds {len(train)} training masks and {len(test)} test masks")
    units = np.arange(n) if data.row_groups is None else data.row_groups
    for number in range(len(train)):
        if len(both := np.flatnonzero(test[number] & np.isin(units, units[train[number]]))):
            what = "row" if data.row_groups is None else "the group of row"
            raise ValueError(f"splits has {what} {both[0]} on both sides of split {number}")
        if data.order is not None:
            last = data.order[train[number]].max(initial=-1)
            if len(early := np.flatnonzero(test[number] & (data.order <= last))):
                raise ValueError(
                    f"split {number} of splits tests on row {early[0]}, which by "
                    f"{spelled('order')} does not follow all of its training rows"
                )
    return _of_masks(key, train, test, data, "splits")


def _of_masks(
    key: jax.Array | None, train: np.ndarray, test: np.ndarray, data: Data, source: str
) -> Splits:
    fold_keys = np.concatenate([keys for *_, keys in _in_batches(key, len(train), 1)])
    sizes = int(train.sum(axis=1).max()), int(test.sum(axis=1).max())
    return _checked(Splits(train, test, fold_keys, sizes), data, source)


def _checked(splits: Splits, data: Data, source: str) -> Splits:
    noun = "rows" if data.row_groups is None else "groups"
    kinds = essential_rows(data)
    for number, (train, test) in enumerate(zip(splits.train, splits.test, strict=True)):
        for kind, rows in kinds.items():
            if count_units(train & rows, data) < 2:
                raise ValueError(
                    f"{source} leaves split {number} under two {noun}{kind} to train on"
                )
        if not count_units(test, data):
            raise ValueError(f"{source} leaves split {number} too few {noun} to test on")
    return splits


def _in_batches(
    key: jax.Array | None, n_splits: int, n: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Splits' numbers, with n random integers and a key for the folds for each.

    Without a key they only stand in for such, and nothing is compiled.
    """
    for start in range(0, n_splits, _SPLITS_AT_ONCE):
        numbers = np.arange(start, min(start + _SPLITS_AT_ONCE, n_splits))
        if key is None:
            noise, keys = (
                np.random.default_rng(0).integers(2**32, size=(len(numbers), m), dtype=np.uint32)
                for m in (n, 2)
            )
        else:
            noise, keys = jax.device_get(_randomness(key, start, n))
        yield numbers, noise[: len(numbers)], keys[: len(numbers)]


@stage(static=["n"])
def _randomness(key: jax.Array, start: int, n: int) -> tuple[jax.Array, jax.Array]:
    def of_split(number: jax.Array) -> tuple[jax.Array, jax.Array]:
        for_rows, for_folds = jax.random.split(jax.random.fold_in(key, number))
        noise = jax.random.bits(for_rows, (n,), jnp.uint32)
        return noise, jax.random.bits(for_folds, (2,), jnp.uint32)

    return jax.vmap(of_split)(start + jnp.arange(_SPLITS_AT_ONCE, dtype=jnp.uint32))
