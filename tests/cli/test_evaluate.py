"""`jaxsparse evaluate` finds a file's outcome, and gives what `js.evaluate` gives."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import jaxsparse as js
from jaxsparse import cli
from tests.problems import make

X, y = make("tall")
N, rng = len(y), np.random.default_rng(0)
FEATURES = pd.DataFrame(X).add_prefix("x")
NOISY = X[:, 0] + rng.logistic(size=N)
SICK = np.where(y == 1, "ill", "well")
TIME, DEAD, SITE = np.exp(-NOISY / 3).round(3), rng.random(N) < 0.7, rng.choice(["a", "b"], N)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(command, status=0):
        assert cli.main(command.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


def write(name="d.csv", **columns):
    FEATURES.assign(**columns).to_csv(name, index=False)


def summary(y, X=FEATURES, **options):
    return js.evaluate(js.load("m.npz"), X, y, **options).summary() + "\n"


@pytest.mark.parametrize(
    ("flags", "y"),
    [
        ("--positive ill", SICK),
        ("--method rvm", y == 1),
        ("--family gaussian", NOISY),
        ("--family poisson", rng.poisson(np.exp(X[:, 0] / 2))),
        ("--family multinomial", np.array(["01", "1.10", "1.1"])[np.digitize(NOISY, [-1, 1])]),
    ],
)
def test_the_model_knows_its_outcome(run, flags, y):
    write(result=y)
    run(f"fit d.csv --target result {flags} --out m.npz")
    FEATURES.assign(Result=y, note="new").iloc[:, ::-1].to_csv("new.csv", index=False, sep=";")
    assert run("evaluate m.npz new.csv").out == summary(y)


def test_survival_with_its_mark_and_strata(run):
    write(days=TIME, status=np.where(DEAD, "dead", "alive"), site=SITE)
    flags = "--family cox --target days --event status --positive dead --strata site"
    run(f"fit d.csv {flags} --out m.npz")
    printed = run("evaluate m.npz d.csv --times 0.5,1 --out out").out
    assert printed == summary(js.Survival(TIME, DEAD, strata=SITE), times=[0.5, 1])
    assert printed == Path("out/evaluation.txt").read_text(encoding="utf-8")
    assert {path.name for path in Path("out").iterdir()} == {
        *("evaluation.txt", "evaluation.npz", "scores.csv", "times.csv", "curves.csv"),
        *("reliability.csv", "reliability.png", "risk_groups.png"),
    }
    table = js.load("out/evaluation.npz").by_time()
    pd.testing.assert_frame_equal(pd.read_csv("out/times.csv", index_col=0), table)
    write(days=TIME, died=DEAD, site=SITE)  # the fit's mark belongs to the fit's column
    assert run("evaluate m.npz d.csv --times 0.5,1 --event died").out == printed


def test_a_model_from_python_needs_its_columns_named(run):
    outcome = js.Survival(TIME, DEAD, strata=(SITE == "a") + 1)
    js.save(js.fit_glm(FEATURES, outcome, 0.02, family="cox"), "m.npz")
    write(days=TIME, dead=DEAD, site=outcome.strata)
    command = "evaluate m.npz d.csv"
    for flag in ("--event dead", "--target days", "--strata site"):
        assert flag.split()[0] in run(command, 1).err
        command += f" {flag}"
    assert run(command).out == summary(outcome)


def test_groups_come_from_the_fit_and_the_rest_from_flags(run):
    patient, day, count = np.arange(N) // 4, rng.permutation(N), rng.integers(1, 4, N)
    write(y=y, patient=patient, day=day, count=count)
    run("fit d.csv --target y --row-groups patient --drop day count --out m.npz")
    printed = run("evaluate m.npz d.csv --thresholds 0.3,0.4 --level 0.8 --seed 3 --out out")
    groups = patient.astype(str)
    assert printed.out == summary(y, row_groups=groups, thresholds=[0.3, 0.4], level=0.8, key=3)
    assert "grouped by 'patient'" in printed.err
    assert list(pd.read_csv("out/thresholds.csv").threshold) == [0.3, 0.4]
    assert Path("out/thresholds.png").exists()
    write(y=y, day=day, count=count)
    printed = run("evaluate m.npz d.csv --order day --weights count")
    assert printed.out == summary(y, order=day, sample_weight=count)
    assert "which this file lacks" in printed.err


def test_a_gene_table_with_its_labels_apart(run):
    names = [f"s{i}" for i in range(N)]
    FEATURES.set_axis(names).T.rename_axis("gene").to_csv("genes.csv")
    pd.DataFrame({"sample": names, "state": SICK})[::-1].to_csv("labels.csv", index=False)
    run("fit genes.csv --transpose --labels labels.csv --out m.npz")
    assert run("evaluate m.npz genes.csv --labels labels.csv").out == summary(SICK)
    assert "outcome was 'state'" in run("evaluate m.npz genes.csv", 1).err


def test_files_that_hold_their_own_outcome(run):
    np.savez("d.npz", X=X, y=y)
    dump_svmlight_file(X, y, "d.svm")
    for name in ("d.npz", "d.svm"):
        run(f"fit {name} --out m.npz")
        assert run(f"evaluate m.npz {name}").out == summary(y, X)


def test_without_a_header_no_feature_is_taken_for_the_outcome(run):
    pd.DataFrame(np.column_stack([NOISY, X])).to_csv("d.csv", index=False, header=False)
    run("fit d.csv --target V1 --family gaussian --out m.npz")
    assert run("evaluate m.npz d.csv").out == summary(NOISY, X)
    FEATURES.to_csv("new.csv", index=False, header=False)
    assert "so no outcome" in run("evaluate m.npz new.csv", 1).err


@pytest.mark.parametrize(
    ("outcome", "flags", "message"),
    [
        (SICK, "--times 1", "--times is for Cox's model"),
        (SICK, "--thresholds 1.5", "--thresholds must be from 0 to 1"),
        (SICK, "--event x0", "--event applies only"),
        (SICK, "--positive ill", "only for Cox's model"),
        (SICK, "--weights x0", "--weights is .x0., where row"),
        (SICK, "--level 95", "level must"),
        (np.where(y == 1, "ill", "fit"), "", "never saw: 'fit'"),
        (np.where(X[:, 0] > 1, None, SICK), "", "--missing drop"),
    ],
)
def test_a_mistake_gets_one_message(run, outcome, flags, message):
    js.save(js.fit_glm(FEATURES, SICK, 0.02), "m.npz")
    write(y=outcome)
    assert re.search(message, run(f"evaluate m.npz d.csv --target y {flags}", 1).err)
