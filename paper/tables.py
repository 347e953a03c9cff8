"""Our results beside the paper's, as Markdown."""

import numpy as np

from benchmarks.harness import table
from jaxsparse._results.report import spread
from paper import published

_METHODS = {"lasso": "lasso", "rvm": "RVM"}


def datasets(sets):
    """Table 1."""
    rows = [
        [name, *data.X.shape, " / ".join(map(str, np.unique_counts(data.y).counts))]
        for name, data in sets.items()
    ]
    return table(["Data", "Rows", "Features", "Negative / positive"], rows)


def irrepresentable(by_case):
    """Table 2, for designs (a) to (e)."""
    rows = []
    for letter, theirs in published.IRREPRESENTABLE.items():
        ours = [values for case, values in by_case.items() if case.letter == letter]
        cells = (f"{spread(o, '.2f')} ({t:.2f})" for o, t in zip(ours, theirs, strict=True))
        rows.append([f"({letter})", *cells])
    shapes = [f"p = {p}, {n}" for p in (100, 1000) for n in ("few rows", "n = 1000")]
    return table(["Design", *shapes], rows)


def designs(studies, best_errors):
    """The numbers of Figure 3."""

    def cell(listed, score, digits):
        return " / ".join(
            spread(np.concatenate([getattr(study[m], score) for study in listed]), f".{digits}f")
            for m in _METHODS
        )

    scores = {
        "MCE": ("mce", 2),
        "AUC": ("auc", 2),
        "Selected": ("n_selected", 0),
        "True features found": ("support_sensitivity", 2),
        "Selected that are true": ("support_precision", 2),
    }
    rows = [
        [case, f"{best_errors[case]:.2f}", *(cell(listed, *score) for score in scores.values())]
        for case, listed in studies.items()
    ]
    return table(["Design", "True model's MCE", *scores], rows)


def matches(curve, irrepresentable_by_size):
    """Table 3, and Table 2 for design (f)."""
    rows = []
    for size in curve:
        theirs = published.MATCHES.get(size)
        scores = (
            " / ".join(spread(getattr(curve[size][m], score), ".2f") for m in _METHODS)
            for score in ("mce", "support_sensitivity", "support_precision")
        )
        condition = spread(irrepresentable_by_size[size], ".2f")
        if size in published.IRREPRESENTABLE_F:
            condition += f" ({published.IRREPRESENTABLE_F[size]:.2f})"
        rows.append(
            [
                size,
                *scores,
                f"{theirs[0] / 100:.2f} / {theirs[1] / 100:.2f}" if theirs else "",
                condition,
            ]
        )
    scores = ["MCE", "True features found", "Selected that are true"]
    return table(["n", *scores, "Paper's matches", "Irrepresentable value"], rows)


def real(studies):
    """Table 4. A set that was not run keeps only the paper's cells."""
    rows = []
    for name, by_method in published.REAL.items():
        for method, theirs in by_method.items():
            splits, ours = "", ["", "", ""]
            if name in studies:
                result = studies[name][method]
                splits = len(result.mce)
                ours = [spread(result.mce), spread(result.auc), spread(result.n_selected, ".1f")]
            pairs = (cell for pair in zip(ours, theirs, strict=True) for cell in pair)
            rows.append([name, _METHODS[method], splits, *pairs])
    header = ["Data", "Method", "Splits", "MCE", "Paper", "AUC", "Paper", "Selected", "Paper"]
    return table(header, rows)


def health(groups):
    """What each named group of studies cost, and how many of its splits are not to be trusted."""

    def cells(results):
        return [
            f"{sum(result.seconds for result in results):.1f}",
            sum(int((~result.converged).sum()) for result in results),
        ]

    rows = [
        [
            name,
            sum(len(study.train) for study in listed),
            *(cell for method in _METHODS for cell in cells([study[method] for study in listed])),
            sum(int(study["lasso"].at_grid_end.sum()) for study in listed),
        ]
        for name, listed in groups.items()
    ]
    per_method = [
        f"{m}: {what}" for m in _METHODS.values() for what in ("seconds", "not converged")
    ]
    return table(["Data", "Splits", *per_method, "Lambda at the grid's end"], rows)
