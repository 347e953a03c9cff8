"""Turn a yes/no outcome into numbers in [0, 1], and remember what its classes were called."""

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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Labels:
    """The negative and the positive class.

    Numbers are a leaf, so that eager and traced fits have one structure. Anything else is static.
    """

    numbers: Array
    names: tuple[Any, Any] | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def classes(self) -> tuple[Any, Any]:
        """The pair as Python values; of the first member, if there is a batch."""
        if self.names is not None:
            return self.names
        pair = np.asarray(self.numbers).reshape(-1, 2)[0].tolist()
        negative, positive = (int(label) if label.is_integer() else label for label in pair)
        return negative, positive

    @property
    def positive(self) -> Any:
        """The `positive_class` that gives this pair again, even where it is traced."""
        return self.numbers[1] if self.names is None and is_traced(self) else self.classes[1]


def encode_labels(
    y: Any, n: int, counted: Array, positive_class: Any, dtype: np.dtype
) -> tuple[Array, Labels]:
    """The share of the positive class in each row. Only `counted` rows say what the classes are."""
    levels = getattr(getattr(y, "dtype", None), "categories", None)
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
    exact = numeric and cast(np.array(pair), dtype).tolist() == list(pair)
    labels = Labels(np.array(pair, dtype)) if exact else Labels(np.arange(2, dtype=dtype), pair)
    return 1 - encoded if flipped else encoded, labels


def _is_label(value: Any) -> bool:
    return isinstance(value, str | bytes | int) or (isinstance(value, float) and value == value)


def _two_classes(seen: np.ndarray, levels: Any) -> list[Any]:
    present = set(seen.tolist())
    if levels is not None:
        classes = [level for level in levels.tolist() if level in present]
    else:
        classes = sorted(present, key=lambda label: (isinstance(label, str), label))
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
            f"{setting('family', 'gaussian')}"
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
