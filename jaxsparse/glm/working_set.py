"""Screening, and the choice of an inner step and a working set for each block of lambdas.

Shapes are static, so a working set has one of a few capacities. Each costs compile time.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.batching import run_if
from jaxsparse._core.linalg import divide_or_zero
from jaxsparse.glm import active_set, shared_hessian
from jaxsparse.glm.block import Block, Proposal
from jaxsparse.glm.problem import Problem

_FEW_ROWS = 400
_LARGEST_WORKING_SET = 2048
_SPARE_CANDIDATES = 96  # of an active set, beyond its slots
_SPARE_SLOTS = 12  # for the features that enter an active set during a block

# Screening scores that put the support first, and its free coordinates before its bounded ones.
_VIOLATOR, _OUTSIDER, _BOUNDED, _FREE = 1e10, 1e30, 2e30, 3e30


class Tier(NamedTuple):
    """An inner step at one capacity."""

    solve: Callable[[Problem, Block, jax.Array], Proposal]
    size: int  # of the working set
    max_support: int


def shares_hessian(n: int, size: int) -> bool:
    """With few rows and many columns, folds are nearly separable and their Hessians differ."""
    return n > _FEW_ROWS or 4 * size <= n


def plan_tiers(n: int, size: int, max_features: int | None) -> list[Tier]:
    """The fast steps for n rows and `size` coordinates, smallest first."""
    limit = size if max_features is None else min(size, 4 * max_features + 64)
    if shares_hessian(n, size):
        largest = min(limit, 2 * n, _LARGEST_WORKING_SET)
        sizes = _capacities(largest, ratio=2.7, smallest=128)
        return [Tier(shared_hessian.solve_block, k, k) for k in sizes]
    # A lasso selects at most n features.
    largest = min(limit, n + 4)
    return [
        Tier(
            functools.partial(active_set.solve_block, n_slots=slots),
            min(size, slots + _SPARE_CANDIDATES),
            slots,
        )
        for slots in _capacities(largest, ratio=1.8, smallest=64 if size > 1000 else 128)
    ]


def _capacities(largest: int, ratio: float, smallest: int) -> list[int]:
    smaller = (8 * round(largest / ratio**power / 8) for power in (2, 1))
    return [*(capacity for capacity in smaller if capacity >= smallest), largest]


def screen(problem: Problem, block: Block) -> jax.Array:
    """How near each coordinate comes to entering during the block; at 1 or more, it enters.

    The strong rule (Tibshirani et al., 2012) assumes that every gradient moves as fast as lambda.
    Extrapolating each one from the last two points asks for far fewer coordinates.
    """
    coordinates, start, before = problem.coordinates, block.start, block.before
    end = block.lambdas[-1]
    reach = jnp.minimum(divide_or_zero(start.lam - end, before.lam - start.lam), 16)
    expected = start.gradient + reach * (start.gradient - before.gradient)
    least = problem.certificate.threshold(end)[:, None] / 4

    def nearness(gradient: jax.Array, lam: jax.Array) -> jax.Array:
        may_move = jnp.where(gradient < 0, coordinates.upper > 0, coordinates.lower < 0)
        pull = jnp.where(may_move, jnp.abs(gradient), 0) * coordinates.inverse_scale
        return pull / (lam * coordinates.l1 * coordinates.inverse_scale + least)

    now = nearness(start.gradient, start.lam)
    # A coordinate that violates already must not lose its place to one that is only expected to.
    score = jnp.where(now > 1, _VIOLATOR * now, jnp.maximum(now, nearness(expected, end)))
    inside = jnp.where(coordinates.is_free(start.coef), _FREE, _BOUNDED)
    score = jnp.where(start.coef == 0, jnp.minimum(score, _OUTSIDER), inside)
    is_intercept = jnp.arange(score.shape[1]) == 0
    return jnp.where(is_intercept, jnp.inf, jnp.max(score, axis=0)).astype(jnp.float32)


def choose_tier(problem: Problem, tiers: list[Tier], score: jax.Array) -> jax.Array:
    """The smallest tier with room for the block; `len(tiers)` if the support fits in none."""
    size, n = problem.columns.shape
    support, entering = jnp.sum(score[None] > jnp.float32([[_OUTSIDER], [0.95]]), axis=1)
    needed = entering if shares_hessian(n, size) else support + _SPARE_SLOTS
    smallest = sum((needed > tier.max_support).astype(jnp.int32) for tier in tiers[:-1])
    room = tiers[-1].max_support
    return jnp.where((support < room) | (room == size), smallest, len(tiers)).astype(jnp.int32)


def propose(
    problem: Problem, block: Block, tiers: list[Tier], score: jax.Array, choice: jax.Array
) -> Proposal:
    """Run tier number `choice`, if there is one, on the coordinates with the highest scores."""
    proposal = empty = Proposal.empty(block)

    def run(tier: Tier, chosen: jax.Array) -> Proposal:
        request = block._replace(n_wanted=jnp.where(chosen, block.n_wanted, 0))
        if tier.size == len(score) and tier.solve is shared_hessian.solve_block:
            return tier.solve(problem, request, score)
        # Depending on `chosen` stops XLA from hoisting a tier's set-up out of `run_if`.
        best, index = lax.top_k(jnp.where(chosen, score, 0), tier.size)
        request = request._replace(
            start=block.start.restrict(index), before=block.before.restrict(index)
        )
        answer = tier.solve(problem.restrict(index), request, best)
        return answer._replace(
            coef=empty.coef.at[:, :, index].set(answer.coef, unique_indices=True)
        )

    for number, tier in enumerate(tiers):
        proposal = run_if(choice == number, functools.partial(run, tier), proposal)
    return proposal
