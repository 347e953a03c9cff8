"""What `fit_rvm` returns."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import logistic, norm

from jaxsparse._families.binomial import BINOMIAL
from jaxsparse._inputs.buckets import unpadded
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._models.recalibration import Recalibration
from jaxsparse._numerics.derivatives import safe_sqrt
from jaxsparse._numerics.linalg import dot, inner
from jaxsparse._numerics.status import describe_failures
from jaxsparse._results.fit import SingleFit, common_fields
from jaxsparse._results.linear import Linear
from jaxsparse._runtime.compiling import stage
from jaxsparse._rvm.basis import in_own_class
from jaxsparse._rvm.pipeline import RVMEstimate

_N_PAIRS = 512
_FLOORED = (
    "The noise is below what the working precision can estimate, so weak features may be pruned; "
    "turn on float64, or pass noise_std."
)
_CONDITIONAL = "coef_std is conditional on the selection, so it is no test of significance"
_COLLAPSED = (
    "The features are many enough to fit the noise, so trust neither its estimate nor the "
    "intervals of this plain posterior; fit with recalibrate=True, or pass noise_std"
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class RVMFit(SingleFit):
    """A relevance vector machine. Vectors are (p,), or (K, p) for K classes, on the scale of X.

    `coef` and `intercept` are the posterior's mode. Predictions rescale it by `slope` and `shift`.

    Attributes:
        coef_std: Each coefficient's posterior standard deviation; 0 for a pruned feature. It is
            conditional on the selection, so it is no test: noise can lie far from 0 by it.
        alpha: Each coefficient's prior precision; infinite for a pruned feature.
        log_evidence: The Laplace approximation to the log marginal likelihood.
        max_gain: The most log evidence that adding or re-estimating one feature would bring.
        barred: The features that `max_gain` leaves out although they would gain more than `tol`:
            those that cycled in and out, and near copies of a feature in the model.
        status: A `Status` value.
        n_steps: The Newton steps that the search took.
    """

    coef_std: jax.Array
    alpha: jax.Array
    log_evidence: jax.Array
    max_gain: jax.Array
    barred: jax.Array
    _noise_std: jax.Array  # at which the evidence is greatest
    _noise_is_least: jax.Array  # its estimate has met the floor
    _slots: (
        jax.Array
    )  # (m,): 0 for the intercept, j + 1 for feature j, -1 for none; see `ForEachClass`
    _root: jax.Array  # (m, m), with `root.T @ root` the covariance of the slots
    _recalibration: Recalibration | None  # None if it was saved without one

    @property
    def slope(self) -> jax.Array:
        """The share of the mode's linear predictor that held-out rows bear out; 1 if unchecked."""
        return self._line.slope

    @property
    def shift(self) -> jax.Array:
        """`linear_predictor` is `offset + shift + slope * (intercept + X @ coef)`."""
        return self._family.identified(self._line.shift)

    @property
    def noise_std(self) -> jax.Array:
        """The standard deviation of Gaussian noise; NaN for the other families."""
        return self._line.noise_std

    @property
    def _line(self) -> Recalibration:
        return self._recalibration or Recalibration.none(self._linear.level, self._noise_std)

    @property
    def _predicting(self) -> Linear:
        coef, level = _rescaled(self._line, self._linear.coef, self._linear.level)
        return dataclasses.replace(self._linear, coef=coef, level=level)

    @property
    def n_barred(self) -> jax.Array:
        """How many are `barred`."""
        return jnp.sum(self.barred.reshape(*self._batch_shape, -1), axis=-1, dtype=jnp.int32)

    def predict(
        self, X: Any, offset: Any = None, *, moderated: bool = False, allow_unseen: bool = False
    ) -> jax.Array:
        """The expected outcome, (n,) or (n, K): at the mode, or averaged over the posterior.

        For K classes that average is over 1024 fixed draws, and so is within about 0.01.
        """
        if not moderated:
            return super().predict(X, offset, allow_unseen=allow_unseen)
        X, offset = self._new_rows(X, offset, allow_unseen)
        eta = self.linear_predictor(X, offset)
        if self._family.n_members > 1:
            return _mean_softmax(self._slot_values(X), self._slots, *self._spread[:2], eta)
        if self._family == BINOMIAL:
            return _mean_probability(eta, self.predict_std(X))
        deviation = self.predict_std(X)
        if self._family.link_name == "log":
            return super().predict(X, offset) * jnp.exp(deviation**2 / 2)
        if self._family.link_name == "identity":
            return super().predict(X, offset)
        nodes, weights = (own.astype(eta.dtype) for own in np.polynomial.hermite_e.hermegauss(96))
        means = jax.vmap(lambda node: self._family.mean(eta + node * deviation), 0, -1)(nodes)
        return dot(means, jnp.asarray(weights / weights.sum()))

    def predict_std(self, X: Any, *, allow_unseen: bool = False) -> jax.Array:
        """The linear predictor's posterior deviation, (n,): with the intercept, without noise.

        Once recalibrated it is scaled by `slope`, and is at least what the held-out errors show.
        For K classes it is (n, K): of each class's predictor less the mean over all of them.
        """
        (X,), count = self._linear.new_rows(X, allow_unseen), self._family.n_members
        std = _predictor_std(count, self._slot_values(X), self._slots, *self._spread)
        return std[..., 0] if count == 1 else std

    @property
    def _spread(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        return self._root, self._line.slope, self._line.least_std

    def _slot_values(self, X: Any) -> jax.Array:
        """(n, m) each slot's column of X, about the origin."""
        linear, slots = self._linear, self._slots // self._family.n_members
        if not is_traced(self, X) and (sparse := linear.as_sparse(X)) is not None:
            features = np.union1d(np.maximum(slots, 1) - 1, [0])
            X, linear = sparse[:, features].toarray(), linear.on_features(features)
            slots = jnp.where(slots > 0, 1 + np.searchsorted(features, slots - 1), slots)
        return _slot_values(*linear.centre(X), slots)

    def _feature_lines(self, most: int | None) -> list[str]:
        return [*super()._feature_lines(most), *[_CONDITIONAL] * bool(self.n_nonzero)]

    def _per_feature(self) -> dict[str, jax.Array]:
        return super()._per_feature() | {"coef_std": self.coef_std}

    def _importance(self) -> jax.Array:
        ratio = jnp.abs(self.coef) / jnp.where(self.coef_std > 0, self.coef_std, 1)
        return jnp.max(jnp.atleast_2d(ratio), axis=0)

    def _headline(self) -> list[str]:
        barred = f"; {self.n_barred} barred" if self.n_barred else ""
        noise = (
            "" if jnp.isnan(self.noise_std) else f", with noise of deviation {self.noise_std:.4g}"
        )
        return [
            f"Relevance vector machine ({self._outcome}){noise}",
            self._verdict(f"log evidence {self.log_evidence:.2f}", f"max_gain {self.max_gain:.1e}")
            + barred,
            *self._recalibration_lines(),
        ]

    def _recalibration_lines(self) -> list[str]:
        if self._line.least_std > 0 or self.slope < 1:
            return [
                f"Predictions are recalibrated on held-out rows, to a slope of {self.slope:.2g}"
            ]
        return [_COLLAPSED] * has_collapsed(self)

    @property
    def _is_crowded(self) -> np.ndarray:
        return 2 * np.asarray(self.n_nonzero) > np.asarray(self._linear.n_rows)

    def _problems(self) -> list[str]:
        # Where held-out rows show far more noise, the features only fitted it.
        is_borne_out = np.asarray(self.noise_std) < 10 * np.asarray(self._noise_std)
        least = np.asarray(self._noise_is_least) & is_borne_out
        floored = least.any() and np.any(
            least & ~self._is_crowded & (np.asarray(self.n_nonzero) > 0)
        )
        return describe_failures(self.status, "RVM fits") + [_FLOORED] * bool(floored)


def rvm_fit(found: RVMEstimate, line: Recalibration, data: Data, model: Any) -> RVMFit:
    """From what the solver of this `Model` reported."""
    p, m = data.X.shape[1], model.options.capacity(*data.X.shape) + 1
    return RVMFit(
        coef_std=unpadded(found.coef_std, p),
        alpha=unpadded(found.alpha, p),
        log_evidence=found.log_evidence,
        max_gain=found.max_gain,
        barred=unpadded(found.barred, p),
        _noise_std=found.noise_std,
        _noise_is_least=found.noise_is_least,
        _slots=unpadded(found.slots, m),
        _root=unpadded(found.root, m, m),
        _recalibration=line,
        **common_fields(found, data, model),
    )


def has_collapsed(rvm: RVMFit) -> bool:
    """Whether `noise_std` is that of a plain posterior whose features can fit the noise."""
    return bool(rvm._is_crowded and rvm._line.least_std == 0 and not jnp.isnan(rvm.noise_std))


_rescaled = stage()(Recalibration.rescale)


@stage()
@functools.partial(jnp.vectorize, signature="(p),(m)->(n,m)", excluded={0})
def _slot_values(centred: jax.Array, apart: jax.Array, slots: jax.Array) -> jax.Array:
    features = centred[:, slots - 1] - apart[None, slots - 1]
    return jnp.where(slots[None] > 0, features, (slots[None] == 0).astype(apart.dtype))


def _shares(slots: jax.Array, n_classes: int, dtype: Any) -> jax.Array:
    """(K, m) how far each slot moves each class's predictor, less their mean if K > 1."""
    own = in_own_class(jnp.ones((len(slots), 1), dtype), slots, n_classes).T
    return own - (n_classes > 1) / n_classes


@stage(static=["n_classes"])
@functools.partial(jnp.vectorize, signature="(n,m),(m),(m,m),(),()->(n,k)", excluded={0})
def _predictor_std(
    n_classes: int,
    rows: jax.Array,
    slots: jax.Array,
    root: jax.Array,
    slope: jax.Array,
    least: jax.Array,
) -> jax.Array:
    # NaN goes round the product, so that an invalid member cannot spoil the gradient of X.
    invalid = jnp.isnan(root[0, 0])
    root, slope, least = (jnp.where(invalid, 0, field) for field in (root, slope, least))

    def variance(share: jax.Array) -> jax.Array:
        return jnp.sum(inner(rows * share[None], root) ** 2, axis=1)

    variances = jax.lax.map(variance, _shares(slots, n_classes, root.dtype)).T
    return jnp.where(invalid, jnp.nan, jnp.maximum(slope * safe_sqrt(variances), least))


@stage()
@functools.partial(jnp.vectorize, signature="(n,m),(m),(m,m),(),(n,k)->(n,k)")
def _mean_softmax(
    rows: jax.Array, slots: jax.Array, root: jax.Array, slope: jax.Array, eta: jax.Array
) -> jax.Array:
    shares = slope * _shares(slots, eta.shape[1], eta.dtype)

    def add_pair(total: jax.Array, draw: jax.Array) -> tuple[jax.Array, None]:
        noise = inner(rows, shares * draw[None])
        return total + jax.nn.softmax(eta + noise) + jax.nn.softmax(eta - noise), None

    draws = dot(jax.random.normal(jax.random.key(0), (_N_PAIRS, len(root)), eta.dtype), root)
    return jax.lax.scan(add_pair, jnp.zeros_like(eta), draws)[0] / (2 * _N_PAIRS)


@stage()
@functools.partial(jnp.vectorize, signature="(),()->()")
def _mean_probability(eta: jax.Array, std: jax.Array) -> jax.Array:
    """P(eta + std * normal > logistic), by the trapezoid rule over the narrower of the two."""
    nodes = jnp.linspace(-20, 20, 81, dtype=eta.dtype)
    over_normal = jnp.average(BINOMIAL.mean(eta + std * nodes), weights=norm.pdf(nodes))
    exceeds = norm.cdf((eta - nodes) / jnp.maximum(std, 1))
    return jnp.where(std < 1, over_normal, jnp.average(exceeds, weights=logistic.pdf(nodes)))
