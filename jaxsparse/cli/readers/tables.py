"""Read a table file of any kind, and divide it into features and an outcome."""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsparse._datasets.files import read_arrays
from jaxsparse._inputs import cells
from jaxsparse._inputs.checks import as_names, as_numbers, listing
from jaxsparse._inputs.preparing import as_matrix
from jaxsparse._inputs.schema import FileLayout
from jaxsparse._inputs.sparse import NamedSparse
from jaxsparse._inputs.spelling import spelling
from jaxsparse.cli.readers.headings import Names, distinct
from jaxsparse.cli.readers.spreadsheets import (
    Dialect,
    open_text,
    read_delimited,
    read_transposed,
    read_workbook,
)
from jaxsparse.cli.readers.transposing import advice

_SVMLIGHT_ROW = re.compile(r"[-+.\deE]+(\s+qid:\S+)?\s+\d+:[-+.\deE]+(\s+\d+:\S+)*\s*(#.*)?")
_QID = re.compile(r"\s*\S+\s+qid:0*(\S+)")
_ARFF_DECLARATION = re.compile(r"\s*@(relation|attribute)\s", re.I)


class Table(NamedTuple):
    """A file's columns. svmlight and npz files hold their outcome apart."""

    frame: pd.DataFrame
    y: np.ndarray | None = None
    sparse: NamedSparse | None = None  # those of an svmlight file that are not in `frame`
    is_named: bool = True
    qid: pd.Series | None = None  # of an svmlight file: a column that is read only by its name

    @property
    def columns(self) -> list[str]:
        """All the names."""
        packed = self.sparse.columns if self.sparse else ()
        return list(dict.fromkeys([*self.frame, *packed, *["qid"] * (self.qid is not None)]))

    def unpacked(self, names: Sequence[str] | None = None) -> "Table":
        """With these sparse columns, or all of them, moved into `frame`."""
        if self.sparse is None:
            return self
        matrix, columns = self.sparse.matrix, pd.Index(self.sparse.columns)
        moved = columns.isin(columns if names is None else names)
        dense = pd.DataFrame(as_numbers("X", matrix[:, moved]), self.frame.index, columns[moved])
        if self.qid is not None and "qid" in (names or ()) and "qid" not in self.frame:
            dense["qid"] = self.qid
        rest = NamedSparse(matrix[:, ~moved], tuple(columns[~moved]))
        return self._replace(frame=pd.concat([self.frame, dense], axis=1), sparse=rest)


def read_table(path: Path, dialect: Dialect) -> Table:
    """Parquet, npz and workbooks are known by their suffix, and svmlight by its content."""
    path.open("rb").close()
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device, but must be a file: it is read twice")
    suffix = path.suffix.lower()
    if suffix == ".npz":
        refuse_to_transpose(dialect.transpose and not dialect.precedent.transposed, "an npz file")
        return table_of_arrays(*read_arrays(path))
    try:
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return Table(read_workbook(path, dialect))
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path, dialect)
        _refuse_arff(path, dialect)
        if _is_svmlight(path, dialect):
            refuse_to_transpose(dialect.transpose, "an svmlight file")
            return _read_svmlight(path, dialect)
        return Table(read_delimited(path, dialect))
    except UnicodeError:
        raise ValueError(
            f"cannot read {path}: it is not {dialect.encoding or 'UTF-8'} text; name its encoding, "
            "as in --encoding cp1252, or unpack it, or give it the suffix of its format"
        ) from None
    except (ValueError, LookupError, OverflowError, csv.Error) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def table_of_arrays(X: np.ndarray, y: np.ndarray | None, feature_names: np.ndarray | None) -> Table:
    """The arrays of an npz file."""
    X = as_matrix(X)
    names = as_names(feature_names, X.shape[1])  # type: ignore[arg-type]
    columns = distinct(names) if names else [f"x{j}" for j in range(X.shape[1])]
    return Table(pd.DataFrame(X, columns=columns, copy=False), y, is_named=bool(names))


def refuse_to_transpose(transpose: bool, kind: str) -> None:
    """Some formats fix their own layout."""
    if transpose:
        raise ValueError(f"--transpose is for tables, and {kind} has a row for each sample")


def _read_parquet(path: Path, dialect: Dialect) -> Table:
    frame = pd.read_parquet(path)
    frame.attrs = {}  # the writer's own would pass for a reader's
    if named := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(named)
    if dialect.transpose:
        frame = frame if named or cells.holds_numbers(frame.index.dtype) else frame.reset_index()
        rows = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
        dialect = dialect._replace(decimal=".")
        return Table(read_transposed([*map(str, frame)], rows, dialect, FileLayout()))
    frame.index, frame.columns = pd.RangeIndex(1, len(frame) + 1), frame.columns.map(str)
    return Table(frame)


def _refuse_arff(path: Path, dialect: Dialect) -> None:
    """Its declarations would pass for a title, and the names and types in them would be lost."""
    with open_text(path, dialect.encoding) as file:
        if any(_ARFF_DECLARATION.match(line) for line in file.readlines(2**16)):
            raise ValueError(
                "it is an ARFF or KEEL file, which is not supported; save it as CSV, with Weka or "
                "with scipy.io.arff and pandas"
            )


def _is_svmlight(path: Path, dialect: Dialect) -> bool:
    with open_text(path, dialect.encoding) as file:
        return any(_SVMLIGHT_ROW.fullmatch(line.strip()) for line in file.readlines(2**16)[:20])


def _read_svmlight(path: Path, dialect: Dialect) -> Table:
    """Features are named by their index in the file, so it does not matter where that starts."""
    from sklearn.datasets import load_svmlight_file  # slow to import

    with open_text(path, dialect.encoding) as file:
        text = file.read()
    X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    used, X_indices = np.unique(X.indices, return_inverse=True)
    X = type(X)((X.data, X_indices, X.indptr), (len(y), len(used))).tocsc()
    no_columns = pd.DataFrame(index=pd.RangeIndex(1, len(y) + 1))
    table = Table(no_columns, y, NamedSparse(X, tuple(f"f{j}" for j in used)))
    if "qid:" in text:  # scikit-learn would not say which rows lack one
        rows = filter(str.strip, (line.partition("#")[0] for line in text.split("\n")))
        qid = pd.Series([(m := _QID.match(row)) and m[1] for row in rows], no_columns.index, object)
        table = table._replace(qid=qid.rename("qid") if qid.notna().any() else None)
    return table if np.isfinite(X.data).all() else table.unpacked()


def features_and_outcome(
    table: Table, target: str | None, drop: Sequence[str], categorical: Sequence[str]
) -> tuple[pd.DataFrame | NamedSparse, pd.Series | np.ndarray]:
    """X and y, with a warning for each column that is left out as no feature."""
    names = Names(table.columns)
    dropped = names.find_all(drop, "--drop")
    categories = names.find_all(categorical, "--categorical")
    table = table.unpacked() if categories else table
    table = table.unpacked([*dropped, *categories, names.match(target or "") or ""])
    frame = table.frame.copy(deep=False)
    for name in categories:
        frame[name] = cells.texts(frame[name]).astype("category")
    y, target = outcome_of(table._replace(frame=frame), target)
    dropped += [] if target is None else [target]
    if table.sparse and table.sparse.columns:
        return table.sparse, y
    X = frame.drop(columns=dropped)
    if (samples := frame.attrs.get("samples")) in X and samples not in categories:
        X = X.drop(columns=samples)

    if empty := list(X.columns[X.isna().to_numpy().all(axis=0)]):
        warnings.warn(f"columns with no values are left out: {listing(empty)}", stacklevel=2)
    row_names = [name for name in frame.attrs.get("nameless", [])[:1] if _is_row_names(X, name)]
    for name in row_names:
        warnings.warn(
            f"column {name!r} has no name and looks like a row identifier, so it is left out",
            stacklevel=2,
        )
    X = X.drop(columns=[*empty, *row_names]) if empty or row_names else X
    if X.shape[1] == 0:
        raise ValueError("no column is left to be a feature")
    return X, y


def outcome_of(table: Table, target: str | None) -> tuple[Any, str | None]:
    """y; and its column, which must be unpacked, unless the file holds its outcome apart."""
    frame, names = table.frame, Names(table.columns)
    if table.y is not None and (target is None or names.match(target) is None):
        if target not in (None, "y"):
            raise ValueError(f"--target is {target!r}, but this file holds its own outcome")
        return table.y, None
    if target is None:
        raise ValueError(
            f"name the outcome with --target; the columns are {listing(frame.columns)}"
            f"{advice(frame, None)}"
        )
    target = names.find(target, "--target", "" if names.match(target) else advice(frame, target))
    if f"{target} (2)" in frame.columns:
        raise ValueError(f"--target is {target!r}, but several columns have that name")
    return _outcome(frame[target]), target


def _outcome(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "b":
        return cells.texts(column)
    if hasattr(column.dtype, "categories"):
        return column
    with spelling({"drop the column": "choose another --target"}):
        levels = cells.levels_of(column)
    if levels is None:
        return pd.Series(cells.numbers(column), column.index, name=column.name)
    return cells.texts(column)


def _is_row_names(X: pd.DataFrame, name: str) -> bool:
    if list(X.columns[:1]) != [name] or not X[name].is_unique:
        return False
    return not cells.holds_numbers(X[name].dtype) or bool((X[name] % 1 == 0).all())
