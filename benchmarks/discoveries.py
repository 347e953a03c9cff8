"""Data on which to count the false discoveries of `select_features`, and knockpy's."""

import json

import numpy as np

from benchmarks import peers
from benchmarks.datasets import RESULTS

FDR = 0.1
# Sizes at which knockpy finds a quarter to a half of the true features.
_EFFECTS = {"binomial": 0.7, "gaussian": 0.2}


def autoregressive(rng, n, p, correlation):
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X


def with_outcome(rng, X, n_true, effect, family="gaussian"):
    """X, an outcome, and the mask of true features."""
    (n, p), coef = X.shape, np.zeros(X.shape[1])
    coef[rng.choice(p, n_true, replace=False)] = rng.choice([-1, 1], n_true) * effect
    y = (
        X @ coef + rng.normal(size=n)
        if family == "gaussian"
        else X @ coef + rng.logistic(size=n) > 0
    )
    return X, y, coef != 0


def draw(seed, family):
    """500 x 1000, with 30 true features."""
    rng = np.random.default_rng([seed, 17])
    return with_outcome(rng, autoregressive(rng, 500, 1000, 0.5), 30, _EFFECTS[family], family)


def _factors(rng, n, p):
    return rng.normal(size=(n, p)) + rng.normal(size=(n, 5)) @ rng.normal(size=(5, p)) / 2


def _curved(rng):
    """Each false feature is a noisy square of a true one, so the assumptions fail."""
    true = rng.normal(size=(200, 5))
    X = np.hstack([true, true**2 + rng.normal(size=(200, 5)), rng.normal(size=(200, 190))])
    return X, np.sum(true + true**2 / 2, axis=1) + rng.normal(size=200), np.arange(200) < 5


def _total(rng):
    """One false feature is a noisy total of the 30 true ones."""
    X = rng.normal(size=(200, 200))
    total = X[:, :30].sum(axis=1) / np.sqrt(30)
    X[:, -1] = total + rng.normal(size=200) / 2
    return X, 2 * total + rng.normal(size=200), np.arange(200) < 30


OTHER_DESIGNS = {
    "60 x 500 noise, with two classes": lambda rng: with_outcome(
        rng, _factors(rng, 60, 500), 0, 0, "binomial"
    ),
    "200 x 200, AR(0.9), 10 true": lambda rng: with_outcome(
        rng, autoregressive(rng, 200, 200, 0.9), 10, 0.7
    ),
    "200 x 200, five shared factors, 10 true": lambda rng: with_outcome(
        rng, _factors(rng, 200, 200), 10, 0.3
    ),
    "200 x 200, correlated 0/1 columns with 10% ones, 10 true": lambda rng: with_outcome(
        rng, autoregressive(rng, 200, 200, 0.7) > 1.28, 10, 1.2
    ),
    "200 x 200, heavy tails, 10 true": lambda rng: with_outcome(
        rng, rng.standard_t(3, size=(200, 200)), 10, 0.2
    ),
    "200 x 200, a false feature that is the total of 30 true ones, as is the outcome": _total,
    "200 x 200, false features that are squares of true ones, as is the outcome": _curved,
}


def rates(selected, true):
    """The share of the selected features that is false, and that of the true ones found."""
    found = true[selected]
    return np.sum(~found) / max(len(found), 1), found.sum() / max(true.sum(), 1)


def knockpy_selects(seed, family):
    """It takes about 10 s a data set, so its answers are kept between runs."""
    if not (kept := RESULTS / "knockpy" / f"{family}-{seed}.json").exists():
        X, y, _ = draw(seed, family)
        reply = peers.run("knockpy", X, y, fdr=FDR)
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(reply))
    return np.array(json.loads(kept.read_text())["selected"], int)
