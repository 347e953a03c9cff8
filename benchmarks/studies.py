"""Measurements of `mccv`, and of the peers on the same splits."""

import warnings

import jax
import numpy as np

import jaxsparse as js
from benchmarks import datasets, peers
from benchmarks.counting import count
from benchmarks.timing import CORES, peak_gib
from jaxsparse._core.batching import map_members
from jaxsparse._core.columns import make_columns
from jaxsparse._core.linear import Linear
from jaxsparse.glm.grid import prepare_grid
from jaxsparse.glm.options import prepare
from jaxsparse.rvm import options as rvm
from jaxsparse.selection.curves import solve_folds
from jaxsparse.selection.folds import draw_folds, held_out
from jaxsparse.selection.methods import RVM, Penalised, run_split
from jaxsparse.selection.running import schedule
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
    result = js.mccv(X, y, methods=[method], n_splits=n_splits, lambda_min_ratio=ratio)
    return {
        "seconds": result[method].seconds / n_splits,
        "compile": result.compile_seconds,
        "gib": peak_gib(),
        "n_splits": n_splits,
        "converged": int(result[method].converged.sum()),
        "first_lam": float(result[method].lam[0]),
    }


def default_compile(name):
    """The seconds of compiling both methods, as the default call does."""
    warnings.filterwarnings("ignore", ".* is at the small end")
    return js.mccv(*datasets.load(name), n_splits=1, lambda_min_ratio=0.01).compile_seconds


def _job(name, method, n_splits):
    """The data, the method and the splits, as `mccv` prepares them."""
    X, y = datasets.load(name)
    data, options = prepare(X, y)
    grid = prepare_grid(None, 100, 0.01, data.X.dtype)
    settings = {
        "lasso": Penalised(options, grid, N_FOLDS, N_REPEATS, "mce"),
        "rvm": RVM(rvm.Options.checked(data, options.family, True)),
    }
    return data, settings[method], datasets.splits(X, y, n_splits)


def splits_at_once(name, method, n_splits):
    """How many of a study's splits this device solves side by side."""
    plan = schedule(*_job(name, method, n_splits))
    return min(n_splits, plan.n_devices * plan.n_threads * plan.width)


def work(name, method, n_splits=1):
    """The loop steps and floating-point work of one batch of splits."""
    data, settings, splits = _job(name, method, n_splits)

    def batch(shared, rows):
        return map_members(lambda split: run_split(shared, split), rows, n_splits)

    return count(batch, (data, settings), splits.rows(np.arange(n_splits)))


def first_split(name, ratio):
    """The first split's training rows, its grid, and the rows that each of its folds holds out."""
    X, y = datasets.load(name)
    splits = datasets.splits(X, y, 1)
    X, y = X[splits.train[0]], y[splits.train[0]]
    key = jax.random.wrap_key_data(splits.fold_keys[0])
    folds = draw_folds(key, prepare(X, y)[0], N_FOLDS, N_REPEATS)
    return X, y, datasets.grid(X, y, ratio), np.asarray(held_out(folds, N_FOLDS))


def audit(name, ratio):
    """Solve the first split's folds as `mccv` does, but keep their coefficients, and check them.

    The lambda that these coefficients choose is returned, to be compared with the timed study's.
    """
    X, y, lambdas, test = first_split(name, ratio)

    @jax.jit
    def fit_folds(data, options):
        columns = make_columns(data.X, data.weight, True)

        def keep(problem, point, _test_weight):
            return problem.uncentred(point.coef)

        grid = lambdas.astype(data.X.dtype)
        coef = solve_folds(columns, data, test, grid, options, keep, may_separate=False).kept
        return jax.vmap(lambda fold: Linear.from_solver(data, columns, fold))(coef)

    fits = fit_folds(*prepare(X, y))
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
        ours.append(js.fit_rvm(Z, y[train], fit_intercept=False))
    finished = [reply["seconds"] for reply in theirs if reply["finished"]]
    return {
        "seconds": float(np.mean(finished)),
        "n_splits": n_splits,
        "n_cycling": n_splits - len(finished),
        "log_evidence": float(np.mean([reply["log_evidence"] for reply in theirs])),
        "our_log_evidence": float(np.mean([fit.log_evidence for fit in ours])),
    }
