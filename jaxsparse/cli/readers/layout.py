"""Work out from a table's first rows how it was saved: its separator, header and decimal mark."""

import csv
import itertools
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

# Where two fit equally well, the earlier is less likely to occur within a cell.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_COLUMNS = 2000
_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}
_DIGITS = re.compile(r"\d+")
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
    if separator == " ":  # which stands for any run of spaces and tabs
        lines = (line.replace("\t", " ").rstrip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_separator(lines: Sequence[str], usual: str | None = None, widths: range = range(0)) -> str:
    """The one that cuts the most lines into the same number of cells.

    The `usual` one wins a tie, if that number is among the `widths`.
    """
    scores = {mark: _agreement(lines, mark) for mark in (*_SEPARATORS, *filter(None, [usual]))}
    if usual and scores[usual] == max(scores.values()) > 0 and _width(lines, usual)[0] in widths:
        return usual
    name, *cells = [line.strip() for line in lines if line.strip()] or [""]
    if cells and "," not in name and all(c in MISSING or is_number(c, ",") for c in cells):
        return ";"  # there is one column, and any commas are decimal marks
    # Spaces also occur within cells, so they separate only where nothing else does.
    scores[" "] = min(scores[" "], 0.5)
    best = max(scores, key=scores.__getitem__)
    if best == "\t" and _spaces_separate_too(lines):
        return " "
    return best if scores[best] else ","


def _width(lines: Sequence[str], separator: str) -> tuple[int, int]:
    """The commonest number of cells, and how many lines have it."""
    try:
        widths = Counter(len(row) for row in split(map(str.rstrip, lines), separator) if row)
    except csv.Error:  # a whole long row makes too long a cell
        return 0, 0
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _agreement(lines: Sequence[str], separator: str) -> float:
    width, count = _width(lines, separator)
    return 0 if width < 2 else count


def _spaces_separate_too(lines: Sequence[str]) -> bool:
    """Whether every row has the same number of words, which its tabs alone do not part."""

    def holds_several(cell: str) -> bool:
        return sum(map(is_number, cell.split())) > 1 and not is_number(cell)

    rows = [line for line in lines if "\t" in line.strip()]
    if _agreement(rows, " ") < len(rows):
        return False
    cells = [re.sub('"[^"]*"', "x", row).split("\t") for row in rows]
    # Columns that are lined up with both have no fixed number of tabs.
    ragged = len({len(row) for row in cells}) > 1
    return ragged or all(any(map(holds_several, row)) for row in cells[1:] or cells)


def is_number(cell: str, marks: str = ".,") -> bool:
    """Whether the cell is a number with any of these decimal marks."""
    return any(parse_number(cell, mark) is not None for mark in marks)


def is_total(label: str) -> bool:
    """Whether a row that starts with this sums up the others."""
    return label.casefold().rstrip(":") in _TOTALS


def kinds(column: Iterable[Any]) -> tuple[int, int]:
    """How many cells hold a number, and how many a word."""
    found = [is_number(text) for cell in column if (text := str(cell).strip()) not in MISSING]
    return sum(found), len(found) - sum(found)


def filled(row: Sequence[Any]) -> int:
    """How many of a row's cells hold something."""
    return sum(bool(str(cell).strip()) for cell in row)


def find_table(
    rows: Sequence[Sequence[Any]], header_row: int | None, expect_no_names: bool = False
) -> tuple[int, bool]:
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
        with_gaps = count > 1 and _is_data(rows[index], rows[index + 1 :], expect_no_names)
        if with_gaps and len(rows[index]) < most and index + 1 < len(rows):
            # Above a header, it is a title, such as the dimensions in a GCT file.
            with_gaps = _is_data(rows[index + 1], rows[index + 2 :], expect_no_names)
        if count > 0.75 * most or all_but_one or with_gaps:
            break
    if header_row == 0 or _is_data(rows[index], rows[index + 1 :], expect_no_names):
        return index, False
    _warn_if_doubtful(rows[index], index + 1)
    return index, True


def _is_data(first: Sequence[Any], others: Sequence[Sequence[Any]], expected: bool) -> bool:
    """Whether the row's words belong to the columns below them, rather than name them."""
    cells = [str(cell).strip() for cell in first]
    has_number, has_repeat, strangers = any(map(is_number, cells)), False, 0
    if first in others and not has_number and not expected:
        return False  # a header that is repeated
    if expected and has_number:
        return True
    for j, cell in enumerate(cells):
        if cell in MISSING or is_number(cell) or cell.lstrip("+-") in ("inf", "Inf"):
            continue
        below = [str(row[j]).strip() for row in others if len(row) > j]
        if expected and re.fullmatch(r"[Vv]\d+", cell):
            return False
        if cell in below:
            has_repeat = True
            continue
        numbers, words = kinds(below)
        if numbers > words:
            return False
        # Such as p1 above p2 and p10.
        shape = _DIGITS.sub("0", cell)
        strangers += 2 * sum(_DIGITS.sub("0", other) == shape for other in below) <= words
    # Numbers that are names, such as wavelengths, are whole or in order.
    values = _values(cells)
    in_order = values in (sorted(values), sorted(values, reverse=True))
    measured = not in_order and any(value % 1 for value in values)
    return expected or not strangers or measured or (has_repeat and has_number)


def _values(row: Sequence[Any]) -> list[float]:
    parsed = (parse_number(str(cell).replace(",", "."), ".") for cell in row)
    return [value for value in parsed if value is not None]


def _warn_if_doubtful(names: Sequence[Any], row: int) -> None:
    """Names are seldom numbers, unless they count the columns or the years."""
    values = _values(names)
    steps = {after - before for before, after in itertools.pairwise(values)}
    if 3 * len(values) >= filled(names) + (len(values) < 2) and steps != {1}:
        warnings.warn(
            f"row {row} is taken as the names, though it holds numbers such as {values[0]:g}; "
            f"pass --header-row 0 if it is data, or --header-row {row} if not",
            stacklevel=2,
        )


def find_decimal(
    rows: Sequence[Sequence[Any]], separator: str | None, usual: str | None = None
) -> str | None:
    """The mark by which alone some cell of a number column is a number; None if none has a mark.

    The `usual` one holds unless the cells show otherwise.
    """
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
    if usual and (usual in needs or not needs):
        if not needs and (cell := doubtful.get("," if usual == "." else ".")):
            warnings.warn(
                f"{cell!r} is read as {parse_number(cell, usual):.15g}, by the training file's "
                f"decimal mark; if that is wrong, {remedy}",
                stacklevel=2,
            )
        return usual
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
