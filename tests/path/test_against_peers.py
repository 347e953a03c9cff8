"""The same answers as glmnet and scikit-learn, in float64 at a tight tolerance."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, Ridge

import jaxsparse as js
from tests.certificates import assert_certified
from tests.glmnet.cases import CASES, FOLDS, arguments
from tests.problems import SHAPES, standardise
from tests.scikit import logistic_regression

pytestmark = pytest.mark.usefixtures("float64")
GLMNET = dict(np.load(Path(__file__).parents[1] / "glmnet" / "answers.npz"))
TOL = 1e-10


def fit(X, y, lambdas, options):
    # Always giving the arguments that are optional in structure lets the cases share a program.
    neutral = {"offset": np.zeros(len(y)), "penalty_factor": np.ones(X.shape[1])}
    return js.fit_path(X, y, lambdas=lambdas, tol=TOL, **neutral | options)


def assert_same_coefficients(ours, theirs, X):
    ours, theirs = (np.asarray(coef) * X.std(axis=0) for coef in (ours, theirs))
    assert np.all(np.abs(ours - theirs).max(axis=-1) <= 1e-5 * np.abs(theirs).max(axis=-1))


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_path_matches_glmnet(case):
    X, y, lambdas, options = arguments(*case)
    path, name = fit(X, y, lambdas, options), "-".join(case)
    assert_certified(path, X, y, TOL, **options)
    assert_same_coefficients(path.coef, GLMNET[f"{name}/coef"], X)
    np.testing.assert_allclose(path.intercept, GLMNET[f"{name}/intercept"], atol=1e-5)
    np.testing.assert_allclose(path.deviance_ratio, GLMNET[f"{name}/deviance_ratio"], atol=1e-5)


@pytest.mark.parametrize("option", ["lasso", "elastic_net", "ridge", "weights", "penalty_factor"])
def test_lambda_max_matches_glmnet(option):
    X, y, _, options = arguments("tall", "binomial", option)
    path = js.fit_path(X, y, tol=TOL, **{"penalty_factor": 1.0} | options)
    expected = GLMNET[f"tall-binomial-{option}/lambda_max"]
    np.testing.assert_allclose(path.lambdas, expected * np.geomspace(1, 1e-4, 100), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:lambda_min is at the small end")
@pytest.mark.parametrize(
    ("family", "metric"),
    [("binomial", "deviance"), ("binomial", "mce"), ("binomial", "auc"), ("gaussian", "deviance")],
)
def test_cross_validation_matches_glmnet(family, metric):
    X, y, lambdas, options = arguments("tall", family, "weights")
    neutral = {"offset": np.zeros(len(y)), "penalty_factor": 1.0}
    cv = js.fit_cv(X, y, lambdas=lambdas, folds=FOLDS, metric=metric, tol=TOL, **neutral, **options)
    mean, se, lambda_min, lambda_1se = GLMNET[f"tall-{family}-weights/{metric}"]
    np.testing.assert_allclose(cv.mean, mean, rtol=1e-6)
    np.testing.assert_allclose(cv.se, se, rtol=1e-5)
    np.testing.assert_allclose([cv.lambda_min, cv.lambda_1se], [lambda_min[0], lambda_1se[0]])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("family", ["binomial", "gaussian"])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
def test_path_matches_scikit_learn(shape, family, l1_ratio):
    X, y, lambdas, _ = arguments(shape, family, "lasso")
    Z, lam, n = standardise(X), lambdas[4], len(y)
    if family == "binomial":
        peer = logistic_regression(n * lam, l1_ratio, solver="saga", tol=1e-11, max_iter=10**6)
        peer.set_params(random_state=0)
    elif l1_ratio == 0:
        peer = Ridge(alpha=n * lam)
    else:
        peer = ElasticNet(alpha=lam, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**6)
    path = fit(Z, y, lambdas, {"family": family, "l1_ratio": l1_ratio})
    assert_same_coefficients(path.at(lam).coef, peer.fit(Z, y).coef_.ravel(), Z)
