"""The tests and effects of `analyze`, against brute force and their stated rates."""

import itertools

import numpy as np
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_expit, log_softmax

import jaxsparse as js
from benchmarks.analysis import HARD_NULLS, coverage, false_claims, features_of
from tests.problems import make, make_classes, make_survival, standardise

X, Y = make("tall")
Z, WIDE = standardise(X), make("wide")[0]
COUNTS, KINDS = make("tall", "poisson")[1], make_classes("tall")[1]
SURVIVAL = js.Survival(*make_survival("tall")[1])


def breslow(eta):
    at_risk = SURVIVAL.time[None] >= SURVIVAL.time[:, None]
    return -np.sum((eta - np.log(at_risk @ np.exp(eta)))[SURVIVAL.event])


LOSSES = {
    "binomial": (Y, lambda eta: -log_expit((2 * Y - 1) * eta).sum()),
    "poisson": (COUNTS, lambda eta: np.sum(np.exp(eta) - COUNTS * eta)),
    "cox": (SURVIVAL, breslow),
}


def least(loss, size):
    return scipy.optimize.minimize(loss, np.zeros(size), options={"gtol": 1e-7})


@pytest.mark.parametrize("family", LOSSES)
def test_an_interval_ends_where_the_scaled_likelihood_has_fallen_enough(family):
    y, loss = LOSSES[family]
    ties = {"ties": "breslow"} if family == "cox" else {}
    _, found = features_of(X, 0, y, keep=[7], family=family, **ties)
    count = np.sum(found["q_value"] <= 0.1)
    best = least(lambda b: loss(b[0] * Z[:, 0] + b[1] * Z[:, 7] + b[2]), 3)
    assert found["effect"][0] == pytest.approx(best.x[0], rel=1e-4)
    assert found["per"][0] == pytest.approx(X[:, 0].std())
    falls = [
        least(lambda b, end=end: loss(end * Z[:, 0] + b[0] * Z[:, 7] + b[1]), 2).fun - best.fun
        for end in (found["low"][0], found["high"][0])
    ]
    assert falls[0] == pytest.approx(falls[1], rel=1e-3)
    widening = 2 * falls[0] / scipy.stats.t.isf(0.025 * count / 7, 117) ** 2
    saturated = np.sum(COUNTS - scipy.special.xlogy(COUNTS, COUNTS))
    overdispersion = 2 * (best.fun - saturated) / 117 if family == "poisson" else 1
    assert 0.999 < widening / overdispersion < 1.5  # the sandwich may be a little wider


def test_a_slope_has_the_wider_of_the_usual_and_a_robust_interval():
    x, noise = (
        (X[:, 0] > np.quantile(X[:, 0], 0.8)) * 5.0,
        np.random.default_rng(0).normal(size=120),
    )
    for spread in (1 + x, 6 - x):
        y = 100 * (x + noise * spread)
        _, found = features_of(np.c_[x, X[:, 1:]], 0, y, keep=[0], family="gaussian")
        high, low = y[x > 0], y[x == 0]
        assert found["per"][0] == pytest.approx(5)
        assert found["effect"][0] == pytest.approx(high.mean() - low.mean(), rel=1e-5)
        usual, welch = (
            np.ptp(scipy.stats.ttest_ind(high, low, equal_var=own).confidence_interval())
            for own in (True, False)
        )
        width = found["high"][0] - found["low"][0]
        assert width == pytest.approx(max(usual, welch), rel=0.04 if welch > usual else 1e-4)


def test_among_classes_an_effect_is_that_of_the_pair_that_it_names():
    _, found = features_of(X, 0, KINDS, family="multinomial")
    j = np.nanargmax(found["statistic"])
    coef = least(
        lambda b: -log_softmax(np.outer(Z[:, j], b[:3]) + b[3:], 1)[range(120), KINDS].sum(), 6
    ).x[:3]
    assert (found["class"][j], found["against"][j]) == (coef.argmax(), coef.argmin())
    assert found["effect"][j] == pytest.approx(np.ptp(coef), rel=1e-4)


def test_a_feature_that_separates_has_an_infinite_effect_and_one_finite_end():
    y = X[:, 2] < np.median(X[:, 2])
    Z = standardise(X - 0.2 * np.outer(y, np.arange(8) == 2))
    _, found = features_of(Z, 0, y)
    assert found["effect"][2] == found["low"][2] == -np.inf
    assert np.flatnonzero(found["step"] >= 0).tolist() == [2]
    end = found["high"][2]
    fall = least(lambda b: -log_expit((2 * y - 1) * (end * Z[:, 2] + b)).sum(), 1).fun
    misses = 0.025 * np.sum(found["q_value"] <= 0.1) / 8
    assert 2 * fall == pytest.approx(scipy.stats.t.isf(misses, 118) ** 2, rel=1e-3)


def test_the_p_value_of_one_feature_is_that_of_all_relabellings():
    x, y = np.array([[1, 3, 4, 7, 9, 2, 0, -1, -2, 5.0]]).T, np.arange(10) < 5
    gaps = [abs(x[list(own)].mean() - x.mean()) for own in itertools.combinations(range(10), 5)]
    exact = np.mean(np.array(gaps) >= gaps[0] - 1e-9)
    assert features_of(x, 0, y)[0] == pytest.approx(exact, abs=0.025)


def test_a_signature_takes_one_of_each_set_of_copies_and_finds_a_suppressor():
    rng = np.random.default_rng(0)
    own = rng.normal(size=(120, 8))
    own[:, 1], own[:, 2] = own[:, 0] + own[:, 1] / 100, own[:, 0]
    own[:, 4] = own[:, 3] + own[:, 4]
    y = 2 * own[:, 0] + 2 * (own[:, 4] - own[:, 3]) + rng.normal(size=120)
    _, found = features_of(own, 0, y, family="gaussian")
    copy, *others = np.flatnonzero(np.isin(found["step"], range(3)))
    assert others == [3, 4] and found["q_value"][3] > 0.1
    assert found["stands_in_for"][:5].tolist() == [copy if copy != j < 3 else -1 for j in range(5)]


@settings(max_examples=5)
@given(st.integers(0, 100), st.floats(-6, 6))
def test_units_and_the_order_of_columns_change_nothing(seed, power):
    rng = np.random.default_rng(seed)
    order, scale = rng.permutation(8), 10**power * rng.choice([-1, 1], 8)
    (p_value, found), (again, other) = (features_of(own, 0, Y) for own in (X, X[:, order] * scale))
    assert again == pytest.approx(p_value, abs=1e-3)
    np.testing.assert_allclose(other["statistic"], found["statistic"][order], atol=1e-3)
    np.testing.assert_allclose(other["effect"] * np.sign(scale), found["effect"][order], rtol=1e-3)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: (WIDE, {"y": rng.permutation(40) < 4}),
        lambda rng: (
            np.exp(WIDE / 2),
            {"y": rng.poisson(np.exp(WIDE[:, 0] / 2)), "family": "poisson", "keep": [0]},
        ),
        HARD_NULLS["Random walks, with `order`"][1],
        HARD_NULLS["The same in 10 groups, side by side"][1],
        lambda rng: (
            np.repeat(WIDE[:20], 2, axis=0),
            {"y": np.repeat(rng.random(20) < 0.5, 2), "row_groups": np.arange(40) // 2},
        ),
    ],
)
def test_noise_is_seldom_a_finding(draw):
    counts = np.sum([false_claims(draw, seed) for seed in range(40)], axis=0)
    assert np.all(counts <= scipy.stats.binom.isf(0.01, 40, [0.05, 0.1, 0.05]))


def test_intervals_cover_planted_effects_on_real_columns(data_file):
    data_file("colon.npz")
    count, covered, *_ = np.sum([coverage("colon", "two classes", i) for i in range(10)], axis=0)
    assert count > 100 and covered / count > 0.9


@pytest.mark.parametrize("name", ["colon", "golub", "arcene"])
def test_real_tables_have_associated_features_and_a_signature(name, dataset):
    own, y = dataset(name)
    p_value, found = features_of(own, 0, y)
    assert p_value < 0.01 and np.sum(found["q_value"] <= 0.1) > 100
    assert 0 < np.sum(found["step"] >= 0) < 10


@pytest.mark.parametrize("heavy", [0, 1])
def test_class_weights_cost_no_evidence(heavy):
    (_, plain), (p_value, weighted) = (
        features_of(X, 0, Y, sample_weight=np.where(heavy == Y, own, 1)) for own in (1, 50)
    )
    assert p_value < 0.01 and weighted["q_value"][0] < 0.01
    widths = [own["high"][0] - own["low"][0] for own in (plain, weighted)]
    assert widths[0] / 2 < widths[1] < 2 * widths[0]


def test_in_time_order_an_odds_ratio_is_that_within_periods():
    period = np.arange(120) // 10
    y = Z[:, 0] + 2 * np.sin(period) + np.random.default_rng(0).logistic(size=120) > 0
    _, found = features_of(X, 0, y, keep=[0], order=np.arange(120))
    best = least(lambda b: -log_expit((2 * y - 1) * (b[12] * Z[:, 0] + b[period])).sum(), 13)
    assert found["effect"][0] == pytest.approx(best.x[12], rel=1e-3)
