"""The problems of `make bench-wide`: shapes, columns, outcomes and penalties of many kinds."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from benchmarks import datasets

N_TRUE = 20


@dataclasses.dataclass(frozen=True)
class Case:
    """Data, and the options that `fit_path` gets."""

    make: Callable
    family: str = "binomial"
    l1_ratio: float = 1.0
    penalty: str = "lasso"
    dataset: str | None = None

    @property
    def options(self):
        return {"family": self.family, "l1_ratio": self.l1_ratio, "penalty": self.penalty}

    def load(self):
        """In float32, so that every solver and the audit see the same numbers."""
        X, y = self.make()
        # glmnet's Gaussian ridge term is ours only where y has unit deviation.
        return np.float32(X), np.float32(y / y.std() if self.family == "gaussian" else y)


def independent(rng, n, p):
    return rng.normal(size=(n, p))


def autoregressive(rho):
    def draw(rng, n, p):
        noise = rng.normal(size=(n, p))
        noise[:, 1:] *= np.sqrt(1 - rho**2)
        return lfilter([1], [1, -rho], noise, axis=1)

    return draw


def one_factor(rng, n, p):
    """Every pair has a correlation of 0.8."""
    return 2 * rng.normal(size=(n, 1)) + rng.normal(size=(n, p))


def heavy_tails(rng, n, p):
    return rng.standard_t(2, size=(n, p))


def indicators(rng, n, p):
    return rng.random((n, p)) < rng.uniform(0.02, 0.5, p)


def counts(rng, n, p):
    """Overdispersed, with a depth for each row, as in sequencing."""
    depth, level = rng.lognormal(0, 0.4, (n, 1)), rng.lognormal(0, 1.5, p)
    return rng.poisson(depth * level * rng.gamma(2, 0.5, (n, p)))


def simulate(n, p, columns, family="binomial", signal=2.5, level=0.0):
    """The linear predictor has the deviation `signal` and the mean `level`."""
    rng = np.random.default_rng([n, p])
    X = np.asarray(columns(rng, n, p), float)
    true = datasets.standardise(X[:, rng.choice(p, N_TRUE, replace=False)])
    eta = true @ rng.choice([-1.0, 1.0], N_TRUE)
    eta = level + signal * eta / eta.std()
    if family == "gaussian":
        return X, eta + rng.normal(size=n)
    return X, 1.0 * (
        rng.poisson(np.exp(eta)) if family == "poisson" else rng.random(n) < expit(eta)
    )


def simulated(n, p, columns=independent, family="binomial", signal=2.5, level=0.0, **options):
    make = functools.partial(simulate, n, p, columns, family, signal, level)
    return Case(make, family, **options)


def real(name, every=1, **options):
    def make():
        X, y = (np.asarray(field, float)[::every] for field in datasets.load(name))
        return np.where(np.isnan(X), np.nanmedian(X, axis=0), X), y

    return Case(make, dataset=name, **options)


CASES = {
    "long": simulated(20_000, 100),
    "square": simulated(1000, 1000),
    "wide": simulated(500, 5000),
    "ar_0.9": simulated(600, 600, autoregressive(0.9)),
    "ar_0.99": simulated(1000, 200, autoregressive(0.99)),
    "one_factor": simulated(200, 2000, one_factor),
    "heavy_tails": simulated(600, 600, heavy_tails),
    "indicators": simulated(600, 1000, indicators),
    "counts": simulated(300, 2000, counts),
    "rare_positives": simulated(5000, 100, signal=1.5, level=-5.5),
    "near_separation": simulated(1000, 100, signal=15),
    "gaussian": simulated(1000, 1000, family="gaussian"),
    "gaussian_long_ar_0.9": simulated(5000, 200, autoregressive(0.9), "gaussian"),
    "poisson": simulated(2000, 200, family="poisson", signal=0.8),
    "poisson_wide": simulated(200, 2000, autoregressive(0.5), "poisson", 0.8, 1.0),
    "poisson_very_wide": simulated(450, 10_000, one_factor, "poisson", 0.8, 1.0),
    "ridge_wide": simulated(300, 3000, l1_ratio=0.0),
    "elastic_net_wide": simulated(300, 3000, autoregressive(0.5), l1_ratio=0.5),
    "relaxed": simulated(600, 60, penalty="relaxed"),
    "relaxed_gaussian": simulated(200, 500, family="gaussian", penalty="relaxed"),
    "adaptive": simulated(400, 1000, penalty="adaptive"),
    "mcp": simulated(400, 600, penalty="mcp"),
    "mcp_gaussian_ar_0.9": simulated(300, 400, autoregressive(0.9), "gaussian", penalty="mcp"),
    "scad_gaussian": simulated(300, 1000, family="gaussian", penalty="scad"),
    "secom": real("secom"),
    "a1a": real("a1a"),
    "abalone19": real("abalone19"),
    "colon": real("colon"),
    "colon_ridge": real("colon", l1_ratio=0.0),
    "colon_elastic_net": real("colon", l1_ratio=0.5),
    "mnist_4v9": real("mnist_4v9", every=5),
}
# For the target on ten times the rows. They have no peer.
ROWS = {f"rows_{n}": simulated(n, 100) for n in (20_000, 200_000)}


def case_named(name):
    return (CASES | ROWS)[name]


def folds_of(y):
    """Ten folds that both sides are given, stratified by `y`."""
    return np.argsort(np.argsort(y, kind="stable")) % 10


def glmnets_ratio(X):
    """The end of its default grid, which both sides are given."""
    return 0.01 if len(X) < X.shape[1] else 1e-4
