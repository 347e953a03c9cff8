"""Many kinds of problem, each against its fastest peer on one core. Run it as `make bench-wide`.

Both sides get the default grid, or the part of it that the peer finishes. The table, a plot and
the raw figures go to benchmarks/results/wide.md, .png and .json.
"""

import argparse
import json

from benchmarks import datasets, markdown, models, wide_report, workloads
from benchmarks.timing import fresh, machine
from benchmarks.wide_fits import measure
from benchmarks.wide_peers import rivals
from benchmarks.wide_problems import CASES, ROWS

PARTS = workloads.PARTS | models.PARTS


def run_case(name, options):
    theirs = rivals(name, options.cap, options.reuse_peers)
    row = {"name": name, "peers": theirs}
    for function in wide_report.FUNCTIONS:
        count = theirs.get(function, {"points": 100})["points"]
        lambdas = theirs["lambdas"][:count] if count < 100 else None
        row[function] = measure(name, function, False, lambdas, options.cap)
        if "seconds" in row[function] and not options.no_jit:
            row[f"{function} jit"] = measure(name, function, True, lambdas, options.cap)
    return row


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*CASES, "rows", *PARTS]
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
    )
    parser.add_argument(
        "--cap", type=float, default=60, help="seconds after which any one call is given up"
    )
    parser.add_argument(
        "--reuse-peers", action="store_true", help="take the peers' times from an earlier run"
    )
    parser.add_argument("--no-jit", action="store_true", help="time eager calls only")
    return parser.parse_args()


def main():
    options, rows, scaling, others = parse_arguments(), [], [], []
    hardware = fresh(machine)
    title = f"{hardware['name']}; JAX {hardware['jax']}. Peers run on one core."
    print(title, flush=True)
    for name in options.only:
        if name == "rows":
            scaling = [measure(size, "fit_path", False, None, options.cap) for size in ROWS]
        elif name in PARTS:
            others.append(PARTS[name]())
            print(others[-1], flush=True)
        elif CASES[name].dataset is None or datasets.can_load(CASES[name].dataset):
            rows.append(run_case(name, options))
            print(markdown.row(wide_report.race_cells(rows[-1])), flush=True)

    text = "\n\n".join([wide_report.report(rows, scaling), *others])
    print(f"\n{text}")
    datasets.RESULTS.mkdir(exist_ok=True)
    (datasets.RESULTS / "wide.md").write_text(f"{title}\n\n{text}\n")
    record = {"machine": hardware, "rows": rows, "scaling": scaling}
    (datasets.RESULTS / "wide.json").write_text(json.dumps(record, indent=1))
    if rows:
        wide_report.plot(rows, datasets.RESULTS / "wide.png")


if __name__ == "__main__":
    main()
