"""`stability_selection`."""

import jax
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse._families.reading import read_rows
from jaxsparse._models.folds import draw_folds
from tests.problems import make

SETTINGS = {"family": "gaussian", "n_pairs": 8, "n_lambdas": 40}


def test_probabilities_are_those_of_a_loop_over_complementary_halves():
    X, y = make("wide", "gaussian")
    result = js.stability_selection(X, y, key=5, **SETTINGS)
    assert (result.max_features, result.false_bound) == (6, pytest.approx(36 / 45))
    key = jax.random.wrap_key_data(jax.random.bits(jax.random.key(5), (2,), np.uint32))
    data, selected = read_rows(X, y, family="gaussian")[0], []
    for pair in range(8):
        half = np.asarray(draw_folds(jax.random.fold_in(key, pair), data, 2, 1)[0]) == 0
        assert half.sum() == 20
        for rows in (half, ~half):
            path = js.fit_path(X[rows], y[rows], family="gaussian", n_lambdas=40)
            selected.append(path.coef[np.argmax(path.n_nonzero > 6) - 1] != 0)
    np.testing.assert_allclose(result.selection_probability, np.mean(selected, axis=0))
    traced = jax.jit(lambda y: js.stability_selection(X, y, key=5, **SETTINGS))(y)
    np.testing.assert_array_equal(traced.selection_probability, result.selection_probability)
    assert "At most 0.80 of them are expected to be noise" in repr(result)


def test_false_selections_stay_within_the_bound():
    rng, false, found = np.random.default_rng(0), [], []
    for key in range(40):
        X = rng.normal(size=(40, 90))
        y = 2 * X[:, 0] - 2 * X[:, 1] + rng.normal(size=40)
        result = js.stability_selection(X, y, key=key, **SETTINGS)
        false.append(result.selected[2:].sum())
        found.append(np.mean(np.asarray(result.selected[:2])))
    assert np.mean(false) <= result.false_bound
    assert np.mean(found) >= 0.8


def test_constant_columns_are_no_part_of_the_bound():
    X, y = make("wide", "gaussian")
    X[1:, 50:], weight = 7.0, np.arange(40) > 0
    result = js.stability_selection(X, y, sample_weight=weight, **SETTINGS)
    assert (result.max_features, result.false_bound) == (5, pytest.approx(25 / (0.5 * 50)))


def test_a_grid_that_ends_too_soon_brings_a_warning():
    with pytest.warns(js.ConvergenceWarning, match="16 of 16 half-samples the grid ended before 6"):
        js.stability_selection(*make("wide", "gaussian"), lambda_min_ratio=0.99, **SETTINGS)
