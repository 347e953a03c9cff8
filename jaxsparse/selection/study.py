"""What `mccv` returns, and its summary."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsparse._core.checks import as_choice
from jaxsparse._core.labels import Labels
from jaxsparse._core.report import (
    Summarised,
    describe_outcome,
    feature_frame,
    ranked,
    spread,
    table,
)
from jaxsparse._core.status import Status, describe_failures
from jaxsparse.selection.cv import SHORT_GRID


class Score(NamedTuple):
    """How a field of `MethodResult` appears in summaries and plots."""

    label: str
    digits: int = 3
    needs_truth: bool = False


SCORES = {
    "mce": Score("MCE"),
    "auc": Score("AUC"),
    "log_loss": Score("log loss"),
    "sensitivity": Score("sensitivity"),
    "specificity": Score("specificity"),
    "n_selected": Score("features selected", digits=1),
    "support_sensitivity": Score("share of true found", needs_truth=True),
    "support_specificity": Score("share of others left out", needs_truth=True),
    "support_precision": Score("share of selected true", needs_truth=True),
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class MethodResult:
    """One method's fits and test scores. Arrays are (n_splits,) unless marked.

    Attributes:
        mce: The misclassification error at a probability of 0.5.
        auc: The area under the ROC curve, with ties counted as half.
        log_loss: The mean negative log-likelihood.
        sensitivity: The share of positive rows that were called positive.
        specificity: The share of negative rows that were called negative.
        coef: (n_splits, p) coefficients, on the scale of X.
        intercept: The linear predictor at x = 0.
        lam: The chosen lambda; NaN for the RVM.
        status: `Status` values. A split is converged when its fit and all its folds are.
        n_failed_folds: How many of the split's folds did not converge.
        at_grid_end: Whether `lam` is the grid's smallest.
        split_seconds: The time that one core or accelerator spent on the split's batch, divided
            by the batch's size. On a CPU, a batch is one split, or up to 16 quick ones.
        seconds: The wall-clock time of all splits together, without compiling.
    """

    mce: np.ndarray
    auc: np.ndarray
    log_loss: np.ndarray
    sensitivity: np.ndarray
    specificity: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    lam: np.ndarray
    status: np.ndarray
    n_failed_folds: np.ndarray
    at_grid_end: np.ndarray
    split_seconds: np.ndarray
    seconds: float
    _test_eta: np.ndarray  # (n_splits, n_test): the linear predictor of the test rows, in order
    _true_coef: np.ndarray | None

    @property
    def converged(self) -> np.ndarray:
        """Whether the split's fit and all its folds meet their certificates."""
        return self.status == Status.CONVERGED

    @property
    def n_selected(self) -> np.ndarray:
        """How many features each split selected."""
        return np.count_nonzero(self.coef, axis=1)

    @property
    def selection_frequency(self) -> np.ndarray:
        """(p,) the share of splits that selected each feature."""
        return np.mean(self.coef != 0, axis=0)

    @property
    def support_sensitivity(self) -> np.ndarray:
        """The share of the true features that were selected. Needs `true_coef`."""
        return _share(self.coef != 0, among=self._truth)

    @property
    def support_specificity(self) -> np.ndarray:
        """The share of the other features that were left out. Needs `true_coef`."""
        return _share(self.coef == 0, among=~self._truth)

    @property
    def support_precision(self) -> np.ndarray:
        """The share of the selected features that are true; NaN if none. Needs `true_coef`."""
        return _share(self._truth, among=self.coef != 0)

    def to_frame(self) -> Any:
        """A pandas frame with a row for each split."""
        import pandas as pd

        fields = [*self._score_names, "lam", "converged"]
        return pd.DataFrame({field: getattr(self, field) for field in fields}).rename_axis("split")

    @property
    def _truth(self) -> np.ndarray:
        if self._true_coef is None:
            raise AttributeError("model recovery needs the true features: pass true_coef to mccv")
        return self._true_coef != 0

    @property
    def _score_names(self) -> list[str]:
        known = self._true_coef is not None
        return [name for name, score in SCORES.items() if known or not score.needs_truth]

    def _score(self, name: str) -> np.ndarray:
        if as_choice("score", name, SCORES) not in self._score_names:
            raise ValueError(f"score {name!r} needs the true features: pass true_coef to the study")
        return getattr(self, name)

    def __repr__(self) -> str:
        return (
            f"{len(self.mce)} splits, {self.converged.sum()} converged: MCE {spread(self.mce)}, "
            f"AUC {spread(self.auc)}, {spread(self.n_selected, 1)} features"
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Study(Summarised):
    """The methods' results on the same splits. `study["lasso"]` is a `MethodResult`.

    Attributes:
        train: (n_splits, n) masks of each split's training rows.
        test: (n_splits, n) masks of its test rows.
        compile_seconds: The time spent compiling, for all methods.
        methods: The methods' names.
        balanced: Whether the larger class was undersampled.
        feature_names: The names that were given, if any.
    """

    train: np.ndarray
    test: np.ndarray
    compile_seconds: float
    _results: tuple[MethodResult, ...]
    _y: np.ndarray  # (n,), with 1 for the positive class
    _weight: np.ndarray
    _labels: Labels
    methods: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    balanced: bool = dataclasses.field(metadata={"static": True})
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata={"static": True})

    def __getitem__(self, method: str) -> MethodResult:
        if method not in self.methods:
            raise KeyError(f"the study has no method {method!r}; it has {list(self.methods)}")
        return self._results[self.methods.index(method)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.methods)

    @property
    def classes(self) -> tuple[object, object]:
        """The negative and the positive class."""
        return self._labels.classes

    def to_frame(self, rows: str = "features") -> Any:
        """A pandas frame.

        Args:
            rows: "features" gives each method's selection frequency and mean coefficient.
                "splits" gives a row for each method and split, with its scores.
        """
        if as_choice("rows", rows, ("features", "splits")) == "splits":
            import pandas as pd

            frames = {method: self[method].to_frame() for method in self}
            return pd.concat(frames, names=["method"]).reset_index()
        columns = {}
        for method in self:
            columns[f"{method}_frequency"] = self[method].selection_frequency
            columns[f"{method}_mean_coef"] = self[method].coef.mean(axis=0)
        return feature_frame(columns, self.feature_names, self.classes)

    @property
    def _true_coef(self) -> np.ndarray | None:
        return self._results[0]._true_coef

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return ()

    def _lines(self) -> list[str]:
        splits = f"{len(self.train)} splits" if len(self.train) > 1 else "1 split"
        lines = [
            f"Monte Carlo cross-validation ({describe_outcome('binomial', self._labels)})",
            f"{splits} of {self.train[0].sum()} training and {self.test[0].sum()} test rows, "
            f"with {self._results[0].coef.shape[1]} features",
            "",
            "Mean ± standard deviation over splits",
            *self._score_table(),
            *self._difference_table(),
            "",
            "Selected most often, with the share of splits",
            *self._frequency_table(),
            "",
            "Splits share rows, so spreads are not standard errors and imply no significance.",
        ]
        if self.balanced:
            lines.append("Classes were balanced, which shifts probabilities towards the rarer one.")
        return lines

    def _score_table(self) -> list[str]:
        rows = [
            [
                SCORES[name].label,
                *(spread(r._score(name), SCORES[name].digits) for r in self._results),
            ]
            for name in self._results[0]._score_names
        ]
        rows.append(["converged", *(f"{r.converged.sum()} of {len(r.mce)}" for r in self._results)])
        rows.append(["time", *(f"{r.seconds:.2f} s" for r in self._results)])
        return table(["", *self.methods], rows)

    def _difference_table(self) -> list[str]:
        lines = []
        for first, second in itertools.combinations(self.methods, 2):
            rows = []
            for label, name in (("MCE", "mce"), ("AUC", "auc"), ("features", "n_selected")):
                difference = getattr(self[first], name) - getattr(self[second], name)
                sign = np.sign(difference.round(6))
                shares = (f"{np.mean(sign == side):.0%}" for side in (-1, 0, 1))
                rows.append([label, spread(difference, SCORES[name].digits, "+"), *shares])
            header = ["", "difference", "lower", "equal", "higher"]
            lines += ["", f"Paired by split: {first} minus {second}", *table(header, rows)]
        return lines

    def _frequency_table(self) -> list[str]:
        features, frequency = self._most_selected(10)
        rows = [
            [self._feature_label(j), *(f"{share:.0%}" for share in shares)]
            for j, shares in zip(features, frequency, strict=True)
        ]
        return table(["feature", *self.methods], rows) if rows else ["  none"]

    def _most_selected(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` features, and a row for each of its frequency by method."""
        frequency = np.stack([result.selection_frequency for result in self._results], axis=1)
        order = ranked(frequency.sum(axis=1))[:count]
        return order, frequency[order]

    def _feature_label(self, j: int) -> str:
        return self._marked(j, f"x{j}" if self.feature_names is None else self.feature_names[j])

    def _marked(self, j: int, name: str) -> str:
        truth = self._true_coef
        return name if truth is None or not truth[j] else f"{name} (true)"

    def _problems(self) -> list[str]:
        problems = []
        for name, result in zip(self.methods, self._results, strict=True):
            problems += describe_failures(result.status, f"{name} splits")
            if n_folds := result.n_failed_folds.sum():
                problems.append(f"{n_folds} of the {name}'s folds did not converge.")
            if count := result.at_grid_end.sum():
                problems.append(
                    f"In {count} of {len(result.lam)} {name} splits, lambda is at {SHORT_GRID}."
                )
        return problems


def _share(hits: np.ndarray, among: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.sum(hits & among, axis=-1) / np.sum(among, axis=-1)
