"""The group and sparse-group lasso, against their conditions recomputed in float64."""

import dataclasses
import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import jaxsparse as js
from jaxsparse._models.path import PathModel
from jaxsparse._models.path_fit import path_fit
from jaxsparse._path.batch import Batch, fit_batch
from jaxsparse._path.grid import prepare_grid
from jaxsparse._path.plan import plan_path
from jaxsparse.cli import main
from jaxsparse.estimators import LassoClassifier
from tests.certificates import assert_on_path, group_violations, threshold
from tests.problems import SHAPES, make, standardise

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at")
GROUPS = np.array([0, 1, 0, 2, 1, 0, 3, 3])


def assert_optimal(fit, X, y, groups, **options):
    violation, g0 = group_violations(X, y, fit, groups, **options)
    lambdas = fit.lambdas if hasattr(fit, "lambdas") else fit.lam
    assert np.all(fit.converged)
    np.testing.assert_array_less(violation, threshold(g0, lambdas, 1e-4, fit.coef.dtype))
    np.testing.assert_allclose(fit.kkt, violation / g0, atol=1e-5)


def assert_whole(coef, groups):
    for label in np.unique(groups):
        own = np.asarray(coef)[..., groups == label] != 0
        np.testing.assert_array_equal(own.any(axis=-1), own.all(axis=-1))


@pytest.mark.parametrize(
    ("shape", "family"), [("tall", "binomial"), ("wide", "gaussian"), ("tall", "poisson")]
)
@settings(max_examples=12)
@given(seed=st.integers(0, 1000), share=st.sampled_from([0, 0.3, 0.95, 1]))
def test_a_path_is_optimal_and_starts_where_the_first_group_enters(shape, family, seed, share):
    (X, y), rng = make(shape, family, seed), np.random.default_rng(seed)
    n, p = X.shape
    groups = rng.integers(rng.integers(1, p), size=p)
    options = {"family": family, "within_groups": share, "l1_ratio": rng.choice([0.5, 1])}
    options |= {"sample_weight": rng.poisson(2, n), "offset": rng.normal(size=n) / 4}
    options["penalty_factor"] = rng.uniform(0.5, 2, p)[groups]
    path = js.fit_path(X, y, feature_groups=groups, **options)
    assert_optimal(path, X, y, groups, **options)
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]
    if share == 0:
        assert_whole(path.coef, groups)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_general_solver_needs_no_other_step(shape):
    X, y = make(shape)
    groups = np.arange(X.shape[1]) % 7
    data, model = PathModel.of(X, y, feature_groups=groups, within_groups=0.2)
    options = model.options
    plan, grid = plan_path(X.shape, options, 30), prepare_grid(None, 30, None, data.X.dtype)
    batch = Batch(grid, dataclasses.replace(plan, steps=plan.steps[-1:]))
    found = fit_batch(data.for_solver(plan.shape), options.for_solver(plan.shape[1]), batch)
    assert_optimal(path_fit(found, data, model), X, y, groups, within_groups=0.2)


@pytest.mark.parametrize("groups", [GROUPS, None])
@pytest.mark.parametrize("unit", [1e-22, 1e-15, 1e19, 1e25])
def test_the_outcomes_unit_does_not_matter(unit, groups):
    X, y = make("tall", "gaussian")
    paths = [js.fit_path(X, y * own, family="gaussian", feature_groups=groups) for own in (1, unit)]
    assert paths[1].converged.all() and paths[1].kkt.max() > 0
    np.testing.assert_allclose(paths[1].coef / unit, paths[0].coef, atol=1e-3)


def test_what_cannot_honour_the_groups_says_so():
    X, y = make("tall")
    with pytest.raises(ValueError, match="select 2 features, but one of feature_groups has 3"):
        js.stability_selection(X, y, feature_groups=GROUPS)
    with pytest.raises(ValueError, match="feature_groups applies only to the lasso"):
        js.mccv(X, y, methods="rvm", feature_groups=GROUPS)
    assert js.calibrate(js.fit_glm(X, y, 0.05, feature_groups=GROUPS), X, y, n_repeats=1).converged


def test_uneven_weights_within_a_group_reach_scipys_minimum():
    X, y = make("tall", "gaussian")
    X, factor = X * np.geomspace(0.1, 10, 8), np.array([1, 2, 0, 1, 0.5, 3, 1, 1])
    options = {"standardize": False, "penalty_factor": factor, "lower": [0] + 7 * [-np.inf]}
    path = js.fit_path(X, -y, family="gaussian", feature_groups=GROUPS, **options)
    fit = path.refit(X, -y, 0.1)

    def objective(b, smoothing=1e-12):
        norms = np.sqrt(np.bincount(GROUPS) * np.bincount(GROUPS, (factor * b) ** 2) + smoothing)
        return np.var(y + X @ b) / 2 + 0.1 * norms.sum()

    bounds = [(0, None)] + 7 * [(None, None)]
    best = minimize(objective, np.full(8, 0.1), method="SLSQP", bounds=bounds, tol=1e-13)
    assert path.converged.all() and fit.converged and fit.coef[0] == 0
    np.testing.assert_allclose(objective(np.asarray(fit.coef, float), 0), best.fun, rtol=1e-5)


@pytest.mark.parametrize(
    "grouping", [{"feature_groups": range(8)}, {"feature_groups": GROUPS, "within_groups": 1}]
)
def test_the_lasso_is_a_special_case(grouping):
    X, y = make("tall")
    grouped, plain = js.fit_path(X, y, **grouping), js.fit_path(X, y)
    np.testing.assert_allclose(grouped.lambdas, plain.lambdas, rtol=1e-5)
    np.testing.assert_allclose(grouped.coef, plain.coef, atol=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_derivatives_match_finite_differences(shape, float64):
    (X, y), rng = make(shape), np.random.default_rng(0)
    groups, weight = np.arange(X.shape[1]) // 3, rng.uniform(1, 2, len(y))

    @jax.jit
    def loss(X, weight, share):
        options = {"n_lambdas": 4, "lambda_min_ratio": 0.05, "tol": 1e-11, "l1_ratio": 0.9}
        path = js.fit_path(
            X, y, feature_groups=groups, within_groups=share, sample_weight=weight, **options
        )
        return (path.predict(X)[:, 1:] ** 2).sum()

    point = X, weight, np.float64(0.1)
    slopes = jax.grad(loss, (0, 1, 2))(*point)
    for i, slope in enumerate(slopes):
        way = rng.normal(size=slope.shape)
        ends = [loss(*point[:i], point[i] + h * way, *point[i + 1 :]) for h in (1e-6, -1e-6)]
        np.testing.assert_allclose(np.sum(slope * way), (ends[0] - ends[1]) / 2e-6, rtol=1e-3)


def test_a_bad_member_of_a_batch_spoils_no_other():
    X, y = make("tall")
    labels, shares = np.stack([7 * GROUPS - 9, GROUPS]), np.float32([0.5, 2])
    fits = jax.vmap(lambda g, w: js.fit_glm(X, y, 0.03, feature_groups=g, within_groups=w))(
        labels, shares
    )
    assert_optimal(fits[0], X, y, GROUPS, within_groups=0.5)
    assert fits.status[1] == js.Status.INVALID_INPUT


def test_each_fold_is_the_fit_without_its_rows():
    X, y = make("tall")
    cv = js.fit_cv(X, y, feature_groups=GROUPS, n_folds=3)
    assert cv.converged and "group lasso" in repr(cv)
    for fold in range(3):
        test = np.asarray(cv.folds[0]) == fold
        alone = js.fit_path(X, y, lambdas=cv.lambdas, feature_groups=GROUPS, sample_weight=~test)
        assert_on_path(cv.held_out[0][test], alone.predict(X[test]), 1e-3)
    estimator = LassoClassifier(cv=3, feature_groups=list("abacbadd")).fit(np.float32(X), y)
    np.testing.assert_allclose(estimator.coef_[0], cv.coef, atol=1e-3)
    assert js.calibrate(cv, X, y, n_folds=3, n_repeats=1).converged


def test_resampling_keeps_groups_whole():
    X, y = make("tall")
    options = {"feature_groups": GROUPS, "n_lambdas": 12}
    study = js.mccv(X, y, methods="lasso", n_splits=3, n_folds=3, n_repeats=1, **options)
    assert study["lasso"].converged.all() and "group" in study.summary()
    assert_whole(study["lasso"].coef, GROUPS)
    stable = js.stability_selection(X, y, n_pairs=4, max_features=5, **options)
    chances = np.asarray(stable.selection_probability)
    assert np.ptp(chances[GROUPS == 0]) == 0 < chances.max()


def test_many_outcomes_share_their_groups():
    X, Y = make("tall")[0], np.stack([make("tall", seed=seed)[1] for seed in range(6)], axis=1)
    many = js.fit_many(X, Y, method="path", feature_groups=GROUPS)
    for path, y in zip(many, Y.T, strict=True):
        assert_optimal(path, X, y, GROUPS)


def test_the_levels_of_a_text_column_enter_together(tmp_path, capsys):
    X, y = make("tall")
    site = np.array(list("abcd"))[np.digitize(standardise(X)[:, 0], [-1, 0, 1])]
    frame = pd.DataFrame(X[:, 1:5], columns=list("wxyz")).assign(site=site)
    groups, dummies = np.minimum(np.arange(8), 4), pd.get_dummies(frame).to_numpy(float)
    by_name = pd.Series({"site": "s", "z": "z", "y": "y", "x": "x", "w": "w"})
    for given_ in ("columns", by_name):
        js.save(js.fit_path(frame, y, feature_groups=given_), tmp_path / "path")
        assert_optimal(path := js.load(tmp_path / "path"), dummies, y, groups)
        assert_whole(path.coef, groups)
    assert_optimal(path.refit(frame, y, 0.0321), dummies, y, groups)

    frame.assign(ill=y).to_csv(tmp_path / "rows.csv", index=False)
    flags = ["--target", "ill", "--feature-groups", "columns", "--folds", "3", "--json"]
    main(["fit", str(tmp_path / "rows.csv"), *flags])
    expected = js.fit_cv(frame, y, feature_groups="columns", n_folds=3).to_frame().coef
    found = pd.Series(json.loads(capsys.readouterr().out)["coef"])
    np.testing.assert_allclose(found.reindex(expected.index).fillna(0), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_groups": [0, 1, 1]}, r"feature_groups must have shape \(8,\)"),
        ({"feature_groups": [[0, 1], [2, 3, 4, 5, 6, 7]]}, "one label for each column"),
        ({"feature_groups": [*range(7), None]}, r"feature_groups\[7\] is None"),
        ({"feature_groups": "columns"}, "only where a frame"),
        (
            {"feature_groups": GROUPS, "within_groups": 1.5},
            r"within_groups must be within \[0, 1\]",
        ),
        ({"within_groups": 0.5}, "within_groups needs feature_groups"),
        ({"feature_groups": GROUPS, "penalty": "mcp"}, "applies to the lasso, not to 'mcp'"),
        ({"feature_groups": GROUPS, "upper": 1}, "upper must be 0 or infinite"),
    ],
)
def test_bad_groups_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        js.fit_path(*make("tall"), **options)
