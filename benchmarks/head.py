"""A lasso as a network's last layer: `fit_glm` under `jit`, alone and in a training step."""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import harness
from benchmarks.audit import audit
from benchmarks.harness import duration, once
from benchmarks.speed import shape_of
from jaxsparse import fit_glm

LAM = 0.02


def activations(n, p):
    """ReLU units of 64 inputs, the same after a move of 1%, labels, and the rows of the head."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(n, 64))
    X = np.maximum(inputs @ rng.normal(size=(64, p)) / 8, 0)
    eta = inputs[:, :8].sum(axis=1) / np.sqrt(2) + inputs[:, 0] * inputs[:, 1]
    y = eta + rng.logistic(size=n) > 0
    moved = X + 0.01 * X.std(axis=0) * rng.normal(size=X.shape)
    return [np.float32(own) for own in (X, moved, y, rng.random(n) < 0.5)]


def fit(X, y, in_head, init):
    return fit_glm(X, y, LAM, sample_weight=in_head, init=init)


def loss(X, y, in_head, init):
    head = fit(X, y, in_head, init)
    losses = jax.nn.softplus((1 - 2 * y) * head.linear_predictor(X))
    return jnp.mean(losses, where=in_head == 0), head


def step(*arguments):
    """The loss on the other rows, and its gradient in X."""
    return jax.value_and_grad(loss, has_aux=True)(*arguments)


def compiled(function, *arguments):
    """The program, and the seconds to trace and compile it with nothing kept from another."""
    jax.clear_caches()
    started = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    return program, time.perf_counter() - started


def race(function, n, p):
    harness.compile_everything()
    X, moved, y, in_head = activations(n, p)
    rows = jax.device_put((moved, y, in_head))

    def head_of(result):
        return result if function is fit else result[0][1]

    from_nothing, without_init = compiled(function, *rows, None)
    earlier = head_of(from_nothing(X, y, in_head, None)).coef
    from_earlier, with_init = compiled(function, *rows, earlier)
    calls = partial(from_nothing, *rows, None), partial(from_earlier, *rows, earlier)
    # In turns, so that a busy machine slows both alike.
    cold, warm = np.median([[once(call)[1] for call in calls] for _ in range(50)], axis=0)
    heads = [head_of(call()) for call in calls]
    own = moved[in_head > 0], y[in_head > 0], [LAM]
    audits = [audit(*own, head.intercept[None], head.coef[None]) for head in heads]
    return shape_of(X) | {
        "Compiling": duration(without_init),
        "With `init`": duration(with_init),
        "Cold": duration(cold),
        "Warm": duration(warm),
        "Cold over warm": cold / warm,
        "Certified": all(found["certified"] for found in audits),
    }


HEAD = {
    f"{function.__name__}_{n}x{p}": partial(race, function, n, p)
    for n, p in [(1000, 32), (4096, 256), (2000, 512), (200, 5000)]
    for function in (fit, step)
}
