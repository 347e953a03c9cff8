"""A dense design whose columns are divided among devices.

Each device holds a `Dense` of its own columns. Everything else, a working set included, is small
beside X, and every device has all of it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from jaxsparse._design.dense import Dense, dense_columns
from jaxsparse._design.design import Columns, Design, Moments
from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Source
from jaxsparse._inputs.storage import Storage

_WHOLE = PartitionSpec()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sharded(Design):
    """Every shard starts with the intercept's column, of which only the first counts."""

    shards: Dense
    storage: Storage = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        assert self.shards.source is not None
        n, p = self.shards.source.matrix.shape
        return p + 1, n

    def times(self, coef: jax.Array) -> jax.Array:
        def own_part(shard: Dense, coef: jax.Array) -> jax.Array:
            number, width = lax.axis_index(self.storage.axes), shard.shape[0] - 1
            own = lax.dynamic_slice_in_dim(coef[:, 1:], number * width, width, axis=1)
            eta = shard.times(jnp.hstack([jnp.where(number == 0, coef[:, :1], 0), own]))
            return lax.psum(eta, self.storage.axes)

        return self._on_each(own_part, coef)

    def correlate(self, rows: jax.Array) -> jax.Array:
        return self._on_each(lambda shard, rows: self._joined(shard.correlate(rows)), rows)

    def squared(self) -> "Sharded":
        return dataclasses.replace(self, shards=Dense(self.shards.values**2, self.shards.source))

    def take(self, index: jax.Array | slice) -> jax.Array:
        def own_part(shard: Dense, index: jax.Array) -> jax.Array:
            number, width = lax.axis_index(self.storage.axes), shard.shape[0] - 1
            is_own = jnp.maximum(index - 1, 0) // width == number
            columns = jnp.where(is_own[..., None], shard.take(index - number * width), 0)
            return lax.psum(columns, self.storage.axes)

        size = self.shape[0]
        index = jnp.arange(size)[index] if isinstance(index, slice) else index.clip(0, size - 1)
        return self._on_each(own_part, index.astype(jnp.int32))

    def restrict(self, index: jax.Array) -> Dense:
        return Dense(self.take(index))

    def moments(self, weights: jax.Array) -> Moments:
        def own_part(shard: Dense, weights: jax.Array) -> Moments:
            mean, deviation, resolved = shard.moments(weights)
            everywhere = jnp.all(lax.all_gather(resolved, self.storage.axes), axis=0)
            return Moments(self._joined(mean), self._joined(deviation), everywhere)

        return self._on_each(own_part, weights)

    def _joined(self, own: jax.Array) -> jax.Array:
        """From each shard's (G, coordinates) to all of them."""
        features = lax.all_gather(own[:, 1:], self.storage.axes, axis=1, tiled=True)
        return jnp.hstack([lax.all_gather(own[:, :1], self.storage.axes)[0], features])

    def _on_each(self, function: Callable[..., Any], argument: jax.Array) -> Any:
        specs = _specs(self.storage), _WHOLE
        return self.storage.on_each(function, specs, _WHOLE)(self.shards, argument)


def sharded_columns(
    X: jax.Array, weight: jax.Array, fit_intercept: Array, storage: Storage
) -> Columns:
    """`dense_columns` on each device."""

    def own_part(X: jax.Array, weight: jax.Array, fit_intercept: jax.Array) -> tuple:
        design, *vectors = dense_columns(Source(X, None), weight, fit_intercept)
        assert isinstance(design, Dense)
        return design.values, *(lax.all_gather(v, storage.axes, tiled=True) for v in vectors)

    given, found = (storage.by_columns(), _WHOLE, _WHOLE), (_specs(storage).values, _WHOLE, _WHOLE)
    values, shift, unit = storage.on_each(own_part, given, found)(X, weight, fit_intercept)
    return Columns(Sharded(Dense(values, Source(X, None)), storage), shift, unit)


def _specs(storage: Storage) -> Any:
    return Dense(PartitionSpec(storage.axes), Source(storage.by_columns(), None))  # type: ignore[arg-type]
