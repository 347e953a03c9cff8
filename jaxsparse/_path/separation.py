"""Recognise unpenalised columns that leave the loss without a finite minimum.

The gradient then vanishes as the coefficients run to infinity, so the certificate alone would call
the fit converged. By Stiemke's theorem, either some direction moves rows towards their labels and
none against, or positive pulls on the rows cancel on every such column. A fit is `SEPARATED` by a
proof of the first, and finite by a proof of the second.

1. Directions. The fit offers two guesses: its next Newton step, and its own coefficients. Each also
   moves rows that overlap, so it is projected to hold those still.
2. Pulls. At an optimum the residuals are such pulls, but the smallest are lost in rounding. So they
   are raised to a floor, and balanced by the least relative change (Dikin's affine scaling). Rows
   whose pulls must be fainter still are left out, if the rest hold every direction still. A search
   that fails gives a third guess at a direction.
3. Joint losses. Newton's method starts afresh from 0, with a floor under the pulls so that rounding
   cannot hide the way to infinity. A full step that moves no two linear predictors 1 apart leaves
   every probability of its quadratic model positive, and those are the pulls. A direction that
   favours no rival over an observed outcome is a separation.

With neither proof, the fit is `STALLED`.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._design.subset import Subset
from jaxsparse._families.curvature import Curvature
from jaxsparse._families.loss import JointLoss
from jaxsparse._numerics.control import run_if, select
from jaxsparse._numerics.linalg import conjugate_gradients, divide_or_zero
from jaxsparse._path.problem import Point, Problem

# The residual below which a row may be on its way to a perfect fit.
_WELL_FITTED = 0.02
# A smaller move is no sign of separation. Under it, each guess moves some row by 1 or more.
_FAR = 0.5
_MAX_PROJECTIONS = 8
# In units of eps, relative to a direction's largest move: what still counts as no move.
_ROUNDING = 64
# For each attempt: the rounds of balancing so far, and the power of eps that passes as balanced.
# One round clears most fits. The laxer test waits for the fit's own two guesses to fail. The last
# attempt starts again without the faint rows.
_ROUNDS, _BALANCED = (1, 1, 16, 8), (0.5, 0.5, 0.35, 0.35)
_FLOOR = 0.01  # of a first pull, relative to the largest
_FAINT = 0.001  # the same, below which a row may be left out
_SHRINK = 0.25  # the least that a round leaves of a pull
# In units of eps: a pull that has shrunk to this is lost in the others' rounding.
_VANISHED = 8
_SHORT = 0.5  # the spread of a Newton step that proves a minimum
_N_SHORT = 3  # in a row, since an inexact step can be short by overlooking a flat direction


def separation_of(
    problem: Problem, points: Point, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Of the `wanted` members of a block, (K, G): those that separate, and those unproven."""
    if problem.loss.family.joint_loss:
        return _of_joint_loss(problem, points, wanted)
    return lax.map(lambda at: _of_rows(problem, *at), (points, wanted))


class _Balance(NamedTuple):
    """A search for pulls that cancel."""

    pull: jax.Array  # (G, n), with signs; a row with nowhere to escape to may pull either way
    free: jax.Array  # (G, size): the coordinates on which they are made to cancel
    # (G,): the largest net pull on a column of norm 1, over the weakest row's. A separation could
    # hide in it only if the columns have a singular value about that small.
    imbalance: jax.Array
    step: jax.Array  # (G, size): the rounds' sum. Under separation, it tends to a proof of that
    rounds: jax.Array


class _Guess(NamedTuple):
    step: jax.Array  # (G, size): the direction, in the coefficients
    move: jax.Array  # (G, n): its change in the linear predictor
    held: jax.Array  # (G, n): the rows that it must not move


class _Search(NamedTuple):
    balance: _Balance
    undecided: jax.Array  # (G,), as is `separated`
    separated: jax.Array
    attempts: jax.Array


def _of_rows(problem: Problem, point: Point, wanted: jax.Array) -> tuple[jax.Array, jax.Array]:
    """At one point, where the loss is a sum over rows."""
    unpenalised = _unpenalised_at(problem, point) & wanted[:, None]
    penalty, loss = problem.penalty, problem.loss
    unbounded = jnp.isinf(jnp.where(point.coef < 0, penalty.lower, penalty.upper))
    free = unpenalised & unbounded & (point.coef > penalty.lower) & (point.coef < penalty.upper)
    working, eps = Subset.of(problem.X, unpenalised), jnp.finfo(point.eta.dtype).eps
    trapped = loss.escape() == 0

    coef = jnp.where(free, point.coef, 0)
    misfitted = jnp.abs(loss.residuals(point.eta)) >= _WELL_FITTED
    fitted = _Guess(coef, working.times(coef), misfitted | trapped)
    # No allowance for rounding: an outlier's margin would excuse the other rows' errors.
    separated = _is_proof(problem, fitted.move, rounding=0)
    no_proof = jnp.zeros_like(separated)

    def newton(_: _Balance, moving: jax.Array) -> tuple[_Guess, jax.Array]:
        curvature = loss.curvature(point.eta)
        step = _solve(working, moving, curvature, -point.gradient, curvature, 1e-3)
        step = jnp.where(_meets_bound(problem, step), 0, step)
        move = working.times(step)
        held = (_towards_labels(problem, move) <= 0) | trapped
        found = _is_proof(problem, move) & _is_resolved(problem, working, step)
        return _Guess(step, move, held), found

    def unbalanced(balance: _Balance, _: jax.Array) -> tuple[_Guess, jax.Array]:
        step = jnp.where(_meets_bound(problem, balance.step), 0, balance.step)
        move = working.times(step)
        towards = _towards_labels(problem, move)
        furthest = jnp.max(towards, axis=1, keepdims=True)
        step, move = (divide_or_zero(field, furthest) for field in (step, move))
        return _Guess(step, move, (towards <= _WELL_FITTED * furthest) | trapped), no_proof

    def attempt(state: _Search) -> _Search:
        number, asked = state.attempts, unpenalised & state.undecided[:, None]
        allowed = eps ** jnp.asarray(_BALANCED, eps.dtype)[number]
        rounds = jnp.asarray(_ROUNDS, jnp.int32)[number]
        is_last = number == len(_ROUNDS) - 1
        balance = select(is_last, _first_balance(problem, point, free, False), state.balance)
        balance = _rebalance(problem, working, asked, balance, allowed, rounds)
        finite = balance.imbalance <= allowed
        finite = run_if(
            is_last,
            lambda wanted: finite & _holds_still(problem, working, asked & wanted, balance),
            finite,
        )
        undecided = state.undecided & ~finite

        def look(wanted: jax.Array) -> jax.Array:
            moving = jnp.where(number < 2, free, balance.free) & (undecided & wanted)[:, None]
            guessers = (newton, lambda *_: (fitted, no_proof), unbalanced)
            guess, found = lax.switch(number, guessers, balance, moving)
            return found | _leads_to_proof(problem, working, moving & ~found[:, None], guess)

        found = undecided & run_if(jnp.any(undecided) & ~is_last, look, no_proof)
        return _Search(balance, undecided & ~found, state.separated | found, number + 1)

    def unfinished(state: _Search) -> jax.Array:
        return jnp.any(state.undecided) & (state.attempts < len(_ROUNDS))

    undecided = jnp.any(unpenalised, axis=1) & ~separated
    start = _Search(_first_balance(problem, point, free, True), undecided, separated, jnp.int32(0))
    end = lax.while_loop(unfinished, attempt, start)
    return end.separated, end.undecided


def _unpenalised_at(problem: Problem, point: Point) -> jax.Array:
    """The coordinates that neither a penalty nor bounds keep from growing, (G, size)."""
    penalty = problem.penalty.tangent(point.coef, point.lam)
    unbounded = jnp.isinf(penalty.lower) | jnp.isinf(penalty.upper)
    found = (point.lam * (penalty.l1 + penalty.l2) == 0) & unbounded
    # The intercept cannot separate two classes on its own.
    return found & jnp.any(found[:, 1:], axis=1, keepdims=True)


class _Projection(NamedTuple):
    guess: _Guess
    free: jax.Array
    pending: jax.Array  # (G,), as is `found`
    found: jax.Array
    projections: jax.Array


def _leads_to_proof(problem: Problem, working: Subset, free: jax.Array, guess: _Guess) -> jax.Array:
    """Project `guess`, and hold the rows that it harms most, until it harms none or vanishes."""
    # The system can be singular, and diverges if solved to rounding. Later projections refine it.
    rtol = float(jnp.finfo(guess.move.dtype).eps) ** 0.75

    def project(state: _Projection) -> _Projection:
        step, move, held = state.guess
        weight = jnp.where(held, problem.loss.weight, 0)
        target, moving = working.correlate(weight * move), state.free & state.pending[:, None]
        # Scaled by all rows, since a column may be constant on the held ones.
        excess = _solve(working, moving, weight, target, problem.loss.weight, rtol)
        blocked = _meets_bound(problem, step - excess)
        excess = jnp.where(blocked, step, excess)
        step, move = step - excess, move - working.times(excess)

        towards = _towards_labels(problem, move)
        survives = state.pending & (jnp.max(towards, axis=1) > _FAR)
        survives &= _is_resolved(problem, working, step)
        found = survives & _is_proof(problem, move)
        # A row that is harmed only a little may yet escape, once the worst are held.
        held |= towards < jnp.min(towards, axis=1, keepdims=True) / 2
        return _Projection(
            _Guess(step, move, held),
            state.free & ~blocked,
            survives & ~found,
            state.found | found,
            state.projections + 1,
        )

    def unfinished(state: _Projection) -> jax.Array:
        return jnp.any(state.pending) & (state.projections < _MAX_PROJECTIONS)

    pending = jnp.any(free, axis=1) & (jnp.max(_towards_labels(problem, guess.move), axis=1) > _FAR)
    start = _Projection(guess, free, pending, jnp.zeros_like(pending), jnp.int32(0))
    return lax.while_loop(unfinished, project, start).found


def _is_proof(problem: Problem, move: jax.Array, rounding: int = _ROUNDING) -> jax.Array:
    """Whether `move` takes some row far towards its label, and none against, (G,)."""
    towards = _towards_labels(problem, move)
    furthest, least = jnp.max(towards, axis=1), jnp.min(towards, axis=1)
    return (furthest > _FAR) & (least >= -rounding * jnp.finfo(move.dtype).eps * furthest)


def _is_resolved(problem: Problem, working: Subset, step: jax.Array) -> jax.Array:
    """Along dependent columns a step can be so long that its move is only rounding, (G,)."""
    terms = jnp.abs(step) * jnp.sqrt(working.hessian_diagonal(problem.loss.weight))
    return _ROUNDING * jnp.finfo(step.dtype).eps * jnp.max(terms, axis=1) < _FAR


def _meets_bound(problem: Problem, step: jax.Array) -> jax.Array:
    """The coordinates that cannot follow `step` for ever."""
    lower, upper = problem.penalty.lower, problem.penalty.upper
    return ((step < 0) & jnp.isfinite(lower)) | ((step > 0) & jnp.isfinite(upper))


def _solve(
    working: Subset,
    free: jax.Array,
    weight: jax.Array,
    target: jax.Array,
    scaling_weight: jax.Array,
    rtol: jax.Array | float,
) -> jax.Array:
    """The normal equations of weighted least squares, on the `free` coordinates."""
    return conjugate_gradients(
        lambda step: working.hessian_times(weight, step),
        target,
        jnp.where(free, divide_or_zero(1, working.hessian_diagonal(scaling_weight)), 0),
        rtol=rtol,
        max_steps=jnp.minimum(4 * working.size, 500),
    )


def _towards_labels(problem: Problem, move: jax.Array) -> jax.Array:
    """How far a change in the linear predictor takes each row towards its label."""
    escape = problem.loss.escape()
    # A row with nowhere to escape to, such as a positive count, loses by any move.
    towards = jnp.where(escape == 0, -jnp.abs(move), escape * move)
    return jnp.where(problem.loss.weight > 0, towards, 0)


def _first_balance(problem: Problem, point: Point, free: jax.Array, whole: bool) -> _Balance:
    """From the fit's residuals: of the `whole` set of rows, or without the faint ones."""
    escape, pull = _escape(problem), _normalised(-problem.loss.gradient(point.eta))
    size = escape * pull
    size = jnp.maximum(size, _FLOOR) if whole else jnp.where(size > _FAINT, size, 0)
    pull = jnp.where(escape == 0, pull, escape * size)
    unknown = jnp.full_like(pull[:, 0], jnp.inf)
    return _Balance(pull, free, unknown, jnp.zeros_like(point.coef), jnp.int32(0))


def _rebalance(
    problem: Problem,
    working: Subset,
    unpenalised: jax.Array,
    start: _Balance,
    allowed: jax.Array,
    max_rounds: jax.Array,
) -> _Balance:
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

    def pending(state: _Balance) -> jax.Array:
        return wanted & (state.imbalance > allowed) & (weakest(state.pull) > _VANISHED * eps)

    def one_round(carry: tuple[_Balance, jax.Array]) -> tuple[_Balance, jax.Array]:
        state, net = carry
        free = state.free | may_follow(net)  # a coordinate at its bound joins once it is drawn off
        size = jnp.where(escape == 0, counted, jnp.abs(state.pull))
        weight, moving = size**2, free & pending(state)[:, None]
        rtol = jnp.clip(0.1 * eps**0.5 / imbalance(state.pull, net), eps**0.75, 0.1)[:, None]
        step = _solve(working, moving, weight, net, weight, rtol)
        pull = state.pull - weight * working.times(step)
        pull = jnp.where(escape == 0, pull, escape * jnp.maximum(escape * pull, _SHRINK * size))
        pull = _normalised(pull)
        net = working.correlate(pull)
        found = jnp.where(pending(state), imbalance(pull, net), state.imbalance)
        return _Balance(pull, free, found, state.step + step, state.rounds + 1), net

    def unfinished(carry: tuple[_Balance, jax.Array]) -> jax.Array:
        return jnp.any(pending(carry[0])) & (carry[0].rounds < max_rounds)

    return lax.while_loop(unfinished, one_round, (start, working.correlate(start.pull)))[0]


def _holds_still(
    problem: Problem, working: Subset, unpenalised: jax.Array, balance: _Balance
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


class _Escape(NamedTuple):
    eta: jax.Array  # (G, n)
    n_short: jax.Array  # (G,), as are the next two: short steps in a row
    separated: jax.Array
    pending: jax.Array
    steps: jax.Array


def _of_joint_loss(
    problem: Problem, points: Point, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Most points ask about the same columns as the last."""
    penalty = problem.penalty

    def judge(last: tuple, at: tuple[Point, jax.Array]) -> tuple[tuple, tuple]:
        point, wanted = at
        has_room = jnp.isinf(jnp.where(point.coef < 0, penalty.lower, penalty.upper))
        inside = (point.coef > penalty.lower) & (point.coef < penalty.upper)
        free = _unpenalised_at(problem, point) & has_room & inside & wanted[:, None]
        is_new = jnp.any(free != last[0])
        verdict = run_if(is_new, lambda asked: _newton_from_zero(problem, free & asked), last[1])
        return (free, verdict), verdict

    none = jnp.zeros_like(wanted[0])
    start = jnp.zeros(points.coef.shape[1:], bool), (none, none)
    return lax.scan(judge, start, (points, wanted))[1]


def _newton_from_zero(problem: Problem, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    loss, working = problem.loss, Subset.of(problem.X, free)
    assert isinstance(loss, JointLoss)
    eps, zeros = float(jnp.finfo(loss.weight.dtype).eps), jnp.zeros_like(loss.weight)
    faint, null_deviance = eps**0.75, problem.total(loss.deviance(zeros))
    least_pull, null_hessian = faint * loss.gradient(zeros), loss.hessian(zeros)

    def harm(move: jax.Array) -> jax.Array:
        """The most that it favours a rival over an outcome."""
        return problem.worst(jnp.max(jnp.where(loss.weight > 0, loss.rivals(move), 0), axis=1))

    def step(state: _Escape) -> _Escape:
        gradient = loss.gradient(state.eta) + least_pull
        moving = free & state.pending[:, None]
        move, length = _damped_newton(problem, working, moving, state.eta, gradient, null_hessian)
        eta = state.eta + length[:, None] * move
        # The step shows a separation of some rows, and the whole way one of them all.
        against, towards = jax.vmap(jax.vmap(harm))(jnp.array([[move, eta], [-move, -eta]]))
        is_proof = jnp.any((towards > _FAR) & (against < faint * towards), axis=0)
        is_short = (against[0] + towards[0] < _SHORT) & (length == 1)
        n_short = jnp.where(state.pending, jnp.where(is_short, state.n_short + 1, 0), state.n_short)
        separated = state.separated | (state.pending & is_proof)
        # After a wild step, or next to an overflow, a step is short for want of any curvature.
        is_sane = problem.total(loss.deviance(1.05 * eta)) <= 1.1 * null_deviance
        pending = state.pending & is_sane & ~separated & (n_short < _N_SHORT)
        return _Escape(eta, n_short, separated, pending, state.steps + 1)

    asked = problem.worst(jnp.any(free, axis=1))
    start = _Escape(zeros, jnp.zeros_like(asked, jnp.int32), asked & False, asked, jnp.int32(0))
    most = round(-2 * math.log(eps))  # each step takes a runaway's pull down by a factor of e
    end = lax.while_loop(lambda state: jnp.any(state.pending) & (state.steps < most), step, start)
    return end.separated, asked & ~end.separated & (end.n_short < _N_SHORT)


def _damped_newton(
    problem: Problem,
    working: Subset,
    moving: jax.Array,
    eta: jax.Array,
    gradient: jax.Array,
    floor: Curvature,
) -> tuple[jax.Array, jax.Array]:
    """The full step's move of `eta`, and the share of it that Armijo's rule allows."""
    loss, eps = problem.loss, float(jnp.finfo(eta.dtype).eps)
    hessian = loss.hessian(eta)

    def bend(move: jax.Array) -> jax.Array:
        # Without the floor, a step would overlook a direction whose curvature underflowed.
        return hessian.times(move) + eps * floor.times(move)

    diagonal = working.hessian_diagonal(hessian.diagonal + eps * floor.diagonal)
    direction = conjugate_gradients(
        lambda vector: working.correlate(bend(working.times(vector))),
        -working.correlate(gradient),
        jnp.where(moving, divide_or_zero(1, diagonal), 0),
        rtol=eps**0.4,
        max_steps=jnp.minimum(4 * working.size * problem.n_classes, 500),
        total=problem.total,
    )
    move = working.times(direction)
    decrement = problem.total(jnp.sum(move * bend(move), axis=1))

    def too_long(length: jax.Array) -> jax.Array:
        rise = problem.total(loss.remainder(eta, length[:, None] * move))
        return (rise > 0.9 * length * decrement) & (length > 2.0**-20)

    return move, lax.while_loop(
        lambda length: jnp.any(too_long(length)),
        lambda length: jnp.where(too_long(length), length / 2, length),
        jnp.ones_like(decrement),
    )
