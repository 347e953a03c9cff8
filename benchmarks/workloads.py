"""The last tables of `make bench-wide`: many outcomes, groups of features, and warm starts."""

import functools
import warnings

import jax
import numpy as np

import jaxsparse as js
from benchmarks import datasets, peers
from benchmarks.discoveries import autoregressive
from benchmarks.markdown import table
from benchmarks.timing import fresh, once, timed
from benchmarks.wide_problems import CASES, folds_of, glmnets_ratio
from tests.certificates import group_violations, path_violations, threshold
from tests.problems import standardise

_N_OUTCOMES, _N_FOR_THE_PEER = 200, 5
# Method, family, the columns' correlation, shape, and the outcomes that are fitted.
_MANY = [
    ("path", "binomial", 0, (2000, 512), _N_OUTCOMES),
    ("path", "binomial", 0.9, (2000, 512), _N_OUTCOMES),
    ("path", "gaussian", 0, (2000, 512), _N_OUTCOMES),
    ("path", "gaussian", 0.5, (300, 5000), _N_OUTCOMES),
    ("cv", "binomial", 0, (2000, 512), 16),
]
_WARM = [
    ("binomial", 0.5, (2000, 512)),
    ("binomial", 0.5, (200, 5000)),
    ("gaussian", 0.9, (1000, 1000)),
]
_GROUPED, _GROUP_SIZE = ("long", "ar_0.9", "one_factor", "a1a", "colon"), 5


def draw(family, correlation, shape, count):
    """Each outcome has ten true features of its own, and its own strength and prevalence."""
    rng = np.random.default_rng(0)
    X, coef = autoregressive(rng, *shape, correlation), np.zeros((shape[1], count))
    for own in coef.T:
        own[rng.choice(len(own), 10, replace=False)] = rng.normal(size=10) * rng.uniform(0.1, 0.6)
    eta = X @ coef + rng.uniform(-1, 1, count)
    noise = (rng.normal if family == "gaussian" else rng.logistic)(size=eta.shape)
    return np.float32(X), np.float32(eta + noise if family == "gaussian" else eta + noise > 0)


def is_certified(fit, X, y, family):
    """Recomputed in float64, from the coefficients that the timed call returned."""
    lambdas = np.atleast_1d(fit.lambdas if hasattr(fit, "lambdas") else fit.lam)
    models = np.atleast_1d(fit.intercept), np.atleast_2d(fit.coef)
    violation, g0 = path_violations(X, y, lambdas, *models, family=family)
    return bool(np.all(violation <= threshold(g0, lambdas, 1e-4, np.float32)))


def _many(method, family, correlation, shape, count):
    warnings.simplefilter("ignore", js.ConvergenceWarning)
    X, Y = draw(family, correlation, shape, count)
    call = functools.partial(js.fit_many, X, Y, method=method, family=family)
    (_, first), (many, ours) = once(call), once(call)
    paths = many.path if method == "cv" else many
    sound = sum(is_certified(path, X, y, family) for path, y in zip(paths, Y.T, strict=True))
    row = [f"`{method}`, {family}", "{} x {}".format(*shape), correlation, count]
    row += [f"{first:.1f} s", f"{ours:.1f} s", f"{sound} of {count}"]
    if not peers.installed("glmnet"):
        return row
    seconds = []
    for i in np.linspace(0, count - 1, _N_FOR_THE_PEER).astype(int):
        request = {"folds": many.folds[i, 0], "warm_up": True} if method == "cv" else {}
        request |= {"family": family, "budget": 0.3, "lambdas": np.asarray(paths.lambdas[i])}
        seconds.append(peers.run("glmnet", standardise(X), Y[:, i], **request)["seconds"])
    theirs = count * np.mean(seconds)
    return [*row, f"{theirs:.0f} s", f"{theirs / ours:.1f}"]


def _warm(family, correlation, shape):
    X, Y = draw(family, correlation, shape, 1)
    y, noise = Y[:, 0], np.random.default_rng(1).normal(size=shape)
    lam = 0.1 * js.fit_path(X, y, family=family, n_lambdas=1).lambdas[0]
    moved = jax.device_put(np.float32(X + 0.01 * noise))
    row = [family, "{} x {}".format(*shape), correlation]
    for transform in (lambda fit: fit, jax.jit):
        fit = transform(lambda X, init: js.fit_glm(X, y, lam, family=family, init=init))
        starts = None, fit(X, None)
        (cold, slow), (warm, fast) = (timed(functools.partial(fit, moved, s), 1) for s in starts)
        assert is_certified(cold, moved, y, family) and is_certified(warm, moved, y, family)
        slow, fast = slow["seconds"], fast["seconds"]
        row += [f"{1000 * slow:.1f} ms, {1000 * fast:.1f} ms", f"{slow / fast:.1f}"]
    return [*row, f"{cold.n_steps}, {warm.n_steps}"]


def _grouped(name):
    warnings.simplefilter("ignore", js.ConvergenceWarning)
    X, y = CASES[name].load()
    X = X[:, np.ptp(X, axis=0) > 0]
    groups, folds = np.arange(X.shape[1]) // _GROUP_SIZE, folds_of(y)
    options = {"feature_groups": groups, "folds": folds, "lambda_min_ratio": glmnets_ratio(X)}
    cv, ours = timed(functools.partial(js.fit_cv, X, y, **options), 1)
    lambdas, Z = np.asarray(cv.lambdas, float), standardise(X)
    violation, g0 = group_violations(X, y, cv.path, groups)
    sound = cv.converged and np.all(violation <= threshold(g0, lambdas, 1e-4, np.float32))
    row = [name, "{} x {}".format(*X.shape), f"{ours['compile'] + ours['seconds']:.1f} s"]
    row += [f"{ours['seconds']:.2f} s", "yes" if sound else "**no**"]
    if not peers.installed("adelie"):
        return row
    request = {"lambdas": lambdas, "folds": folds, "group_size": _GROUP_SIZE, "warm_up": True}
    reply = peers.run("adelie", Z, y, **request)

    def objective(columns, intercept, coef):
        coef = np.asarray(coef, float)
        eta = np.asarray(intercept, float)[:, None] + coef @ columns.T
        squares = (coef * columns.std(axis=0)) ** 2 @ np.eye(groups[-1] + 1)[groups]
        penalty = np.sqrt(squares) @ np.sqrt(np.bincount(groups))
        return np.mean(np.logaddexp(0, eta) - y * eta, axis=1) + lambdas * penalty

    own = objective(np.float64(X), cv.path.intercept, cv.path.coef)
    excess = own / objective(Z, reply["intercept"], reply["coef"]) - 1
    row += [f"{reply['seconds']:.2f} s", f"{reply['seconds'] / ours['seconds']:.1f}"]
    return [*row, f"{excess.min():.0e} to {excess.max():.0e}"]


def feature_groups():
    header = ["Grouped `fit_cv`", "Shape", "First call", "Later", "Certified", "adelie"]
    header += ["Times faster", "Our objective over adelie's, less 1"]
    names = [n for n in _GROUPED if not CASES[n].dataset or datasets.can_load(CASES[n].dataset)]
    return table(header, [fresh(_grouped, name) for name in names])


def many_outcomes():
    header = ["`fit_many`", "Shape", "Correlation", "Outcomes", "First call", "Later", "Certified"]
    return table([*header, "glmnet", "Times faster"], [fresh(_many, *case) for case in _MANY])


def warm_starts():
    header = ["`fit_glm`", "Shape", "Correlation", "Eager: cold, warm", "Times faster"]
    header += ["Under `jit`", "Times faster", "Steps"]
    return table(header, [fresh(_warm, *case) for case in _WARM])


PARTS = {part.__name__: part for part in (many_outcomes, feature_groups, warm_starts)}
