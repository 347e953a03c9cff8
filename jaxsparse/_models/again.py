"""What a procedure takes from a fit that it is given in place of a method."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxsparse._inputs.data import Data
from jaxsparse._inputs.preparing import with_row_groups
from jaxsparse._models.cv_fit import CVFit
from jaxsparse._models.model import Model, single_fit
from jaxsparse._models.path_fit import PathFit
from jaxsparse._results.fit import SingleFit, linear_of, reading_of
from jaxsparse._results.held_out import Predictions
from jaxsparse._results.kept import NOT_RECORDED
from jaxsparse._results.report import Summarised, require_one


def is_fit(method: Any) -> bool:
    """Whether this is a result, and not a method's name or a function."""
    return isinstance(method, Summarised)


def model_of(result: Any) -> tuple[type[Model], dict[str, Any]]:
    """Its kind of `Model`, and the arguments that made it."""
    if isinstance(result, PathFit) or not isinstance(single_fit(result), SingleFit):
        raise ValueError(
            f"this takes one model, not a {type(result).__name__}; from a path, take "
            "path.at(lam), or subsets.at(size)"
        )
    require_one(result, "this")
    if result._model is None:
        raise ValueError("this model is recalibrated already; pass the fit that it was made from")
    return result._model.kind, result._model.kind.arguments_of(result)


def reading_for(methods: Iterable[Any], given: dict[str, Any]) -> dict[str, Any]:
    """The `given` arguments, with those by which any fits among the methods read their rows."""
    reading = {name: own for name, own in given.items() if own is not None}
    for result in filter(is_fit, methods):
        fit, arguments = single_fit(result), model_of(result)[1]
        _require_repeatable(result, given)
        own = reading_of(fit) | {"fit_intercept": bool(arguments["fit_intercept"])}
        if own["missing"] is None or given.get("missing"):  # these rows may have other gaps
            del own["missing"]
        for name, value in own.items():
            if reading.setdefault(name, value) != value:
                raise ValueError(
                    f"a fit has another {name}, {value!r}, than {reading[name]!r}; all methods "
                    "must read the rows alike"
                )
    return given | {"family": "binomial"} | reading


def _require_repeatable(result: Any, given: dict[str, Any]) -> None:
    """Refuse a fit whose method, run on a part of the rows, would not be what made it."""
    fit = single_fit(result)
    if not result._model.is_whole:
        raise ValueError(NOT_RECORDED)
    require_untuned(result)
    had = {"offset": linear_of(fit).has_offset, "sample_weight": fit._model.marks["is_weighted"]}
    if lacking := [name for name in had if had[name] and given.get(name) is None]:
        raise ValueError(f"{lacking[0]} is needed, because the fit had one")


def require_untuned(result: Any) -> None:
    """Refuse a fit such as `cv.best`, which keeps its lambda but not how that was chosen."""
    if result._model.marks.get("is_tuned", False):
        raise ValueError(
            "this fit's size or lambda was chosen on the rows that would test it; pass the result "
            "of fit_cv, fit_subsets_cv or tune_penalty itself, which then chooses anew each time. "
            "For another rule, such as best_1se, pass a function that fits and applies it"
        )


def require_no_options(methods: Iterable[Any], options: dict[str, Any]) -> None:
    """Refuse an option, other than None, that only a method given by name would read."""
    if all(map(is_fit, methods)) and (idle := [k for k, own in options.items() if own is not None]):
        raise ValueError(f"a fit brings its own options, so {idle[0]} would have no effect")


def held_together(result: Any, data: Data) -> tuple[Any, Any]:
    """The `row_groups` that a fit to these rows was tuned with, and the user's `folds`; or None.

    Where that was not kept, its folds stand in for both, since they divide no group.
    """
    rows = getattr(result, "_predictions", None)
    row_groups, folds = None, result._model and result._model.arrays.get("folds")
    if isinstance(result, CVFit):
        has_own_folds = rows is None or rows.has_own_folds is None or rows.has_own_folds
        row_groups, folds = (None, result.folds) if has_own_folds else (rows.row_groups, None)  # type: ignore[union-attr]
    if row_groups is None and folds is None:
        if linear_of(single_fit(result)).schema.has_row_groups:
            raise ValueError("this model was made with row_groups, so pass them again")
    elif result.folds.shape[-1] != len(data.y) or not (rows is None or _are_alike(rows, data.y)):
        raise ValueError(
            "these are not the rows that were cross-validated, in that order; pass their "
            "row_groups, or to calibrate on rows that the model has never seen, new_rows=True"
        )
    return jax.device_get((row_groups, folds))


def order_of(result: Any, data: Data) -> Any:
    """The `order` that a fit to these rows was made with, or None."""
    if not linear_of(single_fit(result)).schema.has_order:
        return None
    if (rows := getattr(result, "_predictions", None)) is None:
        raise ValueError("this model was made with order, so pass it again")
    if len(rows.order) != len(data.y) or not _are_alike(rows, data.y):
        raise ValueError(
            "these are not the rows that were cross-validated, in that order; pass their times as "
            "order, or to calibrate on rows that the model has never seen, new_rows=True"
        )
    return np.asarray(rows.order)


def _are_alike(rows: Predictions, y: np.ndarray) -> bool:
    counted = np.asarray(rows.weight) > 0
    ours, theirs = (own[counted] - own[counted][0] for own in (np.asarray(rows.y), y))
    return np.allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(ours).max())


def with_groups_of(methods: Iterable[Any], data: Data) -> Data:
    """The data with the row groups of any fits among the methods, unless it has some."""
    grouped = data
    for result in filter(is_fit, methods):
        is_stratified = getattr(linear_of(single_fit(result)), "stratum", None) is not None
        if is_stratified and data.outcome.strata is None:
            raise ValueError("y needs strata, because the fit had them")
        if data.order is None and linear_of(single_fit(result)).schema.has_order:
            raise ValueError(
                "the fit was made with order, and random splits would test it on its past; pass "
                "that order to mccv or analyze too"
            )
        row_groups, folds = held_together(result, data) if data.row_groups is None else (None, None)
        if folds is not None:
            raise ValueError(
                "the fit had folds of your own, which cannot follow its rows into new splits; "
                "pass row_groups, with a label for each row or for each group that they kept"
            )
        if row_groups is not None:
            earlier = row_groups if grouped is data else grouped.row_groups
            if not np.array_equal(np.asarray(earlier), row_groups):
                raise ValueError("the fits had different row_groups; pass those that apply to all")
            grouped = with_row_groups(data, row_groups)
    return grouped
