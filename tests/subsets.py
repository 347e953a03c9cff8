"""Subsets by brute force, in float64. A loss takes (M, n) predictors, and gives each row's half
deviance, slope and curvature."""

import itertools

import numpy as np
from scipy.special import expit, xlogy

from tests.problems import standardise

RIDGES = {"gaussian": 0, "binomial": 1e-5, "poisson": 1e-5}
LOSSES = {
    "gaussian": lambda y, eta: ((eta - y) ** 2 / 2, eta - y, np.ones_like(eta)),
    "binomial": lambda y, eta: (
        np.logaddexp(0, eta) - y * eta,
        expit(eta) - y,
        expit(eta) * expit(-eta),
    ),
    "poisson": lambda y, eta: (
        np.exp(eta) - y * (eta + 1) + xlogy(y, y),
        np.exp(eta) - y,
        np.exp(eta),
    ),
}


def objectives(X, y, family, subsets):
    """The least objective on each of some subsets of one size, by Newton's method."""
    Z, subsets, loss = standardise(X).T, np.array(subsets, int), LOSSES[family]
    if len(subsets) > 500:
        parts = np.array_split(subsets, len(subsets) // 250)
        return np.concatenate([objectives(X, y, family, part) for part in parts])
    columns = np.concatenate([np.ones((len(subsets), 1, len(y))), Z[subsets]], axis=1)
    ridge = np.r_[0, np.full(subsets.shape[1], RIDGES[family])]

    def at(coef):
        with np.errstate(over="ignore", invalid="ignore"):
            value, slope, curvature = loss(y, (coef[:, None] @ columns)[:, 0])
            return value.mean(axis=1) + coef**2 @ ridge / 2, slope, curvature

    coef = np.zeros(columns.shape[:2])
    for _ in range(100):
        value, slope, curvature = at(coef)
        gradient = columns @ slope[..., None] / len(y) + (ridge * coef)[..., None]
        hessian = columns * curvature[:, None] @ columns.mT / len(y) + np.diag(ridge + 1e-14)
        step = np.linalg.solve(hessian, gradient)[..., 0]
        if np.all(np.sum(step * gradient[..., 0], axis=1) < 1e-9 * value):
            return value
        while (is_worse := ~(at(coef - step)[0] <= value * (1 + 1e-12))).any():
            step[is_worse] /= 2
        coef -= step
    raise RuntimeError("Newton's method did not converge")


def support(fit):
    return np.flatnonzero(np.atleast_2d(fit.coef).any(axis=0)).tolist()


def swaps(subset, p, kept=()):
    return [
        sorted({*subset, new} - {old})
        for old in subset
        for new in range(p)
        if new not in subset and old not in kept
    ]


def swap_gain(X, y, family, subset):
    """The share of its objective that the best swap removes."""
    own, *others = objectives(X, y, family, [subset, *swaps(subset, X.shape[1])])
    return 1 - min(others) / own


def is_best(X, y, family, subset):
    every = list(itertools.combinations(range(X.shape[1]), len(subset)))
    values = objectives(X, y, family, every)
    return values[every.index(tuple(subset))] <= values.min() * (1 + 1e-4)
