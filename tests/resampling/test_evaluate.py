"""`evaluate`, against scikit-learn, scikit-survival, R's survival and brute force."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import jaxsparse as js

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
NOISY = X[:, 0] + rng.logistic(size=200)
TIME, EVENT = np.exp(-NOISY / 3), rng.random(200) < 0.7
OUTCOMES = {
    "binomial": np.where(NOISY > 1, "yes", "no"),
    "gaussian": NOISY,
    "poisson": rng.poisson(np.exp(X[:, 0] / 2)),
    "multinomial": np.array(["a", "b", "c"])[np.digitize(NOISY, [-1, 1])],
    "cox": js.Survival(TIME, EVENT),
}
SPELLS = js.Survival(TIME, EVENT, TIME * np.tile([0, 0.5, 0.8, 0.3], 50), np.tile(["p", "q"], 100))
NEW, WEIGHT = X[100:], rng.uniform(0.2, 2, 100)
WEIGHTS = pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])


@functools.cache
def model(family):
    return js.fit_glm(X[:100], OUTCOMES[family][:100], 0.02, family=family)


def evaluated(family, **options):
    return js.evaluate(model(family), NEW, OUTCOMES[family][100:], **options)


def predicted(family, what="predict"):
    return np.asarray(getattr(model(family), what)(NEW), float)


def assert_estimates(scores, expected, rtol=1e-5):
    frame = scores.to_frame()
    assert_allclose(frame.estimate[list(expected)], list(expected.values()), rtol=rtol)
    assert (frame.low <= frame.estimate).all()
    assert (frame.estimate <= frame.high).all()


@WEIGHTS
def test_two_classes_agree_with_scikit_learn(weight):
    y, chance, by = NOISY[100:] > 1, predicted("binomial"), {"sample_weight": weight}
    scores = evaluated("binomial", thresholds=[0.2, 0.4], **by)
    eta = predicted("binomial", "linear_predictor")[:, None]
    expected = {
        "auc": metrics.roc_auc_score(y, chance, **by),
        "average_precision": metrics.average_precision_score(y, chance, **by),
        "brier": metrics.brier_score_loss(y, chance, **by),
        "log_loss": metrics.log_loss(y, chance, **by),
        "mce": metrics.zero_one_loss(y, chance > 0.5, **by),
        "sensitivity": metrics.recall_score(y, chance > 0.5, **by),
        "specificity": metrics.recall_score(~y, chance <= 0.5, **by),
        "calibration_slope": LogisticRegression(C=1e12, tol=1e-10).fit(eta, y, **by).coef_[0, 0],
    }
    assert_estimates(scores, expected)
    shifted = special.expit(eta[:, 0] + scores.to_frame().estimate["calibration_in_the_large"])
    assert np.average(shifted - y, weights=weight) == pytest.approx(0, abs=1e-7)
    for cut, row in scores.by_threshold().iterrows():
        assert row.flagged == (flag := chance > cut).sum()
        assert row.sensitivity == pytest.approx(metrics.recall_score(y, flag, **by))
        assert row.specificity == pytest.approx(metrics.recall_score(~y, ~flag, **by))
        assert row.precision == pytest.approx(metrics.precision_score(y, flag, **by))


@WEIGHTS
@pytest.mark.parametrize("family", ["gaussian", "poisson", "multinomial"])
def test_the_other_families_agree_with_scikit_learn(family, weight):
    y, mean, by = OUTCOMES[family][100:], predicted(family), {"sample_weight": weight}
    if family == "multinomial":
        called = np.array(["a", "b", "c"])[mean.argmax(axis=1)]
        expected = {"mce": metrics.zero_one_loss(y, called, **by)}
        expected["log_loss"] = metrics.log_loss(y, mean / mean.sum(axis=1)[:, None], **by)
    else:
        expected = {"mse": metrics.mean_squared_error(y, mean, **by)}
        expected["r2"] = metrics.r2_score(y, mean, **by)
    if family == "poisson":
        expected["deviance"] = metrics.mean_poisson_deviance(y, mean, **by)
    if family == "gaussian":
        root = None if weight is None else np.sqrt(weight)
        expected["calibration_slope"] = np.polyfit(mean, y, 1, w=root)[0]
        expected["calibration_in_the_large"] = np.average(y - mean, weights=weight)
    assert_estimates(evaluated(family, **by), expected)


def test_survival_agrees_with_scikit_survival_and_r():
    scores = evaluated("cox", times=[0.5, 1, 1.5])
    table, curves = scores.by_time(), scores.kaplan_meier()
    # cumulative_dynamic_auc and brier_score, with the censoring of the same rows
    assert_allclose(table.auc, [0.69838241, 0.71571268, 0.77620737], rtol=1e-7)
    assert_allclose(table.brier, [0.14167541, 0.23038673, 0.19487712], rtol=1e-4)
    # concordance, coxph, survdiff and survfit
    assert_estimates(scores, {"concordance": 0.6739684157, "calibration_slope": 1.617086}, 1e-4)
    assert_allclose(scores.log_rank_p_value, 2.835209947e-05, rtol=1e-8)
    assert_allclose(table.observed, [0.1717898398, 0.4087601925, 0.6497922407], rtol=1e-8)
    at_1 = [curves.survival[group].asof(1.0) for group in ("low", "middle", "high")]
    assert_allclose(at_1, [0.8052616329, 0.5719251337, 0.3987470862], rtol=1e-8)
    assert_allclose(1 - scores.reliability().observed.xs(1.0, level="time"), at_1)


def test_tied_times_agree_with_r():
    y = js.Survival(np.ceil(TIME * 8) / 8, EVENT)
    fit = js.fit_glm(X[:100], y[:100], 0.02, family="cox")
    scores = js.evaluate(fit, NEW, y[100:], times=[0.5, 1, 1.5])
    assert_estimates(scores, {"concordance": 0.6781488299, "calibration_slope": 1.590829}, 1e-4)
    assert_allclose(scores.log_rank_p_value, 4.622873001e-05, rtol=1e-8)
    # With the weights of rttright, just after each time
    assert_allclose(scores.by_time().brier, [0.14208809, 0.23224630, 0.19786233], rtol=1e-4)


@given(st.integers(0, 10_000))
def test_counts_ties_and_censoring_agree_with_every_pair_of_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    rows, count = NEW[rng.integers(12, size=30)], rng.integers(1, 4, 30)
    time, event = np.append([1.0, 7], rng.integers(1, 7, 28)) / 4, rng.random(30) < 0.6
    event[0], cut = True, rng.integers(1, 6) / 4
    fit = model("cox")
    scores = js.evaluate(fit, rows, js.Survival(time, event), sample_weight=count, times=cut)

    eta, risk = np.asarray(fit.linear_predictor(rows)), 1 - np.asarray(fit.survival(rows, [cut]))
    eta, risk, time, event = (np.repeat(own, count) for own in (eta, risk[:, 0], time, event))
    wins = (1 + np.sign(eta[:, None] - eta[None])) / 2
    outlives = (time[None] > time[:, None]) | (time[None] == time[:, None]) & ~event[None]
    concordance = np.average(wins, weights=event[:, None] & outlives)
    # Efron's rule: a censored row hands its weight to those that outlive it.
    weight = np.ones(len(time))
    for t in np.unique(time[~event & (time <= cut)]):
        weight[time > t] *= (
            1 + weight[(lost := ~event & (time == t))].sum() / weight[time > t].sum()
        )
        weight[lost] = 0
    is_case, row = time <= cut, scores.by_time().iloc[0]
    auc = np.average(wins, weights=np.outer(weight * is_case, weight * ~is_case))
    assert_allclose([scores.to_frame().estimate["concordance"], row.auc], [concordance, auc])
    assert_allclose(row.brier, np.average((is_case - risk) ** 2, weights=weight), rtol=1e-5)
    assert_allclose(row.observed, np.average(is_case, weights=weight))
    assert (scores.n_rows, scores.n_events) == (len(time), event.sum())


def test_pairs_share_a_stratum_and_a_time_at_risk():
    y = SPELLS
    fit = js.fit_glm(X[:100], y[:100], 0.02, family="cox")
    scores, y, eta = js.evaluate(fit, NEW, y[100:]), y[100:], np.asarray(fit.linear_predictor(NEW))
    at_risk = (y.start[None] < y.time[:, None]) & (y.time[:, None] < y.time[None])
    pairs = y.event[:, None] & at_risk & (y.strata[:, None] == y.strata[None])
    assert_estimates(scores, {"concordance": np.average(eta[:, None] > eta[None], weights=pairs)})
    with pytest.raises(ValueError, match="Rows enter late"):
        scores.by_time()


def test_intervals_cover_with_rare_events():
    fit, rng = model("binomial"), np.random.default_rng(1)
    coef, intercept = np.asarray(fit.coef, float), float(fit.intercept)

    def draw(n):
        rows = rng.normal(size=(n, 3)) - np.array([2.5, 0, 0])  # 6 events in 100 rows
        chance = special.expit(rows @ coef + intercept)
        return rows, chance, rng.random(n) < chance

    _, chance, y = draw(400_000)
    truth = {"auc": metrics.roc_auc_score(y, chance), "log_loss": metrics.log_loss(y, chance)}
    truth |= {"brier": np.mean((y - chance) ** 2), "calibration_in_the_large": 0}
    truth = pd.Series(truth | {"average_precision": metrics.average_precision_score(y, chance)})
    assert y.mean() < 0.08
    frames = [
        js.evaluate(fit, rows, np.where(y, "yes", "no"), thresholds=0.5).to_frame().loc[truth.index]
        for rows, _, y in (draw(100) for _ in range(100))
    ]
    missed = sum((own.low > truth) | (own.high < truth) for own in frames)
    assert missed.max() <= stats.binom.ppf(0.99, 100, 0.05)
    # It is not by being wide.
    auc = pd.DataFrame([own.loc["auc"] for own in frames])
    assert (auc.high - auc.low).mean() < 1.5 * 2 * 1.96 * auc.estimate.std()


@pytest.mark.parametrize("name", ["row_groups", "order"])
def test_copies_of_a_row_are_no_more_evidence(name):
    def width(rows, **options):
        frame = js.evaluate(model("gaussian"), NEW[rows], NOISY[100:][rows], **options).to_frame()
        return (frame.high - frame.low)["calibration_slope"]

    copies = np.repeat(np.arange(100), 4)
    assert width(copies) < 0.6 * width(np.arange(100))
    assert 0.75 < width(copies, **{name: copies}) / width(np.arange(100)) < 1.4


def test_with_groups_the_log_rank_test_is_the_robust_score_test_of_r():
    groups = np.arange(100) // 8
    n_groups = 100**2 / np.sum(np.bincount(groups) ** 2)
    # The p-values of coxph's robscore, with cluster=groups
    for y, of_r in (OUTCOMES["cox"], 0.008098903603), (SPELLS, 0.09444326621):
        scores = js.evaluate(model("cox"), NEW, y[100:], row_groups=groups)
        expected = stats.f.sf(stats.chi2.isf(of_r, 2) / 2, 2, n_groups - 2)
        assert_allclose(scores.log_rank_p_value, expected, rtol=1e-8)


def test_the_log_rank_test_holds_its_level_on_a_few_groups():
    rng, groups = np.random.default_rng(1), np.arange(42) // 3

    def p_value():
        y = js.Survival(rng.exponential(size=14), np.arange(14) > 3)[groups]
        rows = rng.normal(size=(14, 3))[groups]
        return js.evaluate(model("cox"), rows, y, row_groups=groups).log_rank_p_value

    assert np.mean([p_value() <= 0.05 for _ in range(300)]) <= 0.05


@pytest.mark.parametrize("balanced", [False, True])
def test_the_suggested_threshold_divides_the_rows_where_a_half_may_not(balanced):
    y = NOISY + 0.5 * X[:, 1] > 2.5
    weight = np.where(y, 1 / y.mean(), 1)[:100] if balanced else None
    scores = js.evaluate(js.fit_glm(X[:100], y[:100], 0.05, sample_weight=weight), NEW, y[100:])
    table, cut = scores.by_threshold(), float(scores.suggested_threshold)
    assert balanced or table.flagged[0.5] == 0
    assert 25 < table.flagged[cut] < 75
    assert f"Try a threshold of {cut:g}" in scores.summary()


def test_a_score_that_the_rows_cannot_give_is_explained():
    scores = js.evaluate(model("binomial"), NEW, ["no"] * 100)
    assert scores.to_frame().loc["auc"].isna().all()
    assert scores.to_frame().loc["brier"].notna().all()
    assert "No row has the class 'yes', so these are undefined: AUC" in scores.summary()
    scores = js.evaluate(model("cox"), NEW, js.Survival(TIME[100:], np.zeros(100)))
    assert "undefined: Harrell's C" in scores.summary()
    scores = js.evaluate(
        model("cox"), NEW, js.Survival(TIME.clip(max=1), EVENT & (TIME < 1))[100:], times=2
    )
    assert scores.by_time().brier.isna().all()
    assert "Follow-up ends at 1," in scores.summary()


def test_rows_with_gaps_are_left_out_as_in_the_fit():
    fit = js.fit_glm(X[:100], NOISY[:100], 0.02, family="gaussian", missing="drop")
    rows, y = NEW.copy(), NOISY[100:].copy()
    rows[0, 0] = y[1] = np.nan
    scores = js.evaluate(fit, rows, y)
    assert "leave out 2 of the 100 rows" in scores.summary()
    assert_estimates(scores, dict(js.evaluate(fit, rows[2:], y[2:]).to_frame().estimate))


def test_an_offset_counts_and_labels_match_rows():
    y, offset = pd.Series(OUTCOMES["poisson"]), X[:, 1] / 3
    fit = js.fit_glm(X[:100], y[:100], 0.02, family="poisson", offset=offset[:100])
    scores = js.evaluate(fit, pd.DataFrame(X)[100:], y[:99:-1], offset=offset[100:])
    mean = fit.predict(NEW, offset=offset[100:])
    assert_estimates(scores, {"deviance": metrics.mean_poisson_deviance(y[100:], mean)})


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("binomial", {"y": ["no", "maybe"] * 50}, "never saw: 'maybe'"),
        ("binomial", {"y": ["no", "yes"]}, "y must"),
        ("binomial", {"y": ["no", None] * 50}, "y is missing in 50 of 100 rows"),
        ("binomial", {"X": NEW[:, :2]}, "X"),
        ("binomial", {"times": 1}, "times is for Cox's model"),
        ("binomial", {"thresholds": [0.2, 1.2]}, "thresholds must be from 0 to 1"),
        ("binomial", {"thresholds": []}, "thresholds must list some numbers"),
        ("binomial", {"level": 95}, "level must"),
        ("binomial", {"sample_weight": -WEIGHT}, "sample_weight must be non-negative"),
        ("binomial", {"row_groups": [1, 2]}, "row_groups must"),
        ("binomial", {"order": ["May"] * 100}, "order must hold numbers or dates"),
        ("binomial", {"model": "model.npz"}, "model must be one fitted model"),
        ("gaussian", {"thresholds": 0.5}, "thresholds is for a model of two classes"),
        ("gaussian", {"y": np.full(100, np.inf)}, "finite"),
        ("gaussian", {"y": OUTCOMES["cox"][100:]}, "y is a Survival"),
        ("poisson", {"y": -np.ones(100)}, "non-negative"),
        ("cox", {"y": TIME[100:]}, "Survival"),
        ("cox", {"times": [1, np.nan]}, "times must be finite"),
        ("cox", {"times": -1}, "times must be non-negative"),
    ],
)
def test_bad_input_is_named(family, change, message):
    with pytest.raises(ValueError, match=message):
        js.evaluate(**{"model": model(family), "X": NEW, "y": OUTCOMES[family][100:]} | change)


def test_it_is_refused_under_jit():
    with pytest.raises(ValueError, match="evaluate"):
        jax.jit(lambda rows: js.evaluate(model("gaussian"), rows, NOISY[100:]))(NEW)


@pytest.mark.parametrize("family", OUTCOMES)
def test_a_saved_model_and_a_saved_evaluation_give_the_same(family, tmp_path):
    js.save(scores := evaluated(family), tmp_path / "scores.npz")
    js.save(model(family), tmp_path / "model.npz")
    again = js.evaluate(js.load(tmp_path / "model.npz"), NEW, OUTCOMES[family][100:])
    for other in (js.load(tmp_path / "scores.npz"), again):
        assert other.summary() == scores.summary()
        pd.testing.assert_frame_equal(other.to_frame(), scores.to_frame())
        pd.testing.assert_frame_equal(other.reliability(), scores.reliability())
