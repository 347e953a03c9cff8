"""Time jaxsparse on one problem, in a fresh process that is ended if any call takes too long."""

import functools
import multiprocessing
import warnings

import jax
import numpy as np

import jaxsparse as js
from benchmarks.timing import once
from benchmarks.wide_audit import audit
from benchmarks.wide_problems import case_named, folds_of, glmnets_ratio

_BUDGET = 1.0  # seconds of warm calls
_UNTIMED = 120  # seconds to load data, or to audit


def measure(name, function, jit, lambdas, cap):
    """`first` and warm `seconds` with the audit; or `over`, or `error`."""
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(writer, name, function, jit, lambdas))
    process.start()
    writer.close()
    found = {}
    try:
        while "sound" not in found:
            if not reader.poll(cap if found.pop("calling", False) else _UNTIMED):
                return found | {"over": cap}
            found |= reader.recv()
    except EOFError:
        return {"error": True}  # the process has printed why
    finally:
        process.kill()
        process.join()
    return found


def _work(pipe, name, function, jit, lambdas):
    warnings.simplefilter("ignore", js.ConvergenceWarning)  # the audit reads the statuses
    jax.config.update("jax_enable_compilation_cache", False)
    case = case_named(name)
    X, y = case.load()
    folds = {"folds": folds_of(y)} if function == "fit_cv" else {}
    grid = {"lambdas": lambdas, "lambda_min_ratio": glmnets_ratio(X)}
    fit = functools.partial(getattr(js, function), **grid, **folds, **case.options)
    call = functools.partial(fit, X, y)
    if jit:
        call = functools.partial(jax.jit(fit), *jax.device_put((X, y)))

    pipe.send({"calling": True})
    first, warm = once(call)[1], []
    while sum(warm) < _BUDGET:
        pipe.send({"calling": True, "first": first})
        result, seconds = once(call)
        warm.append(seconds)
    pipe.send({"seconds": float(np.median(warm))})
    pipe.send(_check(result, X, y, case))


def _check(result, X, y, case):
    """Of the last timed call. A point may be `SEPARATED` only where the penalty allows that."""
    path = getattr(result, "path", result)
    converged, status = np.asarray(path.converged), np.asarray(path.status)
    points = (np.asarray(field)[converged] for field in (path.lambdas, path.intercept, path.coef))
    found = {"certified": False}
    if converged.any():
        found = audit(X, y, *points, gamma=float(path.gamma), **case.options)
    may_separate = case.penalty in ("relaxed", "mcp", "scad")
    finished = np.all(converged | (may_separate & (status == js.Status.SEPARATED)))
    finished = finished if path is result else result.converged
    return found | {"sound": bool(found["certified"] and finished)}
