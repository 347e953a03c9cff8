"""`SEPARATED` for several classes and for survival, against a linear program."""

import jax
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxsparse as js

N, P = 40, 5


def draw(family, kind, seed):
    """Features, an outcome, and a row for each comparison that a separation must not get wrong."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N, P))
    if family == "cox":
        time = 1.0 + np.argsort(np.argsort(rng.choice([2, 10, 100]) * X[:, 0] + rng.gumbel(size=N)))
        event = rng.random(N) < 0.3
        event[np.argmin(time)] = True
    else:
        y = np.argmax(2 * X[:, :3] @ rng.normal(size=(3, 3)) + rng.gumbel(size=(N, 3)), axis=1)
        y[:3] = range(3)
    if "skewed" in kind:
        X[:, :2] = np.exp(2 * X[:, :2])
    if "outlier" in kind:
        X[rng.integers(N), 0] = 10.0 ** rng.integers(2, 5)
    if "flag" in kind:  # which often rules out a class or an event, while the rest overlap
        X[:, 4] = np.isin(np.arange(N), rng.choice(N, 4))
    Z = X / np.abs(X - np.median(X, axis=0)).clip(max=3).mean(axis=0)
    if family == "cox":
        pairs = (Z[:, None] - Z[None])[event[:, None] & (time[:, None] < time[None])]
        return X, js.Survival(time, event), pairs
    contrasts = np.eye(3)[y][:, None] - np.eye(3)[None]
    return X, y, np.einsum("ikl,ij->iklj", contrasts, np.c_[np.ones(N), Z]).reshape(3 * N, -1)


def is_separable(pairs):
    return -linprog(-pairs.sum(axis=0), -pairs, np.zeros(len(pairs)), bounds=(-1, 1)).fun > 1e-6


@pytest.mark.filterwarnings("ignore:.*(SEPARATED|STALLED|MAX_STEPS)")
@pytest.mark.parametrize("kind", ["normal", "skewed", "outlier", "skewed flag", "outlier flag"])
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("family", ["multinomial", "cox"])
def test_a_verdict_on_separation_is_never_the_opposite_of_the_truth(family, x64, kind):
    verdicts = []
    for seed in range(100, 125):
        X, y, pairs = draw(family, kind, seed)
        with jax.enable_x64(x64):
            status = js.fit_glm(X, y, 0.1, family=family, keep=list(range(P))).status
        if int(status) in (js.Status.CONVERGED, js.Status.SEPARATED):
            verdicts.append(int(status) == js.Status.SEPARATED)
            assert verdicts[-1] == is_separable(pairs), seed
    # Rounding leaves some undecided, most of all among outliers in float32.
    assert len(verdicts) >= (20 if x64 else 15) and len(set(verdicts)) == 2
