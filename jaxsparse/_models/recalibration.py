"""What an RVM may claim about new rows, where features are many.

Its posterior takes the selected features as given, but among many some fit the noise. So it is
fitted again without each fold, and the outcomes are regressed on those held-out predictions.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._design.columns import shifted_product
from jaxsparse._design.design import Predictor
from jaxsparse._families.family import Family
from jaxsparse._families.gaussian import GAUSSIAN
from jaxsparse._families.loss import loss_of
from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.outcome import Outcome, along_rows
from jaxsparse._inputs.spelling import spelled
from jaxsparse._inputs.tracing import array_module, is_traced, outside_any_transform
from jaxsparse._inputs.units import EffectiveRows, effective_rows, unit_shares
from jaxsparse._models.folds import draw_folds, left_out, require_two_of_each
from jaxsparse._models.windows import folds_in_order, require_a_past, tests_every_kind
from jaxsparse._numerics.control import select
from jaxsparse._numerics.derivatives import harmless_unless, safe_sqrt, with_derivative_of
from jaxsparse._numerics.linalg import divide_or_zero, dot, weighted_sum
from jaxsparse._numerics.lockstep import pooled_over_vmap
from jaxsparse._numerics.status import Status
from jaxsparse._runtime.compiling import stage
from jaxsparse._rvm.options import RVMOptions
from jaxsparse._rvm.pipeline import RVMEstimate, solve_rvm
from jaxsparse._rvm.plan import RVMPlan

N_FOLDS = 5
# With this many rows of the scarcest kind for each feature, the posterior is right as it is.
_EVENTS_PER_FEATURE = 5
# Above 0, so that the model still ranks rows, and selects features, as the RVM does. It is less if
# it would move a row by more than `_LEAST_MOVE`, as for an outlier that a fold never saw.
_LEAST_SLOPE, _LEAST_MOVE = 1e-3, 0.1
_MOST_CLEAR_FEATURES = 48
_NEWTON_STEPS, _HALVINGS = 30, 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Recalibration:
    """New rows get `shift + slope *` the mode's linear predictor, and then any offset."""

    slope: jax.Array
    shift: jax.Array  # (), or (K,) for K classes
    least_std: jax.Array  # of that prediction; 0 where the posterior stands as it is
    noise_std: jax.Array

    @classmethod
    def none(cls, level: jax.Array, noise_std: jax.Array) -> "Recalibration":
        """The plain posterior, of a model with this (..., 1[, K]) level."""
        zero = jnp.zeros_like(noise_std)
        return cls(zero + 1, jnp.zeros_like(level).squeeze(zero.ndim), zero, noise_std)

    def rescale(self, coef: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Those of a `Predictor` of one model, or of a batch of them."""
        batch = self.slope.shape
        coef, level = (
            f * self.slope.reshape(*batch, *[1] * (f.ndim - len(batch))) for f in (coef, level)
        )
        return coef, level + jnp.expand_dims(self.shift, len(batch))


class _Fold(NamedTuple):
    eta: jax.Array  # of every row, without the offset
    status: jax.Array


def solve_and_recalibrate(
    data: Data, options: RVMOptions, plan: RVMPlan, key: jax.Array | None
) -> tuple[RVMEstimate, Recalibration]:
    """The RVM and its recalibration. Without a key there are no refits."""
    rows, options = data.for_solver(plan.shape), options.for_solver(plan.shape[1])
    found = solve_rvm(rows, options, plan)
    chosen = plain = _as_it_is(found, rows, options.family)
    if key is not None:
        grouped = dataclasses.replace(data.nameless().with_rows(len(rows.y)), origin=None)
        needed = has_few_rows(grouped)
        if data.order is not None:  # what the host would have refused
            needed &= tests_every_kind(folds_in_order(grouped, N_FOLDS), grouped).all()

        def from_folds() -> tuple[Recalibration, Any]:
            folds = draw_folds(key, grouped, N_FOLDS, 1)[0]
            afresh = dataclasses.replace(options, earlier=None)
            held_out = _cross_fit(rows, afresh, plan, folds, grouped.order)
            units, tested = grouped, rows
            if data.order is not None:
                weight = array_module().where(folds < 0, 0, rows.weight)
                units, tested = (own.with_outcome(weight=weight) for own in (grouped, rows))
            return _recalibrate(held_out, folds, effective_rows(units), tested, options, found)

        if outside_any_transform():
            chosen = from_folds() if needed else plain
        else:
            # With one choice for a whole batch, vmap runs one branch instead of both.
            refitted = lax.cond(pooled_over_vmap(jnp.any, needed), from_folds, lambda: plain)
            chosen = select(needed, refitted, plain)
    return found._replace(baseline=chosen[1]), chosen[0]


def has_few_rows(data: Data) -> Array:
    """Whether the rows are too few to believe the posterior.

    A heavy weight or a repeated sample makes it no harder for a feature to fit a row by chance.
    """
    worth = unit_shares(data)
    events = (data.outcome.essential_rows().astype(worth.dtype) * worth[None]).sum(axis=1).min()
    return events < _EVENTS_PER_FEATURE * data.n_features.astype(events.dtype)


def require_rows_to_hold_out(data: Data) -> None:
    """Refuse row groups of which one holds all of a class, and times that leave none to test."""
    if is_traced(data.y, data.weight, data.row_groups):
        return
    if data.row_groups is not None:
        remedy = f"for the plain posterior, pass {spelled('recalibrate=False')}"
        require_two_of_each(data, f", so none can be held out to recalibrate; {remedy}")
    if data.order is not None:
        with jax.core.eval_context():
            if has_few_rows(data):
                require_a_past(data, to_recalibrate=True)


@stage(static=["family"])
def _as_it_is(found: RVMEstimate, rows: Data, family: Family) -> tuple[Recalibration, Any]:
    """With any baseline hazard, as `_recalibrate` gives it."""
    line = Recalibration.none(found.predictor.level, found.noise_std)
    if family.has_intercept:
        return line, None
    eta = _predict(found.predictor, found.status, rows).eta
    outcome = harmless_unless(found.status != Status.INVALID_INPUT.value, rows.outcome.counted())
    return line, family.baseline(outcome, (eta + outcome.offset)[None])


def _cross_fit(
    rows: Data, options: RVMOptions, plan: RVMPlan, folds: jax.Array, order: Array | None
) -> _Fold:
    def without(fold: Array) -> _Fold:
        weight, origin = _training(rows.weight, folds, fold, order)
        train = rows.with_outcome(weight=weight, origin=origin)
        refit = solve_rvm(train, options, plan)
        return _predict(refit.predictor, refit.status, rows)

    numbers = np.arange(N_FOLDS, dtype=np.int32)
    if outside_any_transform():  # in the programs that the model itself compiled
        return _stacked([without(fold) for fold in numbers])
    return lax.map(without, numbers)


@stage()
def _training(
    weight: jax.Array, folds: jax.Array, fold: jax.Array, order: Array | None
) -> tuple[jax.Array, jax.Array]:
    return jnp.where(left_out((folds == fold)[None], order)[0], 0, weight), jnp.zeros(
        (), weight.dtype
    )


@stage()
def _stacked(folds: list[_Fold]) -> _Fold:
    return jax.tree.map(lambda *fields: jnp.stack(fields), *folds)


@stage()
def _predict(model: Predictor, status: jax.Array, rows: Data) -> _Fold:
    coef, level, origin = (
        jnp.where(status == Status.INVALID_INPUT.value, 0, field)
        for field in (model.coef[0], model.level[0], model.origin[2])
    )
    eta = _product(rows, origin, jnp.atleast_2d(coef))
    return _Fold((eta + level.reshape(-1, 1)).T.reshape(rows.offset.shape), status)


def _product(rows: Data, origin: jax.Array, coef: jax.Array) -> jax.Array:
    """`coef @ (X - origin).T` on the rows with weight. A batch shares one centred copy of X."""
    shared = pooled_over_vmap(lambda origins: origins[0], origin)
    product = shifted_product(rows, shared, coef) + dot(coef, shared - origin)[:, None]
    return jnp.where(rows.weight[None] > 0, product, 0)


@stage(has_loops=True)
def _recalibrate(
    refits: _Fold,
    folds: jax.Array,
    effective: EffectiveRows,
    data: Data,
    options: RVMOptions,
    found: RVMEstimate,
) -> tuple[Recalibration, Any]:
    """The line, and for Cox's model the baseline hazard that the held-out rows have under it."""
    family, valid = options.family, found.status != Status.INVALID_INPUT.value
    rows, has_level = data.outcome.counted(), options.fit_intercept and family.has_intercept
    eta = refits.eta[folds, np.arange(len(folds), dtype=np.int32)]
    # A fold that holds a whole class leaves nothing to fit, so its rows tell only of the base rate.
    is_fitted = refits.status != Status.INVALID_INPUT.value
    y, eta, offset, weight = harmless_unless(valid, (rows.y, eta, rows.offset, rows.weight))
    for_level, for_slope = harmless_unless(valid, effective)
    unit, weight = jnp.ones_like(y[0]), weight / jnp.sum(weight) * for_level
    if family == GAUSSIAN:
        y, offset = y - offset, jnp.zeros_like(offset)
        unit = lax.stop_gradient(jnp.max(jnp.abs(y)))
        unit = jnp.where(unit > 0, unit, 1)
        y, eta = y / unit, eta / unit
    known = along_rows(is_fitted[folds] & (weight > 0), eta)
    share = jnp.where(known.ravel(), weight, 0) / jnp.sum(weight)
    centre = dot(share, jnp.where(known, eta, 0)) * int(has_level)
    x = jnp.where(known, eta - centre[None], 0)
    outcomes = dataclasses.replace(rows, y=y, offset=offset, weight=weight)
    slope, level, level_std = _fit_line(family, outcomes, x, for_slope, has_level)
    shift = (level - slope * centre) * unit + (1 - slope) * data.outcome.origin

    noise_std, calibrated = found.noise_std, offset + level[None] + slope * x
    least_std = level_std * overdispersion(family, y, calibrated, weight)
    if family == GAUSSIAN:
        count = jnp.sum(weight)
        squares = weighted_sum(weight, (y - calibrated) ** 2) / jnp.maximum(count - 2, 1)
        if options.noise_std is None:  # both count a missed effect as noise
            left = _left_by_clear_features(data, y, weight, found, options.fit_intercept)
            noise = jnp.minimum(squares, left)
        else:
            noise = (options.noise_std / unit) ** 2
        noise_std = unit * safe_sqrt(noise)
        least_std = unit * safe_sqrt(jnp.maximum(squares - noise, 0) + squares / count)
    line = Recalibration(slope, shift, least_std, noise_std)
    baseline = None if family.has_intercept else family.baseline(outcomes, calibrated[None])
    return jax.tree.map(lambda field: jnp.where(valid, field, jnp.nan), line), baseline


def overdispersion(family: Family, y: Array, eta: Array, weight: Array) -> Array:
    """How many times wider a level's standard error is than the family says, for counts."""
    if not family.outcome.is_count:
        return np.ones((), y.dtype)
    observed, expected = family.slope(y, eta) ** 2, family.curvature(y, eta)
    return jnp.sqrt(jnp.maximum(weighted_sum(weight, observed) / weighted_sum(weight, expected), 1))


def _left_by_clear_features(
    data: Data, y: jax.Array, weight: jax.Array, found: RVMEstimate, has_level: bool
) -> jax.Array:
    """The residual variance of least squares on the features that chance cannot have selected.

    The weights sum to the independent rows. Features enter one by one, while each gains 2 log p in
    the likelihood ratio.
    """
    valid, model = found.status != Status.INVALID_INPUT.value, found.predictor
    coef, scale, origin = harmless_unless(valid, (model.coef[0], found.scale, model.origin[2]))
    top = lax.top_k(jnp.abs(coef) * scale, min(len(coef), _MOST_CLEAR_FEATURES))[1]
    picks = jax.nn.one_hot(top, len(coef), dtype=y.dtype) * divide_or_zero(1, scale)[None]
    columns = _product(data, *lax.stop_gradient((origin, picks)))
    rows, count = jnp.vstack([y[None], harmless_unless(valid, columns)]), jnp.sum(weight)
    rows -= int(has_level) * dot(rows, weight / count)[:, None]
    least_gain = 2 * jnp.log(jnp.maximum(data.n_features, 3).astype(y.dtype))

    def add_one(state: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple, None]:
        rows, degrees = state
        squares, products = dot(rows**2, weight), dot(rows, rows[0] * weight)
        is_free = (squares > 1e-4 * count).at[0].set(False)
        gains = jnp.where(is_free, products**2 / jnp.where(is_free, squares, 1), 0)
        best = jnp.argmax(gains)
        enters = (gains[best] > -jnp.expm1(-least_gain / degrees) * squares[0]) & (degrees > 2)
        along = divide_or_zero(dot(rows, rows[best] * weight), jnp.where(enters, squares[best], 0))
        return (
            rows - along[:, None] * rows[best][None],
            jnp.where(enters, degrees - 1, degrees),
        ), None

    (rows, degrees), _ = lax.scan(add_one, (rows, count - int(has_level)), length=len(top))
    return dot(rows[0] ** 2, weight) / jnp.maximum(degrees, 1)


def _fit_line(
    family: Family, outcomes: Outcome, x: jax.Array, n_rows: jax.Array, has_level: bool
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The slope on `x`, which is at most 1; the level; and the level's standard error."""

    def loss(line: jax.Array, rows: tuple[jax.Array, ...]) -> jax.Array:
        y, x, offset, weight, n_rows = rows
        eta = offset + line[0] * x + line[1:].reshape(1, *x.shape[1:])
        # As if one more row were called wrongly: a few right calls do not earn certainty.
        wrong = line[0] * weighted_sum(weight, jnp.abs(x).reshape(len(x), -1).sum(axis=1))
        wrong *= int(family.may_separate) / n_rows
        return family.total_loss(y, eta, weight) + wrong

    def newton(line: jax.Array, rows: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        gradient, hessian = jax.grad(loss)(line, rows), jax.hessian(loss)(line, rows)
        # The levels of K classes share a direction in which the loss is flat.
        own, coupling = hessian[1:, 1:], hessian[1:, 0]
        own += int(family.n_members > 1) * jnp.trace(own) / len(own) ** 2
        inverse = int(has_level) * jnp.linalg.inv(own + 1e-6 * jnp.eye(len(own), dtype=own.dtype))
        follows = dot(inverse, coupling)
        curvature = jnp.maximum(hessian[0, 0] - dot(coupling, follows), 1e-12)
        wanted = line[0] - (gradient[0] - dot(follows, gradient[1:])) / curvature
        move = jnp.clip(wanted, least, 1) - line[0]
        return jnp.append(move, -dot(inverse, gradient[1:]) - follows * move), inverse

    def improve(_: jax.Array, line: jax.Array) -> jax.Array:
        lengths = np.append(0.5 ** np.arange(_HALVINGS), 0).astype(line.dtype)
        trials = line[None] + lengths[:, None] * newton(line, fixed)[0][None]
        losses = lax.map(lambda trial: loss(trial, fixed), trials)
        return trials[jnp.argmin(jnp.where(jnp.isnan(losses), jnp.inf, losses))]

    rows = family.observed(outcomes), x, outcomes.offset, outcomes.weight, n_rows
    fixed = lax.stop_gradient(rows)
    least = _LEAST_MOVE / jnp.maximum(jnp.max(jnp.abs(fixed[1])), _LEAST_MOVE / _LEAST_SLOPE)
    null = lax.stop_gradient(outcomes)
    level = loss_of(null, null.weight[None] / jnp.sum(null.weight), family).null_intercept()
    start = jnp.append(least, int(has_level) * level)
    line = lax.fori_loop(0, _NEWTON_STEPS, improve, start)
    # A last step finds the digits that the loss cannot show, and has the optimum's derivative.
    step = newton(line, rows)[0]
    line = with_derivative_of(line + jnp.where(jnp.max(jnp.abs(step)) < 0.1, step, 0), step)
    variance = jnp.mean(jnp.diag(newton(line, rows)[1]))
    return line[0], line[1:].reshape(x.shape[1:]), safe_sqrt(variance)
