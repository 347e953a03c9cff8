"""Predictions for rows that a model was not fitted to, and the scores that they all allow."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxsparse._families.family import Family
from jaxsparse._families.metrics import held_out_scores
from jaxsparse._inputs.buckets import unpadded
from jaxsparse._inputs.checks import cast
from jaxsparse._inputs.data import Data
from jaxsparse._results.calibration import Calibration, calibration_of
from jaxsparse._results.kept import NOT_RECORDED, beside


class HeldOutRows(NamedTuple):
    """A row for each split or repeat, in float64. Padding has no weight."""

    family: Family
    y: np.ndarray
    eta: np.ndarray
    weight: np.ndarray

    @property
    def counted(self) -> np.ndarray:
        """A mask of the predictions that exist."""
        return (self.weight > 0) & np.isfinite(self.eta)

    def brier(self) -> np.ndarray:
        """The mean squared error of the probabilities."""
        self._require_classes("brier")
        return _ratio(self.weight * (self.y - scipy.special.expit(self.eta)) ** 2, self.weight)

    def average_precision(self) -> np.ndarray:
        """The mean precision at the positive rows. Tied rows are called positive together."""
        self._require_classes("average_precision")
        order = np.argsort(-self.eta, axis=-1)
        eta, weight, positive = (
            np.take_along_axis(field, order, -1)
            for field in (self.eta, self.weight, self.weight * self.y)
        )
        called = np.maximum(np.cumsum(weight, axis=-1), np.finfo(float).tiny)
        precision = np.cumsum(positive, axis=-1) / called
        places = np.arange(eta.shape[-1])
        ends = np.where(np.diff(eta, append=np.nan) != 0, places, len(places))
        last_tied = np.minimum.accumulate(ends[..., ::-1], axis=-1)[..., ::-1]
        score = _ratio(positive * np.take_along_axis(precision, last_tied, -1), positive)
        return np.where(np.isnan(eta).any(axis=-1), np.nan, score)

    def scores(self) -> dict[str, np.ndarray]:
        """Those that a study computes as it runs."""
        score = jax.jit(jax.vmap(functools.partial(held_out_scores, self.family)))
        return jax.device_get(score(self.y, self.eta, self.weight))

    def calibration(self) -> Calibration:
        """Over all the rows together."""
        return calibration_of(self.family, *self.pooled())

    def pooled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Flat `y`, `eta` and `weight`, without padding or failed fits."""
        counted = self.counted
        return self.y[counted], self.eta[counted], self.weight[counted]

    def _require_classes(self, score: str) -> None:
        if not self.family.outcome.is_binary:
            raise AttributeError(f"{score} needs classes, but the family is {self.family.name!r}")


def expected_outcome(family: Family, eta: Any) -> np.ndarray:
    """In float64, which keeps probabilities near 1 apart."""
    with jax.enable_x64(True):
        return np.array(family.mean(eta))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return above.sum(axis=-1) / below.sum(axis=-1)


def require_rowwise(family: Family) -> None:
    """Refuse a family whose prediction is not one number for one outcome."""
    if family.joint_loss:
        kind = "several outcomes" if family.shares_support else f"family {family.name!r}"
        raise ValueError(
            f"calibration, ROC curves and their scores are not defined for {kind}; "
            "its predictions are in held_out"
        )


def _held_out_rows(family: Family, y: Any, eta: Any, weight: Any, baseline: Any) -> HeldOutRows:
    y, eta, weight = np.broadcast_arrays(y + baseline, eta + baseline, weight)
    return HeldOutRows(family, np.where(weight > 0, y, 0), np.where(weight > 0, eta, 0), weight)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Predictions:
    """Those of a cross-validation. `eta` and `y` lack the `baseline`, as in `Outcome`."""

    eta: jax.Array  # (n_repeats, n), and then any classes
    y: jax.Array  # (n,), as are the next two
    weight: jax.Array
    baseline: jax.Array
    row_groups: jax.Array | None
    has_own_folds: jax.Array | None  # whether the user gave them; None if that was not kept
    order: jax.Array | None

    @classmethod
    def of(cls, eta: jax.Array, data: Data, folds: jax.Array, has_own_folds: bool) -> "Predictions":
        """From a solver's, which may be padded. A row that no fold holds out loses its weight."""
        weight = data.weight if data.order is None else jnp.where(folds[0] < 0, 0, data.weight)
        rows = (data.y, weight, cast(data.outcome.baseline(), data.y.dtype))
        eta = unpadded(eta, *data.offset.shape)
        return cls(eta, *beside(eta, (*rows, data.row_groups, np.bool_(has_own_folds), data.order)))

    def mean(self, family: Family) -> jax.Array:
        """The expected outcomes, on the user's scale."""
        if not family.depends_on_residual:  # no other has a baseline
            return family.mean(self.eta)
        return family.mean(self.eta + jnp.expand_dims(self.baseline, self.weight.ndim - 1))

    def rows(self, family: Family) -> HeldOutRows:
        """A row for each repeat."""
        require_rowwise(family)
        y, weight, baseline = (
            np.asarray(field, float)[..., None, :] for field in (self.y, self.weight, self.baseline)
        )
        return _held_out_rows(family, y, np.asarray(self.eta, float), weight, baseline)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StudyRows:
    """The rows on which a study's methods were fitted and scored."""

    train: np.ndarray  # (n_splits, n) masks
    test: np.ndarray
    y: np.ndarray  # (n,), as are the next two
    weight: np.ndarray
    baseline: np.ndarray | None  # what `y` lacks, as in `Outcome`; None if it was not kept
    row_groups: np.ndarray | None
    share: np.ndarray | None  # the prevalence to which each split's test rows are weighted
    family: Family = dataclasses.field(metadata={"static": True})

    def with_predictions(self, test_eta: np.ndarray) -> HeldOutRows:
        """`test_eta` holds each split's test rows in order, and then padding."""
        require_rowwise(self.family)
        rows = np.argsort(~self.test, axis=1, kind="stable")[:, : test_eta.shape[1]]
        weight = np.where(np.take_along_axis(self.test, rows, 1), self.weight[rows], 0.0)
        y, eta = self.y[rows].astype(float), test_eta[:, : rows.shape[1]].astype(float)
        if self.share is not None:
            own = self.prevalence(self.test)[:, None]
            weight = weight * np.where(y > 0, self.share, 1 - self.share)
            weight /= np.where(weight > 0, np.where(y > 0, own, 1 - own), 1)
        return _held_out_rows(self.family, y, eta, weight.astype(float), self._baseline()[rows])

    def expected(self, test_eta: np.ndarray) -> np.ndarray:
        """(n_splits, n) the expected outcomes, with NaN for rows that were not tested."""
        eta = np.full((*self.test.shape, *test_eta.shape[2:]), np.nan)
        eta[self.test] = test_eta[np.arange(test_eta.shape[1]) < self.test.sum(axis=1)[:, None]]
        return expected_outcome(
            self.family, eta + self._baseline().reshape(len(self.y), *[-1] * (eta.ndim - 2))
        )

    def prevalence(self, masks: np.ndarray) -> np.ndarray:
        """The positive class's share of the weight, in each row of `masks`."""
        weight = self.weight.astype(float)
        return masks @ (weight * self.y) / (masks @ weight)

    @property
    def is_rolling(self) -> bool:
        """Whether each split trains on all the rows of the one before, as with a rolling origin."""
        seen = (self.train | self.test)[:-1]
        return len(seen) > 0 and not np.any(seen & ~self.train[1:])

    @property
    def test_per_train(self) -> float:
        """The test rows for each training row, which is how far the splits' scores correlate.

        With a rolling origin it counts as 0: each block is new to all the splits before it.
        """
        if self.is_rolling:
            return 0.0
        counted = self.weight > 0
        return float(np.sum(self.test & counted) / np.sum(self.train & counted))

    @property
    def n_in_rarer_class(self) -> int:
        """Of the rows that any split tests on; or of their groups, if there are groups."""
        tested = self.test.any(axis=0) & (self.weight > 0)
        classes = np.unique([0, 1, *self.y[self.weight > 0]])
        units = np.arange(len(self.y)) if self.row_groups is None else self.row_groups
        return min(len(np.unique(units[tested & (self.y == label)])) for label in classes)

    @property
    def is_whole(self) -> bool:
        """Whether predictions can be put on the user's scale."""
        return self.baseline is not None or not self.family.outcome.has_units

    def _baseline(self) -> np.ndarray:
        if not self.is_whole:
            raise AttributeError(NOT_RECORDED)
        return np.zeros(len(self.y)) if self.baseline is None else self.baseline
