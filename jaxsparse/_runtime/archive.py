"""Files that are whole or absent: atomic writes, and zip archives of a manifest and arrays."""

import contextlib
import io
import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

_MANIFEST = "manifest.json"
# What reading a truncated or altered archive can raise.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    NotImplementedError,
    RuntimeError,
    TypeError,
    ValueError,
)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes `path`'s place only once all of it is on the disk."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is a folder, a pipe or a device, so cannot be replaced by a file")
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with scratch.open("xb") as file:
            if target.exists():
                shutil.copymode(target, scratch)
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_archive(path: Path, manifest: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write an archive that `numpy.load` can open too."""
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(path: Path) -> tuple[Any, dict[str, np.ndarray]]:
    """The manifest and the arrays, each checked against its checksum. Nothing is unpickled."""
    # From memory, a wild offset in a damaged file is no error of the operating system's.
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
        try:
            return json.loads(archive.read(_MANIFEST)), {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
                if name.endswith(".npy")
            }
        except OSError as error:  # from a decompressor
            raise ValueError(error) from None
