"""The columns that `jaxsparse predict` writes for each kind of model."""

import argparse
from typing import Any

import numpy as np
import pandas as pd

from jaxsparse._inputs.cells import as_text, match_levels, texts
from jaxsparse._inputs.checks import listing
from jaxsparse._results.fit import SingleFit, linear_of
from jaxsparse._results.hazards import Hazards
from jaxsparse._results.report import by_class


def check_flags(options: argparse.Namespace, model: SingleFit) -> None:
    """Refuse those that do not apply to this model."""
    if options.threshold is not None and model.family != "binomial":
        raise ValueError(
            f"--threshold is for a model of two classes, but this one is {model.family}"
        )
    if options.threshold is not None and not 0 <= options.threshold <= 1:
        raise ValueError(f"--threshold must be from 0 to 1, but it is {options.threshold}")
    if options.times and model.family != "cox":
        raise ValueError(f"--times is for Cox's model, but this one is {model.family}")
    if options.strata and not options.times:
        raise ValueError("--strata applies only with --times: a relative risk needs no stratum")


def scores(
    options: argparse.Namespace, model: SingleFit, X: Any, strata: pd.Series | None
) -> pd.DataFrame:
    """A row for each of X's. `prediction` is empty where a value is missing."""
    (X,) = linear_of(model).new_rows(X, options.allow_unseen)
    if model.family == "cox":
        return _of_hazards(model, X, list(dict.fromkeys(options.times)), strata)
    mean = np.asarray(model.predict(X))
    if model.classes is None:
        return pd.DataFrame({"prediction": mean})
    threshold = 0.5 if options.threshold is None else options.threshold
    called = mean.argmax(axis=1) if mean.ndim == 2 else (mean > threshold).astype(int)
    result = pd.DataFrame(by_class("probability", mean.T, model.classes))
    labels = np.array(model.classes, object)[called]
    return result.assign(prediction=np.where(result.iloc[:, 0].isna(), np.array(None), labels))


def _of_hazards(
    model: SingleFit, X: Any, times: list[float], strata: pd.Series | None
) -> pd.DataFrame:
    log_risk, risk = map(np.asarray, (model.linear_predictor(X), model.predict(X)))
    result = pd.DataFrame({"log_risk": log_risk, "prediction": risk})
    if not times:
        return result
    curves = np.asarray(model.survival(X, times, strata=strata_as_in_the_fit(model, strata)))
    if strata is not None:
        curves = np.where(texts(strata).isna().to_numpy()[:, None], np.nan, curves)
    return result.assign(**by_class("survival", curves.T, tuple(map(as_text, times))))


def strata_as_in_the_fit(model: SingleFit, strata: pd.Series | None) -> list[Any] | None:
    """A file's strata are text, and those of a model from Python need not be."""
    hazards = linear_of(model)
    assert isinstance(hazards, Hazards)
    known = dict(
        zip(texts(pd.Series(hazards.known_strata, dtype=object)), hazards.known_strata, strict=True)
    )
    if strata is None and known:
        raise ValueError("the model has strata, so name their column with --strata")
    if strata is None:
        return None
    if not known:
        raise ValueError("--strata is for a model that has strata, but this one has none")
    places = match_levels(strata, list(known), allow_unseen=True)
    if len(unknown := strata[places == -1]):
        raise ValueError(
            f"row {unknown.index[0]} has the stratum {unknown.iloc[0]!r}, but those of the model "
            f"are {listing([*known])}; --strata must name the same columns as in the fit"
        )
    # A gap takes the first, and its curve is then left empty.
    return [hazards.known_strata[place] for place in np.nan_to_num(places).astype(int)]
