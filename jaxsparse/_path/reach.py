"""How far a default grid goes: until its held-out score has turned, or on, a decade at a time,
while its end may be the best.

Shapes are static, so the grid keeps its number of points. One that ends early repeats its last.
One that goes on is stretched and solved again, and its *reach* holds the factors by which its first
lambda and its last have moved.
"""

import enum
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.tracing import outside_any_transform
from jaxsparse._path.records import End

T = TypeVar("T")

_STRETCH, _MOST_STRETCHES = 10, 12
_NEGLIGIBLE = 1e-3  # of a held-out score
_WINDOW = 0.08  # of the grid: the points in a row that must be clearly worse than the best
# Of the best score. Near the empty model folds agree closely, so a standard error alone is too low
# a bar: a contrast of correlated columns enters only after some noise has.
_REAL_LOSS = 0.2
# With so many times the events that an unpenalised fit needs, the grid's far end is cheap, and is a
# real candidate.
_PLENTY = 4
_PERFECT = 1e-12  # of the empty model's squared error


class GridEnd(enum.IntEnum):
    """Why a cross-validation's grid ends where it does. Saved results hold these numbers."""

    GIVEN = 0
    ENOUGH = 1
    UNRESOLVED = 2  # a smaller lambda would do better, but the certificate cannot tell it from 0


def stretch_while_wanted(attempt: Callable[[Array], tuple[T, Array]], reach: Array) -> T:
    """The last result of `attempt`, which also gives the next reach: the same, once it is done."""
    if outside_any_transform():
        for _ in range(1 + _MOST_STRETCHES):
            result, further = attempt(reach)
            if np.array_equal(further, reach):
                break
            reach = np.asarray(further)
        return result

    def again(state: tuple[T, Array, Array, Array]) -> tuple[T, Array, Array, Array]:
        _, reach, _, count = state
        result, further = attempt(reach)
        return result, further, jnp.any(further != reach), count + 1

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, reach)[0])
    start = blank, reach, jnp.bool_(True), jnp.int32(0)
    return lax.while_loop(lambda state: state[2] & (state[3] <= _MOST_STRETCHES), again, start)[0]


def stretched(lambdas: jax.Array, reach: Array) -> jax.Array:
    """A log-spaced grid, with its ends moved."""
    place = np.linspace(0, 1, len(lambdas), dtype=lambdas.dtype)
    return lambdas * reach[0] ** (1 - place) * reach[1] ** place


def moved(reach: Array, higher: Any, lower: Any) -> jax.Array:
    """With either end a stretch further."""
    return jnp.stack([jnp.where(higher, reach[0] * _STRETCH, reach[0]), lowered(reach[1], lower)])


def lowered(factor: Array, lower: Any) -> jax.Array:
    """That of a last lambda, a stretch further where it is wanted."""
    return jnp.where(lower, factor / _STRETCH, factor)


def leaves_signal(end: End, p: Array) -> jax.Array:
    """Without held-out rows: whether some coefficient would gain more than p of noise do."""
    chance = jnp.log(jnp.maximum(p, 3).astype(end.gain.dtype))
    return (end.gain > chance * end.dispersion) & end.is_resolved


def judge_curve(
    loss: jax.Array, se: jax.Array, end: End, has_units: bool
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Whether a larger lambda than the first may be better; whether a smaller than the last may;
    and whether that one would matter.

    Args:
        loss: (L,) held-out scores, of which lower is better; infinite where a fit failed.
        se: (L,) their standard errors.
        end: Of the fit to all the rows.
        has_units: Whether the score is a squared error in the outcome's units.
    """
    best, tenth = jnp.argmin(loss), max(len(loss) // 10, 1)
    # Separable classes score better for ever, so a score without units has a scale of its own.
    floor = _PERFECT * loss[0] if has_units else jnp.minimum(jnp.abs(loss[0]), 1)
    scale = jnp.maximum(jnp.abs(loss[best]), floor)
    rises = (best == 0) & (loss[tenth] - loss[0] > _NEGLIGIBLE * scale)
    fall = jnp.where(best == len(loss) - 1, loss[-1 - tenth] - loss[-1], 0)
    # A curve is also level between a dominant feature and the rest, where not even noise is fitted.
    is_level = loss[-1] <= loss[best] + se[best]
    underfits = is_level & (end.gain > (scale if has_units else 1))
    exists = jnp.isfinite(loss[-1])
    falls, matters = (
        exists & (underfits | (fall > bar)) for bar in (_NEGLIGIBLE * scale, se[best])
    )
    return rises, falls, matters


def window_of(n_lambdas: int) -> int:
    """A grid can end only after a whole number of these, so rounding seldom moves its end."""
    return max(round(_WINDOW * n_lambdas), 2)


def may_turn(rows: Data) -> jax.Array:
    """Whether the rows are few enough for a curve that has turned to stay so."""
    needed = _PLENTY * rows.outcome.events_per_feature * jnp.asarray(rows.n_features)
    return rows.outcome.n_events() < needed


def find_turn(loss: jax.Array, se: jax.Array, n_known: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where the curve has clearly turned: at the end of a window that lies a standard error above
    the best before it, and climbs to a real loss.

    Args:
        loss: (L,) held-out scores, of which lower is better.
        se: (L,) their standard errors.
        n_known: How many of them are.

    Returns:
        The points that count; and how many to know before the next look, or 0 if none is needed.
    """
    size, window = len(loss), window_of(len(loss))
    points = np.arange(size, dtype=np.int32)

    def judge(end: jax.Array) -> tuple[jax.Array, jax.Array]:
        best = jnp.argmin(jnp.where((points < end) & ~jnp.isnan(loss), loss, jnp.inf))
        rise = loss[end - np.arange(window, 0, -1, dtype=np.int32)] - loss[best]
        share = rise[-1] / jnp.maximum(_REAL_LOSS * jnp.abs(loss[best]), se[best])
        return jnp.all((rise > se[best]) & (rise <= rise[-1])) & (share > 1), share

    ends = np.arange(2 * window, size, window, dtype=np.int32)
    has_turned, share = jax.vmap(judge)(jnp.append(ends, n_known))
    end = jnp.min(jnp.where(has_turned[:-1] & (ends <= n_known), ends, size), initial=size)
    # Each look has a cost, so a curve that has hardly begun to rise is left alone for longer.
    further = (n_known // window + jnp.where(share[-1] > 0.1, 1, 2)) * window
    return end, jnp.where((end < size) | (n_known >= size), 0, further)
