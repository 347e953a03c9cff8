"""One method's results in a study."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from jaxsparse._inputs.checks import as_choice, as_scalar
from jaxsparse._models.model import Account
from jaxsparse._models.scikit import ESTIMATOR
from jaxsparse._numerics.status import Status
from jaxsparse._resampling.study.intervals import (
    Stability,
    as_level,
    corrected_t,
    instability_of,
    stability_of,
)
from jaxsparse._resampling.study.running import Ran
from jaxsparse._results.calibration import Calibration
from jaxsparse._results.held_out import HeldOutRows, StudyRows
from jaxsparse._results.kept import NOT_RECORDED
from jaxsparse._results.report import sparsity_ratio, spread


class Score(NamedTuple):
    """How a field of `MethodResult` appears in summaries and plots."""

    label: str
    format: str = ".3f"
    needs_truth: bool = False
    limits: tuple[float, float] = (0, 1)
    higher_is_better: bool = True


# Of those that a family has, the first two are its headlines.
SCORES = {
    "mce": Score("MCE", higher_is_better=False),
    "auc": Score("AUC"),
    "log_loss": Score("log loss", limits=(0, np.inf), higher_is_better=False),
    "sensitivity": Score("sensitivity"),
    "specificity": Score("specificity"),
    "concordance": Score("Harrell's C"),
    "deviance": Score("deviance", ".4g", limits=(0, np.inf), higher_is_better=False),
    "mse": Score("MSE", ".4g", limits=(0, np.inf), higher_is_better=False),
    "r2": Score("R²", limits=(-np.inf, 1)),
    "brier": Score("Brier score", higher_is_better=False),
    "average_precision": Score("average precision"),
    "n_selected": Score("features selected", ".1f", limits=(0, np.inf)),
    "support_sensitivity": Score("true features found", needs_truth=True),
    "support_specificity": Score("others left out", needs_truth=True),
    "support_precision": Score("selected that are true", needs_truth=True),
}
_FROM_PREDICTIONS = ("brier", "average_precision")
_SHARES_OF_ROWS = ("mce", "auc", "sensitivity", "specificity")


def _test_score(name: str, meaning: str) -> Any:
    def get(result: "MethodResult") -> np.ndarray:
        if name not in result._scores:
            raise AttributeError(f"this family has no {name}; its scores are {[*result._scores]}")
        return result._scores[name]

    return property(get, doc=meaning)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class MethodResult:
    """One method's fits and test scores. Arrays are (n_splits,) unless marked.

    A scikit-learn estimator has NaN for its coefficients, and for all that follows from them. Its
    `status` says only that it was fitted: it gives its own warnings.

    Attributes:
        coef: (n_splits, p) coefficients, on the scale of X; for K classes, (n_splits, K, p).
        intercept: The linear predictor at x = 0.
        lam: The chosen lambda; NaN for a method without one.
        gamma: The penalty's second parameter, which the relaxed lasso chooses; or NaN.
        status: `Status` values. A split is converged when its fit and all its folds are.
        n_steps: The solver's steps, summed over the split's fit and folds.
        n_failed_folds: How many of the split's folds did not converge.
        at_grid_end: Whether a `lam` beyond the grid's end may be better.
        split_seconds: The time that one core or accelerator spent on the split's batch, divided
            by the batch's size. On a CPU, a batch is one split, or up to 16 quick ones.
        seconds: The wall-clock time of all splits together, without compiling.
    """

    coef: np.ndarray
    intercept: np.ndarray
    lam: np.ndarray
    gamma: np.ndarray
    status: np.ndarray
    n_steps: np.ndarray
    n_failed_folds: np.ndarray
    at_grid_end: np.ndarray
    split_seconds: np.ndarray
    seconds: float
    _scores: dict[str, np.ndarray]
    _n_rows: np.ndarray  # for training, with weight
    _test_eta: np.ndarray  # (n_splits, most test rows): their linear predictor, in order
    _true_coef: np.ndarray | None
    _rows: StudyRows | None
    _account: Account | None = dataclasses.field(metadata={"static": True})

    mce = _test_score("mce", "For classes: how often the most probable one is wrong.")
    auc = _test_score("auc", "For classes: the area under the ROC curve, with ties as half.")
    log_loss = _test_score("log_loss", "For classes: the mean negative log-likelihood.")
    sensitivity = _test_score("sensitivity", "For classes: the fraction of positives called so.")
    specificity = _test_score("specificity", "For classes: the fraction of negatives called so.")
    concordance = _test_score("concordance", "For survival: Harrell's C, with ties as half.")
    deviance = _test_score("deviance", "For counts and survival: the mean deviance.")
    mse = _test_score("mse", "For quantities and counts: the mean squared error.")
    r2 = _test_score("r2", "For quantities and counts: 1 less `mse` over the test rows' variance.")

    @property
    def brier(self) -> np.ndarray:
        """For classes: the mean squared error of the probabilities."""
        return self._held_out_rows().brier()

    @property
    def average_precision(self) -> np.ndarray:
        """For classes: the area under the precision-recall curve. Chance gives the prevalence."""
        return self._held_out_rows().average_precision()

    @property
    def held_out(self) -> np.ndarray:
        """(n_splits, n) the test rows' expected outcomes, and NaN for the other rows.

        Classes and risks are as in `CVFit.held_out`.
        """
        return self._recorded.expected(self._test_eta)

    def calibration(self) -> Calibration:
        """How the outcomes compare with `held_out`, over all the splits."""
        return self._held_out_rows().calibration()

    def interval(self, metric: str | None = None, level: float = 0.95) -> tuple[float, float]:
        """`(low, high)` for the mean of a test score, corrected for the splits' overlap.

        It is for the method's score on new rows, averaged over data sets like this one. With
        `order`, the blocks do not overlap, and it is Student's interval over them: for the mean
        score of the splits' own models, in periods like those.

        Args:
            metric: A score, such as "auc" or "mse"; by default AUC, or else the family's error.
            level: The interval's confidence.
        """
        metric, level, rows = as_metric(self, metric), as_level(level), self._recorded
        _, low, high, _ = corrected_t(
            score_of(self, metric),
            rows.test_per_train,
            instability_of(rows.test, self._test_eta),
            level,
        )
        least, most = SCORES[metric].limits
        if metric in _SHARES_OF_ROWS and rows.n_in_rarer_class:
            # Scores near perfect hardly vary, but few rows without an error prove only so much.
            unseen = 1 - ((1 - level) / 2) ** (1 / rows.n_in_rarer_class)
            low, high = (
                (low, max(high, unseen)) if metric == "mce" else (min(low, 1 - unseen), high)
            )
        return float(np.clip(low, least, most)), float(np.clip(high, least, most))

    def stability(self, level: float = 0.95) -> Stability:
        """Nogueira's index of how far the splits select the same features, with its interval."""
        return stability_of(self._selected[~np.isnan(self._sizes).any(axis=1)], as_level(level))

    def at_prevalence(self, prevalence: float | None = None) -> "MethodResult":
        """The same fits where the positive class has another share; by default the data's own.

        This undoes the shift of balanced splits. Each intercept moves by the change in the log
        odds, and the test rows are weighted to that share, so every score describes such a
        population. Classes are still called at a probability of 0.5.
        """
        rows = self._recorded
        if not rows.family.outcome.is_binary:
            raise ValueError(
                f"at_prevalence needs classes, and only two, but the family is {rows.family.name!r}"
            )
        if prevalence is None:
            prevalence = float(rows.prevalence(np.ones(len(rows.y), bool)))
        rule = "between 0 and 1"
        share = as_scalar("prevalence", prevalence, np.dtype(float), lambda v: 0 < v < 1, rule)
        shift = scipy.special.logit(share) - scipy.special.logit(
            rows.prevalence(rows.train) if rows.share is None else rows.share
        )
        eta = (self._test_eta + np.reshape(shift, (-1, 1))).astype(self._test_eta.dtype)
        rows = dataclasses.replace(rows, share=np.asarray(share))
        return dataclasses.replace(
            self,
            intercept=self.intercept + shift,
            _test_eta=eta,
            _rows=rows,
            _scores=rows.with_predictions(eta).scores(),
        )

    @property
    def _recorded(self) -> StudyRows:
        if self._rows is None:
            raise AttributeError(NOT_RECORDED)
        return self._rows

    def _held_out_rows(self) -> HeldOutRows:
        return self._recorded.with_predictions(self._test_eta)

    @property
    def converged(self) -> np.ndarray:
        """Whether the split's fit and all its folds meet their certificates."""
        return self.status == Status.CONVERGED

    @property
    def n_selected(self) -> np.ndarray:
        """How many features each split selected."""
        return self._if_linear(self._selected.sum(axis=1))

    @property
    def n_nonzero(self) -> np.ndarray:
        """`n_selected`, under the name that it has in a single fit."""
        return self.n_selected

    @property
    def sparsity_ratio(self) -> np.ndarray:
        """`n_selected * log(p) / n`. Above 0.5, the rows are too few to trust the support."""
        return sparsity_ratio(self.n_selected, self.coef.shape[-1], self._n_rows)

    @property
    def selection_frequency(self) -> np.ndarray:
        """(p,) the fraction of splits that selected each feature."""
        return self._if_linear(np.mean(self._selected, axis=0))

    @property
    def support_sensitivity(self) -> np.ndarray:
        """The fraction of the true features that were selected. Needs `true_coef`."""
        return self._if_linear(_share(self._selected, among=self._truth))

    @property
    def support_specificity(self) -> np.ndarray:
        """The fraction of the other features that were left out. Needs `true_coef`."""
        return self._if_linear(_share(~self._selected, among=~self._truth))

    @property
    def support_precision(self) -> np.ndarray:
        """The fraction of the selected features that are true; NaN if none. Needs `true_coef`."""
        return _share(self._truth, among=self._selected)

    def to_frame(self) -> Any:
        """A pandas frame with a row for each split."""
        import pandas as pd

        fields = [*score_names(self), "lam", "converged", "gamma", "sparsity_ratio"]
        fields.sort(key=_FROM_PREDICTIONS.__contains__)  # programs may take the rest by position
        return pd.DataFrame({field: getattr(self, field) for field in fields}).rename_axis("split")

    def _if_linear(self, values: np.ndarray) -> np.ndarray:
        return values if is_linear(self) else np.full(values.shape, np.nan)

    @property
    def _selected(self) -> np.ndarray:
        return self._sizes > 0  # which NaN is not

    @property
    def _sizes(self) -> np.ndarray:
        """(n_splits, p) the largest over any classes."""
        return np.abs(self.coef).reshape(len(self.coef), -1, self.coef.shape[-1]).max(axis=1)

    @property
    def _truth(self) -> np.ndarray:
        if self._true_coef is None:
            raise AttributeError("model recovery needs the true features: pass true_coef to mccv")
        return self._true_coef != 0

    def __repr__(self) -> str:
        scores = (f"{SCORES[name].label} {spread_of(self, name)}" for name in score_names(self)[:2])
        if not is_linear(self):
            return f"{len(self.status)} splits: {', '.join(scores)}"
        return (
            f"{len(self.status)} splits, {self.converged.sum()} converged: {', '.join(scores)}, "
            f"{spread_of(self, 'n_selected')} features"
        )


def method_result(
    ran: Ran, true_coef: np.ndarray | None, rows: StudyRows, account: Account
) -> MethodResult:
    """From what the driver collected."""
    arrays = dict(ran.arrays)
    return MethodResult(
        _scores={score: arrays.pop(score) for score in SCORES if score in arrays},
        _test_eta=arrays.pop("test_eta"),
        _n_rows=arrays.pop("n_rows"),
        **arrays,
        seconds=ran.seconds,
        _true_coef=true_coef,
        _rows=rows,
        _account=account,
    )


def is_linear(result: MethodResult) -> bool:
    """Whether it has coefficients, and so selects features."""
    return result._account is None or not result._account.procedure.startswith(ESTIMATOR)


def total_steps(counts: Any) -> int:
    """Their sum; or -1 if any is, as in a result from before steps were counted."""
    return -1 if np.min(counts) < 0 else int(np.sum(counts, dtype=np.int64))


def _share(hits: np.ndarray, among: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.sum(hits & among, axis=-1) / np.sum(among, axis=-1)


def score_names(result: MethodResult) -> list[str]:
    """Those that it has, the headlines first."""
    known = [name for name, s in SCORES.items() if s.needs_truth and result._true_coef is not None]
    return [*held_out_score_names(result), "n_selected", *known]


def held_out_score_names(result: MethodResult) -> list[str]:
    """Those of its scores that come from the test rows."""
    has_more = "auc" in result._scores and result._rows is not None
    return [*(name for name in SCORES if name in result._scores), *_FROM_PREDICTIONS * has_more]


def as_metric(result: MethodResult, metric: str | None) -> str:
    """The score for an interval or a test, by a name that the user gave."""
    if len(result.status) < 2:
        raise ValueError("an interval or a test needs at least 2 splits, but the study has 1")
    names = held_out_score_names(result)
    default = "auc" if "auc" in names else names[0]
    return as_choice("metric", default if metric is None else metric, names)


def score_of(result: MethodResult, name: str) -> np.ndarray:
    """A score, by a name that the user gave."""
    if SCORES[as_choice("score", name, SCORES)].needs_truth and result._true_coef is None:
        raise ValueError(f"score {name!r} needs the true features: pass true_coef to the study")
    return getattr(result, as_choice("score", name, score_names(result)))


def spread_of(result: MethodResult, name: str) -> str:
    """A score's mean and deviation, for a table."""
    return spread(score_of(result, name), SCORES[name].format)
