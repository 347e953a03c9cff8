"""Run benchmarks, as `make bench ARGS="PART ..."`.

Each part prints a Markdown table, and keeps it and its rows in benchmarks/results/. The exit status
says whether every check held.
"""

import argparse
import functools
import sys
import warnings

import numpy as np

import jaxsparse as js
from benchmarks import analysis, promises, speed
from benchmarks.group_discoveries import group_discoveries, ordered_discoveries
from benchmarks.harness import RESULTS, Draws, Journal, any_failed, fresh, machine, table_of
from benchmarks.head import HEAD
from benchmarks.outcomes import OUTCOMES
from benchmarks.problems import Unavailable
from benchmarks.subsets import PROBES, SUBSETS

SIMULATIONS = {
    part: {own.__name__: own for own in tables}
    for part, tables in {
        "analysis": analysis.ANALYSIS,
        "inference": promises.INFERENCE,
        "selection": (*promises.SELECTION, group_discoveries, ordered_discoveries),
        "subsets": SUBSETS,
    }.items()
}
PARTS = speed.PARTS | {"outcomes": OUTCOMES, "probes": PROBES, "head": HEAD} | SIMULATIONS


def summary(rows):
    """Of each column of ratios to a peer."""
    mean, worst = {"Case": "**Geometric mean**"}, {"Case": "**Worst**"}
    for column in {column for row in rows for column in row if "imes faster" in column}:
        ratios = [row[column] for row in rows if column in row]
        mean[column], worst[column] = float(np.exp(np.mean(np.log(ratios)))), min(ratios)
    return [mean, worst]


def measure(part, names, options):
    """The part's text, and whether its checks held."""
    # A journal for each case, so that running one again leaves the others to be resumed.
    journals = ((n, Journal(RESULTS / part / f"{n}.jsonl", options.resume)) for n in names)
    if part in SIMULATIONS:
        tables = []
        for name, journal in journals:
            make = functools.partial(PARTS[part][name], Draws(journal, options.sets))
            tables.append(f"{name}\n\n{journal.of(f'table of {options.sets}', make)}")
            print(tables[-1], file=sys.stderr, flush=True)
        return "\n\n".join(tables), True
    rows = []
    for name, journal in journals:
        jit = [True] * (part == "wide" and options.jit)
        run = functools.partial(fresh, PARTS[part][name], *jit)
        try:
            rows.append({"Case": name} | journal.of("with jit" if jit else "row", run))
        except Unavailable as error:
            print(f"Skipping {name}: {error}", file=sys.stderr)
        else:
            print(table_of(rows[-1:]).splitlines()[-1], file=sys.stderr, flush=True)
    more = summary(rows) if part in ("defaults", "wide") else []
    return table_of(rows + more), bool(rows) and not any_failed(rows)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{part}: {', '.join(cases)}" for part, cases in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="default: all but answers and the simulations")
    add("--only", nargs="+", metavar="CASE", help="some of the parts' cases")
    add("--resume", action="store_true", help="keep what the last run measured")
    add("--jit", action="store_true", help="wide: time each call under jit too")
    add("--sets", type=int, default=200, help="simulations: data sets or splits in each row")
    options = parser.parse_args()
    parts = options.parts or [part for part in PARTS if part not in ("answers", *SIMULATIONS)]
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no part {min(unknown)}; there are {', '.join(PARTS)}")
    if unknown := set(options.only or ()) - {name for part in parts for name in PARTS[part]}:
        parser.error(f"no case {min(unknown)} in {', '.join(parts)}; --help lists them")

    warnings.simplefilter("ignore", js.ConvergenceWarning)  # the tables count them
    hardware, passed = fresh(machine), True
    for part in parts:
        if names := [name for name in PARTS[part] if not options.only or name in options.only]:
            text, held = measure(part, names, options)
            (RESULTS / f"{part}.md").write_text(f"{hardware}\n\n{text}\n")
            print(f"\n## {part}\n\n{hardware}\n\n{text}\n", flush=True)
            passed &= held
    sys.exit(0 if passed else "A check failed, or a part had no data.")


if __name__ == "__main__":
    main()
