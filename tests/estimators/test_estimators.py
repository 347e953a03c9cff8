"""The scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from packaging.version import Version
from sklearn.base import is_classifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxsparse as js
from jaxsparse._inputs import buckets
from jaxsparse.estimators import (
    LassoClassifier,
    LassoCox,
    LassoRegressor,
    MultiTaskLassoRegressor,
    RVMClassifier,
    RVMRegressor,
)
from tests.joint import pairs_in_order
from tests.problems import make, make_classes, make_survival, standardise

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at the small end")
X, y = make("tall")


@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
@parametrize_with_checks(
    [
        LassoClassifier(),
        LassoRegressor(),
        MultiTaskLassoRegressor(0.01),
        RVMClassifier(),
        RVMRegressor(),
    ]
)
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    monkeypatch.setattr(buckets, "_SMALLEST", 64)  # so that their many small shapes are one
    is_old = Version(sklearn.__version__) < Version("1.7")
    if is_old and is_classifier(estimator) and "sample_weight_equivalence" in check.func.__name__:
        pytest.skip("scikit-learn 1.6 gives the two fits different labels")
    if "sample_weight_equivalence" in check.func.__name__ and hasattr(estimator, "recalibrate"):
        # Folds part a row's copies, but not its weight. For `cv`, the check sets the folds itself.
        estimator = type(estimator)(recalibrate=False)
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


@pytest.mark.parametrize(
    "estimator", [LassoClassifier(10.0), LassoRegressor(10.0), RVMClassifier()]
)
def test_a_feature_can_be_kept_by_name_position_or_mask(estimator):
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    for keep in (None, "g", [6], np.arange(8) == 6):
        assert (estimator.set_params(keep=keep).fit(frame, y).coef_.ravel()[6] != 0) == bool(
            keep is not None
        )
    with pytest.raises(ValueError, match="none of the 8 features"):
        estimator.set_params(keep=[8]).fit(frame, y)


def test_penalty_factors_go_by_their_labels():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    factor = pd.Series([np.inf, 1, 2, 1, 1, 1, 0, 1], frame.columns)
    fit = LassoClassifier(0.03, penalty_factor=factor[::-1]).fit(frame, y)
    expected = js.fit_glm(X, y, 0.03, penalty_factor=factor.to_numpy())
    np.testing.assert_allclose(fit.coef_[0], expected.coef, atol=1e-3)
    with pytest.raises(ValueError, match="the row labels of y are shuffled"):
        fit.fit(frame, pd.Series(y)[::-1])


@pytest.mark.parametrize("estimator", [LassoClassifier(0.03), RVMClassifier()])
def test_class_weights_multiply_the_rows_weights(estimator):
    labels, weight = np.where(y == 1, "ill", "well"), 1.0 + np.arange(120) % 3
    totals = np.where(y == 1, weight @ y, weight @ (1 - y))
    for class_weight, factor in (({"ill": 3}, 1 + 2 * y), ("balanced", weight.sum() / 2 / totals)):
        expected = estimator.set_params(class_weight=None).fit(X, labels, weight * factor).coef_
        fit = estimator.set_params(class_weight=class_weight).fit(X, labels, weight)
        np.testing.assert_allclose(fit.coef_, expected, atol=1e-9)
    with pytest.raises(ValueError, match="class_weight"):
        estimator.set_params(class_weight={"sick": 3}).fit(X, labels)


def test_groups_of_rows_are_held_out_together():
    single, groups = np.float32(X), [f"p{i // 3}" for i in range(120)]
    fit = LassoClassifier().fit(single, y, row_groups=groups)
    np.testing.assert_allclose(fit.cv_mean_, js.fit_cv(X, y, row_groups=groups).mean, rtol=1e-3)
    fit = LassoClassifier(cv=GroupKFold(10)).fit(single, y, row_groups=groups)
    splits = list(GroupKFold(10).split(X, y, np.arange(120) // 3))
    np.testing.assert_array_equal(fit.cv_mean_, LassoClassifier(cv=splits).fit(single, y).cv_mean_)
    with pytest.raises(ValueError, match="cv divides one of row_groups"):
        LassoClassifier(cv=list(KFold(7).split(X))).fit(single, y, row_groups=groups)


@pytest.mark.parametrize("estimator", [LassoClassifier(0.06), RVMClassifier()])
def test_the_guides_selector_is_right_in_any_units(estimator):
    selector = SelectFromModel(estimator, threshold=np.finfo(float).tiny)
    expected = selector.fit(X, y).get_support()
    assert expected[:2].all() and not expected.all()
    units = [2e5, 1e35, 1e-15, 1, 1, 1, 1, 1]
    np.testing.assert_array_equal(selector.fit(X * units, y).get_support(), expected)


@pytest.mark.parametrize(
    ("estimator", "function", "options"),
    [
        (LassoClassifier, js.fit_glm, {"lam": 0.03}),
        (LassoClassifier, js.fit_glm, {"lam": 0.03, "grouped": True}),
        (RVMClassifier, js.fit_rvm, {}),
    ],
)
def test_more_classes_get_the_multinomial_model(estimator, function, options):
    single, labels = np.float32(X), np.array(["liver", "colon", "lung"])[make_classes("tall")[1]]
    fit = estimator(class_weight={"lung": 2}, **options).fit(single, labels)
    weight = 1 + (labels == "lung")
    expected = function(X, labels, family="multinomial", sample_weight=weight, **options)
    np.testing.assert_allclose(fit.coef_, expected.coef, atol=2e-3)
    np.testing.assert_allclose(fit.decision_function(X), expected.linear_predictor(X), atol=1e-2)
    np.testing.assert_array_equal(fit.predict(X), fit.classes_[fit.predict_proba(X).argmax(axis=1)])
    with pytest.raises(ValueError, match="'zzz'"):
        LassoClassifier().fit(single, np.r_[["zzz"], labels[1:]])


def test_cox_can_be_searched_over_and_pickled():
    single, y = np.float32(X), js.Survival(*make_survival("tall", late=True)[1])
    search = GridSearchCV(LassoCox(ties="breslow"), {"lam": [10, 0.03]}, cv=3).fit(single, y)
    scores = []
    for test in np.arange(120) // 40 == np.arange(3)[:, None]:
        own = js.fit_glm(X, y, 0.03, family="cox", ties="breslow", sample_weight=~test)
        scores.append(pairs_in_order(y, np.asarray(own.linear_predictor(X)), test))
    np.testing.assert_allclose(
        search.cv_results_["mean_test_score"], [0.5, np.mean(scores)], atol=2e-3
    )
    fit = pickle.loads(pickle.dumps(search.best_estimator_))
    expected = js.fit_glm(X, y, 0.03, family="cox", ties="breslow")
    np.testing.assert_allclose(fit.predict(X), expected.linear_predictor(X), atol=1e-3)
    np.testing.assert_allclose(
        fit.predict_survival(X, [2, 9], y.strata),
        expected.survival(X, [2, 9], strata=y.strata),
        atol=1e-3,
    )
    np.testing.assert_allclose(fit.score(X, y), pairs_in_order(y, fit.predict(X), np.ones(120)))


def test_slope_is_a_penalty_of_the_lassos():
    fit = LassoClassifier(0.02, penalty="slope", gamma=0.2).fit(np.float32(X), y)
    expected = js.fit_glm(X, y, 0.02, penalty="slope", gamma=0.2)
    np.testing.assert_allclose(fit.coef_[0], expected.coef, atol=1e-3)


def test_a_sparse_matrix_is_never_made_dense(monkeypatch):
    thin = np.float32(X * (X > 0.5))
    expected = LassoClassifier(cv=3, tol=1e-5).fit(thin, y)
    for module in ("checks", "sparse"):
        monkeypatch.setattr(f"jaxsparse._inputs.{module}.MOST_SPARSE_CELLS", 0)
    fit = LassoClassifier(cv=3, tol=1e-5).fit(sparse := scipy.sparse.csr_array(thin), y)
    np.testing.assert_allclose(fit.cv_mean_, expected.cv_mean_, rtol=1e-3)
    np.testing.assert_allclose(fit.predict_proba(sparse), expected.predict_proba(thin), atol=5e-3)


def test_a_survival_of_a_frames_columns_can_be_split_and_gives_curves():
    X, (time, event) = make_survival("tall")
    frame = pd.DataFrame(X).add_prefix("x").assign(time=time, dead=event)
    y = js.Survival(frame.pop("time"), frame.pop("dead"))
    train, test, y_train, y_test = train_test_split(frame, y, test_size=10, random_state=0)
    np.testing.assert_array_equal(y_test.time, time[test.index])
    model = LassoCox(0.03).fit(train, y_train)
    times = [0.5, 3, 7.5, 1000]
    curves = [function(times) for function in model.predict_survival_function(test)]
    np.testing.assert_allclose(curves, model.predict_survival(test, times), rtol=1e-6)
    assert model.predict_survival_function(test, True).shape == (10, len(model.unique_times_))
    np.testing.assert_allclose(model.predict(test.iloc[3]), model.predict(test)[3:4])
