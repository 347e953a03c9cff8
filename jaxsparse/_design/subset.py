"""Products with a set of coordinates whose size is not fixed in advance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._design.centred import Centred
from jaxsparse._numerics.linalg import dot, inner, weighted_sum


class Subset(NamedTuple):
    """Products with the first `size` coordinates in `order`, a few gathered columns at a time."""

    X: Centred
    order: jax.Array
    size: jax.Array

    @classmethod
    def of(cls, X: Centred, wanted: jax.Array, at_once: int = 128) -> "Subset":
        """The coordinates that any member wants."""
        wanted = jnp.any(wanted, axis=0)
        count = len(wanted)
        width = min(count, at_once)
        # This is `jnp.nonzero`, in half as many kernels.
        order = jnp.full(-(-count // width) * width, count, jnp.int32)
        places = jnp.where(wanted, jnp.cumsum(wanted, dtype=jnp.int32) - 1, len(order))
        order = order.at[places].set(jnp.arange(count, dtype=jnp.int32), mode="drop")
        return cls(X, order.reshape(-1, width), jnp.sum(wanted, dtype=jnp.int32))

    def times(self, step: jax.Array) -> jax.Array:
        """`Centred.times`, for a step that is 0 outside the set."""
        if not self.X.design.gathers_cheaply:
            return self.X.times(step)

        def add(chunk: jax.Array, total: jax.Array) -> jax.Array:
            index = self.order[chunk]
            steps = step.at[:, index].get(mode="fill", fill_value=0)
            return total + dot(steps, self.X.design.take(index))

        centre = weighted_sum(self.X.mean, step)[:, None]
        nothing = jnp.zeros((len(step), self.X.shape[1]), step.dtype)
        return lax.fori_loop(0, self._n_chunks, add, nothing) - centre

    def _products(self, rows: jax.Array, power: int = 1) -> jax.Array:
        """`rows` times the uncentred columns or their squares, valid inside the set."""
        if not (design := self.X.design).gathers_cheaply:
            return (design if power == 1 else design.squared()).correlate(rows)

        def fill(chunk: jax.Array, result: jax.Array) -> jax.Array:
            index = self.order[chunk]
            return result.at[:, index].set(
                inner(rows, self.X.design.take(index) ** power), mode="drop"
            )

        nothing = jnp.zeros((len(rows), self.X.shape[0]), rows.dtype)
        return lax.fori_loop(0, self._n_chunks, fill, nothing)

    def hessian_times(self, curvature: jax.Array, step: jax.Array) -> jax.Array:
        """The loss's Hessian times `step`, valid inside the set."""
        return self.correlate(curvature * self.times(step))

    def correlate(self, rows: jax.Array) -> jax.Array:
        """The transpose of `times`, valid inside the set."""
        total = jnp.sum(rows, axis=1, keepdims=True)
        return self._products(rows) - total * self.X.mean

    def hessian_diagonal(self, curvature: jax.Array) -> jax.Array:
        """The diagonal of the loss's Hessian, valid inside the set."""
        mean = self.X.mean
        total = jnp.sum(curvature, axis=1, keepdims=True)
        squares = self._products(curvature, power=2)
        diagonal = squares - 2 * mean * self._products(curvature) + mean**2 * total
        # An overestimate only shortens a step; an underestimate from cancellation would diverge.
        return jnp.maximum(diagonal, 0) + 16 * jnp.finfo(mean.dtype).eps * squares

    @property
    def _n_chunks(self) -> jax.Array:
        return -(-self.size // self.order.shape[1])
