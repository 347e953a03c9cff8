"""From the user's rows to `Data`, by way of their family."""

from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from jaxsparse._families.choosing import accepted, as_family
from jaxsparse._families.family import Family
from jaxsparse._inputs.cells import as_pandas
from jaxsparse._inputs.checks import as_flag
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.order import with_order
from jaxsparse._inputs.preparing import prepare_data, with_row_groups
from jaxsparse._inputs.spelling import setting
from jaxsparse._inputs.survival import Survival, refuse_survival

# How a function may read X, besides as one dense matrix.
ANY_STORAGE = ("sparse", "sharded")


def plain_family(y: Any) -> str:
    """The family of an outcome that leaves no doubt."""
    import pandas as pd

    if isinstance(y, Survival) or getattr(getattr(y, "dtype", None), "names", None):
        return "cox"
    refuse_survival(y)
    if np.ndim(y := as_pandas(y)) != 1:
        return "multinomial" if np.shape(y)[1:] > (1,) else "binomial"  # which refuses the shape
    values = pd.Series(np.asarray(y) if isinstance(y, jax.Array) else y).dropna().infer_objects()
    if values.nunique() <= 2:
        return "binomial"
    if values.dtype.kind not in "iuf":
        return "multinomial"
    if (values % 1 != 0).any():
        return "gaussian"
    raise ValueError(
        f"y holds whole numbers from {values.min():g} to {values.max():g}, which could be counts, "
        f"classes or a quantity; say which, with {setting('family', 'poisson')}, "
        f"{setting('family', 'multinomial')} or {setting('family', 'gaussian')}"
    )


def read_rows(
    X: Any,
    y: Any,
    reads: Collection[str] = (),
    /,
    *,
    family: str | Family = "binomial",
    ties: str = "efron",
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    positive_class: Any = None,
    missing: str | None = None,
    **others: Any,
) -> tuple[Data, dict[str, Any]]:
    """The data; and the other arguments, with a checked `family` and `fit_intercept`."""
    likelihood = as_family(family, y).with_ties(ties)
    # A loss without an intercept is the same for centred columns.
    fit_intercept = as_flag("fit_intercept", fit_intercept) or not likelihood.has_intercept
    data = prepare_data(
        *(X, y, sample_weight, offset),
        kind=likelihood.outcome,
        positive_class=positive_class,
        fit_intercept=fit_intercept,
        missing=missing,
        reads=reads,
    )
    checked = {"family": likelihood.suited_to(data.outcome), "fit_intercept": fit_intercept}
    return accepted(data, likelihood, as_pandas(y)), others | checked


def read_on_host(
    X: Any, y: Any, reads: Collection[str], row_groups: Any, /, order: Any = None, **arguments: Any
) -> tuple[Data, dict[str, Any]]:
    """`read_rows` with any groups and times, for a procedure that hands the rows out itself."""
    X = np.asarray(X) if isinstance(X, jax.Array) else X
    data, others = read_rows(X, y, reads, **arguments)
    return with_order(with_row_groups(data, row_groups), order), others
