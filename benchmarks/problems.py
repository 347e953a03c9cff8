"""Every benchmark's data: named sets, and simulated ones of many kinds."""

import dataclasses
import functools
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

import jaxsparse as js
from benchmarks.harness import RESULTS
from tests.problems import standardise

DATA = Path(os.environ.get("JAXSPARSE_DATA", "data"))


class Unavailable(Exception):
    """A set that is not at hand, and cannot be downloaded."""


def load(name):
    """A named set. If JAXSPARSE_DATA has a script `NAME.py` in its place, that writes it."""
    if name in GENERATED:
        return GENERATED[name]()
    if (script := DATA / f"{name}.py").exists() and not script.with_suffix(".npz").exists():
        if not (built := RESULTS / f"{name}.npz").exists():
            RESULTS.mkdir(exist_ok=True)
            subprocess.run([sys.executable, script, built], check=True)
        with np.load(built) as arrays:
            return arrays["X"], arrays["y"]
    try:
        return tuple(js.load_dataset(name))
    except (OSError, ValueError) as error:
        raise Unavailable(error) from None


def can_load(name):
    """Says why not."""
    try:
        load(name)
    except Unavailable as error:
        print(f"Skipping {name}: {error}")
        return False
    return True


# Gisette (Guyon, 2003) is 7000 handwritten fours and nines. Half of its columns are pixels and
# products of pixels, and half are probes. This stand-in's digits are drawn by a shaky pen.
SIDE, N_ROWS, N_COLUMNS = 28, 7000, 5000
# The points that the pen passes, as (row, column): down the arm, across, up, and down the stem.
_FOUR = np.array([(6, 9), (7, 9), (10, 8), (15, 8), (15, 18), (6, 19), (15, 18), (24, 17)], float)
_NINE = np.array(
    [(7, 17), (6, 13), (10, 9), (14, 10), (14, 17), (8, 18), (15, 17), (24, 15)], float
)
_DOTS_TO_A_STROKE = 8


def _pen_paths(rng, is_nine):
    """(n, dots, 2) positions. A few writers close their fours, or leave their nines open."""
    n = len(is_nine)
    blend = np.where(is_nine, 1, 0) + 0.2 * rng.normal(size=n)
    points = _FOUR + blend[:, None, None] * (_NINE - _FOUR) + rng.normal(size=(n, *_FOUR.shape))
    slant = np.eye(2) + 0.1 * rng.normal(size=(n, 2, 2))
    points = (points - SIDE / 2) @ slant + SIDE / 2 + 0.7 * rng.normal(size=(n, 1, 2))
    along = np.linspace(0, 1, _DOTS_TO_A_STROKE)[:, None]
    strokes = points[:, :-1, None] + along * np.diff(points, axis=1)[:, :, None]
    return strokes.reshape(n, -1, 2)


def _images(rng, paths):
    """(n, pixels) of ink, within [0, 1]."""
    width = rng.uniform(0.6, 1.1, (len(paths), 1, 1, 1))
    blots = np.exp(-((paths[..., None] - np.arange(SIDE)) ** 2) / (2 * width**2))
    ink = blots[:, :, 0].swapaxes(1, 2) @ blots[:, :, 1]
    return np.clip(ink - 0.3, 0, 1).reshape(len(paths), -1).astype(np.float32)


def gisette_synthetic(seed=0):
    """X, of whole numbers from 0 to 999 that are mostly 0, and y."""
    rng = np.random.RandomState(seed)  # NumPy never changes this generator's stream
    y = rng.permutation(N_ROWS) % 2
    pixels = _images(rng, _pen_paths(rng, y == 1))
    pixels = pixels[:, np.mean(pixels > 0, axis=0) > 0.02]
    often = np.mean(pixels, axis=0, dtype=float)
    pairs = rng.choice(len(often), (2, N_COLUMNS // 2 - len(often)), p=often / often.sum())
    real = np.hstack([pixels, pixels[:, pairs[0]] * pixels[:, pairs[1]]])
    probes = np.stack([rng.permutation(column) for column in real.T], axis=1)
    return np.round(999 * np.hstack([real, probes]))[:, rng.permutation(N_COLUMNS)], y


def arcene_synthetic():
    """Arcene's shape and classes: 7000 columns that share a few factors, and 3000 probes."""
    rng = np.random.RandomState(0)
    factors = rng.normal(size=(200, 30))
    X = rng.normal(size=(200, 10_000))
    X[:, :7000] += factors[:, rng.randint(30, size=7000)] * rng.uniform(0, 2, 7000)
    liability = factors[:, :6].sum(axis=1) + rng.logistic(size=200)
    return X, (liability > np.sort(liability)[111]).astype(int)


# They need no download, and are for timing only.
GENERATED = {"arcene_synthetic": arcene_synthetic, "gisette_synthetic": gisette_synthetic}


@dataclasses.dataclass(frozen=True)
class Case:
    """Data, and the options that a fit gets."""

    make: Callable
    options: dict

    def load(self):
        """In float32, so that every solver and the audit see the same numbers."""
        X, y = self.make()
        family = self.options.get("family")
        if family == "gaussian":  # glmnet's ridge term is ours only where y has unit deviation
            y = y / y.std(axis=0)
        return X.astype(np.float32), y if family in ("cox", "multinomial") else np.float32(y)


def case(make, *arguments, **options):
    return Case(functools.partial(make, *arguments), options)


def independent(rng, n, p):
    return rng.normal(size=(n, p))


def autoregressive(rng, n, p, correlation):
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X


def ar(correlation):
    return functools.partial(autoregressive, correlation=correlation)


def one_factor(rng, n, p):
    """Every pair has a correlation of 0.8."""
    return 2 * rng.normal(size=(n, 1)) + rng.normal(size=(n, p))


def heavy_tails(rng, n, p):
    return rng.standard_t(2, size=(n, p))


def indicators(rng, n, p):
    return rng.random((n, p)) < rng.uniform(0.02, 0.5, p)


def counts(rng, n, p):
    """Overdispersed, with a depth for each row, as in sequencing."""
    depth, level = rng.lognormal(0, 0.4, (n, 1)), rng.lognormal(0, 1.5, p)
    return rng.poisson(depth * level * rng.gamma(2, 0.5, (n, p)))


def simulate(n, p, columns, family="binomial", signal=2.5, level=0.0):
    """The linear predictor has the deviation `signal` and the mean `level`."""
    rng = np.random.default_rng([n, p])
    X = np.asarray(columns(rng, n, p), float)
    true = standardise(X[:, rng.choice(p, 20, replace=False)])
    eta = true @ rng.choice([-1.0, 1.0], 20)
    eta = level + signal * eta / eta.std()
    if family == "gaussian":
        return X, eta + rng.normal(size=n)
    return X, 1.0 * (
        rng.poisson(np.exp(eta)) if family == "poisson" else rng.random(n) < expit(eta)
    )


def simulated(n, p, columns=independent, family="binomial", signal=2.5, level=0.0, **options):
    return case(simulate, n, p, columns, family, signal, level, family=family, **options)


def filled(name, every=1):
    X, y = (np.asarray(field, float)[::every] for field in load(name))
    return np.where(np.isnan(X), np.nanmedian(X, axis=0), X), y


def real(name, every=1, **options):
    return case(filled, name, every, **options)


def as_sparse(name):
    X, y = load(name)
    return sp.csc_array(X), y


def of_scikit_learn(name):
    from sklearn import datasets

    return getattr(datasets, f"load_{name}")(return_X_y=True)


def pixel_count():
    """A real count: the ink in one central block of scikit-learn's digits, from the other 63."""
    X, _ = of_scikit_learn("digits")
    return np.delete(X, 36, axis=1), X[:, 36]


def gse7390():
    """76 genes, and then four clinical covariates."""
    if not (file := DATA / "raw" / "gse7390.csv").exists():
        raise Unavailable(f"there is no {file}")
    import pandas as pd

    frame = pd.read_csv(file)
    y = js.Survival(frame.pop("days").to_numpy(float), frame.pop("event").to_numpy(bool))
    frame["er"] = frame["er"] == "positive"
    # From well to poorly differentiated. The two unknown grades count as intermediate.
    frame["grade"] = frame["grade"].str.startswith("poor") * 1 - frame["grade"].str.startswith(
        "well"
    )
    return frame.to_numpy(float), y


def classes(n, p, correlation, count):
    rng = np.random.default_rng(0)
    X = autoregressive(rng, n, p, correlation)
    eta = X[:, rng.choice(p, 10, replace=False)] @ rng.normal(size=(10, count)) / 2
    return X, np.argmax(eta + rng.gumbel(size=eta.shape), axis=1)


def survival(n, p, correlation, late=False):
    """Times in whole days, so with ties, and about a third of them censored."""
    rng = np.random.default_rng(0)
    X = autoregressive(rng, n, p, correlation)
    eta = X[:, rng.choice(p, 10, replace=False)] @ rng.normal(size=10) / 3
    time, seen = np.ceil(365 * rng.exponential([np.exp(-eta), np.full(n, 2)]))
    fields = np.minimum(time, seen), time <= seen
    more = np.floor(fields[0] * rng.uniform(0, 0.5, n)), rng.integers(4, size=n)
    return X, js.Survival(*fields, *more * late)


def text(n, p, per_row, exponent):
    """0/1 entries, in columns whose chances fall as this power of their rank."""
    rng, chance = np.random.default_rng(0), np.arange(1.0, p + 1) ** -exponent
    places = np.repeat(np.arange(n), per_row), rng.choice(p, n * per_row, p=chance / chance.sum())
    X = sp.csc_array((np.ones(n * per_row, np.float32), places), (n, p)).sign()
    coef = np.where(rng.uniform(size=p) < 0.02, rng.normal(size=p) * 2, 0)
    eta = X @ coef
    return X, np.float32(eta - eta.mean() + rng.logistic(size=n) > 0)


def outcomes(family, correlation, shape, count):
    """Each outcome has ten true features of its own, and its own strength and prevalence."""
    rng = np.random.default_rng(0)
    X, coef = autoregressive(rng, *shape, correlation), np.zeros((shape[1], count))
    for own in coef.T:
        own[rng.choice(len(own), 10, replace=False)] = rng.normal(size=10) * rng.uniform(0.1, 0.6)
    eta = X @ coef + rng.uniform(-1, 1, count)
    noise = (rng.normal if family == "gaussian" else rng.logistic)(size=eta.shape)
    return np.float32(X), np.float32(eta + noise if family == "gaussian" else eta + noise > 0)


WIDE = {
    "long": simulated(20_000, 100),
    "square": simulated(1000, 1000),
    "wide": simulated(500, 5000),
    "ar_0.9": simulated(600, 600, ar(0.9)),
    "ar_0.99": simulated(1000, 200, ar(0.99)),
    "one_factor": simulated(200, 2000, one_factor),
    "heavy_tails": simulated(600, 600, heavy_tails),
    "indicators": simulated(600, 1000, indicators),
    "counts": simulated(300, 2000, counts),
    "rare_positives": simulated(5000, 100, signal=1.5, level=-5.5),
    "near_separation": simulated(1000, 100, signal=15),
    "gaussian": simulated(1000, 1000, family="gaussian"),
    "gaussian_long_ar_0.9": simulated(5000, 200, ar(0.9), "gaussian"),
    "poisson": simulated(2000, 200, family="poisson", signal=0.8),
    "poisson_wide": simulated(200, 2000, ar(0.5), "poisson", 0.8, 1.0),
    "poisson_very_wide": simulated(450, 10_000, one_factor, "poisson", 0.8, 1.0),
    "ridge_wide": simulated(300, 3000, l1_ratio=0.0),
    "elastic_net_wide": simulated(300, 3000, ar(0.5), l1_ratio=0.5),
    "relaxed": simulated(600, 60, penalty="relaxed"),
    "relaxed_gaussian": simulated(200, 500, family="gaussian", penalty="relaxed"),
    "adaptive": simulated(400, 1000, penalty="adaptive"),
    "mcp": simulated(400, 600, penalty="mcp"),
    "mcp_gaussian_ar_0.9": simulated(300, 400, ar(0.9), "gaussian", penalty="mcp"),
    "scad_gaussian": simulated(300, 1000, family="gaussian", penalty="scad"),
    "secom": real("secom"),
    "a1a": real("a1a"),
    "abalone19": real("abalone19"),
    "colon": real("colon"),
    "colon_ridge": real("colon", l1_ratio=0.0),
    "colon_elastic_net": real("colon", l1_ratio=0.5),
    "mnist_4v9": real("mnist_4v9", every=5),
}
DEFAULTS = {
    **{
        n: real(n) for n in ("golub", "colon", "arcene", "madelon", "gisette_valid", "secom", "a1a")
    },
    **{name: case(as_sparse, name) for name in ("dexter", "dorothea")},
    "gse7390": case(gse7390, family="cox", keep=np.arange(80) >= 76),
    "prostate": real("prostate", family="gaussian"),
    "diabetes": case(of_scikit_learn, "diabetes", family="gaussian"),
    "digits": case(of_scikit_learn, "digits", family="multinomial"),
    "digits_pixel": case(pixel_count, family="poisson"),
}


def folds_of(y):
    """Ten folds that both sides are given, stratified by `y`, or by event."""
    return np.argsort(np.argsort(getattr(y, "event", y), kind="stable")) % 10


def glmnets_ratio(X):
    """The end of its default grid, which both sides are given."""
    return 0.01 if X.shape[0] < X.shape[1] else 1e-4


# The rest is data on which to count false discoveries.
FDR = 0.1


def with_outcome(rng, X, n_true, effect, family="gaussian"):
    """X, an outcome, and the mask of true features."""
    (n, p), coef = X.shape, np.zeros(X.shape[1])
    coef[rng.choice(p, n_true, replace=False)] = rng.choice([-1, 1], n_true) * effect
    y = (
        X @ coef + rng.normal(size=n)
        if family == "gaussian"
        else X @ coef + rng.logistic(size=n) > 0
    )
    return X, y, coef != 0


def for_knockoffs(seed):
    """500 x 1000, with 30 true features, of which knockpy finds a quarter to a half."""
    rng = np.random.default_rng([seed, 17])
    return with_outcome(rng, autoregressive(rng, 500, 1000, 0.5), 30, 0.7, "binomial")


def _factors(rng, n, p):
    return rng.normal(size=(n, p)) + rng.normal(size=(n, 5)) @ rng.normal(size=(5, p)) / 2


def _curved(rng):
    """Five false features are noisy squares of the true ones."""
    true = rng.normal(size=(200, 5))
    X = np.hstack([true, true**2 + rng.normal(size=(200, 5)), rng.normal(size=(200, 190))])
    return X, np.sum(true + true**2 / 2, axis=1) + rng.normal(size=200), np.arange(200) < 5


def total(rng, n, p, noise=0.5, n_true=30):
    """One false feature is a noisy total of the true ones, as is the outcome."""
    X = rng.normal(size=(n, p))
    summed = X[:, :n_true].sum(axis=1) / np.sqrt(n_true)
    X[:, -1] = summed + rng.normal(size=n) * noise
    return X, 2 * summed + rng.normal(size=n), np.arange(p) < n_true


def rare_class(rng, level, copies=1, true_are_normal=True):
    """400 x 100 carriers of `copies` alleles, of frequency 8%. Three features are true."""
    X = rng.binomial(copies, 0.08, size=(400, 100)).astype(float)
    if true_are_normal:
        X[:, :3] = rng.normal(size=(400, 3))
    eta = level + (1.2 if true_are_normal else 2) * X[:, :3].sum(axis=1)
    return X, eta + rng.logistic(size=400) > 0, np.arange(100) < 3


@functools.cache
def real_columns(name):
    """A set's columns that vary, with gaps filled; and those that do in a twentieth of the rows."""
    X, _ = load(name)
    X = np.asarray(X, np.float32)
    median = np.nanmedian(X, axis=0)
    X = np.where(np.isnan(X), median, X)
    varied = np.mean(median != X, axis=0)
    return X[:, varied > 0], np.flatnonzero(varied[varied > 0] >= 0.05)


def planted(rng, name, n_true, effect, cases=None):
    """An outcome of some real columns: a quantity, or two classes with this share of cases."""
    X, varied = real_columns(name)
    true = rng.choice(varied, n_true, replace=False)
    eta = (X[:, true] - X[:, true].mean(axis=0)) / X[:, true].std(axis=0)
    eta = eta @ rng.choice([-effect, effect], n_true)
    if cases is None:
        y = eta + rng.normal(size=len(X))
    else:
        liability = eta + rng.logistic(size=len(X))
        y = liability > np.quantile(liability, 1 - cases)
    return X, y, np.isin(np.arange(X.shape[1]), true)


OTHER_DESIGNS = {
    "60 x 500 noise, with two classes": lambda rng: with_outcome(
        rng, _factors(rng, 60, 500), 0, 0, "binomial"
    ),
    "200 x 200, AR(0.9), 10 true": lambda rng: with_outcome(
        rng, autoregressive(rng, 200, 200, 0.9), 10, 0.7
    ),
    "200 x 200, five shared factors, 10 true": lambda rng: with_outcome(
        rng, _factors(rng, 200, 200), 10, 0.3
    ),
    "200 x 200, correlated 0/1 columns with 10% ones, 10 true": lambda rng: with_outcome(
        rng, autoregressive(rng, 200, 200, 0.7) > 1.28, 10, 1.2
    ),
    "200 x 200, heavy tails, 10 true": lambda rng: with_outcome(
        rng, rng.standard_t(3, size=(200, 200)), 10, 0.2
    ),
    "200 x 200, a false total of 30 true features": lambda rng: total(rng, 200, 200),
    "500 x 120, a false total of 30 true features": lambda rng: total(rng, 500, 120),
    "500 x 120, a nearly exact total": lambda rng: total(rng, 500, 120, noise=0.1),
    "200 x 200, false squares of true features": _curved,
    "400 x 100, 0/1 columns, 5% cases": lambda rng: rare_class(rng, -4.5),
    "400 x 100, 0/1 columns, 10% cases": lambda rng: rare_class(rng, -3.5),
    "400 x 100, genotypes, of which 3 are true, 9% cases": lambda rng: rare_class(
        rng, -4.2, copies=2, true_are_normal=False
    ),
}


def _overdispersed(rng, n):
    offset = rng.normal(size=n)
    y = rng.poisson(5 * np.exp(offset) * rng.gamma(2, 1 / 2, n))
    return {"y": y, "family": "poisson", "offset": offset}


def _sampling_weights(rng, n):
    weight = rng.lognormal(size=n)
    return {"y": rng.normal(size=n), "family": "gaussian", "sample_weight": weight / weight.mean()}


def _balanced_by_weights(rng, n):
    y = rng.permutation(n) < n / 7
    return {"y": y, "sample_weight": np.where(y, 6, 1)}


def _overdispersed_trials(rng, n):
    trials = rng.integers(10, 50, n)
    return {"y": rng.binomial(trials, rng.beta(3, 7, n)) / trials, "sample_weight": trials}


# The arguments for n rows of pure noise that the likelihood does not describe.
MISSPECIFIED = {
    "Log-normal": lambda rng, n: {"y": rng.lognormal(size=n), "family": "gaussian"},
    "The same, with 80% zeros": lambda rng, n: {
        "y": rng.lognormal(size=n) * (rng.permutation(n) < n / 5),
        "family": "gaussian",
    },
    "Overdispersed counts, with an offset": _overdispersed,
    "Sampling weights": _sampling_weights,
    "Classes balanced by weights": _balanced_by_weights,
    "Overdispersed proportions": _overdispersed_trials,
}
# A set, the true features, their effect, and the share of cases.
PLANTED = [
    ("colon", 3, 1.5, None),
    ("colon", 2, 3, 0.2),
    ("golub", 3, 1.5, None),
    ("golub", 2, 3, 0.5),
    ("arcene", 3, 2, 0.5),
    ("secom", 5, 1, 0.07),
    ("dexter", 2, 3, 0.1),
]


def rates(selected, true):
    """The share of the selected features that is false, and that of the true ones found."""
    found = true[selected]
    return np.sum(~found) / max(len(found), 1), found.sum() / max(true.sum(), 1)
