"""What `mccv` returns, and its summary."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxsparse._inputs.checks import as_choice
from jaxsparse._inputs.labels import Labels
from jaxsparse._numerics.status import describe_failures
from jaxsparse._results.cv import SHORT_GRID
from jaxsparse._results.report import (
    LARGEST_SPARSITY_RATIO,
    TOO_DENSE,
    Summarised,
    describe_outcome,
    feature_frame,
    feature_labels,
    ranked,
    spread,
    table,
)
from jaxsparse._results.scores import (
    SCORES,
    MethodResult,
    score_names,
    score_of,
    spread_of,
    total_steps,
)

_METHODS_SIDE_BY_SIDE = 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Study(Summarised):
    """The methods' results on the same splits. `study["lasso"]` is a `MethodResult`.

    Attributes:
        train: (n_splits, n) masks of each split's training rows.
        test: (n_splits, n) masks of its test rows.
        compile_seconds: The time spent compiling, for all methods.
        methods: The methods' names.
        family: The name of the likelihood.
        balanced: Whether the larger class was undersampled.
        feature_names: The names that were given, if any.
    """

    train: np.ndarray
    test: np.ndarray
    compile_seconds: float
    _results: tuple[MethodResult, ...]
    _y: np.ndarray  # (n,), with 1 for the positive class
    _weight: np.ndarray
    _labels: Labels | None
    methods: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    family: str = dataclasses.field(metadata={"static": True})
    balanced: bool = dataclasses.field(metadata={"static": True})
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata={"static": True})

    def __getitem__(self, method: str) -> MethodResult:
        if method not in self.methods:
            raise KeyError(f"the study has no method {method!r}; it has {list(self.methods)}")
        return self._results[self.methods.index(method)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.methods)

    @property
    def converged(self) -> np.bool_:
        """Whether every split of every method has converged."""
        return np.all([result.converged for result in self._results])

    @property
    def n_steps(self) -> int:
        """The solvers' steps, summed over all methods and splits."""
        return total_steps([result.n_steps for result in self._results])

    @property
    def classes(self) -> tuple[Any, Any] | None:
        """The negative and the positive class of a binomial study."""
        return None if self._labels is None else self._labels.classes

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
    def _batch_shape(self) -> tuple[int, ...]:
        return ()

    def _lines(self) -> list[str]:
        splits = f"{len(self.train)} splits" if len(self.train) > 1 else "1 split"
        lines = [
            f"Monte Carlo cross-validation ({describe_outcome(self.family, self._labels)})",
            f"{splits} of {_count(self.train)} training and {_count(self.test)} test rows, "
            f"with {self._results[0].coef.shape[1]} features",
            "",
            "Mean ± standard deviation over splits",
            *self._score_table(),
            *self._difference_table(),
            "",
            "Selected most often, with the fraction of splits",
            *self._frequency_table(),
            "",
            "Splits overlap, so spreads are not standard errors and imply no significance.",
        ]
        if self.balanced:
            lines.append("Classes were balanced, which shifts probabilities towards the rarer one.")
        if dense := [m for m in self if self[m].sparsity_ratio.mean() > LARGEST_SPARSITY_RATIO]:
            lines.append(f"For {', '.join(dense)}: with s log(p) / n {TOO_DENSE} of a single fit.")
        return lines

    def _score_table(self) -> list[str]:
        def column(result: MethodResult) -> dict[str, str]:
            return {SCORES[name].label: spread_of(result, name) for name in score_names(result)} | {
                "s log(p) / n": spread(result.sparsity_ratio, ".2f"),
                "converged": f"{result.converged.sum()} of {len(result.status)}",
                "time": f"{result.seconds:.2f} s",
            }

        lines = []
        for first in range(0, len(self.methods), _METHODS_SIDE_BY_SIDE):
            methods = self.methods[first : first + _METHODS_SIDE_BY_SIDE]
            columns = [column(self[method]) for method in methods]
            rows = [[label, *(cells[label] for cells in columns)] for label in columns[0]]
            lines += ["", *table(["", *methods], rows)]
        return lines[1:]

    def _difference_table(self) -> list[str]:
        lines, first = [], self._results[0]
        names = {name: SCORES[name].label for name in score_names(first)[:2]}
        for method in self.methods[1:]:
            rows = []
            for name, label in (names | {"n_selected": "features"}).items():
                ours, theirs = score_of(first, name), score_of(self[method], name)
                sign = np.where(np.isclose(ours, theirs, 1e-6, 0), 0, np.sign(ours - theirs))
                shares = (f"{np.mean(sign == side):.0%}" for side in (-1, 0, 1))
                rows.append([label, spread(ours - theirs, SCORES[name].format, "+"), *shares])
            header = ["", "difference", "lower", "equal", "higher"]
            lines += [
                "",
                f"Paired by split: {self.methods[0]} minus {method}",
                *table(header, rows),
            ]
        return lines

    def _frequency_table(self) -> list[str]:
        features, frequency = most_selected(self, 10)
        rows = [
            [self._feature_label(j), *(f"{share:.0%}" for share in shares)]
            for j, shares in zip(features, frequency, strict=True)
        ]
        return table(["feature", *self.methods], rows) if rows else ["  none"]

    def _feature_label(self, j: int) -> str:
        return marked(self, j, feature_labels(np.array([j]), self.feature_names)[0])

    def _problems(self) -> list[str]:
        problems = []
        for name, result in zip(self.methods, self._results, strict=True):
            problems += describe_failures(result.status, f"{name} splits")
            if n_folds := result.n_failed_folds.sum():
                problems.append(f"{n_folds} of the {name}'s folds did not converge.")
            if count := np.isnan(score_of(result, score_names(result)[1])).sum():
                label = SCORES[score_names(result)[1]].label
                problems.append(f"{count} {name} splits have no {label}, and are left out of it.")
            if count := result.at_grid_end.sum():
                problems.append(
                    f"In {count} of {len(result.lam)} {name} splits, lambda is at {SHORT_GRID}; "
                    "lower lambda_min_ratio."
                )
        return problems


def _count(masks: np.ndarray) -> str:
    counts = masks.sum(axis=1)
    return f"{counts[0]}" if np.ptp(counts) == 0 else f"{counts.min()} to {counts.max()}"


def true_coef_of(study: Study) -> np.ndarray | None:
    """The known coefficients, if it was given any."""
    return study._results[0]._true_coef


def most_selected(study: Study, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` features, and a row for each of its frequency by method."""
    frequency = np.stack([result.selection_frequency for result in study._results], axis=1)
    order = ranked(frequency.sum(axis=1))[:count]
    return order, frequency[order]


def marked(study: Study, j: int, name: str) -> str:
    """A feature's name, with a mark if it is known to be true."""
    truth = true_coef_of(study)
    return name if truth is None or not truth[j] else f"{name} (true)"


def held_out_rows(study: Study, result: MethodResult) -> Iterator[tuple[np.ndarray, ...]]:
    """For each split, its test rows' outcomes, linear predictor and weights."""
    for test, eta in zip(study.test, result._test_eta, strict=True):
        yield study._y[test], eta[: test.sum()], study._weight[test]
