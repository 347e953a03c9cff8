"""`fit_forward`, against refitting every candidate in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, xlogy

import jaxsparse as js
from tests.problems import make, standardise

CASES = [("wide", "binomial"), ("tall", "gaussian"), ("wide", "gaussian"), ("tall", "poisson")]


def refit(Z, y, family):
    """The deviance and the fitted means, by Newton's method."""
    A, coef = np.c_[np.ones(len(y)), Z], np.zeros(Z.shape[1] + 1)
    inverse_link = {"binomial": expit, "gaussian": lambda eta: eta, "poisson": np.exp}[family]
    for _ in range(1 if family == "gaussian" else 25):
        mean = inverse_link(A @ coef)
        variance = {"binomial": mean * (1 - mean), "gaussian": 1, "poisson": mean}[family]
        coef += np.linalg.lstsq((A.T * variance) @ A, A.T @ (y - mean))[0]
    mean = inverse_link(A @ coef)
    if family == "binomial":
        return 2 * np.logaddexp(0, (1 - 2 * y) * (A @ coef)).sum(), mean
    if family == "poisson":
        return 2 * np.sum(xlogy(y, y / mean) - y + mean), mean
    return np.sum((y - mean) ** 2), mean


def brute_force(X, y, family, criterion="test", threshold=0.05, keep=()):
    Z, (n, p), order, p_values = standardise(X), X.shape, list(keep), [np.nan] * len(keep)
    while len(order) < min(p, n - 2):
        now, k = refit(Z[:, order], y, family)[0], len(order)
        left = [np.inf if j in order else refit(Z[:, [*order, j]], y, family)[0] for j in range(p)]
        best = min(left)
        ratio = n * np.log(now / best) if family == "gaussian" else now - best
        p_value = stats.chi2.sf(ratio, 1)
        if family == "gaussian":
            p_value = stats.f.sf((now - best) / (best / (n - k - 2)), 1, n - k - 2)
        cost = {"aic": 2, "bic": np.log(n), "ebic": np.log(n * max((p - k) / (k + 1), 1) ** 2)}
        if p_value >= threshold if criterion == "test" else ratio <= cost[criterion]:
            break
        if best < 1e-3:  # several features may complete a perfect fit, and then tie
            return order, p_values, False
        order.append(int(np.argmin(left)))
        p_values.append(p_value)
    return order, p_values, True


@pytest.mark.filterwarnings("ignore:.*SEPARATED")
@pytest.mark.parametrize(("shape", "family"), CASES)
@settings(max_examples=5)
@given(seed=st.integers(0, 10**6), threshold=st.sampled_from([0.001, 0.02]))
def test_steps_are_those_of_brute_force(shape, family, seed, threshold):
    X, y = make(shape, family, seed)
    fit = js.fit_forward(X, y, family=family, threshold=threshold, criterion="test")
    order, p_values, ended = brute_force(X, y, family, threshold=threshold)
    assert fit.order[: len(order)].tolist() == order
    np.testing.assert_allclose(fit.p_values[: len(order)], p_values, rtol=5e-3, atol=1e-30)
    if ended:
        assert fit.converged and fit.n_nonzero == len(order)
        assert np.all(fit.order[len(order) :] == -1)
        np.testing.assert_allclose(fit.predict(X), refit(X[:, order], y, family)[1], 1e-2, 2e-3)


@pytest.mark.parametrize("criterion", ["aic", "bic", "ebic"])
def test_information_criteria_from_kept_features(criterion):
    for seed in range(6):
        X, y = make("tall", "gaussian", seed)
        fit = js.fit_forward(X, y, family="gaussian", criterion=criterion, keep=[7])
        assert (
            fit.order[: fit.n_nonzero].tolist()
            == brute_force(X, y, "gaussian", criterion, keep=[7])[0]
        )


def test_the_f_test_holds_for_many_rows():
    X, y = make("tall", "gaussian")
    fit = js.fit_forward(X, y, family="gaussian", sample_weight=np.full(120, 4), criterion="test")
    order, p_values, _ = brute_force(X.repeat(4, axis=0), y.repeat(4), "gaussian")
    assert fit.order[: fit.n_nonzero].tolist() == order
    np.testing.assert_allclose(
        np.log(fit.p_values[3 : len(order)]), np.log(p_values[3:]), rtol=1e-3
    )


def test_a_limit_that_binds_is_reported():
    X, y = make("tall", "gaussian")
    fit = js.fit_forward(X, y, family="gaussian", max_features=2)
    assert fit.status == js.Status.MAX_FEATURES
    assert fit.order.tolist() == brute_force(X, y, "gaussian")[0][:2]
    assert "not valid after selection" in repr(fit)


def test_the_search_passes_over_a_feature_that_the_score_test_doubts():
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    X = rng.normal(size=(40, 90))
    X[:, 1] += 2 * y
    X[:, 0] = y + rng.normal(size=40) / 3 + 100 * (np.arange(40) == 1)  # which dulls its score
    assert js.fit_forward(X, y, criterion="test", max_features=1).order[0] == 0
    assert js.fit_forward(X, y, max_features=1).order[0] == 1
