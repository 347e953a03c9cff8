"""Softmax and Cox losses, and SLOPE's penalty, from their definitions in float64."""

import jax
import numpy as np
from scipy.optimize import isotonic_regression, minimize
from scipy.special import log_softmax, softmax

from tests.certificates import threshold


def softmax_loss(y, weight, eta):
    """The weighted sum, and its gradient in (n, K) `eta`."""
    own = np.eye(eta.shape[1])[y] * weight[:, None]
    return -np.sum(own * log_softmax(eta, axis=1)), weight[:, None] * softmax(eta, axis=1) - own


def cox_terms(y, weight, ties):
    """For each event: its time, its row's stratum, its weight, and each row's share in its risk."""
    n = len(weight)
    time, event = np.asarray(y.time, float), np.asarray(y.event, bool) & (weight > 0)
    start = np.full(n, -1.0) if y.start is None else np.asarray(y.start)
    strata = np.zeros(n) if y.strata is None else np.asarray(y.strata)
    for stratum, t in sorted(set(zip(strata[event].tolist(), time[event], strict=True))):
        at_risk = (strata == stratum) & (start < t) & (time >= t)
        tied = at_risk & event & (time == t)
        for k in range(count := tied.sum()):
            yield t, stratum, weight[tied].mean(), at_risk - tied * (k / count) * (ties == "efron")


def cox_loss(y, weight, eta, ties="efron"):
    """Likewise, one event at a time."""
    eta, observed = eta - eta[weight > 0].max(), weight * np.asarray(y.event)
    value, gradient = -observed @ eta, -observed.astype(float)
    risk = weight * np.exp(np.where(weight > 0, eta, 0))
    for *_, mean, share in cox_terms(y, weight, ties):
        value += mean * np.log(share @ risk)
        gradient += mean * share * risk / (share @ risk)
    return value, gradient


def pairs_in_order(y, eta, weight):
    time, event = np.asarray(y.time), np.asarray(y.event, bool)
    outlives = (time[None] > time[:, None]) | ((time[None] == time[:, None]) & ~event[None])
    if y.start is not None:
        outlives &= (y.start[None] < time[:, None]) & (y.strata[None] == y.strata[:, None])
    pairs = outlives * np.outer(weight * event, weight)
    return np.sum(pairs * (1 + np.sign(eta[:, None] - eta[None]))) / 2 / pairs.sum()


def standardised(X, sample_weight):
    X = np.asarray(X, float)
    w = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, float)
    w = w / w.sum()
    sd = np.where(np.ptp(X[w > 0], axis=0) > 0, np.sqrt(w @ (X - w @ X) ** 2), 0)
    return X, w, sd, (X - w @ X) / np.where(sd > 0, sd, np.inf)


def points_of(fit):
    fields = (fit.lambdas, fit.intercept, fit.coef) if hasattr(fit, "lambdas") else None
    fields = fields or (fit.lam[None], fit.intercept[None], fit.coef[None])
    return [np.asarray(field, float) for field in fields]


def joint_conditions(X, y, lambdas, intercepts, coefs, *, family, **options):
    """Each point's objective and largest violation, and g0. `y` numbers any classes from 0."""
    X, w, sd, Z = standardised(X, options.get("sample_weight"))
    offset, ratio = options.get("offset", 0), options.get("l1_ratio", 1)
    factor, lower = options.get("penalty_factor", 1), options.get("lower", -np.inf)

    def loss(eta):
        if family == "cox":
            return cox_loss(y, w, eta + offset, options.get("ties", "efron"))
        return softmax_loss(y, w, eta + offset)

    def null(level):
        value, gradient = loss(np.tile(level, (len(w), 1)))
        return value, gradient.sum(axis=0)

    eta = np.zeros(len(w))
    if family != "cox":
        level = minimize(null, 0 * intercepts[0], jac=True, tol=1e-12).x
        eta = np.tile(level, (len(w), 1))
    g0, objectives, violations = np.abs(Z.T @ loss(eta)[1]).max(), [], []
    for lam, intercept, coef in zip(lambdas, intercepts, coefs, strict=True):
        value, residual = loss(intercept + X @ coef.T)
        size, kink = coef * sd, lam * ratio * factor
        gradient = residual.T @ Z + lam * (1 - ratio) * factor * size
        norm = np.linalg.norm(size, axis=0) if options.get("grouped") else np.abs(size)
        gradient += kink * size / np.where(norm > 0, norm, 1)
        gradient = np.where((size == 0) & (lower == 0), gradient.clip(max=0), gradient)
        length = np.linalg.norm(gradient, axis=0) if options.get("grouped") else np.abs(gradient)
        worst = np.max(length - kink * (norm == 0))
        violations.append(max(worst, np.abs(residual.sum(axis=0)).max()))
        ridge = np.sum(lam * (1 - ratio) * factor * size**2) / 2
        objectives.append(value + np.sum(kink * norm) + ridge)
    return np.array(objectives), np.array(violations), g0


def assert_joint_certified(fit, X, y, tol=1e-4, **options):
    lambdas, *models = points_of(fit)
    _, violation, g0 = joint_conditions(X, y, lambdas, *models, family=fit.family, **options)
    assert np.all(fit.converged)
    np.testing.assert_array_less(violation, threshold(g0, lambdas, tol, fit.coef.dtype))
    np.testing.assert_allclose(fit.kkt, violation / g0, atol=200 * np.finfo(fit.coef.dtype).eps)


def slope_violation(size, gradient, bars):
    """The largest entry of the least subgradient, for standardised coefficients."""
    order = np.argsort(-np.abs(size))
    ordered = np.abs(size)[order]
    pull = np.where(size == 0, np.abs(gradient), -np.sign(size) * gradient)[order]
    edges, worst = 1 + np.flatnonzero(ordered[1:] < ordered[:-1] * (1 - 1e-5)), 0
    for cluster in np.split(np.arange(len(size)), edges):
        excess = isotonic_regression(-np.sort(-pull[cluster]) - bars[cluster], increasing=False).x
        worst = max(worst, np.max(excess if ordered[cluster[0]] == 0 else np.abs(excess)))
    return worst


def assert_matches_differences(function, point, step=1e-5, rtol=2e-4):
    """A scalar function's gradient along a random direction, for a tuple of arrays."""

    both, rng = jax.jit(jax.value_and_grad(function)), np.random.default_rng(0)
    gradients = both(point)[1]
    for i, field in enumerate(point):
        way = rng.normal(size=np.shape(field)) * np.abs(field).mean()
        ends = [both((*point[:i], field + h * way, *point[i + 1 :]))[0] for h in (step, -step)]
        expected = (ends[0] - ends[1]) / (2 * step)
        assert abs(expected) > 1e-6
        np.testing.assert_allclose(np.sum(gradients[i] * way), expected, rtol=rtol)
