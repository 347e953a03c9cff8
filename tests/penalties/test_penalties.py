"""The relaxed and adaptive lasso, SCAD and MCP."""

import json

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsparse as js
from tests.certificates import assert_certified, concave_objective
from tests.glmnet.cases import FOLDS, RELAXED, arguments
from tests.path.test_against_peers import GLMNET, TOL
from tests.path.test_separation import is_separable
from tests.problems import SHAPES, make
from tests.record_peers import ANSWERS, SEEDS, problem

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at the small end")


@pytest.mark.parametrize(("shape", "family"), RELAXED)
def test_relaxed_path_matches_glmnet(shape, family, float64):
    X, y, lambdas, options = arguments(shape, family, "lasso")
    path = js.fit_path(X, y, lambdas=lambdas, penalty="relaxed", gamma=0.25, tol=TOL, **options)
    expected = GLMNET[f"{shape}-{family}-lasso/relaxed"]
    refitted = np.asarray(path.n_nonzero) <= len(y) - 3  # glmnet refits no larger model
    assert refitted.sum() >= 7
    found = np.c_[path.intercept, path.coef]
    np.testing.assert_allclose(found[refitted], expected[refitted], atol=1e-5)


def test_relaxed_cross_validation_chooses_as_glmnet_does(float64, tmp_path):
    X, y, lambdas, options = arguments("tall", "gaussian", "lasso")
    cv = js.fit_cv(X, y, lambdas=lambdas, folds=FOLDS, penalty="relaxed", tol=TOL, **options)
    lam, gamma = GLMNET["tall-gaussian-lasso/relaxed_choice"]
    np.testing.assert_allclose([cv.lambda_min, cv.best.gamma], [lam, gamma])
    curves = GLMNET["tall-gaussian-lasso/relaxed_curves"]
    np.testing.assert_allclose(cv.mean, curves[round(4 * gamma)], rtol=1e-6)

    js.save(cv, tmp_path / "cv")
    for result in (cv, js.load(tmp_path / "cv")):
        fit = result.best_1se
        lam, gamma = GLMNET["tall-gaussian-lasso/relaxed_1se"]
        np.testing.assert_allclose([result.lambda_1se, fit.gamma], [lam, gamma])
        expected = GLMNET["tall-gaussian-lasso/relaxed_1se_coef"]
        np.testing.assert_allclose(np.r_[fit.intercept, fit.coef], expected, atol=1e-5)
        assert repr(result).splitlines()[3].split()[1::4] == [f"{lam:.4g}", f"{gamma:.3g}"]
    assert cv.best_1se.gamma != cv.best.gamma


@pytest.mark.slow
def test_both_relaxed_choices_are_the_same_in_a_batch():
    X, outcomes = make("tall")[0], np.stack([make("tall")[1], make("tall")[0][:, 5] > 0])

    def fit(y):
        return js.fit_cv(X, y, penalty="relaxed", n_folds=4, n_lambdas=20)

    batch = jax.jit(jax.vmap(fit))(outcomes)
    found, expected = batch[0], fit(outcomes[0])
    assert batch.eligible.shape == (2, 20) and batch.converged.shape == (2,)
    assert found.best_1se.gamma == expected.best_1se.gamma
    np.testing.assert_allclose(found.best_1se.coef, expected.best_1se.coef, atol=1e-3)
    assert "A batch" in repr(batch)


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
@pytest.mark.parametrize("shape", SHAPES)
def test_concave_paths_are_stationary_and_as_low_as_skglms(penalty, shape):
    theirs, ratios = json.loads(ANSWERS.read_text())[f"{penalty}/{shape}"], []
    for seed in SEEDS:
        Z, y, lambdas = problem(shape, seed)
        path = js.fit_path(Z, y, family="gaussian", lambdas=lambdas, penalty=penalty)
        assert_certified(path, Z, y, family="gaussian", penalty=penalty)
        model = (np.asarray(field, float) for field in (path.intercept, path.coef))
        ratios.append(concave_objective(penalty, Z, y, lambdas, *model) / theirs[seed])
    # With more columns than rows there are many local minima, and either solver may find the lower.
    assert np.mean(np.less_equal(ratios, 1 + 1e-5)) >= (1 if shape == "tall" else 0.99)
    assert np.max(ratios) < 1.01


def test_a_gap_in_the_grid_leads_to_the_minimum_that_the_whole_path_finds():
    for seed in SEEDS:
        Z, y, lambdas = problem("wide", seed)
        whole, gappy = (
            js.fit_path(Z, y, family="gaussian", lambdas=grid, penalty="mcp")
            for grid in (lambdas[0] * 0.9 ** np.arange(30), np.full(30, lambdas[0] * 0.9**29))
        )
        np.testing.assert_allclose(gappy.coef[0], whole.coef[-1], atol=2e-2)


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_logistic_scad_is_stationary(seed):
    X, y = make("tall", seed=seed)
    assert_certified(js.fit_glm(X, y, 0.03, penalty="scad"), X, y, penalty="scad")


def adaptive_factors(X, y):
    top = js.fit_path(X, y, family="gaussian").lambdas[0]
    size = np.abs(js.fit_glm(X, y, top / 1e4, family="gaussian", tol=1e-6).coef) * X.std(axis=0)
    with np.errstate(divide="ignore"):
        return size.max() / size


def test_adaptive_weights_come_from_each_folds_own_rows():
    X, y = make("tall", "gaussian")
    options = {"family": "gaussian", "tol": 1e-5}
    cv = js.fit_cv(X, y, penalty="adaptive", folds=np.arange(120) % 4, n_lambdas=20, **options)

    def by_hand(X, y):
        return js.fit_path(
            X, y, lambdas=cv.lambdas, penalty_factor=adaptive_factors(X, y), **options
        )

    np.testing.assert_allclose(cv.path.coef, by_hand(X, y).coef, atol=1e-3)
    assert cv.path.n_nonzero[0] == 0 < cv.path.n_nonzero[1]
    errors = [
        (y[test, None] - np.asarray(by_hand(X[~test], y[~test]).predict(X[test]))) ** 2
        for test in np.arange(120) % 4 == np.arange(4)[:, None]
    ]
    np.testing.assert_allclose(cv.mean, np.concatenate(errors).mean(axis=0), rtol=1e-3)


@pytest.mark.parametrize("penalty", ["relaxed", "adaptive", "scad"])
def test_running_out_of_steps_at_any_stage_is_called_that(penalty):
    with pytest.warns(js.ConvergenceWarning, match="raise max_steps"):
        fit = js.fit_glm(*make("tall"), 0.03, penalty=penalty, max_steps=1, tol=1e-5)
    assert fit.status == js.Status.MAX_STEPS.value


def three_of_many():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 300))
    return X, 1.5 * X[:, 3] - 1.5 * X[:, 7] + X[:, 12] + rng.logistic(size=200) > 0


@pytest.mark.parametrize("metric", ["deviance", pytest.param("mce", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "penalty", ["mcp", *(pytest.param(p, marks=pytest.mark.slow) for p in ("scad", "relaxed"))]
)
def test_cross_validation_tunes_over_the_points_that_exist(penalty, metric):
    X, y = three_of_many()
    options = {"penalty": penalty} | ({"gamma": 0.0} if penalty == "relaxed" else {})
    cv = js.fit_cv(X, y, n_folds=4, n_lambdas=20, metric=metric, **options)
    assert cv.converged and cv.best.converged and cv.best_1se.converged
    assert np.all(np.asarray(cv.coef)[[3, 7, 12]])
    statuses = np.r_[cv.path.status[None], cv.fold_status[0]]
    exists = (statuses == js.Status.CONVERGED).all(axis=0)
    assert 1 < exists.sum() < 20
    np.testing.assert_array_equal(cv.eligible, exists)
    assert cv.lambda_min == cv.lambdas[np.argmin(np.where(exists, cv.mean, np.inf).round(6))]
    n_left_out = len(np.unique(cv.lambdas[~exists]))
    assert f"4 of 4 folds converged; {n_left_out} lambdas are left out" in repr(cv)
    assert not is_separable(X[:, np.asarray(cv.coef) != 0], 1.0 * y, "binomial")


@pytest.mark.slow
def test_a_study_counts_only_the_points_that_could_be_chosen():
    X, y = three_of_many()
    own = {"own": lambda X, y: js.fit_cv(X, y, penalty="mcp", n_folds=4, n_lambdas=20)}
    options = {"n_splits": 3, "n_folds": 4, "n_repeats": 2, "n_lambdas": 20, "metric": "deviance"}
    study = js.mccv(X, y, methods={"mcp": "mcp", "relaxed": "relaxed"} | own, **options)
    assert study.converged
    for method in study.methods:
        assert not study[method].n_failed_folds.any()
        assert study[method].selection_frequency[[3, 7]].min() > 0.5


def test_separated_points_are_chosen_with_a_warning_where_they_are_clearly_better():
    X, y = make("tall")
    X[:, 4] = y
    with pytest.warns(js.ConvergenceWarning, match=r"4 of 4 folds did not converge \(SEPARATED"):
        cv = js.fit_cv(X, y, penalty="mcp", n_folds=4, n_lambdas=20)
    assert np.isfinite(cv.mean).all()
    assert np.flatnonzero(cv.best.coef).tolist() == [4]
