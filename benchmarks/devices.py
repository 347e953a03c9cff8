"""The study on the CPU against the GPU, at growing batches. Run it as `make bench-devices`."""

import argparse
import json
import warnings

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxsparse as js
from benchmarks import datasets, markdown, studies
from benchmarks.timing import fresh, machine, peak_gib

PLATFORMS = {"CPU": "cpu", "GPU": "cuda"}
METHODS = ("lasso", "rvm")
BATCHES = (2, 8, 32, 128, 512, 2048, 8192)
COLOURS = {"CPU": "black", "GPU": "#009E73"}


def hardware(device):
    """The device's name and product rate, or None if JAX cannot start it."""
    jax.config.update("jax_platforms", PLATFORMS[device])
    try:
        jax.devices()
    except (RuntimeError, AssertionError):  # JAX asserts, where it has no CUDA plugin at all
        print(f"JAX finds no {device}. An NVIDIA one needs the extra cuda or cuda12.")
        return None
    return machine()


def series(device, name, method, budget):
    """Times at growing batches, until the next would pass `budget` seconds; and the last fits."""
    jax.config.update("jax_platforms", PLATFORMS[device])
    warnings.filterwarnings("ignore", ".* is at the small end")
    X, y = datasets.load(name)
    rows = []
    for n_splits in BATCHES:
        study = js.mccv(
            X, y, protocol="paper", methods=[method], n_splits=n_splits, lambda_min_ratio=0.01
        )
        result = study[method]
        rows.append(
            {
                "n_splits": n_splits,
                "at_once": studies.splits_at_once(name, method, n_splits),
                "compile": study.compile_seconds,
                "seconds": result.seconds,
                "gib": peak_gib(),
                "converged": int(result.converged.sum()),
            }
        )
        if 4 * result.seconds > budget:
            break
    return rows, result


def agreement(first, second):
    """How far two devices' results agree, over the splits that both ran."""
    common = slice(min(len(first.auc), len(second.auc)))
    supports = [result.coef[common] != 0 for result in (first, second)]
    same_support = float(np.mean(np.all(supports[0] == supports[1], axis=1)))
    auc_gap = float(np.mean(np.abs(first.auc[common] - second.auc[common])))
    # In float32, rounding can flip a near tie between two lambdas or two features.
    agree = same_support >= 0.5 and auc_gap <= 0.01
    return {"same_support": same_support, "auc_gap": auc_gap, "agree": agree}


def measure(name, method, devices, budget):
    runs = {device: fresh(series, device, name, method, budget) for device in devices}
    return {
        "data": name,
        "method": method,
        "times": {device: rows for device, (rows, _) in runs.items()},
        "agreement": agreement(runs["CPU"][1], runs["GPU"][1]) if "GPU" in runs else None,
    }


def table(machines, cases):
    """The whole record, as Markdown."""

    def cells(rows, n_splits):
        if rows is None:
            return ["not measured", "", "", ""]
        for row in rows:
            if row["n_splits"] == n_splits:
                failed = n_splits - row["converged"]
                run = f"{row['seconds']:.3g} s" + (f" ({failed} not converged)" if failed else "")
                return [run, row["at_once"], f"{row['compile']:.1f} s", f"{row['gib']:.1f} GiB"]
        return ["past the budget", "", "", ""]

    times, verdicts = [], []
    for case in cases:
        label = [case["data"], case["method"]]
        for n_splits in BATCHES[: max(map(len, case["times"].values()))]:
            sides = (cells(case["times"].get(device), n_splits) for device in PLATFORMS)
            times.append([*label, n_splits, *(cell for side in sides for cell in side)])
        if found := case["agreement"]:
            verdict = "yes" if found["agree"] else "**no**"
            verdicts.append(
                [*label, verdict, f"{found['same_support']:.0%}", f"{found['auc_gap']:.4f}"]
            )
    per_device = [
        f"{d} {what}" for d in PLATFORMS for what in ("run", "at once", "compile", "peak memory")
    ]
    parts = [
        "; ".join(f"{d}: {m['name'] if m else 'not measured'}" for d, m in machines.items()),
        markdown.table(["Data", "Method", "Splits", *per_device], times),
        markdown.table(
            ["Data", "Method", "Devices agree", "Same support", "Mean AUC gap"], verdicts
        )
        if verdicts
        else "Agreement between the devices is not measured.",
    ]
    return "\n\n".join(parts) + "\n"


def plot(machines, cases):
    """Throughput against batch size."""
    figure = Figure(figsize=(4 * len(METHODS), 3 * len(cases) / len(METHODS)), layout="constrained")
    for axes, case in zip(
        figure.subplots(len(cases) // len(METHODS), len(METHODS)).flat, cases, strict=True
    ):
        for device in PLATFORMS:
            rows = case["times"].get(device, [])
            sizes = [row["n_splits"] for row in rows]
            rates = [row["n_splits"] / row["seconds"] for row in rows]
            label = machines[device]["name"] if rows else f"{device}: not measured"
            axes.loglog(sizes, rates, "o-", color=COLOURS[device], label=label)
        axes.set(
            title=f"{case['data']}, {case['method']}",
            xlabel="splits in the call",
            ylabel="splits a second",
        )
        # Whole decades, so that noise does not look like a trend.
        low, high = np.log10(axes.dataLim.intervaly)
        axes.set_ylim(10 ** np.floor(low - 0.1), 10 ** np.ceil(high + 0.1))
        axes.set_xticks(BATCHES, map(str, BATCHES))
        axes.set_xticks([], minor=True)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", nargs="+", help="default: arcene, and gisette or gisette_synthetic"
    )
    parser.add_argument(
        "--budget", type=float, default=120, help="the most seconds for one batch (default: 120)"
    )
    options = parser.parse_args()
    names = datasets.available(
        options.data
        or ["arcene", "gisette" if datasets.can_load("gisette") else "gisette_synthetic"]
    )
    machines = {device: fresh(hardware, device) for device in PLATFORMS}
    devices = [device for device in PLATFORMS if machines[device]]
    cases = []
    for name in names:
        for method in METHODS:
            print(f"Measuring {name}, {method}...", flush=True)
            cases.append(measure(name, method, devices, options.budget))

    datasets.RESULTS.mkdir(exist_ok=True)
    record = json.dumps({"machines": machines, "cases": cases}, indent=1)
    (datasets.RESULTS / "devices.json").write_text(record)
    (datasets.RESULTS / "devices.md").write_text(table(machines, cases))
    plot(machines, cases).savefig(datasets.RESULTS / "devices.png", dpi=150)
    print(f"\n{table(machines, cases)}\nWrote devices.json, .md and .png in {datasets.RESULTS}")


if __name__ == "__main__":
    main()
