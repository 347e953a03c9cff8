"""The simulations of docs/analysis.md. Each function makes one table."""

import functools
import os
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import jaxsparse as js
from benchmarks import problems
from benchmarks.harness import table
from benchmarks.promises import mean_and_error, times
from jaxsparse._families.reading import read_on_host
from jaxsparse._resampling.analysis.features import examine_features
from jaxsparse._resampling.analysis.sample import Sample
from tests.problems import standardise

GENES = ("colon", "golub", "arcene")
CLINICAL = ["age", "er", "grade", "size"]


@functools.cache
def _gse7390():
    path = Path(os.environ.get("JAXSPARSE_DATA", ""), "raw", "gse7390.csv")
    if not path.exists():
        return None
    frame = pd.read_csv(path)
    y = js.Survival(frame.pop("days").to_numpy(), frame.pop("event").to_numpy())
    return frame, y


def _tables():
    return [*filter(problems.can_load, GENES), *["gse7390"] * (_gse7390() is not None)]


def claims(name, seed):
    """What the default call says of shuffled outcomes. All of it is false."""
    X, y = _gse7390() if name == "gse7390" else problems.load(name)
    y = y[np.random.default_rng([seed, 8]).permutation(len(y))]
    answer = js.analyze(X, y, keep=CLINICAL if name == "gse7390" else None, key=seed)
    lists = answer.features[["associated", "in_signature", "necessary"]].any()
    gain, score = answer.added_value, answer.score_effect
    return (
        *(answer.p_value <= 0.05, *lists, answer.performance.to_frame()["low"].iloc[0] > 0.5),
        score is not None and not score.low <= 1 <= score.high,
        gain.p_value <= 0.05 if gain else np.nan,
        answer.performance.log_rank_p_value <= 0.05 if gain else np.nan,
    )


def shuffled(draws):
    found = [draws.of(name, functools.partial(claims, name)) for name in _tables()]
    stated = {"A signal": 0.05, "Any associated": 0.1, "A signature": 0.05, "Any necessary": 0.1}
    stated |= {"Better than guessing": 0.025, "An effect of the held-out score": 0.05}
    stated |= {"A gain or loss over the covariates": 0.05, "Risk groups differ": 0.05}
    rows = [
        [claim, rate, *("" if np.isnan(own).any() else f"{own.mean():.3f}" for own in each)]
        for (claim, rate), *each in zip(stated.items(), *found, strict=True)
    ]
    return table(["Claimed of shuffled outcomes", "Stated rate", *_tables()], rows)


def features_of(X, seed, y, keep=(), row_groups=None, order=None, **reading):
    """The part of `analyze` that needs no lasso, which is a tenth of its time."""
    data, given = read_on_host(X, y, (), row_groups, order, **reading)
    sample = Sample.of(data, given["family"], np.where(np.isin(range(X.shape[1]), keep), 0, 1))
    return examine_features(sample, data, jax.random.key(seed), 0.1)


def _logistic_slopes(Z, chance):
    """Of each column alone, fitted to the true chances."""
    coef, design = np.zeros((Z.shape[1], 2)), np.stack([Z.T, 1 + 0 * Z.T], axis=1)
    for _ in range(25):
        mean = expit(np.einsum("pk,pkn->pn", coef, design))
        hessian = np.einsum("pkn,pn,pln->pkl", design, mean * (1 - mean), design)
        coef += np.linalg.solve(hessian, design @ (chance - mean)[..., None])[..., 0]
    return coef[:, 0]


def _cox_slopes(Z, y):
    """Of each column alone, for times without ties."""
    order = np.argsort(-y.time)
    Z, event, coef = Z[order], y.event[order], np.zeros(Z.shape[1])
    for _ in range(12):
        risk = np.exp(Z * coef)
        total, first, second = (np.cumsum(risk * Z**k, axis=0)[event] for k in range(3))
        mean = first / total
        coef += np.clip((Z[event] - mean).sum(0) / (second / total - mean**2).sum(0), -0.3, 0.3)
    return coef


def coverage(name, kind, seed):
    """Three features matter. Half of the columns have their rows shuffled together, so are null."""
    rng = np.random.default_rng([seed, 9])
    if name == "gse7390":
        X = _gse7390()[0].drop(columns=CLINICAL).to_numpy()
        varied = np.arange(X.shape[1])
    else:
        X, varied = problems.real_columns(name)
    is_null = rng.random(X.shape[1]) < 0.5
    Z = standardise(np.where(is_null, X[rng.permutation(len(X))], X).astype(float))
    true = rng.choice(varied[~is_null[varied]], 3, replace=False)
    eta = Z[:, true] @ rng.choice([-1, 1], 3) * (0.5 if kind == "survival" else 1.5)
    if kind == "survival":
        outcome, many = times(rng, eta[None], 0.3), times(rng, np.tile(eta, 100)[None], 0.3)["y"]
    elif kind == "a quantity":
        outcome = {"y": eta + rng.normal(size=len(eta)), "family": "gaussian"}
    else:
        chance = expit(eta - 3 * (kind == "rare cases"))
        outcome = {"y": rng.random(len(eta)) < chance}
        outcome["y"][np.argsort(eta)[-3:]] = True
    _, found = features_of(Z, seed, **outcome)
    chosen = np.flatnonzero(found["q_value"] <= 0.1)
    if kind == "survival":
        truth = _cox_slopes(np.tile(Z[:, chosen], (100, 1)), many)
    else:
        own = Z[:, chosen]
        truth = eta @ own / len(eta) if kind == "a quantity" else _logistic_slopes(own, chance)
    truth = truth * found["per"][chosen]
    covers = (found["low"][chosen] <= truth) & (truth <= found["high"][chosen])
    planted = np.isin(chosen, true)
    return len(chosen), covers.sum(), planted.sum(), covers[planted].sum(), is_null[chosen].sum()


def planted_effects(draws):
    designs = [(name, "survival" if name == "gse7390" else "two classes") for name in _tables()]
    designs += [("colon", own) for own in ("rare cases", "a quantity") if "colon" in _tables()]
    rows = []
    for design in designs:
        count, covered, planted, of_planted, null = draws.of(
            f"effects {design}", functools.partial(coverage, *design)
        )
        rows.append(
            [
                *(", ".join(design), mean_and_error(null / np.maximum(count, 1))),
                mean_and_error(covered[count > 0] / count[count > 0]),
                *(f"{of_planted.sum() / max(planted.sum(), 1):.3f}", f"{planted.mean() / 3:.2f}"),
            ]
        )
    header = ["Three planted features", "FDR", "Intervals that cover", "Those of planted features"]
    return table([*header, "Planted features found"], rows)


def _beside(outcome, name="colon"):
    def draw(rng):
        X, varied = problems.real_columns(name)
        X = X[: 200 if name == "dexter" else None, : 2000 if name == "dexter" else None]
        kept = rng.choice(varied[varied < X.shape[1]])
        return X, {"keep": [kept]} | outcome(rng, standardise(X[:, [kept]].astype(float))[:, 0])

    return draw


def _cases(rng, x, effect, share):
    liability = effect * x + rng.logistic(size=len(x))
    return {"y": liability > np.quantile(liability, 1 - share)}


def _grouped(rng):
    group = np.repeat(np.arange(20), rng.integers(1, 7, 20))
    X, y = (rng.normal(size=(20, 200))[group] + rng.normal(size=(len(group), 200)) for _ in "Xy")
    return X, {"y": y[:, 0], "family": "gaussian", "row_groups": group}


def _drifting(rng):
    walks = rng.normal(size=(200, 51)).cumsum(axis=0)
    return walks[:, 1:], {"y": walks[:, 0], "family": "gaussian", "order": np.arange(200)}


def _in_series(rng, n_groups=1):
    """AR(0.9) columns. Groups run side by side, and each has a series of its own too."""
    group, time = np.divmod(np.arange(200), length := 200 // n_groups)
    shared, *own = (problems.autoregressive(rng, 51, length, 0.9).T for _ in range(1 + n_groups))
    series = shared[time] + np.vstack(own)
    outcome = {"y": series[:, 0], "family": "gaussian", "order": time}
    return series[:, 1:], outcome | {"row_groups": group if n_groups > 1 else None}


def _weighted(rng):
    """Weights that follow the class, and vary besides."""
    X, y = problems.real_columns("colon")[0], rng.permutation(62) < 20
    return X, {"y": y, "sample_weight": np.where(y, 1, 10) * rng.lognormal(size=62)}


def _rotated_secom(rng):
    X, y = problems.real_columns("secom")[0], problems.load("secom")[1]
    return X, {"y": np.roll(y, rng.integers(200, len(y) - 200)), "order": np.arange(len(y))}


def _uneven(rng, x):
    return {"y": 2 * x + rng.normal(size=len(x)) * (0.3 + abs(x)), "family": "gaussian"}


def _counts(rng, x):
    return {"y": rng.poisson(np.exp(x)), "family": "poisson"}


HARD_NULLS = {
    "20 groups of 1 to 6 rows": (None, _grouped),
    "Random walks, with `order`": (None, _drifting),
    "AR(0.9) series, with `order`": (None, _in_series),
    "The same in 10 groups, side by side": (None, functools.partial(_in_series, n_groups=10)),
    "colon, 15% cases": ("colon", _beside(functools.partial(_cases, effect=1, share=0.15))),
    "colon, nearly separated": ("colon", _beside(functools.partial(_cases, effect=6, share=0.4))),
    "colon, counts": ("colon", _beside(_counts)),
    "colon, noise that grows with the covariate": ("colon", _beside(_uneven)),
    "colon, survival": ("colon", _beside(lambda rng, x: times(rng, 1.5 * x[None]))),
    "colon, uneven weights and no covariate": ("colon", _weighted),
    "dexter's word counts, 5% cases": (
        "dexter",
        _beside(functools.partial(_cases, effect=1, share=0.05), "dexter"),
    ),
    "secom's failures moved in time, with `order`": ("secom", _rotated_secom),
}


def false_claims(draw, seed):
    X, outcome = draw(np.random.default_rng([seed, 10]))
    p_value, found = features_of(X, seed, **outcome)
    return p_value <= 0.05, np.any(found["q_value"] <= 0.1), np.any(found["step"] >= 0)


def hard_nulls(draws):
    """On colon and dexter, the outcome follows one column, which is kept."""
    rows = [
        [
            name,
            *(f"{own.mean():.3f}" for own in draws.of(name, functools.partial(false_claims, draw))),
        ]
        for name, (needs, draw) in HARD_NULLS.items()
        if needs is None or problems.can_load(needs)
    ]
    return table(["No feature matters", "A signal", "Any associated", "A signature"], rows)


def performance(draws):
    """A sample is 60 rows of a table, and the truth is its returned model's AUC on the rest."""

    def measure(name, seed):
        X, y = problems.real_columns(name)[0], problems.load(name)[1]
        rows, rest = train_test_split(range(len(y)), train_size=60, stratify=y, random_state=seed)
        answer = js.analyze(X[rows], y[rows], key=seed)
        truth = roc_auc_score(y[rest], answer.model.linear_predictor(X[rest]))
        return *answer.performance.to_frame().loc["auc"], truth

    rows = []
    for name in filter(problems.can_load, ("madelon", "a1a")):
        estimate, low, high, truth = draws.of(f"auc {name}", functools.partial(measure, name))
        covers = (low <= truth) & (truth <= high)
        rows.append([name, *map(mean_and_error, (estimate, truth, covers))])
    return table(["60 rows of", "Held-out AUC", "On the other rows", "Its interval covers"], rows)


ANALYSIS = (shuffled, planted_effects, hard_nulls, performance)
