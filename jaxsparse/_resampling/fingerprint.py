"""Tell whether two calls describe one study: across time, for a checkpoint, or across processes."""

import hashlib
import json
import math
from typing import Any

import jax
import numpy as np

from jaxsparse._inputs.checks import MOST_SPARSE_CELLS
from jaxsparse._inputs.data import Data
from jaxsparse._runtime import cluster
from jaxsparse._runtime.checkpoint import differences


def of_data(data: Data, key: jax.Array) -> dict[str, Any]:
    """The rows, and the seed."""
    gaps = [] if data.gaps is None else [data.gaps]
    return fingerprint(
        {
            "precision": data.X.dtype.name,
            "X": digest(*_matrices(data), data.origin, *gaps),
            "y": digest(*data.outcome.identity()),
            "sample_weight": data.weight,
            "offset": data.offset,
            "row_groups": data.row_groups,
            "key (the seed)": np.asarray(jax.random.key_data(key)).tolist(),
        }
        | ({} if data.order is None else {"order": data.order})
    )


def _matrices(data: Data) -> list[Any]:
    """A sparse X is known by its dense twin, where that is allowed, since they are one study."""
    if not data.storage.is_sparse:
        return [data.X]
    return (
        jax.tree.leaves(data.X)
        if math.prod(data.X.shape) > MOST_SPARSE_CELLS
        else [data.X.to_scipy()]
    )


def require_same_everywhere(settings: dict[str, Any]) -> None:
    """Refuse a cluster whose processes would pool different work."""
    first, *others = cluster.gather(settings)
    for number, other in enumerate(others, 1):
        if changed := differences(first, other):
            raise ValueError(f"process {number} is running another study than process 0: {changed}")


def fingerprint(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Named values as JSON, with a digest for each array. The names are part of the format."""

    def recorded(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return str(value) if value.ndim == 0 else digest(np.asarray(value))
        return value

    return json.loads(json.dumps({prefix + name: recorded(v) for name, v in settings.items()}))


def digest(*arrays: Any) -> str:
    """Of shapes and values, whatever their order in memory."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(f"{array.dtype.name}{array.shape}".encode())
        if hasattr(array, "toarray"):
            step = max(1, 2**22 // array.shape[1])
            for first in range(0, array.shape[0], step):
                total.update(array[first : first + step].toarray().data)
        else:
            total.update(np.ascontiguousarray(array).data)
    return f"sha256:{total.hexdigest()}"
