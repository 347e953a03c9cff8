"""The status of a point: its certificate, and what the certificate cannot see."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._numerics.status import Status
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.rounding import rounding_error
from jaxsparse._path.separation import separation_of
from jaxsparse._path.steps.newton import proximal_newton


class Verdict(NamedTuple):
    """A point, with each member's kkt and status."""

    point: Point
    kkt: jax.Array
    status: jax.Array
    n_steps: jax.Array


def solve_generally(
    problem: Problem,
    start: Point,
    max_steps: jax.Array,
    *,
    may_separate: bool = False,
    to_tol: bool = False,
) -> Verdict:
    """The solution at `start.lam`, by the general solver alone."""
    point, failure, n_steps = proximal_newton(problem, start, max_steps)
    judged = judge(problem, point, failure, may_separate=may_separate, to_tol=to_tol)
    return Verdict(point, *judged, n_steps)


def judge(
    problem: Problem, point: Point, failure: jax.Array, *, may_separate: bool, to_tol: bool = False
) -> tuple[jax.Array, jax.Array]:
    """Each member's kkt and status, which is `failure` if it misses its certificate.

    With `to_tol`, a kkt of `tol` is enough, however small lambda is.
    """
    violation, certificate = problem.violation(point), problem.certificate
    enough = certificate.tol * certificate.g0 if to_tol else certificate.threshold(point.lam)
    converged = violation + rounding_error(problem, point) <= enough
    as_block = jax.tree.map(lambda leaf: leaf[None], point)
    status = block_status(problem, as_block, converged[None], failure[None], may_separate)[0]
    return violation / certificate.g0, status


def block_status(
    problem: Problem, points: Point, converged: jax.Array, failure: jax.Array, may_separate: bool
) -> jax.Array:
    """The status of a block of points, (K, G)."""
    status = jnp.where(converged, Status.CONVERGED.value, failure)
    if may_separate and problem.loss.family.may_separate:
        # A point that neither converged nor failed is only a proposal, and is solved again.
        final = converged | (failure != 0)
        separated, unproven = separation_of(problem, points, final)
        # Rounding hides whether such a point is near an optimum or on its way to infinity.
        status = jnp.where(converged & unproven, Status.STALLED.value, status)
        status = jnp.where(separated, Status.SEPARATED.value, status)
    overriding = problem.certificate.overriding_status[None]
    return jnp.where(overriding == Status.CONVERGED.value, status, overriding)
