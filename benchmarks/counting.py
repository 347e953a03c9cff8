"""Count a JAX function's sequential loop steps and matrix-product work, by running it.

The function's jaxpr is replayed with a counter threaded through every loop and branch, so the
solvers themselves carry no instruments.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vmap_call": "call"}
_STEP = np.float32([1, 0])


def count(function, *arguments):
    """The `steps` that all loops took, and the `flops` of products and factorisations."""
    program = jax.make_jaxpr(function)(*arguments)
    run = jax.jit(lambda *leaves: _replay(program, leaves, jnp.zeros_like(_STEP))[1])
    steps, flops = run(*jax.tree.leaves(arguments)).tolist()
    return {"steps": int(steps), "flops": flops}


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
        elif primitive.name in _CONTROL_FLOW:
            results, total = _CONTROL_FLOW[primitive.name](operands, total, **params)
        else:
            results = primitive.bind(*operands, **params)
            results = results if primitive.multiple_results else [results]
            flops += _flops(equation)
        values.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars], total.at[1].add(float(flops))


def _flops(equation):
    name = equation.primitive.name
    if name not in ("dot_general", "cholesky", "triangular_solve"):
        return 0
    shape, size = equation.invars[0].aval.shape, equation.outvars[0].aval.size
    if name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        return 2 * size * math.prod(shape[axis] for axis in contracted)
    return size * shape[-1] / (3 if name == "cholesky" else 1)


def _while(operands, total, *, cond_jaxpr, body_jaxpr, cond_nconsts, body_nconsts):
    for_cond, rest = operands[:cond_nconsts], operands[cond_nconsts:]
    for_body, start = rest[:body_nconsts], rest[body_nconsts:]

    def running(carry):
        return _replay(cond_jaxpr, [*for_cond, *carry], total)[0][0]

    def turn(state):
        old, total = state
        new, total = _replay(body_jaxpr, [*for_body, *old], total + _STEP)
        # In a vmapped loop, a member that has finished keeps its state.
        mask = jnp.asarray(running(old))
        masks = (jnp.expand_dims(mask, range(mask.ndim, jnp.ndim(leaf))) for leaf in old)
        return list(map(jnp.where, masks, new, old)) if mask.ndim else new, total

    return lax.while_loop(lambda state: jnp.any(running(state[0])), turn, (start, total))


def _scan(operands, total, *, jaxpr, num_consts, num_carry, length, reverse, **_):
    constants, rest = operands[:num_consts], operands[num_consts:]

    def turn(state, row):
        results, total = _replay(jaxpr, [*constants, *state[0], *row], state[1] + _STEP)
        return (results[:num_carry], total), results[num_carry:]

    (carry, total), rows = lax.scan(
        turn, (rest[:num_carry], total), rest[num_carry:], length, reverse
    )
    return [*carry, *rows], total


def _cond(operands, total, *, branches, **_):
    replays = [lambda *inputs, b=branch: _replay(b, inputs, total) for branch in branches]
    return lax.switch(operands[0], replays, *operands[1:])


_CONTROL_FLOW = {"while": _while, "scan": _scan, "cond": _cond}
