"""How an estimator reads and predicts classes, a quantity, or a time to an event."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsparse._families.concordance import concordance
from jaxsparse._families.cox import Cox
from jaxsparse._inputs.checks import (
    require,
)
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.survival import as_survival
from jaxsparse._methods.options import EVERYTHING, prepare
from jaxsparse._results.models import Model
from jaxsparse.estimators._base import Estimator


class OfClasses(ClassifierMixin, Estimator):
    """Two classes, or more."""

    class_weight: Any

    @property
    def _family(self) -> str:
        return "binomial" if len(self.classes_) == 2 else "multinomial"

    def _encode(self, y: np.ndarray) -> Any:
        check_classification_targets(y)
        self.classes_, encoded = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class ({self.classes_.tolist()[0]!r}), but needs two")
        if self._family == "binomial":
            return encoded.astype(float)
        return pd.Categorical.from_codes(encoded, self.classes_.tolist())  # for messages to name

    def _weigh(self, y: Any, weight: np.ndarray) -> np.ndarray:
        if self.class_weight is None:
            return weight
        y = getattr(y, "codes", y)
        labels = self.classes_[y.astype(int)]
        factor = compute_class_weight(self.class_weight, classes=self.classes_, y=labels)
        if self.class_weight == "balanced":
            # By weight, not by rows, so that a weight still acts as a repeat does.
            totals = np.bincount(y.astype(int), weight)
            factor = totals.mean() / np.where(totals > 0, totals, 1)
        require(
            "class_weight", factor, lambda f: (f >= 0) & (f < np.inf), "finite and non-negative"
        )
        return weight * factor[y.astype(int)]

    def _keep(self, model: Model) -> None:
        super()._keep(model)
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        if self._family == "multinomial":  # a class with no weight is no part of the model
            self.classes_ = self.classes_[np.isin(self.classes_, model.classes or ())]
            if len(self.classes_) == 2:
                self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)

    def _logits(self, X: Any) -> np.ndarray:
        eta = self._linear_predictor(X)
        return np.pad(eta, ((0, 0), (1, 0))) if self._family == "binomial" else eta

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `classes_[1]`, (n,); or each of K classes' linear predictor, (n, K)."""
        eta = self._linear_predictor(X)
        return eta[:, 0] if self._family == "binomial" else eta

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class, (n,)."""
        likeliest = self._logits(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, (n, K)."""
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return log_softmax(self._logits(X), axis=1)


class OfQuantity(RegressorMixin, Estimator):
    """Least squares."""

    _family = "gaussian"

    def _encode(self, y: np.ndarray) -> np.ndarray:
        return y.astype(float)

    def predict(self, X: Any) -> np.ndarray:
        """The expected outcome, (n,)."""
        return self._linear_predictor(X)


class OfSurvival(Estimator):
    """Cox's model."""

    _family = "cox"

    def _validated(self, X: Any, y: Any) -> tuple[Any, Any]:
        X = validate_data(self, X, ensure_min_samples=2, **self._accepted)
        return X, as_survival(y, X.shape[0], allows_gaps=self.missing is not None)

    def _keep(self, model: Model) -> None:
        super()._keep(model)
        self._model = jax.device_get(model)

    def predict(self, X: Any) -> np.ndarray:
        """The logarithm of the relative risk, (n,). A greater one means an earlier event."""
        return self._linear_predictor(X)

    def predict_survival(self, X: Any, times: Any, strata: Any = None) -> np.ndarray:
        """The chance of no event up to each time, (n, T). `strata` is needed if the fit had any."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **self._accepted)
        with jax.enable_x64(self._model.coef.dtype == np.float64):
            return np.array(self._model.survival(X, times, strata=strata))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance index."""
        risk = np.unique(self.predict(X), return_inverse=True)[1].astype(np.float32)
        options = {"family": "cox", "sample_weight": sample_weight}
        data = prepare(risk[:, None], y, EVERYTHING, **options)[0]
        return float(_concordance(data.nameless(), risk))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


@jax.jit
def _concordance(data: Data, risk: jax.Array) -> jax.Array:
    return concordance(Cox().observed(data), risk, data.weight)
