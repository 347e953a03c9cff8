"""`fit_subsets` against brute force, and against abess on probes of a network's activations."""

from functools import partial

import numpy as np

import jaxsparse as js
from benchmarks import harness, peers, problems
from benchmarks.harness import duration, once, table
from benchmarks.speed import cells, shape_of
from tests.problems import standardise
from tests.subsets import is_best, support, swap_gain


def _outcome(rng, X, family):
    eta = standardise(X)[:, rng.choice(X.shape[1], 6, replace=False)] @ rng.normal(size=6)
    eta /= eta.std()
    if family == "gaussian":
        return eta + rng.normal(size=len(X)) * 0.7
    if family == "poisson":
        return rng.poisson(np.exp(eta.clip(-3, 3))).astype(float)
    return (2.5 * eta + rng.logistic(size=len(X)) > 0).astype(float)


def best_subsets(draws):
    def measure(family, correlation, seed):
        rng = np.random.default_rng(seed)
        X = problems.autoregressive(rng, 100, 14, correlation)
        fit = js.fit_subsets(X, y := _outcome(rng, X, family), family=family, max_features=6)
        return [is_best(X, y, family, support(fit.at(size))) for size in range(2, 7)]

    rows = []
    for family in ("gaussian", "binomial", "poisson"):
        for correlation in (0.7, 0.9):
            found = draws.of(f"{family} {correlation}", partial(measure, family, correlation))
            shares = f"{found.mean():.1%}", f"{found.all(axis=0).mean():.0%}"
            rows.append([f"{family}, correlation {correlation}", *shares])
    return table(["100 x 14, sizes 2 to 6", "Best subset", "At all five sizes"], rows)


def screened_swaps(draws):
    """Each draw is some rows and columns of a real data set, with its own classes."""

    def measure(X, y, seed):
        rng = np.random.default_rng([2, seed])
        X, y = X[rows := rng.permutation(len(X))[:300]], y[rows]
        X = X[:, rng.permutation(np.flatnonzero(np.ptp(X, axis=0)))[:300]]
        fit = js.fit_subsets(X, y, max_features=6, exhaustive=False)
        return [swap_gain(X, y, "binomial", support(fit.at(size))) for size in (3, 6)]

    rows = []
    for name in ("colon", "golub", "arcene", "secom", "mnist_4v9"):
        X, y = problems.filled(name)
        gains = draws.of(name, partial(measure, X, (y == y.max()).astype(float)))
        rows.append([name, f"{np.sum(gains > 1e-4)} of {gains.size}", f"{max(gains.max(), 0):.2%}"])
    return table(["Up to 300 x 300 of", "Subsets that some swap improves", "By at most"], rows)


def activations(rng, n, p, count):
    """The second layer of a random ReLU network, and concepts that are linear in its input."""
    inputs = rng.normal(size=(n, 64))
    hidden = np.maximum(inputs @ rng.normal(size=(64, 256)), 0)
    X = np.maximum(standardise(hidden @ rng.normal(size=(256, p))) - rng.uniform(0, 1.5, p), 0)
    scores = 3 * standardise(inputs @ rng.normal(size=(64, count)))
    Y = scores + rng.logistic(size=scores.shape) > rng.uniform(0, 4, count)
    return np.float32(X), np.float32(Y)


def probes():
    harness.compile_everything()
    X, Y = activations(np.random.default_rng(2048), 5000, 2048, 50)
    call = partial(js.fit_many, X, Y, method="subsets", max_features=20)
    first, (many, seconds) = once(call)[1], once(call)
    coef, intercept = (np.asarray(own, float)[:, 1:] for own in (many.coef, many.intercept))
    eta = coef @ X.T.astype(float) + intercept[..., None]
    loss = np.mean(np.logaddexp(0, eta) - Y.T[:, None] * eta)
    row = shape_of(X) | {"First call": duration(first), "Mean loss": f"{loss:.4f}"}
    row["Certified"] = bool(np.all(many.converged))
    if not peers.installed("abess"):
        return row | cells({"seconds": seconds})
    theirs = peers.run("abess", standardise(X), Y, sizes=np.arange(1, 21)) | {"peer": "abess"}
    row["abess's loss"] = f"{np.mean(theirs['losses']):.4f}"
    return row | cells({"seconds": seconds}, [theirs])


SUBSETS = (best_subsets, screened_swaps)
PROBES = {"activations": probes}
