"""Run inside a user's `shard_map`, whose types say over which axes each value varies.

JAX wants each loop's start marked with the axes that its state will come to vary over. A fit never
looks at another shard. So a search is marked once, from outside, and is not checked within.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax
from jax.sharding import PartitionSpec

T = TypeVar("T")


def varying_like(others: Any, tree: T) -> T:
    """`tree`, marked as varying over every axis that any of the `others` does."""
    if not (axes := _axes(others)):
        return tree
    return jax.tree.map(lambda leaf: lax.pcast(leaf, tuple(axes - _axes(leaf)), to="varying"), tree)


def on_own_shard(function: Callable[..., T]) -> Callable[..., T]:
    """For a function of arrays that is never differentiated: JAX could not transpose the result."""

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        if not _axes(arguments):
            return function(*arguments)
        whole = PartitionSpec()
        unchecked = jax.shard_map(
            lambda *own: function(*jax.tree.map(_unmarked, own)),
            in_specs=whole,
            out_specs=whole,
            axis_names=frozenset(),
            check_vma=False,
        )
        return varying_like(arguments, unchecked(*arguments))

    return call


def _unmarked(leaf: jax.Array) -> jax.Array:
    """Arguments keep their marks inside, which nothing that is computed there has."""
    return lax.select(True, leaf, leaf)


def _axes(tree: Any) -> frozenset[Any]:
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return frozenset()
    types = map(jax.typeof, jax.tree.leaves(tree))
    return frozenset().union(*(own.manual_axis_type.varying for own in types))
