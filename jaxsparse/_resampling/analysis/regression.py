"""Unpenalised regressions on a few columns, many side by side and in float64.

A design has a row for each coefficient, with the classes' linear predictors end to end.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._families.family import Family
from jaxsparse._families.loss import Loss, loss_of
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._numerics.linalg import dot
from jaxsparse._runtime.compiling import stage

# It keeps a separated optimum finite, and a design's padding at 0. Columns have unit variance.
_RIDGE = 1e-9
# Under separation, dropping the ridge moves a coefficient by about a tenth; otherwise hardly.
_UNBOUNDED = 0.005
_MOST_STEPS = 200
_AT_ONCE = 2**17  # numbers in the designs of a batch


class Regression(NamedTuple):
    """A fit at its maximum likelihood."""

    coef: Any
    deviance: Any
    residual: Any  # (classes, n). Cox's are the martingale residuals


class Profile(NamedTuple):
    """A coefficient, and its interval. Under separation it and one end are infinite."""

    coef: Any
    low: Any
    high: Any


def regress(family: Family, outcome: Outcome, base: np.ndarray) -> Regression:
    """On one design."""
    with jax.enable_x64(True):
        return jax.device_get(_regress(family, outcome, base))


def deviances(family: Family, outcome: Outcome, base: np.ndarray, added: np.ndarray) -> np.ndarray:
    """On the base and each of some (m, classes * n) additions."""
    start = regress(family, outcome, base).coef
    return _in_batches(functools.partial(_deviances, family, outcome, base, start), base, added)


def profiles(
    family: Family,
    outcome: Outcome,
    base: np.ndarray,
    added: np.ndarray,
    clusters: np.ndarray,
    quantile: float,
) -> Profile:
    """Likewise, each addition's first coefficient, with its profile-likelihood interval.

    The likelihood is scaled down wherever a sandwich, over any row of `clusters`, is wider.
    """
    shared = regress(family, outcome, base).coef, clusters, np.float64(quantile)
    return _in_batches(functools.partial(_profiles, family, outcome, base, *shared), base, added)


def dispersion(outcome: Outcome, deviance: Any, degrees: Any) -> Any:
    """The deviance that one degree of freedom is worth."""
    if outcome.has_units:
        return deviance / degrees
    return jnp.maximum(deviance / degrees, 1) if outcome.is_count else 1.0


def _in_batches(function: Callable[[np.ndarray], Any], base: np.ndarray, added: np.ndarray) -> Any:
    size = int(np.clip(_AT_ONCE // (base.size + added[0].size), 1, 32))
    numbers = np.minimum(np.arange(-(-len(added) // size) * size), len(added) - 1)
    with jax.enable_x64(True):
        found = jax.device_get([function(added[own]) for own in numbers.reshape(-1, size)])
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(added)], *found)


class _Point(NamedTuple):
    coef: jax.Array
    value: jax.Array  # half the deviance, and the ridge
    gradient: jax.Array
    step: jax.Array


def _newton(loss: Loss, design: jax.Array, start: jax.Array, is_free: jax.Array) -> _Point:
    """The best of the coefficients that are free, with steps that are halved until they gain."""

    def at(coef: jax.Array) -> _Point:
        eta = loss.offset + (fitted := dot(coef, design))
        gradient = dot(design, loss.gradient(eta)) + _RIDGE * coef
        hessian = _information(loss, eta, design * is_free[:, None])
        step = -jnp.linalg.solve(hessian, gradient * is_free)
        reach = loss.family.max_move * (2 + jnp.std(fitted))
        step /= jnp.maximum(jnp.sqrt(jnp.mean(dot(step, design) ** 2)) / reach, 1)
        value = (loss.deviance(eta) + _RIDGE * jnp.sum(coef**2)) / 2
        return _Point(coef, value, gradient, step)

    def unfinished(state: tuple[_Point, jax.Array]) -> jax.Array:
        point, count = state
        gain = -jnp.sum(point.gradient * point.step)
        return (count == 0) | ((gain > 1e-11 * (1 + point.value)) & (count < _MOST_STEPS))

    def advance(state: tuple[_Point, jax.Array]) -> tuple[_Point, jax.Array]:
        point, count = state
        tried, halved = at(point.coef + point.step), point._replace(step=point.step / 2)
        gains = (tried.value <= point.value) & jnp.all(jnp.isfinite(tried.step))
        return jax.tree.map(functools.partial(jnp.where, gains), tried, halved), count + 1

    first = _Point(start, jnp.array(np.inf), 0 * start, 0 * start)
    return lax.while_loop(unfinished, advance, (first, jnp.int32(0)))[0]


def _information(loss: Loss, eta: jax.Array, design: jax.Array) -> jax.Array:
    return loss.hessian(eta).gram(design) + _RIDGE * jnp.eye(len(design))


@stage(has_loops=True, static=["family"])
def _regress(family: Family, outcome: Outcome, base: jax.Array) -> Regression:
    loss = loss_of(outcome, outcome.weight, family)
    coef = _newton(loss, base, jnp.zeros(len(base)), jnp.ones(len(base))).coef
    eta = loss.offset + dot(coef, base)
    return Regression(coef, loss.deviance(eta), -loss.residuals(eta).reshape(-1, len(outcome.y)))


@stage(has_loops=True, static=["family"])
def _deviances(
    family: Family, outcome: Outcome, base: jax.Array, start: jax.Array, added: jax.Array
) -> jax.Array:
    loss, start = loss_of(outcome, outcome.weight, family), jnp.pad(start, (added.shape[1], 0))
    fit = jax.vmap(lambda own: _newton(loss, jnp.vstack([own, base]), start, 1 + 0 * start))
    return 2 * fit(added).value


@stage(has_loops=True, static=["family"])
@functools.partial(jax.vmap, in_axes=(*[None] * 6, 0))
def _profiles(
    family: Family,
    outcome: Outcome,
    base: jax.Array,
    start: jax.Array,
    clusters: jax.Array,
    quantile: jax.Array,
    added: jax.Array,
) -> Profile:
    loss, design = loss_of(outcome, outcome.weight, family), jnp.vstack([added, base])
    start, is_first = jnp.pad(start, (len(added), 0)), jnp.eye(len(design))[0]
    best = _newton(loss, design, start, jnp.ones(len(design)))
    eta, coef = loss.offset + dot(best.coef, design), best.coef[0]
    direction = jnp.linalg.solve(_information(loss, eta, design), is_first)
    unheld = jnp.sum(direction * (_RIDGE * best.coef - best.gradient))
    is_separated = family.may_separate & (unheld / coef > _UNBOUNDED) & (jnp.abs(coef) > 1)

    n_rows, n_clusters = jnp.sum(jnp.sign(outcome.weight)), clusters.max(axis=1).min() + 1
    n_coefficients = jnp.sum(jnp.sign(jnp.abs(design).max(axis=1))) / max(family.n_members - 1, 1)
    degrees = jnp.maximum(n_rows - n_coefficients, 1)
    sandwich = _sandwich(family, outcome, eta, dot(direction, design), clusters) * n_rows / degrees
    # Separated rows have no residuals to show how far those of a cluster are alike.
    scale = jnp.where(is_separated, n_rows / n_clusters.astype(float), sandwich / direction[0])
    scale = jnp.maximum(scale, dispersion(outcome, loss.deviance(eta), degrees))

    def root_deviance(own: jax.Array) -> tuple[jax.Array, jax.Array]:
        point = _newton(loss, design, start + own * is_first, 1 - is_first)
        root = jnp.sqrt(jnp.maximum(2 * (point.value - best.value), 0))
        return root, jnp.abs(point.gradient[0]) / root

    def end(side: jax.Array) -> jax.Array:
        is_open, bar = is_separated & (side * coef > 0), quantile * jnp.sqrt(scale)
        guess = jnp.minimum(bar * jnp.sqrt(direction[0]), jnp.maximum(jnp.abs(coef), 1))
        away = _solve(lambda own: root_deviance(coef + side * own), bar, guess, is_open)
        return jnp.where(is_open, side * jnp.inf, coef + side * away)

    low, high = lax.map(end, jnp.array([-1.0, 1.0]))
    return Profile(jnp.where(is_separated, coef * jnp.inf, coef), low, high)


def _sandwich(
    family: Family, outcome: Outcome, eta: jax.Array, move: jax.Array, clusters: jax.Array
) -> jax.Array:
    """The variance of the score along `move`. A cluster that it leans on counts for more (HC3)."""
    weight, n = outcome.weight, len(outcome.y)
    pull = jax.grad(lambda own: dot(move, loss_of(outcome, own, family).gradient(eta)))(weight)
    leverage = jnp.sum(
        (loss_of(outcome, weight, family).curvature(eta) * move**2).reshape(-1, n), 0
    )

    def of_clustering(numbers: jax.Array) -> jax.Array:
        total, share = (jax.ops.segment_sum(own, numbers, n) for own in (weight * pull, leverage))
        return jnp.sum((total / (1 - jnp.minimum(share / share.sum(), 0.75))) ** 2)

    return jnp.max(jax.vmap(of_clustering)(clusters))


def _solve(
    rising: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    target: jax.Array,
    guess: jax.Array,
    is_skipped: jax.Array,
) -> jax.Array:
    """Where a function that rises from 0 meets a target: Newton's method, within a bracket."""

    def advance(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        at, below, above, _, count = state
        value, slope = rising(at)
        below, above = jnp.where(value < target, at, below), jnp.where(value < target, above, at)
        newton = at + (target - value) / slope
        is_safe = (newton >= below) & (newton <= jnp.minimum(above, 4 * at))
        moved = jnp.where(is_safe, newton, jnp.minimum((below + above) / 2, 4 * at))
        return moved, below, above, (jnp.abs(value - target) < 1e-3 * target) & is_safe, count + 1

    start: tuple = guess, 0 * guess, np.inf + guess, is_skipped, jnp.int32(0)
    return lax.while_loop(lambda state: ~state[3] & (state[4] < 60), advance, start)[0]
