"""What the library leaves behind in its process, and work that it refuses at once."""

import functools
import gc
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from jax.extend.backend import get_backend
from threadpoolctl import threadpool_info, threadpool_limits

import jaxsparse as js
from jaxsparse._runtime import compiling
from jaxsparse._runtime.batching import worker_threads
from tests.problems import make

X, y = make("tall")


@pytest.fixture
def quick_collections():
    """Each would otherwise go through all that earlier tests have traced."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("quick_collections")
@pytest.mark.parametrize("kind", ["_without_loops", "_with_loops", "_nested", "_whole"])
def test_old_programs_are_dropped_and_the_users_are_not(kind, monkeypatch, compilations):
    assert getattr(compiling, kind).cache_parameters()["maxsize"] <= 256
    monkeypatch.setattr(compiling, kind, functools.lru_cache(4)(compiling._jitted))
    decorate = (
        compiling.in_stages
        if kind == "_whole"
        else compiling.stage(has_loops=kind == "_with_loops")
    )
    own, double = jax.jit(lambda x: x + 1), decorate(lambda x: 2 * x)
    double = double if "loops" in kind else jax.vmap(double)
    own(1.0)
    counts = []
    for size in range(1, 13):
        double(np.ones(size))
        gc.collect()
        counts.append(len(get_backend().live_executables()))
    assert counts[-1] == counts[3] > counts[0]
    compilations.clear()
    own(2.0), double(np.zeros(12))
    assert not compilations


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_is_told_to_spawn():
    fit = js.fit_rvm(X, y)
    calls = [functools.partial(js.fit_cv, X, y), functools.partial(fit.predict, X)]
    calls += [functools.partial(js.simulate, "independent"), functools.partial(js.mccv, X, y)]
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def work():
        for call in calls:
            try:
                call()
            except RuntimeError as error:
                writer.send(str(error))

    child = context.Process(target=work)
    child.start()
    try:
        for _ in calls:
            assert reader.poll(30) and "spawn" in reader.recv()
    finally:
        child.kill()


def blas_threads():
    return [own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"]


def test_overlapping_calls_give_the_blas_its_threads_back():
    assert scipy.linalg.det(np.eye(2)) == 1  # which loads its library
    before, (first_in, second_in, first_out) = blas_threads(), (threading.Event() for _ in range(3))

    def first():
        with worker_threads(1):
            first_in.set()
            second_in.wait(30)
        first_out.set()

    def second():
        first_in.wait(30)
        with worker_threads(1):
            second_in.set()
            first_out.wait(30)
            return blas_threads()

    with ThreadPoolExecutor(2) as pool:
        _, during = [call.result() for call in [pool.submit(first), pool.submit(second)]]
        assert during == [1] * len(before) and blas_threads() == before
        with threadpool_limits(1, "blas"):  # no thread of ours holds on to the right to set it
            assert blas_threads() == during


@pytest.mark.parametrize(
    ("function", "name"),
    [
        *((f, "n_lambdas") for f in (js.fit_path, js.fit_cv, js.mccv, js.stability_selection)),
        *((f, "n_repeats") for f in (js.fit_cv, js.mccv, js.select_features, js.permutation_test)),
        (js.permutation_test, "n_permutations"),
        (js.stability_selection, "n_pairs"),
        (js.tune_penalty, "n_steps"),
        (js.mccv, "n_splits"),
        (functools.partial(js.fit_cv, folds=np.arange(120) % 3), "n_folds"),
    ],
)
def test_a_huge_count_is_refused_by_name(function, name):
    with pytest.raises(ValueError, match=f"{name} is 1,000,000,000.*lower {name} to at most"):
        function(X, y, **{name: 10**9})


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.coo_array])
@pytest.mark.parametrize("width", [10**9, 2 * 10**9, 10**12])
def test_a_sparse_matrix_of_huge_width_is_refused(kind, width):
    wide = kind((np.ones(120), (np.arange(120), np.arange(120))), (120, width))
    for function in (js.fit_path, js.fit_rvm, js.mccv, js.fit_forward):
        with pytest.raises(ValueError, match=rf"X has shape \(120, {width}\)"):
            function(wide, y)
