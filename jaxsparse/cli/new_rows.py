"""Read a file of new rows as a model's training file was read."""

import argparse
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jaxsparse._inputs.checks import listing
from jaxsparse._inputs.schema import FileLayout, Schema
from jaxsparse._results.fit import SingleFit, linear_of, selected_columns
from jaxsparse.cli.inputs import dialect_of, progress
from jaxsparse.cli.readers.headings import Names
from jaxsparse.cli.readers.layout import MISSING
from jaxsparse.cli.readers.precedent import Precedent
from jaxsparse.cli.readers.tables import Table, read_table


def read_new_rows(
    options: argparse.Namespace,
    model: SingleFit,
    as_written: list[str],
    samples: str | None = None,
    needs_more: bool = False,
) -> tuple[Table, Any]:
    """The file under its own names, and the features that the model takes from it.

    Args:
        samples: What `--labels` calls the samples' names.
        needs_more: Whether the file must hold an outcome too.
    """
    schema = linear_of(model).schema
    precedent = Precedent(schema.layout or FileLayout(), schema.columns or ())
    inherited = options.transpose is None and precedent.transposed

    def read(places: Sequence[str]) -> Table:
        text = [name for name, levels in zip(places, schema.levels, strict=True) if levels]
        dialect = dialect_of(options, text + as_written)._replace(
            precedent=precedent, samples=samples
        )
        return read_table(
            Path(options.data), dialect._replace(transpose=dialect.transpose or inherited)
        )

    try:
        table = features = read(precedent.columns)
        if present := precedent.numbered_columns(table.frame):
            names = precedent.meaning_of(present, table.frame)
            if needs_more and len(present) == len(precedent.columns):
                raise ValueError(
                    f"the file has no header and just the model's {len(present)} columns, so no "
                    "outcome; give it all the columns of the training file"
                )
            if names != present:
                progress(f"Without a header, the columns are taken to be {listing(names, 8)}.")
                table = read(present)
            features = Table(table.frame.reindex(columns=present).set_axis(names, axis=1))
        X = _as_in_training(features, model)
    except ValueError as error:
        if not inherited:
            raise
        raise ValueError(
            f"{error}. Its features were taken to be in rows, as the training file's were; if "
            "they are in columns, pass --no-transpose"
        ) from None
    if unused := table.frame.attrs.get("drop", options.drop):
        raise ValueError(f"--drop is {unused[0]!r}, which is no column of a transposed table")
    return table, X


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
