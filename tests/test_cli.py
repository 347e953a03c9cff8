"""The three commands."""

import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxsparse as js
from jaxsparse import cli
from jaxsparse.selection.catalogue import METHODS
from tests.problems import make
from tests.test_frames import with_text

X, y = make("tall")


@pytest.fixture(autouse=True)
def no_persistent_cache(monkeypatch):
    monkeypatch.setattr(cli, "_keep_compiled_programs", lambda: None)


def test_compare_writes_tables_that_agree_with_its_summary(tmp_path, capsys):
    names = ["=1+1", "größe", 'a,"b"', "@x", "$x_{$", "f", "g", "h"]
    np.savez(tmp_path / "d.npz", X=X, y=np.where(y == 1, "yes", "no"), feature_names=names)
    out = tmp_path / "new" / "folder"
    assert cli.main(["compare", str(tmp_path / "d.npz"), "--splits", "4", "--out", str(out)]) == 0
    printed = capsys.readouterr().out
    assert printed == (out / "summary.txt").read_text(encoding="utf-8")
    assert "positive class 'yes'" in printed
    plots = {"correlation", "model_sizes", "roc_curves", "selection_frequency", "split_times"}
    assert {path.stem for path in out.glob("*.png")} == plots
    splits, features = pd.read_csv(out / "splits.csv"), pd.read_csv(out / "features.csv")
    assert list(features.feature[:4]) == ["'=1+1", "größe", 'a,"b"', "'@x"]
    for method, rows in splits.groupby("method"):
        assert list(rows.split) == [0, 1, 2, 3]
        assert f"{rows.auc.mean():.3f} ±" in printed
        assert features[f"{method}_frequency"].sum() == pytest.approx(rows.n_selected.mean())


@pytest.mark.parametrize("method", ["lasso", "rvm"])
def test_fit_keeps_a_column(method, tmp_path, capsys):
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "d.csv", index=False)
    command = ["fit", str(tmp_path / "d.csv"), "--target", "y", "--json", "--method", method]
    for flags in ([], ["--keep", "x6"]):
        assert cli.main(command + ["--one-se"] * (method == "lasso") + flags) == 0
        assert ("x6" in json.loads(capsys.readouterr().out)["coef"]) == bool(flags)


@pytest.mark.slow
def test_with_no_file_it_reports_recovery_of_the_true_features(tmp_path, capsys):
    assert cli.main(["compare", "--splits", "2", "--seed", "1", "--out", str(tmp_path)]) == 0
    assert (tmp_path / "estimated_coefficients.png").exists()
    line = next(row for row in capsys.readouterr().out.splitlines() if "share of true found" in row)
    assert float(line.split()[-3]) > 0.2


def test_too_many_features_for_a_heat_map_cost_only_that_plot(tmp_path, monkeypatch):
    for module in ("cli.figures", "plot._data"):
        monkeypatch.setattr(f"jaxsparse.{module}.MOST_FEATURES", X.shape[1] - 1)
    np.savez(tmp_path / "d.npz", X=X, y=y)
    command = ["compare", str(tmp_path / "d.npz"), "--splits", "4", "--out", str(tmp_path)]
    assert cli.main(command) == 0
    plots = {"model_sizes", "roc_curves", "selection_frequency", "split_times"}
    assert {path.stem for path in tmp_path.glob("*.png")} == plots


def test_compare_takes_the_name_of_a_data_set(tmp_path, monkeypatch, capsys):
    np.savez(tmp_path / "mine.npz", X=X, y=y)
    monkeypatch.setenv("JAXSPARSE_DATA", str(tmp_path))
    assert cli.main(["compare", "mine", "--splits", "4"]) == 0
    assert "with 8 features" in capsys.readouterr().out
    assert cli.main(["compare", "no_such_set"]) == 1
    assert "the named ones are arcene" in capsys.readouterr().err
    assert cli.main(["compare", "./mine"]) == 1
    assert "No such file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"a,b\n1,2\n", "not a .npz file"),
        ({"X": X}, "no array named 'y'"),
        ({"X": X, "y": y.astype(object)}, "cannot read 'y'"),
        ({"X": X * np.nan, "y": y}, "row 0, column 0"),
        ({"X": X, "y": y, "feature_names": ["a"]}, "feature_names must have shape"),
    ],
)
def test_a_bad_file_gets_one_message(tmp_path, capsys, content, message):
    path = tmp_path / "d.npz"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        np.savez(path, **content)
    assert cli.main(["compare", str(path)]) == 1
    captured = capsys.readouterr()
    assert not captured.out
    assert message in captured.err
    assert captured.err.count("\n") == 1


def test_help_needs_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxsparse", "compare", "--help"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(method in printed.stdout for method in METHODS)
    assert not re.search(r"\| +(jax|numpy)$", printed.stderr, re.MULTILINE)


def test_import_is_light_and_leaves_jax_configured_as_it_was():
    script = (
        "import sys, jax; before = dict(jax.config.values); from jaxsparse import *; "
        "assert before.items() <= jax.config.values.items(); "
        "assert not {'sklearn', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert cli.main([str(argument) for argument in arguments]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def trial(tmp_path):
    """Eight features, with text, gaps and Unix times among them."""
    frame, _ = with_text()
    frame = frame.assign(e=1.7e9 + 10 * frame.e + 30 * y, outcome=np.where(y == 1, "=ill", "well"))
    frame.loc[[3, 40], "=1+1"], frame.loc[7, "site"] = np.nan, None
    frame.to_csv(tmp_path / "trial.csv", index=False, sep=";", decimal=",")
    return frame, tmp_path / "trial.csv"


@pytest.mark.parametrize("method", ["lasso", "rvm"])
def test_json_scores_rows_as_predict_does(method, trial, tmp_path, run):
    frame, path = trial
    flags = ["--target", "Outcome ", "--positive", "=ILL", "--missing", "median", "--folds", 4]
    printed = run("fit", path, *flags, "--method", method, "--json", "--out", tmp_path / "m")
    assert "filled with medians: 3" in printed.err
    model = json.loads(printed.out)
    assert {"e", "=1+1", "smokes=yes"} <= set(model["coef"])
    eta = model["intercept"]
    for name, coef in model["coef"].items():
        column, level, fill = model["features"][name].values()
        values = frame[column] if level is None else (frame[column] == level).astype(float)
        eta += coef * values.where(frame[column].notna(), fill)

    needed = sorted({feature["column"] for feature in model["features"].values()})
    frame[needed].rename(columns=str.upper).assign(who="@me").to_csv(
        tmp_path / "new.csv", index=False
    )
    printed = run(
        "predict", tmp_path / "m", tmp_path / "new.csv", "--threshold", 0.8, "--id", "who"
    )
    scores = pd.read_csv(io.StringIO(printed.out))
    np.testing.assert_allclose(scores.probability, expit(eta), atol=1e-5)
    assert list(scores.prediction) == list(np.where(scores.probability > 0.8, "'=ill", "well"))
    assert set(scores.who) == {"'@me"}
    text = run("fit", path, *flags, "--method", method).out
    assert all(name in text for name in model["coef"])


def test_rows_that_were_dropped_get_no_prediction(trial, tmp_path, run):
    model = tmp_path / "m"
    run(
        "fit",
        trial[1],
        "--target",
        "outcome",
        "--method",
        "rvm",
        "--missing",
        "drop",
        "--out",
        model,
    )
    scores = pd.read_csv(io.StringIO(run("predict", model, trial[1]).out))
    assert len(scores) == 120
    assert {3, 40} <= set(np.flatnonzero(scores.prediction.isna())) <= {3, 7, 40}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "name the outcome with --target"),
        ("--target outcom", r"is it 'outcome'\?"),
        (
            "--target outcome",
            "3 missing values.*row 5, column '=1.1'.*--missing drop.*--missing median",
        ),
        ("--target outcome --drop nothing", "--drop is 'nothing'"),
        ("--target outcome --positive sick", "--positive is 'sick'"),
        ("--target f --missing drop", "use --family gaussian"),
        ("--target outcome --encoding klingon", "unknown encoding"),
        ("--target outcome --out {}", "would be overwritten"),
    ],
)
def test_a_mistake_gets_one_message(flags, message, trial, run):
    printed = run("fit", trial[1], *flags.format(trial[1]).split(), status=1)
    assert not printed.out
    assert re.fullmatch(f"jaxsparse: error: .*{message}.*", printed.err.splitlines()[-1])


def test_compare_takes_a_table_with_groups_and_covariates(trial, tmp_path, run):
    frame, path = trial
    frame.assign(patient=np.arange(120) // 3).to_parquet(path := tmp_path / "t.parquet")
    flags = (
        "--target outcome --missing median --row-groups patient --keep f --methods rvm --splits 3"
    )
    assert "smokes=yes" in run("compare", path, *flags.split(), "--out", tmp_path).out
    study = js.load(tmp_path / "study.npz")
    assert study.to_frame().rvm_frequency["f"] == 1
    assert not np.any(study.train.reshape(3, -1, 3).any(2) & study.test.reshape(3, -1, 3).any(2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "n_rows", "selected"),
    [
        ("raw/SAheart.data", "--target chd", 462, "famhist"),
        ("raw/prostate.data", "--target lpsa --family gaussian", 97, "lcavol"),
        ("raw/a1a", "", 1605, "f40"),
        ("secom.npz", "--missing median", 1567, "x59"),
    ],
)
def test_the_three_commands_on_public_files(
    name, flags, n_rows, selected, data_file, tmp_path, run
):
    path, model = data_file(name), tmp_path / "model"
    assert selected in run("fit", path, *flags.split(), "--out", model).out.split()
    assert len(pd.read_csv(io.StringIO(run("predict", model, path).out)).dropna()) == n_rows
    assert (
        selected in run("compare", path, *flags.split(), "--splits", 2, "--repeats", 1).out.split()
    )
