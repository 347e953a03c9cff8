"""The paper's public data sets, by name."""

import os
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from jaxsparse.data.files import Dataset, read_npz

_UCI = "https://archive.ics.uci.edu/static/public"


class _Source(NamedTuple):
    shape: tuple[int, int]
    content: str
    uci_number: int | None = None


SOURCES = {
    "arcene": _Source((200, 10000), "Arcene's training and validation rows", 167),
    "gisette": _Source((7000, 5000), "Gisette's training and validation rows", 170),
    "madelon": _Source((2600, 500), "Madelon's training and validation rows", 171),
    "saheart": _Source((462, 9), "the South African heart disease data, with y = chd"),
    "abalone19": _Source((4174, 8), "KEEL's abalone19, with sex coded M=1, F=2, I=3"),
    "secom": _Source((1567, 590), "UCI's SECOM, with NaN for a missing value and 1 for a failure"),
}


def load_dataset(name: str, *, download: bool = True) -> Dataset:
    """Load "arcene", "gisette", "madelon", "saheart", "abalone19" or "secom".

    `NAME.npz` is read from the folder in the environment variable `JAXSPARSE_DATA`, or else from
    your user cache. Any other file there can be loaded by its name too. The first three sets are
    downloaded into the cache from the UCI repository if they are in neither place.

    Args:
        name: The data set's name.
        download: Whether a missing set may be downloaded.

    Raises:
        FileNotFoundError: The set is missing. The message says which file to put where.
        OSError: The download failed. Nothing of it is kept.
    """
    cache = platformdirs.user_cache_path("jaxsparse") / "data"
    own = os.environ.get("JAXSPARSE_DATA")
    paths = [
        folder / f"{name}.npz" for folder in ([Path(own).expanduser()] if own else []) + [cache]
    ]
    for path in paths:
        if path.exists():
            return _read(path, name)
    if name not in SOURCES:
        raise ValueError(
            f"unknown data set {name!r}; the named ones are {', '.join(SOURCES)}, "
            f"and there is no {paths[0]}"
        )
    source = SOURCES[name]
    by_hand = (
        f"save {source.content} as {paths[0]}"
        f"{'' if own else ', or under that name in a folder that JAXSPARSE_DATA names'}: "
        f"numpy.savez(path, X=X, y=y), with X of shape {source.shape} and y of 0 and 1"
    )
    if source.uci_number is None:
        raise FileNotFoundError(f"{name} has no known address to download it from; {by_hand}")
    if not download:
        raise FileNotFoundError(f"{name} has not been downloaded; allow that, or {by_hand}")
    url = f"{_UCI}/{source.uci_number}/{name}.zip"
    try:
        _download(url, name, paths[-1])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise OSError(f"cannot get {name} from {url} ({error}); try again, or {by_hand}") from error
    return read_npz(paths[-1])


def _read(path: Path, name: str) -> Dataset:
    """Results are reported under the set's name, so another file must not pass for it."""
    data = read_npz(path)
    if name in SOURCES and data.X.shape != SOURCES[name].shape:
        raise ValueError(
            f"{path} holds X of shape {data.X.shape}, but {name} has {SOURCES[name].shape}; "
            "give other data another name"
        )
    return data


def _download(url: str, name: str, destination: Path) -> None:
    """No checksum is published, so only an archive that has been read whole reaches the cache."""
    import pooch  # slow to import, and seldom needed

    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        archive, converted = Path(scratch, "archive.zip"), Path(scratch, "converted.npz")
        pooch.get_logger().info("Downloading %s from %s", name, url)
        pooch.HTTPDownloader()(url, archive, None)
        X, y = _read_challenge_archive(archive, name)
        np.savez_compressed(converted, X=X, y=y)
        converted.replace(destination)


def _read_challenge_archive(path: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows of a NIPS 2003 set: the training ones, then the validation ones."""
    inner = f"{name.upper()}/{name}"
    with zipfile.ZipFile(path) as archive:

        def stack(*members: str) -> np.ndarray:
            return np.concatenate([np.loadtxt(archive.open(m), np.int32) for m in members])

        X = stack(f"{inner}_train.data", f"{inner}_valid.data")
        labels = stack(f"{inner}_train.labels", f"{name}_valid.labels")
    shape = SOURCES[name].shape
    if X.shape != shape or labels.shape != shape[:1] or set(labels.tolist()) != {-1, 1}:
        raise ValueError(
            f"it should hold {shape} values with labels -1 and 1, but it holds {X.shape} "
            f"and {len(labels)} labels of {np.unique(labels)[:5].tolist()}"
        )
    return X, (labels == 1).astype(np.int32)
