"""scikit-learn's estimators as methods of a study, against its own cross-validation."""

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import jaxsparse as js
from jaxsparse import plot

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 4))
SIGNAL = 2 * X[:, 0] + RNG.logistic(size=80)
Y = np.where(SIGNAL > 0, "ill", "well")
COUNTS = RNG.poisson(np.exp(X[:, 0]))
GAPPY = pd.DataFrame({"a": np.where(X[:, 1] > 1, np.nan, X[:, 0]), "b": X[:, 2]})
LOGISTIC = LogisticRegression(tol=1e-8)


def masks(study):
    return [tuple(map(np.flatnonzero, pair)) for pair in zip(study.train, study.test, strict=True)]


def assert_agrees(study, score, estimator, X, y, scoring):
    expected = cross_validate(estimator, X, y, cv=masks(study), scoring=scoring)["test_score"]
    sign = -1 if scoring.startswith("neg") else 1
    np.testing.assert_allclose(getattr(study[study.methods[0]], score), sign * expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "y", "options", "score", "scoring"),
    [
        (RandomForestClassifier(3, random_state=0), Y, {}, "log_loss", "neg_log_loss"),
        (LOGISTIC, Y, {"positive_class": "ill"}, "auc", "roc_auc"),
        (LOGISTIC, SIGNAL > 0, {"row_groups": np.arange(80) // 3}, "auc", "roc_auc"),
        (
            LOGISTIC,
            pd.Categorical.from_codes(np.digitize(SIGNAL, [-1, 1]), ["low", "mid", "high"]),
            {"family": "multinomial"},
            "log_loss",
            "neg_log_loss",
        ),
        (LinearRegression(), SIGNAL + 1e6, {"family": "gaussian"}, "r2", "r2"),
        (
            PoissonRegressor(),
            COUNTS,
            {"family": "poisson"},
            "deviance",
            "neg_mean_poisson_deviance",
        ),
    ],
)
def test_scores_are_those_of_cross_validate(estimator, y, options, score, scoring):
    study = js.mccv(X, y, methods=estimator, n_splits=3, **options)
    assert_agrees(study, score, estimator, X, np.asarray(y), scoring)
    assert "select" not in str(study).lower()
    assert "nan" not in str(study)


def test_a_frame_keeps_its_names_text_and_gaps():
    frame = GAPPY.assign(site=np.where(X[:, 3] > 0, "north", "south"))
    columns = make_column_transformer((SimpleImputer(), ["a", "b"]), (OneHotEncoder(), ["site"]))
    pipeline = make_pipeline(columns, LOGISTIC)
    study = js.mccv(frame, Y, methods=[pipeline], n_splits=3)
    assert_agrees(study, "log_loss", pipeline, frame, Y, "neg_log_loss")


@pytest.mark.parametrize("X", [GAPPY, GAPPY.to_numpy()])
def test_medians_come_from_the_training_rows(X):
    study = js.mccv(X, Y, methods=[LOGISTIC], n_splits=3, missing="median")
    pipeline = make_pipeline(SimpleImputer(strategy="median"), LOGISTIC)
    assert_agrees(study, "log_loss", pipeline, X, Y, "neg_log_loss")


def test_sparse_rows_stay_sparse_and_weights_reach_the_last_step():
    sparse, weight = scipy.sparse.csc_array(X * (X > 0)), np.arange(80) % 3
    pipeline = make_pipeline(FunctionTransformer(lambda X: X.toarray()), StandardScaler(), LOGISTIC)
    study = js.mccv(sparse, Y, methods={"mine": pipeline}, n_splits=1, sample_weight=weight)
    ((train, test),) = masks(study)
    pipeline.fit(sparse[train], Y[train], logisticregression__sample_weight=weight[train])
    expected = pipeline.predict_proba(sparse[test])[:, 1]
    np.testing.assert_allclose(study["mine"].held_out[0, test], expected, rtol=1e-4)


class FirstColumn(BaseEstimator):
    """A risk that is no log hazard ratio."""

    def fit(self, X, y):
        assert y.dtype.names == ("event", "time")
        return self

    def predict(self, X):
        return 1000 * X[:, 0]


def test_a_risk_has_a_concordance_but_no_deviance(tmp_path):
    time = np.exp(-SIGNAL)
    y = js.Survival(time, np.ones(80, bool))
    study = js.mccv(X, y, family="cox", methods={"risk": FirstColumn()}, n_splits=2)
    for test, score in zip(study.test, study["risk"].concordance, strict=True):
        tau = scipy.stats.kendalltau(X[test, 0], -time[test]).statistic
        assert score == pytest.approx((1 + tau) / 2, rel=1e-5)
    assert np.isnan(study["risk"].deviance).all()
    study.report(tmp_path / "page.html", X)
    assert "selected" not in (tmp_path / "page.html").read_text()


def test_nothing_is_claimed_of_its_features(tmp_path):
    methods = {"mine": LOGISTIC, "first": lambda X, y: (np.eye(4)[0], 0.0)}
    study = js.mccv(X, Y, methods=methods, n_splits=3, true_coef=np.eye(4)[0])
    js.save(study, tmp_path / "study.npz")
    text, study = str(study), js.load(tmp_path / "study.npz")
    assert str(study) == text
    for field in ("coef", "n_selected", "selection_frequency", "support_specificity"):
        assert np.isnan(getattr(study["mine"], field)).all()
    assert list(study.to_frame()) == ["first_frequency", "first_mean_coef"]
    assert 0 < study.compare("mine", "first").p_value <= 1
    for draw in (plot.selection_frequency, plot.model_sizes, plot.estimated_coefficients):
        assert len(draw(study, ax=Figure().subplots()).get_legend().get_texts()) == 1
    study.report(tmp_path / "page.html", X)
    page = (tmp_path / "page.html").read_text()
    assert "mine" not in page.split("Stable features")[1].split("<h2>")[0]


def test_runs_repeat_and_resume(tmp_path):
    def run(n_trees, n_splits, **options):
        methods = {"forest": RandomForestClassifier(n_trees)}
        return js.mccv(X, Y, methods=methods, n_splits=n_splits, **options)["forest"]

    first, longer = run(3, 2, checkpoint=tmp_path), run(3, 3, checkpoint=tmp_path)
    np.testing.assert_array_equal(first.split_seconds, longer.split_seconds[:2])
    with joblib.parallel_config("threading", n_jobs=2):
        np.testing.assert_array_equal(run(3, 3).held_out, longer.held_out)
    with pytest.raises(ValueError, match="its parameters"):
        run(4, 3, checkpoint=tmp_path)


@pytest.mark.parametrize(
    ("estimator", "y", "options", "message"),
    [
        (LinearSVC(), Y, {}, "decision_function is no probability"),
        (LinearRegression(), Y, {}, "needs a classifier"),
        (LOGISTIC, SIGNAL, {"family": "gaussian"}, "no regressor"),
        (LogisticRegression, Y, {}, "is a class"),
        (LOGISTIC, Y, {"offset": X[:, 0]}, "takes no offset"),
        (LOGISTIC, np.where(X[:, 0] > 1, None, Y), {}, "free of missing"),
        (KNeighborsClassifier(), Y, {"sample_weight": 1 + COUNTS}, "takes no sample_weight"),
        (KNeighborsClassifier(70), Y, {}, "'mine' failed in split 0"),
        (LinearRegression(), COUNTS, {"family": "poisson"}, "it predicts -"),
    ],
)
def test_refusals(estimator, y, options, message):
    with pytest.raises(ValueError, match=message):
        js.mccv(X, y, methods={"mine": estimator}, n_splits=3, **options)


def test_a_permutation_test_refuses_one():
    with pytest.raises(ValueError, match="only of mccv"):
        js.permutation_test(X, Y, method=LOGISTIC)
