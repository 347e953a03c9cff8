"""scikit-learn estimators for the lasso and the relevance vector machine.

As in scikit-learn, they work in the precision of X, and their fitted attributes are NumPy arrays.
"""

import abc
import numbers
from typing import Any, ClassVar, Self

import jax
import numpy as np
import pandas as pd
from scipy.special import expit, log_expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsparse._api.cv import fit_cv
from jaxsparse._api.path import fit_glm
from jaxsparse._api.rvm import fit_rvm
from jaxsparse._inputs.alignment import warn_if_misaligned
from jaxsparse._inputs.checks import (
    as_choice,
    as_names,
    as_numbers,
    as_vector,
    require,
    require_length,
)
from jaxsparse._inputs.schema import Schema
from jaxsparse._path.options import MAX_STEPS
from jaxsparse._results.models import Model, linear_of
from jaxsparse._rvm.options import RVM_MAX_STEPS, RVM_TOL

__all__ = ["LassoClassifier", "LassoRegressor", "RVMClassifier", "RVMRegressor"]


class _Estimator(BaseEstimator, abc.ABC):
    _family: ClassVar[str]
    fit_intercept: bool
    tol: float
    max_steps: int
    missing: str | None
    keep: Any

    @abc.abstractmethod
    def _solve(self, X: np.ndarray, y: np.ndarray, **options: Any) -> Model:
        """Fit, and keep what is particular to the method."""

    def _encode(self, y: np.ndarray) -> np.ndarray:
        return y.astype(float)

    def _weigh(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return weight

    def _schema(self) -> Schema:
        names = getattr(self, "feature_names_in_", None)
        return Schema().named(as_names(names, self.n_features_in_))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to (n, p) numbers. A row of weight 0 has no effect."""
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **per_row: Any) -> Self:
        warn_if_misaligned(X, y=y, sample_weight=sample_weight, **per_row)
        X, y = validate_data(self, X, y, ensure_min_samples=2, **self._accepted)
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        weight = as_vector("sample_weight", weight, len(y), "row")
        y = self._encode(y)
        weight = self._weigh(y, weight)
        X = as_numbers("X", X)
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
            coef, intercept = np.array(model.coef, float), linear_of(model).exact_intercept
            self.converged_ = bool(model.converged)
        self.coef_ = coef[None] if self._family == "binomial" else coef
        self.intercept_ = intercept if self._family == "binomial" else float(intercept[0])
        self.fill_values_ = model.fill_values
        return self

    def _linear_predictor(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **self._accepted)
        selected = np.flatnonzero(self.coef_)
        X = as_numbers("X", (X.tocsc() if hasattr(X, "tocsc") else X)[:, selected])
        if self.fill_values_ is not None:
            X = np.where(np.isnan(X), self.fill_values_[selected], X)
        elif np.isnan(X).any():
            raise ValueError("X has NaN in a selected column; to predict such rows, use 'median'")
        return X @ self.coef_.ravel()[selected] + self.intercept_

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


class _Classifier(ClassifierMixin, _Estimator):
    _family = "binomial"
    class_weight: Any

    def _encode(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(y)
        if (kind := type_of_target(y, input_name="y")) != "binary":
            raise ValueError(
                f"Only binary classification is supported. The type of the target is {kind}; "
                "wrap the estimator in OneVsRestClassifier"
            )
        self.classes_, encoded = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class ({self.classes_.tolist()[0]!r}), but needs two")
        return encoded.astype(float)

    def _weigh(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        if self.class_weight is None:
            return weight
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

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `classes_[1]`, (n,)."""
        return self._linear_predictor(X)

    def predict(self, X: Any) -> np.ndarray:
        """The more probable class, (n,)."""
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(int)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, (n, 2)."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return log_expit(np.outer(self.decision_function(X), [-1, 1]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class _Regressor(RegressorMixin, _Estimator):
    _family = "gaussian"

    def predict(self, X: Any) -> np.ndarray:
        """The expected outcome, (n,)."""
        return self._linear_predictor(X)


class _Lasso(_Estimator):
    def __init__(
        self,
        lam: float | None = None,
        *,
        l1_ratio: float = 1.0,
        cv: Any = 10,
        metric: str = "deviance",
        rule: str = "min",
        n_lambdas: int = 100,
        lambda_min_ratio: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        missing: str | None = None,
        tol: float = 1e-4,
        max_steps: int = MAX_STEPS,
        random_state: Any = 0,
        keep: Any = None,
        penalty_factor: Any = None,
        feature_groups: Any = None,
        within_groups: float = 0.0,
    ) -> None:
        self.lam = lam
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.metric = metric
        self.rule = rule
        self.n_lambdas = n_lambdas
        self.lambda_min_ratio = lambda_min_ratio
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.missing = missing
        self.tol = tol
        self.max_steps = max_steps
        self.random_state = random_state
        self.keep = keep
        self.penalty_factor = penalty_factor
        self.feature_groups = feature_groups
        self.within_groups = within_groups

    def fit(self, X: Any, y: Any, sample_weight: Any = None, row_groups: Any = None) -> Self:
        """Fit to (n, p) numbers. Rows with the same label in `row_groups` are held out together."""
        return self._fit(X, y, sample_weight, row_groups=row_groups)

    def _solve(self, X: np.ndarray, y: np.ndarray, **options: Any) -> Model:
        options |= {"l1_ratio": self.l1_ratio, "standardize": self.standardize}
        options["feature_groups"] = self._schema().in_order("feature_groups", self.feature_groups)
        options["within_groups"] = self.within_groups
        rule = as_choice("rule", self.rule, ("min", "1se"))
        groups = _numbered(options.pop("row_groups"), len(y))
        if (factor := self.penalty_factor) is not None:
            if np.ndim(factor):
                factor = self._schema().spread("penalty_factor", factor, self.n_features_in_)
            options["penalty_factor"] = factor
        if self.lam is not None:
            fit = fit_glm(X, y, self.lam, **options)
        else:
            weight, ratio = options["sample_weight"], self.lambda_min_ratio
            ratio = _default_ratio(X[weight > 0]) if ratio is None else ratio
            options |= {"metric": self.metric, "n_lambdas": self.n_lambdas}
            options |= self._folds(X, y, weight, groups)
            cv = fit_cv(X, y, lambda_min_ratio=ratio, **options)
            self.lambdas_, self.cv_mean_, self.cv_se_ = map(np.array, (cv.lambdas, cv.mean, cv.se))
            fit = cv.best if rule == "min" else cv.best_1se
        self.lam_ = float(fit.lam)
        return fit

    def _folds(
        self, X: np.ndarray, y: np.ndarray, weight: np.ndarray, groups: np.ndarray | None
    ) -> dict[str, Any]:
        if isinstance(self.cv, numbers.Integral):
            seed = self.random_state
            if not isinstance(seed, numbers.Integral):
                seed = check_random_state(seed).randint(2**31 - 1)
            count = int(np.count_nonzero(weight))
            if groups is not None:
                count = len(np.unique(groups[weight > 0]))
            return {"n_folds": min(int(self.cv), max(count, 2)), "key": seed, "row_groups": groups}
        n = len(y)
        splitter = check_cv(self.cv, y, classifier=self._family == "binomial")
        drawn = splitter.split(X, y, groups)
        splits = [[np.arange(n)[side] for side in split] for split in drawn]
        if groups is not None and any(np.isin(groups[a], groups[b]).any() for a, b in splits):
            raise ValueError("cv divides one of row_groups; use a number of folds, or GroupKFold")
        folds = np.zeros(len(y), int)
        for number, (_, test) in enumerate(splits):
            folds[test] = number
        if sum(len(test) for _, test in splits) != n or not all(
            np.array_equal(np.sort(train), np.flatnonzero(folds != number))
            for number, (train, _) in enumerate(splits)
        ):
            raise ValueError(
                "cv must hold out each row once, and train on the rest, as KFold does; "
                "for other splits, search over lam with GridSearchCV"
            )
        return {"n_folds": len(splits), "folds": folds}


def _numbered(row_groups: Any, n: int) -> np.ndarray | None:
    if row_groups is None:
        return None
    labels = np.asarray(row_groups, object)
    require_length("row_groups", labels, n, "row")
    require("row_groups", labels, pd.notna, "free of missing labels")
    return pd.factorize(labels)[0]


class _RVM(_Estimator):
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

    def _solve(self, X: np.ndarray, y: np.ndarray, **options: Any) -> Model:
        fit = fit_rvm(X, y, method=self.method, max_features=self.max_features, **options)
        self.coef_std_, self.alpha_ = np.array([fit.coef_std, fit.alpha], float)
        self.log_evidence_ = float(fit.log_evidence)
        if self._family == "gaussian":
            self.noise_std_ = float(fit.noise_std)
        return fit


class LassoClassifier(_Classifier, _Lasso):
    """Logistic regression of two classes, with a lasso or elastic-net penalty.

    Args:
        lam: The penalty's strength, as in `fit_glm`. With None, it is cross-validated.
        cv: The number of folds, or a splitter such as `KFold` that holds out each row once.
        rule: "min" takes the best lambda, and "1se" the largest within a standard error of it.
        random_state: The seed of the folds.
        class_weight: "balanced", or a mapping from each class to a factor of its rows' weights.
        l1_ratio: This and the other arguments are those of `fit_cv`.

    Attributes:
        coef_: (1, p) coefficients, on the scale of X.
        intercept_: (1,) the log odds at x = 0.
        lam_: The lambda of the fit.
        lambdas_: The grid, if it was cross-validated; with the curve in `cv_mean_` and `cv_se_`.
        converged_: Whether the fit meets its certificate.
    """

    # scikit-learn reads an estimator's parameters from its own signature.
    def __init__(
        self,
        lam: float | None = None,
        *,
        l1_ratio: float = 1.0,
        cv: Any = 10,
        metric: str = "deviance",
        rule: str = "min",
        n_lambdas: int = 100,
        lambda_min_ratio: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        missing: str | None = None,
        tol: float = 1e-4,
        max_steps: int = MAX_STEPS,
        random_state: Any = 0,
        keep: Any = None,
        penalty_factor: Any = None,
        feature_groups: Any = None,
        within_groups: float = 0.0,
        class_weight: Any = None,
    ) -> None:
        super().__init__(
            lam=lam,
            l1_ratio=l1_ratio,
            cv=cv,
            metric=metric,
            rule=rule,
            n_lambdas=n_lambdas,
            lambda_min_ratio=lambda_min_ratio,
            fit_intercept=fit_intercept,
            standardize=standardize,
            missing=missing,
            tol=tol,
            max_steps=max_steps,
            random_state=random_state,
            keep=keep,
            penalty_factor=penalty_factor,
            feature_groups=feature_groups,
            within_groups=within_groups,
        )
        self.class_weight = class_weight


class LassoRegressor(_Regressor, _Lasso):
    """Least squares with a lasso or elastic-net penalty.

    It has the arguments and attributes of `LassoClassifier`, except `class_weight`.
    `coef_` is (p,).
    """


class RVMClassifier(_Classifier, _RVM):
    """The relevance vector machine for two classes. Its arguments are as in `fit_rvm`.

    `class_weight` is as in `LassoClassifier`. The RVM takes the weights that result as counts.

    Attributes:
        coef_: (1, p) the posterior mode, at which the probabilities are taken.
        intercept_: (1,) the log odds at x = 0.
        coef_std_: (p,) posterior standard deviations.
        alpha_: (p,) prior precisions.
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


class RVMRegressor(_Regressor, _RVM):
    """The relevance vector machine for a quantity.

    It has the arguments and attributes of `RVMClassifier`, except `class_weight`, and also
    `noise_std_`. `coef_` is (p,).
    """


def _default_ratio(X: np.ndarray) -> float:
    """That of `fit_path`, but counting distinct rows: a repeat then acts as a weight does."""
    return 0.01 if len({hash(row.tobytes()) for row in X}) < X.shape[1] else 1e-4
