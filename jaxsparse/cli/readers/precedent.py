"""How a model's training file was read, which settles what a file of new rows leaves in doubt.

A few rows show little of their layout. But they may come from elsewhere, so what they show holds.
"""

import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from jaxsparse._inputs.cells import as_text
from jaxsparse._inputs.schema import FileLayout
from jaxsparse.cli.readers import layout


class Precedent(NamedTuple):
    """By default there is none, and a file speaks for itself."""

    saved: FileLayout = FileLayout()
    columns: Sequence[str] = ()  # the model's

    @property
    def transposed(self) -> bool:
        return self.saved.transposed

    @property
    def is_numbered(self) -> bool:
        """Whether the model's columns go by their places, as those of a file with no header do."""
        numbered = all(re.fullmatch(r"V\d+", name) for name in self.columns)
        return bool(self.columns) and numbered and not self.transposed

    def find_separator(self, lines: Sequence[str]) -> str:
        """As in `layout`."""
        width = self.saved.width or 0
        widths = range(2, 2**31) if self.transposed else range(len(self.columns), width + 1)
        return layout.find_separator(lines, self.saved.separator, widths)

    def find_decimal(self, rows: Sequence[Sequence[Any]], separator: str | None) -> str | None:
        """As in `layout`. Another separator means another writer, with a mark of its own."""
        usual = self.saved.decimal if separator == self.saved.separator else None
        return layout.find_decimal(rows, separator, usual)

    def find_table(
        self, rows: Sequence[Sequence[Any]], header_row: int | None, transpose: bool
    ) -> tuple[int, bool]:
        """As in `layout`."""
        usual = self.saved.header_row
        if header_row is None and usual and self._starts_with_names(rows[usual - 1 :], transpose):
            header_row = usual
        return layout.find_table(rows, header_row, self.is_numbered or usual == 0)

    def _starts_with_names(self, rows: Sequence[Sequence[Any]], transpose: bool) -> bool:
        known = set(self.columns)
        words = [[text for cell in row if (text := as_text(cell))] for row in rows[:3]]
        if not words or not words[0]:
            return False
        if transpose:  # the samples are new, but the features below them are not
            first, *below = [not known.isdisjoint(row[:1]) for row in words]
            return not first and any(below)
        return 2 * len(known.intersection(words[0])) > min(len(known), len(words[0]))

    def numbered_columns(self, frame: pd.DataFrame) -> list[str]:
        """All the file's columns, empty ones too, if neither it nor the model has real names."""
        found = frame.attrs.get("layout")
        if not self.is_numbered or not found or found.header_row or found.transposed:
            return []
        return [f"V{j + 1}" for j in range(found.width)]

    def meaning_of(self, present: list[str], frame: pd.DataFrame) -> list[str]:
        """Which of the training file's columns these are, to judge by their number."""
        width, usual, n_used = len(present), self.saved.width, len(self.columns)
        if width == n_used:  # the outcome and the dropped columns are gone
            return list(self.columns)
        rule = (
            f"without names, a row must have all the {f'{usual} ' if usual else ''}columns of the "
            f"training file, or only the model's {n_used}; it has {width}"
        )
        last = max(int(name[1:]) for name in self.columns)
        if width < last and not set(present) <= set(self.columns):
            raise ValueError(rule)
        doubt = None
        if self.saved.header_row:  # whose V1 need not have been its first column
            doubt = "these columns have no names, though the training file's had"
        elif usual not in (None, width):
            doubt = rule.replace("must", "should")
        elif width == last == n_used + 1 and present[-1] not in frame:
            doubt = "each row ends in a separator, which counts as an empty last cell"
        if doubt:
            warnings.warn(
                f"{doubt}. They are read as V1 to V{width}; if they are other columns, name them "
                "in a header",
                stacklevel=2,
            )
        return present
