"""Run a peer on one core. Each times itself, so start-up is not charged to it.

Every peer gets a dense X as standardised columns in float64, in the memory order that it prefers.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.audit import audit
from tests.problems import standardise

HERE = Path(__file__).parent
HOME = HERE.parents[1] / ".peers"
RSCRIPT = HOME / "glmnet" / "bin" / "Rscript"
_START_UP = {"glmnet": 10, "adelie": 30, "skglm": 120}  # seconds; skglm compiles itself
ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}


def installed(peer):
    return (HOME / peer / "installed").exists()


def run(peer, Z, y, budget=1.0, timeout=None, **request):
    """The peer's reply, with the median `seconds` of as many fits as fill `budget` seconds."""
    if peer == "glmnet":
        command = [RSCRIPT, HERE / "glmnet.R"]
    else:
        command = [HOME / peer / "bin" / "python", HERE / "python_peers.py", peer]
    with tempfile.TemporaryDirectory() as folder:
        if hasattr(Z, "tocoo"):  # which the peer standardises itself
            request["entries"] = np.stack([*(Z := Z.tocoo()).coords, Z.data])
        else:
            np.asarray(Z, float).ravel(order="F").tofile(Path(folder, "X"))
        request |= {"shape": Z.shape, "y": y, "budget": budget}
        text = json.dumps(request, default=lambda array: np.asarray(array, float).tolist())
        Path(folder, "request.json").write_text(text)
        subprocess.run([*command, folder], env=os.environ | ONE_THREAD, check=True, timeout=timeout)
        return json.loads(Path(folder, "reply.json").read_text())


def ranked(names, X, y, cap=120, **request):
    """Those that are installed and finish within `cap` seconds, the fastest first.

    With `folds` they cross-validate. A path's `kkt` is by the same measure as ours.
    """
    options = {key: request[key] for key in ("family", "l1_ratio", "penalty") if key in request}
    if not hasattr(X, "tocoo"):
        X = standardise(X)
        X = X if request.keys() & {"keep", "feature_groups"} else X[:, X.any(axis=0)]
    if hasattr(y, "event"):
        request |= {key: own for key, own in vars(y).items() if own is not None}
        y = request.pop("event")
    results = []
    for peer in filter(installed, names):
        try:
            reply = run(peer, X, y, 0.3, cap + _START_UP[peer], tol=1e-4, **request)
        except subprocess.TimeoutExpired:
            continue
        intercept, coef = reply.pop("intercept", None), reply.pop("coef", None)
        reply |= {"peer": peer} if coef is None else {"peer": peer, "points": len(coef)}
        if coef and "folds" not in request:
            reply["kkt"] = audit(X, y, request["lambdas"][: len(coef)], intercept, coef, **options)[
                "kkt"
            ]
        if reply["points"]:
            results.append(reply)
            cap = min(cap, 2 * reply["seconds"] + 1)  # a slower one need not be waited for
    return sorted(results, key=lambda result: result["seconds"])
