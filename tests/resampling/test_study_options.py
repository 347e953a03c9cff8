"""The study with other methods, outcomes and splits."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn import metrics

import jaxsparse as js
from jaxsparse._families.reading import read_rows
from jaxsparse._inputs.preparing import with_row_groups
from jaxsparse._models.folds import draw_folds
from tests.problems import make
from tests.resampling.test_study import SETTINGS

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")
X, y = make("tall")
PENALISED = {
    "lasso": {},
    "elastic_net": {"l1_ratio": 0.5},
    "ridge": {"l1_ratio": 0.0},
    **{penalty: {"penalty": penalty} for penalty in ("relaxed", "adaptive", "scad", "mcp")},
}


def correlations(X, y):
    centred = X - X.mean(axis=0, keepdims=True)
    coef = (y - y.mean()) @ centred / jnp.sum(centred**2, axis=0)
    return coef, y.mean() - X.mean(axis=0) @ coef


@pytest.mark.parametrize(
    "methods",
    [
        ["lasso", "elastic_net", "ridge", "forward", "rvm"],
        ["relaxed", "adaptive", "scad", "mcp"],
    ],
)
def test_each_method_fits_the_training_rows_of_a_quantity_and_keeps_a_covariate(methods):
    X, y = make("tall", "gaussian")
    y, settings = y + 1e4, SETTINGS | {"n_splits": 2, "family": "gaussian"}
    study = js.mccv(X, y, methods=methods, keep=["h"], feature_names=list("abcdefgh"), **settings)
    for method in methods:
        result, train, test = study[method], study.train[1], study.test[1]
        options = {"family": "gaussian", "sample_weight": train}
        if method in PENALISED:
            options |= PENALISED[method] | {"penalty_factor": np.arange(8) < 7}
            options |= {"gamma": result.gamma[1]} if method == "relaxed" else {}
            fit = js.fit_glm(X, y, result.lam[1], **options)
        else:
            options |= {"criterion": "test"} if method == "forward" else {}  # as in the paper
            fit = getattr(js, f"fit_{method}")(X, y, keep=[7], **options)
        np.testing.assert_allclose(result.coef[1], fit.coef, atol=2e-3, err_msg=method)
        predicted = result.intercept[1] + X[test] @ result.coef[1]
        assert result.mse[1] == pytest.approx(metrics.mean_squared_error(y[test], predicted), 1e-3)
        assert result.r2[1] == pytest.approx(metrics.r2_score(y[test], predicted), 1e-3)
        assert result.selection_frequency[7] == 1
    assert "R²" in study.summary() and not hasattr(result, "auc")
    assert "MSE" in js.plot.simulation_summary({"a": study}, ax=Figure().subplots()).get_xlabel()


def test_names_may_map_to_options_and_to_functions():
    methods = {
        "plain": "lasso",
        "mixed $": ("lasso", {"l1_ratio": 0.2}),
        "_own": correlations,
        "fit": lambda X, y: js.fit_rvm(X, y, recalibrate=False),  # as in the paper
    }
    study = js.mccv(X, y, methods=methods, **SETTINGS)
    for name, twin, options in (("mixed $", "lasso", {"l1_ratio": 0.2}), ("fit", "rvm", {})):
        expected = js.mccv(X, y, methods=twin, **options, **SETTINGS)[twin]
        np.testing.assert_allclose(study[name].coef, expected.coef, atol=1e-5)
    train = study.train[0]
    slopes = [np.polyfit(column, y[train], 1)[0] for column in X[train].T]
    np.testing.assert_allclose(study["_own"].coef[0], slopes, atol=1e-5)
    ax = js.plot.model_sizes(study, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert len({tuple(patch.get_edgecolor()) for patch in ax.get_legend().get_patches()}) == 4


@pytest.mark.parametrize("balance", [True, False])
def test_groups_stay_on_one_side_of_every_split(balance):
    patient = np.array([f"p{int(i**0.8)}" for i in range(120)])
    options = {"methods": "rvm", "row_groups": patient, "balance": balance}
    study = js.mccv(X, y, n_splits=20, **options)
    for train, test in zip(study.train, study.test, strict=True):
        assert not set(patient[train]) & set(patient[test])
        assert y[train].mean() == y[test].mean() == 0.5 if balance else np.all(train | test)
    assert np.ptp(study.train.sum(axis=1)) > 0
    fit, test = js.fit_rvm(X, y, sample_weight=study.train[3]), study.test[3]
    slope = study["rvm"].coef[3, 0] / fit.coef[0]
    np.testing.assert_allclose(study["rvm"].coef[3] / slope, fit.coef, atol=2e-3)
    assert study["rvm"].auc[3] == pytest.approx(
        metrics.roc_auc_score(y[test], fit.predict(X)[test])
    )
    shorter = js.mccv(X, y, n_splits=3, **options)
    np.testing.assert_array_equal(shorter["rvm"].coef, study["rvm"].coef[:3])


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_groups_stay_in_one_fold(seed):
    patient = np.random.default_rng(seed).integers(0, 30, 120)
    folds = js.fit_cv(
        X, y, row_groups=patient, key=seed, n_folds=4, n_repeats=2, n_lambdas=20
    ).folds
    data = with_row_groups(read_rows(X, y)[0], patient).take(np.r_[np.arange(10, 100), -1])
    in_a_split = draw_folds(jnp.array([0, seed], np.uint32), data, 4, 1)[0, :-1]
    for own, groups in ((folds[1], patient), (in_a_split, patient[10:100])):
        pairs = np.unique(np.c_[groups, own], axis=0)
        assert len(pairs) == len(set(groups))
        assert np.ptp(np.bincount(pairs[:, 1], minlength=4)) <= 1


def test_time_ordered_splits_of_counts():
    X, y = make("tall", "poisson")
    time, ends = np.arange(120), np.array([[60], [80], [100]])
    train, test = time < ends, (time >= ends) & (time < ends + ends // 5)
    study = js.mccv(X, y, family="poisson", methods="lasso", splits=(train, test), **SETTINGS)
    np.testing.assert_array_equal([study.train, study.test], [train, test])
    result = study["lasso"]
    for i in range(3):
        fit = js.fit_glm(X, y, result.lam[i], family="poisson", sample_weight=train[i])
        np.testing.assert_allclose(result.coef[i], fit.coef, atol=2e-3)
        expected = metrics.mean_poisson_deviance(y[test[i]], fit.predict(X)[test[i]])
        assert result.deviance[i] == pytest.approx(expected, 5e-3)


def test_summaries_give_the_bet_on_sparsity():
    X, y = make("wide")
    for lam, doubted in ((0.2, False), (0.01, True)):
        fit = js.fit_glm(X, y, lam)
        assert f"s log(p) / n is {int(fit.n_nonzero) * np.log(90) / 40:.2f}" in repr(fit)
        assert ("too few to trust the support" in repr(fit)) == doubted
