"""The paper's public data sets, by name."""

import functools
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from jaxsparse._datasets import originals
from jaxsparse._datasets.files import Dataset, read_npz

_UCI = "https://archive.ics.uci.edu/static/public"


class _Source(NamedTuple):
    content: str
    url: str
    read: Callable[[Path], Dataset]
    shape: tuple[int, int]
    # No digest of the files is published, so their values are checked.
    total: float  # of X
    n_positive: int | None


def _challenge(
    name: str, number: int, shape: tuple[int, int], total: int, n_positive: int | None
) -> _Source:
    content, url = f"{name.title()}'s training and validation rows", f"{_UCI}/{number}/{name}.zip"
    read = functools.partial(originals.read_challenge, name)
    return _Source(content, url, read, shape, total, n_positive)


SOURCES = {
    # These totals are those that each archive's .param file gives for training and validation.
    "arcene": _challenge("arcene", 167, (200, 10000), 70726744 + 71410108, 88),
    "gisette": _challenge("gisette", 170, (7000, 5000), 3164568508 + 535016668, None),
    "madelon": _challenge("madelon", 171, (2600, 500), 488083511 + 146395833, 1300),
    "saheart": _Source(
        "the South African heart disease data, with y = chd",
        "https://hastie.su.domains/ElemStatLearn/datasets/SAheart.data",
        originals.read_saheart,
        (462, 9),
        143928.5,
        160,
    ),
    "abalone19": _Source(
        "KEEL's abalone19, with sex coded M=1, F=2, I=3",
        "https://sci2s.ugr.es/keel/dataset/data/imbalanced/abalone19.zip",
        originals.read_abalone,
        (4174, 8),
        19345.4295,
        32,
    ),
    "secom": _Source(
        "UCI's SECOM, with NaN for a missing value and 1 for a failure",
        f"{_UCI}/179/secom.zip",
        originals.read_secom,
        (1567, 590),
        76723183.5839,
        104,
    ),
}


def load_dataset(name: str, *, download: bool = True) -> Dataset:
    """Load "arcene", "gisette", "madelon", "saheart", "abalone19" or "secom".

    `NAME.npz` is read from the folder in the environment variable `JAXSPARSE_DATA`, or else from
    your user cache. Any other file there can be loaded by its name too. A named set that is in
    neither place is downloaded into the cache, and checked against its known size and sum.

    Args:
        name: The data set's name.
        download: Whether a missing set may be downloaded.

    Raises:
        FileNotFoundError: The set is missing, and `download` is False. The message says which
            file to put where.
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
    if not download:
        raise FileNotFoundError(f"{name} has not been downloaded; allow that, or {by_hand}")
    try:
        _download(source, name, paths[-1])
    except (OSError, ValueError, LookupError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise OSError(
            f"cannot get {name} from {source.url} ({error}); try again, or {by_hand}"
        ) from error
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


def _download(source: _Source, name: str, destination: Path) -> None:
    """Only a file that has been read whole, and holds the right values, reaches the cache."""
    import pooch  # slow to import, and seldom needed

    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        original, converted = Path(scratch, "original"), Path(scratch, "converted.npz")
        pooch.get_logger().info("Downloading %s from %s", name, source.url)
        pooch.HTTPDownloader()(source.url, original, None)
        _verify(data := source.read(original), source)
        np.savez_compressed(converted, **{k: v for k, v in vars(data).items() if v is not None})
        converted.replace(destination)


def _verify(data: Dataset, source: _Source) -> None:
    if data.X.shape != source.shape or data.y.shape != source.shape[:1]:
        raise ValueError(
            f"it should hold {source.shape} values, but it holds {data.X.shape} "
            f"and {data.y.size} labels"
        )
    # Values have at most four decimals.
    if not abs((total := np.nansum(data.X, dtype=float)) - source.total) < 5e-5:
        raise ValueError(f"its values should sum to {source.total}, but they sum to {total}")
    if source.n_positive not in (None, data.y.sum()):
        raise ValueError(f"{source.n_positive} rows should be positive, but {data.y.sum()} are")
