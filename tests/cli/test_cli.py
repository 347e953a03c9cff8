"""`fit`, `predict` and `compare`."""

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
from jaxsparse._models.catalogue import METHODS
from tests.inputs.test_frames import with_text
from tests.problems import make

X, y = make("tall")


def test_compare_writes_tables_that_agree_with_its_summary(tmp_path, capsys):
    names = ["=1+1", "größe", 'a,"b"', "@x", "$x_{$", "f", "g", "h"]
    np.savez(tmp_path / "d.npz", X=X, y=np.where(y == 1, "yes", "no"), feature_names=names)
    out = tmp_path / "new" / "folder"
    assert cli.main(["compare", str(tmp_path / "d.npz"), "--splits", "4", "--out", str(out)]) == 0
    printed = capsys.readouterr().out
    assert printed == (out / "summary.txt").read_text(encoding="utf-8")
    assert "positive class 'yes'" in printed
    plots = {
        "calibration",
        "correlation",
        "model_sizes",
        "roc_curves",
        "selection_frequency",
        "split_times",
    }
    assert {path.stem for path in out.glob("*.png")} == plots
    splits, features = pd.read_csv(out / "splits.csv"), pd.read_csv(out / "features.csv")
    assert list(features.feature[:4]) == ["'=1+1", "größe", 'a,"b"', "'@x"]
    for method, rows in splits.groupby("method"):
        assert list(rows.split) == [0, 1, 2, 3]
        assert f"{np.float64(np.float32(rows.auc)).mean():.3f} ±" in printed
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
    line = next(row for row in capsys.readouterr().out.splitlines() if "true features found" in row)
    assert float(line.split()[-3]) > 0.2


def test_too_many_features_for_a_heat_map_cost_only_that_plot(tmp_path, monkeypatch):
    for module in ("cli.figures", "plot._data"):
        monkeypatch.setattr(f"jaxsparse.{module}.MOST_FEATURES", X.shape[1] - 1)
    np.savez(tmp_path / "d.npz", X=X, y=y)
    command = ["compare", str(tmp_path / "d.npz"), "--splits", "4", "--out", str(tmp_path)]
    assert cli.main(command) == 0
    plots = {"calibration", "model_sizes", "roc_curves", "selection_frequency", "split_times"}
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
        ("raw/SAheart.data", "--target chd --drop row.names", 462, "famhist"),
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
    run("compare", path, *flags.split(), "--splits", 2, "--repeats", 1, "--out", tmp_path)
    assert js.load(tmp_path / "study.npz").to_frame().lasso_frequency[selected] == 1


def test_messages_name_flags_only_in_a_command_and_spare_the_users_words(trial, tmp_path, run):
    frame, path = trial
    frame.rename(columns={"=1+1": "my n_folds x"}).to_csv(path, index=False)
    message = run("fit", path, "--target", "outcome", status=1).err
    assert "column 'my n_folds x'; pass --missing drop to" in message
    flags = ["--target", "outcome", "--missing", "drop", "--folds"]
    assert "error: --folds must be a whole number" in run("fit", path, *flags, 1, status=1).err
    assert "error: --folds is 99, but" in run("compare", path, *flags, 99, status=1).err
    with pytest.raises(ValueError, match="pass missing='drop' to"):
        js.fit_rvm(frame.drop(columns="outcome"), y)


@pytest.fixture
def genes(tmp_path):
    """A table with a column for each sample, and its labels in another order."""
    samples = [f"S{i}" for i in range(120)]
    table = pd.DataFrame(X.T, pd.Index([f"g{j}" for j in range(8)], name="gene"), samples)
    table.to_csv(tmp_path / "genes.tsv", sep="\t")
    labels = pd.DataFrame({"ill": y, "id": samples, "donor": np.arange(120) // 3})[::-1]
    labels.to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path / "genes.tsv", tmp_path / "labels.csv", labels


def test_a_gene_table_and_its_labels_are_matched_by_name(genes, tmp_path, run):
    table, path, labels = genes
    assert re.search("--transpose.*--labels", run("fit", table, "--target", "ill", status=1).err)
    assert "--labels" in run("fit", table, "--transpose", status=1).err
    command = ["fit", table, "--transpose", "--labels", path, "--method", "rvm"]
    expected = js.fit_rvm(X, y)
    for columns, flags in ((labels.columns, ["--target", "ill"]), (["id", "ill"], [])):
        labels[columns].to_csv(path, index=False, header=bool(flags))
        run(*command, *flags, "--out", tmp_path / "m")
        np.testing.assert_array_equal(js.load(tmp_path / "m").coef, expected.coef)
    predict = ["predict", tmp_path / "m"]
    assert "pass --transpose" in run(*predict, table, "--no-transpose", status=1).err
    printed = run(*predict, table, "--id", "gene").out
    pd.read_table(table, index_col=0).T.to_csv(turned := tmp_path / "t.csv", index_label="gene")
    assert "pass --no-transpose" in run(*predict, turned, status=1).err
    assert run(*predict, turned, "--no-transpose", "--id", "gene").out == printed
    scores = pd.read_csv(io.StringIO(printed))
    assert list(scores.gene) == list(labels.id[::-1])
    np.testing.assert_allclose(scores.probability, expected.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda labels: labels[1:], "no row for the samples 'S119'"),
        (lambda labels: pd.concat([labels, labels[:1]]), "several rows for the samples 'S119'"),
        (lambda labels: labels.assign(id="x" + labels.id), "names none of the samples"),
    ],
)
def test_labels_that_do_not_match_are_refused(change, message, genes, run):
    table, path, labels = genes
    change(labels).to_csv(path, index=False)
    printed = run("fit", table, "--transpose", "--labels", path, "--target", "ill", status=1)
    assert message in printed.err


def test_fit_holds_a_group_out_together(genes, run):
    table, path, _ = genes
    flags = ["--transpose", "--labels", path, "--target", "ill", "--row-groups", "donor"]
    model = json.loads(run("fit", table, *flags, "--json").out)
    grouped = js.fit_cv(X, y, row_groups=np.arange(120) // 3)
    assert model["n_features"] == 8
    assert model["lam"] == float(grouped.lambda_min) != float(js.fit_cv(X, y).lambda_min)


def test_the_reference_level_can_be_chosen(trial, run):
    command = ["fit", trial[1], "--target", "outcome", "--missing", "median", "--method", "rvm"]
    for flags, shown in (([], "Bern Cork"), (["--reference", "Site=bern"], "Aarhus Cork")):
        coef = json.loads(run(*command, "--keep", "site", *flags, "--json").out)["coef"]
        assert sorted(name[5:] for name in coef if name.startswith("site=")) == shown.split()
    assert "add it to --keep" in run(*command, "--reference", "site=Bern", status=1).err


@pytest.mark.parametrize("sep", [",", " "])
@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_a_few_rows_need_no_header_if_the_training_file_had_none(n_rows, sep, tmp_path, run):
    frame, features = with_text()
    frame.insert(0, "outcome", y)
    frame.insert(0, "who", [f"p{i}" for i in range(120)])
    path, model = tmp_path / "d.txt", tmp_path / "m"
    frame.to_csv(path, sep=sep, header=False, index=False)
    run("fit", path, "--target", "V2", "--drop", "V1", "--method", "rvm", "--out", model)
    rows = frame[:n_rows].set_axis([f"V{j + 1}" for j in range(8)], axis=1)
    for new, header in ((rows, False), (rows.iloc[:, 2:], False), (rows.iloc[:, 2:], True)):
        new.to_csv(path, sep=sep, header=header, index=False)
        scores = pd.read_csv(io.StringIO(run("predict", model, path).out))
        np.testing.assert_allclose(
            scores.probability, js.load(model).predict(features)[:n_rows], atol=1e-6
        )
    rows.drop(columns="V2").to_csv(path, sep=sep, header=False, index=False)
    assert "or only the model's 6; it has 7" in run("predict", model, path, status=1).err


def test_predictions_have_the_format_of_their_suffix(tmp_path, run):
    js.save(fit := js.fit_rvm(X, y), tmp_path / "m")
    np.savez(tmp_path / "d.npz", X=X)
    command = ["predict", tmp_path / "m", tmp_path / "d.npz", "--out"]
    for name, read in (("s.csv", pd.read_csv), ("s.TSV", pd.read_table), ("s.pq", pd.read_parquet)):
        run(*command, tmp_path / name)
        np.testing.assert_allclose(read(tmp_path / name).probability, fit.predict(X), atol=1e-6)
    assert ".xlsx files cannot be written" in run(*command, tmp_path / "s.xlsx", status=1).err
    assert not (tmp_path / "s.xlsx").exists()


@pytest.fixture
def fitted(tmp_path, run):
    """Fit to a file's text. What returns scores another text, and gives its messages too."""

    def fit(text, *flags):
        (path := tmp_path / "d.txt").write_text(text)
        run("fit", path, *flags, "--method", "rvm", "--out", model := tmp_path / "m")
        js.save(js.load(model), model)

        def predict(new, *flags, status=0):
            path.write_text(new)
            out, err = run("predict", model, path, *flags, status=status)
            return (None if status else pd.read_csv(io.StringIO(out)).probability), err

        return predict

    return fit


# With three decimals, and no 0 before them, every number could be one in the thousands.
DOUBTFUL = pd.DataFrame((X / X.std(axis=0) + 100).round(3)).add_prefix("x").assign(y=y.astype(int))


def as_text(frame, **layout):
    return frame.to_csv(**{"index": False, "float_format": "%.3f", "lineterminator": "\n"} | layout)


@pytest.mark.parametrize(
    ("write", "flags"),
    [
        (lambda t: as_text(t, sep=";", decimal=","), ["--decimal", ","]),
        (lambda t: as_text(t, sep=";"), ["--decimal", "."]),
        (lambda t: as_text(t, sep="#"), ["--sep", "#"]),
        (lambda t: "a,b,c,d,e,f,g,h,i\n" + as_text(t), ["--header-row", 2]),
        (lambda t: as_text(t, header=[*"31415926", "y"]), ["--header-row", 1]),
        (lambda t: as_text(t.T, index=True), ["--transpose", "--header-row", 1]),
        (lambda t: as_text(t.T, index=True, header=False), ["--transpose", "--header-row", 0]),
        (
            lambda t: as_text(t, header=False, sep=" ", decimal=","),
            ["--sep", " ", "--decimal", ",", "--target", "V9"],
        ),
        (
            lambda t: as_text(t.assign(note="a;b"), header=False),
            ["--sep", ",", "--target", "V9", "--drop", "V10"],
        ),
    ],
)
def test_new_rows_are_read_as_the_training_file_was(write, flags, fitted):
    predict = fitted(write(DOUBTFUL), "--target", "y", *flags)
    expected = js.fit_rvm(DOUBTFUL.drop(columns="y"), y).predict(DOUBTFUL)
    for n_rows in (1, 2, 120):
        scores, _ = predict(write(DOUBTFUL[:n_rows]))
        np.testing.assert_allclose(scores, expected[:n_rows], atol=1e-6)


def test_new_rows_may_be_saved_in_another_way(fitted):
    european = as_text(DOUBTFUL, sep=";", decimal=",")
    predict = fitted("Trial\n\n" + european, "--target", "y", "--decimal", ",")
    expected, _ = predict(european)
    for text in (as_text(DOUBTFUL), as_text(DOUBTFUL, sep=";", float_format="%.4f")):
        np.testing.assert_array_equal(predict(text)[0], expected)
    assert "pass --decimal" in predict(as_text(DOUBTFUL, sep=";"), status=1)[1]


@pytest.mark.parametrize(
    ("order", "new", "message"),
    [
        ("iXy", "iXy", "^$"),
        ("iXy", "X", "taken to be 'V2', 'V3'"),
        ("iXy", "Xy", "all the 10 columns.*it has 9. Add a header"),
        ("Xy", "iXy", "all the 9 columns.*it has 10. Add a header"),
        ("yX", "X,", "separator that ends each row.*Add a header"),
    ],
)
def test_no_width_of_a_row_without_names_is_guessed_in_silence(order, new, message, fitted):
    def text(order):
        parts = {"i": np.arange(120) % 7, "X": X, "y": y, ",": np.full(120, np.nan)}
        return as_text(pd.DataFrame(np.column_stack([parts[p] for p in order])), header=False)

    flags = ["--target", "V1" if order == "yX" else f"V{len(order) + 7}", "--missing", "median"]
    predict = fitted(text(order), *flags, *["--drop", "V1"] * ("i" in order))
    assert re.search(message, predict(text(new), status=int("header" in message))[1])


def test_a_header_of_v_names_does_not_say_where_its_columns_were(fitted):
    frame = pd.DataFrame(np.c_[y, X], columns=["y", *(f"V{j + 1}" for j in range(8))])
    predict = fitted(as_text(frame), "--target", "y")
    assert "Add a header" in predict(as_text(frame, header=False), status=1)[1]


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize("names", ["{:03}", "1.{}", "9007199254740{:03}", "{}e1"])
def test_samples_names_stay_as_they_are_written(names, transpose, tmp_path, run):
    ids = pd.Index([names.format(i + 1) for i in range(120)], name="id")
    table, labels = pd.DataFrame(X, ids).add_prefix("g"), pd.Series(y, ids, name="ill")
    (table.T if transpose else table).to_csv(tmp_path / "t.csv")
    command = ["fit", tmp_path / "t.csv", "--labels", tmp_path / "l.csv", "--header-row", 1]
    command += ["--method", "rvm", "--out", tmp_path / "m", *["--transpose"] * transpose]
    labels.drop(ids[19]).to_csv(tmp_path / "l.csv")
    assert f"no row for the samples '{ids[19]}';" in run(*command, status=1).err
    labels[::-1].rename(lambda name: name.lstrip("0").upper()).to_csv(tmp_path / "l.csv")
    run(*command)
    np.testing.assert_array_equal(js.load(tmp_path / "m").coef, js.fit_rvm(X, y).coef)


def test_a_name_that_the_terminal_cannot_show_is_escaped(trial, monkeypatch):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    trial[0].rename(columns={"f": "größe"}).to_csv(trial[1], index=False)
    flags = "--target outcome --missing drop --method rvm --keep größe"
    assert cli.main(["fit", str(trial[1]), *flags.split()]) == 0
    assert rb"gr\xf6\xdfe" in out.buffer.getvalue()


def test_row_numbers_in_the_labels_do_not_pass_for_the_samples_names(tmp_path, run):
    pd.DataFrame(X).add_prefix("g").to_csv(tmp_path / "t.csv", index_label="id")
    labels = pd.DataFrame({"id": range(120), "ill": y})[::-1].reset_index(drop=True)
    command = ["fit", tmp_path / "t.csv", "--labels", tmp_path / "l.csv", "--target", "ill"]
    labels.to_csv(tmp_path / "l.csv", index_label="row")
    run(*command, "--method", "rvm", "--out", tmp_path / "m")
    np.testing.assert_array_equal(js.load(tmp_path / "m").coef, js.fit_rvm(X, y).coef)
    labels.rename(columns={"id": "who"}).to_csv(tmp_path / "l.csv", index_label="row")
    assert "'row', 'who' of --labels could each name" in run(*command, status=1).err


@pytest.mark.parametrize("name", ["Length", "Size"])
def test_a_dropped_column_of_a_gene_table_is_no_sample(name, genes, tmp_path, run):
    table, labels, _ = genes
    counts = pd.read_table(table).copy()
    counts.insert(1, name, 500 + np.arange(8) ** 2)
    counts.to_csv(table, sep="\t", index=False)
    command = ["fit", table, "--transpose", "--labels", labels, "--target", "ill", "--drop", name]
    run(*command, "--method", "rvm", "--out", tmp_path / "m")
    scores = pd.read_csv(io.StringIO(run("predict", tmp_path / "m", table).out))
    np.testing.assert_allclose(scores.probability, js.fit_rvm(X, y).predict(X), atol=1e-6)


def test_a_model_without_names_takes_no_named_columns_by_their_order(tmp_path, run):
    js.save(fit := js.fit_rvm(X, y), tmp_path / "m")
    command = ["predict", tmp_path / "m", path := tmp_path / "d.csv"]
    frame = pd.DataFrame(X).add_prefix("x")
    for new, header in ((frame, False), (frame.iloc[:, ::-1], True)):
        new.to_csv(path, index=False, header=header)
        scores = pd.read_csv(io.StringIO(run(*command).out))
        np.testing.assert_allclose(scores.probability, fit.predict(X), atol=1e-6)
    frame.to_csv(path, index=False, header=[*"abcdefgh"])
    assert "fitted without names" in run(*command, status=1).err


def test_predict_takes_the_strata_in_any_order(tmp_path, run):
    a, b, time = np.arange(120) % 2, np.arange(120) // 2 % 2, np.arange(120) * 37 % 120 + 1
    frame = pd.DataFrame(X).add_prefix("x").assign(a=a, b=b, time=time, dead=y)
    frame.to_csv(path := tmp_path / "d.csv", index=False)
    outcome = js.Survival(time, y, strata=2 * a + b)
    flags = "--family cox --target time --event dead --strata a b --folds 3 --keep x0"
    run("fit", path, *flags.split(), "--out", tmp_path / "m")
    expected = js.fit_cv(X, outcome, family="cox", n_folds=3, keep=[0]).best
    command = ["predict", tmp_path / "m", path, "--times", 60, "--strata", "B"]
    scores = pd.read_csv(io.StringIO(run(*command, "--strata", "a", "--id", "a", "--id", "b").out))
    assert list(scores)[:2] == ["a", "b"]
    curves = expected.survival(X, [60], strata=outcome.strata)
    np.testing.assert_allclose(scores[["survival[60]"]], curves, atol=1e-3)
    assert "same columns as in the fit" in run(*command, status=1).err


@pytest.mark.parametrize("ids", [range(100, 220), [f"p{i}" for i in range(120)]])
@pytest.mark.parametrize("command", ["fit", "compare"])
def test_an_identifier_is_refused_until_it_is_dropped_or_meant(ids, command, tmp_path, run):
    table = pd.DataFrame(X).add_prefix("x").assign(y=y).sort_values("y").assign(n=ids)
    table.to_csv(path := tmp_path / "d.csv", index=False)
    error = run(command, path, "--target", "y", status=1).err
    assert re.search("'n' looks like a row identifier.*--drop.*(--keep|--categorical)", error)
    assert "of 8 features" in run("fit", path, "--target=y", "--method=rvm", "--drop=n").out
    assert "one column" in run(command, path, "--target=n", "--target=y", status=1).err


def test_predict_matches_levels_and_names_its_class(tmp_path, run):
    smoker = np.where(X[:, 0] > np.median(X[:, 0]), "yes", "no")
    frame = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(smoker=smoker)
    frame.assign(y=np.where(y, "Tumor", "normal")).to_csv(path := tmp_path / "d.csv", index=False)
    run("fit", path, "--target", "y", "--method", "rvm", "--out", model := tmp_path / "m")
    expected = run("predict", model, path)
    assert "probability is that of 'Tumor'" in expected.err
    frame.replace("yes", "YES").to_csv(path, index=False)
    assert run("predict", model, path).out == expected.out
    frame.replace("no", "never").to_csv(path, index=False)
    assert re.search("'never'.*--allow-unseen", run("predict", model, path, status=1).err)
    assert run("predict", model, path, "--allow-unseen").out == expected.out
