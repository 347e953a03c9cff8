"""The benchmarks' audit, journal and counting."""

import re

import jax
import numpy as np
import pytest
import scipy.sparse as sp

import jaxsparse as js
from benchmarks import counting
from benchmarks.audit import audit
from benchmarks.harness import Journal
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


def test_the_audit_of_a_sparse_x_is_that_of_a_dense_one():
    X, y = make("tall")
    points = [0.1], [0.2], [np.arange(8) % 2 / 10]
    dense, sparse = (audit(own, y, *points) for own in (X, sp.csc_array(X)))
    assert sparse == pytest.approx(dense) and not sparse["certified"]


def test_a_journal_resumes_after_a_line_that_was_cut_short(tmp_path):
    Journal(path := tmp_path / "rows.jsonl").write("first", 1)
    path.write_text(path.read_text() + '["second", ')
    resumed = Journal(path, resumes=True)
    assert [resumed.of(name, lambda: 2) for name in ("first", "second")] == [1, 2]
    assert resumed.read() == {"first": 1, "second": 2}
    assert not Journal(path).read()


def test_counting_gives_lapack_no_batch():
    """Two batches at once can deadlock a CPU's thread pool, as they did in `fit_many`."""

    def halvings(matrix):
        root = jax.lax.linalg.cholesky(matrix)
        size = jax.lax.linalg.triangular_solve(root, matrix, left_side=True, lower=True)[0, 0]
        return jax.lax.while_loop(lambda size: size > 1, lambda size: size / 2, size)

    matrices = np.float32([9, 49])[:, None, None] * np.eye(3, dtype=np.float32)
    lowered = counting.counted(jax.vmap(halvings), matrices).trace(matrices)
    text = lowered.lower(lowering_platforms=("cpu",)).as_text()
    assert re.findall(r"@lapack_.*: \(tensor<(\w+)>", text) == ["3x3xf32"] * 2
    assert counting.count(jax.vmap(halvings), matrices).taken[0][0] == 3
