"""Rows are matched by position. Say so where pandas' labels would match them otherwise."""

from typing import Any

from jaxsparse._inputs.spelling import warn_caller


def warn_if_misaligned(X: Any, **per_row: Any) -> None:
    """Warn of each argument whose index is at odds with the first index, as a rule X's."""
    given = {"X": X} | per_row
    labelled = [(name, values.index) for name, values in given.items() if hasattr(values, "iloc")]
    for name, theirs in labelled[1:]:
        first, ours = labelled[0]
        if len(ours) != len(theirs) or ours.equals(theirs):
            continue
        by_position = f"if the positions are right, pass {name}.to_numpy()"
        if _disagree(_as_text(ours), _as_text(theirs)):
            warn_caller(
                f"{name} has the row labels of {first} in another order, but rows are matched by "
                f"position. To match them by label, pass {name}.loc[{first}.index]; {by_position}"
            )
        elif (shuffled := _is_shuffled(ours, theirs)) or _is_shuffled(theirs, ours):
            moved, other = (first, name) if shuffled else (name, first)
            warn_caller(
                f"the row labels of {moved} are shuffled and those of {other} count from 0, but "
                f"rows are matched by position. Put both in the same order; {by_position}"
            )


def _as_text(index: Any) -> Any:
    """So that 7 matches "7", as when two files were read in different ways."""
    return index.to_flat_index().map(str).str.removesuffix(".0")


def _disagree(ours: Any, theirs: Any) -> bool:
    if ours.equals(theirs):
        return False
    shared = theirs.isin(ours)
    if shared.all() and ours.isin(theirs).all():
        return True
    # Default labels that only overlap with the others are those of a reset index.
    default = list(map(str, range(len(ours))))
    return default not in (list(ours), list(theirs)) and list(ours[shared]) != list(theirs[shared])


def _is_shuffled(index: Any, other: Any) -> bool:
    """Whether it holds row numbers out of order, beside default labels. Identifiers run higher."""
    if index.dtype.kind not in "iu" or index.hasnans or list(other) != list(range(len(other))):
        return False
    return 2 * index.isin(other).sum() >= len(index) and not index.is_monotonic_increasing
