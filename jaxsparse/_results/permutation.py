"""What `permutation_test` returns."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsparse._families.metrics import METRICS
from jaxsparse._inputs.labels import Labels
from jaxsparse._numerics.status import Status, describe_failures
from jaxsparse._results.report import Summarised, describe_outcome, spread

# Equal counts of errors, summed in another order, must still tie.
_ROUNDINGS = 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class PermutationTest(Summarised):
    """A method's cross-validated score, among those that it gets on shuffled outcomes.

    Attributes:
        status: (1 + n_permutations,) the worst `Status` of the data's folds, then each shuffle's.
        n_steps: Likewise, the solver's steps over the folds.
        method: What was tested.
        metric: The score's name.
        family: The name of the likelihood.
        feature_names: The features' names, (p,), if X was a data frame.
    """

    _scores: np.ndarray  # like `status`
    status: np.ndarray
    n_steps: np.ndarray
    _labels: Labels | None
    method: str = dataclasses.field(metadata={"static": True})
    metric: str = dataclasses.field(metadata={"static": True})
    family: str = dataclasses.field(metadata={"static": True})
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata={"static": True})

    @property
    def score(self) -> float:
        """On the data. It is the best over lambda, so it flatters, as each of `null` does."""
        return float(self._scores[0])

    @property
    def null(self) -> np.ndarray:
        """(n_permutations,) the scores on shuffled outcomes."""
        return self._scores[1:]

    @property
    def p_value(self) -> float:
        """The share of all the scores, `score` included, that are at least as good as it."""
        return np.nan if np.isnan(self.score) else (1 + self._n_as_good) / len(self._scores)

    @property
    def converged(self) -> np.bool_:
        """Whether every fold of every shuffle meets its certificate."""
        return np.all(self.status == Status.CONVERGED)

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The negative and the positive class of a binomial outcome."""
        return None if self._labels is None else self._labels.classes

    def to_frame(self) -> Any:
        """A pandas frame with a row for each shuffle, after row 0 for the data."""
        import pandas as pd

        columns = {self.metric: self._scores, "converged": self.status == Status.CONVERGED}
        return pd.DataFrame(columns).rename_axis("permutation")

    @property
    def _n_as_good(self) -> int:
        """A score that is NaN counts against the features."""
        loss = -self._scores if METRICS[self.metric].higher_is_better else self._scores
        rounding = _ROUNDINGS * np.finfo(loss.dtype).eps * abs(loss[0])
        return int(np.sum(~(loss[1:] > loss[0] + rounding)))

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return ()

    def _lines(self) -> list[str]:
        verdict = (
            f"{self._n_as_good} of {len(self.null)} shuffles did as well: p = {self.p_value:.3g}"
        )
        return [
            f"Permutation test of {self.method} ({describe_outcome(self.family, self._labels)})",
            f"Cross-validated {self.metric} is {self.score:.4g}, and "
            f"{spread(self.null, '.4g')} on shuffled outcomes",
            "The data has no score, so there is no test" if np.isnan(self.score) else verdict,
        ]

    def _problems(self) -> list[str]:
        problems = describe_failures(self.status, "cross-validations")
        if count := np.isnan(self.null).sum():
            problems.append(f"{count} shuffles have no score, which raises the p-value.")
        return problems
