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
from jaxsparse._inputs.spelling import setting, spelled
from jaxsparse._runtime.archive import DAMAGE, read_archive, replacing, write_archive
from jaxsparse._runtime.devices import Chunk

VERSION = 3
_SETTINGS = "settings.json"
_LIBRARIES = {"jaxsparse": __version__, "jax": jax.__version__}


def setting_of(method_name: str) -> str:
    """The entry that holds a function's program, and that starts those of any other method."""
    return f"method {method_name!r}"


def flattened(shared: dict[str, Any], methods: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """All the settings of a study, in one dictionary."""
    own = {key: value for settings in methods.values() for key, value in settings.items()}
    return shared | {"methods": list(methods)} | own


class Checkpoint:
    """The chunks in one folder. File names give a method's number, as its name may be any text.

    The record's "settings" are those of the first call, and never change. Methods that come later
    are listed in its "added", each with the settings of a study of that method alone.
    """

    def __init__(
        self, folder: Any, shared: dict[str, Any], methods: dict[str, dict[str, Any]]
    ) -> None:
        is_path = isinstance(folder, str | os.PathLike) and folder != ""
        if not is_path or Path(folder).expanduser().is_file():
            raise ValueError(f"checkpoint must name a folder, but it is {folder!r}")
        self._folder, self._shared, self._methods = Path(folder).expanduser(), shared, methods
        self._record: dict[str, Any] = {
            "format": "jaxsparse checkpoint",
            "version": VERSION,
            "libraries": _LIBRARIES,
            "settings": flattened(shared, methods),
        }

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
                old, new = self._in_common(record)
                if record.get("libraries") != _LIBRARIES:
                    retraced = {k: old[k] for k in programs if k in old and old[k] != new[k]}
                changed = differences(old, new | retraced)
        except (*DAMAGE, AttributeError) as error:
            raise ValueError(f"{path} is damaged, or is no checkpoint's ({error})") from None
        if newer:
            raise ValueError(f"checkpoint {self._folder} is from a newer jaxsparse, so upgrade it")
        if changed and (protocol := old["protocol"]) != new["protocol"]:
            remedy = f"To resume it, pass {setting('protocol', protocol)}"
            raise self.refusal(f"it ran under the {protocol} protocol", remedy)
        if changed:
            raise self.refusal(changed)
        self._record = record
        for name, own in self._methods.items():  # as its chunks know them
            self._methods[name] = own | {k: retraced[k] for k in own if k in retraced}
        return list(retraced)

    def _in_common(self, record: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A record's settings and this call's, without the methods that only one of them has."""
        old = {k: v for k, v in record["settings"].items() if not k.startswith("method")}
        old, new = {"protocol": "paper"} | old, dict(self._shared)  # the only one before version 3
        for name, settings in _stored(record).items():
            if name in self._methods:
                start = f"{setting_of(name)}: "
                old |= {k: v for k, v in settings.items() if f"{k}: ".startswith(start)}
                new |= self._methods[name]
        return old, new

    def refusal(self, changed: str, remedy: str = "Use the same data and settings") -> ValueError:
        """The error for a study that differs in this way."""
        return ValueError(
            f"checkpoint {self._folder} is of another study, and is left as it is: {changed}. "
            f"{remedy}, or use another folder"
        )

    def claim(self) -> None:
        """Make the folder this study's, with any method that it lacks."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self.verify()
        path, stored = self._folder / _SETTINGS, _stored(self._record)
        added = [
            flattened(self._shared, {name: own})
            for name, own in self._methods.items()
            if name not in stored
        ]
        if added:
            self._record["added"] = self._record.get("added", []) + added
        if added or not path.exists():
            with replacing(path) as file:
                file.write(json.dumps(self._record, indent=1).encode())
        for cut_short in self._folder.glob(f".{'[0-9a-f]' * 32}.partial"):
            cut_short.unlink(missing_ok=True)
        tempfile.TemporaryFile(dir=self._folder).close()  # fail now, rather than after a chunk

    def files(self, method: str) -> list[Path]:
        """A method's chunks."""
        if method not in _stored(self._record):
            return []
        return sorted(self._folder.glob(f"chunk-{self._number(method)}-*.npz"))

    def read(self, method: str, path: Path) -> tuple[Chunk, dict[str, Any]] | None:
        """A chunk and its notes; or None, with a warning, if it must be run again."""
        try:
            notes, results = read_archive(path)
            if notes["study"] != self._digest(method):
                raise ValueError("it is of another study")
            numbers = results.pop("numbers")
            results.setdefault("n_steps", np.full(len(numbers), -1, np.int32))  # not in version 1
            return Chunk(numbers, results, notes["seconds"]), notes
        except DAMAGE as error:
            warnings.warn(f"{path} is unusable ({error}), so its splits run again", stacklevel=2)
            return None

    def write(self, method: str, chunk: Chunk, notes: dict[str, Any]) -> None:
        """Keep a chunk."""
        path = self._folder / f"chunk-{self._number(method)}-{chunk.numbers[0]:08d}.npz"
        notes = notes | {"study": self._digest(method), "seconds": chunk.seconds}
        write_archive(path, notes, chunk.results | {"numbers": chunk.numbers})

    def _number(self, method: str) -> int:
        return list(_stored(self._record)).index(method)

    def _digest(self, method: str) -> str:
        settings = _stored(self._record)[method]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def _stored(record: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """A record's methods in the order of their numbers, each with the settings that list it."""
    calls = [record["settings"], *record.get("added", [])]
    return {name: settings for settings in calls for name in settings["methods"]}


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """The settings that differ, in words; empty if none does."""

    def describe(name: str) -> str:
        shown = ": ".join(map(spelled, name.split(": ")))
        if any(str(side.get(name)).startswith("sha256:") for side in (old, new)):
            return f"{shown.replace(': penalty_factor', ': penalty_factor or keep')} differs"
        return f"{shown} was {old.get(name)}, and is now {new.get(name)}"

    changed = [name for name in old | new if old.get(name) != new.get(name)]
    return "; ".join(map(describe, ["methods"] if "methods" in changed else changed))
