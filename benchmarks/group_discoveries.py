"""`select_features` on groups of features, and on rows in time order."""

import functools

import numpy as np
from scipy.cluster import hierarchy

import jaxsparse as js
from benchmarks import problems
from benchmarks.harness import table
from benchmarks.problems import autoregressive, planted, rates
from benchmarks.promises import classes, mean_and_error, times


def quantity(rng, effects):
    return {"y": effects.sum(axis=0) + rng.normal(size=effects.shape[1]), "family": "gaussian"}


def cases(rng, effects, share=0.5):
    liability = effects.sum(axis=0) + rng.logistic(size=effects.shape[1])
    return {"y": liability > np.quantile(liability, 1 - share)}


def near_copies(rng, n, sizes, n_true, effect, outcome=quantity):
    """Clusters of these sizes, AR(0.5) with each other. A true one has one true member."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    X = autoregressive(rng, n, len(sizes), 0.5)[:, groups] + rng.normal(size=(n, len(groups))) / 10
    true = np.searchsorted(groups, rng.choice(len(sizes), n_true, replace=False))
    return X, outcome(rng, effect * X[:, true].T), np.isin(np.arange(len(groups)), true), groups


@functools.cache
def _clusters(name):
    """Of real columns, which are correlated by 0.7 on average."""
    tree = hierarchy.linkage(problems.real_columns(name)[0].T, "average", "correlation")
    return hierarchy.fcluster(tree, 0.3, "distance")


def _real(rng, name, n_true, effect, share=None, shuffled=False):
    X, y, true = planted(rng, name, n_true, effect, share)
    outcome = {"y": rng.permutation(y) if shuffled else y}
    outcome |= {"family": "gaussian"} if share is None else {}
    return X, outcome, true & (not shuffled), _clusters(name)


def _copies(n, sizes, n_true, effect, outcome=quantity):
    return lambda rng: near_copies(rng, n, sizes, n_true, effect, outcome)


MIXED, FEW = [1, 2, 5, 12] * 10, [1, 2, 3, 6] * 4
GROUPED = {
    "120 x 200 in 40 clusters, 4 true": _copies(120, MIXED, 4, 0.7),
    "The same, with none true": _copies(120, MIXED, 0, 0),
    "120 x 48 in 16 clusters, 4 true": _copies(120, FEW, 4, 0.7),
    "120 x 200, a cluster of 150, 4 true": _copies(120, [150] + [5] * 10, 4, 0.7),
    "120 x 200, 10% cases, 2 true": _copies(120, MIXED, 2, 2, functools.partial(cases, share=0.1)),
    "120 x 200, three classes, 3 true": _copies(120, MIXED, 3, 1.5, classes),
    "120 x 200, survival, 4 true": _copies(120, MIXED, 4, 0.7, times),
}
ON_COLON = {
    "colon, 3 planted, a quantity": lambda rng: _real(rng, "colon", 3, 1.5),
    "colon, 2 planted, 20% cases": lambda rng: _real(rng, "colon", 2, 3, 0.2),
    "colon, shuffled labels": lambda rng: _real(rng, "colon", 2, 3, 0.35, shuffled=True),
}


def group_rates(draw, seed):
    """The share of selected groups that hold no true feature; and of the others, those selected."""
    X, outcome, true, groups = draw(np.random.default_rng([seed, 9]))
    found = js.select_features(X, **outcome, feature_groups=groups, key=seed, n_repeats=1)
    labels = np.unique(groups)
    return rates(np.isin(labels, groups[found.selected]), np.isin(labels, groups[true]))


def group_discoveries(draws):
    rows = [
        [name, *map(mean_and_error, draws.of(f"groups {name}", functools.partial(group_rates, d)))]
        for name, d in (GROUPED | (ON_COLON if problems.can_load("colon") else {})).items()
    ]
    return table(["`feature_groups` on", "FDR over groups", "Power"], rows)


def drifting(rng, n, p, memory, effect, outcome=None):
    """Independent AR columns and noise; walks, if `memory` is 1. Column 0 has `effect`."""
    series = rng.normal(size=(n, p + 1))
    for row in range(1, n):
        series[row] += memory * series[row - 1]
    X, y = series[:, 1:], series[:, 0] + effect * series[:, 1]
    return X, outcome(rng, y) if outcome else {"y": y, "family": "gaussian"}


def _highest_tenth(_rng, level):
    return {"y": level > np.quantile(level, 0.9)}


def _in_turn(n, p, memory, outcome=None):
    return lambda rng, effect: drifting(rng, n, p, memory, effect, outcome)


def _in_groups(groups):
    """Each group shifts every column, and y."""

    def draw(rng, effect):
        X, outcome = drifting(rng, len(groups), 20, 0.9, effect)
        shift = 2 * rng.normal(size=(groups.max() + 1, 21))[groups]
        outcome["y"] += shift[:, 0] + effect * shift[:, 1]
        return X + shift[:, 1:], outcome | {"row_groups": groups}

    return draw


DRIFTING = {
    "200 x 20 random walks": _in_turn(200, 20, 1),
    "120 x 200 random walks": _in_turn(120, 200, 1),
    "200 x 20, AR(0.9)": _in_turn(200, 20, 0.9),
    "120 x 200, AR(0.9)": _in_turn(120, 200, 0.9),
    "200 x 20, AR(0.9), 10% cases": _in_turn(200, 20, 0.9, _highest_tenth),
    "200 x 20, AR(0.9), survival": _in_turn(200, 20, 0.9, lambda rng, y: times(rng, y[None] / 2)),
    "200 x 20, AR(0.9), 40 `row_groups` in turn": _in_groups(np.arange(200) // 5),
    "200 x 20, AR(0.9), 40 `row_groups` side by side": _in_groups(np.arange(200) % 40),
}


def selected_in_time(draw, seed, effect=0, ordered=True):
    X, outcome = draw(np.random.default_rng([seed, 11]), effect)
    order = np.arange(len(X)) if ordered else None
    return js.select_features(X, **outcome, order=order, key=seed, n_repeats=1).selected


def ordered_discoveries(draws):
    def measure(draw, seed):
        noise = (selected_in_time(draw, seed, ordered=own).any() for own in (False, True))
        selected = selected_in_time(draw, seed, effect=1)
        return *noise, *rates(selected, np.arange(len(selected)) == 0)

    rows = [
        [name, *map(mean_and_error, draws.of(f"order {name}", functools.partial(measure, draw)))]
        for name, draw in DRIFTING.items()
    ]
    header = ["Series", "Selects any on noise", "With `order`"]
    return table([*header, "Its FDR, with one true", "Its power"], rows)
