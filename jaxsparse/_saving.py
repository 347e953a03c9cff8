"""`save` and `load`. docs/saving.md describes the format.

A result is saved field by field. To rename, add or reinterpret a field is therefore to change the
format: raise `VERSION`, and have `load` upgrade the older manifests.
"""

import copy
import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse import __version__
from jaxsparse._families import FAMILIES
from jaxsparse._families.family import Family
from jaxsparse._families.gamma import Gamma
from jaxsparse._families.huber import Huber
from jaxsparse._families.multigaussian import MultiGaussian
from jaxsparse._inputs.labels import Labels
from jaxsparse._inputs.parts import Part, described, is_own
from jaxsparse._inputs.schema import FileLayout, Schema
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._models.cv import CVModel
from jaxsparse._models.cv_fit import CVFit
from jaxsparse._models.forward import ForwardFit, ForwardModel
from jaxsparse._models.model import Account
from jaxsparse._models.path import ConstrainedModel, GLMModel
from jaxsparse._models.path_fit import GLMFit, PathFit
from jaxsparse._models.recalibration import Recalibration
from jaxsparse._models.rvm import RVMModel
from jaxsparse._models.rvm_fit import RVMFit
from jaxsparse._models.subsets import OneSizeModel
from jaxsparse._models.subsets_cv import SubsetsCVModel
from jaxsparse._models.subsets_fit import SubsetFit, SubsetsCVFit, SubsetsFit
from jaxsparse._models.tuning import TunedModel, TunedPenalty
from jaxsparse._resampling.analysis.limits import Reasons
from jaxsparse._resampling.analysis.result import Analysis
from jaxsparse._resampling.calibration import CalibratedFit
from jaxsparse._resampling.discoveries.select import Discoveries
from jaxsparse._resampling.evaluation.result import Evaluation
from jaxsparse._resampling.permutation import PermutationTest
from jaxsparse._resampling.stability import StabilitySelection
from jaxsparse._resampling.study.learning import LearningCurve
from jaxsparse._resampling.study.result import Study
from jaxsparse._resampling.study.scores import MethodResult
from jaxsparse._results.hazards import Hazards
from jaxsparse._results.held_out import Predictions, StudyRows
from jaxsparse._results.kept import KeptModel
from jaxsparse._results.linear import ClassLinear, Linear, VectorLinear
from jaxsparse._runtime.archive import DAMAGE, read_archive, write_archive

VERSION = 9
RESULTS = (
    GLMFit,
    PathFit,
    CVFit,
    RVMFit,
    ForwardFit,
    SubsetFit,
    SubsetsFit,
    SubsetsCVFit,
    CalibratedFit,
    PermutationTest,
    Discoveries,
    TunedPenalty,
    StabilitySelection,
    Study,
    MethodResult,
    LearningCurve,
    Evaluation,
    Analysis,
)
_PARTS = (
    *(Linear, VectorLinear, ClassLinear, Hazards, Labels, Schema, FileLayout),
    *(Predictions, StudyRows, Account, Recalibration, Reasons),
)
_RECORDS: dict[str, Any] = {kind.__name__: kind for kind in (*RESULTS, *_PARTS)}
_MODELS = {
    kind.name: kind
    for kind in (
        *(GLMModel, ConstrainedModel, CVModel, RVMModel, ForwardModel, TunedModel),
        *(OneSizeModel, SubsetsCVModel),
    )
}
_FAMILIES = {
    kind.__name__.lower(): kind
    for kind in (*map(type, FAMILIES.values()), MultiGaussian, Gamma, Huber)
}
# Of each result that was saved without its model.
_MODEL_OF = {"GLMFit": "glm", "PathFit": "glm", "CVFit": "cv", "RVMFit": "rvm"}
_MODEL_OF |= {"ForwardFit": "forward", "TunedPenalty": "tuned"}

# For each record, the version that added a field for which nothing can stand in.
_ADDED = {
    "Schema": {"layout": 2, "has_row_groups": 5},
    "FileLayout": {"dropped": 5},
    "CVFit": {"predictions": 2, "grid_end": 5, "scores": 6},
    "Predictions": {"row_groups": 5, "has_own_folds": 5, "order": 8},
    "StabilitySelection": {"n_short": 2},
    "MethodResult": {"rows": 2, "account": 2},
    "Study": {"setup": 2, "kept": 5},
    "RVMFit": {"recalibration": 6},
    "CalibratedFit": {"rvm": 6, "model": 7},
    "Discoveries": {"feature_groups": 8},
}


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write a result to one file, which every later release can `load`.

    The file holds no pickle. It replaces an earlier one only once it is complete.

    Args:
        result: What any fit function or study returned, or a batch of it from `vmap`.
        path: The file's name. No suffix is added, and a leading `~` is your home folder.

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
        raise ValueError("save needs actual values, so call it outside jit and vmap")
    write_result(result, path)


def write_result(result: Any, path: str | os.PathLike[str], **entries: Any) -> None:
    """`save`, with any further entries in the manifest."""
    arrays: dict[str, np.ndarray] = {}
    manifest = {"format": "jaxsparse", "version": VERSION, "written_by": __version__}
    manifest["result"] = _describe(result, "result", arrays)
    write_archive(Path(os.path.expanduser(path)), manifest | entries, arrays)


class _LacksCodeError(Exception):
    """A file names an object of the user's that they have not passed."""


def load(path: str | os.PathLike[str], *, family: Any = None, penalty: Any = None) -> Any:
    """Read a result that `save`, or `jaxsparse fit --out`, wrote. No code in the file is run.

    Args:
        path: The file's name.
        family: If it was fitted with a `Family` of your own, that object again.
        penalty: Likewise, a `ConcavePenalty`.

    Raises:
        ValueError: The file is damaged, is no saved result, or needs a newer jaxsparse.
    """
    try:
        manifest, arrays = read_archive(Path(os.path.expanduser(path)))
        if manifest["format"] != "jaxsparse":
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] <= VERSION:
            _upgrade(manifest["result"], arrays, manifest["version"])
            result = _rebuild(manifest["result"], arrays, {"family": family, "penalty": penalty})
            if not isinstance(result, RESULTS):
                raise ValueError(f"it holds a {type(result).__name__}")
            return result
    except _LacksCodeError as error:
        role, made_with = error.args
        raise ValueError(
            f"{path} was fitted with the {role} {made_with}, and a file holds no code; in Python, "
            f"pass that object again, as in load(path, {role}={made_with})"
        ) from None
    except (*DAMAGE, AttributeError) as error:
        raise ValueError(
            f"{path} is damaged, or is no result that jaxsparse saved ({error})"
        ) from None
    raise ValueError(
        f"{path} has format version {manifest['version']}, from a newer jaxsparse; this release "
        f"reads up to version {VERSION}, so upgrade it"
    )


def _upgrade(entry: Any, arrays: dict[str, np.ndarray], version: int) -> None:
    """Add the fields that an entry of this version lacks, and that those within it do."""
    if isinstance(entry, dict) and "type" in entry:
        for name, added in _ADDED.get(entry["type"], {}).items():
            if version < added:
                entry["fields"].setdefault(name, None)
        if version < 8 and entry["type"] == "Schema":
            entry["fields"]["has_order"] = False
        if version < 2:
            _upgrade_version_1(entry["type"], entry["fields"], arrays)
        for item in entry["fields"].values():
            _upgrade(item, arrays, version)
        family = entry["fields"].get("family")
        if version < 9 and isinstance(family, str) and entry["type"] != "Analysis":
            entry["fields"]["family"] = {"family": family}
        if version < 7 and entry["type"] in _MODEL_OF:
            _add_model(entry["type"], entry["fields"], arrays)
    for item in entry if isinstance(entry, list) else ():
        _upgrade(item, arrays, version)


def _add_model(kind: str, fields: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Only a path kept its options, from version 3 on. The others' models have no arguments."""
    own = (fields.pop("settings", None) or {"fields": {}})["fields"]
    marks = {}
    if kind == "PathFit":
        fields["checksum"] = own.pop("checksum", None)
    if (like := own.pop("per_feature", None)) is not None:
        vectors = np.moveaxis(arrays[like["array"]], -2, 0)
        added = dict(zip(("penalty_factor", "lower", "upper"), vectors, strict=True))
        for name, array in (added | {"is_tuned": np.zeros(vectors.shape[1:-1], bool)}).items():
            own[name] = like | {"array": f"{like['array']}.{name}"}
            arrays[own[name]["array"]] = array
        marks["is_tuned"] = own.pop("is_tuned")
    own = {name: entry for name, entry in own.items() if entry is not None}
    fields["model"] = {"model": _MODEL_OF[kind], "arrays": {"dict": own}, "constants": []}
    fields["model"]["marks"] = {"dict": marks}
    if kind == "CVFit" and (
        flag := fields["path"]["fields"]["model"]["marks"]["dict"].get("is_tuned")
    ):
        arrays[flag["array"]] = ~arrays[flag["array"]]


def _upgrade_version_1(kind: str, fields: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """A study's methods get its rows, and counts of steps become -1."""
    if kind == "Study":
        rows = {name: fields[name] for name in ("train", "test", "y", "weight", "family")}
        rows |= {"baseline": None, "row_groups": None, "share": None}
        for result in fields["results"]:
            result["fields"]["rows"] = {"type": "StudyRows", "fields": rows}
    if like := fields.get("status", fields.get("lambda_min")):
        name = f"{like['array']}.n_steps"
        arrays[name] = np.full(arrays[like["array"]].shape, -1, np.int32)
        fields["n_steps"] = like | {"array": name}


def _describe(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """The manifest's entry for a value. Its arrays go into `arrays`."""
    if isinstance(value, jax.Array | np.ndarray | np.generic) and not isinstance(value, str):
        # A study's methods share their rows, which are stored once.
        name = next((known for known, array in arrays.items() if array is value), name)
        arrays[name] = np.asarray(value)
        return {"array": name, "jax": isinstance(value, jax.Array)}
    if isinstance(value, Part) and is_own(value):
        return {"own": "family" if isinstance(value, Family) else "penalty", "as": described(value)}
    if isinstance(value, Family):
        return {"family": type(value).__name__.lower()} | vars(value)
    if isinstance(value, KeptModel):
        # No file holds code, so with an optimiser of the user's there is nothing to fit again.
        has_code = dict(value.constants).get("optimizer") is not None
        own = {"arrays": value.arrays, "constants": value.constants, "marks": value.marks}
        if has_code:
            own |= {"arrays": {}, "constants": ()}
        return {"model": value.kind.name} | _describe(own, name, arrays)["dict"]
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


def _rebuild(entry: Any, arrays: dict[str, np.ndarray], parts: dict[str, Any]) -> Any:
    def rebuilt(inner: Any) -> Any:
        return _rebuild(inner, arrays, parts)

    match entry:
        case {"array": name, "jax": on_device}:
            array = arrays[name]
            # Without float64 turned on, JAX would round what was saved with it.
            exact = jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype
            return jnp.asarray(array) if on_device and exact else array
        case {"family": name}:
            own = {field: value for field, value in entry.items() if field != "family"}
            return _FAMILIES[name](**own)
        case {"own": role, "as": made_with}:
            if not isinstance(parts[role], Part) or described(parts[role]) != made_with:
                raise _LacksCodeError(role, made_with)
            return copy.copy(parts[role])
        case {"model": name}:
            fields = (rebuilt(entry[part]) for part in ("arrays", "constants", "marks"))
            return KeptModel(_MODELS[name], *fields)
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"dict": items}:
            return {key: rebuilt(item) for key, item in items.items()}
        case {"type": name, "fields": fields}:
            names = (field.name for field in dataclasses.fields(_RECORDS[name]))
            return _RECORDS[name](**{n: rebuilt(fields[n.lstrip("_")]) for n in names})
        case list():
            return tuple(rebuilt(item) for item in entry)
        case dict():
            raise ValueError(f"it has an unknown entry {list(entry)}")
    return entry
