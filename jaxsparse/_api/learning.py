"""`learning_curve`: the study at growing sample sizes."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxsparse._api.entry import takes_rows
from jaxsparse._api.study import mccv
from jaxsparse._api.study_arguments import SplitRule
from jaxsparse._inputs.checks import as_count
from jaxsparse._methods.options import prepare
from jaxsparse._numerics.status import ConvergenceWarning
from jaxsparse._resampling.splits import rows_per_class
from jaxsparse._results.learning import LearningCurve
from jaxsparse._results.report import warn_of_problems
from jaxsparse._results.study import Study
from jaxsparse._runtime import cluster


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
    ordered = tuple(sorted({as_count("each of sizes", size, 1) for size in sizes}))
    # Refuse the largest size now, rather than after the studies before it.
    of_rows = ("family", "sample_weight", "missing")
    with cluster.together():
        data, _ = prepare(
            X,
            y,
            ("joint", "sparse"),
            **{name: options[name] for name in of_rows if name in options},
        )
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
