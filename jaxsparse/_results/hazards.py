"""The linear predictors of Cox's model, with their baseline hazards."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._families.cox import Baseline
from jaxsparse._inputs.buckets import unpadded
from jaxsparse._inputs.checks import Array, as_numbers, cast, require, require_length
from jaxsparse._inputs.survival import as_days, as_labels
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._results.linear import Linear
from jaxsparse._runtime.compiling import stage


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hazards(Linear):
    """With the fields of a `Baseline`. `level` gives the mean training row a predictor of 0."""

    log_hazard: jax.Array
    time: jax.Array
    stratum: jax.Array | None
    names: tuple[Any, ...] | None = dataclasses.field(metadata={"static": True})  # as in `Spells`

    of_each_model: ClassVar[tuple[str, ...]] = ("coef", "level", "log_hazard")

    @classmethod
    def with_baseline(cls, linear: Linear, baseline: Baseline, outcome: Any) -> "Hazards":
        """From a solver's baseline, which may be padded."""
        own = jax.tree.map(lambda field: unpadded(field, len(outcome.y)), baseline)._asdict()
        return cls(**vars(linear) | own | {"names": outcome.spells.names})

    @property
    def intercept(self) -> jax.Array:
        return 0 * self.level

    @property
    def exact_intercept(self) -> np.ndarray:
        return 0 * np.asarray(self.level, float)

    def predictor(self, X: Any, offset: Any) -> jax.Array:
        return self._centred.predictor(X, offset) - self._centred.intercept[..., None, :]

    def relative(self, X: Any, offset: Any) -> jax.Array:
        """At x = 0, a column such as a calendar year would put every risk out of range."""
        return self._centred.predictor(X, offset)

    def cumulative_hazard(self, X: Any, times: Any, offset: Any, strata: Any) -> jax.Array:
        """(..., n, L, T) for these rows."""
        eta = self._centred.predictor(X, offset)
        return self._at(eta, times, self._numbered(strata, eta.shape[-2]))

    def baseline_hazard(self, times: Any, stratum: Any) -> jax.Array:
        """(..., L, T) the same at x = 0."""
        strata = None if stratum is None else stratum[None] if is_traced(stratum) else [stratum]
        eta = self._centred.intercept[..., None, :]
        if not is_traced(eta) and (farthest := np.abs(eta).max()) > 0.9 * -np.log(
            np.finfo(eta.dtype).tiny
        ):
            raise ValueError(
                f"the log risk at x = 0 lies {farthest:.0f} from the mean training row's, so its "
                f"hazard is beyond the range of {eta.dtype}; take -log(survival(...)) of a real "
                "row, or centre columns such as a calendar year"
            )
        return self._at(eta, times, self._numbered(strata, 1))[..., 0, :, :]

    @property
    def known_strata(self) -> tuple[Any, ...]:
        """The labels of a concrete fit's strata, if it has any."""
        if self.stratum is None:
            return ()
        return self.names or tuple(np.unique(np.asarray(self.stratum)).tolist())

    @property
    def _centred(self) -> Linear:
        return Linear(self.coef, self.level, self.origin, self.n_rows, self.has_offset, self.schema)

    def _at(self, eta: jax.Array, times: Any, strata: Array | None) -> jax.Array:
        times = cast(as_numbers("times", as_days("times", times)), self.time.dtype)
        if times.ndim != 1:
            raise ValueError(f"times must be a vector, but its shape is {times.shape}")
        if not is_traced(self.time):
            are_signed = np.min(np.asarray(self.time)) < 0
            require("times", times, lambda t: (t >= 0) | (are_signed & (t < 0)), "non-negative")
        stratum = jnp.zeros(self.time.shape, jnp.int32) if self.stratum is None else self.stratum
        strata = np.zeros(1, np.int32) if strata is None else strata
        return _hazards(times, strata, eta, self.log_hazard, self.time, stratum)

    def _numbered(self, strata: Any, n: int) -> Array | None:
        if (strata is None) != (self.stratum is None):
            had = "strata, so say which applies" if strata is None else "no strata"
            raise ValueError(f"the fit had {had}")
        if strata is None:
            return None
        labels = strata if is_traced(strata) else as_labels(strata)
        require_length("strata", labels, n, "row")
        if is_traced(labels) or (self.names is None and is_traced(self.stratum)):
            return labels.astype(np.int32)
        known = self.known_strata
        number = dict(zip(known, range(len(known)) if self.names else known, strict=True))
        is_known = np.array([label in number for label in labels.tolist()])
        require("strata", labels, lambda _: is_known, "among those of the fit")
        return np.array([number[label] for label in labels.tolist()], np.int32)


@stage()
@functools.partial(jnp.vectorize, signature="(n,l),(l,m),(m),(m)->(n,l,t)", excluded={0, 1})
def _hazards(
    times: jax.Array,
    strata: jax.Array,
    eta: jax.Array,
    log_hazard: jax.Array,
    time: jax.Array,
    stratum: jax.Array,
) -> jax.Array:
    """Bisect each row's own stratum for the last of its times that has come."""
    first, end = (jnp.searchsorted(stratum, strata, side)[:, None] for side in ("left", "right"))

    # An event at 80.3 - 80.1 has come by 0.2.
    latest = times + 2.0**-40 * jnp.abs(times)

    def advance(reached: jax.Array, stride: jax.Array) -> tuple[jax.Array, None]:
        has_come = (reached + stride <= end) & (time[reached + stride - 1] <= latest[None])
        return jnp.where(has_come, reached + stride, reached), None

    strides = 2 ** np.arange(len(time).bit_length(), dtype=first.dtype)[::-1]
    reached = lax.scan(advance, jnp.broadcast_to(first, (len(first), len(times))), strides)[0]
    logs = jnp.where((reached > first)[None], log_hazard[:, reached - 1], -jnp.inf).swapaxes(0, 1)
    hazard = jnp.exp(jnp.minimum(logs + eta[..., None], 88))  # an infinite one has no derivative
    return jnp.where((end > first)[..., None], hazard, jnp.nan)
