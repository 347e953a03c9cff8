"""What `analyze` returns."""

import dataclasses
import os
import textwrap
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsparse._families import FAMILIES
from jaxsparse._inputs.labels import Labels
from jaxsparse._models.model import STATIC
from jaxsparse._resampling.analysis import wording
from jaxsparse._resampling.analysis.limits import Reasons
from jaxsparse._resampling.calibration import CalibratedFit
from jaxsparse._resampling.discoveries.select import Discoveries
from jaxsparse._resampling.evaluation.result import Evaluation
from jaxsparse._resampling.study.intervals import Comparison
from jaxsparse._results.report import Summarised, feature_frame, table


class Effect(NamedTuple):
    """An odds ratio, hazard ratio, rate ratio or slope.

    Attributes:
        estimate: It is 0 or infinite under separation.
        low: The lower end of its 95% interval.
        high: The upper end.
    """

    estimate: float
    low: float
    high: float


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Analysis(Summarised):
    """The answers of `analyze`. It prints as sentences and one table, and can be saved.

    Where the rows were too few for a question, its answer is None or NaN, and the summary says why.

    Attributes:
        performance: Of the procedure that made `model`, on rows that each of its fits had not seen.
        model: A calibrated lasso, to predict with and to save.
        family: The name of the likelihood.
        fdr: The false discovery rate that was asked for.
        feature_names: The features' names, if X was a data frame.
        description: The rows and the outcome, in words.
        methods: Paragraphs from which someone could repeat the analysis.
    """

    performance: Evaluation | None
    model: CalibratedFit | None
    _necessary: Discoveries | None
    _p_value: np.ndarray
    _gain: np.ndarray  # (4,) as in `Comparison`
    _score: np.ndarray  # (3,) on the link's scale, as are the effects among the next
    _columns: dict[str, np.ndarray]  # as in `blank_columns`
    _kept: np.ndarray  # (p,) a mask of the covariates
    _counts: np.ndarray  # the weight of each class
    _labels: Labels | None
    family: str = dataclasses.field(metadata=STATIC)
    fdr: float = dataclasses.field(metadata=STATIC)
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata=STATIC)
    description: str = dataclasses.field(metadata=STATIC)
    methods: str = dataclasses.field(metadata=STATIC)
    _covariates: str = dataclasses.field(metadata=STATIC)  # a phrase for them
    _reasons: Reasons = dataclasses.field(metadata=STATIC)
    _troubles: tuple[str, ...] = dataclasses.field(metadata=STATIC)

    @property
    def p_value(self) -> float:
        """Of the test that no feature is related to the outcome, beyond `keep`."""
        return float(self._p_value)

    @property
    def added_value(self) -> Comparison | None:
        """The held-out gain over a model of `keep` and any offset alone; None without those.

        It is a rise in AUC, Harrell's C or R²; or for counts and K classes, a fall in deviance and
        in log loss. So above 0 is better.
        """
        return None if np.isnan(self._gain[0]) else Comparison(*map(float, self._gain))

    @property
    def score_effect(self) -> Effect | None:
        """That of one standard deviation of the features' held-out score, beside `keep`."""
        return None if np.isnan(self._score[0]) else Effect(*map(float, self._effect(self._score)))

    @property
    def features(self) -> Any:
        """A pandas frame with a row for each feature.

        - `associated`: related to the outcome on its own, given `keep`. `statistic` is about a
          z-score, `p_value` its own, and `q_value` the least `fdr` at which it is associated.
        - `in_signature`: it entered at `step`, with `step_p_value`. `stands_in_for` names the
          member that a feature could replace.
        - `necessary`: it adds to all the others, or its `group` does.
        - `effect`, `low`, `high`: for an associated or `kept` feature, the odds ratio, hazard
          ratio, rate ratio or slope for a rise of `per`. That is one standard deviation, or the gap
          between a feature's only two values. Among K classes, `contrast` names the two compared.
        """
        own, p = self._columns, len(self._columns["step"])
        names = np.array([*(self.feature_names or (f"x{j}" for j in range(p))), None], object)
        columns = {
            "associated": own["q_value"] <= self.fdr,
            "in_signature": own["step"] >= 0,
            "necessary": ~self._kept & (self._necessary.selected if self._necessary else False),
            "kept": self._kept,
            **{name: self._effect(own[name]) for name in ("effect", "low", "high")},
            **{name: own[name] for name in ("per", "statistic", "p_value", "q_value")},
            "step": np.where(own["step"] < 0, np.nan, own["step"] + 1),
            "step_p_value": own["step_p_value"],
            "stands_in_for": names[own["stands_in_for"]],
        }
        if (own["class"] != own["against"]).any():
            classes: Any = self.classes
            pairs = zip(own["class"], own["against"], strict=True)
            columns["contrast"] = [
                None if a == b else f"{classes[a]} vs {classes[b]}" for a, b in pairs
            ]
        if self._necessary and self._necessary.feature_groups:
            columns["group"] = self._necessary.feature_groups
        return feature_frame(columns, self.feature_names, self.classes)

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The negative and the positive class, or all those of a multinomial outcome."""
        return None if self._labels is None else self._labels.classes

    @property
    def converged(self) -> np.bool_:
        """Whether the model and every other lasso meet their certificates."""
        parts = self.model, self.performance, self._necessary
        return np.all([part.converged for part in parts if part is not None])

    def to_frame(self) -> Any:
        """The same as `features`."""
        return self.features

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page for a co-author, which needs no other file and no network.

        Args:
            path: The file's name. An earlier one is replaced only once the page is complete.
        """
        from jaxsparse.plot._answers import write_answers  # it draws, so it is in the outer layer

        write_answers(self, path)

    def _effect(self, slope: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return slope if FAMILIES[self.family].effect_name == "slope" else np.exp(slope)

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return ()

    def _lines(self) -> list[str]:
        wrap = textwrap.TextWrapper(98, break_long_words=False, break_on_hyphens=False).wrap
        lines = wrap(self.description)
        for question, paragraphs in wording.answers(self).items():
            lines += ["", question]
            for own in paragraphs:
                lines += ["  " + line for line in wrap(own)]
        header, rows, note = wording.feature_table(self, 10)
        return lines + ["", *table(header, rows), *wrap(note)] * bool(rows)

    def _problems(self) -> list[str]:
        return [*self._troubles, *(self._necessary._problems() if self._necessary else ())]


def problems_of_analysis(answer: Analysis) -> list[str]:
    """What must not pass in silence."""
    return answer._problems()
