"""Work out from a table's first rows how it was saved: its separator, header and decimal mark."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

# Where two fit equally well, the earlier is less likely to occur within a cell.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_COLUMNS = 2000
MISSING = (
    *("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "?"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?"),
)


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


# While the decimal mark is unknown, a comma could be either kind of mark, so it is neither.
_NUMBERS = {
    ".": _number_pattern(".", ", '"),
    ",": _number_pattern(",", ". '"),
    None: _number_pattern(".", " '"),
}


def parse_number(cell: str, decimal: str | None) -> float | None:
    """The value of a cell such as "1 234,5", or None if it is no number."""
    cell = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    if not _NUMBERS[decimal].fullmatch(cell):
        return None
    grouping = "[. ']" if decimal == "," else "[, ']"
    return float(re.sub(grouping, "", cell).replace(",", "."))


def split(lines: Iterable[str], separator: str) -> Any:
    """A CSV reader, in the dialect in which the whole file will be read."""
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_separator(lines: Sequence[str]) -> str:
    """The one that cuts the most lines into the same number of cells."""

    def agreement(separator: str) -> int:
        try:
            widths = Counter(len(row) for row in split(map(str.rstrip, lines), separator) if row)
        except csv.Error:  # a whole long row makes too long a cell
            return 0
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        # Spaces also occur within cells, so they separate only where nothing else does.
        return 0 if width < 2 else 1 if separator == " " else 1 + count

    name, *cells = [line.strip() for line in lines if line.strip()] or [""]
    if "," not in name and all(cell in MISSING or _is_number(cell, ",") for cell in cells):
        return ";"  # there is one column, and any commas are decimal marks
    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def _is_number(cell: str, marks: str = ".,") -> bool:
    return any(parse_number(cell, mark) is not None for mark in marks)


def filled(row: Sequence[Any]) -> int:
    """How many of a row's cells hold something."""
    return sum(bool(str(cell).strip()) for cell in row)


def find_table(rows: Sequence[Sequence[Any]], header_row: int | None) -> tuple[int, bool]:
    """The index of the table's first row, below any title, and whether that row holds names."""
    if header_row:
        if header_row > len(rows) or not filled(rows[header_row - 1]):
            raise ValueError(f"--header-row is {header_row}, but there are no names in that row")
        return header_row - 1, True
    counts = [filled(row) for row in rows]
    if not (most := max(counts, default=0)):
        raise ValueError("it is empty")
    for index, count in enumerate(counts):
        # Row names have no name of their own.
        all_but_one = count == most - 1 and (
            most > 3 or (count > 0 and not filled(rows[index][:1]))
        )
        with_gaps = count > 1 and _is_data(rows[index], rows[index + 1 :])
        if count > 0.75 * most or all_but_one or with_gaps:
            break
    return index, header_row is None and not _is_data(rows[index], rows[index + 1 :])


def _is_data(first: Sequence[Any], others: Sequence[Sequence[Any]]) -> bool:
    """Whether each cell is a number, a gap, or a word that its column repeats."""

    def is_value(j: int, cell: str) -> bool:
        if cell in MISSING or _is_number(cell):
            return True
        return any(len(row) > j and str(row[j]).strip() == cell for row in others)

    cells = [str(cell).strip() for cell in first]
    repeated_header = first in others and not any(map(_is_number, cells))
    return not repeated_header and all(is_value(j, cell) for j, cell in enumerate(cells))


def find_decimal(rows: Sequence[Sequence[Any]], separator: str | None) -> str | None:
    """The mark by which alone some cell of a number column is a number; None if none has a mark."""
    needs: dict[str, str] = {}
    doubtful: dict[str, str] = {}  # by their own mark, in columns where no cell settles it
    columns = list(itertools.zip_longest(*rows, fillvalue=""))
    for column in columns[:: len(columns) // _SAMPLE_COLUMNS + 1]:
        cells = {" ".join(cell.split()) for cell in column if isinstance(cell, str)} - set(MISSING)
        fitting = {cell: [m for m in ".," if _NUMBERS[m].fullmatch(cell)] for cell in sorted(cells)}
        numbers = {cell: marks for cell, marks in fitting.items() if marks}
        if 2 * len(numbers) <= len(cells):
            continue
        settled = {marks[0]: cell for cell, marks in numbers.items() if len(marks) == 1}
        needs |= settled
        doubtful |= {m: cell for cell in numbers for m in ".," if m in cell and not settled}
    remedy = "pass --decimal . or --decimal ,"
    if len(needs) == 2:
        raise ValueError(f"it has both {needs['.']!r} and {needs[',']!r}; {remedy}")
    # Semicolons come from the locales that have decimal commas, and group thousands with a point.
    european = separator == ";"
    in_doubt = {",": not needs or (european and "." in needs), ".": european and not needs}
    for mark in doubtful:
        if in_doubt[mark]:
            raise ValueError(
                f"{doubtful[mark]!r} could be a decimal or a number in the thousands; {remedy}"
            )
    return next(iter(needs), None)
