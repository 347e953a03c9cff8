"""Awkward data that must get the right answer, in float32."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import jaxsparse as js
from jaxsparse._families.reading import read_rows
from jaxsparse._models.folds import prepare_folds
from jaxsparse._resampling.study.splits import draw_splits, plan_strata
from tests.certificates import assert_certified, assert_rvm_certified
from tests.problems import SHAPES, make
from tests.solvers import UNSHRUNK, each_solver, lasso

each_shape = pytest.mark.parametrize("shape", SHAPES)


def assert_same_model(fit, X, expected, X_expected, atol=1e-3):
    np.testing.assert_array_equal(fit.coef != 0, expected.coef != 0)
    np.testing.assert_allclose(fit.predict(X), expected.predict(X_expected), atol=atol)


@each_solver(jit=False)  # which would round its arguments first
@pytest.mark.parametrize("origin", [1.7e9, -1.7e12, 1_700_000_000, 1_700_000_000_123_456_789])
def test_huge_mean_with_small_spread(solver, origin):
    X, y = make("tall")
    X = np.round(10 * X).astype(type(origin))
    times = X + np.array([origin, 0] * 4)
    assert_same_model(solver(times, y), times, solver(X, y), X)


@each_solver(quick=2, jit=False)
def test_huge_mean_survives_a_jit_that_closes_over_it_and_a_traced_mask(solver):
    X, y = make("tall")
    X, weight = np.round(10 * X), np.float32(np.arange(len(y)) % 8 > 0)
    times = np.where(weight[:, None], X + np.array([1.7e9, 0] * 4), 0)
    kept = weight > 0
    found = jax.jit(lambda w: solver(times, y, sample_weight=w).predict(times[kept]))(weight)
    np.testing.assert_allclose(
        found, solver(X, y, sample_weight=weight).predict(X)[kept], atol=1e-3
    )


def test_huge_offset_that_the_outcome_shares():
    X, y = make("tall", "gaussian")
    schedule = 1.7e9 + 1e5 * np.arange(len(y))
    fit = lasso(X, y + schedule, offset=schedule, family="gaussian")
    np.testing.assert_allclose(fit.coef, lasso(X, y, family="gaussian").coef, atol=1e-4)


def test_huge_mean_and_small_unit_of_the_outcome():
    X, y = make("tall", "gaussian")
    expected = np.asarray(lasso(X, y, family="gaussian").coef)
    np.testing.assert_allclose(lasso(X, y + 1.7e9, family="gaussian").coef, expected, atol=1e-4)
    tiny = js.fit_glm(X, 1e-15 * y, 0.03e-15, family="gaussian", tol=1e-5)
    np.testing.assert_allclose(1e15 * tiny.coef, expected, atol=1e-4)


@each_solver()
@given(exponents=st.lists(st.integers(-15, 15), min_size=8, max_size=8), seed=st.integers(0, 99))
def test_units_and_order_do_not_matter(solver, exponents, seed):
    X, y = make("tall")
    rows, columns = map(np.random.default_rng(seed).permutation, X.shape)
    scaled = (X * 10.0 ** np.array(exponents))[:, columns]
    fit, expected = solver(scaled[rows], y[rows]), solver(X, y)
    np.testing.assert_array_equal(fit.coef != 0, np.asarray(expected.coef != 0)[columns])
    np.testing.assert_allclose(fit.predict(scaled), expected.predict(X), atol=1e-3)


@each_solver()
@given(seed=st.integers(0, 10**6))
def test_swapping_the_classes_negates_the_model(solver, seed):
    X, y = make("tall", seed=seed)
    np.testing.assert_allclose(solver(X, 1 - y).predict(X), 1 - solver(X, y).predict(X), atol=1e-3)


@each_solver()
@given(row=st.integers(1, 119))
def test_repeating_a_row_doubles_its_weight(solver, row):
    X, y = make("tall")
    rows = np.r_[row, 1:120]
    weighted = solver(X, y, sample_weight=np.bincount(rows))
    assert_same_model(solver(X[rows], y[rows]), X, weighted, X)


@pytest.mark.parametrize("solver", [js.fit_rvm, js.fit_forward])
@pytest.mark.parametrize(("unit", "origin"), [(1e-15, 0), (1e15, 0), (1, 1.7e9)])
def test_a_quantitys_unit_and_origin_do_not_matter(solver, unit, origin):
    X, y = make("tall", "gaussian")
    moved = solver(X, unit * y + origin, family="gaussian")
    np.testing.assert_allclose(moved.coef / unit, solver(X, y, family="gaussian").coef, atol=1e-3)


def test_a_weak_feature_beside_a_very_strong_one_is_found_or_warned_of():
    X, noise = make("tall")[0], np.random.default_rng(1).normal(size=120)
    y = 3000 * X[:, 0] + X[:, 1] + noise / 10
    assert js.fit_forward(X, y, family="gaussian").order[:2].tolist() == [0, 1]
    with pytest.warns(js.ConvergenceWarning, match="weak features may be pruned"):
        js.fit_rvm(X, y, family="gaussian")


@given(key=st.integers(0, 1000))
def test_rare_counts_reach_every_fit(key):
    y = np.isin(np.arange(120), [5, 50, 77]).astype(float)
    data, _ = read_rows(make("tall")[0], y, family="poisson")
    assert len(set(prepare_folds(data, key, 4, 1, None)[0][0, y > 0].tolist())) == 3
    splits = draw_splits(jax.random.key(key), plan_strata(data, 0.7, balance=False), 120, 5)
    assert np.all(splits.train @ y == 2)


@pytest.mark.filterwarnings("ignore:The noise is below")
@pytest.mark.parametrize("solver", [js.fit_rvm, js.fit_forward])
def test_an_exact_or_constant_quantity(solver):
    X, _ = make("tall")
    exact, constant = (
        solver(X, y, family="gaussian") for y in (2 * X[:, 3] + 1, np.full(120, 0.1))
    )
    np.testing.assert_allclose(exact.coef, 2 * (np.arange(8) == 3), atol=1e-4)
    assert (exact.n_nonzero, constant.n_nonzero) == (1, 0)
    np.testing.assert_allclose(constant.predict(X), 0.1, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
def test_counts_of_any_size_and_zeros_that_a_column_separates(scale):
    X, y = make("tall", "poisson")
    assert_certified(
        js.fit_glm(X, scale * y, scale / 20, family="poisson"), X, scale * y, family="poisson"
    )
    X[:, 4] = (y == 0) & (np.arange(120) < 60)
    with pytest.warns(js.ConvergenceWarning, match="separat"):
        assert np.isfinite(js.fit_glm(X, scale * y, 0.0, family="poisson").coef).all()


@each_solver(jit=False)
def test_lists(solver):
    X, y = make("tall")
    assert_same_model(solver(X.tolist(), y.tolist()), X.tolist(), solver(X, y), X, atol=1e-6)


@each_solver()
@pytest.mark.parametrize("form", [np.uint8, np.bool_, np.float16, np.asfortranarray])
def test_array_forms(solver, form):
    X, y = make("tall")
    X = (X > 0) * (1.0 if form is np.bool_ else 255.0)
    X.flags.writeable = False
    assert_same_model(solver(form(X), y), form(X), solver(X, y), X, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*SEPARATED")
@each_solver(quick=2, named=True)
@each_shape
def test_rows_without_weight_have_no_effect(solver, name, shape):
    X, y = make(shape)
    weight = np.arange(len(y)) % 4 > 0
    X[weight, 0] = 0.1
    wild = np.where(weight[:, None], X, 1e35)
    fit = solver(wild, np.where(weight, y, 7), sample_weight=weight)
    np.testing.assert_array_equal(fit.coef, solver(X, y, sample_weight=weight).coef)
    assert fit.coef[0] == 0
    if name == "lasso":
        assert_certified(fit, X[weight], y[weight])
    elif isinstance(fit, js.RVMFit):
        assert_rvm_certified(fit, X[weight], y[weight])
    elif shape == "tall":
        assert_same_model(fit, X, solver(X[weight], y[weight]), X)


@each_solver()
def test_integer_weights_repeat_rows(solver):
    X, y = make("tall")
    # Enough distinct rows stay for the RVM to need no folds, which would part a row's copies.
    counts = np.tile([0, 1, 1, 1, 1, 2], len(y) // 6)
    repeated = solver(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same_model(solver(X, y, sample_weight=counts), X, repeated, X)


@pytest.mark.filterwarnings("ignore:.*SEPARATED")
@each_solver(quick=2, without=["elastic_net"])  # copies share its ridge term, which halves it
@each_shape
def test_repeated_and_negated_columns(solver, shape):
    X, y = make(shape)
    X[:, 5:7] = 0
    copies = X.copy()
    copies[:, 5], copies[:, 6] = X[:, 0], -3 * X[:, 1]
    fit = solver(copies, y)
    np.testing.assert_allclose(fit.predict(copies), solver(X, y).predict(X), atol=5e-3)
    assert np.all((fit.coef == 0) | (abs(fit.coef) > 1e-6))


@each_solver(jit=False)
@pytest.mark.parametrize(
    ("negative", "positive"),
    [(-1, 1), (1, 2), (False, True), ("healthy", "ill"), (2**40, 2**40 + 1)],
)
def test_labels(solver, negative, positive):
    X, y = make("tall")
    labels, expected = np.where(y == 1, positive, negative), np.asarray(solver(X, y).coef)
    fit, flipped = solver(X, labels), solver(X, labels, positive_class=negative)
    assert fit.classes == flipped.classes[::-1] == (negative, positive)
    np.testing.assert_array_equal(fit.coef, expected)
    np.testing.assert_allclose(flipped.coef, -expected, atol=1e-3)
    assert f"positive class {fit.classes[1]!r}" in repr(fit)


def test_later_level_of_a_categorical_is_positive():
    X, y = make("tall")
    labels = pd.Series(pd.Categorical(np.where(y == 1, "high", "low"), ["low", "unused", "high"]))
    np.testing.assert_array_equal(lasso(X, labels).coef, lasso(X, y).coef)


def test_shares_are_taken_as_they_are():
    X, _ = make("tall")
    shares = expit(X[:, 0] - X[:, 1])
    np.testing.assert_allclose(
        js.fit_glm(X, shares, 0.0).coef, [1, -1, 0, 0, 0, 0, 0, 0], atol=1e-3
    )


@each_shape
def test_label_as_a_column_has_a_finite_optimum(shape):
    X, y = make(shape)
    X[:, 4] = y
    assert_certified(js.fit_glm(X, y, 1e-4), X, y)
    assert_rvm_certified(js.fit_rvm(X, y), X, y)


@pytest.mark.parametrize("kind", ["label", "partial", "wide"])
def test_separation_without_a_penalty_is_named(kind):
    X, y = make("wide" if kind == "wide" else "tall")
    if kind != "wide":
        assert_certified(js.fit_glm(X, y, 0.0), X, y)
        X[:, 4] = y if kind == "label" else y * (np.arange(len(y)) < 20)
    with pytest.warns(js.ConvergenceWarning, match="separat"):
        fit = js.fit_glm(X, y, 0.0)
    assert fit.status == js.Status.SEPARATED.value
    assert np.isfinite(fit.coef).all()


@each_solver(quick=2, jit=False, named=True)
def test_a_nan_member_and_a_separable_one_leave_the_others_unchanged(solver, name):
    X, y = map(np.stack, zip(*(make("tall", seed=seed) for seed in range(4)), strict=True))
    solve = functools.partial(js.fit_glm, lam=0.0) if name == "lasso" else solver
    batch = jax.jit(jax.vmap(solve))
    clean = batch(X, y)
    X[1, 5, 2], X[2, :, 4] = np.nan, y[2]
    found = batch(X, y)
    np.testing.assert_array_equal(found.coef[::3], clean.coef[::3])
    separable = js.Status.SEPARATED if name in ("lasso", *UNSHRUNK) else js.Status.CONVERGED
    assert found.status.tolist() == [0, js.Status.INVALID_INPUT, separable, 0]
    assert np.isfinite(found.coef[2]).all() and found.coef[2, 4] > 0


@each_solver(without=["subset"])  # which is asked for four features
@pytest.mark.parametrize("kind", ["constant", "orthogonal"])
def test_no_signal_gives_the_intercept_only_model(solver, kind):
    X, _ = make("tall")
    y = np.arange(len(X)) % 3 == 0
    X = np.full_like(X, 0.1) if kind == "constant" else X[::3].repeat(3, axis=0)
    path, single = js.fit_path(X, y), solver(X, y)
    assert path.lambdas[0] == 1
    for fit in (path, single):
        assert not np.any(fit.coef)
        np.testing.assert_allclose(fit.predict(X), 1 / 3, atol=1e-6)
        assert "nan" not in repr(fit)


def test_penalty_factors_of_zero_and_infinity():
    X, y = make("tall")
    factor = np.array([0, 0, 1, 1, 2, 1, 1, 1.0])
    path = js.fit_path(X, y, penalty_factor=factor)
    assert_certified(path, X, y, penalty_factor=factor)
    assert path.n_nonzero[0] == 2 < path.n_nonzero[1]
    assert_certified(js.fit_path(X, y, penalty_factor=0), X, y, penalty_factor=0)
    excluded = js.fit_path(X, y, penalty_factor=np.r_[np.inf, factor[1:]])
    assert not np.any(excluded.coef[:, 0])
    assert_certified(excluded, X * (np.arange(8) > 0), y, penalty_factor=factor)


def test_two_rows_and_one_column():
    X, y = np.array([[0.0], [1.0]]), np.array([0, 1])
    assert_certified(js.fit_path(X, y), X, y)
    assert js.fit_rvm(X, y).converged


@pytest.mark.filterwarnings("ignore:.*SEPARATED")
@each_solver(quick=0, without=["subset"])  # which is asked for four features
def test_two_rows_and_one_column_for_every_solver(solver):
    fit = solver(np.array([[0.0], [1.0]]), np.array([0, 1]))
    low, high = fit.predict([[0.0], [1.0]])
    assert 0 <= low <= high and low + high == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("solver", [lasso, js.fit_rvm])
@pytest.mark.parametrize("kind", ["outlier", "site"])
def test_a_member_that_other_rows_swamp_is_right_or_says_so(solver, kind):
    X, y = make("tall")
    rows = np.arange(len(y)) < (1 if kind == "outlier" else 40)
    weights = np.float32([~rows, np.ones(len(y))] if kind == "outlier" else [rows, ~rows])
    batch = jax.jit(lambda X: jax.vmap(lambda w: solver(X, y, sample_weight=w))(weights))
    statuses = set()
    for exponent in range(0, 30, 1 if kind == "site" else 3):
        moved = np.float32(X + np.outer(rows, np.arange(8) == 0) * 10.0**exponent)
        fits = batch(moved)
        statuses.update(fits.status.tolist())
        for member in np.flatnonzero(fits.converged):
            alone = solver(moved, y, sample_weight=weights[member])
            np.testing.assert_allclose(fits.coef[member], alone.coef, atol=2e-2)
    assert {js.Status.CONVERGED, js.Status.STALLED} <= statuses


@each_solver(quick=2, jit=False)
def test_members_of_a_batch_are_standardised_on_their_own_rows(solver):
    X, y = make("tall")
    first = np.arange(len(y)) < 50
    X[first, 0], X[first, 1], X[-1] = 3.7, X[first, 1] + 300, 1e12
    weights = np.stack([first, ~first, ~first & (X[:, 2] < 1e12)]).astype(np.float32)
    fits = jax.vmap(lambda weight: solver(X, y, sample_weight=weight))(weights)
    assert fits.coef[0, 0] == 0
    for member in (0, 2):
        alone = solver(X, y, sample_weight=weights[member])
        np.testing.assert_allclose(fits.coef[member], alone.coef, atol=5e-3)
