"""`select_features`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxsparse as js
from benchmarks.group_discoveries import drifting
from benchmarks.problems import autoregressive, rates, with_outcome
from jaxsparse._numerics.saddlepoint import normal_score
from jaxsparse._resampling.discoveries import evidence
from jaxsparse._resampling.discoveries.column_models import least_share
from jaxsparse._resampling.discoveries.groups import first_beyond, parents
from jaxsparse._resampling.discoveries.neighbours import unexplained_parts
from tests.accelerator import accelerator_widths
from tests.problems import make

GAUSSIAN = {"family": "gaussian", "n_repeats": 1}


def test_false_discoveries_stay_within_the_rate():
    found = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X, y, true = with_outcome(rng, autoregressive(rng, 120, 90, 0.5), 8, 0.5)
        found.append(rates(js.select_features(X, y, key=seed, fdr=0.2, **GAUSSIAN).selected, true))
    fdr, power = np.mean(found, axis=0)
    assert 0.05 < fdr <= 0.2 and power > 0.75


def test_with_many_rows_the_test_is_that_of_least_squares():
    X, y = make("tall", "gaussian")
    result = js.select_features(X, y, **GAUSSIAN)
    design = np.column_stack([X, np.ones(len(y))])
    for j in range(8):
        others = np.delete(design, j, axis=1)
        x, r = (v - others @ np.linalg.lstsq(others, v)[0] for v in (X[:, j], y))
        x, r = x / np.linalg.norm(x), r / np.linalg.norm(r)
        sandwich = np.linalg.norm(r * (x - (x @ r) * r)) * np.sqrt(120 / 112)
        z = abs(x @ r) / max(sandwich, 1 / np.sqrt(112))
        assert result.statistic[j] == pytest.approx(z, rel=0.1)
    np.testing.assert_array_equal(np.flatnonzero(result.q_value < 0.01), [0, 1, 2, 3])
    np.testing.assert_array_equal(result.sign[:4], [1, -1, 1, -1])


def test_the_answer_hangs_on_neither_seed_nor_units_nor_device():
    X, y = make("tall")
    result = js.select_features(X, y)
    assert 2 <= result.selected.sum() <= 4 and result.converged
    for key in (1, 2):
        np.testing.assert_array_equal(js.select_features(X, y, key=key).selected, result.selected)
    rescaled = js.select_features(X * np.logspace(-12, 12, 8) + [0, 0, 0, 0, 1e9, 0, 0, 0], y)
    np.testing.assert_allclose(rescaled.statistic, result.statistic, atol=0.02)
    with accelerator_widths():
        np.testing.assert_allclose(js.select_features(X, y).statistic, result.statistic, atol=0.02)


def test_it_says_when_nothing_can_be_selected():
    X, y = make("tall", "gaussian")
    noise = js.select_features(X, np.random.default_rng(0).normal(size=120), **GAUSSIAN)
    assert not noise.selected.any() and "No feature can be selected" in repr(noise)
    X[:, 6], X[:, 7] = 5.0, X[:, 0]  # a copy adds nothing to its twin
    result = js.select_features(X, y, **GAUSSIAN)
    assert not result.selected[[0, 6, 7]].any() and result.selected[1]
    assert np.isfinite(result.q_value).all()


def test_a_kept_covariate_is_adjusted_for_and_a_level_can_be_found():
    rng = np.random.default_rng(0)
    age, site = rng.normal(size=120), rng.choice(list("abc"), 120)
    frame = pd.DataFrame(rng.normal(size=(120, 4))).add_prefix("g").assign(age=age, site=site)
    frame["g0"] += 2 * age
    y = 2 * age + 2 * (site == "b") + rng.normal(size=120)
    found = js.select_features(frame, y, keep=["age"], fdr=0.01, **GAUSSIAN).to_frame()
    assert list(found.index[found.selected]) == ["site=b"] and found.p_value.isna().sum() == 1
    unadjusted = js.select_features(frame.drop(columns="age").assign(z=1), y, **GAUSSIAN)
    assert unadjusted.selected[0]


def test_repeated_samples_count_once_and_weightless_rows_not_at_all():
    patient, n_selected = np.arange(120) // 4, []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(30, 8))[patient], rng.normal(size=30)[patient]
        results = (js.select_features(X, y, row_groups=g, **GAUSSIAN) for g in (patient, None))
        n_selected.append([result.selected.any() for result in results])
    grouped, ungrouped = np.sum(n_selected, axis=0)
    assert grouped <= 2 and ungrouped >= 7

    X, y = make("tall", "gaussian")
    expected = js.select_features(X[:110], y[:110], **GAUSSIAN)
    X[110:], y[110:] = 1e6, -1e6
    found = js.select_features(X, y, sample_weight=3.0 * (np.arange(120) < 110), **GAUSSIAN)
    np.testing.assert_allclose(found.statistic, expected.statistic, atol=0.02)


def test_neighbours_are_those_of_forward_selection():
    X = autoregressive(np.random.default_rng(0), 120, 30, 0.8)
    Z = ((X - X.mean(axis=0)) / X.std(axis=0)).T.astype(np.float32)
    columns = np.arange(30, dtype=np.int32)
    found = unexplained_parts(Z, columns, Z, columns, least_share(2, 30, 120))

    def left(j, model):
        return Z[j] - np.linalg.lstsq(Z[model].T, Z[j])[0] @ Z[model]

    for j in range(30):
        model = []
        while True:
            squares = {k: np.sum(left(j, [*model, k]) ** 2) for k in set(range(30)) - {j, *model}}
            best = min(squares, key=squares.get)
            if 120 * np.log(np.sum(left(j, model) ** 2) / squares[best]) < 2 * np.log(30):
                break
            model.append(best)
        np.testing.assert_allclose(found[j], left(j, model), atol=1e-4)


def test_a_sample_of_the_other_features_stands_for_them_all(monkeypatch):
    rng = np.random.default_rng(0)
    X, y, _ = with_outcome(rng, autoregressive(rng, 120, 90, 0.5), 8, 0.5)
    expected = js.select_features(X, y, **GAUSSIAN)
    monkeypatch.setattr(evidence, "_MOST_BYSTANDERS", 30)
    found = js.select_features(X, y, **GAUSSIAN)
    assert not np.array_equal(found.q_value, expected.q_value)
    np.testing.assert_allclose(found.q_value, expected.q_value, rtol=0.2, atol=0.01)


@given(st.lists(st.integers(0, 50), min_size=1, max_size=20))
def test_with_one_null_law_the_rule_is_benjamini_and_hochbergs(tenths):
    statistic = np.array(tenths) / 10
    p_value = 2 * stats.norm.sf(statistic)
    ones = np.ones((1, len(statistic)))
    found = evidence._error_rates(statistic, 0 * ones, ones, ones)[1]
    np.testing.assert_allclose(found, stats.false_discovery_control(p_value))


@pytest.mark.parametrize("fdr", [0, 1, 10, np.nan, "a"])
def test_a_bad_rate_is_refused(fdr):
    with pytest.raises(ValueError, match="fdr must"):
        js.select_features(*make("tall"), fdr=fdr)


@pytest.mark.parametrize("n_carriers", [4, 12, 40])
def test_the_saddlepoint_tail_is_the_binomials(n_carriers):
    is_case, carries = np.arange(400) < 20, np.arange(400) < n_carriers
    a, b = is_case - is_case.mean(), carries - carries.mean()
    for count in range(3, 8):  # of cases that carry it
        # Both terms are binomial, so their law is a convolution.
        cases, others = np.ogrid[:21, :381]
        chance = stats.binom.pmf(cases, 20, carries.mean())
        chance = chance * stats.binom.pmf(others, 380, carries.mean())
        total = count - 0.05 * n_carriers
        exact = chance[0.95 * cases - 0.05 * others >= total - 1e-9].sum()
        z = normal_score(a, b, total, a @ a * b.var())
        assert z == pytest.approx(stats.norm.isf(exact), abs=0.35)


def test_a_contrast_that_the_lasso_misses_and_a_polynomials_term_are_found():
    for seed in range(3):
        X, noise = np.random.default_rng(seed).normal(size=(2, 120, 8))
        X[:, 1], X[:, 2] = X[:, 0] + X[:, 1] / 10, X[:, 3] ** 2
        contrast = js.select_features(X, 6 * (X[:, 1] - X[:, 0]) + noise[:, 0], **GAUSSIAN)
        assert contrast.selected[:2].all()
        assert js.select_features(X, X[:, 2] + noise[:, 0], **GAUSSIAN).selected[2]


@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_groups_of_one_are_the_features_themselves(shape):
    X, y = make(shape, "gaussian")
    expected = js.select_features(X, y, **GAUSSIAN)
    found = js.select_features(X, y, feature_groups=np.arange(X.shape[1]), **GAUSSIAN)
    for name in ("statistic", "p_value", "q_value"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6)


def test_near_copies_are_selected_together_and_a_kept_member_stays_a_covariate():
    X, noise = np.random.default_rng(0).normal(size=(2, 120, 8))
    X[:, 1], X[:, 2], X[:, 3] = X[:, 0] + X[:, 1] / 100, X[:, 0], 5.0
    y, labels = X[:, 0] + 3 * X[:, 4] + noise[:, 0], ["trio"] * 4 + ["pair"] * 2 + ["a", "b"]
    assert not js.select_features(X, y, keep=[4], **GAUSSIAN).selected[:4].any()
    found = js.select_features(X, y, keep=[4], feature_groups=labels, fdr=0.01, **GAUSSIAN)
    frame = found.to_frame()
    assert list(frame.group) == labels and list(frame.group[frame.selected]) == ["trio"] * 4
    assert frame.q_value[:4].nunique() == 1 and np.isnan(found.q_value[4])
    assert "1 of 4 groups are selected" in repr(found) and "trio" in repr(found)


def test_a_text_column_is_one_group():
    rng = np.random.default_rng(0)
    site = rng.choice(list("abc"), 120)
    frame = pd.DataFrame(rng.normal(size=(120, 5))).add_prefix("g").assign(site=site)
    y = 2 * (site == "b") + rng.normal(size=120)
    found = js.select_features(frame, y, feature_groups="columns", fdr=0.01, **GAUSSIAN).to_frame()
    assert set(found.group[found.selected]) == {"site"}
    with pytest.raises(ValueError, match="one label to all the features of a column"):
        js.select_features(frame, y, feature_groups=np.arange(len(found)), **GAUSSIAN)


@pytest.mark.parametrize("noise", [0.01, 0.2, 10])
def test_a_groups_tail_bounds_that_of_its_largest_score(noise):
    rng = np.random.default_rng(0)
    parts = rng.choice([-1, 1], (6, 1)) * (rng.normal(size=30) + noise * rng.normal(size=(6, 30)))
    parts /= np.linalg.norm(parts, axis=1, keepdims=True)
    centre, spread = rng.uniform(-0.3, 0.3, 6), rng.uniform(0.9, 1.1, 6)
    scores = centre + spread * (rng.normal(size=(200_000, 30)) @ parts.T)
    exact = np.mean(np.abs(scores).max(axis=1) > 2.5)
    bound = first_beyond(2.5, centre, spread, *parents(np.zeros(6, int), parts)).sum()
    assert 0.96 * exact < bound
    # With one law for all it beats Bonferroni's, and is close for copies and for unrelated scores.
    exact = np.mean(np.abs((scores - centre) / spread).max(axis=1) > 2.5)
    bound = first_beyond(2.5, np.zeros(6), np.ones(6), *parents(np.zeros(6, int), parts)).sum()
    assert 0.96 * exact < bound < 12 * stats.norm.sf(2.5)
    assert noise == 0.2 or bound < 1.25 * exact


def test_only_the_times_give_the_order():
    X, outcome = drifting(np.random.default_rng(0), 120, 8, 1, 1)
    expected = js.select_features(X, **outcome, order=np.arange(120))
    rows = np.random.default_rng(0).permutation(120)
    found = js.select_features(X[rows], outcome["y"][rows], order=rows, **GAUSSIAN)
    np.testing.assert_allclose(found.statistic, expected.statistic, atol=0.02)
    assert found.selected[0]
