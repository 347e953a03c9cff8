"""One kind of `y`, with its weights and offset. Each family's file has a kind of its own."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.buckets import padded
from jaxsparse._inputs.checks import (
    Array,
    as_numbers,
    cast,
    range_rule,
    require,
    require_finite,
    require_length,
)
from jaxsparse._inputs.labels import Labels
from jaxsparse._inputs.survival import refuse_survival
from jaxsparse._inputs.tracing import array_module, is_traced


@dataclasses.dataclass(frozen=True)
class Outcome(abc.ABC):
    """A pytree of all that belongs to a row, but for its features."""

    y: Array  # (n,), or (n, m) for m outcomes: the user's, as numbers and less `origin`
    weight: Array  # (n,)
    offset: Array  # in the shape of a linear predictor: (n,), or (n, K) for K classes
    origin: Array  # ()
    labels: Labels | None = None  # of any classes, or of several outcomes
    has_offset: bool = dataclasses.field(default=False, metadata={"static": True})
    # JAX takes two dataclasses with the same fields for one, and would mix up their programs.
    kind: type | None = dataclasses.field(default=None, metadata={"static": True})

    metrics: ClassVar[tuple[str, ...]]  # that can choose lambda
    test_scores: ClassVar[tuple[str, ...]]  # that a study reports
    per_row: ClassVar[tuple[str, ...]] = ("y", "weight", "offset")
    is_binary: ClassVar[bool] = False
    is_count: ClassVar[bool] = False
    has_units: ClassVar[bool] = False  # so that a score has no scale of its own
    events_per_feature: ClassVar[int] = 1  # that an unpenalised fit needs
    separation: ClassVar[str | None] = None  # what a column does that leaves no finite optimum

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", type(self))

    # Reading the user's y.

    @classmethod
    def as_given(cls, y: Any, n: int, allows_gaps: bool) -> Any:
        """`y` in the form that the next three take."""
        refuse_survival(y)
        return y

    @staticmethod
    def gaps(y: Any, n: int) -> np.ndarray:
        """Where y has a gap. A y of the wrong shape has none here, and is refused later."""
        if is_traced(y) or np.shape(y) != (n,):
            return np.zeros(n, bool)
        if hasattr(y, "isna"):
            return np.asarray(y.isna())
        values = np.asarray(y, object if isinstance(y, list | tuple) else None)
        if values.dtype == object:
            import pandas as pd

            return pd.isna(values)
        return np.ma.getmaskarray(y) | (values != values)

    @staticmethod
    def with_placeholders(y: Any, no_outcome: np.ndarray) -> Any:
        """Repeat a known outcome in the gaps, whose rows have no weight."""
        source = np.where(no_outcome, np.argmin(no_outcome), np.arange(len(y)))
        if hasattr(y, "iloc"):
            return y.iloc[source].infer_objects()
        return (
            y[source]
            if hasattr(y, "categories")
            else np.array(np.asarray(y, object)[source].tolist())
        )

    @classmethod
    @abc.abstractmethod
    def encode(
        cls, y: Any, weight: Array, offset: Any, positive_class: Any, fit_intercept: bool
    ) -> Self:
        """Check `y` and the offset, and round them to the precision of the weights."""

    @classmethod
    def of(cls, y: Array, weight: Array, offset: Any, *n_classes: int, **fields: Any) -> Self:
        """From an encoded `y`, and the user's offset."""
        given = as_offsets(offset, (len(weight), *n_classes), weight.dtype)
        rounded = cast(given, weight.dtype)
        rounded = within_range("offset", given, rounded, along_rows(weight > 0, given))
        fields = {"origin": weight.dtype.type(0), "has_offset": offset is not None} | fields
        return cls(y, weight, rounded, **fields)

    def is_valid(self) -> jax.Array:
        """What `encode` would have checked, had the values been concrete."""
        valid = jnp.all(jnp.isfinite(self.weight) & (self.weight >= 0))
        valid &= jnp.all(jnp.isfinite(self.y)) & jnp.all(jnp.isfinite(self.offset))
        return valid & jnp.isfinite(jnp.sum(self.weight)) & (self.n_events() > 0)

    # Taking rows.

    def take(self, rows: Array) -> Self:
        """Some of the rows, or all in another order."""
        fields = {name: getattr(self, name) for name in self.per_row}
        return dataclasses.replace(self, **jax.tree.map(lambda field: field[rows], fields))

    def padded(self, n: int) -> Self:
        """What a solver reads, with weightless rows up to n."""
        y, weight, offset = (
            padded(field, n, *field.shape[1:]) for field in (self.y, self.weight, self.offset)
        )
        return dataclasses.replace(self, y=y, weight=weight, offset=offset)

    def counted(self) -> Self:
        """A row of weight 0 has no effect, so it has no derivative, and its wild values can go."""
        y, weight, offset = (
            jnp.where(along_rows(self.weight > 0, field), field, 0)
            for field in (self.y, self.weight, self.offset)
        )
        return dataclasses.replace(self, y=y, weight=weight, offset=offset)

    def nameless(self) -> Self:
        """The same numbers, without the names and flags that would each compile a program."""
        labels = self.labels and Labels(self.labels.numbers)
        return dataclasses.replace(self, labels=labels, has_offset=False)

    # Stratifying and shuffling.

    @property
    def has_classes(self) -> bool:
        """Whether each row is of one of its `labels`."""
        return self.labels is not None

    def essential_rows(self) -> Array:
        """A row of masks for each kind of row without which nothing can be fitted."""
        return self.y[None] > 0

    def essential_words(self) -> list[str]:
        """What follows "a row", for each of those kinds."""
        classes = self.labels.classes if self.labels and self.has_classes else ()
        return [f" of class {label!r}" for label in classes] or [""]

    def n_events(self) -> Array:
        """The rows with weight of the scarcest essential kind: events, or the rarest class's."""
        return (self.essential_rows() & (self.weight > 0)[None]).sum(axis=1, dtype=np.int32).min()

    def fold_strata(self, holds: Callable[[Array], Array]) -> Array:
        """For each group of rows: 0 if all are negative, 1 if mixed, and 2 if all are positive.

        In this order, the groups that hold a class are adjacent. `holds` says which groups have any
        of a mask of rows.
        """
        positive = self._is_positive()
        return array_module().where(holds(~positive), holds(positive).astype(np.int32), 2)

    def _is_positive(self) -> Array:
        return self.y > 0

    def split_strata(self) -> list[np.ndarray]:
        """Masks of the rows that a study's splits divide in equal shares."""
        return [self.weight > 0]

    @property
    def strata(self) -> Array | None:
        """(n,) numbers, where the loss compares a row only with those that have the same."""
        return None

    def codes(self) -> np.ndarray:
        """(n,) numbers that are equal where the outcomes are."""
        return np.asarray(self.y)

    # Describing itself.

    @staticmethod
    def describe(labels: Labels | None) -> str:
        """What follows the family's name in a summary."""
        return ""

    def as_argument(self) -> Any:
        """A `y` that a fitting function reads as this one, even where it is traced."""
        return self.y

    def indicators(self) -> Array:
        """(columns, n) `y` as quantities."""
        return self.y[None]

    def sample_size(self) -> Array:
        """The n of BIC."""
        return self.weight.sum()

    def baseline(self) -> Array:
        """(n,) what `y` and its predictions lack of the user's."""
        return np.zeros(self.y.shape, self.y.dtype) + self.origin

    def identity(self) -> list[Array]:
        """What a checkpoint knows `y` by. It is part of that format."""
        return [self.y, np.asarray(self.origin)]

    def checksum(self) -> Array:
        """(2,) numbers near 1 that change with the weights or outcomes, or with their order.

        No unit or level changes them, nor does padding.
        """
        xp: Any = jnp if is_traced(self) else np
        y = self._in_one_number()
        y = xp.where(self.weight > 0, y - y[xp.argmax(self.weight > 0)], 0)
        rows = xp.stack([self.weight, self.weight / self.weight.max() * y])
        rows /= xp.maximum(abs(rows).max(axis=1, keepdims=True), np.finfo(rows.dtype).tiny)
        pattern = xp.sin((xp.arange(len(y), dtype=np.int32) % 1009).astype(rows.dtype) ** 2 % 1009)
        total = (rows * pattern[None]).sum(axis=1)
        return total / xp.sqrt(xp.maximum((rows**2).sum(axis=1), 1))

    def _in_one_number(self) -> Array:
        return self.y

    def is_separated_by(self, x: np.ndarray) -> bool:
        """Whether the loss falls for ever along a column of the rows with weight, or against it."""
        sides = self._sides(self.y[self.weight > 0])
        return any(own[high].min() >= own[low].max() for high, low in sides for own in (x, -x))

    def _sides(self, y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Pairs of the rows that may lie only above a threshold, and those only below it."""
        return []


def along_rows(per_row: Array, like: Array) -> Array:
    """(n,) values, shaped to broadcast against an array that may have an axis for classes."""
    return per_row.reshape(-1, *[1] * (like.ndim - 1))


def as_offsets(offset: Any, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """The user's, checked but not yet rounded; or zeros."""
    if offset is None:
        return np.zeros(shape, dtype)
    offsets = as_numbers("offset", offset)
    if len(shape) == 1:
        require_length("offset", offsets, shape[0], "row")
    elif offsets.shape != shape:
        raise ValueError(
            f"offset must have shape {shape}, with a column for each class or outcome, but its "
            f"shape is {offsets.shape}"
        )
    require_finite("offset", offsets)
    return offsets


def within_range(name: str, values: Array, rounded: Array, counted: Array) -> Array:
    """Refuse values that overflowed in rounding, unless their row has no weight."""
    if is_traced(rounded) or np.isfinite(rounded).all():
        return rounded
    if is_traced(counted):
        return jnp.where(counted, rounded, 0)
    rounded = np.where(counted, rounded, 0)
    require(name, values, lambda _: np.isfinite(rounded), range_rule(rounded.dtype))
    return rounded
