"""Test each feature given all the others, and control the false discoveries.

The test is the distilled conditional randomisation test (Liu, Katsevich, Janson and Ramdas, 2022).
Fit the lasso without feature j, and correlate its residuals with that feature. If the feature adds
nothing, it could be drawn anew from the others, as a knockoff is, without changing the law of that
correlation. The law is normal, so no draws are needed: it stands for infinitely many.

docs/mathematics.md has the formulas.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import ndtr

from jaxsparse._inputs.data import Data
from jaxsparse._numerics.linalg import divide_or_zero, dot, inner
from jaxsparse._path.batch import Batch, fit_batch
from jaxsparse._path.options import PathOptions
from jaxsparse._resampling.methods import Fitted
from jaxsparse._runtime.compiling import stage

# Features that the lasso leaves out only add to a sum, which this many of them estimate.
_MOST_BYSTANDERS = 2048
_MOST_NEIGHBOURS = 48
_BLOCK_FLOATS, _LARGEST_BLOCK = 2**25, 128
# Of a column's variance, a smaller share is rounding.
_SPANNED = 1e-4


class Tested(NamedTuple):
    """Of each feature that the lasso selects."""

    statistic: np.ndarray
    p_value: np.ndarray
    q_value: np.ndarray


def residual_without(
    shared: tuple[Data, PathOptions, Batch, jax.Array], column: jax.Array
) -> dict[str, jax.Array]:
    """The lasso's residuals without the features of one of the user's columns; -1 omits none."""
    data, options, batch, columns = shared
    given = 1 if options.penalty_factor is None else options.penalty_factor
    factor = jnp.where(columns == column, jnp.inf, given).astype(data.y.dtype)
    found = fit_batch(data, dataclasses.replace(options, penalty_factor=factor), batch)
    eta = Fitted(found.predictor, found.status, found.n_steps).linear_predictor(data)
    residual = jnp.where(data.weight > 0, -options.family.slope(data.y, eta), 0)
    n_steps = jnp.sum(found.n_steps, dtype=jnp.int32)
    return {"residual": residual, "status": jnp.max(found.status), "n_steps": n_steps}


def evidence_for(
    candidates: np.ndarray,
    residuals: np.ndarray,
    data: Data,
    columns: np.ndarray,
    factor: np.ndarray,
) -> Tested:
    """Test the features that the lasso selects.

    Args:
        candidates: (k,) those features.
        residuals: (k + 1, n) of the lasso without each, and then of the lasso itself. That is also
            the lasso without any feature that it does not select.
        data: The rows.
        columns: (p,) the user's column of each feature. Those of one column are omitted together.
        factor: (p,) penalty factors.
    """
    counted = data.weight > 0
    root_weight = np.sqrt(data.weight[counted] / data.weight[counted].mean())
    Z = _standardised(data.X[counted], root_weight, factor)
    residuals = residuals[:, counted] * root_weight
    residuals /= np.abs(residuals).max(axis=1, keepdims=True).clip(np.finfo(Z.dtype).tiny)
    residuals /= np.linalg.norm(residuals, axis=1, keepdims=True).clip(1)
    groups = np.arange(len(counted)) if data.row_groups is None else data.row_groups
    groups = np.unique(groups[counted], return_inverse=True)[1].astype(np.int32)

    pull, is_tested = Z @ residuals[-1], Z.any(axis=1)
    bystanders, share = _sample(np.setdiff1d(np.flatnonzero(is_tested), candidates), pull)
    features = np.append(candidates, bystanders)
    correlation, centre, spread, explained = _null_laws(Z, columns, groups, features, residuals)

    # Its deviation if the others varied too. That puts features with and without neighbours on one
    # scale, and keeps the evidence that a feature's neighbours lean its way.
    others = min(np.mean(pull[is_tested] ** 2), 1)
    scale = np.sqrt(spread**2 + others * explained).clip(1e-30)
    centre, spread, k = centre / scale, (spread / scale).clip(1e-30), len(candidates)
    statistic = np.abs(correlation / scale)[:k]
    tails = sum(ndtr((side * centre - statistic[:, None]) / spread) for side in (-1, 1))
    expected_false = tails @ np.where(np.arange(len(features)) < k, 1, share)
    p_value = np.diagonal(tails)
    return Tested(statistic, p_value, np.maximum(_q_values(statistic, expected_false), p_value))


def _q_values(statistic: np.ndarray, expected_false: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's rule, for statistics whose null laws differ (Heyse, 2011)."""
    reached = statistic[None] >= statistic[:, None]
    rate = expected_false / reached.sum(axis=1)
    return np.where(reached, rate[:, None], 1).min(axis=0, initial=1)


def _standardised(X: np.ndarray, root_weight: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """(p, n) columns of unit variance, less what the kept ones explain. An untested one is 0."""
    varies = (np.ptp(X, axis=0) > 0) & (factor < np.inf)
    Z = np.where(varies, X - X[0], 0).T
    Z /= np.where(varies, np.abs(Z).max(axis=1), 1)[:, None]
    Z = (Z - np.average(Z, axis=1, weights=root_weight**2)[:, None]) * root_weight
    Z /= np.where(varies, np.sqrt(np.mean(Z**2, axis=1)), 1)[:, None]
    if len(kept := Z[factor == 0]):
        Z -= Z @ np.linalg.pinv(kept, rtol=_SPANNED) @ kept
        Z[np.mean(Z**2, axis=1) < _SPANNED] = 0
    return np.ascontiguousarray(Z)


def _sample(features: np.ndarray, pull: np.ndarray) -> tuple[np.ndarray, float]:
    """Some of the features, evenly by their pull, and how many each stands for."""
    if len(features) <= _MOST_BYSTANDERS:
        return features, 1.0
    share = len(features) / _MOST_BYSTANDERS
    places = ((np.arange(_MOST_BYSTANDERS) + 0.5) * share).astype(int)
    return features[np.argsort(np.abs(pull[features]))[places]], share


def _null_laws(
    Z: np.ndarray,
    columns: np.ndarray,
    groups: np.ndarray,
    features: np.ndarray,
    residuals: np.ndarray,
) -> np.ndarray:
    """`_null_law` for each feature. The last of `residuals` serves all the rest."""
    (p, n), on_device = Z.shape, jax.device_put((Z, columns, groups))
    most = max(min(n // 4, p - 1, _MOST_NEIGHBOURS), 1)
    size = int(np.clip(_BLOCK_FLOATS // (most * n + 4 * p), 1, min(p, _LARGEST_BLOCK)))
    blocks = []
    for start in range(0, len(features), size):
        places = np.arange(start, start + size).clip(max=len(features) - 1)
        block = features[places].astype(np.int32), residuals[places.clip(max=len(residuals) - 1)]
        blocks.append(_null_law(*on_device, *block, most))
    return np.hstack(blocks)[:, : len(features)].astype(float)


@stage(has_loops=True, static=["most"])
def _null_law(
    Z: jax.Array,
    columns: jax.Array,
    groups: jax.Array,
    features: jax.Array,
    residuals: jax.Array,
    most: int,
) -> jax.Array:
    """Some features' correlations with their residuals; the mean and deviation that each would
    have if drawn anew; and the share of each feature's variance that the others explain."""
    own, n_units = Z[features], (jnp.max(groups) + 1).astype(Z.dtype)
    unexplained = _regress_on_neighbours(
        Z, own, columns[features][:, None] != columns[None], n_units, most
    )
    terms = residuals * unexplained
    correlation = jnp.sum(residuals * own, axis=1)
    # From the terms themselves, so that it holds for skewed columns and for repeated samples.
    variance = jnp.sum(jax.ops.segment_sum(terms.T, groups, len(groups)) ** 2, axis=0)
    explained = jnp.mean((own - unexplained) ** 2, axis=1)
    return jnp.stack([correlation, correlation - terms.sum(axis=1), jnp.sqrt(variance), explained])


class _Regressions(NamedTuple):
    unexplained: jax.Array  # (B, n)
    basis: jax.Array  # (B, most, n): orthonormal, of the neighbours so far
    products: jax.Array  # (B, p): of `unexplained` with each column
    free: jax.Array  # (B, p): each column's squared length outside `basis`; 0 if it is barred
    running: jax.Array  # (B,)
    size: jax.Array


def _regress_on_neighbours(
    Z: jax.Array, targets: jax.Array, allowed: jax.Array, n_units: jax.Array, most: int
) -> jax.Array:
    """What is left of each target after forward selection among its `allowed` columns.

    A neighbour must gain 2 log p in the likelihood ratio, which chance seldom does. Unlike
    `fit_forward`, least squares can update its gains, at one product for all the targets.
    """
    (p, n), count = Z.shape, len(targets)
    least_share = -jnp.expm1(-2 * float(np.log(max(p, 3))) / n_units)

    def add_one(state: _Regressions) -> _Regressions:
        gains = jnp.where(state.free > _SPANNED * n, state.products**2 / state.free, 0)
        left = jnp.sum(state.unexplained**2, axis=1)
        running = state.running & (gains.max(axis=1) > least_share * left) & (left > _SPANNED * n)
        new = jnp.where(running[:, None], Z[jnp.argmax(gains, axis=1)], 0)
        for _ in range(2):  # the second pass removes the first one's rounding
            new -= jax.vmap(lambda basis, v: dot(dot(basis, v), basis))(state.basis, new)
        new = divide_or_zero(new, jnp.linalg.norm(new, axis=1, keepdims=True))
        along, overlap = jnp.sum(new * state.unexplained, axis=1, keepdims=True), inner(new, Z)
        return _Regressions(
            state.unexplained - along * new,
            state.basis.at[:, state.size].set(new),
            state.products - along * overlap,
            state.free - overlap**2,
            running,
            state.size + 1,
        )

    start = _Regressions(
        targets,
        jnp.zeros((count, most, n), Z.dtype),
        inner(targets, Z),
        jnp.where(allowed, jnp.sum(Z**2, axis=1)[None], 0),
        jnp.ones(count, bool),
        jnp.int32(0),
    )
    return lax.while_loop(lambda s: s.running.any() & (s.size < most), add_one, start).unexplained
