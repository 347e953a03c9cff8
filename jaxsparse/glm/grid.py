"""The lambdas of a path: the user's, or log-spaced down from `lambda_max`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._core.checks import Array, as_count, as_numbers, as_scalar, cast, require
from jaxsparse._core.derivatives import when_differentiated
from jaxsparse._core.linalg import divide_or_zero
from jaxsparse.glm.concave import KNEES
from jaxsparse.glm.implicit import follow
from jaxsparse.glm.newton import proximal_newton
from jaxsparse.glm.options import Options
from jaxsparse.glm.problem import Point, Problem

# Ridge has no lambda_max, so its grid starts where this l1_ratio's would.
MIN_L1_RATIO = 1e-3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Grid:
    """What the user asked for. Without `lambdas`, the grid is automatic."""

    lambdas: Array | None
    min_ratio: Array | None
    size: int = dataclasses.field(metadata={"static": True})

    def is_valid(self) -> jax.Array:
        """What `prepare_grid` would have checked, had the values been concrete."""
        if self.lambdas is not None:
            return jnp.all(_is_penalty(self.lambdas))
        return jnp.bool_(True) if self.min_ratio is None else _is_ratio(self.min_ratio)

    def may_separate(self, options: Options) -> bool:
        """Whether some column could go without a penalty."""
        unpenalised = self.lambdas is not None or options.penalty_factor is not None
        return unpenalised or options.penalty in KNEES


def prepare_grid(lambdas: Any, n_lambdas: int, lambda_min_ratio: Any, dtype: np.dtype) -> Grid:
    """Check the arguments that describe a grid."""
    if lambdas is not None:
        lambdas = cast(as_numbers("lambdas", lambdas), dtype)
        if lambdas.ndim != 1 or len(lambdas) == 0:
            raise ValueError(
                f"lambdas must be a non-empty vector, but its shape is {lambdas.shape}; "
                "for one lambda, use fit_glm"
            )
        require("lambdas", lambdas, _is_penalty, "finite and non-negative")
        return Grid(lambdas, None, len(lambdas))
    if lambda_min_ratio is not None:
        lambda_min_ratio = as_scalar(
            "lambda_min_ratio", lambda_min_ratio, dtype, _is_ratio, "above 0 and at most 1"
        )
    return Grid(None, lambda_min_ratio, as_count("n_lambdas", n_lambdas, 1))


def single_lambda(lam: Any, dtype: np.dtype) -> Grid:
    """The grid of `fit_glm`."""
    return Grid(as_scalar("lam", lam, dtype, _is_penalty, "finite and non-negative")[None], None, 1)


def _is_penalty(lam: Array) -> Array:
    return (lam >= 0) & (lam < np.inf)


def _is_ratio(ratio: Array) -> Array:
    return (ratio > 0) & (ratio <= 1)


def lay_out(grid: Grid, problem: Problem, null: Point, options: Options) -> tuple[jax.Array, Point]:
    """The lambdas of a group of one, in the user's order, and the point to start from."""
    if grid.lambdas is not None:
        return grid.lambdas, null
    start = first_point(problem, null, options)
    steps = geometric_steps(grid, problem.weight[0], len(problem.columns) - 1)
    return lambda_max(problem, start, options)[0] * steps, start


def first_point(problem: Problem, null: Point, options: Options) -> Point:
    """The fit in which every penalised coefficient is 0."""
    return null if options.penalty_factor is None else _fit_unpenalised(problem, null, options)


def lambda_max(problem: Problem, start: Point, options: Options) -> jax.Array:
    """Each member's smallest lambda at which `start` is optimal, (G,); 1 if that is 0."""
    coordinates, zero = problem.coordinates, jnp.zeros_like(start.lam)
    # The L1 penalty that each coordinate would carry at an l1_ratio of at least MIN_L1_RATIO.
    kink = coordinates.lasso * jnp.maximum(options.l1_ratio, MIN_L1_RATIO)
    pull = jnp.abs(coordinates.steepest(start.coef, start.gradient, zero))
    # A gradient that the certificate cannot tell from 0 is rounding.
    real = pull * coordinates.inverse_scale > problem.certificate.threshold(zero)[:, None]
    largest = jnp.max(jnp.where(real, divide_or_zero(pull, kink), 0), axis=1)
    return jnp.where(largest > 0, largest, 1)


def geometric_steps(grid: Grid, weight: jax.Array, p: int) -> jax.Array:
    """The automatic grid, as shares of `lambda_max`."""
    ratio = grid.min_ratio
    if ratio is None:
        ratio = jnp.where(jnp.sum(weight > 0) < p, 0.01, 1e-4).astype(weight.dtype)
    return ratio ** jnp.asarray(np.linspace(0, 1, grid.size), weight.dtype)


def _fit_unpenalised(problem: Problem, null: Point, options: Options) -> Point:
    held = problem.coordinates.hold(problem.coordinates.lasso > 0)
    # No fit finishes in fewer steps than this, and a wrong lambda_max would pass unnoticed.
    max_steps = jnp.maximum(options.max_steps, 50)

    def fit(problem: Problem, null: Point, max_steps: jax.Array) -> Point:
        return proximal_newton(problem, null, max_steps)[0]

    def fit_differentiably(problem: Problem, null: Point, max_steps: jax.Array) -> Point:
        found = fit(*lax.stop_gradient((problem, null, max_steps)))
        coef = follow(problem, found.lam[None], found.coef, problem.coordinates.is_free(found.coef))
        return problem.point(found.lam, coef)

    unpenalised = dataclasses.replace(problem, coordinates=held, concavity=None)
    return when_differentiated(fit, fit_differentiably)(unpenalised, null, max_steps)
