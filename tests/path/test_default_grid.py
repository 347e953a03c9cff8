"""A default grid goes as far as the data ask, and `at` never answers for another lambda."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxsparse as js
from jaxsparse.estimators import LassoRegressor
from tests.certificates import assert_certified
from tests.joint import assert_joint_certified
from tests.problems import make

RNG = np.random.default_rng(0)
POOL, NOISE = RNG.normal(size=(1060, 90)), RNG.normal(size=1060) / 2
X, NEW = POOL[:60], POOL[60:]
GAUSSIAN = {"family": "gaussian"}


def outcomes(dominant=200):
    """One feature dwarfs three others, without which the test error is over 3 for about 0.4."""
    y = dominant * POOL[:, 0] + POOL[:, 1:4].sum(axis=1) + NOISE
    return y[:60], y[60:]


def error(model, y_new, X_new=NEW):
    return np.mean((np.asarray(model.predict(X_new)) - y_new) ** 2)


@pytest.mark.parametrize(
    ("dominant", "penalty"),
    [(200, "lasso"), (2000, "lasso"), (200, "relaxed"), (200, "adaptive"), (200, "mcp")],
)
def test_weak_features_are_found_past_a_dominant_one(dominant, penalty):
    y, y_new = outcomes(dominant)
    cv = js.fit_cv(X, y, penalty=penalty, **GAUSSIAN)
    assert cv.coef[:4].all() and cv.converged
    assert error(cv, y_new) < 0.7
    assert cv.lambdas.shape == (100,)


def test_the_stretched_grid_is_certified_and_is_the_one_that_a_user_could_give():
    y = outcomes()[0]
    cv = js.fit_cv(X, y, **GAUSSIAN)
    assert_certified(cv.path, X, y, **GAUSSIAN)
    given = js.fit_cv(X, y, lambdas=cv.lambdas, **GAUSSIAN)
    np.testing.assert_allclose(cv.mean, given.mean, rtol=0.01)


def test_a_level_curve_does_not_end_the_grid():
    """Unstandardised, a column in large units is fitted decades before any other enters."""
    (y, y_new), units = outcomes(1), np.r_[3000, np.ones(89)]
    cv = js.fit_cv(X * units, y, standardize=False, **GAUSSIAN)
    assert error(cv, y_new, NEW * units) < 0.7


def test_ridge_goes_beyond_either_end():
    first = js.fit_path(X + 9 * X[:, :1], NOISE[:60], l1_ratio=0, **GAUSSIAN).lambdas[0]
    assert js.fit_cv(X + 9 * X[:, :1], NOISE[:60], l1_ratio=0, **GAUSSIAN).lambdas[0] > 9 * first
    y, y_new = (1e4 * side for side in outcomes(1))
    assert error(js.fit_cv(X, y, l1_ratio=0, **GAUSSIAN), y_new) < 0.8 * y_new.var()


def test_a_grid_that_the_user_set_stays_and_warns():
    with pytest.warns(js.ConvergenceWarning, match="small end of the grid"):
        cv = js.fit_cv(X, outcomes()[0], lambda_min_ratio=0.01, **GAUSSIAN)
    np.testing.assert_allclose(cv.lambdas[-1] / cv.lambdas[0], 0.01, rtol=1e-5)


def test_what_float32_cannot_resolve_is_named():
    with pytest.warns(js.ConvergenceWarning, match="as far as rounding allows.*float64"):
        js.fit_cv(X, outcomes(1e6)[0], **GAUSSIAN)


def test_an_estimator_goes_on():
    y, y_new = outcomes()
    assert error(LassoRegressor().fit(X.astype(np.float32), y), y_new) < 0.7


def test_the_selections_go_on():
    y = outcomes()[0]
    assert js.select_features(X, y, **GAUSSIAN).selected[:4].all()
    stable = js.stability_selection(X, y, n_pairs=10, max_features=4, **GAUSSIAN)
    assert (
        stable.selection_probability[1:4].mean() > 5 * stable.selection_probability[4:].mean() > 0
    )


def test_a_study_goes_on():
    y = outcomes()[0]
    study = js.mccv(X, y, methods="lasso", n_splits=3, **GAUSSIAN)["lasso"]
    assert study.mse.mean() < 1 and not study.at_grid_end.any()


def test_a_batch_goes_on_for_each_member_with_the_derivative_of_its_own_grid():
    Y = np.stack([outcomes(80)[0], outcomes(1)[0]])

    def total(scale):
        many = js.fit_many(X, scale * Y.T, n_lambdas=30, n_folds=3, **GAUSSIAN)
        return many.lambda_min.sum(), many

    (value, many), slope = jax.value_and_grad(total, has_aux=True)(1.0)
    np.testing.assert_allclose(slope, value, rtol=1e-3)  # lambda scales with the outcome
    for y, own in zip(Y, many, strict=True):
        alone = js.fit_cv(X, y, n_lambdas=30, n_folds=3, **GAUSSIAN)
        np.testing.assert_allclose(own.lambdas, alone.lambdas, rtol=1e-4)


@pytest.mark.parametrize(("n_cases", "ratio"), [(7, 0.01), (113, 0.01), (9, 1e-4)])
def test_the_rarer_class_says_how_far_a_path_goes(n_cases, ratio):
    lambdas = js.fit_path(make("tall")[0], np.arange(120) < n_cases).lambdas
    np.testing.assert_allclose(lambdas[-1] / lambdas[0], ratio, rtol=1e-4)


def few_events(seed, share):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(120, 30))
    time = rng.exponential(np.exp(-Z[:, :3] @ [1, -1, 0.5]))
    end = np.quantile(time, share)
    return Z, js.Survival(time.clip(max=end), time < end)


@pytest.mark.parametrize("seed", range(3))
def test_cox_converges_with_few_events(seed):
    Z, y = few_events(seed, 0.12)
    cv = js.fit_cv(Z, y, family="cox")
    assert cv.converged
    assert_joint_certified(cv.path, Z, y)


def test_cox_converges_on_real_genes(data_file):
    table = pd.read_csv(data_file("raw/gse7390.csv"))
    y = js.Survival(table.pop("days"), table.pop("event"))
    assert js.fit_cv(table, y, family="cox").converged
    with pytest.warns(js.ConvergenceWarning, match="'grade=unkown' puts every event"):
        js.fit_glm(table, y, 0.05, family="cox", keep=["age", "grade"])


def test_at_refuses_a_lambda_far_from_any_point():
    X, y = make("tall")
    path = js.fit_path(X, y, lambdas=[1, 0.1, 0.01])
    for lam in (0.05, 0.11, 0.5, 0.009, 0):
        with pytest.raises(ValueError, match="refit"):
            path.at(lam)
    assert path.at(0.104).lam == path.lambdas[1] and path.at(50).n_nonzero == 0
    traced = jax.vmap(path.at)(np.array([0.05, 0.104], np.float32))
    assert traced.status.tolist() == [js.Status.INVALID_INPUT, js.Status.CONVERGED]
    assert np.isnan(traced.predict(X)[0]).all()
    whole = js.fit_path(X, y, keep=[7])
    assert whole.at(50).n_nonzero == 1
    for lam in np.sqrt(whole.lambdas[1:] * whole.lambdas[:-1])[::20]:
        assert abs(whole.at(lam).lam / lam - 1) < 0.05
