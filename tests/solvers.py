"""Every way of fitting one model, as a function of `(X, y, **options)`."""

import functools

import jax
import pytest

import jaxsparse as js


def lasso(X, y, **options):
    return js.fit_glm(X, y, options.pop("lam", 0.03), **{"tol": 1e-5} | options)


def constrained(X, y, **options):
    return js.fit_constrained(X, y, options.pop("t", 2.0), **{"tol": 1e-5} | options)


def subset(X, y, **options):
    return js.fit_subsets(X, y, **options).at(4)


SOLVERS = {
    "lasso": lasso,
    "rvm": js.fit_rvm,
    "forward": js.fit_forward,
    "constrained": constrained,
    "fixed_point": functools.partial(js.fit_rvm, method="fixed_point"),
    **{p: functools.partial(lasso, penalty=p) for p in ("relaxed", "adaptive", "scad", "mcp")},
    "elastic_net": functools.partial(lasso, l1_ratio=0.5),
    "subset": subset,
}
# These end with coefficients that nothing shrinks, so separation leaves them no optimum.
UNSHRUNK = ("forward", "relaxed", "scad", "mcp")
_JITTED = {name: jax.jit(solver) for name, solver in SOLVERS.items()}


def each_solver(*, quick=8, jit=True, without=(), named=False):
    """Run a test on every solver, eagerly and under `jit`.

    Compiling takes time, so all but the first `quick` eager ones are marked slow.
    """
    cases = [(name, name, solver) for name, solver in SOLVERS.items()]
    cases += [(f"jit-{name}", name, solver) for name, solver in _JITTED.items() if jit]
    return pytest.mark.parametrize(
        ("solver", "name")[: 1 + named],
        [
            pytest.param(
                *(solver, name)[: 1 + named], id=id, marks=[pytest.mark.slow] * (i >= quick)
            )
            for i, (id, name, solver) in enumerate(cases)
            if name not in without
        ],
    )
