"""Tell whether two calls describe one study: across time, for a checkpoint, or across processes."""

import dataclasses
import functools
import hashlib
import json
from typing import Any

import jax
import numpy as np

from jaxsparse._core import cluster
from jaxsparse._core.data import Data
from jaxsparse._core.naming import nameless
from jaxsparse.families import Family
from jaxsparse.selection.methods import Method, UsersOwn, run_split
from jaxsparse.selection.splits import Splits

# The arguments of `mccv`, where a method's fields have other names.
_ARGUMENTS = {"min_ratio": "lambda_min_ratio", "size": "n_lambdas"}


def of_data(data: Data, key: jax.Array) -> dict[str, Any]:
    """The rows, and the seed."""
    gaps = [] if data.gaps is None else [data.gaps]
    return fingerprint(
        {
            "precision": data.X.dtype.name,
            "X": digest(data.X, data.origin, *gaps),
            "y": digest(data.y, np.asarray(data.y_origin)),
            "sample_weight": data.weight,
            "offset": data.offset,
            "row_groups": data.row_groups,
            "key (the seed)": np.asarray(jax.random.key_data(key)).tolist(),
        }
    )


def of_splits(splits: Splits, are_given: bool) -> dict[str, Any]:
    """The user's masks; or the first that was drawn, which stands for the way of drawing all."""
    count = None if are_given else 1
    return {"splits": digest(splits.train[:count], splits.test[:count], splits.fold_keys[:1])}


def of_methods(methods: dict[str, Method], data: Data, splits: Splits) -> dict[str, Any]:
    """Each one's settings. A function is known by its program, with the values it closes over."""

    def described(name: str, method: Method) -> Any:
        if not isinstance(method, UsersOwn):
            return method
        text = split_program(method).lower(nameless(data), splits.rows(np.array(0))).as_text()
        if "_callback" in text:
            raise ValueError(
                f"method {name!r} calls back into Python, where a change cannot be seen, so it "
                "runs neither with a checkpoint nor in a cluster"
            )
        return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"

    settings: dict[str, Any] = {"methods": list(methods)}
    for name, method in methods.items():
        settings |= fingerprint({setting_of(name): described(name, method)})
    return settings


def setting_of(method_name: str) -> str:
    """The entry that holds a function's program, and that starts those of any other method."""
    return f"method {method_name!r}"


def split_program(method: Method) -> Any:
    """One split, as a compiled function of the data and its rows."""
    return jax.jit(functools.partial(_run_own, method))


def _run_own(method: Method, data: Data, rows: Any) -> Any:
    return run_split((data, method), rows)


def require_same_everywhere(settings: dict[str, Any]) -> None:
    """Refuse a cluster whose processes would pool different work."""
    first, *others = cluster.gather(settings)
    for number, other in enumerate(others, 1):
        if changed := differences(first, other):
            raise ValueError(f"process {number} is running another study than process 0: {changed}")


def fingerprint(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Named values as JSON, with a digest for each array and an entry for each nested field."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        key = prefix + _ARGUMENTS.get(name, name)
        if isinstance(value, Family):
            flat[key] = value.name
        elif name == "keep" and value is None:  # the format records it as an empty list
            flat[key] = digest(np.zeros(0, np.int32))
        elif dataclasses.is_dataclass(value):
            chosen = (f.name for f in dataclasses.fields(value) if not f.metadata.get("derived"))
            flat |= fingerprint({n: getattr(value, n) for n in chosen}, prefix or f"{name}: ")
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
            return f"{name.replace(': penalty_factor', ': penalty_factor or keep')} differs"
        return f"{name} was {old.get(name)}, and is now {new.get(name)}"

    changed = [name for name in old | new if old.get(name) != new.get(name)]
    return "; ".join(map(describe, ["methods"] if "methods" in changed else changed))
