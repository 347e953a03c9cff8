"""Plots of one score across several studies.

`score` names a field of `MethodResult`, such as "mce", "auc", "n_selected" or "support_precision".
By default it is the family's error: "mce", "mse" or "deviance".
"""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxsparse._resampling.study.learning import LearningCurve
from jaxsparse._resampling.study.result import Study, require_linear, titles_of
from jaxsparse._resampling.study.scores import SCORES, score_names, score_of
from jaxsparse.plot._style import (
    BAND_ALPHA,
    axes,
    label_rows,
    mean_and_std,
    require_single,
    side_by_side,
    styles_of,
)

_SPREAD = "mean ± standard deviation"


def learning_curve(
    curve: LearningCurve, score: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """A score against the sample size, with a band of one standard deviation over splits."""
    require_single(curve, LearningCurve, "learning_curve")
    score = score or _main_score(curve[curve.sizes[0]])
    sizes = np.array(curve.sizes)
    ax = _banded_lines(ax, curve, score, dict.fromkeys(curve.methods, sizes))
    ax.set_xlabel("sample size (training and test rows)")
    return ax


def score_against_model_size(
    curve: LearningCurve, score: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """A score against the mean number of features selected, with a point for each sample size.

    The band is one standard deviation of the score. The least and greatest sizes are labelled.
    """
    require_single(curve, LearningCurve, "learning_curve")
    score = score or _main_score(curve[curve.sizes[0]])
    methods = require_linear(curve[curve.sizes[0]], "this plot")
    selected = {method: curve.scores(method, "n_selected").mean(axis=1) for method in methods}
    ax = _banded_lines(ax, curve, score, selected)
    for method, x in selected.items():
        y, _ = mean_and_std(curve.scores(method, score))
        for end in {0, len(x) - 1}:
            ax.annotate(
                f"n = {curve.sizes[end]}",
                (x[end], y[end]),
                (0, 12 if end == 0 else -12),
                textcoords="offset points",
                ha="center",
                va="center",
                bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1},
                color=styles_of(curve[curve.sizes[0]])[method].color,
                fontsize="small",
            )
    ax.set_xmargin(0.1)
    ax.set_xlabel("mean number of features selected")
    return ax


def simulation_summary(
    studies: Mapping[str, Study | Sequence[Study]],
    score: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A score's mean and standard deviation over splits, with a row for each named study.

    A name may have a list of studies, such as several draws of one design. Their splits are pooled.
    """
    if not isinstance(studies, Mapping) or not studies:
        raise ValueError("studies must be a dictionary from names to results of mccv")
    rows = [listed if isinstance(listed, Sequence) else [listed] for listed in studies.values()]
    values: dict[str, dict[int, list[float]]] = {}
    if not all(rows):
        raise ValueError("studies has a name with an empty list")
    for row, listed in enumerate(rows):
        for study in listed:
            require_single(study, Study, "mccv")
            score = score or _main_score(study)
            for method, title in titles_of(study).items():
                values.setdefault(title, {}).setdefault(row, []).extend(
                    score_of(study[method], score)
                )

    assert score is not None
    ax = axes(ax)
    for (method, by_row), offset in zip(values.items(), side_by_side(len(values)), strict=True):
        mean, std = np.hstack([mean_and_std(np.array(pooled)) for pooled in by_row.values()])
        style, heights = styles_of(values)[method], np.array(list(by_row)) + 0.8 * offset
        ax.errorbar(
            mean, heights, xerr=std, fmt=style.marker, color=style.color, ms=4, label=style.label
        )
    label_rows(ax, [str(name) for name in studies])
    ax.grid(axis="x", alpha=0.3)
    ax.set_xlabel(f"{SCORES[score].label}, {_SPREAD}")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=min(len(values), 3), frameon=False)
    return ax


def _main_score(study: Study) -> str:
    return score_names(study[study.methods[0]])[0]


def _banded_lines(
    ax: Axes | None, curve: LearningCurve, score: str, positions: dict[str, np.ndarray]
) -> Axes:
    summaries = {method: mean_and_std(curve.scores(method, score)) for method in positions}
    ax = axes(ax)
    for method, (mean, std) in summaries.items():
        style, x = styles_of(curve[curve.sizes[0]])[method], positions[method]
        ax.plot(x, mean, markersize=4, **style._asdict())
        order = np.argsort(x)
        low, high = (mean - std)[order], (mean + std)[order]
        ax.fill_between(x[order], low, high, color=style.color, alpha=BAND_ALPHA, linewidth=0)
    ax.set_ylabel(SCORES[score].label)
    ax.legend(title=_SPREAD, fontsize="small", title_fontsize="small")
    return ax
