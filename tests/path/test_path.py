"""`fit_path` and `fit_glm` in float32, checked by recomputing their certificates."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import jaxsparse as js
from tests.certificates import assert_certified, path_violations, threshold
from tests.joint import joint_conditions, points_of
from tests.problems import SHAPES, make

each_shape = pytest.mark.parametrize("shape", SHAPES)


@each_shape
@given(
    seed=st.integers(0, 10**6),
    l1_ratio=st.sampled_from([1, 1, 0.5, 0.05, 0]),
    bounded=st.booleans(),
)
def test_random_problems_are_certified(shape, seed, l1_ratio, bounded):
    X, y = make(shape, seed=seed)
    rng = np.random.default_rng(seed)
    options = {"l1_ratio": l1_ratio, "sample_weight": rng.integers(0, 4, len(y))}
    if bounded:
        options |= {"lower": -rng.choice([0, 0.1, np.inf], X.shape[1]), "upper": 0.4}
    assert_certified(js.fit_path(X, y, **options), X, y, **options)


@each_shape
@given(seed=st.integers(0, 10**6))
def test_random_least_squares_problems_are_certified(shape, seed):
    X, y = make(shape, "gaussian", seed)
    assert_certified(js.fit_path(X, y, family="gaussian"), X, y, family="gaussian")


@pytest.mark.parametrize(("shape", "ratio"), [("tall", 1e-4), ("wide", 1e-2)])
@pytest.mark.parametrize("upper", [np.inf, 0])
def test_grid_starts_where_the_first_feature_is_about_to_enter(shape, ratio, upper):
    path = js.fit_path(*make(shape), upper=upper)
    np.testing.assert_allclose(path.lambdas / path.lambdas[0], np.geomspace(1, ratio, 100), 1e-5)
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]


@each_shape
@pytest.mark.parametrize("lam", [0.1, 1e-3, 1e-5])
def test_cold_start_converges(shape, lam):
    X, y = make(shape)
    fit = js.fit_glm(X, y, lam)
    assert_certified(fit, X, y)
    assert fit.coef.shape == (X.shape[1],)
    assert fit.lam.shape == fit.intercept.shape == fit.status.shape == ()


@each_shape
def test_lambdas_keep_their_order_through_jumps_and_repeats(shape):
    X, y = make(shape)
    lambdas = np.float32([1e-4, 10, 0.05, 0.05, 0.001, 0.2])
    path = js.fit_path(X, y, lambdas=lambdas)
    np.testing.assert_array_equal(path.lambdas, lambdas)
    assert_certified(path, X, y)


def test_predictions_follow_from_the_public_fields():
    X, y = make("tall")
    path = js.fit_path(X, y)
    eta = np.asarray(path.intercept) + X @ np.asarray(path.coef).T
    np.testing.assert_allclose(path.linear_predictor(X), eta, atol=1e-5)
    np.testing.assert_allclose(path.predict(X, offset=y), expit(eta + y[:, None]), atol=1e-5)
    fit = path.at(1.01 * float(path.lambdas[20]))
    assert fit.lam == path.lambdas[20]
    assert fit.n_nonzero == np.count_nonzero(path.coef[20])
    np.testing.assert_allclose(fit.predict(X), expit(eta[:, 20]), atol=1e-5)


def test_prediction_reads_only_selected_columns():
    X, y = make("tall")
    path = js.fit_path(X, y)
    fit = path.at(path.lambdas[3])
    holes = np.where(np.asarray(fit.coef) == 0, np.nan, X)
    np.testing.assert_array_equal(fit.predict(holes), fit.predict(X))
    assert np.isfinite(jax.jit(fit.predict)(holes)).all()
    holes[5] = np.nan
    np.testing.assert_array_equal(np.isnan(jax.jit(fit.predict)(holes)), np.arange(len(y)) == 5)
    with pytest.raises(ValueError, match="row 5"):
        fit.predict(holes)


def test_offset_is_needed_to_predict_after_a_fit_with_one():
    X, y = make("tall")
    offset = 8 * X[:, 5]
    fit = js.fit_glm(X, y, 0.01, offset=offset)
    assert_certified(fit, X, y, offset=offset)
    with pytest.raises(ValueError, match="offset"):
        fit.predict(X)


@each_shape
def test_max_features_repeats_the_last_valid_fit(shape):
    X, y = make(shape)
    first_over = np.argmax(js.fit_path(X, y).n_nonzero > 3)
    path = js.fit_path(X, y, max_features=3)
    assert np.all(path.converged[:first_over])
    assert np.all(path.status[first_over:] == js.Status.MAX_FEATURES.value)
    assert np.all(np.asarray(path.coef[first_over:]) == np.asarray(path.coef[first_over - 1]))
    violation, g0 = path_violations(X, y, path.lambdas, path.intercept, path.coef)
    np.testing.assert_allclose(path.kkt, violation / g0, atol=1e-5)


@each_shape
def test_running_out_of_steps_warns_once_and_shows_in_the_summary(shape):
    with pytest.warns(js.ConvergenceWarning, match="max_steps") as caught:
        fit = js.fit_glm(*make(shape), 1e-3, max_steps=1)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert fit.status == js.Status.MAX_STEPS.value
    assert fit.kkt > 1e-4
    assert "MAX_STEPS" in repr(fit)


@each_shape
def test_unreachable_tol_says_how_to_turn_on_float64(shape):
    X, y = make(shape)
    with pytest.warns(js.ConvergenceWarning, match="jax_enable_x64"):
        fit = js.fit_glm(X, y, 0.02, tol=1e-12)
    assert fit.status == js.Status.STALLED.value
    assert fit.kkt < 1e-5


def test_a_mistyped_option_lists_the_valid_ones():
    with pytest.raises(TypeError, match=r"unknown option 'weights'.* sample_weight"):
        js.fit_glm(*make("tall"), 0.1, weights=1)


def test_status_numbers_never_change():
    names = ["CONVERGED", "MAX_STEPS", "MAX_FEATURES", "SEPARATED", "STALLED", "INVALID_INPUT"]
    assert [js.Status[name] for name in names] == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("shape", SHAPES)
@given(seed=st.integers(0, 10**6), tol=st.sampled_from([1e-4, 1e-5]))
def test_rounding_selects_nothing_at_lambda_max(shape, seed, tol):
    X, y = make(shape, seed=seed)
    assert js.fit_path(X, y, tol=tol, lambda_min_ratio=0.5).n_nonzero[0] == 0


@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["uncentred", "collinear", "few events"])
def test_converged_holds_in_float64_where_large_terms_cancel(kind, seed):
    rng = np.random.default_rng(seed)
    Z, options = rng.normal(size=(120, 30)), {"fit_intercept": kind != "uncentred"}
    eta, grid = Z[:, :3] @ [1, -1, 0.5], {"lambda_min_ratio": 1e-4}
    if kind == "few events":
        X, time = Z[:, :1] + Z / 5, rng.exponential(np.exp(-eta))
        y = js.Survival(time.clip(max=np.sort(time)[7]), time < np.sort(time)[7])
        path = js.fit_path(X, y, family="cox", **grid)
        _, violation, g0 = joint_conditions(X, y, *points_of(path), family="cox")
    else:
        X = Z + 100 if kind == "uncentred" else Z[:, :1] + Z / 100
        y = eta + rng.logistic(size=120) > 0
        path = js.fit_path(X, y, **grid, **options)
        violation, g0 = path_violations(X, y, path.lambdas, path.intercept, path.coef, **options)
    holds, converged = violation <= threshold(g0, path.lambdas, 1e-4, np.float32), path.converged
    assert holds[np.asarray(converged)].all() and converged[:40].all()
