"""`jaxsparse analyze` gives what `js.analyze` gives, and files that the other commands read."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxsparse as js
from jaxsparse import cli
from tests.problems import make, make_survival

X, Y = make("tall")
FEATURES = pd.DataFrame(X, columns=["=1+1", *"bcdefgh"])
TIME, DEAD = make_survival("tall")[1]
SICK = np.where(Y == 1, "ill", "well")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        assert cli.main(command.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("columns", "flags", "y", "options"),
    [
        ({"y": SICK}, "--positive ill", SICK, {"positive_class": "ill"}),
        ({"y": SICK, "day": range(120)}, "--order day", SICK, {"order": np.arange(120)}),
        (
            {"y": TIME, "dead": DEAD},
            "--event dead --keep h --times 4",
            js.Survival(TIME, DEAD),
            {"keep": ["h"], "times": [4]},
        ),
    ],
)
def test_it_prints_the_answers_and_writes_them(run, columns, flags, y, options):
    FEATURES.assign(**columns).to_csv("d.csv", index=False)
    printed = run(f"analyze d.csv --target y {flags} --repeats 1 --out out --report a.html").out
    assert printed == js.analyze(FEATURES, y, n_repeats=1, **options).summary() + "\n"
    assert "Which features?" in Path("a.html").read_text("utf-8")
    features = pd.read_csv("out/features.csv", index_col="feature")
    assert features.loc["'=1+1", "associated"]
    assert "Scores on 120" in run("evaluate out/model.npz d.csv").out
    assert run("predict out/model.npz d.csv").out == run("predict out/analysis.npz d.csv").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "say which, with --family poisson, --family multinomial or --family gaussian"),
        ("--family poisson --fdr 2", "--fdr must be between 0 and 1"),
        ("--family poisson --report features.csv", "is an input"),
        ("--family poisson --out .", "is an input"),
    ],
)
def test_mistakes_are_named_by_their_flags(run, flags, message):
    FEATURES.assign(y=TIME).to_csv("features.csv", index=False)
    assert message in run(f"analyze features.csv --target y {flags}", 1).err
