"""Read the public sets from the files that their publishers give."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxsparse._datasets.files import Dataset


def read_challenge(name: str, path: Path) -> Dataset:
    """The labelled rows of a NIPS 2003 set: the training ones, then the validation ones."""
    inner = f"{name.upper()}/{name}"
    with zipfile.ZipFile(path) as archive:

        def stack(*members: str) -> np.ndarray:
            return np.concatenate([np.loadtxt(archive.open(m), np.int32) for m in members])

        X = stack(f"{inner}_train.data", f"{inner}_valid.data")
        labels = stack(f"{inner}_train.labels", f"{name}_valid.labels")
    return Dataset(X, _outcome(labels, -1, 1), None)


def read_secom(path: Path) -> Dataset:
    """Each label has a time beside it, which is no feature."""
    with zipfile.ZipFile(path) as archive:
        X = np.loadtxt(archive.open("secom.data"))
        labels = np.loadtxt(archive.open("secom_labels.data"), usecols=0)
    return Dataset(X, _outcome(labels, -1, 1), None)


def read_saheart(path: Path) -> Dataset:
    """CSV, with row names first and the outcome last."""
    cells = _cells(path.read_text("utf-8").splitlines())
    X = _coded(cells[1:, 1:-1], {"Absent": "0", "Present": "1"})
    return Dataset(X, _outcome(cells[1:, -1], "0", "1"), cells[0, 1:-1])


def read_abalone(path: Path) -> Dataset:
    """KEEL's format: declarations that start with @, and then CSV."""
    with zipfile.ZipFile(path) as archive:
        lines = archive.read("abalone19.dat").decode().splitlines()
    names = [line.split()[1] for line in lines if line.startswith("@attribute")]
    cells = _cells([line for line in lines if not line.startswith("@")])
    X = _coded(cells[:, :-1], {"M": "1", "F": "2", "I": "3"})
    return Dataset(X, _outcome(cells[:, -1], "negative", "positive"), np.array(names[:-1]))


def _cells(lines: list[str]) -> np.ndarray:
    return np.strings.strip(np.loadtxt(lines, str, delimiter=",", quotechar='"', ndmin=2))


def _coded(cells: np.ndarray, codes: dict[str, str]) -> np.ndarray:
    return np.array([[float(codes.get(cell, cell)) for cell in row] for row in cells])


def _outcome(labels: np.ndarray, negative: Any, positive: Any) -> np.ndarray:
    if (found := np.unique(labels).tolist()) != [negative, positive]:
        raise ValueError(f"its labels should be {negative} and {positive}, but are {found[:5]}")
    return (labels == positive).astype(np.int32)
