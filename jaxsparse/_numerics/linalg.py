"""Dense linear algebra, at full precision unless a name says otherwise."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._inputs.memory import platform

_MAX_KRYLOV_STEPS = 2000


def _full_precision(dtype: jnp.dtype) -> lax.Precision | lax.DotAlgorithmPreset:
    """Recent GPUs round float32 products to TF32, unless told not to."""
    if platform() == "cpu" and jax.__version_info__ >= (0, 11):
        # These say the same as HIGHEST, with which a product with a vector is ten times slower.
        # JAX 0.11 cannot compile the preset for float64, which no backend rounds anyway.
        single = dtype == jnp.float32
        return lax.DotAlgorithmPreset.F32_F32_F32 if single else lax.Precision.DEFAULT
    return lax.Precision.HIGHEST


def dot(left: jax.Array, right: jax.Array) -> jax.Array:
    """A matrix product."""
    return jnp.matmul(left, right, precision=_full_precision(jnp.result_type(left, right)))


def inner(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left @ right.T`, without the transpose."""
    contracted = (((left.ndim - 1,), (right.ndim - 1,)), ((), ()))
    return lax.dot_general(left, right, contracted, precision=_full_precision(left.dtype))


def correlate(rows: jax.Array, columns: jax.Array) -> jax.Array:
    """`inner(rows, columns)`, for few rows and many columns."""

    # This way round, XLA's CPU kernel reads `columns` in place, and is twice as fast.
    # A tiled or transposed X saves a fifth more, but needs a second copy.
    def transposed(rows: jax.Array, columns: jax.Array) -> jax.Array:
        # It is slow on part of a vector. A `pad` would fuse with the loss, and leave that scalar.
        whole = jnp.concatenate([rows, rows[:1].repeat(-len(rows) % 8, axis=0)])
        product = dot(columns, lax.optimization_barrier(whole.T))
        return lax.optimization_barrier(product).T[: len(rows)]

    def swapped(rows: jax.Array, columns: jax.Array) -> jax.Array:
        return lax.optimization_barrier(inner(columns, rows)).T

    if not 1 < len(rows) <= 16:
        return inner(rows, columns)
    on_cpu = transposed if len(columns) > 256 else swapped  # few do not repay transposing `rows`
    return lax.platform_dependent(rows, columns, cpu=on_cpu, default=inner)


def weighted_sum(weights: jax.Array, values: jax.Array) -> jax.Array:
    """The sum of products over the last axis. A weight of 0 hides any value, even NaN."""
    # The `where` also keeps the product out of XLA's CPU reduction, which is slow with one inside.
    return jnp.sum(jnp.where(weights == 0, 0, weights * values), axis=-1)


def divide_or_zero(numerator: jax.Array | float, denominator: jax.Array) -> jax.Array:
    """The quotient where the denominator is positive, else 0, with a finite derivative."""
    positive = denominator > 0
    return jnp.where(positive, numerator / jnp.where(positive, denominator, 1), 0)


def inverse_cholesky(matrix: jax.Array) -> jax.Array:
    """The lower triangular R with `R.T @ R` the inverse of a positive definite matrix."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)


def inverse(matrix: jax.Array) -> jax.Array:
    """The inverse of a positive definite matrix."""
    return from_root(inverse_cholesky(matrix))


def from_root(root: jax.Array) -> jax.Array:
    """`root.T @ root`."""
    # XLA's fast CPU kernel takes no product whose left side is transposed.
    transposed = lax.optimization_barrier(root.T)
    return inner(transposed, transposed)


class _Krylov(NamedTuple):
    solution: jax.Array
    residual: jax.Array
    direction: jax.Array
    size: jax.Array
    steps: jax.Array


def _as_it_is(values: jax.Array) -> jax.Array:
    return values


def conjugate_gradients(
    multiply: Callable[[jax.Array], jax.Array],
    target: jax.Array,
    preconditioner: jax.Array,
    *,
    rtol: float | jax.Array,
    max_steps: int | jax.Array,
    total: Callable[[jax.Array], jax.Array] = _as_it_is,
) -> jax.Array:
    """Solve one positive semi-definite system for each row of `target`.

    `preconditioner` is the inverse diagonal. Where it is 0, the unknown is held at 0. If several
    rows make up one system, `total` adds up a number that each of them has.
    """

    def size_of(residual: jax.Array) -> jax.Array:
        return total(weighted_sum(preconditioner, residual**2))[..., None]

    enough = rtol**2 * size_of(target)

    def unfinished(state: _Krylov) -> jax.Array:
        return jnp.any(state.size > enough) & (state.steps < max_steps)

    def step(state: _Krylov) -> _Krylov:
        image = multiply(state.direction)
        curvature = total(weighted_sum(state.direction, image))[..., None]
        length = jnp.where(state.size > enough, divide_or_zero(state.size, curvature), 0)
        residual = state.residual - length * image
        size = jnp.where(length > 0, size_of(residual), 0)
        direction = preconditioner * residual + divide_or_zero(size, state.size) * state.direction
        solution = state.solution + length * state.direction
        return _Krylov(solution, residual, direction, size, state.steps + 1)

    start = _Krylov(
        jnp.zeros_like(target), target, preconditioner * target, size_of(target), jnp.int32(0)
    )
    return lax.while_loop(unfinished, step, start).solution


def checked_solve(
    multiply: Callable[[jax.Array], jax.Array],
    target: jax.Array,
    preconditioner: jax.Array,
    total: Callable[[jax.Array], jax.Array] = _as_it_is,
) -> jax.Array:
    """`conjugate_gradients` for a derivative, which has no status: a failure reads NaN."""
    eps = float(jnp.finfo(target.dtype).eps)
    # A cotangent can be of any size, and its square must stay within range.
    target = jnp.where(preconditioner > 0, target, 0)
    scale = total(jnp.max(jnp.abs(target), axis=1))[:, None]
    target = divide_or_zero(target, scale)
    found = conjugate_gradients(
        multiply, target, preconditioner, rtol=eps**0.6, max_steps=_MAX_KRYLOV_STEPS, total=total
    )
    # The iteration's own residual drifts from the true one, and it ends at a cap or a saddle too.
    missed = total(weighted_sum(preconditioner, (target - multiply(found)) ** 2))
    solved = missed <= eps**0.8 * total(weighted_sum(preconditioner, target**2))
    return jnp.where(solved[:, None], scale * found, jnp.nan)


def two_products(
    matrix: jax.Array, first: jax.Array, second: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A matrix times each of two vectors. A GPU reads it once."""

    def together(matrix: jax.Array, *vectors: jax.Array) -> tuple[jax.Array, ...]:
        terms, zero = [matrix * vector[None] for vector in vectors], jnp.zeros((), matrix.dtype)
        sums = lax.reduce(terms, [zero, zero], lambda a, b: [a[0] + b[0], a[1] + b[1]], [1])
        return tuple(sums)

    def apart(matrix: jax.Array, *vectors: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(dot(matrix, vector) for vector in vectors)

    return lax.platform_dependent(matrix, first, second, cpu=apart, default=together)
