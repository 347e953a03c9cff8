"""`analyze`: its answers, what it refuses, and that nothing held out has been seen."""

import html

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import jaxsparse as js
from jaxsparse._families.reading import plain_family
from jaxsparse._resampling.analysis import validation
from tests.problems import make, make_classes, make_survival

X, Y = make("tall")
FRAME, ONCE = pd.DataFrame(X, columns=list("abcdefgh")), {"n_repeats": 1}
OUTCOMES = {
    "binomial": Y,
    "gaussian": make("tall", "gaussian")[1],
    "poisson": make("tall", "poisson")[1],
    "multinomial": make_classes("tall")[1],
    "cox": js.Survival(*make_survival("tall", late=True)[1][:2], strata=np.arange(120) % 2),
}


def text_of(answer):
    return " ".join(answer.summary().split())


@pytest.mark.parametrize("family", OUTCOMES)
def test_every_family_gets_every_answer(family, tmp_path, compilations):
    y = OUTCOMES[family]
    answer = js.analyze(FRAME, y, family=family, keep=["h"], **ONCE)
    features = answer.features
    assert answer.converged and answer.p_value < 0.01
    assert features.query("step == 1").index[0] in "abcd"
    assert features["kept"].tolist() == [False] * 7 + [True]
    assert features["effect"].notna().equals(features["associated"] | features["kept"])
    assert not features.eval("low >= effect or effect >= high").any()
    np.testing.assert_array_equal(
        features["necessary"], js.select_features(FRAME, y, family=family, keep=["h"]).selected
    )
    assert answer.added_value.low < answer.added_value.difference > 0
    assert answer.score_effect.low > (family != "gaussian")
    assert answer.performance.n_rows == 120

    js.save(answer, tmp_path / "answer")
    loaded = js.load(tmp_path / "answer")
    assert loaded.summary() == answer.summary()
    np.testing.assert_array_equal(loaded.model.predict(FRAME), answer.model.predict(FRAME))
    loaded.report(tmp_path / "page.html")
    page = html.unescape((tmp_path / "page.html").read_text("utf-8"))
    assert "Does it add to the covariates?" in page and answer.methods.splitlines()[-1] in page
    assert "nan" not in text_of(answer).split()

    compilations.clear()  # a program for each split would use up the process's memory maps
    assert text_of(js.analyze(FRAME, y, family=family, keep=["h"], **ONCE)) == text_of(answer)
    assert not compilations


def test_performance_is_that_of_the_same_procedure_on_unseen_rows(monkeypatch):
    fits, fit = [], validation.Procedure.fit

    def recording(self, rows, **own):
        fits.append((rows, fit(self, rows, **own)))
        return fits[-1][1]

    monkeypatch.setattr(validation.Procedure, "fit", recording)
    answer = js.analyze(X, Y, **ONCE)
    (everything, (model, _)), *splits = fits
    assert everything.all() and model is answer.model
    assert np.all(sum(~rows for rows, _ in splits) == 1)
    aucs = [roc_auc_score(Y[~rows], own.predict(X[~rows])) for rows, (own, _) in splits]
    pairs = [Y[~rows].sum() * (1 - Y[~rows]).sum() for rows, _ in splits]
    estimate = answer.performance.to_frame().loc["auc", "estimate"]
    assert estimate == pytest.approx(np.average(aucs, weights=pairs))
    np.testing.assert_allclose(model.coef, model.slope * js.fit_cv(X, Y).coef, rtol=1e-4)


def test_a_split_knows_nothing_of_its_test_rows(monkeypatch):
    fits, fit = [], validation.Procedure.fit
    monkeypatch.setattr(
        validation.Procedure,
        "fit",
        lambda self, rows, **own: fits.append(found := fit(self, rows, **own)) or found,
    )
    gappy, y = X.copy(), OUTCOMES["gaussian"].copy()
    gappy[::7, 0] = np.nan
    options = {"order": np.arange(120), "missing": "median", "screen": 4}
    js.analyze(gappy, y, **options)
    gappy[60:], y[60:] = gappy[60:] * 3 + 1, -y[60:]
    js.analyze(gappy, y, **options)
    np.testing.assert_allclose(fits[1][0].predict(gappy), fits[7][0].predict(gappy), atol=2e-3)
    assert not np.allclose(fits[2][0].coef, fits[8][0].coef, atol=0.02)


def test_it_resumes(tmp_path, monkeypatch, capsys):
    ran, run = [], validation._run_split

    def interrupted(*arguments):
        ran.append(arguments)
        if len(ran) == 4:
            raise KeyboardInterrupt
        return run(*arguments)

    whole = js.analyze(X, Y, n_repeats=2, progress=True)
    assert "15/15" in capsys.readouterr().err
    monkeypatch.setattr(validation, "_run_split", interrupted)
    with pytest.raises(KeyboardInterrupt):
        js.analyze(X, Y, checkpoint=tmp_path, **ONCE)
    resumed = js.analyze(X, Y, checkpoint=tmp_path, n_repeats=2)
    assert len(ran) == 11
    pd.testing.assert_frame_equal(resumed.performance.to_frame(), whole.performance.to_frame())
    for changed in ({"keep": [0]}, {"key": 1}, {"l1_ratio": 0.5}):
        with pytest.raises(ValueError, match="is of another study"):
            js.analyze(X, Y, checkpoint=tmp_path, **changed)


@pytest.mark.parametrize("level", ["rare", "a reference"])
def test_a_kept_level_without_a_case_does_not_stop_the_model(level):
    site = np.array(["north", "south"], object)[np.arange(120) % 2]
    site[np.flatnonzero(Y == 0)[:3]] = level
    answer = js.analyze(FRAME.iloc[:, :5].assign(site=site), Y, keep=["site"], **ONCE)
    assert answer.converged and np.abs(answer.model.coef).max() < 5
    effect, low, high = answer.features.loc[
        f"site={max(level, 'north')}", ["effect", "low", "high"]
    ]
    assert (effect, low) == (0, 0) if level == "rare" else (effect, high) == (np.inf, np.inf)
    assert not answer.features.eval("kept and (necessary or associated)").any()


@pytest.mark.parametrize(
    ("y", "options", "reason", "is_tested"),
    [
        (np.arange(8) < 4, {}, "only 8 rows, and this needs 10", False),
        (np.arange(15) < 6, {}, "only 15 rows, and this needs 20", True),
        (np.arange(120) < 1, {}, "only one row of class 1, and this needs 3", False),
        (np.arange(120) < 4, {}, "only 4 rows of class 1, and this needs 5", True),
        (js.Survival(1.0 + np.arange(120), np.arange(120) < 2), {}, "2 rows with an event", False),
        (Y, {"row_groups": np.arange(120) // 20}, "only 6 groups", False),
        (Y[:30], {"order": np.arange(30)}, "only 6 periods", False),
        (X[:, 0] > 0, {"keep": [0]}, "the covariates alone fit the outcome perfectly", False),
        (np.arange(120) < 9, {"order": np.arange(120)}, "none to recalibrate on", True),
    ],
)
def test_too_few_rows_get_a_sentence_and_no_number(y, options, reason, is_tested, tmp_path):
    answer = js.analyze(X[: len(y)], y, **options)
    assert reason in text_of(answer)
    assert np.isnan(answer.p_value) != is_tested
    assert answer.model is answer.performance is answer.added_value is answer.score_effect is None
    answer.report(tmp_path / "page.html")
    assert reason in html.unescape((tmp_path / "page.html").read_text("utf-8"))


@pytest.mark.parametrize(
    ("y", "family"),
    [
        ([3, 7, 3, np.nan], "binomial"),
        ([True, False], "binomial"),
        (["a", "b", None], "binomial"),
        (["a", "b", "c"], "multinomial"),
        (pd.Categorical([1, 2, 3]), "multinomial"),
        (np.eye(3), "multinomial"),
        (np.array([1, 2, 2.5, None], object), "gaussian"),
        (js.Survival([1], [1]), "cox"),
    ],
)
def test_a_plain_outcome_names_its_family(y, family):
    assert plain_family(y) == family


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": np.arange(120) % 3}, "could be counts, classes or a quantity"),
        ({"y": Y[:50]}, "120"),
        ({"y": np.full(120, 0.5), "family": "gaussian"}, "the same in every row"),
        ({"y": np.linspace(0, 1, 120) + 1e7}, "predictions in float32 cannot show"),
        ({"y": np.linspace(1e9, 2e9, 120) + X[:, 0], "offset": np.linspace(1e9, 2e9, 120)}, "show"),
        ({"y": np.linspace(0, 1, 120), "family": "binomial"}, "to stratify the folds"),
        ({"X": np.where(X > 4, np.nan, X)}, "X must be finite"),
        ({"keep": ["age"]}, "none of the 8 features"),
        ({"keep": list(range(8))}, "holds every feature"),
        ({"fdr": 1}, "fdr must be between 0 and 1"),
        ({"times": [1]}, "times is for Cox's model"),
        ({"l1_ratio": [2]}, "l1_ratio must be within"),
        ({"feature_groups": [1, 2]}, "feature_groups"),
        ({"n_repeats": 0}, "n_repeats"),
        ({"n_repeats": 2, "order": np.arange(120)}, "must be 1 with order"),
        ({"checkpoint": 3}, "must name a folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(given, message, monkeypatch):
    monkeypatch.setattr("jaxsparse._resampling.analysis.analyze.progress_bar", None)
    with pytest.raises(ValueError, match=message):
        js.analyze(**{"X": X, "y": Y} | given)


def test_features_of_one_name_are_told_apart(tmp_path):
    frame = FRAME.assign(h=FRAME["d"]).set_axis(list("abcaefga"), axis=1)
    answer = js.analyze(frame, OUTCOMES["gaussian"] + 50 * X[:, 3], **ONCE)
    assert "Signature: a (feature 4) (p" in text_of(answer)
    assert "a (feature 4) signature 1" in text_of(answer)
    answer.report(page := tmp_path / "page.html")
    assert "Stand-ins for a (feature 4):</b> a (feature 8)." in page.read_text()


def test_the_page_keeps_names_as_text(tmp_path):
    names = ["<script>alert(1)</script>", *"bcdefgh"]
    labels = np.where(Y == 1, "<b>ill", "$x_{")
    js.analyze(FRAME.set_axis(names, axis=1), labels, **ONCE).report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and "<b>ill" not in page


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_one_wild_cell_does_not_flatten_the_model(family):
    y, wild = OUTCOMES[family], X.copy()
    wild[np.argmin(y), 4:] *= 1e4
    wild[np.argmin(y), 2] += 1e4
    models = [js.analyze(wild, y, **ONCE).model]
    models.append(js.calibrate(js.fit_glm(wild, y, 0.02, family=family), wild, y, n_repeats=1))
    assert all(0.5 < model.slope < 2 for model in models)


def test_an_offset_is_no_skill_of_the_features():
    rng = np.random.default_rng(0)
    exposure = rng.lognormal(2, size=120)
    answer = js.analyze(X, rng.poisson(exposure), family="poisson", offset=np.log(exposure), **ONCE)
    assert answer.added_value.low <= 0 <= answer.added_value.high
    assert "But the offset alone may do as well" in text_of(answer)


def test_a_gap_in_a_covariate_is_not_filled():
    gappy = X.copy()
    gappy[::3, 0], gappy[1::9, 1] = np.nan, np.nan
    answer = js.analyze(gappy, Y, keep=[0], missing="median", **ONCE)
    assert answer.performance.n_rows == 80
    assert "left out (40)" in text_of(answer) and "medians (14)" in text_of(answer)


def test_a_shared_drift_gives_the_score_no_effect():
    effects = []
    for seed in range(8):
        walks = np.random.default_rng(seed).normal(size=(120, 9)).cumsum(axis=0)
        effects.append(js.analyze(walks[:, 1:], walks[:, 0], order=np.arange(120)).score_effect)
    assert sum(not own.low <= 0 <= own.high for own in effects if own) <= 1
