"""Work out from a table's first rows how it was saved: its separator, header and decimal mark."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

# Where two fit equally well, the earlier is less likely to occur within a cell.
_SEPARATORS = ("\t", ";", "|", ",", " ")
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?")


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
        # Spaces also occur within cells, so they separate only where nothing else does.
        widths = Counter(len(row) for row in split(map(str.rstrip, lines), separator) if row)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        return 0 if width < 2 else 1 if separator == " " else 1 + count

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else ","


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
        if count > 0.75 * most or all_but_one:
            break
    return index, header_row is None and not _is_data(rows[index], rows[index + 1 :])


def _is_data(first: Sequence[Any], others: Sequence[Sequence[Any]]) -> bool:
    """Whether each cell is a number, a gap, or a word that its column repeats."""

    def is_value(j: int, cell: str) -> bool:
        if cell in MISSING or any(parse_number(cell, mark) is not None for mark in ".,"):
            return True
        return any(len(row) > j and str(row[j]).strip() == cell for row in others)

    cells = [str(cell).strip() for cell in first]
    repeated_header = any(list(row) == list(first) for row in others) and not any(
        parse_number(cell, ".") is not None for cell in cells
    )
    return not repeated_header and all(is_value(j, cell) for j, cell in enumerate(cells))


def find_decimal(rows: Iterable[Sequence[Any]], separator: str | None) -> str | None:
    """The mark by which alone some cell is a number; None if no cell has a mark."""
    marked = {c for row in rows for c in row if isinstance(c, str) and ("." in c or "," in c)}
    needs: dict[str, str] = {}
    either: dict[str, str] = {}
    for cell in sorted(marked):
        marks = [mark for mark in ".," if _NUMBERS[mark].fullmatch(" ".join(cell.split()))]
        if len(marks) == 1:
            needs.setdefault(marks[0], cell)
        elif marks:
            either.setdefault("," if "," in cell else ".", cell)
    remedy = "pass --decimal . or --decimal ,"
    if len(needs) == 2:
        raise ValueError(f"it has both {needs['.']!r} and {needs[',']!r}; {remedy}")
    if needs:
        return next(iter(needs))
    # Semicolons come from the locales that group thousands with a point.
    if cell := either.get(",") or (either.get(".", "") if separator == ";" else ""):
        raise ValueError(f"{cell!r} could be a decimal or a number in the thousands; {remedy}")
    return None
