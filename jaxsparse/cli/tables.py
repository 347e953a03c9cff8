"""Write a study as files that a spreadsheet can open."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxsparse.selection.study import Study


def write_study(study: Study, folder: Path) -> None:
    """The summary, a row for each split and method, and a row for each feature."""
    (folder / "summary.txt").write_text(study.summary() + "\n", encoding="utf-8")
    first = study[study.methods[0]]
    fields = [*first._score_names, "lam", "converged"]
    per_split = (
        (method, split, *values)
        for method in study
        for split, values in enumerate(
            zip(*(getattr(study[method], f) for f in fields), strict=True)
        )
    )
    _write_csv(folder / "splits.csv", ["method", "split", *fields], per_split)

    numbers = range(first.coef.shape[1])
    columns: dict[str, Iterable] = {
        "column": numbers,
        "feature": map(_as_text, study.feature_names or (f"x{j}" for j in numbers)),
    }
    for method in study:
        columns[f"{method}_frequency"] = study[method].selection_frequency
        columns[f"{method}_mean_coef"] = study[method].coef.mean(axis=0)
    _write_csv(folder / "features.csv", list(columns), zip(*columns.values(), strict=True))


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence]) -> None:
    # The byte-order mark tells spreadsheets that the names are UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([cell if cell == cell else "" for cell in row] for row in rows)


def _as_text(name: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name
