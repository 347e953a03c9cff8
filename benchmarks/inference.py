"""Whether the tests, intervals and recalibration keep their promises, and how fast they are.

python -m benchmarks.inference [--only PART ...] [--sets N] [--resume]
"""

import argparse
import time
import warnings

import numpy as np

import jaxsparse as js
from benchmarks import datasets, peers
from benchmarks import promises_of_families as families
from benchmarks import promises_of_scores as scores
from benchmarks import promises_of_selection as selection
from benchmarks.draws import Draws, mean_and_error
from benchmarks.markdown import table
from benchmarks.timing import machine, once


def chance(draws):
    """Rejections on pure noise. With repeated samples, only `row_groups` makes the test valid."""

    def rejections(seed):
        rng = np.random.default_rng([seed, 1])
        X, y = rng.normal(size=(60, 200)), rng.permutation(60) < 25
        patient = np.arange(60) // 3
        repeated = X[patient] + X / 2, y[:20][patient]
        options = {"key": seed, "n_permutations": 19, "n_folds": 5, "n_lambdas": 24}
        for data, groups in (((X, y), None), (repeated, patient), (repeated, None)):
            yield js.permutation_test(*data, row_groups=groups, **options).p_value <= 0.05

    names = (
        "60 x 200 noise",
        "20 patients, each sampled 3 times, with `row_groups`",
        "The same without `row_groups`, which is a misuse",
    )
    rows = zip(names, map(mean_and_error, draws.of("chance", rejections)), strict=True)
    return table(["`permutation_test` on", "Rejected at 0.05"], list(map(list, rows)))


def speed(_draws):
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
    for part in (
        *(chance, scores.overlap, scores.held_out, scores.rvm_classes, scores.rvm_quantities),
        *(selection.false_discoveries, selection.other_designs, selection.real_columns),
        *(selection.forward, selection.forward_misspecified, selection.stability),
        *(families.joint_chance, families.joint_discoveries, speed),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", type=int, default=200, help="data sets or splits in each row")
    parser.add_argument("--resume", action="store_true", help="keep the last run's draws")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".* is at the small end")
    print(machine()["name"])
    for name in arguments.only:
        started, text = time.perf_counter(), PARTS[name](Draws(arguments.sets, arguments.resume))
        print(f"\n{name}, in {time.perf_counter() - started:.0f} s\n\n{text}", flush=True)
