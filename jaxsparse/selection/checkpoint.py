"""A study's finished chunks, kept in a folder. docs/saving.md describes the format.

Each file is written once, atomically, so a study can be stopped at any moment.
"""

import dataclasses
import hashlib
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxsparse._core.archive import DAMAGE, read_archive, replacing, write_archive
from jaxsparse._core.devices import Chunk
from jaxsparse.families import Family

VERSION = 1
_SETTINGS = "settings.json"
# The arguments of `mccv`, where a method's fields have other names.
_ARGUMENTS = {"min_ratio": "lambda_min_ratio", "size": "n_lambdas", "kept": "keep"}


def fingerprint(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Named values as JSON, with a digest for each array and an entry for each nested field."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        key = prefix + _ARGUMENTS.get(name, name)
        if isinstance(value, Family):
            flat[key] = value.name
        elif dataclasses.is_dataclass(value):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
            fields.pop("folds_are_alike", None)  # no setting: it follows from X
            flat |= fingerprint(fields, prefix or f"{name}: ")
        elif isinstance(value, np.ndarray | np.generic):
            flat[key] = str(value) if value.ndim == 0 else digest(np.asarray(value))
        else:
            flat[key] = value
    return json.loads(json.dumps(flat))


def digest(*arrays: np.ndarray) -> str:
    """Of shapes and values, whatever their order in memory."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(f"{array.dtype.name}{array.shape}".encode())
        total.update(np.ascontiguousarray(array).data)
    return f"sha256:{total.hexdigest()}"


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """The settings that differ, in words; empty if none does."""

    def describe(name: str) -> str:
        if any(str(side.get(name)).startswith("sha256:") for side in (old, new)):
            return f"{name} differs"
        return f"{name} was {old.get(name)}, and is now {new.get(name)}"

    changed = [name for name in old | new if old.get(name) != new.get(name)]
    return "; ".join(map(describe, ["methods"] if "methods" in changed else changed))


class Checkpoint:
    """The chunks in one folder. Methods go by their number, since their names are the user's."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self._folder, self._settings = folder, settings

    def claim(self) -> None:
        """Start a new checkpoint, or check that the folder's is of this very study."""
        path = self._folder / _SETTINGS
        self._folder.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            if any(self._folder.glob("chunk-*.npz")):
                raise ValueError(f"checkpoint {self._folder} has lost its {_SETTINGS}; use another")
            record = {"format": "jaxsparse checkpoint", "version": VERSION}
            with replacing(path) as file:
                file.write(json.dumps(record | {"settings": self._settings}, indent=1).encode())
        try:
            record = json.loads(path.read_bytes())
            newer, changed = record["version"] > VERSION, ""
            if not newer:
                changed = differences(record["settings"], self._settings)
        except DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is no checkpoint's ({error})") from None
        if newer:
            raise ValueError(f"checkpoint {self._folder} is from a newer jaxsparse, so upgrade it")
        if changed:
            raise ValueError(
                f"checkpoint {self._folder} is of another study, and is left as it is: {changed}. "
                "Use the same data and settings, or another folder"
            )

    def files(self, method: int) -> list[Path]:
        """A method's chunks."""
        return sorted(self._folder.glob(f"chunk-{method}-*.npz"))

    def read(self, path: Path) -> tuple[Chunk, dict[str, Any]] | None:
        """A chunk and its notes; or None, with a warning, if it must be run again."""
        try:
            notes, results = read_archive(path)
            if notes["study"] != self._study:
                raise ValueError("it is of another study")
            return Chunk(results.pop("numbers"), results, notes["seconds"]), notes
        except DAMAGE as error:
            warnings.warn(f"{path} is unusable ({error}), so its splits run again", stacklevel=2)
            return None

    def write(self, method: int, chunk: Chunk, notes: dict[str, Any]) -> None:
        """Keep a chunk."""
        path = self._folder / f"chunk-{method}-{chunk.numbers[0]:08d}.npz"
        notes = notes | {"study": self._study, "seconds": chunk.seconds}
        write_archive(path, notes, chunk.results | {"numbers": chunk.numbers})

    @property
    def _study(self) -> str:
        return hashlib.sha256(json.dumps(self._settings, sort_keys=True).encode()).hexdigest()
