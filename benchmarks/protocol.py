"""The paper's protocol on real data, against the peers' results. Run it as `make protocol`."""

import argparse
import sys
import warnings

import numpy as np

import jaxsparse as js
from benchmarks import datasets, peers, studies

N_SPLITS = {"saheart": 1000, "arcene": 100}
# The same protocol on glmnet 5.0 and on fastrvm: the number of splits, and the means over them.
REFERENCE = {
    ("saheart", "lasso"): (300, {"mce": 0.312, "auc": 0.765, "n_selected": 6.2}),
    ("saheart", "rvm"): (300, {"mce": 0.309, "auc": 0.766, "n_selected": 5.8}),
    ("arcene", "lasso"): (100, {"mce": 0.278, "auc": 0.794, "n_selected": 31}),
    ("arcene", "rvm"): (60, {"mce": 0.301, "auc": 0.759, "n_selected": 16.7}),
}


def scores(name):
    """Whether each mean is within three standard errors of the peer's, drawn on other splits."""
    study = js.mccv(*datasets.load(name), protocol="paper", n_splits=N_SPLITS[name])
    for method in study:
        result, (n_theirs, means) = study[method], REFERENCE[name, method]
        for field, theirs in means.items():
            ours = getattr(result, field)
            error = ours.std(ddof=1) * np.sqrt(1 / len(ours) + 1 / n_theirs)
            gap = (ours.mean() - theirs) / error
            yield (
                f"{method} {field}: {ours.mean():.3f} against {theirs}, {gap:+.1f} standard errors",
                abs(gap) <= 3,
            )
        yield _converged(method, result)


def evidence(name):
    if not peers.installed("fastrvm"):
        yield "log evidence: not compared, because fastrvm is not installed", False
        return
    both = studies.against_fastrvm(name, 60)
    ours, theirs = both["our_log_evidence"], both["log_evidence"]
    yield (
        f"log evidence over 60 splits: {ours:.2f} against fastrvm's {theirs:.2f} "
        f"(which hit its cap on {both['n_cycling']})",
        ours >= theirs - 0.5,
    )


def termination(name):
    yield _converged(
        "rvm", js.mccv(*datasets.load(name), protocol="paper", methods=["rvm"], n_splits=300)["rvm"]
    )


def _converged(method, result):
    count, total = result.converged.sum(), len(result.converged)
    return (
        f"{method}: {count} of {total} splits converged in {result.seconds:.1f} s",
        count == total,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=N_SPLITS, default=list(N_SPLITS))
    warnings.filterwarnings("ignore", ".* is at the small end")
    all_met = True
    for name in datasets.available(parser.parse_args().data):
        for check in (scores, evidence, termination):
            for line, met in check(name):
                print(f"{'met   ' if met else 'MISSED'} {name}, {line}", flush=True)
                all_met &= met
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
