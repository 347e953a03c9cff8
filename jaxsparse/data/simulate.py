"""Simulated data whose true features are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._core.linalg import dot


class Simulated(NamedTuple):
    """A design, its outcomes, and the coefficients that they were drawn from."""

    X: jax.Array
    y: jax.Array
    coef: jax.Array


def independent_design(key: jax.Array, n: int, p: int, n_true: int = 20) -> Simulated:
    """Design (a) of Zanon et al. (2020): standard normal features and a logistic outcome.

    The true coefficients, at random places, are uniform on [0, 1].
    """
    for_features, for_places, for_sizes, for_outcomes = jax.random.split(key, 4)
    X = jax.random.normal(for_features, (n, p))
    places = jax.random.permutation(for_places, p)[:n_true]
    coef = jnp.zeros(p).at[places].set(jax.random.uniform(for_sizes, (n_true,)))
    y = jax.random.bernoulli(for_outcomes, jax.nn.sigmoid(dot(X, coef)))
    return Simulated(X, y.astype(jnp.int32), coef)
