"""Test and time the default device, within a budget. Run it as `make gpu-run`.

It runs a short test of every family, the paper's protocol, and a profile, and needs no network and
no data. Results go to $OUT, or else benchmarks/results/, as they come. It fails if a check does, or
if a test of a family had no time. A study that the budget does not reach is only reported.
"""

import argparse
import collections
import functools
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import jaxsparse as js
from benchmarks import harness, problems
from benchmarks.audit import audit_fit, audit_rvm, audit_study
from benchmarks.harness import Journal, duration, fresh, once, table_of
from benchmarks.problems import case, simulated

TESTS = {
    "binomial": simulated(200, 500),
    "sparse": case(problems.text, 400, 2000, 20, 1),
    "rvm": case(problems.simulate, 200, 500, problems.independent),
    "gaussian": simulated(400, 50, family="gaussian"),
    "poisson": simulated(400, 50, family="poisson", signal=0.8),
    "multinomial": case(problems.classes, 200, 50, 0.5, 3, family="multinomial"),
    "cox": case(problems.survival, 200, 50, 0.5, family="cox"),
}
N_SPLITS = 1000
_SMALL, _LARGE = 10**4, 10**7  # numbers in X
_LONGEST_TRACE = 15  # seconds


def short_test(journal, name):
    """Two runs need not repeat bit for bit, so that is reported but not required."""
    (X, y), options = TESTS[name].load(), TESTS[name].options
    if name == "rvm":
        fit, check = functools.partial(js.fit_rvm, recalibrate=False), audit_rvm
    else:
        fit, check = js.fit_cv, audit_fit
    (one, first), (other, seconds) = (once(lambda: fit(X, y, **options)) for _ in range(2))
    pairs = zip(*map(jax.tree.leaves, (one, other)), strict=True)
    same = all(np.asarray(a).tobytes() == np.asarray(b).tobytes() for a, b in pairs)
    row = {"Test": name, "First call": duration(first), "Again": duration(seconds)}
    row |= {"Repeats bit for bit": "yes" if same else "no"}
    journal.write(name, [row | {"Certified": check(other, X, y, **options)["certified"]}])


def study(journal, name, method, platform, until):
    """A small batch, and then as many splits as its rate allows by `until`."""
    if platform:
        jax.config.update("jax_platforms", platform)
    (X, y), device = problems.load(name), jax.default_backend()
    label, is_large = f"{name}, {method}, {device}", X.size > _LARGE

    def run(n_splits):
        options = {"protocol": "paper", "lambda_min_ratio": 0.01, "progress": False}
        return js.mccv(X, y, methods=[method], n_splits=n_splits, **options)

    def measure(n_splits):
        found = run(n_splits)
        seconds = found[method].seconds
        row = {"Study": label, "Splits": n_splits, "Run": duration(seconds)}
        row |= {f"{N_SPLITS} at that rate": f"{seconds * N_SPLITS / n_splits:.1f} s"}
        row |= {"Compiling": duration(found.compile_seconds), "Peak GiB": harness.peak_gib()}
        row |= {"Mean AUC": float(found[method].auc.mean()), "Converged": bool(found.converged)}
        if method == "lasso":  # a study keeps no RVM's precisions, which its certificate needs
            row["Certified"] = audit_study(found, X, y, 3 if is_large else 32)["certified"]
        journal.write(f"{label}, {n_splits}", [row])
        return seconds

    few = harness.CORES if device == "cpu" else 16 if is_large else 64
    seconds, whole = once(lambda: measure(few))
    # Another width compiles again, and the lasso's profile runs again.
    left = until - time.time() - (whole - seconds) - seconds * (method == "lasso")
    count, traced = min(N_SPLITS, int(left / seconds * few)), few
    if count >= 2 * few:
        seconds = measure(count)
        if device != "cpu" and seconds < min(_LONGEST_TRACE, until - time.time()):
            traced = count
    # A CPU records each step of each small loop, too many to collect unless X is small.
    if method == "lasso" and (device != "cpu" or X.size < _SMALL) and not platform:
        journal.write(f"profile of {label}", profile(f"{label}, {traced} splits", run, traced))


def profile(label, run, n_splits):
    """The dearest kernels, and the share of the time from the first to the last that any ran."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            run(n_splits)
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    events = sorted(_kernels(trace))
    if not events:
        return [{"Profile": label, "Kernel": "the profiler recorded none"}]
    spent, busy, reached = collections.Counter(), 0, 0
    for start, end, name in events:
        spent[name] += end - start
        busy += max(0, end - max(start, reached))
        reached = max(reached, end)
    calls = collections.Counter(name for *_, name in events)
    share = f"busy {busy / (reached - events[0][0]):.0%}"
    return [{"Profile": label, "Kernel": "all", "Calls": len(events), "Share": share}] + [
        {"Profile": "", "Kernel": f"`{name[:80]}`", "Calls": calls[name]}
        | {"Share": f"{own / spent.total():.1%}"}
        for name, own in spent.most_common(12)
    ]


def _kernels(trace):
    on_cpu = jax.default_backend() == "cpu"
    # A CPU's trace has the loops too, and its runtime's own calls, around their kernels.
    wrappers = ("while", "cond", "call", "end:", "np.")
    for plane in trace.planes:
        if plane.name.startswith("/host:CPU" if on_cpu else "/device:GPU"):
            for line in plane.lines:
                if on_cpu or line.name.startswith("Stream"):
                    for event in line.events:
                        name = event.name
                        if not on_cpu or not (name.startswith(wrappers) or name[:1].isupper()):
                            yield event.start_ns, event.start_ns + event.duration_ns, name


def report(journal, hardware):
    """Write a table for each kind of row, and return the text and the rows."""
    rows, kinds = [row for rows in journal.read().values() for row in rows], {}
    for row in rows:
        kinds.setdefault(next(iter(row)), []).append(row)
    text = "\n\n".join([hardware, *map(table_of, kinds.values())])
    journal.path.with_suffix(".md").write_text(text + "\n")
    return text, rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--budget", type=float, default=450, help="seconds for everything (default: 450)")
    add("--data", nargs="*", default=list(problems.GENERATED), help="sets, as in `load_dataset`")
    add("--tests", nargs="*", choices=TESTS, default=list(TESTS))
    add("--cpu", action="store_true", help="run each study on the CPU too, for comparison")
    options = parser.parse_args()
    end = time.time() + options.budget
    journal = Journal(Path(os.environ.get("OUT") or harness.RESULTS) / "gpu_run.jsonl")
    hardware = fresh(harness.machine)
    print(hardware, flush=True)

    def attempt(label, limit, function, *arguments):
        try:
            if time.time() >= limit:
                raise TimeoutError
            fresh(function, journal, *arguments, timeout=limit - time.time())
        except TimeoutError:
            failed = {"Ran": False} if function is short_test else {}
            journal.write(f"{label} ended", [{"Unfinished": label, "Why": "no time"} | failed])
        except Exception as error:  # the other results are still wanted
            traceback.print_exc()
            why = {"Why": type(error).__name__, "Ran": False}
            journal.write(f"{label} ended", [{"Unfinished": label} | why])
        report(journal, hardware)
        print(f"{label}: {end - time.time():.0f} s left", flush=True)

    # The tests mostly compile, so they share the device. The studies are timed, so each has it all.
    limit = end - options.budget * 2 / 3 * bool(options.data)
    with (
        mock.patch.dict(os.environ, XLA_PYTHON_CLIENT_PREALLOCATE="false"),
        ThreadPoolExecutor(max(1, harness.CORES // 2)) as pool,
    ):
        list(pool.map(lambda name: attempt(name, limit, short_test, name), options.tests))
    studies = [
        (name, method, platform)
        for platform in [None, "cpu"][: 1 + options.cpu]
        for method in ("lasso", "rvm")
        for name in options.data
    ]
    shares = [2 if method == "lasso" else 1 for _, method, _ in studies]
    for i, own in enumerate(studies):
        now = time.time()
        share = (end - now) * shares[i] / sum(shares[i:])
        # One that overruns is ended, lest it starve the rest. Its rows so far are kept.
        limit = min(end, now + 1.5 * share)
        attempt(", ".join(filter(None, own)), limit, study, *own, now + share)

    text, rows = report(journal, hardware)
    print(f"\n{text}\n\nWritten to {journal.path.with_suffix('.md')}")
    sys.exit("A check failed." if harness.any_failed(rows) else 0)


if __name__ == "__main__":
    main()
