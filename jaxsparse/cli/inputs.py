"""From a command's flags to the library's arguments."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsparse._datasets.files import Dataset, read_npz
from jaxsparse._datasets.public import load_dataset
from jaxsparse._inputs.cells import levels_of, numbers, texts
from jaxsparse._inputs.checks import listing
from jaxsparse._inputs.schema import FileLayout
from jaxsparse._inputs.survival import Survival
from jaxsparse.cli.columns import times_of
from jaxsparse.cli.outcomes import (
    class_named,
    class_weights,
    classes_as_written,
    strata_of,
    survival_columns,
    survival_of,
)
from jaxsparse.cli.readers.headings import Names
from jaxsparse.cli.readers.samples import read_labels, with_labels
from jaxsparse.cli.readers.spreadsheets import Dialect
from jaxsparse.cli.readers.tables import (
    Table,
    features_and_outcome,
    read_table,
    refuse_to_transpose,
    table_of_arrays,
)


def progress(message: str) -> None:
    """Tell the user what is going on, apart from the results."""
    print(message, file=sys.stderr)


def dialect_of(options: argparse.Namespace, as_written: Sequence[str]) -> Dialect:
    """What the flags say of the file."""
    return Dialect(
        options.encoding,
        options.sep,
        options.decimal,
        options.header_row,
        options.sheet,
        as_written,
        bool(options.transpose),
        drop=options.drop,
    )


def load_arrays(data: str) -> Dataset | None:
    """An npz file, or a data set: a bare word is a name, unless there is such a file."""
    path = Path(data)
    if path.stem == data and not path.is_file():
        return load_dataset(data)
    return read_npz(path) if path.suffix.lower() == ".npz" else None


class Training(NamedTuple):
    """The arguments of a fit that come from the files."""

    X: Any  # a frame, or the `NamedSparse` of an svmlight file
    y: Any
    keep: list[str]
    row_groups: pd.Series | None
    order: pd.Series | None

    @property
    def layout(self) -> FileLayout | None:
        """How the table was read."""
        return self.X.attrs.get("layout") if isinstance(self.X, pd.DataFrame) else None


def read_training(options: argparse.Namespace) -> Training:
    """What `analyze`, `fit` or `compare` was given."""
    named = named_columns(options)
    as_written = [*options.categorical, *named.get("--row-groups", ()), *options.strata]
    *overridden, target = options.target or [None]
    has_codes = options.family == "multinomial"
    as_written += [target] if target and has_codes else []
    labels = options.labels and read_labels(options.labels, options.encoding, as_written, target)
    if (arrays := load_arrays(options.data)) is not None:
        refuse_to_transpose(options.transpose, "an npz file")
        table = table_of_arrays(arrays.X, arrays.y, arrays.feature_names)
    else:
        dialect = dialect_of(options, as_written)
        samples = labels.values.columns[0] if labels else None
        table = read_table(Path(options.data), dialect._replace(samples=samples, target=target))
    drop = table.frame.attrs.get("drop", options.drop)
    _refuse_second_outcome(overridden, target, [*table.columns, *(labels.values if labels else ())])
    if labels:
        others, strict = [*as_written, *options.keep, *chain(*named.values())], not options.missing
        table, target = with_labels(table.unpacked(), labels, target, others, strict)
    columns = columns_apart(named, table)
    no_features = [name for own in named.items() for name in _columns_of(*own, table)]
    X, y = features_and_outcome(table, target, [*drop, *no_features], options.categorical)
    frame = table.frame
    if has_codes and isinstance(y, pd.Series) and y.name in frame:
        y = classes_as_written(frame[y.name], y)
    if options.family == "cox":
        y = survival_of(y, columns, options.positive)
    keep = _kept_features(options, X.columns)
    _put_references_first(X, options.reference, keep)
    row_groups = row_groups_of(options, table, columns.get("--row-groups"))
    return Training(X, y, keep, row_groups, order_of(columns, y))


def named_columns(options: argparse.Namespace) -> dict[str, list[str]]:
    """By flag, those besides the target that are read but are no features."""
    single = {"--row-groups": options.row_groups, "--order": options.order}
    return survival_columns(options) | {flag: [name] for flag, name in single.items() if name}


def columns_apart(named: dict[str, list[str]], table: Table) -> dict[str, pd.Series]:
    """The values of each flag's columns."""
    apart = {flag: _columns_of(flag, names, table) for flag, names in named.items()}
    frame = table.unpacked([*chain(*apart.values())]).frame
    return {
        flag: strata_of(frame[names]) if flag == "--strata" else frame[names[0]]
        for flag, names in apart.items()
    }


def target_of(y: Any) -> str | None:
    """The outcome's column, unless the file holds its outcome apart."""
    return getattr(y.time if isinstance(y, Survival) else y, "name", None)


def order_of(columns: dict[str, pd.Series], y: Any) -> pd.Series | None:
    """Each row's time, if `--order` is among the `columns_apart`."""
    if (column := columns.get("--order")) is None:
        return None
    if column.name == target_of(y):
        raise ValueError(
            f"--order is {column.name!r}, the --target; name the column that says when each row "
            "was collected"
        )
    return times_of(column)


def _refuse_second_outcome(overridden: list[str], target: str | None, columns: list[str]) -> None:
    """An earlier `--target` would be left behind as a feature."""
    names = Names(dict.fromkeys(columns))
    for name in overridden:
        if names.match(name) not in (None, names.match(target or "")):
            raise ValueError(f"--target takes one column, but names {name!r} and {target!r}")


def row_groups_of(options: argparse.Namespace, table: Table, named: pd.Series | None) -> Any:
    """The column that `--row-groups` names, or else an svmlight file's `qid`."""
    qid = table.qid
    if qid is not None and "qid" in Names(table.columns).find_all(options.drop, "--drop"):
        qid = None
    if named is not None:
        if qid is not None and named.name != "qid":
            progress(f"Rows are grouped by {named.name!r}, in place of their qid.")
        return texts(named)
    has_folds = not getattr(options, "no_recalibrate", False)
    if qid is None or not has_folds or qid.nunique(dropna=False) == 1:
        return None
    if qid.hasnans:
        raise ValueError(
            f"rows with one qid are held out together, but row {qid.isna().idxmax()} has none; "
            "give every row a qid, or pass --drop qid to ignore them"
        )
    progress(f"Rows are held out in {qid.nunique():,} groups, by qid; --drop qid ignores it.")
    return qid


def _columns_of(flag: str, given: list[str], table: Table) -> list[str]:
    """Those that a flag sets apart. A namesake would stay behind as a feature."""
    names = Names(table.columns)
    found = names.find_all(given, flag) if flag == "--strata" else [names.find(given[0], flag)]
    for name in found:
        if f"{name} (2)" in table.frame:
            raise ValueError(f"{flag} is {name!r}, but several columns have that name; rename one")
    return found


def _put_references_first(X: Any, references: list[str], keep: list[str]) -> None:
    """Make each level its column's first, which is the reference."""
    chosen: dict[str, str] = {}
    for reference in references:
        name, equals, level = reference.partition("=")
        if not equals:
            raise ValueError(f"--reference must be like stage=II, but it is {reference!r}")
        name = Names(X.columns).find(name, "--reference")
        if not isinstance(X, pd.DataFrame) or (levels := levels_of(X[name])) is None:
            raise ValueError(f"--reference names {name!r}, which holds numbers; add --categorical")
        if (first := Names(levels).match(level)) is None:
            raise ValueError(f"--reference is {reference!r}, but the levels are {listing(levels)}")
        if chosen.setdefault(name, first) != first:
            raise ValueError(
                f"--reference gives {name!r} both {chosen[name]!r} and {first!r}; keep one"
            )
        if len(levels) > 2 and name not in keep:
            raise ValueError(
                f"{name!r} is penalised, so it has no reference level; add it to --keep"
            )
        X[name] = pd.Categorical(texts(X[name]), list(dict.fromkeys([first, *levels])))


def lasso_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """Those that only a penalised fit takes, where they were given."""
    names = ("lambda_min_ratio", "feature_groups", "within_groups", "grouped", "l1_ratio", "metric")
    given = {name: getattr(options, name) for name in (*names, "screen")}
    return {name: own for name, own in given.items() if own is not None}


def model_arguments(options: argparse.Namespace, X: Any, y: Any) -> dict[str, Any]:
    """What every fit function takes. Also says what becomes of missing values."""
    if options.missing:
        _report_gaps(X, y, options.missing)
    if options.family in ("gaussian", "poisson") and isinstance(y, pd.Series):
        y = pd.Series(numbers(y), y.index, name=y.name)
        if options.family == "poisson" and (y < 0).any():
            raise ValueError(f"counts cannot be negative, but row {y.idxmin()} has {y.min():g}")
    is_class = options.positive is not None and not isinstance(y, Survival)
    positive = class_named(options.positive, y) if is_class else None
    arguments = {name: getattr(options, name) for name in ("family", "ties", "missing")}
    return arguments | {"positive_class": positive, "sample_weight": class_weights(options, y)}


def _report_gaps(X: Any, y: Any, remedy: str) -> None:
    fields = vars(y).values() if isinstance(y, Survival) else [y]
    left_out = np.any([pd.isna(field) for field in fields if field is not None], axis=0)
    if np.ndim(X) == 2 and np.shape(X)[:1] == left_out.shape:
        gaps = np.asarray(pd.isna(X))
        if remedy == "drop":
            left_out = left_out | gaps.any(axis=1)
        elif count := gaps[~left_out].sum():
            progress(f"Missing values filled with medians: {count:,}.")
    if 0 < (count := left_out.sum()) < left_out.size:
        progress(f"Leaving out {count:,} of {left_out.size:,} rows, for missing values.")


def _kept_features(options: argparse.Namespace, columns: Sequence[str]) -> list[str]:
    """The columns that `--keep` names, and its single indicators such as `site=Cork`."""
    indicators = [name for name in options.keep if "=" in name and name not in columns]
    return Names(columns).find_all(set(options.keep) - set(indicators), "--keep") + indicators


def checked_seed(options: argparse.Namespace) -> int:
    """A seed that means the same with float64 and without."""
    if not 0 <= options.seed < 2**31:
        raise ValueError(f"--seed must be from 0 to {2**31 - 1}, but it is {options.seed}")
    return options.seed


def require_writable(out: Path | None, *inputs: Path | str, flag: str = "--out") -> None:
    """Find out now, not after the work, that a file cannot be written or should not be."""
    if out is None:
        return
    if out.is_dir():
        raise ValueError(f"{flag} must name a file, but {out} is a folder")
    if out.exists() and any(Path(path).exists() and out.samefile(path) for path in inputs):
        raise ValueError(f"{flag} is {out}, which is an input and would be overwritten")
    out.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out.parent).close()
