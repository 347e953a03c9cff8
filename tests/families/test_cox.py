"""Cox's model, against R, and against its likelihood summed one event at a time."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsparse as js
from jaxsparse._families.concordance import concordance
from jaxsparse._families.cox import Cox
from jaxsparse._families.reading import read_rows
from tests.certificates import assert_on_path
from tests.glmnet.record_joint import recorded
from tests.joint import (
    assert_joint_certified,
    assert_matches_differences,
    cox_loss,
    cox_terms,
    joint_conditions,
    pairs_in_order,
    points_of,
)
from tests.problems import make_survival

pytestmark = pytest.mark.filterwarnings("ignore:lambda_min is at")
X, (TIME, EVENT, START, STRATA) = make_survival("tall", late=True)
Y = js.Survival(TIME, EVENT)
COX = {"family": "cox"}


@pytest.mark.parametrize(
    ("shape", "ties", "late"),
    [("tall", "efron", False), ("wide", "efron", False), ("tall", "breslow", True)],
)
@settings(max_examples=6)
@given(seed=st.integers(0, 1000))
def test_a_path_is_optimal(shape, ties, late, seed):
    (X, fields), rng = make_survival(shape, seed, late), np.random.default_rng(seed)
    (n, p), y = X.shape, js.Survival(*fields)
    options = {"ties": ties, "sample_weight": rng.poisson(3, n), "offset": rng.normal(size=n) / 4}
    options |= {"l1_ratio": rng.choice([0.5, 1]), "penalty_factor": rng.uniform(0.5, 2, p)}
    options["lower"] = rng.choice([0, -np.inf], p, p=[0.2, 0.8])
    path = js.fit_path(X, y, n_lambdas=20, lambda_min_ratio=0.05, **COX, **options)
    assert_joint_certified(path, X, y, **options)
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]


@pytest.mark.parametrize(
    "case", ["veteran-efron", "veteran-breslow", "heart-breslow", "heart-efron"]
)
def test_it_gives_the_answers_of_r(case, float64):
    known, ties = recorded(case), case.split("-")[1]
    X, lambdas = known["X"], known["lambdas"]
    y = js.Survival(*map(known.get, ("time", "event", "start", "strata")))
    options = {"ties": ties, "sample_weight": known["weight"]} | COX
    folds = (1 + np.arange(len(X))) % 5
    cv = js.fit_cv(X, y, folds=folds, n_lambdas=12, lambda_min_ratio=0.01, tol=1e-9, **options)
    np.testing.assert_allclose(cv.lambdas, lambdas, rtol=1e-6)
    ours = joint_conditions(X, y, *points_of(cv.path), **options)[0]
    theirs = joint_conditions(X, y, lambdas, 0 * lambdas, known["coef"], **options)[0]
    np.testing.assert_array_less(ours, theirs + 1e-9)
    np.testing.assert_allclose(cv.path.coef, known["coef"], atol=1e-4)
    np.testing.assert_allclose(cv.path.deviance_ratio, known["deviance_ratio"], atol=1e-4)
    if ties == "breslow":  # under Efron's ties, cv.glmnet's curve is not that of their likelihood
        np.testing.assert_allclose(cv.mean, known["deviance"], rtol=1e-4)

    fit = cv.path.refit(X, y, 0.0, sample_weight=known["weight"])
    np.testing.assert_allclose(fit.coef, known["unpenalised"], atol=1e-6)
    for stratum in np.unique(known["hazard_stratum"]):
        own, named = known["hazard_stratum"] == stratum, None if y.strata is None else stratum
        hazard = fit.baseline_hazard(known["hazard_time"][own], stratum=named)
        np.testing.assert_allclose(hazard, known["hazard"][own], rtol=1e-5)
    eta = np.asarray(fit.linear_predictor(X))
    np.testing.assert_allclose(pairs_in_order(y, eta, known["weight"]), known["concordance"])


@pytest.mark.parametrize("late", [False, True])
@given(seed=st.integers(0, 1000), spread=st.sampled_from([0, 1, 12]))
def test_the_loss_and_concordance_match_their_definitions(late, seed, spread):
    """A wide spread would lose small risk sets to any difference of running totals."""
    y, rng = js.Survival(*make_survival("tall", seed, late)[1]), np.random.default_rng(seed)
    weight, eta = np.float32([rng.poisson(2, len(X)), (spread * rng.normal(size=len(X))).round()])
    data = read_rows(X, y, sample_weight=weight, **COX)[0].nameless()
    gradient, change, score = _of_the_loss(data, eta)
    np.testing.assert_allclose(gradient, cox_loss(y, weight, np.float64(eta))[1], atol=1e-3)
    values = [cox_loss(y, weight, np.float64(own))[0] for own in (eta, 0 * eta)]
    np.testing.assert_allclose(change, values[0] - values[1], rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(score, pairs_in_order(y, eta, weight), atol=1e-5)


@jax.jit
def _of_the_loss(data, eta):
    loss = Cox().observed(data.outcome)
    return (
        loss.gradient(eta),
        loss.value(eta) - loss.value(0 * eta),
        concordance(loss, eta, data.weight),
    )


def test_survival_curves_follow_from_the_hazard_of_each_stratum():
    names, offset = np.array(["north", "south"])[STRATA], X[:, 5] / 10
    y, times = js.Survival(TIME, EVENT, START, names), np.array([30, 0, 2.5, 3, 1e6])
    path = js.fit_path(X, y, offset=offset, ties="breslow", n_lambdas=20, **COX)
    curves = path.survival(X[:9], times, offset[:9], strata=names[:9])
    assert curves.shape == (9, 20, 5)
    fit = path.at(path.lambdas[6])
    risk = np.exp(X @ np.float64(fit.coef) + offset)
    typical = np.exp(X.mean(axis=0) @ np.float64(fit.coef))
    np.testing.assert_allclose(fit.predict(X, offset), risk / typical, rtol=1e-4)
    hazard = np.zeros((9, 5))
    for t, stratum, mean, share in cox_terms(y, np.ones(len(X)), "breslow"):
        hazard += np.outer(names[:9] == stratum, times >= t) * mean / (share @ risk)
    np.testing.assert_allclose(curves[:, 6], np.exp(-hazard * risk[:9, None]), atol=1e-5)
    np.testing.assert_allclose(
        fit.survival(X[:9], times, offset[:9], strata=names[:9]), curves[:, 6], atol=1e-6
    )
    with pytest.raises(ValueError, match=r"among those of the fit, but strata\[0\] is east"):
        fit.survival(X[:1], times, offset[:1], strata=["east"])
    with pytest.raises(ValueError, match="had strata"):
        fit.survival(X, times, offset)


@pytest.mark.parametrize("far", ["stratum", "censored row"])
def test_log_risks_that_never_compete_may_lie_far_apart(far):
    y, row = js.Survival(TIME, EVENT, START, STRATA), np.argmin(EVENT)
    shift = 3000 * STRATA if far == "stratum" else -9999 * (np.arange(120) == row)
    weight = (shift >= 0).astype(float)
    expected = js.fit_glm(X, y, 0.03, sample_weight=weight, standardize=False, **COX)
    lam = 0.03 * weight.mean()
    fit = js.fit_glm(X, y, lam, offset=shift / 5, standardize=False, **COX)
    assert fit.converged
    np.testing.assert_allclose(fit.coef, expected.coef, atol=2e-3)
    curves = fit.survival(X, [5], shift / 5, strata=STRATA) - expected.survival(
        X, [5], strata=STRATA
    )
    np.testing.assert_allclose(curves[weight > 0], 0, atol=2e-3)


@pytest.mark.parametrize("strata", [pd.cut(STRATA, 2), pd.to_datetime(STRATA, unit="D")])
def test_bands_and_dates_can_be_strata_and_be_saved(strata, tmp_path):
    fits = [
        js.fit_glm(X, js.Survival(TIME, EVENT, START, s), 0.03, **COX) for s in (STRATA, strata)
    ]
    js.save(fits[1], tmp_path / "m")
    curves = js.load(tmp_path / "m").survival(X, [5], strata=strata)
    np.testing.assert_allclose(curves, fits[0].survival(X, [5], strata=STRATA), atol=1e-3)


def test_only_the_order_of_times_matters():
    records = np.array(
        [*zip(EVENT, 1.7e9 + TIME / 100, strict=True)], [("dead", bool), ("at", float)]
    )
    fits = [js.fit_glm(X, y, 0.03, **COX) for y in (Y, records)]
    np.testing.assert_array_equal(*(fit.coef for fit in fits))
    assert fits[0].intercept == 0 and "intercept" not in fits[0].summary()


def test_concordance_pools_the_pairs_within_folds():
    cv = js.fit_cv(X, Y, metric="concordance", n_folds=4, n_lambdas=20, **COX)
    folds, scores = np.asarray(cv.folds[0]), []
    outlives = (TIME[None] > TIME[:, None]) | ((TIME[None] == TIME[:, None]) & ~EVENT[None])
    counts = [outlives[EVENT & (folds == k)][:, folds == k].sum() for k in range(4)]
    assert np.ptp(np.bincount(folds[EVENT])) <= 1
    for fold in range(4):
        fit = js.fit_glm(X, Y, cv.lambda_min, sample_weight=folds != fold, **COX)
        scores.append(pairs_in_order(Y, np.asarray(fit.linear_predictor(X)), folds == fold))
        path = js.fit_path(X, Y, lambdas=cv.lambdas, sample_weight=folds != fold, **COX)
        eta = np.asarray(path.linear_predictor(X))
        relative = eta - eta[folds != fold].mean(axis=0)
        assert_on_path(np.log(cv.held_out[0])[folds == fold], relative[folds == fold], 5e-3)
    np.testing.assert_allclose(cv.mean.max(), np.average(scores, weights=counts), atol=2e-3)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_a_fold_is_scored_by_what_it_adds_to_the_partial_likelihood(ties):
    """Up to a constant: that of the saturated model."""
    options, everyone = {"ties": ties} | COX, np.ones(len(X))
    cv, added = js.fit_cv(X, Y, n_folds=4, n_lambdas=20, **options), np.zeros(20)
    for fold in range(4):
        train = np.asarray(cv.folds[0] != fold, float)
        path = js.fit_path(X, Y, lambdas=cv.lambdas, sample_weight=train, **options)
        for i, eta in enumerate(np.float64(path.coef) @ X.T):
            added[i] += cox_loss(Y, everyone, eta, ties)[0] - cox_loss(Y, train, eta, ties)[0]
    expected = 2 * added / len(X)
    np.testing.assert_allclose(cv.mean - cv.mean[0], expected - expected[0], atol=1e-3)


def test_gradients_match_differences(float64):
    y = js.Survival(TIME, EVENT, START, STRATA)

    def outcome(point):
        X, lam, weight, offset = point
        fit = js.fit_glm(X, y, lam, sample_weight=weight, offset=offset, tol=1e-12, **COX)
        return fit.coef[0] + fit.survival(X, [4.0], offset, strata=STRATA).mean()

    assert_matches_differences(outcome, (X, np.float64(0.03), 1 + X[:, 7] ** 2 / 20, X[:, 6] / 9))


def test_a_bad_member_of_a_batch_spoils_no_other():
    times = np.float32([TIME, -TIME, TIME])
    events = np.stack([EVENT, EVENT, 0 * EVENT])
    fit = jax.jit(jax.vmap(lambda y: js.fit_glm(X, y, 0.03, **COX)))
    batch = fit(js.Survival(times, events))
    assert batch.status.tolist() == [0, js.Status.INVALID_INPUT, js.Status.INVALID_INPUT]
    alone = js.fit_glm(X, Y, 0.03, **COX)
    np.testing.assert_allclose(batch.survival(X, [5.0])[0], alone.survival(X, [5.0]), atol=1e-3)


def test_a_kept_column_with_no_finite_coefficient_is_named_as_such():
    assert js.fit_glm(X, Y, 0.03, keep=[7], **COX).converged
    never_dies = np.c_[X[:, :7], ~EVENT & (np.arange(len(X)) < 20)]
    with pytest.warns(js.ConvergenceWarning, match="SEPARATED"):
        js.fit_glm(never_dies, Y, 0.03, keep=[7], **COX)


def test_rows_with_gaps_can_be_left_out():
    frame = pd.DataFrame({"time": TIME, "event": pd.array(EVENT, "boolean")})
    frame.loc[3, "time"], frame.loc[4, "event"] = np.nan, pd.NA
    fit = js.fit_glm(X, js.Survival(frame.time, frame.event), 0.03, missing="drop", **COX)
    expected = js.fit_glm(X, Y, 0.03, sample_weight=frame.notna().all(axis=1), **COX)
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-4)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (js.Survival(TIME, 0 * EVENT), {}, "no events"),
        (js.Survival(TIME - 2, EVENT), {}, r"time must be finite and non-negative, but time\["),
        (js.Survival(TIME, EVENT, TIME), {}, r"later than its start, but time\[0\]"),
        (js.Survival(TIME, 1 + EVENT), {}, "event must be 0 or False if censored"),
        (js.Survival(TIME, EVENT, strata=STRATA[1:]), {}, r"strata must have shape \(120,\)"),
        (
            js.Survival(np.r_[np.nan, TIME[1:]], EVENT),
            {},
            "time is missing in 1 of 120 rows, first in row 0",
        ),
        (TIME, {}, r"needs y=jaxsparse.Survival\(time, event\)"),
        (Y, {"ties": "exact"}, "unknown ties"),
        (Y, {"family": "gaussian"}, "needs family='cox'"),
        (EVENT, {"family": "binomial", "ties": "breslow"}, "ties applies only"),
        (Y, {"metric": "concordance", "n_folds": 120}, "no fold holds out an event and a row"),
        (Y, {"metric": "auc"}, "use 'deviance' or 'concordance'"),
        (js.Survival(TIME, np.arange(120) == 0), {}, "only one row with an event"),
    ],
)
def test_bad_input_is_refused_with_its_cause(y, options, message):
    with pytest.raises(ValueError, match=message):
        js.fit_cv(X, y, **COX | options)


def test_risks_are_relative_to_the_mean_training_row():
    weight = 1 + np.arange(120) % 3
    years = X + np.r_[2015, np.zeros(7)]
    fit = js.fit_glm(years, Y, 0.01, sample_weight=weight, **COX)
    expected = np.exp((X - np.average(X, axis=0, weights=weight)) @ np.float64(fit.coef))
    np.testing.assert_allclose(fit.predict(years), expected, rtol=1e-4)
    with pytest.raises(ValueError, match="beyond the range of float32"):
        fit.baseline_hazard([3])


@pytest.mark.parametrize("late", [False, True])
def test_times_that_differ_by_rounding_are_tied(late, float64):
    entry = np.random.default_rng(0).uniform(40, 80, 120).round(1)
    time, start = ((entry + own / 10).round(1) - entry for own in (TIME, START))
    assert len(np.unique(time)) > len(np.unique(TIME))
    rounded, exact = (
        js.fit_glm(X, js.Survival(own, EVENT, *[first, STRATA] * late), 0.01, **COX)
        for own, first in ((time, start), (TIME / 10, START / 10))
    )
    np.testing.assert_array_equal(rounded.coef, exact.coef)
    at = {"times": np.arange(1, 9) / 10, "strata": STRATA if late else None}
    np.testing.assert_allclose(rounded.survival(X, **at), exact.survival(X, **at), rtol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_a_property_of_the_strata_has_no_coefficient(seed):
    (X, fields), rng = make_survival("tall", seed, late=True), np.random.default_rng(seed)
    y, X[:, 7] = js.Survival(*fields), rng.normal(size=2)[fields[3]] * 10.0**seed
    without = js.fit_glm(X * (np.arange(8) < 7), y, 0.0, **COX)
    np.testing.assert_allclose(js.fit_glm(X, y, 0.0, **COX).coef, without.coef, atol=1e-4)
    for fit in (js.fit_glm(X, y, 0.0, **COX), js.fit_glm(X, y, 0.05, keep=[7], **COX)):
        assert fit.coef[7] == 0 and fit.converged


def test_times_may_start_below_zero_or_be_durations():
    late = js.fit_glm(X, js.Survival(TIME, EVENT, START, STRATA), 0.03, **COX)
    shifted = js.fit_glm(X, js.Survival(TIME - 5, EVENT, START - 5, STRATA), 0.03, **COX)
    np.testing.assert_array_equal(
        shifted.survival(X, [-2, 4], strata=STRATA), late.survival(X, [3, 9], strata=STRATA)
    )
    expected = js.fit_glm(X, Y, 0.03, **COX).survival(X, [3, 9])
    for days in (TIME.astype("timedelta64[D]"), pd.Series(pd.to_timedelta(24 * TIME, "h"))):
        fit = js.fit_glm(X, js.Survival(days, EVENT), 0.03, **COX)
        np.testing.assert_array_equal(fit.survival(X, pd.to_timedelta([3, 9], "D")), expected)
    with pytest.raises(ValueError, match="time holds dates"):
        js.fit_glm(X, js.Survival(TIME.astype("datetime64[D]"), EVENT), 0.03, **COX)


@pytest.mark.parametrize("function", [js.fit_cv, js.fit_rvm, js.fit_many, js.mccv])
def test_a_survival_outcome_asks_for_its_family(function):
    for y in (Y, np.rec.fromarrays([EVENT, TIME])):
        with pytest.raises(ValueError, match="needs family='cox'"):
            function(X, y)


def test_float32_times_that_differ_by_rounding_are_tied():
    entry = np.random.default_rng(0).uniform(40, 80, 120).round(1)
    time = np.float32(entry + TIME / 10) - np.float32(entry)
    fits = (js.fit_glm(X, own, 0.01, **COX) for own in (js.Survival(time, EVENT), Y))
    np.testing.assert_array_equal(*(fit.coef for fit in fits))


@pytest.mark.filterwarnings("ignore::jaxsparse.ConvergenceWarning")
def test_a_column_that_the_strata_only_dwarf_is_not_taken_for_constant():
    dwarfed = X + np.outer(1e5 * STRATA, np.arange(8) == 0)
    fit = js.fit_glm(dwarfed, js.Survival(TIME, EVENT, strata=STRATA), 0.05, keep=[0], **COX)
    assert fit.coef[0] > 0 or not fit.converged
