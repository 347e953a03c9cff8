"""`make paper`, with one small study in place of its hours of runs."""

import numpy as np
import pytest

import jaxsparse as js
from paper import __main__ as paper
from paper import runs
from tests.problems import make
from tests.resampling.test_study import SETTINGS, TRUTH, X, y

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")


@pytest.fixture
def remake(tmp_path, monkeypatch):
    study = js.mccv(X, y, true_coef=TRUTH, **SETTINGS)
    secom = js.Dataset(np.where(np.eye(40, 90), np.nan, make("wide")[0]), None, None)
    sets = {"saheart": js.Dataset(X, y, None), "secom": secom}

    def load(name, download):
        if name not in sets:
            raise FileNotFoundError(name)
        return sets[name]

    def remake(*arguments):
        paper.main(["--out", str(tmp_path), *arguments])

    monkeypatch.setattr(js, "load_dataset", load)
    monkeypatch.setattr(js, "mccv", lambda *_, **__: study)
    monkeypatch.setattr(runs, "_IRREPRESENTABLE_DRAWS", 2)
    monkeypatch.setattr(runs.Case, "draw", lambda *_: js.simulate("factor", n=40, p=90))
    return remake, study, sets


def test_it_writes_every_table_and_figure(remake, tmp_path):
    run, study, _ = remake
    run()
    assert {path.name for path in tmp_path.glob("*.png")} == {
        f"figure_{n}.png" for n in range(1, 11)
    }
    real = (tmp_path / "real_data.md").read_text(encoding="utf-8")
    assert f"| saheart | RVM | 7 | {study['rvm'].mce.mean():.3f} ±" in real
    assert "| gisette | RVM |  |  | 0.07 ± 0.07 |  |" in real
    assert "| (d) |" in (tmp_path / "designs.md").read_text(encoding="utf-8")
    assert "0.25 / 0.75" in (tmp_path / "manufacturing.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("n, n_copies", [(20, 1), (50, 2)])
def test_design_f_repeats_rows_only_for_a_size_that_needs_them(n, n_copies, monkeypatch):
    monkeypatch.setattr(js, "mccv", lambda X, y, **_: (X, y))
    rows, outcomes = runs.manufacturing_study(runs.manufacturing(make("wide")[0][:40]), n, 1, None)
    assert len(rows) == 40 * n_copies and len(np.unique(rows, axis=0)) == 40
    assert len(np.unique(outcomes.reshape(n_copies, 40), axis=0)) == n_copies


def test_resuming_reruns_nothing_and_a_missing_part_loses_nothing(remake, tmp_path, monkeypatch):
    run, _, sets = remake
    run("--only", "real_data")
    before = (tmp_path / "real_data.md").read_bytes()
    monkeypatch.setattr(js, "mccv", None)
    del sets["secom"]
    with pytest.raises(SystemExit, match="for want of data: manufacturing"):
        run("--only", "real_data", "manufacturing", "--resume")
    assert (tmp_path / "real_data.md").read_bytes() == before
