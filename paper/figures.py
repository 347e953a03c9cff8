"""The paper's ten figures, each a grid of the library's plots."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from jaxsparse import plot


def grid(panels, *, n_columns=2, size=(5, 3.6), **sharing):
    """A figure from pairs of a title and a plot that still needs its `ax`."""
    n_columns = min(n_columns, len(panels))
    n_rows = -(-len(panels) // n_columns)
    figure = Figure((size[0] * n_columns, size[1] * n_rows), layout="constrained")
    cells = figure.subplots(n_rows, n_columns, squeeze=False, **sharing).ravel()
    for ax, (title, draw) in zip(cells, panels, strict=False):
        draw(ax=ax).set_title(title)
    for spare in cells[len(panels) :]:
        spare.remove()
    return figure


def of_real_data(sets, studies):
    """Figures 1, 9 and 10."""
    return {
        1: grid([("", partial(_diversity, sets))]),
        9: grid([(name, partial(plot.model_sizes, study)) for name, study in studies.items()]),
        10: grid([(name, partial(plot.split_times, study)) for name, study in studies.items()]),
    }


def of_designs(studies):
    """Figure 3."""
    named = {str(case): listed for case, listed in studies.items()}
    scores = ["mce", "auc", "support_sensitivity", "support_specificity"]
    panels = [("", partial(plot.simulation_summary, named, score)) for score in scores]
    return {3: grid(panels, size=(5, 4.6), sharey=True)}


def of_manufacturing(X, curve):
    """Figure 2, and Figures 4 to 8."""

    def against_n(*scores):
        return [("", partial(plot.learning_curve, curve, score)) for score in scores]

    sizes = np.unique(np.quantile(curve.sizes, np.linspace(0, 1, 4), method="nearest"))
    estimates = [(f"n = {n}", partial(plot.estimated_coefficients, curve[n])) for n in sizes]
    return {
        2: grid([("secom", partial(plot.correlation, X))], size=(6, 5)),
        4: grid(estimates),
        5: grid(against_n("mce", "auc")),
        6: grid(against_n("sensitivity", "specificity")),
        7: grid(against_n("support_sensitivity", "support_specificity")),
        8: grid([*against_n("n_selected"), ("", partial(plot.score_against_model_size, curve))]),
    }


def _diversity(sets, ax):
    for name, (X, y) in sets.items():
        point = len(X) / X.shape[1], np.unique_counts(y).counts.min() / len(y)
        ax.plot(*point, "o", color="0.25")
        ax.annotate(name, point, (0, 6), textcoords="offset points", ha="center")
    ax.margins(0.15)
    ax.set(xscale="log", xlabel="rows per feature", ylabel="fraction in the rarer class")
    return ax
