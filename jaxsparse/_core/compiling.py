"""Shorter compile times for single fits, without touching JAX's global configuration."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

T = TypeVar("T")

# JAX 0.10 still has XLA's older CPU emitters. They compile in two thirds of the time, and their
# code runs up to a third slower: a gain for one fit, and a loss for a study, which avoids them.
_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False}


def jit(function: Callable[..., T], **settings: Any) -> Callable[..., T]:
    """`jax.jit`, quicker to compile in an eager call. JAX refuses options in a nested one."""
    plain = jax.jit(function, **settings)
    if jax.__version_info__ >= (0, 11):
        return plain
    quick = jax.jit(function, compiler_options=_OLDER_EMITTERS, **settings)

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        eager_on_cpu = jax.default_backend() == "cpu" and outside_any_transform()
        return (quick if eager_on_cpu else plain)(*arguments)

    return call


def outside_any_transform() -> bool:
    """Whether this call is eager. Under `jit`, even concrete arguments give traced results."""
    with jax.core.eval_context():
        eager = get_opaque_trace_state()
    return get_opaque_trace_state() == eager
