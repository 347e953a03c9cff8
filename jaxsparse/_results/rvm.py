"""What `fit_rvm` returns."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import logistic, norm

from jaxsparse._families.binomial import BINOMIAL
from jaxsparse._families.poisson import POISSON
from jaxsparse._inputs.buckets import unpadded
from jaxsparse._inputs.data import Data
from jaxsparse._numerics.derivatives import safe_sqrt
from jaxsparse._numerics.linalg import inner
from jaxsparse._numerics.status import describe_failures
from jaxsparse._results.models import Model, common_fields
from jaxsparse._rvm.options import RVMOptions
from jaxsparse._rvm.pipeline import RVMEstimate

_FLOORED = (
    "The noise is below what the working precision can estimate, so weak features may be pruned; "
    "turn on float64, or pass noise_std."
)
_CONDITIONAL = "coef_std is conditional on the selection, so it is no test of significance"
_COLLAPSED = (
    "The features are many enough to fit the noise, so trust neither its estimate nor the "
    "intervals; pass noise_std"
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class RVMFit(Model):
    """A relevance vector machine. Vectors are (p,), on the scale of X.

    Attributes:
        coef_std: Each coefficient's posterior standard deviation; 0 for a pruned feature. It is
            conditional on the selection, so it is no test: noise can lie far from 0 by it.
        alpha: Each coefficient's prior precision; infinite for a pruned feature.
        log_evidence: The Laplace approximation to the log marginal likelihood.
        max_gain: The most log evidence that adding or re-estimating one feature would bring.
        barred: The features that `max_gain` leaves out although they would gain more than `tol`:
            those that cycled in and out, and near copies of a feature in the model.
        noise_std: The standard deviation of Gaussian noise; NaN for the other families.
        status: A `Status` value.
        n_steps: The Newton steps that the search took.
    """

    coef_std: jax.Array
    alpha: jax.Array
    log_evidence: jax.Array
    max_gain: jax.Array
    barred: jax.Array
    noise_std: jax.Array
    _noise_is_least: jax.Array  # its estimate has met the floor
    _slots: jax.Array  # (m,): 0 for the intercept, j + 1 for feature j, -1 for none
    _root: jax.Array  # (m, m), with `root.T @ root` the covariance of the slots

    @property
    def n_barred(self) -> jax.Array:
        """How many features are `barred`."""
        return jnp.sum(self.barred, axis=-1, dtype=jnp.int32)

    def predict(self, X: Any, offset: Any = None, *, moderated: bool = False) -> jax.Array:
        """The expected outcome, (n,): at the mode, or averaged over the posterior."""
        eta = self.linear_predictor(X, offset)
        if moderated and self._family == BINOMIAL:
            return _mean_probability(eta, self.predict_std(X))
        if moderated and self._family == POISSON:
            eta += self.predict_std(X) ** 2 / 2
        return self._family.mean(eta)

    def predict_std(self, X: Any) -> jax.Array:
        """The linear predictor's posterior deviation, (n,): with the intercept, without noise."""
        return _predictor_std(*self._linear.centre(X), self._slots, self._root)

    def _feature_lines(self, most: int | None) -> list[str]:
        return [*super()._feature_lines(most), *[_CONDITIONAL] * bool(self.n_nonzero)]

    def _columns(self) -> dict[str, jax.Array]:
        return {"coef": self.coef, "coef_std": self.coef_std}

    def _importance(self) -> jax.Array:
        return jnp.abs(self.coef) / jnp.where(self.coef_std > 0, self.coef_std, 1)

    def _headline(self) -> list[str]:
        barred = f"; {self.n_barred} barred" if self.n_barred else ""
        noise = (
            "" if jnp.isnan(self.noise_std) else f", with noise of deviation {self.noise_std:.4g}"
        )
        return [
            f"Relevance vector machine ({self._outcome}){noise}",
            self._verdict(f"log evidence {self.log_evidence:.2f}", f"max_gain {self.max_gain:.1e}")
            + barred,
            *([_COLLAPSED] if noise and self._is_crowded else []),
        ]

    @property
    def _is_crowded(self) -> np.ndarray:
        return 2 * np.asarray(self.n_nonzero) > np.asarray(self._linear.n_rows)

    def _problems(self) -> list[str]:
        least = np.asarray(self._noise_is_least)
        floored = least.any() and np.any(
            least & ~self._is_crowded & (np.asarray(self.n_nonzero) > 0)
        )
        return describe_failures(self.status, "RVM fits") + [_FLOORED] * bool(floored)


def rvm_fit(found: RVMEstimate, data: Data, options: RVMOptions) -> RVMFit:
    """From what the pipeline reported."""
    p, m = data.X.shape[1], options.capacity(*data.X.shape) + 1
    return RVMFit(
        coef_std=unpadded(found.coef_std, p),
        alpha=unpadded(found.alpha, p),
        log_evidence=found.log_evidence,
        max_gain=found.max_gain,
        barred=unpadded(found.barred, p),
        noise_std=found.noise_std,
        _noise_is_least=found.noise_is_least,
        _slots=unpadded(found.slots, m),
        _root=unpadded(found.root, m, m),
        **common_fields(found, data, options.family),
    )


@jax.jit
@functools.partial(jnp.vectorize, signature="(p),(m),(m,m)->(n)", excluded={0})
def _predictor_std(
    centred: jax.Array, apart: jax.Array, slots: jax.Array, root: jax.Array
) -> jax.Array:
    features = centred[:, slots - 1] - apart[None, slots - 1]
    rows = jnp.where(slots[None] > 0, features, (slots[None] == 0).astype(root.dtype))
    # NaN goes round the product, so that an invalid member cannot spoil the gradient of X.
    invalid = jnp.isnan(root[0, 0])
    variance = jnp.sum(inner(rows, jnp.where(invalid, 0, root)) ** 2, axis=1)
    return jnp.where(invalid, jnp.nan, safe_sqrt(variance))


@jax.jit
@functools.partial(jnp.vectorize, signature="(),()->()")
def _mean_probability(eta: jax.Array, std: jax.Array) -> jax.Array:
    """P(eta + std * normal > logistic), by the trapezoid rule over the narrower of the two."""
    nodes = jnp.linspace(-20, 20, 81, dtype=eta.dtype)
    over_normal = jnp.average(BINOMIAL.mean(eta + std * nodes), weights=norm.pdf(nodes))
    exceeds = norm.cdf((eta - nodes) / jnp.maximum(std, 1))
    return jnp.where(std < 1, over_normal, jnp.average(exceeds, weights=logistic.pdf(nodes)))
