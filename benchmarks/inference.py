"""Whether the tests, intervals and recalibration keep their promises, and how fast they are.

python -m benchmarks.inference [--only PART ...] [--sets N]
"""

import argparse
import itertools
import time
import warnings

import numpy as np
from scipy.special import expit
from scipy.stats import ttest_rel
from sklearn.metrics import log_loss

import jaxsparse as js
from benchmarks import datasets, discoveries, peers
from benchmarks.markdown import table
from benchmarks.timing import machine, once
from jaxsparse._families.binomial import BINOMIAL
from jaxsparse._results.calibration import calibration_of


def mean_and_error(values, form=".3f"):
    """With its Monte Carlo standard error."""
    values = np.asarray(values, float)
    return f"{values.mean():{form}} ± {values.std(ddof=1) / np.sqrt(len(values)):{form}}"


def chance(n_sets):
    """Rejections on pure noise. With repeated samples, only `row_groups` makes the test valid."""
    rejected = {}
    for seed in range(n_sets):
        rng = np.random.default_rng([seed, 1])
        X, y = rng.normal(size=(60, 200)), rng.permutation(60) < 25
        patient = np.arange(60) // 3
        repeated = X[patient] + X / 2, y[:20][patient]
        for name, data, groups in (
            ("60 x 200 noise", (X, y), None),
            ("20 patients, each sampled 3 times, with `row_groups`", repeated, patient),
            ("The same without `row_groups`, which is a misuse", repeated, None),
        ):
            options = {"n_permutations": 19, "n_folds": 5, "n_lambdas": 24, "row_groups": groups}
            test = js.permutation_test(*data, key=seed, **options)
            rejected.setdefault(name, []).append(test.p_value <= 0.05)
    rows = [[name, mean_and_error(found)] for name, found in rejected.items()]
    return table(["`permutation_test` on", "Rejected at 0.05"], rows)


def overlap(n_sets):
    """Two lassos, each with a heavier penalty on one of two equally informative sets of features.

    On average over data sets they are equally good, though the models from any one are not.
    """
    rows = []
    for (n, p, effect), factor in itertools.product(
        [(200, 20, 0.7), (60, 200, 1.5)], [1.1, np.inf]
    ):
        coef, first = np.zeros(p), np.arange(p) < p // 2
        coef[[0, 1, p // 2, p // 2 + 1]] = effect
        methods = {
            name: ("lasso", {"penalty_factor": np.where(favoured, 1, factor)})
            for name, favoured in (("one", first), ("other", ~first))
        }
        fresh = np.random.default_rng(0).normal(size=(4000, p))
        found = [_one_study(seed, n, coef, methods, fresh) for seed in range(n_sets)]
        low, high, own, least, most, own_gap, p_value, is_naive = np.transpose(found)
        rates = (
            (low <= own) & (own <= high),
            (low <= own.mean()) & (own.mean() <= high),
            (own_gap < least) | (most < own_gap),
            p_value <= 0.05,
            p_value <= 0.005,
            is_naive,
        )
        what = "the same features" if factor < np.inf else "different features"
        rows.append([f"{n} x {p}, {what}", *map(mean_and_error, rates)])
    header = ["Two lassos on", "`interval` covers these models' AUC", "The method's mean AUC"]
    header += ["`compare` misses these models' difference", "It rejects at 0.05", "At 0.005"]
    return table([*header, "A plain t-test at 0.05"], rows)


def _one_study(seed, n, coef, methods, fresh):
    rng, chances = np.random.default_rng([seed, 2]), expit(fresh @ coef)
    pool = rng.normal(size=(4 * n, len(coef)))
    ill = pool @ coef + rng.logistic(size=4 * n) > 0
    X = np.vstack([pool[ill][: n // 2], pool[~ill][: n // 2]])
    options = {"n_splits": 40, "n_folds": 5, "n_repeats": 1, "n_lambdas": 24}
    study = js.mccv(
        X, np.arange(n) < n // 2, key=seed, protocol="paper", methods=methods, **options
    )
    one, other = (_auc(chances, study[name].coef @ fresh.T).mean() for name in study)
    _, *ends, p_value = study.compare("one", "other", "auc")
    is_naive = ttest_rel(study["one"].auc, study["other"].auc).pvalue <= 0.05
    return *study["one"].interval("auc"), one, *ends, one - other, p_value, is_naive


def _auc(chances, eta):
    """Of each row of `eta`, in a population whose members are positive with these chances."""
    positive = chances[np.argsort(eta, axis=1)]
    below = np.cumsum(1 - positive, axis=1) - (1 - positive) / 2
    auc = np.sum(positive * below, axis=1) / chances.sum() / (1 - chances).sum()
    return np.where(eta.any(axis=1), auc, 0.5)


def false_discoveries(n_sets):
    rows = []
    for family in ("binomial", "gaussian"):
        found = {"ours": [], "knockpy": []}
        for seed in range(n_sets):
            X, y, true = discoveries.draw(seed, family)
            selected = js.select_features(X, y, key=seed, family=family).selected
            found["ours"].append(discoveries.rates(selected, true))
            if peers.installed("knockpy"):
                theirs = discoveries.knockpy_selects(seed, family)
                found["knockpy"].append(discoveries.rates(theirs, true))
        cells = [mean_and_error(rate) for own in found.values() for rate in np.transpose(own)]
        rows.append([family, *cells])
    return table(["Outcome", "FDR", "Power", "knockpy's FDR", "Its power"], rows)


def other_designs(n_sets):
    rows = []
    for name, draw in discoveries.OTHER_DESIGNS.items():
        rates = []
        for seed in range(n_sets):
            X, y, true = draw(np.random.default_rng([seed, 3]))
            family = "binomial" if y.dtype == bool else "gaussian"
            selected = js.select_features(X, y, key=seed, family=family, n_repeats=1).selected
            rates.append(discoveries.rates(selected, true))
        fdr, power = map(mean_and_error, np.transpose(rates))
        rows.append([name, fdr, power if true.any() else ""])
    return table(["`select_features` on", "FDR", "Power"], rows)


def recalibration(n_sets):
    """On stratified splits. The errors are over splits of one table, so are Monte Carlo's alone."""
    rows = []
    for name in datasets.available(["colon", "arcene"]):
        X, y = datasets.load(name)
        study = js.mccv(X, y, methods="rvm", n_splits=n_sets)
        y = np.asarray(y == study.classes[1], float)
        losses, etas, outcomes = [], [], []
        for seed, (train, test) in enumerate(zip(study.train, study.test, strict=True)):
            rvm = js.fit_rvm(X[train], y[train])
            models = rvm, js.calibrate(rvm, X[train], y[train], key=seed)
            etas.append([np.asarray(model.linear_predictor(X[test]), float) for model in models])
            chances = [np.full(test.sum(), y[train].mean()), *expit(etas[-1])]
            losses.append([log_loss(y[test], chance) for chance in chances])
            outcomes.append(y[test])
        slopes = [_slope(np.array(outcomes), eta) for eta in np.swapaxes(etas, 0, 1)]
        rows.append([name, *map(mean_and_error, np.transpose(losses)), *slopes])
    header = ["Data", "Log loss of the base rate", "Of the RVM", "Recalibrated"]
    return table([*header, "Slope of the RVM", "Recalibrated"], rows)


def _slope(y, eta):
    """Pooled over the splits, with the jackknife's error over ten parts of them."""

    def of(kept):
        rows = y[kept].ravel(), eta[kept].ravel()
        return calibration_of(BINOMIAL, *rows, np.ones_like(rows[0])).slope

    part = np.arange(len(y)) % 10
    return f"{of(part >= 0):.2f} ± {3 * np.std([of(part != i) for i in range(10)]):.2f}"


def speed(_n_sets):
    X, y = datasets.load("colon")
    first, warm = (once(lambda: js.permutation_test(X, y))[1] for _ in range(2))
    row = [f"{first:.1f} s", f"{warm:.1f} s"]
    if peers.installed("glmnet"):
        rng, seconds, y = np.random.default_rng(0), [], np.asarray(y == np.max(y), float)
        for _ in range(20):
            shuffled, folds = rng.permutation(y), np.empty(len(y))
            folds[np.argsort(shuffled, kind="stable")] = np.arange(len(y)) % 10
            request = {"lambdas": datasets.grid(X, shuffled, 0.01), "folds": folds, "warm_up": True}
            reply = peers.run("glmnet", datasets.standardise(X), shuffled, budget=0.3, **request)
            seconds.append(reply["seconds"])
        theirs = 1001 * np.mean(seconds)
        row += [f"{theirs:.0f} s", f"{theirs / first:.1f}", f"{theirs / warm:.1f}"]
    header = ["First call", "Later calls", "`cv.glmnet`", "Times faster at first", "Later"]
    return table(header, [row])


PARTS = {
    part.__name__: part
    for part in (chance, overlap, false_discoveries, other_designs, recalibration, speed)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", type=int, default=200, help="data sets or splits in each row")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".* is at the small end")
    print(machine()["name"])
    for name in arguments.only:
        started, text = time.perf_counter(), PARTS[name](arguments.sets)
        print(f"\n{name}, in {time.perf_counter() - started:.0f} s\n\n{text}", flush=True)
