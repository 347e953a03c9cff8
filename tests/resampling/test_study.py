"""`mccv`, audited through its public masks."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

import jaxsparse as js
from jaxsparse._families.reading import read_rows
from jaxsparse._models.catalogue import METHODS
from jaxsparse._models.folds import draw_folds
from jaxsparse._resampling.study.splits import _randomness
from jaxsparse._runtime import devices
from tests.accelerator import accelerator_widths
from tests.certificates import assert_certified
from tests.problems import make

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")
SETTINGS = {"protocol": "paper", "n_splits": 7, "n_folds": 4, "n_repeats": 3, "n_lambdas": 20}
TRUTH = np.arange(8) < 4
X, y = make("tall")


@pytest.fixture(scope="module")
def study():
    return js.mccv(X, y, true_coef=TRUTH, feature_names=list("abcdefgh"), **SETTINGS)


def test_splits_are_balanced_disjoint_and_distinct(study):
    rarer = int(min(y.sum(), (1 - y).sum()))
    for rows in (y == 0, y == 1):
        assert np.all(study.train[:, rows].sum(axis=1) == round(0.7 * rarer))
        assert np.all((study.train | study.test)[:, rows].sum(axis=1) == rarer)
    assert not np.any(study.train & study.test)
    assert len(np.unique(study.train, axis=0)) == 7


@pytest.mark.parametrize("method", ["lasso", "rvm"])
def test_scores_follow_from_the_coefficients(study, method):
    result = study[method]
    for i, test in enumerate(study.test):
        probability = expit(result.intercept[i] + X[test] @ result.coef[i])
        called, selected = probability > 0.5, result.coef[i] != 0
        expected = {
            "mce": 1 - metrics.accuracy_score(y[test], called),
            "auc": metrics.roc_auc_score(y[test], probability),
            "log_loss": metrics.log_loss(y[test], probability),
            "sensitivity": metrics.recall_score(y[test], called),
            "specificity": metrics.recall_score(y[test], called, pos_label=0),
            "n_selected": selected.sum(),
            "support_sensitivity": metrics.recall_score(TRUTH, selected),
            "support_specificity": metrics.recall_score(~TRUTH, ~selected),
            "support_precision": metrics.precision_score(TRUTH, selected),
        }
        assert {name: getattr(result, name)[i] for name in expected} == pytest.approx(
            expected, 1e-4
        )


def test_coefficients_reproduce_the_scores_on_unix_times():
    times = np.round(30 * X) + 1.7e9
    study = js.mccv(times, y, methods="rvm", n_splits=7)
    result = study["rvm"]
    for i, test in enumerate(study.test):
        probability = expit(result.intercept[i] + times[test] @ result.coef[i])
        assert result.log_loss[i] == pytest.approx(metrics.log_loss(y[test], probability), 1e-3)


def test_models_are_the_fits_to_the_training_rows(study):
    for i, train in enumerate(study.train):
        fit = js.fit_glm(X[train], y[train], study["lasso"].lam[i])
        assert_certified(fit, X[train], y[train])
        np.testing.assert_allclose(study["lasso"].coef[i], fit.coef, atol=2e-3)
        np.testing.assert_allclose(
            study["rvm"].coef[i], js.fit_rvm(X[train], y[train]).coef, atol=2e-3
        )


def test_lambda_is_the_median_of_each_repeats_choice(study):
    fold_keys = _randomness(jax.random.key(0), 0, len(y))[1]
    for i, train in enumerate(study.train[:3]):
        options = {"n_folds": 4, "n_lambdas": 20, "metric": "mce"}
        folds = draw_folds(
            jax.random.wrap_key_data(fold_keys[i]), read_rows(X[train], y[train])[0], 4, 3
        )
        picks = [js.fit_cv(X[train], y[train], folds=f, **options).lambda_min for f in folds]
        np.testing.assert_allclose(study["lasso"].lam[i], np.median(picks), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*STALLED")  # other splits train on these wild rows
def test_test_rows_change_nothing_that_is_fitted(study):
    changed = np.where(study.test[2][:, None], 1000 * X[::-1], X)
    other = js.mccv(changed, y, **SETTINGS)
    for method in study:
        for field in ("coef", "intercept", "lam"):
            np.testing.assert_array_equal(
                getattr(other[method], field)[2], getattr(study[method], field)[2]
            )
        assert other[method].log_loss[2] != study[method].log_loss[2]


def test_more_splits_extend_a_study_and_another_key_changes_it(study):
    longer = js.mccv(X, y, **SETTINGS | {"n_splits": 70})
    np.testing.assert_array_equal(longer.train[:7], study.train)
    np.testing.assert_array_equal(longer["lasso"].coef[:7], study["lasso"].coef)
    assert len(np.unique(longer.train, axis=0)) == 70
    assert not np.array_equal(js.mccv(X, y, key=1, **SETTINGS).train, study.train)


def test_random_labels_score_at_chance():
    rng = np.random.default_rng(0)
    studies = [js.mccv(X, rng.permutation(y), key=key, **SETTINGS) for key in range(40)]
    for method in ("lasso", "rvm"):
        for score in ("mce", "auc"):
            means = [getattr(study[method], score).mean() for study in studies]
            assert abs(np.mean(means) - 0.5) < 3 * np.std(means) / np.sqrt(40)


def test_unbalanced_study_keeps_every_row_with_weight():
    weight = np.arange(len(y)) >= 10
    study = js.mccv(X, y, methods="rvm", balance=False, sample_weight=weight, n_splits=3)
    assert np.all((study.train | study.test) == weight)
    assert "balanced" not in study.summary()


def test_summary(study):
    summary = study.summary()
    difference = study["lasso"].mce - study["rvm"].mce
    assert f"{study['lasso'].auc.mean():.3f} ± {study['lasso'].auc.std(ddof=1):.3f}" in summary
    assert f"{difference.mean():+.3f} ±" in summary
    for phrase in ("positive class 1", "a (true)", "7 of 7", "time", "shifts probabilities"):
        assert phrase in summary


def test_failures_are_counted():
    with pytest.warns(js.ConvergenceWarning, match="84 of the lasso's folds") as caught:
        study = js.mccv(X, y, tol=1e-12, **SETTINGS)
    assert len(caught) == 1
    assert not study["lasso"].converged.any()
    assert "7 of 7 rvm splits did not converge" in study.summary()


@pytest.mark.parametrize("method", [*METHODS, "stability_selection"])
def test_no_empty_array_goes_to_the_devices(method, monkeypatch):
    """On several devices, one crashes JAX 0.11.2's compiler."""

    def in_place_of_compiling(_function, _structure, shapes, *_):
        raise InterruptedError(min(shape.size for shape in shapes))

    monkeypatch.setattr(devices, "_compile", in_place_of_compiling)
    with pytest.raises(InterruptedError) as smallest:
        js.mccv(X, y, methods=method) if method in METHODS else js.stability_selection(X, y)
    assert smallest.value.args[0] > 0


@pytest.mark.slow
def test_the_solvers_run_under_shard_map():
    script = """
import jax, numpy as np
from jax.sharding import Mesh, PartitionSpec as P
from tests.problems import make
from tests.solvers import SOLVERS
X, y = make("tall")
weights = np.float32(np.random.default_rng(0).integers(1, 3, (2, len(y))))
for name in ("lasso", "rvm", "forward", "constrained"):
    fit = jax.vmap(lambda weight: SOLVERS[name](X, y, sample_weight=weight).coef)
    specs = {"in_specs": P("d"), "out_specs": P("d"), "check_vma": False}
    divided = jax.jit(jax.shard_map(fit, mesh=Mesh(jax.devices(), "d"), **specs))(weights)
    np.testing.assert_allclose(divided, fit(weights), atol=2e-3)
"""
    run_on_devices(2, script)


def run_on_devices(count, script, *arguments):
    subprocess.run(
        [sys.executable, "-c", script, *arguments],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(count), "JAX_PLATFORMS": "cpu"},
        cwd=Path(__file__).parents[2],
        check=True,
    )


def tight_study():
    with jax.enable_x64(True):
        study = js.mccv(X, y, tol=1e-10, **SETTINGS)
    return np.c_[
        study.train, study["lasso"].lam, study["lasso"].coef, study["rvm"].coef, study["rvm"].auc
    ]


def test_devices_and_batch_widths_do_not_change_the_results(tmp_path):
    script = (
        "import jax, numpy, sys; from tests.resampling.test_study import tight_study; "
        "assert jax.device_count() == 3; numpy.save(sys.argv[1], tight_study())"
    )
    run_on_devices(3, script, tmp_path / "three.npy")
    expected = tight_study()
    np.testing.assert_allclose(np.load(tmp_path / "three.npy"), expected, atol=1e-7)
    with accelerator_widths():
        np.testing.assert_allclose(tight_study(), expected, atol=1e-5)


def test_by_default_a_split_holds_the_fit_that_fit_cv_gives():
    rare = X[:, 0] + np.random.default_rng(0).logistic(size=120) > np.quantile(X[:, 0], 0.9)
    study = js.mccv(X, rare, methods="lasso", n_splits=3)
    assert np.all(study.train ^ study.test) and not study.balanced
    assert np.all(study.train[:, rare].sum(axis=1) == round(0.7 * rare.sum()))
    keys = jax.device_get(_randomness(jax.random.key(0), 0, 120)[1])
    for train, key, lam, coef in zip(
        study.train, keys, study["lasso"].lam, study["lasso"].coef, strict=False
    ):
        rows = read_rows(X[train], rare[train])[0].nameless()
        folds = np.zeros(120, int)
        folds[train] = draw_folds(jax.random.wrap_key_data(key), rows, 10, 1)[0]
        cv = js.fit_cv(X, rare, folds=folds, sample_weight=train)
        np.testing.assert_allclose(lam, cv.lambda_min, rtol=1e-4)
        np.testing.assert_allclose(coef, cv.coef, atol=2e-3)
