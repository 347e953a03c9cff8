"""The lambdas of a path: the user's, or log-spaced down from `lambda_max`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._inputs.checks import (
    Array,
    as_count,
    as_numbers,
    as_scalar,
    cast,
    require,
    require_range,
)
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._numerics.derivatives import when_differentiated
from jaxsparse._path.implicit import follow
from jaxsparse._path.options import PathOptions
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.steps.newton import proximal_newton
from jaxsparse._runtime.compiling import stage


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Grid:
    """What the user asked for. Without `lambdas`, the grid is automatic."""

    lambdas: Array | None
    min_ratio: Array | None
    size: int = dataclasses.field(metadata={"static": True})
    # What the host knows of the lambdas spares the code for sorting, and for separation.
    is_decreasing: bool = dataclasses.field(default=True, metadata={"static": True})
    is_positive: bool = dataclasses.field(default=True, metadata={"static": True})
    # Whether the user left its end to us.
    is_default: bool = dataclasses.field(default=False, metadata={"static": True})
    found_shares: Array | None = None  # in place of even steps: those that a tuning ended with

    @classmethod
    def given(cls, lambdas: Array) -> "Grid":
        """The user's own."""
        known = not is_traced(lambdas)
        is_decreasing = len(lambdas) == 1 or (known and bool(np.all(np.diff(lambdas) <= 0)))
        return cls(lambdas, None, len(lambdas), is_decreasing, known and bool(lambdas.all()))

    @property
    def goes_on(self) -> bool:
        """Whether a call that tunes may stretch it, or end it early."""
        return self.is_default and self.lambdas is None and self.size > 1

    def lay_out(self, problem: Problem, start: Point, rows: Data) -> jax.Array:
        """The lambdas in the user's order. An automatic grid is the first member's."""
        if self.lambdas is not None:
            return self.lambdas
        return problem.lambda_max(start)[0] * self.shares(rows)

    def shares(self, rows: Data) -> jax.Array:
        """An automatic grid over its first lambda."""
        if self.found_shares is not None:
            return self.found_shares
        ratio, dtype = self.min_ratio, rows.weight.dtype
        if ratio is None and self.is_default:
            ratio = default_ratio(rows.outcome.n_events(), rows.n_features, type(rows.outcome))
        elif ratio is None:  # glmnet's rule, which the paper's protocol takes
            ratio = jnp.where(
                jnp.sum(rows.weight > 0, dtype=jnp.int32) < rows.n_features, 0.01, 1e-4
            )
        return ratio.astype(dtype) ** jnp.asarray(np.linspace(0, 1, self.size, dtype=dtype))

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. These names are part of its format."""
        return {"lambdas": self.lambdas, "lambda_min_ratio": self.min_ratio, "n_lambdas": self.size}

    def is_valid(self) -> jax.Array:
        """What `prepare_grid` would have checked, had the values been concrete."""
        if self.lambdas is not None:
            return jnp.all(_is_penalty(self.lambdas))
        return jnp.bool_(True) if self.min_ratio is None else _is_ratio(self.min_ratio)


class DefaultRatio(float):
    """A `lambda_min_ratio` that stands in for ours, so that the grid may still go on."""


def default_ratio(n_events: Array, p: Array, kind: type[Outcome]) -> Array:
    """A path can near the unpenalised fit only if that exists, which takes enough events."""
    xp: Any = jnp if is_traced(n_events, p) else np
    return xp.where(n_events < kind.events_per_feature * p, 0.01, 1e-4)


def prepare_grid(lambdas: Any, n_lambdas: int, lambda_min_ratio: Any, dtype: np.dtype) -> Grid:
    """Check the arguments that describe a grid."""
    if lambdas is not None:
        lambdas = cast(require_range("lambdas", as_numbers("lambdas", lambdas), dtype), dtype)
        if lambdas.ndim != 1 or len(lambdas) == 0:
            raise ValueError(
                f"lambdas must be a non-empty vector, but its shape is {lambdas.shape}; "
                "for one lambda, use fit_glm"
            )
        require("lambdas", lambdas, _is_penalty, "finite and non-negative")
        return Grid.given(lambdas)
    is_default = lambda_min_ratio is None or isinstance(lambda_min_ratio, DefaultRatio)
    if lambda_min_ratio is not None:
        lambda_min_ratio = as_scalar(
            "lambda_min_ratio", lambda_min_ratio, dtype, _is_ratio, "above 0 and at most 1"
        )
    return Grid(None, lambda_min_ratio, as_count("n_lambdas", n_lambdas, 1), is_default=is_default)


def single_lambda(lam: Any, dtype: np.dtype) -> Grid:
    """The grid of `fit_glm`."""
    return Grid.given(as_scalar("lam", lam, dtype, _is_penalty, "finite and non-negative")[None])


def _is_penalty(lam: Array) -> Array:
    return (lam >= 0) & (lam < np.inf)


def _is_ratio(ratio: Array) -> Array:
    return (ratio > 0) & (ratio <= 1)


def first_point(problem: Problem, null: Point, options: PathOptions) -> Point:
    """The fit in which every penalised coefficient is 0."""
    return _fit_unpenalised(problem, null, options.max_steps) if options.has_unpenalised else null


@stage(has_loops=True)
def _fit_unpenalised(problem: Problem, null: Point, max_steps: jax.Array) -> Point:
    def fit(problem: Problem, null: Point, max_steps: jax.Array) -> Point:
        # No fit finishes in fewer steps than this, and a wrong lambda_max would pass unnoticed.
        return proximal_newton(problem, null, jnp.maximum(max_steps, 50))[0]

    def fit_differentiably(problem: Problem, null: Point, max_steps: jax.Array) -> Point:
        found = fit(*lax.stop_gradient((problem, null, max_steps)))
        coef = follow(problem, found.lam[None], found.coef, problem.penalty.is_free(found.coef))
        return problem.point(found.lam, coef)

    unpenalised = problem.unpenalised_on(problem.penalty.lasso == 0)
    return when_differentiated(fit, fit_differentiably)(unpenalised, null, max_steps)
