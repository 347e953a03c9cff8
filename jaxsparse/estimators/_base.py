"""What every estimator does with its data. Each joins a kind of outcome to a method."""

import abc
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsparse._inputs.alignment import in_row_order
from jaxsparse._inputs.checks import (
    as_names,
    as_numbers,
    as_vector,
)
from jaxsparse._inputs.forking import require_own_process
from jaxsparse._inputs.identifiers import refuse_record_numbers
from jaxsparse._inputs.schema import Schema
from jaxsparse._inputs.sparse import is_sparse
from jaxsparse._inputs.survival import refuse_survival
from jaxsparse._results.fit import SingleFit, linear_of


class Estimator(BaseEstimator, abc.ABC):
    """Checks the data, solves, and keeps NumPy arrays."""

    fit_intercept: bool
    tol: float
    max_steps: int
    missing: str | None
    keep: Any

    @property
    @abc.abstractmethod
    def _family(self) -> str:
        """Its name, once y has been read."""

    @abc.abstractmethod
    def _solve(self, X: Any, y: Any, **options: Any) -> SingleFit:
        """Fit, and keep what is particular to the method."""

    def _validated(self, X: Any, y: Any) -> tuple[Any, Any]:
        refuse_survival(y)
        return validate_data(self, X, y, ensure_min_samples=2, **self._accepted)

    def _encode(self, y: Any) -> Any:
        return y

    def _weigh(self, y: Any, weight: np.ndarray) -> np.ndarray:
        return weight

    def _schema(self) -> Schema:
        names = getattr(self, "feature_names_in_", None)
        return Schema().named(as_names(names, self.n_features_in_))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to (n, p) numbers. A row of weight 0 has no effect."""
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **per_row: Any) -> Self:
        require_own_process()
        per_row = in_row_order(X, y=y, sample_weight=sample_weight, **per_row)
        y, sample_weight = per_row.pop("y"), per_row.pop("sample_weight")
        refuse_record_numbers(X, y, self.keep, getattr(self, "penalty_factor", None))
        X, y = self._validated(X, y)
        weight = np.ones(X.shape[0]) if sample_weight is None else sample_weight
        weight = as_vector("sample_weight", weight, X.shape[0], "row")
        y = self._encode(y)
        weight = self._weigh(y, weight)
        with jax.enable_x64(X.dtype == np.float64):
            model = self._solve(
                X,
                y,
                family=self._family,
                sample_weight=weight,
                fit_intercept=self.fit_intercept,
                missing=self.missing,
                tol=self.tol,
                max_steps=self.max_steps,
                keep=self._schema().select("keep", self.keep, X.shape[1]),
                **per_row,
            )
            self._keep(model)
        return self

    def _keep(self, model: SingleFit) -> None:
        self.coef_ = np.array(model.coef, float)
        self.intercept_: Any = linear_of(model).exact_intercept[0].tolist()
        self.converged_ = bool(model.converged)
        self.fill_values_ = model.fill_values

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        is_row = hasattr(X, "iloc") and X.ndim == 1 and len(X) == self.n_features_in_
        return validate_data(self, X.to_frame().T if is_row else X, reset=False, **self._accepted)

    def _linear_predictor(self, X: Any) -> np.ndarray:
        X = self._new_rows(X)
        selected = np.flatnonzero(np.atleast_2d(self.coef_).any(axis=0))
        X = X[:, selected]
        if is_sparse(X) and not np.isnan(X.data).any():
            return X @ self.coef_[..., selected].T + self.intercept_
        X = as_numbers("X", X)
        if self.fill_values_ is not None:
            X = np.where(np.isnan(X), self.fill_values_[selected], X)
        elif np.isnan(X).any():
            raise ValueError("X has NaN in a selected column; to predict such rows, use 'median'")
        return X @ self.coef_[..., selected].T + self.intercept_

    @property
    def _accepted(self) -> dict[str, Any]:
        return {
            "accept_sparse": ["csr", "csc"],
            "dtype": [np.float64, np.float32],
            "ensure_all_finite": "allow-nan" if self.missing else True,
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing is not None
        return tags
