"""`tune_penalty`, against `fit_cv`'s grid and against known noise."""

import numpy as np
import optax
import pytest

import jaxsparse as js
from tests.certificates import assert_certified
from tests.problems import make

X, y = make("tall", "gaussian")
GROUPS = np.arange(8) // 4  # the second group is noise
SETTINGS = {"family": "gaussian", "feature_groups": GROUPS}


def test_tuned_factors_find_the_noise_and_beat_every_plain_lasso():
    tuned = js.tune_penalty(X, y, **SETTINGS)
    assert tuned.group_factors[1] > 3 * tuned.group_factors[0]
    assert tuned.history.shape == (51,)
    plain = js.fit_cv(X, y, family="gaussian", folds=tuned.folds).mean.min()
    assert tuned.loss < 0.99 * plain < tuned.history[0]
    penalty = {"l1_ratio": float(tuned.l1_ratio), "penalty_factor": np.array(tuned.penalty_factor)}
    again = js.fit_cv(X, y, family="gaussian", folds=tuned.folds, lambdas=[tuned.lam], **penalty)
    np.testing.assert_allclose(tuned.loss, again.mean[0], rtol=1e-3)
    assert tuned.n_steps == 50
    assert_certified(tuned.fit, X, y, family="gaussian", **penalty)
    assert "group  factor" in repr(tuned)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_a_start_at_either_end_of_l1_ratio_descends(l1_ratio):
    tuned = js.tune_penalty(X, y, l1_ratio=l1_ratio, **SETTINGS)
    plain = js.fit_cv(X, y, family="gaussian", folds=tuned.folds).mean.min()
    assert tuned.loss < plain < tuned.history[0]


LBFGS = {"family": "gaussian", "tune": "lam", "optimizer": optax.lbfgs(), "n_steps": 15}


@pytest.mark.filterwarnings("ignore:lambda_min is at the small end")
def test_lbfgs_reaches_the_minimum_of_the_grid(float64):
    """Wherever the curve has one minimum. With more, a descent may end at any of them."""
    compared = 0
    for key in range(12):
        tuned = js.tune_penalty(X, y, key=key, **LBFGS)
        fine = {"folds": tuned.folds, "n_lambdas": 1000, "tol": 1e-10}
        curve = np.asarray(js.fit_cv(X, y, family="gaussian", **fine).mean)
        if np.all(np.diff(curve[1 : curve.argmin() + 1]) < 0):
            np.testing.assert_allclose(tuned.loss, curve.min(), rtol=1e-3)
            compared += 1
    assert compared >= 6


@pytest.mark.slow
def test_lbfgs_reaches_a_minimum_of_the_curve():
    lbfgs = {"optimizer": optax.lbfgs(), "n_steps": 15}
    tuned = js.tune_penalty(X, y, family="gaussian", tune="lam", **lbfgs)
    around = float(tuned.lam) * np.array([1.02, 1, 0.98])
    cv = js.fit_cv(X, y, family="gaussian", folds=tuned.folds, lambdas=around, tol=1e-5)
    assert tuned.l1_ratio == 1
    assert cv.lambda_min == tuned.lam
    np.testing.assert_allclose(tuned.loss, cv.mean[1], rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": ["alpha"]}, "unknown tune 'alpha'"),
        ({"tune": []}, "tune is empty"),
        ({"tune": "group_factors"}, "needs feature_groups"),
        ({"feature_groups": 2 * GROUPS}, "without gaps"),
        ({"feature_groups": [0, 1]}, "one value for each column"),
        ({"lam": 0}, "positive to be tuned"),
        ({"optimizer": optax.adam}, "optimizer must be like"),
        ({"n_steps": 0}, "n_steps"),
    ],
)
def test_errors(options, message):
    with pytest.raises(ValueError, match=message):
        js.tune_penalty(X, y, family="gaussian", **options)
