"""Turn the folds' held-out scores into curves."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.data import Data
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
    valid = found.status.ravel()[0] != Status.INVALID_INPUT.value
    mean, se = (jnp.where(valid, curve, jnp.nan) for curve in folds.curves(paths.kept.score, data))
    status = jnp.where(valid, paths.status, Status.INVALID_INPUT.value)
    n_steps = jnp.sum(paths.n_steps, dtype=jnp.int32)
    return Curves(mean, se, status.reshape(len(mean), -1, *found.status.shape), n_steps)


def with_gammas_to_try(options: PathOptions, given: Any) -> PathOptions:
    """The options of the folds. `given` is the user's gamma."""
    if given is not None or not (gammas := options.recipe.gammas_to_try):
        return options
    return dataclasses.replace(options, gamma=np.array(gammas, options.gamma.dtype))
