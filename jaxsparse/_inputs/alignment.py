"""Match pandas' labels with the rows of X, with its features, or with the classes.

What has no labels goes by position, and pandas' default ones, which count from 0, are no labels.
Where both ways are plausible and differ, the user must say which is meant.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsparse._inputs.cells import as_text, is_frame, looks
from jaxsparse._inputs.checks import listing
from jaxsparse._inputs.survival import Survival

# The arguments that have a value for each row of X. Those of the second kind have a column for it.
PER_ROW = ("y", "Y", "sample_weight", "offset", "row_groups", "order", "strata", "folds", "splits")
_ROWS_LAST = ("folds", "splits")


def in_row_order(X: Any, **per_row: Any) -> dict[str, Any]:
    """These arguments, with the rows of each in the order of those of X."""
    first = ("X", X.index) if hasattr(X, "iloc") else None

    def matched(name: str, values: Any) -> Any:
        nonlocal first
        if isinstance(values, Survival):
            return Survival(**{field: matched(field, own) for field, own in vars(values).items()})
        if name in _ROWS_LAST and isinstance(values, list | tuple):
            has_labels = any(hasattr(part, "iloc") for part in values)
            return [matched(name, part) for part in values] if has_labels else values
        if not hasattr(values, "iloc"):
            return values
        axis = int(name in _ROWS_LAST and is_frame(values))
        first = first or (name, values.axes[axis])
        if (order := _row_order(*first, name, values.axes[axis])) is None:
            return values
        if first[0] != "X":
            raise ValueError(
                f"{name} has the row labels of {first[0]} in another order, and X has none to say "
                f"which order is right; put both in that of X, or pass X as a frame"
            )
        return values.take(order, axis=axis).set_axis(X.index, axis=axis)

    return {name: matched(name, values) for name, values in per_row.items()}


def _row_order(first: str, ours: Any, name: str, theirs: Any) -> list[int] | None:
    """Where `theirs` has each of `ours`, or None for positions. Other lengths are refused later."""
    if len(ours) != len(theirs) or ours.equals(theirs):
        return None
    if ours.nlevels > 1 and None not in ours.names and set(ours.names) == set(theirs.names):
        theirs = theirs.reorder_levels(ours.names)
    wanted, given = _texts(ours), _texts(theirs)
    by_position = f"if the positions are right, pass {name}.to_numpy()"
    for labels, own, default, other in ((wanted, first, given, name), (given, name, wanted, first)):
        if not _is_default(default):
            continue
        if not _is_shuffled(labels):
            return None
        repeat = len(set(labels)) < len(labels)
        by_label = (
            f"pass {name}.loc[{first}.index]"
            if {*wanted} == {*given}
            else "give both the same ones"
        )
        raise ValueError(
            f"the row labels of {own} {'repeat, as after concat,' if repeat else 'are shuffled'} "
            f"and those of {other} count from 0, so either labels or positions could be meant. "
            f"To match by label, {by_label}; {by_position}"
        )
    given = _respelled(given, wanted)
    if given == wanted or set(given).isdisjoint(wanted):
        return None
    if faults := _faults(given, wanted, first):
        raise ValueError(
            f"{name} is labelled by the rows of {first}, but it {faults}. Give both the same "
            f"labels, each once; or {by_position}"
        )
    return _places(given, wanted)


def in_named_order(
    name: str, values: Any, kind: str, owner: str, *choices: Sequence[Any], axis: int = 0
) -> Any:
    """A series or a frame, with that axis in the order of whichever names its labels are.

    `kind` is what they name, such as "the columns", and `owner` what has those.
    """
    if not hasattr(values, "iloc") or values.ndim <= axis:
        return values
    given, kind = _texts(values.axes[axis]), f"{kind} of {owner}"
    texts = [[as_text(own) for own in names] for names in choices]
    names = max(texts, key=lambda names: len({*_respelled(given, names)} & {*names}))
    given = _respelled(given, names) if set(given).isdisjoint(names) else given
    if given == names or (_is_default(given) and sorted(given) != sorted(names)):
        return values
    by_position = f"to match by position, pass {name}.to_numpy()"
    if not names:
        raise ValueError(
            f"{name} has labels, such as {given[0]!r}, but {kind} have no names to match them "
            f"with. Pass X as a frame, which a pipeline does after set_output(transform='pandas'); "
            f"or {by_position}"
        )
    if _is_default(given):
        raise ValueError(
            f"{kind} are numbered out of order, and the labels of {name} count from 0, so either "
            f"labels or positions could be meant. Put them in the same order; or {by_position}"
        )
    if faults := _faults(given, names, owner):
        raise ValueError(
            f"{name} is labelled and so is matched with {kind}, but it {faults}. Mend its "
            f"labels; or {by_position}"
        )
    return values.take(_places(given, names), axis=axis)


def in_class_order(name: str, values: Any, classes: Sequence[Any], axis: int = 1) -> Any:
    """A frame that has a column for each class, or a row, in the order of those."""
    return in_named_order(name, values, "the classes", "y", classes, axis=axis)


def _texts(index: Any) -> list[str]:
    """So that 7 matches "7", as when two files were read in different ways."""
    if index.dtype.kind in "iu":
        return list(map(str, index.tolist()))
    return list(map(as_text, index.to_flat_index()))


def _is_default(labels: list[str]) -> bool:
    return labels == list(map(str, range(len(labels))))


def _is_shuffled(labels: list[str]) -> bool:
    """Whether these are row numbers out of order. Identifiers run higher."""
    if not all(map(str.isdecimal, labels)):
        return False
    numbers = np.array(labels, float)
    return bool(np.mean(numbers < len(numbers)) >= 0.5 and np.any(np.diff(numbers) < 0))


def _respelled(given: list[str], wanted: list[str]) -> list[str]:
    """With each label that has no exact partner, but looks like just one that is left, as that."""
    known, spare = set(wanted), set(wanted) - set(given)
    if not spare:
        return given
    counts, partners = Counter(map(_gist, spare)), {_gist(own): own for own in spare}
    return [
        label if label in known or counts[_gist(label)] != 1 else partners[_gist(label)]
        for label in given
    ]


def _gist(label: str) -> tuple[str, ...]:
    """Its words and numbers, which survive a spreadsheet, R's `make.names` or parsing as a date."""
    plain = looks(re.sub(r"^X(?=\d)|[ T]00:00:00$", "", label).replace(".", "-"))
    return tuple(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+|[+]", plain)) or (label,)


def _faults(given: list[str], wanted: list[str], owner: str) -> str:
    ours, theirs = Counter(wanted), Counter(given)
    faults = {
        f"has labels that {owner} lacks": [own for own in theirs if own not in ours],
        "has no value for": [own for own in ours if own not in theirs],
        "cannot match the repeated": [own for own in ours if max(ours[own], theirs[own]) > 1],
    }
    return "; and ".join(
        f"{fault}: {listing(which, 5)}" for fault, which in faults.items() if which
    )


def _places(given: list[str], wanted: list[str]) -> list[int]:
    place = {label: i for i, label in enumerate(given)}
    return [place[label] for label in wanted]
