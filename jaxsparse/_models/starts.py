"""Read `init`: the earlier result that a fit starts from."""

from typing import Any

import jax
import numpy as np
from jax import lax

from jaxsparse._inputs.alignment import in_class_order
from jaxsparse._inputs.cells import is_frame
from jaxsparse._inputs.checks import Array, as_numbers, cast
from jaxsparse._inputs.data import Data
from jaxsparse._models.cv_fit import CVFit
from jaxsparse._models.path_fit import PathFit, nearest_point
from jaxsparse._models.rvm_fit import RVMFit
from jaxsparse._path.grid import Grid
from jaxsparse._results.fit import Fit, require_same_features
from jaxsparse._results.report import Summarised, require_one
from jaxsparse._rvm.warm import Earlier


def coefficients_of(init: Any, data: Data, grid: Grid) -> Array | None:
    """A guess at the grid's largest lambda. An automatic grid starts at a known solution."""
    if init is None:
        return None
    if isinstance(init, Summarised):
        init = init.path if isinstance(init, CVFit) else init
        if not isinstance(init, Fit):
            raise ValueError(f"init must be a fit or its coefficients, not a {type(init).__name__}")
        require_one(init, "init")
        require_same_features(init, data, "init")
        if isinstance(init, PathFit):
            init = nearest_point(init, 0 if grid.lambdas is None else grid.lambdas.max())
        init = init.coef
    if data.offset.ndim == 1:
        init = data.per_feature("init", init)
    elif np.shape(init) == (shape := (data.offset.shape[1], data.X.shape[1])):
        if is_frame(init) and data.labels is not None:
            init = in_class_order("init", init, data.labels.classes, axis=0)
            init = data.schema.in_order("init", init, axis=1)
    else:
        raise ValueError(
            f"init must have shape {shape}, with a row for each class, but its shape is "
            f"{np.shape(init)}"
        )
    coef = _constant(init, data)
    return None if grid.lambdas is None else coef


def earlier_rvm(init: Any, data: Data) -> Earlier:
    """What the search takes from it."""
    if not isinstance(init, RVMFit):
        raise ValueError(f"init must be a result of fit_rvm, not a {type(init).__name__}")
    require_one(init, "init")
    require_same_features(init, data, "init")
    if init.coef.shape != (shape := (*data.offset.shape[1:], data.X.shape[1])):
        raise ValueError(
            f"init is a {init.family} fit with coefficients of shape {init.coef.shape}, but these "
            f"rows need {shape}"
        )
    return Earlier(*(_constant(own, data) for own in (init.coef, init.alpha, init._noise_std)))


def _constant(values: Any, data: Data) -> Array:
    """A start is no part of the answer, so it has no derivative."""
    values = cast(as_numbers("init", values), data.X.dtype)
    return lax.stop_gradient(values) if isinstance(values, jax.Array) else values
