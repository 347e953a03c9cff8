"""The loop of `tune_penalty`: gradient descent on the cross-validated deviance."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._models.cv_choice import draw_curves
from jaxsparse._numerics.control import select
from jaxsparse._path.batch import Batch, fit_batch
from jaxsparse._path.options import PathOptions
from jaxsparse._path.pipeline import Estimate
from jaxsparse._runtime.compiling import stage

# Logarithms and logits stay within this of their start, so that no optimiser can overflow them.
_REACH = 12.0


@dataclasses.dataclass(frozen=True)
class Descent:
    """What is static in a search."""

    names: tuple[str, ...]
    n_groups: int
    optimizer: optax.GradientTransformation
    n_steps: int


class Tuned(NamedTuple):
    """The best penalty that was visited, and the fit to all the rows under it."""

    l1_ratio: jax.Array
    group_factors: jax.Array
    penalty_factor: jax.Array
    history: jax.Array
    fold_status: jax.Array
    fit: Estimate


@stage(has_loops=True, static=["search"])
def tune_by_descent(
    data: Data, options: PathOptions, batch: Batch, groups: Array, search: Descent
) -> Tuned:
    """The batch's grid of one lambda is the start."""
    data, options, batch = lax.stop_gradient((data, options, batch))
    folds: Any = batch.folds
    alone = Batch(batch.grid, batch.plan.alone())
    valid = options.is_valid() & batch.is_valid(data)
    if "l1_ratio" in search.names:
        options = dataclasses.replace(options, l1_ratio=jnp.clip(options.l1_ratio, 0.01, 0.99))
    # Only the grid is used, so the compiler drops the rest of this fit.
    first_lam = fit_batch(data, options, alone).lambdas[0] / (
        5 if batch.grid.lambdas is None else 1
    )

    def at(batch: Batch, lambdas: jax.Array) -> Batch:
        return dataclasses.replace(batch, grid=dataclasses.replace(batch.grid, lambdas=lambdas))

    def penalty(change: dict[str, jax.Array]) -> tuple[jax.Array, PathOptions, jax.Array]:
        change = jax.tree.map(lambda x: jnp.clip(x, -_REACH, _REACH), change)
        lam = first_lam * jnp.exp(change["lam"]) if "lam" in change else first_lam
        l1_ratio = options.l1_ratio
        if "l1_ratio" in change:
            l1_ratio = jax.nn.sigmoid(jax.scipy.special.logit(l1_ratio) + change["l1_ratio"])
        log_factors = change.get("group_factors", jnp.zeros(search.n_groups, lam.dtype))
        factors = jnp.exp(log_factors - jnp.mean(log_factors))
        given = 1 if options.penalty_factor is None else options.penalty_factor
        # An infinite factor stays out of the product, whose derivative would be NaN.
        finite = jnp.isfinite(given)
        per_column = jnp.where(finite, jnp.where(finite, given, 0) * factors[groups], jnp.inf)
        tuned = dataclasses.replace(options, l1_ratio=l1_ratio, penalty_factor=per_column)
        return jnp.where(valid, lam, jnp.nan)[None], tuned, factors

    def loss(change: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
        lambdas, tuned, _ = penalty(change)
        curves = draw_curves(fit_batch(data, tuned, at(batch, lambdas)), folds, data)
        return jnp.mean(curves.mean), curves.status[..., 0]

    shapes = {"lam": (), "l1_ratio": (), "group_factors": (search.n_groups,)}
    unchanged = {name: jnp.zeros(shapes[name], first_lam.dtype) for name in search.names}
    history, best, status = _descend(loss, unchanged, search.optimizer, search.n_steps)
    lambdas, tuned, factors = penalty(best)
    fit = fit_batch(data, tuned, at(alone, lambdas))
    assert tuned.penalty_factor is not None
    return Tuned(tuned.l1_ratio, factors, tuned.penalty_factor, history, status, fit)


def _descend(
    loss: Any, start: Any, optimizer: optax.GradientTransformation, n_steps: int
) -> tuple[jax.Array, Any, jax.Array]:
    """The loss at each point visited; the best of them; and the folds' status there."""
    optimizer = optax.with_extra_args_support(optimizer)

    def objective(point: Any) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        # Past a dominant feature the loss falls by decades, and so would its own slope.
        found = loss(point)
        return jnp.log(jnp.maximum(found[0], jnp.finfo(found[0].dtype).tiny)), found

    def step(state: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], tuple]:
        point, memory = state
        (value, (deviance, status)), gradient = jax.value_and_grad(objective, has_aux=True)(point)
        with jax.numpy_dtype_promotion("standard"):  # optax mixes its step count with floats
            updates, memory = optimizer.update(
                gradient,
                memory,
                point,
                value=value,
                grad=gradient,
                value_fn=lambda x: objective(x)[0],
            )
        moved = optax.apply_updates(point, updates)
        sound = jnp.isfinite(optax.tree.norm(moved))
        return (select(sound, moved, point), memory), (deviance, point, status)

    _, (history, *visited) = lax.scan(step, (start, optimizer.init(start)), length=n_steps + 1)
    best, status = jax.tree.map(lambda leaf: leaf[jnp.nanargmin(history)], visited)
    return history, best, status
