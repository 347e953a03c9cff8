"""The other methods for several classes and for survival, against SciPy's optimiser."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special, stats

import jaxsparse as js
from jaxsparse._families.reading import read_rows
from jaxsparse._inputs.preparing import with_row_groups
from jaxsparse._resampling.permutation import Blocks
from tests.families.test_every_family import FEW, N, P, planted, twice
from tests.joint import cox_loss

JOINT = ["multinomial", "cox"]
ONES = np.ones(N)


def loss(y, eta):
    """Minus the log-likelihood, and its gradient in the (n, K) or (n, 1) predictors."""
    if isinstance(y, js.Survival):
        value, gradient = cox_loss(y, np.ones(len(y)), eta[:, 0])
        return value, gradient[:, None]
    own = y[:, None] == np.unique(y)
    return -special.log_softmax(eta, axis=1)[own].sum(), special.softmax(eta, axis=1) - own


def unpenalised(X, y, columns):
    """The least loss on these columns and an intercept, and the coefficients, centred."""
    design, count = np.c_[X[:, columns], ONES], 1 if isinstance(y, js.Survival) else 3

    def objective(coef):
        value, gradient = loss(y, design @ coef.reshape(-1, count))
        return value, (design.T @ gradient).ravel()

    found = optimize.minimize(objective, np.zeros(design.shape[1] * count), jac=True)
    return found.fun, found.x.reshape(-1, count)[:-1].T


@pytest.mark.parametrize("family", JOINT)
def test_forward_selection_takes_the_best_refit_at_each_step(family):
    X, y = planted(family)
    fit, model = js.fit_forward(X, y, family=family), []
    assert fit.converged and fit.n_nonzero == 2
    for feature, p_value in zip(fit.order[:2].tolist(), fit.p_values, strict=False):
        losses = {j: unpenalised(X, y, [*model, j])[0] for j in range(P) if j not in model}
        assert feature == min(losses, key=losses.get)
        ratio = 2 * (unpenalised(X, y, model)[0] - losses[feature])
        expected = stats.chi2.logsf(ratio, 1 if family == "cox" else 2)
        np.testing.assert_allclose(np.log(p_value), expected, rtol=1e-3)
        model.append(feature)
    np.testing.assert_allclose(
        np.atleast_2d(fit.coef)[:, model], unpenalised(X, y, model)[1], atol=5e-3
    )
    assert len(fit.to_frame()) == P and "Forward" in fit.summary()


@pytest.mark.parametrize("family", JOINT)
def test_a_budget_is_met_by_the_fit_at_its_lambda(family):
    X, y = planted(family)
    fit = js.fit_constrained(X, y, 1, family=family)
    assert fit.converged
    np.testing.assert_allclose(np.sum(np.abs(np.asarray(fit.coef)) * X.std(axis=0)), 1, rtol=1e-4)
    np.testing.assert_allclose(fit.coef, js.fit_glm(X, y, fit.lam, family=family).coef, atol=2e-3)


@pytest.mark.parametrize("family", JOINT)
def test_many_outcomes_are_each_their_own_fit(family):
    X, y = planted(family)
    other = y[np.roll(np.arange(N), 1)]
    if family == "cox":
        Y = js.Survival(np.c_[y.time, other.time], np.c_[y.event, other.event])
    else:
        Y = np.c_[y, other]
    many = js.fit_many(X, Y, method="glm", lam=0.1, family=family)
    for fit, own in zip(many, (y, other), strict=True):
        expected = js.fit_glm(X, own, 0.1, family=family)
        np.testing.assert_allclose(fit.predict(X), expected.predict(X), rtol=5e-3)
        assert fit.classes == expected.classes
    if family == "cox":
        np.testing.assert_allclose(
            many.survival(X, [1.0])[1], expected.survival(X, [1.0]), atol=1e-3
        )


def test_many_outcomes_must_be_alike():
    X, y = planted("multinomial")
    with pytest.raises(ValueError, match=r"columns 0 and 1 of Y .* not equally many"):
        js.fit_many(X, np.c_[np.arange(N) % 3, np.arange(N) % 4], family="multinomial")
    y = twice(planted("cox")[1])
    with pytest.raises(ValueError, match=r"Y must have shape \(120, m\)"):
        js.fit_many(X, js.Survival(y.time, np.ones((N, 3))), family="cox")
    with pytest.raises(ValueError, match="column 1 of Y: y has no events"):
        js.fit_many(X, js.Survival(y.time, np.c_[y.event, 0 * ONES]), family="cox")


@pytest.mark.parametrize("family", JOINT)
def test_new_rows_recalibrate_to_nearly_their_best_slope_and_their_own_level(family):
    (X, y), (new, outcome) = planted(family), planted(family, seed=2)
    fit = js.fit_glm(X, y, 0.1, family=family)
    model = js.calibrate(fit, new, outcome, new_rows=True)
    eta = np.asarray(fit.linear_predictor(new), float).reshape(N, -1)
    line = optimize.minimize(
        lambda b: loss(outcome, b[0] * eta + b[1:])[0], np.ones(1 + eta.shape[1])
    )
    assert 0.75 * line.x[0] < model.slope < line.x[0]  # Platt's targets shrink it a little
    if family == "cox":  # a Breslow baseline expects as many events as there are
        expected = -np.log(np.diagonal(model.survival(new, outcome.time))).sum()
        np.testing.assert_allclose(expected, outcome.event.sum(), rtol=1e-3)
    else:
        shares = np.unique(outcome, return_counts=True)[1] / N
        np.testing.assert_allclose(np.mean(model.predict(new), axis=0), shares, atol=1e-4)
    assert "slope" in model.summary()


def test_coxs_rvm_is_at_its_mode_and_has_laplaces_evidence():
    X, y = planted("cox")
    fit = js.fit_rvm(X, y, family="cox")
    inside = np.flatnonzero(fit.coef)
    coef, alpha, Z = np.float64(fit.coef)[inside], np.float64(fit.alpha)[inside], X[:, inside]

    def gradient(coef):
        return Z.T @ loss(y, Z @ coef[:, None])[1][:, 0] + alpha * coef

    hessian = optimize.approx_fprime(coef, gradient, 1e-6)
    variance = np.diag(np.linalg.inv(hessian))
    evidence = np.sum(np.log(alpha) - alpha * coef**2) - np.linalg.slogdet(hessian)[1]
    assert fit.converged and np.abs(gradient(coef)).max() < 1e-2
    np.testing.assert_allclose(
        fit.log_evidence, evidence / 2 - loss(y, Z @ coef[:, None])[0], atol=1e-2
    )
    np.testing.assert_allclose(np.asarray(fit.coef_std)[inside], np.sqrt(variance), rtol=1e-2)
    np.testing.assert_allclose(alpha * (coef**2 + variance), 1, atol=2e-2)  # MacKay's condition
    expected = -np.log(np.diagonal(fit.survival(X, y.time))).sum()
    np.testing.assert_allclose(expected, y.event.sum(), rtol=1e-3)


def test_coxs_rvm_claims_nothing_of_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 90)), js.Survival(rng.exponential(size=40), np.arange(40) < 30)
    curves = js.fit_rvm(X, y, family="cox").survival(rng.normal(size=(200, 90)), [np.log(2)])
    assert np.std(curves) < 0.1 and abs(np.mean(curves) - 0.6) < 0.15


@given(seed=st.integers(0, 10**6), size=st.sampled_from([1, 2, 3]))
def test_shuffles_keep_to_their_strata(seed, size):
    rng, groups = np.random.default_rng(seed), np.arange(24) // size
    strata = rng.integers(3, size=24)[groups]
    y = js.Survival(rng.exponential(size=24), np.ones(24), strata=strata)
    data = with_row_groups(read_rows(np.ones((24, 1)), y, family="cox")[0], groups)
    source = np.asarray(jax.jit(Blocks.draw)(Blocks.of(data), jax.random.key(seed)))
    np.testing.assert_array_equal(strata[source], strata)
    assert sorted(source) == list(range(24)) != source.tolist()


def test_a_sparse_x_stays_sparse_and_gives_the_same_answers(monkeypatch):
    X, y = planted("binomial")
    X = X * (np.abs(X) > 0.8)
    calls = {
        "permutation_test": lambda X: (
            js.permutation_test(X, y, n_permutations=19, keep=[0, 1], **FEW).null
        ),
        "fit_constrained": lambda X: js.fit_constrained(X, y, 1).coef,
        "tune_penalty": lambda X: js.tune_penalty(X, y, n_steps=2, n_folds=3).history,
        "calibrate": lambda X: (
            js.calibrate(js.fit_glm(X, y, 0.1), X, y, n_folds=3, n_repeats=1).coef
        ),
    }
    expected = {name: call(X) for name, call in calls.items()}
    for module in ("checks", "sparse"):  # so that to make three columns dense is an error
        monkeypatch.setattr(f"jaxsparse._inputs.{module}.MOST_SPARSE_CELLS", 2 * N)
    for name, call in calls.items():
        np.testing.assert_allclose(
            call(sparse.csr_array(X)), expected[name], atol=2e-3, err_msg=name
        )


@pytest.mark.parametrize(
    "run",
    [
        lambda X, y: (
            js.permutation_test(
                X, y, family="gaussian", method="rvm", n_permutations=3, n_folds=3
            ).null
        ),
        lambda X, y: js.select_features(X, y, family="gaussian", n_folds=3, n_repeats=1).statistic,
    ],
    ids=["permutation_test", "select_features"],
)
def test_the_level_of_a_quantity_changes_no_test(run):
    X, y = planted("gaussian")
    np.testing.assert_allclose(run(X, y + 1e9), run(X, y), rtol=1e-2, atol=1e-2)


DIFFERENTIATED = {
    "constrained": functools.partial(js.fit_constrained, t=1, tol=1e-10),
    "forward": functools.partial(js.fit_forward, tol=1e-10),
    "rvm": functools.partial(js.fit_rvm, tol=1e-14, recalibrate=False),
}


@pytest.mark.parametrize(
    ("family", "name"),
    [("multinomial", "constrained"), ("multinomial", "forward"), ("cox", "rvm")],
)
def test_derivatives_match_differences(family, name, float64):
    X, y = planted(family)
    X, direction = np.float64(X), np.random.default_rng(0).normal(size=X.shape)

    @jax.jit
    @jax.value_and_grad
    def size(step):
        return (DIFFERENTIATED[name](X + step * direction, y, family=family).coef ** 2).sum()

    difference = (size(1e-4)[0] - size(-1e-4)[0]) / 2e-4
    np.testing.assert_allclose(size(0.0)[1], difference, rtol=2e-3)
