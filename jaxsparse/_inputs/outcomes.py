"""Several outcomes for one X, each checked as a single `y` is."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsparse._inputs.cells import as_pandas, is_frame
from jaxsparse._inputs.checks import Array, as_numbers
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.labels import Labels
from jaxsparse._inputs.preparing import prepare_data
from jaxsparse._inputs.survival import refuse_survival

# A column that lies so many of an outcome's own deviations from the other rows loses it digits.
_SWAMPED = 30


class Outcomes(NamedTuple):
    """The fields of `Data` that depend on y. Leading axes count the outcomes."""

    y: Array
    weight: Array  # 0 too where this outcome is missing
    y_origin: Array
    labels: Labels | None

    def of(self, data: Data) -> Data:
        """The data with this outcome."""
        return dataclasses.replace(data, **self._asdict())

    def take(self, numbers: Any) -> "Outcomes":
        """Some of them."""
        return jax.tree.map(lambda field: field[numbers], self)

    def stand_apart(self, data: Data) -> np.ndarray:
        """Which have such gaps that they cannot share the others' centring of X."""
        counts, n = np.count_nonzero(self.weight, axis=1), np.count_nonzero(data.weight)
        apart = np.zeros(len(counts), bool)
        if not len(gapped := np.flatnonzero(counts < n)):
            return apart
        X = data.host_columns(slice(None)).astype(float)
        X -= X.mean(axis=0)
        squares = X**2
        for part in np.array_split(gapped, -(-len(gapped) // n)):  # each no larger than X
            shares = self.weight[part][:, data.weight > 0].astype(float)
            shares /= shares.sum(axis=1, keepdims=True)
            mean = shares @ X
            variance = shares @ squares - mean**2
            varies = variance > 1e-14 * mean**2  # a constant column is recognised as such
            swamped = mean**2 + squares.mean(axis=0) > _SWAMPED**2 * variance
            apart[part] |= np.any(varies & swamped, axis=1)
        return apart


def columns_of(Y: Any, n: int) -> list[tuple[Any, Any]]:
    """Each outcome, after its name or number."""
    refuse_survival(Y)
    Y = as_numbers("Y", Y) if hasattr(Y, "toarray") else as_pandas(Y)
    Y = Y if is_frame(Y) else np.asanyarray(Y)
    require_table(Y.shape, n)
    return list(Y.items() if is_frame(Y) else enumerate(Y.T))


def require_table(shape: tuple[int, ...], n: int) -> None:
    """Refuse a Y that is not (n, m)."""
    if len(shape) != 2 or shape[0] != n or not shape[1]:
        raise ValueError(
            f"Y must have shape ({n}, m), with a row for each row of X and a column for each "
            f"outcome, but its shape is {shape}"
        )


def prepare_outcomes(
    data: Data,
    Y: Any,
    offset: Any,
    positive_class: Any,
    fit_intercept: bool,
    check: Callable[[Data], object],
) -> tuple[Outcomes, tuple[Any, ...] | None]:
    """Those of Y, for data that has all but its y; and the names of their classes, if any.

    `check` raises whatever else a method has against an outcome.
    """
    blank, outcomes = np.zeros((len(data.y), 1), data.X.dtype), []
    offset = None if offset is None else as_numbers("offset", offset)
    names: dict[Any, Any] = {}
    for name, y in columns_of(Y, len(data.y)):
        try:
            own = prepare_data(
                *(blank, y, data.weight, offset),
                outcome=data.outcome,
                positive_class=positive_class,
                fit_intercept=fit_intercept,
                missing=data.schema.missing,
            )
            outcome = Outcomes(own.y, own.weight, own.y_origin, own.labels)
            check(outcome.of(data))
        except ValueError as error:
            raise ValueError(f"in column {name!r} of Y: {error}") from None
        names.setdefault(own.labels and own.labels.names, name)
        outcomes.append(outcome._replace(labels=own.nameless().labels))
    if len(names) > 1:
        first, second, *_ = names.values()
        raise ValueError(
            f"columns {first!r} and {second!r} of Y name or order their classes differently; use "
            "the same two names in all, in one order, or else numbers"
        )
    return jax.tree.map(lambda *fields: np.stack(fields), *outcomes), next(iter(names))
