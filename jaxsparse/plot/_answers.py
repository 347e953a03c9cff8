"""An analysis as one HTML page. `answers.html` lays it out."""

import os
from typing import Any

from jaxsparse._resampling.analysis import wording
from jaxsparse._resampling.analysis.result import Analysis, problems_of_analysis
from jaxsparse._resampling.evaluation.result import Evaluation, printed_tables
from jaxsparse.plot._evaluation import plots_of, reliability, risk_groups, thresholds
from jaxsparse.plot._page import picture, write_page

_MOST_FEATURES, _MOST_STAND_INS = 15, 30
_CAPTIONS = {
    risk_groups: "Kaplan-Meier curves of the held-out risk groups",
    thresholds: "Sensitivity, specificity and precision by threshold",
    reliability: "Observed outcomes against held-out predictions",
}


def write_answers(answer: Analysis, path: str | os.PathLike[str]) -> None:
    """See `Analysis.report`."""
    performance = answer.performance
    write_page(
        "answers.html",
        path,
        answer=answer,
        problems=problems_of_analysis(answer),
        questions=wording.answers(answer),
        features=wording.feature_table(answer, _MOST_FEATURES),
        stand_ins=wording.stand_ins(answer, _MOST_STAND_INS),
        scores=printed_tables(performance) if performance else [],
        pictures=_pictures(performance) if performance else [],
    )


def _pictures(performance: Evaluation) -> list[tuple[Any, str]]:
    return [(picture(draw, performance), _CAPTIONS[draw]) for draw in plots_of(performance)]
