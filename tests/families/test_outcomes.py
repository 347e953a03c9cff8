"""Several outcomes on one support."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import MultiTaskElasticNet
from sklearn.metrics import r2_score

import jaxsparse as js
from jaxsparse.estimators import MultiTaskLassoRegressor
from tests.certificates import outcome_violations, threshold
from tests.problems import make_outcomes, standardise

X, Y = make_outcomes("tall")
GAUSSIAN = {"family": "gaussian"}
FEW = GAUSSIAN | {"n_folds": 3, "n_lambdas": 12}


def assert_optimal(path, X, Y, **options):
    violation, g0 = outcome_violations(X, Y, path.lambdas, path.intercept, path.coef, **options)
    assert path.converged.all()
    np.testing.assert_array_less(violation, threshold(g0, path.lambdas, 1e-4, np.float32))


@given(st.integers(0, 99), st.sampled_from(["tall", "wide"]), st.sampled_from([1.0, 0.5]))
def test_the_path_is_optimal_in_float64(seed, shape, l1_ratio):
    X, Y = make_outcomes(shape, seed)
    options = {
        "l1_ratio": l1_ratio,
        "sample_weight": np.random.RandomState(seed).poisson(3, len(X)),
    }
    path = js.fit_path(X, Y, n_lambdas=12, **GAUSSIAN, **options)
    assert_optimal(path, X, Y, **options)
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]


@pytest.fixture(scope="module")
def collinear():
    """Eight outcomes on few rows, of columns that share a factor; one of them comes twice."""
    rng = np.random.RandomState(0)
    X = rng.normal(size=(32, 511)) + 2 * rng.normal(size=(32, 1))
    X[:, 9] = X[:, 0]
    return X, X[:, :6] @ rng.normal(size=(6, 8)) + 2 * rng.normal(size=(32, 8))


@pytest.mark.parametrize(("l1_ratio", "unit"), [(1.0, 1), (0.9, 1), (1.0, 1e-12), (1.0, 1e12)])
def test_a_support_far_past_the_rows_takes_few_steps(collinear, l1_ratio, unit):
    X, Y = collinear[0], unit * collinear[1]
    path = js.fit_path(X, Y, l1_ratio=l1_ratio, **GAUSSIAN)
    assert_optimal(path, X, Y, l1_ratio=l1_ratio)
    assert path.n_nonzero[-1] > 2 * len(X) and path.n_steps.mean() < 5


@pytest.mark.parametrize("options", [{"lower": 0.0}, {"fit_intercept": False}, {"keep": [1, 2]}])
def test_wide_data_with_options_takes_few_steps(collinear, options):
    path = js.fit_path(*collinear, **GAUSSIAN, **options)
    assert path.converged.all() and path.n_steps.mean() < 8


def test_a_sparse_x_gives_an_optimal_path():
    sparse = np.where(np.abs(X) > 3, X, 0)
    assert_optimal(js.fit_path(sp.csr_array(sparse), Y, n_lambdas=12, **GAUSSIAN), sparse, Y)


@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_the_grid_and_the_objective_are_glmnets(shape):
    X, Y = make_outcomes(shape)
    theirs = json.loads(Path(__file__).parents[1].joinpath("glmnet/outcomes.json").read_text())[
        shape
    ]
    path = js.fit_path(X, Y, n_lambdas=12, lambda_min_ratio=0.01, **GAUSSIAN)
    loss = np.mean(np.sum((np.float64(path.predict(X)) - Y[:, None]) ** 2, axis=2), axis=0) / 2
    size = np.linalg.norm(np.float64(path.coef) * X.std(axis=0), axis=1).sum(axis=1)
    np.testing.assert_allclose(path.lambdas, theirs["lambdas"], rtol=1e-5)
    np.testing.assert_allclose(loss + path.lambdas * size, theirs["objective"], rtol=1e-5)


@pytest.mark.parametrize("count", [1, 3])
def test_the_estimator_is_scikit_learns(count):
    ours = MultiTaskLassoRegressor(0.2, l1_ratio=0.7, standardize=False).fit(X, Y[:, :count])
    theirs = MultiTaskElasticNet(0.2, l1_ratio=0.7, tol=1e-10).fit(X, Y[:, :count])
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=3e-3)
    with pytest.raises(ValueError, match="use LassoRegressor"):
        ours.fit(X, Y[:, 0])


def test_the_estimators_score_matches_outcomes_by_name():
    frame = pd.DataFrame(Y, columns=list("abc"))
    model = MultiTaskLassoRegressor(0.2).fit(X, frame)
    assert model.score(X, frame[list("cab")]) == pytest.approx(model.score(X, Y))
    with pytest.raises(ValueError, match="has no value for: 'c'"):
        model.score(X, frame.rename(columns={"c": "d"}))


def test_one_column_is_the_lasso():
    column, vector = (js.fit_cv(X, y, **FEW) for y in (Y[:, :1], Y[:, 0]))
    np.testing.assert_allclose(column.mean, vector.mean, rtol=1e-3)
    np.testing.assert_allclose(column.held_out, vector.held_out[..., None], atol=1e-2)


def test_cross_validation_scores_a_rows_squared_norm():
    offset = np.outer(X[:, 5], [1.0, 2.0, 3.0])
    cv, scores = js.fit_cv(X, Y + offset, offset=offset, **FEW), []
    for test in np.asarray(cv.folds) == np.arange(3)[:, None]:
        path = js.fit_path(X, Y, sample_weight=~test, lambdas=cv.lambdas, **GAUSSIAN)
        predicted = np.asarray(path.predict(X[test]))
        scores.append(np.sum((predicted - Y[test, None]) ** 2, axis=2).mean(axis=0))
        gaps = predicted - (np.asarray(cv.held_out[0]) - offset)[test, None]
        assert np.abs(gaps).max(axis=(0, 2)).min() < 1e-2
    np.testing.assert_allclose(cv.mean, np.mean(scores, axis=0), rtol=1e-3)


def test_names_gaps_and_a_huge_level_change_no_coefficient():
    frame = pd.DataFrame(Y + np.array([0, 1e9, 0]), columns=list("abc"))
    frame.iloc[4, 2] = np.nan
    with pytest.raises(ValueError, match="missing"):
        js.fit_glm(X, frame, 0.2, **GAUSSIAN)
    fit = js.fit_glm(X, frame, 0.2, missing="drop", **GAUSSIAN)
    plain = js.fit_glm(X, Y, 0.2, sample_weight=np.arange(120) != 4, init=fit, **GAUSSIAN)
    np.testing.assert_allclose(fit.to_frame()["coef[b]"], plain.coef[1], atol=1e-3)
    np.testing.assert_allclose(fit.intercept, plain.intercept + np.array([0, 1e9, 0]), 1e-6, 1e-2)


def test_an_unpenalised_feature_keeps_its_own_coefficients():
    fit = js.fit_glm(X, Y, 100.0, keep=[1], **GAUSSIAN)
    np.testing.assert_allclose(fit.coef[:, 1], np.polyfit(X[:, 1], Y, 1)[0], atol=1e-3)


def test_the_filter_ranks_by_the_norm_over_outcomes():
    best = np.argsort(-np.linalg.norm(standardise(X).T @ Y, axis=1))[:3]
    fit = js.fit_glm(X, Y, 0.01, screen=3, **GAUSSIAN)
    assert set(np.flatnonzero(fit.coef[0])) == set(best)


def test_the_gradient_matches_differences(float64):
    rng = np.random.RandomState(1)
    along_x, along_y = rng.normal(size=X.shape), rng.normal(size=Y.shape)

    def outcome(point):
        moved = X + point[1] * along_x, Y + point[2] * along_y
        fit = js.fit_glm(*moved, point[0], tol=1e-12, **GAUSSIAN)
        return (fit.predict(X) * along_y).sum()

    both, point = jax.jit(jax.value_and_grad(outcome)), np.array([0.3, 0, 0])
    expected = [(both(point + h)[0] - both(point - h)[0]) / 2e-5 for h in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(both(point)[1], expected, rtol=1e-4)


def test_a_study_scores_all_the_outcomes():
    study = js.mccv(X, Y, n_splits=2, **FEW)
    lasso, test = study["lasso"], study.test[0]
    predicted = lasso.intercept[0] + X[test] @ lasso.coef[0].T
    np.testing.assert_allclose(lasso.held_out[0, test], predicted, atol=1e-3)
    expected = r2_score(Y[test], predicted, multioutput="variance_weighted")
    np.testing.assert_allclose(lasso.r2[0], expected, rtol=1e-3)
    assert "Rows:" not in study.summary()


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y.T, {}, r"\(120, m\).*its shape is \(3, 120\); transpose it"),
        (Y[:, :, None], {}, r"its shape is \(120, 3, 1\)"),
        (Y[:, :0], {}, r"its shape is \(120, 0\)"),
        (pd.DataFrame(Y).assign(site="a"), {}, "column 'site' does not"),
        (pd.DataFrame(Y, columns=list("aab")), {}, "distinct names"),
        (Y, {"offset": Y[:, 0]}, r"offset must have shape \(120, 3\)"),
        (Y, {"penalty": "mcp"}, "use fit_many"),
        (Y, {"lower": -1.0}, "0 or infinite with several outcomes"),
    ],
)
def test_bad_outcomes_are_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        js.fit_glm(X, y, 0.1, **GAUSSIAN, **options)


@pytest.mark.parametrize("function", [js.fit_rvm, js.fit_forward, js.analyze])
def test_a_method_for_one_outcome_says_so(function):
    with pytest.raises(ValueError, match="takes one outcome"):
        function(X, Y, **GAUSSIAN)
