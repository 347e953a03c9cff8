"""`learning_curve`: the study at growing sample sizes."""

import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsparse._inputs.checks import as_count
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.spelling import spelled
from jaxsparse._models.again import reading_for
from jaxsparse._models.catalogue import named_methods
from jaxsparse._numerics.status import ConvergenceWarning
from jaxsparse._resampling.study.mccv import mccv, read_for
from jaxsparse._resampling.study.result import Study, titles_of
from jaxsparse._resampling.study.scores import SCORES, score_names, score_of, spread_of, total_steps
from jaxsparse._resampling.study.splits import SplitRule, rows_per_class
from jaxsparse._results.report import Composite, table, warn_of_problems
from jaxsparse._runtime import cluster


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


@takes_rows
def learning_curve(
    X: Any,
    y: Any,
    sizes: Sequence[int],
    *,
    n_splits: int = 100,
    checkpoint: Any = None,
    **options: Any,
) -> LearningCurve:
    """Run `mccv` at each sample size, to see what more rows would bring.

    At size n, each split draws n rows anew, and divides them into training and test rows.
    Each size compiles programs of its own.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        sizes: The sample sizes: `mccv`'s `n_samples`, which with balanced classes can be no
            more than twice the size of the rarer one.
        n_splits: The number of splits at each size.
        checkpoint: As in `mccv`, with a folder inside it for each size.
        **options: The other options of `mccv`.

    Example:
        >>> import jaxsparse as js
        >>> X, y, coef = js.simulate("independent", n=1000, p=20, n_true=5)
        >>> curve = js.learning_curve(X, y, [40, 400], methods=["rvm"], n_splits=8, true_coef=coef)
        >>> few, many = curve.scores("rvm", "support_sensitivity").mean(axis=1)
        >>> bool(few < many)
        True
    """
    if np.ndim(sizes) != 1 or len(sizes) == 0:
        raise ValueError(f"sizes must be a list of sample sizes, but it is {sizes!r}")
    if "n_samples" in options:
        raise ValueError("learning_curve takes no n_samples; it uses each of sizes in turn")
    if options.get("order") is not None:
        raise ValueError(
            f"learning_curve draws its rows at random, so it takes no {spelled('order')}; with "
            "that, the splits of mccv already train on ever more rows"
        )
    ordered = tuple(sorted({as_count("each of sizes", size, 1) for size in sizes}))
    # Refuse the largest size now, rather than after the studies before it.
    of_rows = ("family", "sample_weight", "offset", "missing", "positive_class")
    with cluster.together():
        given = {name: options[name] for name in of_rows if name in options}
        methods = named_methods("lasso" if options.get("methods") is None else options["methods"])
        data, _ = read_for(methods, X, y, None, **reading_for(methods.values(), given))
        protocol, balance = options.get("protocol", "standard"), options.get("balance")
        balance = SplitRule.checked(data, protocol, 0.5, balance, None, None).balance
        rows_per_class(data, balance, ordered[-1])

    def study(size: int) -> Study:
        own = None if checkpoint is None else Path(checkpoint, str(size))
        return mccv(X, y, n_samples=size, n_splits=n_splits, checkpoint=own, **options)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the curve warns once, for all sizes
        studies = tuple(map(study, ordered))
    curve = LearningCurve(studies, ordered)
    warn_of_problems(curve)
    return curve
