"""`--order`, and the choices that are made inside the folds."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest

import jaxsparse as js
from jaxsparse import cli
from tests.cli.test_flags import training
from tests.problems import make

X, y = make("tall")
FEATURES = pd.DataFrame(X).add_prefix("x")
WHEN = np.random.default_rng(0).permutation(len(y))
DATES = pd.Timestamp("2023-11-20") + pd.to_timedelta(7 * WHEN, "h")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FEATURES.assign(y=y, when=DATES).to_csv("d.csv", index=False)


def order_of(cells, name="t.csv"):
    frame = pd.DataFrame({"x": [0.5, 0.1, 0.7], "y": [0, 1, 0], "when": cells})
    frame.to_parquet(name) if name.endswith("parquet") else frame.to_csv(name, index=False)
    rows = training(f"fit {name} --target y --order When")
    assert list(rows.X) == ["x"]
    return list(np.argsort(rows.order.to_numpy()))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize(
    "cells",
    [
        [10, 9, 100.5],
        ["10", "9", "100"],
        ["2024-10-02", "2024-9-30", "2024-10-02 08:00"],
        ["2024/02/01", "2024/01/02", "2024/03/01"],
        ["2024-02", "2023-12", "2024-10"],
        ["2024-03-01T09:00:00Z", "2024-03-01T10:00:00+02:00", "2024-03-01T08:00:00.5-0500"],
        [datetime.date(2024, month, 1) for month in (2, 1, 11)],
    ],
)
def test_times_are_sorted_by_what_they_mean(cells, name):
    assert order_of(cells, name) == [1, 0, 2]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "02/01/2024", "03/01/2024"], "row 2 has '01/02/2024'; either the day or"),
        (["1.2.24", "2.1.24", "3.1.24"], "either the day or the month"),
        (["2024-01-02", None, "2024-01-03"], "row 3 is empty"),
        (["2024-01-02", "2024-02-30", "2024-01-03"], "row 3 has '2024-02-30'; it takes numbers"),
        (["2024-01-02", "2024-01-03", "today"], "row 4 has 'today'"),
        (["1", "2", "late"], "row 4 has 'late'; the other rows have numbers"),
        (["2024-01-02 10:00Z", "2024-01-02 11:00", "2024-01-03 10:00Z"], "row 3 .* time zone"),
    ],
)
def test_a_doubtful_time_is_named(cells, message):
    with pytest.raises(ValueError, match=f"--order is 'when', where .*{message}"):
        order_of(cells)


def test_fit_gives_the_model_that_python_does(capsys):
    flags = "--order when --l1-ratio 0.2,0.9 --screen 3 --json --out m.npz"
    assert cli.main(f"fit d.csv --target y {flags}".split()) == 0
    printed = json.loads(capsys.readouterr().out)
    cv = js.fit_cv(FEATURES, y, order=WHEN, l1_ratio=[0.2, 0.9], screen=3)
    assert printed["l1_ratio"] == round(float(cv.l1_ratio), 1)
    assert printed["lam"] == pytest.approx(float(cv.lambda_min), rel=1e-5)
    assert len(printed["coef"]) == 3
    assert cli.main(["predict", "m.npz", "d.csv"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(y)


def test_compare_tests_on_later_rows():
    flags = "--order when --methods lasso --l1-ratio 0.2,0.9 --screen 3 --out out"
    assert cli.main(f"compare d.csv --target y {flags}".split()) == 0
    study = js.load("out/study.npz")
    assert len(study.train) == 5
    for train, test in zip(np.asarray(study.train), np.asarray(study.test), strict=True):
        assert WHEN[train].max() < WHEN[test].min()
    assert study["lasso"].n_selected.max() == 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit d.csv --target y --drop when --order y", "--order is 'y', the --target"),
        ("fit d.csv --target y --order when --method rvm --screen 3", "--screen applies only"),
        ("fit d.csv --target y --order when --screen 0", "--screen must"),
        ("compare d.csv --target y --order when --methods rvm --screen 3", "--screen applies only"),
        ("compare --order when", "takes no such flags"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(command, message, capsys):
    assert cli.main(command.split()) == 1
    assert message in capsys.readouterr().err
