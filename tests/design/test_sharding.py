"""An X whose columns are divided among CPU devices."""

import functools
import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxsparse as js
from jaxsparse._inputs import preparing
from tests.certificates import assert_certified, assert_rvm_certified
from tests.problems import make
from tests.resampling.test_study import run_on_devices

X, y = map(np.float32, make("wide"))


def divided(X, kind):
    mesh = jax.make_mesh((jax.device_count(),), ("genes",), (kind,))
    return jax.device_put(X, NamedSharding(mesh, PartitionSpec(None, "genes")))


def direct_calls_leave_x_where_it_is():
    dense = js.fit_cv(X, y, n_folds=2, n_lambdas=12)
    preparing.as_features = None  # which would gather it
    sharded = divided(X, AxisType.Explicit)
    cv = js.fit_cv(sharded, y, n_folds=2, n_lambdas=12)
    assert_certified(cv.path, X, y)
    np.testing.assert_allclose(cv.mean, dense.mean, rtol=2e-3)
    np.testing.assert_allclose(cv.path.predict(sharded), dense.path.predict(X), atol=2e-3)
    with pytest.raises(ValueError, match="must be finite in the selected columns"):
        cv.path.predict(divided(X * np.float32("nan"), AxisType.Explicit))
    with jax.set_mesh(sharded.sharding.mesh):
        rvm = js.fit_rvm(sharded, y)
    assert_rvm_certified(rvm, X, y)


def a_program_and_its_gradient_hold_only_their_share():
    def size(X):
        return js.fit_glm(X, y, 0.1, tol=1e-5).predict(X)[:9].sum()

    both = jax.jit(jax.value_and_grad(size))
    wide = np.float32(np.c_[X, np.random.default_rng(0).normal(size=(40, 2910)) / 9])
    program = both.lower(sharded := divided(wide, AxisType.Explicit)).compile()
    assert not re.search(r"f32\[(40,300[01]|300[01],40)\]", program.as_text().split("\n", 1)[1])
    for own, expected in zip(program(sharded), both(wide), strict=True):
        np.testing.assert_allclose(own, expected, atol=2e-3)
    fit = jax.jit(functools.partial(js.fit_glm, lam=0.1))
    assert_certified(fit(divided(X, AxisType.Auto), y), X, y)


def test_the_same_script_runs_on_one_device():
    fit = js.fit_glm(sharded := divided(X, AxisType.Explicit), y, 0.1)
    assert_certified(fit, X, y)
    np.testing.assert_allclose(fit.predict(sharded), fit.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    "check", [direct_calls_leave_x_where_it_is, a_program_and_its_gradient_hold_only_their_share]
)
def test_on_three_devices(check):
    run_on_devices(3, f"from {__name__} import *; {check.__name__}()")
