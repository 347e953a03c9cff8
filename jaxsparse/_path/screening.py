"""Rank the coordinates for the next block of lambdas, and choose the step that will solve it."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._numerics.lockstep import pooled_over_vmap
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.steps.step import Step, reach

# Scores that put the support first, and its free coordinates before its bounded ones.
_VIOLATOR, _OUTSIDER, _BOUNDED, _FREE = 1e10, 1e30, 2e30, 3e30
_ENTERING = 0.95


def screen(problem: Problem, start: Point, before: Point, end: jax.Array) -> jax.Array:
    """How near each coordinate comes to entering before the lambda `end`; at 1 or more, it enters.

    The strong rule (Tibshirani et al., 2012) assumes that every gradient moves as fast as lambda.
    Extrapolating each one from the last two points asks for far fewer coordinates.
    """
    penalty = problem.penalty
    distance = reach(before.lam, start.lam, end, most=16)
    expected = start.gradient + distance * (start.gradient - before.gradient)
    slack = problem.certificate.threshold(end)[:, None] / 4 / problem.X.inverse_scale
    now, later = (
        penalty.nearness(start.gradient, start.lam, slack),
        penalty.nearness(expected, end, slack),
    )
    # A coordinate that violates already must not lose its place to one that is only expected to.
    score = jnp.where(now > 1, _VIOLATOR * now, jnp.maximum(now, later))
    score = jnp.where(start.coef == 0, jnp.minimum(score, _OUTSIDER), _BOUNDED)
    score = jnp.where(penalty.is_free(start.coef), _FREE, score)
    is_intercept = np.arange(score.shape[1]) == 0
    return jnp.where(is_intercept, jnp.inf, jnp.max(score, axis=0)).astype(jnp.float32)


def choose_step(steps: Sequence[Step], score: jax.Array, first: jax.Array) -> jax.Array:
    """The number of the earliest step, from `first` on, that has room. See `Newton` on the last."""
    counts = jnp.sum(
        score[None] > np.array([[_OUTSIDER], [_ENTERING]], np.float32), axis=1, dtype=jnp.int32
    )
    limits = np.array([(step.max_support, step.max_entering) for step in steps], np.int32)
    numbers = np.arange(len(steps), dtype=np.int32)
    has_room = jnp.all(counts[None] <= limits, axis=1) & (numbers >= first)
    has_room &= counts[0] > steps[-1].max_support
    return jnp.min(jnp.where(has_room, numbers, len(steps) - 1))


def next_kind(steps: Sequence[Step], number: jax.Array) -> jax.Array:
    """The first step after this one that is more than another capacity of it."""
    changes = [i for i in range(1, len(steps)) if type(steps[i]) is not type(steps[i - 1])]
    following = [next((i for i in changes if i > own), own) for own in range(len(steps))]
    return jnp.array(following, jnp.int32)[number]


def common_capacity(steps: Sequence[Step], number: jax.Array) -> jax.Array:
    """A batch pays for every step that any member takes. So of one step's capacities, all take the
    largest that any needs. A trial and the general solver stay each member's own."""
    pools = [not step.is_trial for step in steps[:-1]]
    is_capacity = (number >= 0) & jnp.array([*pools, False])[number]
    largest = pooled_over_vmap(jnp.max, jnp.where(is_capacity, number, -1))
    return jnp.where(is_capacity, largest, number)
