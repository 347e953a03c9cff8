"""Derivatives, against central differences in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import jaxsparse as js
from tests.problems import SHAPES, make

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at the small end")
BOUND = 0.3


def arguments_for(shape, family):
    X, y = make(shape, family)
    rng = np.random.default_rng(1)
    return {
        "X": X,
        "y": 0.05 + 0.9 * y if family == "binomial" else y,  # shares have room on both sides
        "sample_weight": rng.uniform(0.5, 2, len(y)),
        "offset": rng.normal(size=len(y)) / 4,
        "l1_ratio": np.array(0.8),
        "penalty_factor": rng.uniform(0.5, 2, X.shape[1]),
    }


def flat(*fields):
    return jnp.concatenate([jnp.ravel(field) for field in fields])


def direction_in(arguments, name):
    """A random direction in one argument. Zeros stay, since they mark what is switched off."""
    noise = np.random.default_rng(2).normal(size=np.shape(arguments[name]))
    return jax.tree.map(np.zeros_like, arguments) | {name: noise * arguments[name]}


def assert_matches_differences(function, arguments, step=1e-5):
    """Both modes, for each argument in turn. One program serves all, to save compiling."""

    @jax.jit
    def both_modes(arguments, direction):
        value, linear = jax.linearize(function, arguments)
        weights = jnp.cos(jnp.arange(len(value), dtype=value.dtype))
        (gradient,) = jax.linear_transpose(linear, arguments)(weights)
        along = ravel_pytree(gradient)[0] @ ravel_pytree(direction)[0]
        return value, linear(direction), weights, along

    for name in arguments:
        direction = direction_in(arguments, name)
        _, forward, weights, reverse = both_modes(arguments, direction)
        above, below = (
            both_modes(arguments | {name: arguments[name] + h * direction[name]}, direction)[0]
            for h in (step, -step)
        )
        expected = np.asarray(above - below) / (2 * step)
        size = np.linalg.norm(expected)
        assert size > 1e-4, name
        assert np.linalg.norm(forward - expected) < 1e-5 * size, name
        assert abs(reverse - weights @ expected) < 1e-5 * size, name


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
@pytest.mark.parametrize("shape", SHAPES)
def test_path_through_its_automatic_grid(shape, family, float64):
    arguments = arguments_for(shape, family) | {"lambda_min_ratio": np.array(0.05)}
    arguments["penalty_factor"][5] = 0
    arguments["sample_weight"][:3] = 0
    new_X = make(shape, seed=1)[0][:5]

    def outputs(arguments):
        path = js.fit_path(**arguments, family=family, n_lambdas=6, tol=1e-13)
        predictions = path.predict(new_X, np.zeros(5))
        return flat(path.coef, path.intercept, path.lambdas, path.deviance_ratio, predictions)

    assert_matches_differences(outputs, arguments)


@pytest.mark.parametrize(("shape", "family"), [("tall", "gaussian"), ("wide", "binomial")])
def test_one_lambda_with_bounds(shape, family, float64):
    arguments = arguments_for(shape, family) | {"lam": np.array(0.02), "upper": np.array(BOUND)}
    settings = {"family": family, "tol": 1e-13, "standardize": shape == "tall"}

    def outputs(arguments):
        fit = js.fit_glm(**arguments, **settings)
        return flat(fit.coef, fit.intercept)

    assert_matches_differences(outputs, arguments)


def test_support_too_large_to_factorise_and_points_past_max_features(float64):
    arguments = arguments_for("wide", "binomial")
    arguments |= {"l1_ratio": np.array(0.05), "lambdas": np.array([0.2, 1e-3, 2, 0.5])}

    def fit(arguments):
        return js.fit_path(**arguments, fit_intercept=False, max_features=70, tol=1e-13)

    assert "1 of 4 points of the path reached max_features" in repr(path := fit(arguments))
    assert path.n_nonzero[0] > SHAPES["wide"][0] + 4
    assert_matches_differences(lambda arguments: flat(fit(arguments).coef), arguments)


def test_cross_validation_curves(float64):
    arguments = arguments_for("tall", "binomial")
    folds = np.arange(120) % 3

    def outputs(arguments):
        cv = js.fit_cv(**arguments, folds=folds, n_folds=4, n_lambdas=6, tol=1e-13)
        return flat(cv.mean, cv.se, cv.lambda_min, cv.best.coef)

    assert_matches_differences(outputs, arguments)


@pytest.mark.parametrize("shape", SHAPES)
def test_rvm(shape, float64):
    known = arguments_for(shape, "binomial")
    arguments = {name: known[name] for name in ("X", "y", "sample_weight", "offset")}
    new_X = make(shape, seed=1)[0][:5]

    def outputs(arguments):
        fit = js.fit_rvm(**arguments, tol=1e-24, fit_intercept=shape == "tall")
        predictions = fit.predict(new_X, np.zeros(5), moderated=True)
        fields = (fit.coef, fit.coef_std, 1 / fit.alpha, fit.intercept, fit.log_evidence)
        return flat(*fields, predictions)

    assert_matches_differences(outputs, arguments, step=2e-5)


def test_second_derivative_in_lambda(float64):
    X, y = make("tall")
    slope = jax.grad(lambda lam: js.fit_glm(X, y, lam, tol=1e-13).deviance_ratio)
    both = jax.jit(lambda lam: jax.jvp(slope, (lam,), (1.0,)))
    expected = (both(0.02 + 1e-6)[0] - both(0.02 - 1e-6)[0]) / 2e-6
    np.testing.assert_allclose(both(0.02)[1], expected, rtol=1e-5)


FITS = {"glm": functools.partial(js.fit_glm, lam=0.03), "rvm": js.fit_rvm}


@functools.cache
def probe_gradients(name, **options):
    """Several outcomes share X. The loss leaves out the fits that did not converge."""

    def loss(X, weights, outcomes):
        def of_probe(y, weight):
            fit = FITS[name](X, y, sample_weight=weight, **options)
            value = jnp.mean(fit.predict(X) ** 2) + fit.intercept / 10
            return value + (jnp.mean(fit.predict_std(X)) if name == "rvm" else 0), fit

        values, fits = jax.vmap(of_probe)(outcomes, weights)
        return jnp.sum(jnp.where(fits.converged, values, 0)), (values, fits)

    return jax.jit(jax.grad(loss, (0, 1), has_aux=True))


def probes(seed=0):
    X, y = make("wide", seed=seed)
    return X, np.ones((2, len(y))), np.stack([y, X[:, 5] > np.median(X[:, 5])])


@pytest.mark.parametrize("name", FITS)
def test_float32_gradients_are_near_float64_ones(name):
    # Refits can end on other maxima in another precision, which the fit's signs do not show.
    compared, options = 0, {"recalibrate": False} if name == "rvm" else {}
    for seed in range(5):
        single, (_, fits) = probe_gradients(name, **options)(*probes(seed))
        with jax.enable_x64(True):
            double, (_, exact) = probe_gradients(name, **options)(*probes(seed))
        if np.array_equal(np.sign(np.asarray(fits.coef)), np.sign(np.asarray(exact.coef))):
            compared += 1
            for found, expected in zip(*jax.device_get((single, double)), strict=True):
                assert np.linalg.norm(found - expected) < 1e-2 * np.linalg.norm(expected)
    assert compared >= 3


@pytest.mark.parametrize("name", FITS)
def test_an_invalid_member_does_not_harm_its_batch(name):
    X, weights, outcomes = probes()
    (doubled, _), _ = probe_gradients(name)(X, weights, outcomes[[0, 0]])
    spoilt = [(weights, outcomes * [[1], [0]]), (weights * [[1], [np.nan]], outcomes)]
    for arguments in spoilt:
        (by_X, by_weight), (values, fits) = probe_gradients(name)(X, *arguments)
        assert fits.status[1] == js.Status.INVALID_INPUT.value
        assert np.isnan(values[1])
        assert not np.any(by_weight[1])
        np.testing.assert_allclose(by_X, doubled / 2, atol=1e-4 * np.abs(doubled).max())


@pytest.mark.parametrize("name", FITS)
def test_degenerate_columns_give_moderate_gradients(name):
    X, weights, outcomes = probes()
    usual = np.abs(probe_gradients(name)(X, weights, outcomes)[0][0]).max()
    repeated = np.c_[X[:, :30], X[:, :30], -X[:, :29], np.full(len(X), 7.0)]
    for columns in (repeated, np.ones_like(X)):
        gradients, (_, fits) = probe_gradients(name)(columns, weights, outcomes)
        assert fits.converged.all()
        assert np.isfinite(gradients[1]).all()
        assert np.abs(gradients[0]).max() < 100 * usual
        assert not np.any(gradients[0][:, -1])


def test_training_through_the_solver_lowers_held_out_loss():
    rng = np.random.default_rng(0)
    X = np.float32(rng.normal(size=(900, 4)))
    y = np.float32(X[:, 0] * X[:, 1] > 0)  # no linear model beats chance

    def loss(layer, rows):
        hidden = jax.nn.softplus(X @ layer)
        eta = js.fit_glm(hidden[:300], y[:300], 0.01).linear_predictor(hidden[rows])
        return optax.sigmoid_binary_cross_entropy(eta, y[rows]).mean()

    optimizer = optax.adam(0.05)

    def step(state, _):
        def both(layer):
            losses = jax.vmap(loss, (None, 0))(layer, jnp.arange(300, 900).reshape(2, -1))
            return losses[0], losses[1]

        gradient, held_out = jax.grad(both, has_aux=True)(state[0])
        updates, memory = optimizer.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), memory), held_out

    X, y, layer = jnp.asarray(X), jnp.asarray(y), jnp.float32(rng.normal(size=(4, 8)) / 2)
    with jax.numpy_dtype_promotion("standard"):  # for optax
        _, held_out = jax.lax.scan(step, (layer, optimizer.init(layer)), length=60)
    assert held_out[-1] < held_out[0] / 2


TOOLBOX = {
    **{
        penalty: functools.partial(js.fit_glm, lam=0.15, penalty=penalty, tol=1e-12)
        for penalty in ("scad", "adaptive")
    },
    "relaxed": functools.partial(js.fit_glm, lam=0.15, penalty="relaxed", gamma=0.3, tol=1e-12),
    "constrained": functools.partial(js.fit_constrained, t=2.0, tol=1e-12),
    "forward": functools.partial(js.fit_forward, tol=1e-12),
    "rvm": functools.partial(js.fit_rvm, keep=[7], tol=1e-20),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family"), [*((n, "gaussian") for n in TOOLBOX), ("rvm", "poisson")]
)
def test_the_other_methods(name, family, float64):
    arguments = arguments_for("tall", family)
    del arguments["l1_ratio"], arguments["penalty_factor"]

    def outputs(arguments):
        fit = TOOLBOX[name](**arguments, family=family)
        more = (fit.coef_std, fit.log_evidence) if name == "rvm" else (fit.deviance_ratio,)
        return flat(fit.coef, fit.intercept, getattr(fit, "lam", 0.0), *more)

    assert_matches_differences(outputs, arguments)
