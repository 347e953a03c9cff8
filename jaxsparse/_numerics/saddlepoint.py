"""The tail of `sum(a * b)` when `b` is drawn anew from its own values.

If either is mostly 0, as a rare allele or a rare class is, a few terms make the sum, and the normal
tail is wrong by orders of magnitude. The saddlepoint's is not (Niu, Huang, Ray Choudhury and
Katsevich, 2024).
"""

import numpy as np
import scipy

_BINS = 48
# This share of the variance is taken as normal, so that no total is out of reach.
_SMOOTHING = 0.01


def normal_score(a: np.ndarray, b: np.ndarray, total: float, variance: float) -> float:
    """The z whose normal tail is the chance of going beyond `total`, on its own side of 0.

    `b` is centred. What the sum lacks of `variance` is added to it as normal noise.
    """
    z = abs(total) / np.sqrt(variance)
    if z < 1:  # the formula is unstable near the mean, where the tail does not matter
        return z
    (a, count), (b, share) = _binned(a), _binned(b - b.mean())
    share = share / share.sum()
    terms = np.outer(a, b) * np.sign(total) * np.sqrt((1 - _SMOOTHING) / variance)
    rest = max(1 - count @ terms**2 @ share, _SMOOTHING)

    def cumulants(t: float) -> tuple[float, float, float]:
        """The generating function, and its first two derivatives."""
        top = np.max(t * terms, axis=1)
        tilted = share * np.exp(t * terms - top[:, None])
        mass = tilted.sum(axis=1)
        mean = np.sum(tilted * terms, axis=1) / mass
        spread = np.sum(tilted * (terms - mean[:, None]) ** 2, axis=1) / mass
        value = count @ (np.log(mass) + top) + rest * t**2 / 2
        return value, count @ mean + rest * t, count @ spread + rest

    t = scipy.optimize.brentq(lambda t: cumulants(t)[1] - z, 0, 2 * z / rest, rtol=1e-6)
    value, _, curvature = cumulants(t)
    w = np.sqrt(2 * (t * z - value))
    # Barndorff-Nielsen's r*, whose correction runs wild where a single term makes the sum
    return float(np.clip(w + np.log(t * np.sqrt(curvature) / w) / w, w / 2, w + 1))


def _binned(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and count of each bin. They are of equal width, so that outliers stay apart."""
    width = max(np.ptp(values) / _BINS, np.finfo(float).tiny)
    bins = ((values - values.min()) / width).astype(int)
    count = np.bincount(bins)
    return np.bincount(bins, values)[count > 0] / count[count > 0], count[count > 0]
