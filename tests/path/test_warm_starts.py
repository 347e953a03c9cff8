"""`init=` changes the time and not the answer, and `refit` is exact off the grid."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxsparse as js
from jaxsparse._path import walk
from tests.certificates import assert_certified, assert_rvm_certified
from tests.problems import SHAPES, make
from tests.saved.make import FRAME, HERE, LABELS

LAM = 0.02


def moved(X, share=0.01):
    return X + share * X.std(axis=0) * np.random.default_rng(1).normal(size=X.shape)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("family", ["binomial", "gaussian", "poisson"])
def test_a_warm_fit_is_certified_in_fewer_steps(shape, family):
    X, y = make(shape, family)
    earlier, X = js.fit_glm(X, y, LAM, family=family), moved(X, 1e-3)
    cold, warm = (js.fit_glm(X, y, LAM, family=family, init=init) for init in (None, earlier))
    assert_certified(warm, X, y, family=family)
    assert warm.n_steps < cold.n_steps


@pytest.mark.parametrize("shape", SHAPES)
@given(seed=st.integers(0, 1000), size=st.sampled_from([0, 1e-3, 0.1, 1e4, 1e38, np.nan]))
def test_any_start_gives_a_certified_fit(shape, seed, size):
    X, y = make(shape)
    rng, p = np.random.default_rng(seed), X.shape[1]
    options = {"lower": -0.2, "offset": rng.normal(size=len(y)), "fit_intercept": bool(seed % 2)}
    options |= {"sample_weight": rng.poisson(2, len(y)), "l1_ratio": rng.choice([0.5, 1])}
    near = np.asarray(js.fit_glm(X, y, 2 * LAM).coef)
    fit = js.fit_glm(X, y, LAM, init=near + size * rng.uniform(-1, 1, p), **options)
    assert_certified(fit, X, y, **options)


@pytest.mark.parametrize("is_collinear", [False, True])
def test_a_warm_fit_forms_a_large_hessian_only_if_it_needs_one(is_collinear, monkeypatch):
    rng, taken, advance = np.random.default_rng(0), [], walk.advance
    common = rng.normal(size=(700, 20)) @ rng.normal(size=(20, 140))
    X = rng.normal(size=(700, 140))
    X = common + 0.03 * X if is_collinear else X
    y = X[:, :10].sum(axis=1) + 3 * X.std() * rng.logistic(size=700) > 0
    earlier, X = js.fit_glm(X, y, 1e-3), moved(X)

    def recorded(*arguments):
        taken.append(type(arguments[3].steps[arguments[-1].start]).__name__)
        return advance(*arguments)

    monkeypatch.setattr(walk, "advance", recorded)
    assert_certified(js.fit_glm(X, y, 1e-3, init=earlier), X, y)
    assert taken[0] == "QuasiNewton" and ("SharedHessian" in taken) == is_collinear


@pytest.mark.parametrize(
    "options",
    [{"penalty": name} for name in ("relaxed", "adaptive", "mcp")] + [{"max_features": 1}],
)
def test_no_method_changes_its_answer(options):
    X, y = make("tall")
    earlier = js.fit_glm(X, y, 1e-3)
    with pytest.warns(js.ConvergenceWarning) if "max_features" in options else np.errstate():
        cold, warm = (js.fit_glm(X, y, LAM, init=init, **options) for init in (None, earlier))
    np.testing.assert_allclose(warm.coef, cold.coef, atol=1e-3)
    assert warm.status == cold.status


def test_a_path_starts_at_its_largest_lambda():
    X, y = make("wide")
    earlier, lambdas = js.fit_cv(X, y, n_folds=4), LAM * np.geomspace(0.5, 1, 100)
    cold, warm = (js.fit_path(X, y, lambdas=lambdas, init=init) for init in (None, earlier))
    assert_certified(warm, X, y)
    assert warm.n_steps[-1] < cold.n_steps[-1]
    np.testing.assert_array_equal(js.fit_path(X, y, init=earlier).coef, js.fit_path(X, y).coef)


def test_a_training_loop_has_the_cold_gradients(float64):
    X, y = make("tall")

    def loss(X, init):
        fit = js.fit_glm(X, y, LAM, init=init, tol=1e-10)
        return jnp.sum(fit.predict(X) ** 2), fit

    def step(earlier, X):
        slopes, fit = jax.grad(loss, (0, 1), has_aux=True)(X, earlier)
        return fit.coef, (*slopes, fit.n_steps)

    batch = np.stack([X, moved(X, 1e-3)])
    warm, of_start, n_steps = jax.lax.scan(step, jnp.zeros(X.shape[1]), batch)[1]
    direction = np.random.default_rng(2).normal(size=X.shape)
    ends = [loss(batch[1] + h * direction, None)[0] for h in (1e-5, -1e-5)]
    np.testing.assert_allclose(np.sum(warm[1] * direction), (ends[0] - ends[1]) / 2e-5, rtol=1e-4)
    assert not np.any(of_start) and n_steps[1] < n_steps[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_an_rvm_follows_its_maximum(shape):
    X, y = make(shape)
    earlier, X = js.fit_rvm(X, y), moved(X, 1e-3)
    warm = js.fit_rvm(X, y, init=earlier)
    assert_rvm_certified(warm, X, y)
    np.testing.assert_array_equal(warm.coef != 0, earlier.coef != 0)
    assert warm.n_steps < earlier.n_steps


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_large_rvm_starts_where_it_has_room(transform):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 70)) * rng.uniform(0.1, 10, 70)
    y = 50 * (X[:, :40] / X[:, :40].std(axis=0)).sum(axis=1) + 20 * rng.normal(size=120)
    earlier = js.fit_rvm(X, y, family="gaussian", keep=[69])
    again = transform(lambda init: js.fit_rvm(X, y, family="gaussian", keep=[69], init=init))(
        earlier
    )
    assert earlier.n_nonzero > 32 and again.converged and again.n_steps <= 3
    np.testing.assert_allclose(again.log_evidence, earlier.log_evidence, rtol=1e-5)


def test_an_rvm_of_other_data_gives_way_to_a_fresh_start():
    X, y = make("tall")
    wild = js.fit_rvm(X / 1e4, 1 - y)
    np.testing.assert_allclose(js.fit_rvm(X, y, init=wild).coef, js.fit_rvm(X, y).coef, atol=1e-4)


def test_a_start_that_cannot_be_meant_is_refused():
    X, y = make("tall")
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    fit, rvm = js.fit_glm(frame, y, LAM), js.fit_rvm(X, y)
    batch = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), fit)
    for call, message in [
        (
            lambda: js.fit_glm(X[:, :5], y, LAM, init=fit),
            "init was fitted to 8 features, but X has 5",
        ),
        (lambda: js.fit_rvm(X[:, :5], y, init=rvm), "init was fitted to 8 features, but X has 5"),
        (lambda: js.fit_path(X, y, init=np.zeros(3)), r"init must have shape \(8,\)"),
        (lambda: js.fit_glm(frame.iloc[:, ::-1], y, LAM, init=fit), "'a' where X has 'h'"),
        (lambda: js.fit_glm(X, y, LAM, init=batch), "init takes one fit"),
        (lambda: js.fit_rvm(X, y, init=fit), "must be a result of fit_rvm, not a GLMFit"),
        (lambda: js.fit_rvm(X, y, init=rvm, method="fixed_point"), "both say where to start"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@given(seed=st.integers(0, 1000), share=st.floats(1e-3, 2))
def test_a_refit_has_the_options_of_its_path(seed, share):
    X, y = make("tall")
    rng = np.random.default_rng(seed)
    rows = {"sample_weight": rng.poisson(2, len(y)), "offset": rng.normal(size=len(y))}
    options = {"l1_ratio": rng.uniform(0.2, 1), "penalty_factor": rng.uniform(0.5, 2, 8)}
    options |= {"upper": 0.3, "standardize": bool(seed % 2), "fit_intercept": bool(seed % 3)}
    path = js.fit_path(X, y, **rows, **options)
    fit = path.refit(X, y, lam := share * float(path.lambdas[0]), **rows)
    assert fit.lam == np.float32(lam)
    assert_certified(fit, X, y, **rows, **options)


@pytest.mark.parametrize(("unit", "level"), [(1e-20, 0), (1e19, 0), (1, 1e9), (0, 3)])
def test_a_refit_knows_its_outcome_in_any_units(unit, level):
    X, y = make("tall", "gaussian")
    y, offset = unit * y + level, unit * X[:, 0]
    path = js.fit_path(X, y, family="gaussian", offset=offset)
    assert path.refit(X, y, path.lambdas[30], offset=offset).converged


def test_a_saved_path_refits_its_frame(tmp_path):
    options = {"missing": "median", "positive_class": "healthy", "keep": "h", "penalty": "adaptive"}
    js.save(js.fit_path(FRAME, LABELS, gamma=2, **options), tmp_path / "path")
    fit = js.load(tmp_path / "path").refit(FRAME, LABELS, 0.0123)
    expected = js.fit_glm(FRAME, LABELS, 0.0123, gamma=2, **options)
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-3)
    assert fit.classes == ("ill", "healthy")


def test_a_refit_can_be_traced():
    X, y = make("tall")
    path = js.fit_path(X, y + 1, l1_ratio=0.5, positive_class=1)
    fit = jax.jit(lambda path, lam: path.refit(X, y + 1, lam))(path, LAM)
    assert_certified(fit, X, 1 - y, l1_ratio=0.5)


def test_a_refit_misses_what_the_path_had():
    X, y = make("tall")
    for given_, message in [("offset", "had an offset"), ("sample_weight", "sample_weight")]:
        path = js.fit_path(X, y, **{given_: np.linspace(0.5, 1.5, len(y))})
        with pytest.raises(ValueError, match=message):
            path.refit(X, y, LAM)
    half, near = np.arange(len(y)) < 60, np.random.default_rng(0).uniform(0.99, 1.01, len(y))
    for weight, other in [(half, (y, ~half)), (near, (y, None)), (None, (y[::-1], None))]:
        with pytest.raises(ValueError, match="these differ"):
            js.fit_path(X, y, sample_weight=weight).refit(X, other[0], LAM, sample_weight=other[1])
    with pytest.raises(AttributeError, match="saved by an earlier"):
        js.load(HERE / "v1" / "PathFit.npz").refit(FRAME, LABELS, LAM)
