"""Plan as for an accelerator, on any backend."""

import contextlib
from unittest import mock

import jax

from jaxsparse._inputs.memory import Memory
from jaxsparse._runtime import policy

# A setting of JAX's, so that programs for the two plans are kept apart. To add one makes every
# earlier program compile again, so this module is imported first.
_PRETENDED = jax.make_user_context()


@contextlib.contextmanager
def accelerator_widths(memory=16 * 2**30):
    there = {"platform": lambda: "gpu", "device_memory": lambda: Memory(memory, memory)}
    with _PRETENDED(memory), mock.patch.multiple(policy, **there):
        yield
