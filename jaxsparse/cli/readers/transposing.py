"""Tables that have a row for each feature and a column for each sample, as gene tables do."""

import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

from jaxsparse._inputs.cells import as_text, holds_numbers
from jaxsparse._inputs.checks import listing
from jaxsparse.cli.readers import layout
from jaxsparse.cli.readers.headings import Names

_SAMPLE_ROWS = 500


def transposed(header: list[str], rows: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
    """A row of the features' names, and then one for each sample, which starts with its name."""
    rows = [row for row in rows if any(str(cell).strip() for cell in row)]
    if not rows:
        raise ValueError("it has no rows of data")
    while not any(str(row[0]).strip() for row in rows):  # a table need not start in column A
        header, rows = header[1:], [row[1:] for row in rows]
    names = [as_text(row[0]) for row in rows]
    if layout.is_total(names[-1]):
        raise ValueError(f"the last row starts with {names[-1]!r}, so is no feature; delete it")
    if not any(map(str.isalnum, names[0])) and not layout.kinds(rows[0])[0]:
        raise ValueError("the row below the header has no name and no numbers; delete it")
    identifiers = len(set(names)) == len(names) and all(map(str.isdecimal, names))
    if all(map(layout.is_number, names)) and not identifiers:
        raise ValueError(
            f"--transpose needs each row to start with its feature's name, not with {names[0]!r}"
        )
    # Only empty cells can lie beyond the shortest row.
    _, *samples = zip(*rows, strict=False)
    headings = [*header, *[""] * (len(samples) + 1)]
    kinds = [layout.kinds(cells[:_SAMPLE_ROWS]) for cells in samples]
    has_numbers = any(numbers for numbers, _ in kinds)
    notes = [
        j for j, (numbers, words) in enumerate(kinds, 1) if has_numbers and words > 9 * numbers
    ]
    if notes:
        listed = listing([headings[j] or f"V{j + 1}" for j in notes], 5)
        warnings.warn(f"columns of text are no samples, so are left out: {listed}", stacklevel=2)
    table = [[headings[0] or "sample", *names]]
    return [
        *table,
        *(
            [headings[j] or f"V{j + 1}", *cells]
            for j, cells in enumerate(samples, 1)
            if j not in notes and (headings[j] or layout.filled(cells))
        ),
    ]


def advice(frame: pd.DataFrame, target: str | None) -> str:
    """What to add to the news that there is no such target, if the features may be in rows."""
    first = frame.iloc[:, 0]
    if frame.attrs.get("samples"):
        return ". If the outcome is in another file, name that with --labels"
    if target and not holds_numbers(first.dtype) and Names({*map(str, first)}).match(target):
        return f". A row starts with {target!r}: if features are in rows, pass --transpose"
    has_names = not holds_numbers(first.dtype) or (first.is_unique and first.dtype.kind == "i")
    is_matrix = all(map(holds_numbers, frame.dtypes.iloc[2:])) and frame.shape[1] > 2
    if has_names and is_matrix and first.nunique() > len(first) / 2:
        return (
            ". If features are in rows, as in a gene table, pass --transpose; and if the outcome "
            "is in another file, --labels FILE"
        )
    return ""
