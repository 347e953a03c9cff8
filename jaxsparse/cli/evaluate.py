"""`jaxsparse evaluate`: a saved model's scores on a file's labelled rows."""

import argparse
import dataclasses
import warnings
from itertools import chain
from typing import Any

import pandas as pd

from jaxsparse._resampling.evaluation.evaluate import evaluate
from jaxsparse._results.fit import SingleFit, linear_of
from jaxsparse.cli.columns import weights_of
from jaxsparse.cli.inputs import (
    checked_seed,
    columns_apart,
    named_columns,
    order_of,
    progress,
    require_writable,
    row_groups_of,
)
from jaxsparse.cli.models import load_model, saved_flags
from jaxsparse.cli.new_rows import read_new_rows
from jaxsparse.cli.outcomes import classes_as_written, survival_of
from jaxsparse.cli.outputs import write_evaluation
from jaxsparse.cli.readers.headings import Names
from jaxsparse.cli.readers.samples import read_labels, with_labels
from jaxsparse.cli.readers.tables import Table, outcome_of
from jaxsparse.cli.scores import strata_as_in_the_fit


def run(options: argparse.Namespace) -> None:
    """Print the scores, and write their tables and plots if asked."""
    key, model = checked_seed(options), load_model(options.model)
    inputs = options.data, options.model, options.labels or ""
    require_writable(options.out and options.out / "evaluation.npz", *inputs)
    scores = evaluate(
        model,
        **_read(options, model),
        times=options.times or None,
        thresholds=options.thresholds or None,
        level=options.level,
        key=key,
        allow_unseen=options.allow_unseen,
    )
    print(scores.summary())
    if options.out is not None:
        from jaxsparse.cli.figures import draw_evaluation  # matplotlib is slow to import

        write_evaluation(scores, options.out)
        draw_evaluation(scores, options.out)


def _read(given: argparse.Namespace, model: SingleFit) -> dict[str, Any]:
    """The arguments of `evaluate` that come from the files."""
    flags = {name: own for name, own in saved_flags(given.model).items() if not vars(given)[name]}
    if given.event is not None:  # the fit's mark belongs to the fit's column
        flags.pop("positive", None)
    options = argparse.Namespace(**vars(given) | flags, family=model.family, ties="efron")
    if options.positive is not None and model.family != "cox":
        raise ValueError("--positive names the mark of an event, so is only for Cox's model")
    target, has_codes = options.target, model.family == "multinomial"
    named = named_columns(options) | ({"--weights": [options.weights]} if options.weights else {})
    as_written = [
        *named.get("--row-groups", ()),
        *options.strata,
        *[target] * bool(target and has_codes),
    ]
    labels = options.labels and read_labels(options.labels, options.encoding, as_written, target)
    samples = labels.values.columns[0] if labels else None
    table, X = read_new_rows(options, model, as_written, samples=samples, needs_more=not labels)
    if labels:
        strict = linear_of(model).schema.missing is None
        table, target = with_labels(
            table.unpacked(), labels, target, [*chain(*named.values())], strict
        )
    names = Names(table.columns)
    if flags.get("row_groups") and names.match(options.row_groups) is None:
        (lacking,) = named.pop("--row-groups")
        warnings.warn(
            f"the fit's rows were grouped by {lacking!r}, which this file lacks; if these rows "
            "depend on each other too, pass --row-groups, or the intervals are too narrow",
            stacklevel=1,
        )
    elif flags.get("row_groups"):
        progress(f"Rows are grouped by {options.row_groups!r}, as in the fit.")
    if flags.get("target") and table.y is not None:
        target = names.match(target)
    elif flags.get("target") and names.match(target) is None:
        raise ValueError(
            f"the model's outcome was {target!r}, but the file has no such column; name this "
            "file's with --target, or give a table of it with --labels"
        )
    columns = columns_apart(named, table)
    y = _outcome(table, target, has_codes)
    if model.family == "cox":
        y, strata = survival_of(y, columns, options.positive), columns.get("--strata")
        if (known := strata_as_in_the_fit(model, strata)) is not None:
            y = dataclasses.replace(y, strata=pd.Series(known, y.time.index).mask(y.strata.isna()))
    weights = columns.get("--weights")
    return {
        "X": X,
        "y": y,
        "row_groups": row_groups_of(options, table, columns.get("--row-groups")),
        "order": order_of(columns, y),
        "sample_weight": None if weights is None else weights_of(weights),
    }


def _outcome(table: Table, target: str | None, has_codes: bool) -> Any:
    table = table.unpacked([Names(table.columns).match(target or "") or ""])
    y, name = outcome_of(table, target)
    return classes_as_written(table.frame[name], y) if has_codes and name else y
