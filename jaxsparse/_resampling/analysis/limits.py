"""Which questions the rows are too few for."""

import dataclasses

import jax
import numpy as np

from jaxsparse._inputs.data import Data
from jaxsparse._models.folds import count_units, essential_rows
from jaxsparse._resampling.analysis.regression import regress
from jaxsparse._resampling.analysis.sample import Sample
from jaxsparse._resampling.analysis.validation import OUTER_FOLDS, OuterFolds, Procedure
from jaxsparse._resampling.discoveries.periods import calendar_of

# With fewer, there are hardly enough distinct redraws for a p-value of 0.05.
_UNITS_TO_TEST, _OF_EACH_TO_TEST, _PERIODS_TO_TEST = 10, 3, 7
_UNITS_TO_FIT = 20


@dataclasses.dataclass(frozen=True)
class Reasons:
    """Why questions go unanswered, each as a clause; or None."""

    untested: str | None  # any signal, the associated features, the signature, and their effects
    unfitted: str | None  # the model, and the necessary features
    unvalidated: str | None  # the performance, the added value, and the score's effect


def what_is_possible(
    procedure: Procedure, sample: Sample, key: jax.Array, n_repeats: int
) -> tuple[Reasons, OuterFolds | None]:
    """Before any work. The splits, if the model can be tested."""
    data, n_kept = procedure.data, len(sample.kept)
    untested = _why_untested(data, sample)
    unfitted = _too_few(data, _UNITS_TO_FIT + 2 * n_kept, OUTER_FOLDS, n_kept) or untested
    if unfitted:
        return Reasons(untested, unfitted, unfitted), None
    try:
        procedure.checked(data.weight > 0)
    except ValueError as error:
        if data.order is None:  # so the fault is not in the number of rows
            raise
        return Reasons(untested, str(error), str(error)), None
    try:
        plan = OuterFolds.draw(data, key, n_repeats)
        for train in plan.train[:OUTER_FOLDS] if data.order is not None else ():
            procedure.checked(train)
    except ValueError as error:
        return Reasons(untested, None, f"in the splits that would test the model, {error}"), None
    return Reasons(untested, None, None), plan


def _why_untested(data: Data, sample: Sample) -> str | None:
    n_kept = len(sample.kept)
    if reason := _too_few(data, _UNITS_TO_TEST + n_kept, _OF_EACH_TO_TEST, n_kept):
        return reason
    if data.order is not None and (count := _whole_periods(data)) < _PERIODS_TO_TEST:
        return f"the rows make only {count} periods of time, and this needs {_PERIODS_TO_TEST}"
    if not sample.Z.any():
        return "no feature varies" + " apart from the covariates" * bool(n_kept)
    deviance, null = (
        regress(sample.family, sample.outcome, sample.design(own)).deviance
        for own in (sample.covariates, sample.covariates[:0])
    )
    if len(sample.constants) > 1 and null < (1e-9 if sample.outcome.has_units else 0.1):
        return "the outcome never varies within a period of time"
    if n_kept and deviance < (1e-9 * null if sample.outcome.has_units else 0.1):
        return "the covariates alone fit the outcome perfectly, so nothing is left to explain"
    return None


def _too_few(data: Data, units: int, of_each: int, n_kept: int) -> str | None:
    noun = "row" if data.row_groups is None else "group"
    needs = [("", data.weight > 0, units)]
    needs += [(kind, rows, of_each + n_kept) for kind, rows in essential_rows(data).items()]
    for kind, rows, least in needs:
        if (count := count_units(rows, data)) < least:
            have = f"is only one {noun}" if count == 1 else f"are only {count} {noun}s"
            return f"there {have}{kind}, and this needs {least}"
    return None


def _whole_periods(data: Data) -> int:
    return int(np.sum(calendar_of(data)[:, -1] >= 0))
