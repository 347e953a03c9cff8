"""Held-out predictions, their scores, and recalibration."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, xlogy
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import jaxsparse as js
from jaxsparse._families import FAMILIES
from jaxsparse._results.calibration import calibration_of
from jaxsparse._results.held_out import HeldOutRows
from tests.certificates import assert_on_path
from tests.problems import SHAPES, make
from tests.resampling.test_study import SETTINGS
from tests.saved.make import FRAME, HERE, LABELS

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")
X, y = make("tall")
OFFSET = np.random.default_rng(0).normal(size=len(y)) / 2


def logistic_line(y, eta, weight=None):
    fit = LogisticRegression(C=1e12, tol=1e-10).fit(np.reshape(eta, (-1, 1)), y, weight)
    return fit.coef_[0, 0], fit.intercept_[0]


@pytest.fixture(scope="module")
def study():
    return js.mccv(X, y, **SETTINGS)


@pytest.mark.parametrize("shape", SHAPES)  # one keeps coefficients, and the other predictions
@pytest.mark.parametrize("family", ["binomial", "gaussian", "poisson"])
def test_cv_predicts_each_row_from_the_fit_without_it(shape, family):
    X, y = make(shape, family)
    large = 1000 * (family == "gaussian")
    offset, weight = OFFSET[: len(y)] + large, np.arange(len(y)) % 5
    y, options = y + 3 * large, {"family": family, "offset": offset, "tol": 1e-5}
    cv = js.fit_cv(X, y, sample_weight=weight, **options)
    assert cv.held_out.shape == cv.folds.shape
    np.testing.assert_array_equal(np.isnan(cv.held_out[0]), weight == 0)
    tests = (np.asarray(cv.folds[0]) == np.arange(10)[:, None]) & (weight > 0)
    paths = (
        js.fit_path(X, y, lambdas=cv.lambdas, sample_weight=weight * ~t, **options) for t in tests
    )
    means = np.array([path.predict(X, offset) for path in paths], float)
    loss = {
        "binomial": lambda y, mean: -xlogy(y, mean) - xlogy(1 - y, 1 - mean),
        "gaussian": lambda y, mean: (y - mean) ** 2,
        "poisson": lambda y, mean: mean - xlogy(y, mean),
    }[family]
    curves = np.array(
        [weight[t] @ loss(y[t, None], m[t]) for t, m in zip(tests, means, strict=True)]
    )
    sizes = (tests @ weight)[:, None]
    change = (curves - curves[:, :1]) / sizes
    low, high = np.quantile(change, [0.25, 0.75], axis=0)
    echo = curves - sizes * np.maximum(change - high - 3 * (high - low), 0)
    for test, mean, apart in zip(tests, means, curves.sum(axis=0) - curves - echo, strict=True):
        # The curves are known only as well as the fits are.
        is_best = apart <= apart.min() + 0.005 * np.ptp(apart)
        assert_on_path(np.asarray(cv.held_out)[0, test], mean[test][:, is_best], 0.01)


@pytest.mark.parametrize("options", [{"n_repeats": 3}, {"penalty": "relaxed"}])
def test_cv_scores_are_those_of_its_predictions(options):
    cv = js.fit_cv(X, y, **options)
    held = np.asarray(cv.held_out, float)

    def mean(score):
        return pytest.approx(np.mean([score(y, repeat) for repeat in held]), rel=1e-4)

    assert float(cv.score) / 2 == mean(metrics.log_loss) and cv.score > cv.mean.min()
    assert f"{cv.score:.4g}" in repr(cv).splitlines()[2]
    assert cv.brier == mean(metrics.brier_score_loss)
    assert cv.average_precision == mean(metrics.average_precision_score)
    expected = logistic_line(np.tile(y, len(held)), logit(held))
    np.testing.assert_allclose(cv.calibration()[:2], expected, atol=1e-3)


@pytest.mark.parametrize(("shape", "metric"), [("tall", "mce"), ("wide", "deviance")])
def test_cv_predictions_have_their_derivative(shape, metric, float64):
    X, y = make(shape)
    direction = np.random.default_rng(1).normal(size=X.shape)

    def total(step):
        options = {"lambdas": np.array([0.05]), "n_folds": 3, "tol": 1e-10, "metric": metric}
        return (js.fit_cv(X + step * direction, y, **options).held_out[0] * y).sum()

    evaluate = jax.jit(jax.value_and_grad(total))
    slope = float(evaluate(1e-5)[0] - evaluate(-1e-5)[0]) / 2e-5
    assert abs(slope) > 0.01 and float(evaluate(0.0)[1]) == pytest.approx(slope, rel=1e-4)


def test_a_study_predicts_only_its_test_rows(study):
    for result in (study["lasso"], study["rvm"]):
        held = result.held_out
        np.testing.assert_array_equal(np.isnan(held), ~study.test)
        eta = result.intercept[:, None] + result.coef @ X.T
        np.testing.assert_allclose(held[study.test], expit(eta)[study.test], atol=1e-5)
        for split, test in enumerate(study.test):
            rows = y[test], held[split, test]
            assert result.brier[split] == pytest.approx(metrics.brier_score_loss(*rows))
            precision = metrics.average_precision_score(*rows)
            assert result.average_precision[split] == pytest.approx(precision)
        outcomes, (*line, level) = np.tile(y, (len(held), 1))[study.test], result.calibration()
        np.testing.assert_allclose(line, logistic_line(outcomes, eta[study.test]), atol=1e-3)
        assert expit(eta[study.test] + level).mean() == pytest.approx(outcomes.mean(), abs=1e-5)


def test_a_study_of_a_quantity_predicts_on_the_users_scale():
    X, y = make("tall", "gaussian")
    offset, y = 1e6 * OFFSET, y + 1e6 * OFFSET + 1e9
    groups = np.arange(len(y)) ** 2 // 400  # of unequal size, so splits are padded
    study = js.mccv(
        X, y, methods="rvm", family="gaussian", offset=offset, row_groups=groups, n_splits=4
    )
    result, test = study["rvm"], study.test
    expected = result.intercept[:, None] + result.coef @ X.T + offset
    np.testing.assert_allclose(result.held_out[test], expected[test], rtol=0, atol=1e-3)
    slope = np.polyfit(expected[test] - 1e9, np.tile(y, (4, 1))[test] - 1e9, 1)[0]
    assert result.calibration().slope == pytest.approx(slope, abs=1e-8)
    assert not hasattr(result, "brier")
    with pytest.raises(ValueError, match="at_prevalence needs classes"):
        result.at_prevalence()


@pytest.mark.parametrize("prevalence", [None, 0.05])
def test_balanced_probabilities_shift_to_a_prevalence(study, prevalence):
    result, share = study["lasso"], prevalence or y.mean()
    shifted, test = result.at_prevalence(prevalence), study.test[0]
    chance = shifted.held_out[0, test]
    np.testing.assert_allclose(logit(chance) - logit(result.held_out[0, test]), logit(share), 1e-3)
    eta = shifted.intercept[0] + X[test] @ shifted.coef[0]
    np.testing.assert_allclose(chance, expit(eta), atol=1e-5)
    weight = np.where(y[test] == 1, share, 1 - share)
    for name, score in (("brier", metrics.brier_score_loss), ("log_loss", metrics.log_loss)):
        expected = score(y[test], chance, sample_weight=weight)
        assert getattr(shifted, name)[0] == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(shifted.auc, result.auc, atol=1e-6)
    np.testing.assert_allclose(shifted.at_prevalence(0.5).brier, result.brier, atol=1e-6)
    with pytest.raises(ValueError, match="prevalence must be between 0 and 1"):
        result.at_prevalence(5)


@given(st.lists(st.tuples(st.booleans(), st.integers(-2, 2), st.integers(0, 3)), min_size=1))
def test_average_precision_with_ties_and_weights(rows):
    y, eta, weight = np.array([(True, 0, 1), *rows], float).T
    found = HeldOutRows(FAMILIES["binomial"], y, eta, weight).average_precision()
    assert found == pytest.approx(metrics.average_precision_score(y, eta, sample_weight=weight))


@pytest.mark.parametrize("boldness", [0.02, 1, 300])
def test_the_calibration_line_is_found_however_bold_the_model(boldness):
    X, counts = make("tall", "poisson")
    x, weight = X[:, 0] - 1, 1.0 + np.arange(len(y)) % 3
    found = calibration_of(FAMILIES["binomial"], y, boldness * x, weight)
    slope, intercept = logistic_line(y, x, weight)
    np.testing.assert_allclose(found[:2], (slope / boldness, intercept), 1e-4)
    assert np.average(expit(boldness * x + found[2]) - y, weights=weight) == pytest.approx(
        0, abs=1e-7
    )
    found = calibration_of(FAMILIES["poisson"], counts, boldness * x, weight)
    peer = PoissonRegressor(alpha=0, tol=1e-10).fit(x[:, None], counts, weight)
    np.testing.assert_allclose(found[:2], (peer.coef_[0] / boldness, peer.intercept_), 1e-4)


def test_a_slope_that_does_not_exist_says_so():
    ones = np.ones_like(y)
    assert np.isnan(js.fit_cv(X, y, lambdas=np.geomspace(9, 5, 100)).calibration().slope)
    assert np.isnan(calibration_of(FAMILIES["binomial"], y, 1e-8 * X[:, 0], ones).slope)
    assert calibration_of(FAMILIES["binomial"], y, y + X[:, 0] / 100, ones).slope == np.inf
    assert np.isnan(calibration_of(FAMILIES["binomial"], ones, X[:, 0], ones)).all()


def test_old_files_give_what_they_hold_and_name_what_they_lack():
    study = js.load(HERE / "v1" / "Study.npz")
    held, result = study["rvm"].held_out, study["rvm"]
    for split, test in enumerate(study.test):
        assert result.auc[split] == pytest.approx(metrics.roc_auc_score(y[test], held[split, test]))
    for kind in ("CVFit", "MethodResult"):
        with pytest.raises(AttributeError, match="saved by an earlier jaxsparse"):
            js.load(HERE / "v1" / f"{kind}.npz").calibration()


def test_recalibration_is_platts_regression_on_refits_without_each_fold(tmp_path):
    X, y = make("wide")
    frame, labels = pd.DataFrame(X).add_prefix("g"), np.where(y == 1, "case", "control")
    frame.iloc[::7, 0] = np.nan
    options = {"positive_class": "case", "missing": "median"}
    model = js.calibrate(js.fit_rvm(frame, labels, **options), frame, labels, key=3, n_repeats=1)
    options["recalibrate"] = False
    rvm = js.fit_rvm(frame, labels, **options)

    folds, eta = np.asarray(js.fit_cv(X, y, key=3).folds[0]), np.zeros(len(y))
    for test in folds == np.arange(10)[:, None]:
        without = js.fit_rvm(frame[~test], labels[~test], **options)
        eta[test] = without.linear_predictor(frame[test])
    target = np.where(y == 1, (y.sum() + 1) / (y.sum() + 2), 1 / (len(y) - y.sum() + 2))
    both = np.repeat([1, 0], len(y)), np.tile(eta, 2), np.append(target, 1 - target)
    slope, shift = logistic_line(*both)
    assert 0 < slope < 0.6
    np.testing.assert_allclose([model.slope, model.shift], [slope, shift], atol=0.01)
    js.save(model, tmp_path / "m")
    expected = expit(model.shift + model.slope * rvm.linear_predictor(frame))
    np.testing.assert_allclose(js.load(tmp_path / "m").predict(frame), expected, atol=1e-5)
    least = model.slope * rvm.predict_std(frame)
    assert np.all(js.load(tmp_path / "m").predict_std(frame) >= least - 1e-5)
    assert model.classes == ("control", "case") and "Recalibrated" in repr(model)
    assert "conditional on the selection" in repr(rvm)


def test_a_model_that_is_no_use_is_recalibrated_to_the_base_rate():
    model = js.calibrate(js.fit_rvm(X, y), X, 1 - y, new_rows=True)
    assert model.slope == 0 == model.n_nonzero
    np.testing.assert_allclose(model.predict(X), 1 - y.mean(), atol=0.01)


def test_recalibration_leaves_an_offset_as_it_is():
    X, y = make("tall", "gaussian")
    offset, y = 50 * OFFSET, y + 50 * OFFSET + 1e4
    fit = js.fit_glm(X, y, 0.5, family="gaussian", offset=offset)
    model = js.calibrate(fit, X, y, offset=offset, new_rows=True)
    part = np.asarray(fit.predict(X, 0 * offset), float)
    expected = np.polyval(np.polyfit(part, y - offset, 1), part) + offset
    np.testing.assert_allclose(model.predict(X, offset), expected, rtol=0, atol=0.02)
    assert model.slope > 1.2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["cv", "glm", "forward", "function"])
def test_every_method_can_be_recalibrated(name):
    fit = {
        "cv": lambda: js.fit_cv(X, y),
        "glm": lambda: js.fit_glm(X, y, 0.02, penalty="adaptive"),
        "forward": lambda: js.fit_forward(X, y),
        "function": lambda: (
            lambda X, y, sample_weight: js.fit_rvm(X, y, sample_weight=sample_weight)
        ),
    }[name]()
    model = js.calibrate(fit, X, y, n_repeats=1, n_folds=4)
    assert model.converged and 0.5 < model.slope < 1.5


def test_options_or_rows_that_are_not_the_fits_are_refused(recwarn):
    fit = js.fit_glm(X, y, 0.1, l1_ratio=0.1)
    repeated, kept = (js.calibrate(fit, X, y, n_repeats=1, **o) for o in ({"l1_ratio": 0.1}, {}))
    assert not recwarn and repeated.slope == kept.slope
    for rows, options in ((X, {"l1_ratio": 1}), (X[::-1], {})):
        with pytest.raises(ValueError, match="rows, weights and options that it was fitted with"):
            js.calibrate(fit, rows, y, n_repeats=1, **options)


def test_what_cannot_be_recalibrated_is_refused():
    rvm = js.fit_rvm(X, y)
    with pytest.raises(ValueError, match=r"take path\.at"):
        js.calibrate(js.fit_path(X, y), X, y)
    with pytest.raises(ValueError, match="classes"):
        js.calibrate(rvm, X, 2 * y - 1)
    with pytest.raises(ValueError, match=r"shape \(rows, 8\)"):
        js.calibrate(rvm, X[:, :5], y)
    with pytest.raises(ValueError, match="saved by an earlier jaxsparse"):
        js.calibrate(js.load(HERE / "v1" / "TunedPenalty.npz"), FRAME, LABELS)
    with pytest.raises(ValueError, match="offset is needed"):
        js.calibrate(js.fit_rvm(X, y, offset=OFFSET), X, y, new_rows=True)
    with pytest.raises(ValueError, match="takes no sample_wieght"):
        js.calibrate(rvm, X, y, new_rows=True, sample_wieght=1)
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda y: js.calibrate(rvm, X, y))(y)
