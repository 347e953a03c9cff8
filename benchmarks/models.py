"""More tables of `make bench-wide`: several classes, survival, SLOPE and a sparse X."""

import functools
import warnings

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, ndtri
from sklearn.datasets import load_digits

import jaxsparse as js
from benchmarks import datasets, peers
from benchmarks.discoveries import autoregressive
from benchmarks.markdown import table
from benchmarks.timing import fresh, once, peak_gib
from benchmarks.wide_problems import CASES, glmnets_ratio
from tests.certificates import threshold
from tests.joint import joint_conditions, points_of, slope_violation
from tests.problems import standardise

_AUDITED = [0, 33, 66, -1]  # points of a path: Cox's likelihood, event by event, is slow


def classes(n, p, correlation, count):
    rng = np.random.default_rng(0)
    X = autoregressive(rng, n, p, correlation)
    eta = X[:, rng.choice(p, 10, replace=False)] @ rng.normal(size=(10, count)) / 2
    return X, np.argmax(eta + rng.gumbel(size=eta.shape), axis=1)


def survival(n, p, correlation, late=False):
    """Times in whole days, so with ties, and about a third of them censored."""
    rng = np.random.default_rng(0)
    X = autoregressive(rng, n, p, correlation)
    eta = X[:, rng.choice(p, 10, replace=False)] @ rng.normal(size=10) / 3
    time, seen = np.ceil(365 * rng.exponential([np.exp(-eta), np.full(n, 2)]))
    fields = np.minimum(time, seen), time <= seen
    more = np.floor(fields[0] * rng.uniform(0, 0.5, n)), rng.integers(4, size=n)
    return X, js.Survival(*fields, *more * late)


def digits():
    X, y = load_digits(return_X_y=True)
    return X[:, np.ptp(X, axis=0) > 0], y


MANY, COX = {"family": "multinomial"}, {"family": "cox"}
JOINT = {
    "5 classes, long": (functools.partial(classes, 5000, 100, 0.5, 5), MANY),
    "5 classes, long, grouped": (
        functools.partial(classes, 5000, 100, 0.5, 5),
        MANY | {"grouped": True},
    ),
    "4 classes, wide": (functools.partial(classes, 200, 5000, 0.5, 4), MANY),
    "4 classes, wide, grouped": (
        functools.partial(classes, 200, 5000, 0.5, 4),
        MANY | {"grouped": True},
    ),
    "digits": (digits, MANY),
    "Cox, long": (functools.partial(survival, 5000, 100, 0.5), COX),
    "Cox, wide": (functools.partial(survival, 200, 5000, 0.5), COX),
    "Cox, strata and late entry": (functools.partial(survival, 2000, 100, 0.5, late=True), COX),
}


def _ours(name):
    warnings.simplefilter("ignore", js.ConvergenceWarning)
    load, options = JOINT[name]
    X, y = load()
    call = functools.partial(
        js.fit_cv, X := np.float32(X), y, lambda_min_ratio=glmnets_ratio(X), **options
    )
    (_, first), (cv, seconds) = once(call), once(call)
    lambdas, *models = (field[_AUDITED] for field in points_of(cv.path))
    objective, violation, g0 = joint_conditions(X, y, lambdas, *models, **options)
    sound = cv.converged and np.all(violation <= threshold(g0, lambdas, 1e-4, np.float32))
    return first, seconds, bool(sound), objective, np.float64(cv.lambdas), np.asarray(cv.folds[0])


def _joint(name):
    first, seconds, sound, objective, lambdas, folds = fresh(_ours, name)
    load, options = JOINT[name]
    X, y = load()
    row = [name, "{} x {}".format(*X.shape), f"{first:.0f} s", f"{seconds:.2f} s"]
    row.append("yes" if sound else "**no**")
    if not peers.installed("glmnet"):
        return row
    Z, fields = standardise(np.float32(X)), vars(y) if options == COX else {"event": y}
    request = {key: field for key, field in fields.items() if field is not None} | options
    request |= {"lambdas": lambdas, "folds": folds, "warm_up": True, "budget": 0.1}
    reply = peers.run("glmnet", Z, request.pop("event"), **request)
    coef = np.array(reply["coef"])
    solved = [i for i in np.arange(len(lambdas))[_AUDITED] if i < len(coef)]
    models = lambdas[solved], np.array(reply["intercept"])[solved], coef[solved]
    excess = objective[: len(solved)] - joint_conditions(Z, y, *models, **options)[0]
    row += [f"{reply['seconds']:.1f} s", len(coef), f"{reply['seconds'] / seconds:.1f}"]
    return [*row, f"{excess.min():.0e} to {excess.max():.0e}"]


def classes_and_survival():
    header = ["`fit_cv`", "Shape", "First call", "Later", "Certified", "glmnet", "Its points"]
    return table([*header, "Times faster", "Our objective less glmnet's"], map(_joint, JOINT))


def text(n, p, per_row, exponent):
    """0/1 entries, in columns whose chances fall as this power of their rank."""
    rng, chance = np.random.default_rng(0), np.arange(1.0, p + 1) ** -exponent
    places = np.repeat(np.arange(n), per_row), rng.choice(p, n * per_row, p=chance / chance.sum())
    X = sp.csc_array((np.ones(n * per_row, np.float32), places), (n, p)).sign()
    coef = np.where(rng.uniform(size=p) < 0.02, rng.normal(size=p) * 2, 0)
    eta = X @ coef
    return X, np.float32(eta - eta.mean() + rng.logistic(size=n) > 0)


SPARSE = {"even": (20_000, 200_000, 50, 0), "as words are": (20_000, 200_000, 50, 1)}


def _sparse_conditions(X, y, lambdas, intercept, coef):
    """Each point's objective and violation, and g0, with no dense copy of X."""
    X, coef = X.astype(float), np.asarray(coef, float)
    mean = X.mean(axis=0)
    sd = np.sqrt(mean - mean**2)

    def gradient(residual):
        return (residual @ X / len(y) - residual.mean(-1)[..., None] * mean) / np.where(
            sd > 0, sd, 1
        )

    eta = np.asarray(intercept, float)[:, None] + coef @ X.T
    pull, lam = gradient(expit(eta) - y), lambdas[:, None]
    violation = np.where(coef == 0, np.abs(pull) - lam, np.abs(pull + lam * np.sign(coef)))
    objective = np.mean(np.logaddexp(0, eta) - y * eta, axis=1) + lambdas * (np.abs(coef) @ sd)
    worst = np.maximum(violation.max(axis=1), np.abs(np.mean(expit(eta) - y, axis=1)))
    return objective, worst, np.abs(gradient(y.mean() - np.float64(y))).max()


def _sparse(name):
    X, y = text(*SPARSE[name])
    call = functools.partial(js.fit_path, X, y, lambda_min_ratio=0.05)
    first, (path, seconds), peak = once(call)[1], once(call), peak_gib()
    lambdas = np.float64(path.lambdas)
    objective, violation, g0 = _sparse_conditions(X, y, lambdas, path.intercept, path.coef)
    sound = path.converged.all() and np.all(violation <= threshold(g0, lambdas, 1e-4, np.float32))
    row = [name, int(path.n_nonzero[-1]), f"{first:.0f} s", f"{seconds:.1f} s", f"{peak:.1f} GiB"]
    row.append("yes" if sound else "**no**")
    if not peers.installed("glmnet"):
        return row
    reply = peers.run("glmnet", X, y, lambdas=lambdas, budget=3)
    last = lambdas[-1:], reply["intercept"][-1:], [reply["coef"]]
    theirs, violation, _ = _sparse_conditions(X, y, *last)
    row += [
        f"{reply['seconds']:.1f} s",
        f"{violation[0] / g0:.0e}",
        f"{reply['seconds'] / seconds:.2f}",
    ]
    return [*row, f"{objective[-1] - theirs[0]:.0e}"]


def sparse_x():
    header = ["Columns' frequencies", "Selected", "First call", "Later", "Peak", "Certified"]
    header += ["glmnet", "Its last kkt", "Times faster", "Our last objective less glmnet's"]
    return table(header, [fresh(_sparse, name) for name in SPARSE])


def _slope(name):
    X, y = CASES[name].load()
    X = X[:, np.ptp(X, axis=0) > 0]
    call = functools.partial(
        js.fit_path, X, y, family="gaussian", penalty="slope", lambda_min_ratio=0.02
    )
    (_, first), (path, seconds) = once(call), once(call)
    Z, weights = standardise(X), ndtri(1 - 0.05 * np.arange(1, X.shape[1] + 1) / X.shape[1])

    def conditions(lam, eta, size):
        cost = np.mean((eta - y) ** 2) / 2 + lam * np.sort(np.abs(size))[::-1] @ weights
        return cost, slope_violation(size, (eta - y) @ Z / len(y), lam * weights)

    X, lambdas = np.float64(X), np.float64(path.lambdas)
    points = zip(*points_of(path), strict=True)
    ours, violation = np.transpose(
        [conditions(lam, a + X @ b, b * X.std(0)) for lam, a, b in points]
    )
    g0 = np.abs((y - y.mean()) @ Z).max() / len(y)
    sound = path.converged.all() and np.all(violation <= threshold(g0, lambdas, 1e-4, np.float32))
    row = [name, "{} x {}".format(*X.shape), f"{first:.0f} s", f"{seconds:.2f} s"]
    row.append("yes" if sound else "**no**")
    if not peers.installed("skglm"):
        return row
    request = {"penalty": "slope", "weights": weights, "lambdas": lambdas[_AUDITED[1:]]}
    reply = peers.run("skglm", Z, y, budget=1e-6, **request)
    points = zip(request["lambdas"], reply["intercept"], np.array(reply["coef"]), strict=True)
    excess = ours[_AUDITED[1:]] - [conditions(lam, a + Z @ b, b)[0] for lam, a, b in points]
    return [*row, f"{excess.min():.0e} to {excess.max():.0e}"]


def slope():
    header = ["SLOPE's `fit_path`", "Shape", "First call", "Later", "Certified"]
    names = ["ar_0.9", *datasets.available(["a1a", "colon"])]
    return table([*header, "Our objective less skglm's"], [fresh(_slope, name) for name in names])


PARTS = {part.__name__: part for part in (classes_and_survival, sparse_x, slope)}
