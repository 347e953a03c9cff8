"""The columns that `--order` and `--weights` name. Faults are named by the file's rows."""

import functools
import re

import numpy as np
import pandas as pd

from jaxsparse._inputs.cells import holds_numbers, numbers, texts

_ISO_DATE = r"\d{4}[-/]\d\d?(?:[-/]\d\d?(?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)?)?"
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d(?::?\d\d)?)"
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}\b")


def times_of(column: pd.Series) -> pd.Series:
    """Numbers or dates. Only with its year first does a date say which part is the month."""
    refuse = functools.partial(_refuse, "--order")
    refuse(column, column.isna(), "every row needs a time")
    if holds_numbers(column.dtype) or column.dtype.kind in "mM":
        return column
    written = texts(column)
    if (parsed := pd.to_numeric(written, errors="coerce")).notna().mean() > 0.5:
        refuse(written, parsed.isna(), "the other rows have numbers")
        return parsed
    refuse(
        written,
        written.str.match(_YEAR_LAST, na=False),
        "either the day or the month could come first, so write dates like 2024-03-31",
    )
    is_iso = written.str.fullmatch(rf"{_ISO_DATE}(?: ?Z| ?[-+]\d\d(?::?\d\d)?)?", na=False)
    dates = pd.to_datetime(written.where(is_iso), format="ISO8601", utc=True, errors="coerce")
    refuse(written, dates.isna(), "it takes numbers, or dates like 2024-03-31 or 2024-03-31 14:05")
    has_zone = written.str.contains(f"{_ZONE}$")
    refuse(written, ~has_zone & has_zone.any(), "other rows have a time zone, so it needs one too")
    return dates


def weights_of(column: pd.Series) -> np.ndarray:
    """Numbers, none of them negative."""
    weights = pd.Series(numbers(column), column.index, name=column.name)
    is_wrong = ~weights.between(0, np.inf, "left")
    _refuse("--weights", texts(weights), is_wrong, "a weight is a finite number, of at least 0")
    return weights.to_numpy()


def _refuse(flag: str, column: pd.Series, is_wrong: pd.Series, why: str) -> None:
    if is_wrong.any():
        cell = column[row := is_wrong.idxmax()]
        found = "is empty" if pd.isna(cell) else f"has {cell!r}"
        raise ValueError(f"{flag} is {column.name!r}, where row {row} {found}; {why}")
