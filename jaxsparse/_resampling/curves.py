"""Turn the folds' held-out scores into curves."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._inputs.data import Data
from jaxsparse._numerics.derivatives import safe_sqrt
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._numerics.status import Status
from jaxsparse._path.options import PathOptions
from jaxsparse._path.pipeline import Estimate
from jaxsparse._path.records import Path
from jaxsparse._resampling.folds import Folds


class Curves(NamedTuple):
    """Each repeat's cross-validation curve. Where K gammas are tried, their axis follows L."""

    mean: jax.Array  # (n_repeats, L)
    se: jax.Array  # (n_repeats, L)
    status: jax.Array  # (n_repeats, n_folds, L)
    n_steps: jax.Array  # of all the folds


def draw_curves(found: Estimate, folds: Folds, data: Data) -> Curves:
    """From a batch whose members are these folds."""
    paths: Path = found.extra
    weight, points = folds.weights(data), found.status.shape
    curves = summarise_folds(paths.kept.score.reshape(*weight.shape, -1), weight[..., None])
    valid = found.status.ravel()[0] != Status.INVALID_INPUT.value
    mean, se = (jnp.where(valid, curve, jnp.nan).reshape(-1, *points) for curve in curves)
    status = jnp.where(valid, paths.status, Status.INVALID_INPUT.value)
    n_steps = jnp.sum(paths.n_steps, dtype=jnp.int32)
    return Curves(mean, se, status.reshape(*weight.shape, *points), n_steps)


def with_gammas_to_try(options: PathOptions, given: Any) -> PathOptions:
    """The options of the folds. `given` is the user's gamma."""
    if given is not None or not (gammas := options.recipe.gammas_to_try):
        return options
    return dataclasses.replace(options, gamma=np.array(gammas, options.gamma.dtype))


def summarise_folds(scores: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weighted mean over axis 1, and its standard error as glmnet defines it."""
    share = weight / jnp.sum(weight, axis=1, keepdims=True)
    scores = jnp.where(weight > 0, scores, 0)
    mean = jnp.sum(share * scores, axis=1)
    # Squaring after scaling keeps a squared error in large units within range.
    unit = jnp.maximum(lax.stop_gradient(jnp.abs(mean)), jnp.finfo(mean.dtype).tiny)
    spread = jnp.sum(share * ((scores - mean[:, None]) / unit[:, None]) ** 2, axis=1)
    variance = divide_or_zero(spread, jnp.sum(weight > 0, axis=1).astype(mean.dtype) - 1)
    return mean, unit * safe_sqrt(variance)
