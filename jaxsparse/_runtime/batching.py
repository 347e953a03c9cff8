"""Maps over members, in threads or side by side, that obey the memory policy."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from threadpoolctl import ThreadpoolController

from jaxsparse._inputs.tracing import array_module, outside_any_transform
from jaxsparse._numerics.control import select
from jaxsparse._numerics.shards import on_own_shard
from jaxsparse._runtime.policy import batch_width, even_width, probing_budget

T = TypeVar("T")
U = TypeVar("U")


@functools.cache
def _blas(_has_lapack: bool) -> ThreadpoolController:
    """Finding the libraries is slow. JAX loads SciPy's when it first compiles a factorisation."""
    return ThreadpoolController()


# threadpoolctl lets only the thread that set a limit lift it, so one thread does so for all calls.
_blas_keeper, _blas_limits = ThreadPoolExecutor(1, "jaxsparse-blas"), list[Any]()


def _limit() -> Any:
    return _blas("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")


def _release_blas() -> None:
    _blas_limits.pop().__exit__(None, None, None)  # the last one out undoes the first


@contextlib.contextmanager
def _one_blas_thread() -> Iterator[None]:
    """LAPACK's own threads would fight XLA's. The limit is the process's, and calls may overlap."""
    limiting = _blas_keeper.submit(lambda: _blas_limits.append(_limit().__enter__()))
    try:
        limiting.result()
        with _limit():  # for a caller that has a limit of its own, which no other thread can change
            yield
    finally:
        _blas_keeper.submit(_release_blas).result()


@contextlib.contextmanager
def worker_threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose threads have the caller's precision and device, which JAX keeps by thread."""
    settings = {own: own.value for own in (jax.enable_x64, jax.default_device)}

    def inherit() -> None:
        for setting, value in settings.items():
            setting(value).__enter__()

    pool = ThreadPoolExecutor(count, initializer=inherit)
    try:
        with _one_blas_thread():
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def in_threads(count: int, function: Callable[..., T], *arguments: Any) -> list[T]:
    """`map`, on up to so many threads."""
    if not len(arguments[0]):
        return []
    if min(count, len(arguments[0])) == 1:
        with _one_blas_thread():
            return list(map(function, *arguments))
    with worker_threads(count) as pool:
        return list(pool.map(function, *arguments))


def even_batches(count: int, width: int) -> np.ndarray:
    """`range(count)` in equal rows of at most `width`.

    The last number repeats to fill them, which spares a second program for a remainder.
    """
    width = even_width(count, width)
    n_batches = -(-count // width)
    return np.arange(n_batches * width, dtype=np.int32).clip(max=count - 1).reshape(-1, width)


def map_members(function: Callable[[Any], T], members: Any, width: int) -> T:
    """Map over the leading axis, `width` members at a time."""
    if width == 1:
        return lax.map(function, members)
    count = len(jax.tree.leaves(members)[0])
    if width >= count:
        return jax.vmap(function)(members)

    def run_batch(numbers: jax.Array) -> T:
        return jax.vmap(function)(jax.tree.map(lambda leaf: leaf[numbers], members))

    results = lax.map(run_batch, even_batches(count, width))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def map_numbers(
    function: Callable[[Any], tuple[T, U]], count: int, width: int, n_threads: int
) -> tuple[T, U]:
    """The first result of `function` for each number in `range(count)`, and its second for 0.

    In an eager call `function` runs on the host, so that each number takes only the stages that it
    needs. The host stacks the results too, since a program for thousands is slow to compile.
    """
    if outside_any_transform() or count == 1:
        with _one_blas_thread():
            first, once = function(np.int32(0))  # alone, since it compiles what the others will use
        others = in_threads(
            n_threads, lambda number: function(number)[0], np.arange(1, count, dtype=np.int32)
        )
        return jax.tree.map(lambda *leaves: array_module().stack(leaves), first, *others), once

    def run_batch(once: U, numbers: Any) -> tuple[U, T]:
        if width == 1:
            each, own = function(numbers[0])
        else:
            each, own = jax.vmap(function)(numbers)
            own = jax.tree.map(lambda leaf: leaf[0], own)
        return select(numbers[0] == 0, own, once), each

    numbers = even_batches(count, width)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, numbers[0, 0])[1])
    once, each = lax.scan(run_batch, blank, numbers)
    if width > 1:
        each = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], each)
    return each, once


def with_bounded_vmap(
    solve: Callable[..., T],
    member_bytes: int,
    budget: int | None = None,
    *,
    starts_with_matrix: bool = False,
) -> Callable[..., T]:
    """Make a user's `vmap` of `solve` run `batch_width` members at a time.

    Each member's workspace can be as large as X, so hundreds at once would not fit. Where the
    arguments' first array is X and members share it, they get the `probing_budget` by default.
    """
    if outside_any_transform():
        return solve
    bounded = custom_vmap(solve)

    @bounded.def_vmap
    def rule(n_members: int, is_batched: Any, *arguments: Any) -> tuple[T, Any]:
        flags = jax.tree.leaves(is_batched)
        allowed = budget
        if starts_with_matrix and budget is None and not flags[0]:
            allowed = probing_budget(n_members, jax.tree.leaves(arguments)[0].nbytes)
        width = batch_width(n_members, member_bytes, allowed)

        def solve_all(*arguments: Any) -> T:
            leaves, structure = jax.tree.flatten(arguments)

            def solve_member(own: dict[int, jax.Array]) -> T:
                merged = [own.get(index, leaf) for index, leaf in enumerate(leaves)]
                return solve(*jax.tree.unflatten(structure, merged))

            members = {index: leaf for index, leaf in enumerate(leaves) if flags[index]}
            return map_members(solve_member, members, width)

        # To a further vmap, this whole batch is one member.
        results = with_bounded_vmap(solve_all, width * member_bytes, allowed)(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return on_own_shard(bounded)
