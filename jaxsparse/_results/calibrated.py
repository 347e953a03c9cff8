"""What `calibrate` returns."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._numerics.status import describe_failures
from jaxsparse._results.calibration import fit_level, fit_line
from jaxsparse._results.held_out import HeldOutRows
from jaxsparse._results.models import Model


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class CalibratedFit(Model):
    """A model whose linear predictor, less any offset, is `shift + slope *` another's.

    Attributes:
        slope: Below 1, the other model was too sure of itself. It is 0 if that model's held-out
            predictions were no use, and then this one selects nothing.
        shift: What is added to the linear predictor.
        status: The worst `Status` of the model and its refits.
        n_steps: The solver's steps, summed over the model and its refits.
    """

    slope: jax.Array
    shift: jax.Array

    def _headline(self) -> list[str]:
        return [
            f"Recalibrated model ({self._outcome})",
            self._verdict(f"slope {self.slope:.3g}", f"shift {self.shift:.3g}"),
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "recalibrations")


def calibrated_fit(
    model: Model, rows: HeldOutRows, offset: np.ndarray, status: int, n_steps: int
) -> CalibratedFit:
    """`rows.eta` is without the (n,) `offset`. The status and steps are those of the refits."""
    family, (y, eta, weight) = rows.family, rows.pooled()
    offset = np.broadcast_to(offset, rows.eta.shape)[rows.counted]
    if family.outcome == "classes":
        # Platt's (1999) targets, as if each class had one more row of either kind. They keep a few
        # rows that are all called rightly from giving an infinite slope.
        counts = [np.mean(np.sum((rows.weight > 0) * share, -1)) for share in (1 - rows.y, rows.y)]
        y = y * (counts[1] + 1) / (counts[1] + 2) + (1 - y) / (counts[0] + 2)
    slope, shift = fit_line(family, y, eta, weight, offset)
    if not slope > 0:  # on noise, held-out predictions lean the wrong way
        slope, shift = 0.0, fit_level(family, y, weight, offset)

    def rounded(value: Any) -> jax.Array:
        return jnp.asarray(np.asarray(value, linear.coef.dtype))

    linear = model._linear
    coef, level = (slope * np.asarray(field, float) for field in (linear.coef, linear.level))
    return CalibratedFit(
        rounded(slope),
        rounded(shift),
        status=jnp.asarray(np.int32(max(int(model.status), status))),
        n_steps=jnp.asarray(np.int32(int(model.n_steps) + n_steps)),
        _linear=dataclasses.replace(linear, coef=rounded(coef), level=rounded(shift + level)),
        _scale=model._scale,
        _labels=model._labels,
        _family=model._family,
    )
