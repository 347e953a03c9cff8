"""`fit_cv`, against a loop over folds that is scored by scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

import jaxsparse as js
from jaxsparse._families import metrics
from jaxsparse._families.binomial import BINOMIAL
from tests.certificates import assert_certified
from tests.problems import SHAPES, make

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at the small end")
SETTINGS = {"n_folds": 4, "n_repeats": 2, "n_lambdas": 20}
each_shape = pytest.mark.parametrize("shape", SHAPES)


@each_shape
def test_curve_equals_a_loop_over_folds(shape):
    X, y = make(shape)
    X[1:, 7] = 0.1  # constant within the folds that hold out row 0
    cv = js.fit_cv(X, y, key=3, tol=1e-5, **SETTINGS)
    scores = np.empty((2, 4, 20))
    for repeat, fold in np.ndindex(2, 4):
        test = np.asarray(cv.folds[repeat] == fold)
        path = js.fit_path(X[~test], y[~test], lambdas=cv.lambdas, tol=1e-5)
        scores[repeat, fold] = [
            2 * log_loss(y[test], p) for p in np.asarray(path.predict(X[test])).T
        ]
    assert cv.converged
    np.testing.assert_allclose(cv.mean, scores.mean(axis=(0, 1)), rtol=3e-3)
    np.testing.assert_allclose(cv.se, scores.std(axis=1, ddof=1).mean(axis=0) / 2, atol=3e-3)
    best = np.argmin(cv.mean)
    assert cv.best.lam == cv.lambda_min == cv.lambdas[best]
    assert cv.best_1se.lam == cv.lambdas[np.argmax(cv.mean <= cv.mean[best] + cv.se[best])]


@given(n_rare=st.integers(2, 60), key=st.integers(0, 1000))
def test_folds_are_stratified_down_to_two_rows(n_rare, key):
    X, _ = make("tall")
    y = np.arange(len(X)) < n_rare
    cv = js.fit_cv(X, y, key=key, lambda_min_ratio=0.05, **SETTINGS)
    assert np.isfinite(cv.mean).all()
    assert not np.array_equal(*cv.folds)
    for folds in np.asarray(cv.folds):
        for rows in (y, ~y, y | ~y):
            assert np.ptp(np.bincount(folds[rows], minlength=4)) <= 1


def test_folds_numbered_from_one_are_counted_as_they_are():
    X, y = make("tall")
    folds = 1 + np.arange(240).reshape(2, -1) % 3
    assert "6 of 6 folds converged" in repr(js.fit_cv(X, y, folds=folds, **SETTINGS))


def test_ties_go_to_the_largest_lambda():
    X, y = make("tall")
    cv = js.fit_cv(np.ones_like(X), y, **SETTINGS)
    assert cv.lambda_min == cv.lambda_1se == cv.lambdas[0]


def test_short_grid_and_failed_folds_are_reported():
    X, y = make("tall")
    with pytest.warns(js.ConvergenceWarning, match="lower lambda_min_ratio"):
        js.fit_cv(X, y, lambda_min_ratio=0.5, **SETTINGS)
    with pytest.warns(js.ConvergenceWarning, match="8 of 8 folds did not converge") as caught:
        cv = js.fit_cv(X, y, tol=1e-12, **SETTINGS)
    assert len(caught) == 1
    assert not cv.converged
    assert "0 of 8 folds converged" in repr(cv)


@given(seed=st.integers(0, 10**6), n_levels=st.integers(1, 40))
def test_auc_counts_ties_as_half(seed, n_levels):
    rng = np.random.default_rng(seed)
    y, eta = np.arange(30) % 2, rng.integers(0, n_levels, 30)
    weight = np.r_[1, 1, rng.integers(0, 3, 28)]
    found = metrics.auc(BINOMIAL, *np.float32([y, eta, weight]))
    np.testing.assert_allclose(found, roc_auc_score(y, eta, sample_weight=weight), rtol=1e-5)


@each_shape
@given(seed=st.integers(0, 10**6), scale=st.sampled_from([30, 1000]))
def test_folds_converge_when_a_few_rows_dwarf_the_rest(shape, seed, scale):
    X, y = make(shape, seed=seed)
    X[:20] = scale * X[::-1][:20]
    cv = js.fit_cv(X, y, **SETTINGS)
    assert cv.converged
    assert_certified(cv.path, X, y)
