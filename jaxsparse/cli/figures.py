"""Write a study's plots."""

from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from jaxsparse import plot
from jaxsparse.plot._data import MOST_FEATURES
from jaxsparse.selection.study import Study


def draw_study(study: Study, X: Any, folder: Path) -> None:
    """A PNG file for each plot that applies."""
    plots = {
        "selection_frequency": partial(plot.selection_frequency, study),
        "roc_curves": partial(plot.roc_curves, study),
        "model_sizes": partial(plot.model_sizes, study),
        "split_times": partial(plot.split_times, study),
    }
    if X.shape[1] <= MOST_FEATURES:
        plots["correlation"] = partial(plot.correlation, X, feature_names=study.feature_names)
    if study._true_coef is not None:
        plots["estimated_coefficients"] = partial(plot.estimated_coefficients, study)
    for name, draw in plots.items():
        figure = Figure(layout="constrained")
        draw(ax=figure.subplots())
        figure.savefig(folder / f"{name}.png", dpi=150)
