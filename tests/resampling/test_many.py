"""`fit_many` gives each outcome the fit that it would get alone."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import jaxsparse as js
from tests.accelerator import accelerator_widths
from tests.certificates import assert_certified, assert_rvm_certified
from tests.problems import make, standardise

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at")


def draw(shape, family="binomial", seed=0, m=5):
    """Outcomes that differ in their features, their strength and their level."""
    X, rng = make(shape)[0], np.random.default_rng(seed)
    coef = rng.normal(size=(X.shape[1], m)) * (rng.uniform(size=(X.shape[1], m)) < 3 / X.shape[1])
    eta = standardise(X) @ coef * rng.uniform(0, 1, m) + rng.uniform(-1, 1, m)
    if family == "gaussian":
        return X, (eta + rng.normal(size=eta.shape)) * np.geomspace(1e-3, 1e2, m)
    if family == "poisson":
        return X, rng.poisson(np.exp(eta / 2)).astype(float)
    return X, (rng.uniform(size=eta.shape) < expit(eta)).astype(float)


@pytest.mark.parametrize("family", ["binomial", "gaussian", "poisson"])
@settings(max_examples=10)
@given(seed=st.integers(0, 1000))
def test_each_path_of_a_group_is_certified_on_its_own_grid(family, seed):
    (X, Y), rng = draw("tall", family, seed), np.random.default_rng(seed)
    options = {"family": family, "l1_ratio": rng.choice([0.3, 1]), "fit_intercept": bool(seed % 3)}
    options |= {"sample_weight": rng.poisson(2, len(X)), "standardize": bool(seed % 2)}
    options |= {"offset": rng.normal(size=len(X)) / 1000, "lower": -0.5}
    many = js.fit_many(X, Y, method="path", **options)
    assert len(many) == 5
    for path, y in zip(many, Y.T, strict=True):
        assert_certified(path, X, y, **options)
        alone = js.fit_path(X, y, **options)
        np.testing.assert_allclose(path.lambdas, alone.lambdas, rtol=1e-4)
        np.testing.assert_allclose(path.deviance_ratio, alone.deviance_ratio, atol=1e-3)


def test_wide_outcomes_take_turns():
    X, Y = draw("wide")
    many = js.fit_many(X, Y, method="glm", lam=0.05)
    assert many.coef.shape == (5, 90) and many.predict(X).shape == (5, 40)
    for fit, y in zip(many, Y.T, strict=True):
        assert_certified(fit, X, y)


@pytest.mark.parametrize("penalty", ["relaxed", "adaptive", "mcp"])
def test_a_group_takes_any_penalty_and_any_order_of_lambdas(penalty):
    X, Y = draw("tall", "gaussian")
    options = {"family": "gaussian", "penalty": penalty, "lambdas": [0.1, 0.4, 0.2], "keep": [1]}
    Y = Y / Y.std(axis=0)
    many = js.fit_many(X, Y, method="path", **options)
    assert many.converged.all()
    for path, y in zip(many, Y.T, strict=True):
        np.testing.assert_allclose(path.coef, js.fit_path(X, y, **options).coef, atol=1e-3)


def test_one_separated_outcome_does_not_spoil_its_group():
    X, Y = draw("tall")
    Y[:, 1] = X[:, 0] > 0
    with pytest.warns(js.ConvergenceWarning, match="1 of 5 fits .*SEPARATED"):
        many = js.fit_many(X, Y, method="glm", lam=0.02, keep=[0])
    for i in (0, 2, 3, 4):
        assert_certified(many[i], X, Y[:, i], penalty_factor=np.arange(8) > 0)


def test_frames_with_gaps_are_cross_validated_as_each_column_is(tmp_path, capsys):
    X, Y = draw("tall")
    X = pd.DataFrame(X, columns=list("abcdefgh"))
    Y = pd.DataFrame(np.where(Y > 0, "ill", "well"))
    Y.iloc[:30, 0] = Y.iloc[50:60, 3] = None
    options = {"key": 3, "n_folds": 4, "missing": "drop", "positive_class": "ill"}
    options["row_groups"] = np.arange(120) // 2
    js.save(js.fit_many(X, Y, progress=True, **options), tmp_path / "many")
    assert "5/5" in capsys.readouterr().err
    for cv, name in zip(js.load(tmp_path / "many"), Y, strict=True):
        alone = js.fit_cv(X, Y[name], **options)
        assert (cv.classes, cv.feature_names) == (alone.classes, alone.feature_names)
        np.testing.assert_array_equal(cv.folds, alone.folds)
        np.testing.assert_allclose(cv.mean, alone.mean, atol=1e-3)
        np.testing.assert_array_equal(np.isnan(cv.held_out[0]), Y[name].isna())


def test_a_gap_in_one_outcome_of_a_group_leaves_the_others_their_row():
    X, Y = draw("tall")
    gaps = np.random.default_rng(0).uniform(size=Y.shape) < 0.2
    many = js.fit_many(X, np.where(gaps, np.nan, Y), method="path", missing="drop")
    for path, y, gap in zip(many, Y.T, gaps.T, strict=True):
        assert_certified(path, X[~gap], y[~gap])
    assert_certified(
        many[1].refit(X, np.where(gaps, np.nan, Y)[:, 1], 0.03), X[~gaps[:, 1]], Y[~gaps[:, 1], 1]
    )


@pytest.mark.parametrize("shift", [0, 1e3, 1e5])
def test_gaps_that_set_an_outcome_apart_cost_it_nothing(shift):
    X, Y = draw("tall", "gaussian", m=7)
    X[:60, 1] += shift  # two cohorts, and an outcome with fewer rows than features
    Y[:60, 1] = Y[60:, 3] = Y[7:, 4] = np.nan
    X, options = np.float32(X), {"family": "gaussian", "missing": "drop"}
    many = js.fit_many(X, Y, method="path", **options)
    assert many.converged.all()
    for path, y in zip(many, Y.T, strict=True):
        alone = js.fit_path(X, y, **options)
        np.testing.assert_allclose(path.lambdas, alone.lambdas, rtol=1e-3)
        np.testing.assert_allclose(path.deviance_ratio, alone.deviance_ratio, atol=1e-3)


def test_a_member_refits_with_the_medians_of_all_the_rows():
    X, Y = draw("tall")
    X[:60, 1] += 5
    X[::4, 1] = Y[:60, 0] = np.nan
    path = js.fit_many(X, Y, method="path", missing="median")[0]
    filled = np.where(np.isnan(X), np.nanmedian(X, axis=0), X)
    assert_certified(path.refit(X, Y[:, 0], 0.002), filled[60:], Y[60:, 0])


def test_each_rvm_is_certified():
    X, Y = draw("tall")
    for rvm, y in zip(js.fit_many(X, Y, method="rvm"), Y.T, strict=True):
        assert_rvm_certified(rvm, X, y)


def test_an_accelerator_runs_the_groups_side_by_side():
    X, Y = draw("tall", m=53)
    with accelerator_widths():
        many = js.fit_many(X, Y, method="path", n_lambdas=10)
    for i in (0, 26, 27, 52):
        assert_certified(many[i], X, Y[:, i])


def test_it_is_differentiable(float64):
    X, Y = draw("tall")

    def size(lam):
        return js.fit_many(X, Y, method="glm", lam=lam, tol=1e-10).predict(X)[:, 0].sum()

    expected = (size(0.02 + 1e-6) - size(0.02 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.grad(size)(0.02), expected, rtol=1e-4)


def test_bad_input_is_refused_with_its_column():
    X, Y = draw("tall")
    rare = pd.DataFrame(Y).assign(rare=np.arange(120) == 0)
    named = pd.DataFrame({"a": np.where(Y[:, 0], "y", "n"), "b": np.where(Y[:, 1], "on", "off")})
    for outcomes, options, message in [
        (Y[:, 0], {}, r"Y must have shape \(120, m\).*\(120,\)"),
        (Y.T, {}, r"Y must have shape \(120, m\).*\(5, 120\)"),
        (Y * (np.arange(5) != 2), {}, "column 2 of Y: y has only one class"),
        (np.where(np.arange(5) == 4, np.nan, Y), {}, "column 4 of Y: .*missing"),
        (rare, {}, "column 'rare' of Y: y has only one row of class"),
        (named, {}, "columns 'a' and 'b' of Y name or order their classes differently"),
        (Y, {"method": "lasso"}, "unknown method 'lasso'"),
        (Y, {"method": "path", "memory_budget": 100}, "memory_budget is 100 bytes"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.fit_many(X, outcomes, **options)
    for options, message in [({"method": "glm"}, "needs lam"), ({"lamda": 1}, "'lamda'")]:
        with pytest.raises(TypeError, match=message):
            js.fit_many(X, Y, **options)
