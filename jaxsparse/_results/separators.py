"""Name the columns behind a status of `SEPARATED`, for its warning."""

from typing import Any

import numpy as np

from jaxsparse._inputs.checks import listing
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._numerics.status import Status


def name_separators(result: Any, data: Data, unpenalised: Any) -> list[str]:
    """A sentence on the columns that do it alone; or if none does, on those that do it together."""
    if is_traced(data, unpenalised) or data.outcome.separation is None:
        return []
    kept = np.flatnonzero([] if unpenalised is None else unpenalised)
    suspects = [features for features in (kept, _selected_where_separated(result)) if len(features)]
    names = data.schema.feature_names

    def listed(features: Any) -> str:
        return listing([names[j] if names else f"x{j}" for j in features], 8)

    for features in suspects:
        columns = data.host_columns(features).T
        if alone := [
            j
            for j, x in zip(features, columns, strict=True)
            if np.ptp(x) and data.outcome.is_separated_by(x)
        ]:
            subject = "Column" if len(alone) == 1 else "Each of the columns"
            return [f"{subject} {listed(alone)} {data.outcome.separation}."]
    return [
        f"No column does so alone on all the rows; look among {listed(features)}."
        for features in suspects[:1]
    ]


def _selected_where_separated(result: Any) -> np.ndarray:
    """The features of the smallest model that separates, if the result holds it."""
    fit = getattr(result, "path", getattr(result, "fit", result))
    if not hasattr(fit, "coef") or not (own := np.asarray(fit.status) == Status.SEPARATED).any():
        return np.zeros(0, int)
    coef = np.asarray(fit.coef)[own]
    supports = (coef != 0).reshape(len(coef), -1, coef.shape[-1]).any(axis=1)
    return np.flatnonzero(supports[np.argmin(supports.sum(axis=1))])
