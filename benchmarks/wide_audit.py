"""Recompute a path's certificate in float64, from its coefficients alone."""

import numpy as np
from scipy.special import expit

from tests.certificates import path_violations, threshold
from tests.problems import standardise

TOL = 1e-4
_BARRED = 1e30  # a penalty factor that no gradient reaches
_MEANS = {"binomial": expit, "gaussian": lambda eta: eta, "poisson": np.exp}


def audit(X, y, lambdas, intercept, coef, *, family, l1_ratio, penalty, gamma=0.0):
    """The largest `kkt`, and whether every point is within the rule for float32."""
    X, y, lambdas, intercept, coef = (
        np.asarray(a, float) for a in (X, y, lambdas, intercept, coef)
    )
    options, allowance = {"family": family, "l1_ratio": l1_ratio}, 1
    if penalty in ("mcp", "scad"):
        options["penalty"] = penalty
    elif penalty == "adaptive":
        options["penalty_factor"] = _implied_factors(X, y, lambdas, intercept, coef, family)
        allowance = 2  # each factor has the error of the point that it is read from
    elif penalty == "relaxed" and gamma == 0:
        options["penalty_factor"] = np.where(coef != 0, 0, _BARRED)  # only the refit is there
    elif penalty == "relaxed" and gamma < 1:
        blends = np.c_[intercept, coef]
        lasso, allowance = map(
            np.array, zip(*(_unblend(X, y, b, gamma, family) for b in blends), strict=True)
        )
        intercept, coef = lasso[:, 0], lasso[:, 1:]
    violation, g0 = path_violations(X, y, lambdas, intercept, coef, **options)
    within = violation <= allowance * threshold(g0, lambdas, TOL, np.float32)
    return {"kkt": float(violation.max() / g0), "certified": bool(within.all())}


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
