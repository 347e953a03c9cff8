"""`evaluate`: a model on new labelled rows."""

import dataclasses
from typing import Any

import numpy as np

from jaxsparse._families.choosing import require_one_outcome
from jaxsparse._inputs.alignment import in_row_order
from jaxsparse._inputs.cache import keep_compiled_programs
from jaxsparse._inputs.order import with_order
from jaxsparse._inputs.preparing import with_row_groups
from jaxsparse._inputs.spelling import spelled
from jaxsparse._resampling.evaluation.assess import assess
from jaxsparse._resampling.evaluation.forecasts import forecast, is_tested, single_model, strata_of
from jaxsparse._resampling.evaluation.horizons import times_for
from jaxsparse._resampling.evaluation.new_rows import read_outcomes
from jaxsparse._resampling.evaluation.result import Evaluation
from jaxsparse._runtime.driver import require_concrete


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    *,
    row_groups: Any = None,
    order: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    times: Any = None,
    thresholds: Any = None,
    level: float = 0.95,
    key: Any = 0,
    allow_unseen: bool = False,
) -> Evaluation:
    """A model's scores and calibration on new labelled rows, with intervals.

    The rows must have had no part in fitting or choosing the model. The intervals are for this very
    model, on more rows like these. A score that the rows cannot give, such as the AUC of one class,
    is NaN, and the summary says why. It cannot be called inside `jit` or `vmap`.

    Args:
        model: One model, from any fitting function, `calibrate` or `load`.
        X: (n, p) features, which are read as `predict` reads them.
        y: (n,) outcomes. Labels must be among the model's classes. A row with a gap is left out, if
            the model was fitted with `missing`.
        row_groups: (n,) labels of rows that depend on each other, such as a patient's. The
            intervals then resample whole groups.
        order: (n,) numbers or dates. The intervals then resample whole periods of time.
        sample_weight: (n,) weights. Whole numbers count as repeated rows, unless they only tell
            the classes apart.
        offset: As in the fit.
        times: For survival, when to score the predicted risks; by default, a few round times.
        thresholds: For two classes, probabilities above which to flag a row; by default, 0.5 and
            some around the prevalence.
        level: The confidence of the intervals.
        key: A JAX key or an integer seed, for the resampling.
        allow_unseen: As in `predict`.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(260, 20))
        >>> y = 2 * X[:, 3] + rng.logistic(size=260) > 0
        >>> scores = js.evaluate(js.fit_glm(X[:60], y[:60], 0.1), X[60:], y[60:])
        >>> estimate, low, high = scores.to_frame().loc["auc"]
        >>> bool(0.7 < low < estimate < high < 0.95)
        True
    """
    require_concrete("evaluate", model, X, y, key, sample_weight, offset)
    keep_compiled_programs()
    fit = single_model(model)
    require_one_outcome(family := fit._family, "evaluate")
    if thresholds is not None and not family.outcome.is_binary:
        raise ValueError(
            f"{spelled('thresholds')} is for a model of two classes, but this one is {family.name}"
        )
    y, sample_weight, row_groups, order = in_row_order(
        X, y=y, sample_weight=sample_weight, row_groups=row_groups, order=order
    ).values()
    rows: dict[str, Any] = {"offset": offset, "allow_unseen": allow_unseen}
    forecasts = forecast(fit, X, **rows)
    data = read_outcomes(fit, y, sample_weight, n := forecasts.eta.shape[1])
    data = with_order(with_row_groups(data, row_groups), order)
    if (times := times_for(times, data, family)) is not None:
        forecasts = forecast(fit, X, strata=strata_of(fit, data), times=times, **rows)
    result = assess(forecasts, data, family, key=key, level=level, thresholds=thresholds)

    given = n if sample_weight is None else np.count_nonzero(np.asarray(sample_weight))
    left_out = given - is_tested(forecasts, data).sum()
    notes = [f"Missing values leave out {left_out:,} of the {given:,} rows."] * bool(left_out)
    converged = np.asarray(model.converged).all()
    return dataclasses.replace(result, converged=np.array(converged), notes=(*notes, *result.notes))
