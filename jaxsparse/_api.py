"""The public names, which the package loads on first use."""

from jaxsparse._core.status import ConvergenceWarning, Status
from jaxsparse.data.files import Dataset
from jaxsparse.data.irrepresentable import irrepresentable
from jaxsparse.data.named import load_dataset
from jaxsparse.data.simulate import Simulated, simulate, simulate_response
from jaxsparse.glm.fit import fit_constrained, fit_glm, fit_path
from jaxsparse.glm.results import GLMFit, PathFit
from jaxsparse.rvm.fit import fit_rvm
from jaxsparse.rvm.results import RVMFit
from jaxsparse.saving import load, save
from jaxsparse.selection.cv import CVFit, fit_cv
from jaxsparse.selection.forward import ForwardFit, fit_forward
from jaxsparse.selection.learning import LearningCurve, learning_curve
from jaxsparse.selection.mccv import mccv
from jaxsparse.selection.scores import MethodResult
from jaxsparse.selection.stability import StabilitySelection, stability_selection
from jaxsparse.selection.study import Study
from jaxsparse.selection.tuning import TunedPenalty, tune_penalty

__all__ = [
    "CVFit",
    "ConvergenceWarning",
    "Dataset",
    "ForwardFit",
    "GLMFit",
    "LearningCurve",
    "MethodResult",
    "PathFit",
    "RVMFit",
    "Simulated",
    "StabilitySelection",
    "Status",
    "Study",
    "TunedPenalty",
    "fit_constrained",
    "fit_cv",
    "fit_forward",
    "fit_glm",
    "fit_path",
    "fit_rvm",
    "irrepresentable",
    "learning_curve",
    "load",
    "load_dataset",
    "mccv",
    "save",
    "simulate",
    "simulate_response",
    "stability_selection",
    "tune_penalty",
]
