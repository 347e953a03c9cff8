"""What is chosen inside the folds: the mix of lasso and ridge, and a univariate filter."""

import jax
import numpy as np
import pytest
from sklearn.feature_selection import SelectKBest, f_classif, f_regression
from sklearn.metrics import roc_auc_score

import jaxsparse as js
from jaxsparse.estimators import LassoClassifier
from tests.problems import make, make_classes

X, Y = make("wide")[:2]
MIXES = [0.2, 0.6, 1.0]


def test_the_best_mix_is_chosen_and_each_fold_has_its_own(tmp_path):
    cv = js.fit_cv(X, Y, l1_ratio=MIXES)
    alone = [js.fit_cv(X, Y, l1_ratio=mix) for mix in MIXES]
    best = min(alone, key=lambda own: float(own.mean.min()))
    assert cv.l1_ratio == best.l1_ratio
    np.testing.assert_allclose(cv.coef, best.coef, atol=1e-3)
    for fold in range(10):
        rows = np.asarray(cv.folds) == fold
        assert any(np.allclose(cv.held_out[rows], own.held_out[rows], atol=1e-3) for own in alone)
    likelihood = np.where(Y, cv.held_out[0], 1 - cv.held_out[0])
    np.testing.assert_allclose(cv.score, -2 * np.log(likelihood).mean(), rtol=1e-4)
    js.save(cv, tmp_path / "cv")
    assert "the best of 0.2, 0.6, 1" in str((loaded := js.load(tmp_path / "cv")).summary())
    assert js.calibrate(loaded, X, Y, n_folds=3, n_repeats=1).converged
    assert LassoClassifier(l1_ratio=MIXES).fit(X.astype(np.float32), Y).l1_ratio_ in MIXES


def test_mixes_and_a_filter_can_be_traced():
    def run(mixes, k):
        return js.fit_cv(X, Y, l1_ratio=mixes, screen=k, n_lambdas=10)

    traced, eager = jax.jit(run), run(MIXES, 20)
    cv = traced(np.array(MIXES, np.float32), 20)
    assert cv.l1_ratio == eager.l1_ratio
    np.testing.assert_allclose(cv.score, eager.score, rtol=1e-2)
    assert not traced(np.array([-1, 0.5, 1], np.float32), 20).converged


def test_a_study_in_time_order_chooses_within_each_split():
    X, y = make("tall")[:2]
    options = {"l1_ratio": [0.5, 1.0], "screen": 2, "n_lambdas": 10, "n_folds": 3}
    study = js.mccv(X, y, methods="elastic_net", n_splits=2, order=np.arange(len(y)), **options)
    assert np.count_nonzero(study["elastic_net"].coef, axis=-1).max() == 2


@pytest.mark.parametrize("family", ["binomial", "gaussian", "multinomial"])
def test_a_filter_equals_select_k_best(family):
    X, y = (make_classes("wide") if family == "multinomial" else make("wide", family))[:2]
    best = SelectKBest(f_regression if family == "gaussian" else f_classif, k=8).fit(X, y)
    options = {"family": family, "l1_ratio": 0.1, "tol": 1e-5}
    factor = np.where(best.get_support(), 1, np.inf)
    expected = js.fit_glm(X, y, 0.05, penalty_factor=factor, **options)
    np.testing.assert_allclose(
        js.fit_glm(X, y, 0.05, screen=8, **options).coef, expected.coef, atol=2e-3
    )


def test_a_filter_inside_the_folds_does_not_flatter():
    rng, inside, before = np.random.default_rng(0), [], []
    for _ in range(10):
        noise, y = rng.normal(size=X.shape), np.arange(len(X)) % 2
        factor = np.where(SelectKBest(k=8).fit(noise, y).get_support(), 1, np.inf)
        for scores, option in ((inside, {"screen": 8}), (before, {"penalty_factor": factor})):
            cv = js.fit_cv(noise, y, l1_ratio=0.2, **option)
            scores.append(roc_auc_score(y, cv.held_out[0]))
    assert abs(np.mean(inside) - 0.5) < 0.1 and np.mean(before) > 0.75


def test_bad_values_are_refused():
    for options, words in [
        ({"l1_ratio": []}, "l1_ratio must be a number or a list"),
        ({"l1_ratio": [0.5, 2]}, "l1_ratio must be within"),
        ({"screen": 0}, "screen must be a whole number"),
        ({"screen": 3, "feature_groups": np.arange(X.shape[1]) // 2}, "break up"),
    ]:
        with pytest.raises(ValueError, match=words):
            js.fit_cv(X, Y, **options)
