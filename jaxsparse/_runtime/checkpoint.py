"""A study's finished chunks, kept in a folder. docs/saving.md describes the format.

Each file is written once, atomically, so a study can be stopped at any moment.
"""

import hashlib
import json
import os
import tempfile
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsparse import __version__
from jaxsparse._inputs.spelling import spelled
from jaxsparse._runtime.archive import DAMAGE, read_archive, replacing, write_archive
from jaxsparse._runtime.devices import Chunk

VERSION = 2
_SETTINGS = "settings.json"
_LIBRARIES = {"jaxsparse": __version__, "jax": jax.__version__}


class Checkpoint:
    """The chunks in one folder. File names give a method's number, as its name may be any text."""

    def __init__(self, folder: Any, settings: dict[str, Any]) -> None:
        is_path = isinstance(folder, str | os.PathLike) and folder != ""
        if not is_path or Path(folder).expanduser().is_file():
            raise ValueError(f"checkpoint must name a folder, but it is {folder!r}")
        self._folder, self._settings = Path(folder).expanduser(), settings

    def verify(self, programs: Collection[str] = ()) -> list[str]:
        """Refuse a folder that holds the checkpoint of another study.

        An upgrade changes the settings that are `programs`. Those are returned instead, for the
        caller to judge by their results.
        """
        path = self._folder / _SETTINGS
        if not path.exists():
            if any(self._folder.glob("chunk-*.npz")):
                raise ValueError(f"checkpoint {self._folder} has lost its {_SETTINGS}; use another")
            return []
        try:
            record = json.loads(path.read_bytes())
            newer, changed, retraced = record["version"] > VERSION, "", {}
            if not newer:
                old, new = record["settings"], self._settings
                if record.get("libraries") != _LIBRARIES:
                    retraced = {k: old[k] for k in programs if k in old and old[k] != new[k]}
                changed = differences(old, new | retraced)
        except DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is no checkpoint's ({error})") from None
        if newer:
            raise ValueError(f"checkpoint {self._folder} is from a newer jaxsparse, so upgrade it")
        if changed:
            raise self.refusal(changed)
        self._settings = record["settings"]  # as its chunks know them
        return list(retraced)

    def refusal(self, changed: str) -> ValueError:
        """The error for a study that differs in this way."""
        return ValueError(
            f"checkpoint {self._folder} is of another study, and is left as it is: {changed}. "
            "Use the same data and settings, or another folder"
        )

    def claim(self) -> None:
        """Make the folder this study's, unless it has a study already."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if not (path := self._folder / _SETTINGS).exists():
            record = {"format": "jaxsparse checkpoint", "version": VERSION, "libraries": _LIBRARIES}
            with replacing(path) as file:
                file.write(json.dumps(record | {"settings": self._settings}, indent=1).encode())
        self.verify()
        for cut_short in self._folder.glob(f".{'[0-9a-f]' * 32}.partial"):
            cut_short.unlink(missing_ok=True)
        tempfile.TemporaryFile(dir=self._folder).close()  # fail now, rather than after a chunk

    def files(self, method: int) -> list[Path]:
        """A method's chunks."""
        return sorted(self._folder.glob(f"chunk-{method}-*.npz"))

    def read(self, path: Path) -> tuple[Chunk, dict[str, Any]] | None:
        """A chunk and its notes; or None, with a warning, if it must be run again."""
        try:
            notes, results = read_archive(path)
            if notes["study"] != self._study:
                raise ValueError("it is of another study")
            numbers = results.pop("numbers")
            results.setdefault("n_steps", np.full(len(numbers), -1, np.int32))  # not in version 1
            return Chunk(numbers, results, notes["seconds"]), notes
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


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """The settings that differ, in words; empty if none does."""

    def describe(name: str) -> str:
        shown = ": ".join(map(spelled, name.split(": ")))
        if any(str(side.get(name)).startswith("sha256:") for side in (old, new)):
            return f"{shown.replace(': penalty_factor', ': penalty_factor or keep')} differs"
        return f"{shown} was {old.get(name)}, and is now {new.get(name)}"

    changed = [name for name in old | new if old.get(name) != new.get(name)]
    return "; ".join(map(describe, ["methods"] if "methods" in changed else changed))
