"""Compile for an H100 without one, and model the times. Run it as `make gpu-check`.

Memory and kernels are the compiler's. Turns are counted on the CPU, in a narrower batch of the same
program. Seconds of running are modelled from those two, and were not measured. It fails if a
program needs more memory than it may have.
"""

import argparse
import re
import sys

import jax
from jax.extend.core import jaxpr_as_fun

from benchmarks import counting, datasets, h100, kernels, markdown, programs
from benchmarks.timing import fresh
from jaxsparse._runtime.policy import room
from tests import mapped
from tests.accelerator import accelerator_widths

STUDIES = {"lasso": 1000, "rvm": 2000}  # the splits that are asked for
FITS = ("fit_cv", "fit_path", "fit_rvm")
SUMMARY = [
    *("Data", "Program", "At once", "Peak GiB", "Estimated GiB", "Kernels", "Compiling here"),
    *("Counted on", "Modelled time"),
]
LOOPS = ["Loop", "Turns", "Kernels a turn", "MB a turn", "Share of time", "Dearest kernel"]


def examine(name, program, n_counted):
    """A row of the summary, the table of the program's loops, and whether it fits."""
    if program in programs.MODELS:
        function, arguments = programs.model_call(program, h100.MEMORY)
        few, width, n_counted, estimate = arguments, 1, 1, ""
        name = "{} x {}".format(*arguments[0].shape)
        if program == "many":
            return _uncounted(name, program, function, arguments)
    elif program in STUDIES:
        X, y = datasets.load(name)
        study = X, y, program, STUDIES[program], h100.MEMORY
        function, arguments, width = programs.study_call(*study)
        n_counted = min(width, n_counted or (16 if X.size < 10**7 else 4))
        few = programs.first_splits(arguments, n_counted)
        estimate = f"{width * programs.study_size(*study).split_bytes / 2**30:.1f}"
    else:
        function, arguments = programs.fit_call(*datasets.load(name), program, h100.MEMORY)
        few, width, n_counted, estimate = arguments, 1, 1, ""

    counts = counting.count(function, *few)
    numbered, size = counting.numbered(function, *arguments)
    assert size == len(counts.reached), "the counted batch has other loops"
    compiled, seconds = h100.compile_for_h100(jaxpr_as_fun(numbered), *jax.tree.leaves(arguments))
    loops, peak = kernels.loops(compiled.as_text(), counts), _peak(compiled)
    total = sum(loop.seconds for loop in loops)
    time = (
        f"{1000 * total / width:.1f} s for 1000" if program in STUDIES else f"{total * 1e3:.0f} ms"
    )
    row = [name, f"`mccv`, {program}" if program in STUDIES else f"`{program}`", width]
    row += [f"{peak / 2**30:.2f}", estimate, sum(len(loop.kernels) for loop in loops)]
    with accelerator_widths(h100.MEMORY):
        fits = peak <= room()
    return [*row, f"{seconds:.0f} s", n_counted, time], _describe(loops, total), fits


def _uncounted(name, program, function, arguments):
    """The compiler's figures alone. With counters in it, this program does not finish on a CPU."""
    compiled, seconds = h100.compile_for_h100(function, *arguments)
    peak, width = _peak(compiled), arguments[1].shape[1]
    row = [name, f"`{program}`", width, f"{peak / 2**30:.2f}", "", "", f"{seconds:.0f} s", ""]
    with accelerator_widths(h100.MEMORY):
        return [*row, "none"], "", peak <= room()


def _peak(compiled):
    return compiled.memory_analysis().temp_size_in_bytes


def _describe(loops, total):
    rows = [
        [
            " > ".join(re.findall(r"flow(\d+)", loop.name)) or "outside the solver",
            f"{loop.turns:.0f}",
            len(loop.kernels),
            f"{sum(kernel.bytes for kernel in loop.kernels) / 1e6:.1f}",
            f"{loop.seconds / total:.0%}",
            max(loop.kernels, key=lambda kernel: kernel.seconds).name,
        ]
        for loop in loops
        if loop.seconds > total / 100 and loop.kernels
    ]
    return markdown.table(LOOPS, rows)


def mapped_fits():
    """A row for each of the test suite's maps over one X, and whether all keep to their limits."""
    cases = {f"vmap({name})": case for name, case in mapped.OVER_OUTCOMES.items()}
    rows, passed = [], True
    for name, (function, shapes, limit) in (
        cases | {"vmap(vmap(fit_rvm))": mapped.TWICE_OVER}
    ).items():
        planned = programs.as_on_accelerator(function, h100.MEMORY)
        peak = _peak(h100.compile_for_h100(planned, *shapes, options=h100.DEFAULT_OPTIONS)[0])
        rows.append([f"`{name}`", f"{peak / 1e6:.0f}", f"{limit / 1e6:.0f}"])
        passed &= peak < limit
    return markdown.table(["Under a user's `jit`", "Peak MB", "Limit"], rows), passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [*STUDIES, *FITS, *programs.MODELS, "vmap"]
    parser.add_argument("--data", nargs="+", default=["arcene", "gisette_synthetic"])
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument(
        "--counted", type=int, help="splits to count turns on (default: 16, or 4 of a large X)"
    )
    options = parser.parse_args()
    rows, tables, too_large = [], [], []
    on_each = [own for own in options.only if own in (*STUDIES, *FITS)]
    names = datasets.available(options.data) if on_each else []
    cases = [(name, program) for name in names for program in on_each]
    cases += [(None, program) for program in options.only if program in programs.MODELS]
    for name, program in cases:
        row, loops, fits = fresh(examine, name, program, options.counted)
        print(f"\n{row[0]}, {program}: {row[-1]}, modelled\n\n{loops}", flush=True)
        rows.append(row)
        too_large += [] if fits else [f"{program} on {row[0]}"]
    tables.append(markdown.table(SUMMARY, rows))
    if "vmap" in options.only:
        table, passed = fresh(mapped_fits)
        tables.append(table)
        too_large += [] if passed else ["a map over outcomes"]
    print(f"\nCompiled for an H100 with {h100.MEMORY / 2**30:.0f} GiB, by JAX {jax.__version__}.")
    print("No time here was measured on a GPU.\n\n" + "\n\n".join(tables))
    if too_large:
        sys.exit(f"Too much memory: {', '.join(too_large)}")


if __name__ == "__main__":
    main()
