"""The rows with weight, in the forms that the questions about features read."""

import dataclasses

import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._resampling.analysis.regression import regress
from jaxsparse._resampling.discoveries.column_models import given_covariates, standardised
from jaxsparse._resampling.discoveries.periods import calendar_of, period_of_each


@dataclasses.dataclass(frozen=True)
class Sample:
    """Columns are rows here, with unit variance. Only the outcomes are weighted."""

    family: Family
    outcome: (
        Outcome  # in float64, divided by `unit`, and with weights that sum to what they are worth
    )
    unit: float
    Z: np.ndarray  # (p, n) the features, less all that the covariates and `levels` explain
    kept: np.ndarray  # (k,) which features are covariates
    covariates: np.ndarray  # (k, n)
    deviation: np.ndarray  # (p,) of each feature as it was given
    span: np.ndarray  # (p,) the gap between a feature's values if it has two; or else `deviation`
    constants: np.ndarray  # (count, n) the intercept's column, or one for each period
    levels: np.ndarray  # (n,) a row is compared only with those of its stratum and period
    clusters: np.ndarray  # (ways, n) the independent units: periods, groups or both; or else rows

    @classmethod
    def of(cls, data: Data, family: Family, factor: np.ndarray) -> "Sample":
        """A penalty `factor` of 0 marks a covariate, and one of infinity a reference level."""
        counted = data.weight > 0
        outcome, X = data.outcome.nameless().take(np.flatnonzero(counted)), data.X[counted]
        y, weight, offset = (
            own.astype(float) for own in (outcome.y, outcome.weight, outcome.offset)
        )
        weight, unit = weight / weight.mean(), float(y.std()) if outcome.has_units else 1.0
        outcome = dataclasses.replace(outcome, y=y / unit, weight=weight, offset=offset / unit)

        periods = [] if data.order is None else [period_of_each(calendar_of(data))]
        strata, groups = (
            [] if own is None else [own[counted]] for own in (data.outcome.strata, data.row_groups)
        )
        ones, kept = np.ones(len(X)), np.flatnonzero(factor == 0)
        levels, low, high = _numbered(ones, *strata, *periods), X.min(axis=0), X.max(axis=0)
        deviation, period = X.std(axis=0, dtype=float), _numbered(ones, *periods)
        return cls(
            family=family,
            outcome=outcome,
            unit=unit,
            Z=standardised(X, ones.astype(X.dtype), factor, levels),
            kept=kept,
            covariates=standardised(X[:, kept].astype(float), ones, 1 + 0 * kept, 0 * levels),
            deviation=deviation,
            span=np.where(((low == X) | (high == X)).all(axis=0), high - low, deviation),
            constants=np.eye(period.max() + 1)[int(not family.has_intercept) :, period],
            levels=levels,
            clusters=np.array([*map(_numbered, periods + groups or [np.arange(len(X))])]),
        )._with_honest_weights()

    def _with_honest_weights(self) -> "Sample":
        """Scaled so that the likelihood is as sure as the sandwich, in a model of no feature."""
        if not np.ptp(weight := self.outcome.weight):
            return self
        residual = regress(self.family, self.outcome, self.design(self.covariates[:0])).residual
        squares = np.sum(residual**2, axis=0) + np.finfo(float).eps
        weight = weight * (weight @ squares) / (weight**2 @ squares)
        return dataclasses.replace(self, outcome=dataclasses.replace(self.outcome, weight=weight))

    def held(self, features: list[int]) -> np.ndarray:
        """The covariates, and these features."""
        return np.vstack([self.covariates, self.Z[features]])

    def apart_from(self, held: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """What neither `held` nor the levels explain of some columns, in their own precision."""
        ones = np.ones(len(self.levels), columns.dtype)
        return given_covariates(columns, held.astype(columns.dtype), ones, self.levels)

    def design(self, held: np.ndarray) -> np.ndarray:
        """With the constants, and padded so that few shapes are compiled."""
        columns = np.vstack([self.constants, held])
        columns = np.pad(columns, ((0, -len(columns) % 4 if len(columns) else 4), (0, 0)))
        return self.additions(columns).reshape(-1, self.family.n_members * len(self.levels))

    def additions(self, columns: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
        """Each column's part of a design: a coefficient for each of its `classes`, which by
        default are all but the first."""
        count = self.family.n_members
        if classes is None:
            classes = np.tile(np.arange(count > 1, count), (len(columns), 1))
        parts = np.einsum("cmk,cn->cmkn", np.eye(count)[classes], columns)
        return parts.reshape(*classes.shape, -1)

    def degrees(self, n_held: int) -> int:
        """Of freedom, for an error's estimate."""
        rows = len(self.levels) - n_held - len(self.constants)
        return max(min(rows, int(self.clusters.max(axis=1).min())), 1)


def _numbered(*labels: np.ndarray) -> np.ndarray:
    """Their combinations, from 0."""
    return np.unique(labels, axis=1, return_inverse=True)[1].ravel().astype(np.int32)
