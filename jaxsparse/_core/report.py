"""Plain-text summaries."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsparse._core.labels import Labels
from jaxsparse._core.status import is_traced

# The lasso needs about 2 s log(p) rows to find s features, however strong (Wainwright, 2009).
LARGEST_SPARSITY_RATIO = 0.5
TOO_DENSE = f"above {LARGEST_SPARSITY_RATIO}, the rows are too few to trust the support"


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

    def _require_one(self, purpose: str) -> None:
        if self._batch_shape:
            raise ValueError(
                f"{purpose} takes one fit, but got a batch of shape {self._batch_shape}; "
                "pick member i with jax.tree.map(lambda leaf: leaf[i], batch)"
            )


class Composite(Summarised):
    """A result that holds another, and has the same outcome and features."""

    @property
    @abc.abstractmethod
    def _inner(self) -> Any:
        """That other result."""

    @property
    def family(self) -> str:
        """The name of the likelihood."""
        return self._inner.family

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The features' names, (p,), if they have any."""
        return self._inner.feature_names

    @property
    def classes(self) -> tuple[Any, Any] | None:
        """The negative and the positive class of a binomial outcome."""
        return self._inner.classes


def describe_outcome(family: str, labels: Labels | None) -> str:
    """The family, and which class is positive."""
    return family if labels is None else f"{family}, positive class {labels.classes[1]!r}"


def spread(values: np.ndarray, form: str = ".3f", sign: str = "") -> str:
    """The mean ± the standard deviation, of the values that are not NaN."""
    values = values[~np.isnan(values)].astype(float)
    if len(values) < 2:
        return f"{values[0]:{sign}{form}}" if len(values) else "undefined"
    return f"{values.mean():{sign}{form}} ± {values.std(ddof=1):{form}}"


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


def feature_labels(features: np.ndarray, names: Sequence[str] | None) -> list[str]:
    """What to call some of the features, each on one line."""
    return [f"x{j}" if names is None else " ".join(names[j].split()) for j in features]


def feature_frame(columns: dict[Any, Any], names: Sequence[str] | None, classes: Any) -> Any:
    """A pandas frame of (p,) columns, indexed by feature, with the classes in its `attrs`."""
    import pandas as pd

    frame = pd.DataFrame({name: np.asarray(values) for name, values in columns.items()})
    frame.index = pd.Index(names or [f"x{j}" for j in range(len(frame))], name="feature")
    frame.attrs["classes"] = classes
    return frame


def sparsity_ratio(n_selected: Any, p: int, n_rows: Any) -> Any:
    """`s log(p) / n`."""
    return n_selected / n_rows * math.log(p)


def describe_sparsity(ratio: float) -> str:
    """The bet on sparsity, and whether it is lost."""
    verdict = f"; {TOO_DENSE}" if ratio > LARGEST_SPARSITY_RATIO else ""
    return f"s log(p) / n is {ratio:.2f}{verdict}"
