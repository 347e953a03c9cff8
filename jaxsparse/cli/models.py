"""A command's saved model, whose manifest also names the columns that were no features."""

import argparse
from pathlib import Path
from typing import Any

from jaxsparse._models.cv_fit import CVFit
from jaxsparse._models.model import single_fit
from jaxsparse._models.subsets_fit import SubsetsCVFit
from jaxsparse._models.tuning import TunedPenalty
from jaxsparse._resampling.analysis.result import Analysis
from jaxsparse._results.fit import SingleFit, with_layout
from jaxsparse._results.report import is_batch
from jaxsparse._runtime.archive import read_archive
from jaxsparse._saving import load, write_result
from jaxsparse.cli.inputs import Training, target_of


def save_model(
    model: SingleFit, training: Training, options: argparse.Namespace, path: Path
) -> None:
    """With all that `predict` and `evaluate` need to read new rows as the first were read."""
    flags = {name: getattr(options, name) for name in ("event", "start", "strata", "row_groups")}
    flags |= {"target": target_of(training.y), "positive": options.event and options.positive}
    write_result(with_layout(model, training.layout), path, flags=flags)


def load_model(path: str) -> SingleFit:
    """The one that a saved result predicts with."""
    result = load(path)
    if isinstance(result, Analysis) and result.model is not None:
        result = result.model
    elif isinstance(result, CVFit | SubsetsCVFit | TunedPenalty):
        result = single_fit(result)
    if not isinstance(result, SingleFit) or is_batch(result):
        raise ValueError(f"{path} holds no single model, but a {type(result).__name__} of several")
    return result


def saved_flags(path: str) -> dict[str, Any]:
    """Those of `save_model`. A model that was saved in any other way has none."""
    return read_archive(Path(path))[0].get("flags", {})
