"""The new loss and the new penalty of docs/architecture.md, through the public functions."""

import dataclasses
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.metrics import mean_gamma_deviance

import jaxsparse as js
from jaxsparse._families import FAMILIES
from jaxsparse._methods.options import PENALTIES
from tests.problems import make, standardise

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLES = sorted((DOCS / "examples").glob("*.py"))
BOTH = {"family": "gamma", "penalty": "log"}
X = make("tall")[0]
Z = standardise(X)
y = np.random.default_rng(0).gamma(4, np.exp(0.5 * Z[:, 0] - 0.3 * Z[:, 1]) / 4)


@pytest.fixture(scope="module", autouse=True)
def extended():
    for example in EXAMPLES:
        runpy.run_path(example)
    yield
    del FAMILIES["gamma"], PENALTIES["log"]


def test_the_page_shows_both_files_whole():
    page = (DOCS / "architecture.md").read_text("utf-8")
    assert len(EXAMPLES) == 2
    assert all(example.read_text("utf-8") in page for example in EXAMPLES)


@pytest.mark.parametrize("penalty", ["lasso", "log"])
def test_the_path_is_stationary(penalty):
    path = js.fit_path(X, y, family="gamma", penalty=penalty, n_lambdas=12)
    lam, size = np.float64(path.lambdas)[:, None], np.float64(path.coef) * X.std(axis=0)
    residual = 1 - y[:, None] / np.float64(path.predict(X))
    gradient = residual.T @ Z / len(y)
    slope = lam * (1 if penalty == "lasso" else 5 / (5 + np.abs(size) / lam))
    violation = np.where(
        size == 0, np.abs(gradient) - slope, np.abs(gradient + slope * np.sign(size))
    )
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]
    assert max(violation.max(), np.abs(residual.mean(axis=0)).max()) < 1e-4 * lam[0, 0]


def test_cross_validation_scores_the_new_deviance():
    cv = js.fit_cv(X, y, n_folds=3, n_lambdas=12, **BOTH)
    scores = []
    for test in np.asarray(cv.folds) == np.arange(3)[:, None]:
        path = js.fit_path(X, y, sample_weight=~test, lambdas=cv.lambdas, **BOTH)
        scores.append(
            [mean_gamma_deviance(y[test], p) for p in np.asarray(path.predict(X[test])).T]
        )
    np.testing.assert_allclose(cv.mean, np.mean(scores, axis=0), rtol=1e-3)
    assert cv.coef[0] > 0 > cv.coef[1]


def test_the_gradient_matches_differences(float64):
    def outcome(point):
        return js.fit_glm(X, y, point[0], gamma=point[1], tol=1e-12, **BOTH).coef[0]

    both, point = jax.jit(jax.value_and_grad(outcome)), np.array([0.05, 5.0])
    expected = [(both(point + h)[0] - both(point - h)[0]) / 2e-5 for h in 1e-5 * np.eye(2)]
    assert np.abs(expected).min() > 1e-4
    np.testing.assert_allclose(both(point)[1], expected, rtol=1e-4)


def test_no_cache_can_take_one_penalty_for_another():
    """JAX finds programs by the structure of their arguments, which ignores a dataclass's type."""
    kinds = {recipe.kind for recipe in PENALTIES.values()}
    ones = [{field.name: 1.0 for field in dataclasses.fields(kind)} for kind in kinds]
    structures = [jax.tree.structure(kind(**own)) for kind, own in zip(kinds, ones, strict=True)]
    assert len(kinds) == 5
    assert all(structures.count(structure) == 1 for structure in structures)
