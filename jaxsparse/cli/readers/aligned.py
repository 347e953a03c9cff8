"""Cut lines whose columns are lined up with spaces, where a cell may hold a space or nothing."""

import functools
import itertools
import re
from collections.abc import Sequence

import numpy as np

from jaxsparse.cli.readers import layout

_Span = tuple[int, int]


def may_be_lined_up(lines: Sequence[str]) -> bool:
    """Whether many lines have spaces to spare, and are more than a full matrix of numbers."""
    lines = [line.rstrip() for line in lines[layout.count_comments(lines) :] if line.strip()]
    if not 3 * sum("  " in f" {line}" for line in lines) >= len(lines) > 0:
        return False
    has_row_names = lines[0].startswith(" ") and not lines[-1].startswith(" ")
    is_ragged = len({len(line.split()) for line in lines}) > 1
    return has_row_names or is_ragged or layout.kinds(lines[-1].split())[1] > 0


def names_lack(lines: Sequence[str], mark: str) -> bool:
    """Whether the lines are lined up below a header without this mark, so it separates nothing."""
    if all(mark in line for line in lines) or not may_be_lined_up(lines):
        return False
    found = _find(lines, None)
    return found is not None and found[2] and mark not in lines[found[0]]


def cut(lines: Sequence[str], header_row: int | None) -> list[list[str]] | None:
    """A row of cells for each line, or None unless their places tell more than their words do."""
    if (found := _find(lines, header_row)) is None:
        return None
    start, rows, _ = found
    if all(row == line.split() for row, line in zip(rows, lines[start:], strict=True)):
        return None
    return [*([line.strip()] for line in lines[:start]), *rows]


def _find(lines: Sequence[str], header_row: int | None) -> tuple[int, list[list[str]], bool] | None:
    """The table's first line, its rows, and whether the first holds names."""
    lines = [line.expandtabs().replace("\xa0", " ").rstrip() for line in lines]
    first = layout.count_comments(lines)
    if header_row:
        starts = [header_row - 1]
    else:  # the names may be in the last comment, or below a title
        starts = [first, first - 1, *range(first + 1, first + layout.TITLE_LINES)] * (
            header_row is None
        )
    for start in starts:
        if not (0 <= start < len(lines) - 1 and lines[start]):
            continue
        rows = _cells([re.sub(r"^#(?= )", " ", lines[start]), *lines[start + 1 :]], True)
        if not rows or not all(rows[0][1:]):
            continue
        below = rows[1 : layout.SAMPLE_ROWS]
        if start > first:  # what is passed over must be no data
            is_header = layout.names_columns(rows[0], below) and not _holds_data(lines[first:start])
        elif start == first > 0 and any(lines[:first]):
            is_header = layout.names_columns(rows[0], below)
        else:
            is_header = not layout.is_data(rows[0], below, False)
        if header_row or is_header:
            return start, rows, True
    if header_row or not (rows := _cells(lines[first:], False)):
        return None
    is_data = header_row == 0 or layout.is_data(rows[0], rows[1 : layout.SAMPLE_ROWS], True)
    return (first, rows, False) if is_data else None


def _holds_data(title: Sequence[str]) -> bool:
    return any(2 * layout.kinds(words := line.split())[0] > len(words) for line in title)


def _cells(lines: Sequence[str], has_header: bool) -> list[list[str]] | None:
    """By the places that are blank in every line, or else by runs of several spaces."""
    used = [line for line in lines if line]
    counts = {len(words) for words in layout.split(used, " ")}
    if len(counts) == 1 and any('"' in line for line in used):
        return None
    columns = (_named if has_header else _apart)(_spans(used), used)
    if columns and _are_cells(rows := [[line[a:b].strip() for a, b in columns] for line in lines]):
        # Where the words already make a table, it takes wide gaps to show that they are not it.
        is_wide = all(right[0] - left[1] > 1 for left, right in itertools.pairwise(columns))
        if len(counts) > 1 or len(columns) in counts or is_wide:
            return [[cell.strip('"') for cell in row] if any(row) else [] for row in rows]
    return _by_wide_gaps(lines) if has_header or len(counts) > 1 else None


def _by_wide_gaps(lines: Sequence[str]) -> list[list[str]] | None:
    rows = [re.split(" {2,}", line.strip()) if line else [] for line in lines]
    if len({len(row) for row in rows if row}) != 1 or not _are_cells(rows):
        return None
    for name, *cells in zip(*filter(None, rows), strict=True):
        # Numbers that keep to the right stand one space from words that keep to the left.
        if " " in name and all(" " in cell and layout.is_number(cell.split()[0]) for cell in cells):
            return None
    return rows


def _spans(lines: Sequence[str]) -> list[_Span]:
    """The runs of places at which some line has a character."""
    taken = np.zeros(max(map(len, lines), default=0), bool)
    for line in lines:
        taken[: len(line)] |= np.frombuffer(line.encode("utf-32-le"), "<u4") != ord(" ")
    edges = np.flatnonzero(np.diff(taken, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _named(spans: list[_Span], lines: Sequence[str]) -> list[_Span] | None:
    """The columns below a header. If a word could belong to either side, their margins decide."""
    if len(lines) < 2:
        return None
    choices = [_joined(spans, lines, side) for side in (0, -1)]
    if choices[0] == choices[1]:
        return choices[0]
    flush = [columns for columns in choices if _is_flush(columns, lines[: layout.SAMPLE_ROWS])]
    return flush[0] if len(flush) == 1 else None


def _joined(spans: list[_Span], lines: Sequence[str], side: int) -> list[_Span]:
    """A run with no name, or with nothing below its name, is part of the one a space away."""
    spans = list(spans)

    @functools.cache
    def is_part(start: int, end: int) -> bool:
        if lines[0][start:end].strip():
            return not any(line[start:end].strip() for line in lines[1:])
        cells = [line[start:end].strip() for line in lines[1:]]
        is_key = len(set(cells)) == len(cells) and (len(cells) > 1 or cells[0].isdecimal())
        return not (is_key and all(cells) and start == spans[0][0])  # row names have no name

    def touching(j: int) -> list[int]:
        gaps = range(max(j - 1, 0), min(j + 1, len(spans) - 1))
        return [k for k in gaps if spans[k + 1][0] - spans[k][1] == 1]

    while parts := [near for j, s in enumerate(spans) if (near := touching(j)) and is_part(*s)]:
        k = min(parts, key=len)[side]
        spans[k : k + 2] = [(spans[k][0], spans[k + 1][1])]
    return spans


def _is_flush(spans: list[_Span], lines: Sequence[str]) -> bool:
    """Whether all cells keep to the left, or all to the right, or words left and numbers right."""
    styles = []
    for a, b in spans:
        cells = [line[a:b].ljust(b - a) for line in lines if line[a:b].strip()]
        if any("  " in cell.strip() for cell in cells):
            return False
        left, right = (all(cell[end] != " " for cell in cells) for end in (0, -1))
        styles.append((left, right, left if layout.kinds(cells[1:])[1] else right))
    return any(map(all, zip(*styles, strict=True)))


def _apart(spans: list[_Span], lines: Sequence[str]) -> list[_Span] | None:
    """Without names, nothing says whether words a space apart are one cell or two."""
    for left, right in itertools.pairwise(spans):
        if right[0] - left[1] == 1:
            cells = ({line[a:b] for line in lines} for a, b in (left, right))
            if any(layout.kinds(column)[1] for column in cells):
                return None
    return spans


def _are_cells(rows: Sequence[Sequence[str]]) -> bool:
    """Whether no cell looks like several, as one does where the columns are not lined up."""
    spaced = {cell for row in rows for cell in row if " " in cell}
    return max(map(len, rows)) > 1 and not any(
        "  " in cell or not layout.kinds(cell.split())[1] for cell in spaced
    )
