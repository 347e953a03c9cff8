"""`jaxsparse predict`: score a file's rows with a saved model."""

import argparse
import re
import sys
import warnings
from typing import Any

import numpy as np
import pandas as pd

from jaxsparse._core import cells
from jaxsparse._core.checks import listing
from jaxsparse.cli.inputs import dialect_of, require_writable
from jaxsparse.cli.outputs import as_csv, write_csv
from jaxsparse.data.layout import MISSING
from jaxsparse.data.names import Names
from jaxsparse.data.tables import Table, read_table
from jaxsparse.models import Model
from jaxsparse.saving import load
from jaxsparse.selection.cv import CVFit
from jaxsparse.selection.tuning import TunedPenalty


def run(options: argparse.Namespace) -> None:
    """Write one row of CSV for each row of data, in the file's order."""
    model = _one_model(load(options.model), options.model)
    threshold = 0.5 if options.threshold is None else options.threshold
    if options.threshold is not None and model.classes is None:
        raise ValueError(f"--threshold is for a model of classes, but this one is {model.family}")
    if not 0 <= threshold <= 1:
        raise ValueError(f"--threshold must be from 0 to 1, but it is {threshold}")
    schema = model._linear.schema
    text = [
        name for name, levels in zip(schema.columns or (), schema.levels, strict=True) if levels
    ]
    ids = [] if options.id is None else [options.id]
    table = read_table(options.data, dialect_of(options, text + ids))
    require_writable(options.out, options.data, options.model)

    mean = np.asarray(model.predict(_as_in_training(table, model)))
    if unknown := np.isnan(mean).sum():
        warnings.warn(f"{unknown:,} rows have a missing value, and no prediction", stacklevel=1)
    if skipped := np.ptp(table.frame.index) + 1 - len(mean):
        warnings.warn(f"the output skips the file's {skipped:,} blank rows", stacklevel=1)
    result = pd.DataFrame({"prediction" if model.classes is None else "probability": mean})
    if model.classes is not None:
        called = np.array(model.classes, object)[(mean > threshold).astype(int)]
        result["prediction"] = np.where(np.isnan(mean), np.array(None), called)
    for name in Names(table.frame.columns).find_all(ids, "--id"):
        result.insert(0, name, _identifiers(table.frame[name]), allow_duplicates=True)
    if options.out is None:
        sys.stdout.write(as_csv(result))
    else:
        write_csv(result, options.out)


def _one_model(result: Any, path: Any) -> Model:
    if isinstance(result, CVFit):
        result = result.best
    elif isinstance(result, TunedPenalty):
        result = result.fit
    if not isinstance(result, Model) or result._batch_shape:
        raise ValueError(f"{path} holds no single model, but a {type(result).__name__} of several")
    return result


def _as_in_training(table: Table, model: Model) -> Any:
    """The file's columns under the model's names; in their order, if either has no names."""
    frame, schema = table.frame, model._linear.schema
    if not table.is_named or (schema.columns is None and not table.is_sparse):
        if frame.shape[1] != len(model.coef):
            raise ValueError(
                f"without names, columns go by their order, so the file must have the model's "
                f"{len(model.coef)}; it has {frame.shape[1]}"
            )
        if table.is_named:
            warnings.warn("the model has no names, so columns go by their order", stacklevel=1)
        return frame.to_numpy()
    if table.is_sparse:
        if not all(re.fullmatch(r"f\d+", name) for name in schema.columns or ["unnamed"]):
            raise ValueError("an svmlight file needs a model that was fitted to one")
        return frame.reindex(columns=schema.columns, fill_value=0)
    assert schema.columns is not None
    needed = {schema.columns[schema.features[j].column] for j in np.flatnonzero(model.coef)}
    # A column that has one of the model's names exactly cannot stand in for another of them.
    others = Names(frame.columns.difference(schema.columns))
    found = {name: name if name in frame else others.match(name) for name in sorted(needed)}
    if absent := [name for name, column in found.items() if column is None]:
        raise ValueError(
            f"the model needs columns that are missing: {listing(absent)}; "
            f"the file has {listing(frame.columns)}"
        )
    frame = frame[list(found.values())].set_axis(list(found), axis=1)
    for name, levels in zip(schema.columns, schema.levels, strict=True):
        if levels and name in found:
            frame[name] = frame[name].mask(frame[name].isin(set(MISSING) - set(levels)))
    return frame


def _identifiers(column: pd.Series) -> np.ndarray:
    """Whole numbers as numbers, so that -5 needs no apostrophe; but 007 as it is written."""
    texts = cells.texts(column)
    is_whole = texts.str.fullmatch(r"-?[1-9]\d*", na=False).to_numpy(bool)
    kept = column.to_numpy(object, copy=True)
    kept[is_whole] = [int(text) for text in texts[is_whole]]
    return kept
