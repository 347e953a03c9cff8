"""Choose among several values of `l1_ratio`, each cross-validated on the same folds."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._inputs.checks import Array, as_numbers, cast, require
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.tracing import is_traced, outside_any_transform
from jaxsparse._models.cv_choice import Validated, first_best, scores_of
from jaxsparse._models.folds import Folds
from jaxsparse._numerics.status import Status
from jaxsparse._runtime.compiling import stage


def check_mixes(l1_ratio: Any, dtype: np.dtype) -> tuple[Any, Array | None]:
    """The least, whose plan serves them all; and if there are several, all, the sparsest first."""
    mixes = as_numbers("l1_ratio", l1_ratio)
    if mixes.ndim == 0:
        return l1_ratio, None
    if mixes.ndim > 1 or not len(mixes):
        raise ValueError(f"l1_ratio must be a number or a list, but its shape is {mixes.shape}")
    require("l1_ratio", mixes, lambda ratio: (ratio >= 0) & (ratio <= 1), "within [0, 1]")
    mixes = cast((jnp.sort(mixes) if is_traced(mixes) else np.unique(mixes))[::-1], dtype)
    return mixes[-1], mixes if len(mixes) > 1 else None


def for_each_mix(function: Callable[[Array], Any], mixes: Array) -> Any:
    """Stacked results. An eager call runs them in the programs that one mix compiles."""
    if not outside_any_transform():
        return lax.map(function, mixes)
    return _stacked([function(np.asarray(mix)) for mix in np.asarray(mixes)])


@stage()
def _stacked(results: list[Any]) -> Any:
    return jax.tree.map(lambda *fields: jnp.stack(fields), *results)


def best_mix(means: jax.Array, folds: Folds) -> jax.Array:
    """The first with the best score; or one that has none, since its input was invalid."""
    best = first_best(-means if folds.metric.higher_is_better else means)
    return jnp.where(jnp.isnan(means).any(), jnp.argmax(jnp.isnan(means)), best)


@stage()
def across_mixes(
    found: Any, each: Validated, mixes: jax.Array, folds: Folds, data: Data
) -> tuple[Any, Validated, jax.Array]:
    """The best mix's results, but with each fold scored at the mix that is best apart from it."""
    best = best_mix(each.best.mean, folds)
    found, choice, mix = jax.tree.map(lambda field: field[best], (found, each, mixes))
    own = jax.vmap(first_best, 1)(each.loss_apart)
    scores = scores_of(each.fold_scores[own, np.arange(folds.count, dtype=np.int32)], folds, data)
    by_row = jnp.take_along_axis(own.reshape(-1, folds.n_folds), folds.numbers, axis=1, mode="clip")
    by_row = by_row.reshape(1, *by_row.shape, *[1] * (each.held_out.ndim - 3))
    held_out = jnp.take_along_axis(each.held_out, by_row, axis=0)[0]
    # A failure at another mix may have changed the choice too.
    is_sound = choice.fold_status == Status.CONVERGED.value
    shows = is_sound & (found.lambdas == choice.best.lam)[None, None]
    is_valid = ~jnp.isnan(choice.best.mean)
    choice = choice._replace(
        fold_status=jnp.where(shows, each.failure.max(axis=0)[..., None], choice.fold_status),
        n_steps=jnp.sum(each.n_steps, dtype=jnp.int32),
        held_out=jnp.where(is_valid, held_out, jnp.nan),
        scores=jnp.where(is_valid, scores, jnp.nan),
    )
    return found, choice, mix
