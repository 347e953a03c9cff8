"""Every speed and memory target, beside its peer. Run it as `make bench`."""

import argparse
import json

import numpy as np

from benchmarks import datasets, first_calls, fits, markdown, peers, studies
from benchmarks.timing import CORES, fresh, machine

HEADER = ("Measurement", "Data", "jaxsparse", "Peer", "Ratio", "Target", "Of product rate")
_LASSO_PEERS = ("glmnet", "adelie")
_FASTRVM_SPLITS = {"saheart": 20, "arcene": 12, "madelon": 3}


class Report:
    """The table, printed a row at a time because the whole takes long."""

    def __init__(self):
        self.machine, self.rows = fresh(machine), []
        rate = self.machine["flops_per_second"] / 1e9
        print(f"{self.machine['name']}; JAX {self.machine['jax']}; {rate:.0f} GFLOP/s in products")
        for peer in peers.NAMES:
            print(peer, peers.version(peer) if peers.installed(peer) else "is not installed")
        print(f"A peer marked * has its one-core time divided by {CORES}. Others run on one core.")
        print(f"\n{markdown.table(HEADER)}")

    def add(self, what, name, ours, peer="", ratio="", target="", share=""):
        self.rows.append(
            dict(zip(HEADER, (what, name, ours, peer, ratio, target, share), strict=True))
        )
        print(markdown.row(self.rows[-1].values()), flush=True)

    def race(self, what, name, ours, rivals, target):
        """Our time against the fastest rival's, with each side's accuracy.

        Speed counts only where our answers are `sound`.
        """
        share = ours.get("flops", 0) / ours["seconds"] / self.machine["flops_per_second"]
        cells = ["no peer", "", ""]
        if rivals:
            ratio = min(rival["seconds"] for rival in rivals.values()) / ours["seconds"]
            listed = "; ".join(f"{peer} {_describe(rival)}" for peer, rival in rivals.items())
            cells = [listed, f"{ratio:.1f}", _verdict(f"{target}", ratio >= target)]
        if not ours["sound"]:
            cells[-1] = "**missed: our answers failed their check**"
        self.add(what, name, _describe(ours), *cells, f"{share:.0%}" if share else "")

    def limit(self, what, name, value, limit, unit):
        target = _verdict(f"{limit} {unit}", value <= limit) if limit else ""
        self.add(what, name, f"{value:.1f} {unit}", target=target)


def _verdict(target, met):
    return f"{target}: {'met' if met else '**missed**'}"


def _duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def _describe(side):
    accuracy = f"kkt {side['kkt']:.1e}" if "kkt" in side else side.get("accuracy")
    if side.get("points", 100) < 100:
        accuracy += f", stopped at {side['points']} lambdas"
    return _duration(side["seconds"]) + (f" ({accuracy})" if accuracy else "")


def _on_every_core(rival):
    return rival | {"seconds": rival["seconds"] / CORES}


def _lasso_study(report, name, ratio, rivals, what, target):
    timed, audit = fresh(studies.study, name, "lasso", ratio), fresh(studies.audit, name, ratio)
    same_choice = np.isclose(audit["first_lam"], timed["first_lam"], rtol=1e-4, atol=0)
    certified = timed["certified"] and audit["certified"]
    ours = {
        "seconds": timed["seconds"] / studies.PATHS_PER_SPLIT,
        "kkt": audit["kkt"],
        "sound": timed["converged"] == timed["n_splits"] and certified and same_choice,
    }
    if ratio == 0.01:
        ours["flops"] = fresh(studies.work, name, "lasso") / studies.PATHS_PER_SPLIT
    theirs = {
        f"{peer}*": _on_every_core(fresh(studies.peer_folds, name, peer, ratio))
        for peer in filter(peers.installed, rivals)
    }
    report.race(what, name, ours, theirs, target)
    return timed


def _cross_validation(report, name, ratio, what, target):
    ours = fresh(fits.cv, name, ratio)
    theirs = {"glmnet": fresh(fits.peer_cv, name, ratio)} if peers.installed("glmnet") else {}
    report.race(what, name, ours, theirs, target)
    return ours


def lasso(report, name):
    timed = _lasso_study(report, name, 0.01, _LASSO_PEERS, "A lasso path in `mccv`", 12)
    report.limit("Compiling `mccv`, lasso", name, timed["compile"], 10, "s")
    limit = {"arcene": 2, "gisette_like": 4}.get(name)
    report.limit("Peak memory of `mccv`, lasso", name, timed["gib"], limit, "GiB")
    if name == "arcene":
        longer = fresh(studies.study, name, "lasso", 0.01, 10)
        report.limit("The same, with ten times the splits", name, longer["gib"], limit, "GiB")


def rvm(report, name):
    ours = fresh(studies.study, name, "rvm")
    ours["sound"] = ours["converged"] == ours["n_splits"]
    ours["flops"], theirs = fresh(studies.work, name, "rvm"), {}
    if name in _FASTRVM_SPLITS and peers.installed("fastrvm"):
        both = fresh(studies.against_fastrvm, name, _FASTRVM_SPLITS[name])
        ours["accuracy"] = f"log evidence {both['our_log_evidence']:.2f}"
        ours["sound"] &= both["our_log_evidence"] >= both["log_evidence"] - 0.5
        cycling = f"; {both['n_cycling']} of {both['n_splits']} cycled" if both["n_cycling"] else ""
        theirs["fastrvm*"] = _on_every_core(both) | {
            "accuracy": f"{both['log_evidence']:.2f}{cycling}"
        }
    report.race("An RVM in `mccv`", name, ours, theirs, 8 if name == "saheart" else 50)
    if name == "gisette_like":
        report.limit("The same, in seconds a fit", name, ours["seconds"], 1.5, "s")
    report.limit("Compiling `mccv`, RVM", name, ours["compile"], 10, "s")
    limit = {"arcene": 2, "gisette_like": 4}.get(name)
    report.limit("Peak memory of `mccv`, RVM", name, ours["gib"], limit, "GiB")


def cv(report, name):
    ours = _cross_validation(report, name, 0.01, "`fit_cv`, 10 folds", 3)
    report.limit("Compiling `fit_cv`", name, ours["compile"], 10, "s")


def path(report, name):
    ours = fresh(fits.path, name)
    theirs = {p: fresh(fits.peer_path, name, p) for p in filter(peers.installed, _LASSO_PEERS)}
    report.race("One `fit_path`", name, ours, theirs, 1)
    report.limit("Compiling `fit_path`", name, ours["compile"], 10, "s")


def compiling(report, name):
    if name == "arcene":
        for function in ("fit_glm", "fit_rvm", "tune_penalty"):
            seconds = fresh(fits.compiling, name, function)
            report.limit(f"Compiling `{function}`", name, seconds, 10, "s")
        report.limit("Compiling `mccv`, both", name, fresh(studies.default_compile, name), 10, "s")


def long_grid(report, name):
    if name in ("saheart", "madelon"):  # the sets with more training rows than columns
        _lasso_study(report, name, 1e-4, ["glmnet"], "A path in `mccv`, to 1e-4", 1)
        _cross_validation(report, name, 1e-4, "`fit_cv`, to 1e-4", 1)


def gradients(report, name):
    if name in ("arcene", "madelon"):
        for function in ("fit_glm", "fit_path", "fit_rvm"):
            times = fresh(fits.gradient, name, function)
            ratio = times["both"]["seconds"] / times["value"]["seconds"]
            sides = _describe(times["both"]), f"value alone {_describe(times['value'])}"
            verdict = _verdict("at most 2", ratio <= 2)
            report.add(f"Value and gradient, `{function}`", name, *sides, f"{ratio:.1f}", verdict)


def probes(report, name):
    if name == "gisette_like":
        mapped, loop = (fresh(fits.probes, name, mapped) for mapped in (True, False))
        report.race(f"`vmap(fit_path)`, {fits.N_PROBES} outcomes", name, mapped, {"loop": loop}, 1)
        report.limit("Its peak memory", name, mapped["gib"], 4, "GiB")


def scaling(report):
    base = fresh(fits.scaled, 2000, 2000)
    for what, shape in (("rows", (20000, 2000)), ("columns", (2000, 20000))):
        large = fresh(fits.scaled, *shape)
        supports = f"{large['support']} features against {base['support']}"
        for unit, field, limit in (("time", "seconds", 15), ("memory", "gib", 10)):
            label = f"Ten times the {what}: {unit} ({supports})"
            report.limit(label, "2000 x 2000", large[field] / base[field], limit, "times")


def first(report):
    for name in filter(datasets.can_load, first_calls.NAMES):
        for function in first_calls.CALLS:
            seconds = fresh(first_calls.first_call, function, name)
            report.limit(
                f"First `{function}`", name, seconds, first_calls.target(function, name), "s"
            )
    report.limit(
        "First `fit_cv` on 12 shapes", "simulated", fresh(first_calls.twelve_shapes), 10, "s"
    )
    report.limit("`make demo`", "simulated", first_calls.demo(), 25, "s")


# These choose their own data.
WHOLE_PARTS = {"first": first, "scaling": scaling}
PARTS = {
    part.__name__: part for part in (lasso, rvm, cv, path, compiling, long_grid, gradients, probes)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=datasets.NAMES, default=datasets.NAMES)
    parser.add_argument("--only", nargs="+", choices=[*WHOLE_PARTS, *PARTS])
    options = parser.parse_args()
    names, report = datasets.available(options.data), Report()
    for part in options.only or [*WHOLE_PARTS, *PARTS]:
        if part in WHOLE_PARTS:
            WHOLE_PARTS[part](report)
        else:
            for name in names:
                PARTS[part](report, name)
    datasets.RESULTS.mkdir(exist_ok=True)
    record = {"machine": report.machine, "rows": report.rows}
    (datasets.RESULTS / "speed.json").write_text(json.dumps(record, indent=1))


if __name__ == "__main__":
    main()
