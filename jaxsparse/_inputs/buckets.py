"""Pad an eager call's arrays to one of few shapes, so that similar calls share their programs.

An added row has no weight and an added column is constant, so neither changes a fit.
"""

from typing import Any

import jax
import numpy as np
from jax import lax

from jaxsparse._inputs.checks import Array

# The most cells for which there are so many sizes in each doubling. The larger X is, the more its
# padding costs beside a compile; past the last entry, it has none.
_SIZES_PER_DOUBLING = {2**17: 2, 2**19: 4, 2**24: 8}
_SMALLEST = 16


def bucket(n: int, p: int, pads: bool = True) -> tuple[int, int]:
    """The rows and columns of the padded X. With the intercept's, the columns are round too."""
    for most, count in _SIZES_PER_DOUBLING.items():
        if pads and n * p <= most:
            return _round_up(n, count), _round_up(p + 1, count) - 1
    return n, p


def _round_up(size: int, count: int) -> int:
    size = max(size, _SMALLEST)
    step = 2 ** (size.bit_length() - 1) // count
    return -(-size // step) * step


def padded(array: Array, *shape: int, value: float = 0) -> Array:
    """An array whose last axes have grown to `shape`. One that is on a device stays there."""
    if array is None or array.shape[-len(shape) :] == shape:
        return array
    shape = (*array.shape[: -len(shape)], *shape)
    if isinstance(array, jax.Array):
        more = [(0, new - old, 0) for new, old in zip(shape, array.shape, strict=True)]
        return lax.pad(array, np.array(value, array.dtype), more)
    grown = np.full(shape, value, array.dtype) if value else np.zeros(shape, array.dtype)
    grown[tuple(map(slice, array.shape))] = array
    return grown


def unpadded(array: Array, *shape: int) -> jax.Array:
    """The inverse of `padded`. Cutting on the device would compile a program for each shape."""
    if isinstance(array, jax.Array) and array.shape[-len(shape) :] == shape:
        return array
    device = array.device if getattr(array, "committed", False) else None
    own: Any = (..., *map(slice, shape))
    return jax.device_put(np.asarray(array)[own], device)
