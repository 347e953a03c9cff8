"""Studies whose splits train on the past and test on what follows."""

import jax
import numpy as np
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsparse as js
from jaxsparse._families.reading import read_on_host
from jaxsparse._resampling.study.splits import SplitRule

RNG = np.random.default_rng(0)
X, TIME = RNG.normal(size=(100, 3)), RNG.permutation(100)
Y = (X[:, 0] + RNG.logistic(size=100) > 0) & (TIME < 90)  # the last block has one class
METHODS = {
    "first": lambda X, y, sample_weight: (jax.numpy.eye(3)[0], 0.0),
    "second": lambda X, y, sample_weight: (jax.numpy.eye(3)[1], 0.0),
}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 5), st.booleans())
def test_splits_train_on_the_past_and_keep_groups_apart(seed, n_splits, has_groups):
    rng = np.random.default_rng(seed)
    time = rng.integers(40, size=100)
    groups = time + rng.integers(3, size=100) if has_groups else None
    data, _ = read_on_host(X, X[:, 0], (), groups, order=time, family="gaussian")
    train, test, *_ = SplitRule("standard", 0.5, False, None).draw(None, data, n_splits)
    assert len(train) == n_splits
    assert test.sum(axis=0).max() == 1
    for past, block in zip(train, test, strict=True):
        np.testing.assert_array_equal(past, time < time[block].min())
        assert not has_groups or not set(groups[past]) & set(groups[block])
    assert has_groups or (test.any(axis=0) == ~train[0]).all()


def test_a_study_in_time_order(tmp_path):
    options = {"methods": METHODS, "order": TIME, "checkpoint": tmp_path / "kept"}
    with pytest.warns(js.ConvergenceWarning, match="no AUC"):
        study = js.mccv(X, Y, **options)
    np.testing.assert_array_equal(study.test, np.arange(5, 10)[:, None] == TIME // 10)
    first, second = (study[name].log_loss.astype(float) for name in study)
    expected = scipy.stats.ttest_1samp(first, 0).confidence_interval()
    np.testing.assert_allclose(study["first"].interval("log_loss"), expected, rtol=1e-6)
    p_value = study.compare("first", "second", "log_loss").p_value
    assert p_value == pytest.approx(scipy.stats.ttest_rel(first, second).pvalue)
    study.report(tmp_path / "page.html")
    for text in (str(study), (tmp_path / "page.html").read_text()):
        assert "in time order" in text
        assert "Monte Carlo" not in text
    with pytest.raises(ValueError, match="n_splits was 5, and is now 6"):
        js.mccv(X, Y, n_splits=6, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_splits": 51}, "at most 50 test blocks"),
        ({"balance": True}, "balance draws rows at random"),
        ({"n_samples": 50}, "n_samples draws rows at random"),
        ({"splits": (TIME >= 50, TIME < 50)}, "does not follow"),
    ],
)
def test_what_cannot_follow_the_order_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        js.mccv(X, Y, order=TIME, **options)


def test_a_learning_curve_takes_no_order():
    with pytest.raises(ValueError, match="takes no order"):
        js.learning_curve(X, Y, [50], order=TIME)
