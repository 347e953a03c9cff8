"""The tables and the plot of `make bench-wide`."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks import markdown

FUNCTIONS = ("fit_path", "fit_cv")
_MEAN_TARGETS = {"fit_path": 2, "fit_cv": 5}
_JIT_TARGET, _ROWS_TARGET = 1.5, 12


def speed_up(row, function):
    """The peer's time over ours; NaN without both. A call over the cap counts as the cap."""
    return _seconds(row["peers"].get(function)) / _seconds(row.get(function))


def slowest_first(rows):
    def worst(row):
        ratios = [speed_up(row, function) for function in FUNCTIONS]
        return min((ratio for ratio in ratios if not np.isnan(ratio)), default=0)

    return sorted(rows, key=worst)


def report(rows, scaling):
    """Markdown: warm times against the peers, then `jit` and first calls, then the targets."""
    rows, parts = slowest_first(rows), []
    if rows:
        header = ["Problem", "Shape", "`fit_path`", "Peer", "Times faster"]
        header += ["`fit_cv`", "Peer", "Times faster", "kkt: ours, the peer's"]
        parts.append(markdown.table(header, map(race_cells, rows)))
        header = ["Problem"]
        for function in FUNCTIONS:
            header += [f"`{function}` under `jit`", "Over eager", "First call: eager, `jit`"]
        parts.append(markdown.table(header, map(_jit_cells, rows)))
    verdicts = [*_verdicts(rows), *_scaling_verdict(scaling)]
    return "\n\n".join([*parts, markdown.table(["Measure", "Found", "Target"], verdicts)])


def race_cells(row):
    cells = [row["name"], "{} x {}".format(*row["peers"]["shape"])]
    for function in FUNCTIONS:
        ours, peer, ratio = row.get(function), row["peers"].get(function), speed_up(row, function)
        theirs = f"{peer['peer']} {_time(peer)}" if peer else "none finished"
        theirs += f", {peer['points']} lambdas" if peer and peer["points"] < 100 else ""
        bound = "under " * ("over" in (ours or {}))
        cells += [_time(ours), theirs, "" if np.isnan(ratio) else f"{bound}{ratio:.3g}"]
    ours = [side["kkt"] for side in _measurements(row) if "kkt" in side]
    theirs = [row["peers"][function]["kkt"] for function in FUNCTIONS if function in row["peers"]]
    return [*cells, ", ".join(f"{max(kkt):.0e}" if kkt else "none" for kkt in (ours, theirs))]


def plot(rows, file):
    rows = slowest_first(rows)[::-1]
    figure = Figure(figsize=(7, 1.5 + 0.24 * len(rows)), layout="constrained")
    ax = figure.subplots()
    for function, marker, colour in zip(FUNCTIONS, "os", ("#0072B2", "#D55E00"), strict=True):
        ratios = [speed_up(row, function) for row in rows]
        ax.plot(ratios, range(len(rows)), marker, color=colour, label=function)
    ax.axvline(1, color="0.2", linewidth=1)
    ax.set(xscale="log", xlabel="times faster than the fastest peer, warm", ylim=(-1, len(rows)))
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    ax.set_yticks(range(len(rows)), [row["name"] for row in rows])
    ax.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(file, dpi=120)


def _seconds(side):
    return side.get("seconds", side.get("over", np.nan)) if side else np.nan


def _duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def _time(side, field="seconds"):
    if not side:
        return "not run"
    if field not in side:
        return f"**over {side['over']:g} s**" if "over" in side else "**error**"
    failed = field == "seconds" and not side.get("sound", "peer" in side)
    return _duration(side[field]) + " (**not certified**)" * failed


def _measurements(row):
    return [row[key] for name in FUNCTIONS for key in (name, f"{name} jit") if key in row]


def _jit_ratio(row, function):
    return _seconds(row.get(f"{function} jit")) / _seconds(row.get(function))


def _jit_cells(row):
    cells = [row["name"]]
    for function in FUNCTIONS:
        sides, ratio = (row.get(function), row.get(f"{function} jit")), _jit_ratio(row, function)
        firsts = ", ".join(_time(side, "first") for side in sides)
        cells += [_time(sides[1]), "" if np.isnan(ratio) else f"{ratio:.2g}", firsts]
    return cells


def _verdict(target, met):
    return f"{target}: {'met' if met else '**missed**'}"


def _verdicts(rows):
    for function in FUNCTIONS:
        if raced := [row for row in rows if not np.isnan(speed_up(row, function))]:
            yield from _race_verdicts(raced, function)
        if both := [row for row in rows if not np.isnan(_jit_ratio(row, function))]:
            worst = max(both, key=lambda row: _jit_ratio(row, function))
            ratio = _jit_ratio(worst, function)
            target = _verdict(f"at most {_JIT_TARGET}", ratio <= _JIT_TARGET)
            yield f"`{function}`, `jit` over eager, worst", f"{ratio:.2g} ({worst['name']})", target
    if sound := [side.get("sound", False) for row in rows for side in _measurements(row)]:
        found = f"{sum(sound)} of {len(sound)}"
        yield "Calls finished and certified", found, _verdict("all", all(sound))


def _race_verdicts(rows, function):
    ratios = np.array([speed_up(row, function) for row in rows])
    ours, theirs = np.array(
        [[_seconds(r[function]), _seconds(r["peers"][function])] for r in rows]
    ).T
    finished = not any("over" in row[function] for row in rows)
    bound, mean = "" if finished else "under ", np.exp(np.log(ratios).mean())
    yield (
        f"`{function}`, times faster, geometric mean of {len(rows)}",
        f"{bound}{mean:.3g}",
        _verdict(_MEAN_TARGETS[function], finished and mean >= _MEAN_TARGETS[function]),
    )
    rule, limit = "never slower", theirs
    if function == "fit_path":
        rule, limit = "within twice the peer's time and 5 ms", 2 * theirs + 0.005
    yield (
        f"`{function}`, times faster, worst",
        f"{ratios.min():.3g} ({rows[ratios.argmin()]['name']})",
        _verdict(rule, finished and np.all(ours <= limit)),
    )


def _scaling_verdict(sides):
    if sides:
        ratio = _seconds(sides[1]) / _seconds(sides[0])
        met = ratio <= _ROWS_TARGET and all(side.get("sound") for side in sides)
        found = f"{ratio:.3g} ({_time(sides[0])}, {_time(sides[1])})"
        what = "`fit_path`, ten times the rows of 20,000 x 100"
        yield what, found, _verdict(f"at most {_ROWS_TARGET}", met)
