"""Cut lines whose columns are lined up with spaces, where a cell may hold a space or nothing."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from jaxsparse.cli.readers import layout

_TITLE_LINES = 12
_Span = tuple[int, int]


def is_padded(lines: Sequence[str]) -> bool:
    """Whether many lines have more spaces than it takes to part their words."""
    lines = [line.rstrip() for line in lines[layout.count_comments(lines) :] if line.strip()]
    return 3 * sum("  " in f" {line}" for line in lines) >= len(lines) > 0


def names_lack(lines: Sequence[str], mark: str) -> bool:
    """Whether the lines are lined up below a header without this mark, so it separates nothing."""
    found = _find(lines, None) if is_padded(lines) else None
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
    lines = [line.expandtabs().rstrip() for line in lines]
    first = layout.count_comments(lines)
    if header_row:
        starts = [header_row - 1]
    else:  # the names may be in the last comment, or below a title
        starts = [first, first - 1, *range(first + 1, first + _TITLE_LINES)] * (header_row is None)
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
    spans = _spans(used)
    narrow = any(right[0] - left[1] == 1 for left, right in itertools.pairwise(spans))
    if len(counts) == 1 and (narrow or len(spans) in counts or any('"' in line for line in used)):
        return [*layout.split(lines, " ")] if len(spans) in counts else None
    columns = _joined(spans, used) if has_header else _apart(spans, used)
    if columns and _are_cells(rows := [[line[a:b].strip() for a, b in columns] for line in lines]):
        return [[cell.strip('"') for cell in row] if any(row) else [] for row in rows]
    rows = [re.split(" {2,}", line.strip()) if line else [] for line in lines]
    is_even = len({len(row) for row in rows if row}) == 1
    return rows if len(counts) > 1 and is_even and _are_cells(rows) else None


def _spans(lines: Sequence[str]) -> list[_Span]:
    """The runs of places at which some line has a character."""
    taken = np.zeros(max(map(len, lines), default=0), bool)
    for line in lines:
        taken[: len(line)] |= np.frombuffer(line.encode("utf-32-le"), "<u4") != ord(" ")
    edges = np.flatnonzero(np.diff(taken, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _joined(spans: list[_Span], lines: Sequence[str]) -> list[_Span] | None:
    """A run with no name, or with nothing below its name, is part of the one a space away."""
    spans, (header, *rows) = list(spans), lines

    def is_part(j: int) -> bool:
        name, *cells = (line[slice(*spans[j])].strip() for line in lines)
        row_names = j == 0 and len(set(cells)) == len(cells) and (cells[1:] or cells[0].isdecimal())
        return not any(cells) if name else not row_names

    def touching(j: int) -> list[int]:
        gaps = range(max(j - 1, 0), min(j + 1, len(spans) - 1))
        return [k for k in gaps if spans[k + 1][0] - spans[k][1] == 1]

    to_right = all(len(row) == len(header) for row in rows)
    to_left = not any(line.startswith(" ") for line in lines)
    while rows and (
        parts := [near for j in range(len(spans)) if (near := touching(j)) and is_part(j)]
    ):
        if len(near := min(parts, key=len)) > 1 and to_right == to_left:
            return None
        k = near[-1] if to_right else near[0]
        spans[k : k + 2] = [(spans[k][0], spans[k + 1][1])]
    return spans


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
