"""From the user's `family`, a name or an object, to one that suits their `y`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families import FAMILIES
from jaxsparse._families.family import Family
from jaxsparse._families.gaussian import GAUSSIAN
from jaxsparse._families.multigaussian import MultiGaussian
from jaxsparse._inputs.cells import as_pandas
from jaxsparse._inputs.checks import as_numbers, listing, require
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.parts import as_part, is_own
from jaxsparse._inputs.tracing import is_traced


def as_family(family: Any, y: Any = None) -> Family:
    """Checked, but not yet `suited_to` the outcome."""
    if not isinstance(family, str):
        family = as_part("family", family, Family, ("loss", "mean", "link"))
        if is_own(family):
            _require_sound(family)
        return family
    if family not in FAMILIES:
        raise ValueError(
            f"unknown family {family!r}; the valid ones are {listing([*FAMILIES])}, and in Python "
            "objects such as jaxsparse.Gamma() and jaxsparse.Huber(delta)"
        )
    is_matrix = FAMILIES[family] == GAUSSIAN and np.ndim(as_pandas(y)) > 1
    return MultiGaussian() if is_matrix else FAMILIES[family]


def as_argument(family: Family) -> Any:
    """What `as_family` makes it from."""
    return family.name if family.name in FAMILIES else family


@functools.lru_cache(64)
def _require_sound(family: Family) -> None:
    """Try it on a few outcomes. With any of these faults, a certificate would prove nothing."""
    owner, (low, high) = type(family).__name__, family.limits
    if family.name in FAMILIES:
        raise ValueError(f"{owner} cannot have the name {family.name!r}, which is taken")
    steps = np.array([0.13, 0.37, 0.81], np.float32)
    if np.isfinite([low, high]).all():
        y = low + (high - low) * steps
    else:
        y = low + 9 * steps if np.isfinite(low) else min(high, 9) - 9 * steps
    with jax.core.eval_context():
        back, loss, slope, derivative, shifted = jax.device_get(_probe(family, np.float32(y)))
    if loss.shape != (len(_MOVES), len(y)):
        raise ValueError(f"{owner}.loss must work element by element, and not sum over the rows")
    if not np.isfinite(back).all() or not np.allclose(back, y, rtol=1e-3):
        raise ValueError(
            f"{owner}.link must be the inverse of its mean, between its limits {family.limits}"
        )
    if not (np.isfinite(loss).all() and np.isfinite(slope).all()):
        raise ValueError(f"{owner}.loss, and its derivative, must be finite wherever eta is")
    rounding = 1e-3 * np.abs(slope).max(axis=0)
    if np.any(np.abs(slope - derivative) > rounding):
        raise ValueError(f"{owner}.slope must be the derivative of its loss")
    if np.any(np.diff(slope, axis=0) < -rounding):
        raise ValueError(f"{owner}.loss must be convex in eta, or a fit could not be certified")
    if np.any(slope * np.sign(_MOVES)[:, None] < -rounding):
        raise ValueError(f"{owner}.loss must be least where eta is link(y)")
    if family.depends_on_residual and not np.allclose(shifted, loss, rtol=1e-3, atol=1e-4):
        raise ValueError(f"{owner} says depends_on_residual, but its loss needs more than y - eta")


_MOVES = np.array([-3, -2, -1, -0.3, -0.03, 0.03, 0.3, 1, 2, 3], np.float32)


@functools.partial(jax.jit, static_argnums=0)
def _probe(family: Family, y: jax.Array) -> tuple[jax.Array, ...]:
    best = family.link(y)
    y, eta = jnp.broadcast_arrays(y[None], best[None] + _MOVES[:, None])
    slopes = family.slope(y, eta), Family.slope(family, y, eta)
    return family.mean(best), family.loss(y, eta), *slopes, family.loss(y + 1, eta + 1)


def accepted(data: Data, family: Family, given: Any, is_for_fitting: bool = True) -> Data:
    """Refuse a `y` that a family object does not take. If it is traced, it becomes invalid."""
    if family.name in FAMILIES:  # whose outcomes check themselves
        return data
    y, counted = data.y, data.weight > 0
    if family.depends_on_residual:  # `data.y` has lost its level and its offset
        gaps = data.outcome.gaps(given, len(y))
        y = as_numbers("y", data.outcome.with_placeholders(given, gaps) if gaps.any() else given)
    if is_traced(y, counted):
        return data.with_outcome(y=jnp.where(family.accepts(y) | ~counted, data.y, jnp.nan))
    with jax.core.eval_context():
        is_accepted = np.asarray(family.accepts(y))
    require(
        "y", y, lambda _: is_accepted | ~counted, f"a value that the {family.name} family takes"
    )
    for limit in family.limits:
        if is_for_fitting and not family.depends_on_residual and np.all(y[counted] == limit):
            raise ValueError(f"y is {limit} on every row with weight, so no finite model fits it")
    return data


def require_one_outcome(family: Family, purpose: str) -> None:
    """Refuse a matrix of outcomes."""
    if family.shares_support:
        raise ValueError(
            f"{purpose} takes one outcome, a y of shape (n,), but this is (n, {family.n_members}); "
            "pass one column as a vector, such as y[:, 0]"
        )
