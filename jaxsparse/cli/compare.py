"""`jaxsparse compare`: the Monte Carlo study from the command line."""

import argparse
import sys
import warnings
from typing import Any

from jaxsparse._core.checks import as_count
from jaxsparse._core.status import ConvergenceWarning
from jaxsparse.cli.arguments import DEMO_SPLITS, FILE_SPLITS
from jaxsparse.cli.inputs import (
    checked_seed,
    model_arguments,
    progress,
    read_arrays,
    read_training,
    require_writable,
)
from jaxsparse.cli.tables import write_study
from jaxsparse.data.simulate import simulate
from jaxsparse.data.tables import features_and_outcome
from jaxsparse.selection.mccv import mccv

_DEMO_ROWS, _DEMO_FEATURES = 300, 400


def run(options: argparse.Namespace) -> None:
    """Run the study, print its summary, and write its tables and plots if asked."""
    default_splits = DEMO_SPLITS if options.data is None else FILE_SPLITS
    n_splits = as_count("--splits", default_splits if options.splits is None else options.splits, 1)
    key, data = checked_seed(options), _data(options)
    require_writable(options.out and options.out / "study.npz", options.data or "")
    if sys.stderr.isatty():
        progress("Compiling, unless this shape has been run before...")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the summary says the same
        study = mccv(
            **data,
            **model_arguments(options, data["X"], data["y"]),
            key=key,
            n_splits=n_splits,
            n_folds=options.folds,
            lambda_min_ratio=options.lambda_min_ratio,
        )
    print(study.summary())
    if options.out is not None:
        from jaxsparse.cli.figures import draw_study  # matplotlib is slow to import

        write_study(study, options.out)
        draw_study(study, data["X"], options.out)


def _data(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `mccv` that come from the file, or from a simulation."""
    if options.data is None:
        X, y, coef = simulate("independent", n=_DEMO_ROWS, p=_DEMO_FEATURES, key=options.seed)
        print(f"Simulated {len(X)} rows of {len(coef)} features; {(coef != 0).sum()} are true.\n")
        return {"X": X, "y": y, "true_coef": coef}
    names_columns = options.target or options.drop or options.categorical
    if not names_columns and (arrays := read_arrays(options.data)) is not None:
        return vars(arrays)
    table = read_training(options)
    frame, outcome = features_and_outcome(table, options.target, options.drop, options.categorical)
    return {"X": frame, "y": outcome}
