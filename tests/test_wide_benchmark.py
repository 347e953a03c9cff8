"""The wide benchmark's audit passes right coefficients and fails wrong ones."""

import numpy as np
import pytest

import jaxsparse as js
from benchmarks.wide_audit import audit
from tests.problems import make


@pytest.mark.slow
@pytest.mark.parametrize(
    ("penalty", "gamma"),
    [("lasso", None), ("adaptive", None), ("mcp", None), ("relaxed", 0.0), ("relaxed", 0.25)],
)
def test_the_audit_sees_an_error_of_one_percent(penalty, gamma):
    X, y = make("tall")
    path = js.fit_path(X, y, penalty=penalty, gamma=gamma)
    options = {"family": "binomial", "l1_ratio": 1.0, "penalty": penalty, "gamma": gamma}
    for factor in (1, 1.01):
        found = audit(X, y, path.lambdas, path.intercept, factor * np.asarray(path.coef), **options)
        assert found["certified"] == (factor == 1)
