"""What `mccv` returns, and its summary."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxsparse._families.cox import TimesToEvent
from jaxsparse._families.family import Family
from jaxsparse._inputs.checks import as_choice, as_scalar
from jaxsparse._inputs.labels import Labels
from jaxsparse._inputs.spelling import spelled
from jaxsparse._models.cv_fit import SHORT_GRID, CVFit
from jaxsparse._models.model import Account
from jaxsparse._models.path import TITLES
from jaxsparse._numerics.status import describe_failures
from jaxsparse._resampling.study.clusters import filled_features, gather_clusters
from jaxsparse._resampling.study.intervals import Comparison, as_level, corrected_t, instability_of
from jaxsparse._resampling.study.scores import (
    SCORES,
    MethodResult,
    as_metric,
    held_out_score_names,
    is_linear,
    score_names,
    score_of,
    spread_of,
    total_steps,
)
from jaxsparse._results.held_out import HeldOutRows
from jaxsparse._results.report import (
    LARGEST_SPARSITY_RATIO,
    TOO_DENSE,
    OfFamily,
    between,
    by_class,
    describe_outcome,
    describe_p_value,
    feature_frame,
    feature_labels,
    ranked,
    spread,
    table,
    with_interval,
)

_METHODS_SIDE_BY_SIDE = 4
IN_TIME_ORDER = "Rows were taken in time order: every split was tested on later rows than it saw"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Study(OfFamily):
    """The methods' results on the same splits. `study["lasso"]` is a `MethodResult`.

    Attributes:
        train: (n_splits, n) masks of each split's training rows.
        test: (n_splits, n) masks of its test rows.
        compile_seconds: The time spent compiling, for all methods.
        methods: The methods' names.
        balanced: Whether the larger classes were undersampled.
        feature_names: The names that were given, if any.
    """

    train: np.ndarray
    test: np.ndarray
    compile_seconds: float
    _results: tuple[MethodResult, ...]
    _y: np.ndarray  # (n,), with 1 for the positive class
    _weight: np.ndarray
    _labels: Labels | None
    _kept: np.ndarray | None  # (p,) a mask of the features that every model held
    methods: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    _family: Family = dataclasses.field(metadata={"static": True})
    balanced: bool = dataclasses.field(metadata={"static": True})
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata={"static": True})
    _setup: str | None = dataclasses.field(metadata={"static": True})  # sentences for a report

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
    def classes(self) -> tuple[Any, ...] | None:
        """The negative and the positive class, or all those of a multinomial outcome."""
        return None if self._labels is None else self._labels.classes

    def compare(
        self, first: str, second: str, metric: str | None = None, level: float = 0.95
    ) -> Comparison:
        """Test whether two methods score differently, allowing for the splits' overlap.

        The claim is about their mean scores over data sets like this one. With `order`, it is a
        paired t-test over the blocks, about the splits' own models.

        Args:
            first: A method's name.
            second: That of the method whose score is subtracted.
            metric: As in `MethodResult.interval`.
            level: The interval's confidence.
        """
        ours, theirs = self[first], self[second]
        difference = _differences(ours, theirs, as_metric(ours, metric))
        instability = sum(instability_of(self.test, own._test_eta) for own in (ours, theirs))
        return corrected_t(difference, ours._recorded.test_per_train, instability, as_level(level))

    def cluster_frequency(self, X: Any, correlation: float = 0.8) -> Any:
        """A pandas frame of how often each method selected any of some correlated features.

        Near copies share their selections, so each can look unstable though one is always there.
        The feature that is selected most often leads a cluster of all that correlate with it, then
        the next that is left, and so on. Features that were never selected are left out.

        Args:
            X: The features of the study.
            correlation: The least absolute correlation with a cluster's leader.
        """
        import pandas as pd

        require_linear(self, "cluster_frequency")
        rule = "above 0 and at most 1"
        least = as_scalar("correlation", correlation, np.dtype(float), lambda r: 0 < r <= 1, rule)
        shape = (self.train.shape[1], self._results[0].coef.shape[-1])
        if (X := filled_features(X, self.feature_names)).shape != shape:
            raise ValueError(f"X must be the study's, of shape {shape}, but it is {X.shape}")
        clusters = gather_clusters(X[self._weight > 0], most_selected(self, shape[1])[0], least)
        names = [tuple(feature_labels(members, self.feature_names)) for members in clusters]
        frequencies = {}
        for method in linear_methods(self):
            selected = self[method]._selected
            shares = [selected[:, members].any(axis=1).mean() for members in clusters]
            frequencies[f"{method}_frequency"] = np.array(shares, float)
        frame = pd.DataFrame(frequencies, pd.Index([own[0] for own in names], name="leader"))
        order = np.argsort(-frame.sum(axis=1).to_numpy(), kind="stable")
        return frame.assign(size=list(map(len, names)), members=names).iloc[order]

    def report(self, path: str | os.PathLike[str], X: Any = None) -> None:
        """Write one HTML page for a collaborator, which needs no other file and no network.

        Args:
            path: The file's name. An earlier one is replaced only once the page is complete.
            X: The features of the study. With them, the page also lists correlated clusters.
        """
        from jaxsparse.plot._report import write_report  # it draws, so it is in the outer layer

        write_report(self, path, X)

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
        require_linear(self, "a frame of features")
        columns = {}
        for method in linear_methods(self):
            columns[f"{method}_frequency"] = self[method].selection_frequency
            columns |= by_class(f"{method}_mean_coef", self[method].coef.mean(axis=0), self.classes)
        return feature_frame(columns, self.feature_names, self.classes)

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return ()

    def _lines(self) -> list[str]:
        splits = f"{len(self.train)} splits" if len(self.train) > 1 else "1 split"
        counts = outcome_counts(self).items()
        scheme = "Validation in time order" if is_in_time(self) else "Monte Carlo cross-validation"
        lines = [
            f"{scheme} ({describe_outcome(self._family, self._labels)})",
            f"{splits} of {count_rows(self.train)} training and {count_rows(self.test)} test rows, "
            f"with {self._results[0].coef.shape[-1]} features",
            *["Rows: " + ", ".join(f"{kind} ({count:,})" for kind, count in counts)] * bool(counts),
            "",
            "Mean ± standard deviation over splits",
            *self._score_table(),
            f"Times leave out {self.compile_seconds:.1f} s of compiling, for all methods together.",
            *self._interval_table(),
            *self._difference_table(),
            *self._frequency_table(),
            "",
            "Each split trains on all the rows before its block, so the fits are much alike."
            if is_rolling(self)
            else "Splits overlap, so spreads are not standard errors: report the intervals.",
        ]
        if self.balanced:
            lines.append("Classes were balanced, which shifts probabilities towards the rarer one.")
        if dense := too_dense(self):
            lines.append(f"For {', '.join(dense)}: with s log(p) / n {TOO_DENSE} of a single fit.")
        return lines

    def _score_table(self) -> list[str]:
        def column(result: MethodResult) -> dict[str, str]:
            slope = result.calibration().slope if has_predictions(self) else np.nan
            names = score_names(result) if has_features else held_out_score_names(result)
            scores = {SCORES[name].label: spread_of(result, name) for name in names}
            if not self._family.joint_loss:
                scores["calibration slope"] = f"{slope:.2f}".replace("nan", "undefined")
            if has_features:
                count = f"{result.converged.sum()} of {len(result.status)}"
                scores["s log(p) / n"] = spread(result.sparsity_ratio, ".2f")
                scores["converged"] = count if is_linear(result) else "unknown"
            return scores | {"time": f"{result.seconds:.2f} s"}

        has_features = bool(linear_methods(self))
        return self._side_by_side(column)

    def _interval_table(self) -> list[str]:
        def column(result: MethodResult) -> dict[str, str]:
            intervals = {
                SCORES[name].label: between(*result.interval(name), SCORES[name].format)
                for name in score_names(result)[:2]
            }
            if has_features:
                intervals["stability of selection*"] = with_interval(*result.stability(), ".2f")
            return intervals

        if len(self.train) < 2:
            return []
        has_features = bool(linear_methods(self))
        return [
            "",
            f"95% intervals, {'over the blocks' if is_rolling(self) else 'corrected for overlap'}",
            *self._side_by_side(column),
            *["  * Its interval shows only the error from the number of splits."] * has_features,
        ]

    def _side_by_side(self, column: Callable[[MethodResult], dict[str, str]]) -> list[str]:
        lines, title = [], titles_of(self)
        for first in range(0, len(self.methods), _METHODS_SIDE_BY_SIDE):
            methods = self.methods[first : first + _METHODS_SIDE_BY_SIDE]
            columns = [column(self[method]) for method in methods]
            rows = [[label, *(cells[label] for cells in columns)] for label in columns[0]]
            lines += ["", *table(["", *map(title.__getitem__, methods)], rows)]
        return lines[1:]

    def _difference_table(self) -> list[str]:
        lines, first, title = [], self._results[0], titles_of(self)
        names = {name: SCORES[name].label for name in score_names(first)[:2]}
        for method in self.methods[1:]:
            rows = []
            for name, label in (names | {"n_selected": "features"}).items():
                sign = np.sign(differences := _differences(first, self[method], name))
                if not len(sign := sign[~np.isnan(sign)]):
                    continue
                shares = (f"{np.mean(sign == side):.0%}" for side in (-1, 0, 1))
                form, verdict = SCORES[name].format, ["", ""]
                if name in names and len(self.train) > 1:
                    _, low, high, p_value = self.compare(self.methods[0], method, name)
                    verdict = [between(low, high, f"+{form}"), describe_p_value(p_value)]
                rows.append([label, spread(differences, form, "+"), *shares, *verdict])
            header = ["", "difference", "lower", "equal", "higher", "95% interval", "p"]
            lines += [
                "",
                f"Paired by split: {title[self.methods[0]]} minus {title[method]}",
                *table(header, rows),
            ]
        return lines

    def _frequency_table(self) -> list[str]:
        if not (titles := [titles_of(self)[name] for name in linear_methods(self)]):
            return []
        features, frequency = most_selected(self, 10)
        rows = [
            [self._feature_label(j), *(f"{share:.0%}" for share in shares)]
            for j, shares in zip(features, frequency, strict=True)
        ]
        lines = table(["feature", *titles], rows) if rows else ["  none"]
        among = "" if len(titles) == len(self.methods) else " by the methods with coefficients"
        return ["", f"Selected most often{among}, with the fraction of splits", *lines]

    def _feature_label(self, j: int) -> str:
        return marked(self, j, feature_labels(np.array([j]), self.feature_names)[0])

    def _problems(self) -> list[str]:
        problems = []
        for name, result in zip(titles_of(self).values(), self._results, strict=True):
            problems += describe_failures(result.status, f"{name} splits")
            if n_folds := result.n_failed_folds.sum():
                problems.append(f"{n_folds} of the {name}'s folds did not converge.")
            lacking = np.isnan(score_of(result, score_names(result)[1]))
            only_ranks = not is_linear(result) and "concordance" in result._scores and lacking.all()
            if (count := lacking.sum()) and not only_ranks:
                label = SCORES[score_names(result)[1]].label
                problems.append(f"{count} {name} splits have no {label}, and are left out of it.")
            if count := result.at_grid_end.sum():
                problems.append(
                    f"In {count} of {len(result.lam)} {name} splits, lambda is at {SHORT_GRID}; "
                    f"lower {spelled('lambda_min_ratio')}, or if that was not set, turn on float64."
                )
        return problems


def _differences(ours: MethodResult, theirs: MethodResult, score: str) -> np.ndarray:
    """Methods that make the same calls differ by rounding, whose tiny spread would mislead."""
    pair = score_of(ours, score), score_of(theirs, score)
    return np.where(np.isclose(*pair, 1e-6, 0), 0, np.subtract(*pair, dtype=float))


def titles_of(study: Study) -> dict[str, str]:
    """What to call each method. Options can make the one named "lasso" a ridge."""
    kinds = {name: account and account.kind for name, account in accounts_of(study).items()}

    def title(name: str) -> str:
        if not (kind := kinds[name]) or kind == name:
            return name
        is_clear = name in TITLES and kind not in kinds and [*kinds.values()].count(kind) == 1
        return kind if is_clear else f"{name} ({kind})"

    return {name: title(name) for name in study}


def accounts_of(study: Study) -> dict[str, Account | None]:
    """What each method is, if that was recorded."""
    return {name: study[name]._account for name in study}


def setup_of(study: Study) -> str | None:
    """Sentences on the seed and on how rows were treated, if that was recorded."""
    return study._setup


def is_in_time(study: Study) -> bool:
    """Whether it was given the rows' `order`."""
    return IN_TIME_ORDER in (study._setup or "")


def is_rolling(study: Study) -> bool:
    """Whether its test rows are successive blocks, which do not overlap."""
    rows = study._results[0]._rows
    return rows is not None and rows.is_rolling


def problems_of(study: Study) -> list[str]:
    """What went wrong."""
    return study._problems()


def too_dense(study: Study) -> list[str]:
    """The titles of the methods that select more features than the rows can support."""
    return [
        title
        for name, title in titles_of(study).items()
        if study[name].sparsity_ratio.mean() > LARGEST_SPARSITY_RATIO
    ]


def has_predictions(study: Study) -> bool:
    """Whether `held_out` can be calibrated. A file of version 1 lacks a quantity's origin."""
    return study._results[0]._recorded.is_whole and not study._family.joint_loss


def count_rows(masks: np.ndarray) -> str:
    """How many each split has, or their range."""
    counts = masks.sum(axis=1)
    return f"{counts[0]}" if np.ptp(counts) == 0 else f"{counts.min()} to {counts.max()}"


def true_coef_of(study: Study) -> np.ndarray | None:
    """The known coefficients, if it was given any."""
    return study._results[0]._true_coef


def linear_methods(study: Study) -> list[str]:
    """The names of those that select features."""
    return [name for name in study if is_linear(study[name])]


def require_linear(study: Study, purpose: str) -> list[str]:
    """`linear_methods`, of which there must be one."""
    if not (names := linear_methods(study)):
        raise ValueError(
            f"{purpose} needs a method with coefficients, but the study has only scikit-learn "
            "estimators"
        )
    return names


def most_selected(study: Study, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` features, and a row for each of its frequency by `linear_methods`."""
    frequency = np.stack(
        [study[name].selection_frequency for name in linear_methods(study)], axis=1
    )
    order = ranked(frequency.sum(axis=1))[:count]
    return order, frequency[order]


def marked(study: Study, j: int, name: str) -> str:
    """A feature's name, with a mark if it was kept, or is known to be true."""
    masks = {"kept": study._kept, "true": true_coef_of(study)}
    marks = [mark for mark, mask in masks.items() if mask is not None and mask[j]]
    return f"{name} ({', '.join(marks)})" if marks else name


def has_kept(study: Study) -> bool:
    """Whether every model held some features."""
    return study._kept is not None and bool(study._kept.any())


def outcome_counts(study: Study) -> dict[Any, Any]:
    """Of the rows with weight: how many each class has, or how many had an event; else nothing."""
    y = study._y[study._weight > 0]
    if study._family.outcome is TimesToEvent:
        return {"events": np.count_nonzero(y), "censored": np.count_nonzero(y == 0)}
    classes = () if study._family.shares_support else study.classes or ()
    return {label: np.count_nonzero(y == k) for k, label in enumerate(classes)}


def held_out_rows(result: MethodResult | CVFit) -> HeldOutRows:
    """Its outcomes and predictions, with a row for each split or repeat."""
    return result._held_out_rows()
