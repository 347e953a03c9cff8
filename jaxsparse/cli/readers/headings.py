"""Match the column names that people type with those in a file."""

import difflib
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence

from jaxsparse._inputs.cells import as_text
from jaxsparse._inputs.checks import listing


class Names:
    """A table's column names, which match in spite of case, spaces and underscores."""

    def __init__(self, columns: Iterable[str]) -> None:
        self._columns = list(columns)
        self._alike: dict[str, list[str]] = {}
        for column in self._columns:
            self._alike.setdefault(name_key(column), []).append(column)

    def match(self, name: str) -> str | None:
        """The column that `name` means, if there is one."""
        alike = self._alike.get(name_key(name), [])
        if exact := [column for column in alike if as_text(column) == as_text(name)]:
            return exact[0]
        if len(alike) > 1:
            raise ValueError(f"{name!r} could mean any of the columns {listing(alike)}")
        return alike[0] if alike else None

    def find(self, name: str, flag: str, advice: str = "") -> str:
        """The column that a flag names."""
        if (column := self.match(name)) is None:
            close = difflib.get_close_matches(name, self._columns, 1)
            raise ValueError(
                f"{flag} is {name!r}, but there is no such column"
                f"{f' (is it {close[0]!r}?)' if close else ''}. The columns are "
                f"{listing(self._columns)}; if those are not the names, pass --header-row "
                f"or --sep{advice}"
            )
        return column

    def find_all(self, names: Iterable[str], flag: str) -> list[str]:
        """The columns of a flag that takes several, with commas or without."""
        parts = ([name] if self.match(name) else name.split(",") for name in names)
        return list(dict.fromkeys(self.find(name, flag) for listed in parts for name in listed))


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with repeats numbered so that each can be referred to."""
    taken, seen, result = set(names), Counter[str](), []
    for name in names:
        unique = name
        while seen[name] and unique in taken:
            seen[name] += 1
            unique = f"{name} ({seen[name]})"
        seen[name] = max(seen[name], 1)
        taken.add(unique)
        result.append(unique)
    if repeated := [name for name, count in seen.items() if count > 1]:
        warnings.warn(f"repeated column names get a number: {listing(repeated, 5)}", stacklevel=2)
    return result


def name_key(name: str) -> str:
    """What two spellings of a name have in common."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
