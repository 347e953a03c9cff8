"""Times adelie, fastrvm or skglm on the request in a folder, inside that peer's own environment."""

import json
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

# SparseBayes can repeat two steps for ever.
MAX_ITERATIONS = 1500


def median_time(fit, budget):
    seconds = []
    while sum(seconds) < budget:
        started = time.perf_counter()
        result = fit()
        seconds.append(time.perf_counter() - started)
    return result, float(np.median(seconds))


def adelie(Z, y, request):
    from adelie import glm, grpnet

    lambdas = np.array(request["lambdas"])
    path, seconds = median_time(
        lambda: grpnet(Z, glm.binomial(y), lmda_path=lambdas, early_exit=False, progress_bar=False),
        request["budget"],
    )
    coef = path.betas.toarray().tolist()
    return {"seconds": seconds, "intercept": path.intercepts.tolist(), "coef": coef}


def fastrvm(Z, y, request):
    from fastrvm._sparsebayes_bindings import Likelihood, SparseBayes

    likelihood = (
        Likelihood.Gaussian if request.get("family") == "gaussian" else Likelihood.Bernoulli
    )
    fit, seconds = median_time(
        lambda: SparseBayes(likelihood, MAX_ITERATIONS, False).inference(Z, y),
        request["budget"],
    )
    return {
        "seconds": seconds,
        "finished": bool(fit["n_iter"] < MAX_ITERATIONS),
        "log_evidence": float(np.ravel(fit["log_marginal_likelihood_trace"])[-1]),
        "n_selected": len(fit["relevant_idx"]),
    }


def skglm(Z, y, request):
    """A Gaussian path of SCAD or MCP, with each point started from the last."""
    from skglm.datafits import Quadratic
    from skglm.penalties import SCAD, MCPenalty
    from skglm.solvers import AndersonCD

    def path():
        solver, coef, points = (
            AndersonCD(tol=1e-9, ws_strategy="fixpoint"),
            np.zeros(Z.shape[1] + 1),
            [],
        )
        for lam in request["lambdas"]:
            penalty = SCAD(lam, 3.7) if request["penalty"] == "scad" else MCPenalty(lam, 3.0)
            datafit = Quadratic()
            datafit.initialize(Z, y)
            coef = solver.solve(Z, y, datafit, penalty, coef.copy(), Z @ coef[:-1] + coef[-1])[0]
            points.append(coef)
        return np.array(points)

    points, seconds = median_time(path, request["budget"])
    return {
        "seconds": seconds,
        "intercept": points[:, -1].tolist(),
        "coef": points[:, :-1].tolist(),
    }


if __name__ == "__main__":
    peer, folder = sys.argv[1], Path(sys.argv[2])
    request = json.loads((folder / "request.json").read_text())
    Z = np.fromfile(folder / "X").reshape(request["shape"], order="F")
    reply = globals()[peer](Z, np.array(request["y"], float), request)
    (folder / "reply.json").write_text(json.dumps(reply | {"version": version(peer)}))
