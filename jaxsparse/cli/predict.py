"""`jaxsparse predict`: score a file's rows with a saved model."""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd

from jaxsparse._inputs import cells
from jaxsparse.cli.inputs import progress, require_writable
from jaxsparse.cli.models import load_model
from jaxsparse.cli.new_rows import read_new_rows
from jaxsparse.cli.outcomes import strata_of
from jaxsparse.cli.outputs import as_csv, require_table_suffix, write_table
from jaxsparse.cli.readers.headings import Names
from jaxsparse.cli.scores import check_flags, scores


def run(options: argparse.Namespace) -> None:
    """Write one row of CSV for each row of data, in the file's order."""
    model = load_model(options.model)
    check_flags(options, model)
    require_table_suffix(options.out)
    table, features = read_new_rows(options, model, options.id + options.strata)
    require_writable(options.out, options.data, options.model)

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


def _identifiers(column: pd.Series) -> np.ndarray:
    """Whole numbers as numbers, so that -5 needs no apostrophe; but 007 as it is written."""
    texts = cells.texts(column)
    is_whole = texts.str.fullmatch(r"-?[1-9]\d*", na=False).to_numpy(bool)
    kept = column.to_numpy(object, copy=True)
    kept[is_whole] = [int(text) for text in texts[is_whole]]
    return kept
