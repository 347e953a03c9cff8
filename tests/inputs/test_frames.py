"""Data frames, sparse matrices and missing values."""

import chex
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import jaxsparse as js
from jaxsparse._families.reading import read_rows
from jaxsparse._inputs.missing import weighted_median
from jaxsparse._inputs.preparing import as_features
from tests.models.test_cv import SETTINGS as CV_SETTINGS
from tests.problems import make
from tests.resampling.test_study import SETTINGS

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")
X, y = make("tall")
NAMES = ["age", "größe", "$x_{", "=1+1", "e", "f", "g", "h"]
FRAME, LABELS = pd.DataFrame(X, columns=NAMES), pd.Series(np.where(y == 1, "ill", "healthy"))
GAPPY = np.where(np.random.default_rng(0).random(X.shape) < 0.04, np.nan, X)
FITS = {
    "glm": lambda X, y, **options: js.fit_glm(X, y, 0.06, **options),
    "path": js.fit_path,
    "cv": lambda X, y, **options: js.fit_cv(X, y, **CV_SETTINGS, **options).best,
    "rvm": js.fit_rvm,
}
each_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
lasso = FITS["glm"]


def with_text():
    """A frame of six columns that stands for eight features, and those features."""
    site, smokes = np.digitize(X[:, 0], np.quantile(X[:, 0], [0.3, 0.7])), X[:, 1] > 0
    frame = FRAME.iloc[:, 2:6].assign(
        site=np.array(["Aarhus", "Bern", "Cork"])[site], smokes=np.where(smokes, "yes", "no")
    )
    return frame, np.c_[X[:, 2:6], np.eye(3)[site], smokes]


@each_fit
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_gives_the_arrays_fit_with_names(fit, library):
    inputs = (FRAME, LABELS) if library == "pandas" else map(pl.from_pandas, (FRAME, LABELS))
    named = fit(*inputs)
    np.testing.assert_array_equal(named.coef, fit(X, y).coef)
    assert named.feature_names == tuple(named.to_frame().index) == tuple(NAMES)
    assert named.classes == named.to_frame().attrs["classes"] == ("healthy", "ill")
    assert "größe" in repr(named)
    passed = jax.jit(lambda result: result)(named)
    chex.assert_trees_all_equal(passed, named)
    assert passed.feature_names == named.feature_names


def test_new_names_do_not_compile_again(compilations):
    js.fit_cv(FRAME, LABELS, **CV_SETTINGS).best.predict(FRAME)
    compilations.clear()
    js.fit_cv(FRAME.add_prefix("new"), LABELS + "!", **CV_SETTINGS).best.predict(X)
    assert not compilations


def test_names_reach_the_study_and_plots():
    study = js.mccv(FRAME, LABELS, **SETTINGS)
    np.testing.assert_array_equal(study["lasso"].coef, js.mccv(X, y, **SETTINGS)["lasso"].coef)
    assert study.to_frame().loc["age", "rvm_frequency"] == study["rvm"].selection_frequency[0]
    assert list(study.to_frame("splits").query("method == 'rvm'").auc) == list(study["rvm"].auc)
    for draw, result in (
        (js.plot.coefficient_path, js.fit_path(FRAME, LABELS)),
        (js.plot.rvm_coefficients, js.fit_rvm(FRAME, LABELS)),
        (js.plot.selection_frequency, study),
        (js.plot.correlation, FRAME),
    ):
        ax = draw(result, ax=Figure().subplots())
        ax.figure.draw_without_rendering()
        assert "$x_{" in {text.get_text() for text in [*ax.texts, *ax.get_yticklabels()]}
    assert "'ill'" in js.plot.roc_curves(study, ax=Figure().subplots()).get_ylabel()


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas])
def test_prediction_matches_by_name_and_needs_only_what_is_selected(convert):
    fit = lasso(FRAME, LABELS)
    selected = [name for name, coef in zip(NAMES, fit.coef, strict=True) if coef]
    assert 1 < len(selected) < 8
    new = FRAME[selected[::-1]].assign(remark="anything")
    np.testing.assert_allclose(fit.predict(convert(new)), fit.predict(X), atol=1e-6)
    with pytest.raises(ValueError, match="missing: 'age', 'größe'"):
        fit.predict(convert(new.drop(columns=["age", "größe"])))


def test_text_becomes_indicators_that_new_rows_share():
    frame, features = with_text()
    fit = lasso(frame, y)
    assert fit.feature_names[4:] == ("site=Aarhus", "site=Bern", "site=Cork", "smokes=yes")
    np.testing.assert_array_equal(fit.coef, lasso(features, y).coef)
    rows = frame.site == "Cork"
    np.testing.assert_allclose(fit.predict(frame[rows]), fit.predict(features[rows]), atol=1e-6)
    with pytest.raises(ValueError, match=r"'site' has values that the fit never saw.*'Derry'"):
        fit.predict(frame.assign(site="Derry"))
    barred = lasso(frame, y, penalty_factor=[1, 1, 1, 1, np.inf, 1])
    assert np.any(fit.coef[4:7]) and not np.any(barred.coef[4:7])


def test_every_kind_of_column_is_read_as_what_it_holds():
    frame, features = with_text()
    frame = frame.astype({"e": "Float64", "f": str, "site": "category"})
    frame["smokes"] = pd.array(frame.smokes == "yes", "boolean")
    expected = lasso(features, y).coef
    np.testing.assert_array_equal(lasso(frame, y).coef, expected)
    np.testing.assert_array_equal(lasso(pl.from_pandas(frame), y).coef, expected)
    assert (
        lasso(FRAME, pl.Series(LABELS, dtype=pl.Enum(["ill", "healthy"]))).classes[1] == "healthy"
    )
    assert lasso(FRAME, pl.Series(LABELS, dtype=pl.Categorical)).classes[1] == "ill"


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([*range(5), "high", *range(114)], "'e' should hold numbers, but has 'high' in row 5"),
        ([f"{i} kg" for i in range(120)], "should hold numbers, but has '0 kg'"),
        (pd.date_range("2020", periods=120), "'e' holds dates"),
        (pd.to_timedelta([1, 2] * 60, "D"), "'e' holds dates or times"),
        ([[1, 2]] * 120, "'e' holds a list"),
        ([0, np.inf] * 60, "has inf at row 1, column 'e'"),
        (["a", "b", "c", None] * 30, "30 missing values in 30 of its 120 rows.*row 3, column 'e'"),
    ],
)
def test_a_doubtful_column_is_refused_by_name(column, message):
    with pytest.raises(ValueError, match=message):
        lasso(FRAME.assign(e=column), y)


@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_sparse_input(form):
    dense = X * (X > 0)
    fit = lasso(form(dense), y)
    np.testing.assert_array_equal(fit.coef, lasso(dense, y).coef)
    np.testing.assert_array_equal(fit.predict(form(dense)), fit.predict(dense))


@each_fit
def test_missing_values_are_counted_or_filled_or_dropped(fit):
    gaps, medians = np.isnan(GAPPY), np.nanmedian(GAPPY, axis=0)
    with pytest.raises(ValueError, match=f"{gaps.sum()} missing values.*'drop'.*'median'"):
        fit(GAPPY, y)
    filled, by_hand = fit(GAPPY, y, missing="median"), np.where(gaps, medians, X)
    np.testing.assert_array_equal(filled.coef, fit(by_hand, y).coef)
    np.testing.assert_allclose(filled.fill_values, medians)
    np.testing.assert_array_equal(filled.predict(GAPPY[:9]), filled.predict(by_hand[:9]))
    dropped = fit(GAPPY, y, missing="drop")
    np.testing.assert_array_equal(dropped.coef, fit(X, y, sample_weight=~gaps.any(axis=1)).coef)


@pytest.mark.parametrize(
    "form", [list, np.array, pd.Series, pd.Categorical, lambda y: pd.Series(y, dtype="string")]
)
def test_a_row_with_no_outcome_is_left_out(form):
    labels = form([None, *LABELS[1:]])
    with pytest.raises(ValueError, match="1 missing value"):
        lasso(X, labels)
    expected = lasso(X, y, sample_weight=np.arange(120) > 0)
    np.testing.assert_array_equal(lasso(X, labels, missing="median").coef, expected.coef)


def test_a_study_fills_from_each_splits_training_rows():
    study = js.mccv(GAPPY, y, methods={"rvm": {"recalibrate": False}}, missing="median", n_splits=3)
    result = study["rvm"]
    for i, (train, test) in enumerate(zip(study.train, study.test, strict=True)):
        fit = js.fit_rvm(GAPPY[train], y[train], missing="median", recalibrate=False)
        np.testing.assert_allclose(result.coef[i], fit.coef, atol=2e-3)
        chance = np.where(y[test], fit.predict(GAPPY[test]), 1 - fit.predict(GAPPY[test]))
        assert result.log_loss[i] == pytest.approx(-np.log(chance).mean(), abs=1e-3)
    moved = np.where(study.train[0][:, None], GAPPY, GAPPY + 50)
    other = js.mccv(moved, y, methods={"rvm": {"recalibrate": False}}, missing="median", n_splits=3)
    np.testing.assert_array_equal(other["rvm"].coef[0], result.coef[0])


@given(seed=st.integers(0, 10**6))
def test_weighted_median_is_that_of_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    values, counts = rng.integers(0, 9, (9, 4)).astype(float), np.r_[1, rng.integers(0, 4, 8)]
    values[1:][rng.random((8, 4)) < 0.3] = np.nan
    expected = np.nanmedian(values.repeat(counts, axis=0), axis=0)
    np.testing.assert_array_equal(weighted_median(values, counts), expected)


@pytest.mark.parametrize(
    "other",
    [
        "\uff2e\uff4f\uff52\uff54\uff48 End",
        "north end",
        "North End\u200b",
        "North End\x7f",
        "Nörth End",
        "North-End",
    ],
)
def test_another_spelling_of_a_level_brings_a_warning(other):
    with pytest.warns(UserWarning, match="'North End'.*count as different"):
        read_rows(FRAME.assign(e=[other] + ["North End"] * 59 + ["A+", "A-", "A"] * 20), y)


@pytest.mark.filterwarnings("error")
def test_text_keeps_every_digit_and_distinct_levels_bring_no_warning():
    cells = ["000000000000000011.5", "0.000000000000123456789"] * 60
    frame = pd.DataFrame({"a": cells, "b": ["A+", "A-", "A", "1-2", "12+"] * 24})
    assert as_features(frame)[0][:2, 0].tolist() == [11.5, 1.23456789e-13]
