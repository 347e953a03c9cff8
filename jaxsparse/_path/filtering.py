"""Sure independence screening (Fan and Lv, 2008): a fit may use only its k most promising features.

Each member of a group ranks them on its own rows, so a fold's filter knows nothing of those that it
holds out. Unlike the screening of a working set, this changes the model.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._numerics.linalg import divide_or_zero, weighted_sum
from jaxsparse._path.problem import Point, Problem
from jaxsparse._penalties.penalty import Penalty
from jaxsparse._runtime.compiling import stage


@stage()
def filtered(problem: Problem, start: Point, k: jax.Array) -> Problem:
    """With all penalised features held at 0 but the k of largest score at `start`."""
    fixed, gradient = lax.stop_gradient((problem, start.gradient))
    score = Penalty.pull(fixed.penalty, gradient) * fixed.X.inverse_scale
    if fixed.loss.family.shares_support:
        score = fixed.penalty.size(score)
    elif problem.n_classes > 1:  # the variance between classes, as in the F test
        share = weighted_sum(fixed.loss.weight, fixed.loss.y)
        score = problem.total(divide_or_zero(score**2, share[:, None]))
    penalised = fixed.penalty.lasso > 0
    rank = jnp.argsort(jnp.argsort(jnp.where(penalised, -score, jnp.inf), axis=1), axis=1)
    return problem._replace(penalty=problem.penalty.hold(penalised & (rank.astype(k.dtype) >= k)))
