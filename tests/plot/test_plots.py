"""Learning curves and plots: what is drawn is what was fitted, and it renders."""

import dataclasses
import io
import itertools

import jax
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import stats

import jaxsparse as js
from jaxsparse import plot
from tests.problems import make

pytestmark = pytest.mark.filterwarnings("ignore:.* is at the small end")
X, y = make("tall")
TRUTH = np.array([1.5, -1.2, 0.8, -0.5, 0, 0, 0, 0])
NAMES = ["$x_{$", "=1+1", "two\nlines", "long " * 40, "e", "f", "g", "h"]
SETTINGS = {"protocol": "paper", "n_splits": 7, "n_folds": 4, "n_repeats": 3, "n_lambdas": 20}
COLOURS = {"lasso": "#0072b2", "RVM": "#d55e00"}


@pytest.fixture(scope="module")
def curve():
    most = 2 * int(min(y.sum(), (1 - y).sum()))
    return js.learning_curve(X, y, [most, 60], true_coef=TRUTH, feature_names=NAMES, **SETTINGS)


@pytest.fixture(scope="module")
def study(curve):
    return curve[curve.sizes[-1]]


@pytest.fixture(scope="module")
def cv():
    return js.fit_cv(X, y)


def draw(function, *arguments, **options):
    ax = Figure(layout="constrained").subplots()
    assert function(*arguments, ax=ax, **options) is ax
    ax.figure.savefig(io.BytesIO(), dpi=50)
    return ax


def by_method(ax):
    """What the legend names, by method. Each must have that method's colour."""
    found = {}
    for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
        artist = handle[0] if isinstance(handle, tuple) else handle
        name = label.split(",")[0]
        colour = next(
            getattr(artist, getter)()
            for getter in (
                "get_color",
                "get_edgecolor" if hasattr(artist, "get_data") else "get_fc",
            )
            if hasattr(artist, getter)
        )
        assert to_hex(colour) == COLOURS[name]
        found[name.lower()] = handle
    assert list(found) == ["lasso", "rvm"]
    return found.items()


def test_each_split_of_a_curve_draws_its_own_balanced_sample(curve, study):
    used = curve[60].train | curve[60].test
    assert curve.sizes[0] == 60
    assert np.all(used[:, y == 1].sum(axis=1) == 30)
    assert np.all(used[:, y == 0].sum(axis=1) == 30)
    assert np.all(curve[60].train.sum(axis=1) == 42)
    assert len(np.unique(used, axis=0)) == 7
    np.testing.assert_array_equal(study["rvm"].coef, js.mccv(X, y, **SETTINGS)["rvm"].coef)
    assert f"{curve[60]['rvm'].auc.mean():.3f} ±" in curve.summary()


def test_an_unbalanced_sample_keeps_the_classes_proportions():
    study = js.mccv(X, y, methods="rvm", n_splits=7, n_samples=60, balance=False)
    used = study.train | study.test
    assert np.all(used.sum(axis=1) == 60)
    assert np.all(np.abs(used @ y - 60 * y.mean()) <= 0.5)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([60, 121], "121 rows is too large"),
        ([2, 60], "a sample of 2 has too few rows"),
        ([], "list of sample sizes"),
        (60, "list of sample sizes"),
        ([0.5], "whole number"),
    ],
)
def test_a_bad_size_is_refused_before_any_study_runs(monkeypatch, sizes, message):
    monkeypatch.setattr("jaxsparse._runtime.driver.Job.__init__", None)
    with pytest.raises(ValueError, match=message):
        js.learning_curve(X, y, sizes)


@pytest.mark.parametrize("standardize", [True, False])
def test_coefficient_path_names_each_main_line(cv, standardize):
    ax = draw(plot.coefficient_path, cv.path, top=3, standardize=standardize)
    heights = np.asarray(cv.path.coef) * (X.std(axis=0) if standardize else 1)
    assert {text.get_text() for text in ax.texts} == {"x0", "x1", "x2"}
    for text in ax.texts:
        assert text.xy[1] == pytest.approx(heights[-1, int(text.get_text()[1:])], 1e-4)
    assert len(ax.collections[0].get_segments()) == 5
    assert ax.xaxis_inverted()


def test_names_stay_text_and_clear_of_each_other(cv, study):
    ax = draw(plot.coefficient_path, cv.path, feature_names=NAMES)
    heights = sorted(text.xyann[1] for text in ax.texts)
    assert all(0 <= low < high - 0.05 < 1 for low, high in itertools.pairwise(heights))
    for labels in (
        ax.texts,
        draw(plot.selection_frequency, study).get_yticklabels(),
        draw(plot.rvm_coefficients, js.fit_rvm(X, y), feature_names=NAMES).get_yticklabels(),
        draw(plot.correlation, X, feature_names=NAMES).get_xticklabels(),
        draw(plot.simulation_summary, {NAMES[0]: study}).get_yticklabels(),
    ):
        assert any(label.get_text().startswith("$x_{$") for label in labels)
        assert max(len(label.get_text().removesuffix(" (true)")) for label in labels) <= 32


@pytest.mark.parametrize("lambdas", [[0.01, 0, 0.1], [5, 6, 7], [0.1] * 3])
def test_a_path_may_be_unordered_reach_zero_or_select_nothing(lambdas):
    ax = draw(plot.coefficient_path, js.fit_path(X, y, lambdas=lambdas))
    assert min(ax.get_xlim()) <= min(lambdas) + 1e-6
    assert max(ax.get_xlim()) >= max(lambdas) - 1e-6


def test_cv_curve_has_its_band_and_both_lambdas(cv):
    ax = draw(plot.cv_curve, cv)
    mean, *chosen = ax.lines
    np.testing.assert_array_equal(mean.get_ydata(), cv.mean)
    assert [line.get_xdata()[0] for line in chosen] == [cv.lambda_min, cv.lambda_1se]
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == np.max(cv.mean + cv.se)


def test_rvm_intervals():
    rvm = js.fit_rvm(X, y)
    ax = draw(plot.rvm_coefficients, rvm, level=0.9)
    shown = [int(label.get_text()[1:]) for label in ax.get_yticklabels()]
    assert sorted(shown) == list(np.flatnonzero(rvm.coef))
    coef, std = (
        np.asarray(values)[shown] * X.std(axis=0)[shown] for values in (rvm.coef, rvm.coef_std)
    )
    drawn = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(drawn.T, stats.norm.interval(0.9, coef, std), atol=1e-4)


def test_selection_frequency(study):
    ax = draw(plot.selection_frequency, dataclasses.replace(study, feature_names=None), top=6)
    shown = [int(label.get_text()[1]) for label in ax.get_yticklabels()]
    assert len(shown) == 6
    for method, bars in by_method(ax):
        np.testing.assert_allclose(bars.datavalues, study[method].selection_frequency[shown])


@pytest.mark.parametrize("weighted", [False, True])
def test_the_area_under_the_mean_roc_curve_is_the_mean_auc(study, weighted):
    if weighted:
        weight = np.random.default_rng(0).exponential(size=len(y)) ** 2
        study = js.mccv(X, y, sample_weight=weight, positive_class=0, **SETTINGS)
    for method, line in by_method(draw(plot.roc_curves, study)):
        area = np.trapezoid(line.get_ydata(), line.get_xdata())
        assert area == pytest.approx(study[method].auc.mean(), abs=2e-3)


def test_estimated_coefficients(study):
    for method, points in by_method(draw(plot.estimated_coefficients, study)):
        expected = np.column_stack([TRUTH, np.median(study[method].coef, axis=0)])
        np.testing.assert_allclose(points.get_xydata(), expected[expected.any(axis=1)])


def test_histograms_count_every_split(study):
    for method, steps in by_method(draw(plot.model_sizes, study)):
        counts, edges, _ = steps.get_data()
        assert counts @ (edges[:-1] + 0.5) == study[method].n_selected.sum()
    for method, steps in by_method(draw(plot.split_times, study)):
        assert steps.get_data().values.sum() == 7
        assert 0 < study[method].split_seconds.max() <= study[method].seconds


def test_scores_across_studies(curve):
    against_size = dict(by_method(draw(plot.score_against_model_size, curve, "auc")))
    pooled = dict(
        by_method(draw(plot.simulation_summary, {"all": [curve[n] for n in curve]}, "auc"))
    )
    for method, line in by_method(draw(plot.learning_curve, curve, "auc")):
        results = [curve[size][method] for size in curve]
        auc = [result.auc.mean() for result in results]
        np.testing.assert_allclose(line.get_data(), [curve.sizes, auc], 1e-5)
        selected = [result.n_selected.mean() for result in results]
        np.testing.assert_allclose(against_size[method].get_data(), [selected, auc], 1e-5)
        assert pooled[method][0].get_xdata()[0] == pytest.approx(np.mean(auc))


@pytest.mark.parametrize(("p", "run"), [(1, 1), (90, 1), (1500, 3)])
def test_correlation_shows_the_mean_of_each_block(p, run):
    features = np.random.default_rng(0).integers(0, 200, (30, p)).astype(np.uint8)
    blocks = np.abs(np.corrcoef(features.T)).reshape(p // run, run, -1, run)
    image = draw(plot.correlation, features).images[0].get_array()
    np.testing.assert_allclose(image, blocks.mean(axis=(1, 3)), atol=1e-12)


def test_long_repeated_and_empty_names_stay_distinct():
    names = [f"{'a' * 30}{j}{'z' * 30}" for j in range(4)] + ["twin", "twin", "", " "]
    labels = draw(plot.correlation, X, feature_names=names).get_yticklabels()
    assert len({label.get_text() for label in labels}) == 8


def test_a_constant_column_has_no_correlation():
    image = draw(plot.correlation, np.column_stack([X, np.full(len(X), 0.1)])).images[0].get_array()
    assert image.mask[-1].all()
    assert not image.mask[:-1, :-1].any()


def test_without_axes_a_plot_opens_a_figure(cv):
    figure = js.plot.cv_curve(cv).figure
    assert figure is pyplot.gcf()
    pyplot.close(figure)


def test_errors_name_their_cause(curve, cv):
    unknown = js.mccv(X, y, **SETTINGS)
    batch = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), cv.path)
    for call, message in [
        (lambda: plot.coefficient_path(cv), "result of fit_path, not a CVFit"),
        (lambda: plot.coefficient_path(batch), r"batch of shape \(2,\)"),
        (lambda: plot.coefficient_path(cv.path, feature_names=["a"]), "feature_names must have"),
        (lambda: plot.learning_curve(curve, "f1"), "unknown score 'f1'"),
        (lambda: plot.estimated_coefficients(unknown), "pass true_coef"),
        (lambda: plot.simulation_summary({"a": unknown}, "support_precision"), "pass true_coef"),
        (lambda: plot.simulation_summary([unknown]), "must be a dictionary"),
        (lambda: plot.simulation_summary({"a": []}), "an empty list"),
        (lambda: plot.correlation(np.zeros((2, 50_001))), "at most 50,000"),
        (lambda: plot.correlation(X * np.nan), "must be finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not pyplot.get_fignums()
