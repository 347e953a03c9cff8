"""Refuse a frame's column of record numbers, from which a model would learn the rows' order."""

import re
from typing import Any

import numpy as np

from jaxsparse._inputs.cells import FEWEST_TO_IDENTIFY, as_pandas, holds_numbers, is_frame
from jaxsparse._inputs.preparing import as_features
from jaxsparse._inputs.sparse import unnamed
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.survival import Survival
from jaxsparse._inputs.tracing import is_traced

_NAMED_SO = re.compile(
    r"(?i:(.*[\W_])?id|index"
    r"|(rows?|record|sample|patient|subject|case)[._ ]?(id|names?|n[or]|number)?)"
    r"|.*[a-z]I[dD]"
)
_UNIX_TIMES = 1e9
_FIRST_ROWS = 64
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


def _record_numbers(X: Any, y: Any) -> list[str]:
    """The columns of different whole numbers that count the rows, or are named as if they did."""
    names, values = _numbers(X)
    if len(values) < FEWEST_TO_IDENTIFY:
        return []
    likely = np.flatnonzero(_all_differ(values[:_FIRST_ROWS]))  # which rules out nearly all
    likely = likely[_all_differ(values[:, likely])]
    columns = {
        names[j]: own[~np.isnan(own)] for j in likely for own in [values[:, j].astype(float)]
    }
    packed = {name for name, own in columns.items() if _is_packed(own, len(names))}
    packed = packed if len(packed) < _FEWEST_RANKINGS else set()
    return [
        name
        for name, own in columns.items()
        if name in packed or _NAMED_SO.fullmatch(name) or (_is_monotone(own) and _is_sorted(y))
    ]


def _numbers(X: Any) -> tuple[list[str], np.ndarray]:
    """The columns that have names, and could hold a different number in each row."""
    sparse, names = unnamed(X)
    if names is not None:
        full = np.flatnonzero(np.diff(sparse.tocsc().indptr) >= sparse.shape[0] - 1)
        return [names[j] for j in full], sparse.tocsc()[:, full].toarray()
    if not is_frame(X):
        return [], np.zeros((0, 0))
    if not all(isinstance(own, np.dtype) and own.kind in "iuf" for own in set(X.dtypes)):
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


def _all_differ(values: np.ndarray) -> np.ndarray:
    """For each column, whether it holds whole numbers of which none repeats, with few gaps."""
    values = np.sort(values, axis=0)
    is_gap = values != values
    is_whole = ((values == values.round()) | is_gap).all(axis=0)
    return is_whole & ~(values[1:] == values[:-1]).any(axis=0) & (10 * is_gap.sum(0) <= len(values))


def _is_packed(values: np.ndarray, n_columns: int) -> bool:
    """Whether different numbers fill their range too well for measurements."""
    n, span = len(values), np.ptp(values) + 1
    if span > 5 * n or values.min() >= _UNIX_TIMES:
        return False
    # The chance that no two measurements would be equal is about exp(-n**2 / (2 * span)).
    return _is_monotone(values) or n**2 / (2 * span) > 9 + np.log(n_columns)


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
