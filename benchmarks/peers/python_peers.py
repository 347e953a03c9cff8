"""Runs a Python peer on the request in a folder, inside that peer's own environment."""

import json
import sys
import time
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np

# SparseBayes can repeat two steps for ever.
MAX_ITERATIONS = 1500
# Near separation skglm crawls, so a logistic path ends at the first point that needs more
# than this, or that separates the classes.
LOGISTIC_LIMITS = {"max_iter": 300, "max_epochs": 100}


def median_time(fit, budget, clock=time.perf_counter):
    seconds = []
    while sum(seconds) < budget:
        started = clock()
        result = fit()
        seconds.append(clock() - started)
    return result, float(np.median(seconds))


def time_path(path, Z, y, request, clock=time.perf_counter):
    """`path(Z, y, lambdas)` gives intercepts and coefficients. Folds are predicted too."""
    lambdas, folds = np.array(request["lambdas"]), np.array(request.get("folds", []))

    def fit():
        for fold in np.unique(folds):
            train = folds != fold
            intercept, coef = path(np.asfortranarray(Z[train]), y[train], lambdas)
            intercept[:, None] + coef @ Z[~train].T
        return path(Z, y, lambdas)

    path(Z, y, lambdas[:3])  # loads and compiles what it needs
    (intercept, coef), seconds = median_time(fit, request["budget"], clock)
    coef = coef.toarray() if hasattr(coef, "toarray") else coef
    return {"seconds": seconds, "intercept": intercept.tolist(), "coef": coef.tolist()}


def adelie(Z, y, request):
    from adelie import glm, grpnet
    from scipy.sparse import eye

    family = getattr(glm, request.get("family", "binomial"))
    settings = {"alpha": request.get("l1_ratio", 1), "early_exit": False, "progress_bar": False}
    if "feature_groups" in request:  # of neighbouring columns
        settings["groups"] = np.unique(request["feature_groups"], return_index=True)[1]

    def path(Z, y, lambdas, **more):
        found = grpnet(Z, family(y), lmda_path=lambdas, **settings, **more)
        return found.intercepts, found.betas

    def adaptive(Z, y, lambdas):
        """With the pilot and the weights of jaxsparse's."""
        top, end = (
            np.abs((y - y.mean()) @ Z).max() / len(y),
            1e-4 if len(y) >= 4 * len(Z.T) else 0.01,
        )
        size = np.abs(path(Z, y, top * np.geomspace(1, end, 16))[1][-1].toarray()[0])
        kept = np.flatnonzero(size)
        columns = np.asfortranarray(Z[:, kept])
        intercept, coef = path(columns, y, lambdas, penalty=size.max() / size[kept])
        return intercept, coef @ eye(len(size), format="csr")[kept]

    return time_path(adaptive if request.get("penalty") == "adaptive" else path, Z, y, request)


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
    """A path of SCAD or MCP, with each point started from the last."""
    from skglm.datafits import Logistic, Quadratic
    from skglm.penalties import SCAD, MCPenalty
    from skglm.solvers import AndersonCD

    logistic, tol = request.get("family") == "binomial", request.get("tol", 1e-9)
    wasted = []  # on points that it does not finish, which are not charged to it

    def path(Z, y, lambdas):
        solver = AndersonCD(tol=tol, ws_strategy="fixpoint", **LOGISTIC_LIMITS if logistic else {})
        coef, points = np.zeros(Z.shape[1] + 1), []
        if logistic:
            coef[-1], y = np.log(y.mean() / (1 - y.mean())), 2 * y - 1
        for lam in lambdas:
            started = time.perf_counter()
            penalty = SCAD(lam, 3.7) if request["penalty"] == "scad" else MCPenalty(lam, 3.0)
            datafit = Logistic() if logistic else Quadratic()
            datafit.initialize(Z, y)
            eta = Z @ coef[:-1] + coef[-1]
            coef, _, violation = solver.solve(Z, y, datafit, penalty, coef.copy(), eta)
            if (
                logistic
                and points
                and (violation > tol or np.all(y * (Z @ coef[:-1] + coef[-1]) > 0))
            ):
                wasted.append(time.perf_counter() - started)
                break
            points.append(coef)
        return np.array(points)[:, -1], np.array(points)[:, :-1]

    return time_path(path, Z, y, request, lambda: time.perf_counter() - sum(wasted))


def abess(Z, y, request):
    """A logistic probe of each size, for each column of y. It is timed on the whole sequence of
    sizes, which is seven times faster than each alone. But that returns only one of its models,
    so the losses are those of separate fits."""
    from abess import LogisticRegression

    def fit(column, sizes):
        return LogisticRegression(support_size=sizes).fit(Z, column)

    def loss(column, size):
        found = fit(column, [size])
        eta = Z @ found.coef_ + found.intercept_
        return np.mean(np.logaddexp(0, eta) - column * eta)

    sizes = [int(size) for size in request["sizes"]]
    fit(y[:, 0], [1])
    _, seconds = median_time(lambda: [fit(column, sizes) for column in y.T], 1e-9)
    return {"seconds": seconds, "losses": [[loss(own, size) for size in sizes] for own in y.T]}


def mvr_diagonal(covariance):
    """The MVR knockoffs' S (Spector and Janson, 2022), which minimises the convex
    `trace(inv(2 * correlation - S)) + trace(inv(S))`. Newton's method finds knockpy's own answer
    thirty times sooner than its coordinate descent does."""
    variance = np.diag(covariance)
    twice = 2 * covariance / np.sqrt(np.outer(variance, variance))
    s = np.full(len(twice), np.linalg.eigvalsh(twice)[0] / 2)
    for _ in range(50):
        inverse = np.linalg.inv(twice - np.diag(s))
        square = inverse @ inverse
        step = np.linalg.solve(2 * inverse * square + np.diag(2 / s**3), s**-2 - np.diag(square))
        while np.any(s + step <= 0) or np.linalg.eigvalsh(twice - np.diag(s + step))[0] <= 0:
            step /= 2
        s += step
        if np.abs(step / s).max() < 1e-3:
            return s * variance
    raise RuntimeError("the MVR problem was not solved")


def knockpy(Z, y, request):
    """Its defaults: a Ledoit-Wolf covariance, MVR knockoffs and a cross-validated lasso."""
    from knockpy import KnockoffFilter
    from knockpy.utilities import estimate_covariance

    np.random.seed(0)
    covariance = estimate_covariance(Z, 1e-2, "ledoitwolf")[0]
    given = {"S": np.diag(mvr_diagonal(covariance))}
    knockoffs = KnockoffFilter(ksampler="gaussian", fstat="lasso", knockoff_kwargs=given)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of scikit-learn's deprecations
        selected = knockoffs.forward(X=Z, y=y, Sigma=covariance, fdr=request["fdr"])
    return {"selected": np.flatnonzero(selected).tolist()}


if __name__ == "__main__":
    peer, folder = sys.argv[1], Path(sys.argv[2])
    request = json.loads((folder / "request.json").read_text())
    Z = np.fromfile(folder / "X").reshape(request["shape"], order="F")
    reply = globals()[peer](Z, np.array(request["y"], float), request)
    (folder / "reply.json").write_text(json.dumps(reply | {"version": version(peer)}))
