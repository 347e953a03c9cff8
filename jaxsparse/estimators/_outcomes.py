"""How an estimator reads and predicts classes, or a quantity."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsparse._inputs.alignment import in_class_order, in_row_order
from jaxsparse._inputs.cells import is_frame
from jaxsparse._inputs.checks import as_numbers, require
from jaxsparse._inputs.survival import refuse_survival
from jaxsparse._results.fit import SingleFit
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

    def _keep(self, model: SingleFit) -> None:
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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        return super().score(X, **in_row_order(X, y=y, sample_weight=sample_weight))


class OfQuantity(RegressorMixin, Estimator):
    """Least squares."""

    _family = "gaussian"

    def _encode(self, y: np.ndarray) -> np.ndarray:
        return y.astype(float)

    def predict(self, X: Any) -> np.ndarray:
        """The expected outcome, (n,)."""
        return self._linear_predictor(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        return super().score(X, **in_row_order(X, y=y, sample_weight=sample_weight))


class OfQuantities(OfQuantity):
    """Least squares for a column of y each."""

    _outcomes: tuple[Any, ...] | None = None  # their names

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The outcomes' mean R². After a fit to a frame, a frame's columns are matched by name."""
        check_is_fitted(self)
        y = y if self._outcomes is None else in_class_order("y", y, self._outcomes)
        return super().score(X, y, sample_weight)

    def _validated(self, X: Any, y: Any) -> tuple[Any, Any]:
        refuse_survival(y)
        self._outcomes = tuple(y.columns) if is_frame(y) else None
        X, y = validate_data(self, X, y, ensure_min_samples=2, multi_output=True, **self._accepted)
        if y.ndim != 2:
            raise ValueError(
                f"y must have a column for each outcome, but its shape is {y.shape}; for one "
                "outcome, use LassoRegressor"
            )
        return X, as_numbers("y", y)

    def _keep(self, model: SingleFit) -> None:
        super()._keep(model)
        self.intercept_ = np.array(self.intercept_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        return tags
