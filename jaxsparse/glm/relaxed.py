"""The relaxed lasso (Hastie, Tibshirani and Tibshirani, 2020).

It is `gamma` times the lasso, plus `1 - gamma` times the unpenalised fit on the lasso's support.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.status import Status
from jaxsparse.glm.implicit import follow, follow_path
from jaxsparse.glm.options import Options
from jaxsparse.glm.path import Path, solve_generally
from jaxsparse.glm.problem import Point, Problem

# Cross-validation chooses among these. A tie goes to the first, which shrinks the most.
GAMMAS = (1.0, 0.75, 0.5, 0.25, 0.0)


def relax(
    problem: Problem,
    lambdas: jax.Array,
    lasso: Path,
    options: Options,
    extract: Callable[[Point], Any],
) -> Path:
    """From a path that kept its coefficients. With K gammas, what is kept is (L, G, K)."""
    refits = jnp.any(options.gamma < 1) & (lambdas[0] >= 0)

    def step(previous: jax.Array, at: tuple[jax.Array, Path]) -> tuple[jax.Array, Path]:
        lam, (coef, kkt, status) = at
        on_support = problem.unpenalised_on(coef != 0)
        starts = [problem.point(lam, c) for c in (coef, on_support.coordinates.clip(previous))]
        # Supports change little, so the last refit is usually the better start.
        losses = [problem.deviance(start.eta) for start in starts]
        start = problem.point(
            lam, jnp.where((losses[1] < losses[0])[:, None], starts[1].coef, coef)
        )
        steps = jnp.where(refits, options.max_steps, 0)
        refit, refit_kkt, refit_status = solve_generally(
            on_support, start, steps, may_separate=True
        )

        def blend(gamma: jax.Array) -> Any:
            return extract(problem.point(lam, gamma * coef + (1 - gamma) * refit.coef))

        kept = (jax.vmap(blend, out_axes=1) if options.gamma.ndim else blend)(options.gamma)
        counts = refits & (status == Status.CONVERGED.value)
        kkt = jnp.where(counts, jnp.maximum(kkt, refit_kkt), kkt)
        return refit.coef, Path(kept, kkt, jnp.where(counts, refit_status, status))

    return lax.scan(step, lasso.kept[0], (lambdas, lasso))[1]


def follow_relaxed(
    problem: Problem, lambdas: jax.Array, ends: jax.Array, status: jax.Array, gamma: jax.Array
) -> jax.Array:
    """A path's coefficients as a function of the problem. `ends` holds those at gamma 1 and 0."""
    lasso, refit = ends
    inside = (refit > problem.coordinates.lower) & (refit < problem.coordinates.upper)
    free = inside & ((lasso != 0) | (problem.coordinates.lasso == 0))
    refit = follow(problem, jnp.zeros_like(lambdas), refit, free)
    return gamma * follow_path(problem, lambdas, lasso, status) + (1 - gamma) * refit
