"""Simulated data whose true features are known: the designs of Zanon et al. (2020)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._inputs.checks import (
    as_choice,
    as_count,
    as_key,
    as_scalar,
    range_rule,
    require,
    require_finite,
    require_memory,
)
from jaxsparse._inputs.origin import find_origin, subtract_origin
from jaxsparse._inputs.preparing import as_matrix, working_dtype
from jaxsparse._inputs.tracing import is_traced

_DEFAULT_ROWS = {"independent": 100, "toeplitz": 200, "factor": 200}
_DEFAULT_TRUE = 20


class Simulated(NamedTuple):
    """Data in which `y` is 1 with probability `sigmoid(X @ coef)`.

    Attributes:
        X: (n, p) features.
        y: (n,) zeros and ones.
        coef: (p,) the true coefficients: uniform on (0, 1] at random places, and 0 elsewhere.
    """

    X: jax.Array
    y: jax.Array
    coef: jax.Array


def simulate(
    design: str,
    *,
    n: int | None = None,
    p: int = 100,
    key: Any = 0,
    n_true: int | None = None,
    correlation: Any = None,
    n_factors: int | None = None,
) -> Simulated:
    """Draw normal features, sparse coefficients and a yes/no outcome. It can be vmapped over keys.

    Args:
        design: "independent" features are standard normal. "toeplitz" ones have the covariance
            `correlation ** abs(j - k)`. "factor" ones are `factors @ loadings + noise`, with all
            three standard normal.
        n: The number of rows; by default 100 for "independent" and 200 for the others.
        p: The number of features.
        key: A JAX key or an integer seed. With another `n`, it gives the same `coef` and loadings.
        n_true: How many coefficients are not 0; by default 20, or p if that is less.
        correlation: For "toeplitz", between neighbouring features; by default 0.99.
        n_factors: For "factor"; by default 2.

    Example:
        >>> import jaxsparse as js
        >>> data = js.simulate("toeplitz", n=50, p=300, key=1)
        >>> data.X.shape, int((data.coef != 0).sum())
        ((50, 300), 20)
    """
    design = as_choice("design", design, _DEFAULT_ROWS)
    for name, value, owner in (
        ("correlation", correlation, "toeplitz"),
        ("n_factors", n_factors, "factor"),
    ):
        if value is not None and design != owner:
            raise ValueError(f"{name} applies only to the {owner!r} design, not to {design!r}")
    n, p = as_count("n", _DEFAULT_ROWS[design] if n is None else n, 1), as_count("p", p, 1)
    n_true = _support_size(n_true, p, "features")
    dtype = jax.dtypes.canonicalize_dtype(np.float64)
    require_memory(4 * n * p * dtype.itemsize, "lower n or p")
    for_noise, for_factors, for_response = jax.random.split(as_key(key), 3)
    X = jax.random.normal(for_noise, (n, p))
    if design == "toeplitz":
        rho = 0.99 if correlation is None else correlation
        X = _autoregress(X, as_scalar("correlation", rho, dtype, _is_correlation, "within [-1, 1]"))
    elif design == "factor":
        n_factors = as_count("n_factors", 2 if n_factors is None else n_factors, 1)
        for_scores, for_loadings = jax.random.split(for_factors)
        factors = jax.random.normal(for_scores, (n, n_factors))
        X += jnp.matmul(
            factors, jax.random.normal(for_loadings, (n_factors, p)), precision="highest"
        )
    return _respond(for_response, X, jnp.ones(p, bool), n_true)


def simulate_response(X: Any, *, key: Any = 0, n_true: int | None = None) -> Simulated:
    """Draw sparse coefficients and a yes/no outcome for real features.

    The result's `X` has standardised columns, so that their units do not decide which matter.
    A constant column becomes 0, and is never a true feature. It can be vmapped over keys; return
    only `y` and `coef` from the mapped function, and `X` is not copied for each.

    Args:
        X: (n, p) features.
        key: A JAX key or an integer seed.
        n_true: How many coefficients are not 0; by default 20, or all that vary if that is less.
    """
    X = as_matrix(X)
    require_finite("X", X)
    # Real columns can have a mean that would swallow their spread in float32.
    rounded = subtract_origin(X, find_origin(X, None, dtype := working_dtype(X)))
    require("X", X, lambda _: np.isfinite(rounded), range_rule(dtype))
    X = rounded
    varies = X.max(axis=0) > X.min(axis=0)
    n_usable = len(varies) if is_traced(varies) else int(varies.sum())
    n_true = _support_size(n_true, n_usable, "columns that vary")
    return _respond(as_key(key), _standardise(X), varies, n_true)


def _is_correlation(value: Any) -> Any:
    return np.abs(value) <= 1


def _support_size(n_true: int | None, n_usable: int, what: str) -> int:
    if n_true is None:
        return min(_DEFAULT_TRUE, n_usable)
    if as_count("n_true", n_true, 0) > n_usable:
        raise ValueError(f"n_true is {n_true}, but there are only {n_usable} {what}")
    return int(n_true)


@jax.jit
def _autoregress(noise: jax.Array, rho: jax.Array) -> jax.Array:
    """Columns that follow an AR(1) process have the Toeplitz covariance, with no p x p factor."""

    def next_column(previous: jax.Array, innovation: jax.Array) -> tuple[jax.Array, jax.Array]:
        return rho * previous + jnp.sqrt(1 - rho**2) * innovation, previous

    last, earlier = lax.scan(next_column, noise[:, 0], noise[:, 1:].T)
    return jnp.concatenate([earlier, last[None]]).T


@jax.jit
def _standardise(X: jax.Array) -> jax.Array:
    def scaled(columns: jax.Array, size: jax.Array) -> jax.Array:
        return columns / jnp.where(size > 0, size, 1)[None]

    shifted = X - X[:1]  # exactly 0 in a constant column
    bounded = scaled(shifted, jnp.max(jnp.abs(shifted), axis=0))
    centred = bounded - bounded.mean(axis=0, keepdims=True)
    return scaled(centred, centred.std(axis=0))


@functools.partial(jax.jit, static_argnames="n_true")
def _respond(key: jax.Array, X: jax.Array, usable: jax.Array, n_true: int) -> Simulated:
    for_places, for_sizes, for_outcomes = jax.random.split(key, 3)
    shuffled = jax.random.permutation(for_places, len(usable))
    places = shuffled[jnp.argsort(~usable[shuffled])][:n_true]
    sizes = 1 - jax.random.uniform(for_sizes, (n_true,), X.dtype)
    coef = jnp.where(usable, jnp.zeros(len(usable), X.dtype).at[places].set(sizes), 0)
    y = jax.random.bernoulli(for_outcomes, jax.nn.sigmoid(jnp.matmul(X, coef, precision="highest")))
    return Simulated(X, y.astype(jnp.int32), coef)
