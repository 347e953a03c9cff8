"""Many hard inputs at once, for each family and for whatever resamples."""

import jax
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse._models.catalogue import METHODS
from tests.problems import make
from tests.resampling.test_study import SETTINGS
from tests.solvers import each_solver

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")
UNITS = np.array([1, 1e-15, 1e15, 1, 1, 1, 1, 1])
WEIGHT = np.float32(np.arange(120) % 8 > 0)


def clean_and_dirty(family):
    """The same data twice. One has Unix times, odd units, a constant column and wild rows."""
    X, y = make("tall", family)
    X[:, 0], X[:, 5] = np.round(10 * X[:, 0]), 0
    X[:, 6] = np.arange(120) == 1  # constant in the fold that holds this row out
    dirty = X * UNITS + [1.7e9, 0, 0, 0, 0, 0.1, 0, 0]
    return (X, y), (np.where(WEIGHT[:, None], dirty, -1e35), np.where(WEIGHT, y, 7))


def assert_same_coef(dirty, clean, atol=2e-3):
    np.testing.assert_array_equal(dirty != 0, clean != 0)
    np.testing.assert_allclose(np.asarray(dirty) * UNITS, clean, atol=atol)
    assert not np.any(dirty[..., 5])


@pytest.mark.filterwarnings("ignore:.*SEPARATED")
@each_solver(quick=0, jit=False)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_single_fits(solver, family):
    both = clean_and_dirty(family)
    clean, dirty = (solver(*data, family=family, sample_weight=WEIGHT) for data in both)
    assert dirty.status == clean.status
    # Where column 6 marks a count of 0 and nothing shrinks it, it has no finite optimum.
    finite = (np.arange(8) != 6) | (clean.status != js.Status.SEPARATED.value)
    assert_same_coef(*(np.where(finite, fit.coef, 0) for fit in (dirty, clean)))
    predicted = [
        fit.predict(X[WEIGHT > 0]) for fit, (X, _) in zip((clean, dirty), both, strict=True)
    ]
    np.testing.assert_allclose(*predicted, rtol=2e-3, atol=2e-3)


@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
@pytest.mark.parametrize(
    "method",
    [pytest.param(m, marks=[pytest.mark.slow] * (m not in ("lasso", "rvm"))) for m in METHODS],
)
def test_a_study(method):
    settings = SETTINGS | {"methods": method, "sample_weight": WEIGHT}
    clean, dirty = (js.mccv(*data, **settings)[method] for data in clean_and_dirty("binomial"))
    np.testing.assert_array_equal(dirty.status, clean.status)
    assert set(clean.status) <= {js.Status.CONVERGED, js.Status.SEPARATED}
    np.testing.assert_allclose(dirty.lam, clean.lam, rtol=1e-4)
    np.testing.assert_allclose(dirty.log_loss, clean.log_loss, atol=2e-3)
    assert_same_coef(dirty.coef[clean.converged], clean.coef[clean.converged])


@pytest.mark.parametrize("family", ["binomial", pytest.param("poisson", marks=pytest.mark.slow)])
def test_cross_validation(family):
    options = {"family": family, "sample_weight": WEIGHT}
    clean, dirty = (js.fit_cv(*data, **options) for data in clean_and_dirty(family))
    np.testing.assert_allclose(dirty.mean, clean.mean, rtol=1e-3)
    assert_same_coef(dirty.best_1se.coef, clean.best_1se.coef)


@pytest.mark.slow
def test_stability_selection_and_tuning():
    both = clean_and_dirty("binomial")
    clean, dirty = (js.stability_selection(*data, sample_weight=WEIGHT) for data in both)
    np.testing.assert_array_equal(dirty.selection_probability, clean.selection_probability)
    clean, dirty = (js.tune_penalty(*data, sample_weight=WEIGHT, n_steps=5) for data in both)
    np.testing.assert_allclose(dirty.history, clean.history, rtol=1e-3)
    assert_same_coef(dirty.fit.coef, clean.fit.coef)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
@pytest.mark.parametrize("penalty", ["lasso", "relaxed", "adaptive", "scad"])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_class_of_two_rows_is_cross_validated(penalty, transform):
    X, y = make("tall")[0], np.isin(np.arange(120), [3, 50])
    cv = transform(lambda X, y: js.fit_cv(X, y, penalty=penalty, n_lambdas=12))(X, y)
    assert cv.folds[0, 3] != cv.folds[0, 50]
    assert np.isfinite(cv.mean).all() and np.isfinite(cv.best.coef).all()
    assert set(np.unique(cv.fold_status)) <= {js.Status.CONVERGED, js.Status.SEPARATED}
