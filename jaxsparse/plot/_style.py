"""What all plots share: a method's look, and the handling of users' text."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxsparse._inputs.checks import as_names
from jaxsparse._models.path import TITLES
from jaxsparse._resampling.study.result import Study, titles_of
from jaxsparse._results.report import Summarised, require_one


class Style(NamedTuple):
    """A method's look. Lines and markers differ too, for print without colour."""

    label: str
    color: str
    linestyle: str
    marker: str


# Okabe and Ito's palette, which the colour-blind can tell apart, with a darker yellow and a grey.
LOOKS = {
    "lasso": Style(TITLES["lasso"], "#0072B2", "--", "s"),
    "rvm": Style(TITLES["rvm"], "#D55E00", "-", "D"),
    "elastic_net": Style(TITLES["elastic_net"], "#56B4E9", "-.", "P"),
    "ridge": Style(TITLES["ridge"], "#999999", ":", "o"),
    "relaxed": Style(TITLES["relaxed"], "#009E73", "--", "^"),
    "adaptive": Style(TITLES["adaptive"], "#CC79A7", "-.", "v"),
    "scad": Style(TITLES["scad"], "#E69F00", ":", "<"),
    "mcp": Style(TITLES["mcp"], "#B8A900", "--", ">"),
    "forward": Style(TITLES["forward"], "#000000", "-", "X"),
    "subsets": Style(TITLES["subsets"], "#661100", "-.", "d"),
    "group": Style(TITLES["group"], "#332288", "-.", "h"),
    "grouped": Style(TITLES["grouped"], "#882255", ":", "p"),
    "slope": Style(TITLES["slope"], "#117733", "-", "*"),
}
FAINT, DARK = "0.75", "0.25"
BAND_ALPHA = 0.18
# A name such as `$x_{` is text, not mathematics.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST_NAME = 32


def styles_of(methods: Iterable[str]) -> dict[str, Style]:
    """Each method's look. The user's own names take the looks that are left."""
    names = list(methods)
    titles = titles_of(methods) if isinstance(methods, Study) else {name: name for name in names}
    spare = itertools.cycle(
        [s for name, s in LOOKS.items() if name not in titles.values()] or [LOOKS["ridge"]]
    )
    return {
        name: LOOKS.get(title) or next(spare)._replace(label=as_legend_text(title))
        for name, title in titles.items()
    }


def as_legend_text(text: str) -> str:
    """A legend reads dollars as mathematics, and hides a label that starts with an underscore."""
    return re.sub("^_", " _", text.replace("$", r"\$"))


def axes(ax: Axes | None) -> Axes:
    """The user's axes, or those of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # which starts a backend, so only when it is needed

    return pyplot.subplots(layout="constrained")[1]


def require_single(result: Any, kind: type, source: str) -> None:
    """Refuse another kind of result, and a vmapped batch."""
    if not isinstance(result, kind):
        raise ValueError(f"this plot takes the result of {source}, not a {type(result).__name__}")
    if isinstance(result, Summarised):
        require_one(result, "this plot")


def of_class(classes: tuple[Any, ...] | None) -> str:
    """Words for an axis label that name the positive class, unless it is simply 1."""
    if classes is None or classes == (0, 1):
        return ""
    return f", for class {str(classes[1])[:_LONGEST_NAME]!r}"


def names_of(features: np.ndarray, feature_names: Sequence[str] | None, p: int) -> list[str]:
    """The labels of some of the p features, each on one line that leaves room for the plot.

    A name that is cut, repeated or empty gets its column number, so that labels stay distinct.
    """
    names = as_names(feature_names, p)
    if names is None:
        return [f"x{j}" for j in features]
    labels, counts = [], Counter(names)
    for j in features:
        name = " ".join(names[j].split())
        if not 0 < len(name) <= _LONGEST_NAME or counts[names[j]] > 1:
            name = f"{name if len(name) <= 23 else name[:11] + '…' + name[-11:]} [{j}]"
        labels.append(name)
    return labels


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Name rows 0, 1, ... of a horizontal plot, from the top down."""
    ax.set_yticks(range(len(labels)), labels, fontsize="small", **AS_TEXT)
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    if not labels:
        ax.text(0.5, 0.5, "no feature is selected", ha="center", transform=ax.transAxes)


def side_by_side(n_methods: int) -> np.ndarray:
    """Offsets that fit the methods within one row."""
    return 0.8 * (np.arange(n_methods) - (n_methods - 1) / 2) / n_methods


def mean_and_std(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the last axis, leaving out NaN. One value has no spread."""
    known = np.ma.masked_invalid(np.atleast_2d(values))
    return known.mean(axis=-1).filled(np.nan), known.std(axis=-1, ddof=1).filled(0)
