"""`fit_constrained`, against SciPy; and the closed forms on the prostate data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import jaxsparse as js
from tests.certificates import assert_certified
from tests.problems import SHAPES, make, standardise

FACTOR = np.array([1, 2, 0.5, 1, 0, 1, 1, 1])


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
@pytest.mark.parametrize(("penalty", "power"), [("lasso", 1), ("ridge", 2)])
@pytest.mark.parametrize("t", [0.3, 2.5, 100])
def test_agrees_with_scipy(family, penalty, power, t, float64):
    X, y = make("tall", family)
    Z = standardise(X)

    # Each coefficient is the difference of two parts, which makes the lasso's constraint smooth.
    def loss(x):
        eta = x[0] + Z @ (x[1:9] - x[9:])
        return np.mean(
            np.logaddexp(0, eta) - y * eta if family == "binomial" else (y - eta) ** 2 / 2
        )

    found = minimize(
        loss,
        np.zeros(17),
        method="SLSQP",
        bounds=[(None, None)] + [(0, None)] * 16,
        constraints={"type": "ineq", "fun": lambda x: t - FACTOR @ (x[1:9] + x[9:]) ** power},
        options={"ftol": 1e-15, "maxiter": 1000},
    )
    options = {"family": family, "penalty_factor": FACTOR}
    fit = js.fit_constrained(X, y, t, penalty=penalty, tol=1e-9, **options)
    np.testing.assert_allclose(fit.coef * X.std(axis=0), found.x[1:9] - found.x[9:], atol=2e-5)
    assert (fit.lam == 0) == (t == 100)
    assert_certified(fit, X, y, 1e-9, l1_ratio=2 - power, **options)


@pytest.mark.parametrize("shape", SHAPES)
@given(seed=st.integers(0, 10**6), t=st.floats(0.01, 2), power=st.sampled_from([1, 2]))
def test_the_budget_is_spent_and_the_lambda_is_certified(shape, seed, t, power):
    X, y = make(shape, seed=seed)
    fit = js.fit_constrained(X, y, t, penalty=("lasso", "ridge")[power - 1])
    size = np.sum(np.abs(fit.coef * X.std(axis=0)) ** power)
    assert size == pytest.approx(t, rel=1e-4) or (fit.lam == 0 and size < t)
    assert_certified(fit, X, y, l1_ratio=2 - power)


def test_a_budget_of_zero():
    X, y = make("tall")
    lasso, ridge = (js.fit_constrained(X, y, 0, penalty=name) for name in ("lasso", "ridge"))
    assert lasso.lam == pytest.approx(float(js.fit_path(X, y).lambdas[0]))
    assert ridge.lam == np.inf
    assert lasso.n_nonzero == ridge.n_nonzero == 0


def test_prostate_against_least_squares_and_the_ridge_formula(data_file, float64):
    with np.load(data_file("prostate.npz")) as data:
        X, y = (data[name][data["train"].astype(bool)].astype(float) for name in "Xy")
    options = {"family": "gaussian", "tol": 1e-10}
    expected = np.linalg.lstsq(np.c_[np.ones(67), X], y)[0]
    for fit in (js.fit_glm(X, y, 0.0, **options), js.fit_constrained(X, y, 1e3, **options)):
        np.testing.assert_allclose(np.r_[fit.intercept, fit.coef], expected, rtol=1e-8)
    Z = standardise(X)
    expected = np.linalg.solve(Z.T @ Z / 67 + 0.3 * np.eye(8), Z.T @ y / 67)
    ridge = js.fit_glm(X, y, 0.3, l1_ratio=0, **options)
    np.testing.assert_allclose(ridge.coef * X.std(axis=0), expected, rtol=1e-7)
    budgeted = js.fit_constrained(X, y, expected @ expected, penalty="ridge", **options)
    assert budgeted.lam == pytest.approx(0.3, rel=1e-7)
