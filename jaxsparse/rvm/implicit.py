"""Derivatives of an RVM, by the implicit function theorem.

On the features in the model, the mode and `alpha` jointly solve two conditions: the log
posterior's gradient vanishes, and `alpha * coef**2 = gamma`, where `gamma = 1 - alpha * variance`.
The second is Tipping and Faul's `alpha = s**2 / (q**2 - s)`, rearranged (MacKay, 1992).
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import lu_factor, lu_solve

from jaxsparse._core.linalg import dot, inner
from jaxsparse.families import BINOMIAL
from jaxsparse.rvm.posterior import Model, Problem, approximate


def follow(problem: Problem, found: Model) -> Model:
    """`found`, as a function of the problem."""

    def model_at(unknowns: jax.Array) -> Model:
        coef, log_change = jnp.split(unknowns, 2)
        return Model(found.column, found.alpha * jnp.exp(log_change), coef)

    def conditions(unknowns: jax.Array) -> jax.Array:
        model = model_at(unknowns)
        posterior = approximate(problem, model)
        mismatch = model.alpha * model.coef**2 - posterior.gamma
        unchanged = jnp.split(unknowns, 2)[1]
        return jnp.append(-posterior.gradient, jnp.where(found.holds_feature, mismatch, unchanged))

    factors = lu_factor(_jacobian(lax.stop_gradient(problem), found))
    tangent_solve = functools.partial(
        lax.custom_linear_solve,
        solve=lambda _, target: lu_solve(factors, target),
        transpose_solve=lambda _, target: lu_solve(factors, target, trans=1),
    )
    root = jnp.append(found.coef, jnp.zeros_like(found.coef))
    return model_at(lax.custom_root(conditions, root, lambda _, root: root, tangent_solve))


def _jacobian(problem: Problem, model: Model) -> jax.Array:
    """Of both conditions in the mode and in `log alpha`. Autodiff would cost m times as much."""
    posterior, alpha = approximate(problem, model), model.alpha
    columns, covariance, gamma = posterior.columns, posterior.covariance, posterior.gamma
    third_derivative = posterior.curvature * (1 - 2 * BINOMIAL.mean(posterior.eta))
    gamma_by_coef = alpha[:, None] * inner(
        dot(covariance, columns) ** 2 * third_derivative[None], columns
    )
    identity = jnp.eye(len(alpha), dtype=alpha.dtype)
    gamma_by_alpha = jnp.where(
        identity > 0, (gamma * (gamma - 1))[None], alpha[:, None] * covariance**2 * alpha[None]
    )
    pull = alpha * model.coef
    mode = jnp.hstack([posterior.information + jnp.diag(alpha), jnp.diag(pull)])
    mismatch = jnp.hstack(
        [jnp.diag(2 * pull) - gamma_by_coef, jnp.diag(pull * model.coef) - gamma_by_alpha]
    )
    unchanged = jnp.hstack([0 * identity, identity])
    return jnp.vstack([mode, jnp.where(model.holds_feature[:, None], mismatch, unchanged)])
