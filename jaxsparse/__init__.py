"""Sparse logistic and linear regression in JAX: the lasso path, the RVM, and their comparison."""

import importlib
from typing import TYPE_CHECKING

from jaxsparse._core.status import ConvergenceWarning, Status
from jaxsparse.data.files import Dataset
from jaxsparse.data.irrepresentable import irrepresentable
from jaxsparse.data.named import load_dataset
from jaxsparse.data.simulate import Simulated, simulate, simulate_response
from jaxsparse.glm.fit import fit_glm, fit_path
from jaxsparse.glm.results import GLMFit, PathFit
from jaxsparse.rvm.fit import fit_rvm
from jaxsparse.rvm.results import RVMFit
from jaxsparse.selection.cv import CVFit, fit_cv
from jaxsparse.selection.learning import LearningCurve, learning_curve
from jaxsparse.selection.mccv import mccv
from jaxsparse.selection.study import MethodResult, Study
from jaxsparse.selection.tuning import TunedPenalty, tune_penalty

__version__ = "0.1.0"

__all__ = [
    "CVFit",
    "ConvergenceWarning",
    "Dataset",
    "GLMFit",
    "LearningCurve",
    "MethodResult",
    "PathFit",
    "RVMFit",
    "Simulated",
    "Status",
    "Study",
    "TunedPenalty",
    "fit_cv",
    "fit_glm",
    "fit_path",
    "fit_rvm",
    "irrepresentable",
    "learning_curve",
    "load_dataset",
    "mccv",
    "simulate",
    "simulate_response",
    "tune_penalty",
]

if TYPE_CHECKING:
    from jaxsparse import plot as plot
else:

    def __getattr__(name: str) -> object:
        # matplotlib is slow to import, so `jaxsparse.plot` loads on first use.
        if name == "plot":
            return importlib.import_module("jaxsparse.plot")
        raise AttributeError(f"module 'jaxsparse' has no attribute {name!r}")
