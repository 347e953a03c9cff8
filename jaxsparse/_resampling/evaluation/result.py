"""What `evaluate` returns."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.labels import Labels
from jaxsparse._models.model import STATIC
from jaxsparse._resampling.evaluation.risk_groups import GROUP_NAMES
from jaxsparse._resampling.evaluation.scores import SCORERS
from jaxsparse._resampling.study.scores import SCORES, Score
from jaxsparse._results.report import (
    OfFamily,
    describe_outcome,
    describe_p_value,
    table,
    with_interval,
)

LABELS = {name: SCORES[name] for name in SCORERS} | {
    "calibration_slope": Score("calibration slope", ".2f"),
    "calibration_in_the_large": Score("calibration in the large", ".3g"),
}
_AT_HALF = ("sensitivity", "specificity")
# A pytree sorts its keys, so a table's columns are put in order when it is shown.
_COLUMNS = (
    *("threshold", "class", "group", "time", "flagged", *_AT_HALF, "precision", "auc", "brier"),
    *("predicted", "observed", "survival", "at_risk", "events", "censored"),
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Evaluation(OfFamily):
    """How well predictions did on rows that their model has not seen.

    In each table, a column such as `auc` has its interval in `auc_low` and `auc_high`.

    Attributes:
        classes: The model's, if it has any. Of two, the second is the positive one.
        feature_names: The model's, if it has any.
        converged: Whether the model met its certificate.
        n_rows: How many rows were scored.
        n_events: How many of those had an event, or the positive class; else None.
        level: The confidence of every interval.
        notes: A sentence for each reason that a score is NaN, or that rows were left out.
        suggested_threshold: For two classes whose predictions vary, their mean; else NaN. It suits
            you if sensitivity and specificity matter equally, and is not tuned to the outcomes.
        log_rank_p_value: For survival, of the test that the risk groups fare alike; else NaN. With
            groups, an order or weights, it is the larger of that and the robust score test's,
            which is referred to an F distribution.
    """

    _family: Family = dataclasses.field(metadata=STATIC)
    classes: tuple[Any, ...] | None = dataclasses.field(metadata=STATIC)
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata=STATIC)
    converged: np.ndarray
    n_rows: int = dataclasses.field(metadata=STATIC)
    n_events: int | None = dataclasses.field(metadata=STATIC)
    level: float = dataclasses.field(metadata=STATIC)
    notes: tuple[str, ...] = dataclasses.field(metadata=STATIC)
    suggested_threshold: np.ndarray
    log_rank_p_value: np.ndarray
    _scores: dict[str, np.ndarray]  # (3,): the estimate, and the interval's ends
    _tables: dict[str, dict[str, np.ndarray]]

    def to_frame(self) -> Any:
        """A pandas frame with a row for each score, and the columns estimate, low and high.

        `mce`, `sensitivity` and `specificity` call the most probable class. A `calibration_slope`
        below 1 says that the predictions are too extreme, and a `calibration_in_the_large` below 0
        that they are too high, on the link's scale.
        """
        import pandas as pd

        names = pd.Index([name for name in LABELS if name in self._scores], name="score")
        return pd.DataFrame(
            [self._scores[name] for name in names], names, ["estimate", "low", "high"]
        )

    def by_threshold(self) -> Any:
        """For two classes, a frame of the rows `flagged` above each threshold of probability, and
        their `sensitivity`, `specificity` and `precision`."""
        return self._frame("thresholds", "by_threshold needs two classes", "threshold")

    def by_time(self) -> Any:
        """For survival, a frame with each time's cumulative/dynamic `auc` and `brier` score, the
        mean `predicted` risk of an event by then, and the `observed` risk, by Kaplan-Meier."""
        return self._frame("times", "by_time needs a survival model, and times", "time")

    def kaplan_meier(self) -> Any:
        """For survival, a frame of each risk group's curve: its `survival` after each time, and
        the rows `at_risk`, with `events` and `censored` then. The groups are thirds of the risk."""
        return self._frame("curves", "kaplan_meier needs a survival model", "group", "time")

    def reliability(self) -> Any:
        """A frame of the mean `predicted` and `observed` outcome, in bins of the prediction.

        Each of K classes has its own bins. For survival, the bins are the risk groups, and the
        outcome is an event by each time.
        """
        return self._frame("reliability", "reliability needs times", "class", "group", "time")

    def _frame(self, name: str, needs: str, *index: str) -> Any:
        import pandas as pd

        if not (own := self._tables.get(name)):
            raise ValueError(" ".join([f"{needs}, which this evaluation lacks.", *self.notes]))
        columns = (name + end for name in _COLUMNS for end in ("", "_low", "_high"))
        frame = pd.DataFrame({name: own[name] for name in columns if name in own})
        if "group" in own:
            frame["group"] = np.array(GROUP_NAMES[own["group"].max() + 1])[own["group"]]
        if "class" in own and own["class"].any():
            frame["class"] = np.array(self.classes, object)[own["class"]]
        elif "class" in own:
            return frame.drop(columns="class").rename_axis("bin")
        return frame.set_index([name for name in index if name in own])

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return ()

    def _lines(self) -> list[str]:
        labels = self.classes and Labels(np.zeros(len(self.classes)), self.classes)
        kind = "positive" if self.classes else "with an event"
        events = "" if self.n_events is None else f", {self.n_events:,} {kind}"
        lines = [line for own in printed_tables(self) for line in ("", *table(*own))][1:]
        if np.isfinite(self.suggested_threshold):
            lines.append(
                f"Try a threshold of {self.suggested_threshold:g}, the mean prediction, if "
                "sensitivity and specificity matter equally."
            )
        if np.isfinite(p_value := float(self.log_rank_p_value)):
            lines.append(f"The log-rank test's p-value is {describe_p_value(p_value)}.")
        return [
            f"Scores on {self.n_rows:,} held-out rows{events} "
            f"({describe_outcome(self._family, labels or None)})",
            *lines,
            *self.notes,
        ]

    def _problems(self) -> list[str]:
        return [] if self.converged else ["The model did not converge; its own summary says why."]


def printed_tables(evaluation: Evaluation) -> list[tuple[list[str], list[list[str]]]]:
    """The header and the rows of each table of its summary."""
    rows = [
        [
            score.label + " at 0.5" * (name in _AT_HALF),
            with_interval(own[0], own[1], own[2], score.format),
        ]
        for name, score in LABELS.items()
        if (own := evaluation._scores.get(name)) is not None
    ]
    printed = [(["score", f"estimate ({100 * evaluation.level:g}% interval)"], rows)]
    if cuts := evaluation._tables.get("thresholds"):
        names = (*_AT_HALF, "precision")
        rows = [
            [f"{cut:g}", f"{cuts['flagged'][i]:,}", *(_cell(cuts, name, i) for name in names)]
            for i, cut in enumerate(cuts["threshold"])
        ]
        printed.append((["threshold", "flagged", *names], rows))
    if times := evaluation._tables.get("times"):
        rows = [
            [
                *(f"{time:g}", _cell(times, "auc", i), _cell(times, "brier", i, ".3f")),
                *(f"{times['predicted'][i]:.2f}", _cell(times, "observed", i)),
            ]
            for i, time in enumerate(times["time"])
        ]
        printed.append((["time", "AUC", "Brier score", "predicted risk", "observed risk"], rows))
    if (curves := evaluation._tables.get("curves")) and np.isfinite(evaluation.log_rank_p_value):
        events = np.bincount(curves["group"], curves["events"]).astype(int)
        sizes = events + np.bincount(curves["group"], curves["censored"]).astype(int)
        groups = zip(GROUP_NAMES[len(sizes)], sizes, events, strict=True)
        rows = [[name, f"{size:,}", f"{count:,}"] for name, size, count in groups]
        printed.append((["risk group", "rows", "events"], rows))
    return printed


def _cell(columns: dict[str, np.ndarray], name: str, row: int, form: str = ".2f") -> str:
    value, low, high = (columns[name + end][row] for end in ("", "_low", "_high"))
    return with_interval(value, low, high, form)


def tables_of(evaluation: Evaluation) -> dict[str, dict[str, np.ndarray]]:
    """The columns of each table that it has."""
    return {name: own for name, own in evaluation._tables.items() if own}
