"""Every public function, on every family, finds a signal that was planted in two columns."""

import jax
import numpy as np
import pytest

import jaxsparse as js

N, P, TRUE = 120, 8, [2, 5]
FAMILIES = ["binomial", "multinomial", "gaussian", "poisson", "cox"]
FEW = {"n_folds": 3, "n_lambdas": 12}


def planted(family, seed=1):
    rng = np.random.RandomState(seed)
    X = np.float32(rng.normal(size=(N, P)))
    eta = 1.5 * X[:, TRUE[0]] - 1.5 * X[:, TRUE[1]]
    time, end = rng.exponential(np.exp(-eta)), rng.exponential(4, N)
    logits = np.c_[2 * X[:, TRUE], np.zeros(N)]
    return X, {
        "binomial": 1.5 * eta + rng.logistic(size=N) > 0,
        "multinomial": np.array(list("abc"))[np.argmax(logits + rng.gumbel(size=(N, 3)), axis=1)],
        "gaussian": eta + rng.normal(size=N),
        "poisson": rng.poisson(np.exp(eta / 3 + 1)),
        "cox": js.Survival(np.minimum(time, end), time < end),
    }[family]


def twice(y):
    if isinstance(y, js.Survival):
        return js.Survival(np.c_[y.time, y.time], y.event)
    return np.c_[y, y]


def size(coef):
    return np.abs(np.asarray(coef)).reshape(-1, P).max(axis=0)


def own_method(family):
    return lambda X, y, sample_weight: js.fit_glm(
        X, y, 0.05, family=family, sample_weight=sample_weight
    )


def in_a_study(X, y, family):
    methods = {"lasso": "lasso"}
    if family in ("multinomial", "cox"):  # whose y takes another form for a function
        methods["own"] = own_method(family)
    study = js.mccv(X, y, family=family, methods=methods, n_splits=2, **FEW)
    assert study.converged
    return np.min([size(study[name].coef.mean(axis=0)) for name in study], axis=0)


def on_a_curve(X, y, family):
    curve = js.learning_curve(X, y, [N], family=family, methods="lasso", n_splits=2, **FEW)
    return size(curve[N]["lasso"].coef.mean(axis=0))


def beyond_chance(X, y, family):
    """Keeping the true columns leaves nothing to find."""
    tests = (
        js.permutation_test(X, y, family=family, n_permutations=19, keep=keep, **FEW)
        for keep in ([0, 1], TRUE)
    )
    found, left = (test.p_value for test in tests)
    assert found == 0.05 < left
    return np.isin(np.arange(P), TRUE)


def explained(X, y, family):
    assert js.explain(X, y, js.fit_cv, family=family, **FEW).n_fits == 4
    return np.isin(np.arange(P), TRUE)


def recalibrated(X, y, family):
    fit = js.calibrate(js.fit_glm(X, y, 0.1, family=family), X, y, n_folds=3, n_repeats=1)
    assert 1 < fit.slope < 4  # which undoes the lasso's shrinking
    return size(fit.coef)


def analyzed(X, y, family):
    answer = js.analyze(X, y, family=family, n_repeats=1)
    return answer.features["in_signature"].to_numpy()


# Each gives a number for each column, which is largest for the true ones.
EVIDENCE = {
    "fit_path": lambda X, y, family: size(js.fit_path(X, y, family=family, n_lambdas=12).coef[4]),
    "fit_glm": lambda X, y, family: size(js.fit_glm(X, y, 0.1, family=family).coef),
    "fit_cv": lambda X, y, family: size(js.fit_cv(X, y, family=family, **FEW).coef),
    "fit_rvm": lambda X, y, family: size(js.fit_rvm(X, y, family=family).coef),
    "fit_forward": lambda X, y, family: size(js.fit_forward(X, y, family=family).coef),
    "fit_subsets": lambda X, y, family: size(
        js.fit_subsets(X, y, family=family, max_features=4).at(len(TRUE)).coef
    ),
    "fit_subsets_cv": lambda X, y, family: size(
        js.fit_subsets_cv(X, y, family=family, max_features=4, n_folds=3).coef
    ),
    "fit_constrained": lambda X, y, family: size(js.fit_constrained(X, y, 1, family=family).coef),
    "fit_many": lambda X, y, family: size(
        js.fit_many(X, twice(y), method="glm", lam=0.1, family=family).coef
    ),
    "tune_penalty": lambda X, y, family: size(
        js.tune_penalty(X, y, family=family, n_steps=2, n_folds=3).fit.coef
    ),
    "calibrate": recalibrated,
    "select_features": lambda X, y, family: (
        js.select_features(X, y, family=family, fdr=0.02, n_folds=3, n_repeats=1).selected
    ),
    "stability_selection": lambda X, y, family: (
        js.stability_selection(
            X, y, family=family, n_pairs=3, max_features=3, n_lambdas=12
        ).selection_probability
    ),
    "permutation_test": beyond_chance,
    "mccv": in_a_study,
    "learning_curve": on_a_curve,
    "explain": explained,
    "analyze": analyzed,
}


def test_every_function_of_x_and_y_is_tried():
    code = (getattr(getattr(js, name), "__wrapped__", None) for name in js.__all__)
    assert {function.__name__ for function in code if function} | {"calibrate"} == set(EVIDENCE)


@pytest.mark.parametrize("name", EVIDENCE)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_planted_signal_is_found(family, name):
    evidence = np.asarray(jax.device_get(EVIDENCE[name](*planted(family), family)), float)
    assert evidence[TRUE].min() > np.delete(evidence, TRUE).max()
