"""Several classes under the other penalties, against conditions recomputed in float64."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression

import jaxsparse as js
from tests.joint import (
    assert_matches_differences,
    joint_conditions,
    points_of,
    slope_violation,
    softmax_loss,
    standardised,
)
from tests.problems import make_classes

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at")
# With an even number of classes a lasso has ties, which the other penalties must not depend on.
X, Y = make_classes("tall", 4)
MANY = {"family": "multinomial"}
GRID = {"n_lambdas": 12, "lambda_min_ratio": 0.1} | MANY


def sizes_and_gradients(path):
    _, weight, sd, Z = standardised(X, None)
    assert path.converged.all() and 0 < path.n_nonzero[2] < path.n_nonzero[-1]
    for lam, intercept, coef in zip(*points_of(path), strict=True):
        residual = softmax_loss(Y, weight, intercept + X @ coef.T)[1]
        assert np.abs(residual.sum(axis=0)).max() < 1e-4
        yield lam, coef * sd, residual.T @ Z


@pytest.mark.parametrize(
    ("penalty", "slope"),
    [("mcp", lambda t: 1 - t / 3), ("scad", lambda t: (3.7 - t) / 2.7)],
    ids=["mcp", "scad"],
)
def test_a_concave_path_is_stationary(penalty, slope):
    for lam, size, gradient in sizes_and_gradients(js.fit_path(X, Y, penalty=penalty, **GRID)):
        kink = lam * slope(np.abs(size) / lam).clip(0, 1)
        assert np.max(np.abs(gradient + kink * np.sign(size)) - kink * (size == 0)) < 1e-4


def test_slope_ranks_the_coefficients_of_each_class():
    bars = norm.isf(0.1 * np.arange(1, 9) / 16)
    for lam, *by_class in sizes_and_gradients(js.fit_path(X, Y, penalty="slope", **GRID)):
        assert max(slope_violation(*own, lam * bars) for own in zip(*by_class, strict=True)) < 1e-4


def test_the_adaptive_lasso_weighs_a_feature_by_all_its_classes(float64):
    wide, options = X.astype(float), {"tol": 1e-9} | MANY
    pilot = js.fit_path(wide, Y, n_lambdas=12, lambda_min_ratio=1e-4, **options)
    size = np.abs(pilot.coef[-1]).sum(axis=0) * wide.std(axis=0)
    path = js.fit_path(wide, Y, penalty="adaptive", **GRID | options)
    assert path.n_nonzero[0] == 0 < path.n_nonzero[-1]
    weighted = {"penalty_factor": size.max() / size} | MANY
    assert joint_conditions(wide, Y, *points_of(path), **weighted)[1].max() < 1e-7


def test_the_relaxed_lasso_refits_a_feature_for_every_class():
    lasso, relaxed = (js.fit_path(X, Y, penalty=name, **GRID) for name in ("lasso", "relaxed"))
    blend = js.fit_path(X, Y, penalty="relaxed", gamma=0.25, **GRID)
    np.testing.assert_allclose(blend.coef, 0.25 * lasso.coef + 0.75 * relaxed.coef, atol=2e-3)
    assert relaxed.converged.all() and lasso.n_nonzero[2] < lasso.n_nonzero[-1]
    for point in (2, -1):
        used = np.any(lasso.coef[point], axis=0)
        peer = LogisticRegression(C=1e12, tol=1e-10, max_iter=5000)
        expected = np.zeros((4, 8))
        expected[:, used] = peer.fit(X[:, used].astype(float), Y).coef_
        np.testing.assert_allclose(relaxed.coef[point], expected, atol=5e-3)


def test_a_refit_that_tells_every_class_apart_is_separated():
    features, kind = make_classes("wide", 4)
    with pytest.warns(js.ConvergenceWarning, match="SEPARATED"):
        path = js.fit_path(features, kind, penalty="relaxed", **GRID)
    is_perfect = np.all(np.argmax(path.predict(features), axis=2) == kind[:, None], axis=0)
    assert is_perfect[-1] and not is_perfect[1]
    assert np.all(np.asarray(path.status)[is_perfect] == js.Status.SEPARATED)


@pytest.mark.parametrize("penalty", ["relaxed", "adaptive", "mcp", "slope"])
def test_gradients_match_differences(penalty, float64):
    def outcome(point):
        features, weight, lam = point
        fit = js.fit_glm(features, Y, lam, sample_weight=weight, penalty=penalty, tol=1e-12, **MANY)
        return (fit.coef[:, :3] ** 2).sum() + fit.intercept[1] + lam

    wide = X.astype(float)
    assert_matches_differences(outcome, (wide, 1 + wide[:, 7] ** 2 / 20, np.float64(0.04)))


@pytest.mark.parametrize("penalty", ["relaxed", "adaptive"])
def test_cross_validation_tells_real_classes_apart(penalty):
    features, kind = load_wine(return_X_y=True)
    cv = js.fit_cv(features, kind, penalty=penalty, n_folds=5, **GRID)
    assert cv.converged and np.mean(np.argmax(cv.held_out[0], axis=1) == kind) > 0.9


def test_an_rvm_starts_from_an_earlier_one():
    options = {"recalibrate": False, "keep": [6]} | MANY
    cold = js.fit_rvm(X, Y, **options)
    warm = js.fit_rvm(X, Y, init=cold, **options)
    assert 3 * warm.n_steps < cold.n_steps
    np.testing.assert_allclose(warm.predict(X), cold.predict(X), atol=2e-3)
    with pytest.raises(ValueError, match=r"shape \(4, 8\), but these rows need \(3, 8\)"):
        js.fit_rvm(X, Y % 3, init=cold, **options)
