"""Count how often a JAX function's loops turn, and its matrix-product work, by running it.

The function's jaxpr is replayed with counters threaded through every loop and branch, so the
solvers themselves carry no instruments. Each `while` and `cond` is numbered in its name, which the
compiler keeps. So counts from one machine can be matched with a program compiled for another.
"""

import functools
import itertools
import math
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Literal

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vmap_call": "call"}
_FACTORISATIONS = ("cholesky", "triangular_solve")
_MOST_BRANCHES = 4


class Counts(NamedTuple):
    """Of one run."""

    flops: float  # of products and factorisations
    reached: list  # by number: how often a loop or a choice was come to
    taken: list  # by number: a loop's turns, or how often each branch ran


def numbered(function, *arguments):
    """The function's jaxpr, with a number on each `while` and `cond`; and how many there are."""
    numbers = itertools.count()

    def renamed(value):
        if type(value) is tuple:
            return tuple(map(renamed, value))
        if not isinstance(value, ClosedJaxpr):
            return value
        return value.replace(jaxpr=value.jaxpr.replace(eqns=list(map(rename, value.jaxpr.eqns))))

    def rename(equation):
        source = equation.source_info
        if equation.primitive.name in ("while", "cond"):
            source = source.replace(name_stack=source.name_stack.extend(f"flow{next(numbers)}"))
        params = {name: renamed(value) for name, value in equation.params.items()}
        return equation.replace(params=params, source_info=source)

    return renamed(jax.make_jaxpr(function)(*arguments)), next(numbers)


def number_in(name):
    """The innermost number in an operation's name, or None."""
    return int(found[-1]) if (found := re.findall(r"\bflow(\d+)", str(name))) else None


def count(function, *arguments):
    """The `Counts` of a call."""
    counts = counted(function, *arguments)(*jax.tree.leaves(arguments))
    return Counts(*(field.tolist() for field in counts))


def counted(function, *arguments):
    """The program that gives those, from the arguments' leaves."""
    program, size = numbered(function, *arguments)
    nothing = Counts(jnp.zeros(()), jnp.zeros(size), jnp.zeros((size, _MOST_BRANCHES)))
    return jax.jit(lambda *leaves: _replay(program, leaves, nothing)[1])


def _replay(program, inputs, total):
    jaxpr = program.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *inputs], strict=True))

    def read(variable):
        return variable.val if isinstance(variable, Literal) else values[variable]

    flops = 0
    for equation in jaxpr.eqns:
        primitive, params = equation.primitive, equation.params
        operands = [read(variable) for variable in equation.invars]
        if primitive.name in _CALLS:
            results, total = _replay(params[_CALLS[primitive.name]], operands, total)
        elif primitive.name == "scan":
            results, total = _scan(operands, total, **params)
        elif params.get("branches_platforms"):  # the same arithmetic, however each does it
            results = primitive.bind(*operands, **params)
            flops += sum(map(_flops, params["branches"][-1].jaxpr.eqns))
        elif primitive.name in _NUMBERED:
            number = number_in(equation.source_info.name_stack)
            total = total._replace(reached=total.reached.at[number].add(1))
            results, total = _NUMBERED[primitive.name](number, operands, total, **params)
        elif primitive.name in _FACTORISATIONS:
            results = [_one_at_a_time(functools.partial(primitive.bind, **params), operands)]
            flops += _flops(equation)
        else:
            results = primitive.bind(*operands, **params)
            results = results if primitive.multiple_results else [results]
            flops += _flops(equation)
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars)), total._replace(flops=total.flops + float(flops))


def _one_at_a_time(solve, matrices):
    """On a CPU, a batch's LAPACK call blocks a thread of XLA's pool while others work through it.

    So independent batches, as many as there are threads, can wait for each other for ever.
    """
    if matrices[0].ndim == 2:
        return solve(*matrices)
    return lax.map(functools.partial(_one_at_a_time, solve), matrices)


def _flops(equation):
    name = equation.primitive.name
    if name not in ("dot_general", *_FACTORISATIONS):
        return 0
    shape, size = equation.invars[0].aval.shape, equation.outvars[0].aval.size
    if name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        return 2 * size * math.prod(shape[axis] for axis in contracted)
    return size * shape[-1] / (3 if name == "cholesky" else 1)


def _taking(total, number, branch=0):
    return total._replace(taken=total.taken.at[number, branch].add(1))


def _while(number, operands, total, *, cond_jaxpr, body_jaxpr, cond_nconsts, body_nconsts):
    for_cond, rest = operands[:cond_nconsts], operands[cond_nconsts:]
    for_body, start = rest[:body_nconsts], rest[body_nconsts:]

    def running(carry):
        return _replay(cond_jaxpr, [*for_cond, *carry], total)[0][0]

    def turn(state):
        old, total = state
        new, total = _replay(body_jaxpr, [*for_body, *old], _taking(total, number))
        # In a vmapped loop, a member that has finished keeps its state.
        mask = jnp.asarray(running(old))
        masks = (jnp.expand_dims(mask, range(mask.ndim, jnp.ndim(leaf))) for leaf in old)
        return list(map(jnp.where, masks, new, old)) if mask.ndim else new, total

    return lax.while_loop(lambda state: jnp.any(running(state[0])), turn, (start, total))


def _scan(operands, total, *, jaxpr, length, reverse, **params):
    if jax.__version_info__ < (0, 11):
        num_consts, num_carry = params["num_consts"], params["num_carry"]
    else:
        num_consts, num_carry, _ = map(len, params["ft_in"].unpack())
    constants, rest = operands[:num_consts], operands[num_consts:]

    def turn(state, row):
        results, total = _replay(jaxpr, [*constants, *state[0], *row], state[1])
        return (results[:num_carry], total), results[num_carry:]

    (carry, total), rows = lax.scan(
        turn, (rest[:num_carry], total), rest[num_carry:], length, reverse
    )
    return [*carry, *rows], total


def _cond(number, operands, total, *, branches, **_):
    replays = [
        lambda *inputs, i=i: _replay(branches[i], inputs, _taking(total, number, i))
        for i in range(len(branches))
    ]
    return lax.switch(operands[0], replays, *operands[1:])


_NUMBERED = {"while": _while, "cond": _cond}
