"""Several classes, against glmnet, and against conditions recomputed in float64."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import jaxsparse as js
from tests.certificates import assert_on_path
from tests.glmnet.record_joint import CLASSES, recorded
from tests.joint import (
    assert_joint_certified,
    assert_matches_differences,
    joint_conditions,
    points_of,
    softmax_loss,
)
from tests.problems import make, make_classes

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at")
X, Y = make_classes("tall")
NAMES = np.array(["liver", "colon", "lung"])
MANY = {"family": "multinomial"}


@pytest.mark.parametrize(
    ("shape", "count", "grouped"), [("tall", 3, False), ("wide", 4, False), ("tall", 3, True)]
)
@settings(max_examples=8)
@given(seed=st.integers(0, 1000))
def test_a_path_is_optimal(shape, count, grouped, seed):
    (X, y), rng = make_classes(shape, count, seed), np.random.default_rng(seed)
    n, p = X.shape
    options = {"sample_weight": rng.uniform(0.2, 2, n), "offset": rng.normal(size=(n, count)) / 2}
    options |= {"l1_ratio": rng.choice([0.5, 1]), "penalty_factor": rng.uniform(0.5, 2, p)}
    options |= {"grouped": grouped, "lower": rng.choice([0, -np.inf], p, p=[0.2, 0.8])}
    path = js.fit_path(X, y, n_lambdas=20, lambda_min_ratio=0.01, **MANY, **options)
    assert_joint_certified(path, X, y, **options)
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]
    np.testing.assert_allclose(path.intercept.sum(axis=1), 0, atol=1e-5)
    eta = np.einsum("np,lkp->nlk", X, path.coef) + np.asarray(path.intercept)
    eta += options["offset"][:, None]
    np.testing.assert_allclose(path.linear_predictor(X, options["offset"]), eta, atol=1e-3)
    np.testing.assert_allclose(path.predict(X, options["offset"]), softmax(eta, 2), atol=1e-4)


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("grouped", [False, True])
def test_objectives_are_no_worse_than_glmnets(name, grouped, float64):
    known = recorded(f"{name}-{'grouped' if grouped else 'ungrouped'}")
    (X, y), options = CLASSES[name](return_X_y=True), {"grouped": grouped} | MANY
    path = js.fit_path(X, y, n_lambdas=12, lambda_min_ratio=0.01, tol=1e-8, **options)
    np.testing.assert_allclose(path.lambdas, known["lambdas"], rtol=1e-6)
    ours = joint_conditions(X, y, *points_of(path), **options)[0]
    theirs = joint_conditions(X, y, *map(known.get, ("lambdas", "intercept", "coef")), **options)[0]
    np.testing.assert_array_less(ours, theirs + 1e-9)
    np.testing.assert_allclose(path.deviance_ratio, known["deviance_ratio"], atol=1e-4)
    if name == "iris":
        np.testing.assert_allclose(path.coef, known["coef"], atol=2e-3)
        np.testing.assert_allclose(path.intercept, known["intercept"], atol=1e-2)


@pytest.mark.parametrize(("metric", "theirs"), [("deviance",) * 2, ("mce", "class"), ("mse",) * 2])
def test_cross_validation_gives_glmnets_curve(metric, theirs):
    known, (X, y) = recorded("iris-ungrouped"), CLASSES["iris"](return_X_y=True)
    folds, lambdas = (1 + np.arange(len(y))) % 5, known["lambdas"][1:]
    cv = js.fit_cv(X, y, folds=folds, lambdas=lambdas, metric=metric, tol=1e-5, **MANY)
    np.testing.assert_allclose([cv.mean, cv.se], known[theirs][:, 1:], atol=1e-3)
    fold = js.fit_path(X, y, lambdas=lambdas, sample_weight=folds != 0, tol=1e-5, **MANY)
    assert_on_path(cv.held_out[0, folds == 0], fold.predict(X[folds == 0]), 5e-3)


def test_two_classes_share_the_binomial_coefficient_equally():
    X, y = make("tall")
    both, one = (js.fit_glm(X, y, 0.02, family=f, tol=1e-5) for f in ("multinomial", "binomial"))
    np.testing.assert_allclose(both.coef, np.outer([-0.5, 0.5], one.coef), atol=1e-3)


def test_labels_keep_their_names_and_their_order():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    fit = js.fit_glm(frame, pd.Categorical(NAMES[Y], NAMES), 0.03, **MANY)
    assert fit.classes == tuple(NAMES) and "coef[lung]" in fit.summary()
    assert list(fit.to_frame())[:3] == [f"coef[{name}]" for name in NAMES]
    by_name = js.fit_glm(frame, NAMES[Y], 0.03, **MANY)
    assert by_name.classes == ("colon", "liver", "lung")
    np.testing.assert_allclose(np.asarray(by_name.coef)[[1, 0, 2]], fit.coef, atol=2e-3)
    assert fit.n_nonzero == np.any(fit.coef, axis=0).sum()


@pytest.mark.parametrize(("family", "count"), [("binomial", 2), ("multinomial", 3)])
def test_bands_are_classes_in_their_own_order(family, count):
    bands = pd.qcut(pd.Series(X[:, 0]), count)
    fit, expected = (js.fit_glm(X, y, 0.05, family=family) for y in (bands, bands.cat.codes))
    assert fit.classes == tuple(map(str, bands.cat.categories))
    np.testing.assert_array_equal(fit.coef, expected.coef)
    with pytest.raises(ValueError, match=r"must have shape \(rows, 8\)"):
        fit.predict(X[0])


def test_a_limit_counts_features_and_a_warm_start_changes_nothing():
    path = js.fit_path(X, Y, max_features=4, n_lambdas=20, **MANY)
    assert path.status[-1] == js.Status.MAX_FEATURES
    assert path.n_nonzero.max() <= 4 < np.count_nonzero(path.coef[-1])
    assert path.to_frame().shape == (8, 60)
    cold = js.fit_glm(X, Y, 0.03, **MANY)
    warm = js.fit_glm(X, Y, 0.03, init=cold, **MANY)
    assert 2 * warm.n_steps < cold.n_steps
    for fit in (warm, path.refit(X, Y, 0.03)):
        np.testing.assert_allclose(fit.coef, cold.coef, atol=2e-3)


@pytest.mark.parametrize(("count", "grouped"), [(4, False), (3, True)])
def test_gradients_match_differences(count, grouped, float64):
    X, y = make_classes("tall", count)
    offset, options = X[:, 4 : 4 + count] / 9, {"grouped": grouped, "tol": 1e-12} | MANY

    def outcome(point):
        X, weight, offset = point
        rows = {"sample_weight": weight, "offset": offset, "folds": np.arange(120) % 2}
        cv = js.fit_cv(X, y, n_lambdas=2, lambda_min_ratio=0.05, **rows, **options)
        return cv.path.coef[1, 0, 0] + cv.path.intercept[1, 1] + cv.mean[1]

    assert_matches_differences(outcome, (X, 1 + X[:, 7] ** 2 / 20, offset))


def test_indicators_can_be_mapped_over():
    outcomes = np.eye(3, dtype=np.float32)[np.stack([Y, Y % 2])]
    batch = jax.jit(jax.vmap(lambda y: js.fit_glm(X, y, 0.03, **MANY)))(outcomes)
    assert batch.status.tolist() == [0, js.Status.INVALID_INPUT]
    assert_joint_certified(batch[0], X, Y)
    assert batch.predict(X).shape == (2, 120, 3)
    with pytest.raises(ValueError, match="one_hot"):
        jax.jit(lambda y: js.fit_glm(X, y, 0.03, **MANY))(Y)


def test_a_kept_column_that_rules_a_class_out_has_no_optimum():
    assert js.fit_glm(X, Y, 0.03, keep=[7], **MANY).converged
    with pytest.warns(js.ConvergenceWarning, match="SEPARATED"):
        js.fit_glm(np.c_[X[:, :7], (Y > 0) & (X[:, 7] > 1)], Y, 0.03, keep=[7], **MANY)


def rvm_conditions(fit, X, y):
    """Tipping and Faul's gains and Laplace's evidence, with the last class as the reference."""
    (n, p), count = X.shape, len(fit.classes)
    coef, alpha = (np.asarray(field, float).ravel() for field in (fit.coef, fit.alpha))
    eta = np.asarray(fit.intercept, float) + X @ coef.reshape(count, p).T
    value, gradient = softmax_loss(y, np.ones(n), eta)
    chance, kept = softmax(eta, axis=1), np.flatnonzero(coef)
    blocks = chance[:, :, None] * (np.eye(count) - chance[:, None])
    curvature = np.einsum("ikl,ij->kilj", blocks, np.eye(n)).reshape(count * n, -1)
    every = np.kron(np.eye(count), X)
    basis = np.c_[every[:, kept], np.kron(np.eye(count), np.ones((n, 1)))[:, :-1]]
    prior = np.r_[alpha[kept], np.zeros(count - 1)]
    covariance = np.linalg.inv(basis.T @ curvature @ basis + np.diag(prior))
    coupling = every.T @ curvature @ basis
    S = np.diag(every.T @ curvature @ every) - np.sum(coupling @ covariance * coupling, axis=1)
    s, q = (field / (1 - S / alpha) for field in (S, -every.T @ gradient.T.ravel()))
    best = np.where(q**2 > s, s**2 / np.abs(q**2 - s), np.inf)
    best, now = ((q**2 / (a + s) - np.log1p(s / a)) / 2 for a in (best, alpha))
    evidence = np.sum(np.log(alpha[kept]) - alpha[kept] * coef[kept] ** 2) / 2 - value
    evidence += ((count - 1) * np.log(2 * np.pi) + np.linalg.slogdet(covariance)[1]) / 2
    contrasts = basis.reshape(count, n, -1) - basis.reshape(count, n, -1).mean(axis=0)
    std = np.sqrt(np.sum(contrasts @ covariance * contrasts, axis=2)).T
    return np.max(best - now), evidence, np.sqrt(np.diag(covariance))[: len(kept)], std


@pytest.mark.parametrize("seed", range(4))
def test_the_rvm_meets_its_certificate(seed):
    X, y = make_classes("tall", seed=seed)
    fit = js.fit_rvm(X, y, recalibrate=False, **MANY)
    gain, evidence, coef_std, std = rvm_conditions(fit, X, y)
    assert fit.converged and fit.n_barred == 0 and gain < 1e-5
    np.testing.assert_allclose(fit.log_evidence, evidence, rtol=1e-4)
    np.testing.assert_allclose(
        np.asarray(fit.coef_std)[np.asarray(fit.coef) != 0], coef_std, rtol=1e-3
    )
    np.testing.assert_allclose(fit.predict_std(X), std, rtol=2e-3)
    moderated = fit.predict(X, moderated=True)
    np.testing.assert_allclose(moderated.sum(axis=1), 1, atol=1e-4)
    assert moderated.max(axis=1).mean() < fit.predict(X).max(axis=1).mean()
    assert "coef_std[2]" in fit.summary()


def test_the_rvms_gradient_matches_differences(float64):
    def outcome(point):
        fit = js.fit_rvm(point[0], Y, sample_weight=point[1], keep=[6], tol=1e-15, **MANY)
        return fit.predict(X)[0, 0] + fit.log_evidence / 100

    # A weight counts as at most one independent row, so differences must not straddle 1.
    assert_matches_differences(outcome, (X, 1.01 + X[:, 7] ** 2 / 20), step=1e-4, rtol=2e-3)


@pytest.mark.parametrize(
    ("function", "y", "options", "message"),
    [
        (js.fit_cv, np.r_[["skin"], NAMES[Y[1:]]], {}, "only one row of class 'skin'"),
        (js.fit_cv, NAMES[Y], {"folds": Y}, "no row of class 'liver' to train on"),
        (js.fit_path, 0 * Y, {}, "only one class"),
        (js.fit_path, X[:, 0], {}, "120 distinct values"),
        (js.fit_path, np.ones((120, 3)), {}, "one 1 in each row"),
        (js.fit_path, Y, {"offset": X[:, 0]}, r"offset must have shape \(120, 3\)"),
        (js.fit_path, Y, {"init": np.ones(8)}, r"init must have shape \(3, 8\)"),
        (js.fit_rvm, Y, {"method": "fixed_point"}, "takes no method='fixed_point'"),
        (js.fit_path, Y > 0, {"family": "binomial", "grouped": True}, "grouped applies only"),
        (js.fit_path, Y, {"family": "binomial"}, "for more classes family='multinomial'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(function, y, options, message):
    with pytest.raises(ValueError, match=message):
        function(X, y, **MANY | options)
