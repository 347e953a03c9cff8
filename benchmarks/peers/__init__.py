"""Run a peer on one core. Each times itself, so start-up is not charged to it.

Every peer gets a dense X as standardised columns in float64, in the memory order that it prefers.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.datasets import standardise
from tests.certificates import path_violations

HERE = Path(__file__).parent
HOME = HERE.parents[1] / ".peers"
NAMES = ("glmnet", "adelie", "fastrvm")
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}


def installed(peer):
    return (HOME / peer / "installed").exists()


def run(peer, Z, y, budget=1.0, timeout=None, **request):
    """The peer's reply, with the median `seconds` of as many fits as fill `budget` seconds."""
    if peer == "glmnet":
        command = [HOME / peer / "bin" / "Rscript", HERE / "glmnet.R"]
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
        subprocess.run(
            [*command, folder], env=os.environ | _ONE_THREAD, check=True, timeout=timeout
        )
        return json.loads(Path(folder, "reply.json").read_text())


def version(peer):
    Z, y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2
    return run(peer, Z, y, budget=1e-6, lambdas=[0.1, 0.05])["version"]


def path(peer, X, y, lambdas, **request):
    """A peer's `seconds` for a path, and its `kkt` by the same measure as ours."""
    Z = standardise(X)
    Z = Z[:, Z.any(axis=0)]
    reply = run(peer, Z, y, lambdas=lambdas, **request)
    solved = lambdas[: len(reply["coef"])]
    violation, g0 = path_violations(Z, y, solved, reply["intercept"], reply["coef"])
    return {"seconds": reply["seconds"], "kkt": float(violation.max() / g0), "points": len(solved)}
