"""Forward selection's search: at each step, the feature whose refit lowers the deviance most.

Refitting all p candidates would be slow. But one Newton step for each, taken for all at once,
bounds what the candidate can gain. So candidates are refitted in the order of their bounds, only
until none can beat the best. For least squares the bound is the gain itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._inputs.outcome import along_rows
from jaxsparse._methods.stopping import Rule
from jaxsparse._numerics.control import select
from jaxsparse._numerics.linalg import dot, inner, inverse_cholesky
from jaxsparse._numerics.status import Status
from jaxsparse._path.certificate import ROUNDING_ALLOWANCE
from jaxsparse._path.problem import Point, Problem
from jaxsparse._path.verdict import judge, solve_generally

_REFITS_AT_ONCE = 16


class Selection(NamedTuple):
    """The model so far, in slots of which the first is the intercept's."""

    slots: jax.Array  # (K + 1,) coordinates, in the order in which they entered; -1 if empty
    p_values: jax.Array  # (K + 1,)
    coef: jax.Array  # (classes, P)
    status: jax.Array  # (1,)
    running: jax.Array
    n_steps: jax.Array  # of all the refits


class _Best(NamedTuple):
    """The best refit so far, and the bounds of the candidates that are yet to be tried."""

    gain: jax.Array
    candidate: jax.Array
    coef: jax.Array  # (classes, K + 2): of the slots, and then of the candidate
    status: jax.Array
    untried: jax.Array  # (P,), with -1 for the others
    cut_short: jax.Array  # some refit ran out of steps, and might have been the best
    n_steps: jax.Array


def select_forward(
    problem: Problem, start: Point, kept: jax.Array, capacity: int, rule: Rule, max_steps: jax.Array
) -> Selection:
    """Grow the model from the `kept` coordinates, which `start` has fitted. The group is of one."""
    null_deviance = jnp.sum(problem.loss.deviance(start.eta))

    def step(state: Selection) -> Selection:
        eta = problem.predictor(state.coef)
        deviance = jnp.sum(problem.loss.deviance(eta))
        size = jnp.sum(state.slots > 0, dtype=jnp.int32)
        # Below this, no feature's gradient is larger than the certificate's allowance for rounding.
        exact = (2 * ROUNDING_ALLOWANCE * jnp.finfo(eta.dtype).eps) ** 2 * null_deviance
        searching = state.running & (deviance > exact)

        def is_enough(gain: jax.Array) -> jax.Array:
            return searching & rule.admits(gain, deviance, size)

        bound, score = _bound_gains(problem, state.slots, eta)
        columns = problem.X.dense() * jnp.sqrt(rule.counts)[None]
        left = _unexplained(columns, _in_slots(columns, state.slots), lambda own: own)
        gradient, curvature = problem.loss.gradient(eta), problem.loss.curvature(eta)
        bound = jnp.where(rule.confirms(left, gradient, curvature, size), bound, -1)
        best = _best_candidate(problem, state, bound, score, deviance, is_enough, max_steps)
        slots = state.slots.at[size + 1].set(best.candidate, mode="drop")
        places = jnp.append(state.slots, best.candidate)
        coef = state.coef.at[:, places].set(best.coef, mode="drop", wrap_negative_indices=False)
        p_value = rule.p_value(best.gain, deviance, size)
        # A doubt about one step stays, as do separated rows, however flat their loss has become.
        so_far = jnp.maximum(state.status, jnp.where(best.cut_short, Status.MAX_STEPS.value, 0))
        status = jnp.where(so_far == Status.CONVERGED.value, best.status, so_far)
        p_values = state.p_values.at[size + 1].set(p_value, mode="drop")
        enters, full = is_enough(best.gain), size == capacity
        limited = jnp.where(enters, Status.MAX_FEATURES.value, so_far)
        return select(
            enters & ~full,
            Selection(slots, p_values, coef, status, enters, best.n_steps),
            state._replace(status=limited, running=jnp.bool_(False), n_steps=best.n_steps),
        )

    slots = jnp.pad(jnp.append(jnp.int32(0), kept), (0, capacity - len(kept)), constant_values=-1)
    stalled = jnp.full(len(start.coef), Status.STALLED.value, jnp.int32)
    _, status = judge(on_slots(problem, slots), start, stalled, may_separate=len(kept) > 0)
    p_values = jnp.full(capacity + 1, jnp.nan, start.coef.dtype)
    first = Selection(slots, p_values, start.coef, status[:1], null_deviance > 0, jnp.int32(0))
    return lax.while_loop(lambda state: state.running, step, first)


def on_slots(problem: Problem, slots: jax.Array) -> Problem:
    """The unpenalised problem on a model's coordinates."""
    inside = jnp.zeros_like(problem.X.mean, bool).at[:, slots.clip(0)].set(True)
    return _without_penalty(problem, inside)


def _without_penalty(problem: Problem, inside: jax.Array) -> Problem:
    """Not even a penalty factor is left, so that any classes' coefficients settle about 0."""
    penalty = problem.penalty.times(jnp.zeros_like(problem.penalty.l1))
    return problem._replace(penalty=penalty).unpenalised_on(inside)


def _best_candidate(
    problem: Problem,
    state: Selection,
    bound: jax.Array,
    score: jax.Array,
    deviance: jax.Array,
    is_enough: Callable[[jax.Array], jax.Array],
    max_steps: jax.Array,
) -> _Best:
    # A fit that comes this near to perfect cannot be told from a better one.
    ceiling = 0.999 * deviance
    priority = jnp.where(bound < ceiling, bound, ceiling * (1 + score / (score + deviance)))
    width = min(_REFITS_AT_ONCE, len(bound))

    def unfinished(best: _Best) -> jax.Array:
        hope = jnp.max(best.untried)
        return (jnp.minimum(hope, ceiling) > best.gain) & is_enough(jnp.minimum(hope, deviance))

    def refit_next(best: _Best) -> _Best:
        hopes, candidates = lax.top_k(best.untried, width)
        wanted = unfinished(best) & (hopes > best.gain)
        coef, left, status, n_steps = _refit(problem, state, candidates, wanted, max_steps)
        gains = jnp.where(wanted, deviance - left, 0)
        i, untried = jnp.argmax(gains), best.untried.at[candidates].set(-1)
        cut_short = best.cut_short | jnp.any(wanted & (status == Status.MAX_STEPS.value))
        best = best._replace(untried=untried, cut_short=cut_short, n_steps=best.n_steps + n_steps)
        found = best._replace(
            gain=gains[i], candidate=candidates[i], coef=coef[i], status=status[i, None]
        )
        return select(found.gain > best.gain, found, best)

    no_coef = jnp.zeros((len(state.coef), len(state.slots) + 1), deviance.dtype)
    nothing = _Best(
        jnp.zeros_like(deviance),
        jnp.int32(-1),
        no_coef,
        state.status,
        priority,
        jnp.bool_(False),
        state.n_steps,
    )
    return lax.while_loop(unfinished, refit_next, nothing)


def _bound_gains(problem: Problem, slots: jax.Array, eta: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The most deviance that each coordinate could remove, -1 if none; and its score statistic."""
    loss, eta, eps = problem.loss.map(jnp.ravel), eta.ravel(), jnp.finfo(eta.dtype).eps
    hessian, usable = loss.hessian(eta), problem.X.inverse_scale[0] > 0
    # A coordinate has a direction for each class but the last, in which its rows follow each other.
    count, columns = problem.n_classes, jnp.where(usable[:, None], problem.X.dense(), 0)
    n_added = max(count - 1, 1)
    own = jnp.eye(n_added, count, dtype=eta.dtype)
    columns = (own[None, :, :, None] * columns[:, None, None]).reshape(len(usable), n_added, -1)
    model = _in_slots(columns, slots).reshape(-1, len(eta))
    left = _unexplained(columns.reshape(-1, len(eta)), model, hessian.times).reshape(columns.shape)

    information = jnp.sum(hessian.times(left)[:, :, None] * left[:, None], axis=-1)
    trace = jnp.trace(information, axis1=1, axis2=2)
    spanned = trace <= 16 * eps * jnp.sum(hessian.along(columns), axis=1)
    ridge = jnp.where(spanned, 1, eps * trace)[:, None, None] * own[None, :, :n_added]
    slope = jnp.sum(left * loss.gradient(eta)[None, None], axis=-1, keepdims=True)
    step = -jnp.linalg.solve(information + ridge, slope)

    bound = loss.most_gain(eta, jnp.sum(step * left, axis=1))
    bound = 1.001 * bound + 16 * eps * loss.deviance(eta)
    usable = usable.at[slots.clip(0)].set(False) & ~spanned
    bound = jnp.where(usable, jnp.where(bound >= 0, bound, jnp.inf), -1)
    return bound, jnp.nan_to_num(-jnp.sum(step * slope, axis=(1, 2)))


def _in_slots(columns: jax.Array, slots: jax.Array) -> jax.Array:
    return jnp.where(along_rows(slots >= 0, columns), columns[slots], 0)


def _unexplained(
    columns: jax.Array, model: jax.Array, metric: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """The columns' residuals from generalised least squares on those of the model."""
    gram, eps = inner(metric(model), model), jnp.finfo(model.dtype).eps
    ridge = jnp.where(jnp.diag(gram) > 0, 8 * eps * jnp.diag(gram), 1)
    basis = dot(inverse_cholesky(gram + jnp.diag(ridge)), model)
    for _ in range(2):  # the second pass removes the first one's rounding
        columns -= dot(inner(columns, metric(basis)), basis)
    return columns


def _refit(
    problem: Problem,
    state: Selection,
    candidates: jax.Array,
    wanted: jax.Array,
    max_steps: jax.Array,
) -> tuple[jax.Array, ...]:
    """Each candidate's coefficients, deviance and status, and their steps. They are one group."""
    width, n_slots = len(candidates), len(state.slots)
    index = jnp.append(state.slots.clip(0), candidates)
    few = problem.restrict(index).repeated(width)
    occupied = jnp.tile(state.slots >= 0, (width, 1))
    inside = problem.by_member(jnp.hstack([occupied, jnp.diag(wanted)]))
    count = problem.n_classes
    few = _without_penalty(few, inside)
    start = jnp.where(inside, jnp.tile(state.coef[:, index], (width, 1)), 0)
    steps = jnp.where(jnp.any(wanted), max_steps, 0)
    lam = jnp.zeros((), start.dtype)
    # With no penalty the solver goes on down to rounding, but `tol` is all that was asked for.
    point, _, status, n_steps = solve_generally(
        few, few.point(lam, start), steps, may_separate=True, to_tol=True
    )
    # Of the candidates' columns, each fit has only its own.
    coef = jnp.hstack([point.coef[:, :n_slots], point.coef[:, n_slots:].sum(1, keepdims=True)])
    deviance = few.total(few.loss.deviance(point.eta))
    return coef.reshape(width, count, -1), deviance[::count], status[::count], n_steps
