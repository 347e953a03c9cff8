"""What an eager call compiles, and what `explain` says of it."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import jaxsparse as js
from jaxsparse._families.reading import read_rows
from jaxsparse._inputs.buckets import bucket
from jaxsparse._path import legs, walk
from jaxsparse._runtime.compiling import compiler_options
from jaxsparse._rvm.options import RVMOptions
from jaxsparse._rvm.pipeline import solve_rvm
from jaxsparse._rvm.plan import plan_rvm
from tests.accelerator import accelerator_widths
from tests.certificates import assert_certified, assert_rvm_certified
from tests.problems import make
from tests.resampling.test_study import run_on_devices

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at the small end")
X, y = make("wide")
CV = {"n_folds": 4, "n_repeats": 2, "n_lambdas": 20}
FITS = {"fit_path": {}, "fit_glm": {"lam": 0.05}, "fit_cv": CV, "fit_rvm": {}}


@given(n=st.integers(1, 10**5), p=st.integers(1, 10**5))
def test_padding_costs_less_the_larger_x_is(n, p):
    rows, columns = bucket(n, p)
    assert rows >= n and columns >= p
    if min(n, p) > 12:
        most = 2.3 if n * p <= 2**17 else 1.6 if n * p <= 2**19 else 1.28 if n * p <= 2**24 else 1
        assert rows * columns <= most * n * p


def test_a_loop_over_sizes_meets_a_handful_of_shapes():
    assert len({bucket(100 + 5 * i, 300 + 10 * i) for i in range(12)}) <= 3


@pytest.mark.parametrize("name", FITS)
def test_a_nearby_shape_compiles_nothing_and_keeps_its_own(name, compilations):
    getattr(js, name)(X, y, **FITS[name])
    compilations.clear()
    fit = getattr(js, name)(X[:37, :70], y[:37], **FITS[name])
    assert not compilations
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(fit))
    abstract = jax.eval_shape(lambda X: getattr(js, name)(X, y[:37], **FITS[name]), X[:37, :70])
    chex.assert_trees_all_equal_shapes_and_dtypes(fit, abstract)
    check = assert_rvm_certified if name == "fit_rvm" else assert_certified
    check(getattr(fit, "path", fit), X[:37, :70], y[:37])


def test_padding_does_not_count_as_rows_or_features():
    for n, p, ratio in [(40, 40, 1e-4), (39, 40, 1e-2)]:
        path = js.fit_path(X[:n, :p], y[:n], family="gaussian", n_lambdas=2)
        np.testing.assert_allclose(path.lambdas[1] / path.lambdas[0], ratio, rtol=1e-4)
    assert js.explain(X, y, js.fit_rvm).plan["rvm"] == ("search of 40",)


@pytest.mark.parametrize(
    "options",
    [
        {"standardize": False},
        {"fit_intercept": False},
        {"offset": X[:, 0] / 10},
        {"sample_weight": 1 + y},
        {"penalty_factor": np.linspace(1, 2, 90)},
        {"lower": 0, "l1_ratio": 0.5},
        {"tol": 1e-5, "max_steps": 400},
        {"positive_class": 0},
    ],
    ids=lambda options: "-".join(options),
)
def test_options_that_keep_the_structure_share_the_programs(options, compilations):
    js.fit_path(X, y, lambda_min_ratio=0.1)
    compilations.clear()
    js.fit_path(X, y, lambda_min_ratio=0.2, **options)
    assert not compilations


def test_a_first_call_compiles_each_stage_once_and_answers_as_later_ones_do():
    compiled, options = [], CV | {"n_lambdas": 17}  # no other test has this grid

    def listen(event, _seconds, fun_name="", **_):
        compiled.extend([fun_name] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    first = js.fit_cv(X, y, lambda_min_ratio=0.1, **options)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert "jit(advance)" in compiled and len(set(compiled)) == len(compiled)
    js.fit_cv(X[:, :1] + 0.01 * X, y, **options)
    chex.assert_trees_all_equal(js.fit_cv(X, y, lambda_min_ratio=0.1, **options), first)


def test_calls_from_several_threads_agree_and_leave_blas_as_it_was():
    expected = js.fit_cv(X, y, **CV)
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        for found in pool.map(lambda _: js.fit_cv(X, y, **CV), range(16)):
            chex.assert_trees_all_equal(found, expected)
        assert threadpool_info() == before


@pytest.mark.parametrize("name", ["fit_path", "fit_glm", "fit_cv"])
def test_a_direct_call_factorises_on_one_thread(name, monkeypatch):
    owner, stage = (legs, "_advance") if name == "fit_cv" else (walk, "advance")
    fit, advance, threads = getattr(js, name), getattr(owner, stage), set()
    fit(X, y, **FITS[name])

    def watched(*arguments):
        threads.update(lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas")
        return advance(*arguments)

    monkeypatch.setattr(owner, stage, watched)
    with threadpool_limits(2, user_api="blas"):
        fit(X, y, **FITS[name])
    assert threads == {1}


def test_an_array_stays_on_its_device():
    script = """
import jax, numpy as np, jaxsparse as js
from jaxsparse._families.reading import read_rows
from jaxsparse._models.path import PathModel
from tests.problems import make
X, y = make("wide")
there = jax.device_put(np.float32(X), jax.devices()[1])
assert read_rows(there, y)[0].X is there
cv = js.fit_cv(there, y, n_folds=3, n_lambdas=8)
assert all(leaf.devices() == there.devices() for leaf in jax.tree.leaves(cv))
np.testing.assert_allclose(cv.predict(X), cv.predict(there), atol=1e-6)
"""
    run_on_devices(2, script)


def test_a_gap_in_a_device_array_is_named():
    with pytest.raises(ValueError, match="row 2, column 3"):
        js.fit_path(jax.numpy.asarray(X, np.float32).at[2, 3].set(np.nan), y)


@pytest.mark.parametrize(
    ("options", "function", "n_fits"),
    [
        ({}, "fit_path", 1),
        ({"lam": 0.1}, "fit_glm", 1),
        (CV, "fit_cv", 9),
        ({"folds": np.arange(40) % 3}, "fit_cv", 4),
        ({"method": "fixed_point"}, "fit_rvm", 6),
        ({"function": js.fit_rvm}, "fit_rvm", 6),
        ({"function": "mccv"}, "mccv", 1000),
        ({"n_splits": 5, "row_groups": np.arange(40) // 2, "n_folds": 3}, "mccv", 5),
    ],
)
def test_explain_compiles_nothing(options, function, n_fits, compilations):
    on_device = jax.device_put(np.float32(X[:, :77]))
    compilations.clear()
    said = js.explain(on_device, y, **options)
    assert not compilations
    assert (said.function, said.n_fits) == (function, n_fits)
    assert 1 <= said.width <= n_fits
    assert function in repr(said) and all(steps[-1] in repr(said) for steps in said.plan.values())


def test_explain_follows_the_shape_the_penalty_and_the_budget():
    assert js.explain(X, y).plan["lasso"][0].startswith("active set")
    assert js.explain(*make("tall")).plan["lasso"][0].startswith("shared Hessian")
    assert js.explain(X, y, penalty="mcp").plan["mcp"] == ("quasi-Newton on 95", "proximal Newton")
    with accelerator_widths():
        ample = js.explain(X, y, js.mccv, methods="rvm", n_splits=100)
        tight = js.explain(
            X, y, js.mccv, methods="rvm", n_splits=100, memory_budget=ample.memory / 10
        )
    assert (ample.width, tight.width) == (100, 10)
    with pytest.raises(TypeError, match="'weights'"):
        js.explain(X, y, weights=y)


def test_explains_memory_is_near_the_compilers():
    X, y = np.ones((300, 3000), np.float32), np.arange(300) % 2
    used = jax.jit(js.fit_path).lower(X, y).compile().memory_analysis()
    total = used.argument_size_in_bytes + used.temp_size_in_bytes + used.output_size_in_bytes
    assert 0.8 * total < js.explain(X, y).memory < 2.5 * total


def test_padded_slots_do_not_enlarge_the_rvm():
    data, given = read_rows(X, y)
    options = RVMOptions.checked(data, **given)
    plan = plan_rvm(X.shape, options, pads=True)
    assert (plan.max_features, plan.capacities) == (40, (49,))
    plan = dataclasses.replace(plan, max_features=np.int32(2))
    found = solve_rvm(data.for_solver(plan.shape), options, plan)
    assert np.count_nonzero(found.predictor.coef) == 2
    assert found.status == js.Status.MAX_FEATURES.value


@pytest.mark.parametrize("backend", ["cpu", "gpu", "tpu"])
@pytest.mark.parametrize("has_loops", [True, False])
def test_the_compiler_knows_every_option(backend, has_loops, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jaxsparse._runtime.compiling.platform", lambda: backend)
        options = compiler_options(is_small=True, has_loops=has_loops)
    assert ("xla_gpu_autotune_level" in options) == (backend == "gpu")
    assert jax.jit(lambda x: 2 * x, compiler_options=options)(2) == 4
