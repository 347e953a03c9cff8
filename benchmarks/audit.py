"""Recompute certificates in float64, from the coefficients that a call returned."""

import types

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, ndtri

import jaxsparse as js
from tests.certificates import group_violations, path_violations, rvm_conditions, threshold
from tests.joint import joint_conditions, slope_violation
from tests.problems import standardise

TOL, RVM_TOL = 1e-4, 1e-5
_BARRED = 1e30  # a penalty factor that no gradient reaches
_MEANS = {"binomial": expit, "gaussian": lambda eta: eta, "poisson": np.exp}


def audit(X, y, lambdas, intercept, coef, *, gamma=0.0, **options):
    """The largest `kkt`, and whether every point is within the rule for float32."""
    lambdas, intercept, coef = (np.asarray(a, float) for a in (lambdas, intercept, coef))
    X, allowance = X.astype(float), 1
    family, penalty = options.setdefault("family", "binomial"), options.pop("penalty", "lasso")
    y = np.asarray(y, float) if family in _MEANS else y
    if "keep" in options:
        options["penalty_factor"] = 1.0 - options.pop("keep")
    if penalty in ("mcp", "scad"):
        options["penalty"] = penalty
    elif penalty == "adaptive":
        options["penalty_factor"] = _implied_factors(X, y, lambdas, intercept, coef, family)
        allowance = 2  # each factor has the error of the point that it is read from
    elif penalty == "relaxed" and gamma == 0:
        options["penalty_factor"] = np.where(coef != 0, 0, _BARRED)  # only the refit is there
    elif penalty == "relaxed" and gamma < 1:
        blends = [_unblend(X, y, blend, gamma, family) for blend in np.c_[intercept, coef]]
        lasso, allowance = map(np.array, zip(*blends, strict=True))
        intercept, coef = lasso[:, 0], lasso[:, 1:]

    points = lambdas, intercept, coef
    if family not in _MEANS:
        _, violation, g0 = joint_conditions(X, y, *points, **options)
    elif sp.issparse(X):
        violation, g0 = _sparse_lasso(X, y, *points, **options)
    elif penalty == "slope":
        violation, g0 = _slope(X, y, *points, **options)
    elif (groups := options.pop("feature_groups", None)) is not None:
        fit = types.SimpleNamespace(lambdas=lambdas, intercept=intercept, coef=coef)
        violation, g0 = group_violations(X, y, fit, groups, **options)
    else:
        violation, g0 = path_violations(X, y, *points, **options)
    within = violation <= allowance * threshold(g0, lambdas, TOL, np.float32)
    return {"kkt": float(violation.max() / g0), "certified": bool(within.all())}


def audit_fit(fit, X, y, **options):
    """Of a path, or of a cross-validation, which may leave the end of its grid unsolved."""
    path = getattr(fit, "path", fit)
    solved, status = np.asarray(path.converged), np.asarray(path.status)
    if not solved.any():
        return {"kkt": np.nan, "certified": False}
    may_separate = options.get("penalty") in ("relaxed", "mcp", "scad")
    ended = solved | (may_separate & (status == js.Status.SEPARATED))
    finished = ended.all() if path is fit else fit.converged
    coef, intercept = np.asarray(path.coef, float), np.asarray(path.intercept, float)
    if options.get("family", "binomial") in _MEANS and not sp.issparse(X):
        # Far from x = 0, `intercept` has fewer digits than the model that predicts.
        middle = np.float32(X.mean(axis=0))
        intercept = np.asarray(path.linear_predictor(middle[None]), float)[0] - coef @ middle
    chosen = np.flatnonzero(solved)
    if options.get("family") == "cox" and len(X) > 500:  # event by event, its likelihood is slow
        chosen = chosen[np.linspace(0, len(chosen) - 1, 4).astype(int)]
    points = (np.asarray(field)[chosen] for field in (path.lambdas, intercept, coef))
    found = audit(X, y, *points, gamma=float(path.gamma), **options)
    return found | {"certified": bool(found["certified"] and finished)}


def audit_study(study, X, y, most):
    """The lasso's models in the first splits. The others, and the folds, by their status."""
    lasso, found = study["lasso"], []
    for i, rows in enumerate(study.train[:most]):
        model = (field[i, None] for field in (lasso.lam, lasso.intercept, lasso.coef))
        found.append(audit(X[rows], y[rows], *model))
    certified = bool(study.converged) and all(own["certified"] for own in found)
    return {"kkt": max(own["kkt"] for own in found), "certified": certified}


def audit_rvm(fit, X, y):
    """Of a plain RVM for two classes."""
    found = rvm_conditions(fit, X, y)
    at_optimum = found["max_gain"] <= RVM_TOL and found["decrement"] <= RVM_TOL / 100
    return {"certified": bool(fit.converged and at_optimum and not found["deletion_due"])}


def _sparse_lasso(X, y, lambdas, intercept, coef, family):
    """Each point's violation, and g0, with no dense copy of X."""
    mean = X.mean(axis=0)
    sd = np.sqrt((X.multiply(X).mean(axis=0) - mean**2).clip(0))

    def gradient(residual):
        centred = residual @ X / len(y) - residual.mean(-1)[..., None] * mean
        return centred / np.where(sd > 0, sd, np.inf)

    residual = _MEANS[family](intercept[:, None] + coef @ X.T) - y
    pull, lam = gradient(residual), lambdas[:, None]
    violation = np.where(coef == 0, np.abs(pull) - lam, np.abs(pull + lam * np.sign(coef)))
    worst = np.maximum(violation.max(axis=1), np.abs(residual.mean(axis=1)))
    return worst, np.abs(gradient(y.mean() - y)).max()


def _slope(X, y, lambdas, intercept, coef, family):
    Z, (n, p) = standardise(X), X.shape
    weights = ndtri(1 - 0.05 * np.arange(1, p + 1) / p)
    residual = _MEANS[family](intercept[:, None] + coef @ X.T) - y
    points = coef * X.std(axis=0), residual @ Z / n, lambdas[:, None] * weights
    worst = np.maximum(list(map(slope_violation, *points)), np.abs(residual.mean(axis=1)))
    return worst, np.abs((y - y.mean()) @ Z).max() / n


def _implied_factors(X, y, lambdas, intercept, coef, family):
    """A result does not hold the pilot's weights, so each is read where its feature first enters.

    A feature that never enters goes unchecked.
    """
    residual = _MEANS[family](intercept[:, None] + coef @ X.T) - y
    ratio = np.abs(residual @ standardise(X)) / (len(y) * lambdas[:, None])
    at_entry = ratio[np.argmax(coef != 0, axis=0), np.arange(X.shape[1])]
    return np.where(coef.any(axis=0), at_entry, _BARRED)


def _unblend(X, y, blend, gamma, family):
    """A blend's lasso, intercept first, and how much the refit's own tolerance loosens its rule."""
    used, refit = np.r_[True, blend[1:] != 0], blend.copy()
    A = np.c_[np.ones(len(y)), X[:, used[1:]]]

    def hessian(columns, point):
        mean = _MEANS[family](A @ point[used])
        variance = {"binomial": mean * (1 - mean), "gaussian": 1, "poisson": mean}[family]
        return columns.T * variance @ columns

    for _ in range(12):
        gradient = A.T @ (_MEANS[family](A @ refit[used]) - y)
        refit[used] -= np.linalg.lstsq(hessian(A, refit), gradient, rcond=None)[0]
    lasso, Z = (blend - (1 - gamma) * refit) / gamma, np.c_[A[:, 0], standardise(A[:, 1:])]
    gain = np.linalg.norm(hessian(Z, lasso) @ np.linalg.pinv(hessian(Z, refit)), np.inf)
    return lasso, 1 + gain * (1 - gamma) / gamma
