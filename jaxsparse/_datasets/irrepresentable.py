"""Whether the lasso can recover a support at all (Zhao and Yu, 2006)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import cast, require_finite, require_range
from jaxsparse._inputs.preparing import as_features, working_dtype
from jaxsparse._inputs.tracing import is_traced


def irrepresentable(X: Any, coef: Any) -> jax.Array:
    """The largest `abs(sign(coef_S) @ inv(X_S.T @ X_S) @ X_S.T @ x_k)` for k off the support S.

    This is equation 17 of Zanon et al. (2020). Above 1, the lasso cannot be expected to select
    exactly the true features. Columns are taken as they are: to judge a fit that standardises, as
    the default does, pass standardised ones.

    The value is undefined where the true features are linearly dependent. That is an error, or NaN
    under `jit` and `vmap`.

    Args:
        X: (n, p) features.
        coef: (p,) the true coefficients. Only their signs matter.

    Example:
        >>> import jaxsparse as js
        >>> data = js.simulate("independent", n=1000)
        >>> bool(js.irrepresentable(data.X, data.coef) < 1)
        True
    """
    X, schema = as_features(X)
    X = cast(require_range("X", X, working_dtype(X)), working_dtype(X))
    coef = schema.spread("coef", coef, X.shape[1])
    require_finite("X", X)
    require_finite("coef", coef)
    sign = cast(coef > 0, X.dtype) - cast(coef < 0, X.dtype)
    if is_traced(coef):
        # The support's size is not known, but no more than n features can be independent.
        support = jnp.argsort(coef == 0)[: len(X)]
    else:
        support = jnp.asarray(np.flatnonzero(coef))
    value = _largest_representation(X, sign, support)
    if not is_traced(value) and np.isnan(value):
        raise ValueError(
            f"the {len(support)} columns of X where coef is not 0 are linearly dependent, "
            "so the irrepresentable value is undefined"
        )
    return value


@jax.jit
def _largest_representation(X: jax.Array, sign: jax.Array, support: jax.Array) -> jax.Array:
    # The shortest u with X_S.T @ u = sign is X_S inv(X_S.T X_S) sign, found without squaring X_S.
    # Scaling an equation leaves u as it is, and keeps units out of the rank.
    size = jnp.max(jnp.abs(X[:, support]), axis=0)
    scale = jnp.abs(sign[support]) / jnp.where(size > 0, size, jnp.inf)
    equations, target = X[:, support].T * scale[:, None], sign[support] * scale
    # The default cut-off grows with n, and would call a tall, well-conditioned X_S singular.
    u, _, rank, _ = jnp.linalg.lstsq(equations, target, rcond=100 * jnp.finfo(X.dtype).eps)
    largest = jnp.max(jnp.where(sign == 0, jnp.abs(jnp.matmul(u, X, precision="highest")), 0))
    return jnp.where(
        rank.astype(jnp.int32) == jnp.sum(sign != 0, dtype=jnp.int32), largest, jnp.nan
    )
