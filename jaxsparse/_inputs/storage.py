"""How X is held, which decides the `Design` that reads it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxsparse._inputs.sparse import room_for
from jaxsparse._inputs.tracing import is_traced


@dataclasses.dataclass(frozen=True)
class Storage:
    """By default, dense and on one device."""

    n_entries: int | None = None  # of a sparse X, about
    # Where its columns are divided among devices: their mesh, and the axes that divide them.
    mesh: Any = None
    axes: Any = None

    @classmethod
    def of_entries(cls, count: int) -> "Storage":
        """Sparse."""
        return cls(room_for(count))

    @classmethod
    def of_array(cls, X: Any) -> "Storage":
        """Under `jit`, only the explicit axes of a mesh show."""
        if not isinstance(X, jax.Array) or X.ndim != 2:
            return cls()
        sharding = jax.typeof(X).sharding if is_traced(X) else X.sharding
        if not isinstance(sharding, NamedSharding):
            return cls()
        of_rows, of_columns = (*sharding.spec, None, None)[:2]
        if of_rows or not of_columns:
            return cls()
        mesh = sharding.mesh
        if jax.sharding.get_abstract_mesh().empty:
            # Outside `jax.set_mesh`, a new array has no mesh, and JAX would not mix the two kinds.
            mesh = mesh.update(axis_types=(AxisType.Auto,) * len(mesh.axis_names))
        return cls(mesh=mesh, axes=of_columns)

    def placed(self, X: jax.Array) -> jax.Array:
        """A sharded X on `mesh`. Nothing moves."""
        if not is_traced(X):
            return jax.device_put(X, NamedSharding(self.mesh, self.by_columns()))
        has_mesh = jax.typeof(X).sharding.mesh == self.mesh
        return X if has_mesh else jax.reshard(X, NamedSharding(self.mesh, PartitionSpec()))

    def on_each(self, function: Callable[..., Any], given: Any, found: Any) -> Any:
        """A function of each device's own shards, with these specifications."""
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=given, out_specs=found, check_vma=False
        )

    @property
    def is_sparse(self) -> bool:
        """Whether it is a `SparseMatrix`."""
        return self.n_entries is not None

    @property
    def is_sharded(self) -> bool:
        """Whether no one device holds it all."""
        return self.mesh is not None

    @property
    def is_plain(self) -> bool:
        """Whether it is the default. Only then is it cheap to pad, or to gather its columns."""
        return not (self.is_sparse or self.is_sharded)

    def matrix_bytes(self, n: int, p: int, dtype: np.dtype) -> int:
        """What one copy of such an X takes on a device."""
        if self.n_entries is not None:
            return self.n_entries * (dtype.itemsize + 8)
        if self.is_sharded:
            n, p = NamedSharding(self.mesh, self.by_columns()).shard_shape((n, p))
        return n * p * dtype.itemsize

    def by_columns(self) -> PartitionSpec:
        """The sharding of X."""
        return PartitionSpec(None, self.axes)
