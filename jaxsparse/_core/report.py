"""Plain-text summaries."""

import abc
from collections.abc import Sequence

import jax
import numpy as np

from jaxsparse._core.labels import Labels
from jaxsparse._core.status import is_traced


class Summarised(abc.ABC):
    """A result that prints as its summary."""

    @property
    @abc.abstractmethod
    def _batch_shape(self) -> tuple[int, ...]:
        """The leading axes that a vmap has added."""

    @abc.abstractmethod
    def _lines(self) -> list[str]:
        """The description of one concrete result."""

    @abc.abstractmethod
    def _problems(self) -> list[str]:
        """What must not pass in silence."""

    def summary(self) -> str:
        """A short description, with any failure and its remedy."""
        name = type(self).__name__
        concrete = jax.Array | np.ndarray | np.generic | float
        if is_traced(self) or not all(isinstance(x, concrete) for x in jax.tree.leaves(self)):
            return f"{name}(abstract)"
        batch = self._batch_shape
        lines = [f"A batch of {name} results, of shape {batch}"] if batch else self._lines()
        return "\n".join([*lines, *self._problems()])

    def __repr__(self) -> str:
        return self.summary()


def describe_outcome(family: str, labels: Labels | None) -> str:
    """The family, and which class is positive."""
    return family if labels is None else f"{family}, positive class {labels.classes[1]!r}"


def spread(values: np.ndarray, digits: int = 3, sign: str = "") -> str:
    """The mean ± the standard deviation, of the values that are not NaN."""
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return f"{values[0]:{sign}.{digits}f}" if len(values) else "undefined"
    return f"{values.mean():{sign}.{digits}f} ± {values.std(ddof=1):.{digits}f}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Indented lines, with the first column aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        rest = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
        return "  ".join(["", cells[0].ljust(widths[0]), *rest]).rstrip()

    return [line(header), *map(line, rows)]


def ranked(size: np.ndarray) -> np.ndarray:
    """The features with any size, the largest first."""
    return np.argsort(-size, kind="stable")[: np.count_nonzero(size > 0)]


def coefficient_table(
    importance: jax.Array, intercept: jax.Array, **columns: jax.Array
) -> list[str]:
    """The intercept, and the given columns for the ten most important selected features."""
    selected = ranked(np.asarray(importance))
    shown = selected[:10]
    values = np.stack([np.asarray(column) for column in columns.values()], axis=1)
    rows = [["intercept", f"{intercept:.4g}", *[""] * (len(columns) - 1)]]
    rows += [[f"x{j}", *(f"{value:.4g}" for value in values[j])] for j in shown]
    hidden = len(selected) - len(shown)
    return table(["feature", *columns], rows) + ([f"  and {hidden} more"] if hidden else [])
