"""Measurements of `mccv`, and of the peers on the same splits."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxsparse as js
from benchmarks import datasets, peers
from benchmarks.counting import count
from benchmarks.programs import prepared_study
from benchmarks.timing import CORES, peak_gib
from jaxsparse._design.dense import dense_columns
from jaxsparse._families.metrics import METRICS
from jaxsparse._families.reading import read_rows
from jaxsparse._models.folds import Folds, draw_folds, held_out
from jaxsparse._path.batch import Batch, fit_batch
from jaxsparse._path.posing import pose
from jaxsparse._resampling.study.one_split import run_split
from jaxsparse._resampling.study.sizing import size_study
from jaxsparse._results.linear import Linear
from jaxsparse._runtime.batching import worker_threads
from tests.certificates import path_violations, threshold

N_FOLDS = N_REPEATS = 10
PATHS_PER_SPLIT = N_FOLDS * N_REPEATS
AUDITED_FOLDS = (0, 37, 99)
# Enough splits to keep every core busy for a few seconds.
_SPLITS_PER_CORE = {
    "lasso": {"saheart": 64, "arcene": 4, "madelon": 2, "gisette_like": 1},
    "rvm": {"saheart": 1000, "arcene": 60, "madelon": 16, "gisette_like": 1},
}


def study(name, method, ratio=0.01, scale=1):
    """The seconds of one split in a warm study."""
    warnings.filterwarnings("ignore", ".* is at the small end")
    X, y = datasets.load(name)
    n_splits = scale * CORES * _SPLITS_PER_CORE[method][name]
    result = js.mccv(
        X, y, protocol="paper", methods=[method], n_splits=n_splits, lambda_min_ratio=ratio
    )
    return {
        "certified": method != "lasso" or _models_are_certified(X, y, result),
        "seconds": result[method].seconds / n_splits,
        "compile": result.compile_seconds,
        "gib": peak_gib(),
        "n_splits": n_splits,
        "converged": int(result[method].converged.sum()),
        "first_lam": float(result[method].lam[0]),
    }


def _models_are_certified(X, y, study):
    """Each split's model, as the timed program returned it, checked in float64."""
    found = study["lasso"]
    for i, rows in enumerate(study.train):
        lam, *model = (field[i, None] for field in (found.lam, found.intercept, found.coef))
        violation, g0 = path_violations(X[rows], y[rows], lam, *model)
        if not np.all(violation <= threshold(g0, lam, 1e-4, np.float32)):
            return False
    return True


def default_compile(name):
    """The seconds of compiling both methods, as the default call does."""
    warnings.filterwarnings("ignore", ".* is at the small end")
    return js.mccv(
        *datasets.load(name), protocol="paper", n_splits=1, lambda_min_ratio=0.01
    ).compile_seconds


def splits_at_once(name, method, n_splits):
    """How many of a study's splits this device solves side by side."""
    study = prepared_study(*datasets.load(name), method, n_splits)
    schedule = size_study(*study, n_splits).schedule
    return min(n_splits, schedule.n_devices * schedule.at_once)


def work(name, method):
    """The floating-point work of one split."""
    data, settings, splits = prepared_study(*datasets.load(name), method, 1)
    return count(run_split, (data, settings), splits.rows(np.array(0))).flops


def first_split(name, ratio):
    """The first split's training rows, its grid, and the rows that each of its folds holds out."""
    X, y = datasets.load(name)
    splits = datasets.splits(X, y, 1)
    X, y = X[splits.train[0]], y[splits.train[0]]
    key = jax.random.wrap_key_data(splits.fold_keys[0])
    folds = draw_folds(key, read_rows(X, y)[0], N_FOLDS, N_REPEATS)
    return X, y, datasets.grid(X, y, ratio), np.asarray(held_out(folds, N_FOLDS))


def audit(name, ratio):
    """Solve the first split's folds as `mccv` does, but keep their coefficients, and check them.

    The lambda that these coefficients choose is returned, to be compared with the timed study's.
    """
    X, y, lambdas, test = first_split(name, ratio)

    whole, method, splits = prepared_study(*datasets.load(name), "lasso", 1, lambda_min_ratio=ratio)
    split = splits.rows(np.array(0))
    data, key = whole.take(split.train), jax.random.wrap_key_data(split.fold_key)
    folds = Folds(draw_folds(key, data, N_FOLDS, N_REPEATS), N_FOLDS, METRICS["mce"])
    batch = Batch(
        method.grid, method._plan(X.shape, folds.count), folds, keeps_path=False, keeps_folds=True
    )

    @jax.jit
    def fit_folds(data, options):
        columns = dense_columns(data.source, data.weight, True)

        def in_users_terms(coef, held):
            weight = jnp.where(held, 0, data.weight)[None]
            problem, _ = pose(columns, data, weight, options)
            return Linear.of(columns.predictor(problem.X.uncentred(coef), data), data)

        coef = fit_batch(data, options, batch).extra.kept.coef
        return lax.map(lambda fold: in_users_terms(*fold), (coef, test))

    # As in the study. LAPACK's own threads round otherwise, and a held-out row may change sides.
    with worker_threads(1):
        fits = jax.block_until_ready(fit_folds(data, method.options))
    errors, kkt, share_of_allowed = [], [], []
    for fold, rows in enumerate(test):
        fit = jax.tree.map(lambda leaf, fold=fold: leaf[fold], fits)
        errors.append(np.sum((fit.predictor(X[rows], None) > 0) != y[rows, None], axis=0))
        if fold in AUDITED_FOLDS:
            violation, g0 = path_violations(X[~rows], y[~rows], lambdas, fit.intercept, fit.coef)
            kkt.append(violation.max() / g0)
            share_of_allowed.append(np.max(violation / threshold(g0, lambdas, 1e-4, np.float32)))
    picks = np.reshape(errors, (N_REPEATS, N_FOLDS, -1)).sum(axis=1).argmin(axis=1)
    return {
        "kkt": max(kkt),
        "certified": bool(max(share_of_allowed) <= 1),
        "first_lam": float(np.median(lambdas[picks])),
    }


def peer_folds(name, peer, ratio):
    """A peer's seconds and accuracy on the audited folds, one at a time."""
    X, y, lambdas, test = first_split(name, ratio)
    paths = [peers.path(peer, X[~test[f]], y[~test[f]], lambdas, budget=0.5) for f in AUDITED_FOLDS]
    return {
        "seconds": float(np.mean([path["seconds"] for path in paths])),
        "kkt": max(path["kkt"] for path in paths),
        "points": min(path["points"] for path in paths),
    }


def against_fastrvm(name, n_splits):
    """Both RVMs on the same standardised columns, without an intercept, which fastrvm lacks."""
    X, y = datasets.load(name)
    theirs, ours = [], []
    for train in datasets.splits(X, y, n_splits).train:
        Z = datasets.standardise(X[train])
        theirs.append(peers.run("fastrvm", Z, y[train], budget=0.02))
        ours.append(js.fit_rvm(Z, y[train], fit_intercept=False, recalibrate=False))
    finished = [reply["seconds"] for reply in theirs if reply["finished"]]
    return {
        "seconds": float(np.mean(finished)),
        "n_splits": n_splits,
        "n_cycling": n_splits - len(finished),
        "log_evidence": float(np.mean([reply["log_evidence"] for reply in theirs])),
        "our_log_evidence": float(np.mean([fit.log_evidence for fit in ours])),
    }
