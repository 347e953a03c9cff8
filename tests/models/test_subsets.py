"""`fit_subsets` and `fit_subsets_cv`, against brute force in float64."""

import itertools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import huber
from sklearn.linear_model import LinearRegression

import jaxsparse as js
from tests.joint import assert_matches_differences, cox_loss, softmax_loss
from tests.problems import make, make_classes, make_outcomes, make_survival, standardise
from tests.subsets import LOSSES, RIDGES, is_best, objectives, support, swap_gain, swaps

X, y = make("tall")
QUANTITY = make("tall", "gaussian")[1]
FOLDS = np.arange(120) % 3


def objective_of(fit, X, y):
    coef = np.asarray(fit.coef, float)
    loss = LOSSES[fit.family](y, float(fit.intercept) + X @ coef)[0]
    return loss.mean() + RIDGES[fit.family] * np.sum((coef * X.std(axis=0)) ** 2) / 2


@pytest.mark.parametrize("family", LOSSES)
@pytest.mark.parametrize("exhaustive", [None, False])
@settings(max_examples=4)
@given(seed=st.integers(0, 1000))
def test_each_size_is_fitted_and_no_swap_improves_it(family, exhaustive, seed):
    X, y = make("wide", family, seed)
    fits = js.fit_subsets(X, y, family=family, max_features=4, exhaustive=exhaustive)
    assert fits.converged.all() and fits.sizes.tolist() == [0, 1, 2, 3, 4]
    assert fits.is_proved == (exhaustive is None or family == "gaussian")
    for size in range(1, 5):
        chosen = support(fit := fits.at(size))
        assert len(chosen) == size
        expected = objectives(X, y, family, [chosen])[0]
        assert objective_of(fit, X, y) == pytest.approx(expected, rel=2e-5)
        assert swap_gain(X, y, family, chosen) < 1e-4


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_it_finds_the_best_subset_of_correlated_columns(family):
    found = []
    for seed in range(10):
        X, y = make("tall", family, seed)
        X = np.cumsum(standardise(X), axis=1)  # so the true columns have opposite signs
        fits = js.fit_subsets(X, y, family=family, max_features=4)
        found += [is_best(X, y, family, support(fits.at(size))) for size in (2, 3, 4)]
    assert np.mean(found) >= 0.9


def other_family(name):
    """The arguments, and the mean loss with its gradient in an (n, members) predictor."""
    w = np.full(120, 1 / 120)
    if name == "multinomial":
        classes = make_classes("tall")[1]
        return classes, name, lambda eta: softmax_loss(classes, w, eta)
    if name == "cox":
        times = js.Survival(*make_survival("tall", late=True)[1])
        return times, name, lambda eta: cox_loss(times, w, eta[:, 0])
    if name == "outcomes":
        Y = make_outcomes("tall")[1]
        return Y, "gaussian", lambda eta: (np.sum((eta - Y) ** 2) / 240, (eta - Y) / 120)
    if name == "gamma":
        size = np.exp(QUANTITY / 3)[:, None]
        loss = lambda eta: (np.mean(size / np.exp(eta) + eta), (1 - size / np.exp(eta)) / 120)  # noqa: E731
        return size[:, 0], js.Gamma(), loss
    wild = (QUANTITY + 50 * (np.arange(120) < 3))[:, None]
    loss = lambda eta: (huber(0.3, eta - wild).mean(), (eta - wild).clip(-0.3, 0.3) / 120)  # noqa: E731
    return wild[:, 0], js.Huber(0.3), loss


@pytest.mark.parametrize("name", ["multinomial", "cox", "outcomes", "gamma", "huber"])
def test_other_families_find_the_best_subset_by_their_screen_alone(name):
    outcome, family, loss = other_family(name)
    fit = js.fit_subsets(X, outcome, family=family, max_features=3, exhaustive=False).at(2)
    coef = np.atleast_2d(fit.coef).astype(float)

    def least(subset):
        columns = np.c_[np.ones(120), standardise(X)[:, subset]]

        def both(flat):
            own = flat.reshape(3, -1)
            value, slope = loss(columns @ own)
            shrunk = 1e-5 * (name in ("multinomial", "cox")) * own * [[0], [1], [1]]
            gradient = columns.T @ slope.reshape(120, -1) + shrunk
            return value + np.sum(shrunk * own) / 2, gradient.ravel()

        return minimize(both, np.zeros(3 * len(coef)), jac=True, tol=1e-7)

    fits = {subset: least(subset) for subset in itertools.combinations(range(8), 2)}
    best = min(fits, key=lambda subset: fits[subset].fun)
    assert fit.converged and support(fit) == list(best)
    found = (coef * X.std(axis=0))[:, best]
    np.testing.assert_allclose(found, fits[best].x.reshape(3, -1)[1:].T, atol=2e-3)


@pytest.mark.parametrize(("name", "every"), [("colon", 16), ("secom", 8)])
def test_the_screen_misses_no_swap_on_real_columns_and_rare_events(name, every, dataset):
    X, y = dataset(name)
    X = np.nan_to_num(np.asarray(X, float))[:600, ::every]
    X, y = X[:, np.ptp(X, axis=0) > 0], np.asarray(y[:600] == y.max(), float)
    fits = js.fit_subsets(X, y, max_features=6, exhaustive=False)
    assert fits.converged.all()
    assert max(swap_gain(X, y, "binomial", support(fits.at(size))) for size in (3, 6)) < 1e-4


def test_an_outlier_does_not_hide_a_column_from_the_screen():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 60))
    y = (X[:, :40].sum(axis=1) / 8 + X[:, 59] / 2 + rng.logistic(size=5000) > 0).astype(float)
    X[np.argmax(y), 59] = 300  # on the side of its class, so the best fit is little changed
    assert support(js.fit_subsets(X, y, max_features=2).at(1)) == [59]


def test_a_separable_probe_is_finite():
    labels = (X[:, 2] > np.median(X[:, 2])).astype(float)
    fit = js.fit_subsets(X, labels, max_features=4).at(1)
    assert fit.converged and support(fit) == [2]
    assert objective_of(fit, X, labels) == pytest.approx(
        objectives(X, labels, "binomial", [[2]])[0], rel=1e-4
    )
    with pytest.raises(ValueError, match=r"ridge must be finite and above 0.*separates"):
        js.fit_subsets(X, labels, ridge=0)


def test_cox_converges_where_a_column_marks_the_first_death():
    time, event = make_survival("tall")[1]
    time, event, marked = time + 2, event | (np.arange(120) < 2), X.copy()
    time[:2], marked[:, 6:] = (1, 2), np.eye(120, 2) + 1e-3 * X[:, 6:]
    options = {"family": "cox", "max_features": 3, "exhaustive": False, "keep": [6, 7]}
    fits = js.fit_subsets(marked, js.Survival(time, event), **options)
    assert fits.converged.all() and np.all(fits.coef[:, 6:] > 5)


def test_weights_offset_and_keep_give_least_squares():
    weight, offset = np.arange(120) % 3, np.cos(np.arange(120))
    fits = js.fit_subsets(
        X, QUANTITY, family="gaussian", sample_weight=weight, offset=offset, keep=[6]
    )
    assert fits.sizes.tolist() == list(range(1, 9)) and np.all(fits.coef[:, 6] != 0)

    def score(subset):
        rows = X[:, subset], QUANTITY - offset, weight
        return (fit := LinearRegression().fit(*rows)).score(*rows), fit.coef_

    ratio, coef = score(chosen := support(fit := fits.at(3)))
    np.testing.assert_allclose(np.asarray(fit.coef)[chosen], coef, rtol=1e-4)
    assert fit.deviance_ratio == pytest.approx(ratio, abs=1e-5)
    assert ratio > max(score(other)[0] for other in swaps(chosen, 8, kept=[6]))


def test_a_size_above_the_rank_is_refused_and_the_default_stops_there():
    low = np.c_[X[:, :3], X[:, :3] @ [[1, 0.5], [-2, 1], [0, 3]], X[:, :2], np.ones(120)]
    with pytest.raises(ValueError, match=r"max_features is 4, .* rank of 3,"):
        js.fit_subsets(low, y, max_features=4)
    with pytest.raises(ValueError, match=r"max_features is 40, .* rank of at most 39"):
        js.fit_subsets(*make("wide"), max_features=40)
    traced = jax.jit(lambda X: js.fit_subsets(X, y, max_features=4).status)(low)
    assert traced.tolist() == [0, 0, 0, 0, js.Status.INVALID_INPUT]
    fits = js.fit_subsets(low, y)
    assert fits.sizes.max() == 3 and list(fits.to_frame()) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="size is 4, but the sizes run from 0 to 3"):
        fits.at(4)
    with pytest.raises(ValueError, match="size must be a single whole number"):
        fits.at(2.5)
    assert np.isnan(jax.jit(js.SubsetsFit.at)(fits, 4).coef).all()


@pytest.mark.parametrize("gap", [1e-2, 3e-3, 1e-3, 1e-4, 3e-5])
def test_what_lies_between_two_near_copies_is_fitted_or_the_status_says_not(gap):
    near = np.c_[X[:, :7], X[:, 0] + gap * X[:, 0].std() * standardise(X)[:, 7]]
    outcome = standardise(X)[:, 7] + 0.1 * np.cos(np.arange(120))
    if gap < 3e-4:
        with pytest.warns(js.ConvergenceWarning, match="STALLED.*float64"):
            js.fit_subsets(near, outcome, family="gaussian")
    else:
        with warnings.catch_warnings(action="ignore"):  # rounding may be past tol
            fit = js.fit_subsets(near, outcome, family="gaussian").at(8)
        assert fit.deviance_ratio > 0.99


def test_perfect_fits_converge_up_to_the_rank():
    X, y = make("wide", "gaussian")
    assert js.fit_subsets(X, 2 * X[:, 3], family="gaussian", max_features=4).converged.all()
    assert js.fit_subsets(X, y, family="gaussian", max_features=39).at(39).deviance_ratio > 0.9999


@pytest.mark.parametrize("scale", [1e-22, 1e19])
def test_a_y_that_cannot_be_squared_is_refused(scale):
    with pytest.raises(ValueError, match="rescale y"):
        js.fit_subsets(X, scale * QUANTITY, family="gaussian")
    traced = jax.jit(lambda y: js.fit_subsets(X, y, family="gaussian").status)
    assert np.all(traced(scale * QUANTITY) == js.Status.INVALID_INPUT.value)


def test_a_search_that_is_cut_short_says_so():
    with pytest.warns(js.ConvergenceWarning, match="MAX_STEPS"):
        assert not js.fit_subsets(X, y, max_features=4, max_steps=1).at(3).converged


def test_a_sparse_x_gives_the_dense_fit():
    rng = np.random.default_rng(0)
    matrix = sp.random_array((300, 20000), density=0.01, rng=rng, format="csc")
    outcome = matrix[:, :3] @ [9.0, -9.0, 9.0] + 0.1 * rng.normal(size=300)
    sparse, dense = (
        js.fit_subsets(own, outcome, family="gaussian", max_features=3)
        for own in (matrix, matrix.toarray())
    )
    np.testing.assert_allclose(sparse.coef, dense.coef, rtol=1e-3)


@pytest.mark.parametrize("name", ["binomial", "outcomes"])
def test_gradients_match_differences(name, float64):
    outcome, family = (y, name) if name == "binomial" else other_family(name)[:2]

    def value(point):
        X, weight, ridge = point
        options = {"sample_weight": weight, "ridge": ridge, "tol": 1e-11, "max_features": 4}
        fit = js.fit_subsets(X, outcome, family=family, **options).at(3)
        return jnp.sum(jnp.sin(fit.predict(X[:5]))) + fit.deviance_ratio

    assert_matches_differences(value, (X, np.linspace(1, 2, 120), np.float64(0.01)))


@pytest.mark.parametrize("method", ["subsets", "subsets_cv"])
def test_fit_many_gives_each_outcome_its_own_search(method):
    Y = np.c_[y, X[:, 5] + QUANTITY > 0, X[:, 6] - QUANTITY > 1]
    options = {"max_features": 4} | ({"n_folds": 3} if method == "subsets_cv" else {})
    many = js.fit_many(X, Y, method=method, **options)
    each = [getattr(js, f"fit_{method}")(X, column, **options).coef for column in Y.T]
    np.testing.assert_allclose(many.coef, each, rtol=2e-3)
    if method == "subsets":
        assert many.at(np.array([1, 2, 4])).n_nonzero.tolist() == [1, 2, 4]


def test_each_fold_searches_its_own_rows():
    options = {"family": "gaussian", "max_features": 4}
    X, outcome = make("wide", "gaussian")
    cv = js.fit_subsets_cv(X, outcome + 1000, folds=FOLDS[:40], **options)
    errors = np.zeros((40, 5))
    for held_out in (FOLDS[:40] == fold for fold in range(3)):
        fits = js.fit_subsets(X, outcome, sample_weight=~held_out, **options)
        errors[held_out] = (np.asarray(fits.predict(X)) - outcome[:, None])[held_out] ** 2
    np.testing.assert_allclose(cv.mean, errors.mean(axis=0), rtol=1e-3)
    assert cv.converged and cv.best.n_nonzero == cv.size_min == np.argmin(cv.mean)
    assert cv.size_1se == np.argmax(cv.mean <= cv.mean.min() + cv.se[cv.size_min])


def test_folds_keep_groups_together_and_follow_time():
    groups = np.arange(120) // 4
    cv = js.fit_subsets_cv(X, y, max_features=4, n_folds=3, row_groups=groups, metric="auc")
    assert not np.ptp(np.reshape(cv.folds, (30, 4)), axis=1).any()
    assert cv.size_min == np.argmax(cv.mean) > 0

    def later_rows(shift):
        outcome = QUANTITY + shift * (np.arange(120) >= 60)
        options = {"max_features": 4, "n_folds": 3, "order": np.arange(120)}
        return js.fit_subsets_cv(X, outcome, family="gaussian", **options).mean[0]

    # A model that had seen the later rows would have moved half way to them.
    assert later_rows(100) > 0.4 * 100**2


def test_a_study_chooses_the_size_inside_each_split():
    own = ("subsets", {"max_features": 4})
    study = js.mccv(X, y, methods={"subsets": own}, n_splits=3, n_folds=3, n_repeats=1)
    assert study.converged
    for train, coef in zip(np.asarray(study.train), study["subsets"].coef, strict=True):
        alone = js.fit_subsets(X, y, sample_weight=train, max_features=4)
        np.testing.assert_allclose(coef, alone.at(np.count_nonzero(coef)).coef, rtol=2e-3)
    again = js.mccv(X, y, methods=js.fit_subsets_cv(X, y, max_features=4, n_folds=3), n_splits=3)
    np.testing.assert_array_equal(again["subsets"].coef, study["subsets"].coef)


def test_other_procedures_take_a_saved_result(tmp_path):
    frame = pd.DataFrame(X).add_prefix("gene")
    js.save(js.fit_subsets_cv(frame, y, max_features=4, n_folds=3), tmp_path / "cv")
    cv, few = js.load(tmp_path / "cv"), {"n_folds": 3, "n_repeats": 1}
    assert "gene0" in cv.path.summary()
    assert js.evaluate(cv, *make("tall", seed=0)).summary() == js.evaluate(cv.best, X, y).summary()
    for fit in (cv, js.fit_subsets(frame, y, max_features=4).at(3)):
        assert 0.4 < js.calibrate(fit, frame, y, **few).slope < 1.05
    assert js.permutation_test(frame, y, method=cv, n_permutations=9).p_value == 0.1
    with pytest.raises(ValueError, match="chosen on the rows that would test it"):
        js.mccv(frame, y, methods=cv.best)
