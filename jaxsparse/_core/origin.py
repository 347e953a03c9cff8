"""Keep the digits of a column with a huge mean and a small spread, such as Unix times.

Rounding such a column to float32 would erase it, so an origin is subtracted on the host first.
An origin is a sum of numbers in the working precision, one per row of an array.
"""

import numpy as np

from jaxsparse._core.checks import Array, cast
from jaxsparse._core.status import is_traced


def find_origin(X: Array, rows: Array | None, dtype: np.dtype) -> np.ndarray:
    """A (2, p) origin from the given rows of X; 0 for a column that does not need one."""
    origin = np.zeros((2, X.shape[1]), dtype)
    if is_traced(X) or _fits(X.dtype, dtype):
        return origin
    seen = X if rows is None or is_traced(rows) or rows.all() else X[rows]
    low, high = seen.min(axis=0).astype(np.float64), seen.max(axis=0).astype(np.float64)
    nearest_zero = np.clip(0, low, high)
    needed = (np.abs(nearest_zero) / 64 > high - low) & (np.abs(low) < np.finfo(dtype).max)
    origin[0] = np.where(needed, nearest_zero, 0)
    origin[1] = np.where(needed, nearest_zero - origin[0], 0)
    return origin


def subtract_origin(X: Array, origin: Array) -> Array:
    """X less the origin, in the origin's dtype, rounding last if X is concrete."""
    if is_traced(X, origin):
        X = cast(X, origin.dtype)
        for term in origin:
            X = X - term.reshape((1,) * (X.ndim - 1) + (-1,))
        return X
    origin = np.asarray(origin)
    if not origin.any():
        return cast(X, origin.dtype)
    total = origin.sum(axis=0, dtype=np.float64)
    if X.dtype.kind in "iu" and np.abs(total).max() > 2.0**52:
        # float64 cannot hold these integers, but it can hold either half of their bits.
        low_bits = X & 0xFFFF
        exact = (X - low_bits) - origin[0].astype(np.float64) + low_bits
        return cast(exact - origin[1:].sum(axis=0, dtype=np.float64), origin.dtype)
    with np.errstate(over="ignore"):
        return np.subtract(X, total, out=np.empty(X.shape, origin.dtype), dtype=np.float64)


def _fits(source: np.dtype, working: np.dtype) -> bool:
    """Whether every value of `source` is exact in `working`."""
    return source.itemsize < working.itemsize or source == working
