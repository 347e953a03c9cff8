"""The standardised columns among which the RVM chooses, the intercept's first."""

import abc
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._design.centred import Centred
from jaxsparse._design.subset import Subset
from jaxsparse._families.curvature import Curvature
from jaxsparse._numerics.linalg import dot, inner
from jaxsparse._runtime.policy import batches_are_wide


class Basis(abc.ABC):
    """A pytree that stands for (size, n) columns. A column of zeros can never enter."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def take(self, index: jax.Array) -> jax.Array:
        """Some of them."""

    @abc.abstractmethod
    def against(self, rows: jax.Array) -> jax.Array:
        """(size, m) their products with (m, n) vectors."""

    @abc.abstractmethod
    def squares(self, weight: jax.Array) -> jax.Array:
        """(size,) their weighted sums of squares."""

    def along(self, curvature: Curvature) -> jax.Array:
        """(size,) the loss's second derivative along each."""
        if curvature.joins_rows:
            return curvature.along(self.take(jnp.arange(len(self), dtype=jnp.int32)))
        return self.squares(curvature.exact_diagonal)


def standardised(X: Centred, counted: jax.Array) -> Basis:
    """For a group of one. Rows that are not `counted` read as 0."""
    if X.design.gathers_cheaply:
        return Explicit(jnp.where(counted[None], X.standardised(), 0))
    return Implicit(X, counted)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Explicit(Basis):
    """A copy of its own."""

    values: jax.Array

    def __len__(self) -> int:
        return len(self.values)

    def take(self, index: jax.Array) -> jax.Array:
        return self.values[index]

    def against(self, rows: jax.Array) -> jax.Array:
        return dot(self.values, rows[0])[:, None] if len(rows) == 1 else inner(self.values, rows)

    def squares(self, weight: jax.Array) -> jax.Array:
        # A product writes out all the squares first, which pays only where a batch shares them.
        if batches_are_wide():
            return dot(self.values**2, weight)
        return jnp.sum(self.values**2 * weight[None], axis=1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Implicit(Basis):
    """The design as it is stored, which is standardised after each product."""

    X: Centred
    counted: jax.Array

    def __len__(self) -> int:
        return self.X.shape[0]

    def take(self, index: jax.Array) -> jax.Array:
        columns = self.X.take(index) * self.X.inverse_scale[0, index][:, None]
        return jnp.where(self.counted[None], columns, 0)

    def against(self, rows: jax.Array) -> jax.Array:
        return (self.X.correlate(rows) * self.X.inverse_scale).T

    def squares(self, weight: jax.Array) -> jax.Array:
        everything = Subset.of(self.X, self.X.inverse_scale > 0)
        return (everything.hessian_diagonal(weight[None]) * self.X.inverse_scale**2)[0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ForEachClass(Basis):
    """Column `j * K + k` is `shared`'s column j on the k-th of K copies of the rows, and else 0."""

    shared: Basis
    n_classes: int = dataclasses.field(metadata={"static": True})

    def __len__(self) -> int:
        return len(self.shared) * self.n_classes

    def take(self, index: jax.Array) -> jax.Array:
        return in_own_class(self.shared.take(index // self.n_classes), index, self.n_classes)

    def against(self, rows: jax.Array) -> jax.Array:
        by_class = rows.reshape(len(rows), self.n_classes, -1).swapaxes(0, 1)
        return self.shared.against(by_class.reshape(-1, by_class.shape[-1])).reshape(len(self), -1)

    def squares(self, weight: jax.Array) -> jax.Array:
        return jax.vmap(self.shared.squares)(weight.reshape(self.n_classes, -1)).T.ravel()


def in_own_class(columns: jax.Array, index: jax.Array, n_classes: int) -> jax.Array:
    """From the shared basis's (m, n) to (m, K * n), for these columns of `ForEachClass`."""
    is_own = (index % n_classes)[:, None] == np.arange(n_classes, dtype=index.dtype)[None]
    return jnp.where(is_own[..., None], columns[:, None], 0).reshape(len(index), -1)
