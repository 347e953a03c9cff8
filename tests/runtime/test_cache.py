"""Programs and traces that are kept between runs."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import compilation_cache

import jaxsparse as js
from jaxsparse._families import FAMILIES
from jaxsparse._inputs import cache
from jaxsparse._path.records import n_distinct
from jaxsparse._runtime import compiling, traces
from tests.problems import make

QUICKEST = "jax_persistent_cache_min_compile_time_secs"
SCRIPT = """
import json, sys, warnings, jax, numpy as np, jaxsparse as js
from jaxsparse._path import walk
warnings.simplefilter("error")
events, certify, traced = [], walk._certify, []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
walk._certify = lambda *given: traced.append(1) or certify(*given)
X = np.random.default_rng(0).normal(size=(40, 30))
cv = js.fit_cv(X, X[:, 0] > X[:, 1], n_folds=3)
counts = [events.count(name) for name in ("compile_requests_use_cache", "cache_hits")]
heavy = {"optax", "pandas", "sklearn", "matplotlib", "scipy.optimize"} & set(sys.modules)
print(json.dumps([counts[0] - counts[1], len(traced), cv.coef.tolist(), sorted(heavy)]))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """As in a process where the user has made no choice."""
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda _: tmp_path)
    monkeypatch.delenv("JAXSPARSE_CACHE", raising=False)
    earlier = {name: jax.config.values[name] for name in ("jax_compilation_cache_dir", QUICKEST)}
    jax.config.update("jax_compilation_cache_dir", None)
    jax.config.update(QUICKEST, 1.0)
    compilation_cache.reset_cache()
    yield tmp_path / "programs"
    for name, value in earlier.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def new_run(function, *arguments):
    """As the first call of a process."""
    compiling._without_loops.cache_clear()
    return compiling.stage()(function)(*arguments)


def doubled(x):
    return 2 * x


def test_a_second_run_neither_compiles_nor_traces_and_answers_alike(tmp_path):
    env = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    env |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}

    def run():
        done = subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    first, second = run(), run()
    assert first[0] > 5 and first[1] > 0 and any(first[2])
    assert second == [0, 0, first[2], []]


@pytest.mark.parametrize("damage", [lambda b: b[:50], lambda b: b"", lambda b: b[:-9] + b"?" * 9])
@pytest.mark.filterwarnings("error")
def test_a_damaged_entry_is_replaced_in_silence(folder, damage):
    new_run(doubled, np.float32(3))
    damaged = {entry: damage(entry.read_bytes()) for entry in folder.iterdir()}
    assert damaged
    for entry, stored in damaged.items():
        entry.write_bytes(stored)
    assert new_run(doubled, np.float32(3)) == 6
    assert all(entry.read_bytes() != stored for entry, stored in damaged.items())


@pytest.mark.filterwarnings("error")
def test_a_folder_that_cannot_be_written_changes_no_answer(folder):
    folder.write_text("a file, which not even root can write into")
    assert new_run(doubled, np.float32(3)) == 6
    assert js.fit_glm([[-1.0], [1.0]], [0.0, 4.0], 0.5, family="gaussian").converged


@pytest.mark.parametrize("choice", ["variable", "folder", "switch"])
@pytest.mark.parametrize("is_late", [False, True])
def test_the_users_choice_wins(folder, choice, is_late, monkeypatch, request):
    if is_late:
        new_run(doubled, np.ones(2))
        assert jax.config.values[QUICKEST] < 1e-6
    kept, theirs = set(folder.glob("*")), folder.parent / "theirs"
    if choice == "variable":
        monkeypatch.setenv("JAXSPARSE_CACHE", "0")
    elif choice == "folder":
        jax.config.update("jax_compilation_cache_dir", str(theirs))
    else:
        request.addfinalizer(lambda: jax.config.update("jax_enable_compilation_cache", True))
        jax.config.update("jax_enable_compilation_cache", False)
    new_run(doubled, np.ones(3))
    assert set(folder.glob("*")) == kept and jax.config.values[QUICKEST] == 1
    assert theirs.exists() == (choice == "folder")


def test_another_kind_of_cpu_has_entries_of_its_own(folder, monkeypatch):
    cache.Store(folder).put("key", b"program")
    assert cache.Store(folder).get("key") == b"program"
    monkeypatch.setattr(cache, "_kind_of_cpu", lambda: "another")
    assert cache.Store(folder).get("key") is None


def test_the_least_recently_used_go_first_and_nothing_else_does(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 10_000)
    store = cache.Store(folder)
    store.put("favourite", bytes(900))
    (folder / "notes").write_text("the user's")
    for number in range(40):
        store.put(str(number), bytes(900))
        os.utime(store._entry(str(number)), (number, number))
        assert store.get("favourite") == bytes(900)
        assert sum(entry.stat().st_size for entry in folder.glob("*-cache")) <= 10_000
    assert store.get("39") and not store.get("0") and (folder / "notes").exists()


def test_a_reader_never_sees_part_of_an_entry(folder):
    cache.Store(folder).put("key", bytes(10**6))

    def write_and_read(number):
        (store := cache.Store(folder)).put("key", bytes([number]) * 10**6)
        return store.get("key")

    with ThreadPoolExecutor(4) as pool:
        assert all(len(set(found[::999])) == 1 for found in pool.map(write_and_read, range(40)))


def test_a_trace_is_known_by_all_that_decides_it(monkeypatch):
    def key(identity):
        return traces._describe(identity)[0]

    binomial, usual = FAMILIES["binomial"], key(FAMILIES["binomial"])
    assert key(type(binomial)()) == usual
    assert len({usual, key(FAMILIES["gaussian"]), key(1), key(1.0), key(True)}) == 5
    with jax.enable_x64(True):
        assert key(binomial) != usual
    monkeypatch.setattr(traces, "_code", lambda: "another release")
    assert key(binomial) != usual


def test_code_of_the_users_is_traced_in_every_run(folder):
    """It may have changed, under the same name."""
    for factor in (2, 3):
        source = {}
        exec(f"def scaled(x): return {factor} * x", {"__name__": "__main__"}, source)
        assert new_run(source["scaled"], jnp.ones(())) == factor


@pytest.mark.parametrize("fit", [js.fit_path, js.fit_rvm])
def test_a_kept_trace_answers_as_a_fresh_one(fit, folder, monkeypatch):
    X, y = make("tall")

    def run():
        for programs in (compiling._with_loops, compiling._without_loops):
            programs.cache_clear()
        return fit(X, y)

    run()
    with monkeypatch.context() as patch:
        patch.setattr(traces, "_export", lambda *_: pytest.fail("a trace was not kept"))
        kept = run()
    monkeypatch.setenv("JAXSPARSE_CACHE", "0")
    fresh = run()
    assert jax.tree.structure(kept) == jax.tree.structure(fresh)
    np.testing.assert_allclose(kept.coef, fresh.coef, atol=1e-5)


def test_a_threshold_that_the_user_sets_later_stays(folder):
    new_run(doubled, np.ones(2))
    jax.config.update("jax_compilation_cache_dir", str(folder.parent / "theirs"))
    jax.config.update(QUICKEST, 0)
    new_run(doubled, np.ones(5))
    assert jax.config.values[QUICKEST] == 0 and any((folder.parent / "theirs").iterdir())


@pytest.mark.parametrize("after_a_fit", [False, True])
def test_no_trace_is_kept_once_the_source_has_changed(folder, after_a_fit, monkeypatch):
    keys, put = [], cache.Store.put
    monkeypatch.setattr(cache.Store, "put", lambda *given: keys.append(given[1]) or put(*given))
    new_run(n_distinct, np.ones(2))
    assert any(key.startswith("trace") for key in keys)
    keys.clear()
    (folder.parent / "edited.py").touch()
    monkeypatch.setattr(traces, "_PACKAGE", folder.parent)
    if not after_a_fit:
        traces._code.cache_clear()
    assert new_run(n_distinct, np.float32([3, 2, 2])) == 2
    assert keys and not any(key.startswith("trace") for key in keys)
