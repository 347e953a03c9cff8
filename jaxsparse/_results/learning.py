"""What `learning_curve` returns."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxsparse._results.report import Composite, table
from jaxsparse._results.scores import SCORES, score_names, score_of, spread_of, total_steps
from jaxsparse._results.study import Study, titles_of


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class LearningCurve(Composite):
    """A study for each sample size. `curve[200]` is the `Study` of 200 rows.

    Attributes:
        sizes: The sample sizes, in increasing order. Each counts training and test rows together.
    """

    _studies: tuple[Study, ...]
    sizes: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def __getitem__(self, size: int) -> Study:
        if size not in self.sizes:
            raise KeyError(f"the curve has no size {size!r}; it has {list(self.sizes)}")
        return self._studies[self.sizes.index(size)]

    def __iter__(self) -> Iterator[int]:
        return iter(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods' names."""
        return self._inner.methods

    @property
    def converged(self) -> np.bool_:
        """Whether every study has converged."""
        return np.all([study.converged for study in self._studies])

    @property
    def n_steps(self) -> int:
        """The solvers' steps, summed over all the studies."""
        return total_steps([study.n_steps for study in self._studies])

    def scores(self, method: str, score: str) -> np.ndarray:
        """(n_sizes, n_splits) values of a `MethodResult` field, such as "mce" or "n_selected"."""
        return np.stack([score_of(study[method], score) for study in self._studies])

    def to_frame(self) -> Any:
        """A pandas frame with a row for each size, method and split."""
        import pandas as pd

        frames = {size: self[size].to_frame("splits") for size in self.sizes}
        return pd.concat(frames, names=["size"]).reset_index(0).reset_index(drop=True)

    @property
    def _inner(self) -> Study:
        return self._studies[0]

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return ()

    def _lines(self) -> list[str]:
        first = self._inner
        known = score_names(first[self.methods[0]])
        shown = ["n_selected", "support_sensitivity", "support_precision"]
        names = known[:2] + [name for name in shown if name in known]
        lines = [f"Learning curve: mean ± standard deviation over {len(first.train)} splits"]
        for method in self.methods:
            rows = [
                [f"{size}", *(spread_of(self[size][method], name) for name in names)]
                for size in self.sizes
            ]
            lines += [
                "",
                titles_of(first)[method],
                *table(["rows", *(SCORES[name].label for name in names)], rows),
            ]
        return lines

    def _problems(self) -> list[str]:
        return [f"At {size} rows: {text}" for size in self.sizes for text in self[size]._problems()]
