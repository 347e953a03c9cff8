"""Model a column by the few others that each show it clearly."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._numerics.linalg import divide_or_zero, dot, inner
from jaxsparse._runtime.compiling import stage

_MOST_NEIGHBOURS = 48
_BLOCK_FLOATS, _LARGEST_BLOCK = 2**25, 128
# Of a column's variance, a smaller share is rounding.
SPANNED = 1e-4


def unexplained_parts(
    targets: np.ndarray, own: np.ndarray, Z: np.ndarray, columns: np.ndarray, least_share: float
) -> np.ndarray:
    """What is left of the (k, n) targets, each by the rows of `Z` whose column is not its `own`.

    A neighbour must explain `least_share` of what the earlier ones left.
    """
    (p, n), on_device = Z.shape, jax.device_put((Z, columns, Z.dtype.type(least_share)))
    most = max(min(n // 4, p - 1, _MOST_NEIGHBOURS), 1)
    size = int(np.clip(_BLOCK_FLOATS // (most * n + 4 * p), 1, min(p, _LARGEST_BLOCK)))
    blocks = np.pad(np.arange(len(own)), (0, -len(own) % size), "edge").reshape(-1, size)
    parts = [
        _select_forward(targets[at].astype(Z.dtype), own[at], *on_device, most) for at in blocks
    ]
    return np.vstack(parts)[: len(own)].astype(float)


class _Regressions(NamedTuple):
    unexplained: jax.Array  # (B, n)
    basis: jax.Array  # (B, most, n): orthonormal, of the neighbours so far
    products: jax.Array  # (B, p): of `unexplained` with each column
    free: jax.Array  # (B, p): each column's squared length outside `basis`; 0 if it is barred
    running: jax.Array  # (B,)
    size: jax.Array


@stage(has_loops=True, static=["most"])
def _select_forward(
    targets: jax.Array,
    own: jax.Array,
    Z: jax.Array,
    columns: jax.Array,
    least_share: jax.Array,
    most: int,
) -> jax.Array:
    """Unlike `fit_forward`, least squares can update its gains, at one product for all targets."""
    n, count, allowed = Z.shape[1], len(targets), own[:, None] != columns[None]

    def add_one(state: _Regressions) -> _Regressions:
        gains = jnp.where(state.free > SPANNED * n, state.products**2 / state.free, 0)
        left = jnp.sum(state.unexplained**2, axis=1)
        running = state.running & (gains.max(axis=1) > least_share * left) & (left > SPANNED * n)
        new = jnp.where(running[:, None], Z[jnp.argmax(gains, axis=1)], 0)
        for _ in range(2):  # the second pass removes the first one's rounding
            new -= jax.vmap(lambda basis, v: dot(dot(basis, v), basis))(state.basis, new)
        new = divide_or_zero(new, jnp.linalg.norm(new, axis=1, keepdims=True))
        along, overlap = jnp.sum(new * state.unexplained, axis=1, keepdims=True), inner(new, Z)
        return _Regressions(
            state.unexplained - along * new,
            state.basis.at[:, state.size].set(new),
            state.products - along * overlap,
            state.free - overlap**2,
            running,
            state.size + 1,
        )

    start = _Regressions(
        targets,
        jnp.zeros((count, most, n), Z.dtype),
        inner(targets, Z),
        jnp.where(allowed, jnp.sum(Z**2, axis=1)[None], 0),
        jnp.ones(count, bool),
        jnp.int32(0),
    )
    return lax.while_loop(lambda s: s.running.any() & (s.size < most), add_one, start).unexplained
