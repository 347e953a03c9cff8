"""Sparse logistic and linear regression in JAX: the lasso path, the RVM, and their comparison."""

from jaxsparse._core.status import ConvergenceWarning, Status
from jaxsparse.glm.fit import fit_glm, fit_path
from jaxsparse.glm.results import GLMFit, PathFit
from jaxsparse.rvm.fit import fit_rvm
from jaxsparse.rvm.results import RVMFit
from jaxsparse.selection.cv import CVFit, fit_cv
from jaxsparse.selection.mccv import mccv
from jaxsparse.selection.study import MethodResult, Study
from jaxsparse.selection.tuning import TunedPenalty, tune_penalty

__version__ = "0.1.0"

__all__ = [
    "CVFit",
    "ConvergenceWarning",
    "GLMFit",
    "MethodResult",
    "PathFit",
    "RVMFit",
    "Status",
    "Study",
    "TunedPenalty",
    "fit_cv",
    "fit_glm",
    "fit_path",
    "fit_rvm",
    "mccv",
    "tune_penalty",
]
