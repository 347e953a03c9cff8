"""Plots of one study, over its splits."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxsparse._inputs.checks import as_count
from jaxsparse._resampling.study.result import (
    Study,
    marked,
    most_selected,
    require_linear,
    true_coef_of,
)
from jaxsparse.plot._style import (
    BAND_ALPHA,
    DARK,
    FAINT,
    axes,
    label_rows,
    names_of,
    require_single,
    side_by_side,
    styles_of,
)

_MOST_BINS = 40


def selection_frequency(study: Study, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """The fraction of splits in which each method selected each of the `top` features."""
    require_single(study, Study, "mccv")
    methods = require_linear(study, "this plot")
    features, frequency = most_selected(study, as_count("top", top, 1))
    ax, offsets = axes(ax), side_by_side(len(methods))
    for method, offset, shares in zip(methods, offsets, frequency.T, strict=True):
        rows, style = np.arange(len(features)) + offset, styles_of(study)[method]
        ax.barh(rows, shares, 0.8 / len(offsets), color=style.color, label=style.label)
    names = names_of(features, study.feature_names, study[study.methods[0]].coef.shape[-1])
    label_rows(ax, [marked(study, j, name) for j, name in zip(features, names, strict=True)])
    ax.set(xlim=(0, 1), xlabel=f"fraction of {len(study.train)} splits that selected the feature")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    if len(features):
        ax.legend(
            loc="lower center", bbox_to_anchor=(0.5, 1), ncols=min(len(offsets), 3), frameon=False
        )
    return ax


def estimated_coefficients(study: Study, *, ax: Axes | None = None) -> Axes:
    """Each feature's median estimate over the splits, against the study's `true_coef`.

    A perfect method puts every point on the diagonal. Features that are not true are at x = 0.
    """
    require_single(study, Study, "mccv")
    truth = true_coef_of(study)
    if truth is None:
        raise ValueError("this plot needs the true coefficients: pass true_coef to the study")
    if study[study.methods[0]].coef.ndim > 2:
        raise ValueError("this plot needs one coefficient for each feature, not one for each class")
    methods = require_linear(study, "this plot")
    ax = axes(ax)
    ax.axline((0, 0), slope=1, color=DARK, linewidth=0.6)
    ax.axhline(0, color=FAINT, linewidth=0.6)
    for method in methods:
        # A heavy-tailed column gets a huge coefficient in a few splits, which would swamp a mean.
        style, median = styles_of(study)[method], np.median(study[method].coef, axis=0)
        shown = (median != 0) | (truth != 0)
        points = truth[shown], median[shown]
        ax.plot(*points, style.marker, color=style.color, mfc="none", ms=5, label=style.label)
    ax.set(xlabel="true coefficient", ylabel=f"median estimate over {len(study.train)} splits")
    ax.legend(fontsize="small")
    return ax


def model_sizes(study: Study, *, ax: Axes | None = None) -> Axes:
    """The distribution over splits of the number of features that each method selected."""
    require_single(study, Study, "mccv")
    sizes = {method: study[method].n_selected for method in require_linear(study, "this plot")}
    least, most = np.min([*sizes.values()]), np.max([*sizes.values()])
    width = -(-(most - least + 1) // _MOST_BINS)
    ax = axes(ax)
    _histograms(ax, study, sizes, np.arange(least, most + width + 1, width) - 0.5, {})
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlabel("features selected")
    return ax


def split_times(study: Study, *, ax: Axes | None = None) -> Axes:
    """The distribution of each method's time per split, without compiling.

    Splits run in batches. A split's time is what one core or accelerator spent on its batch,
    divided by the batch's size. So the splits of one batch all show the same time, and the legend
    counts the batches.
    """
    require_single(study, Study, "mccv")
    seconds = {method: study[method].split_seconds for method in study}
    least, most = np.min([*seconds.values()]), np.max([*seconds.values()])
    ax = axes(ax)
    batches = {method: f" s; batches timed: {len(set(times))}" for method, times in seconds.items()}
    _histograms(ax, study, seconds, np.geomspace(least / 1.1, most * 1.1, 2 * _MOST_BINS), batches)
    ax.set_xscale("log")
    ax.set_xlabel("seconds per split\n(a batch's time on one core or device / its size)")
    return ax


def _histograms(
    ax: Axes, study: Study, values: dict[str, np.ndarray], edges: np.ndarray, notes: dict[str, str]
) -> None:
    for method, per_split in values.items():
        style, mean = (
            styles_of(study)[method],
            np.format_float_positional(per_split.mean(), 3, fractional=False, trim="-"),
        )
        ax.stairs(
            np.histogram(per_split, edges)[0],
            edges,
            fill=True,
            facecolor=to_rgba(style.color, 2 * BAND_ALPHA),
            edgecolor=style.color,
            linestyle=style.linestyle,
            linewidth=1.2,
            label=f"{style.label}, mean {mean}{notes.get(method, '')}",
        )
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_ymargin(0.25)  # room for the legend
    ax.set_ylabel("splits")
    ax.legend(fontsize="small")
