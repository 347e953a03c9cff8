"""What results have in common: step counts, indexing, and predictions."""

import chex
import jax
import numpy as np
import pandas as pd
import pytest

import jaxsparse as js
from jaxsparse._saving import RESULTS
from tests.models.test_cv import SETTINGS
from tests.problems import make
from tests.saved.make import HERE

X, y = make("tall")


SOLVED = [kind for kind in RESULTS if kind not in (js.Evaluation, js.Analysis)]


@pytest.mark.parametrize("kind", SOLVED, ids=lambda kind: kind.__name__)
def test_steps_are_counted_or_known_to_be_missing(kind):
    for new in map(js.load, HERE.glob(f"v[!1]/{kind.__name__}.npz")):
        assert np.all(np.asarray(new.n_steps) > 0)
    for old in map(js.load, HERE.glob(f"v1/{kind.__name__}.npz")):
        assert np.shape(old.n_steps) == np.shape(new.n_steps)
        assert np.all(np.asarray(old.n_steps) == (2 if kind is js.TunedPenalty else -1))


@pytest.mark.parametrize("fit", [js.fit_path, js.fit_rvm])
def test_a_tighter_tol_takes_more_steps(fit):
    loose, tight = (np.sum(fit(X, y, tol=tol).n_steps) for tol in (1e-1, 1e-5))
    assert 0 < loose < tight


def test_max_steps_bounds_the_count():
    with pytest.warns(js.ConvergenceWarning):
        assert (
            js.fit_glm(X, y, 1e-3, max_steps=2).n_steps
            == js.fit_rvm(X, y, max_steps=2).n_steps
            == 2
        )


def test_cross_validation_predicts_with_its_best_fit():
    cv = js.fit_cv(X, y, **SETTINGS)
    best = int(np.argmin(cv.mean))
    np.testing.assert_array_equal(cv.coef, cv.path.coef[best])
    np.testing.assert_allclose(cv.predict(X), cv.path.predict(X)[:, best], atol=1e-6)
    np.testing.assert_allclose(cv.linear_predictor(X), cv.intercept + X @ cv.coef, atol=1e-5)
    assert cv.n_steps > cv.path.n_steps.sum() and cv.best.n_steps == cv.path.n_steps[best]


def test_a_batch_is_indexed_like_an_array_and_counts_its_converged():
    path = js.fit_path(X, y)
    failed = jax.tree.map(lambda x: x + 1 if x is path.status else x, path)
    batch = jax.tree.map(lambda a, b: np.stack([[a, b, a], [a, a, b]]), path, failed)
    assert "of shape (2, 3); 4 of 6 converged" in repr(batch)
    assert len(batch) == 2 and [bool(member.converged.all()) for member in batch[1]] == [
        True,
        True,
        False,
    ]
    chex.assert_trees_all_equal(batch[-1, 2], jax.device_get(failed))
    assert batch[:, 1:].coef.shape == (2, 2, 100, 8)
    with pytest.raises(IndexError):
        batch[2]
    with pytest.raises(TypeError, match="one result, not a batch"):
        path[0]
    assert path and not np.iterable(path)
    assert pd.Series(path)[0] is pd.DataFrame({"a": [1, 2], "fit": path})["fit"][1] is path


@pytest.mark.filterwarnings("error")
def test_a_lambda_off_the_grid_is_refused():
    path, short = js.fit_path(X, y), js.fit_path(X, y, lambdas=np.geomspace(0.05, 0.01, 100))
    for fit, lam in [(path, 1e-7), (path, 0), (short, 0.1)]:
        with pytest.raises(ValueError, match=r"nearest point of the grid.*refit"):
            fit.at(lam)
    assert path.at(100).n_nonzero == 0
    assert short.at(0.01).lam == short.lambdas[-1]


def test_an_empty_stable_set_gets_advice_and_no_bound():
    stable = js.load(HERE / "v2" / "StabilitySelection.npz")
    empty = jax.tree.map(lambda x: 0 * x if x is stable.selection_probability else x, stable)
    assert "expected to be noise" in repr(stable) and "No feature is stable" not in repr(stable)
    assert "expected to be noise" not in repr(empty) and "larger max_false" in repr(empty)


@pytest.mark.parametrize(
    ("function", "refused"),
    [
        (js.mccv, "max_features"),
        (js.tune_penalty, "gamma"),
        (lambda X, y, **o: js.fit_constrained(X, y, 1, **o), "l1_ratio"),
    ],
)
def test_an_unknown_option_lists_only_those_that_are_taken(function, refused):
    with pytest.raises(TypeError, match=r"unknown option 'weights'.* sample_weight") as caught:
        function(X, y, weights=1)
    assert refused not in str(caught.value)


@pytest.mark.filterwarnings("ignore:lambda_min")
@pytest.mark.parametrize("fit", [js.fit_path, js.fit_cv])
def test_a_warning_about_the_input_names_the_callers_line(fit):
    with pytest.warns(UserWarning, match="linearly dependent") as caught:
        fit(np.c_[X[:, :7], X[:, 0]], X[:, 7], family="gaussian", lambdas=[0.1, 0])
    assert caught[0].filename == __file__
