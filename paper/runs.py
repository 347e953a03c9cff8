"""The paper's experiments."""

from typing import NamedTuple

import jax
import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

import jaxsparse as js

_IRREPRESENTABLE_DRAWS = 30
# The paper's (f) has more columns than training rows at every size, so glmnet's grid ends here.
_WIDE_RATIO = 0.01
# Designs (a) to (d): the arguments of `simulate`, and the smaller of the two sample sizes.
_DESIGNS = {
    "a": ({"design": "independent"}, 100),
    "b": ({"design": "toeplitz"}, 200),
    "c": ({"design": "factor", "n_factors": 2}, 200),
    "d": ({"design": "factor", "n_factors": 10}, 200),
}


class Case(NamedTuple):
    """A simulated design at one shape. Those with p = 1000 are the paper's design (e)."""

    letter: str
    p: int
    n: int

    def __str__(self):
        return f"({self.letter}) p = {self.p}, n = {self.n}"

    def draw(self, key, n):
        return js.simulate(**_DESIGNS[self.letter][0], n=n, p=self.p, key=key)

    def pools(self, n_draws):
        """The rows that the splits of each draw take their n from."""
        return (self.draw(key, 2 * self.n) for key in range(n_draws))


CASES = [
    Case(letter, p, n)
    for letter, (_, few) in _DESIGNS.items()
    for p in (100, 1000)
    for n in (few, 1000)
]


def real_study(data, n_splits):
    """Algorithm 1, with the library's defaults."""
    return js.mccv(*data, protocol="paper", n_splits=n_splits, feature_names=data.feature_names)


def design_studies(case, n_draws, n_splits):
    """A study for each draw of the true coefficients, since scores depend much on those.

    Each split takes n balanced rows from twice as many, so that all draws share one program.
    """
    return [
        js.mccv(
            X,
            y,
            protocol="paper",
            true_coef=coef,
            n_samples=case.n,
            n_splits=n_splits,
            key=1000 + number,
        )
        for number, (X, y, coef) in enumerate(case.pools(n_draws))
    ]


def best_error(case, n_draws):
    """The MCE that the true model itself can expect, on the rows of `design_studies`."""
    eta = np.array([X @ coef for X, _, coef in case.pools(n_draws)])
    return float(jax.nn.sigmoid(-np.abs(eta)).mean())


def design_irrepresentable(case):
    draws = (case.draw(key, case.n) for key in range(_IRREPRESENTABLE_DRAWS))
    return np.array([js.irrepresentable(X, coef) for X, _, coef in draws])


def manufacturing(X):
    """Design (f) on public semiconductor data, with each gap filled by its column's median.

    Every row comes twice, each time with an outcome of its own, for the sizes that need more rows.
    """
    filled = SimpleImputer(strategy="median").fit_transform(X)
    return js.simulate_response(np.tile(filled, (2, 1)), key=0)


def _pool(data, n):
    """Each row once, if that gives n balanced rows."""
    X, y, half = np.asarray(data.X), np.asarray(data.y), len(data.y) // 2
    return (X[:half], y[:half]) if n <= 2 * np.bincount(y[:half]).min() else (X, y)


def manufacturing_study(data, n, n_splits, checkpoint):
    return js.mccv(
        *_pool(data, n),
        protocol="paper",
        true_coef=data.coef,
        n_samples=n,
        n_splits=n_splits,
        lambda_min_ratio=_WIDE_RATIO,
        checkpoint=checkpoint,
    )


def manufacturing_irrepresentable(data, n):
    """Over random samples of n rows, each standardised as the lasso would.

    It is NaN for a sample on which the true columns are dependent.
    """
    X, rng = _pool(data, n)[0].astype(float), np.random.default_rng(0)
    samples = (X[rng.permutation(len(X))[:n]] for _ in range(_IRREPRESENTABLE_DRAWS))
    value_or_nan = jax.jit(js.irrepresentable)
    return np.array([value_or_nan(StandardScaler().fit_transform(s), data.coef) for s in samples])
