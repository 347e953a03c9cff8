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
SAMPLE_ROWS, _SAMPLE_COLUMNS, TITLE_LINES = 500, 2000, 12
_COMMENT_MARKS = ("#", "%", "!", "//")
_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*+"')
_DIGITS = re.compile(r"\d+")
_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?")
MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "?", *_ERRORS)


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
    if (comments := count_comments(lines)) > 1:
        lines = lines[comments - 1 :]  # the last may be the header
    bare = [_QUOTED.sub("x", line) for line in lines]
    scores = {mark: _agreement(bare, mark) for mark in (*_SEPARATORS, *filter(None, [usual]))}
    if usual and scores[usual] == max(scores.values()) > 0 and _width(lines, usual) in widths:
        return usual
    name, *cells = [line.strip() for line in lines if line.strip()] or [""]
    is_one_name = "," not in name and "\t" not in name
    if cells and is_one_name and all(c in MISSING or is_number(c, ",") for c in cells):
        return ";"  # there is one column, and any commas are decimal marks
    # Spaces also occur within cells, so they separate only where nothing else does.
    scores[" "] = min(scores[" "], 0.5)
    best = max(scores, key=scores.__getitem__)
    if best == "\t" and _spaces_separate_too(lines):
        return " "
    words = set(_widths(bare, " "))
    if best != "\t" and best not in name and len(words) == 1 and min(words) > 2:
        return " "  # the other mark is within the cells, as the header has none
    return best if scores[best] else ","


def _widths(lines: Sequence[str], separator: str) -> list[int]:
    """The number of cells in each line that is not blank."""
    try:
        return [len(row) for row in split(filter(str.strip, lines), separator)]
    except csv.Error:  # a whole long row makes too long a cell
        return []


def _width(lines: Sequence[str], separator: str) -> int:
    """The commonest number of cells."""
    counts = Counter(_widths(lines, separator))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _agreement(lines: Sequence[str], separator: str) -> float:
    widths, usual = _widths(lines, separator), _width(lines, separator)
    # What stands above a line without the separator is a title.
    top = widths[: min(TITLE_LINES, len(widths) // 2)]
    widths = widths[max((i for i, width in enumerate(top) if width == 1), default=0) :]
    if separator == "\t":  # no cell holds one, but editors trim or add them at a line's end
        is_inside = any("\t" in line.strip() for line in lines)
        return sum(width > 1 for width in widths) if is_inside else 0
    return 0 if usual < 2 else widths.count(usual)


def _spaces_separate_too(lines: Sequence[str]) -> bool:
    """Whether every row has the same number of words, which its tabs alone do not part."""

    def holds_several(cell: str) -> bool:
        return sum(map(is_number, cell.split())) > 1 and not is_number(cell)

    rows = [line for line in lines if "\t" in line.strip()]
    if len(set(_widths(rows, " "))) != 1:
        return False
    cells = [re.sub('"[^"]*"', "x", row).split("\t") for row in rows]
    # Columns that are lined up with both have no fixed number of tabs.
    ragged = len({len(row) for row in cells}) > 1
    return ragged or all(any(map(holds_several, row)) for row in cells[1:] or cells)


def is_number(cell: str, marks: str = ".,") -> bool:
    """Whether the cell is a number with any of these decimal marks."""
    return any(parse_number(cell, mark) is not None for mark in marks)


def is_comment(start: Any) -> bool:
    """Whether a line that starts like this may be a comment. So may a header, or an identifier."""
    text = str(start).lstrip()
    return text.startswith(_COMMENT_MARKS) and not text.startswith(_ERRORS)


def count_comments(lines: Iterable[str]) -> int:
    """How many comments and blank lines come first; none, if there is nothing else."""
    return next((i for i, line in enumerate(lines) if line.strip() and not is_comment(line)), 0)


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
    if not (most := max(counts[count_comments(map(first_cell, rows)) :], default=0)):
        raise ValueError("it is empty")
    for index, count in enumerate(counts):
        # Row names have no name of their own.
        all_but_one = count == most - 1 and (
            most > 3 or (count > 0 and not filled(rows[index][:1]))
        )
        with_gaps = count > 1 and is_data(rows[index], rows[index + 1 :], expect_no_names)
        if with_gaps and len(rows[index]) < most and index + 1 < len(rows):
            # Above a header, it is a title, such as the dimensions in a GCT file.
            with_gaps = is_data(rows[index + 1], rows[index + 2 :], expect_no_names)
        if count > 0.75 * most or all_but_one or with_gaps:
            break
    if comments := count_comments(map(first_cell, rows[index:])):
        index = _past_comments(rows, index, index + comments, header_row == 0 or expect_no_names)
    return index, header_row != 0 and not is_data(rows[index], rows[index + 1 :], expect_no_names)


def first_cell(row: Sequence[Any]) -> str:
    """The first that holds something, as text."""
    return next(filter(None, (str(cell).strip() for cell in row)), "")


def _past_comments(rows: Sequence[Sequence[Any]], first: int, end: int, nameless: bool) -> int:
    """Where the table starts, if the rows from `first` to `end` are marked as comments."""
    body = rows[end:]
    if names_columns(body[0], body[1:]):
        return end
    most = max(map(filled, body))
    wide = [i for i in range(first, end) if filled(rows[i]) >= most - (most > 3)]
    # Data may start with the mark too, as the identifier #1 does.
    data = [i for i in wide if any(is_number(str(cell)) for cell in rows[i][1:])]
    data = [i for i in data if is_data(rows[i], body, True) and _fits(rows[i], body)]
    headers = [i for i in wide if i < min(data, default=end)]
    if not headers and not data:  # a title follows
        return end + find_table(body, 0)[0]
    if nameless or not headers:
        return min(data, default=end)
    # A comment's words may be as many as the columns by chance.
    exact = [i for i in headers if filled(rows[i]) - (first_cell(rows[i]) == "#") == most]
    if len(headers := exact or headers) > 1:
        raise ValueError(
            f"any of the rows {headers[0] + 1} to {end + 1} could hold the names; pass "
            "--header-row, and delete any comments below that row"
        )
    return headers[0]


def _fits(row: Sequence[Any], body: Sequence[Sequence[Any]]) -> bool:
    """Whether the row has no word above a column of numbers, apart from its first cell."""
    return not kinds(row[j] for j in _number_columns(body) if 0 < j < len(row))[1]


def _number_columns(rows: Sequence[Sequence[Any]]) -> list[int]:
    columns = itertools.zip_longest(*(row[:_SAMPLE_COLUMNS] for row in rows[:50]), fillvalue="")
    return [j for j, (numbers, words) in enumerate(map(kinds, columns)) if numbers > words]


def names_columns(row: Sequence[Any], below: Sequence[Sequence[Any]]) -> bool:
    """Whether the row is plainly a header, even where another could be."""
    if 2 * filled(row) <= max(map(filled, below), default=0):
        return False
    if places := [j for j in _number_columns(below) if j < len(row)]:
        numbers, words = kinds(row[j] for j in places)
        return words > numbers or (
            numbers > 2 and _counts_up(row) and not is_data(row, below, False)
        )
    columns = [[*filter(None, column)] for column in itertools.zip_longest(*below)]
    levels = [(cell, c) for cell, c in zip(row, columns, strict=False) if 2 * len(set(c)) <= len(c)]
    return bool(levels) and not any(cell in column for cell, column in levels) and not kinds(row)[0]


def is_data(first: Sequence[Any], others: Sequence[Sequence[Any]], expected: bool) -> bool:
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


def _counts_up(row: Sequence[Any]) -> bool:
    return {after - before for before, after in itertools.pairwise(_values(row))} == {1}


def could_be_data(names: Sequence[Any]) -> bool:
    """Names are seldom numbers, unless they count the columns or the years."""
    count = len(_values(names))
    return 3 * count >= filled(names) + (count < 2) and not _counts_up(names)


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
            # A writer with the other decimal mark is as likely as one that groups thousands.
            raise ValueError(f"{cell!r} could be a decimal or a number in the thousands; {remedy}")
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
