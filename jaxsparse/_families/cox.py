"""Cox's (1972) proportional hazards, with ties as in Efron (1977) or Breslow (1974).

Each event adds the log of the total risk at its time, less its own linear predictor. For Efron,
the k-th of d tied events counts their risk only `1 - k / d` times, and all take their mean weight.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._families.curvature import Curvature, JointCurvature
from jaxsparse._families.family import Family
from jaxsparse._families.loss import JointLoss
from jaxsparse._families.risk_sets import RiskSets
from jaxsparse._inputs.checks import Array, as_choice, cast
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.survival import Spells, Survival, as_survival, encode_survival
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._numerics.linalg import divide_or_zero, weighted_sum
from jaxsparse._numerics.sums import range_sums
from jaxsparse._runtime.compiling import stage

TIES = ("efron", "breslow")
_N_PROBES = 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TimesToEvent(Outcome):
    """`y` is 1 for an event, and 0 where the row is censored."""

    spells: Spells

    metrics = ("deviance", "concordance")
    test_scores = ("concordance", "deviance")
    per_row = (*Outcome.per_row, "spells")
    events_per_feature = 2  # or the log risks outgrow float32
    separation = "puts every event at one end of its risk set, which is a monotone likelihood"

    @classmethod
    def as_given(cls, y: Any, n: int, allows_gaps: bool) -> Survival:
        return as_survival(y, n, allows_gaps)

    @staticmethod
    def gaps(y: Any, n: int) -> np.ndarray:
        return Outcome.gaps(y.event, n)

    @staticmethod
    def with_placeholders(y: Any, no_outcome: np.ndarray) -> Any:
        return y  # only rows with weight are read

    @classmethod
    def encode(
        cls, y: Any, weight: Array, offset: Any, positive_class: Any, fit_intercept: bool
    ) -> Self:
        event, spells = encode_survival(y, weight > 0, weight.dtype)
        return cls.of(event, weight, offset, spells=spells)

    def padded(self, n: int) -> Self:
        return dataclasses.replace(super().padded(n), spells=self.spells.with_rows(n))

    def nameless(self) -> Self:
        spells = dataclasses.replace(self.spells, names=None)
        return dataclasses.replace(super().nameless(), spells=spells)

    def essential_words(self) -> list[str]:
        return [" with an event"]

    def split_strata(self) -> list[np.ndarray]:
        """A few censored rows would be too few to divide."""
        censored, events = ((self.weight > 0) & rows for rows in (self.y == 0, self.y > 0))
        return [censored, events] if censored.sum() >= 10 else [censored | events]

    @property
    def strata(self) -> Array | None:
        return self.spells.stratum

    def codes(self) -> np.ndarray:
        return np.unique(np.stack(self._fields), axis=1, return_inverse=True)[1].ravel()

    def as_argument(self) -> Survival:
        return Survival(self.spells.time, self.y, self.spells.entry, self.strata)

    def sample_size(self) -> Array:
        return (self.weight * self.y).sum()

    def identity(self) -> list[Array]:
        return [*super().identity(), *self._fields[1:]]

    @property
    def _fields(self) -> list[Array]:
        return [self.y, *jax.tree.leaves(dataclasses.replace(self.spells, entry=None))]

    def _in_one_number(self) -> Array:
        xp: Any = jnp if is_traced(self) else np
        return self.y + xp.sin(cast(self.spells.stop % 1009, self.y.dtype))

    def is_separated_by(self, x: np.ndarray) -> bool:
        own = self.take(self.weight > 0)
        stop, start = own.spells.stop, -1 if own.spells.start is None else own.spells.start
        gaps = (x[(start < stop[i]) & (stop >= stop[i])] - x[i] for i in np.flatnonzero(own.y))
        low, high = np.transpose([(gap.min(), gap.max()) for gap in gaps])
        return bool(low.any()) != bool(high.any())


class _Events(NamedTuple):
    """The events among the rows with weight. Their arrays have the shape of the weights."""

    sets: RiskSets
    weight: jax.Array  # the mean over an event's ties; 0 for any other row
    gone: jax.Array | None  # Efron's k / d
    least: jax.Array  # the total risk at an event, were each tied row's risk 1 and all others' 0

    @classmethod
    def of(cls, sets: RiskSets, weight: jax.Array, ties: str) -> "_Events":
        """From the events' own weights."""
        is_event = (weight > 0).astype(weight.dtype)
        count, total = sets.tied(jnp.stack([is_event, weight]))
        mean = is_event * divide_or_zero(total, count)
        if ties == "breslow":
            return cls(sets, mean, None, total)
        gone = is_event * divide_or_zero(sets.tied_before(is_event), count)
        return cls(sets, mean, gone, total * (1 - gone))

    def total(self, risk: jax.Array) -> jax.Array:
        """The risk that each event competes with."""
        total = self.sets.at_risk(risk)
        if self.gone is None:
            return total
        return total - jnp.broadcast_to(self.gone, risk.shape) * self._tied(risk)

    def exposure(self, hazard: jax.Array) -> jax.Array:
        """The hazard that each row has met: `total`, transposed."""
        met = self.sets.over_spell(hazard)
        if self.gone is None:
            return met
        return met - self._tied(jnp.broadcast_to(self.gone, hazard.shape) * hazard)

    def _tied(self, values: jax.Array) -> jax.Array:
        has_ties = jnp.any(lax.stop_gradient(self.gone) > 0)  # type: ignore[operator]
        return lax.cond(has_ties, self.sets.tied, lambda values: 0 * values, values)


class _Risks(NamedTuple):
    """At one linear predictor."""

    middle: jax.Array  # of its range in each stratum, taken from it so that neither end overflows
    risk: jax.Array  # with the rows' weights
    total: jax.Array  # at each event; 1 for any other row
    hazard: jax.Array  # the baseline's jump there


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _CoxCurvature(JointCurvature):
    events: _Events
    risks: _Risks

    joins_rows = True

    def times(self, move: jax.Array) -> jax.Array:
        risk, total, hazard = (jnp.broadcast_to(field, move.shape) for field in self.risks[1:])
        mean = self.events.total(risk * move) / total
        return super().times(move) - risk * self.events.exposure(hazard * mean)

    def typical(self) -> Curvature:
        return jax.tree.map(lambda field: field[0] if field.ndim == 2 else field, self)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CoxLoss(JointLoss):
    """Minus the log partial likelihood. `y` is 1 for an event."""

    events: _Events

    @classmethod
    def of(cls, rows: Any, weight: jax.Array, family: Any) -> "CoxLoss":
        event = lax.stop_gradient(rows.y)
        own = weight * jnp.broadcast_to(event, weight.shape)
        events = _Events.of(RiskSets.of(rows.spells, event), own, family.ties)
        return cls(event, rows.offset, weight, family, events)

    def with_weight(self, weight: jax.Array) -> "CoxLoss":
        """Of the same rows, for a single fit."""
        events = _Events.of(self.events.sets, weight * self.y, self.family.ties)  # type: ignore[attr-defined]
        return dataclasses.replace(self, weight=weight, events=events)

    def value(self, eta: jax.Array) -> jax.Array:
        saturated = jnp.log(jnp.where(self.events.weight > 0, self.events.least, 1))
        return self.deviance(eta) / 2 + weighted_sum(self.events.weight, saturated)

    def deviance(self, eta: jax.Array) -> jax.Array:
        risks = self.risks(eta)
        mean, least = (
            jnp.broadcast_to(f, eta.shape) for f in (self.events.weight, self.events.least)
        )
        excess = jnp.log(risks.total) - jnp.log(jnp.where(mean > 0, least, 1))
        own = weighted_sum(self._observed(eta), eta - risks.middle)
        return 2 * (weighted_sum(mean, excess) - own)

    def gradient(self, eta: jax.Array) -> jax.Array:
        return self.curvature(eta) - self._observed(eta)

    def curvature(self, eta: jax.Array) -> jax.Array:
        """Each row's expected events."""
        return self.hessian(eta).diagonal

    def hessian(self, eta: jax.Array) -> Curvature:
        risks = self.risks(eta)
        return _CoxCurvature(risks.risk * self.events.exposure(risks.hazard), self.events, risks)

    def third_derivative(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        return jax.vmap(jax.grad(lambda at, own: self.hessian(at).along(own)), (None, 0))(eta, move)

    def remainder(self, eta: jax.Array, move: jax.Array) -> jax.Array:
        _, risk, total, hazard = self.risks(eta)
        move = jnp.where(risk > 0, move, 0)
        sums = self.events.total(jnp.stack([risk * move, risk * move**2, risk * jnp.exp(move)]))
        mean, square, growth = sums / total[None]
        is_small = jnp.max(jnp.abs(move), axis=-1, keepdims=True) < 0.03
        each = jnp.where(is_small, (square - mean**2) / 2, jnp.log(growth) - mean)
        return weighted_sum(hazard * total, jnp.where(jnp.isfinite(each), each, jnp.inf))

    def residuals(self, eta: jax.Array) -> jax.Array:
        """Minus the martingale residuals."""
        return divide_or_zero(self.gradient(eta), jnp.broadcast_to(self.weight, eta.shape))

    def rivals(self, eta: jax.Array) -> jax.Array:
        """A row is the rival of each event at which it is at risk."""
        events = jnp.where(self._observed(eta) > 0, eta, jnp.inf)
        return eta - self.events.sets.least_over_spell(events)

    def null_intercept(self) -> jax.Array:
        return jnp.zeros_like(self.weight[:, 0])

    def probes(self, eta: jax.Array) -> jax.Array:
        """The Hessian sends a column that is constant within every risk set to 0."""
        noise = np.random.RandomState(0).normal(size=(eta.shape[-1], _N_PROBES)).T.astype(eta.dtype)
        return self.hessian(eta).times(jnp.broadcast_to(noise[:, None], (_N_PROBES, *eta.shape)))

    def _observed(self, eta: jax.Array) -> jax.Array:
        return jnp.broadcast_to(self.weight, eta.shape) * jnp.broadcast_to(self.y, eta.shape)

    def risks(self, eta: jax.Array) -> _Risks:
        """What the value and its derivatives are made of."""
        weight, mean = (jnp.broadcast_to(f, eta.shape) for f in (self.weight, self.events.weight))
        counted, fixed = weight > 0, lax.stop_gradient(eta)
        # A censored row's risk may underflow: no total is less than its own event's.
        highest = self.events.sets.highest(jnp.where(counted, fixed, -jnp.inf))
        lowest = -self.events.sets.highest(jnp.where(mean > 0, -fixed, -jnp.inf))
        middle = jnp.where(highest > -jnp.inf, (highest + jnp.minimum(lowest, highest)) / 2, 0)
        risk = weight * jnp.exp(jnp.where(counted, eta - middle, 0))
        total = jnp.where(mean > 0, self.events.total(risk), 1)
        return _Risks(middle, risk, total, mean / total)


class Baseline(NamedTuple):
    """Breslow's estimate for each of L models, or its like for Efron's ties."""

    log_hazard: jax.Array  # (L, n): up to each `time` in its stratum, at a linear predictor of 0
    time: jax.Array  # (n,), rising within each stratum
    stratum: jax.Array | None  # (n,), rising


@dataclasses.dataclass(frozen=True)
class Cox(Family):
    """Its scores take the `CoxLoss` of all the rows as their `y`."""

    ties: str = "efron"

    link_name = "log"
    effect_name = "hazard ratio"
    outcome = TimesToEvent
    limits = (0, jnp.inf)
    has_dispersion = False
    is_canonical = True
    has_intercept = False
    joins_rows = True
    joint_loss = CoxLoss

    def mean(self, eta: jax.Array) -> jax.Array:
        """The relative risk."""
        return jnp.exp(eta)

    def link(self, mean: jax.Array) -> jax.Array:
        return jnp.log(mean)

    def loss(self, y: Any, eta: jax.Array) -> jax.Array:
        return y.value(eta)

    def observed(self, rows: Any) -> CoxLoss:
        return CoxLoss.of(rows, jnp.asarray(rows.weight), self)

    def with_ties(self, ties: str) -> Self:
        return dataclasses.replace(self, ties=as_choice("ties", ties, TIES))

    def total_loss(self, y: Any, eta: jax.Array, weight: jax.Array) -> jax.Array:
        return y.value(eta)

    def smoothing(self, outcome: Outcome, worth: np.ndarray) -> np.ndarray:
        return -np.asarray(_null_residuals(self, outcome)) / (outcome.y @ worth + 2)

    def identified(self, intercept: Any) -> Any:
        return 0 * intercept

    def mean_deviance(self, y: Any, eta: jax.Array, weight: jax.Array) -> jax.Array:
        """What these rows add to the deviance of the others (Verweij and van Houwelingen, 1993)."""
        others = y.with_weight(jnp.where(weight > 0, 0, y.weight))
        return (y.deviance(eta) - others.deviance(eta)) / jnp.sum(weight)

    def baseline(self, rows: Any, eta: jax.Array) -> Baseline:
        loss = self.observed(rows)
        risks, order = loss.risks(eta), loss.events.sets.order
        ends = jnp.arange(1, len(order) + 1, dtype=jnp.int32)
        time, stratum = jax.tree.map(lambda f: f[order], (rows.spells.time, rows.spells.stratum))
        begins = 0 * ends if stratum is None else jnp.searchsorted(stratum, stratum)
        cumulative = range_sums(risks.hazard[:, order], begins.astype(jnp.int32), ends)
        middle, is_met = jnp.broadcast_to(risks.middle, eta.shape)[:, order], cumulative != 0
        logs = jnp.where(is_met, jnp.log(jnp.where(is_met, cumulative, 1)) - middle, -jnp.inf)
        return Baseline(logs, time, stratum)


@stage(static=["family"])
def _null_residuals(family: Cox, outcome: Outcome) -> jax.Array:
    """Outside a program, the loss's `cond` would be compiled anew at every call."""
    return family.observed(outcome).residuals(outcome.offset)
