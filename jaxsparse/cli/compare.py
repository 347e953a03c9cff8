"""`jaxsparse compare`: the Monte Carlo study from the command line."""

import argparse
import sys
import warnings
from typing import Any

from jaxsparse._datasets.simulate import simulate
from jaxsparse._inputs.checks import as_count
from jaxsparse._numerics.status import ConvergenceWarning
from jaxsparse._resampling.study.mccv import default_methods, mccv
from jaxsparse.cli.arguments import DEMO_SPLITS
from jaxsparse.cli.inputs import (
    checked_seed,
    lasso_arguments,
    load_arrays,
    model_arguments,
    progress,
    read_training,
    require_writable,
)
from jaxsparse.cli.outcomes import survival_columns
from jaxsparse.cli.outputs import write_study

_DEMO_ROWS, _DEMO_FEATURES = 300, 400
_COLUMN_FLAGS = (
    "target",
    "drop",
    "categorical",
    "keep",
    "row_groups",
    "order",
    "labels",
    "reference",
    "transpose",
)


def run(options: argparse.Namespace) -> None:
    """Run the study, print its summary, and write its tables and plots if asked."""
    n_splits = DEMO_SPLITS if options.data is None else None
    n_splits = n_splits if options.splits is None else as_count("--splits", options.splits, 1)
    if options.memory is not None and not options.memory > 0:
        raise ValueError(f"--memory must be positive, but it is {options.memory:g}")
    key, data = checked_seed(options), _data(options)
    require_writable(options.out and options.out / "study.npz", options.data or "")
    require_writable(options.report, options.data or "", options.labels or "", flag="--report")
    if sys.stderr.isatty():
        progress("Compiling, unless this shape has been run before...")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the summary says the same
        study = mccv(
            **data,
            **model_arguments(options, data["X"], data["y"]),
            key=key,
            protocol=options.protocol,
            n_splits=n_splits,
            methods=_methods(options),
            n_folds=options.folds,
            n_repeats=options.repeats,
            checkpoint=options.checkpoint,
            memory_budget=None if options.memory is None else options.memory * 2**30,
            **lasso_arguments(options),
        )
    print(study.summary())
    if options.out is not None:
        from jaxsparse.cli.figures import draw_study  # matplotlib is slow to import

        write_study(study, options.out)
        draw_study(study, data["X"], options.out)
    if options.report is not None:
        study.report(options.report, data["X"])


def _methods(options: argparse.Namespace) -> list[str]:
    """With any `--penalty` in the lasso's place."""
    names = [name for listed in options.methods for name in listed.split(",")]
    names = names or list(default_methods(options.family))
    if options.penalty and "lasso" not in names:
        raise ValueError("--penalty takes the lasso's place, but --methods has no lasso")
    if options.penalty not in (None, "lasso") and options.penalty in names:
        raise ValueError(f"--methods has {options.penalty} already, so leave out --penalty")
    if {*names} <= {"rvm", "forward"} and options.metric:
        raise ValueError("--metric applies only to the penalised methods and subsets")
    if {*names} <= {"rvm", "forward", "subsets"} and options.l1_ratio is not None:
        raise ValueError("--l1-ratio applies only to the penalised methods")
    if {*names} <= {"rvm", "forward", "subsets"} and options.screen is not None:
        raise ValueError("--screen applies only to the penalised methods")
    return [options.penalty or name if name == "lasso" else name for name in names]


def _data(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `mccv` that come from the file, or from a simulation."""
    names_columns = survival_columns(options) or any(getattr(options, f) for f in _COLUMN_FLAGS)
    if options.data is None:
        if names_columns or options.family != "binomial":
            raise ValueError("without a FILE, the data is simulated and takes no such flags")
        X, y, coef = simulate("independent", n=_DEMO_ROWS, p=_DEMO_FEATURES, key=options.seed)
        print(f"Simulated {len(X)} rows of {len(coef)} features; {(coef != 0).sum()} are true.\n")
        return {"X": X, "y": y, "true_coef": coef}
    if not names_columns and (arrays := load_arrays(options.data)) is not None:
        return vars(arrays)
    return read_training(options)._asdict()
