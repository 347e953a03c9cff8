"""What a study says of its own uncertainty, and its report."""

import base64
import dataclasses
import re
from html.parser import HTMLParser
from itertools import combinations
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import logit

import jaxsparse as js
from jaxsparse import cli
from jaxsparse._resampling.study.clusters import gather_clusters
from jaxsparse._resampling.study.intervals import stability_of
from tests.problems import make
from tests.resampling.test_study import SETTINGS
from tests.saved.make import HERE

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")
X, y = make("tall")
X[:, 7] = -3 * X[:, 0] + X[:, 7] / 5
NAMES = ["<script>alert(1)</script>", "a&amp;b", "{{ 7*7 }}", "größe", "$x_{$", "遺伝子", "g", "h"]
LABELS = np.where(y == 1, "z<b>ill</b>", "healthy")
OWN = "<i>$mine"


@pytest.fixture(scope="module")
def study():
    methods = {"lasso": "lasso", OWN: "rvm"}
    return js.mccv(X, LABELS, key=4321, methods=methods, feature_names=NAMES, **SETTINGS)


def instability(result):
    eta = pd.DataFrame(logit(result.held_out))
    eta = eta.sub(eta.mean(axis=1), axis=0)
    of_rows, of_splits = ((eta.count(axis) - 1).clip(0).sum() for axis in (0, 1))
    return (np.nansum((eta - eta.mean()) ** 2) / of_rows) / (np.nansum(eta**2) / of_splits)


def corrected(values, study, methods, level):
    ratio = study.test[0].sum() / study.train[0].sum()
    ratio *= (1 + 1.15 * np.sqrt(sum(instability(study[name]) for name in methods))) ** 2
    error = np.sqrt((1 / len(values) + ratio) * np.var(values, ddof=1))
    law = stats.t(len(values) - 1, np.mean(values), error)
    return *law.interval(level), 2 * min(law.cdf(0), law.sf(0))


@pytest.mark.parametrize("metric", ["auc", "mce", "brier", "log_loss"])
def test_intervals_and_tests_are_nadeau_and_bengios_widened(study, metric):
    ours, theirs = (getattr(study[method], metric).astype(float) for method in study)
    low, high, _ = corrected(ours, study, ["lasso"], 0.8)
    np.testing.assert_allclose(study["lasso"].interval(metric, level=0.8), (low, high), 1e-6)
    found = study.compare("lasso", OWN, metric=metric)
    expected = (np.mean(ours - theirs), *corrected(ours - theirs, study, study, 0.95))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert study.compare("lasso", "lasso", metric) == (0, 0, 0, 1)


def test_perfect_scores_on_few_rows_prove_only_so_much(study):
    result, rarer = study["lasso"], int(min(y.sum(), (1 - y).sum()))
    perfect = dataclasses.replace(result, _scores={"auc": np.ones(7), "mce": np.zeros(7)})
    exact = stats.binomtest(0, rarer).proportion_ci().high
    assert perfect.interval("mce") == (0, pytest.approx(exact, rel=0.15))
    assert perfect.interval() == (pytest.approx(1 - exact, abs=0.01), 1)


def test_bad_requests_name_their_cause(study):
    with pytest.raises(ValueError, match=r"unknown metric 'n_selected'.*'auc'"):
        study["lasso"].interval("n_selected")
    with pytest.raises(ValueError, match="level must be between 0 and 1"):
        study.compare("lasso", OWN, level=95)
    with pytest.raises(ValueError, match=r"X must be the study's, of shape \(120, 8\)"):
        study.cluster_frequency(X[:, :3])
    one = js.mccv(X, y, methods="rvm", n_splits=1)
    with pytest.raises(ValueError, match="at least 2 splits"):
        one["rvm"].interval()
    assert "95%" not in one.summary() and np.isnan(one["rvm"].stability().index)


@given(st.integers(0, 1000), st.integers(1, 9))
def test_stability_of_equal_sizes_is_kunchevas_index(seed, k):
    selected = np.random.default_rng(seed).permuted(np.tile(np.arange(10) < k, (6, 1)), axis=1)
    pairs = [(np.sum(a & b) - k**2 / 10) / (k - k**2 / 10) for a, b in combinations(selected, 2)]
    assert stability_of(selected, 0.95).index == pytest.approx(np.mean(pairs))


def test_the_stability_interval_has_the_spread_of_the_index():
    rng, chance = np.random.default_rng(0), np.linspace(0, 1, 40) ** 6
    index, low, high = np.transpose(
        [stability_of(rng.random((100, 40)) < chance, 0.9) for _ in range(1000)]
    )
    assert np.mean((low < index.mean()) & (index.mean() < high)) == pytest.approx(0.9, abs=0.03)


def test_a_cluster_counts_a_split_that_selects_any_of_it(study):
    frame = study.cluster_frequency(pd.DataFrame(X), correlation=0.9)
    pair = frame[frame["size"] > 1]
    assert [set(members) for members in pair.members] == [{NAMES[0], NAMES[7]}]
    for method in study:
        either = (study[method].coef[:, [0, 7]] != 0).any(axis=1).mean()
        assert pair[f"{method}_frequency"].item() == either
    assert pair[f"{OWN}_frequency"].item() > study[OWN].selection_frequency[[0, 7]].min()


@given(st.integers(0, 1000), st.floats(0.1, 1))
def test_clusters_divide_the_features_about_their_leaders(seed, least):
    rng = np.random.default_rng(seed)
    X, features = np.cumsum(rng.normal(size=(15, 12)), axis=1), rng.permutation(12)[:9]
    clusters, near = gather_clusters(X, features, least), np.abs(np.corrcoef(X.T)) >= least - 1e-9
    assert sorted(np.concatenate(clusters)) == sorted(features)
    assert all(near[own[0], own].all() for own in clusters)
    assert not any(near[first[0], later].any() for first, later in combinations(clusters, 2))


def test_a_summary_names_each_method_by_what_it_is(study):
    ridge = js.mccv(X, y, methods="lasso", l1_ratio=0, **SETTINGS)
    assert ridge.methods == ("lasso",) and "lasso" not in ridge.summary()
    assert re.search(r"^ +ridge$", ridge.summary(), re.MULTILINE)
    legend = js.plot.calibration(ridge, ax=Figure().subplots()).get_legend()
    assert legend.texts[0].get_text().startswith("ridge")
    text, (low, high) = study.summary(), study["lasso"].interval("auc")
    assert f"{OWN} (rvm)" in text and f"{study.compile_seconds:.1f} s of compiling" in text
    assert f"{low:.3f} to {high:.3f}" in text and f"{study[OWN].stability().index:.2f} (" in text


def test_plots_show_the_held_out_predictions(study):
    cv = js.fit_cv(X, y)
    chance = np.asarray(cv.held_out[0])
    line = js.plot.calibration(cv, n_bins=4, ax=Figure().subplots()).lines[0]
    quarters = np.argsort(chance).reshape(4, -1)
    expected = np.stack([chance[quarters].mean(axis=1), y[quarters].mean(axis=1)])
    np.testing.assert_allclose(line.get_data(), expected, atol=1e-5)
    area = stats.mannwhitneyu(chance[y == 1], chance[y == 0]).statistic / y.sum() / (1 - y).sum()
    legend = js.plot.roc_curves(cv, ax=Figure().subplots()).get_legend()
    assert legend.texts[0].get_text().endswith(f"AUC {area:.3f}")
    assert len(js.plot.calibration(study[OWN].at_prevalence(), ax=Figure().subplots()).lines) == 2


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_keeps_names_as_text(study, tmp_path):
    js.save(study, tmp_path / "study")
    js.load(tmp_path / "study").report(tmp_path / "r.html", X)
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "i", "link"} and len(page.addresses) == 2
    for address in page.addresses:
        picture = base64.b64decode(address.removeprefix("data:image/svg+xml;base64,"))
        assert OWN in "".join(ElementTree.fromstring(picture).itertext())
    (low, high), test = study["lasso"].interval("auc"), study.compare("lasso", OWN)
    expected = [
        *(*NAMES[:4], "z<b>ill</b>", "seed was 4321", "3 repeats of 4-fold", "selected any of"),
        f"{study['lasso'].auc.mean():.3f} ({low:.3f} to {high:.3f})",
        f"{test.difference:+.3f} ({test.low:+.3f} to {test.high:+.3f})",
        f"{study[OWN].calibration().slope:.2f}",
    ]
    assert not [words for words in expected if words not in page.text]


def test_any_study_has_a_report(tmp_path):
    counts = js.mccv(*make("tall", "poisson"), family="poisson", methods="rvm", n_splits=1)
    old = js.load(HERE / "v1" / "Study.npz")
    for study, words in ((counts, "One split gives no"), (old, "did not record its seed")):
        study.report(tmp_path / "r.html")
        text = Page(tmp_path / "r.html").text
        assert words in text and not re.search(r"\b(nan|None)\b", text)


def test_the_command_writes_the_report(tmp_path, capsys):
    pd.DataFrame(X, columns=NAMES).assign(y=y).to_csv(table := tmp_path / "d.csv", index=False)
    command = ["compare", str(table), "--target", "y", "--methods", "rvm", "--splits", "7"]
    assert cli.main([*command, "--report", str(table)]) == 1
    assert "--report is" in capsys.readouterr().err
    assert cli.main([*command, "--seed", "9", "--report", str(tmp_path / "new" / "r.html")]) == 0
    text = Page(tmp_path / "new" / "r.html").text
    assert NAMES[0] in text and "seed was 9." in text


def test_a_frames_columns_are_matched_by_name(study):
    frame = pd.DataFrame(X, columns=NAMES)
    expected = study.cluster_frequency(X)
    pd.testing.assert_frame_equal(study.cluster_frequency(frame[sorted(NAMES)]), expected)
    with pytest.raises(ValueError, match=r"differ in \['g', 'z'\]"):
        study.cluster_frequency(frame.rename(columns={"g": "z"}))


def test_perfect_scores_count_groups_not_rows():
    def first_column(X, y, sample_weight):
        return np.arange(8) == 0, -25.0

    donor = np.arange(120) // 10
    study = js.mccv(
        X + 50 * (donor[:, None] % 2),
        donor % 2,
        row_groups=donor,
        n_splits=7,
        methods={"own": first_column},
    )
    assert study["own"].interval("auc") == (pytest.approx(0.025 ** (1 / 6)), 1)


def test_a_split_that_fails_is_in_no_score():
    def flaky(X, y, key):
        return jnp.where(jax.random.bernoulli(key), jnp.nan, jnp.eye(8)[0]), 0.0

    with pytest.warns(js.ConvergenceWarning, match="have no AUC"):
        result = js.mccv(X, y, methods={"flaky": flaky}, n_splits=12)["flaky"]
    assert 2 <= result.converged.sum() < 12 and result.stability().index == 1
    scores = result.to_frame().drop(
        columns=["n_selected", "lam", "converged", "gamma", "sparsity_ratio"]
    )
    assert scores.isna().eq(~result.converged, axis=0).all(axis=None)
