"""Each step of a plan on its own, and the switches between them."""

import dataclasses
import functools
import warnings

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsparse as js
from jaxsparse._design.dense import dense_columns
from jaxsparse._families.curvature import Curvature
from jaxsparse._models import cv
from jaxsparse._models.path import PathModel
from jaxsparse._models.path_fit import path_fit
from jaxsparse._numerics.ranking import best_of
from jaxsparse._numerics.status import POSTPONED
from jaxsparse._path import walk
from jaxsparse._path.batch import Batch, fit_batch
from jaxsparse._path.grid import prepare_grid
from jaxsparse._path.plan import plan_path
from jaxsparse._path.posing import pose
from jaxsparse._path.steps.active_set import ActiveSet
from jaxsparse._path.steps.newton import Newton
from jaxsparse._path.steps.own_hessians import OwnHessians
from jaxsparse._path.steps.quasi_newton import QuasiNewton
from jaxsparse._path.steps.shared_hessian import SharedHessian
from jaxsparse._runtime import devices
from tests.certificates import assert_certified, concave_objective
from tests.problems import make, make_survival
from tests.record_peers import problem
from tests.resampling.test_study import SETTINGS

ANY = 10**6
GENERAL = Newton(ANY, 0, ANY)
STEPS = {
    "quasi-Newton": QuasiNewton(ANY, ANY, ANY, 2000),
    "active set": ActiveSet(ANY, 51, ANY, 52),
    "shared Hessian": SharedHessian(ANY, ANY, ANY),
    "general": Newton(ANY, ANY, ANY),
}


@pytest.fixture(scope="module")
def taken():
    """The steps that eager calls have run, in order."""
    seen, advance = [], walk.advance

    def watched(posed, lambdas, keep, course, state, until, numbers):
        if isinstance(state.position, jax.Array) and not isinstance(
            state.position, jax.core.Tracer
        ):
            seen.append((type(course.steps[numbers.start]), int(state.position)))
        return advance(posed, lambdas, keep, course, state, until, numbers)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(walk, "advance", watched)
        yield seen


def fit_with(steps, X, y, *, run=fit_batch, postpones=False, ratio=0.03, **options):
    data, model = PathModel.of(X, y, **options)
    checked = model.options
    plan = plan_path(X.shape, checked, 30)
    plan = dataclasses.replace(plan, steps=steps, postpones=postpones)
    batch = Batch(prepare_grid(None, 30, ratio, data.X.dtype), plan)
    found = run(data.for_solver(plan.shape), checked.for_solver(plan.shape[1]), batch)
    return path_fit(found, data, model)


@pytest.mark.parametrize("name", STEPS)
@settings(max_examples=10)
@given(
    seed=st.integers(0, 10**6),
    l1_ratio=st.sampled_from([1, 0.9]),
    upper=st.sampled_from([np.inf, 0.2]),
)
def test_each_step_certifies_a_path_without_help(name, taken, seed, l1_ratio, upper):
    X, y = make("wide", seed=seed)
    taken.clear()
    path = fit_with((STEPS[name], GENERAL), X, y, l1_ratio=l1_ratio, upper=upper)
    assert taken == [(type(STEPS[name]), 0)]
    assert_certified(path, X, y, l1_ratio=l1_ratio, upper=upper)
    # While every selected coefficient is on its bound, the last point can stand as it is.
    moved = np.any(np.diff(path.coef, axis=0) != 0, axis=1)
    assert moved.any() and np.all(path.n_steps[1:][moved] > 0)


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), outlier=st.sampled_from([1, 1e3, 1e6]))
def test_a_compact_proposal_is_checked_against_every_feature(family, seed, outlier):
    X, y = make("wide", family, seed)
    X = np.hstack([X, np.random.default_rng(seed).standard_t(2, size=(len(X), 90))])
    X[seed % len(X), :4] *= outlier
    # So few candidates that the features which matter are often left out.
    path = fit_with((ActiveSet(48, 43, ANY, 44), GENERAL), X, y, family=family)
    assert_certified(path, X, y, family=family)


@given(seed=st.integers(0, 10**6), levels=st.sampled_from([2, 20, 10**6]))
def test_ranking_by_blocks_is_a_stable_sort(seed, levels):
    score = np.float32(np.random.default_rng(seed).integers(levels, size=1003))
    np.testing.assert_array_equal(best_of(score, 12), np.argsort(-score, kind="stable")[:12])


GROWING = (ActiveSet(40, 4, ANY, 8), SharedHessian(16, 12, ANY), GENERAL)


def test_a_step_that_is_outgrown_hands_over_where_it_stopped(taken):
    X, y = make("wide")
    taken.clear()
    path = fit_with(GROWING, X, y)
    kinds, positions = zip(*taken, strict=True)
    assert kinds == (ActiveSet, SharedHessian, Newton)
    assert 0 == positions[0] < positions[1] < positions[2] < 30
    assert_certified(path, X, y)


def test_one_program_takes_the_same_steps_as_the_stages(float64):
    X, y = make("wide")
    staged, whole = (fit_with(GROWING, X, y, run=run) for run in (fit_batch, jax.jit(fit_batch)))
    np.testing.assert_array_equal(staged.n_steps, whole.n_steps)
    np.testing.assert_allclose(staged.coef, whole.coef, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_quasi_newton_step_gives_way_among_collinear_columns(taken, seed):
    X, y = make("wide", "gaussian", seed=seed)
    steps = (QuasiNewton(ANY, ANY, ANY, 300), STEPS["active set"], GENERAL)
    for columns, kinds in ((X, [QuasiNewton]), (np.cumsum(X, axis=1), [QuasiNewton, ActiveSet])):
        taken.clear()
        path = fit_with(steps, columns, y, family="gaussian", ratio=0.1 if columns is X else 1e-4)
        assert [kind for kind, _ in taken[:2]] == kinds
        assert_certified(path, columns, y, family="gaussian")
    assert taken[1][1] > 0


@pytest.mark.parametrize(
    "family, penalty",
    [
        ("binomial", {"l1_ratio": 0.5}),
        ("gaussian", {"l1_ratio": 0.5}),
        ("gaussian", {"penalty": "mcp"}),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_common_factor_costs_the_quasi_newton_step_few_turns(family, penalty, seed, taken):
    rng = np.random.default_rng(seed)
    X, common = rng.normal(size=(200, 40)), rng.normal(size=(200, 1))
    y = X[:, :20] @ np.resize([0.5, -0.5], 20) + rng.normal(size=200)
    y = y if family == "gaussian" else y > 0

    def turns(X):
        taken.clear()
        path = fit_with((STEPS["quasi-Newton"], GENERAL), X, y, family=family, **penalty)
        assert taken == [(QuasiNewton, 0)]
        assert_certified(path, X, y, family=family, **penalty)
        return int(path.n_steps.sum())

    assert turns(X + 3 * common) < (2.5 if "penalty" in penalty else 2) * turns(X)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.02])
def test_a_support_beyond_the_rows_is_not_left_to_the_general_solver(l1_ratio, taken, float64):
    X, y = make("wide")
    taken.clear()
    path = js.fit_path(X, y, tol=1e-6, lambda_min_ratio=0.03, l1_ratio=l1_ratio)
    assert [kind for kind, _ in taken] == [ActiveSet] * (l1_ratio > 0) + [QuasiNewton]
    assert_certified(path, X, y, tol=1e-6, l1_ratio=l1_ratio)


@pytest.mark.parametrize("penalty", ["mcp", "scad"])
@pytest.mark.parametrize("n_lambdas", [30, 1])
def test_a_concave_path_with_more_rows_needs_no_general_solver(penalty, n_lambdas, taken):
    X, y = map(np.concatenate, zip(*(make("wide", "gaussian", s) for s in range(4)), strict=True))
    options = {"family": "gaussian", "penalty": penalty}
    taken.clear()
    path = js.fit_path(X, y, lambdas=np.geomspace(0.05, 1, n_lambdas)[::-1], **options)
    assert taken == [(QuasiNewton, 0)]
    assert_certified(path, X, y, **options)


@pytest.mark.parametrize("penalty", ["mcp", "scad"])
def test_the_quasi_newton_step_finds_minima_as_low_as_the_general_solvers(penalty):
    def objective(steps, Z, y):
        path = fit_with((*steps, GENERAL), Z, y, family="gaussian", penalty=penalty)
        fields = (np.asarray(field, float) for field in (path.lambdas, path.intercept, path.coef))
        return concave_objective(penalty, Z, y, *fields)

    quick, never = QuasiNewton(ANY, ANY, ANY, 2000), QuasiNewton(ANY, 0, 0, 0)
    problems = [problem("wide", seed)[:2] for seed in range(40)]
    ratios = np.array([objective([quick], *own) / objective([never], *own) for own in problems])
    # They part only where the path has several minima, and then either may be lower.
    np.testing.assert_allclose(ratios[:, :8], 1, atol=1e-4)
    assert np.mean(ratios > 1 + 1e-4) < 0.1
    assert abs(np.mean(ratios) - 1) < 0.005


FOUR_FOLDS = {"folds": np.arange(120) % 4, "n_lambdas": 20, "lambda_min_ratio": 1e-3}


def validate_with(steps, X, y, **options):
    def planned(*arguments, **options):
        plan = plan_path(*arguments, **options)
        return dataclasses.replace(plan, steps=(*steps, plan.steps[-1]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cv, "plan_path", planned)
        return js.fit_cv(X, y, **FOUR_FOLDS, **options)


GROUP_STEPS = {name: STEPS[name] for name in ("quasi-Newton", "shared Hessian")}
GROUP_STEPS["own Hessians"] = OwnHessians(ANY, ANY, ANY)


@pytest.mark.parametrize("name", GROUP_STEPS)
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_each_step_solves_a_group_of_folds_without_help(name, taken, seed):
    X, y = make("tall", seed=seed)
    taken.clear()
    found = validate_with([GROUP_STEPS[name]], X, y)
    assert taken == [(type(GROUP_STEPS[name]), 0)]
    assert_certified(found.path, X, y)
    np.testing.assert_allclose(found.mean, validate_with([], X, y).mean, rtol=2e-3)


def with_lone_rows(X):
    """Each of four folds lacks the row that is all of one column."""
    X[np.arange(4), np.arange(4)] *= 1e4
    return X


@pytest.mark.filterwarnings("ignore:.* is at the small end")
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_folds_that_one_hessian_does_not_fit_get_their_own(taken, seed):
    X, y = make("tall", seed=seed)
    taken.clear()
    found = js.fit_cv(with_lone_rows(X), y, **FOUR_FOLDS)
    assert [kind for kind, _ in taken[:2]] == [SharedHessian, OwnHessians]
    assert np.all(found.fold_status == js.Status.CONVERGED)
    assert_certified(found.path, X, y)


@pytest.mark.filterwarnings("ignore:.* is at the small end")
@pytest.mark.parametrize(
    "options",
    [
        {"family": "gaussian", "offset": np.linspace(0, 1, 120)},
        {"family": "poisson", "sample_weight": 1.0 + np.arange(120) % 3},
        {"family": "cox"},
        {"feature_groups": np.arange(8) // 2, "l1_ratio": 0.5},
    ],
    ids=["offset", "weights", "cox", "groups"],
)
def test_a_fold_with_its_own_hessian_solves_its_own_problem(taken, options):
    if options.get("family") == "cox":
        X, fields = make_survival("tall", late=True)
        y = js.Survival(*fields)
    else:
        X, y = make("tall", options.get("family", "binomial"))
    taken.clear()
    found = validate_with([GROUP_STEPS["own Hessians"]], X, y, **options)
    assert taken == [(OwnHessians, 0)]
    assert np.all(found.fold_status == js.Status.CONVERGED)
    np.testing.assert_allclose(found.mean, validate_with([], X, y, **options).mean, rtol=2e-3)


@pytest.mark.filterwarnings("ignore:.* is at the small end")
def test_folds_get_their_own_hessians_under_jit_too():
    X, y = make("tall")
    validate = functools.partial(js.fit_cv, **FOUR_FOLDS)
    found, eager = jax.jit(validate)(with_lone_rows(X), y), validate(X, y)
    assert np.all(found.fold_status == js.Status.CONVERGED)
    np.testing.assert_allclose(found.mean, eager.mean, rtol=2e-3)


@pytest.mark.filterwarnings("ignore:.* is at the small end")
def test_wide_folds_that_select_different_features_never_need_the_general_solver(taken):
    rng = np.random.default_rng(0)
    X = 2 * rng.normal(size=(260, 1)) + rng.normal(size=(260, 3000))
    y = rng.poisson(np.exp(1 + (X[:, :10] - X[:, 10:20]).sum(axis=1) / 6))
    taken.clear()
    found = js.fit_cv(X, y, family="poisson", n_lambdas=30, lambda_min_ratio=0.01)
    assert taken and Newton not in {kind for kind, _ in taken}
    assert np.all(found.fold_status == js.Status.CONVERGED)
    assert_certified(found.path, X, y, family="poisson")


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator groups all folds")
@settings(max_examples=200)
@given(n=st.integers(20, 1000), p=st.integers(1, 5000), repeated=st.booleans())
def test_a_group_has_a_hessian_with_room_for_whatever_its_folds_select(n, p, repeated):
    _, model = PathModel.of(*make("tall"))
    checked = model.options
    plan = plan_path((n, p), checked, 100, 11, repeated=repeated)
    room = max((step.size for step in plan.steps if isinstance(step, SharedHessian)), default=0)
    assert plan.group == 1 or room >= p


def test_a_trial_that_runs_out_of_turns_gives_way_to_the_next_kind_of_step(taken):
    X, y = make("wide")
    trials = [QuasiNewton(64, ANY, 64, 3), QuasiNewton(ANY, ANY, ANY, 3)]
    taken.clear()
    path = fit_with((*trials, STEPS["shared Hessian"], GENERAL), X, y)
    assert [kind for kind, _ in taken] == [QuasiNewton, SharedHessian]
    assert_certified(path, X, y)


def test_a_program_without_the_general_solver_says_so():
    path = fit_with(GROWING[::2], *make("wide"), run=jax.jit(fit_batch), postpones=True)
    assert np.all(path.status == POSTPONED)


@pytest.mark.filterwarnings("ignore:.* is at the small end")
def test_a_study_finishes_its_hard_splits_in_a_second_batch(monkeypatch):
    def cramped(*arguments, **options):
        plan = plan_path(*arguments, **options)
        return dataclasses.replace(plan, steps=(SharedHessian(ANY, 7, ANY), GENERAL))

    X, y = make("tall")
    settings = SETTINGS | {
        "methods": "lasso",
        "n_splits": 20,
        "n_lambdas": 12,
        "lambda_min_ratio": 0.25,
    }
    expected = js.mccv(X, y, **settings)["lasso"]
    run, counts = devices.Program.run, {}

    def counted(job, numbers):
        counts.setdefault(job.schedule.chunk, []).extend(numbers)
        return run(job, numbers)

    monkeypatch.setattr(devices.Program, "run", counted)
    monkeypatch.setattr(devices, "_compile", functools.cache(devices._compile.__wrapped__))
    monkeypatch.setattr(cv, "plan_path", cramped)
    found = js.mccv(X, y, **settings)["lasso"]
    assert 0 < len(counts[1]) < 20
    assert found.converged.all()
    np.testing.assert_allclose(found.coef, expected.coef, atol=2e-3)


def with_near_copies(noise, seed):
    X, y = make("wide", seed=seed)
    return np.tile(X[:, :45], 2) + noise * np.random.default_rng(seed).normal(size=X.shape), y


@given(seed=st.integers(0, 10**6), noise=st.sampled_from([0, 1e-3]))
def test_near_copies_seldom_enter_together(seed, noise):
    X, y = with_near_copies(noise, seed)
    selected = np.asarray(js.fit_path(X, y).coef != 0)
    assert selected.sum() <= 1.2 * (selected[:, :45] | selected[:, 45:]).sum()


def test_gradients_among_near_copies_match_differences():
    def size(lam, X, y, tol=1e-4):
        return jax.numpy.mean(js.fit_glm(X, y, lam, tol=tol).linear_predictor(X) ** 2)

    slope = jax.jit(jax.grad(size))
    for seed, noise in enumerate([1e-3, 3e-3, 1e-2] * 2):
        X, y = with_near_copies(noise, seed)
        with jax.enable_x64(True):
            above, below = (float(size(0.01 + h, X, y, 1e-10)) for h in (1e-6, -1e-6))
        np.testing.assert_allclose(slope(0.01, X, y), (above - below) / 2e-6, rtol=0.02)


@pytest.mark.parametrize("penalty", ["lasso", "mcp"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_step_that_diverges_is_never_certified(penalty, value):
    data, model = PathModel.of(*make("wide"), penalty=penalty)
    options = model.options

    @jax.jit
    def violations(data, options):
        columns = dense_columns(data.source, data.weight, True)
        posed, null = pose(columns, data, data.weight[None], options)
        spoilt = [null.coef.at[0, 3].set(value), jax.numpy.full_like(null.coef, value)]
        return [posed.violation(posed.point(null.lam + 1, coef)) for coef in spoilt]

    assert not np.any(np.array(violations(data, options)) <= 1e-4)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), spread=st.sampled_from([1e-2, 1e-3]))
def test_what_is_certified_among_nearly_equal_columns_is_finite(family, seed, spread):
    X, y = make("wide", family, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", js.ConvergenceWarning)
        path = js.fit_path(X[:, :1] + spread * X, y, family=family, lambda_min_ratio=1e-3)
    assert np.isfinite(path.coef).all() and np.isfinite(path.kkt).all()


@pytest.mark.filterwarnings("ignore:.*STALLED")
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("seed", range(2))
def test_where_huge_coefficients_cancel_the_solver_stops_at_rounding(family, seed):
    rng = np.random.default_rng(seed)
    X, contrast = rng.normal(size=(120, 40)), rng.normal(size=120)
    X[:, 1] = X[:, 0] + 3e-4 * contrast
    y = {
        "gaussian": lambda: 2 * contrast + rng.normal(size=120),
        "binomial": lambda: 1.0 * (2 * contrast + rng.logistic(size=120) > 0),
        "poisson": lambda: rng.poisson(np.exp(contrast)),
    }[family]()
    path = js.fit_path(X, y, family=family, lambda_min_ratio=1e-5, n_lambdas=30)
    assert set(path.status.tolist()) == {js.Status.CONVERGED, js.Status.STALLED}

    with jax.enable_x64(True):  # it has not stopped short
        exact = js.fit_path(X, y, family=family, lambdas=np.float64(path.lambdas), tol=1e-7)
        assert exact.converged.all()
    np.testing.assert_allclose(np.asarray(path.coef)[-4:, 1], np.asarray(exact.coef)[-4:, 1], 0.06)


@pytest.mark.parametrize("n", [100, 36_864, 40_001])
def test_a_hessian_misses_no_row(n):
    rng = np.random.default_rng(0)
    columns, weight = (
        np.float32(rng.integers(-3, 4, (3, n))),
        np.float32(rng.integers(3, size=n) ** 2),
    )
    np.testing.assert_array_equal(Curvature(weight).gram(columns), columns * weight @ columns.T)
