"""Linear solves that say when they have failed. A derivative has no status, so it reads NaN."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

_MAX_ROUNDS = 10
# A last correction of this share of the solution leaves no digit to trust.
LARGEST_ERROR = 0.05


def refined(
    multiply: Callable[[jax.Array], jax.Array],
    solve: Callable[[jax.Array], jax.Array],
    target: jax.Array,
    unit: jax.Array | float = 1.0,
) -> jax.Array:
    """The solution by iterative refinement of a rough `solve`; NaN if that does not settle.

    The unknowns times `unit` should be of like size.
    """
    enough = float(jnp.finfo(target.dtype).eps) ** 0.45

    def unfinished(state: tuple[jax.Array, ...]) -> jax.Array:
        return (state[1] > enough) & (state[2] < _MAX_ROUNDS)

    def correct(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        solution, _, rounds = state
        change = solve(target - multiply(solution))
        solution += change
        error = jnp.max(jnp.abs(unit * change)) / jnp.max(jnp.abs(unit * solution))
        return solution, error, rounds + 1

    # Nothing is asked of a system whose target is 0, so even a singular one spoils no sum.
    error = jnp.any(target != 0).astype(target.dtype)
    start: tuple = (jnp.zeros_like(target), error, jnp.int32(0))
    solution, error, _ = lax.while_loop(unfinished, correct, start)
    return jnp.where(error <= LARGEST_ERROR, solution, jnp.nan)
