"""Folds that train on the past, and test on what follows."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logsumexp

import jaxsparse as js
from jaxsparse._families.reading import read_on_host
from jaxsparse._models.folds import held_out, left_out
from jaxsparse._models.windows import folds_in_order
from tests.problems import make

X, Y = make("tall")[:2]
TIME = np.random.default_rng(0).permutation(len(Y)) // 2
ONE = {"lambdas": [0.03], "n_folds": 4, "tol": 1e-5}


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(2, 10), st.integers(2, 80), st.booleans())
def test_every_fold_trains_on_its_past(seed, n_folds, n_times, grouped):
    rng, n = np.random.default_rng(seed), 60
    time, y, kept = rng.integers(n_times, size=n), rng.random(n) < 0.15, rng.random(n) < 0.8
    y[:2], kept[:2], time[:2] = (True, False), True, (0, 1)
    groups = (time + rng.integers(6, size=n)) // 3 if grouped else np.arange(n)

    def cut(rows, **weight):
        data, _ = read_on_host(X[:n][rows], y[rows], (), groups[rows], time[rows], **weight)
        return folds_in_order(data, n_folds)

    folds = cut(slice(None), sample_weight=kept * 1.0)
    np.testing.assert_array_equal(folds[kept], cut(kept))
    assert (folds[~kept] == -1).all()
    tests = held_out(folds[None], n_folds)
    for test, train in zip(tests, ~left_out(tests, time) & kept, strict=True):
        if test.any():
            assert time[train].max() < time[test].min()
            assert set(y[train]) == {False, True}
            assert set(groups[train]).isdisjoint(groups[test])
            assert grouped or not np.isin(time[kept & ~test], time[test]).any()


def test_held_out_rows_are_predicted_by_fits_to_the_past(tmp_path):
    cv = js.fit_cv(X, Y, order=TIME, **ONE)
    folds, expected = np.asarray(cv.folds[0]), np.full(len(Y), np.nan)
    np.testing.assert_array_equal(folds, np.maximum(TIME // 10 - 2, -1))
    for fold in range(4):
        fit = js.fit_glm(X, Y, 0.03, sample_weight=1.0 * (folds < fold), tol=1e-5)
        expected[folds == fold] = np.asarray(fit.predict(X))[folds == fold]
    np.testing.assert_allclose(cv.held_out[0], expected, atol=1e-3)
    np.testing.assert_allclose(cv.brier, np.nanmean((Y - expected) ** 2), rtol=1e-3)
    deviance = -2 * np.nanmean(np.log(np.where(Y, expected, 1 - expected)))
    np.testing.assert_allclose(cv.score, deviance, rtol=1e-3)
    assert np.isfinite(cv.calibration()).all()

    js.save(cv, tmp_path / "cv")
    model = js.calibrate(js.load(tmp_path / "cv"), X, Y, n_folds=4)
    eta = np.log(expected / (1 - expected))[folds >= 0]
    calibrated = expit(float(model.shift) + float(model.slope) * eta)
    np.testing.assert_allclose(calibrated.mean(), Y[folds >= 0].mean(), atol=1e-3)


def test_cox_is_scored_beside_its_training_rows_alone():
    rng = np.random.default_rng(1)
    stop, event = rng.exponential(np.exp(-X[:, 0])), rng.random(len(Y)) < 0.7
    y = js.Survival(stop, event)
    cv = js.fit_cv(X, y, family="cox", order=TIME, **ONE)
    folds, total = np.asarray(cv.folds[0]), 0

    def deviance(eta, rows):
        events = np.flatnonzero(rows & event)
        return 2 * sum(logsumexp(eta[rows & (stop >= stop[i])]) - eta[i] for i in events)

    for fold in range(4):
        fit = js.fit_glm(X, y, 0.03, family="cox", sample_weight=1.0 * (folds < fold), tol=1e-5)
        eta = X @ np.asarray(fit.coef, float)
        total += deviance(eta, folds <= fold) - deviance(eta, folds < fold)
    np.testing.assert_allclose(cv.score, total / np.sum(folds >= 0), rtol=1e-3)
    # The baseline is that of the held-out rows, of which the first window has none.
    curve = js.calibrate(cv, X, y, n_folds=4).survival(X, [np.median(stop)])
    assert abs(float(curve.mean()) - float(cv.survival(X, [np.median(stop)]).mean())) < 0.1


def test_traced_times_give_the_same_folds():
    eager = js.fit_cv(X, Y, order=TIME, **ONE)
    run = jax.jit(lambda time: js.fit_cv(X, Y, order=time, **ONE))
    np.testing.assert_allclose(run(TIME / 7).held_out, eager.held_out, atol=1e-3)
    assert not run(np.where(TIME == 3, np.nan, TIME)).converged


def test_an_rvm_is_recalibrated_on_later_rows():
    y = np.where(TIME < 20, Y, X[:, 0] + X[:, 1] > 1.2)
    wide = np.c_[X, np.random.default_rng(2).normal(size=(len(Y), 7))]
    rvm = js.fit_rvm(wide, y, order=TIME)
    mean = float(rvm.predict(wide)[TIME >= 20].mean())
    assert abs(mean - y[TIME >= 20].mean()) < abs(mean - y.mean())
    with pytest.raises(ValueError, match="made with order"):
        js.calibrate(rvm, wide, y)


def test_what_makes_no_sense_is_refused():
    with pytest.raises(ValueError, match="folds or order"):
        js.fit_cv(X, Y, order=TIME, folds=TIME % 3)
    with pytest.raises(ValueError, match="n_repeats must be 1"):
        js.tune_penalty(X, Y, order=TIME, n_repeats=2)
    with pytest.raises(ValueError, match="first row of class 1, which only 2 rows follow"):
        js.fit_cv(X, TIME >= 58, order=TIME)
    with pytest.raises(ValueError, match="new row_groups"):
        js.fit_cv(X, Y, order=TIME, row_groups=np.argsort(np.argsort(TIME)) % 2)
    with pytest.raises(ValueError, match="analyze"):
        js.permutation_test(X, Y, order=TIME)
    with pytest.raises(ValueError, match="made with order"):
        js.mccv(X, Y, methods=js.fit_cv(X, Y, order=TIME, **ONE))
    for function in (js.fit_path, js.stability_selection):
        with pytest.raises(TypeError, match="order"):
            function(X, Y, order=TIME)
