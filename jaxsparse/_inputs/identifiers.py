"""Refuse a frame's column of record numbers, from which a model would learn the rows' order."""

import re
from typing import Any

import numpy as np
import scipy

from jaxsparse._inputs.cells import (
    FEWEST_TO_IDENTIFY,
    as_pandas,
    could_identify,
    holds_numbers,
    is_frame,
    is_identifier,
    is_plain,
)
from jaxsparse._inputs.preparing import as_features
from jaxsparse._inputs.sparse import unnamed
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.survival import Survival
from jaxsparse._inputs.tracing import is_traced

_NAMED_AS_MEASURED = re.compile(
    r"(.*[\W_])?(year|month|week|day|date|time|age|dose)s?([\W_].*)?", re.I
)
_UNIX_TIMES = 1e9
_FIRST_ROWS = 64
_LOOSEST = 5  # numbers in the range for each row, as in a fifth of a register
# So many columns of different numbers in one narrow range are ranks, as of a normalised table.
_FEWEST_RANKINGS = 5


def refuse_record_numbers(X: Any, y: Any, keep: Any = None, penalty_factor: Any = None) -> None:
    """A column that the user keeps, or bars with an infinite factor, is there on purpose."""
    if not (suspects := _record_numbers(X := as_pandas(X), y)):
        return
    matrix, schema = as_features(X)
    p = matrix.shape[1]
    meant = set(schema.select("keep", keep, p).tolist())
    if np.ndim(penalty_factor) and not is_traced(penalty_factor):
        factor = schema.spread("penalty_factor", penalty_factor, p)
        meant |= set(np.flatnonzero((factor == 0) | (factor == np.inf)).tolist())
    if name := next((name for name in suspects if meant.isdisjoint(schema.features_of(name))), ""):
        raise ValueError(
            f"column {name!r} looks like a row identifier, or record number, from which a model "
            f"can learn how the table is sorted; {spelled('drop the column')}. To use it on "
            f"purpose, name it in {spelled('keep')}, or rescale it to fractions"
        )


@np.errstate(invalid="ignore")  # an infinity is refused later, by name
def _record_numbers(X: Any, y: Any) -> list[str]:
    """The columns of whole numbers that count the rows or their subjects, or are named so."""
    names, values = _numbers(X)
    if len(values) < FEWEST_TO_IDENTIFY:
        return []
    # The first rows rule out nearly every column.
    head = values[:_FIRST_ROWS]
    are_named = np.array([is_identifier(name) for name in names], bool)
    is_whole = ((head == head.round()) | (head != head)).all(axis=0)
    repeats = (np.diff(np.sort(head, axis=0), axis=0) == 0).mean(axis=0)
    is_steady = ~((head[1:] > head[:-1]).any(axis=0) & (head[1:] < head[:-1]).any(axis=0))
    span = np.fmax.reduce(head).astype(float) - np.fmin.reduce(head)
    is_narrow = (repeats < 0.1) & (span < _LOOSEST * len(values))
    columns = {}
    for j in np.flatnonzero(is_whole & (repeats < 0.9) & (are_named | is_steady | is_narrow)):
        own = values[:, j][values[:, j] == values[:, j]].astype(float)
        if not (own % 1).any() and could_identify(len(np.unique(own)), len(values)):
            columns[names[j]] = own
    packed = {name for name, own in columns.items() if _is_packed(own, len(names))}
    packed = packed if len(packed) < _FEWEST_RANKINGS else set()
    return [
        name
        for name, own in columns.items()
        if is_identifier(name)
        or (name in packed and not _NAMED_AS_MEASURED.fullmatch(name))
        or (_is_monotone(own) and _is_sorted(y))
    ]


def _numbers(X: Any) -> tuple[list[str], np.ndarray]:
    """The columns that have names, and could hold a different number in each row."""
    sparse, names = unnamed(X)
    if names is not None:
        sparse = sparse.tocsc()
        full = np.flatnonzero(np.diff(sparse.indptr) >= sparse.shape[0] - 1)
        return [names[j] for j in full], sparse[:, full].toarray()
    if not is_frame(X):
        return [], np.zeros((0, 0))
    if not is_plain(X):
        import pandas as pd

        # Text that is all numbers counts as numbers.
        X = X.loc[:, [holds_numbers(own) or _is_text(own) for own in X.dtypes]]
        text = [j for j, own in enumerate(X.dtypes) if not holds_numbers(own)]
        X = X.copy(deep=False)
        for j in text:
            X.isetitem(j, pd.to_numeric(X.iloc[:, j].astype(str), errors="coerce"))
        return list(map(str, X.columns)), X.to_numpy(float, na_value=np.nan)
    return list(map(str, X.columns)), X.to_numpy()


def _is_text(dtype: Any) -> bool:
    return dtype.kind in "OU" and not hasattr(dtype, "categories")


def _is_packed(values: np.ndarray, n_columns: int) -> bool:
    """Whether numbers fill their range with too few repeats for measurements."""
    n, span = len(values), np.ptp(values) + 1
    repeats = n - len(np.unique(values))
    if span > _LOOSEST * n or values.min() >= _UNIX_TIMES or repeats > n / 20:
        return False
    # Of measurements, about n**2 / (2 * span) pairs would be equal.
    return _is_monotone(values) or scipy.special.pdtr(repeats, n**2 / (2 * span)) * n_columns < 1e-4


def _is_monotone(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool(np.all(steps >= 0) or np.all(steps <= 0))


def _is_sorted(y: Any) -> bool:
    """Whether each class has one run of rows, or a quantity or a time only rises or falls."""
    import pandas as pd

    if isinstance(y, Survival):
        return _is_sorted(y.time) or _is_sorted(y.event)
    if is_traced(y) or np.ndim(y := np.asarray(as_pandas(y))) != 1 or y.dtype.kind == "V":
        return False
    codes, distinct = pd.factorize(y)
    if 2 * len(distinct) > len(y):
        return y.dtype.kind in "iufm" and _is_monotone(y[codes >= 0].astype(float))
    return _is_monotone(codes[codes >= 0])
