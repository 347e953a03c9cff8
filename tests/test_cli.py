"""`jaxsparse compare`."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from jaxsparse import cli
from tests.problems import make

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


def test_runs_as_a_module():
    command = [sys.executable, "-m", "jaxsparse", "compare", "--help"]
    assert "--splits" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_import_is_light_and_leaves_jax_configured_as_it_was():
    script = (
        "import sys, jax; before = dict(jax.config.values); from jaxsparse import *; "
        "assert before.items() <= jax.config.values.items(); "
        "assert not {'sklearn', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
