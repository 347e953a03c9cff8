"""Plots of one fit."""

import itertools
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator

from jaxsparse._inputs.checks import as_count, as_scalar
from jaxsparse._models.cv_fit import CVFit
from jaxsparse._models.path_fit import PathFit
from jaxsparse._models.rvm_fit import RVMFit
from jaxsparse._results.fit import Fit, scale_of
from jaxsparse._results.report import family_of, ranked
from jaxsparse.plot._style import (
    AS_TEXT,
    BAND_ALPHA,
    DARK,
    FAINT,
    LOOKS,
    axes,
    label_rows,
    names_of,
    of_class,
    require_single,
)

# Named lines keep the lasso's colour, so these let the eye follow one through a crossing.
_LINE_STYLES = ("-", "--", "-.", ":")
_METRIC_LABELS = {
    "deviance": "deviance",
    "mce": "MCE",
    "auc": "AUC",
    "mse": "mean squared error",
    "concordance": "Harrell's C",
}


def coefficient_path(
    path: PathFit,
    *,
    feature_names: Sequence[str] | None = None,
    top: int = 8,
    standardize: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient against lambda, with the main features named. K classes have a line each.

    Args:
        path: From `fit_path`, or the `path` of `fit_cv`.
        feature_names: (p,) names; by default the fit's.
        top: How many features to name: those that are largest over the whole path, standardised.
        standardize: Whether to multiply each coefficient by its column's standard deviation.
        ax: Where to draw; by default in a new figure.
    """
    require_single(path, PathFit, "fit_path")
    order = np.argsort(-np.asarray(path.lambdas))
    lambdas, coef = np.asarray(path.lambdas)[order], np.asarray(path.coef)[order]
    standardised = (coef * np.asarray(scale_of(path))).reshape(len(lambdas), -1)
    coef = coef.reshape(standardised.shape)
    selected = ranked(np.abs(standardised).sum(axis=0))
    main, others = np.split(selected, [as_count("top", top, 0)])
    names = _names(path, main, feature_names)
    heights = standardised if standardize else coef

    ax = axes(ax)
    lines = [np.column_stack([lambdas, heights[:, j]]) for j in others]
    ax.add_collection(
        LineCollection(lines, color=FAINT, linewidth=0.6, rasterized=len(lines) > 500)
    )
    for j, dashes in zip(main, itertools.cycle(_LINE_STYLES)):
        ax.plot(lambdas, heights[:, j], color=LOOKS["lasso"].color, linestyle=dashes)
    ax.plot(lambdas, np.zeros_like(lambdas), color=DARK, linewidth=0.6)
    _lambda_axis(ax, lambdas)
    ax.set_ylabel(_coefficient_label(path, standardize), **AS_TEXT)
    # A feature that has left the model by the end is named at its peak.
    at = np.where(heights[-1, main] == 0, np.abs(heights[:, main]).argmax(axis=0), -1)
    _name_points(ax, lambdas[at], heights[at, main], names)
    return ax


def cv_curve(cv: CVFit, *, ax: Axes | None = None) -> Axes:
    """The held-out metric against lambda, with a band of one standard error and both choices."""
    require_single(cv, CVFit, "fit_cv")
    order = np.argsort(-np.asarray(cv.lambdas))
    lambdas, mean, se = (np.asarray(values)[order] for values in (cv.lambdas, cv.mean, cv.se))
    # A separated fit's deviance can be hundreds of times the rest, and would flatten the curve.
    mean = np.where(np.asarray(cv.eligible)[order], mean, np.nan)
    ax, colour = axes(ax), LOOKS["lasso"].color
    ax.plot(lambdas, mean, color=colour, label="mean ± standard error")
    ax.fill_between(lambdas, mean - se, mean + se, color=colour, alpha=BAND_ALPHA, linewidth=0)
    for name, fit, linestyle in (("lambda_min", cv.best, "-"), ("lambda_1se", cv.best_1se, ":")):
        label = f"{name} = {fit.lam:.3g} ({fit.n_nonzero} selected)"
        ax.axvline(float(fit.lam), color=DARK, linestyle=linestyle, linewidth=1, label=label)
    _lambda_axis(ax, lambdas)
    ax.set_ylabel(f"cross-validated {_METRIC_LABELS[cv.metric]}")
    ax.legend(fontsize="small")
    return ax


def rvm_coefficients(
    rvm: RVMFit,
    *,
    feature_names: Sequence[str] | None = None,
    top: int = 25,
    level: float = 0.95,
    standardize: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The RVM's coefficients with their posterior intervals, which take the selection as given.

    Args:
        rvm: From `fit_rvm`.
        feature_names: (p,) names; by default the fit's.
        top: The most features to show: those with the largest standardised coefficients.
        level: The posterior probability of each interval.
        standardize: Whether to multiply each coefficient by its column's standard deviation.
        ax: Where to draw; by default in a new figure.
    """
    require_single(rvm, RVMFit, "fit_rvm")
    as_scalar("level", level, np.dtype(float), lambda share: 0 < share < 1, "between 0 and 1")
    coef, std, scale = map(np.asarray, (rvm.coef, rvm.coef_std, scale_of(rvm)))
    coef, std, scale = (field.ravel() for field in np.broadcast_arrays(coef, std, scale))
    selected = ranked(np.abs(coef) * scale)
    shown = selected[: as_count("top", top, 1)]
    names = _names(rvm, shown, feature_names)
    unit = scale[shown] if standardize else 1
    margin = NormalDist().inv_cdf((1 + level) / 2) * std[shown] * unit

    ax, style = axes(ax), LOOKS["rvm"]
    rows = range(len(shown))
    ax.errorbar(coef[shown] * unit, rows, xerr=margin, fmt=style.marker, color=style.color, ms=4)
    ax.axvline(0, color=DARK, linewidth=0.6)
    label_rows(ax, names)
    interval = f"with its {100 * level:g}% interval, given the selection"
    label = f"{_coefficient_label(rvm, standardize)}\n{interval}"
    ax.set_xlabel(label, **AS_TEXT)
    if len(shown) < len(selected):
        ax.set_ylabel(f"the largest {len(shown)} of {len(selected)} selected")
    return ax


def _names(fit: Fit, coefficients: np.ndarray, given: Sequence[str] | None) -> list[str]:
    """Of some coefficients, which for several classes are numbered one class after another."""
    classes, features = np.divmod(coefficients, p := len(scale_of(fit)))
    names = names_of(features, fit.feature_names if given is None else given, p)
    if family_of(fit).outcome.is_binary or fit.classes is None:
        return names
    return [f"{name} ({fit.classes[k]!s:.16})" for name, k in zip(names, classes, strict=True)]


def _coefficient_label(fit: Fit, standardize: bool) -> str:
    return ("standardised coefficient" if standardize else "coefficient") + of_class(
        fit.classes if family_of(fit).outcome.is_binary else None
    )


def _lambda_axis(ax: Axes, lambdas: np.ndarray) -> None:
    """Logarithmic, and falling to the right, as the path is walked."""
    positive = lambdas[lambdas > 0]
    if len(positive) == len(lambdas):
        ax.set_xscale("log")
        if positive.max() < 100 * positive.min():  # matplotlib's labels would run into each other
            ax.xaxis.set_minor_locator(LogLocator(subs=(2, 3, 5)))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter("{x:g}")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=float(positive.min()))
    ax.set_xmargin(0)
    ax.autoscale_view()
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("lambda")


def _name_points(ax: Axes, x: np.ndarray, y: np.ndarray, names: list[str]) -> None:
    """Put the names in the right margin, in the points' order and clear of each other."""
    low, high = ax.get_ylim()
    order = np.argsort(y)
    steps = np.arange(len(y)) * min(0.055, 1 / max(len(y), 1))
    # Heights less these steps must not fall. Pushing up and pushing down each achieve that.
    slack = (y[order] - low) / (high - low) - steps
    level = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    heights = level.clip(0, 1 - steps.max(initial=0)) + steps
    leader = {"arrowstyle": "-", "color": DARK, "linewidth": 0.5, "relpos": (0, 0.5), "shrinkB": 0}
    for line, height in zip(order, heights, strict=True):
        ax.annotate(
            names[line],
            (x[line], y[line]),
            (1.04, height),
            textcoords="axes fraction",
            arrowprops=leader,
            annotation_clip=False,
            va="center",
            fontsize="small",
            **AS_TEXT,
        )
