"""Checks of arguments. Shapes are always checked; values only where they are concrete."""

import math
import numbers
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.forking import require_own_process
from jaxsparse._inputs.memory import device_memory, host_memory
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.tracing import is_traced

# A NumPy array where values are concrete, and a JAX tracer where they are not.
Array = Any

MOST_SPARSE_CELLS = 250_000_000
# Far above any use, and low enough that nothing large is made before memory has been checked.
_MOST = {
    "n_lambdas": 10**5,
    "n_repeats": 10**4,
    "n_folds": 10**6,
    "n_pairs": 10**6,
    "n_steps": 10**6,
    "n_permutations": 10**7,
    "n_splits": 10**7,
}


def as_numbers(name: str, values: Any) -> Array:
    """`values` as a real array, in the width it came in."""
    if hasattr(values, "toarray") or is_jax_sparse(values):
        values = _dense(name, values)
    if is_traced(values):
        return jnp.asarray(values)
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else values
        array = np.asarray(array)
        if array.dtype.kind in "OV":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, but its dtype is {array.dtype}")
    return array


def is_jax_sparse(values: Any) -> bool:
    """Whether this is a BCOO or a BCSR. Their module is slow to import."""
    return type(values).__module__.startswith("jax.experimental.sparse")


def _dense(name: str, sparse: Any) -> Array:
    if (size := math.prod(sparse.shape)) > MOST_SPARSE_CELLS:
        raise ValueError(
            f"{name} is sparse, with shape {sparse.shape}. Here it would be made dense, and its "
            f"{size:,} cells are above the limit of {MOST_SPARSE_CELLS:,}; drop rare columns, or "
            "use fewer rows"
        )
    require_memory(size * sparse.dtype.itemsize, "drop rare columns", on_host=True)
    return sparse.todense() if is_jax_sparse(sparse) else sparse.toarray()


def require(name: str, values: Array, holds: Callable[[Any], Any], rule: str) -> None:
    """Name the first entry at which `holds` is false."""
    if is_traced(values):
        return
    passed = np.asarray(holds(values))
    if not passed.all():
        name, index = spelled(name), np.unravel_index(np.argmin(passed), passed.shape)
        place = f"{name}[{', '.join(map(str, index))}]" if index else "it"
        where = f" (row {index[0]}, column {index[1]})" if name == "X" else ""
        raise ValueError(f"{name} must be {rule}, but {place} is {values[index]}{where}")


def require_finite(name: str, values: Array) -> None:
    """Refuse NaN and infinity."""
    if values.dtype.kind == "f":
        require(name, values, np.isfinite, "finite (no NaN or infinity)")


def cast(values: Array, dtype: np.dtype) -> Array:
    """Round to the working precision. Overflow is left for the caller's checks to report."""
    with np.errstate(over="ignore"):
        return values.astype(dtype) if values.dtype != dtype else values


def range_rule(dtype: np.dtype) -> str:
    """What a finite value that overflows in the working precision has broken."""
    return f"within the range of {np.dtype(dtype)} (±{np.finfo(dtype).max:.2g}; rescale it)"


def require_range(name: str, values: Array, dtype: np.dtype, where: Any = True) -> Array:
    """The values, unless a finite one would become infinite in the working precision."""
    if not is_traced(values) and values.dtype.kind == "f" and values.itemsize > dtype.itemsize:
        overflows = np.isinf(cast(values, dtype)) & np.isfinite(values) & where
        require(name, values, lambda _: ~overflows, range_rule(dtype))
    return values


def as_scalar(name: str, value: Any, dtype: np.dtype, holds: Callable, rule: str) -> Array:
    """One number that obeys a rule."""
    value = as_numbers(name, value)
    if value.ndim != 0:
        raise ValueError(f"{name} must be a single number, but its shape is {value.shape}")
    require(name, value, holds, rule)
    rounded = cast(value, dtype)
    require(name, value, lambda _: holds(rounded), f"{rule} once rounded to {dtype}")
    return rounded


def as_flag(name: str, value: Any) -> bool:
    """True or False, which chooses a program and so cannot be traced."""
    if is_traced(value):
        raise ValueError(f"{name} chooses a program, so under jit it must be a static argument")
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, but it is {value!r}")
    return bool(value)


def as_vector(name: str, values: Any, length: int, unit: str) -> Array:
    """One number for each row, or for each column, of X."""
    values = as_numbers(name, values)
    require_length(name, values, length, unit)
    return values


def require_length(name: str, values: Array, length: int, unit: str) -> None:
    """Refuse anything but one value for each row, or for each column, of X."""
    if values.shape != (length,):
        raise ValueError(
            f"{spelled(name)} must have shape ({length},), one value for each {unit} of X, "
            f"but its shape is {values.shape}"
        )


def as_names(names: Sequence[str] | None, p: int) -> tuple[str, ...] | None:
    """The user's `feature_names`, if any, as text."""
    if names is None:
        return None
    require_length("feature_names", np.asarray(names), p, "column")
    return tuple(name.decode() if isinstance(name, bytes) else str(name) for name in names)


def as_count(name: str, value: Any, least: int) -> int:
    """A whole number that sets a shape, and so cannot be traced."""
    if is_traced(value):
        raise ValueError(f"{name} sets a shape, so under jit it must be a static argument")
    if not isinstance(np.asarray(value)[()], numbers.Integral) or value < least:
        raise ValueError(
            f"{spelled(name)} must be a whole number of at least {least}, but it is {value!r}"
        )
    if (value := int(value)) > (most := _MOST.get(name, math.inf)):
        size = f", which would take over {value >> 27:,} GiB" * (value >= 2**27)  # 8 bytes each
        raise ValueError(
            f"{spelled(name)} is {value:,}{size}; lower {spelled(name)} to at most {most:,}"
        )
    return value


def as_stopping_rule(tol: Any, max_steps: Any, dtype: np.dtype) -> tuple[Array, Array]:
    """`tol` and `max_steps`, either of which may be traced."""
    if not is_traced(max_steps):
        max_steps = np.int32(min(as_count("max_steps", max_steps, 1), 2**30))
    tol = as_scalar("tol", tol, dtype, lambda t: (t > 0) & (t < np.inf), "positive and finite")
    return tol, max_steps.astype(np.int32)


def listing(names: Any, most: int = 20) -> str:
    """Quoted names, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name) for name in names[:most]) + more


def as_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """One of a few names."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}; the valid ones are {listing([*choices])}")
    return value


def as_key(key: Any) -> jax.Array:
    """A typed JAX key, from a key of either style or an integer seed."""
    require_own_process()
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if key.ndim == 0:
            return key
    elif (seed := key if is_traced(key) else np.asarray(key)).dtype.kind in "iu":
        if seed.shape == ():
            # Without float64, JAX keeps only a seed's low 32 bits.
            require("key", seed, lambda s: -(2**31) <= int(s) < 2**32, "a seed of at most 32 bits")
            return jax.random.key(key)
        if seed.shape == (2,) and seed.dtype == np.uint32:
            return jax.random.wrap_key_data(jnp.asarray(seed))
    raise ValueError(f"key must be one JAX key or an integer seed, but it is {key!r}")


def require_memory(needed: int, remedy: str, *, on_host: bool = False) -> None:
    """Refuse work that cannot fit, before anything is allocated for it."""
    if needed <= 2**26:
        return
    memory = host_memory() if on_host else device_memory()
    if memory is not None and needed > (free := memory.free):
        raise ValueError(
            f"this needs about {needed / 2**30:,.1f} GiB of memory, but the "
            f"{'host' if on_host else 'device'} has {free / 2**30:,.1f} GiB free; {remedy}"
        )
