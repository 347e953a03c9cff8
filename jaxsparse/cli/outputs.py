"""Write results as files that a spreadsheet can open."""

from pathlib import Path
from typing import Any

import pandas as pd

from jaxsparse._resampling.analysis.result import Analysis
from jaxsparse._resampling.evaluation.result import Evaluation, tables_of
from jaxsparse._resampling.study.result import Study
from jaxsparse._runtime.archive import replacing
from jaxsparse._saving import save

_OTHER_FORMATS = (
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".json", ".jsonl", ".xml", ".html", ".arff"),
    *(".npz", ".npy", ".pkl", ".feather", ".arrow", ".h5", ".rds", ".sav", ".dta", ".mat"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip"),
)


def write_analysis(answer: Analysis, folder: Path) -> None:
    """The analysis itself, its summary, and a row for each feature."""
    _write_result(answer, folder / "analysis.npz")
    write_table(answer.features.reset_index(), folder / "features.csv")


def write_study(study: Study, folder: Path) -> None:
    """The study itself, its summary, a row for each split and method, and one for each feature."""
    _write_result(study, folder / "study.npz")
    write_table(study.to_frame("splits"), folder / "splits.csv")
    features = study.to_frame().reset_index().rename_axis("column").reset_index()
    write_table(features, folder / "features.csv")


def write_evaluation(scores: Evaluation, folder: Path) -> None:
    """The evaluation itself, its summary, and each of the tables that it has."""
    _write_result(scores, folder / "evaluation.npz", "evaluation.txt")  # beside an analysis's
    write_table(scores.to_frame().reset_index(), folder / "scores.csv")
    tables = {"thresholds": scores.by_threshold, "times": scores.by_time}
    tables |= {"reliability": scores.reliability, "curves": scores.kaplan_meier}
    for name in tables.keys() & tables_of(scores):
        write_table(tables[name]().reset_index(), folder / f"{name}.csv")


def _write_result(
    result: Analysis | Study | Evaluation, path: Path, summary: str = "summary.txt"
) -> None:
    save(result, path)
    with replacing(path.with_name(summary)) as file:
        file.write(f"{result.summary()}\n".encode())


def require_table_suffix(path: Path | None) -> None:
    """Refuse a name that promises a format which `write_table` does not write."""
    if path is not None and path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(
            f"--out is {path}, but {path.suffix} files cannot be written; use .csv, which "
            "spreadsheets open, or .tsv or .parquet"
        )


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """CSV, unless the suffix says TSV or Parquet."""
    suffix = path.suffix.lower()
    with replacing(path) as file:
        if suffix in (".parquet", ".pq"):
            # A column of Parquet has one type.
            mixed = [name for name in frame if "mixed" in pd.api.types.infer_dtype(frame[name])]
            frame.astype(dict.fromkeys(mixed, "string")).to_parquet(file, index=False)
        else:
            text = as_csv(frame, "\r\n", "\t" if suffix in (".tsv", ".tab") else ",")
            file.write(text.encode("utf-8-sig"))  # the mark tells spreadsheets that it is UTF-8


def as_csv(frame: pd.DataFrame, line_end: str = "\n", separator: str = ",") -> str:
    """CSV in which no text runs as a formula."""
    safe = frame.apply(lambda column: column if column.dtype.kind in "biuf" else _as_text(column))
    header = [_defused(name) for name in frame.columns]
    return safe.to_csv(sep=separator, index=False, header=header, lineterminator=line_end)


def _as_text(column: pd.Series) -> pd.Series:
    return pd.Series([_defused(cell) for cell in column], column.index, object)


def _defused(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # a bare one would not be quoted
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
