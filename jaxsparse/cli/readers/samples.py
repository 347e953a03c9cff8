"""Join the columns of a `--labels` file to a table, by the samples' names."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxsparse._inputs.cells import texts
from jaxsparse._inputs.checks import listing
from jaxsparse._inputs.spelling import spelling
from jaxsparse.cli.readers.headings import Names
from jaxsparse.cli.readers.spreadsheets import HEADER_REMEDY, Dialect
from jaxsparse.cli.readers.tables import Table, read_table


class LabelsFile(NamedTuple):
    """Any column may hold the samples' names, in which 023 is not 23 and 1.10 is not 1.1."""

    values: pd.DataFrame
    written: pd.DataFrame


def read_labels(
    path: Path, encoding: str | None, as_written: Sequence[str], target: str | None
) -> LabelsFile:
    """The file as any table is read, and again as it is written."""
    dialect = Dialect(encoding, as_written=as_written, target=target)
    with spelling({HEADER_REMEDY: "give the file a header, and name its outcome with --target"}):
        values = read_table(path, dialect).frame
    with warnings.catch_warnings(action="ignore"):  # they have been given once
        written = read_table(path, dialect._replace(as_written=list(values))).frame
    return LabelsFile(values, written[values.columns])


def with_labels(
    table: Table, file: LabelsFile, target: str | None, others: Sequence[str], strict: bool
) -> tuple[Table, str]:
    """The table with the outcome and any of the `others` that `file` has; and the outcome's name.

    Args:
        strict: Whether a sample that `file` lacks is an error, rather than a gap.
    """
    frame, labels = table.frame.copy(deep=False), file.values
    names = Names(labels.columns)
    own = frame.attrs.get("samples") or Names(frame.columns).match(labels.columns[0])
    samples = texts(frame[own or frame.columns[0]])
    key = _sample_column(file.written, samples)
    labels = labels.set_axis(key.to_numpy()).drop(columns=key.name)
    labels = labels[labels.index.notna()]
    absent = samples[~samples.isin(labels.index)].tolist()
    if len(absent) == len(samples):
        remedy = "" if frame.attrs.get("samples") else "; if features are in rows, pass --transpose"
        raise ValueError(
            f"--labels names none of the samples, such as {listing(absent, 3)}{remedy}"
        )
    if absent and strict:
        hint = ", or --drop for a column that is no sample" * ("samples" in frame.attrs)
        raise ValueError(
            f"--labels has no row for the samples {listing(absent, 5)}; add them, or pass "
            f"--missing drop to leave them out{hint}"
        )
    labels = labels[labels.index.isin(samples)]
    if len(repeated := labels.index[labels.index.duplicated()].unique()):
        raise ValueError(f"--labels has several rows for the samples {listing(repeated, 5)}")
    if labels.shape[1] == 0:
        raise ValueError("--labels has the samples' names, but no outcome beside them")
    if target is None and labels.shape[1] > 1:
        raise ValueError(f"name the outcome with --target; --labels has {listing(labels.columns)}")
    target = labels.columns[0] if target is None else Names(labels.columns).find(target, "--target")
    parts = (part for name in others for part in (name, *name.split(","), name.partition("=")[0]))
    wanted = {target, *map(names.match, parts)}
    for name in filter(wanted.__contains__, labels.columns):
        if name in frame:
            raise ValueError(f"the table and --labels both have a column {name!r}; rename one")
        frame[name] = labels[name].reindex(samples.to_numpy()).set_axis(frame.index)
    frame.attrs["samples"] = samples.name
    return table._replace(frame=frame), target


def _sample_column(written: pd.DataFrame, samples: pd.Series) -> pd.Series:
    """The column that names the most samples, in the table's spelling."""
    columns = {name: _respelled(texts(written[name]), samples) for name in written}
    counts = {name: samples.isin(column.dropna()).sum() for name, column in columns.items()}
    best = [name for name, count in counts.items() if count == max(counts.values())]
    if namesake := Names(best).match(samples.name):
        return columns[namesake]
    if counts[best[0]] and not all(columns[name].equals(columns[best[0]]) for name in best):
        raise ValueError(
            f"the columns {listing(best)} of --labels could each name the samples; "
            f"call the right one {samples.name!r}"
        )
    return columns[best[0]]


def _respelled(names: pd.Series, samples: pd.Series) -> pd.Series:
    """Case and leading zeros, which spreadsheets drop, matter only where they tell names apart."""

    def bare(column: pd.Series) -> pd.Series:
        return column.str.casefold().str.replace(r"^0+(?=\d+$)", "", regex=True)

    spare = samples[~samples.isin(names)].dropna().drop_duplicates()
    spare = spare[~bare(spare).duplicated(keep=False)]
    partners = bare(names).map(dict(zip(bare(spare), spare, strict=True)))
    return names.where(names.isin(samples) | partners.isna(), partners)
