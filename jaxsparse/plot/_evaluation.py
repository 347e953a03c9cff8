"""Plots of an `Evaluation`."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxsparse._resampling.evaluation.result import Evaluation, tables_of
from jaxsparse._results.report import family_of, state_p_value
from jaxsparse.plot._held_out import against_diagonal
from jaxsparse.plot._style import (
    AS_TEXT,
    DARK,
    LOOKS,
    Style,
    as_legend_text,
    axes,
    of_class,
    require_single,
)

_LOOKS = [LOOKS[name] for name in ("lasso", "rvm", "adaptive", "relaxed", "scad", "group", "ridge")]
_GROUPS = {
    "all": Style("all rows", DARK, "-", ""),
    "low": Style("low risk", "#0072B2", "--", ""),
    "middle": Style("middle risk", "#009E73", "-.", ""),
    "high": Style("high risk", "#D55E00", "-", ""),
}


def plots_of(evaluation: Evaluation) -> list[Callable[..., Axes]]:
    """Those that its family has the tables for."""
    plots = {"curves": risk_groups, "thresholds": thresholds, "reliability": reliability}
    return [draw for table, draw in plots.items() if table in tables_of(evaluation)]


def risk_groups(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Kaplan-Meier curves of the thirds of the held-out risk, with the log-rank test's p-value.

    A tick on a curve is a censored row. The numbers at risk are below the axis.
    """
    require_single(evaluation, Evaluation, "evaluate")
    curves, ax = evaluation.kaplan_meier(), axes(ax)
    times = curves.index.get_level_values("time")
    first, last = min(times.min(), 0), times.max()
    ticks = [t for t in MaxNLocator(6).tick_values(first, last) if first <= t <= last]
    for line, (name, curve) in enumerate(curves.groupby("group", sort=False)):
        style, time = _GROUPS[name], curve.index.get_level_values("time").to_numpy()
        survival, events = curve["survival"].to_numpy(), curve["events"].sum()
        label = f"{style.label}: events in {events:,} of {events + curve['censored'].sum():,}"
        steps = np.append(first, time), np.append(1, survival)
        ax.step(*steps, where="post", **style._replace(label=label)._asdict())
        is_censored = curve["censored"].to_numpy() > 0
        ax.plot(time[is_censored], survival[is_censored], "|", color=style.color, ms=5, mew=0.7)
        at_risk = np.append(curve["at_risk"], 0)[np.searchsorted(time, ticks)]
        for tick, count in zip(ticks, at_risk, strict=True):
            _below_axis(ax, f"{count:,}", tick, line + 1, color=style.color, ha="center")
    _below_axis(ax, "rows at risk", first, 0, color=DARK, ha="center")
    ax.set(xticks=ticks, ylim=(0, 1.02), xlabel="time", ylabel="share without an event")
    p_value = float(evaluation.log_rank_p_value)
    title = f"log-rank {state_p_value(p_value)}" if np.isfinite(p_value) else "no log-rank test"
    ax.legend(fontsize="small", title=title, title_fontsize="small", loc="best")
    return ax


def _below_axis(ax: Axes, text: str, time: float, line: int, **look: Any) -> None:
    place: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
    ax.annotate(text, (time, 0), (0, -32 - 11 * line), **place, fontsize="small", **look)


def thresholds(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Sensitivity, specificity and precision against the probability above which a row is flagged.

    The bars are the intervals of `by_threshold`, and the upright line is `suggested_threshold`.
    """
    require_single(evaluation, Evaluation, "evaluate")
    table, ax = evaluation.by_threshold(), axes(ax)
    curves = tables_of(evaluation)["threshold_curves"]
    # Where events are rare, every prediction is near 0, and so is all that there is to see.
    end = min(1.05 * max(curves["threshold"][-1], table.index[0]), 1)
    table, cuts = table[table.index <= end], np.append(curves["threshold"], 1)
    for name, style in zip(("sensitivity", "specificity", "precision"), _LOOKS, strict=False):
        steps = np.append(curves[name], curves[name][-1])
        ax.step(cuts, steps, style.linestyle, where="post", color=style.color)
        _with_bars(ax, table.index, table, name, style._replace(label=name, linestyle="none"))
    if np.isfinite(suggested := float(evaluation.suggested_threshold)):
        ax.axvline(suggested, color=DARK, lw=0.8, ls=":", label=f"try {suggested:g}")
    ax.set(xlim=(0, end or 1), ylim=(-0.02, 1.02), ylabel=_with_level("share", evaluation))
    ax.set_xlabel(f"threshold of probability{of_class(evaluation.classes)}", **AS_TEXT)
    above: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
    ax.legend(**above, ncols=4, fontsize="small", columnspacing=1, handletextpad=0.3)
    return ax


def reliability(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The observed outcome, with its interval, against the prediction, in bins of the latter.

    A calibrated model follows the diagonal. Each of several classes has a line. For survival each
    time has one, of the risk groups' chances of an event by then.
    """
    require_single(evaluation, Evaluation, "evaluate")
    table, ax = evaluation.reliability(), axes(ax)
    family = family_of(evaluation)
    names, classes = ("predicted mean", "observed mean"), None
    if family.joins_rows:
        names = ("predicted risk", "observed risk")
        series = [(f"by time {time:g}", own) for time, own in table.groupby("time")]
    elif "class" in table.index.names:
        series = [(as_legend_text(str(k)), own) for k, own in table.groupby("class", sort=False)]
    else:
        slope = evaluation.to_frame().loc["calibration_slope", "estimate"]
        series, classes = (
            [(f"slope {slope:.2f}".replace("nan", "undefined"), table)],
            evaluation.classes,
        )
    if family.limits == (0, 1):
        names = ("predicted probability", "observed fraction")
    for (label, own), style in zip(series, itertools.cycle(_LOOKS)):
        _with_bars(ax, own["predicted"], own, "observed", style._replace(label=label))
    against_diagonal(ax, names[0] + of_class(classes), _with_level(names[1], evaluation))
    return ax


def _with_bars(ax: Axes, x: Any, table: Any, name: str, style: Style) -> None:
    x, low, high = np.asarray(x), table[f"{name}_low"], table[f"{name}_high"]
    ax.vlines(x, low, high, color=style.color, linewidth=1, alpha=0.5)
    ax.plot(x, table[name].to_numpy(), markersize=4, **style._asdict())


def _with_level(label: str, evaluation: Evaluation) -> str:
    return f"{label}, with {100 * evaluation.level:g}% intervals"
