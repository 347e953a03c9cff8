"""`explain`: what a call would do, without compiling."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import as_choice
from jaxsparse._inputs.data import COPIES_OF_X
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.storage import Storage
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._models.cv import CVModel, fit_cv
from jaxsparse._models.model import Model
from jaxsparse._models.path import GLMModel, PathModel, fit_glm, fit_path
from jaxsparse._models.recalibration import N_FOLDS, has_few_rows
from jaxsparse._models.rvm import RVMModel, fit_rvm
from jaxsparse._resampling.study.mccv import mccv, prepare_study
from jaxsparse._resampling.study.sizing import size_study
from jaxsparse._runtime.policy import as_budget


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """How a call would run on the default device.

    Attributes:
        function: The function's name.
        shape: The shape of X in the compiled programs: with padding, or of a split's training rows.
        plan: Each method's solver steps, in the order in which they are tried, with the columns
            of that shape that each has room for. A direct call compiles only those it comes to.
        n_fits: How many fits the call makes; for `mccv`, how many splits.
        width: How many of those run at once. Where methods differ, it is the least.
        memory: About the most bytes that the call holds on the device.
    """

    function: str
    shape: tuple[int, int]
    plan: dict[str, tuple[str, ...]]
    n_fits: int
    width: int
    memory: int

    def __repr__(self) -> str:
        return "\n".join(
            [
                f"{self.function}, compiled for {self.shape[0]} x {self.shape[1]}: {self.width} of "
                f"{self.n_fits} at once, in about {math.ceil(self.memory / 2**20):,} MiB",
                *(f"  {name}: {'; then '.join(steps)}" for name, steps in self.plan.items()),
            ]
        )


@takes_rows
def explain(X: Any, y: Any, function: Any = None, **options: Any) -> Explanation:
    """Say how a call would be solved, and in how much memory. Nothing is compiled or fitted.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        function: `fit_path`, `fit_glm`, `fit_cv`, `fit_rvm` or `mccv`, or its name. By default it
            is the first of these that takes all the `options`.
        **options: That function's other arguments.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> X = np.random.default_rng(0).normal(size=(60, 200))
        >>> js.explain(X, X[:, 3] > 0).plan["lasso"]
        ('active set of 67', 'quasi-Newton on 255', 'proximal Newton')
        >>> js.explain(X, X[:, 3] > 0, js.fit_cv, n_folds=5).n_fits
        6
    """
    if is_traced(X, y, options):
        raise ValueError("explain needs actual values, so call it outside jit and vmap")
    if function is None:
        function = next((f for f in _EXPLAINERS if options.keys() <= _names(f)), fit_path)
    by_name = {f.__name__: f for f in _EXPLAINERS}
    function = by_name[as_choice("function", getattr(function, "__name__", function), by_name)]
    y, options = jax.tree.map(_on_host, (y, options))
    X = X if Storage.of_array(X).is_sharded else _on_host(X)
    if unknown := sorted(options.keys() - _names(function)):
        valid = ", ".join(sorted(_names(function) - {"X", "y", "options"}))
        raise TypeError(f"{function.__name__} has no option {unknown[0]!r}; it has {valid}")
    call = inspect.signature(function).bind(X, y, **options)
    call.apply_defaults()
    arguments = dict(call.arguments)
    return _EXPLAINERS[function](**arguments.pop("options", {}), **arguments)


def _on_host(leaf: Any) -> Any:
    is_numbers = isinstance(leaf, jax.Array) and not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(leaf) if is_numbers else leaf


def _names(function: Callable[..., Any]) -> set[str]:
    own = set(inspect.signature(function).parameters)
    shared = set(inspect.signature(fit_path).parameters) - {
        "lambdas",
        "n_lambdas",
        "lambda_min_ratio",
        "init",
    }
    return own | shared if "options" in own else own


def _one_fit(name: str, kind: type[Model], X: Any, y: Any, **arguments: Any) -> Explanation:
    data, model = kind.of(X, y, **arguments)
    cost = model.cost(data.X.shape)
    memory = COPIES_OF_X * data.storage.matrix_bytes(*cost.shape, data.X.dtype)
    method, n_fits = "rvm", 1
    if not isinstance(model, RVMModel):
        method, n_fits = model.options.recipe.name, cost.n_fits
    elif model.recalibrates and has_few_rows(data):
        n_fits += N_FOLDS
    steps, memory = {method: cost.steps}, memory + cost.n_threads * cost.bytes
    return Explanation(name, cost.shape, steps, n_fits, cost.width, memory)


def _study(memory_budget: Any, checkpoint: Any, progress: Any, **arguments: Any) -> Explanation:
    arguments["key"] = None
    study = prepare_study(**arguments)
    n_splits, shape = study.n_splits, (study.splits.sizes[0], study.data.X.shape[1])
    widths, memory = [], 0
    for method in study.methods.values():
        _, split_bytes, schedule = size_study(
            *(study.data, method, study.splits, n_splits, as_budget(memory_budget)),
            has_checkpoint=checkpoint is not None,
        )
        widths.append(min(n_splits, schedule.n_devices * schedule.at_once))
        memory = max(memory, study.data.X.nbytes + widths[-1] * split_bytes)
    plans = {name: method.cost(shape).steps for name, method in study.methods.items()}
    return Explanation("mccv", shape, plans, n_splits, min(widths), memory)


_EXPLAINERS: dict[Any, Callable[..., Explanation]] = {
    function: functools.partial(_one_fit, function.__name__, kind)
    for function, kind in (
        (fit_path, PathModel),
        (fit_glm, GLMModel),
        (fit_cv, CVModel),
        (fit_rvm, RVMModel),
    )
} | {mccv: _study}
