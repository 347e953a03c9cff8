"""Both certificates recomputed in float64 NumPy from a result's public fields alone."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

_MEANS = {"binomial": expit, "gaussian": lambda eta: eta, "poisson": np.exp}


def path_violations(
    X,
    y,
    lambdas,
    intercept,
    coef,
    *,
    family="binomial",
    l1_ratio=1.0,
    sample_weight=None,
    offset=0.0,
    penalty_factor=1.0,
    lower=-np.inf,
    upper=np.inf,
    fit_intercept=True,
    standardize=True,
    penalty="lasso",
):
    """Each point's largest violation over the intercept and all features, and g0."""
    X, y, lambdas, intercept, coef = (
        np.asarray(a, float) for a in (X, y, lambdas, intercept, coef)
    )
    w = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    w = w / w.sum()
    mean = _MEANS[family]
    varies = np.ptp(X[w > 0], axis=0) > 0
    sd = np.where(varies, np.sqrt(w @ (X - w @ X) ** 2), np.inf)
    Z = (X - fit_intercept * (w @ X)) / sd
    s = np.where(varies, sd if standardize else 1, 0)

    level = brentq(lambda b: w @ (mean(b + offset) - y), -500, 500) if fit_intercept else 0
    g0 = np.abs((w * (mean(level + offset) - y)) @ Z).max()

    residual = w * (mean(intercept[:, None] + coef @ X.T + offset) - y)
    strength = lambdas[:, None] * penalty_factor * s / sd
    smooth = residual @ Z + strength * (1 - l1_ratio) * s * coef
    kink = strength * l1_ratio
    if penalty != "lasso":
        kink = kink * concave_slope(penalty, np.abs(s * coef) / lambdas[:, None])
    at_upper, at_lower = (np.isclose(coef, bound, rtol=1e-6, atol=0) for bound in (upper, lower))
    gain_up = np.where(at_upper, 0, -smooth - np.where(coef >= 0, kink, -kink))
    gain_down = np.where(at_lower, 0, smooth + np.where(coef > 0, kink, -kink))
    violation = np.maximum(gain_up, gain_down).clip(0).max(axis=1)
    return np.maximum(violation, fit_intercept * np.abs(residual.sum(axis=1))), g0


def group_violations(
    X, y, fit, groups, *, within_groups=0.0, l1_ratio=1.0, penalty_factor=1.0, **options
):
    """Each point's largest distance from a group's gradient to its subdifferential, and g0.

    For standardised columns, with an intercept. A group's penalty factors are equal.
    """
    lambdas = np.atleast_1d(np.asarray(fit.lambdas if hasattr(fit, "lambdas") else fit.lam, float))
    intercept, coef = np.atleast_1d(fit.intercept), np.atleast_2d(np.asarray(fit.coef, float))
    g0 = path_violations(X, y, lambdas, intercept, coef, **options)[1]
    X, w = np.asarray(X, float), options.get("sample_weight", np.ones(len(y)))
    w, mean = w / np.sum(w), _MEANS[options.get("family", "binomial")]
    sd = np.sqrt(w @ (X - w @ X) ** 2)
    residual = w * (mean(intercept[:, None] + coef @ X.T + options.get("offset", 0)) - y)
    size, strength = coef * sd, lambdas[:, None] * np.broadcast_to(penalty_factor, sd.shape)
    gradient = residual @ ((X - w @ X) / sd) + strength * (1 - l1_ratio) * size
    worst = np.abs(residual.sum(axis=1))
    for label in np.unique(groups):
        own = np.asarray(groups) == label
        b, g, lam = size[:, own], gradient[:, own], l1_ratio * strength[:, own][:, :1]
        radius, kink = lam * (1 - within_groups) * np.sqrt(own.sum()), lam * within_groups
        norm = np.linalg.norm(b, axis=1, keepdims=True)
        g = g + radius * b / np.where(norm > 0, norm, 1) + kink * np.sign(b)
        distance = np.linalg.norm(np.where(b == 0, (np.abs(g) - kink).clip(0), g), axis=1)
        worst = np.maximum(worst, distance - np.where(norm > 0, 0, radius)[:, 0])
    return worst, g0


def concave_slope(penalty, size):
    """From the papers, for a coefficient of this many lambdas and the default gamma."""
    if penalty == "mcp":
        return np.maximum(1 - size / 3, 0)
    return np.where(size <= 1, 1, np.maximum(3.7 - size, 0) / 2.7)


def concave_objective(penalty, Z, y, lambdas, intercept, coef):
    """Of least squares on standardised columns, with the penalty as the integral of its slope."""
    size = np.minimum(np.abs(coef) / lambdas[:, None], 3.7)
    steps = (np.arange(400) + 0.5) / 400
    cost = size * concave_slope(penalty, size[..., None] * steps).mean(axis=-1)
    loss = np.mean((y - intercept[:, None] - coef @ Z.T) ** 2, axis=1) / 2
    return loss + lambdas**2 * cost.sum(axis=1)


def gaussian_evidence(fit, X, y, fit_intercept=True, alpha=None, noise_std=None):
    """The marginal likelihood in closed form, with the intercept integrated out."""
    alpha = np.asarray(fit.alpha if alpha is None else alpha, float)
    noise = float(fit.noise_std if noise_std is None else noise_std)
    covariance = noise**2 * np.eye(len(y)) + (X / alpha) @ X.T
    inverse = np.linalg.inv(covariance)
    value = np.linalg.slogdet(2 * np.pi * covariance)[1] + y @ inverse @ y
    if fit_intercept:
        value += (
            np.log(inverse.sum() / (2 * np.pi)) - (inverse.sum(axis=0) @ y) ** 2 / inverse.sum()
        )
    return -value / 2


def threshold(g0, lambdas, tol, dtype):
    rounding = 200 * np.finfo(dtype).eps * g0
    return np.minimum(tol * g0, np.maximum(100 * tol * np.asarray(lambdas, float), rounding))


def assert_certified(fit, X, y, tol=1e-4, **options):
    """A path or a single fit says that it converged, it did, and its `kkt` is right."""
    lambdas = np.atleast_1d(fit.lambdas if hasattr(fit, "lambdas") else fit.lam)
    violation, g0 = path_violations(
        X, y, lambdas, np.atleast_1d(fit.intercept), np.atleast_2d(fit.coef), **options
    )
    assert np.all(fit.converged)
    np.testing.assert_array_less(violation, threshold(g0, lambdas, tol, fit.coef.dtype))
    np.testing.assert_allclose(fit.kkt, violation / g0, atol=100 * np.finfo(fit.coef.dtype).eps)


def rvm_conditions(fit, X, y, *, sample_weight=1.0, offset=0.0, fit_intercept=True):
    """Tipping and Faul's quantities, from their definitions."""
    X, coef, alpha = (np.asarray(a, float) for a in (X, fit.coef, fit.alpha))
    kept = np.flatnonzero(coef)
    eta = float(fit.intercept) + X @ coef + offset
    probability = expit(eta)
    curvature = sample_weight * probability * (1 - probability)
    residual = sample_weight * (y - probability)
    X = X - fit_intercept * X.mean(axis=0)
    ones = np.ones((len(y), int(fit_intercept)))
    basis, prior = np.c_[X[:, kept], ones], np.r_[alpha[kept], np.zeros(ones.shape[1])]
    hessian = (basis.T * curvature) @ basis + np.diag(prior)
    covariance = np.linalg.inv(hessian)
    gradient = basis.T @ residual - prior * np.r_[coef[kept], np.zeros(ones.shape[1])]

    coupling = (X.T * curvature) @ basis
    S = curvature @ X**2 - np.sum(coupling @ covariance * coupling, axis=1)
    Q = residual @ X - coupling @ covariance @ gradient
    inflation = np.ones(len(coef))
    inflation[kept] = alpha[kept] / (alpha[kept] - S[kept])
    s, q = inflation * S, inflation * Q
    belongs = (q**2 > s) & (s > 0)

    def evidence_term(a):
        return (q**2 / (a + s) - np.log1p(s / a)) / 2

    best = np.where(belongs, s**2 / np.where(belongs, q**2 - s, 1), np.inf)
    gain = np.where(np.asarray(fit.barred), 0, evidence_term(best) - evidence_term(alpha))
    log_likelihood = np.sum(sample_weight * (y * eta - np.logaddexp(0, eta)))
    log_prior = np.sum(np.log(alpha[kept]) - alpha[kept] * coef[kept] ** 2) / 2
    log_volume = (fit_intercept * np.log(2 * np.pi) - np.linalg.slogdet(hessian)[1]) / 2
    return {
        "max_gain": gain.max(),
        "deletion_due": not belongs[kept].all(),
        "decrement": gradient @ covariance @ gradient,
        "log_evidence": log_likelihood + log_prior + log_volume,
        "coef_std": np.sqrt(np.diag(covariance))[: len(kept)],
        "predictor_std": np.sqrt(np.sum(basis @ covariance * basis, axis=1)),
    }


def assert_rvm_certified(fit, X, y, tol=1e-5, **options):
    found = rvm_conditions(fit, X, y, **options)
    assert fit.converged
    assert not found["deletion_due"]
    assert found["max_gain"] <= tol
    assert found["decrement"] <= tol / 100
    np.testing.assert_allclose(fit.max_gain, found["max_gain"], atol=tol / 5)
    np.testing.assert_allclose(fit.log_evidence, found["log_evidence"], rtol=1e-4)
    return found


def assert_on_path(held_out, of_path, atol):
    """These predictions are those of one point of a path, whose points are on axis 1."""
    gaps = np.abs(np.moveaxis(np.asarray(of_path), 1, 0) - np.asarray(held_out))
    assert gaps.reshape(len(gaps), -1).max(axis=1).min() < atol


def outcome_violations(X, Y, lambdas, intercept, coef, l1_ratio=1.0, sample_weight=None):
    """For several outcomes on one support: each point's largest violation, and g0."""
    X, Y, lambdas, intercept, coef = (
        np.asarray(a, float) for a in (X, Y, lambdas, intercept, coef)
    )
    w = np.ones(len(Y)) if sample_weight is None else np.asarray(sample_weight, float)
    w = w / w.sum()
    sd = np.sqrt(w @ (X - w @ X) ** 2)
    Z, lam = (X - w @ X) / np.where(sd > 0, sd, np.inf), lambdas[:, None, None]
    residual, size = w * (intercept[..., None] + coef @ X.T - Y.T), coef * sd
    norm = np.linalg.norm(size, axis=1, keepdims=True)
    slope = (1 - l1_ratio) * size + l1_ratio * size / np.where(norm > 0, norm, 1)
    pull = np.linalg.norm(residual @ Z + lam * slope, axis=1, keepdims=True)
    worst = (pull - lam * l1_ratio * (norm == 0)).max(axis=(1, 2))
    g0 = np.abs((w * (Y - w @ Y).T) @ Z).max()
    return np.maximum(worst, np.abs(residual.sum(axis=2)).max(axis=1)), g0
