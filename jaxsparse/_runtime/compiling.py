"""Compile only what a call runs, and no harder than its size deserves.

A fit is Python that calls `stage`s. In an eager call each stage is a program of its own, and the
host decides which comes next. Under a transform, the same code is traced into one program.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax

from jaxsparse._inputs.cache import keep_compiled_programs
from jaxsparse._inputs.forking import require_own_process
from jaxsparse._inputs.memory import platform
from jaxsparse._inputs.tracing import outside_any_transform
from jaxsparse._runtime.policy import cores
from jaxsparse._runtime.traces import with_kept_trace

T = TypeVar("T")

# Up to this many numbers in an array, optimising code that runs once costs more than it saves.
_FEW_NUMBERS = 2**18
_UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
# JAX 0.10 still has XLA's older CPU emitters. They compile in two thirds of the time, and loops
# over large arrays then run up to a third slower.
_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

# On a GPU, tuning the matrix products is two thirds of compiling, and they run no faster for it.
GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def compiler_options(*, is_small: bool = False, has_loops: bool = True) -> dict[str, Any]:
    """For an outermost `jit`. By default, those that give the fastest code."""
    if platform() != "cpu":
        return GPU_OPTIONS if platform() == "gpu" else {}
    # By default XLA cuts a program into 32 parts, each with a fixed cost.
    options = {"xla_cpu_parallel_codegen_split_count": min(cores(), 32)}
    if is_small or not has_loops:
        options |= _OLDER_EMITTERS
    # Loops are always optimised: otherwise they run three times slower.
    return options | _UNOPTIMISED if is_small and not has_loops else options


def stage(
    *, has_loops: bool = False, static: Sequence[str] = ()
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Like `jax.jit`, for positional arguments. `has_loops` marks where a fit spends its time."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        places = [
            i for i, name in enumerate(inspect.signature(function).parameters) if name in static
        ]

        @functools.wraps(function)
        def call(*arguments: Any) -> T:
            require_own_process()
            keep_compiled_programs()
            given, signature = _signature(arguments, places)
            if not outside_any_transform():
                nested = _nested(function, tuple(places), (signature, _batches(given)))
                # A derivative's rule sets an empty mesh, for which JAX would trace it all again.
                with jax.sharding.use_abstract_mesh(jax.sharding.get_abstract_mesh()):
                    return nested(*arguments)
            is_small = max([getattr(leaf, "size", 1) for leaf in given]) <= _FEW_NUMBERS
            options = compiler_options(is_small=is_small, has_loops=has_loops)
            kept = _with_loops if has_loops else _without_loops
            jitted = kept(function, tuple(places), signature, tuple(options.items()))
            computed, result = jitted(*arguments)
            return result.assemble(given, computed)

        return call

    return decorate


def in_stages(function: Callable[..., T]) -> Callable[..., T]:
    """Run eagerly as it is. Under `vmap` or `grad`, be one program that is compiled once."""

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        if outside_any_transform():
            return function(*arguments)
        leaves, signature = _signature(arguments)
        return _whole(function, (), (signature, _batches(leaves)))(*arguments)

    return call


def _signature(arguments: tuple, static: Sequence[int] = ()) -> tuple[list[Any], tuple]:
    """The leaves, and what decides their program."""
    leaves, structure = jax.tree.flatten(_apart_from(static, arguments))
    shapes = ((getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves)
    return leaves, (structure, *shapes, *(arguments[place] for place in static))


def _apart_from(static: Sequence[int], arguments: tuple) -> tuple:
    return tuple(None if place in static else own for place, own in enumerate(arguments))


def _batches(leaves: list[Any]) -> frozenset:
    """`vmap` hides the size of its batch from `shape`, yet each size is another program."""
    return frozenset(getattr(getattr(leaf, "val", None), "shape", None) for leaf in leaves)


def _jitted(
    function: Callable[..., Any],
    static: tuple[int, ...],
    _signature: tuple,
    options: tuple | None = None,
) -> Any:
    """JAX keeps a program for as long as its function lives, so each signature gets a new one."""
    if options is None:  # JAX refuses options in a nested jit
        return jax.jit(
            functools.wraps(function)(lambda *given: function(*given)), static_argnums=static
        )
    return jax.jit(
        _without_copies(function, static), static_argnums=static, compiler_options=dict(options)
    )


# A program holds memory, and some of the 65,530 mappings that Linux allows a process: hundreds if
# it has loops, and thousands if it is a whole fit. So only the latest are kept.
_without_loops, _nested, _with_loops, _whole = (
    functools.lru_cache(most)(_jitted) for most in (192, 192, 32, 8)
)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Outline:
    """A result's structure, and each leaf's place among the arguments and what was computed."""

    structure: Any
    places: tuple[int, ...]

    def assemble(self, given: list[Any], computed: list[Any]) -> Any:
        return self.structure.unflatten(map([*given, *computed].__getitem__, self.places))


def _without_copies(
    function: Callable[..., Any], static: tuple[int, ...]
) -> Callable[..., tuple[list[Any], _Outline]]:
    """A program copies what it returns twice, or as it was given, and that may be X."""

    @functools.wraps(function)
    def sparing(*arguments: Any) -> tuple[list[Any], _Outline]:
        given, structure = jax.tree.flatten(_apart_from(static, arguments))
        constants = {place: arguments[place] for place in static}

        def flat(*given: Any) -> tuple[list[Any], _Outline]:
            own = enumerate(jax.tree.unflatten(structure, given))
            leaves, shape = jax.tree.flatten(function(*(constants.get(*pair) for pair in own)))
            known = {id(leaf) for leaf in given}
            computed = list({id(leaf): leaf for leaf in leaves if id(leaf) not in known}.values())
            place = {id(leaf): i for i, leaf in enumerate([*given, *computed])}
            return computed, _Outline(shape, tuple(place[id(leaf)] for leaf in leaves))

        return with_kept_trace(flat, (function, structure, constants), given)

    return sparing
