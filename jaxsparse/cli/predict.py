"""`jaxsparse predict`: score a file's rows with a saved model."""

import argparse
import itertools
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsparse._inputs import cells
from jaxsparse._inputs.checks import listing
from jaxsparse._inputs.schema import FileLayout, Schema
from jaxsparse._models.cv_fit import CVFit
from jaxsparse._models.tuning import TunedPenalty
from jaxsparse._results.fit import SingleFit, linear_of, selected_columns
from jaxsparse._results.report import is_batch
from jaxsparse._saving import load
from jaxsparse.cli.inputs import dialect_of, progress, require_writable
from jaxsparse.cli.outcomes import strata_of
from jaxsparse.cli.outputs import as_csv, require_table_suffix, write_table
from jaxsparse.cli.readers.headings import Names
from jaxsparse.cli.readers.layout import MISSING
from jaxsparse.cli.readers.precedent import Precedent
from jaxsparse.cli.readers.tables import Table, read_table
from jaxsparse.cli.scores import check_flags, scores


def run(options: argparse.Namespace) -> None:
    """Write one row of CSV for each row of data, in the file's order."""
    model = _one_model(load(options.model), options.model)
    check_flags(options, model)
    require_table_suffix(options.out)
    table, features = _read(options, model, options.id + options.strata)
    require_writable(options.out, options.data, options.model)

    if unused := table.frame.attrs.get("drop", options.drop):
        raise ValueError(f"--drop is {unused[0]!r}, which is no column of a transposed table")
    names = Names(table.columns)
    ids, strata = names.find_all(options.id, "--id"), names.find_all(options.strata, "--strata")
    frame = table.unpacked(ids + strata).frame
    result = scores(options, model, features, strata_of(frame[strata]) if strata else None)
    if model.family == "binomial" and model.classes and model.classes != (0, 1):
        progress("The probability is that of {1!r}, against {0!r}.".format(*model.classes))
    if unknown := result["prediction"].isna().sum():
        warnings.warn(f"{unknown:,} rows have a missing value, and no prediction", stacklevel=1)
    if skipped := np.ptp(frame.index) + 1 - len(result):
        warnings.warn(f"the output skips the file's {skipped:,} blank rows", stacklevel=1)
    for name in reversed(ids):
        result.insert(0, name, _identifiers(frame[name]), allow_duplicates=True)
    if options.out is None:
        sys.stdout.write(as_csv(result))
    else:
        write_table(result, options.out)


def _read(options: argparse.Namespace, model: SingleFit, ids: list[str]) -> tuple[Table, Any]:
    """The file under its own names, and the features that the model takes from it."""
    schema = linear_of(model).schema
    precedent = Precedent(schema.layout or FileLayout(), schema.columns or ())
    inherited = options.transpose is None and precedent.transposed

    def read(places: Sequence[str]) -> Table:
        text = [name for name, levels in zip(places, schema.levels, strict=True) if levels]
        dialect = dialect_of(options, text + ids)._replace(precedent=precedent)
        return read_table(
            Path(options.data), dialect._replace(transpose=dialect.transpose or inherited)
        )

    try:
        table = features = read(precedent.columns)
        if present := precedent.numbered_columns(table.frame):
            names = precedent.meaning_of(present, table.frame)
            if names != present:
                progress(f"Without a header, the columns are taken to be {listing(names, 8)}.")
                table = read(present)
            features = Table(table.frame.reindex(columns=present).set_axis(names, axis=1))
        return table, _as_in_training(features, model)
    except ValueError as error:
        if not inherited:
            raise
        raise ValueError(
            f"{error}. Its features were taken to be in rows, as the training file's were; if "
            "they are in columns, pass --no-transpose"
        ) from None


def _one_model(result: Any, path: Any) -> SingleFit:
    if isinstance(result, CVFit):
        result = result.best
    elif isinstance(result, TunedPenalty):
        result = result.fit
    if not isinstance(result, SingleFit) or is_batch(result):
        raise ValueError(f"{path} holds no single model, but a {type(result).__name__} of several")
    return result


def _as_in_training(table: Table, model: SingleFit) -> Any:
    """The file's columns under the model's names; in their order, if either has no names."""
    frame, schema = table.frame, linear_of(model).schema
    if table.sparse is not None:
        return _in_sparse_training(table, schema)
    if not table.is_named or schema.columns is None:
        if frame.shape[1] != (p := model.coef.shape[-1]):
            raise ValueError(
                f"without names, columns go by their order, so the file must have the model's "
                f"{p}; it has {frame.shape[1]}"
            )
        return (_by_number(frame) if table.is_named else frame).to_numpy()
    needed = {schema.columns[schema.features[j].column] for j in selected_columns(model)[0]}
    # A column that has one of the model's names exactly cannot stand in for another of them.
    others = Names(frame.columns.difference(schema.columns))
    found = {name: name if name in frame else others.match(name) for name in sorted(needed)}
    if absent := [name for name, column in found.items() if column is None]:
        in_rows = set(absent) <= set(frame.iloc[:, 0].astype(str))
        can_turn = in_rows and not frame.attrs.get("samples")
        hint = ". They are in its rows, so pass --transpose" if can_turn else ""
        raise ValueError(
            f"the model needs columns that are missing: {listing(absent)}; "
            f"the file has {listing(frame.columns)}{hint}"
        )
    frame = frame[list(found.values())].set_axis(list(found), axis=1)
    for name, levels in zip(schema.columns, schema.levels, strict=True):
        if levels and name in found:
            frame[name] = frame[name].mask(frame[name].isin(set(MISSING) - set(levels)))
    return frame


def _by_number(frame: pd.DataFrame) -> pd.DataFrame:
    """For a model without names. Only names that count the columns say which is which."""
    for prefix, first in itertools.product(("x", "V", "X", ""), (0, 1)):
        names = [f"{prefix}{first + j}" for j in range(frame.shape[1])]
        if set(names) == set(frame):
            return frame[names]
    raise ValueError(
        f"the model was fitted without names, so it cannot tell which of {listing(frame.columns)} "
        "is which; fit it to a frame, or put the columns in its order and remove their names"
    )


def _in_sparse_training(table: Table, schema: Schema) -> Any:
    """A column that an svmlight file never mentions is 0."""
    if not all(re.fullmatch(r"f\d+", name) for name in schema.columns or ["unnamed"]):
        raise ValueError("an svmlight file needs a model that was fitted to one")
    if any(schema.levels) or table.frame.shape[1]:
        return table.unpacked(schema.columns).frame.reindex(columns=schema.columns, fill_value=0)
    assert table.sparse is not None
    matrix = table.sparse.matrix.copy()
    matrix.resize(matrix.shape[0], matrix.shape[1] + 1)  # pandas finds an absent name at -1
    return matrix[:, pd.Index(table.sparse.columns).get_indexer(pd.Index(schema.columns))]


def _identifiers(column: pd.Series) -> np.ndarray:
    """Whole numbers as numbers, so that -5 needs no apostrophe; but 007 as it is written."""
    texts = cells.texts(column)
    is_whole = texts.str.fullmatch(r"-?[1-9]\d*", na=False).to_numpy(bool)
    kept = column.to_numpy(object, copy=True)
    kept[is_whole] = [int(text) for text in texts[is_whole]]
    return kept
