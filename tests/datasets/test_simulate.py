"""The simulated designs and the irrepresentable value, against their definitions."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import toeplitz

import jaxsparse as js
from tests.problems import make, standardise
from tests.scikit import logistic_regression

MANY = 40_000  # rows, with which a covariance of size 1 has a standard error below 0.01
KEYS = jax.random.split(jax.random.key(0), 300)


@pytest.mark.parametrize(
    ("design", "options", "rho"),
    [("independent", {}, 0.0), ("toeplitz", {}, 0.99), ("toeplitz", {"correlation": -0.5}, -0.5)],
)
def test_covariance(design, options, rho):
    X = np.asarray(js.simulate(design, n=MANY, p=30, **options).X)
    expected = toeplitz(rho ** np.arange(30))
    np.testing.assert_allclose(np.cov(X.T), expected, atol=0.03)
    np.testing.assert_allclose(X.mean(axis=0), 0, atol=0.03)
    assert stats.kstest(X[:, -1], "norm").pvalue > 1e-3


@pytest.mark.parametrize(("options", "n_factors"), [({}, 2), ({"n_factors": 10}, 10)])
def test_factor_covariance_is_the_identity_plus_standard_normal_loadings(options, n_factors):
    X = np.asarray(js.simulate("factor", n=MANY, p=100, **options).X)
    noise, signal = np.split(np.linalg.eigvalsh(np.cov(X.T)), [100 - n_factors])
    np.testing.assert_allclose(noise, 1, atol=0.12)
    # The loadings' sum of squares is chi-squared.
    assert 1e-3 < stats.chi2.cdf(np.sum(signal - 1), 100 * n_factors) < 1 - 1e-3
    assert signal.min() > 30


def test_coefficients_are_uniform_at_random_places():
    data = jax.vmap(lambda key: js.simulate("independent", key=key))(KEYS)
    coef = np.asarray(data.coef)
    assert data.X.shape == (300, 100, 100)
    assert np.all(np.count_nonzero(coef, axis=1) == 20)
    assert stats.kstest(coef[coef != 0], "uniform").pvalue > 1e-3
    assert stats.chisquare(np.count_nonzero(coef, axis=0)).pvalue > 1e-3


def test_outcomes_follow_the_logistic_model():
    X, y, coef = js.simulate("independent", n=MANY, p=30, n_true=5)
    fit = logistic_regression(1e-6).fit(X, y)
    np.testing.assert_allclose(np.append(fit.coef_, fit.intercept_), np.append(coef, 0), atol=0.05)


@pytest.mark.parametrize("design", ["independent", "toeplitz", "factor", "real"])
def test_vmap_agrees_with_a_loop(design):
    def draw(key):
        if design == "real":
            return js.simulate_response(make("wide")[0], key=key)
        return js.simulate(design, n=40, p=90, key=key)

    batch = jax.jit(jax.vmap(draw))(KEYS[:2])
    for member in range(2):
        for mapped, alone in zip(batch, draw(KEYS[member]), strict=True):
            np.testing.assert_allclose(mapped[member], alone, atol=1e-5)
    assert not np.array_equal(*batch.coef)


def test_more_rows_keep_the_coefficients():
    few, many = (js.simulate("factor", n=n, p=90, key=3) for n in (40, 41))
    np.testing.assert_array_equal(few.coef, many.coef)


@given(st.integers(0, 1000), st.sampled_from([1e-25, 1, 1e25]), st.sampled_from([0, 1e9]))
def test_a_response_ignores_units_and_constant_columns(seed, unit, shift):
    X = make("wide", seed=seed)[0]
    X[:, ::2] = 0.1
    data, plain = (js.simulate_response(x, key=seed) for x in ((X + shift) * unit, X))
    np.testing.assert_allclose(data.X[:, 1::2], standardise(X[:, 1::2]), atol=1e-4)
    np.testing.assert_array_equal(data.coef, plain.coef)
    assert np.count_nonzero(data.coef[1::2]) == 20
    assert not data.coef[::2].any()
    assert not data.X[:, ::2].any()


def test_a_response_follows_the_logistic_model_on_the_returned_columns():
    raw = np.random.default_rng(0).poisson([1, 10, 100], (MANY, 3)).astype(np.uint8)
    X, y, coef = js.simulate_response(raw)
    assert coef.all()
    np.testing.assert_allclose(logistic_regression(1e-6).fit(X, y).coef_[0], coef, atol=0.05)


@given(st.integers(0, 1000), st.sampled_from([0, 1, 7, 20]))
def test_irrepresentable_is_equation_17(seed, n_true):
    X, rng = make("wide", seed=seed)[0], np.random.default_rng(seed)
    X = X * 10 ** rng.uniform(-2, 2, 90)
    coef = rng.permutation(np.arange(90) < n_true) * rng.normal(size=90)
    inside, outside = X[:, coef != 0], X[:, coef == 0]
    weights = np.linalg.solve(inside.T @ inside, inside.T @ outside)
    expected = np.abs(np.sign(coef[coef != 0]) @ weights).max()
    assert js.irrepresentable(X, coef) == pytest.approx(expected, 1e-3)
    assert jax.jit(js.irrepresentable)(X, coef) == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize("correlation", [0.99, 0.9999])
def test_many_rows_do_not_make_correlated_features_dependent(correlation):
    X, _, coef = js.simulate("toeplitz", n=MANY, p=30, correlation=correlation)
    assert js.irrepresentable(X, coef) == pytest.approx(1, abs=0.02)
    with pytest.raises(ValueError, match="linearly dependent"):
        js.irrepresentable(X.at[:, 0].set(X[:, 1] + X[:, 2]), np.arange(30) < 20)


@pytest.mark.parametrize("n_true", [7, 41])
def test_irrepresentable_is_undefined_for_dependent_true_features(n_true):
    X, coef = make("wide")[0], 1.0 * (np.arange(90) < n_true)
    X[:, 6] = 2 * X[:, 0] if n_true == 7 else X[:, 6]
    with pytest.raises(ValueError, match="linearly dependent"):
        js.irrepresentable(X, coef)
    assert np.isnan(jax.jit(js.irrepresentable)(X, coef))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.simulate("ar1"), "unknown design 'ar1'"),
        (lambda: js.simulate("independent", n=0), "n must be"),
        (lambda: js.simulate("independent", p=5, n_true=6), "only 5 features"),
        (lambda: js.simulate("independent", n=10**6, p=10**6), "lower n or p"),
        (lambda: js.simulate("factor", correlation=0.5), "only to the 'toeplitz'"),
        (lambda: js.simulate("toeplitz", n_factors=3), "only to the 'factor'"),
        (lambda: js.simulate("toeplitz", correlation=1.5), "correlation must be within"),
        (lambda: js.simulate_response([[1, np.nan], [2, 3]]), "row 0, column 1"),
        (lambda: js.simulate_response([[1, 3], [2, 3]], n_true=2), "only 1 columns that vary"),
        (lambda: js.irrepresentable(np.eye(3), [1, 0]), "coef must have shape"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("call", [js.simulate_response, lambda X: js.irrepresentable(X, [1, 0])])
def test_a_value_too_large_for_float32_is_not_called_infinite(call):
    with pytest.raises(ValueError, match=r"range of float32.* is 1e\+39"):
        call([[1.0, 1e39], [2.0, 0.0], [4.0, 1.0]])
