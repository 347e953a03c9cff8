"""Derivatives of an RVM, by the implicit function theorem.

On the features in the model, the mode and `alpha` jointly solve two conditions: the log
posterior's gradient vanishes, and `alpha * coef**2 = gamma`, where `gamma = 1 - alpha * variance`.
The second is Tipping and Faul's `alpha = s**2 / (q**2 - s)`, rearranged (MacKay, 1992).
An estimated noise precision is one more unknown, with one more condition.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import lu_factor, lu_solve

from jaxsparse._numerics.linalg import dot, inner
from jaxsparse._numerics.refinement import LARGEST_ERROR, refined
from jaxsparse._rvm import noise
from jaxsparse._rvm.posterior import Relevant, RVMProblem, approximate


def follow_mode(problem: RVMProblem, found: Relevant) -> tuple[RVMProblem, Relevant]:
    """`found`, and the problem's precision, as functions of the problem."""
    m = len(found.coef)

    def at(given: tuple[RVMProblem, Relevant], unknowns: jax.Array) -> tuple[RVMProblem, Relevant]:
        problem, model = given
        model = model._replace(alpha=model.alpha * jnp.exp(unknowns[m : 2 * m]), coef=unknowns[:m])
        precision = problem.precision * jnp.exp(jnp.sum(unknowns[2 * m :]))
        return dataclasses.replace(problem, precision=precision), model

    def conditions(given: tuple[RVMProblem, Relevant], unknowns: jax.Array) -> jax.Array:
        limited = given[0].precision >= noise.largest_precision(unknowns.dtype)
        problem, model = at(given, unknowns)
        posterior = approximate(problem, model)
        mismatch = model.alpha * model.coef**2 - posterior.gamma
        values = [-posterior.gradient, jnp.where(found.is_estimated, mismatch, unknowns[m : 2 * m])]
        if problem.estimates_noise:
            degrees, squares = noise.degrees_and_squares(problem, posterior.eta, posterior.gamma)
            values.append(jnp.where(limited, unknowns[-1:], problem.precision * squares - degrees))
        return jnp.concatenate(values)

    fixed = lax.stop_gradient((problem, found))
    root = jnp.pad(found.coef, (0, m + problem.estimates_noise))
    jacobian = _jacobian(*fixed)
    if problem.estimates_noise:
        last = jnp.zeros_like(root).at[-1].set(1)
        _, column = jax.jvp(functools.partial(conditions, fixed), (root,), (last,))
        row = jax.grad(lambda unknowns: conditions(fixed, unknowns)[-1])(root)
        jacobian = jnp.pad(jacobian, (0, 1)).at[:, -1].set(column).at[-1].set(row)
    factors = lu_factor(jacobian)

    def solve(trans: int, _: object, target: jax.Array) -> jax.Array:
        multiply = functools.partial(dot, jacobian.T if trans else jacobian)
        return refined(multiply, functools.partial(lu_solve, factors, trans=trans), target)

    tangent_solve = functools.partial(
        lax.custom_linear_solve,
        solve=functools.partial(solve, 0),
        transpose_solve=functools.partial(solve, 1),
    )
    moving = functools.partial(conditions, (problem, found))
    return at((problem, found), lax.custom_root(moving, root, lambda _, root: root, tangent_solve))


def _jacobian(problem: RVMProblem, model: Relevant) -> jax.Array:
    """Of both conditions in the mode and in `log alpha`. Autodiff would cost m times as much."""
    posterior, alpha = approximate(problem, model), model.alpha
    columns, covariance, gamma = posterior.columns, posterior.covariance, posterior.gamma
    bends = problem.loss.third_derivative(posterior.eta, dot(covariance, columns))
    gamma_by_coef = alpha[:, None] * inner(bends, columns)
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
    jacobian = jnp.vstack([mode, jnp.where(model.is_estimated[:, None], mismatch, unchanged)])
    # Refinement cannot see rounding in the Jacobian itself, which near copies of a column inflate.
    inflation = jnp.max(jnp.diag(covariance) * jnp.diag(posterior.information))
    error = 10 * jnp.finfo(alpha.dtype).eps * inflation
    return jnp.where(error < LARGEST_ERROR, jacobian, jnp.nan)
