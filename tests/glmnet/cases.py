"""The fits that are compared with glmnet, as arguments of `fit_path`."""

import itertools

import numpy as np

from tests.problems import SHAPES, make

OPTIONS = (
    "lasso",
    "elastic_net",
    "ridge",
    "weights",
    "offset",
    "penalty_factor",
    "bounds",
    "no_intercept",
    "raw_scale",
    "together",
)
CASES = list(itertools.product(SHAPES, ("binomial", "gaussian"), OPTIONS))
CASES += [("tall", "poisson", option) for option in OPTIONS[:7]] + [("wide", "poisson", "together")]
RELAXED = [("tall", "binomial"), ("tall", "gaussian"), ("wide", "gaussian")]
FOLDS = np.arange(SHAPES["tall"][0]) % 7


def arguments(shape, family, option):
    X, y = make(shape, family)
    n, p = X.shape
    rng = np.random.RandomState(1)
    factor = np.r_[0, rng.uniform(0.5, 2, p - 1)]
    choices = {
        "elastic_net": {"l1_ratio": 0.4},
        "weights": {"sample_weight": rng.uniform(0.2, 3, n) * (np.arange(n) % 9 > 0)},
        "offset": {"offset": rng.normal(size=n) / 2},
        # glmnet rescales the factors to sum to p, so give it ones that already do.
        "penalty_factor": {"penalty_factor": factor * p / factor.sum()},
        "bounds": {"lower": np.where(np.arange(p) % 3 == 2, 0, -0.2), "upper": np.full(p, 0.3)},
    }
    choices["together"] = {k: v for chosen in choices.values() for k, v in chosen.items()}
    choices |= {"lasso": {}, "ridge": {"l1_ratio": 0.0}}
    choices |= {"no_intercept": {"fit_intercept": False}, "raw_scale": {"standardize": False}}
    return X, y, np.geomspace(0.15, 0.01, 10), {"family": family, **choices[option]}
