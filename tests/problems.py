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
