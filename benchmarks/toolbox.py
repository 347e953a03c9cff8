"""The simulations in docs/selection.md. Run them as `make toolbox`."""

import argparse
import warnings

import numpy as np

import jaxsparse as js
from benchmarks import markdown
from jaxsparse._models.catalogue import METHODS
from paper.runs import Case

N_DRAWS = 200


def methods():
    """Designs (a) to (d): 20 draws of the true coefficients, with one split of 200 rows each."""
    chosen = {name: name for name in METHODS} | {
        "forward, EBIC": ("forward", {"criterion": "ebic"})
    }
    options = {"methods": chosen, "n_samples": 200, "n_splits": 1, "n_repeats": 1, "n_lambdas": 50}
    options |= {"metric": "deviance", "lambda_min_ratio": 0.01}
    chosen["mcp, gamma 15"] = ("mcp", {"gamma": 15})
    chosen["ridge"] = ("ridge", {"lambda_min_ratio": 1e-5})
    studies = {
        letter: [
            js.mccv(X, y, protocol="paper", true_coef=coef, key=1000 + number, **options)
            for number, (X, y, coef) in enumerate(Case(letter, 100, 200).pools(20))
        ]
        for letter in "abcd"
    }

    def mean(method, field, letters):
        return np.nanmean([getattr(s[method], field) for c in letters for s in studies[c]])

    def cell(method, letter):
        fields = ("mce", "support_sensitivity", "support_precision")
        return " / ".join(f"{mean(method, field, letter):.2f}" for field in fields)

    rows = [
        [
            method,
            *(cell(method, letter) for letter in "abcd"),
            f"{mean(method, 'n_selected', 'abcd'):.0f}",
            f"{mean(method, 'converged', 'abcd'):.0%}",
        ]
        for method in chosen
    ]
    header = ["Method", "(a)", "(b)", "(c)", "(d)", "Selected", "Converged"]
    print(markdown.table(header, rows))


def strong_signal(rng, n, p, n_true, size):
    X = rng.normal(size=(n, p))
    return X, size * X[:, :n_true].sum(axis=1)


def sparsity():
    """Recovery by the lasso at its best lambda, with 200 rows of 1000 independent features."""
    rng, rows = np.random.default_rng(0), []
    for n_true in (3, 6, 9, 14, 20, 29, 58):
        cells = []
        for family in ("gaussian", "binomial"):
            found = []
            for _ in range(40):
                X, eta = strong_signal(rng, 200, 1000, n_true, 2)
                y = (
                    eta + rng.normal(size=200)
                    if family == "gaussian"
                    else eta + rng.logistic(size=200) > 0
                )
                selected = np.asarray(js.fit_path(X, y, family=family).coef) != 0
                within = selected[selected.sum(axis=1) <= n_true, :n_true]
                found.append(within.mean(axis=1).max())
            cells += [f"{np.mean(found):.2f}", f"{np.mean(np.equal(found, 1)):.0%}"]
        rows.append([n_true, f"{n_true * np.log(1000) / 200:.2f}", *cells])
    header = ["s", "s log(p) / n", "Gaussian: found", "exact", "Binomial: found", "exact"]
    print(markdown.table(header, rows))


def stability():
    """200 rows of 200 independent features, of which 5 have a coefficient of 1.5."""
    rng, false, found = np.random.default_rng(0), [], []
    for key in range(N_DRAWS):
        X, eta = strong_signal(rng, 200, 200, 5, 1.5)
        result = js.stability_selection(X, eta + rng.logistic(size=200) > 0, key=key)
        false.append(int(result.selected[5:].sum()))
        found.append(np.mean(np.asarray(result.selected[:5])))
    print(
        f"Over {N_DRAWS} draws: {np.mean(false):.2f} false selections against a bound of "
        f"{result.false_bound:.2f}, and {np.mean(found):.1%} of the true features found"
    )


PARTS = {part.__name__: part for part in (methods, sparsity, stability)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    warnings.simplefilter("ignore", js.ConvergenceWarning)  # the table counts them
    for part in parser.parse_args().only:
        PARTS[part]()
