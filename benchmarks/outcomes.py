"""`fit_cv` of eight outcomes on one support. Each side has its defaults, and all the same folds."""

from functools import partial

import numpy as np

import jaxsparse as js
from benchmarks import harness, peers, problems
from benchmarks.harness import duration, fresh, once, timed
from benchmarks.speed import cells, shape_of
from tests.certificates import outcome_violations, threshold
from tests.problems import standardise

_START_UP = 10  # seconds, for a process to import scikit-learn and this package


def with_outcomes(X, count=8):
    """Twenty features act on all the outcomes, and explain two thirds of each."""
    rng, X = np.random.default_rng(X.shape), X[:, np.ptp(X, axis=0) > 0]
    eta = standardise(X[:, rng.choice(X.shape[1], 20, replace=False)]) @ rng.normal(
        size=(20, count)
    )
    return np.float32(X), np.float32(1.4 * eta / eta.std(axis=0) + rng.normal(size=eta.shape))


def _scikit_learn(Z, Y, folds):
    from sklearn.linear_model import MultiTaskLassoCV
    from sklearn.model_selection import PredefinedSplit
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return once(lambda: MultiTaskLassoCV(cv=PredefinedSplit(folds)).fit(Z, Y).alpha_)[1]


def race(columns):
    harness.compile_everything()
    X, Y = with_outcomes(columns())
    folds = np.random.default_rng(0).permutation(len(X)) % 10
    call = partial(js.fit_cv, X, Y, family="gaussian", folds=folds)
    first, (cv, seconds) = once(call)[1], timed(call)
    glmnet = peers.ranked(["glmnet"], X, Y, family="mgaussian", folds=folds)
    theirs, cap = list(glmnet), _START_UP + (glmnet[0]["seconds"] if glmnet else 600)
    try:
        own = fresh(_scikit_learn, standardise(X), np.float64(Y), folds, timeout=cap)
        theirs.append({"peer": "scikit-learn", "seconds": own})
    except TimeoutError:  # it is the slower
        pass
    path = cv.path
    violation, g0 = outcome_violations(X, Y, path.lambdas, path.intercept, path.coef)
    is_met = cv.converged and np.all(violation <= threshold(g0, path.lambdas, 1e-4, np.float32))
    row = shape_of(X) | {"First call": duration(first)}
    row |= cells({"seconds": seconds}, sorted(theirs, key=lambda own: own["seconds"]))
    row["Least deviance"] = f"{cv.mean.min():.4g}"
    row |= {"glmnet's": f"{glmnet[0]['deviance']:.4g}"} if glmnet else {}
    return row | {"Certified": bool(is_met)}


def _simulated(n, p, correlation):
    return problems.autoregressive(np.random.default_rng(0), n, p, correlation)


def _real(name):
    return problems.filled(name)[0]


OUTCOMES = {
    "long": partial(race, partial(_simulated, 2000, 512, 0.5)),
    "wide": partial(race, partial(_simulated, 200, 5000, 0.5)),
    "collinear": partial(race, partial(_simulated, 1000, 200, 0.95)),
    **{name: partial(race, partial(_real, name)) for name in ("colon", "madelon")},
}
