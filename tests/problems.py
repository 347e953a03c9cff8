"""Seeded problems. Tests share these two shapes, because each new one must be compiled."""

import numpy as np
from scipy.special import expit

SHAPES = {"tall": (120, 8), "wide": (40, 90)}  # one for each fast inner step


def make(shape, family="binomial", seed=0):
    """Correlated columns in mixed units, of which four matter."""
    n, p = SHAPES[shape]
    rng = np.random.RandomState(seed)  # NumPy never changes this generator's stream
    Z = 0.8 * rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    eta = 0.3 + Z[:, :4] @ [1.5, -1.2, 0.8, -0.5]
    X = Z * rng.uniform(0.5, 3, p) + rng.uniform(-2, 2, p)
    if family == "gaussian":
        return X, eta + rng.normal(size=n)
    if family == "poisson":
        return X, rng.poisson(np.exp(eta / 2)).astype(float)
    return X, (rng.uniform(size=n) < expit(eta)).astype(float)


def standardise(X):
    """Standardised columns, with zeros for the constant ones."""
    X = np.asarray(X, float)
    sd = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(sd > 0, sd, 1)


def make_classes(shape, n_classes=3, seed=0):
    """The same columns, and classes that are numbered from 0."""
    X, rng = make(shape, seed=seed)[0], np.random.RandomState(seed + 1)
    eta = standardise(X)[:, :4] @ rng.normal(size=(4, n_classes))
    y = np.argmax(eta + rng.gumbel(size=eta.shape), axis=1)
    y[: 3 * n_classes] = np.arange(3 * n_classes) % n_classes
    return X, y


def make_survival(shape, seed=0, late=False):
    """The same columns, and the fields of a `Survival` with many ties; if `late`, all of them."""
    X, rng = make(shape, seed=seed)[0], np.random.RandomState(seed + 1)
    time = np.ceil(8 * rng.exponential(np.exp(standardise(X)[:, :2] @ [-0.8, 0.5])))
    fields = time, rng.uniform(size=len(X)) < 0.75
    more = np.floor(time * rng.uniform(0, 0.7, len(X))), rng.randint(2, size=len(X))
    return X, (fields + more if late else fields)


def make_outcomes(shape, seed=0):
    """The same columns, and three quantities with levels of their own."""
    X, rng = make(shape, seed=seed)[0], np.random.RandomState(seed + 1)
    eta = standardise(X)[:, :4] @ rng.normal(size=(4, 3))
    return X, eta + rng.normal(size=eta.shape) + np.array([0, 5, -3])
