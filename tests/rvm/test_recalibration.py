"""The RVM's own recalibration."""

import jax
import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit

import jaxsparse as js
from jaxsparse._families.reading import read_rows
from jaxsparse._models.folds import draw_folds
from tests.problems import make

X, y = make("wide")
NEW = np.random.default_rng(1).normal(size=X.shape)


def test_the_line_is_that_of_the_held_out_predictions_and_the_posterior_stays():
    y = X[:, 0] + NEW[:, 1] / 2 > np.median(X[:, 0])
    offset, weight = NEW[:, 0] / 2, 1 + np.arange(len(y)) % 2
    rvm = js.fit_rvm(X, y, offset=offset, sample_weight=weight)
    plain = js.fit_rvm(X, y, offset=offset, sample_weight=weight, recalibrate=False)
    for field in ("coef", "intercept", "alpha", "coef_std", "log_evidence"):
        np.testing.assert_array_equal(getattr(rvm, field), getattr(plain, field))
    assert (plain.slope, plain.shift) == (1, 0) and "recalibrated" in repr(rvm)

    folds, eta = draw_folds(jax.random.key(0), read_rows(X, y)[0], 5, 1)[0], np.zeros(len(y))
    for test in np.asarray(folds) == np.arange(5)[:, None]:
        refit = js.fit_rvm(X, y, offset=offset, sample_weight=weight * ~test, recalibrate=False)
        eta[test] = np.asarray(refit.linear_predictor(X, 0 * offset))[test]
    doubt = np.average(np.abs(eta - np.average(eta, weights=weight)), weights=weight)

    def loss(line):
        own = offset + line[0] * eta + line[1]
        return weight / weight.mean() @ (np.logaddexp(0, own) - y * own) + line[0] * doubt

    line = optimize.minimize(loss, [0.1, 0], bounds=[(1e-3, 1), (None, None)]).x
    assert 0.01 < line[0] < 0.9
    np.testing.assert_allclose([rvm.slope, rvm.shift], line, atol=2e-3)
    mode = float(rvm.intercept) + NEW @ np.asarray(rvm.coef)
    expected = expit(offset + float(rvm.shift) + float(rvm.slope) * mode)
    np.testing.assert_allclose(rvm.predict(NEW, offset), expected, atol=1e-4)


def test_with_rows_to_spare_the_posterior_stands():
    rvm = js.fit_rvm(*make("tall", "gaussian"), family="gaussian")
    assert (rvm.slope, rvm.shift) == (1, 0) and "recalibrated" not in repr(rvm)


def test_repeated_samples_are_held_out_together():
    patient, noise = np.arange(40) // 2, np.arange(40) % 4 < 2
    slopes = [js.fit_rvm(NEW[patient], noise, row_groups=own).slope for own in (patient, None)]
    assert slopes[0] < 0.2 < slopes[1]


def test_a_class_of_one_row_gives_the_base_rate_and_one_group_an_error():
    lone = js.fit_rvm(X, np.arange(40) == 7)
    assert np.all(np.abs(np.asarray(lone.predict(NEW)) - 1 / 40) < 0.02)
    outcomes = np.stack([np.arange(40) % 2, y], axis=1)
    for call in (
        lambda: js.fit_rvm(X, y, row_groups=y),
        lambda: js.explain(X, y, js.fit_rvm, row_groups=y),
        lambda: js.fit_many(X, outcomes, method="rvm", row_groups=y),
    ):
        with pytest.raises(ValueError, match=r"only one group of class.*recalibrate=False"):
            call()


def test_explain_counts_the_refits():
    counts = [js.explain(X, y, js.fit_rvm, recalibrate=own).n_fits for own in (True, False)]
    tall = js.explain(*make("tall", "gaussian"), js.fit_rvm, family="gaussian")
    assert (*counts, tall.n_fits) == (6, 1, 1)


def test_calibrate_counts_neither_weights_nor_repeats_as_more_rows():
    rvm, twice, noise = js.fit_rvm(X, y), np.arange(80) // 2, np.arange(40) % 2 * 1.0

    def std(*rows, **options):
        return float(js.calibrate(rvm, *rows, new_rows=True, **options).predict_std(NEW).min())

    assert std(NEW, noise) > 0.3  # a balanced intercept's standard error is 2 / sqrt(40)
    assert std(NEW, noise, sample_weight=np.full(40, 100)) == pytest.approx(std(NEW, noise), 0.01)
    assert std(NEW[twice], noise[twice], row_groups=twice) == pytest.approx(std(NEW, noise), 0.05)


@pytest.mark.parametrize(
    ("family", "mean", "offset"),
    [("poisson", 1e6, 0), ("poisson", 3, -20), ("poisson", 3, 40), ("binomial", 0.5, 15)],
)
def test_the_level_is_found_however_far_it_is(family, mean, offset):
    outcome = y if family == "binomial" else np.random.default_rng(0).poisson(mean, 40)
    rvm = js.fit_rvm(X, outcome, family=family, offset=np.full(40, offset))
    assert np.mean(rvm.predict(X, np.full(40, offset))) == pytest.approx(outcome.mean(), rel=0.2)


def test_counts_that_are_mostly_0_give_the_base_rate_and_its_error():
    covered = []
    for rng in map(np.random.default_rng, range(60)):
        skewed, counts = np.exp(X), rng.negative_binomial(2, 2 / 52, 40) * (rng.random(40) < 0.3)
        rvm = js.fit_rvm(skewed, counts, family="poisson")
        assert rvm.converged and 0.5 < np.mean(rvm.predict(skewed)) / counts.mean() < 2
        error = rvm.linear_predictor(skewed) - np.log(15)
        covered.append(np.abs(error) < 1.96 * rvm.predict_std(skewed))
    assert np.mean(covered) > 0.85


def test_neither_weights_nor_repeats_collapse_the_noise():
    outcome, patient = np.random.default_rng(0).normal(size=40), np.arange(40) // 2
    for options in ({"sample_weight": np.full(40, 3)}, {"sample_weight": np.full(40, 100)}):
        assert 0.5 < js.fit_rvm(NEW, outcome, family="gaussian", **options).noise_std < 1.5
    rvm = js.fit_rvm(NEW[patient], outcome[patient], family="gaussian", row_groups=patient)
    assert 0.5 < rvm.noise_std < 1.5


@pytest.mark.parametrize("site_effect", [0, 1])
def test_a_few_large_groups_leave_a_good_model_its_slope_and_prevalence(site_effect):
    rng, site = np.random.default_rng(0), np.arange(1000) % 5
    X = rng.normal(size=(1000, 5))
    y = 2 * X[:, 0] - X[:, 1] + site_effect * (site - 2) / 2 + rng.logistic(size=1000) > 4
    rvm = js.fit_rvm(X, y, row_groups=site)
    for model in (rvm, js.calibrate(rvm, X, y, row_groups=site, n_folds=5, n_repeats=1)):
        assert 0.8 < model.slope < 1.1
        assert np.mean(model.predict(X)) == pytest.approx(y.mean(), rel=0.1)


def test_a_level_is_as_uncertain_as_its_groups_differ():
    rng, site = np.random.default_rng(0), np.arange(1000) % 5
    X, noise = rng.normal(size=(1000, 5)), rng.normal(size=1000)
    alike, apart = (
        js.fit_rvm(X, X[:, 0] + noise + effect * site, family="gaussian", row_groups=site)
        for effect in (0, 1)
    )
    assert alike.noise_std == pytest.approx(1, rel=0.1)
    assert np.median(alike.predict_std(X)) < 0.2 and np.min(apart.predict_std(X)) > 0.5


def test_calibrate_reads_a_frequency_table_as_its_rows():
    X, y, count = np.c_[[0.0, 0, 1, 1]], np.array([0, 1, 0, 1]), np.array([990, 10, 800, 200])
    fit, rows = js.fit_glm(X, y, 1e-5, sample_weight=count), np.repeat(np.arange(4), count)
    table = js.calibrate(fit, X, y, sample_weight=count, new_rows=True).predict(X)
    expanded = js.calibrate(fit, X[rows], y[rows], new_rows=True).predict(X)
    np.testing.assert_allclose(table, expanded, rtol=1e-4)
    np.testing.assert_allclose(table, [0.01, 0.01, 0.2, 0.2], atol=0.002)


def test_units_change_nothing():
    X, y = make("wide", "gaussian")
    one, other = (js.fit_rvm(X, own, family="gaussian") for own in (y, 2.0**50 * y))
    for read in (lambda m: m.predict(NEW), lambda m: m.predict_std(NEW), lambda m: m.noise_std):
        np.testing.assert_allclose(read(other) / 2.0**50, read(one), atol=0.01)
    moved = js.fit_rvm(X, y + 1e4, family="gaussian")
    assert abs(np.mean(moved.predict(X)) - 1e4 - y.mean()) < y.std() / 2


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_predictions_have_their_derivative(family, float64):
    X, y = make("wide", family)
    X, direction = X[:, :12], NEW[:, :12]

    def total(step):
        rvm = js.fit_rvm(X + step * direction, y, family=family, tol=1e-12)
        return (rvm.predict(direction) + rvm.predict_std(direction)).sum(), rvm.slope

    evaluate = jax.jit(jax.value_and_grad(total, has_aux=True))
    (value, slope), gradient = evaluate(0.0)
    assert slope < 1 and float(value) == pytest.approx(float(total(0.0)[0]), rel=1e-5)
    difference = float(evaluate(1e-4)[0][0] - evaluate(-1e-4)[0][0]) / 2e-4
    assert float(gradient) == pytest.approx(difference, rel=5e-3)


def test_a_study_recalibrates_but_for_the_papers_protocol():
    methods = {"rvm": "rvm", "plain": ("rvm", {"recalibrate": False})}
    methods["own"] = lambda X, y, key: js.fit_rvm(X, y, key=key)
    study = js.mccv(X, y, methods=methods, n_splits=6)
    np.testing.assert_array_equal(study["rvm"].coef != 0, study["plain"].coef != 0)
    np.testing.assert_allclose(study["own"].coef, study["rvm"].coef, rtol=1e-3, atol=1e-5)
    assert study["rvm"].log_loss.mean() < 0.8 * study["plain"].log_loss.mean()
    paper = js.mccv(X, y, methods="rvm", n_splits=6, protocol="paper", balance=False)
    np.testing.assert_allclose(paper["rvm"].coef, study["plain"].coef, rtol=1e-3, atol=1e-5)
