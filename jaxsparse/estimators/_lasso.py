"""The penalised estimators."""

import numbers
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from jaxsparse._families import FAMILIES
from jaxsparse._inputs.checks import (
    as_choice,
    require,
    require_length,
)
from jaxsparse._inputs.sparse import as_compressed, is_sparse
from jaxsparse._inputs.survival import Survival
from jaxsparse._models.cv import fit_cv
from jaxsparse._models.path import fit_glm
from jaxsparse._path.grid import DefaultRatio, default_ratio
from jaxsparse._path.options import MAX_STEPS
from jaxsparse._results.fit import SingleFit
from jaxsparse.estimators._base import Estimator
from jaxsparse.estimators._outcomes import OfClasses, OfQuantities, OfQuantity
from jaxsparse.estimators._survival import OfSurvival


class _Lasso(Estimator):
    def __init__(
        self,
        lam: float | None = None,
        *,
        l1_ratio: Any = 1.0,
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
        penalty: str = "lasso",
        gamma: Any = None,
        slope_weights: Any = None,
        screen: int | None = None,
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
        self.penalty = penalty
        self.gamma = gamma
        self.slope_weights = slope_weights
        self.screen = screen

    def fit(self, X: Any, y: Any, sample_weight: Any = None, row_groups: Any = None) -> Self:
        """Fit to (n, p) numbers. Rows with the same label in `row_groups` are held out together."""
        return self._fit(X, y, sample_weight, row_groups=row_groups)

    def _solve(self, X: Any, y: Any, **options: Any) -> SingleFit:
        names = ("l1_ratio", "standardize", "within_groups", "penalty", "gamma", "slope_weights")
        options |= {name: getattr(self, name) for name in (*names, "screen")}
        options["feature_groups"] = self._schema().in_order("feature_groups", self.feature_groups)
        rule = as_choice("rule", self.rule, ("min", "1se"))
        groups = _numbered(options.pop("row_groups"), X.shape[0])
        if (factor := self.penalty_factor) is not None:
            if np.ndim(factor):
                factor = self._schema().spread("penalty_factor", factor, self.n_features_in_)
            options["penalty_factor"] = factor
        if self.lam is not None:
            fit = fit_glm(X, y, self.lam, **options)
            self.l1_ratio_ = float(self.l1_ratio)
        else:
            weight, ratio = options["sample_weight"], self.lambda_min_ratio
            ratio = _default_ratio(X, y, weight, self._family) if ratio is None else ratio
            options |= {"metric": self.metric, "n_lambdas": self.n_lambdas}
            options |= self._folds(X, y, weight, groups)
            cv = fit_cv(X, y, lambda_min_ratio=ratio, **options)
            self.lambdas_, self.cv_mean_, self.cv_se_ = map(np.array, (cv.lambdas, cv.mean, cv.se))
            mixes = np.ravel(self.l1_ratio)  # as they were given, before any rounding
            self.l1_ratio_ = float(mixes[np.argmin(np.abs(mixes - float(cv.l1_ratio)))])
            fit = cv.best if rule == "min" else cv.best_1se
        self.lam_ = float(fit.lam)
        return fit

    def _folds(
        self, X: Any, y: Any, weight: np.ndarray, groups: np.ndarray | None
    ) -> dict[str, Any]:
        if isinstance(self.cv, numbers.Integral):
            seed = self.random_state
            if not isinstance(seed, numbers.Integral):
                seed = check_random_state(seed).randint(2**31 - 1)
            count = int(np.count_nonzero(weight))
            if groups is not None:
                count = len(np.unique(groups[weight > 0]))
            return {"n_folds": min(int(self.cv), max(count, 2)), "key": seed, "row_groups": groups}
        n, y = len(weight), y.event if isinstance(y, Survival) else y
        splitter = check_cv(self.cv, y, classifier=self._family != "gaussian")
        drawn = splitter.split(X, y, groups)
        splits = [[np.arange(n)[side] for side in split] for split in drawn]
        if groups is not None and any(np.isin(groups[a], groups[b]).any() for a, b in splits):
            raise ValueError("cv divides one of row_groups; use a number of folds, or GroupKFold")
        folds = np.zeros(n, int)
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


class LassoClassifier(OfClasses, _Lasso):
    """Logistic regression, or multinomial for K > 2 classes, with a lasso or elastic-net penalty.

    Args:
        lam: The penalty's strength, as in `fit_glm`. With None, it is cross-validated.
        cv: The number of folds, or a splitter such as `KFold` that holds out each row once.
        rule: "min" takes the best lambda, and "1se" the largest within a standard error of it.
        random_state: The seed of the folds.
        class_weight: "balanced", or a mapping from each class to a factor of its rows' weights.
        grouped: Whether a feature enters for all K classes together.
        l1_ratio: This, `penalty` and the other arguments are those of `fit_cv`.

    Attributes:
        coef_: (1, p) or (K, p) coefficients, on the scale of X.
        intercept_: (1,) the log odds at x = 0, or (K,).
        lam_: The lambda of the fit.
        l1_ratio_: Its `l1_ratio`: the best, if a list was given.
        lambdas_: The grid, if it was cross-validated; with the curve in `cv_mean_` and `cv_se_`.
            One that ended early repeats its last point.
        converged_: Whether the fit meets its certificate.
    """

    grouped = False

    # scikit-learn reads an estimator's parameters from its own signature.
    def __init__(
        self,
        lam: float | None = None,
        *,
        l1_ratio: Any = 1.0,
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
        penalty: str = "lasso",
        gamma: Any = None,
        slope_weights: Any = None,
        screen: int | None = None,
        class_weight: Any = None,
        grouped: bool = False,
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
            penalty=penalty,
            gamma=gamma,
            slope_weights=slope_weights,
            screen=screen,
        )
        self.class_weight = class_weight
        self.grouped = grouped

    def _solve(self, X: Any, y: Any, **options: Any) -> SingleFit:
        return super()._solve(X, y, grouped=self._family != "binomial" and self.grouped, **options)


class LassoRegressor(OfQuantity, _Lasso):
    """Least squares with a lasso or elastic-net penalty.

    It has the arguments and attributes of `LassoClassifier`, except `class_weight` and `grouped`.
    `coef_` is (p,).
    """


class MultiTaskLassoRegressor(OfQuantities, _Lasso):
    """Least squares for m outcomes on one support. `y` is (n, m).

    It has the arguments and attributes of `LassoRegressor`. `coef_` is (m, p), and `intercept_`
    (m,). With `standardize=False`, `lam` is the `alpha` of scikit-learn's `MultiTaskLasso`.
    """


class LassoCox(OfSurvival, _Lasso):
    """Cox's model with a lasso or elastic-net penalty.

    `y` is a `Survival`, or a record array of scikit-survival. It has the arguments and attributes
    of `LassoRegressor`, with `ties` in place of `fit_intercept`.
    """

    def __init__(
        self,
        lam: float | None = None,
        *,
        l1_ratio: Any = 1.0,
        cv: Any = 10,
        metric: str = "deviance",
        rule: str = "min",
        n_lambdas: int = 100,
        lambda_min_ratio: float | None = None,
        ties: str = "efron",
        standardize: bool = True,
        missing: str | None = None,
        tol: float = 1e-4,
        max_steps: int = MAX_STEPS,
        random_state: Any = 0,
        keep: Any = None,
        penalty_factor: Any = None,
        feature_groups: Any = None,
        within_groups: float = 0.0,
        penalty: str = "lasso",
        gamma: Any = None,
        slope_weights: Any = None,
        screen: int | None = None,
    ) -> None:
        super().__init__(
            lam=lam,
            l1_ratio=l1_ratio,
            cv=cv,
            metric=metric,
            rule=rule,
            n_lambdas=n_lambdas,
            lambda_min_ratio=lambda_min_ratio,
            standardize=standardize,
            missing=missing,
            tol=tol,
            max_steps=max_steps,
            random_state=random_state,
            keep=keep,
            penalty_factor=penalty_factor,
            feature_groups=feature_groups,
            within_groups=within_groups,
            penalty=penalty,
            gamma=gamma,
            slope_weights=slope_weights,
            screen=screen,
        )
        self.ties = ties

    def _solve(self, X: Any, y: Any, **options: Any) -> SingleFit:
        return super()._solve(X, y, ties=self.ties, **options)


def _default_ratio(X: Any, y: Any, weight: np.ndarray, family: str) -> DefaultRatio:
    """That of `fit_path`, but counting distinct rows: a repeat then acts as a weight does."""
    if is_sparse(X):
        by_row = as_compressed(X.T)
        rows = np.split(np.c_[by_row.indices, by_row.data], by_row.indptr[1:-1])
    else:
        rows = X
    codes, counted = np.array([hash(row.tobytes()) for row in rows]), weight > 0
    if isinstance(y, Survival):
        kinds = [y.event == 1]
    else:
        kinds = [counted] if family == "gaussian" else [y == own for own in pd.unique(y[counted])]
    n_events = min((len(np.unique(codes[counted & kind])) for kind in kinds), default=0)
    return DefaultRatio(default_ratio(n_events, X.shape[1], FAMILIES[family].outcome))
