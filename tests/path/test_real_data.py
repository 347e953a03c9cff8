"""Certificates on public data sets, recomputed in float64."""

import numpy as np
import pytest

import jaxsparse as js
from tests.certificates import assert_certified, assert_rvm_certified


@pytest.mark.parametrize("name", ["saheart", "arcene", "golub", "madelon", "mnist_4v9"])
def test_every_point_of_the_default_path_is_certified(dataset, name):
    X, y = dataset(name)
    assert_certified(js.fit_path(X, y), X, y)


@pytest.mark.parametrize("l1_ratio", [pytest.param(0.0, marks=pytest.mark.slow), 0.1])
def test_support_may_outgrow_every_working_set(dataset, l1_ratio):
    X, y = dataset("arcene")
    path = js.fit_path(X, y, l1_ratio=l1_ratio)
    assert path.n_nonzero[-1] > 2 * len(y)
    assert_certified(path, X, y, l1_ratio=l1_ratio)


def test_rvm_is_certified_on_splits_of_arcene(dataset):
    X, y = dataset("arcene")
    n_barred = []
    for seed in range(20):
        rows = np.random.default_rng(seed).permutation(len(y))[:124]
        fit = js.fit_rvm(X[rows], y[rows])
        assert_rvm_certified(fit, X[rows], y[rows])
        n_barred.append(int(fit.n_barred))
    # The certificate leaves out barred features, so it must not get by on barring many.
    assert max(n_barred) <= 2
