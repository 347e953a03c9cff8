"""scikit-learn estimators for the lasso and the relevance vector machine.

As in scikit-learn, they work in the precision of X, and their fitted attributes are NumPy arrays.
"""

import abc
import numbers
from typing import Any, ClassVar, Self

import jax
import numpy as np
from scipy.special import expit, log_expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsparse._core.checks import as_choice, as_numbers, as_vector
from jaxsparse.glm.fit import fit_glm
from jaxsparse.glm.options import MAX_STEPS
from jaxsparse.models import Model
from jaxsparse.rvm import options as rvm
from jaxsparse.rvm.fit import fit_rvm
from jaxsparse.selection.cv import fit_cv

__all__ = ["LassoClassifier", "LassoRegressor", "RVMClassifier", "RVMRegressor"]

_FEWEST_ROWS, _FEWEST_COLUMNS = 128, 16


class _Estimator(BaseEstimator, abc.ABC):
    _family: ClassVar[str]
    fit_intercept: bool
    tol: float
    max_steps: int
    missing: str | None

    @abc.abstractmethod
    def _solve(self, rows: "_Padded", **options: Any) -> Model:
        """Fit, and keep what is particular to the method."""

    def _encode(self, y: np.ndarray) -> np.ndarray:
        return y.astype(float)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to (n, p) numbers. A row of weight 0 has no effect."""
        X, y = validate_data(self, X, y, ensure_min_samples=2, **self._accepted)
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        weight = as_vector("sample_weight", weight, len(y), "row")
        rows = _Padded(as_numbers("X", X), self._encode(y), weight)
        with jax.enable_x64(X.dtype == np.float64):
            model = self._solve(
                rows,
                family=self._family,
                sample_weight=rows.weight,
                fit_intercept=self.fit_intercept,
                missing=self.missing,
                tol=self.tol,
                max_steps=self.max_steps,
            )
            coef, intercept = rows.own_columns(model.coef), model._linear.exact_intercept
            self.converged_ = bool(model.converged)
        self.coef_ = coef[None] if self._family == "binomial" else coef
        self.intercept_ = intercept if self._family == "binomial" else float(intercept[0])
        self.fill_values_ = None if (fill := model.fill_values) is None else rows.own_columns(fill)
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

    def _solve(self, rows: "_Padded", **options: Any) -> Model:
        options |= {"l1_ratio": self.l1_ratio, "standardize": self.standardize}
        rule = as_choice("rule", self.rule, ("min", "1se"))
        if self.lam is not None:
            fit = fit_glm(rows.X, rows.y, self.lam, **options)
        else:
            ratio = rows.default_ratio() if self.lambda_min_ratio is None else self.lambda_min_ratio
            options |= {"metric": self.metric, "n_lambdas": self.n_lambdas, **self._folds(rows)}
            cv = fit_cv(rows.X, rows.y, lambda_min_ratio=ratio, **options)
            self.lambdas_, self.cv_mean_, self.cv_se_ = map(np.array, (cv.lambdas, cv.mean, cv.se))
            fit = cv.best if rule == "min" else cv.best_1se
        self.lam_ = float(fit.lam)
        return fit

    def _folds(self, rows: "_Padded") -> dict[str, Any]:
        if isinstance(self.cv, numbers.Integral):
            seed = self.random_state
            if not isinstance(seed, numbers.Integral):
                seed = check_random_state(seed).randint(2**31 - 1)
            return {
                "n_folds": min(int(self.cv), max(np.count_nonzero(rows.weight), 2)),
                "key": seed,
            }
        n = rows.shape[0]
        splitter = check_cv(self.cv, rows.y[:n], classifier=self._family == "binomial")
        splits = [
            [np.arange(n)[side] for side in s] for s in splitter.split(rows.X[:n], rows.y[:n])
        ]
        folds = np.zeros(len(rows.y), int)
        for number, (_, test) in enumerate(splits):
            folds[test] = number
        if sum(len(test) for _, test in splits) != n or not all(
            np.array_equal(np.sort(train), np.flatnonzero(folds[:n] != number))
            for number, (train, _) in enumerate(splits)
        ):
            raise ValueError(
                "cv must hold out each row once, and train on the rest, as KFold does; "
                "for other splits, search over lam with GridSearchCV"
            )
        return {"n_folds": len(splits), "folds": folds}


class _RVM(_Estimator):
    def __init__(
        self,
        *,
        method: str = "sequential",
        fit_intercept: bool = True,
        max_features: int | None = None,
        missing: str | None = None,
        tol: float = rvm.TOL,
        max_steps: int = rvm.MAX_STEPS,
    ) -> None:
        self.method = method
        self.fit_intercept = fit_intercept
        self.max_features = max_features
        self.missing = missing
        self.tol = tol
        self.max_steps = max_steps

    def _solve(self, rows: "_Padded", **options: Any) -> Model:
        fit = fit_rvm(rows.X, rows.y, method=self.method, max_features=self.max_features, **options)
        self.coef_std_, self.alpha_ = map(rows.own_columns, (fit.coef_std, fit.alpha))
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
        l1_ratio: This and the other arguments are those of `fit_cv`.

    Attributes:
        coef_: (1, p) coefficients, on the scale of X.
        intercept_: (1,) the log odds at x = 0.
        lam_: The lambda of the fit.
        lambdas_: The grid, if it was cross-validated; with the curve in `cv_mean_` and `cv_se_`.
        converged_: Whether the fit meets its certificate.
    """


class LassoRegressor(_Regressor, _Lasso):
    """Least squares with a lasso or elastic-net penalty.

    It has the arguments and attributes of `LassoClassifier`; `coef_` is (p,).
    """


class RVMClassifier(_Classifier, _RVM):
    """The relevance vector machine for two classes. Its arguments are as in `fit_rvm`.

    Attributes:
        coef_: (1, p) the posterior mode, at which the probabilities are taken.
        intercept_: (1,) the log odds at x = 0.
        coef_std_: (p,) posterior standard deviations.
        alpha_: (p,) prior precisions.
        log_evidence_: The log marginal likelihood.
        converged_: Whether the fit meets its certificate.
    """


class RVMRegressor(_Regressor, _RVM):
    """The relevance vector machine for a quantity.

    It has the arguments and attributes of `RVMClassifier`, and `noise_std_`; `coef_` is (p,).
    """


class _Padded:
    """Data in one of few shapes, so that a search's folds do not each compile a program.

    The added rows have no weight and the added columns are 0, so neither changes the fit.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
        self.shape = n, p = X.shape
        more_rows = (0, _round_up(max(n, _FEWEST_ROWS)) - n)
        self.X = np.pad(X, (more_rows, (0, _round_up(max(p, _FEWEST_COLUMNS)) - p)))
        self.y, self.weight = np.pad(y, more_rows, "edge"), np.pad(weight, more_rows)

    def own_columns(self, values: Any) -> np.ndarray:
        return np.array(values, float)[: self.shape[1]]

    def default_ratio(self) -> float:
        """That of `fit_path`, but counting distinct rows: a repeat then acts as a weight does."""
        rows = {hash(row.tobytes()) for row in self.X[self.weight > 0]}
        return 0.01 if len(rows) < self.shape[1] else 1e-4


def _round_up(size: int) -> int:
    """To one of eight sizes in each doubling."""
    step = 2 ** (size.bit_length() - 4)
    return -(-size // step) * step
