"""`jaxsparse analyze`: which features matter, printed and as a page."""

import argparse
import dataclasses
import warnings

from jaxsparse._families.reading import plain_family
from jaxsparse._numerics.status import ConvergenceWarning
from jaxsparse._resampling.analysis.analyze import analyze
from jaxsparse._results.fit import with_layout
from jaxsparse.cli.inputs import (
    checked_seed,
    model_arguments,
    progress,
    read_training,
    require_writable,
)
from jaxsparse.cli.models import save_model
from jaxsparse.cli.outputs import write_analysis

_WRITTEN = ("analysis.npz", "model.npz", "features.csv", "summary.txt")


def run(options: argparse.Namespace) -> None:
    """Print the answers, and write the files that were asked for."""
    key, inputs = checked_seed(options), (options.data, options.labels or "")
    options.family = options.family or (options.event and "cox")
    training = read_training(options)
    options.family = options.family or plain_family(training.y)
    require_writable(options.report, *inputs, flag="--report")
    for name in _WRITTEN if options.out else ():
        require_writable(options.out / name, *inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the summary says the same
        answer = analyze(
            **training._asdict(),
            **model_arguments(options, training.X, training.y),
            key=key,
            fdr=options.fdr,
            feature_groups=options.feature_groups,
            l1_ratio=1.0 if options.l1_ratio is None else options.l1_ratio,
            screen=options.screen,
            times=options.times or None,
            n_repeats=options.repeats,
            checkpoint=options.checkpoint,
        )
    # The files come first, so that a closed pipe cannot lose them.
    if options.out is not None and answer.model is not None:
        save_model(answer.model, training, options, options.out / "model.npz")
        answer = dataclasses.replace(answer, model=with_layout(answer.model, training.layout))
    elif options.out is not None and (options.out / "model.npz").exists():
        progress(f"There is no model, so {options.out / 'model.npz'} is still an earlier one.")
    if options.out is not None:
        write_analysis(answer, options.out)
    if options.report is not None:
        answer.report(options.report)
    print(answer.summary())
