"""The covariates in `keep`: what to call them, and which a model can leave unpenalised."""

from typing import Any

import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import spelled
from jaxsparse._resampling.analysis.wording import listed
from jaxsparse._resampling.discoveries.groups import columns_of
from jaxsparse._results.report import feature_labels

# Rows of each class, or events, at each value of an indicator. With fewer, a fold may have none.
FEWEST_AT_A_VALUE = 3


def read_covariates(data: Data, keep: Any) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the features in `keep`, and of the rows that have a gap in any.

    Those rows must go: beside a filled gap, whatever follows the covariate seems to add to it.
    """
    kept = np.isin(np.arange(data.X.shape[1]), data.features_named("keep", keep))
    if kept.all():
        raise ValueError(f"{spelled('keep')} holds every feature, so none is left to test")
    has_gap = np.zeros(len(data.y), bool) if data.gaps is None else data.gaps[:, kept].any(axis=1)
    if has_gap[data.weight > 0].all():
        raise ValueError(f"every row has a gap in one of the columns of {spelled('keep')}")
    return kept, has_gap


def unpenalised(data: Data, family: Family, kept: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of the mask `kept`, those that cannot separate the outcomes of these rows, or of a fold.

    The others, such as a rare level with no event, have no finite estimate without a penalty.
    """
    if not family.may_separate:
        return kept
    outcome = data.with_outcome(weight=data.weight * rows).outcome
    counted, columns, firm = outcome.weight > 0, columns_of(data), kept.copy()
    for j in np.flatnonzero(kept):
        values, place = np.unique(x := data.X[counted, j], return_inverse=True)
        if len(values) == 2:
            counts = [np.bincount(place, kind[counted]) for kind in outcome.essential_rows()]
            firm[j] = np.min(counts) >= FEWEST_AT_A_VALUE
        elif len(values) > 2:
            firm[j] = not outcome.is_separated_by(x)
    for column in np.unique(columns[kept & ~firm]):
        # A text column's commonest level is the reference, or the rest would separate together.
        levels = np.flatnonzero(columns == column)
        block = data.X[np.ix_(counted, levels)]
        firm[levels[np.argmax(np.sum(block > block.min(axis=0), axis=0))]] = False
    return firm


def covariate_names(data: Data, kept: np.ndarray) -> list[str]:
    """By the user's columns, so that a text column has one name."""
    return feature_labels(np.unique(columns_of(data)[kept]), data.schema.columns)


def in_brief(data: Data, kept: np.ndarray) -> str:
    """What the features must add to, in a phrase that many sentences can bear to repeat."""
    names = covariate_names(data, kept)
    if len(listed(names)) > 40:
        names = [f"the covariate{'s' * (len(names) > 1)}"]
    return listed([*names, *["the offset"] * data.outcome.has_offset])
