"""The covariates in `keep`: what to call them, and which a model can leave unpenalised."""

import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.data import Data
from jaxsparse._resampling.analysis.wording import listed
from jaxsparse._resampling.discoveries.groups import columns_of
from jaxsparse._results.report import feature_labels

# Rows of each class, or events, at each value of an indicator. With fewer, a fold may have none.
FEWEST_AT_A_VALUE = 3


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


def in_brief(names: list[str]) -> str:
    """A phrase that many sentences can bear to repeat."""
    phrase = listed(names)
    return phrase if len(phrase) <= 40 else f"the covariate{'s' * (len(names) > 1)}"
