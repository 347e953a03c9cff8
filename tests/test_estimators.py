"""The scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxsparse as js
from jaxsparse.estimators import LassoClassifier, LassoRegressor, RVMClassifier, RVMRegressor
from tests.problems import make, standardise

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at the small end")
X, y = make("tall")


@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
@parametrize_with_checks([LassoClassifier(), LassoRegressor(), RVMClassifier(), RVMRegressor()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_padding_changes_neither_the_folds_nor_the_fit():
    labels = np.where(y == 1, "ill", "healthy")
    single = np.float32(X)
    lasso, rvm = LassoClassifier(random_state=3).fit(single, labels), RVMClassifier().fit(X, labels)
    cv = js.fit_cv(X, y, key=3)
    np.testing.assert_allclose(lasso.cv_mean_, cv.mean, rtol=1e-3)
    np.testing.assert_allclose(lasso.predict_proba(X)[:, 1], cv.best.predict(X), atol=1e-3)
    np.testing.assert_allclose(rvm.coef_[0], js.fit_rvm(X, y).coef, atol=1e-3)
    assert np.mean(lasso.predict(X) == labels) > 0.7


def test_the_regressor_agrees_with_scikit_learn():
    X, y = make("tall", "gaussian")
    Z, folds = standardise(X), KFold(3)
    ours = LassoRegressor(cv=folds, standardize=False, tol=1e-9).fit(Z, y)
    theirs = LassoCV(alphas=ours.lambdas_, cv=folds, tol=1e-12).fit(Z, y)
    np.testing.assert_allclose(ours.cv_mean_, theirs.mse_path_.mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(
        ours.predict(Z), Lasso(ours.lam_, tol=1e-12).fit(Z, y).predict(Z), 1e-5
    )
    with pytest.raises(ValueError, match="cv must hold out each row once"):
        LassoRegressor(cv=TimeSeriesSplit(3)).fit(Z, y)


def test_a_search_compiles_once_and_its_result_pickles(compilations):
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    selector = SelectFromModel(LassoClassifier(lam=0.06)).fit(frame, y)
    assert list(selector.get_support()) == list(selector.estimator_.coef_[0] != 0)
    assert {"a", "b"} <= set(selector.get_feature_names_out()) != set(frame)
    compilations.clear()
    grid = {"lassoclassifier__lam": [0.01, 1.0], "lassoclassifier__l1_ratio": [0.5, 1.0]}
    search = GridSearchCV(make_pipeline(StandardScaler(), LassoClassifier()), grid, cv=7).fit(X, y)
    assert not compilations
    assert search.best_params_["lassoclassifier__lam"] == 0.01
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def test_missing_values_are_filled_from_the_training_rows():
    gappy = np.where(np.eye(*X.shape), np.nan, X)
    filled = np.where(np.isnan(gappy), np.nanmedian(gappy, axis=0), X)
    fit = RVMClassifier(missing="median").fit(gappy, y)
    expected = RVMClassifier().fit(filled, y).predict_proba(filled[:8])
    np.testing.assert_allclose(fit.predict_proba(gappy[:8]), expected)
