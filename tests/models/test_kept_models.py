"""A fit stands for the method that made it, with no option repeated."""

import functools

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import jaxsparse as js
from jaxsparse._models.again import model_of
from jaxsparse._models.cv import CVModel
from tests.problems import make, make_survival
from tests.saved.make import HERE

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")
X, y = make("tall")
FEW = {"n_folds": 3, "n_lambdas": 12}
PENALTY = {"l1_ratio": 0.4, "penalty_factor": np.linspace(0.5, 2, 8), "upper": 0.3}
FITS = {
    "glm": (js.fit_glm, {"lam": 0.03, "standardize": False, "keep": [7], **PENALTY}),
    "cv": (js.fit_cv, {"lambdas": np.geomspace(0.3, 0.01, 12), "n_folds": 3, **PENALTY}),
    "rvm": (js.fit_rvm, {"keep": [7], "fit_intercept": False, "recalibrate": False}),
    "forward": (js.fit_forward, {"criterion": "aic", "keep": [7], "positive_class": 0}),
    "constrained": (js.fit_constrained, {"t": 0.5, "penalty": "ridge", "upper": 0.3}),
}


@pytest.mark.parametrize("name", FITS)
def test_calibrate_repeats_every_option_even_of_a_saved_fit(name, tmp_path):
    function, options = FITS[name]
    js.save(function(X, y, **options), tmp_path / "fit")
    found = js.calibrate(js.load(tmp_path / "fit"), X, y, n_folds=3, n_repeats=1)
    expected = js.calibrate(functools.partial(function, **options), X, y, n_folds=3, n_repeats=1)
    np.testing.assert_allclose(found.coef, expected.coef, atol=1e-3)
    assert 0.2 < found.slope < 5


def test_a_study_of_fits_is_that_of_their_options():
    frame, labels = pd.DataFrame(X).add_prefix("x"), np.where(y, "ill", "well")
    frame.iloc[0, 0], reading = np.nan, {"positive_class": "ill", "missing": "drop"}
    cv = js.fit_cv(frame, labels, metric="auc", **PENALTY, **FEW, **reading)
    found = js.mccv(frame, labels, methods=cv, n_splits=3)
    expected = js.mccv(
        frame, labels, methods="lasso", n_splits=3, metric="auc", **PENALTY, **FEW, **reading
    )
    assert found.classes == ("well", "ill")
    np.testing.assert_array_equal(found["elastic_net"].coef, expected["lasso"].coef)


def test_a_permutation_test_takes_the_fits_family_groups_folds_and_covariates():
    own = {"family": "gaussian", "row_groups": np.arange(120) // 2, "keep": [0], **FEW}
    quantity = make("tall", "gaussian")[1]
    fit = js.fit_cv(X, quantity, **own)
    found = js.permutation_test(X, quantity, method=fit, n_permutations=5)
    np.testing.assert_array_equal(
        found.null, js.permutation_test(X, quantity, n_permutations=5, **own).null
    )
    with pytest.raises(ValueError, match="not the rows that were cross-validated"):
        js.permutation_test(X[::-1], quantity[::-1], method=fit)


@pytest.mark.parametrize("procedure", [js.permutation_test, js.mccv])
def test_a_fit_that_would_leak_or_mislead_is_refused(procedure):
    def run(fit, X=X, **options):
        return procedure(X, y, **{"methods" if procedure is js.mccv else "method": fit}, **options)

    cv = js.fit_cv(X, y, **FEW)
    for fit, options, cause in [
        (cv.best, {}, "lambda was chosen on the rows"),
        (cv.path.at(cv.lambda_1se), {}, "lambda was chosen on the rows"),
        (cv.path.refit(X, y, cv.lambda_min), {}, "lambda was chosen on the rows"),
        (cv.path, {}, "one model"),
        (cv, {"positive_class": 0}, "another positive_class"),
        (cv, {"l1_ratio": 0.5}, "l1_ratio would have no effect"),
        (cv, {"n_lambdas": 50}, "n_lambdas would have no effect"),
        (js.fit_cv(X, y, sample_weight=1 + y, **FEW), {}, "sample_weight is needed"),
        (js.fit_glm(X, y, 0.1, sample_weight=X[:, 0] > 0), {}, "sample_weight is needed"),
        (js.load(HERE / "v6" / "CVFit.npz"), {}, "saved by an earlier jaxsparse"),
        (cv, {"family": "gaussian"}, "another family"),
        (cv, {"X": X[:, :5]}, "fitted to 8 features"),
        (js.fit_cv(X, y, folds=np.arange(120) % 3, n_lambdas=12), {}, "folds of your own"),
        (js.fit_glm(X, y, 0.1, offset=X[:, 0]), {}, "offset is needed"),
        (js.fit_rvm(X, y, row_groups=np.arange(120) // 2), {}, "pass them again"),
    ]:
        with pytest.raises(ValueError, match=cause):
            run(fit, **options)


def test_a_tuned_lambda_is_calibrated_only_by_tuning_again_or_on_new_rows():
    cv = js.fit_cv(X, y, **FEW)
    for fit in (cv.best, cv.best_1se, cv.path.refit(X, y, cv.lambda_min)):
        with pytest.raises(ValueError, match="lambda was chosen on the rows"):
            js.calibrate(fit, X, y)
    assert js.calibrate(cv.best_1se, *make("tall", seed=1), new_rows=True).converged

    def simplest(X, y, sample_weight):
        return js.fit_cv(X, y, sample_weight=sample_weight, **FEW).best_1se

    model = js.calibrate(simplest, X, y, n_folds=3, n_repeats=1)
    assert model.slope > 1 and model.n_nonzero == cv.best_1se.n_nonzero


def test_a_study_loses_no_fits_groups_strata_or_positive_class():
    pairs, tens = (js.fit_cv(X, y, row_groups=np.arange(120) // size, **FEW) for size in (2, 10))
    train = np.arange(120) < 81
    with pytest.raises(ValueError, match="group of row 81 on both sides"):
        js.mccv(X, y, methods=pairs, splits=(train, ~train))
    with pytest.raises(ValueError, match="different row_groups"):
        js.mccv(X, y, methods={"pairs": pairs, "tens": tens})
    with pytest.raises(ValueError, match="another positive_class"):
        js.mccv(X, y, methods=[pairs, js.fit_rvm(X, y, positive_class=0)])
    fields = make_survival("tall", late=True)[1]
    cox = js.fit_glm(X, js.Survival(*fields), 0.03, family="cox")
    with pytest.raises(ValueError, match="y needs strata"):
        js.mccv(X, js.Survival(*fields[:3]), methods=cox)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "relaxed"},
        {"penalty": "slope", "gamma": 0.3},
        {"penalty": "slope", "slope_weights": np.linspace(2, 1, 8)},
        {"feature_groups": list("aabbccdd"), "within_groups": 0.2},
    ],
    ids=str,
)
def test_a_penalty_comes_back_as_it_was_given(options):
    data, expected = CVModel.of(X, y, **options, **FEW)
    kind, arguments = model_of(expected.fit(data))
    np.testing.assert_equal(
        kind.of(X, y, **arguments)[1].settings(), expected.settings() | {"penalty_factor": 1}
    )


def test_a_tuned_penalty_is_tuned_anew_but_no_file_keeps_its_optimiser(tmp_path):
    tuned = js.tune_penalty(X, y, optimizer=optax.sgd(1.0), n_steps=2, n_folds=3)
    assert 0.5 < js.calibrate(tuned, X, y, n_folds=3, n_repeats=1).slope < 3
    js.save(tuned, tmp_path / "fit")
    np.testing.assert_array_equal(js.load(tmp_path / "fit").history, tuned.history)
    with pytest.raises(ValueError, match="optimizer of your own"):
        js.calibrate(js.load(tmp_path / "fit"), X, y)


def test_penalised_fits_have_one_structure_so_that_a_loop_can_carry_them():
    fits = [
        js.fit_cv(X, y, **FEW).best,
        js.fit_glm(X, y, 0.03, standardize=False, keep=[7], **PENALTY),
        jax.eval_shape(lambda factor: js.fit_glm(X, y, 0.1, penalty_factor=factor), X[0] ** 2),
    ]
    assert len(set(map(jax.tree.structure, fits))) == 1
