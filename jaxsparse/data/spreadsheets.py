"""Read delimited text and workbooks, as people save them, into frames indexed by row number."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import python_calamine

from jaxsparse._core.cells import as_text, holds_numbers
from jaxsparse._core.schema import listing
from jaxsparse.data import layout
from jaxsparse.data.names import Names, distinct

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 500, 2**21
# pandas saves memory by parsing a few rows at a time, which is slow if the rows are long.
_WIDE = 2000
_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}


class Dialect(NamedTuple):
    """What the user has said of a file. The rest is worked out."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None  # counted from 1; 0 if there is none
    sheet: str | None = None
    as_text: Sequence[str] = ()  # columns to leave as they are written, where they exist


def open_text(path: Path, encoding: str | None) -> IO[str]:
    """UTF-8, unless a byte-order mark or the user says otherwise. Any line end will do."""
    with path.open("rb") as file:
        return path.open(encoding=encoding or json.detect_encoding(file.read(4)))


def read_delimited(path: Path, dialect: Dialect) -> pd.DataFrame:
    """CSV, TSV and their relatives."""
    with open_text(path, dialect.encoding) as file:
        lines = file.readlines(_SAMPLE_CHARACTERS)[:_SAMPLE_ROWS]
    with open_text(path, dialect.encoding) as file:
        # However long the rows, look past the title and the header.
        wanted = max(len(lines), (dialect.header_row or 0) + 12)
        lines = [line for _, line in zip(range(wanted), file, strict=False)]
    separator = dialect.separator or layout.find_separator(lines)
    rows = list(layout.split(lines, separator))
    first, has_header = layout.find_table(rows, dialect.header_row)
    start = first + has_header
    header = _header(rows[first], rows[start:]) if has_header else []
    decimal = dialect.decimal or layout.find_decimal(rows[start:], separator)
    width = max(map(len, [header, *rows[first:]]))
    names = _names(header, width)
    as_written = _places(names, dialect.as_text)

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
                na_values=layout.MISSING,
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=width < _WIDE,
            )
        except pd.errors.ParserError as error:
            _require_even_rows(path, dialect, separator, start, len(header) or width)
            raise ValueError(f"{error}".strip() + "; is a quotation mark unmatched?") from None
    # pandas pads a short row, which would hide a lost cell that has shifted the others.
    if frame[max(len(header) or width, 1) - 1].isna().any() or width > len(header) > 0:
        _require_even_rows(path, dialect, separator, start, len(header) or width)
    return _finish(frame, names, header, start, decimal, as_written)


def _require_even_rows(
    path: Path, dialect: Dialect, separator: str, start: int, width: int
) -> None:
    with open_text(path, dialect.encoding) as file:
        for number, row in enumerate(layout.split(file, separator), 1):
            uneven = len(row) < width or layout.filled(row[width:])
            if number > start and uneven and layout.filled(row):
                raise ValueError(
                    f"row {number} has {len(row)} cells, but the table has {width} columns; mend "
                    "the row, or pass --sep or --header-row if the file was misread"
                )


def read_workbook(path: Path, dialect: Dialect) -> pd.DataFrame:
    """The one sheet of an Excel or OpenDocument workbook that holds a table."""
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            rows = _choose_sheet(book, dialect.sheet)
    except python_calamine.CalamineError as error:
        raise ValueError(f"it is no readable workbook ({error})") from None
    sample = rows[: (dialect.header_row or 0) + _SAMPLE_ROWS]
    first, has_header = layout.find_table(sample, dialect.header_row)
    start = first + has_header
    header = _header(rows[first], []) if has_header else []
    decimal = dialect.decimal or layout.find_decimal(sample[start:], None)
    names = _names(header, len(rows[first]))
    frame = pd.DataFrame(rows[start:], columns=range(len(names)))
    return _finish(frame, names, header, start, decimal, _places(names, dialect.as_text))


def _choose_sheet(book: Any, name: str | None) -> list[list[Any]]:
    def read(sheet: str) -> list[list[Any]]:
        return book.get_sheet_by_name(sheet).to_python(skip_empty_area=False)

    if name is not None:
        if (sheet := Names(book.sheet_names).match(name)) is None:
            raise ValueError(f"--sheet is {name!r}, but the sheets are {listing(book.sheet_names)}")
        return read(sheet)
    sheets = {sheet: read(sheet) for sheet in book.sheet_names}
    tables = [s for s, rows in sheets.items() if sum(layout.filled(r) > 1 for r in rows[:50]) > 1]
    if len(tables) > 1:
        raise ValueError(f"the sheets {listing(tables)} all hold tables; choose one with --sheet")
    return sheets[tables[0]] if tables else max(sheets.values(), key=len)


def _header(row: Sequence[Any], below: Sequence[Sequence[str]]) -> list[str]:
    """The names, up to the last that is given."""
    # NumPy writes its header as a comment.
    names = [as_text(cell).removeprefix("# " if j == 0 else "") for j, cell in enumerate(row)]
    while not names[-1]:
        names.pop()
    # R writes no cell at all above its row names.
    rows = [cells for cells in below if layout.filled(cells)]
    longer = all(len(cells) == len(row) + 1 and cells[-1].strip() for cells in rows)
    return ["", *names] if longer and len(rows) > 1 and len(names) > 1 else names


def _names(header: list[str], width: int) -> list[str]:
    padded = header + [""] * (width - len(header))
    return distinct([name or f"V{j + 1}" for j, name in enumerate(padded)])


def _places(names: list[str], wanted: Sequence[str]) -> set[int]:
    known = Names(names)
    found = {known.match(part) for name in wanted for part in {name, *name.split(",")}}
    return {j for j, name in enumerate(names) if name in found}


def _finish(
    frame: pd.DataFrame,
    names: list[str],
    header: list[str],
    start: int,
    decimal: str | None,
    as_written: set[int],
) -> pd.DataFrame:
    """Read numbers that are written as text, name the columns, and drop what is empty."""
    frame.index = pd.RangeIndex(start + 1, start + 1 + len(frame))
    for j, dtype in enumerate(frame.dtypes):
        if not holds_numbers(dtype) and dtype.kind != "M":
            frame[j] = _tidy(frame[j], decimal, j in as_written)
    present = frame.notna().to_numpy()
    if not present.any():
        raise ValueError("it has no rows of data")
    nameless = [j for j in range(len(names)) if j >= len(header) or not header[j]]
    frame.columns = pd.Index(names)
    if empty := [names[j] for j in nameless if not present[:, j].any()]:
        frame = frame.drop(columns=empty)
    if not present.any(axis=1).all():
        frame = frame[present.any(axis=1)]
    frame.attrs["nameless"] = [names[j] for j in nameless] if header else []
    label = as_text(frame.iloc[-1].dropna().iloc[0])
    if label.casefold().rstrip(":") in _TOTALS and (frame.iloc[:-1, 0] != label).all():
        raise ValueError(f"row {frame.index[-1]} starts with {label!r}, so is no data; delete it")
    return frame


def _tidy(column: pd.Series, decimal: str | None, as_written: bool) -> pd.Series:
    """Mark the gaps. In a column that is mostly numbers, also read those."""
    codes, found = column.factorize()
    cells: list[Any] = [cell.strip() if isinstance(cell, str) else cell for cell in found]
    cells = [None if cell in layout.MISSING else cell for cell in cells]
    known = [cell for cell in cells if cell is not None]
    if not as_written:
        if known and all(str(cell).lower() in ("true", "false") for cell in known):
            flags = [None if cell is None else str(cell).lower() == "true" for cell in cells]
            return pd.Series(np.array([*flags, None], object)[codes], column.index, "boolean")
        values = [_as_number(cell, decimal) for cell in cells]
        is_number = np.array([value is not None for value in values] + [False])
        is_word = np.array([cell is not None for cell in cells] + [False]) & ~is_number
        if not is_word.any():
            return pd.Series(np.array([*values, None], float)[codes], column.index)
        if is_number.sum() >= is_word.sum() or is_number[codes].sum() >= is_word[codes].sum():
            cells = [cell if v is None else v for cell, v in zip(cells, values, strict=True)]
    return pd.Series(np.array([*cells, None], object)[codes], column.index, object)


def _as_number(cell: Any, decimal: str | None) -> float | None:
    if isinstance(cell, str):
        return layout.parse_number(cell, decimal)
    return float(cell) if isinstance(cell, int | float) else None
