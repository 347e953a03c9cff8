"""`fit_rvm`, checked by recomputing its certificate and posterior in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import norm

import jaxsparse as js
from tests.certificates import assert_rvm_certified, rvm_conditions
from tests.problems import SHAPES, make, standardise


@pytest.mark.parametrize("shape", SHAPES)
@given(seed=st.integers(0, 10**6))
def test_random_problems_are_certified(shape, seed):
    X, y = make(shape, seed=seed)
    counts = np.random.default_rng(seed).integers(0, 4, len(y))
    fit = js.fit_rvm(X, y, sample_weight=counts, recalibrate=False)
    found = assert_rvm_certified(fit, X, y, sample_weight=counts)
    kept = np.asarray(fit.coef) != 0
    np.testing.assert_allclose(np.asarray(fit.coef_std)[kept], found["coef_std"], rtol=1e-3)
    np.testing.assert_allclose(fit.predict_std(X), found["predictor_std"], rtol=1e-3)
    assert not np.asarray(fit.coef_std)[~kept].any()
    np.testing.assert_array_equal(np.isinf(fit.alpha), ~kept)


# From fastrvm 0.1.5, on seeds 0 to 9: `benchmarks.peers.run("fastrvm", standardise(X), y)`.
SPARSE_BAYES = {
    "tall": [-61.55, -66.55, -64.737, -60.489, -70.005, -66.361, -72.081, -69.15, -64.302, -66.472],
    "wide": [
        -15.531,
        -10.942,
        -15.071,
        -17.756,
        -22.016,
        -15.838,
        -13.562,
        -14.982,
        -19.67,
        -13.778,
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_evidence_matches_sparse_bayes_with_nothing_barred(shape):
    problems = (make(shape, seed=seed) for seed in range(10))
    fits = [js.fit_rvm(standardise(X), y, fit_intercept=False) for X, y in problems]
    assert not any(fit.n_barred for fit in fits)
    # With p > n the evidence has many maxima, and the two searches may end on different ones.
    atol = {"tall": 2e-3, "wide": 0.5}[shape]
    np.testing.assert_allclose([fit.log_evidence for fit in fits], SPARSE_BAYES[shape], atol=atol)


def test_a_feature_deleted_too_often_is_barred(monkeypatch):
    # Real cycles are too rare to test on. No other test has this capacity, and so this program.
    monkeypatch.setattr("jaxsparse._rvm.search._MAX_DELETIONS", 1)
    n_barred = 0
    for seed in range(30):
        X, y = make("wide", seed=seed)
        fit = js.fit_rvm(X, y, max_features=37)
        assert_rvm_certified(fit, X, y)
        n_barred += fit.n_barred
    assert n_barred > 0


def test_tight_tolerance_with_an_offset_and_no_intercept(float64):
    X, y = make("tall")
    options = {"offset": X[:, 6] / 4, "fit_intercept": False, "tol": 1e-12}
    fit = js.fit_rvm(X, y, **options)
    assert_rvm_certified(fit, X, y, **options)
    assert fit.intercept == 0


def test_model_outgrows_its_first_capacity():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 70))
    y = X.sum(axis=1) / 2 + rng.logistic(size=400) > 0
    fit = js.fit_rvm(X, y)
    assert fit.n_nonzero > 32
    assert_rvm_certified(fit, X, y)


@pytest.mark.parametrize("shape", SHAPES)
def test_moderated_prediction_averages_over_the_posterior(shape):
    X, y = make(shape)
    fit = js.fit_rvm(X, y)
    rows = X * np.linspace(0.1, 5, len(X))[:, None]
    expected = [
        quad(lambda z, eta=eta, std=std: expit(eta + std * z) * norm.pdf(z), -10, 10)[0]
        for eta, std in zip(
            fit.linear_predictor(rows).tolist(), fit.predict_std(rows).tolist(), strict=True
        )
    ]
    np.testing.assert_allclose(fit.predict(rows, moderated=True), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"max_features": 2}, js.Status.MAX_FEATURES),
        ({"max_steps": 3}, js.Status.MAX_STEPS),
        ({"tol": 1e-14}, js.Status.STALLED),
    ],
)
def test_stopping_early_is_reported(options, status, recwarn):
    X, y = make("tall")
    fit = js.fit_rvm(X, y, **options)
    assert status.name in fit.summary()
    warned = [status.name in str(warning.message) for warning in recwarn]
    assert warned == [True] * ("max_features" not in options)
    assert fit.status == status.value
    assert fit.n_nonzero <= options.get("max_features", 8)
    expected = rvm_conditions(fit, X, y)["max_gain"]
    np.testing.assert_allclose(fit.max_gain, expected, rtol=0.2, atol=1e-7)
