"""How an estimator reads and predicts a time to an event, in scikit-survival's terms too."""

import dataclasses
from typing import Any, cast

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsparse._families.concordance import concordance
from jaxsparse._families.cox import Cox
from jaxsparse._families.reading import read_rows
from jaxsparse._inputs.alignment import in_row_order
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.survival import as_days, as_survival
from jaxsparse._results.fit import SingleFit, linear_of
from jaxsparse._results.hazards import Hazards
from jaxsparse._runtime.compiling import stage
from jaxsparse.estimators._base import Estimator


@dataclasses.dataclass(frozen=True, eq=False)
class StepFunction:
    """One row's survival curve: 1 before the first of the times `x`, and `y` from each on."""

    x: np.ndarray
    y: np.ndarray

    def __call__(self, times: Any) -> Any:
        times = np.asarray(as_days("times", times), self.x.dtype)  # rounded as the fit's were
        return np.append(1.0, self.y)[np.searchsorted(self.x, times, "right")]


class OfSurvival(Estimator):
    """Cox's model."""

    _family = "cox"

    def _validated(self, X: Any, y: Any) -> tuple[Any, Any]:
        X = validate_data(self, X, ensure_min_samples=2, **self._accepted)
        return X, as_survival(y, X.shape[0], allows_gaps=self.missing is not None)

    def _keep(self, model: SingleFit) -> None:
        super()._keep(model)
        self._model = jax.device_get(model)
        self.unique_times_ = np.unique(cast(Hazards, linear_of(self._model)).time)

    def predict(self, X: Any) -> np.ndarray:
        """The logarithm of the relative risk, (n,). A greater one means an earlier event."""
        return self._linear_predictor(X)

    def predict_survival(self, X: Any, times: Any, strata: Any = None) -> np.ndarray:
        """The chance of no event up to each time, (n, T). `strata` is needed if the fit had any."""
        if np.ndim(X) == 2:
            strata = in_row_order(X, strata=strata)["strata"]
        elif strata is not None:
            strata = np.atleast_1d(strata)
        X = self._new_rows(X)
        with jax.enable_x64(self._model.coef.dtype == np.float64):
            return np.array(self._model.survival(X, times, strata=strata))

    def predict_survival_function(
        self, X: Any, return_array: bool = False, *, strata: Any = None
    ) -> np.ndarray:
        """Each row's curve as a function of time, (n,); or at `unique_times_`, (n, T)."""
        check_is_fitted(self)
        curves = self.predict_survival(X, self.unique_times_, strata).astype(float)
        return (
            curves
            if return_array
            else np.array([StepFunction(self.unique_times_, y) for y in curves])
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance index."""
        risk = np.unique(self.predict(X), return_inverse=True)[1].astype(np.float32)
        y, weight = in_row_order(X, y=y, sample_weight=sample_weight).values()
        data = read_rows(risk[:, None], y, family="cox", sample_weight=weight)[0]
        return float(_concordance(data.outcome.nameless(), risk))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


@stage()
def _concordance(outcome: Outcome, risk: jax.Array) -> jax.Array:
    return concordance(Cox().observed(outcome), risk, outcome.weight)
