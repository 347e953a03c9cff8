"""Keep a stage's trace between runs. Once its program is kept, tracing is most of a first call.

A trace is known by all that decides it: this package's source, the libraries' versions, JAX's
settings and the arguments' types. Code of the user's, such as a family, cannot be known in that
way, so a stage that is given any is traced as usual.
"""

import dataclasses
import functools
import hashlib
import io
import pickle
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import psutil

from jaxsparse._inputs.cache import own_store
from jaxsparse._inputs.memory import platform
from jaxsparse._runtime.policy import batches_are_wide, room

_PACKAGE = Path(__file__).parents[1]
_KNOWN = ("jaxsparse", "jax", "jaxlib", "numpy", "builtins")

Flat = Callable[..., tuple[list[Any], Any]]


def with_kept_trace(function: Flat, identity: Any, given: list[Any]) -> tuple[list[Any], Any]:
    """`function(*given)`, under an outermost `jit`.

    It returns arrays and one constant. `identity` holds all else that it depends on.
    """
    kinds = [jax.typeof(leaf) for leaf in given]
    if (store := own_store()) is None or any(not kind.sharding.mesh.empty for kind in kinds):
        return function(*given)
    try:
        key, parts = _describe((identity, [(str(kind), kind.weak_type) for kind in kinds]))
        if (stored := store.get(key)) is None:
            stored = _write(_export(function, kinds), parts)
            _require_same_source()
            store.put(key, stored)
        # A first run reads it back too, so that it compiles the very program that later ones need.
        exported, constant = _read(stored, parts)
    except Exception:  # it cannot be kept. A fault of the function's own is raised again below.
        return function(*given)
    # An argument that is not used is then not sent to the device.
    used = exported.module_kept_var_idx
    results = exported.call(*(x if i in used else jnp.empty_like(x) for i, x in enumerate(given)))
    return results, constant


def _export(function: Flat, kinds: list[Any]) -> tuple[jax.export.Exported, Any]:
    constants = []

    def arrays(*given: Any) -> list[Any]:
        results, constant = function(*given)
        constants.append(constant)
        return results

    exported = jax.export.export(jax.jit(arrays), platforms=[_compiler()])(*kinds)
    return dataclasses.replace(exported, _get_vjp=None), constants[0]


def _compiler() -> str:
    """As `export` names the platform. The default device need not be on JAX's default one."""
    return "cpu" if platform() == "cpu" else jax.export.default_export_platform()


def _describe(identity: Any) -> tuple[str, list[Any]]:
    """A key, and the objects that went into it, in an order that is the same for the same key."""
    parts: list[Any] = []

    class Describer(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            parts.append(part)
            is_code = isinstance(part, type | types.FunctionType)
            if (part if is_code else type(part)).__module__.partition(".")[0] not in _KNOWN:
                raise pickle.PicklingError
            if isinstance(part, types.FunctionType):  # pickle cannot name a lambda
                if part.__closure__:
                    raise pickle.PicklingError
                return f"{part.__module__} {part.__qualname__} {part.__code__.co_firstlineno}"
            return None

    memory = room() if batches_are_wide() else None  # which sizes an accelerator's batches
    describer = Describer(text := io.BytesIO())
    describer.fast = True  # or else equal objects would be told from identical ones
    describer.dump((_code(), repr(jax.config.values), platform(), memory, identity))
    return f"trace-{hashlib.sha256(text.getvalue()).hexdigest()}", parts


@functools.cache
def _code() -> str:
    digest = hashlib.sha256(f"{jax.__version__} {jaxlib.__version__} {np.__version__}".encode())
    for file in sorted(_PACKAGE.rglob("*.py")):
        digest.update(file.read_bytes())
    _require_same_source()
    return digest.hexdigest()


def _require_same_source() -> None:
    """After an upgrade or an edit, the files no longer say what this process runs."""
    latest = max(max(own.st_mtime, own.st_ctime) for own in map(Path.stat, _PACKAGE.rglob("*.py")))
    if latest > psutil.Process().create_time():
        raise RuntimeError("the source has changed")


def _write(trace: Any, parts: list[Any]) -> bytes:
    """What came in with the arguments is not copied, so that it comes out as the same object."""
    places = {id(part): place for place, part in enumerate(parts)}

    class Writer(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            return places.get(id(part))

    Writer(stored := io.BytesIO()).dump(trace)
    return stored.getvalue()


def _read(stored: bytes, parts: list[Any]) -> Any:
    class Reader(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return parts[place]

    return Reader(io.BytesIO(stored)).load()
