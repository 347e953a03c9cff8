"""`save` and `load`. docs/saving.md describes the format.

A result is saved field by field. To rename, add or reinterpret a field is therefore to change the
format: raise `VERSION`, and have `load` upgrade the older manifests.
"""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse import __version__
from jaxsparse._core.archive import DAMAGE, read_archive, write_archive
from jaxsparse._core.labels import Labels
from jaxsparse._core.linear import Linear
from jaxsparse._core.schema import Schema
from jaxsparse._core.status import is_traced
from jaxsparse.families import FAMILIES, Family
from jaxsparse.glm.results import GLMFit, PathFit
from jaxsparse.rvm.results import RVMFit
from jaxsparse.selection.cv import CVFit
from jaxsparse.selection.forward import ForwardFit
from jaxsparse.selection.learning import LearningCurve
from jaxsparse.selection.scores import MethodResult
from jaxsparse.selection.stability import StabilitySelection
from jaxsparse.selection.study import Study
from jaxsparse.selection.tuning import TunedPenalty

VERSION = 1
RESULTS = (
    GLMFit,
    PathFit,
    CVFit,
    RVMFit,
    ForwardFit,
    TunedPenalty,
    StabilitySelection,
    Study,
    MethodResult,
    LearningCurve,
)
_RECORDS: dict[str, Any] = {kind.__name__: kind for kind in (*RESULTS, Linear, Labels, Schema)}


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write a result to one file, which every later release can `load`.

    The file holds no pickle. It replaces an earlier one only once it is complete.

    Args:
        result: What any fit function or study returned, or a batch of it from `vmap`.
        path: The file's name, which is used as it is.

    Example:
        >>> import tempfile, jaxsparse as js
        >>> fit = js.fit_glm([[-1.0], [1.0]], [0.0, 4.0], 0.5, family="gaussian")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     js.save(fit, f"{folder}/model.npz")
        ...     round(float(js.load(f"{folder}/model.npz").predict([[2.0]])[0]), 3)
        5.0
    """
    if not isinstance(result, RESULTS):
        raise ValueError(
            f"save(result, path) takes a result of jaxsparse, not a {type(result).__name__}"
        )
    if is_traced(result):
        raise ValueError("save needs concrete values, so call it outside jit and vmap")
    arrays: dict[str, np.ndarray] = {}
    manifest = {"format": "jaxsparse", "version": VERSION, "written_by": __version__}
    write_archive(Path(path), manifest | {"result": _describe(result, "result", arrays)}, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result that `save`, or `jaxsparse fit --out`, wrote. No code in the file is run.

    Raises:
        ValueError: The file is damaged, is no saved result, or needs a newer jaxsparse.
    """
    try:
        manifest, arrays = read_archive(Path(path))
        if manifest["format"] != "jaxsparse":
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] <= VERSION:
            if not isinstance(result := _rebuild(manifest["result"], arrays), RESULTS):
                raise ValueError(f"it holds a {type(result).__name__}")
            return result
    except (*DAMAGE, AttributeError) as error:
        raise ValueError(
            f"{path} is damaged, or is no result that jaxsparse saved ({error})"
        ) from None
    raise ValueError(
        f"{path} has format version {manifest['version']}, from a newer jaxsparse; this release "
        f"reads up to version {VERSION}, so upgrade it"
    )


def _describe(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """The manifest's entry for a value. Its arrays go into `arrays`."""
    if isinstance(value, jax.Array | np.ndarray | np.generic) and not isinstance(value, str):
        arrays[name] = np.asarray(value)
        return {"array": name, "jax": isinstance(value, jax.Array)}
    if isinstance(value, Family):
        return {"family": value.name}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, tuple):
        return [_describe(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
    if isinstance(value, dict):
        return {"dict": {key: _describe(v, f"{name}.{key}", arrays) for key, v in value.items()}}
    if dataclasses.is_dataclass(value):
        fields = {f.name.lstrip("_"): getattr(value, f.name) for f in dataclasses.fields(value)}
        return {"type": type(value).__name__, "fields": _describe(fields, name, arrays)["dict"]}
    return value


def _rebuild(entry: Any, arrays: dict[str, np.ndarray]) -> Any:
    match entry:
        case {"array": name, "jax": on_device}:
            array = arrays[name]
            # Without float64 turned on, JAX would round what was saved with it.
            exact = jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype
            return jnp.asarray(array) if on_device and exact else array
        case {"family": name}:
            return FAMILIES[name]
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"dict": items}:
            return {key: _rebuild(item, arrays) for key, item in items.items()}
        case {"type": name, "fields": fields}:
            names = (field.name for field in dataclasses.fields(_RECORDS[name]))
            return _RECORDS[name](**{n: _rebuild(fields[n.lstrip("_")], arrays) for n in names})
        case list():
            return tuple(_rebuild(item, arrays) for item in entry)
        case dict():
            raise ValueError(f"it has an unknown entry {list(entry)}")
    return entry
