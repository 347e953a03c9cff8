"""Agreement between the processes of a JAX cluster. With one process, there is nothing to do.

Every process must make the same calls in the same order, from one thread.
"""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

T = TypeVar("T")


def is_first() -> bool:
    """Whether this process is the one that shows progress and keeps the checkpoint."""
    return jax.process_index() == 0


def gather(value: T) -> list[T]:
    """Every process's value, on every process. As bytes, float64 survives whatever JAX's mode."""
    if jax.process_count() == 1:
        return [value]
    message = np.frombuffer(pickle.dumps(value), np.uint8)
    # Few lengths mean few programs to compile. Unpickling ignores the padding.
    longest = 2 ** int(process_allgather(np.int32(len(message).bit_length())).max())
    padded = np.pad(message, (0, longest - len(message)))
    return [pickle.loads(row.tobytes()) for row in process_allgather(padded)]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """An error in one process's block is raised in all, so that none is left waiting."""
    try:
        yield
    except Exception as error:
        gather(error if isinstance(error, ValueError | OSError) else RuntimeError(repr(error)))
        raise
    for number, other in enumerate(gather(cast(Exception | None, None))):
        if isinstance(other, Exception):
            other.add_note(f"This happened in process {number}.")
            raise other


def on_first(action: Callable[..., T], *arguments: Any) -> T:
    """The result, on every process, of an action that only the first one takes."""
    with together():
        result: Any = action(*arguments) if is_first() else None
    return gather(result)[0]
