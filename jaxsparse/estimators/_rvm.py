"""The relevance vector machine's estimators."""

from typing import Any

import numpy as np

from jaxsparse._api.rvm import fit_rvm
from jaxsparse._results.models import Model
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
    ) -> None:
        self.method = method
        self.fit_intercept = fit_intercept
        self.max_features = max_features
        self.missing = missing
        self.tol = tol
        self.max_steps = max_steps
        self.keep = keep

    def _solve(self, X: Any, y: Any, **options: Any) -> Model:
        fit = fit_rvm(X, y, method=self.method, max_features=self.max_features, **options)
        self.coef_std_, self.alpha_ = np.array([fit.coef_std, fit.alpha], float)
        self.log_evidence_ = float(fit.log_evidence)
        if self._family == "gaussian":
            self.noise_std_ = float(fit.noise_std)
        return fit


class RVMClassifier(OfClasses, _RVM):
    """The relevance vector machine for classes. Its arguments are as in `fit_rvm`.

    `class_weight` is as in `LassoClassifier`. The RVM takes the weights that result as counts.

    Attributes:
        coef_: (1, p) or (K, p) the posterior mode, at which the probabilities are taken.
        intercept_: (1,) the log odds at x = 0, or (K,).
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
    ) -> None:
        super().__init__(
            method=method,
            fit_intercept=fit_intercept,
            max_features=max_features,
            missing=missing,
            tol=tol,
            max_steps=max_steps,
            keep=keep,
        )
        self.class_weight = class_weight


class RVMRegressor(OfQuantity, _RVM):
    """The relevance vector machine for a quantity.

    It has the arguments and attributes of `RVMClassifier`, except `class_weight`, and also
    `noise_std_`. `coef_` is (p,).
    """
