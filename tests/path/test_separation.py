"""The status `SEPARATED`, against a linear program, on data near the edge of separation."""

import jax
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit

import jaxsparse as js

KINDS = ["normal", "tied", "heavy", "integer", "indicators", "copies", "weighted", "counts"]
SOLVERS = {
    "lam=0": lambda X, y, **options: js.fit_glm(X, y, 0.0, **options),
    "relaxed": lambda X, y, **options: js.fit_glm(X, y, 0.001, penalty="relaxed", **options),
    "forward": lambda X, y, **options: js.fit_forward(
        X, y, threshold=0.5, criterion="test", **options
    ),
}


def draw(kind, seed, n=100, p=22):
    rng = np.random.default_rng(seed)
    X, weight = rng.normal(size=(n, p)), np.ones(n)
    if kind == "heavy":
        X[:, :2] = rng.standard_t(2, size=(n, 2))
    if kind == "integer":
        X = np.round(X)
    if kind == "indicators":
        X[:, 3:] = rng.random((n, p - 3)) < 0.08
    if kind == "copies":
        X[:, 7], X[:, 8] = X[:, 0], -4 * X[:, 1]
    if kind == "weighted":
        weight = rng.choice(4, size=n, p=[0.1, 0.5, 0.3, 0.1]).astype(float)
    eta = X[:, :6].sum(axis=1)
    y = rng.poisson(np.exp(eta / 2 - 2.4)) if kind == "counts" else rng.random(n) < expit(1.4 * eta)
    if kind == "tied":  # so that no separation is complete
        X[1], y[:2] = X[0], (False, True)
    return X, y.astype(float), weight


def is_separable(X, y, family, bounds=(-np.inf, np.inf)):
    """Whether some direction moves a row towards its label, and none against."""
    A = np.c_[np.ones(len(y)), X]
    sign = 2 * y - 1 if family == "binomial" else -1.0 * (y == 0)
    towards, fixed = (sign[:, None] * A)[sign != 0], A[sign == 0]
    zeros = np.zeros(len(towards)), np.zeros(len(fixed))
    box = [(-1, 1)] + [np.isinf(bounds) * (-1, 1)] * X.shape[1]
    return -linprog(-towards.sum(0), -towards, zeros[0], fixed, zeros[1], box).fun > 1e-6


@pytest.mark.filterwarnings("ignore:.*SEPARATED")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    "solver", ["lam=0", *(pytest.param(name, marks=pytest.mark.slow) for name in list(SOLVERS)[1:])]
)
def test_separation_is_named_exactly_where_it_exists(solver, x64, kind):
    family = "poisson" if kind == "counts" else "binomial"
    found, expected = [], []
    for seed in range(20):
        X, y, weight = draw(kind, seed)
        with jax.enable_x64(x64):
            fit = SOLVERS[solver](X, y, family=family, sample_weight=weight)
        separable = is_separable(X[weight > 0][:, np.asarray(fit.coef) != 0], y[weight > 0], family)
        found.append(js.Status(int(fit.status)).name)
        expected.append("SEPARATED" if separable else "CONVERGED")
    assert found == expected
    assert len(set(expected)) == 2


def disguised(kind, family, seed):
    """A flag, mixed into other columns, that has one class for even seeds and both for odd ones."""
    rng = np.random.default_rng(seed)
    plain, options = np.round(8 * rng.normal(size=(100, 22))) / 8, {"sample_weight": np.ones(100)}
    eta = plain[:, :6].sum(axis=1) / 3
    y = 1.0 * (rng.random(100) < expit(eta) if family == "binomial" else rng.poisson(np.exp(eta)))
    flagged = [*np.flatnonzero(y == 0)[: 1 + seed % 3], *np.flatnonzero(y)[: seed % 2]]
    plain[:, 8] = np.isin(np.arange(100), flagged)
    X = plain.copy()
    X[:, 8] += 4 * (X[:, 9] - X[:, 10])
    if kind == "weights":
        options["sample_weight"] = 10 ** rng.uniform(-4, 4, 100)
    if kind == "offsets":  # the flagged rows are fitted before the solver starts
        options["offset"] = -30.0 * plain[:, 8] * (y == 0)
    if kind == "collinear":
        X[:, 12:] = X[:, [9]] + X[:, 12:] / 256
    if kind == "bound":  # and so the flag never leaves its bound
        X, options["offset"] = -plain, -30.0 * plain[:, 8] * (y == 0)
        options["lower"] = np.where(np.arange(22) == 8, 0, -np.inf)
    return X, y, options, is_separable(plain, y, family)


@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["weights", "offsets", "collinear", "bound"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("x64", [False, True])
def test_a_separation_that_the_fit_hardly_feels_never_reads_converged(x64, family, kind):
    found = {False: [], True: []}
    for seed in range(12):
        X, y, options, separable = disguised(kind, family, seed)
        with jax.enable_x64(x64):
            fit = js.fit_glm(X, y, 0.0, family=family, max_steps=50, **options)
        found[separable].append(js.Status(int(fit.status)).name)
    assert "CONVERGED" not in found[True] and "SEPARATED" in found[True]
    assert "SEPARATED" not in found[False] and "CONVERGED" in found[False]


@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
@pytest.mark.parametrize("degree", [4, 6])
def test_a_distant_optimum_on_collinear_columns_is_no_separation(degree):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        t = np.sort(rng.random(100))
        y = rng.random(100) < expit(14 * (t - 0.5))
        powers = np.arange(1, 23)
        fit = js.fit_glm(t[:, None] ** powers * (powers <= degree), y, 0.0, sample_weight=1 + 0 * t)
        # A polynomial changes sign no more often than its degree.
        assert fit.status != js.Status.SEPARATED.value or np.count_nonzero(np.diff(y)) <= degree
        assert not fit.converged or np.count_nonzero(np.diff(y)) > degree


@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
@pytest.mark.parametrize("max_steps", [3, 7])
def test_a_fit_that_is_cut_short_is_no_separation(max_steps):
    for seed in range(20):
        X, y, weight = draw("normal", seed)
        fit = js.fit_glm(X, y, 0.0, sample_weight=weight, max_steps=max_steps)
        assert fit.status != js.Status.SEPARATED.value or is_separable(X, y, "binomial")


@pytest.mark.filterwarnings("ignore:.*SEPARATED")
def test_a_level_with_one_class_is_named():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, level = np.zeros((100, 22)), rng.integers(12, size=100)
        X[:, :3], X[:, 3:15] = rng.normal(size=(100, 3)), np.eye(12)[level]
        y = (rng.random(100) < expit(X[:, 0] + 1)) & (level != level[0])
        assert js.fit_glm(X, y, 0.0, sample_weight=np.ones(100)).status == js.Status.SEPARATED.value


@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
@pytest.mark.parametrize(("x64", "size"), [(False, 1e3), (False, 1e5), (True, 1e6), (True, 1e9)])
def test_one_far_outlier_is_no_separation(x64, size):
    """Past 1e5 in float32, the other rows' moves are within rounding of the outlier's."""
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = np.zeros((100, 22))
        X[:, :3] = rng.normal(size=(100, 3))
        y = rng.random(100) < expit(X[:, 0])
        assert not is_separable(X[1:], y[1:], "binomial")
        X[0, 0], y[0] = size, True
        with jax.enable_x64(x64):
            fit = js.fit_glm(X, y, 0.0, sample_weight=np.ones(100))
        assert fit.status != js.Status.SEPARATED.value


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*SEPARATED")
@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("x64", [False, True])
def test_a_rare_kept_flag_with_one_class_is_named(family, x64):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(50_000, 6))
        binary = family == "binomial"
        y = (
            rng.random(len(X)) < expit(2 * X[:, 0] - 3)
            if binary
            else rng.poisson(np.exp(X[:, 0] - 1))
        )
        for n_flagged in (1, 3, 20):
            X[:, 5] = np.isin(np.arange(len(X)), np.flatnonzero(y == 0)[:n_flagged])
            with jax.enable_x64(x64):
                fit = js.fit_glm(X, y, 0.01, keep=[5], family=family)
            assert fit.status == js.Status.SEPARATED.value


@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
@pytest.mark.parametrize("max_steps", [1, 2, 1000])
@pytest.mark.parametrize("bounds", [(0, np.inf), (-np.inf, 0), (-1e30, 1e30)])
def test_a_direction_that_meets_a_bound_is_no_separation(bounds, max_steps):
    (lower, upper), n_finite = bounds, 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(80, 12))
        X[:, 4:] = rng.random((80, 8)) < 0.07
        y = rng.random(80) < expit(0.6 * X[:, :4].sum(axis=1))
        X *= -1 if upper == 0 else 1
        if not is_separable(X, y, "binomial", bounds):
            fit = js.fit_glm(X, y, 0.0, lower=lower, upper=upper, max_steps=max_steps)
            assert fit.status != js.Status.SEPARATED.value
            n_finite += 1
    assert n_finite > 20


@pytest.mark.parametrize("method", ["forward", "mcp"])
def test_a_study_that_separates_is_returned_with_a_warning(method):
    X = np.random.default_rng(0).normal(size=(40, 8))
    with pytest.warns(js.ConvergenceWarning, match="SEPARATED"):
        study = js.mccv(X, X[:, 0] > 0, methods=method, n_splits=2, n_folds=3, n_lambdas=10)
    assert np.all(study[method].auc > 0.9)
