"""Write a study's plots."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxsparse import plot
from jaxsparse._inputs.data import as_features
from jaxsparse._inputs.missing import weighted_median
from jaxsparse._results.study import Study, true_coef_of
from jaxsparse.plot._data import MOST_FEATURES


def draw_study(study: Study, X: Any, folder: Path) -> None:
    """A PNG file for each plot that applies."""
    plots = {
        "selection_frequency": partial(plot.selection_frequency, study),
        "model_sizes": partial(plot.model_sizes, study),
        "split_times": partial(plot.split_times, study),
    }
    if study[study.methods[0]].coef.shape[1] <= MOST_FEATURES:
        plots["correlation"] = partial(
            plot.correlation, _filled(X), feature_names=study.feature_names
        )
    if study.classes is not None:
        plots["roc_curves"] = partial(plot.roc_curves, study)
    if true_coef_of(study) is not None:
        plots["estimated_coefficients"] = partial(plot.estimated_coefficients, study)
    for name, draw in plots.items():
        figure = Figure(layout="constrained")
        draw(ax=figure.subplots())
        figure.savefig(folder / f"{name}.png", dpi=150)


def _filled(X: Any) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the study has warned of these columns already
        X, _ = as_features(X)
    return np.where(X == X, X, weighted_median(X, np.ones(len(X)))) if (X != X).any() else X
