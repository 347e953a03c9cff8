"""Turn an outcome of classes into numbers, and remember what the classes were called."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import (
    Array,
    as_numbers,
    cast,
    listing,
    require,
    require_finite,
    require_length,
)
from jaxsparse._inputs.spelling import setting, spelled
from jaxsparse._inputs.tracing import is_traced

MOST_CLASSES = 1000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Labels:
    """The negative and the positive class, or all those of a multinomial outcome.

    Numbers are a leaf, so that eager and traced fits have one structure. Anything else is static.
    """

    numbers: Array
    names: tuple[Any, ...] | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def classes(self) -> tuple[Any, ...]:
        """As Python values; of the first member, if there is a batch."""
        if self.names is not None:
            return self.names
        labels = np.asarray(self.numbers).reshape(-1, self.count)[0].tolist()
        return tuple(int(label) if label.is_integer() else label for label in labels)

    @property
    def count(self) -> int:
        """How many classes there are."""
        return self.numbers.shape[-1]

    @classmethod
    def of(cls, classes: tuple[Any, ...], are_numbers: bool, dtype: np.dtype) -> "Labels":
        """Numbers that the working precision would round count as names."""
        if are_numbers and cast(np.array(classes), dtype).tolist() == list(classes):
            return cls(np.array(classes, dtype))
        return cls(np.arange(len(classes), dtype=dtype), classes)

    @property
    def positive(self) -> Any:
        """The `positive_class` that gives this pair again, even where it is traced."""
        return self.numbers[1] if self.names is None and is_traced(self) else self.classes[1]


def encode_labels(
    y: Any, n: int, counted: Array, positive_class: Any, dtype: np.dtype
) -> tuple[Array, Labels]:
    """The share of the positive class in each row. Only `counted` rows say what the classes are."""
    y, levels = _with_levels(y)
    values: Array = jnp.asarray(y) if is_traced(y) else np.asarray(y)
    require_length("y", values, n, "row")
    numeric = levels is None and values.dtype.kind in "biuf"
    if numeric:
        values = as_numbers("y", y)
        require_finite("y", values)
        if is_traced(values, counted, positive_class):
            return _encode_traced(cast(values, dtype), counted, positive_class)
    else:
        require("y", values, np.vectorize(_is_label, otypes=[bool]), "free of missing labels")

    seen = values if is_traced(counted) else values[counted]
    shares = numeric and seen.min() >= 0 and seen.max() <= 1 and 0 < seen.mean() < 1
    classes = [0, 1] if shares else _two_classes(seen, levels)
    if positive_class is not None and positive_class not in classes:
        raise ValueError(
            f"{spelled('positive_class')} is {positive_class!r}, but the classes are {classes}"
        )
    flipped = positive_class is not None and positive_class == classes[0]
    encoded = cast(values if shares else values == classes[1], dtype)
    pair = (classes[1], classes[0]) if flipped else (classes[0], classes[1])
    return 1 - encoded if flipped else encoded, Labels.of(pair, numeric, dtype)


def encode_categories(y: Any, n: int, counted: Array, dtype: np.dtype) -> tuple[Array, Labels]:
    """Each row's class, numbered from 0. A matrix of indicators has a column for each class."""
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        return _encode_indicators(y, n, counted, dtype)
    if is_traced(y):
        raise ValueError(
            "the number of classes sets a shape, so a traced y must be (n, K) indicators, as from "
            "jax.nn.one_hot"
        )
    y, levels = _with_levels(y)
    values = np.asarray(y)
    require_length("y", values, n, "row")
    if numeric := levels is None and values.dtype.kind in "biuf":
        require_finite("y", values)
    else:
        require("y", values, np.vectorize(_is_label, otypes=[bool]), "free of missing labels")
    classes = _classes_among(values if is_traced(counted) else values[counted], levels)
    family = setting("family", "multinomial")
    if len(classes) == 1:
        raise ValueError(
            f"y has only one class ({classes[0]!r}) on the rows with weight; {family} needs two"
        )
    if len(classes) > min(MOST_CLASSES, max(n // 2, 10)):
        raise ValueError(
            f"y has {len(classes):,} distinct values in {n:,} rows ({listing(classes, 5)}), too "
            f"many for {family}; for a quantity, use {setting('family', 'gaussian')}"
        )
    numbers = {label: number for number, label in enumerate(classes)}
    encoded = np.array([numbers.get(label, 0) for label in values.tolist()], dtype)
    return encoded, Labels.of(tuple(classes), numeric, dtype)


def _encode_indicators(y: Any, n: int, counted: Array, dtype: np.dtype) -> tuple[Array, Labels]:
    names = tuple(y.columns.tolist()) if hasattr(y, "iloc") else None
    y = cast(as_numbers("y", y), dtype)
    require_length("y[:, 0]", y[:, 0], n, "row")
    xp: Any = jnp if is_traced(y, counted) else np
    is_whole = (((y == 0) | (y == 1)).all(axis=1) & (y.sum(axis=1) == 1)) | ~counted
    labels = Labels(np.arange(y.shape[1], dtype=dtype), names)
    if xp is np and not is_whole.all():
        raise ValueError(
            "a y with a column for each class must hold one 1 in each row and else 0, but row "
            f"{np.argmin(is_whole)} does not; for counts, give a row to each class, with a weight"
        )
    if xp is np and len(absent := np.flatnonzero(~y[counted].any(axis=0))):
        raise ValueError(f"y has no row with weight of class {labels.classes[absent[0]]!r}")
    return xp.where(is_whole, y.argmax(axis=1).astype(dtype), np.nan), labels


def plain_label(label: Any) -> Any:
    """One that a saved file can hold, or None for a gap. An interval or a date becomes its text."""
    import pandas as pd

    label = label.item() if isinstance(label, np.number | np.bool_ | np.character) else label
    return None if pd.isna(label) else label if _is_label(label) else str(label)


def _with_levels(y: Any) -> tuple[Any, Any]:
    """A categorical with plain labels, and their order; or any other y, and None."""
    if not hasattr(getattr(y, "dtype", None), "categories"):
        return y, None
    y = getattr(y, "array", y).rename_categories(plain_label)
    # astype("category") sorts them, and that order is nobody's choice.
    is_text = all(isinstance(level, str) for level in y.categories)
    is_chosen = y.ordered or not (is_text and y.categories.is_monotonic_increasing)
    return y, y.categories if is_chosen else None


def _is_label(value: Any) -> bool:
    return isinstance(value, str | bytes | int) or (isinstance(value, float) and value == value)


def _classes_among(seen: np.ndarray, levels: Any) -> list[Any]:
    present = set(seen.tolist())
    if levels is not None:
        return [level for level in levels.tolist() if level in present]
    return sorted(present, key=lambda label: (isinstance(label, str), label))


def _two_classes(seen: np.ndarray, levels: Any) -> list[Any]:
    classes = _classes_among(seen, levels)
    if levels is None and all(isinstance(label, str | bytes) for label in classes):
        classes.sort(key=lambda label: label.lower())  # or "no" would come after "Yes"
    if len(classes) == 1:
        raise ValueError(
            f"y has only one class ({classes[0]!r}) on the rows with weight; "
            f"{setting('family', 'binomial')} needs two"
        )
    if len(classes) > 2:
        listed = listing(classes, 5)
        raise ValueError(
            f"y has {len(classes)} distinct values ({listed}), but {setting('family', 'binomial')} "
            "needs two classes, or proportions within [0, 1]; for a quantity, use "
            f"{setting('family', 'gaussian')}, and for more classes "
            f"{setting('family', 'multinomial')}"
        )
    return classes


def _encode_traced(y: Array, counted: Array, positive_class: Any) -> tuple[jax.Array, Labels]:
    """The same rules without exceptions: what breaks them becomes NaN, and so invalid input."""
    low = jnp.min(jnp.where(counted, y, jnp.inf))
    high = jnp.max(jnp.where(counted, y, -jnp.inf))
    shares = (low >= 0) & (high <= 1)
    binary = jnp.where(y == high, 1, jnp.where((y == low) | ~counted, 0, jnp.nan)).astype(y.dtype)
    encoded = jnp.where(shares | ~jnp.isfinite(y), y, binary)
    pair = jnp.where(shares, jnp.arange(2, dtype=y.dtype), jnp.stack([low, high]))
    if positive_class is not None:
        positive = cast(as_numbers("positive_class", positive_class), y.dtype)
        flipped = jnp.where(positive == pair[0], 1 - encoded, jnp.nan)
        encoded = jnp.where(positive == pair[1], encoded, flipped)
        pair = jnp.where(positive == pair[0], pair[::-1], pair)
    return encoded, Labels(jax.lax.stop_gradient(pair))
