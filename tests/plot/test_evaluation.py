"""The plots of an evaluation draw its tables."""

import numpy as np
import pytest

import jaxsparse as js
from jaxsparse import plot
from tests.plot.test_plots import draw

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
NOISY = X[:, 0] + rng.logistic(size=200)
OUTCOMES = {
    "binomial": np.where(NOISY > 2, "ill $x_{$", "fit"),
    "gaussian": NOISY,
    "poisson": rng.poisson(np.exp(X[:, 0] / 2)),
    "multinomial": np.array(["$x_{$", "_b", "c"])[np.digitize(NOISY, [-1, 1])],
    "cox": js.Survival(np.exp(-NOISY / 3), rng.random(200) < 0.7),
}


def evaluated(family, lam=0.02, **options):
    y = OUTCOMES[family]
    return js.evaluate(
        js.fit_glm(X[:100], y[:100], lam, family=family), X[100:], y[100:], **options
    )


def labelled(ax):
    return [line for line in ax.lines if not line.get_label().startswith("_")]


@pytest.mark.parametrize(
    ("family", "n_lines"),
    [("binomial", 1), ("gaussian", 1), ("poisson", 1), ("multinomial", 3), ("cox", 2)],
)
def test_reliability_has_a_point_and_a_bar_for_each_bin(family, n_lines):
    scores = evaluated(family, times=[0.5, 1] if family == "cox" else None)
    ax, table = draw(plot.reliability, scores), scores.reliability()
    assert len(ax.get_legend().texts) == n_lines
    points = np.vstack([line.get_xydata() for line in labelled(ax)])
    assert sorted(map(tuple, points)) == sorted(zip(table.predicted, table.observed, strict=True))
    highs = [bar[1, 1] for bars in ax.collections for bar in bars.get_segments()]
    assert sorted(highs) == sorted(table.observed_high)
    assert ax.get_xlim() == ax.get_ylim()


def test_risk_groups_show_each_curve_with_its_rows_at_risk():
    scores = evaluated("cox")
    ax, curves = draw(plot.risk_groups, scores), scores.kaplan_meier()
    for line, name in zip(labelled(ax), ["low", "middle", "high"], strict=True):
        assert line.get_label().startswith(name)
        np.testing.assert_array_equal(line.get_ydata(), [1, *curves.loc[name].survival])
    assert ax.get_legend().get_title().get_text().startswith("log-rank p")
    at_risk = np.reshape([int(text.get_text()) for text in ax.texts[:-1]], (3, -1)).sum(axis=0)
    assert list(at_risk) == [(OUTCOMES["cox"].time[100:] >= t).sum() for t in ax.get_xticks()]


def test_the_curves_of_thresholds_pass_through_the_table():
    scores = evaluated("binomial", thresholds=[0.1, 0.2])
    ax = draw(plot.thresholds, scores)
    curves = [line for line in ax.lines if line.get_drawstyle() == "steps-post"]
    for curve, name in zip(curves, ["sensitivity", "specificity", "precision"], strict=True):
        steps = np.searchsorted(curve.get_xdata(), [0.1, 0.2], "right") - 1
        np.testing.assert_allclose(curve.get_ydata()[steps], scores.by_threshold()[name])


def test_a_model_that_selects_nothing_is_drawn():
    assert len(labelled(draw(plot.risk_groups, evaluated("cox", 10.0)))) == 1
    draw(plot.thresholds, flat := evaluated("binomial", 10.0))
    assert draw(plot.reliability, flat).get_legend().texts[0].get_text() == "slope undefined"


def test_a_plot_says_what_it_needs():
    with pytest.raises(ValueError, match="needs a survival model"):
        draw(plot.risk_groups, evaluated("binomial"))
    with pytest.raises(ValueError, match="needs two classes"):
        draw(plot.thresholds, evaluated("gaussian"))
    with pytest.raises(ValueError, match="takes the result of evaluate"):
        draw(plot.reliability, X)
