"""Families and penalties that are passed as objects."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy.special import log_ndtr, ndtr, ndtri
from scipy import optimize, special, stats
from sklearn.linear_model import GammaRegressor
from sklearn.metrics import mean_gamma_deviance

import jaxsparse as js
from jaxsparse._inputs.parts import described
from tests.problems import make, standardise

X = make("tall")[0]
Z, RNG = standardise(X), np.random.RandomState(0)
ETA = 0.8 * Z[:, 0] - 0.6 * Z[:, 1]
COSTS, WILD = RNG.gamma(4, np.exp(ETA) / 4), 2 * ETA + RNG.standard_t(1, 120)
NOISE = RNG.normal(size=120)
CLASSES = 2 * ETA + NOISE > 0
FEW = {"n_folds": 3, "n_lambdas": 12}


class Probit(js.Family):
    limits, has_dispersion = (0, 1), False

    def mean(self, eta):
        return ndtr(eta)

    def link(self, mean):
        return ndtri(mean)

    def loss(self, y, eta):
        return -y * log_ndtr(eta) - (1 - y) * log_ndtr(-eta)


class Scaled(js.Family):
    def __init__(self, factor):
        self.factor = factor

    def mean(self, eta):
        return eta

    def link(self, mean):
        return mean

    def loss(self, y, eta):
        return self.factor * (y - eta) ** 2 / 2


class Log(js.ConcavePenalty):
    gamma = 5.0

    def slope(self, size, gamma):
        return gamma / (gamma + size)


def probit_slope(y, eta):
    side = 2 * y - 1
    return -side * np.exp(stats.norm.logpdf(eta) - special.log_ndtr(side * eta))


def huber(delta, y):
    return js.Huber(delta), y, lambda y, eta: np.clip(eta - y, -delta, delta)


# Each with its loss's derivative, in NumPy.
CASES = {
    "gamma": (js.Gamma(), COSTS, lambda y, eta: 1 - y * np.exp(-eta)),
    "tiny costs": (js.Gamma(), 1e-9 * COSTS, lambda y, eta: 1 - y * np.exp(-eta)),
    "huber": huber(1.0, WILD),
    "a gross outlier": huber(1.0, np.r_[1e9, WILD[1:]]),
    "nearly a median": huber(1.0, 30 * WILD),
    "probit": (Probit(), 1.0 * CLASSES, probit_slope),
}


def assert_stationary(path, y, slope_of, share=lambda size: 1):
    lam, coef = np.float64(path.lambdas)[:, None], np.float64(path.coef)
    residual = slope_of(y, np.float64(path.intercept)[:, None] + coef @ X.T)
    gradient, size = residual @ Z / len(y), coef * X.std(axis=0)
    slope = lam * share(np.abs(size) / lam)
    violation = np.where(
        size == 0, np.abs(gradient) - slope, np.abs(gradient + slope * np.sign(size))
    )
    assert path.converged.all()
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]
    assert max(violation.max(), np.abs(residual.mean(axis=1)).max()) < 1e-4 * lam[0, 0]


@pytest.mark.parametrize("name", CASES)
def test_the_path_is_optimal_in_float64(name):
    family, y, slope_of = CASES[name]
    assert_stationary(js.fit_path(X, y, family=family, n_lambdas=12), y, slope_of)


def test_an_own_penalty_is_stationary_and_is_kept_for_a_refit(tmp_path):
    path = js.fit_path(X, COSTS, family=js.Gamma(), penalty=Log(), n_lambdas=12)
    assert_stationary(path, *CASES["gamma"][1:], lambda size: 5 / (5 + size))
    js.save(path, tmp_path / "path")
    with pytest.raises(ValueError, match=r"load\(path, penalty=Log\(\)\)"):
        js.load(tmp_path / "path")
    again = js.load(tmp_path / "path", penalty=Log()).refit(X, COSTS, path.lambdas[3])
    assert again.penalty == "log"
    np.testing.assert_allclose(again.coef, path.coef[3], atol=1e-3)


def test_gamma_ridge_is_scikit_learns():
    ours = js.fit_glm(Z, COSTS, 0.1, family=js.Gamma(), l1_ratio=0)
    theirs = GammaRegressor(alpha=0.1, tol=1e-9).fit(Z, COSTS)
    np.testing.assert_allclose(ours.predict(Z), theirs.predict(Z), rtol=1e-3)


def test_huber_is_scipys_at_a_huge_level():
    ours = js.fit_glm(Z, WILD + 1e9, 0.0, family=js.Huber(1.0))
    theirs = optimize.least_squares(lambda b: b[0] + Z @ b[1:] - WILD, np.zeros(9), loss="huber")
    np.testing.assert_allclose(ours.coef, theirs.x[1:], atol=1e-3)


@given(*[st.floats(-5, 5, width=32)] * 2)
def test_hubers_remainder_is_what_a_tangent_leaves(residual, move):
    change = special.huber(1.5, residual + move) - special.huber(1.5, residual)
    found = js.Huber(1.5).remainder(*jnp.float32([0, residual, move]))
    np.testing.assert_allclose(found, change - np.clip(residual, -1.5, 1.5) * move, atol=1e-5)


def test_cross_validation_scores_the_familys_deviance():
    cv, scores = js.fit_cv(X, COSTS, family=js.Gamma(), **FEW), []
    for test in np.asarray(cv.folds) == np.arange(3)[:, None]:
        path = js.fit_path(X, COSTS, family=js.Gamma(), sample_weight=~test, lambdas=cv.lambdas)
        predictions = np.asarray(path.predict(X[test])).T
        scores.append([mean_gamma_deviance(COSTS[test], own) for own in predictions])
    np.testing.assert_allclose(cv.mean, np.mean(scores, axis=0), rtol=1e-3)


@pytest.mark.parametrize(("name", "penalty"), [("gamma", Log()), ("huber", "lasso")])
def test_the_gradient_matches_differences(float64, name, penalty):
    family, y, _ = CASES[name]
    weight = np.arange(120) > 3

    def outcome(point):
        options = {"family": family, "penalty": penalty, "tol": 1e-12, "sample_weight": weight}
        options |= {} if penalty == "lasso" else {"gamma": 5 * point[1]}
        fit = js.fit_glm(X, y ** point[1] if name == "gamma" else y * point[1], point[0], **options)
        return fit.coef[0] + fit.deviance_ratio

    both, point = jax.jit(jax.value_and_grad(outcome)), np.array([0.05, 1.0])
    expected = [(both(point + h)[0] - both(point - h)[0]) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert np.abs(expected).min() > 1e-4
    np.testing.assert_allclose(both(point)[1], expected, rtol=1e-4)


def test_no_program_serves_other_parameters():
    family, fits = Scaled(1.0), []
    for factor in (1.0, 4.0):
        family.factor = factor
        fits.append(js.fit_glm(X, ETA, 0.1 * factor, family=family))
    assert fits[0]._family.factor == 1
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, atol=1e-4)


def test_a_file_needs_the_same_family_again(tmp_path):
    js.save(fit := js.fit_glm(X, ETA, 0.1, family=Scaled(1.0)), tmp_path / "fit")
    for other in (None, Scaled(4.0)):
        with pytest.raises(ValueError, match=r"family=Scaled\(factor=1\)"):
            js.load(tmp_path / "fit", family=other)
    np.testing.assert_array_equal(
        js.load(tmp_path / "fit", family=Scaled(1.0)).predict(X), fit.predict(X)
    )


def test_a_study_takes_both_and_its_checkpoint_knows_them(tmp_path):
    options = {"methods": [Log()], "n_splits": 2, "checkpoint": tmp_path, **FEW}
    study = js.mccv(X, ETA + NOISE, family=Scaled(1.0), **options)
    assert (study.family, study["log"].selection_frequency[0]) == ("scaled", 1)
    with pytest.raises(ValueError, match="family's code"):
        js.mccv(X, ETA + NOISE, family=Scaled(4.0), **options)


@pytest.mark.parametrize("signal", [1, 3000])
def test_a_robust_calibration_slope_is_scipys(signal):
    y = signal * ETA + WILD
    fit = js.fit_glm(X, y, 0.2, family=js.Huber(1.0), tol=0.01)  # any predictions will do
    eta = np.float64(fit.predict(X))
    line = optimize.least_squares(lambda b: b[0] + b[1] * eta - y, [0, 1], loss="huber", ftol=1e-14)
    found = js.evaluate(fit, X, y).to_frame().estimate["calibration_slope"]
    np.testing.assert_allclose(found, line.x[1], rtol=1e-4)


def test_an_rvm_averages_an_own_mean_over_its_posterior():
    rvm = js.fit_rvm(X, CLASSES, family=Probit())
    exact = special.ndtr(rvm.linear_predictor(X) / np.sqrt(1 + rvm.predict_std(X) ** 2))
    assert rvm.coef[0] > 0 > rvm.coef[1]
    np.testing.assert_allclose(rvm.predict(X, moderated=True), exact, atol=1e-5)


def variant(base, **members):
    return type("Mine", (base,), members)


class Lopsided(js.Huber):
    def __init__(self, share):
        super().__init__(1.0)
        self.share = share


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted(Probit):
    share: float


@pytest.mark.parametrize("kind", [Scaled, Lopsided, Slotted])
def test_objects_differ_by_every_attribute_however_it_is_held(kind):
    assert len({kind(1), kind(1.0), kind(2.0)}) == 2
    assert described(kind(1)) == described(kind(1.0)) != described(kind(2.0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": variant(js.Family, mean=ndtr, link=ndtri)()}, "this Mine lacks loss"),
        ({"family": object()}, "lacks loss, mean, link"),
        ({"family": Probit}, "pass an object"),
        ({"family": "gamma"}, r"jaxsparse.Gamma\(\)"),
        ({"family": Scaled(np.ones(2))}, "plain numbers"),
        ({"family": variant(js.Huber, loss=Scaled(1.0).loss)(0.1)}, "derivative of its loss"),
        ({"family": Scaled(-1.0)}, "convex"),
        ({"family": variant(Probit, name="cox")()}, "is taken"),
        ({"family": variant(Probit, link=lambda _, m: m)()}, "inverse"),
        ({"family": variant(Probit, loss=lambda _, y, e: jnp.sum(y * e))()}, "by element"),
        ({"family": variant(Probit, loss=lambda _, y, e: (e - 9 * y) ** 2)()}, "least where"),
        ({"family": variant(Probit, depends_on_residual=True)()}, "more than y - eta"),
        ({"family": js.Gamma()}, r"the gamma family takes, but y\[\d+\] is 0"),
        ({"penalty": js.ConcavePenalty()}, "lacks slope"),
        ({"penalty": variant(Log, slope=lambda _, size, gamma: 1 + size)()}, "never rise"),
        ({"penalty": variant(Log, name="mcp")()}, "other than 'mcp'"),
        ({"penalty": Log(), "gamma": -1}, "above 0"),
    ],
)
def test_a_faulty_object_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        js.fit_glm(X, CLASSES, 0.1, **options)


def test_what_a_family_object_cannot_do_is_refused():
    for function, message in {js.fit_rvm: "whole likelihood", js.analyze: "only the fam"}.items():
        with pytest.raises(ValueError, match=message):
            function(X, COSTS, family=js.Gamma())
    with pytest.raises(ValueError, match="y is 1 on every row"):
        js.fit_glm(X, np.ones(120), 0.1, family=Probit())
    with pytest.raises(ValueError, match="one outlier can swamp"):
        js.fit_forward(X, WILD, family=js.Huber(1.0))
    with pytest.raises(ValueError, match="delta must be"):
        js.Huber(0)


def test_a_traced_outcome_that_the_family_refuses_is_invalid():
    fits = jax.vmap(lambda y: js.fit_glm(X, y, 0.1, family=js.Gamma()))(np.stack([COSTS, ETA]))
    assert fits.status.tolist() == [js.Status.CONVERGED, js.Status.INVALID_INPUT]


def test_a_family_of_the_residual_judges_y_as_it_was_given():
    family = variant(js.Huber, accepts=lambda _, y: (y >= 1000) & (y % 1 == 0))(1.0)
    y = 1000.0 + CLASSES  # which loses its level, and with the offset its last digits
    gap = [pd.NA, *y[1:]]
    fit = js.fit_glm(X, gap, 0.1, family=family, offset=NOISE, missing="drop")
    assert fit.converged
    with pytest.raises(ValueError, match=r"family takes, but y\[\d+\] is 999"):
        js.fit_glm(X, y - 1, 0.1, family=family, offset=-np.ones(120))
    with pytest.raises(ValueError, match="family takes"):
        js.evaluate(js.fit_glm(X, y, 0.1, family=family), X, y - 1)
    fits = jax.vmap(lambda y: js.fit_glm(X, y, 0.1, family=family))(np.stack([y, y - 1]))
    assert fits.status.tolist() == [js.Status.CONVERGED, js.Status.INVALID_INPUT]
