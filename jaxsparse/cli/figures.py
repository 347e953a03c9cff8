"""Write the plots of a study or an evaluation."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from jaxsparse import plot
from jaxsparse._inputs.sparse import is_sparse
from jaxsparse._resampling.evaluation.result import Evaluation
from jaxsparse._resampling.study.clusters import filled_features
from jaxsparse._resampling.study.result import Study, has_predictions, true_coef_of
from jaxsparse.plot._data import MOST_FEATURES
from jaxsparse.plot._evaluation import plots_of


def draw_study(study: Study, X: Any, folder: Path) -> None:
    """A PNG file for each plot that applies."""
    plots = {
        "selection_frequency": partial(plot.selection_frequency, study),
        "model_sizes": partial(plot.model_sizes, study),
        "split_times": partial(plot.split_times, study),
    }
    is_few = study[study.methods[0]].coef.shape[-1] <= MOST_FEATURES
    if is_few and not is_sparse(X := filled_features(X, None)):
        plots["correlation"] = partial(plot.correlation, X, feature_names=study.feature_names)
    if study.classes is not None and has_predictions(study):
        plots["roc_curves"] = partial(plot.roc_curves, study)
        plots["calibration"] = partial(plot.calibration, study)
    if true_coef_of(study) is not None:
        plots["estimated_coefficients"] = partial(plot.estimated_coefficients, study)
    _draw(plots, folder)


def draw_evaluation(scores: Evaluation, folder: Path) -> None:
    """Likewise."""
    _draw({draw.__name__: partial(draw, scores) for draw in plots_of(scores)}, folder)


def _draw(plots: Mapping[str, Callable[..., Any]], folder: Path) -> None:
    for name, draw in plots.items():
        figure = Figure(layout="constrained")
        draw(ax=figure.subplots())
        figure.savefig(folder / f"{name}.png", dpi=150)
