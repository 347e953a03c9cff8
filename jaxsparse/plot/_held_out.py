"""Plots of held-out predictions, from a study or a cross-validation."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxsparse._inputs.checks import as_count
from jaxsparse._models.cv_fit import CVFit
from jaxsparse._resampling.study.result import Study, held_out_rows
from jaxsparse._resampling.study.scores import MethodResult
from jaxsparse._results.held_out import expected_outcome
from jaxsparse._results.report import spread
from jaxsparse.plot._style import (
    AS_TEXT,
    BAND_ALPHA,
    FAINT,
    LOOKS,
    Style,
    axes,
    of_class,
    require_single,
    styles_of,
)


def roc_curves(study: Any, *, n_curves: int = 20, ax: Axes | None = None) -> Axes:
    """Each method's mean ROC curve on test rows, over faint ones for the first `n_curves` splits.

    The mean is of the true positive rate at each false positive rate. The band holds the middle 80%
    of the splits. It also takes one method of a study, or a `CVFit`, whose repeats are the splits.
    """
    from sklearn.metrics import roc_curve  # slow to import

    drawn = _predictions(study)
    if not (family := held_out_rows(drawn[0][1]).family).outcome.is_binary:
        raise ValueError(f"ROC curves need classes, but the study's family is {family.name!r}")
    n_curves = as_count("n_curves", n_curves, 0)
    ax, rates = axes(ax), np.linspace(0, 1, 501)
    ax.plot([0, 1], [0, 1], color=FAINT, linewidth=0.8)
    for style, result in drawn:
        rows = held_out_rows(result)
        curves = [
            roc_curve(np.repeat([1, 0], len(y)), np.tile(eta, 2), sample_weight=shares)[:2]
            for y, eta, weight in zip(rows.y, rows.eta, rows.weight, strict=True)
            if (shares := np.append(weight * y, weight * (1 - y))).reshape(2, -1).any(axis=1).all()
            and np.isfinite(eta).all()
        ]
        if not curves:
            continue
        faint = [np.column_stack(curve) for curve in curves[:n_curves]]
        ax.add_collection(LineCollection(faint, color=style.color, alpha=0.15, linewidth=0.5))
        found = np.stack([np.interp(rates, *curve) for curve in curves])
        low, high = np.quantile(found, [0.1, 0.9], axis=0)
        ax.fill_between(rates, low, high, color=style.color, alpha=BAND_ALPHA, linewidth=0)
        areas = np.array([np.trapezoid(true, false) for false, true in curves])
        label = f"{style.label}, AUC {spread(areas)}"
        ax.plot(rates, found.mean(axis=0), style.linestyle, color=style.color, lw=2, label=label)
    ax.set(xlim=(0, 1), ylim=(0, 1.01), aspect="equal")
    ax.set_xlabel("false positive rate")
    ax.set_ylabel(f"true positive rate{of_class(getattr(study, 'classes', None))}", **AS_TEXT)
    band = None if len(rows.y) == 1 else "mean ± deviation; band: middle 80% of splits"
    ax.legend(loc="lower right", fontsize="small", title=band, title_fontsize="small")
    return ax


def calibration(study: Any, *, n_bins: int = 10, ax: Axes | None = None) -> Axes:
    """The mean outcome against the mean held-out prediction, in `n_bins` bins of equal weight.

    A calibrated method follows the diagonal, and one that is too sure of itself lies flatter.
    It takes a study, one of its methods, or a `CVFit`.
    """
    drawn, n_bins = _predictions(study), as_count("n_bins", n_bins, 1)
    ax = axes(ax)
    for style, result in drawn:
        rows = held_out_rows(result)
        y, eta, weight = rows.pooled()
        if not len(y):
            continue
        shares = np.arange(1, n_bins) / n_bins
        edges = np.quantile(eta, shares, weights=weight, method="inverted_cdf")
        bins = np.unique(np.searchsorted(edges, eta), return_inverse=True)[1]
        predicted = expected_outcome(rows.family, eta)
        means = (np.bincount(bins, weight * v) / np.bincount(bins, weight) for v in (predicted, y))
        slope = f"{result.calibration().slope:.2f}".replace("nan", "undefined")
        ax.plot(
            *means, markersize=4, **style._replace(label=f"{style.label}, slope {slope}")._asdict()
        )
    ends, names = None, ("predicted mean", "observed mean")
    if rows.family.outcome.is_binary:
        ends, names = (-0.02, 1.02), ("predicted probability", "observed fraction")
    against_diagonal(ax, names[0] + of_class(getattr(study, "classes", None)), names[1], ends)
    return ax


def against_diagonal(
    ax: Axes, predicted: str, observed: str, ends: tuple[float, float] | None = None
) -> None:
    """Label a plot of calibration, and give both axes these ends, or else those of its points."""
    limits = (*ax.get_xlim(), *ax.get_ylim())
    ends = ends or (min(limits), max(limits))
    ax.plot(ends, ends, color=FAINT, linewidth=0.8, zorder=0)
    ax.set(xlim=ends, ylim=ends, aspect="equal", ylabel=observed)
    ax.set_xlabel(predicted, **AS_TEXT)
    ax.legend(loc="best", fontsize="small")


def _predictions(result: Any) -> list[tuple[Style, MethodResult | CVFit]]:
    if isinstance(result, Study):
        return [(style, result[name]) for name, style in styles_of(result).items()]
    if not isinstance(result, MethodResult):
        require_single(result, CVFit, "mccv or fit_cv")
    return [(LOOKS["lasso"]._replace(label="held out"), result)]
