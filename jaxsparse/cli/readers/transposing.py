"""Tables that have a row for each feature and a column for each sample, as gene tables do."""

import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

from jaxsparse._inputs.cells import as_text, holds_numbers
from jaxsparse._inputs.checks import listing
from jaxsparse.cli.readers import layout
from jaxsparse.cli.readers.headings import Names, name_key

# As featureCounts and cBioPortal name them.
_ANNOTATIONS = {"length", "genelength", "strand", "entrezgeneid"}
_CHROMOSOME = {"chr", "chrom", "chromosome"}
_Column = tuple[str, Sequence[Any]]


def transposed(
    header: list[str], rows: Sequence[Sequence[Any]], drop: Sequence[str]
) -> tuple[list[Sequence[Any]], tuple[str, ...], list[str]]:
    """A row of the features' names, and then one for each sample, which starts with its name.

    Also the file's own columns that `drop` names, which are gone, and its other names.
    """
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
    columns: list[_Column] = [
        (headings[j] or f"V{j + 1}", cells)
        for j, cells in enumerate(samples, 1)
        if headings[j] or layout.filled(cells)
    ]
    dropped, rest = _divide(drop, [name for name, _ in columns], names)
    columns = _without_notes([column for column in columns if column[0] not in dropped])
    turned = [[name, *cells] for name, cells in columns]
    return [[headings[0] or "sample", *names], *turned], tuple(sorted(dropped)), rest


def _divide(drop: Sequence[str], columns: list[str], rows: list[str]) -> tuple[set[str], list[str]]:
    """The columns that `--drop` names, and its other names."""
    across, down = Names(dict.fromkeys(columns)), Names(dict.fromkeys(rows))
    parts = ([name] if across.match(name) or down.match(name) else name.split(",") for name in drop)
    found = {name: across.match(name) for listed in parts for name in listed}
    for name, column in found.items():
        if column and down.match(name):
            raise ValueError(f"--drop is {name!r}, which names both a row and a column; rename one")
    return set(filter(None, found.values())), [name for name in found if not found[name]]


def _without_notes(columns: list[_Column]) -> list[_Column]:
    """Leave out what describes the features: text among numbers, and a gene's place and length."""
    keys = [name_key(name) for name, _ in columns]
    known = _ANNOTATIONS | _CHROMOSOME | ({"start", "end"} if _CHROMOSOME & {*keys} else set())
    notes = {j for j, key in enumerate(keys) if key in known}
    kinds = {j: layout.kinds(cells[: layout.SAMPLE_ROWS]) for j, (_, cells) in enumerate(columns)}
    kinds = {j: counts for j, counts in kinds.items() if j not in notes}
    has_numbers = any(numbers >= max(words, 1) for numbers, words in kinds.values())
    for j, (numbers, words) in kinds.items():
        if has_numbers and words > 9 * numbers:
            name, cells = columns[j]
            if number := next(filter(layout.is_number, map(str, cells)), None):
                raise ValueError(
                    f"column {name!r} is mostly text, but has numbers such as {number}; if it is "
                    "no sample, leave it out with --drop, or else mend its cells"
                )
            notes.add(j)
    if notes:
        listed = listing([columns[j][0] for j in sorted(notes)], 5)
        warnings.warn(f"annotations are no samples, so are left out: {listed}", stacklevel=2)
    return [column for j, column in enumerate(columns) if j not in notes]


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
