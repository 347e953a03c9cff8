"""What every solver needs to be differentiated at its solution instead of through its loops."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxsparse._inputs.tracing import outside_any_transform
from jaxsparse._numerics.shards import on_own_shard, varying_like

T = TypeVar("T")


def when_differentiated(
    plain: Callable[..., T], differentiable: Callable[..., T]
) -> Callable[..., T]:
    """`plain`, which its twin replaces under `jvp` or `grad`; a plain call pays nothing for it."""
    if outside_any_transform():
        return plain
    function = jax.custom_jvp(lambda *arguments: on_own_shard(plain)(*arguments))

    def rule(arguments: tuple, tangents: tuple) -> tuple[T, T]:
        leaves, structure = jax.tree.flatten(arguments)
        moving = {
            index: tangent
            for index, tangent in enumerate(jax.tree.leaves(tangents))
            if not isinstance(tangent, SymbolicZero) and _is_real(leaves[index])
        }

        def of_moving(own: dict[int, jax.Array]) -> T:
            merged = [own.get(index, leaf) for index, leaf in enumerate(leaves)]
            given = jax.tree.unflatten(structure, varying_like(leaves, merged))
            return varying_like(leaves, differentiable(*given))

        return jax.jvp(of_moving, ({index: leaves[index] for index in moving},), (moving,))

    function.defjvp(rule, symbolic_zeros=True)
    return function


def with_derivative_of(value: T, source: T, valid: jax.Array | bool = True) -> T:
    """`value`, which moves as `source` does where `valid`. XLA can drop the value of `source`."""

    def attach(value: jax.Array, source: jax.Array) -> jax.Array:
        return lax.stop_gradient(value) + jnp.where(valid, _moving_zero(source), 0)

    return jax.tree.map(attach, value, source)


@jax.custom_jvp
def _moving_zero(source: jax.Array) -> jax.Array:
    return jnp.where(False, source, 0)  # which keeps its type under `vmap` and `shard_map`


_moving_zero.defjvp(lambda sources, tangents: (_moving_zero(*sources), tangents[0]))


def harmless_unless(valid: jax.Array, tree: T) -> T:
    """Put 0.5 in place of every number of an invalid fit.

    A derivative of 0 times a NaN would otherwise spoil the X that its batch shares.
    """
    return jax.tree.map(lambda x: jnp.where(valid, x, 0.5) if _is_real(x) else x, tree)


def safe_sqrt(values: jax.Array) -> jax.Array:
    """The square root, with a derivative of 0 at 0."""
    return jnp.where(values == 0, 0, jnp.sqrt(jnp.where(values == 0, 1, values)))


def _is_real(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)
