"""How a model's training file was read, which settles what a file of new rows leaves in doubt.

A few rows show little of their layout. But they may come from elsewhere, so what they show holds.
"""

import re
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
            # A comment may repeat the names.
            is_plain = not layout.is_comment(layout.first_cell(rows[usual - 1]))
            header_row = usual if is_plain or transpose else None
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
        if usual is None or self.saved.header_row:  # then V1 need not have been its first column
            doubt = f"a row must have just the model's {n_used} columns; it has {width}"
        elif width != usual:
            doubt = (
                f"a row must have all the {usual} columns of the training file, or only the "
                f"model's {n_used}; it has {width}"
            )
        elif self._may_be_shifted(present, frame):
            doubt = "the separator that ends each row may or may not stand for an empty last cell"
        else:
            return present
        raise ValueError(
            f"without names, {doubt}. Add a header that says which columns these are, such as "
            f"{','.join(self.columns[:3])}"
        )

    def _may_be_shifted(self, present: list[str], frame: pd.DataFrame) -> bool:
        """Whether rows of full length could also be the model's columns and a spare separator."""
        spare = [name for name in present if name not in self.columns]
        return len(spare) == 1 and spare[0] in frame and present[-1] not in frame
