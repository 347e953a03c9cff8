"""Each stated rate, on the kinds of data that break the usual approximations.

The bounds leave room for the few draws. `make bench ARGS=inference` measures the rates closely.
"""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import jaxsparse as js
from benchmarks import problems
from benchmarks.group_discoveries import DRIFTING, GROUPED, group_rates, selected_in_time
from benchmarks.promises import (
    cases_and_controls,
    least_squares_selects,
    population_auc,
    twin_study,
)
from jaxsparse.estimators import RVMClassifier, RVMRegressor

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")


def generators(count):
    return map(np.random.default_rng, range(1000, 1000 + count))


def rows_that_vary_together(rng):
    scale = np.exp(rng.normal(size=(200, 1)) / 2)
    X = scale * rng.normal(size=(200, 200))
    return X, X[:, :3].sum(axis=1) + scale[:, 0] * rng.normal(size=200), np.arange(200) < 3


@pytest.mark.parametrize(
    ("draw", "least_power"),
    [
        (lambda rng: problems.rare_class(rng, -4.5), 0.5),
        (lambda rng: problems.rare_class(rng, -4.2, copies=2, true_are_normal=False), 0.4),
        (lambda rng: problems.total(rng, 200, 200), 0),
        (problems.OTHER_DESIGNS["200 x 200, false squares of true features"], 0.9),
        (rows_that_vary_together, 0.9),
    ],
    ids=["rare class", "genotypes", "total", "squares", "unequal variances"],
)
def test_false_discoveries_stay_within_the_rate(draw, least_power):
    found = []
    for X, y, true in map(draw, generators(12)):
        family = "binomial" if y.dtype == bool else "gaussian"
        selected = js.select_features(X, y, family=family, n_repeats=1, n_folds=5).selected
        found.append(problems.rates(selected, true))
    fdr, power = np.mean(found, axis=0)
    assert fdr <= 0.2 and power >= least_power


def test_with_many_rows_a_total_hides_no_more_than_from_least_squares():
    ours, theirs = [], []
    for rng in generators(10):
        X, y, true = problems.total(rng, 500, 120, noise=0.1)
        found = js.select_features(X, y, family="gaussian", n_repeats=1, n_folds=5)
        ours.append(problems.rates(found.selected, true))
        theirs.append(problems.rates(least_squares_selects(X, y), true))
    fdr, power = np.mean(ours, axis=0)
    assert fdr <= 0.15 and power >= 0.75 * np.mean(theirs, axis=0)[1] > 0.5


def test_intervals_and_comparisons_allow_for_the_luck_of_the_training_rows():
    fresh, found = np.random.default_rng(0).normal(size=(2000, 200)), []
    for seed in range(1000, 1025):
        study, coef = twin_study(seed, 60, 200, 1.5)
        truth = population_auc(expit(fresh @ coef), study["one"].coef @ fresh.T).mean()
        found.append([*study["one"].interval(), truth, study.compare("one", "other").p_value])
    low, high, truth, p_value = np.transpose(found)
    assert np.sum(p_value <= 0.05) <= 2
    assert np.sum((truth.mean() < low) | (high < truth.mean())) <= 2 and np.mean(high - low) < 0.6


def test_held_out_scores_do_not_flatter():
    coef, gaps = 1.0 * (np.arange(200) < 3), []
    for rng in generators(60):
        (X, y), (new_X, new_y) = (cases_and_controls(rng, n, coef) for n in (60, 900))
        cv = js.fit_cv(X, y)
        chance, printed = np.asarray(cv.predict(new_X)), repr(cv).splitlines()[2].split()[2]
        brier, deviance = np.mean((chance - new_y) ** 2), 2 * log_loss(new_y, chance)
        gaps.append([brier - cv.brier, (deviance - float(printed)) / 4])
    assert np.all(np.abs(np.mean(gaps, axis=0)) < 0.009)


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.9, 0.1), (0.4, 0.3, 0.3)])
def test_an_rvm_of_noise_predicts_the_base_rate(shares):
    excess, family = [], "binomial" if len(shares) == 2 else "multinomial"
    y = np.repeat(np.arange(len(shares)), np.round(np.multiply(shares, 60)).astype(int))
    for rng in generators(6):
        X, new_X = rng.normal(size=(2, 60, 200)).astype(np.float32)
        chance = RVMClassifier().fit(X, y).predict_proba(new_X)
        own = js.fit_rvm(X, y, family=family).predict(new_X)
        np.testing.assert_allclose(own, chance[:, 1] if len(shares) == 2 else chance, atol=1e-4)
        excess.append(log_loss(y, chance) - log_loss(y, np.tile(shares, (60, 1))))
    assert np.mean(excess) < 0.05


@pytest.mark.parametrize("n_true", [0, 3])
def test_an_rvm_of_a_quantity_knows_its_noise(n_true):
    noise, covered = [], []
    for rng in generators(8):
        X, y, _ = problems.with_outcome(rng, rng.normal(size=(260, 200)), n_true, 1)
        rvm = js.fit_rvm(X[:60], y[:60], family="gaussian")
        for model in (rvm, js.calibrate(rvm, X[:60], y[:60], n_repeats=1)):
            reach = 1.96 * np.hypot(model.predict_std(X[60:]), model.noise_std)
            covered.append(np.mean(np.abs(y[60:] - model.predict(X[60:])) <= reach))
            noise.append(model.noise_std)
    assert np.all(np.abs(np.log(noise)) < np.log(1.5)) and 0.9 < np.mean(covered) < 0.99
    estimator = RVMRegressor().fit(np.float32(X[:60]), y[:60])
    assert abs(np.log(estimator.noise_std_)) < np.log(1.5)


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_forward_selection_seldom_takes_noise(family):
    noise, power = [], []
    for rng in generators(40):
        X, y, true = problems.with_outcome(rng, rng.normal(size=(60, 200)), 1, 3, family)
        power.append(js.fit_forward(X, y, family=family).coef[true] != 0)
        noise.append(js.fit_forward(X, rng.permutation(y), family=family).n_nonzero > 0)
    assert np.sum(noise) <= 4 and np.mean(power) > 0.9


def balanced_by_fractional_weights(rng, n):
    y = rng.permutation(n) < n / 7
    return {"y": y, "sample_weight": np.where(y, 7 / 2, 7 / 12)}


NOISES = problems.MISSPECIFIED | {"Fractional class weights": balanced_by_fractional_weights}


@pytest.mark.parametrize("noise", NOISES)
def test_forward_selection_seldom_takes_noise_that_the_likelihood_does_not_describe(noise):
    taken = 0
    for rng in generators(40):
        X = rng.lognormal(size=(60, 200)) * (rng.random((60, 200)) < 0.3)
        taken += int(js.fit_forward(X, **NOISES[noise](rng, 60)).n_nonzero > 0)
    assert taken <= 4


def test_forward_selection_does_not_mistake_a_strong_effect_for_heavy_tails():
    for rng in generators(20):
        X = rng.lognormal(0, 2, size=(60, 200))
        assert js.fit_forward(X, 2 * X[:, 0], family="gaussian").order[0] == 0
        X[:, 0] = rng.normal(size=60)
        y = rng.poisson(np.exp(1 + 3 * X[:, 0]))
        assert js.fit_forward(X, y, family="poisson").order[0] == 0


def test_forward_selection_does_not_mistake_other_effects_for_overdispersion():
    found = []
    for rng in generators(20):
        X = rng.normal(size=(100, 200))
        y = rng.poisson(np.exp(1 + 0.7 * X[:, :5].sum(axis=1)))
        found.append(np.count_nonzero(js.fit_forward(X, y, family="poisson").coef[:5]))
    assert np.mean(found) > 4.5


@pytest.mark.parametrize(
    ("x", "y", "weight"),
    [
        ([0, 0, 1, 1], [0, 1, 0, 1], [990, 10, 800, 200]),
        ([0, 1, 2, 3, 4], [0.04, 0.2, 0.52, 0.78, 0.96], [50] * 5),
    ],
)
def test_forward_selection_finds_an_effect_in_a_table(x, y, weight):
    assert js.fit_forward(np.c_[x], y, sample_weight=weight).coef[0] > 1


def test_stability_selection_asks_no_more_of_a_half_than_its_rows_can_give():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5000))
    result = js.stability_selection(X, 4 * X[:, 3] + rng.logistic(size=60) > 0, n_pairs=20)
    assert result.max_features == 10 and result.false_bound == pytest.approx(1)
    assert result.false_bound == pytest.approx(100 / (2 * result.threshold - 1) / 5000)
    np.testing.assert_array_equal(np.flatnonzero(result.selected), [3])


def test_false_groups_stay_within_the_rate():
    draw = GROUPED["120 x 200 in 40 clusters, 4 true"]
    fdr, power = np.mean([group_rates(draw, seed) for seed in range(1000, 1012)], axis=0)
    assert fdr <= 0.2 and power > 0.7


def test_one_drift_is_not_taken_for_the_cause_of_another():
    design, seeds = DRIFTING["200 x 20 random walks"], range(1000, 1012)
    ordered, unordered = (
        sum(selected_in_time(design, seed, ordered=own).any() for seed in seeds)
        for own in (True, False)
    )
    assert ordered <= 3 and unordered >= 7


def test_groups_that_are_followed_together_share_a_drift():
    """Forty subjects are each seen at the same five times."""
    subject, time, n_false = np.arange(200) % 40, np.arange(200) // 40, 0
    for rng in generators(12):
        own, drift = rng.normal(size=(40, 21)), rng.normal(size=(5, 21)).cumsum(axis=0)
        series = own[subject] + 2 * drift[time] + rng.normal(size=(200, 21))
        X, y = series[:, 1:], series[:, 0] + series[:, 1]
        found = js.select_features(X, y, family="gaussian", order=time, row_groups=subject)
        assert found.selected[0]
        n_false += found.selected[1:].sum()
    assert n_false <= 4
