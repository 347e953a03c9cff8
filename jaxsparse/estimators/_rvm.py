"""The relevance vector machine's estimators."""

from typing import Any, Self

import numpy as np

from jaxsparse._models.rvm import fit_rvm
from jaxsparse._results.fit import SingleFit
from jaxsparse._rvm.options import RVM_MAX_STEPS, RVM_TOL
from jaxsparse.estimators._base import Estimator
from jaxsparse.estimators._outcomes import OfClasses, OfQuantity


class _RVM(Estimator):
    def __init__(
        self,
        *,
        method: str = "sequential",
        fit_intercept: bool = True,
        max_features: int | None = None,
        missing: str | None = None,
        tol: float = RVM_TOL,
        max_steps: int = RVM_MAX_STEPS,
        keep: Any = None,
        recalibrate: bool = True,
    ) -> None:
        self.method = method
        self.fit_intercept = fit_intercept
        self.max_features = max_features
        self.missing = missing
        self.tol = tol
        self.max_steps = max_steps
        self.keep = keep
        self.recalibrate = recalibrate

    def fit(self, X: Any, y: Any, sample_weight: Any = None, row_groups: Any = None) -> Self:
        """Fit to (n, p) numbers. Rows with the same label in `row_groups` are held out together."""
        return self._fit(X, y, sample_weight, row_groups=row_groups)

    def _solve(self, X: Any, y: Any, **options: Any) -> SingleFit:
        options |= {"max_features": self.max_features, "recalibrate": self.recalibrate}
        fit = fit_rvm(X, y, method=self.method, **options)
        shift = np.asarray(fit.shift, float)
        if shift.shape == (2,):  # the other classes have no weight
            shift = np.diff(shift)
        self.slope_, self.shift_ = float(fit.slope), shift.tolist()
        self.coef_std_, self.alpha_ = np.array([fit.coef_std, fit.alpha], float)
        self.log_evidence_ = float(fit.log_evidence)
        if self._family == "gaussian":
            self.noise_std_ = float(fit.noise_std)
        return fit

    def _linear_predictor(self, X: Any) -> np.ndarray:
        return super()._linear_predictor(X) * self.slope_ + self.shift_


class RVMClassifier(OfClasses, _RVM):
    """The relevance vector machine for classes. Its arguments are as in `fit_rvm`.

    `class_weight` is as in `LassoClassifier`. The RVM takes the weights that result as counts.

    Attributes:
        coef_: (1, p) or (K, p) the posterior mode.
        intercept_: (1,) the log odds at x = 0, or (K,).
        slope_: With `shift_`, what rescales the mode's linear predictor, as in `RVMFit`.
        coef_std_: (p,) or (K, p) posterior standard deviations.
        alpha_: Prior precisions, likewise.
        log_evidence_: The log marginal likelihood.
        converged_: Whether the fit meets its certificate.
    """

    def __init__(
        self,
        *,
        method: str = "sequential",
        fit_intercept: bool = True,
        max_features: int | None = None,
        missing: str | None = None,
        tol: float = RVM_TOL,
        max_steps: int = RVM_MAX_STEPS,
        keep: Any = None,
        class_weight: Any = None,
        recalibrate: bool = True,
    ) -> None:
        super().__init__(
            method=method,
            fit_intercept=fit_intercept,
            max_features=max_features,
            missing=missing,
            tol=tol,
            max_steps=max_steps,
            keep=keep,
            recalibrate=recalibrate,
        )
        self.class_weight = class_weight


class RVMRegressor(OfQuantity, _RVM):
    """The relevance vector machine for a quantity.

    It has the arguments and attributes of `RVMClassifier`, except `class_weight`, and also
    `noise_std_`. `coef_` is (p,).
    """
