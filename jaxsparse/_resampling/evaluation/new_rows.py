"""Read new outcomes in a model's terms. Unlike a fit's, they may lack a class, or any event."""

import dataclasses
from typing import Any

import numpy as np

from jaxsparse._families.choosing import accepted
from jaxsparse._inputs.alignment import in_class_order
from jaxsparse._inputs.cells import as_pandas, as_text
from jaxsparse._inputs.checks import as_numbers, listing, require, require_length
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.labels import plain_label
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.preparing import _weights
from jaxsparse._inputs.spelling import setting
from jaxsparse._inputs.survival import Survival
from jaxsparse._results.fit import SingleFit, linear_of


def read_outcomes(fit: SingleFit, y: Any, sample_weight: Any, n: int) -> Data:
    """Without X, and in float64. A gap leaves its row out, if the fit had a remedy for gaps."""
    kind, schema = fit._family.outcome, linear_of(fit).schema
    weight = _weights(as_pandas(sample_weight), n, np.dtype(float))
    y = kind.as_given(as_pandas(y), n, allows_gaps=True)
    if (gaps := kind.gaps(y, n)).any() and schema.missing is None:
        raise ValueError(
            f"y is missing in {gaps.sum():,} of {n:,} rows, first at position {np.argmax(gaps)}; "
            f"leave those rows out, as a model fitted with {setting('missing', 'drop')} does"
        )
    if not (weight := np.where(gaps, 0, weight)).any():
        raise ValueError("y is missing in every row with weight, so none can be scored")
    y = kind.with_placeholders(y, gaps) if gaps.any() else y
    if fit._labels is None:
        outcome = _encoded(kind, y, weight)
    else:
        numbers = _class_numbers(y, fit._labels.classes, weight > 0, kind.is_binary)
        members = () if kind.is_binary else (fit._labels.count,)
        outcome = kind.of(numbers, weight, None, *members, labels=fit._labels)
    data = Data(None, None, outcome, None, None, np.int32(0), schema)
    return accepted(data, fit._family, y, is_for_fitting=False)


def _encoded(kind: type[Outcome], y: Any, weight: np.ndarray) -> Outcome:
    """With a fit's checks. One more row, which has an event, passes the check that asks for one."""
    n, first = len(weight), np.argmax(weight > 0)
    if isinstance(y, Survival):
        y = y[np.append(np.arange(n), first)]
        y = dataclasses.replace(y, event=np.append(y.event[:n], 1))
    else:
        require_length("y", y := as_numbers("y", y), n, "row")
        y = np.append(y, 1)
    return kind.encode(y, np.append(weight, 1), None, None, False).take(np.arange(n))


def _class_numbers(y: Any, classes: tuple, counted: np.ndarray, is_binary: bool) -> np.ndarray:
    """Each row's place among the classes; or its share of the second, if they are 0 and 1."""
    import pandas as pd

    if not is_binary and np.ndim(y) == 2 and np.shape(y) == (len(counted), len(classes)):
        marks = as_numbers("y", in_class_order("y", y, classes))
        is_whole = np.isin(marks, (0, 1)).all(axis=1) & (marks.sum(axis=1) == 1)
        require("y", marks.sum(axis=1), lambda _: is_whole | ~counted, "one 1 a row, and else 0")
        return marks.argmax(axis=1).astype(float)
    require_length("y", values := np.asarray(y, object), len(counted), "row")
    codes, distinct = pd.factorize(values)
    # As from a file, where 1 and "1" are the same.
    places = {as_text(label): i for i, label in enumerate(classes)}
    places |= {label: i for i, label in enumerate(classes)}
    labels = list(map(plain_label, distinct))
    numbers = np.array([places.get(own, places.get(as_text(own), np.nan)) for own in labels], float)
    if is_binary and {*classes} == {0, 1}:
        for i, own in enumerate(labels):
            if isinstance(own, float) and 0 < own < 1:
                numbers[i] = own if classes[1] else 1 - own
    if len(unknown := np.unique(codes[np.isnan(numbers[codes]) & counted])):
        raise ValueError(
            f"y has labels that the model never saw: {listing([labels[i] for i in unknown], 5)}. "
            f"Its classes are {listing(classes)}"
        )
    return np.nan_to_num(numbers[codes])
