"""Studies that are stopped, resumed, extended, and spread over processes."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse._runtime import checkpoint, devices
from jaxsparse._runtime.driver import Job
from tests import survivor
from tests.accelerator import accelerator_widths
from tests.resampling.test_study import SETTINGS
from tests.saved.make import HERE, X, y

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")
RVM = {"methods": "rvm", "n_splits": 40}


def assert_same(study, expected, atol=0):
    np.testing.assert_array_equal(study.train, expected.train)
    for method in expected:
        for field in ("coef", "intercept", "lam", "auc", "log_loss", "status"):
            found, wanted = (getattr(side[method], field) for side in (study, expected))
            np.testing.assert_allclose(found, wanted, rtol=0, atol=atol)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def splits_run(monkeypatch):
    seen, run = [], Job.run
    monkeypatch.setattr(Job, "run", lambda job, n: (seen.extend(n), run(job, n))[1])
    return seen


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_stopped_study_carries_on(stop, tmp_path, monkeypatch, splits_run):
    def fsync(_):
        if len(list(tmp_path.glob("chunk-*"))) == 4:
            raise stop

    settings = SETTINGS | {"n_splits": 40}
    with monkeypatch.context() as patch, pytest.raises(type(stop)):
        patch.setattr(os, "fsync", fsync)
        js.mccv(X, y, checkpoint=tmp_path, **settings)
    splits_run.clear()
    resumed = js.mccv(X, y, checkpoint=tmp_path, **settings)
    assert 0 < len(splits_run) < 40
    assert_same(resumed, js.mccv(X, y, **settings))


def test_more_splits_add_to_a_study_and_fewer_take_from_it(tmp_path, splits_run):
    for n_splits in (5, 40, 20):
        study = js.mccv(X, y, checkpoint=tmp_path, **RVM | {"n_splits": n_splits})
    assert splits_run == list(range(40))
    assert_same(study, js.mccv(X, y, **RVM | {"n_splits": 20}))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"X": X + np.eye(*X.shape)}, "X differs"),
        ({"positive_class": 0}, "y differs"),
        ({"sample_weight": 1 + y}, "sample_weight differs"),
        ({"key": 1}, r"key .* was \[0, 0\], and is now \[0, 1\]"),
        ({"train_fraction": 0.5}, "train_fraction was 0.7, and is now 0.5"),
        ({"tol": 1e-3}, "method 'rvm': tol was 1e-05, and is now 0.001"),
        ({"keep": [2]}, "keep differs"),
        ({"methods": {"rvm": "forward"}}, "method 'rvm': threshold was None"),
        ({"methods": {"rvm": lambda X, y: (X[0], y[0])}}, "method 'rvm' differs"),
    ],
)
def test_another_study_is_refused_by_name_and_changes_nothing(change, named, tmp_path):
    js.mccv(X, y, checkpoint=tmp_path, **RVM)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"another study.*{named}"):
        js.mccv(**{"X": X, "y": y} | RVM | change, checkpoint=tmp_path)
    assert contents(tmp_path) == before


def test_a_study_that_cannot_fit_leaves_the_folder_free_for_a_smaller_one(tmp_path):
    with pytest.raises(ValueError, match="memory_budget"):
        js.mccv(np.hstack([X, X]), y, checkpoint=tmp_path, memory_budget=1000, **RVM)
    assert js.mccv(X, y, checkpoint=tmp_path, **RVM).converged


def test_a_function_is_known_by_what_it_computes(tmp_path, splits_run):
    def run(scale):
        methods = {"own": lambda X, y: (scale * X[0], y[0])}
        return js.mccv(X, y, methods=methods, n_splits=2, checkpoint=tmp_path)

    assert_same(run(np.ones(8, np.float32)), run(np.ones(8, np.float32)))
    assert splits_run == [0, 1]
    with pytest.raises(ValueError, match="method 'own' differs"):
        run(np.arange(8, dtype=np.float32))


def test_after_an_upgrade_a_function_is_known_by_its_results(tmp_path, splits_run, monkeypatch):
    def run(function, n_splits):
        return js.mccv(X, y, methods={"own": function}, n_splits=n_splits, checkpoint=tmp_path)

    def retraced(X, y):
        return X[0] + X[0], y[0]

    first, saved = run(lambda X, y: (2 * X[0], y[0]), 2), contents(tmp_path)
    with pytest.raises(ValueError, match="method 'own' differs"):
        run(retraced, 3)
    monkeypatch.setitem(checkpoint._LIBRARIES, "jaxsparse", "next")
    with pytest.raises(ValueError, match="method 'own' differs, and gives other results"):
        run(lambda X, y: (2.1 * X[0], y[0]), 3)
    assert contents(tmp_path) == saved
    np.testing.assert_array_equal(run(retraced, 3)["own"].coef[:2], first["own"].coef)
    assert splits_run == [0, 1, 2]


def test_a_split_that_did_not_converge_need_not_repeat(tmp_path, monkeypatch):
    def run(function, folder=tmp_path):
        return js.mccv(X, y, methods={"own": function}, n_splits=3, checkpoint=folder)["own"]

    first_split = run(lambda X, y: (X.sum(0), y[0]), None).coef[0]

    def on_first_split(value, scale=1):
        def function(X, y):
            is_first = jnp.allclose(X.sum(0), first_split, atol=1e-3)
            return jnp.where(is_first, value, scale * X[0]), y[0]

        return function

    with pytest.warns(js.ConvergenceWarning, match="1 of 3"):
        run(on_first_split(np.nan))
        monkeypatch.setitem(checkpoint._LIBRARIES, "jaxsparse", "next")
        run(on_first_split(1.0))
    with pytest.raises(ValueError, match="gives other results"):
        run(on_first_split(np.nan, scale=2))


def test_a_function_whose_globals_changed_is_compiled_again():
    scale = [1.0]

    def own(X, y):
        return scale[0] + 0 * X[0], y[0]

    for scale[0] in (1.0, 2.0):
        assert np.all(js.mccv(X, y, methods={"own": own}, n_splits=2)["own"].coef == scale[0])


def test_another_way_of_drawing_splits_is_refused(tmp_path):
    js.mccv(X, y, checkpoint=tmp_path, **RVM)
    with jax.threefry_partitionable(False), pytest.raises(ValueError, match="splits differs"):
        js.mccv(X, y, checkpoint=tmp_path, **RVM)


def test_a_damaged_chunk_runs_again_and_a_newer_checkpoint_is_refused(tmp_path, monkeypatch):
    expected = js.mccv(X, y, checkpoint=tmp_path, **RVM)
    chunk = sorted(tmp_path.glob("chunk-*"))[1]
    chunk.write_bytes(chunk.read_bytes()[:-30])
    with pytest.warns(UserWarning, match="its splits run again"):
        assert_same(js.mccv(X, y, checkpoint=tmp_path, **RVM), expected)
    monkeypatch.setattr(checkpoint, "VERSION", 0)
    with pytest.raises(ValueError, match="newer jaxsparse"):
        js.mccv(X, y, checkpoint=tmp_path, **RVM)


@pytest.mark.parametrize("folder", sorted(HERE.glob("v*/checkpoint")), ids=lambda f: f.parent.name)
def test_released_checkpoints_resume(folder, tmp_path, splits_run):
    settings = SETTINGS | {"n_splits": 2}
    shutil.copytree(folder, tmp_path / "c")
    with pytest.raises(ValueError, match="To resume it, pass protocol='paper'"):
        js.mccv(X, y, checkpoint=tmp_path / "c")
    study = js.mccv(
        X, y, methods=["lasso", "forward", "rvm"], checkpoint=tmp_path / "c", **settings
    )
    assert not splits_run
    assert_same(study, js.mccv(X, y, **settings), atol=2e-3)


def test_chunks_follow_the_budget_and_keep_their_width_on_resuming():
    assert devices.first_schedule(100, 2**20, budget=1.5 * 2**20).n_threads == 1
    with accelerator_widths():
        assert devices.first_schedule(100, 2**20, budget=10 * 2**20).width == 10
        assert devices.first_schedule(100, 2**20, budget=10 * 2**20, width=7).width == 7
        assert devices.first_schedule(100, 2**20, budget=5 * 2**20, width=7).width == 5


@pytest.fixture
def launch(tmp_path):
    started = []

    def launch(count=0, **popen):
        """One plain process, or a cluster of `count` with two devices each."""
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        devices = {"JAX_NUM_CPU_DEVICES": "2"} if count else {}
        command = [sys.executable, "-m", "tests.survivor"]
        processes = [
            subprocess.Popen(
                [*command, tmp_path / f"{i}.npz", tmp_path / "c", *map(str, [port, count, i])],
                cwd=Path(__file__).parents[2],
                env=os.environ | devices | {"JAX_PLATFORMS": "cpu"},
                **popen,
            )
            for i in range(count or 1)
        ]
        started.extend(processes)
        return processes

    yield launch
    for process in started:
        process.kill()


def wait_for_another_chunk(folder, process):
    count, deadline = len(list(folder.glob("chunk-*"))), time.monotonic() + 200
    while len(list(folder.glob("chunk-*"))) == count:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("n_kills", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_a_study_killed_at_random_moments_equals_the_uninterrupted_one(n_kills, launch, tmp_path):
    for delay in np.random.default_rng(0).uniform(0, 0.1, n_kills):
        (process,) = launch()
        wait_for_another_chunk(tmp_path / "c", process)
        time.sleep(delay)
        process.kill()
        assert process.wait() != 0
    assert_same(survivor.study(checkpoint=tmp_path / "c"), survivor.study())


@pytest.mark.parametrize("victim", [1, pytest.param(0, marks=pytest.mark.slow)])
def test_a_cluster_ends_when_a_process_dies_and_resumes(victim, launch, tmp_path):
    processes = launch(2)
    wait_for_another_chunk(tmp_path / "c", processes[0])
    processes[victim].kill()
    assert processes[1 - victim].wait(timeout=6 * survivor.HEARTBEAT) != 0
    assert not list(tmp_path.glob("*.npz"))
    count = 2 if victim else 3
    assert [process.wait(timeout=200) for process in launch(count)] == [0] * count
    for number in range(count):
        assert_same(js.load(tmp_path / f"{number}.npz"), survivor.study(), atol=1e-9)


@pytest.mark.parametrize(
    "function",
    ["mccv", *(pytest.param(f, marks=pytest.mark.slow) for f in survivor.OTHER_STUDIES)],
)
def test_one_process_with_bad_data_ends_them_all(function, launch, monkeypatch):
    monkeypatch.setenv("STUDY", function)
    monkeypatch.setenv("PROCESS_WITH_A_GAP", "1")
    for process in launch(2, stderr=subprocess.PIPE):
        assert b"1 missing value" in process.communicate(timeout=100)[1]


def test_a_folder_in_the_home_loses_what_a_kill_cut_short(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    js.mccv(X, y, checkpoint="~/c", **RVM | {"n_splits": 5})
    for name in (f".{'a1' * 16}.partial", ".notes.partial"):
        (tmp_path / "c" / name).touch()
    js.mccv(X, y, checkpoint="~/c", **RVM)
    assert [path.name for path in (tmp_path / "c").glob(".*")] == [".notes.partial"]


def test_a_checkpoint_from_before_steps_were_counted_takes_more_splits(tmp_path, splits_run):
    shutil.copytree(HERE / "v1" / "checkpoint", tmp_path / "c")
    methods = ["lasso", "forward", "rvm"]
    study = js.mccv(X, y, methods=methods, checkpoint=tmp_path / "c", **SETTINGS | {"n_splits": 3})
    assert splits_run == [2, 2, 2]
    assert study.n_steps == -1
    assert all(list(np.sign(study[method].n_steps)) == [-1, -1, 1] for method in methods)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_method_can_be_added_to_a_finished_study(version, tmp_path, splits_run):
    folder = shutil.copytree(HERE / version / "checkpoint", tmp_path / "c")
    chunks = {name: data for name, data in contents(folder).items() if name.startswith("chunk")}
    settings, added = SETTINGS | {"n_splits": 2}, {"rvm: 2": ("rvm", {"tol": 0.1})}
    study = js.mccv(X, y, methods=added | {"rvm": "rvm"}, checkpoint=folder, **settings)
    assert sorted(splits_run) == [0, 1] and chunks.items() < contents(folder).items()
    assert_same(study, js.mccv(X, y, methods=added, **settings))
    splits_run.clear()
    every = {"forward": "forward", "lasso": "lasso"} | added
    assert_same(
        js.mccv(X, y, methods=every, checkpoint=folder, **settings),
        js.mccv(X, y, methods=added, checkpoint=folder, **settings),
    )
    assert not splits_run
    with pytest.raises(ValueError, match=r"tol was 0\.1, and is now 0\.2"):
        js.mccv(X, y, methods={"rvm: 2": ("rvm", {"tol": 0.2})}, checkpoint=folder, **settings)
    with pytest.raises(ValueError, match="y differs"):
        js.mccv(X, 1 - y, methods={"new": "rvm"}, checkpoint=folder, **settings)
