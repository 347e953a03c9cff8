"""Whether the tests keep their error rates for several classes, and for survival."""

import functools

import numpy as np

import jaxsparse as js
from benchmarks import datasets
from benchmarks.discoveries import autoregressive, rates, real_columns
from benchmarks.draws import mean_and_error
from benchmarks.markdown import table


def classes(rng, effects, shares=(0.4, 0.35, 0.25)):
    """Each row of (true, n) `effects` moves one class. The rarest has three rows at least."""
    logits = np.log(shares) + rng.gumbel(size=(effects.shape[1], len(shares)))
    for number, effect in enumerate(effects):
        logits[:, number % len(shares)] += effect
    y = logits.argmax(axis=1)
    y[rng.choice(len(y), 3 * len(shares), replace=False)] = np.arange(3 * len(shares)) // 3
    return {"y": y, "family": "multinomial"}


def times(rng, effects, events=0.7, level=0.0, strata=None):
    time = rng.exponential(np.exp(-effects.sum(axis=0) - level))
    end = np.quantile(time, events)
    return {"y": js.Survival(time.clip(max=end), time < end, strata=strata), "family": "cox"}


def _planted(rng, X, n_true, effect, outcome, among=None):
    true = rng.choice(X.shape[1] if among is None else among, n_true, replace=False)
    effects = datasets.standardise(X[:, true]).T * rng.choice([-effect, effect], (n_true, 1))
    return X, outcome(rng, effects), np.isin(np.arange(X.shape[1]), true)


def _in_strata(rng, n, p, size, n_true, effect):
    """Both the features and the baseline hazard differ by stratum."""
    strata = np.arange(n) // size
    level = rng.normal(size=n // size)[strata]
    X = rng.normal(size=(n, p)) + level[:, None] * rng.normal(size=p)
    return _planted(rng, X, n_true, effect, functools.partial(times, level=level, strata=strata))


def _real(rng, name, n_true, effect, outcome):
    X, varied = real_columns(name)
    return _planted(rng, X, n_true, effect, outcome, varied)


NOISE = {
    "Three classes": lambda rng: _planted(rng, rng.normal(size=(60, 200)), 0, 0, classes),
    "Survival": lambda rng: _planted(rng, rng.normal(size=(60, 200)), 0, 0, times),
    "Survival, in two strata that differ": lambda rng: _in_strata(rng, 60, 200, 30, 0, 0),
}
SIGNAL = {
    "200 x 200, AR(0.5), three classes, 6 true": lambda rng: _planted(
        rng, autoregressive(rng, 200, 200, 0.5), 6, 1.2, classes
    ),
    "200 x 200, AR(0.5), survival, 6 true": lambda rng: _planted(
        rng, autoregressive(rng, 200, 200, 0.5), 6, 0.5, times
    ),
    "200 x 200, survival with 10% events, 2 true": lambda rng: _planted(
        rng, autoregressive(rng, 200, 200, 0.5), 2, 1, functools.partial(times, events=0.1)
    ),
    "200 x 200, survival in 50 strata that differ, 6 true": lambda rng: _in_strata(
        rng, 200, 200, 4, 6, 1
    ),
}
ON_COLON = {
    "colon, three classes of which one is rare, 2 planted": lambda rng: _real(
        rng, "colon", 2, 3, functools.partial(classes, shares=(0.5, 0.45, 0.05))
    ),
    "colon, survival, 2 planted": lambda rng: _real(rng, "colon", 2, 1.5, times),
}


def joint_chance(draws):
    def rejections(draw, seed):
        X, outcome, _ = draw(np.random.default_rng([seed, 5]))
        few = {"key": seed, "n_permutations": 19, "n_folds": 5, "n_lambdas": 24}
        rejects = js.permutation_test(X, **outcome, **few).p_value <= 0.05
        return rejects, js.fit_forward(X, **outcome).n_nonzero > 0

    rows = [
        [name, *map(mean_and_error, draws.of(name, functools.partial(rejections, draw)))]
        for name, draw in NOISE.items()
    ]
    return table(["60 x 200 noise", "`permutation_test` rejects", "`fit_forward` selects"], rows)


def joint_discoveries(draws):
    def measure(draw, seed):
        X, outcome, true = draw(np.random.default_rng([seed, 6]))
        return rates(js.select_features(X, **outcome, key=seed, n_repeats=1).selected, true)

    rows = [
        [name, *map(mean_and_error, draws.of(name, functools.partial(measure, draw)))]
        for name, draw in (SIGNAL | (ON_COLON if datasets.can_load("colon") else {})).items()
    ]
    return table(["`select_features` on", "FDR", "Power"], rows)
