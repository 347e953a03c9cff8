"""Tell a data frame's number columns from its text columns, and refuse what is neither.

pandas is imported only where a frame has been seen, so `import jaxsparse` does not load it.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsparse._inputs.checks import listing
from jaxsparse._inputs.spelling import spelled, warn_caller

MOST_LEVELS = 1000
# With fewer rows, any column may hold a different value in each by chance.
FEWEST_TO_IDENTIFY = 10

_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T].*)?|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}|\d+:\d\d(:\d\d)?"
)
# Such as "12.5 kg", "$3", "(4.2)", "<0.1" and "1.234,5"; but not "20-29" or "rs123".
_DRESSED_NUMBER = re.compile(r"[-+(<>~$€£¥ ]*[.,]?\d[\d., ']*[^\d]{0,8}")
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0")
_TYPOGRAPHY = str.maketrans("\u2010\u2013\u2014\u2212\u2018\u2019", "----''")
_INCIDENTAL = re.compile(r"[\u0300-\u036f]|(?<=[^\W\d])[-_ ](?=\w)|\.+$")
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?id|index|unnamed: \d+"
    r"|(rows?|record|sample|patient|subject|case)[._ ]?(id|names?|n[or]|number)?)"
    r"|.*[a-z]I[dD]"
)
_DROP = "drop the column"


def as_pandas(values: Any) -> Any:
    """A polars frame or series as its pandas twin; anything else as it is."""
    if not type(values).__module__.startswith("polars"):
        return values
    values = values.collect() if hasattr(values, "collect") else values
    import polars

    # Unlike an Enum's, a Categorical's levels come in an order that nobody chose.
    unordered = {polars.Categorical: polars.String}
    if isinstance(values, polars.DataFrame):
        return values.cast(unordered).to_pandas()  # type: ignore[arg-type]
    return (values.cast(str) if values.dtype == polars.Categorical else values).to_pandas()


def is_frame(values: Any) -> bool:
    """Whether this is a pandas frame."""
    return hasattr(values, "iloc") and values.ndim == 2


def holds_numbers(dtype: Any) -> bool:
    """Whether a column is numeric by its type."""
    return dtype.kind in "biuf"


def is_plain(frame: Any) -> bool:
    """Whether pandas can turn the whole frame into one array of numbers."""
    return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(frame.dtypes))


def as_written(value: Any) -> str:
    """Text without incidental spaces. A number has no spelling, so 250.0 is "250"."""
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    return text if isinstance(value, str) else _without_decimals(text)


def as_text(value: Any) -> str:
    """One spelling for what people would call the same word."""
    return _without_decimals(as_written(value))


def _without_decimals(text: str) -> str:
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def _spellings(distinct: Any) -> list[str]:
    """`as_text` of each, but codes such as "250.0" and "250" stay apart where both occur."""
    written = list(map(as_written, distinct))
    counts = Counter(map(_without_decimals, set(written)))
    return [own if counts[plain := _without_decimals(own)] > 1 else plain for own in written]


def mostly_numbers(number_counts: Any, word_counts: Any) -> bool:
    """By cells or by distinct values, from how often each distinct number and word occurs."""
    return sum(number_counts) >= sum(word_counts) or len(number_counts) >= len(word_counts)


def texts(column: Any) -> Any:
    """Each cell as text, or missing."""
    _require_single_values(column)
    codes, distinct = column.factorize()
    spelled = np.array([*(text or None for text in _spellings(distinct)), None], object)
    return type(column)(spelled[codes], column.index, object, column.name)


def numbers(column: Any) -> np.ndarray:
    """Each cell as a number, or NaN where it is missing. A word is an error that names its cell."""
    if holds_numbers(column.dtype):
        return column.to_numpy(float, na_value=np.nan)
    parsed, words = _parse(column)
    if len(words):
        raise ValueError(_stray_word(words))
    return parsed


def levels_of(column: Any) -> tuple[str, ...] | None:
    """The distinct values of a text column, in order; None for a column of numbers."""
    if holds_numbers(column.dtype):
        return None
    if hasattr(column.dtype, "categories"):
        used = column.cat.remove_unused_categories().cat.categories
        return tuple(filter(None, dict.fromkeys(_spellings(used))))
    if column.dtype.kind in "mM" or column.dtype.name.startswith("period"):
        raise ValueError(_dates(column.name, str(column.iloc[0])))
    parsed, words = _parse(column)
    if not len(words):
        return None
    known, counts = parsed[~np.isnan(parsed)], Counter(words)
    if mostly_numbers(Counter(known).values(), counts.values()):
        raise ValueError(_numbers_or_categories(words))
    if 2 * sum(bool(_DATE.fullmatch(word)) for word in counts) > len(counts):
        raise ValueError(_dates(column.name, words.iloc[0]))
    if 2 * sum(bool(_DRESSED_NUMBER.fullmatch(word)) for word in counts) > max(len(counts), 5):
        raise ValueError(_numbers_or_categories(words))
    if len(known):
        mixed = f"column {column.name!r} has numbers among its words, such as {known[0]:g}"
        warn_caller(f"{mixed}; they count as categories")
    return tuple(sorted(set(texts(column).dropna())))


def is_identifier(name: str) -> bool:
    """Whether a column is named as record numbers are."""
    return bool(_IDENTIFIER.fullmatch(name))


def could_identify(n_distinct: int, n: int) -> bool:
    """Whether so many values could name the rows, or subjects that have a few rows each."""
    return n_distinct >= max(FEWEST_TO_IDENTIFY, n / 5)


def check_levels(column: Any, levels: tuple[str, ...]) -> None:
    """Refuse a text column that would become too many indicators, and warn of a doubtful one."""
    name = column.name
    if len(levels) > MOST_LEVELS:
        raise ValueError(
            f"column {name!r} has {len(levels):,} different texts, and the most is "
            f"{MOST_LEVELS:,}; if it identifies rows, {spelled(_DROP)}"
        )
    is_each_rows = is_identifier(str(name)) or len(levels) >= 0.9 * len(column)
    is_declared = hasattr(column.dtype, "categories")
    if is_each_rows and could_identify(len(levels), len(column)) and not is_declared:
        raise ValueError(
            f"column {name!r} looks like a row identifier, with {len(levels):,} different texts in "
            f"{len(column):,} rows; {spelled(_DROP)}. If it holds categories, say so with "
            + spelled("astype('category')")
        )
    spellings = Counter(map(looks, levels))
    if alike := [level for level in levels if spellings[looks(level)] > 1]:
        listed = listing(alike, 4)
        warn_caller(f"column {name!r} has {listed}, which count as different")


def looks(level: str) -> str:
    """What is left of a word without its case, width, accents, hyphens and invisible marks."""
    letters = unicodedata.normalize("NFKD", level).casefold().translate(_TYPOGRAPHY)
    visible = "".join(c for c in letters if unicodedata.category(c) not in ("Cc", "Cf"))
    return _INCIDENTAL.sub("", visible.strip())


def match_levels(column: Any, levels: Sequence[str], allow_unseen: bool = False) -> np.ndarray:
    """Each cell's place among a fit's levels: NaN for a gap, and -1 for one that it never saw.

    Another spelling counts, if only one level fits it.
    """
    _require_single_values(column)
    codes, distinct = column.factorize()
    alike: dict[str, list[int]] = {}
    for place, level in enumerate(levels):
        alike.setdefault(looks(as_text(level)), []).append(place)
    places = np.full(len(distinct) + 1, np.nan)
    for code, value in enumerate(distinct):
        if not (word := as_written(value)):
            continue
        fitting = alike.get(looks(as_text(value)), [])
        # As a number, 250 could be the code "250.0" too.
        spell = str if isinstance(value, str) else as_text
        fitting = [place for place in fitting if spell(levels[place]) == word] or fitting
        if len(fitting) > 1:
            raise ValueError(
                f"column {column.name!r} has {value!r} in row {column.index[codes == code][0]}, "
                f"which could be any of {listing([levels[j] for j in fitting])}; spell it as in "
                "the fit"
            )
        places[code] = fitting[0] if fitting else -1
    if not allow_unseen and len(unseen := np.flatnonzero(places == -1)):
        raise ValueError(
            f"column {column.name!r} has values that the fit never saw, first in row "
            f"{column.index[codes == unseen[0]][0]}: "
            f"{listing([as_written(distinct[code]) for code in unseen], 5)}. Its levels are "
            f"{listing(levels, 5)}; mend them, or pass {spelled('allow_unseen=True')} to score "
            f"them as {repr(levels[0]) if len(levels) == 2 else 'none of those'}"
        )
    return places[codes]


def _parse(column: Any) -> tuple[np.ndarray, Any]:
    """The cells as numbers, with NaN for the others; and the cells that hold words."""
    import pandas as pd

    column = column.astype(object)
    _require_single_values(column)
    parsed = pd.to_numeric(column, errors="coerce").to_numpy(float, True, np.nan)
    known = ~np.isnan(parsed)
    parsed[known] = column[known].astype(float)  # before 3.1, pandas reads only 17 digits
    words = texts(column[~known]).dropna()
    return parsed, words[words.str.lower() != "nan"]


def _require_single_values(column: Any) -> None:
    for cell in column if column.dtype.kind == "O" else ():
        if isinstance(cell, list | tuple | dict | set | np.ndarray):
            raise ValueError(f"column {column.name!r} holds a list in a cell; {spelled(_DROP)}")


def _dates(name: str, example: str) -> str:
    return (
        f"column {name!r} holds dates or times, such as {example!r}; turn them into numbers, "
        f"or {spelled(_DROP)}"
    )


def _numbers_or_categories(words: Any) -> str:
    remedy = spelled("astype('category')")
    return f"{_stray_word(words)}; if it holds categories, say so with {remedy}"


def _stray_word(words: Any) -> str:
    others = f" (and in {len(words) - 1:,} more)" if len(words) > 1 else ""
    return (
        f"column {words.name!r} should hold numbers, but has {words.iloc[0][:40]!r} "
        f"in row {words.index[0]}{others}"
    )
