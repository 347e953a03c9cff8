"""The RVM's loop: find the mode, score the features, change the model, and certify the end."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse._inputs.tracing import outside_any_transform
from jaxsparse._numerics.control import run_if, select
from jaxsparse._numerics.linalg import dot
from jaxsparse._numerics.lockstep import in_lockstep, pooled_over_vmap, unless_idle
from jaxsparse._numerics.ranking import best_of
from jaxsparse._numerics.status import Status
from jaxsparse._runtime.compiling import stage
from jaxsparse._rvm import noise, sequential
from jaxsparse._rvm.basis import Explicit
from jaxsparse._rvm.evidence import factors_inside, score_outside
from jaxsparse._rvm.plan import RVMPlan
from jaxsparse._rvm.posterior import Posterior, Relevant, RVMProblem, approximate, step_length
from jaxsparse._rvm.sequential import Damping, Shortlist
from jaxsparse._rvm.warm import Warm

_SHORTLIST = 128
# Adding a feature moves the mode, which can make it due for deletion, and so on for ever.
_MAX_DELETIONS = 4
# With a larger Newton decrement than this, the factors are too far off to act on.
_NEAR_MODE = 1.0
# A guess at the mode is wild if its deviance is this many times the empty model's.
_WILD = 10
# Of a standardised column: as good as flat, but it keeps a separating column's coefficient finite.
_FORCED_ALPHA = 1e-4

_RUNNING, _OUTGROWN = -1, -2  # the latter goes on in the next capacity


class Survey(NamedTuple):
    """The last scoring of all p features."""

    shortlist: jax.Array
    max_gain: jax.Array  # from adding a feature that is not barred
    barred: jax.Array  # (p + 1,): features that would gain more than tol, but may not enter
    expires: jax.Array  # the step at which to score them all again
    number: jax.Array


class Search(NamedTuple):
    """The loop's state. Once it has ended, all of it describes `model`."""

    model: Relevant
    precision: jax.Array
    root: jax.Array
    max_gain: jax.Array
    status: jax.Array
    survey: Survey
    damping: Damping
    deletions: jax.Array  # (p + 1,)
    steps: jax.Array


def empty_model(problem: RVMProblem, fit_intercept: bool, kept: jax.Array) -> Relevant:
    """The intercept's slots, and one for each column that the user keeps."""
    loss, count = problem.loss, problem.loss.family.n_members
    one, slots = jnp.ones(count, loss.y.dtype), jnp.arange(count, dtype=jnp.int32)
    model = Relevant(jnp.full_like(slots, -1), one, 0 * one, slots > 0)
    if fit_intercept and not loss.family.has_intercept:  # the slot holds only the columns' means
        model = model._replace(column=slots)
    elif fit_intercept:
        y, offset, weight = (
            field.reshape(count, -1) for field in (loss.y, loss.offset, loss.weight)
        )
        share = weight[0] / jnp.sum(weight[0])
        level = loss.family.link(dot(y, share)) - dot(offset, share)
        # Only the classes' differences matter. Any proper prior on one of them fixes the rest.
        alpha = (slots == 1).astype(one.dtype)
        model = Relevant(slots, alpha, level - jnp.sum(alpha * level), model.forced)
    zeros = jnp.zeros(len(kept), one.dtype)
    forced = Relevant(kept, zeros + _FORCED_ALPHA, zeros, jnp.ones(len(kept), bool))
    return jax.tree.map(jnp.append, model, forced)


def maximise_evidence(
    problem: RVMProblem,
    state: Search,
    tol: jax.Array,
    max_steps: jax.Array,
    plan: RVMPlan,
    warm: Warm | None,
) -> Search:
    """Search in ever more slots. An eager call compiles only the capacities that it comes to."""
    for n_slots in (m for m in plan.capacities if m >= len(state.root)):
        state = _search(problem, tol, max_steps, plan.max_features, state, warm, n_slots)
        if outside_any_transform() and int(state.status) != _OUTGROWN:
            break
    return state


@stage(has_loops=True, static=["n_slots"])
def _search(
    problem: RVMProblem,
    tol: jax.Array,
    max_steps: jax.Array,
    max_features: jax.Array,
    state: Search,
    warm: Warm | None,
    n_slots: int,
) -> Search:
    step = functools.partial(_step, problem, tol, max_steps, max_features)
    state = enlarge(state, n_slots)
    state = state if warm is None else _seated(state, warm)
    return in_lockstep(lambda state: state.status == _RUNNING, step, state)


def _seated(state: Search, warm: Warm) -> Search:
    """A search that has yet to begin takes the warm model, or else waits for room for it."""
    n_slots, is_new = len(state.root), (state.steps == 0) & (state.status == _RUNNING)
    has_room = jnp.all(warm.model.column[n_slots:] < 0)
    model = jax.tree.map(lambda field: field[:n_slots], warm.model)
    seated = state._replace(model=model, precision=warm.precision)
    return select(
        is_new, select(has_room, seated, state._replace(status=jnp.int32(_OUTGROWN))), state
    )


def start_search(problem: RVMProblem, model: Relevant, max_steps: jax.Array) -> Search:
    """From a model. With no steps allowed, the input is taken to be invalid."""
    size, zero, ones = len(problem.columns), jnp.int32(0), jnp.ones_like(model.coef)
    shortlist = jnp.arange(min(size, _SHORTLIST), dtype=jnp.int32)
    survey = Survey(shortlist, ones[0], jnp.zeros(size, bool), zero, zero)
    status = jnp.where(max_steps > 0, _RUNNING, Status.INVALID_INPUT.value).astype(jnp.int32)
    deletions = jnp.zeros(size, jnp.int32)
    root, damping = jnp.diag(ones), Damping(ones, ones)
    return Search(model, problem.precision, root, ones[0], status, survey, damping, deletions, zero)


def enlarge(state: Search, n_slots: int) -> Search:
    """Add empty slots, and resume a search that stopped for want of them."""
    old = len(state.root)

    def pad(field: jax.Array, value: int) -> jax.Array:
        return jnp.pad(field, (0, n_slots - old), constant_values=value)

    return state._replace(
        model=Relevant(*map(pad, state.model, (-1, 1, 0, False))),
        root=jnp.eye(n_slots, dtype=state.root.dtype).at[:old, :old].set(state.root),
        damping=Damping(*map(pad, state.damping, (1, 0))),
        status=jnp.where(state.status == _OUTGROWN, _RUNNING, state.status),
    )


def _step(
    problem: RVMProblem,
    tol: jax.Array,
    max_steps: jax.Array,
    max_features: jax.Array,
    state: Search,
    is_running: jax.Array,
) -> Search:
    model, eps = state.model, jnp.finfo(tol.dtype).eps
    problem = dataclasses.replace(problem, precision=state.precision)
    posterior = approximate(problem, model)
    near_mode = posterior.decrement < _NEAR_MODE
    last_step = state.steps + 1 >= max_steps
    surveyed = (near_mode & (state.steps >= state.survey.expires)) | last_step
    # A survey costs a batch the same for one member as for all, so each waits until all want one.
    waits = surveyed & ~pooled_over_vmap(jnp.all, surveyed | ~is_running)
    survey = run_if(
        surveyed & is_running & ~waits,
        functools.partial(_survey, problem, posterior, state, tol),
        state.survey,
    )
    shortlist = _score_shortlist(problem, posterior, state, survey.shortlist)
    factors = factors_inside(model, posterior)
    inside = jnp.max(jnp.where(model.is_estimated, factors.gain_from_reestimating(model.alpha), 0))
    new_noise = noise.reestimate(problem, posterior)
    inside = jnp.maximum(inside, new_noise.gain)
    outside = jnp.where(surveyed, survey.max_gain, jnp.max(shortlist.gain))
    deletion_due = jnp.any(model.is_estimated & (factors.excess <= 0))

    # Aiming below tol leaves room for rounding, so that a recomputation confirms the certificate.
    resolution = 1e5 * eps**2
    target = 0.8 * jnp.maximum(tol, resolution)
    slot = jnp.arange(len(model.column), dtype=jnp.int32)
    usable = (slot >= problem.loss.family.n_members) & (slot <= max_features)
    full = ~jnp.any(usable & (model.column < 0))
    settled = (inside <= target) & ~deletion_due & ((outside <= target) | full)
    finished = (
        settled
        & surveyed
        & (posterior.decrement <= 1e-4 * tol + 1e3 * eps**2 * _rounding_scale(problem))
    )
    max_gain = jnp.maximum(inside, outside)
    status = jnp.select(
        [
            ~jnp.isfinite(posterior.decrement),
            full & (outside > target) & (len(slot) <= max_features),
            finished & (tol < resolution),
            finished & (max_gain <= tol),
            finished,
            last_step,
        ],
        [
            Status.STALLED.value,
            _OUTGROWN,
            Status.STALLED.value,
            Status.CONVERGED.value,
            Status.MAX_FEATURES.value,
            Status.MAX_STEPS.value,
        ],
        _RUNNING,
    ).astype(jnp.int32)

    length = jnp.where(status == _RUNNING, step_length(problem, model, posterior), 0)
    model = model._replace(
        coef=jnp.where(length > 0, model.coef + length * posterior.step, model.coef)
    )
    revised, damping = sequential.revise(model, posterior, factors, state.damping)
    # As in the paper, an addition waits while a re-estimate would gain more.
    floor = jnp.maximum(target, inside)
    changed = sequential.add(revised, posterior, shortlist, floor, usable)
    if problem.loss.family.outcome.is_count:
        changed = _unless_overshot(problem, changed)
    acts = near_mode & ~settled & (status == _RUNNING)
    deleted = acts & (revised.column != model.column)
    following = Search(
        select(acts, changed, model),
        jnp.where(acts, new_noise.precision, state.precision),
        posterior.root,
        max_gain,
        status,
        survey._replace(expires=jnp.where(settled, 0, survey.expires)),
        select(acts, damping, state.damping),
        state.deletions.at[model.column].add(deleted.astype(jnp.int32)),
        state.steps + 1,
    )
    return unless_idle(is_running & ~waits, following, state)


def _unless_overshot(problem: RVMProblem, model: Relevant) -> Relevant:
    """The model; or with only its intercept's coefficient, if the guess at the mode is wild.

    A count of 0 that is fitted well has no curvature, so a linear guess may send its mean anywhere.
    """
    columns, loss = problem.gather(model.column), problem.loss
    level = empty_model(problem, True, jnp.zeros(0, jnp.int32)).coef
    null = jnp.where(model.column == 0, level, 0)
    guessed, plain = (loss.deviance(dot(own, columns) + loss.offset) for own in (model.coef, null))
    return model._replace(coef=jnp.where(guessed < _WILD * plain, model.coef, null))


def _rounding_scale(problem: RVMProblem) -> jax.Array:
    """The mode cannot be placed better than `eta` is rounded, which costs more for large counts."""
    size = jnp.maximum(problem.loss.y, 1) if problem.loss.family.outcome.is_count else 1
    return problem.precision * jnp.sum(problem.loss.weight * size)


def _survey(
    problem: RVMProblem, posterior: Posterior, state: Search, tol: jax.Array, wanted: jax.Array
) -> Survey:
    """Score all p features, and shortlist the best."""
    # Depending on `wanted` stops XLA from hoisting the product out of `run_if`.
    curvature = jax.tree.map(lambda field: jnp.where(wanted, field, 0), posterior.curvature)
    posterior = posterior._replace(curvature=curvature)
    scores = score_outside(problem.columns, posterior)
    outside = jnp.ones(len(problem.columns), bool).at[state.model.column.clip(0)].set(False)
    gain = jnp.where(outside, scores.factors.gain_from_adding(), 0)
    barred = scores.repeats | (state.deletions >= _MAX_DELETIONS)
    promise = jnp.where(outside & ~barred, scores.factors.excess, -2)
    shortlist = best_of(promise.astype(jnp.float32), len(state.survey.shortlist))
    # Early additions change every score, and later ones few.
    number = state.survey.number + 1
    expires = state.steps + 1 + number // 2
    return Survey(
        shortlist, jnp.max(jnp.where(barred, 0, gain)), barred & (gain > tol), expires, number
    )


def _score_shortlist(
    problem: RVMProblem, posterior: Posterior, state: Search, index: jax.Array
) -> Shortlist:
    columns = problem.columns.take(index)
    scores = score_outside(Explicit(columns), posterior)
    inside = jnp.any(index[:, None] == state.model.column[None], axis=1)
    barred = inside | scores.repeats | (state.deletions[index] >= _MAX_DELETIONS)
    return Shortlist(
        index, columns, scores, jnp.where(barred, 0, scores.factors.gain_from_adding())
    )
