"""The fit functions under jit, vmap and scan."""

import contextlib
import functools
import re

import chex
import jax
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse._design.dense import dense_columns
from jaxsparse._inputs.checks import as_key
from jaxsparse._inputs.data import Source
from jaxsparse._models.cv import CVModel
from jaxsparse._models.rvm import RVMModel
from jaxsparse._numerics import control
from jaxsparse._path import walk
from jaxsparse._resampling.study.one_split import run_split
from jaxsparse._resampling.study.splits import draw_splits, plan_strata
from jaxsparse._runtime.devices import on_each_device
from tests import mapped
from tests.accelerator import accelerator_widths
from tests.certificates import assert_certified
from tests.problems import SHAPES, make

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at the small end")

FITS = {
    "path": functools.partial(js.fit_path, n_lambdas=12, tol=1e-10),
    "glm": functools.partial(js.fit_glm, lam=0.02, tol=1e-10),
    "cv": functools.partial(js.fit_cv, n_lambdas=12, n_folds=3, tol=1e-10),
    "rvm": functools.partial(js.fit_rvm, tol=1e-12),
}


def member(batch, index):
    return jax.tree.map(lambda leaf: leaf[index], batch)


@pytest.mark.parametrize("name", FITS)
def test_jit_of_vmap_agrees_with_plain_calls_and_compiles_once(name, float64, compilations):
    fit = FITS[name]
    X, y = map(np.stack, zip(*(make("tall", seed=seed) for seed in range(5)), strict=True))
    y = 2 * y - 1
    X[3, 0, 0], y[4] = np.nan, 1
    batched = jax.jit(jax.vmap(fit))
    batch = batched(X, y)
    for index in range(3):
        chex.assert_trees_all_close(member(batch, index), fit(X[index], y[index]), atol=1e-5)
    path = batch.path if name == "cv" else batch
    assert np.all(path.status[3:] == js.Status.INVALID_INPUT.value)
    assert np.isnan(path.coef[3:]).all()
    assert "INVALID_INPUT" in repr(batch)
    np.testing.assert_allclose(path.predict(X[0])[1], member(path, 1).predict(X[0]), atol=1e-9)

    assert compilations
    compilations.clear()
    batched(X + 1, -y)
    fit(X[1] + 1, y[0], tol=1e-6, **({} if name == "rvm" else {"l1_ratio": 0.5}))
    assert not compilations


def test_scan_over_a_traced_lambda():
    X, y = make("wide")
    lambdas = np.float32([0.1, 0.01, -1])
    _, fits = jax.lax.scan(lambda _, lam: (None, js.fit_glm(X, y, lam)), None, lambdas)
    assert_certified(member(fits, 0), X, y)
    assert_certified(member(fits, 1), X, y)
    assert fits.status[2] == js.Status.INVALID_INPUT.value


@pytest.mark.parametrize("name", mapped.OVER_OUTCOMES)
@pytest.mark.parametrize("widths", [contextlib.nullcontext, accelerator_widths])
def test_mapping_over_outcomes_and_weights_does_not_copy_x(name, widths):
    probes, shapes, limit = mapped.OVER_OUTCOMES[name]
    with widths():
        assert jax.jit(probes).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < limit


def test_nested_maps_stay_within_an_accelerators_memory():
    probes, shapes, limit = mapped.TWICE_OVER
    with accelerator_widths():
        assert jax.jit(probes).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < limit


def test_a_large_x_is_prepared_in_blocks_to_the_same_effect(monkeypatch):
    X, y = map(np.float32, make("wide"))
    X[:, 3] += 1e3 * y
    weights = np.stack([y / y.sum(), (1 - y) / (1 - y).sum()])

    def prepared(X):
        columns = dense_columns(Source(X, None), np.ones_like(y), True)
        return columns, columns.design.moments(weights)

    whole = jax.jit(prepared)(X)
    monkeypatch.setattr(control, "_LARGEST_WHOLE", 100)
    chex.assert_trees_all_close(jax.jit(lambda X: prepared(X))(X), whole, atol=1e-5)


def test_a_gradient_traces_the_search_once(monkeypatch):
    X, y = make("tall")
    traces, certify = [], walk._certify
    monkeypatch.setattr(walk, "_certify", lambda *given: traces.append(1) or certify(*given))
    # No other test has this shape, so none has left its trace.
    jax.eval_shape(jax.grad(lambda X: js.fit_glm(X, y[:53], 0.02).coef.sum()), X[:53, :7])
    assert len(traces) == 1


def test_pmap():
    X, y = make("tall")
    fits = jax.pmap(lambda y: js.fit_glm(X, y, 0.02))(y[None])
    assert_certified(member(fits, 0), X, y)


@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_accelerator_widths_certify_and_differentiate_in_float32(shape):
    X, y = make(shape)
    weights = np.float32(np.random.default_rng(0).integers(0, 3, (4, len(y))))

    def loss(weights):
        paths = jax.vmap(lambda w: js.fit_path(X, y, sample_weight=w, n_lambdas=12))(weights)
        return paths.deviance_ratio[:, 3].sum(), paths

    narrow, _ = jax.jit(jax.grad(loss, has_aux=True))(weights)
    with accelerator_widths():
        wide, paths = jax.jit(jax.grad(loss, has_aux=True))(weights)
    for index, weight in enumerate(weights):
        assert_certified(member(paths, index), X, y, sample_weight=weight)
    np.testing.assert_allclose(wide, narrow, atol=1e-2 * np.abs(narrow).max())


@pytest.mark.parametrize(("name", "shape"), [("path", "tall"), ("path", "wide"), ("rvm", "wide")])
def test_accelerator_widths_give_the_same_answers(name, shape, float64):
    X, y = make(shape)
    weights = np.random.default_rng(0).integers(0, 3, (4, len(y))).astype(float)
    weights[1, 0] = np.nan
    run = jax.vmap(lambda weight: FITS[name](X, y, sample_weight=weight))
    narrow = run(weights)
    with accelerator_widths():
        wide = run(weights)
    np.testing.assert_array_equal(wide.status, narrow.status)
    np.testing.assert_allclose(wide.coef, narrow.coef, atol=1e-5)


@pytest.mark.parametrize("name", FITS)
def test_lowers_for_cuda_with_no_host_callback(name):
    X, y = map(np.float32, make("wide"))
    with accelerator_widths():
        assert_stays_on_the_gpu(jax.jit(FITS[name]), X, y)


def test_derivatives_lower_for_cuda_with_no_host_callback():
    X, y = map(np.float32, make("wide"))
    with accelerator_widths():
        assert_stays_on_the_gpu(jax.jit(js.tune_penalty), X, y)
        assert_stays_on_the_gpu(jax.jit(jax.grad(lambda X: js.fit_rvm(X, y).log_evidence)), X)


@pytest.mark.parametrize("shape", SHAPES)
def test_batched_study_lowers_for_cuda_with_no_host_callback(shape):
    data, lasso = CVModel.of(*make(shape), n_folds=5, n_repeats=2, metric="mce")
    splits = draw_splits(as_key(0), plan_strata(data, 0.7, balance=True), len(data.y), 8)
    rows = splits.rows(np.arange(8))
    with accelerator_widths():
        for method in (lasso.for_resamples(), RVMModel.of(*make(shape))[1].for_resamples()):
            assert_stays_on_the_gpu(jax.jit(on_each_device(run_split, 8)), (data, method), rows)


def assert_stays_on_the_gpu(function, *arguments):
    module = jax.export.export(function, platforms=["cuda"])(*arguments).mlir_module()
    assert "stablehlo.while" in module
    assert not re.search(r"custom_call @\w*callback", module)
    products = [line for line in module.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line or "precision_type = f32" in line for line in products)
