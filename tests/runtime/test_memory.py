"""What the memory policy makes of a device, a container and a budget."""

import functools
import types

import jax
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse._inputs import memory
from jaxsparse._runtime import devices
from jaxsparse._runtime.policy import room
from tests.accelerator import accelerator_widths
from tests.problems import make

GIB = 2**30


@pytest.mark.parametrize(
    ("statistics", "usable"),
    [
        ({"bytes_limit": 60 * GIB, "bytes_in_use": 0}, 51),
        ({"bytes_limit": 60 * GIB, "bytes_in_use": 50 * GIB}, 10),
        ({"bytes_limit": 0, "bytes_in_use": GIB}, 13.6),  # cuda_async, without preallocation
        (None, 13.6),  # the platform's allocator
    ],
)
def test_every_allocator_gets_a_batch_that_suits_the_device(statistics, usable, monkeypatch):
    gpu = types.SimpleNamespace(platform="gpu", memory_stats=lambda: statistics)
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [gpu])
    monkeypatch.setattr(memory, "host_memory", lambda: memory.Memory(GIB // 2, GIB // 2))
    assert room() == pytest.approx(usable * GIB)
    assert devices.first_schedule(int(usable), GIB).width == int(usable)
    assert room(40 * GIB) == (10 if usable == 10 else 40) * GIB


@pytest.mark.parametrize(
    ("line", "folder", "names", "prefix"),
    [
        ("0::/", "", ("memory.max", "memory.current"), ""),
        ("0::/job/step", "job", ("memory.max", "memory.current"), ""),
        (
            "4:memory:/docker/1f",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
            "total_",
        ),
    ],
)
def test_a_containers_limit_counts(line, folder, names, prefix, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(f"2:cpu,cpuacct:/\n{line}\n")
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (group := tmp_path / folder).mkdir(exist_ok=True)
    for name, mebibytes in zip(names, (200, 150), strict=True):
        (group / name).write_text(f"{mebibytes * 2**20}\n")
    cache = (f"{prefix}{kind}_file {50 * 2**20}\n" for kind in ("active", "inactive"))
    (group / "memory.stat").write_text("anon 1\n" + "".join(cache))
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_ALL_GROUPS", tmp_path)
    assert memory.host_memory() == (200 * 2**20, 150 * 2**20)
    with pytest.raises(ValueError, match=r"has 0\.1 GiB free"):
        js.simulate("independent", n=10_000, p=10_000)


@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_a_budget_bounds_the_folds_that_run_at_once(shape):
    X, y = make(shape)
    with accelerator_widths():
        ample = js.explain(X, y, n_repeats=10)
        tight = js.explain(X, y, n_repeats=10, memory_budget=ample.memory / 4)
    assert ample.width == 101 and 10 < tight.width < 30


def test_a_study_takes_its_folds_one_by_one_before_it_refuses_a_budget():
    X, y = np.zeros((200, 10_000), np.float32), np.arange(200) % 2
    with accelerator_widths():
        assert js.explain(X, y, js.mccv, methods="lasso", memory_budget=15e6).width == 1


def test_a_budget_leaves_the_curve_as_it_was():
    X, y = make("tall")
    budget = js.explain(X, y, js.fit_cv, n_lambdas=12).memory / 2
    ample, tight = (js.fit_cv(X, y, n_lambdas=12, memory_budget=b) for b in (None, budget))
    assert js.explain(X, y, js.fit_cv, n_lambdas=12, memory_budget=budget).width < 11
    np.testing.assert_allclose(tight.mean, ample.mean, rtol=1e-3)


def test_a_budget_bounds_a_users_map():
    X, outcomes = (jax.ShapeDtypeStruct(shape, np.float32) for shape in ((200, 20), (64, 200)))

    def held(budget):
        def probes(X, outcomes):
            return jax.vmap(lambda y: js.fit_rvm(X, y, memory_budget=budget).coef)(outcomes)

        return jax.jit(probes).lower(X, outcomes).compile().memory_analysis().temp_size_in_bytes

    with accelerator_widths():
        assert held(2**20) < 2**20 < held(2**30)


@pytest.mark.parametrize(
    "function",
    [
        *(js.fit_path, js.fit_cv, js.fit_rvm, js.fit_forward, js.tune_penalty),
        *(js.stability_selection, js.mccv, functools.partial(js.fit_constrained, t=1.0)),
    ],
)
@pytest.mark.parametrize(
    ("budget", "message"), [(100, "raise it"), ("8GB", "in bytes"), (-1, "positive")]
)
def test_a_budget_that_cannot_be_kept_is_refused(function, budget, message):
    with pytest.raises(ValueError, match=f"memory_budget.*{message}"):
        function(*make("wide"), memory_budget=budget)
