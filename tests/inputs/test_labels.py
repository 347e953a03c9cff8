"""Labels of rows, features, classes and levels: each is matched, or refused with its cause."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxsparse as js
from jaxsparse._inputs.alignment import in_row_order
from jaxsparse._inputs.identifiers import refuse_record_numbers
from jaxsparse.estimators import LassoClassifier, LassoCox, RVMClassifier
from tests.problems import make, make_classes, make_survival

ARRAY, y = make("tall")
ROWS = pd.Index([f"s{i}" for i in range(120)])
X = pd.DataFrame(ARRAY, ROWS, list("abcdefgh"))
RNG = np.random.default_rng(0)
PER_ROW = {
    "y": y,
    "sample_weight": RNG.uniform(0.5, 2, 120),
    "offset": RNG.normal(size=120) / 3,
    "row_groups": np.arange(120) // 3,
    "folds": np.arange(120) % 10,
}


def shuffled(values, seed=0):
    kind = pd.DataFrame if np.ndim(values) == 2 else pd.Series
    return kind(values, ROWS).sample(frac=1, random_state=seed)


@pytest.mark.parametrize(
    ("function", "field", "names"),
    [
        (lambda X, y, **rest: js.fit_glm(X, y, 0.03, **rest), "coef", "sample_weight offset"),
        (js.fit_path, "coef", "sample_weight offset"),
        (js.fit_rvm, "coef", "sample_weight offset"),
        (js.fit_cv, "held_out", "sample_weight offset folds"),
        (js.fit_cv, "folds", "row_groups"),
        (lambda X, y, **rest: js.fit_path(X, y).refit(X, y, 0.05, **rest), "coef", ""),
        (lambda X, y, **rest: js.calibrate(js.fit_rvm, X, y, **rest), "coef", "offset row_groups"),
        (lambda X, y, **rest: LassoClassifier().fit(X, y, **rest), "coef_", "row_groups"),
        (lambda X, y, **rest: RVMClassifier().fit(X, y, **rest), "coef_", "sample_weight"),
    ],
)
def test_rows_in_another_order_give_the_fit_of_those_in_order(function, field, names):
    plain = {name: PER_ROW[name] for name in ["y", *names.split()]}
    moved = {name: shuffled(plain[name], seed) for seed, name in enumerate(plain)}
    np.testing.assert_array_equal(*(getattr(function(X, **own), field) for own in (moved, plain)))


@pytest.mark.parametrize(
    "name",
    [n for n in js.__all__ if n.startswith("fit_")]
    + [
        "mccv",
        "learning_curve",
        "permutation_test",
        "select_features",
        "stability_selection",
        "tune_penalty",
        "explain",
    ],
)
def test_every_function_matches_rows_and_refuses_record_numbers(name):
    function, third = (
        getattr(js, name),
        [0.1] * (name in ("fit_glm", "fit_constrained", "learning_curve")),
    )
    with pytest.raises(ValueError, match=r"(?i)y is labelled by the rows.*no value for: 's0'"):
        function(X, shuffled(y).rename({"s0": "t0"}), *third)
    with pytest.raises(ValueError, match="'case' looks like a row identifier"):
        function(X.assign(case=np.arange(120)), y, *third)


@given(st.permutations(range(12)), st.sampled_from([str, str.upper]))
def test_any_order_and_case_of_labels_is_matched(order, spell):
    frame = X[:12]
    values = pd.Series(np.arange(12), frame.index.map(spell)).iloc[list(order)]
    masks = pd.DataFrame([values, values])
    found = in_row_order(frame, y=values, folds=masks, splits=(masks, [values]))
    for part in (
        found["y"],
        found["folds"].iloc[1],
        found["splits"][0].iloc[0],
        *found["splits"][1],
    ):
        assert part.tolist() == list(range(12))


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        ([2, 0, 1, 3], [0, 1, 2, 3], "labels of X are shuffled and those of y count from 0"),
        ([0, 1, 2, 3], [5, 0, 1, 3], "labels of y are shuffled and those of X count from 0"),
        ([2, 0, 2, 1], [0, 1, 2, 3], "labels of X repeat.*give both the same"),
        (list("2013"), [0, 1, 2, 3], "labels of X are shuffled"),
        (list("aabc"), list("abca"), "cannot match the repeated: 'a'"),
        ([1, 2, 4, 5], [2, 3, 4, 5], "that X lacks: '3'; and has no value for: '1'"),
    ],
)
def test_an_ambiguous_match_is_refused(ours, theirs, message):
    with pytest.raises(ValueError, match=rf"{message}.*y\.to_numpy\(\)"):
        js.fit_path(X[:4].set_axis(ours), pd.Series([0, 1, 0, 1], theirs))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (list("aabc"), list("aabc")),
        (list("dcba"), range(4)),
        ([3, 5, 8, 9], range(4)),
        ([907, 512, 700, 801], range(4)),
    ],
)
def test_labels_that_cannot_disagree_go_by_position(ours, theirs):
    values = pd.Series(range(4), theirs)
    assert in_row_order(X[:4].set_axis(ours), y=values)["y"] is values


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([7.0, 8.0, 9.0], ["8", "7", "9"]),
        (["007", "008", "009"], [8, 7, 9]),
        (["A-1", "A-2", "3-B"], ["A.2", "A.1", "X3.B"]),
        (pd.date_range("2020-01-01", periods=3), ["2020-01-02", "2020-01-01", "2020-01-03"]),
        ([(1, 1), (1, 2), (2, 1)], [(1, 2), (1, 1), (2, 1)]),
    ],
)
def test_labels_of_any_kind_are_matched(ours, theirs):
    found = in_row_order(X[:3].set_axis(pd.Index(ours)), y=pd.Series([1, 0, 2], pd.Index(theirs)))
    assert found["y"].tolist() == [0, 1, 2]


def test_an_array_cannot_settle_two_orders():
    with pytest.raises(ValueError, match="sample_weight has the row labels of y in another order"):
        js.fit_path(ARRAY, shuffled(y), sample_weight=shuffled(y + 1, 1))


def test_predictions_and_scores_match_rows():
    offset = PER_ROW["offset"]
    fit = js.fit_glm(X, y, 0.03, offset=offset)
    np.testing.assert_array_equal(fit.predict(X, shuffled(offset)), fit.predict(X, offset))
    estimator = RVMClassifier().fit(X, y)
    assert estimator.score(X, shuffled(y)) == estimator.score(X, y) > 0.7


def test_each_field_of_a_survival_is_matched():
    fields = make_survival("tall", late=True)[1]
    plain, moved = js.Survival(*fields), js.Survival(*map(shuffled, fields, range(4)))
    fit = js.fit_glm(X, plain, 0.03, family="cox")
    np.testing.assert_array_equal(js.fit_glm(X, moved, 0.03, family="cox").coef, fit.coef)
    np.testing.assert_array_equal(
        *(fit.survival(X, [3], strata=own.strata) for own in (moved, plain))
    )
    with pytest.raises(ValueError, match="event is labelled by the rows"):
        LassoCox(0.03).fit(X, js.Survival(fields[0], moved.event.rename({"s0": "t0"})))


def test_an_offset_and_a_start_are_matched_with_the_classes():
    names = ["low", "mid", "high"]
    kinds = np.array(names)[make_classes("tall")[1]]
    offset = pd.DataFrame(RNG.normal(size=(120, 3)), ROWS, names)
    plain = offset[sorted(names)].to_numpy()
    fit = js.fit_glm(X, kinds, 0.03, family="multinomial", offset=plain)
    again = js.fit_glm(X, kinds, 0.03, family="multinomial", offset=offset[::-1])
    np.testing.assert_array_equal(again.coef, fit.coef)
    np.testing.assert_array_equal(fit.predict(X, offset[::-1]), fit.predict(X, plain))
    np.testing.assert_allclose(
        fit.predict(X.iloc[4], offset.iloc[4]), fit.predict(X, plain)[4:5], 1e-5
    )
    start = pd.DataFrame(np.asarray(fit.coef), fit.classes, X.columns).iloc[::-1, ::-1]
    warm = js.fit_glm(X, kinds, 0.03, family="multinomial", offset=plain, init=start)
    assert 2 * warm.n_steps < fit.n_steps
    with pytest.raises(ValueError, match=r"the classes of y.*lacks: 'p_low'"):
        fit.predict(X, offset.add_prefix("p_"))


@pytest.mark.parametrize("name", ["penalty_factor", "upper", "feature_groups", "keep", "init"])
def test_names_that_x_has_lost_are_refused(name):
    values = pd.Series(np.arange(8) > 3 if name == "keep" else np.arange(1.0, 9), list("hgfedcba"))
    with pytest.raises(ValueError, match=f"{name} has labels, such as 'h', but .* no names"):
        js.fit_glm(ARRAY, y, 0.03, **{name: values})


def test_a_pipeline_that_keeps_the_names_matches_them():
    factor = pd.Series(1.0, list("hgfedcba")).mask(lambda own: own.index == "a", np.inf)
    pipeline = make_pipeline(StandardScaler(), LassoClassifier(0.03, penalty_factor=factor))
    with pytest.raises(ValueError, match="set_output"):
        pipeline.fit(X, y)
    coef = pipeline.set_output(transform="pandas").fit(X, y)[-1].coef_[0]
    assert coef[0] == 0 != coef[1]


SORTED = np.arange(120) >= 60
WITH_GAPS = np.sort(RNG.choice(10**6, 120, replace=False))


@pytest.mark.parametrize(
    ("name", "column", "outcome"),
    [
        ("n", np.arange(1, 121), SORTED),
        ("n", np.arange(5000.0, 4880, -1), y),
        ("n", RNG.permutation(200)[:120], y),
        ("n", np.r_[np.nan, np.arange(119)], y),
        ("n", np.arange(120).astype(str), y),
        ("n", WITH_GAPS, np.where(SORTED, "case", "control")),
        ("n", np.r_[np.arange(119), 5], y),
        ("n", np.arange(120) // 2, SORTED),
        ("Unnamed: 0", RNG.permutation(900)[:120], y),
        ("patient_id", RNG.permutation(120) // 3, y),
        ("patient_id", RNG.permutation(WITH_GAPS), y),
    ],
)
def test_record_numbers_are_refused_unless_meant(name, column, outcome):
    frame = X.assign(**{name: column})
    with pytest.raises(ValueError, match=f"{name!r} looks like.*drop the column.*keep"):
        js.fit_cv(frame, outcome, missing="drop")
    assert refuse_record_numbers(frame, outcome, keep=[name]) is None
    assert refuse_record_numbers(frame, outcome, penalty_factor=[1] * 8 + [np.inf]) is None


@pytest.mark.parametrize(
    "frame",
    [
        X.assign(income=WITH_GAPS),
        X.assign(seen=1_700_000_000 + np.arange(120)),
        X.assign(year=2000 + np.arange(120) // 10),
        X.assign(year=1900 + np.arange(120), site_id=np.arange(120) % 12),
        X.rank(),
        pd.DataFrame(RNG.poisson(20, (12, 20_000))),
    ],
)
def test_measurements_are_no_record_numbers(frame):
    assert js.explain(frame, y[: len(frame)]).n_fits == 1


def test_text_that_names_each_row_is_refused_unless_declared():
    with pytest.raises(
        ValueError, match=r"'who' looks like a row identifier.*astype\('category'\)"
    ):
        js.fit_path(X.assign(who=ROWS), y)
    assert js.explain(X.assign(who=pd.Categorical(ROWS)), y).n_fits == 1


SMOKER = np.where(RNG.uniform(size=120) < 0.15 + 0.7 * y, "yes", "no")
FRAME = X.assign(h=SMOKER)


@pytest.fixture(scope="module", params=[js.fit_rvm, js.fit_cv])
def model(request):
    return request.param(FRAME, y)


@pytest.mark.parametrize("spell", [str.title, str.upper, " {} ".format])
def test_another_spelling_of_a_level_is_matched(model, spell):
    respelled = FRAME.assign(h=FRAME.h.map(spell))
    np.testing.assert_array_equal(model.predict(respelled), model.predict(FRAME))


def test_an_unseen_level_is_refused_unless_allowed(model):
    new = FRAME.assign(h=["yes", "former"] * 60)
    with pytest.raises(ValueError, match=r"never saw, first in row s1: 'former'.*allow_unseen"):
        model.predict(new)
    expected = model.predict(new.replace("former", "no"))
    np.testing.assert_array_equal(model.predict(new, allow_unseen=True), expected)


def test_one_row_may_be_a_series(model):
    np.testing.assert_allclose(model.predict(FRAME.iloc[7]), model.predict(FRAME)[7:8], 1e-5)


@pytest.mark.parametrize(("levels", "other"), [(("AA", "Aa"), "aa"), (("250", "250.0"), 250.0)])
def test_levels_that_look_alike_stay_apart(levels, other):
    frame = X.assign(h=pd.Categorical(np.where(SMOKER == "yes", *levels[::-1])))
    with warnings.catch_warnings(action="ignore"):
        fit = js.fit_rvm(frame, y)
    np.testing.assert_array_equal(fit.predict(frame), js.fit_rvm(FRAME, y).predict(FRAME))
    with pytest.raises(ValueError, match="could be any of"):
        fit.predict(X.assign(h=other), allow_unseen=True)


@pytest.mark.parametrize(
    "pair", [("normal", "Tumor"), ("no", "Yes"), ("No", "yes"), (b"no", b"Yes")]
)
def test_case_does_not_decide_the_positive_class(pair):
    labels = np.array(pair)[y.astype(int)]
    fit = js.fit_rvm(X, labels)
    assert fit.classes == pair
    if isinstance(pair[0], str):
        assert js.fit_rvm(X, pd.Series(labels, dtype="category")).classes == pair
        assert js.fit_rvm(X, pd.Categorical(labels, pair[::-1], ordered=True)).classes == pair[::-1]
    np.testing.assert_array_equal(fit.coef, js.fit_rvm(X, y).coef)


def test_estimators_keep_scikit_learns_order():
    fitted = RVMClassifier().fit(X, np.where(y, "Yes", "no"))
    assert fitted.classes_.tolist() == ["Yes", "no"]
    assert np.corrcoef(fitted.predict_proba(X)[:, 0], y)[0, 1] > 0.5


@pytest.mark.parametrize("name", ["row_groups", "folds"])
def test_calibrate_holds_out_what_the_cross_validation_did(name):
    """Each patient's three rows are copies, so a fold that divides them has seen its answers."""
    rows = np.arange(120) // 3
    copies = pd.DataFrame(make("wide")[0][rows, :31]).add_prefix("g")
    outcome = np.random.default_rng(1).permutation(40)[rows] % 2
    own = {name: rows % 10 if name == "folds" else rows}
    cv = js.fit_cv(copies, outcome, n_lambdas=20, **own)
    calibrated = js.calibrate(cv, copies, outcome, n_repeats=1)
    assert calibrated.slope == js.calibrate(cv, copies, outcome, n_repeats=1, **own).slope
    leaky = js.calibrate(cv, copies, outcome, n_repeats=1, row_groups=np.arange(120))
    assert calibrated.slope < 0.5 * leaky.slope
    with pytest.raises(ValueError, match="not the rows that were cross-validated"):
        js.calibrate(cv, copies[::-1], outcome[::-1])


def test_calibrate_asks_a_single_model_for_its_groups():
    rvm = js.fit_rvm(X, y, row_groups=PER_ROW["row_groups"])
    with pytest.raises(ValueError, match="made with row_groups"):
        js.calibrate(rvm, X, y)
