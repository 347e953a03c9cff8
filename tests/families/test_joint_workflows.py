"""Several classes, survival, SLOPE and svmlight, through studies, plots and the commands."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import softmax
from sklearn.datasets import dump_svmlight_file

import jaxsparse as js
from jaxsparse import cli, plot
from tests.joint import pairs_in_order
from tests.problems import make, make_classes, make_survival

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at")
X, Y = make("tall")
KIND = np.array(["liver", "colon", "=lung"])[make_classes("tall")[1]]
TIME, EVENT, START, STRATA = make_survival("tall", late=True)[1]
SITE = np.array(["007", "7"])[STRATA]
OUTCOMES = {"multinomial": KIND, "cox": js.Survival(TIME, EVENT, START, SITE)}
FRAME = pd.DataFrame(X, columns=list("abcdefgh"))
SPELLS = FRAME.assign(days=TIME, status=np.where(EVENT, "dead", "alive"), entry=START, site=SITE)
COX = "--family cox --target days --event status --positive dead --start entry --strata site"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """A command's output, or else its error, in a folder that has two tables."""
    monkeypatch.chdir(tmp_path)
    FRAME.assign(kind=KIND).to_csv("kinds.csv", index=False)
    SPELLS.to_csv("spells.csv", index=False)

    def run(command, status=0):
        assert cli.main(command.split()) == status, capsys.readouterr().err
        return capsys.readouterr()[status]

    return run


@pytest.mark.parametrize("family", OUTCOMES)
def test_a_study_scores_each_split_by_its_own_fit(family, tmp_path):
    y, options = OUTCOMES[family], {"n_folds": 3, "n_repeats": 1, "n_lambdas": 20}
    study = js.mccv(FRAME, y, family=family, n_splits=3, keep=["h"], **options)
    lasso = study["lasso"]
    for split, (train, test) in enumerate(zip(study.train, study.test, strict=True)):
        fit = js.fit_glm(X, y, lasso.lam[split], family=family, keep=[7], sample_weight=train)
        np.testing.assert_allclose(lasso.coef[split], fit.coef, atol=5e-3)
        eta = np.asarray(fit.linear_predictor(X))
        if family == "cox":
            ours, expected = lasso.concordance, pairs_in_order(y, eta, test)
        else:
            ours, expected = lasso.mce, np.mean((np.array(fit.classes)[eta.argmax(1)] != y)[test])
        np.testing.assert_allclose(ours[split], expected, atol=1e-2)
    chosen = np.any(lasso.coef.reshape(3, -1, 8) != 0, axis=1)
    np.testing.assert_allclose(study.to_frame().lasso_frequency, chosen.mean(axis=0))
    study.report(tmp_path / "r.html", FRAME)
    page = (tmp_path / "r.html").read_text("utf-8")
    counts = f"{EVENT.sum()} events" if family == "cox" else f"liver</b> ({sum(y == 'liver')} rows)"
    assert family in page.lower() and counts in page and "h (kept)" in page
    assert not re.search(r"a quantity|MSE|\(positive|AUC|Calibration", page)
    js.save(study, tmp_path / "s")
    assert repr(js.load(tmp_path / "s")) == repr(study)
    for draw in (plot.selection_frequency, plot.model_sizes, plot.split_times):
        assert draw(study, ax=Figure().subplots()).has_data()
    with pytest.raises(ValueError, match=family):
        plot.calibration(study)


@pytest.mark.parametrize("model", [*OUTCOMES, "slope"])
def test_stability_selection_and_the_plots_of_a_fit(model):
    y, options = OUTCOMES.get(model, Y), {"family" if model in OUTCOMES else "penalty": model}
    stable = js.stability_selection(FRAME, y, n_pairs=10, **options).to_frame().iloc[:, 0]
    assert stable[:4].max() > 0.7 > stable[4:].max()
    cv = js.fit_cv(FRAME, y, n_folds=4, n_lambdas=20, **options)
    assert plot.cv_curve(cv, ax=Figure().subplots()).has_data()
    assert plot.coefficient_path(cv.path, ax=Figure().subplots()).has_data()


@pytest.mark.parametrize("flags", ["", "--grouped", "--method rvm"])
def test_the_json_of_several_classes_scores_rows_as_predict_does(flags, run):
    command = f"fit kinds.csv --target kind --family multinomial --json --out m {flags}"
    model = json.loads(run(command))
    assert model["classes"] == ["=lung", "colon", "liver"] and model["n_features"] == 8
    coef = pd.DataFrame(model["coef"]).T
    assert (coef == 0).any(axis=None) == (flags != "--grouped")
    eta = FRAME[coef.index].to_numpy() @ coef.to_numpy() + model["intercept"]
    expected = softmax(model["slope"] * eta + model["shift"], axis=1)
    scores = pd.read_csv(io.StringIO(run("predict m kinds.csv")))
    np.testing.assert_allclose(scores.iloc[:, :3], expected, atol=1e-5)
    assert list(scores.prediction) == list(
        np.array(["'=lung", "colon", "liver"])[expected.argmax(1)]
    )
    assert "two classes" in run("predict m kinds.csv --threshold 0.3", 1)


def test_the_command_fits_and_scores_survival(run):
    run(f"fit spells.csv {COX} --ties breslow --out m")
    y = OUTCOMES["cox"]
    expected = js.fit_cv(X, y, family="cox", ties="breslow").best
    scores = pd.read_csv(io.StringIO(run("predict m spells.csv --times 2,7.5 --strata site")))
    np.testing.assert_allclose(scores.prediction, expected.predict(X), rtol=1e-3)
    curves = expected.survival(X, [2, 7.5], strata=SITE)
    np.testing.assert_allclose(scores[["survival[2]", "survival[7.5]"]], curves, atol=1e-3)
    SPELLS.assign(site=SPELLS.site[1:]).to_csv("gap.csv", index=False)
    scores = pd.read_csv(io.StringIO(run("predict m gap.csv --times 2 --strata site")))
    assert list(np.flatnonzero(scores["survival[2]"].isna())) == [0]
    assert "name their column with --strata" in run("predict m spells.csv --times 2", 1)
    assert "row 2 has the stratum" in run("predict m spells.csv --times 2 --strata status", 1)
    assert "Harrell" in run(f"compare spells.csv {COX} --splits 3 --folds 3 --repeats 1 --out o")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("--event status", "", "needs --event"),
        ("--positive dead", "", "name the one that marks an event with --positive"),
        ("--start entry", "--start days", "later than its start, but row 2"),
        ("--start entry", "--target a --drop days", "takes one column"),
        (
            "days --event status --positive dead --start entry",
            "a --event status --positive dead",
            "'a' holds times, which cannot be negative",
        ),
        ("--event status", "--event days", "--target is the time"),
        ("--family cox", "", "--event applies only to --family cox"),
        ("--strata site", "--strata sight", "is it 'site'"),
    ],
)
def test_a_fault_in_survival_flags_is_named(old, new, message, run):
    assert message in run(f"fit spells.csv {COX.replace(old, new)}", 1)


@pytest.mark.parametrize("codes", [["1.1", "1.10", "2"], ["01", "02", "03"], [1, 2, 10]])
def test_class_codes_stay_as_they_are_written(codes, run):
    FRAME.assign(k=np.array(codes)[make_classes("tall")[1]]).to_csv("d.csv", index=False)
    assert json.loads(run("fit d.csv --target k --family multinomial --json"))["classes"] == codes


def test_the_command_fits_slope(run):
    FRAME.assign(y=Y).to_csv("d.csv", index=False)
    coef = json.loads(run("fit d.csv --target y --method slope --json"))["coef"]
    expected = js.fit_cv(FRAME, Y, penalty="slope").best.to_frame().coef
    assert coef == pytest.approx(expected[expected != 0].to_dict(), abs=1e-3)


def test_an_svmlight_file_is_never_made_dense(run, monkeypatch):
    thin = X * (X > 0.5)
    dump_svmlight_file(thin, Y, "train")
    dump_svmlight_file(new := np.c_[0 * X[:, 0], thin[:, 1:], X[:, 0]], Y, "new")
    expected = js.fit_cv(thin[:, :7], Y, n_folds=3, keep=[6]).best
    for module in ("checks", "sparse"):
        monkeypatch.setattr(f"jaxsparse._inputs.{module}.MOST_SPARSE_CELLS", 3 * len(X))
    assert "f6" in run("fit train --folds 3 --drop f7 --keep f6 --out m")
    scores = pd.read_csv(io.StringIO(run("predict m new --id f8")))
    np.testing.assert_allclose(scores.probability, expected.predict(new[:, :7]), atol=5e-3)
    np.testing.assert_allclose(scores.f8, X[:, 0])


@pytest.mark.parametrize("weights", ["balanced", "liver=3 =lung=0.5"])
def test_the_commands_take_the_penalty_its_mix_the_metric_and_class_weights(run, weights):
    flags = "--family multinomial --target kind --folds 3 --l1-ratio 0.5 --metric mse"
    flags += f" --class-weight {weights}"
    found = json.loads(run(f"fit kinds.csv --json {flags}"))
    of_class = (
        40 / pd.Series(KIND).value_counts()
        if weights == "balanced"
        else {"liver": 3, "=lung": 0.5, "colon": 1}
    )
    options = {"l1_ratio": 0.5, "metric": "mse", "sample_weight": pd.Series(KIND).map(of_class)}
    expected = js.fit_cv(FRAME, KIND, family="multinomial", n_folds=3, **options)
    np.testing.assert_allclose(found["coef"]["a"], expected.coef[:, 0], atol=1e-4)


def test_penalty_takes_the_lassos_place(run):
    found = json.loads(run(f"fit spells.csv {COX} --folds 3 --penalty adaptive --json"))
    expected = js.fit_cv(FRAME, OUTCOMES["cox"], family="cox", n_folds=3, penalty="adaptive")
    assert found["method"] == "adaptive"
    np.testing.assert_allclose(found["lam"], expected.lambda_min, rtol=1e-4)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit --class-weight liver=0", "positive weights"),
        ("fit --class-weight spleen=2", "the outcome holds"),
        ("fit --class-weight liver=2 liver=3", "two weights"),
        ("fit --method rvm --l1-ratio 0.5", "only to the lasso"),
        ("compare --penalty mcp --methods rvm", "has no lasso"),
        ("compare --penalty mcp --methods lasso mcp", "has mcp already"),
        ("compare --metric mse --methods rvm", "only to the penalised"),
        ("compare --metric auc", "needs --family binomial"),
    ],
)
def test_a_mistake_in_the_penalty_or_the_weights_is_named(run, command, cause):
    name, flags = command.split(" ", 1)
    assert cause in run(f"{name} kinds.csv --family multinomial --target kind {flags}", 1)
