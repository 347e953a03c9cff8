"""Plots of the data alone."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from jaxsparse._core.checks import require_finite
from jaxsparse._core.data import as_matrix
from jaxsparse.plot._style import AS_TEXT, FAINT, axes, names_of

_MOST_SHOWN, _MOST_NAMED = 1000, 30


def correlation(
    X: Any, *, feature_names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """A heat map of the absolute correlation between features. Constant ones are grey.

    Of more than 1000 features, at most 1000 evenly spaced ones are shown.
    """
    X = as_matrix(X)
    require_finite("X", X)
    p = X.shape[1]
    stride = -(-p // _MOST_SHOWN)
    shown = np.arange(0, p, stride)
    names = names_of(shown, feature_names, p)
    shifted = np.subtract(X[:, shown], X[:1, shown], dtype=float)  # exactly 0 in a constant column
    with np.errstate(invalid="ignore", divide="ignore"):
        strength = np.abs(np.atleast_2d(np.corrcoef(shifted, rowvar=False)))

    ax, (first, last) = axes(ax), (-stride / 2, shown[-1] + stride / 2)
    colours = matplotlib.colormaps["cividis"].with_extremes(bad=FAINT)
    image = ax.imshow(strength, colours, vmin=0, vmax=1, extent=(first, last, last, first))
    ax.figure.colorbar(image, ax=ax, label="absolute correlation")
    if p <= _MOST_NAMED:
        ax.set_xticks(shown, names, rotation=90, fontsize="small", **AS_TEXT)
        ax.set_yticks(shown, names, fontsize="small", **AS_TEXT)
    else:
        ax.set(
            xlabel=f"feature (1 in {stride} shown)" if stride > 1 else "feature", ylabel="feature"
        )
    return ax
