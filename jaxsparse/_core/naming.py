"""Keep names and fill values out of the solvers, so that new ones do not compile again."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxsparse._core.data import Data
from jaxsparse._core.labels import Labels
from jaxsparse._core.linear import Linear
from jaxsparse._core.schema import Schema

T = TypeVar("T")


def without_names(solve: Callable[..., T]) -> Callable[..., T]:
    """Call `solve(data, ...)` on nameless arguments, and give its result the data's names."""

    @functools.wraps(solve)
    def call(data: Data, *arguments: Any) -> T:
        data = dataclasses.replace(data, gaps=None, row_groups=None)
        classes = data.labels.names if data.labels else None
        if classes is None and data.schema == Schema():
            return solve(data, *arguments)  # walking the trees would show in a small fit's time
        return _renamed(solve(*nameless((data, *arguments))), data.schema, classes)

    return call


def nameless(tree: T) -> T:
    """The same numbers, with the static structure that a plain array would have given."""
    return _renamed(tree, Schema(), None)


def _renamed(tree: T, schema: Schema, classes: tuple[Any, Any] | None) -> T:
    def rename(node: Any) -> Any:
        if isinstance(node, Data):
            return dataclasses.replace(node, schema=schema, labels=rename(node.labels))
        if isinstance(node, Linear):
            return dataclasses.replace(node, schema=schema)
        return dataclasses.replace(node, names=classes) if isinstance(node, Labels) else node

    return jax.tree.map(rename, tree, is_leaf=lambda node: isinstance(node, Data | Linear | Labels))
