"""Plain-text summaries."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.checks import as_key
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.labels import Labels
from jaxsparse._inputs.spelling import warn_caller
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._numerics.status import ConvergenceWarning, Status
from jaxsparse._results.separators import name_separators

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
        if not batch:
            return "\n".join([*self._lines(), *self._problems()])
        members = np.asarray(self.converged).reshape(math.prod(batch), -1).all(axis=1)  # type: ignore[attr-defined]
        count = f"{members.sum()} of {members.size} converged"
        return "\n".join(
            [f"A batch of {name} results, of shape {batch}; {count}", *self._problems()]
        )

    def __len__(self) -> int:
        if not self._batch_shape:
            raise TypeError(f"this {type(self).__name__} is one result, not a batch from vmap")
        return self._batch_shape[0]

    def __getitem__(self, index: Any) -> Any:
        """Fits of a batch, chosen as from an array of the batch's shape."""
        shape = (len(self), *self._batch_shape[1:])
        # Numbering the members keeps an index off the other axes, and refuses one out of range.
        numbers = np.arange(math.prod(shape)).reshape(shape)
        chosen = (jnp.asarray(numbers) if is_traced(index) else numbers)[index]
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(shape) :])[chosen], self)

    @property
    def __iter__(self) -> Any:
        # One result has none, so that pandas takes it for a value.
        return (lambda: map(self.__getitem__, range(len(self)))) if self._batch_shape else None

    def __bool__(self) -> bool:
        return True  # which `__len__` would otherwise decide

    def __repr__(self) -> str:
        return self.summary()


class OfFamily(Summarised):
    """A result that keeps its family in a field."""

    _family: Family

    @property
    def family(self) -> str:
        """The name of the likelihood."""
        return self._family.name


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
    def classes(self) -> tuple[Any, ...] | None:
        """The negative and the positive class, or all those of a multinomial outcome."""
        return self._inner.classes


def family_of(result: OfFamily) -> Family:
    """The object that its `family` names."""
    return result._family


def is_batch(result: Summarised) -> bool:
    """Whether a vmap has given it leading axes."""
    return bool(result._batch_shape)


def require_one(result: Summarised, purpose: str) -> None:
    """Refuse a batch."""
    if is_batch(result):
        raise ValueError(
            f"{purpose} takes one fit, but got a batch of shape {result._batch_shape}; "
            "pick fit i with batch[i]"
        )


def describe_outcome(family: Family, labels: Labels | None) -> str:
    """The family, and any classes."""
    return family.name + family.outcome.describe(labels)


def spread(values: np.ndarray, form: str = ".3f", sign: str = "") -> str:
    """The mean ± the standard deviation, of the values that are not NaN."""
    values = values[~np.isnan(values)].astype(float)
    if len(values) < 2:
        return f"{values[0]:{sign}{form}}" if len(values) else "undefined"
    return f"{values.mean():{sign}{form}} ± {values.std(ddof=1):{form}}"


def between(low: float, high: float, form: str) -> str:
    """An interval's ends."""
    return "undefined" if np.isnan(low) else f"{low:{form}} to {high:{form}}"


def with_interval(value: float, low: float, high: float, form: str) -> str:
    """An estimate, and its interval in brackets."""
    return "undefined" if np.isnan(value) else f"{value:{form}} ({between(low, high, form)})"


def describe_p_value(p_value: float) -> str:
    """Two digits, and no more than an approximate test can bear."""
    return "undefined" if np.isnan(p_value) else "<0.001" if p_value < 1e-3 else f"{p_value:.2g}"


def state_p_value(p_value: float) -> str:
    """As a sentence has it."""
    return "p < 0.001" if p_value < 1e-3 else f"p = {describe_p_value(p_value)}"


def describe_key(key: Any, as_seed: str, as_data: str) -> str:
    """One of two phrases, with the seed that the user gave or else the key's data in it."""
    if not isinstance(key, jax.Array) and np.ndim(key) == 0:
        return as_seed.format(key)
    return as_data.format(np.asarray(jax.random.key_data(as_key(key))).tolist())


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


def by_class(name: str, values: Any, classes: tuple[Any, ...] | None) -> dict[str, Any]:
    """Columns of a table, from (p,) values or from (K, p)."""
    if np.ndim(values) == 1:
        return {name: values}
    return {f"{name}[{label}]": own for label, own in zip(classes or (), values, strict=True)}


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


def warn_of_problems(
    result: Any, data: Data | None = None, unpenalised: Any = None, *, has_limit: bool = False
) -> None:
    """Warn once, at the user's line, of all that went wrong in a concrete result.

    With the `data`, and a mask of the `unpenalised` features, separation names its columns. Where
    the user `has_limit` on the model's size, to reach it is no problem.
    """
    problems = [] if is_traced(result) else result._problems()
    if has_limit:
        problems = [line for line in problems if Status.MAX_FEATURES.message not in line]
    if data is not None and any(Status.SEPARATED.message in line for line in problems):
        problems += name_separators(result, data, unpenalised)
    if problems:
        warn_caller("\n".join(problems), ConvergenceWarning)
