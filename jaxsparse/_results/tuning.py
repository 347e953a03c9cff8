"""What `tune_penalty` returns."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._numerics.status import Status, describe_failures
from jaxsparse._results.penalised import GLMFit
from jaxsparse._results.report import Composite, table


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class TunedPenalty(Composite):
    """The penalty with the lowest cross-validated deviance that the optimiser visited.

    Attributes:
        l1_ratio: The tuned mix of lasso and ridge.
        group_factors: (n_groups,) penalty factors, with a geometric mean of 1.
        penalty_factor: (p,) each column's factor, to pass to `fit_glm` with `lam` and `l1_ratio`.
        history: (n_steps + 1,) the cross-validated deviance at the start and after each step.
        fold_status: (n_repeats, n_folds) `Status` values at the tuned penalty.
        folds: (n_repeats, n) the fold that holds out each row.
        fit: The fit to all the rows, at the tuned penalty.
    """

    l1_ratio: jax.Array
    group_factors: jax.Array
    penalty_factor: jax.Array
    history: jax.Array
    fold_status: jax.Array
    folds: jax.Array
    fit: GLMFit

    @property
    def lam(self) -> jax.Array:
        """The tuned strength."""
        return self.fit.lam

    @property
    def n_steps(self) -> int:
        """The optimiser's steps. Those of the last solve are in `fit`."""
        return self.history.shape[-1] - 1

    @property
    def loss(self) -> jax.Array:
        """The least of `history`. It was minimised, so it flatters: score on rows of your own."""
        return jnp.nanmin(self.history, axis=-1)

    @property
    def converged(self) -> jax.Array:
        """Whether `fit` and every fold meet their certificates. It does not judge the optimiser."""
        return self.fit.converged & jnp.all(self.fold_status == Status.CONVERGED.value, (-2, -1))

    def to_frame(self) -> Any:
        """The frame of `fit`, with each feature's `penalty_factor`."""
        return self.fit.to_frame().assign(penalty_factor=np.asarray(self.penalty_factor))

    @property
    def _inner(self) -> GLMFit:
        return self.fit

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self.l1_ratio.shape

    def _lines(self) -> list[str]:
        factors = [[f"{g}", f"{factor:.3g}"] for g, factor in enumerate(self.group_factors)]
        more = [f"  and {len(factors) - 10} more"] if len(factors) > 10 else []
        return [
            f"Tuned penalty ({self.fit._outcome}): lambda {self.lam:.4g}, "
            f"l1_ratio {self.l1_ratio:.3g}; {self.fit.n_nonzero} of {len(self.fit.coef)} features",
            f"Cross-validated deviance went from {self.history[0]:.4g} to {self.loss:.4g} "
            f"in {self.n_steps} steps",
            *(table(["group", "factor"], factors[:10]) + more if len(factors) > 1 else []),
        ]

    def _problems(self) -> list[str]:
        problems = self.fit._problems() + describe_failures(self.fold_status, "folds")
        flat = np.ptp(np.asarray(self.history), axis=-1) == 0
        if np.any(flat & (np.asarray(self.fit.n_nonzero) == 0)):
            problems.append(
                "No feature is selected, so the loss has no slope; start at a lower lam."
            )
        return problems
