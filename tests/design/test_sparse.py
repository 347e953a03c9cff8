"""A sparse X gives the answer of the same matrix made dense, and is never made so."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental.sparse import BCOO, BCSR

import jaxsparse as js
from jaxsparse._design.sparse import Sparse
from jaxsparse._inputs import sparse
from jaxsparse._inputs.sparse import of_compressed
from tests.certificates import assert_certified, assert_rvm_certified
from tests.joint import assert_joint_certified, assert_matches_differences

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at")


def draw(n=450, p=60, seed=0, filled=0.1):
    """Counts, with a column that is empty, one of Unix times, and one that lacks one entry."""
    rng = np.random.default_rng(seed)
    X = rng.poisson(2, (n, p)) * (rng.uniform(size=(n, p)) < filled) * rng.uniform(0.1, 9, p)
    X[:, 5], X[:, 6], X[1:, 7] = 0, 1.7e9 + 5 * rng.normal(size=n), 1
    eta = np.sign(X[:, :4]) * 3 @ [1, -1, 1, -1] + (X[:, 6] - 1.7e9) / 5
    return X, eta + rng.logistic(size=n)


X, SCORE = draw()
Y = SCORE > 0
NEAR = X - 1.7e9 * (np.arange(60) == 6)  # which float32 can hold


@pytest.fixture(autouse=True, scope="module")
def even_if_small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse, "_FEWEST_CELLS", 0)
        patch.setattr(sparse, "_LARGEST_SHARE", 1)
        yield


@settings(max_examples=6)
@given(seed=st.integers(0, 1000), standardize=st.booleans(), fit_intercept=st.booleans())
def test_a_path_is_optimal(seed, standardize, fit_intercept):
    (X, score), rng = draw(seed=seed), np.random.default_rng(seed)
    X[:, 6] -= 1.7e9 - 100 * fit_intercept
    options = {"standardize": standardize, "fit_intercept": fit_intercept}
    options |= {"sample_weight": rng.poisson(2, len(X)), "offset": rng.normal(size=len(X)) / 4}
    path = js.fit_path(sp.csr_array(X), score > 0, n_lambdas=20, lambda_min_ratio=0.02, **options)
    assert_certified(path, X, score > 0, **options)


def test_every_format_gives_one_answer():
    halves = sp.coo_array(NEAR / 2)
    repeated = sp.coo_array((np.tile(halves.data, 2), np.tile(halves.coords, 2)), X.shape)
    frame = pd.DataFrame(NEAR).astype(pd.SparseDtype(float, 0))
    expected = js.fit_glm(NEAR, Y, 0.02)
    for given_X in (
        *(kind(NEAR) for kind in (sp.csc_matrix, sp.lil_array, sp.dok_array, BCSR.fromdense)),
        *(repeated, frame, BCOO.fromdense(NEAR, nse=5000), BCOO.fromdense(NEAR, n_batch=1)),
    ):
        fit = js.fit_glm(given_X, Y, 0.02)
        np.testing.assert_allclose(fit.predict(given_X), expected.predict(NEAR), atol=1e-3)


# In a small fold, columns with one entry would be copies, and either may be selected.
@pytest.mark.parametrize("n, filled", [(450, 0.1), (50, 0.4)])
def test_cross_validation_keeps_the_digits_of_large_columns(n, filled):
    X, score = draw(n, filled=filled)
    options = {"family": "gaussian", "n_folds": 3, "n_lambdas": 20, "lambda_min_ratio": 0.05}
    cv, dense = (js.fit_cv(own, score, **options) for own in (sp.csc_array(X), X))
    assert cv.coef[6] != 0
    np.testing.assert_allclose(cv.mean, dense.mean, rtol=2e-3)
    np.testing.assert_allclose(cv.held_out, dense.held_out, atol=0.02)
    np.testing.assert_allclose(cv.predict(sp.csr_array(X)), dense.predict(X), atol=0.02)


def test_the_general_solver_reads_it_too():
    options = {"penalty_factor": np.arange(60) > 1}
    path = js.fit_path(sp.csr_array(NEAR), Y, n_lambdas=20, lambda_min_ratio=0.02, **options)
    assert_certified(path, NEAR, Y, **options)


def test_it_serves_several_classes():
    y = np.digitize(SCORE, [-1, 1])
    assert_joint_certified(js.fit_glm(sp.csr_array(NEAR), y, 0.02, family="multinomial"), NEAR, y)


def test_the_rvm_meets_its_certificate():
    slopes = [float(js.fit_rvm(X, Y).slope) for X in (NEAR, sp.csr_array(NEAR))]
    assert slopes[1] == pytest.approx(slopes[0], abs=0.05) and slopes[1] < 1
    fit = js.fit_rvm(sp.csr_array(NEAR), Y, recalibrate=False)
    found = assert_rvm_certified(fit, NEAR, Y)
    np.testing.assert_allclose(
        fit.predict_std(sp.csr_array(NEAR)), found["predictor_std"], rtol=2e-3
    )


def test_a_traced_matrix_has_a_gradient(float64):
    matrix = BCOO.fromdense(NEAR[:, :7])

    def outcome(point):
        halves = jax.numpy.tile(point[0] / 2, 2), jax.numpy.tile(matrix.indices, (2, 1))
        X = BCOO(halves, shape=matrix.shape)
        return js.fit_glm(X, Y, point[1], tol=1e-12).predict(X)[:50].sum()

    assert_matches_differences(outcome, (np.asarray(matrix.data), np.float64(0.02)))


def test_a_study_is_that_of_the_dense_matrix_and_shares_its_checkpoint(tmp_path):
    options = {"methods": ["lasso"], "n_folds": 2, "n_repeats": 1, "n_lambdas": 8}
    options |= {"metric": "deviance", "lambda_min_ratio": 0.05, "checkpoint": tmp_path}
    study = js.mccv(sp.csr_array(X), Y, n_splits=2, **options)
    dense = js.mccv(X, Y, n_splits=2, **options | {"checkpoint": None})
    np.testing.assert_allclose(study["lasso"].held_out, dense["lasso"].held_out, atol=2e-3)
    resumed = js.mccv(X, Y, n_splits=2, **options)
    np.testing.assert_array_equal(resumed["lasso"].coef, study["lasso"].coef)


def test_a_matrix_of_a_terabyte_is_fitted_and_scored():
    rng, shape = np.random.default_rng(0), (500_000, 500_000)
    X = sp.coo_array((np.ones(40_000), rng.integers([[500_000], [200]], size=(2, 40_000))), shape)
    y = X @ (np.arange(shape[1]) == 3) + rng.normal(size=shape[0]) / 100
    fit = js.fit_glm(X, y, 0.005, family="gaussian")
    assert np.flatnonzero(fit.coef).tolist() == [3]
    assert np.corrcoef(fit.predict(X), y)[0, 1] > 0.85


def test_a_long_column_is_summed_without_drift():
    n = 60_000
    matrix = sparse.of_compressed(
        sp.csc_array(np.ones((n, 1))), np.ones(n, bool), np.dtype("f"), False
    )[0]
    sorted_by_class = np.float32(np.repeat([1, -0.5], [n // 3, 2 * n // 3]) / n)
    assert abs(Sparse.of(matrix).correlate(jax.numpy.array([sorted_by_class]))[0, 1]) < 2e-6


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_a_bad_entry_is_named(value):
    bad = sp.lil_array(X)
    bad[17, 3] = value
    with pytest.raises(ValueError, match="row 17, column 3"):
        js.fit_path(bad, Y)


@pytest.mark.parametrize("n_rows", [300, 40_000], ids=["made dense", "kept sparse"])
def test_a_working_set_holds_the_columns_that_were_asked_for(n_rows):
    rng = np.random.default_rng(0)
    X = np.float32(rng.normal(size=(n_rows, 60)) * (rng.random((n_rows, 60)) < 200 / n_rows))
    X[:, 7] = 0
    matrix, _ = of_compressed(sp.csc_array(X), np.ones(n_rows, bool), X.dtype, False)
    index = np.int32([0, 8, *(9 + rng.permutation(50)[:40])])
    part = jax.jit(lambda: Sparse.of(matrix, True).restrict(index).times(np.eye(42, dtype="f")))()
    np.testing.assert_array_equal(part, np.c_[np.ones(n_rows), X].T[index])
