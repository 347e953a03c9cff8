"""The Gaussian and Poisson RVM, the fixed-point rule, and kept features."""

import json

import jax
import numpy as np
import pytest
from scipy import stats

import jaxsparse as js
from tests.certificates import assert_rvm_certified, gaussian_evidence
from tests.problems import SHAPES, make
from tests.record_peers import ANSWERS, SEEDS, problem


@pytest.mark.parametrize("method", ["sequential", "fixed_point"])
def test_gaussian_evidence_is_the_closed_form_at_its_maximum(method, float64):
    X, y = make("tall", "gaussian")
    fit = js.fit_rvm(X, 1e3 * y + 5e4, family="gaussian", method=method, tol=1e-10)
    y, alpha, noise = 1e3 * y + 5e4, np.asarray(fit.alpha), float(fit.noise_std)
    best = gaussian_evidence(fit, X, y)
    assert fit.log_evidence == pytest.approx(best, abs=1e-7)
    for factor in (0.99, 1.01):
        assert gaussian_evidence(fit, X, y, noise_std=factor * noise) < best
        for j in range(8):
            changed = np.where(np.arange(8) == j, factor * min(alpha[j], 1), alpha)
            assert gaussian_evidence(fit, X, y, alpha=changed) < best
    A = np.c_[np.ones(120), X[:, alpha < np.inf]]
    covariance = np.linalg.inv(A.T @ A / noise**2 + np.diag(np.r_[0, alpha[alpha < np.inf]]))
    np.testing.assert_allclose(fit.predict(X), A @ covariance @ A.T @ y / noise**2, rtol=1e-7)
    np.testing.assert_allclose(fit.predict_std(X) ** 2, np.sum(A @ covariance * A, 1), rtol=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
def test_gaussian_evidence_is_as_high_as_fastrvms(shape, float64):
    theirs, ours = json.loads(ANSWERS.read_text())[f"rvm/{shape}"], []
    for seed in SEEDS:
        Z, y, _ = problem(shape, seed)
        fit = js.fit_rvm(Z, y, family="gaussian", fit_intercept=False, recalibrate=False)
        assert fit.log_evidence == pytest.approx(gaussian_evidence(fit, Z, y, False), abs=1e-4)
        assert ("fit the noise" in repr(fit)) == (shape == "wide")
        ours.append(float(fit.log_evidence))
    assert (np.min if shape == "tall" else np.mean)(np.subtract(ours, theirs)) > -1e-3


def test_known_noise_and_kept_features():
    X, y = make("wide", "gaussian")
    fit = js.fit_rvm(X, y, family="gaussian", noise_std=1.0, keep=[50, 60], recalibrate=False)
    assert fit.noise_std == pytest.approx(1)
    assert fit.log_evidence == pytest.approx(gaussian_evidence(fit, X, y), rel=1e-4)
    residual = y - np.asarray(fit.predict(X))
    assert np.all(fit.coef[np.array([50, 60])]) and np.abs(residual @ X[:, [50, 60]]).max() < 1e-2


def test_poisson_evidence_is_the_laplace_approximation():
    X, y = make("tall", "poisson")
    fit = js.fit_rvm(X, y, family="poisson")
    kept, mean = np.flatnonzero(fit.coef), np.asarray(fit.predict(X), float)
    alpha, coef, A = np.asarray(fit.alpha)[kept], np.asarray(fit.coef)[kept], X[:, kept]
    np.testing.assert_allclose(A.T @ (y - mean), alpha * coef, atol=2e-3)
    A = np.c_[A, np.ones(120)]
    hessian = (A.T * mean) @ A + np.diag(np.r_[alpha, 0])
    variance = np.diag(np.linalg.inv(hessian))[:-1]
    np.testing.assert_allclose(alpha * coef**2, 1 - alpha * variance, atol=1e-2)
    prior = stats.norm.logpdf(coef, scale=alpha**-0.5).sum()
    volume = np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2
    assert fit.log_evidence == pytest.approx(
        stats.poisson.logpmf(y, mean).sum() + prior - volume, 1e-4
    )
    assert {0, 1} <= set(kept)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_fixed_point_rule_is_certified(shape):
    differs = False
    for seed in range(6):
        X, y = make(shape, seed=seed)
        fit = js.fit_rvm(X, y, method="fixed_point")
        assert_rvm_certified(fit, X, y)
        differs |= not np.array_equal(fit.coef != 0, js.fit_rvm(X, y).coef != 0)
    assert differs == (shape == "wide")  # where the evidence has many maxima


def test_the_fixed_point_rule_holds_no_p_by_p_matrix():
    X, y = (jax.ShapeDtypeStruct(shape, np.float32) for shape in ((20, 50_000), (20,)))
    program = jax.jit(lambda X, y: js.fit_rvm(X, y, method="fixed_point")).lower(X, y)
    assert "50000x50000" not in program.as_text()
    assert program.compile().memory_analysis().temp_size_in_bytes < 20 * (4 * 20 * 50_000)
