"""Outcomes that take more flags than `--target`: a positive class, and a time to an event."""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd

from jaxsparse._inputs.cells import as_text, looks, numbers, texts
from jaxsparse._inputs.checks import listing
from jaxsparse._inputs.survival import Survival
from jaxsparse.cli.readers.headings import Names, name_key
from jaxsparse.cli.readers.layout import parse_number

_IS_EVENT = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}


def class_named(name: str, y: Any, flag: str = "--positive") -> Any:
    """The value among y's that a flag means."""
    classes = {as_text(value): value for value in pd.Series(np.ravel(y)).dropna().unique().tolist()}
    number = parse_number(name, ".")
    found = Names(classes).match(name) or (None if number is None else as_text(number))
    if found not in classes:
        raise ValueError(f"{flag} is {name!r}, but the outcome holds {listing([*classes], 5)}")
    return classes[found]


def class_weights(options: argparse.Namespace, y: Any) -> np.ndarray | None:
    """Each row's, from `--class-weight`. A class that it does not name has 1."""
    if not (given := options.class_weight):
        return None
    if options.family not in ("binomial", "multinomial"):
        raise ValueError("--class-weight applies only to --family binomial and multinomial")
    labels = pd.Series(np.ravel(y))
    counts = labels.value_counts()
    if given == ["balanced"]:
        return labels.map(counts.mean() / counts).to_numpy(float, na_value=1)
    weights: dict[Any, float] = {}
    for pair in given:
        name, _, text = pair.rpartition("=")
        if not name or not 0 < (weight := parse_number(text, ".") or 0) < np.inf:
            raise ValueError(
                "--class-weight must be balanced, or classes with positive weights such as ill=3, "
                f"but it has {pair!r}"
            )
        if weights.setdefault(class_named(name, y, "--class-weight"), weight) != weight:
            raise ValueError(f"--class-weight gives {name!r} two weights; keep one")
    return labels.map(weights).to_numpy(float, na_value=1)


def classes_as_written(column: pd.Series, y: pd.Series) -> pd.Series:
    """Text, where reading classes as numbers would respell 01, or take 1.10 for 1.1."""
    written = texts(column)
    return y if written.equals(texts(y)) else written


def survival_columns(options: argparse.Namespace) -> dict[str, list[str]]:
    """The columns that Cox's model reads besides its time, by their flags."""
    single = {"--event": options.event, "--start": options.start}
    named = {flag: [name] for flag, name in single.items() if name is not None}
    named |= {"--strata": options.strata} if options.strata else {}
    if options.family == "cox" and options.event is None:
        raise ValueError("--family cox needs --event, the column that says which rows had one")
    if options.family != "cox" and (named or options.ties != "efron"):
        raise ValueError(f"{next(iter(named), '--ties')} applies only to --family cox")
    return named


def survival_of(time: Any, columns: dict[str, pd.Series], positive: str | None) -> Survival:
    """From the target and those columns. Faults are named by the file's rows."""
    event, start, strata = map(columns.get, ("--event", "--start", "--strata"))
    assert event is not None
    if event.name == getattr(time, "name", None):
        raise ValueError(f"--target is the time, so it cannot be {event.name!r}, the --event")
    time = _times(time if isinstance(time, pd.Series) else pd.Series(time, event.index, name="y"))
    if start is None and (time < 0).any():
        raise ValueError(
            f"{time.name!r} holds times, which cannot be negative, but row {time.idxmin()} "
            f"has {time.min():g}"
        )
    if start is not None and (early := time <= (start := _times(start))).any():
        row = early.idxmax()
        raise ValueError(
            f"a time must be later than its start, but row {row} has {time.name} {time[row]:g} "
            f"and {start.name} {start[row]:g}"
        )
    return Survival(
        time, _events(event, positive), start, None if strata is None else texts(strata)
    )


def strata_of(columns: pd.DataFrame) -> pd.Series:
    """A label for each combination, which is missing where any of its values is."""
    if columns.shape[1] == 1:
        return columns.iloc[:, 0]
    # With the columns' names in the labels, `predict` may give them in any order.
    cells = pd.DataFrame({name: texts(columns[name]) for name in sorted(columns, key=name_key)})
    keys = [name_key(name) for name in cells]
    labels = [" ".join(map("{}={!r}".format, keys, row)) for row in cells.to_numpy()]
    return pd.Series(labels, cells.index, object).where(cells.notna().all(axis=1))


def _times(column: pd.Series) -> pd.Series:
    return pd.Series(numbers(column), column.index, name=column.name)


def _events(column: pd.Series, positive: str | None) -> pd.Series:
    marks = texts(column)
    if positive is not None:
        is_event = marks == (mark := class_named(positive, marks))
        others = marks[~is_event].dropna().unique()
        if alike := [other for other in others if looks(other) == looks(mark)]:
            raise ValueError(
                f"--positive is {mark!r}, but {column.name!r} also holds {listing(alike, 5)}, "
                "which would be censored; spell the event in one way"
            )
        if len(others) > 1:
            warnings.warn(
                f"only {mark!r} is an event, so {listing(others, 5)} are all censored", stacklevel=2
            )
        return is_event.astype(float).where(marks.notna())
    events = marks.map(lambda mark: _IS_EVENT.get(mark.lower()), na_action="ignore").astype(float)
    if (events.isna() & marks.notna()).any():
        raise ValueError(
            f"--event is {column.name!r}, which holds {listing(marks.dropna().unique(), 5)}; "
            "name the one that marks an event with --positive"
        )
    return events
