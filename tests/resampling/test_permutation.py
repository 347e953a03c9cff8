"""`permutation_test`."""

from collections import Counter

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import log_loss

import jaxsparse as js
from jaxsparse._families.reading import read_rows
from jaxsparse._inputs.preparing import with_row_groups
from jaxsparse._resampling.permutation import Blocks
from tests.accelerator import accelerator_widths
from tests.problems import make

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")
X, y = make("tall")
CV = {"n_folds": 4, "n_lambdas": 20}
draw_many = jax.jit(lambda blocks, keys: jax.vmap(blocks.draw)(keys))


def blocks_of(y, groups=None, weight=None):
    data = read_rows(np.ones((len(y), 1)), y, family="gaussian", sample_weight=weight)[0]
    return Blocks.of(with_row_groups(data, groups))


def sources(blocks, count=600):
    return np.asarray(draw_many(blocks, jax.random.split(jax.random.key(0), count)))


def test_each_shuffle_is_a_whole_cross_validation():
    test = js.permutation_test(X, y, key=5, n_permutations=19, **CV)
    assert test.score == pytest.approx(float(js.fit_cv(X, y, key=5, **CV).mean.min()), rel=1e-4)
    for number in (1, 19):
        source = blocks_of(y).draw(jax.random.fold_in(jax.random.key(5), ~np.uint32(number)))
        expected = js.fit_cv(X, y[source], key=5, **CV).mean.min()
        assert test.null[number - 1] == pytest.approx(float(expected), rel=1e-4)
    assert test.p_value == 0.05 and test.converged and "0 of 19 shuffles" in repr(test)
    fewer = js.permutation_test(X, y, key=jax.random.key(5), n_permutations=4, **CV)
    np.testing.assert_array_equal(fewer.null, test.null[:4])
    with accelerator_widths():
        wide = js.permutation_test(X, y, key=5, n_permutations=4, **CV)
    np.testing.assert_allclose(wide.null, fewer.null, rtol=1e-3)


def test_an_untuned_method_is_scored_on_its_folds():
    plain = "rvm", {"recalibrate": False}
    test = js.permutation_test(X, y, method=plain, n_permutations=1, n_folds=4)
    folds, chance = np.asarray(js.fit_cv(X, y, **CV).folds[0]), np.zeros(len(y))
    for rows in folds == np.arange(4)[:, None]:
        chance[rows] = js.fit_rvm(X, y, sample_weight=~rows, **plain[1]).predict(X[rows])
    assert test.score == pytest.approx(2 * log_loss(y, chance), rel=1e-3)


@pytest.mark.parametrize(("metric", "sign", "p_value"), [("auc", 1, 0.1), ("mce", 0, 1)])
def test_better_and_equal_scores_count_the_right_way(metric, sign, p_value):
    def own(X, y, sample_weight):
        return sign * (np.arange(8) == 0), 0.1

    assert js.permutation_test(X, y, method=own, metric=metric, n_permutations=9).p_value == p_value


def test_p_values_are_uniform_on_repeated_samples_of_noise():
    patient, found = np.arange(120) // 6, {"grouped": [], "not": []}
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(20, 8))[patient] + rng.normal(size=(120, 8)) / 3, patient % 2
        for name, groups in (("grouped", patient), ("not", None)):
            test = js.permutation_test(X, y, key=seed, n_permutations=9, row_groups=groups, **CV)
            found[name].append(test.p_value)
    assert np.mean(found["not"]) < 0.15
    assert np.mean(found["grouped"]) == pytest.approx(0.55, abs=0.12)


def test_groups_that_can_hardly_be_shuffled_bring_a_warning():
    groups = np.repeat(np.arange(15), np.arange(1, 16))
    y = np.where(np.arange(120) == 1, 0, groups % 2)
    with pytest.warns(UserWarning, match="only 2 of 120 rows can get another outcome"):
        js.permutation_test(X, y, row_groups=groups, n_permutations=9, **CV)


def test_kept_features_move_with_the_outcome():
    noise = np.hstack([X[:, :4], np.random.default_rng(0).normal(size=(120, 4))])
    test = js.permutation_test(noise, y, method="rvm", keep=[0, 1, 2, 3], n_permutations=19)
    assert test.p_value > 0.1 and test.null.mean() == pytest.approx(test.score, rel=0.1)


@given(st.lists(st.integers(0, 4), min_size=10, max_size=10), st.booleans())
def test_a_group_takes_its_outcomes_from_one_group(groups, has_one_outcome):
    groups, weight = np.array(groups), np.arange(10) != 3
    y = groups * 1.0 if has_one_outcome else np.arange(10.0)
    drawn = sources(blocks_of(y, groups, weight))
    assert np.all(drawn[:, 3] == 3) and not np.any(drawn[:, weight] == 3)
    members = [(groups == group) & weight for group in np.unique(groups[weight])]
    donors = np.stack([groups[drawn[:, rows][:, 0]] for rows in members], axis=1)
    assert all(np.ptp(groups[drawn[:, rows]], axis=1).max() == 0 for rows in members)
    assert np.all(np.sort(donors, axis=1) == np.unique(groups[weight]))
    if has_one_outcome:  # whatever their sizes
        assert len(np.unique(donors[:, 0])) == len(members)
    else:
        assert np.all(np.sort(drawn, axis=1) == np.arange(10))


@pytest.mark.parametrize(("groups", "count"), [(None, 24), ([0, 1, 0, 1], 8)])
def test_every_allowed_shuffle_is_as_likely(groups, count):
    seen = Counter(map(tuple, sources(blocks_of(np.arange(4.0), groups))))
    assert len(seen) == count and stats.chisquare(list(seen.values())).pvalue > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_permutations": 0}, "n_permutations must be"),
        ({"method": "lass"}, "unknown method 'lass'"),
        ({"penalty": "mcp"}, "say it in method"),
        ({"method": lambda X, y: (X[0], 0.0)}, "must take sample_weight="),
        ({"family": "gaussian", "metric": "auc"}, "needs family='binomial'"),
        ({"row_groups": np.arange(120) % 3}, "only 3 groups"),
    ],
)
def test_bad_arguments_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        js.permutation_test(X, y, **options)
