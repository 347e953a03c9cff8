"""The fastest peer on one problem: its path and its cross-validation, kept between runs."""

import hashlib
import json
import subprocess

import numpy as np

import jaxsparse as js
from benchmarks import datasets, peers
from benchmarks.timing import fresh
from benchmarks.wide_audit import audit
from benchmarks.wide_problems import case_named, folds_of, glmnets_ratio

FOLDER = datasets.RESULTS / "wide_peers"
_RIVALS = {"mcp": ["skglm"], "scad": ["skglm"], "relaxed": ["glmnet"]}
# Where no peer finishes so many lambdas within the cap, the next count is tried.
_LENGTHS = (100, 75, 50, 25)
_START_UP = {"glmnet": 10, "adelie": 30, "skglm": 120}  # seconds; skglm compiles itself


def rivals(name, cap, reuse):
    """The grid, and for `fit_path` and `fit_cv` the fastest peer's result, if any finishes."""
    case, file = case_named(name), FOLDER / f"{name}.json"
    X, y = case.load()
    digest = hashlib.sha256(X.tobytes() + y.tobytes() + repr(case.options).encode()).hexdigest()
    if reuse and file.exists() and (stored := json.loads(file.read_text()))["digest"] == digest:
        return stored
    lambdas = fresh(_own_grid, name) if case.penalty == "adaptive" else _grid(X, y, case.l1_ratio)
    Z = datasets.standardise(X)
    found = _race(Z[:, Z.any(axis=0)], y, lambdas, case, cap)
    found |= {"digest": digest, "shape": X.shape, "lambdas": lambdas.tolist()}
    if "fit_path" in found:
        FOLDER.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(found))
    return found


def _grid(X, y, l1_ratio):
    return datasets.grid(X, y.astype(float), glmnets_ratio(X)) / max(l1_ratio, 1e-3)


def _own_grid(name):
    """The adaptive lasso's first lambda depends on its pilot."""
    case = case_named(name)
    X, y = case.load()
    return np.float64(js.fit_path(X, y, lambda_min_ratio=glmnets_ratio(X), **case.options).lambdas)


def _race(Z, y, lambdas, case, cap):
    names, found = (
        list(filter(peers.installed, _RIVALS.get(case.penalty, ["glmnet", "adelie"]))),
        {},
    )
    for length in _LENGTHS:
        paths = _ranked(names, Z, y, lambdas[:length], case, cap)
        if not paths:
            continue
        fastest = paths[0]
        found.setdefault("fit_path", fastest)
        if 11 * fastest["seconds"] <= cap:
            close = [path["peer"] for path in paths if path["seconds"] <= 2 * fastest["seconds"]]
            finished = lambdas[: fastest["points"]]
            if cvs := _ranked(close, Z, y, finished, case, cap, folds=folds_of(y)):
                return found | {"fit_cv": cvs[0]}
    return found


def _ranked(names, Z, y, lambdas, case, cap, **request):
    """Those that finish in time, the fastest first."""
    request |= case.options | {"lambdas": lambdas, "tol": 1e-4, "warm_up": True}
    results = []
    for peer in names:
        try:
            reply = peers.run(peer, Z, y, timeout=cap + _START_UP[peer], **request)
        except (subprocess.TimeoutExpired, subprocess.CalledProcessError) as error:
            print(f"  {peer} did not finish {len(lambdas)} lambdas: {type(error).__name__}")
            continue
        if count := len(reply["coef"]):
            points = lambdas[:count], np.atleast_1d(reply["intercept"]), reply["coef"]
            # The peers reply with the refit for a relaxed path, and the lasso for its CV.
            kkt = audit(Z, y, *points, gamma="folds" in request, **case.options)["kkt"]
            results.append({"peer": peer, "seconds": reply["seconds"], "points": count, "kkt": kkt})
            cap = min(cap, 2 * reply["seconds"] + 1)  # a slower one need not be waited for
    return sorted(results, key=lambda result: result["seconds"])
