"""Time and memory, beside the peers in the same run. Each case makes a row, in a fresh process."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil

import jaxsparse as js
from benchmarks import harness, peers, problems
from benchmarks.audit import audit, audit_fit, audit_study
from benchmarks.harness import CORES, duration, fresh, once, peak_gib, timed
from benchmarks.problems import WIDE, case, folds_of, glmnets_ratio, simulated
from tests.problems import standardise

LASSO_PEERS = ("adelie", "glmnet")  # adelie first: its time then caps the wait for glmnet
_PEERS = {"mcp": ["skglm"], "scad": ["skglm"], "relaxed": ["glmnet"]}
PAPER = {"protocol": "paper", "lambda_min_ratio": 0.01}


def time_fit(function, X, y, options, jit=False, **settings):
    """The fit, and its warm `seconds` with its audit."""
    fit = partial(getattr(js, function), **options, **settings)
    call = partial(jax.jit(fit), *jax.device_put((X, y))) if jit else partial(fit, X, y)
    result, seconds = timed(call)
    return result, {"seconds": seconds} | audit_fit(result, X, y, **options)


def race(function, X, y, options, names, **grid):
    """Our fit, our figures, and the peers' with the fastest first, all on the same folds.

    With a `grid`, both sides get its lambdas, or as much of it as the peer finishes.
    Without one, each takes its own default grid.
    """
    folds = {"folds": folds_of(y)} if function == "fit_cv" else {}
    fit, ours = time_fit(function, X, y, options, **folds, **grid)
    grid = {"lambdas": np.float64(fit.lambdas)} if grid else {}
    theirs = peers.ranked(names, X, y, **options, **folds, **grid)
    if grid and theirs and (count := theirs[0]["points"]) < len(fit.lambdas):
        fit, ours = time_fit(function, X, y, options, **folds, lambdas=grid["lambdas"][:count])
    return fit, ours, theirs


def cells(ours, theirs=(), label=""):
    """Our time, the fastest peer's, and their ratio."""
    row = {label or "jaxsparse": duration(ours["seconds"])}
    if theirs:
        best, prefix = theirs[0], f"{label}: " if label else ""
        row[f"{prefix}Peer"] = f"{best['peer']} {duration(best['seconds'])}"
        row[f"{prefix}Times faster"] = best["seconds"] / ours["seconds"]
    return row


def checks(*sides):
    kkt = {"`kkt`": f"{max(side['kkt'] for side in sides):.0e}"} if "kkt" in sides[0] else {}
    return kkt | {"Certified": all(side["certified"] for side in sides)}


def shape_of(X):
    return {"Shape": "{} × {}".format(*X.shape)}  # noqa: RUF001


_OUR_SCRIPT = """
import json, sys, time
import jax, numpy as np, jaxsparse as js
X, y = np.load(sys.argv[1] + "/X.npy"), np.load(sys.argv[1] + "/y.npy")
fit, seconds = js.{function}, []
for _ in range(int(sys.argv[2])):
    started = time.perf_counter()
    result = jax.block_until_ready(fit(X, y, **{options}))
    seconds.append(time.perf_counter() - started)
print(json.dumps([seconds, bool(np.all(result.converged))]))
"""
_R_SCRIPT = """
suppressMessages(library(glmnet))
given <- commandArgs(TRUE)
X <- matrix(readBin(file.path(given[1], "X"), "double", {n} * {p}), {n})
y <- readBin(file.path(given[1], "y"), "double", {n})
time <- function(i) system.time({function}(X, y, family = "binomial"), FALSE)[["elapsed"]]
cat("[[", paste(sapply(seq_len(as.integer(given[2])), time), collapse = ","), "], true]")
"""


def script(function, name, theirs=None, **options):
    """Whole scripts with each side's defaults, start-up and imports included."""
    X, y = (np.asarray(field, float) for field in problems.load(name))
    with tempfile.TemporaryDirectory() as folder:
        for label, array in {"X": X, "y": y}.items():
            np.save(Path(folder, label), array)
            array.ravel(order="F").tofile(Path(folder, label))

        def run(command, n_calls, **settings):
            env = harness.without_caches() | {"XDG_CACHE_HOME": folder} | settings
            call = partial(subprocess.check_output, [*command, folder, str(n_calls)], env=env)
            output, whole = once(call)
            return whole, *json.loads(output)

        command = [sys.executable, "-c", _OUR_SCRIPT.format(function=function, options=options)]
        first, second, later = (run(command, n_calls) for n_calls in (1, 1, 4))
        row = {
            "First run": duration(first[0]),
            "Its call": duration(first[1][0]),
            "Second run": duration(second[0]),
            "Its call then": duration(second[1][0]),
            "Warm call": duration(np.median(later[1][1:])),
            "Converged": first[2] and second[2] and later[2],
        }
        if theirs and peers.installed("glmnet"):
            source = Path(folder, "script.R")
            source.write_text(_R_SCRIPT.format(function=theirs, n=len(X), p=X.shape[1]))
            runs = [run([peers.RSCRIPT, source], n, **peers.ONE_THREAD) for n in (1, 1, 4)]
            row["glmnet: first run"] = duration(runs[0][0])
            row["glmnet: second run"] = duration(runs[1][0])
            row["glmnet: warm call"] = duration(np.median(runs[2][1][1:]))
    return row


def default_call(problem):
    X, y = problem.load()
    cv, ours, theirs = race("fit_cv", X, y, problem.options, ["glmnet"])
    row = shape_of(X) | {"Family": cv.path.family} | cells(ours, theirs)
    row["Least deviance"] = f"{np.nanmin(cv.mean):.4g}"
    row |= {"glmnet's": f"{theirs[0]['deviance']:.4g}"} if theirs else {}
    return row | checks(ours)


def wide(problem, jit=False):
    (X, y), options = problem.load(), problem.options
    row, sides, names = shape_of(X), [], _PEERS.get(options.get("penalty"), LASSO_PEERS)
    notes, grid = {}, {"lambda_min_ratio": glmnets_ratio(X)}
    for function in ("fit_path", "fit_cv"):
        fit, ours, theirs = race(function, X, y, options, names, **grid)
        if len(fit.lambdas) < 100:  # the peer went no further
            grid = {"lambdas": np.float64(fit.lambdas)}
        row |= cells(ours, theirs, f"`{function}`")
        sides.append(ours)
        if jit:
            settings = {"folds": folds_of(y)} if function == "fit_cv" else {}
            sides.append(time_fit(function, X, y, options, True, **settings, **grid)[1])
            notes[f"`{function}`: `jit` over eager"] = sides[-1]["seconds"] / ours["seconds"]
        if theirs and function == "fit_path":
            # A peer whose path is far behind is not given the folds.
            names = [own["peer"] for own in theirs if own["seconds"] <= 2 * theirs[0]["seconds"]]
            notes["The peer's `kkt`"] = f"{theirs[0]['kkt']:.0e}"
    return row | {"Lambdas": len(fit.lambdas)} | checks(*sides) | notes


# For the lasso and the RVM, the splits that keep a core busy for a few seconds; then fastrvm's.
_SPLITS = {
    "saheart": (64, 1000, 20),
    "arcene": (4, 60, 12),
    "madelon": (2, 16, 3),
    "gisette_like": (1, 1, 0),
}


def against_fastrvm(X, y, splits):
    """Both RVMs on the same standardised columns, without an intercept, which fastrvm lacks."""
    ours, theirs = [], []
    for train in splits:
        Z = standardise(X[train])
        theirs.append(peers.run("fastrvm", Z, y[train], budget=0.02))
        ours.append(js.fit_rvm(Z, y[train], fit_intercept=False, recalibrate=False).log_evidence)
    finished = [reply["seconds"] for reply in theirs if reply["finished"]]
    ours, theirs = np.mean(ours), np.mean([reply["log_evidence"] for reply in theirs])
    return np.mean(finished), {
        "Log evidence: ours, fastrvm's": f"{ours:.2f}, {theirs:.2f}",
        "Evidence no worse": bool(ours >= theirs - 0.5),
        "fastrvm cycled": f"{len(splits) - len(finished)} of {len(splits)}",
    }


def protocol(name, method):
    """One fit's share of a study. The peer is credited with every core."""
    harness.compile_everything()
    (X, y), (of_lasso, of_rvm, of_fastrvm) = problems.load(name), _SPLITS[name]
    n_splits = CORES * (of_lasso if method == "lasso" else of_rvm)
    study = js.mccv(X, y, methods=[method], n_splits=n_splits, **PAPER)
    ours, theirs = {"seconds": study[method].seconds / n_splits}, []
    more = {"Compiling": duration(study.compile_seconds), "Peak GiB": peak_gib()}
    if method == "lasso":
        ours["seconds"] /= 100  # ten repeats of ten folds
        more |= checks(audit_study(study, X, y, n_splits))
        X, y = X[study.train[0]], y[study.train[0]]
        lambdas = (
            np.abs((y - y.mean()) @ standardise(X)).max() / len(y) * np.geomspace(1, 0.01, 100)
        )
        folds = [folds_of(y) != fold for fold in range(3)]
        for peer in filter(peers.installed, LASSO_PEERS):
            paths = [peers.ranked([peer], X[rows], y[rows], lambdas=lambdas)[0] for rows in folds]
            theirs.append({"peer": peer, "seconds": np.mean([p["seconds"] for p in paths]) / CORES})
    else:
        more["Converged"] = bool(study.converged)
        if of_fastrvm and peers.installed("fastrvm"):
            seconds, evidence = against_fastrvm(X, y, study.train[:of_fastrvm])
            theirs, more = [{"peer": "fastrvm", "seconds": seconds / CORES}], more | evidence
    return cells(ours, sorted(theirs, key=lambda own: own["seconds"])) | more


# The same protocol on glmnet 5.0 and on fastrvm: the number of splits, and the means over them.
_REFERENCE = {
    ("saheart", "lasso"): (300, {"mce": 0.312, "auc": 0.765, "n_selected": 6.2}),
    ("saheart", "rvm"): (300, {"mce": 0.309, "auc": 0.766, "n_selected": 5.8}),
    ("arcene", "lasso"): (100, {"mce": 0.278, "auc": 0.794, "n_selected": 31}),
    ("arcene", "rvm"): (60, {"mce": 0.301, "auc": 0.759, "n_selected": 16.7}),
}


def answers(name, method):
    """Whether each mean is within three standard errors of the peer's, drawn on other splits."""
    (X, y), (n_theirs, means) = problems.load(name), _REFERENCE[name, method]
    n_splits = 1000 if name == "saheart" else {"lasso": 100, "rvm": 300}[method]
    study = js.mccv(X, y, protocol="paper", methods=[method], n_splits=n_splits)
    row, gaps = {"Splits": n_splits}, []
    for field, theirs in means.items():
        ours = getattr(study[method], field)
        gaps.append(
            (ours.mean() - theirs) / ours.std(ddof=1) / np.sqrt(1 / n_splits + 1 / n_theirs)
        )
        row[f"{field}: ours, the peer's"] = f"{ours.mean():.3f}, {theirs} ({gaps[-1]:+.1f} se)"
    row |= {"Agree": bool(np.max(np.abs(gaps)) <= 3), "Converged": bool(study.converged)}
    if method == "rvm" and peers.installed("fastrvm"):
        row |= against_fastrvm(X, y, study.train[:60])[1]
    return row


def permutations(name, count=1000):
    """Each side with its defaults. glmnet's time is scaled up from 20 shuffles."""
    harness.compile_everything()
    X, y = problems.load(name)
    test = partial(js.permutation_test, X, y, n_permutations=count)
    first, (result, seconds) = once(test)[1], once(test)
    rng, theirs = np.random.default_rng(0), []
    for shuffled in (rng.permutation(y) for _ in range(min(count, 20))):
        theirs += peers.ranked(["glmnet"], X, shuffled, folds=folds_of(shuffled))
    row = {"First call": duration(first)} | cells({"seconds": seconds}, _scaled(theirs, count + 1))
    return row | {"Converged": bool(np.all(result.converged))}


def _scaled(theirs, count):
    """A loop of `count` fits like these."""
    return theirs and [theirs[0] | {"seconds": count * np.mean([t["seconds"] for t in theirs])}]


def _growth(small, large):
    """Of two measurements that should be close, or in proportion."""
    row = {"From": duration(small["seconds"]), "To": duration(large["seconds"])}
    return row | {"Ratio": large["seconds"] / small["seconds"]} | checks(small, large)


def _path(problem, jit=False):
    X, y = problem.load()
    return time_fit("fit_path", X, y, problem.options, jit, lambda_min_ratio=glmnets_ratio(X))[1]


def growth(small, large):
    return _growth(_path(small), _path(large))


def under_jit(problem):
    return _growth(_path(problem), _path(problem, jit=True))


def _first_cv(n_repeats):
    harness.compile_everything()
    X, y = simulated(100, 20).load()
    cv, seconds = once(lambda: js.fit_cv(X, y, n_repeats=n_repeats))
    return {"seconds": seconds} | audit_fit(cv, X, y)


def repeats():
    return _growth(fresh(_first_cv, 100), fresh(_first_cv, 300))


def model(problem, function="fit_cv", names=("glmnet",), ratio=None):
    X, y = problem.load()
    ratio = ratio or glmnets_ratio(X)
    _, ours, theirs = race(function, X, y, problem.options, names, lambda_min_ratio=ratio)
    return shape_of(X) | {"Call": f"`{function}`"} | cells(ours, theirs) | checks(ours)


def grouped(name):
    """Groups of five neighbouring columns."""
    X, y = WIDE[name].load()
    X = X[:, np.ptp(X, axis=0) > 0]
    problem = case(lambda: (X, y), feature_groups=np.arange(X.shape[1]) // 5)
    return model(problem, names=["adelie"])


def many(method, family, correlation, shape, count):
    """Against a loop of glmnet, whose time is scaled up from five of the outcomes."""
    X, Y = problems.outcomes(family, correlation, shape, count)
    options = {"method": method, "family": family, "lambda_min_ratio": glmnets_ratio(X)}
    fits, seconds = timed(partial(js.fit_many, X, Y, **options))
    audits, theirs = [audit_fit(fits[i], X, Y[:, i], family=family) for i in range(count)], []
    for i in np.linspace(0, count - 1, 5).astype(int):
        request = {"folds": fits.folds[i, 0]} if method == "cv" else {}
        request |= {"family": family, "lambdas": np.float64(fits[i].lambdas)}
        theirs += peers.ranked(["glmnet"], X, Y[:, i], **request)
    row = shape_of(X) | {"Call": f"`fit_many`, {count} of `{method}`"}
    return row | cells({"seconds": seconds}, _scaled(theirs, count)) | checks(*audits)


def warm_start(family, correlation, shape):
    """At `0.1 * lambda_max`, after X moves by 1%. The rival is our own cold start."""
    X, Y = problems.outcomes(family, correlation, shape, 1)
    y, noise = Y[:, 0], np.random.default_rng(1).normal(size=shape)
    lam = 0.1 * js.fit_path(X, y, family=family, n_lambdas=1).lambdas[0]
    moved, sides = np.float32(X + 0.01 * noise), []
    fit = jax.jit(lambda X, init: js.fit_glm(X, y, lam, family=family, init=init))
    for start in (None, fit(X, None)):
        found, seconds = timed(partial(fit, jax.device_put(moved), start))
        point = [lam], found.intercept[None], found.coef[None]
        sides.append({"peer": "cold", "seconds": seconds} | audit(moved, y, *point, family=family))
    row = shape_of(X) | {"Call": "`fit_glm` under `jit`"}
    return row | cells(sides[1], sides[:1]) | checks(*sides)


def gradients(name):
    """The time of a held-out loss with its gradient in X and the weights, over its own."""
    X, y = problems.load(name)
    X, train = np.float32(standardise(X)), folds_of(y) < 7
    top = np.abs((y[train] - y[train].mean()) @ X[train]).max() / train.sum()
    arguments = jax.device_put((X[train], np.ones(train.sum(), np.float32), X[~train]))

    def ratio(fit):
        def loss(X_train, weight, X_test):
            eta = fit(X_train, y[train], sample_weight=weight).linear_predictor(X_test)
            return jnp.mean(jax.nn.softplus(eta.T * np.where(y[~train], -1, 1)))

        both, value = (jax.jit(own) for own in (jax.value_and_grad(loss, (0, 1)), loss))
        return timed(partial(both, *arguments))[1] / timed(partial(value, *arguments))[1]

    return {
        "`fit_glm`": ratio(partial(js.fit_glm, lam=0.1 * top)),
        "The plain `fit_rvm`": ratio(partial(js.fit_rvm, recalibrate=False)),
        "`fit_path`": ratio(partial(js.fit_path, lambda_min_ratio=0.01)),
    }


def _read_csv(path, with_pandas):
    """From the file to the arrays that a solver gets."""
    import pandas as pd

    from jaxsparse._families.reading import read_rows
    from jaxsparse.cli.readers.spreadsheets import Dialect
    from jaxsparse.cli.readers.tables import features_and_outcome, read_table

    def ours():
        return read_rows(*features_and_outcome(read_table(path, Dialect()), "y", (), ()))

    seconds = once((lambda: pd.read_csv(path).to_numpy()) if with_pandas else ours)[1]
    return f"{seconds:.1f} s, {peak_gib():.2f} GiB"


def _write_csv(path, n, p):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=(n, p)), rng.integers(0, 2, n)]
    header = ",".join([*(f"gene{j}" for j in range(p)), "y"])
    np.savetxt(path, rows, "%.6g", ",", header=header, comments="")


def large_file(n, p):
    with tempfile.TemporaryDirectory() as folder:
        fresh(_write_csv, path := Path(folder, "table.csv"), n, p)  # a child inherits a peak
        ours, theirs = (fresh(_read_csv, path, with_pandas) for with_pandas in (False, True))
    return {"jaxsparse": ours, "pandas' `read_csv` alone": theirs}


def large_path(n, p):
    """The most memory that `fit_path` adds, compiling included, less that of its result."""
    harness.compile_everything()
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p), np.float32)
    y = X[:, :10].sum(axis=1) + rng.logistic(size=n) > 0
    before = psutil.Process().memory_info().rss
    path, seconds = once(lambda: js.fit_path(X, y))
    copies = (peak_gib() * 2**30 - before - path.coef.nbytes) / X.nbytes
    found = f"{seconds:.0f} s, {copies:.1f} times `X`"
    return {"jaxsparse": found, "Converged": bool(path.converged.all())}


_SLOPE = {"family": "gaussian", "penalty": "slope"}
_CLASSES, _COX = {"family": "multinomial"}, {"family": "cox"}
PARTS = {
    "scripts": {
        "fit_cv_golub": partial(script, "fit_cv", "golub", "cv.glmnet"),
        "fit_path_arcene": partial(script, "fit_path", "arcene", "glmnet"),
        "fit_rvm_golub": partial(script, "fit_rvm", "golub"),
        "mccv_colon": partial(script, "mccv", "colon", n_splits=2),
        "analyze_golub": partial(script, "analyze", "golub"),
    },
    "defaults": {name: partial(default_call, own) for name, own in problems.DEFAULTS.items()},
    "wide": {name: partial(wide, own) for name, own in WIDE.items()},
    "protocol": {f"{n}_{m}": partial(protocol, n, m) for m in ("lasso", "rvm") for n in _SPLITS},
    "answers": {"_".join(pair): partial(answers, *pair) for pair in _REFERENCE},
    "permutations": {"colon": partial(permutations, "colon")},
    "cliffs": {
        "slope_columns": partial(growth, *(simulated(100, p, **_SLOPE) for p in (1000, 10_000))),
        "repeats": repeats,
        "rows": partial(growth, simulated(20_000, 100), simulated(200_000, 100)),
        "jit": partial(under_jit, WIDE["gaussian_long_ar_0.9"]),
        "groups_colon": partial(grouped, "colon"),
    },
    "models": {
        "many_binomial": partial(many, "path", "binomial", 0, (2000, 512), 64),
        "many_gaussian": partial(many, "path", "gaussian", 0.5, (300, 5000), 64),
        "many_cv": partial(many, "cv", "binomial", 0, (2000, 512), 16),
        **{f"groups_{name}": partial(grouped, name) for name in ("a1a", "ar_0.9", "long")},
        "classes_long": partial(model, case(problems.classes, 5000, 100, 0.5, 5, **_CLASSES)),
        "classes_wide_grouped": partial(
            model, case(problems.classes, 200, 5000, 0.5, 4, grouped=True, **_CLASSES)
        ),
        "cox_long": partial(model, case(problems.survival, 5000, 100, 0.5, **_COX)),
        "cox_wide": partial(model, case(problems.survival, 200, 5000, 0.5, **_COX)),
        "cox_strata_late": partial(model, case(problems.survival, 2000, 100, 0.5, True, **_COX)),
        **{
            f"sparse_{name}": partial(
                model, case(problems.text, 20_000, 200_000, 50, power), "fit_path", ratio=0.05
            )
            for power, name in enumerate(("even", "words"))
        },
        "warm_long": partial(warm_start, "binomial", 0.5, (2000, 512)),
        "warm_wide": partial(warm_start, "binomial", 0.5, (200, 5000)),
    },
    "gradients": {name: partial(gradients, name) for name in ("arcene", "madelon")},
    "scale": {
        **{f"csv_{n}x{p}": partial(large_file, n, p) for n, p in ((100_000, 200), (200, 50_000))},
        **{f"path_{n}x{p}": partial(large_path, n, p) for n, p in ((200, 10**6), (10**6, 200))},
    },
}
