"""Keep the digits of a column with a huge mean and a small spread, such as Unix times.

Rounding such a column to float32 would erase it, so an origin is subtracted on the host first.
An origin is a sum of numbers in the working precision, one per row of an array.
"""

import numpy as np

from jaxsparse._inputs.checks import Array, cast
from jaxsparse._inputs.tracing import is_traced

_SAMPLE = 15


def find_origin(X: Array, rows: Array | None, dtype: np.dtype) -> np.ndarray:
    """A (2, p) origin from the given rows of X; 0 for a column that does not need one."""
    origin = np.zeros((2, X.shape[1]), dtype)
    if is_traced(X) or len(X) == 0 or _fits(X.dtype, dtype):
        return origin
    # Medians of a few rows, so that wild rows do not matter even where `rows` is not known.
    known = np.arange(len(X)) if rows is None or is_traced(rows) else np.flatnonzero(rows)
    sample = X[known[np.linspace(0, len(known) - 1, _SAMPLE).astype(int)]].astype(np.float64)
    low, middle, high = np.sort(sample, axis=0)[[_SAMPLE // 4, _SAMPLE // 2, 3 * _SAMPLE // 4]]
    with np.errstate(invalid="ignore"):
        needed = (np.abs(middle) / 128 > high - low) & (np.abs(middle) < np.finfo(dtype).max)
    origin[0] = np.where(needed, middle, 0)
    origin[1] = np.where(needed, middle - origin[0], 0)
    return origin


def subtract_origin(X: Array, origin: Array) -> Array:
    """X less the origin, in the origin's dtype, rounding last if X is concrete."""
    if is_traced(X, origin):
        # A concrete X keeps its digits about an origin of its own, which cancels against this one.
        own = find_origin(X, None, origin.dtype)
        X = cast(X, origin.dtype) if is_traced(X) else subtract_origin(X, own)
        for term in (origin[0] - own[0], origin[1] - own[1], *origin[2:]):
            X = X - term[None]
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
