"""Where a derivative's linear system is hard, the answer is right or NaN, and never a guess."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse._families.curvature import Curvature
from jaxsparse._numerics import linalg
from jaxsparse._numerics.refinement import refined
from jaxsparse._path import hessians
from jaxsparse._penalties.concave import Concave
from jaxsparse._penalties.penalty import Penalty
from tests.problems import make

LAMBDAS = np.array([10, 1e-5, 1e-7])


def ill_conditioned(n, p, condition):
    """Columns whose Gram matrix has eigenvalues spread evenly, in logs, over this ratio."""
    rng = np.random.default_rng(0)
    rank = min(n, p)
    left, right = (np.linalg.qr(rng.normal(size=(size, rank)))[0] for size in (n, p))
    X = (left * np.geomspace(1, condition**-0.5, rank)) @ right.T
    return np.float32(X / X.std(axis=0)).astype(float), rng.normal(size=n), rng.normal(size=n)


def ridge_coef(X, y, lambdas):
    """In closed form. It is linear in y, so it is its own finite difference."""
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    gram, identity = Z.T @ Z / len(y), np.eye(X.shape[1])
    solutions = [np.linalg.solve(gram + lam * identity, Z.T @ y / len(y)) for lam in lambdas]
    return np.array(solutions) / X.std(axis=0)


@pytest.fixture
def few_iterations(monkeypatch):
    """Only for shapes of this file's own, since a program keeps the cap that it was traced with."""
    monkeypatch.setattr(linalg, "_MAX_KRYLOV_STEPS", 40)


def ridge_derivatives(X, y, direction):
    """Each point's tangent, and the gradient of the first point's sum along `direction`."""

    def coef(y):
        options = {"family": "gaussian", "l1_ratio": 0.0, "lambdas": LAMBDAS, "max_steps": 5}
        return js.fit_path(X, y, **options).coef

    value, linear = jax.linearize(coef, y)
    (gradient,) = jax.linear_transpose(linear, y)(jnp.zeros_like(value).at[0].set(1))
    return linear(direction), gradient @ direction


def errors(found, expected):
    return np.linalg.norm(np.asarray(found) - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


@pytest.mark.parametrize(
    ("x64", "condition", "allowed"),
    [(False, 3e4, 2e-3), pytest.param(True, 1e9, 1e-5, marks=pytest.mark.slow)],
)
def test_a_large_ill_conditioned_support(x64, condition, allowed, few_iterations):
    X, y, direction = ill_conditioned(480, 100, condition)
    expected = ridge_coef(X, direction, LAMBDAS)
    with jax.enable_x64(x64):
        forward, reverse = jax.jit(ridge_derivatives)(X, y, direction)
    np.testing.assert_array_less(errors(forward, expected), allowed)
    np.testing.assert_allclose(reverse, expected[0].sum(), rtol=allowed)


@pytest.mark.slow
def test_a_system_too_large_to_factorise_is_solved_or_nan(float64, few_iterations):
    X, y, direction = ill_conditioned(60, 150, 1e9)
    expected = ridge_coef(X, direction, LAMBDAS)
    forward, reverse = jax.jit(ridge_derivatives)(X, y, direction)
    assert np.isnan(forward[-1]).all()
    assert errors(forward, expected)[0] < 1e-5
    assert not np.any(errors(forward, expected) > 1e-3)
    # The point that fails has no part in this gradient, and does not spoil it.
    np.testing.assert_allclose(reverse, expected[0].sum(), rtol=1e-5)


def solve_dense(columns, ridge, target, is_convex=True):
    system = hessians._System(
        np.ones(columns.shape[1]), ridge, np.ones(len(ridge), bool), target, None
    )
    curvature, kind = Curvature(np.ones(columns.shape[1])), Penalty if is_convex else Concave
    return np.asarray(SOLVE_DENSE(columns, curvature, system, kind), float)


SOLVE_DENSE = jax.jit(hessians._solve_dense, static_argnums=3)


@pytest.mark.parametrize("rank", [3, 20, 39])
def test_a_singular_hessian_still_moves_the_predictions_rightly(rank):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        columns, shift = rng.normal(size=(40, rank)) @ rng.normal(size=(rank, 90)), rng.random(90)
        found = solve_dense(columns, np.zeros(40), columns @ shift)
        expected = np.linalg.lstsq(columns.T, shift, rcond=1e-9)[0] @ columns
        assert errors(found @ columns, expected) < 1e-2
        # A target outside the columns' span asks for no endless step.
        assert np.abs(solve_dense(columns, np.zeros(40), rng.normal(size=40))).max() < 1e3


def test_a_saddle_of_a_concave_penalty_has_its_derivative():
    rng = np.random.default_rng(0)
    columns, target = rng.normal(size=(40, 90)), rng.normal(size=40)
    ridge = np.where(np.arange(40) < 3, -100.0, 0)
    hessian = columns @ columns.T + np.diag(ridge)
    assert np.linalg.eigvalsh(hessian)[0] < 0
    found = solve_dense(columns, ridge, target, is_convex=False)
    assert errors(found, np.linalg.solve(hessian, target)) < 1e-4


def test_a_failed_solve_is_nan_unless_nothing_was_asked():
    for solve in (lambda target: target * jnp.nan, lambda target: target / 1000):
        assert np.isnan(refined(lambda vector: vector, solve, jnp.ones(3))).all()
        assert not np.any(refined(lambda vector: vector, solve, jnp.zeros(3)))


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
def test_an_rvm_that_needs_near_copies_of_a_column(x64):
    X, noise = make("tall", "gaussian")[0], np.random.default_rng(0).normal(size=(3, 120))

    def coef(y, X, tol):
        return js.fit_rvm(X, y, family="gaussian", keep=[0, 1], tol=tol).coef

    tangent = jax.jit(
        lambda X, y, tol: jax.jvp(lambda y: coef(y, X, tol), (y,), (noise[2] + 0 * y,))
    )
    for gap in (1e-1, 1e-2, 3e-3, 1e-3, 1e-4):
        X[:, 1] = X[:, 0] + gap * noise[0]
        y = X[:, 0] + X[:, 2] + noise[0] + noise[1] / 2
        with jax.enable_x64(True):
            above, below = (
                np.asarray(tangent(X, y + h * noise[2], 1e-20)[0]) for h in (1e-4, -1e-4)
            )
        with jax.enable_x64(x64):
            found = tangent(X, y, 1e-20 if x64 else 1e-5)[1]
        error = errors(found, (above - below) / 2e-4)
        has_no_digit = not x64 and np.finfo(np.float32).eps / gap**2 > 0.01
        assert np.isnan(error) if has_no_digit else error < (1e-5 if x64 else 0.05), (gap, error)
