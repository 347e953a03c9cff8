"""Read delimited text and workbooks, as people save them, into frames indexed by row number."""

import contextlib
import csv
import dataclasses
import itertools
import json
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import python_calamine
from packaging.version import Version

from jaxsparse._inputs.cells import as_text, holds_numbers, mostly_numbers
from jaxsparse._inputs.checks import listing
from jaxsparse._inputs.schema import FileLayout
from jaxsparse._inputs.spelling import spelled
from jaxsparse.cli.readers import aligned, layout
from jaxsparse.cli.readers.headings import Names, distinct, name_key
from jaxsparse.cli.readers.precedent import Precedent
from jaxsparse.cli.readers.transposing import transposed

_SAMPLE_CHARACTERS = 2**21
# pandas saves memory by parsing a few rows at a time, which is slow if the rows are long.
_WIDE = 2000
_FOOTER_ROWS = 8
# Before 3.1, pandas reads only 17 digits by default, and counts leading zeros among them.
_EXACT = {"float_precision": "round_trip"} if Version(pd.__version__) < Version("3.1") else {}
HEADER_REMEDY = "pass --header-row 0 if it is data, or its number if not"
_SPACES = (
    "spaces separate them, and they are not lined up clearly enough to show which cell holds a "
    'space or is empty. Write such cells as "New York" and NA, or save the table as CSV'
)
_FLAGS = ({"true"}, {"false"}, {"true", "false"})


class Dialect(NamedTuple):
    """What the user has said of a file. The rest is worked out."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None  # counted from 1; 0 if there is none
    sheet: str | None = None
    as_written: Sequence[str] = ()  # columns to leave as they are written, where they exist
    transpose: bool = False
    samples: str | None = None  # this column, or else the first, holds names: leave it as written
    precedent: Precedent = Precedent()
    drop: Sequence[str] = ()  # with `transpose`, any of these columns go before it
    target: str | None = None  # a row that holds this name is a header


def open_text(path: Path, encoding: str | None) -> IO[str]:
    """UTF-8, unless a byte-order mark or the user says otherwise. Any line end will do."""
    with path.open("rb") as file:
        return path.open(encoding=encoding or json.detect_encoding(file.read(4)))


def read_delimited(path: Path, dialect: Dialect) -> pd.DataFrame:
    """CSV, TSV and their relatives."""
    precedent = dialect.precedent
    with open_text(path, dialect.encoding) as file:
        # However long the rows, look past the title and the header.
        above = max(dialect.header_row or 0, layout.count_comments(file))
        file.seek(0)
        lines = list(itertools.islice(file, above + layout.TITLE_LINES))
        lines += file.readlines(_SAMPLE_CHARACTERS)[: layout.SAMPLE_ROWS - layout.TITLE_LINES]
    separator = dialect.separator or precedent.find_separator(lines)
    if not dialect.separator and separator not in "\t " and aligned.names_lack(lines, separator):
        separator = " "
    if separator == " " and aligned.may_be_lined_up(lines):
        with open_text(path, dialect.encoding) as file:
            cells = aligned.cut(file.readlines(), dialect.header_row)
        if cells:
            return _read_aligned(cells, dialect)
    rows = list(layout.split(lines, separator))
    first, has_header = _find_table(rows, dialect)
    start = first + has_header
    header = _header(rows[first], rows[start:], separator) if has_header else []
    decimal = dialect.decimal or precedent.find_decimal(rows[start:], separator)
    width = max(map(len, [header, *rows[start if separator == " " else first :]]))
    found = FileLayout(separator, decimal, start * has_header, width)
    if dialect.transpose:
        _scan_rows(path, dialect, separator, start, len(header) or width)
        with open_text(path, dialect.encoding) as file:
            rows = list(layout.split(file, separator))
        return read_transposed(header, rows[start:], dialect._replace(decimal=decimal), found)
    names = _names(header, width)
    as_written = _places(names, dialect, rows[start:])
    gaps: Any = layout.MISSING
    if as_written:
        gaps = {j: [""] if j in as_written else gaps for j in range(width)}

    with open_text(path, dialect.encoding) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `_tidy` sees to mixed columns
        for _ in zip(range(start), layout.split(file, separator), strict=False):
            pass
        try:
            frame = pd.read_csv(
                file,
                sep=r"\s+" if separator == " " else separator,
                names=range(width),
                dtype=dict.fromkeys(as_written, object) or None,
                decimal=decimal or ".",
                na_values=gaps,
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=width < _WIDE,
                **_EXACT,
            )
        except pd.errors.ParserError as error:
            _scan_rows(path, dialect, separator, start, len(header) or width)
            raise ValueError(f"{error}".strip() + "; is a quotation mark unmatched?") from None
    blank: list[int] = []
    if width >= _WIDE:
        frame = frame.copy()  # which joins the columns into a few blocks, for all that follows
    # pandas pads a short row, which would hide a lost cell that has shifted the others.
    if frame[max(len(header) or width, 1) - 1].isna().any() or width > len(header) > 0:
        blank = _scan_rows(path, dialect, separator, start, len(header) or width)
    return _finish(_numbered(frame, start, blank), names, header, found, as_written)


def _find_table(rows: Sequence[Sequence[Any]], dialect: Dialect) -> tuple[int, bool]:
    """As in `layout`. A header that could be data needs more to vouch for it than its looks."""
    first, has_header = dialect.precedent.find_table(rows, dialect.header_row, dialect.transpose)
    if has_header and layout.could_be_data(rows[first]) and not _is_vouched(rows[first], dialect):
        raise ValueError(
            f"row {first + 1} could be the names or data, as it holds both words and numbers; "
            f"{spelled(HEADER_REMEDY)}"
        )
    return first, has_header


def _is_vouched(header: Sequence[Any], dialect: Dialect) -> bool:
    corner, precedent = layout.first_cell(header), dialect.precedent
    if dialect.header_row or layout.is_comment(corner):
        return True
    if dialect.transpose:  # the labels check the samples' names, and a model knows its features'
        as_in_training = precedent.transposed and precedent.saved.header_row
        return bool(dialect.samples or (as_in_training and corner not in precedent.columns))
    known = filter(None, (dialect.target, dialect.samples, *precedent.columns))
    return not {name_key(as_text(cell)) for cell in header}.isdisjoint(map(name_key, known))


@contextlib.contextmanager
def _as_tsv(rows: Sequence[Sequence[Any]]) -> Iterator[Path]:
    """A file of these cells, so that they are read as those of any other are."""
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "table")).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t").writerows(rows)
        yield path


def _read_aligned(rows: Sequence[Sequence[str]], dialect: Dialect) -> pd.DataFrame:
    precedent = dialect.precedent
    if precedent.saved.separator == " ":  # so that its decimal mark still applies
        precedent = precedent._replace(saved=dataclasses.replace(precedent.saved, separator="\t"))
    with _as_tsv(rows) as path:
        dialect = dialect._replace(encoding="utf-8", separator="\t", precedent=precedent)
        frame = read_delimited(path, dialect)
    frame.attrs["layout"] = dataclasses.replace(frame.attrs["layout"], separator=" ")
    return frame


def read_transposed(
    header: list[str], rows: Sequence[Sequence[Any]], dialect: Dialect, found: FileLayout
) -> pd.DataFrame:
    """A frame with a row for each sample. Its `attrs["drop"]` is what remains to be dropped."""
    again = [name for name in dialect.precedent.saved.dropped or () if name in header]
    table, dropped, drop = transposed(header, rows, [*dialect.drop, *again])
    with _as_tsv(table) as path:
        as_written = [*dialect.as_written, table[0][0]]
        frame = read_delimited(path, Dialect("utf-8", "\t", dialect.decimal, 1, None, as_written))
    frame.attrs["layout"] = dataclasses.replace(found, transposed=True, dropped=dropped or None)
    frame.attrs["samples"], frame.attrs["drop"] = frame.columns[0], drop
    return frame


def _scan_rows(path: Path, dialect: Dialect, separator: str, start: int, width: int) -> list[int]:
    """Refuse a row of another length, and list the blank ones."""
    blank = []
    with open_text(path, dialect.encoding) as file:
        for number, row in itertools.islice(
            enumerate(layout.split(file, separator), 1), start, None
        ):
            if not any(map(str.strip, row)):
                blank.append(number)
            elif len(row) < width or layout.filled(row[width:]):
                remedy = _SPACES if separator == " " else "mend the row"
                raise ValueError(
                    f"row {number} has {len(row)} cells, but the table has {width} columns; "
                    f"{remedy}, or pass --sep or --header-row if the file was misread"
                )
    return blank


def read_workbook(path: Path, dialect: Dialect) -> pd.DataFrame:
    """The one sheet of an Excel or OpenDocument workbook that holds a table."""
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            rows = _choose_sheet(book, dialect.sheet)
    except python_calamine.CalamineError as error:
        raise ValueError(f"it is no readable workbook ({error})") from None
    sample = rows[: (dialect.header_row or 0) + layout.SAMPLE_ROWS]
    first, has_header = _find_table(sample, dialect)
    start = first + has_header
    header = _header(rows[first], [], None) if has_header else []
    decimal = dialect.decimal or dialect.precedent.find_decimal(sample[start:], None)
    found = FileLayout(None, decimal, start * has_header, len(rows[first]))
    if dialect.transpose:
        if decimal == ",":  # the mark of the cells that hold text
            rows = [[str(c).replace(".", ",") if type(c) is float else c for c in r] for r in rows]
        return read_transposed(
            header, rows[start:], dialect._replace(decimal=decimal or "."), found
        )
    names = _names(header, len(rows[first]))
    frame = pd.DataFrame(rows[start:], columns=range(len(names)))
    blank = [i for i, row in enumerate(rows, 1) if i > start and not layout.filled(row)]
    as_written = _places(names, dialect, sample[start:])
    return _finish(_numbered(frame, start, blank), names, header, found, as_written)


def _choose_sheet(book: Any, name: str | None) -> list[list[Any]]:
    def read(sheet: str) -> list[list[Any]]:
        cells = book.get_sheet_by_name(sheet, load_merged_cells=False)
        return cells.to_python(skip_empty_area=False)

    if name is not None:
        if (sheet := Names(book.sheet_names).match(name)) is None:
            raise ValueError(f"--sheet is {name!r}, but the sheets are {listing(book.sheet_names)}")
        return read(sheet)
    visible = python_calamine.SheetVisibleEnum.Visible
    sheets = {s.name: read(s.name) for s in book.sheets_metadata if s.visible == visible}
    tables = [s for s, rows in sheets.items() if sum(layout.filled(r) > 1 for r in rows[:50]) > 1]
    if len(tables) > 1:
        raise ValueError(f"the sheets {listing(tables)} all hold tables; choose one with --sheet")
    if not tables and (hidden := [s for s in book.sheet_names if s not in sheets]):
        raise ValueError(
            f"no visible sheet holds a table, and {listing(hidden)} is hidden; pass --sheet"
        )
    return sheets[tables[0]] if tables else max(sheets.values(), key=len)


def _header(row: Sequence[Any], below: Sequence[Sequence[str]], separator: str | None) -> list[str]:
    """The names, up to the last that is given."""
    rows = [cells for cells in below if layout.filled(cells)]
    # NumPy writes its header as a comment.
    if separator == " " and row[0] == "#" and rows and len(rows[0]) < len(row):
        row = row[1:]
    names = [as_text(cell).removeprefix("# " if j == 0 else "") for j, cell in enumerate(row)]
    while not names[-1]:
        names.pop()
    # R writes no cell at all above its row names.
    longer = all(len(cells) == len(row) + 1 and cells[-1].strip() for cells in rows)
    if separator == " " and len({cells[0] for cells in rows}) < len(rows):
        longer = False  # these are no row names, so a cell holds a space
    return ["", *names] if longer and len(rows) > 1 and len(names) > 1 else names


def _names(header: list[str], width: int) -> list[str]:
    padded = header + [""] * (width - len(header))
    return distinct([name or f"V{j + 1}" for j, name in enumerate(padded)])


def _places(names: list[str], dialect: Dialect, rows: Sequence[Sequence[Any]]) -> set[int]:
    """The columns to leave as they are written."""
    known = Names(names)
    found = {known.match(part) for name in dialect.as_written for part in {name, *name.split(",")}}
    if dialect.samples is not None:
        used = (n for j, n in enumerate(names) if any(layout.filled(r[j : j + 1]) for r in rows))
        found.add(known.match(dialect.samples) or next(used, None))
    return {j for j, name in enumerate(names) if name in found}


def _numbered(frame: pd.DataFrame, start: int, blank: list[int]) -> pd.DataFrame:
    """The rows that are not blank, under the numbers that a spreadsheet gives them."""
    frame.index = pd.RangeIndex(start + 1, start + 1 + len(frame))
    if len(blank) >= len(frame):
        raise ValueError("it has no rows of data")
    return frame.drop(index=blank, errors="ignore") if blank else frame


def _finish(
    frame: pd.DataFrame,
    names: list[str],
    header: list[str],
    found: FileLayout,
    as_written: set[int],
) -> pd.DataFrame:
    """Name the columns, read numbers that are written as text, and drop what is no column."""
    frame.columns = pd.Index(names)
    for j, dtype in enumerate(frame.dtypes):
        if not holds_numbers(dtype) and dtype.kind != "M":
            frame[names[j]] = _tidy(frame[names[j]], found.decimal, j in as_written)
    nameless = [name for j, name in enumerate(names) if j >= len(header) or not header[j]]
    if empty := [name for name in nameless if frame[name].isna().all()]:
        frame = frame.drop(columns=empty)
    frame.attrs["layout"] = found
    frame.attrs["nameless"] = nameless if header else []
    for name in frame.columns[:1]:
        for row, label in frame[name].iloc[-_FOOTER_ROWS:].items():
            if layout.is_total(as_text(label)) and (frame[name] == label).sum() == 1:
                raise ValueError(f"row {row} starts with {label!r}, so is no data; delete it")
    return frame


def _tidy(column: pd.Series, decimal: str | None, as_written: bool) -> pd.Series:
    """Mark the gaps. In a column that is mostly numbers, also read those."""
    codes, found = column.factorize()

    def spread(distinct: list[Any], dtype: Any) -> pd.Series:
        return pd.Series(np.array([*distinct, None], object)[codes], column.index, dtype)

    written = [cell.strip() if isinstance(cell, str) else cell for cell in found]
    cells = [None if cell in layout.MISSING else cell for cell in written]
    values = [_as_number(cell, decimal) for cell in cells]
    is_number = np.array([value is not None for value in values] + [False])
    is_word = np.array([cell is not None for cell in cells] + [False]) & ~is_number
    if as_written:
        # Among words that the user vouches for, "NA" is one more.
        codes_only = is_number.any() and not is_word.any()
        return spread(cells if codes_only else [None if c == "" else c for c in written], object)
    if {str(cell).lower() for cell in cells if cell is not None} in _FLAGS:
        return spread([None if c is None else str(c).lower() == "true" for c in cells], "boolean")
    if not is_word.any():
        return spread(values, float)
    counts = np.bincount(codes % len(is_word), minlength=len(is_word))
    if not mostly_numbers(counts[is_number], counts[is_word]):
        return spread(cells, object)
    mixed = spread([c if v is None else v for c, v in zip(cells, values, strict=True)], object)
    for row, cell in mixed[is_word[codes]].items():
        if decimal == "," and layout.parse_number(str(cell), ".") is not None:
            raise ValueError(
                f"column {column.name!r} has {cell!r} in row {row}, among decimal commas"
            )
    return mixed


def _as_number(cell: Any, decimal: str | None) -> float | None:
    if isinstance(cell, str):
        return layout.parse_number(cell, decimal)
    return float(cell) if isinstance(cell, int | float) else None
