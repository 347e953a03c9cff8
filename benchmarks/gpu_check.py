"""Compile for an H100 without one, and model the times. Run it as `make gpu-check`.

Memory and kernels are the compiler's. Turns are counted on the CPU, in a narrower batch of the same
program. Seconds of running are modelled from those two, and were not measured. It fails if a
program needs more memory than it may have.
"""

import argparse
import math
import re
import sys
import time
from typing import NamedTuple

import jax
from jax.experimental import topologies
from jax.extend.core import jaxpr_as_fun
from jax.sharding import SingleDeviceSharding

from benchmarks import counting, problems, programs
from benchmarks.harness import fresh, table
from jaxsparse._runtime.compiling import GPU_OPTIONS
from jaxsparse._runtime.policy import room
from tests import mapped
from tests.accelerator import accelerator_widths

MEMORY = 60 * 2**30  # what JAX takes of its 80 GB

# What a user's own `jit` gets, as nearly as can be: tuning needs the card.
DEFAULT_OPTIONS = {"xla_gpu_autotune_level": 0}

_DEVICE = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "core_count": 132,
    "fpus_per_core": 128,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "cuda_compute_capability": "{ major: 9 }",
}
_TARGET = {
    "gpu_device_info": "{ "
    + " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
    + " }",
    "platform_name": '"CUDA"',
    "dnn_version_info": "{ major: 9 minor: 10 }",
    "runtime_version": "{ major: 13 }",
    "device_description_str": '"NVIDIA H100 80GB HBM3"',
}


def compile_for_h100(function, *arguments, options=GPU_OPTIONS):
    """The compiled program, and the seconds that lowering and compiling it took here."""
    target = " ".join(f"{name}: {value}" for name, value in _TARGET.items())
    machine = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    there = SingleDeviceSharding(machine.devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there), arguments
    )
    started = time.perf_counter()
    program = jax.jit(function).lower(*shapes).compile(options)
    return program, time.perf_counter() - started


# A kernel takes a launch, and the longer of moving its bytes and doing its arithmetic. The rates
# are those of building blocks that were timed on an H200, but for bandwidth. Caches are ignored.
BYTES_A_SECOND = 2e12
LAUNCH, TURN = 3e-6, 20e-6  # seconds; at each turn of a loop the host waits for its condition
FLOPS_A_SECOND = {"exact": 46e12, "tensor cores": 292e12}
# Seconds for a batch of factorisations, as (size, each of 10,000), (size, each of 16).
_FACTORISATIONS = {
    "potrf": ((128, 3.2e-7), (2048, 4.9e-4)),
    "triangularSolve": ((128, 6.9e-7), (2048, 4.5e-4)),
}
_SORTED_ROW, _SECONDS_TO_SORT = 10_000, 8e-7

_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_PARTIAL = {"slice", "dynamic-slice", "gather"}
_IN_PLACE = {"dynamic-update-slice": 1, "scatter": 2}  # the operand that holds the update
_LINE = re.compile(r"\s+(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(, .*)?$")


class Operation(NamedTuple):
    name: str
    shapes: list  # of its results, each as (bytes of a number, dimensions)
    code: str
    operands: list
    details: str

    @property
    def bytes(self):
        return sum(size * math.prod(dimensions) for size, dimensions in self.shapes)

    def detail(self, pattern):
        found = re.search(pattern, self.details)
        return found[1] if found else ""


class Kernel(NamedTuple):
    name: str
    bytes: float
    seconds: float


class Loop(NamedTuple):
    """A loop's body, a branch, or the program's top level, without the loops inside it."""

    name: str
    turns: float  # in one call of the program
    kernels: list

    @property
    def seconds(self):
        return self.turns * (TURN + sum(kernel.seconds for kernel in self.kernels))


def _parse(text):
    computations = {}
    for line in text.splitlines():
        if head := re.match(r"(ENTRY )?%(\S+) \(.*{$", line):
            operations = computations["entry" if head[1] else head[2]] = {}
        elif found := _LINE.match(line):
            name, result, code, operands, details = found.groups()
            shapes = [
                (max(int(bits or 8) // 8, 1), [int(size) for size in sizes.split(",") if size])
                for bits, sizes in re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", result)
            ]
            operands = re.findall(r"%([\w.-]+)", operands)
            operations[name] = Operation(name, shapes, code, operands, details or "")
    return computations


def loops_of(text, counts):
    """The `Loop`s of a compiled program's text, given the `Counts` of a narrower batch."""
    computations, found = _parse(text), []

    def visit(computation, name, turns, loop=None):
        if loop is None:
            found.append(loop := Loop(name, turns, []))
        for operation in (scope := computations[computation]).values():
            source = operation.detail(r'op_name="(.*?)"')
            if operation.code == "while":
                fixed = operation.detail(r'known_trip_count":{"n":"(\d+)')
                each = int(fixed) if fixed else _share(counts, source, 0)
                visit(operation.detail(r"body=%([\w.-]+)"), source, turns * each)
                visit(operation.detail(r"condition=%([\w.-]+)"), source, 0, _named(found, source))
            elif operation.code == "conditional":
                branches = re.findall(r"%([\w.-]+)", operation.detail(r"computations={(.*?)}"))
                for number, branch in enumerate(branches):
                    visit(branch, source, turns * _share(counts, source, number))
            elif operation.code == "call":
                visit(operation.detail(r"to_apply=%([\w.-]+)"), name, turns, loop)
            elif operation.code not in _FREE:
                loop.kernels.append(_kernel(operation, scope, computations))

    visit("entry", "top level", 1)
    return found


def _named(found, name):
    return next(loop for loop in reversed(found) if loop.name == name)


def _share(counts, source, branch):
    number = counting.number_in(source)
    return counts.taken[number][branch] / max(counts.reached[number], 1)


def _kernel(operation, scope, computations):
    operands, target = [scope[name] for name in operation.operands], operation.code
    inside = [operation]
    if operation.code == "fusion":
        fused = computations[operation.detail(r"calls=%([\w.-]+)")]
        moved, inside = _fused_bytes(fused), list(fused.values())
    elif operation.code == "custom-call":
        target = operation.detail(r'custom_call_target="(.*?)"')
        result = operation._replace(shapes=operation.shapes[:1])  # the rest is workspace
        moved = result.bytes + sum(operand.bytes for operand in operands)
    else:
        moved = _fused_bytes({own.name: own for own in (*map(_as_given, operands), operation)})
    work = sum(_sorting(own) for own in inside if own.code == "sort")
    if "cublas$lt$matmul" in target or "cublas$gemm" in target:
        work = _multiplying(operation, operands[0])
    for name, timings in _FACTORISATIONS.items():
        work += _factorising(operation, timings) if name in target else 0
    source = operation.detail(r'op_name="[^"]*?([^/"]*)"')
    size = "x".join(map(str, operation.shapes[0][1]))
    name = f"{operation.name} ({source}, {size})"
    return Kernel(name, moved, LAUNCH + max(moved / BYTES_A_SECOND, work))


def _as_given(operation):
    return operation._replace(code="parameter", operands=[])


def _fused_bytes(fused):
    """What is read and written. A slice reads only its part, and an update writes only its own."""
    users = {name: [] for name in fused}
    for operation in fused.values():
        for name in operation.operands:
            users[name].append(operation)

    def read(operation):
        """The share of its result that is needed."""
        needed = 0 if users[operation.name] else 1
        for user in users[operation.name]:
            is_first = user.operands[0] == operation.name
            if user.code in _PARTIAL and is_first:
                needed += shares[user.name] * user.bytes / max(operation.bytes, 1)
            elif not (user.code in _IN_PLACE and is_first):
                needed = max(needed, shares[user.name])
        return min(needed, 1)

    def written(operation):
        if operation.code in ("tuple", "bitcast"):
            return sum(written(fused[name]) for name in operation.operands)
        if operation.code in _IN_PLACE:
            return fused[operation.operands[_IN_PLACE[operation.code]]].bytes
        return operation.bytes

    shares = {}
    for operation in reversed(fused.values()):
        shares[operation.name] = read(operation)
    given = (own.bytes * shares[own.name] for own in fused.values() if own.code == "parameter")
    return sum(given) + written(next(reversed(fused.values())))


def _multiplying(operation, left):
    contracted = re.findall(r"\d+", operation.detail(r'lhs_contracting_dimensions":\[(.*?)\]'))
    terms = math.prod(left.shapes[0][1][int(axis)] for axis in contracted)
    exact = "HIGHEST" in operation.details or "ALG_DOT_F32_F32_F32" in operation.details
    rate = FLOPS_A_SECOND["exact" if exact else "tensor cores"]
    return 2 * terms * math.prod(operation.shapes[0][1]) / rate


def _factorising(operation, timings):
    """A power law through the two timings."""
    *batch, _, size = operation.shapes[0][1]
    (small, quick), (large, slow) = timings
    power = math.log(slow / quick) / math.log(large / small)
    return math.prod(batch) * quick * (size / small) ** power


def _sorting(operation):
    """A bitonic sort's work grows as `size * log(size)**2`."""
    dimensions = operation.shapes[0][1]
    size = dimensions[int(operation.detail(r"dimensions={(\d+)}"))]
    passes = (math.log(size) / math.log(_SORTED_ROW)) ** 2
    return math.prod(dimensions) * passes * _SECONDS_TO_SORT / _SORTED_ROW


STUDIES = {"lasso": 1000, "rvm": 2000}  # the splits that are asked for
FITS = ("fit_cv", "fit_path", "fit_rvm")
SUMMARY = [
    *("Data", "Program", "At once", "Peak GiB", "Estimated GiB", "Kernels", "Compiling here"),
    *("Counted on", "Modelled time"),
]
LOOPS = ["Loop", "Turns", "Kernels a turn", "MB a turn", "Share of time", "Dearest kernel"]


def examine(name, program, n_counted):
    """A row of the summary, the table of the program's loops, and whether it fits."""
    if program in programs.MODELS:
        function, arguments = programs.model_call(program, MEMORY)
        few, width, n_counted, estimate = arguments, 1, 1, ""
        name = "{} x {}".format(*arguments[0].shape)
    elif program in STUDIES:
        X, y = problems.load(name)
        study = X, y, program, STUDIES[program], MEMORY
        function, arguments, width = programs.study_call(*study)
        n_counted = min(width, n_counted or (16 if X.size < 10**7 else 4))
        few = programs.first_splits(arguments, n_counted)
        estimate = f"{width * programs.study_size(*study).split_bytes / 2**30:.1f}"
    else:
        function, arguments = programs.fit_call(*problems.load(name), program, MEMORY)
        few, width, n_counted, estimate = arguments, 1, 1, ""

    counts = counting.count(function, *few)
    numbered, size = counting.numbered(function, *arguments)
    assert size == len(counts.reached), "the counted batch has other loops"
    compiled, seconds = compile_for_h100(jaxpr_as_fun(numbered), *jax.tree.leaves(arguments))
    loops, peak = loops_of(compiled.as_text(), counts), _peak(compiled)
    total = sum(loop.seconds for loop in loops)
    modelled = (
        f"{1000 * total / width:.1f} s for 1000" if program in STUDIES else f"{total * 1e3:.0f} ms"
    )
    row = [name, f"`mccv`, {program}" if program in STUDIES else f"`{program}`", width]
    row += [f"{peak / 2**30:.2f}", estimate, sum(len(loop.kernels) for loop in loops)]
    with accelerator_widths(MEMORY):
        fits = peak <= room()
    return [*row, f"{seconds:.0f} s", n_counted, modelled], _describe(loops, total), fits


def _peak(compiled):
    return compiled.memory_analysis().temp_size_in_bytes


def _describe(loops, total):
    rows = [
        [
            " > ".join(re.findall(r"flow(\d+)", loop.name)) or "outside the solver",
            f"{loop.turns:.0f}",
            len(loop.kernels),
            f"{sum(kernel.bytes for kernel in loop.kernels) / 1e6:.1f}",
            f"{loop.seconds / total:.0%}",
            max(loop.kernels, key=lambda kernel: kernel.seconds).name,
        ]
        for loop in loops
        if loop.seconds > total / 100 and loop.kernels
    ]
    return table(LOOPS, rows)


def mapped_fits():
    """A row for each of the test suite's maps over one X, and whether all keep to their limits."""
    cases = {f"vmap({name})": case for name, case in mapped.OVER_OUTCOMES.items()}
    rows, passed = [], True
    for name, (function, shapes, limit) in (
        cases | {"vmap(vmap(fit_rvm))": mapped.TWICE_OVER}
    ).items():
        planned = programs.as_on_accelerator(function, MEMORY)
        peak = _peak(compile_for_h100(planned, *shapes, options=DEFAULT_OPTIONS)[0])
        rows.append([f"`{name}`", f"{peak / 1e6:.0f}", f"{limit / 1e6:.0f}"])
        passed &= peak < limit
    return table(["Under a user's `jit`", "Peak MB", "Limit"], rows), passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [*STUDIES, *FITS, *programs.MODELS, "vmap"]
    parser.add_argument("--data", nargs="+", default=["arcene", "gisette_synthetic"])
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument(
        "--counted", type=int, help="splits to count turns on (default: 16, or 4 of a large X)"
    )
    options = parser.parse_args()
    rows, tables, too_large = [], [], []
    on_each = [own for own in options.only if own in (*STUDIES, *FITS)]
    names = list(filter(problems.can_load, options.data)) if on_each else []
    if on_each and not names:
        sys.exit(1)
    cases = [(name, program) for name in names for program in on_each]
    cases += [(None, program) for program in options.only if program in programs.MODELS]
    for name, program in cases:
        row, loops, fits = fresh(examine, name, program, options.counted)
        print(f"\n{row[0]}, {program}: {row[-1]}, modelled\n\n{loops}", flush=True)
        rows.append(row)
        too_large += [] if fits else [f"{program} on {row[0]}"]
    tables.append(table(SUMMARY, rows))
    if "vmap" in options.only:
        maps, passed = fresh(mapped_fits)
        tables.append(maps)
        too_large += [] if passed else ["a map over outcomes"]
    print(f"\nCompiled for an H100 with {MEMORY / 2**30:.0f} GiB, by JAX {jax.__version__}.")
    print("No time here was measured on a GPU.\n\n" + "\n\n".join(tables))
    if too_large:
        sys.exit(f"Too much memory: {', '.join(too_large)}")


if __name__ == "__main__":
    main()
