"""Write results as files that a spreadsheet can open."""

from pathlib import Path
from typing import Any

import pandas as pd

from jaxsparse._core.archive import replacing
from jaxsparse.saving import save
from jaxsparse.selection.study import Study


def write_study(study: Study, folder: Path) -> None:
    """The study itself, its summary, a row for each split and method, and one for each feature."""
    save(study, folder / "study.npz")
    with replacing(folder / "summary.txt") as file:
        file.write(f"{study.summary()}\n".encode())
    write_csv(study.to_frame("splits"), folder / "splits.csv")
    features = study.to_frame().reset_index().rename_axis("column").reset_index()
    write_csv(features, folder / "features.csv")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """The byte-order mark tells spreadsheets that the names are UTF-8."""
    with replacing(path) as file:
        file.write(as_csv(frame, "\r\n").encode("utf-8-sig"))


def as_csv(frame: pd.DataFrame, line_end: str = "\n") -> str:
    """CSV in which no text runs as a formula."""
    safe = frame.apply(lambda column: column if column.dtype.kind in "biuf" else _as_text(column))
    header = [_defused(name) for name in frame.columns]
    return safe.to_csv(index=False, header=header, lineterminator=line_end)


def _as_text(column: pd.Series) -> pd.Series:
    return pd.Series([_defused(cell) for cell in column], column.index, object)


def _defused(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # a bare one would not be quoted
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
