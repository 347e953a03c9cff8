"""From the user's X to the design that suits how it is stored."""

import jax
import jax.numpy as jnp

from jaxsparse._design.dense import dense_columns
from jaxsparse._design.design import Columns
from jaxsparse._design.sharded import sharded_columns
from jaxsparse._design.sparse import Sparse, sparse_columns
from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._numerics.linalg import dot, inner


def make_columns(data: Data, fit_intercept: Array) -> Columns:
    """Bring each column near [-1, 1], so that neither its mean nor its unit costs digits."""
    if data.storage.is_sparse:
        return sparse_columns(data.X, data.weight, fit_intercept)
    if data.storage.is_sharded:
        return sharded_columns(data.X, data.weight, fit_intercept, data.storage)
    return dense_columns(data.source, data.weight, fit_intercept)


def shifted_product(data: Data, shift: jax.Array, coef: jax.Array, rows: Array = None) -> jax.Array:
    """`coef @ (X - shift).T`, for (M, p) coefficients. Only the masked `rows` need be right."""
    X = data.X
    if data.storage.is_sparse:
        return Sparse.of(X).times(jnp.pad(coef, ((0, 0), (1, 0)))) - dot(coef, shift)[:, None]
    if data.storage.is_sharded:
        design, shift_there, unit = sharded_columns(X, data.weight, True, data.storage)
        level = dot(coef, shift_there - shift)[:, None]
        return design.times(jnp.hstack([level, coef * unit[None]]))
    X = X - shift[None]
    return inner(coef, X if rows is None else jnp.where(rows[:, None], X, 0))
