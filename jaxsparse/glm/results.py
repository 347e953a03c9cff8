"""What `fit_path` and `fit_glm` return."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._core.checks import as_numbers, cast, require_finite
from jaxsparse._core.labels import Labels
from jaxsparse._core.linear import Linear
from jaxsparse._core.report import Summarised, coefficient_table, describe_outcome, table
from jaxsparse._core.status import Status, describe_failures
from jaxsparse.families import Family


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class _PenalisedFit(Summarised):
    deviance_ratio: jax.Array
    kkt: jax.Array
    status: jax.Array
    _linear: Linear
    _scale: jax.Array  # (p,): each column's standard deviation, to rank coefficients in summaries
    _labels: Labels | None
    _family: Family = dataclasses.field(metadata={"static": True})

    @property
    def converged(self) -> jax.Array:
        """Whether the certificate is met."""
        return self.status == Status.CONVERGED.value

    @property
    def family(self) -> str:
        """The name of the likelihood."""
        return self._family.name

    @property
    def classes(self) -> tuple[Any, Any] | None:
        """The negative and the positive class of a binomial fit."""
        return None if self._labels is None else self._labels.classes

    @property
    def _outcome(self) -> str:
        return describe_outcome(self.family, self._labels)

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self._scale.shape[:-1]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class GLMFit(_PenalisedFit):
    """A penalised fit at one lambda.

    Attributes:
        lam: The penalty's strength.
        deviance_ratio: The share of the null model's deviance that the fit explains.
        kkt: The largest violation of the optimality conditions, relative to the null gradient.
        status: A `Status` value.
    """

    lam: jax.Array

    @property
    def coef(self) -> jax.Array:
        """The coefficients on the scale of X, (p,), with exact zeros."""
        return self._linear.coef[..., 0, :]

    @property
    def intercept(self) -> jax.Array:
        """The linear predictor at x = 0."""
        return self._linear.intercept[..., 0]

    @property
    def n_nonzero(self) -> jax.Array:
        """How many features are selected."""
        return self._linear.n_nonzero[..., 0]

    def linear_predictor(self, X: Any, offset: Any = None) -> jax.Array:
        """`offset + intercept + X @ coef`, (n,), from the selected columns alone."""
        return self._linear.predictor(X, offset)[..., 0]

    def predict(self, X: Any, offset: Any = None) -> jax.Array:
        """The expected outcome, (n,): for a binomial fit, the positive class's probability."""
        return self._family.mean(self.linear_predictor(X, offset))

    def _lines(self) -> list[str]:
        return [
            f"Penalised fit ({self._outcome}) at lambda {self.lam:.4g}",
            f"{self.n_nonzero} of {len(self.coef)} features; deviance explained "
            f"{self.deviance_ratio:.1%}; kkt {self.kkt:.1e} ({Status(int(self.status)).name})",
            *coefficient_table(jnp.abs(self.coef) * self._scale, self.intercept, coef=self.coef),
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "fits")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class PathFit(_PenalisedFit):
    """Penalised fits at L lambdas: the fields of `GLMFit`, each with an axis of length L.

    Attributes:
        lambdas: The grid, in the order in which it was given.
    """

    lambdas: jax.Array

    @property
    def coef(self) -> jax.Array:
        """The coefficients on the scale of X, (L, p), with exact zeros."""
        return self._linear.coef

    @property
    def intercept(self) -> jax.Array:
        """The linear predictor at x = 0, (L,)."""
        return self._linear.intercept

    @property
    def n_nonzero(self) -> jax.Array:
        """How many features are selected, (L,)."""
        return self._linear.n_nonzero

    def linear_predictor(self, X: Any, offset: Any = None) -> jax.Array:
        """`offset + intercept + X @ coef.T`, (n, L), from the selected columns alone."""
        return self._linear.predictor(X, offset)

    def predict(self, X: Any, offset: Any = None) -> jax.Array:
        """The expected outcome, (n, L): for a binomial fit, the positive class's probability."""
        return self._family.mean(self.linear_predictor(X, offset))

    def at(self, lam: Any) -> GLMFit:
        """The fit at the point of the grid nearest to `lam`. A batch may give one per member."""
        lam = cast(as_numbers("lam", lam), self.lambdas.dtype)
        require_finite("lam", lam)
        if lam.shape not in ((), self._batch_shape):
            raise ValueError(f"lam must be a single number, but its shape is {lam.shape}")
        return self._nearest(lam)

    @jax.jit
    def _nearest(self, lam: jax.Array) -> GLMFit:
        distance = self.lambdas - jnp.broadcast_to(lam, self._batch_shape)[..., None]
        index = jnp.argmin(jnp.abs(distance), axis=-1)
        ratio, kkt, status, lam = (
            jnp.take_along_axis(field, index[..., None], axis=-1)[..., 0]
            for field in (self.deviance_ratio, self.kkt, self.status, self.lambdas)
        )
        linear = self._linear.take(index)
        return GLMFit(ratio, kkt, status, linear, self._scale, self._labels, self._family, lam)

    def _lines(self) -> list[str]:
        lambdas, counts, ratios = map(
            np.asarray, (self.lambdas, self.n_nonzero, self.deviance_ratio)
        )
        shown = np.unique(np.linspace(0, len(lambdas) - 1, 6).round().astype(int))
        rows = [[f"{i}", f"{lambdas[i]:.4g}", f"{counts[i]}", f"{ratios[i]:.1%}"] for i in shown]
        return [
            f"Path ({self._outcome}) of {len(lambdas)} lambdas on {self.coef.shape[1]} features",
            *table(["point", "lambda", "selected", "deviance explained"], rows),
            f"{np.count_nonzero(self.converged)} of {len(lambdas)} points converged; "
            f"largest kkt {np.max(self.kkt):.1e}",
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "points of the path")
