"""`jaxsparse compare`: the Monte Carlo study from the command line."""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from jaxsparse._core.checks import as_count
from jaxsparse._core.status import ConvergenceWarning
from jaxsparse.cli.tables import write_study
from jaxsparse.data.files import Dataset, read_npz
from jaxsparse.data.named import SOURCES, load_dataset
from jaxsparse.data.simulate import simulate
from jaxsparse.selection.mccv import mccv

_FILE_SPLITS, _DEMO_SPLITS = 1000, 20
_DEMO_ROWS, _DEMO_FEATURES = 300, 400


def add_command(commands: Any) -> None:
    """Describe the command to argparse."""
    parser = commands.add_parser(
        "compare",
        help="compare the lasso and the RVM over random splits",
        description="Compare the lasso and the relevance vector machine over random splits.",
    )
    parser.add_argument(
        "data",
        nargs="?",
        help=f"a .npz with X, y and optionally feature_names, or one of {', '.join(SOURCES)} "
        "(default: a simulated design)",
    )
    parser.add_argument(
        "--splits",
        type=int,
        help=f"how many splits (default: {_FILE_SPLITS}, or {_DEMO_SPLITS} with no data)",
    )
    parser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="also write summary.txt, splits.csv, features.csv and plots there",
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    """Run the study, print its summary, and write its tables and plots if asked."""
    default_splits = _DEMO_SPLITS if options.data is None else _FILE_SPLITS
    n_splits = as_count("--splits", default_splits if options.splits is None else options.splits, 1)
    if not 0 <= options.seed < 2**31:
        raise ValueError(f"--seed must be from 0 to {2**31 - 1}, but it is {options.seed}")
    known: dict[str, Any]
    if options.data is None:
        X, y, coef = simulate("independent", n=_DEMO_ROWS, p=_DEMO_FEATURES, key=options.seed)
        known = {"X": X, "y": y, "true_coef": coef}
        print(f"Simulated {len(X)} rows of {len(coef)} features; {(coef != 0).sum()} are true.\n")
    else:
        known = vars(_read(options.data))
    if options.out is not None:
        # Find out now, not after the study, that the folder cannot be written.
        options.out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.out).close()

    if sys.stderr.isatty():
        print("Compiling, unless this shape has been run before...", file=sys.stderr)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the summary says the same
        study = mccv(**known, key=options.seed, n_splits=n_splits)
    print(study.summary())
    if options.out is not None:
        from jaxsparse.cli.figures import draw_study  # matplotlib is slow to import

        write_study(study, options.out)
        draw_study(study, known["X"], options.out)


def _read(data: str) -> Dataset:
    """A bare word is a data set's name, unless there is such a file."""
    path = Path(data)
    return load_dataset(data) if path.stem == data and not path.is_file() else read_npz(path)
