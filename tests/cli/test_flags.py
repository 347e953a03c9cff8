"""No flag, and no part of a file that stands for one, is dropped in silence."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxsparse.cli.arguments import make_parser
from jaxsparse.cli.inputs import read_training

COX = "--family cox --target time --event dead"
TRIAL = pd.DataFrame(
    {
        "time": [5, 3, 8, 3, 9, 4],
        "dead": [1, 0, 1, 1, 0, 1],
        "site": ["A", "A", "B", "B", "A", "B"],
        "sex": ["F", "M", "F", "M", "F", None],
        "age": [50, 61, 47, 50, 72, 66],
    }
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRIAL.to_csv("d.csv", index=False)


def parse(command):
    return make_parser().parse_args(command.split())


def training(command):
    return read_training(parse(command))


@pytest.mark.parametrize("command", ["fit", "compare"])
@pytest.mark.parametrize(
    "words",
    [
        "d.csv --strata site --strata sex",
        "d.csv --strata site,sex",
        "d.csv --strata Sex site sex",
        "--strata site sex d.csv",
        "--strata site d.csv --strata site sex",
    ],
)
def test_each_combination_is_a_stratum(command, words):
    X, y, *_ = training(f"{command} {words} {COX}")
    assert list(X) == ["age"]
    assert list(pd.factorize(y.strata)[0]) == [0, 1, 2, 3, 0, -1]
    assert y.strata.iloc[0] == "sex='F' site='A'"


@pytest.mark.parametrize(
    "words",
    [
        "m f --strata a",
        "--strata a m f",
        "m --strata a f",
        "--strata a m --times 1 f",
        "m --times 1 f --strata a",
    ],
)
def test_files_may_follow_strata(words):
    options = parse(f"predict {words}")
    assert (options.model, options.data, options.strata) == ("m", "f", ["a"])


def test_times_and_identifiers_add_up():
    options = parse("predict m --times 1,2 --id a --times 3 --id b f")
    assert (options.times, options.id, options.data) == ([1, 2, 3], ["a", "b"], "f")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        *(
            (f"fit d.csv --{flag} 1 --{flag} 2", f"--{flag}: takes one value.*'1.*' and '2")
            for flag in ("event", "start", "row-groups", "labels", "positive", "sheet")
        ),
        ("predict m --strata a", "data file is required"),
    ],
)
def test_a_second_value_is_refused(command, message, capsys):
    with pytest.raises(SystemExit):
        parse(command)
    assert re.search(message, capsys.readouterr().err)


def test_a_later_setting_overrides_an_earlier_one():
    options = parse("compare d.csv --splits 200 --family cox --splits 2 --family gaussian")
    assert (options.splits, options.family) == (2, "gaussian")


def test_a_column_has_one_reference():
    with pytest.raises(ValueError, match="gives 'site' both 'A' and 'B'"):
        training(f"fit d.csv {COX} --reference site=A --reference Site=b")


@pytest.mark.filterwarnings("ignore:repeated column names")
def test_a_namesake_of_the_event_is_no_feature():
    TRIAL[[*TRIAL, "dead"]].to_csv("d.csv", index=False)
    with pytest.raises(ValueError, match="--event is 'dead', but several columns"):
        training(f"fit d.csv {COX}")


def test_another_spelling_of_the_event_is_not_censored():
    TRIAL.assign(dead=np.tile(["died", "Died", "alive"], 2)).to_csv("d.csv", index=False)
    with pytest.raises(ValueError, match="also holds 'Died'"):
        training(f"fit d.csv {COX} --positive died")


def write_svmlight(*qids):
    rows = (f"{i % 2} {qid} 1:{i / 2} 3:{i // 2} # qid:9\n" for i, qid in enumerate(qids))
    Path("d.svm").write_text("# qid:8\n\n" + "".join(rows))


@pytest.mark.parametrize(
    ("words", "groups", "features"),
    [
        ("fit", "7 0 7 0", "f1 f3"),
        ("compare", "7 0 7 0", "f1 f3"),
        ("fit --categorical f3", "7 0 7 0", "f1 f3"),
        ("fit --row-groups qid", "7 0 7 0", "f1 f3"),
        ("fit --row-groups f3", "0 0 1 1", "f1"),
        ("fit --drop qid", None, "f1 f3"),
        ("fit --drop qid --categorical f3", None, "f1 f3"),
    ],
)
def test_qid_gives_the_row_groups(words, groups, features):
    write_svmlight("qid:7", "qid:0", "qid:07", "qid:0")
    X, _, _, found, _ = training(words.replace(" ", " d.svm ", 1) + " d.svm" * (" " not in words))
    assert (None if found is None else " ".join(found), " ".join(X.columns)) == (groups, features)


def test_a_missing_qid_matters_only_where_rows_are_held_out():
    write_svmlight("qid:1", "qid:2", "", "qid:2")
    with pytest.raises(ValueError, match=r"row 3 has none.*--drop qid"):
        training("fit d.svm")
    assert training("fit d.svm --method rvm --no-recalibrate").row_groups is None


@pytest.mark.parametrize("qid", ["", "qid:1"])
def test_one_qid_for_all_makes_no_groups(qid):
    write_svmlight(*[qid] * 4)
    assert training("fit d.svm").row_groups is None
