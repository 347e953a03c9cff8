"""Prove that unpenalised columns do not separate the rows.

No direction separates them exactly when each row can be given a positive pull towards its label,
such that the pulls cancel on every such column (Stiemke's theorem). At an optimum the residuals are
those pulls, but the smallest are lost in rounding. So they are raised to a floor, and then balanced
by the least relative change (Dikin's affine scaling). Weights and offsets only give the start.

Very near separation some pulls must be smaller than rounding. Those rows can be left out, if the
rest balance and hold every direction still.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._design.subset import Subset
from jaxsparse._numerics.linalg import conjugate_gradients, divide_or_zero
from jaxsparse._path.problem import Point, Problem

_FLOOR = 0.01  # of a first pull, relative to the largest
_FAINT = 0.001  # the same, below which a row may be left out
_SHRINK = 0.25  # the least that a round leaves of a pull
# In units of eps: a pull that has shrunk to this is lost in the others' rounding.
_VANISHED = 8


class Balance(NamedTuple):
    """A search for pulls that cancel."""

    pull: jax.Array  # (G, n), with signs; a row with nowhere to escape to may pull either way
    free: jax.Array  # (G, size): the coordinates on which they are made to cancel
    # (G,): the largest net pull on a column of norm 1, over the weakest row's. A separation could
    # hide in it only if the columns have a singular value about that small.
    imbalance: jax.Array
    step: jax.Array  # (G, size): the rounds' sum. Under separation, it tends to a proof of that
    rounds: jax.Array


def first_balance(problem: Problem, point: Point, free: jax.Array, whole: bool) -> Balance:
    """From the fit's residuals: of the `whole` set of rows, or without the faint ones."""
    escape, pull = _escape(problem), _normalised(-problem.loss.gradient(point.eta))
    size = escape * pull
    size = jnp.maximum(size, _FLOOR) if whole else jnp.where(size > _FAINT, size, 0)
    pull = jnp.where(escape == 0, pull, escape * size)
    unknown = jnp.full_like(pull[:, 0], jnp.inf)
    return Balance(pull, free, unknown, jnp.zeros_like(point.coef), jnp.int32(0))


def rebalance(
    problem: Problem,
    working: Subset,
    unpenalised: jax.Array,
    start: Balance,
    allowed: jax.Array,
    max_rounds: jax.Array,
) -> Balance:
    """Go on until the imbalance on each member's `unpenalised` coordinates is within `allowed`."""
    escape, penalty = _escape(problem), problem.penalty
    counted, eps = (problem.loss.weight > 0).astype(escape.dtype), jnp.finfo(escape.dtype).eps
    unit = divide_or_zero(1, jnp.sqrt(working.hessian_diagonal(counted)))
    wanted = jnp.any(unpenalised, axis=1)

    def weakest(pull: jax.Array) -> jax.Array:
        return jnp.min(jnp.where((escape == 0) | (pull == 0), 1, jnp.abs(pull)), axis=1)

    def may_follow(net: jax.Array) -> jax.Array:
        return unpenalised & jnp.isinf(jnp.where(net < 0, penalty.lower, penalty.upper))

    def imbalance(pull: jax.Array, net: jax.Array) -> jax.Array:
        return jnp.max(jnp.where(may_follow(net), jnp.abs(net) * unit, 0), axis=1) / weakest(pull)

    def pending(state: Balance) -> jax.Array:
        return wanted & (state.imbalance > allowed) & (weakest(state.pull) > _VANISHED * eps)

    def one_round(carry: tuple[Balance, jax.Array]) -> tuple[Balance, jax.Array]:
        state, net = carry
        free = state.free | may_follow(net)  # a coordinate at its bound joins once it is drawn off
        size = jnp.where(escape == 0, counted, jnp.abs(state.pull))
        weight, moving = size**2, free & pending(state)[:, None]
        step = conjugate_gradients(
            lambda step: working.hessian_times(weight, step),
            net,
            jnp.where(moving, divide_or_zero(1, working.hessian_diagonal(weight)), 0),
            rtol=jnp.clip(0.1 * eps**0.5 / imbalance(state.pull, net), eps**0.75, 0.1)[:, None],
            max_steps=jnp.minimum(4 * working.size, 500),
        )
        pull = state.pull - weight * working.times(step)
        pull = jnp.where(escape == 0, pull, escape * jnp.maximum(escape * pull, _SHRINK * size))
        pull = _normalised(pull)
        net = working.correlate(pull)
        found = jnp.where(pending(state), imbalance(pull, net), state.imbalance)
        return Balance(pull, free, found, state.step + step, state.rounds + 1), net

    def unfinished(carry: tuple[Balance, jax.Array]) -> jax.Array:
        return jnp.any(pending(carry[0])) & (carry[0].rounds < max_rounds)

    return lax.while_loop(unfinished, one_round, (start, working.correlate(start.pull)))[0]


def holds_still(
    problem: Problem, working: Subset, unpenalised: jax.Array, balance: Balance
) -> jax.Array:
    """Whether a direction that moves none of the balanced rows moves no other row either, (G,)."""
    counted, dtype = problem.loss.weight > 0, balance.pull.dtype
    weight = (counted & ((balance.pull != 0) | (_escape(problem) == 0))).astype(dtype)
    diagonal = working.hessian_diagonal(counted.astype(dtype))
    preconditioner = jnp.where(unpenalised, divide_or_zero(1, diagonal), 0)
    eps = float(jnp.finfo(dtype).eps)

    def project(_: int, move: jax.Array) -> jax.Array:
        step = conjugate_gradients(
            lambda step: working.hessian_times(weight, step),
            working.correlate(weight * move),
            preconditioner,
            rtol=eps**0.5,
            max_steps=jnp.minimum(4 * working.size, 500),
        )
        return move - working.times(step)

    def reach(move: jax.Array) -> jax.Array:
        return jnp.max(jnp.where(counted, jnp.abs(move), 0), axis=1)

    # An arbitrary direction has a part along every other.
    arbitrary = jnp.sin(1.7 * jnp.arange(1, 1 + diagonal.shape[1], dtype=dtype) ** 1.5)
    move = working.times(arbitrary[None] * jnp.sqrt(preconditioner))
    return reach(lax.fori_loop(0, 4, project, move)) <= eps**0.5 * reach(move)


def _normalised(pull: jax.Array) -> jax.Array:
    return divide_or_zero(pull, jnp.max(jnp.abs(pull), axis=1, keepdims=True))


def _escape(problem: Problem) -> jax.Array:
    """The way to each row's label, (G, n); 0 if it has none, or no weight."""
    loss = problem.loss
    return jnp.where(loss.weight > 0, loss.escape(), 0)
