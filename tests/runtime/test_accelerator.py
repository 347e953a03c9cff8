"""An accelerator's plan, forced on the CPU, gives the CPU's answers."""

import functools

import jax
import numpy as np
import pytest

import jaxsparse as js
from benchmarks import counting, programs
from jaxsparse._models.model import Cost
from jaxsparse._models.rvm import RVMModel
from jaxsparse._path.steps.active_set import ActiveSet
from jaxsparse._runtime import devices
from jaxsparse._rvm import plan as rvm_plan
from tests.accelerator import accelerator_widths
from tests.certificates import assert_certified, path_violations, threshold
from tests.path.test_steps import ANY, GENERAL, fit_with
from tests.problems import SHAPES, make
from tests.resampling.test_study import SETTINGS

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")
RVM = {"methods": "rvm", "n_splits": 12}


@pytest.fixture
def widths(monkeypatch):
    """The width of every call to a device."""
    seen, call = [], devices.Program._call

    def counted(program, numbers):
        seen.append(len(numbers))
        return call(program, numbers)

    monkeypatch.setattr(devices.Program, "_call", counted)
    return seen


@pytest.mark.parametrize("shape", SHAPES)
def test_a_study_side_by_side_is_certified(shape, monkeypatch):
    X, y = make(shape)
    options = SETTINGS | {"methods": "lasso", "metric": "deviance"}
    ran, run = [], devices.Program.run
    monkeypatch.setattr(devices.Program, "run", lambda own, n: (ran.extend(n), run(own, n))[1])
    expected, on_cpu = js.mccv(X, y, **options)["lasso"], sorted(ran)
    ran.clear()
    with accelerator_widths():
        study = js.mccv(X, y, **options)
    # A split that is nearly separable runs twice, but none does so for the rounding.
    assert sorted(ran) == on_cpu
    found = study["lasso"]
    np.testing.assert_allclose(found.lam, expected.lam, rtol=1e-5)
    for split, train in enumerate(study.train):
        fit = found.lam[split], found.intercept[split], found.coef[split]
        assert_point_certified(*fit, X[train], y[train])


def test_members_that_need_different_capacities_get_their_own_answers(float64):
    X, y = make("wide")
    outcomes = np.stack([y, X[:, 7] > np.median(X[:, 7]), np.roll(y, 1)])
    steps = (ActiveSet(24, 10, ANY, 14), ActiveSet(40, 39, ANY, 40), GENERAL)

    def fit(y):
        return fit_with(steps, X, y, postpones=True, tol=1e-9, memory_budget=2**30)

    with accelerator_widths():
        together = jax.jit(jax.vmap(fit))(outcomes)
    assert together.n_nonzero[1].max() <= 10 < together.n_nonzero[0].max()
    for number, outcome in enumerate(outcomes):
        assert_certified(together[number], X, outcome, tol=1e-9)


def assert_point_certified(lam, intercept, coef, X, y):
    lambdas = np.float64([lam])
    violation, g0 = path_violations(X, y, lambdas, np.array([intercept]), coef[None])
    assert violation <= threshold(g0, lambdas, 1e-4, np.float32)


@pytest.mark.parametrize("fit", [functools.partial(js.fit_path, n_lambdas=12), js.fit_rvm])
def test_a_hard_member_and_a_nan_member_leave_the_others_as_they_were(fit):
    X, y = map(np.float32, make("wide"))
    outcomes = np.stack([y, np.roll(y, 1), y[::-1], 1 - y])
    troubled = np.stack([y, np.full_like(y, np.nan), y[::-1], 1 - y])
    # The last member has too few steps for any fast step, or for the search to end.
    max_steps = np.int32([1000, 1000, 1000, 2])
    with accelerator_widths():
        run = jax.jit(jax.vmap(lambda y, steps: fit(X, y, max_steps=steps)))
        plain, found = run(outcomes, np.full_like(max_steps, 1000)), run(troubled, max_steps)
    assert plain.converged.all()
    for number in (0, 2):
        on_cpu = fit(X, outcomes[number])
        np.testing.assert_allclose(found[number].predict(X), on_cpu.predict(X), atol=1e-2)
    assert np.all(found.status[1] == js.Status.INVALID_INPUT.value)
    assert np.any(found.status[3] == js.Status.MAX_STEPS.value)
    for field in ("coef", "status", "n_steps"):
        np.testing.assert_array_equal(getattr(found, field)[::2], getattr(plain, field)[::2])


def test_a_batch_of_rvms_scores_all_features_on_one_schedule():
    X, y = map(np.float32, make("wide"))
    outcomes = np.stack([np.roll(y, shift) for shift in range(24)])

    def surveys(outcomes):
        program = jax.vmap(lambda y: js.fit_rvm(X, y, memory_budget=2**30).coef)
        counts = counting.count(program, outcomes)
        # The survey is the first loop that is sometimes taken, and sometimes skipped.
        loops = [(reached, taken[0]) for reached, taken in zip(*counts[1:], strict=True)]
        return next((turns, taken) for turns, taken in loops if 0 < taken < turns)

    with accelerator_widths():
        turns, scans = surveys(outcomes)
    assert scans < turns / 3


def test_models_that_outgrow_their_slots_go_on_in_more(monkeypatch, widths, float64):
    X, y = make("wide")
    monkeypatch.setattr(rvm_plan, "capacities", lambda most: [2, 4, most + 1])
    monkeypatch.setattr(devices, "_compile", functools.cache(devices._compile.__wrapped__))
    expected = js.mccv(X, y, **RVM)["rvm"]
    widths.clear()
    with accelerator_widths():
        found = js.mccv(X, y, **RVM)["rvm"]
    assert len(widths) == 1 and found.converged.all()
    np.testing.assert_allclose(found.coef, expected.coef, atol=2e-2)


@pytest.mark.parametrize("widest", [3, 0])
def test_a_failed_allocation_narrows_the_study_and_loses_nothing(widest, monkeypatch, tmp_path):
    X, y = make("tall")
    expected, call, calls = js.mccv(X, y, **RVM)["rvm"], devices.Program._call, []

    def crowded(program, numbers):
        """Another program takes the memory after the first chunk."""
        if calls and len(numbers) > widest:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while allocating")
        calls.append(list(numbers))
        return call(program, numbers)

    monkeypatch.setattr("jaxsparse._resampling.study.sizing._WIDEST_CHECKPOINTED", 6)
    monkeypatch.setattr(devices.Program, "_call", crowded)
    with accelerator_widths():
        if not widest:
            with pytest.raises(MemoryError, match="single split"):
                js.mccv(X, y, checkpoint=tmp_path, **RVM)
            widest = 3
        found = js.mccv(X, y, checkpoint=tmp_path, **RVM)["rvm"]
    assert calls == [[0, 1, 2, 3, 4, 5], [6, 7, 8], [9, 10, 11]]
    np.testing.assert_allclose(found.coef, expected.coef, atol=2e-3)


def test_the_compilers_figure_overrules_a_wrong_estimate(monkeypatch, widths):
    X, y = make("tall")
    with accelerator_widths():
        function, arguments, _ = programs.study_call(X, y, "rvm", 12, 2**30)
        held = jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes
        monkeypatch.setattr(RVMModel, "cost", lambda _, shape: Cost(shape, (), 0))
        plain = RVM | {"methods": {"rvm": {"recalibrate": False}}, "memory_budget": 0.7 * held}
        assert js.explain(X, y, js.mccv, **plain).width == 12
        assert js.mccv(X, y, **plain).converged
    assert widths == [6, 6]


def test_a_batch_widens_where_the_estimate_was_far_too_cautious(monkeypatch, widths):
    X, y = make("tall")
    monkeypatch.setattr(RVMModel, "cost", lambda _, shape: Cost(shape, (), 2**28))
    with accelerator_widths(2**30):
        assert js.explain(X, y, js.mccv, **RVM).width == 3
        assert js.mccv(X, y, **RVM).converged
    assert widths == [12]


@pytest.mark.parametrize(
    ("shape", "method", "width"),
    [
        ((176, 10_000), "lasso", 1000),
        ((176, 10_000), "rvm", 2000),
        ((7000, 5000), "lasso", 125),
        ((7000, 5000), "rvm", 143),
    ],
)
def test_an_h100_takes_the_papers_protocol_in_few_calls(shape, method, width):
    X, y = np.zeros(shape, np.float32), np.arange(shape[0]) % 2
    assert programs.study_call(X, y, method, max(width, 1000), 60 * 2**30)[2] >= width
