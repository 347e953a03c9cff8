"""`keep`, and the other arguments that refer to features."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxsparse as js
from tests.certificates import assert_certified
from tests.inputs.test_frames import with_text
from tests.problems import make
from tests.resampling.test_study import SETTINGS
from tests.solvers import each_solver, lasso

X, y = make("tall")
FRAME = pd.DataFrame(X, columns=list("abcdefgh"))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_kept_features_are_those_with_a_factor_of_zero(transform):
    factor = np.array([np.inf, 3, 1, 1, 2, 1, 1, 1.0])
    fit = transform(lambda v: lasso(X, y, penalty_factor=v, keep=[0, 7]))(factor)
    assert_certified(fit, X, y, penalty_factor=np.r_[0, factor[1:7], 0])


@pytest.mark.parametrize(
    "keep",
    ["g", {"g"}, [jnp.int32(6)], np.arange(8) == 6, pd.Series(np.arange(8) == 1, list("hgfedcba"))],
    ids=["name", "set", "position", "mask", "labelled mask"],
)
def test_ways_to_name_a_feature(keep):
    assert np.flatnonzero(lasso(FRAME, y, lam=10.0, keep=keep).coef).tolist() == [6]


@pytest.mark.parametrize("name", ["penalty_factor", "upper"])
def test_a_labelled_series_goes_by_its_labels(name):
    values = pd.Series(np.linspace(0.1, 3, 8), FRAME.columns)
    expected = lasso(X, y, **{name: values.to_numpy()}).coef
    np.testing.assert_array_equal(lasso(FRAME, y, **{name: values[::-1]}).coef, expected)


@pytest.mark.parametrize("respell", [str.upper, " {}".format])
def test_respelled_labels_in_another_order_are_matched(respell):
    factor = pd.Series(np.linspace(0.1, 3, 8), list(map(respell, "hgfedcba")))
    expected = lasso(X, y, penalty_factor=factor.to_numpy()[::-1]).coef
    np.testing.assert_array_equal(lasso(FRAME, y, penalty_factor=factor).coef, expected)


def test_the_irrepresentable_value_goes_by_labels():
    coef = pd.Series(np.arange(8) < 2, FRAME.columns, float)
    assert js.irrepresentable(FRAME, coef[::-1]) == js.irrepresentable(X, coef.to_numpy())


def test_a_position_that_is_another_columns_name_is_refused():
    frame = pd.DataFrame(X, columns=range(1, 9))
    with pytest.raises(ValueError, match="for that name write '5', and for that position '6'"):
        lasso(frame, y, keep=[5])
    assert np.flatnonzero(lasso(frame, y, lam=10.0, keep=["5"]).coef).tolist() == [4]


@pytest.mark.parametrize("fit", [js.fit_path, js.fit_rvm, js.fit_forward])
def test_more_kept_features_than_the_limit_are_refused(fit):
    with pytest.raises(ValueError, match="max_features"):
        fit(X, y, keep=[0, 1, 2], max_features=2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "fit",
    [
        lambda **options: js.fit_cv(X, y, **options).best,
        lambda **options: js.fit_constrained(X, y, 0.5, **options),
        lambda **options: js.tune_penalty(X, y, n_steps=2, **options).fit,
    ],
    ids=["cv", "constrained", "tuned"],
)
def test_the_other_penalised_fits_keep_too(fit):
    coef = fit(keep=[6]).coef
    assert coef[6] != 0
    np.testing.assert_array_equal(coef, fit(penalty_factor=np.arange(8) != 6).coef)


def with_site(seed):
    """Noise, with four indicators that sum to the intercept's column."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=X.shape)
    features[:, 4:] = np.eye(4)[rng.integers(4, size=len(X))]
    return features, rng.random(len(X)) < 0.5


@pytest.mark.filterwarnings("ignore:the unpenalised features")
@given(st.integers(0, 10_000), st.sampled_from(["binomial", "gaussian", "poisson"]))
def test_keeping_every_level_predicts_as_leaving_one_out_does(seed, family):
    features, outcome = with_site(seed)
    options = {"family": family, "keep": [4, 5, 6, 7], "tol": 1e-5}
    path = js.fit_path(features, 1.0 * outcome, **options)
    coded = features * (np.arange(8) < 7)
    expected = js.fit_path(coded, 1.0 * outcome, **options)
    assert path.converged.all() and np.abs(path.coef).max() < 5
    np.testing.assert_allclose(path.lambdas, expected.lambdas, rtol=1e-3)
    np.testing.assert_allclose(path.predict(features), expected.predict(coded), atol=1e-3)


@pytest.mark.filterwarnings("ignore:the unpenalised features")
@each_solver(quick=0, jit=False)
def test_every_solver_can_keep_every_level(solver):
    for seed in (*range(10), 138, 174):  # in the last two, rounding looks like a separation
        features, outcome = with_site(seed)
        fit = solver(features, outcome, keep=[4, 5, 6, 7])
        assert fit.converged and np.abs(fit.coef).max() < 5


def test_a_kept_column_that_is_constant_cedes_no_place_in_stability_selection():
    features, outcome = with_site(0)
    features[:, 5:] = np.eye(len(X))[:, :3]
    options = {"family": "gaussian", "keep": [5, 6, 7], "max_features": 2, "n_pairs": 8}
    found = js.stability_selection(features, 1.0 * outcome, **options)
    assert 1.5 < found.selection_probability[:5].sum() <= 2


@pytest.mark.parametrize("name", ["penalty_factor", "keep", "lower"])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("Hgfedcba", "has labels that X lacks: 'H'; and has no value for: 'h'"),
        ("stuvwxyz", "has labels that X lacks: 's'"),
        ("ab", "has no value for: 'c', 'd'"),
        ("abcdefghi", "has labels that X lacks: 'i'"),
        ("aabcdefgh", "cannot match the repeated: 'a'"),
    ],
)
def test_a_series_that_matches_only_some_columns_is_refused(name, labels, message):
    with pytest.raises(ValueError, match=f"{name} is labelled .* {message}"):
        lasso(FRAME, y, **{name: pd.Series(False, list(labels))})


def test_a_series_without_labels_goes_by_position_and_one_of_names_by_value():
    for keep in (pd.Series(np.arange(8) == 6), pd.Series(["g"], ["a"])):
        assert np.flatnonzero(lasso(FRAME, y, lam=10.0, keep=keep).coef).tolist() == [6]


@pytest.mark.filterwarnings("error")
@each_solver(quick=3, jit=False)
@pytest.mark.parametrize(
    ("keep", "order", "reference"),
    [
        (["site"], ["Aarhus", "Bern", "Cork"], "Aarhus"),
        (["site"], ["Cork", "Aarhus", "Bern"], "Cork"),
        (["site=Aarhus", "site=Cork"], ["Aarhus", "Bern", "Cork"], "Bern"),
    ],
)
def test_a_kept_text_column_has_a_reference_level(solver, keep, order, reference):
    frame, features = with_text()
    fit = solver(frame.assign(site=pd.Categorical(frame.site, order)), y, keep=keep)
    features[:, 4:7] = np.transpose(
        [(frame.site == level) & (level != reference) for level in order]
    )
    by_hand = solver(features, y, keep=[4 + j for j in range(3) if order[j] != reference])
    assert fit.converged and fit.to_frame().coef[f"site={reference}"] == 0
    np.testing.assert_allclose(fit.coef, by_hand.coef, atol=1e-3)
    assert np.count_nonzero(fit.coef[4:7]) == 2
    assert np.all(np.asarray(getattr(fit, "coef_std", 0)) < 1)


@pytest.mark.filterwarnings("error")
def test_the_reference_has_rows_and_needs_an_intercept():
    frame, _ = with_text()
    factor = [1, 1, 1, 1, 0, 1]
    for options, held in (
        ({}, [False, True, True]),
        ({"sample_weight": frame.site != "Aarhus"}, [False, False, True]),
        ({"fit_intercept": False}, [True, True, True]),
    ):
        assert (lasso(frame, y, penalty_factor=factor, **options).coef[4:7] != 0).tolist() == held


@pytest.mark.filterwarnings("ignore:.* is at the small end")
def test_a_study_has_the_same_reference_in_every_split():
    study = js.mccv(with_text()[0], y, keep="site", **SETTINGS)
    for method in ("lasso", "rvm"):
        assert study[method].selection_frequency[4:7].tolist() == [0, 1, 1]


@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
@pytest.mark.parametrize(
    "fit",
    [
        lambda frame: js.fit_rvm(frame, y, keep=list("abch")),
        lambda frame: lasso(frame, y, penalty_factor=[0, 0, 0, 1, 1, 1, 1, 0]),
        lambda frame: lasso(frame, y, lam=0.0),
    ],
    ids=["keep", "factor", "lambda"],
)
def test_unpenalised_features_that_are_dependent_are_named(fit):
    with pytest.warns(UserWarning, match="features 'a', 'c', 'h' are linearly dependent"):
        fit(FRAME.assign(h=1e9 * (FRAME.a - 3 * FRAME.c + 7)))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the unpenalised")
        fit(FRAME.assign(h=FRAME.a + 0.01 * FRAME.h, b=1.0))
