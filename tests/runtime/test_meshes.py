"""Calls inside a user's own mesh, `shard_map` or default device."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import jaxsparse as js
from jaxsparse._runtime import devices
from tests.problems import make
from tests.resampling.test_study import run_on_devices

X, y = map(np.float32, make("tall"))
OUTCOMES = np.stack([y, np.roll(y, 1)])
FITS = {
    "glm": functools.partial(js.fit_glm, lam=0.01),
    "rvm": js.fit_rvm,
    "kept": functools.partial(js.fit_glm, lam=0.01, keep=[0]),
    "cv": lambda X, y: js.fit_cv(X, y).best,
    "adaptive": functools.partial(js.fit_glm, lam=0.01, penalty="adaptive"),
    "relaxed": functools.partial(js.fit_glm, lam=0.01, penalty="relaxed"),
    "constrained": functools.partial(js.fit_constrained, t=1.0),
    "forward": js.fit_forward,
}


def mesh():
    return Mesh(jax.devices(), "outcome")


def squares(name, X, y):
    return jax.numpy.sum(FITS[name](X, y).predict(X) ** 2)


def sharded_squares(name, X):
    whole, divided = PartitionSpec(), PartitionSpec("outcome")
    each = jax.shard_map(
        jax.vmap(functools.partial(squares, name), (None, 0)),
        mesh=mesh(),
        in_specs=(whole, divided),
        out_specs=divided,
    )
    return each(X, OUTCOMES).sum()


def shards_sum_their_gradients():
    found = jax.jit(jax.value_and_grad(functools.partial(sharded_squares, "rvm")))(X)
    alone = jax.jit(jax.value_and_grad(functools.partial(squares, "rvm")))
    for own, *each in zip(found, *(alone(X, y) for y in OUTCOMES), strict=True):
        np.testing.assert_allclose(own, sum(each), rtol=1e-3, atol=1e-3)


def studies_follow_the_users_settings():
    used, call = [], devices.Program._call

    def watched(program, numbers):
        used.append(jax.tree.leaves(program.shared)[0].devices())
        return call(program, numbers)

    devices.Program._call = watched
    study = functools.partial(js.mccv, X, y, methods="rvm", n_splits=4)
    with jax.set_mesh(jax.make_mesh((2,), ("mine",))):
        in_mesh = study()
    with jax.default_device(jax.devices()[1]):
        on_one = study()
    assert used == [set(jax.devices()), {jax.devices()[1]}]
    np.testing.assert_allclose(in_mesh["rvm"].coef, on_one["rvm"].coef, atol=1e-3)


@pytest.mark.parametrize("check", [shards_sum_their_gradients, studies_follow_the_users_settings])
def test_on_two_devices(check):
    run_on_devices(2, f"from {__name__} import *; {check.__name__}()")


@pytest.mark.parametrize(
    "name", ["glm", *(pytest.param(name, marks=pytest.mark.slow) for name in list(FITS)[2:])]
)
def test_values_and_gradients_pass_shard_maps_check_of_types(name):
    _, gradient = jax.eval_shape(jax.value_and_grad(functools.partial(sharded_squares, name)), X)
    assert gradient.shape == X.shape
