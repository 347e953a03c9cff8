"""Read a program that XLA compiled for an H100, and model its time.

A kernel takes a launch, and the longer of moving its bytes and doing its arithmetic. The rates are
those of building blocks that were timed on an H200, but for the bandwidth. Caches are ignored.
"""

import math
import re
from typing import NamedTuple

from benchmarks.counting import number_in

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


def loops(text, counts):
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
    number = number_in(source)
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
