"""Plots of the data alone."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from jaxsparse._inputs.checks import require_finite
from jaxsparse._inputs.preparing import as_features
from jaxsparse.plot._style import AS_TEXT, axes, names_of

MOST_FEATURES, _MOST_CELLS, _MOST_NAMED = 50_000, 500, 30


def correlation(
    X: Any, *, feature_names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """A heat map of the absolute correlation between features. Constant ones are white.

    Past 500 features, a cell holds the mean between two runs of neighbouring features.
    The work grows with p squared, so more than 50,000 are refused.
    """
    X, schema = as_features(X)
    feature_names = schema.feature_names if feature_names is None else feature_names
    p = X.shape[1]
    if p > MOST_FEATURES:
        raise ValueError(f"X has {p:,} columns; pass at most {MOST_FEATURES:,} of them")
    require_finite("X", X)
    names = names_of(np.arange(p if p <= _MOST_NAMED else 0), feature_names, p)
    run = -(-p // _MOST_CELLS)
    strength = _mean_in_blocks(X, run)

    ax, (first, last) = axes(ax), (-0.5, len(strength) * run - 0.5)
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="white")
    image = ax.imshow(strength, colours, vmin=0, vmax=1, extent=(first, last, last, first))
    label = "absolute correlation" + (f", mean in each {run} x {run}" if run > 1 else "")
    constant = "\nwhite: a constant feature" if np.isnan(strength).any() else ""
    ax.figure.colorbar(image, ax=ax, label=label + constant)
    if names:
        ax.set_xticks(range(p), names, rotation=45, ha="right", fontsize="small", **AS_TEXT)
        ax.set_yticks(range(p), names, fontsize="small", **AS_TEXT)
    else:
        ax.set(xlabel="feature", ylabel="feature")
    return ax


def _mean_in_blocks(X: np.ndarray, run: int) -> np.ndarray:
    """A strip at a time, so that no p x p matrix is held. NaN where a run is all constant."""
    unit = np.subtract(X, X[:1], dtype=float)  # exactly 0 in a constant column
    unit -= unit.mean(axis=0)
    length = np.linalg.norm(unit, axis=0)
    unit /= np.where(length > 0, length, 1)
    starts = np.arange(0, X.shape[1], run)
    strips = (np.abs(unit[:, j : j + run].T @ unit).sum(axis=0) for j in starts)
    totals = np.stack([np.add.reduceat(strip, starts) for strip in strips])
    n_varying = np.add.reduceat(length > 0, starts)
    with np.errstate(invalid="ignore"):
        return totals / np.outer(n_varying, n_varying)
