"""A study as one HTML page. `report.html` has its words."""

import os
from itertools import combinations
from typing import Any

import numpy as np

from jaxsparse._models.path import TITLES
from jaxsparse._resampling.study.result import (
    Study,
    accounts_of,
    count_rows,
    has_kept,
    has_predictions,
    is_in_time,
    is_rolling,
    linear_methods,
    marked,
    most_selected,
    outcome_counts,
    problems_of,
    setup_of,
    titles_of,
    too_dense,
)
from jaxsparse._resampling.study.scores import SCORES, MethodResult, held_out_score_names, score_of
from jaxsparse._results.report import describe_p_value, feature_labels, with_interval
from jaxsparse.plot._held_out import calibration, roc_curves
from jaxsparse.plot._page import picture, write_page
from jaxsparse.plot._style import styles_of

_MOST_FEATURES, _MOST_CLUSTERS, _CORRELATION = 20, 10, 0.8
# Beyond so many methods, only the first is compared with each of the others.
_MOST_FOR_ALL_PAIRS = 4


def write_report(study: Study, path: str | os.PathLike[str], X: Any) -> None:
    """See `Study.report`."""
    titles = {name: TITLES.get(title, title) for name, title in titles_of(study).items()}
    results = [study[name] for name in study]
    names, has_splits = held_out_score_names(results[0]), len(study.train) > 1
    linear = linear_methods(study)
    write_page(
        "report.html",
        path,
        study=study,
        titles=titles,
        linear_titles=[titles[name] for name in linear],
        has_estimators=len(linear) < len(results),
        colours=[styles_of(study)[name].color for name in linear],
        n_splits=len(study.train),
        is_in_time=is_in_time(study),
        is_rolling=is_rolling(study),
        n_rows=study.train.shape[1],
        n_features=results[0].coef.shape[-1],
        counts=outcome_counts(study),
        has_kept=has_kept(study),
        n_train=count_rows(study.train),
        n_test=count_rows(study.test),
        problems=problems_of(study),
        scores={SCORES[name].label: [_score(own, name) for own in results] for name in names},
        sizes=[
            f"{study[name].n_selected.mean():.1f}" if name in linear else "not known"
            for name in study
        ],
        comparisons=_comparisons(study, titles, names[:2]) if has_splits else [],
        calibrations=[own.calibration() for own in results] if has_predictions(study) else None,
        calibration_plot=has_predictions(study) and picture(calibration, study),
        roc_plot=study.classes and has_predictions(study) and picture(roc_curves, study),
        stabilities=[with_interval(*study[name].stability(), ".2f") for name in linear],
        dense=[TITLES.get(title, title) for title in too_dense(study)],
        features=_features(study) if linear else None,
        clusters=None if X is None or not linear else _clusters(study, X),
        correlation=_CORRELATION,
        accounts=accounts_of(study),
        setup=setup_of(study),
        seconds=sum(own.seconds for own in results),
    )


def _score(result: MethodResult, name: str) -> str:
    values, form = score_of(result, name), SCORES[name].format
    mean = np.nan if np.isnan(values).all() else float(np.nanmean(values))
    return (
        with_interval(mean, *result.interval(name), form) if len(values) > 1 else f"{mean:{form}}"
    )


def _comparisons(study: Study, titles: dict[str, str], names: list[str]) -> list[list[str]]:
    pairs = list(combinations(study.methods, 2))
    if len(study.methods) > _MOST_FOR_ALL_PAIRS:
        pairs = pairs[: len(study.methods) - 1]
    rows = []
    for first, second in pairs:
        for name in names:
            difference, low, high, p_value = study.compare(first, second, name)
            if np.isnan(difference):
                continue
            better = first if (difference > 0) == SCORES[name].higher_is_better else second
            rows.append(
                [
                    f"{titles[first]} minus {titles[second]}",
                    SCORES[name].label,
                    with_interval(difference, low, high, f"+{SCORES[name].format}"),
                    describe_p_value(p_value),
                    f"{titles[better]} did better" if p_value < 0.05 else "no clear difference",
                ]
            )
    return rows


def _features(study: Study) -> list[tuple[str, list[tuple[float, str]]]]:
    """Names, each with every method's frequency, and the sign that it gives nine times in ten."""
    features, frequency = most_selected(study, _MOST_FEATURES)

    def sign(coef: np.ndarray) -> str:
        if coef.ndim > 1 or not len(coef := coef[np.abs(coef) > 0]):  # classes have no one sign
            return ""
        return (
            "+"
            if np.mean(coef > 0) >= 0.9
            else "\N{MINUS SIGN}"
            if np.mean(coef < 0) >= 0.9
            else "±"
        )

    return [
        (
            marked(study, j, name),
            [
                (share, sign(study[m].coef[..., j]))
                for m, share in zip(linear_methods(study), shares, strict=True)
            ],
        )
        for j, name, shares in zip(
            features, feature_labels(features, study.feature_names), frequency, strict=True
        )
    ]


def _clusters(study: Study, X: Any) -> list[tuple[tuple[str, ...], list[tuple[float, str]]]]:
    frame = study.cluster_frequency(X, _CORRELATION)
    return [
        (row["members"], [(row[f"{method}_frequency"], "") for method in linear_methods(study)])
        for _, row in frame[frame["size"] > 1].head(_MOST_CLUSTERS).iterrows()
    ]
