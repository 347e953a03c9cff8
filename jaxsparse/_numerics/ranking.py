"""The best few of many scores."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_BLOCK = 8


def best_of(score: jax.Array, count: int) -> jax.Array:
    """The indices that `lax.top_k` gives, ties included.

    A GPU sorts all the scores for that. But the best lie in the blocks with the best maxima.
    """
    if len(score) < 4 * _BLOCK * count:
        return lax.top_k(score, count)[1]
    blocks = jnp.pad(score, (0, -len(score) % _BLOCK), constant_values=-np.inf).reshape(-1, _BLOCK)
    chosen = jnp.sort(lax.top_k(jnp.max(blocks, axis=1), count)[1])
    within = lax.top_k(blocks[chosen].ravel(), count)[1]
    return chosen[within // _BLOCK] * _BLOCK + within % _BLOCK
