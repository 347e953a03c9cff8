"""SLOPE, against SciPy's isotonic regression and the lasso."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression
from scipy.special import expit, ndtri

import jaxsparse as js
from jaxsparse._penalties.slope import _isotonic
from tests.certificates import path_violations, threshold
from tests.joint import assert_matches_differences, points_of, slope_violation, standardised
from tests.problems import make

X, Y = make("tall")
SLOPE = {"penalty": "slope"}


def benjamini_hochberg(rate, p):
    return ndtri(1 - rate * np.arange(1, p + 1) / (2 * p))


@pytest.mark.parametrize(("shape", "family"), [("tall", "binomial"), ("wide", "gaussian")])
@settings(max_examples=8)
@given(seed=st.integers(0, 1000), rate=st.sampled_from([0.01, 0.1, 0.9]))
def test_a_path_is_optimal(shape, family, seed, rate):
    (X, y), rng = make(shape, family, seed), np.random.default_rng(seed)
    rows = {"sample_weight": rng.poisson(3, len(y)), "offset": rng.normal(size=len(y)) / 4}
    path = js.fit_path(X, y, family=family, gamma=rate, n_lambdas=20, **SLOPE, **rows)
    g0 = path_violations(X, y, *points_of(path), family=family, **rows)[1]
    _, w, sd, Z = standardised(X, rows["sample_weight"])
    assert path.converged.all() and path.n_nonzero[0] == 0 < path.n_nonzero[1]
    for lam, intercept, coef in zip(*points_of(path), strict=True):
        eta = intercept + X @ coef + rows["offset"]
        residual = w * ((expit(eta) if family == "binomial" else eta) - y)
        violation = slope_violation(
            coef * sd, residual @ Z, lam * benjamini_hochberg(rate, len(sd))
        )
        assert max(violation, abs(residual.sum())) < threshold(g0, lam, 1e-4, np.float32)


def test_orthogonal_columns_give_the_proximal_step_and_its_clusters():
    Z = np.linalg.qr(np.c_[np.ones(120), X])[0][:, 1:] * 120**0.5
    truth, weights = np.array([3, -2.9, 2.8, 1.5, 0.3, -0.2, 0.1, 0]), np.linspace(2, 0.25, 8)
    fit = js.fit_glm(Z, Z @ truth, 0.5, family="gaussian", slope_weights=weights, **SLOPE)
    sizes = isotonic_regression(np.abs(truth) - 0.5 * weights, increasing=False).x.clip(0)
    assert sizes[0] == sizes[2]
    np.testing.assert_allclose(fit.coef, np.sign(truth) * sizes, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": False}, {"lower": 0}, {"penalty_factor": [0, 1, 3, np.inf, 1, 1, 2, 1]}],
)
def test_equal_weights_give_the_lasso(options):
    flat = js.fit_glm(X, Y, 0.01, slope_weights=np.full(8, 2), **SLOPE, **options)
    np.testing.assert_allclose(flat.coef, js.fit_glm(X, Y, 0.02, **options).coef, atol=2e-3)


def test_gradients_match_differences_where_coefficients_are_tied(float64):
    def fit(point):
        X, lam, weights = point
        return js.fit_glm(
            X, Y, lam, slope_weights=np.linspace(2, 0.5, 8) * weights, tol=1e-12, **SLOPE
        )

    point = np.c_[X[:, :7], X[:, 0] + X[:, 7] / 20], np.float64(0.02), np.ones(8)
    sizes = np.asarray(fit(point).coef) * point[0].std(axis=0)
    assert sizes[0] != 0 and np.isclose(sizes[0], sizes[7], rtol=1e-12)
    assert_matches_differences(lambda point: fit(point).predict(X)[0], point)


def test_cross_validation_and_refit_use_the_same_weights():
    cv = js.fit_cv(X, Y, gamma=0.3, n_folds=3, n_lambdas=20, **SLOPE)
    assert cv.converged and "SLOPE" in cv.summary()
    given = js.fit_glm(X, Y, 0.011, slope_weights=benjamini_hochberg(0.3, 8), **SLOPE)
    np.testing.assert_allclose(cv.path.refit(X, Y, 0.011).coef, given.coef, atol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slope_weights": np.arange(1, 9)}, "in falling order"),
        ({"slope_weights": np.ones(7)}, r"must have shape \(8,\)"),
        ({"slope_weights": np.zeros(8)}, "positive at first"),
        ({"slope_weights": np.ones(8), "penalty": "lasso"}, "needs penalty='slope'"),
        ({"gamma": 1}, "between 0 and 1"),
        ({"l1_ratio": 0.5}, "1 for penalty='slope'"),
        ({"upper": 2}, "0 or infinite with penalty='slope'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        js.fit_path(X, Y, **SLOPE | options)


@pytest.mark.filterwarnings("error")
def test_calibrating_takes_the_weights_again():
    weights = benjamini_hochberg(0.3, 8)
    given = js.fit_glm(X, Y, 0.011, slope_weights=weights, **SLOPE)
    ours = js.calibrate(given, X, Y, n_repeats=1, slope_weights=weights)
    expected = js.calibrate(js.fit_glm(X, Y, 0.011, gamma=0.3, **SLOPE), X, Y, n_repeats=1)
    np.testing.assert_allclose(ours.slope, expected.slope, rtol=1e-3)


@given(st.integers(0, 10**6))
def test_cutting_at_the_peak_changes_no_isotonic_regression(seed):
    rng = np.random.default_rng(seed)
    values = np.float32(rng.normal(size=40) + rng.normal() + np.linspace(0, rng.normal(), 40))
    cut, place = rng.integers(40), np.arange(40)
    found = jax.jit(_isotonic)(values[None], (place == cut)[None], (place >= cut)[None])[0]
    head, tail = (isotonic_regression(own, increasing=False).x for own in np.split(values, [cut]))
    np.testing.assert_allclose(found, np.r_[head, np.maximum(tail, 0)], atol=1e-5)
