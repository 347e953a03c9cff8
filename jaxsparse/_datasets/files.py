"""Data sets held as NumPy arrays."""

import dataclasses
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Features and outcomes. It unpacks as `X, y`.

    Attributes:
        X: (n, p) features, unscaled and in the type they were saved in.
        y: (n,) outcomes.
        feature_names: (p,) names, or None.
    """

    X: np.ndarray
    y: np.ndarray
    feature_names: np.ndarray | None

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.X, self.y))

    def __repr__(self) -> str:
        return f"Dataset of shape {self.X.shape}"


def read_npz(path: Path) -> Dataset:
    """Read the arrays `X`, `y` and, if it is there, `feature_names`."""
    return Dataset(*read_arrays(path, required=("X", "y")))


def read_arrays(path: Path, required: tuple[str, ...] = ("X",)) -> tuple[Any, Any, Any]:
    """`X`, `y` and `feature_names`, or None for each that is absent. Nothing is unpickled."""
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(
                f"{path} is not a .npz file; write one with numpy.savez(path, X=X, y=y)"
            )
    with np.load(path, allow_pickle=False) as archive:
        for name in required:
            if name not in archive:
                raise ValueError(f"{path} has no array named {name!r}; it has {archive.files}")

        def read(name: str) -> np.ndarray | None:
            try:
                return archive[name] if name in archive.files else None
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                raise ValueError(
                    f"cannot read {name!r} from {path} ({error}); if it holds Python objects, "
                    "save it with .astype(float) or .astype(str)"
                ) from None

        return read("X"), read("y"), read("feature_names")
