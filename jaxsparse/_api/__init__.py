"""The public names, which the package loads on first use."""

from jaxsparse._api.calibration import calibrate
from jaxsparse._api.cv import fit_cv
from jaxsparse._api.discoveries import select_features
from jaxsparse._api.explain import Explanation, explain
from jaxsparse._api.forward import fit_forward
from jaxsparse._api.learning import learning_curve
from jaxsparse._api.many import fit_many
from jaxsparse._api.path import fit_constrained, fit_glm, fit_path
from jaxsparse._api.permutation import permutation_test
from jaxsparse._api.rvm import fit_rvm
from jaxsparse._api.stability import stability_selection
from jaxsparse._api.study import mccv
from jaxsparse._api.tuning import tune_penalty
from jaxsparse._datasets.files import Dataset
from jaxsparse._datasets.irrepresentable import irrepresentable
from jaxsparse._datasets.public import load_dataset
from jaxsparse._datasets.simulate import Simulated, simulate, simulate_response
from jaxsparse._inputs.survival import Survival
from jaxsparse._numerics.status import ConvergenceWarning, Status
from jaxsparse._results.calibrated import CalibratedFit
from jaxsparse._results.cv import CVFit
from jaxsparse._results.discoveries import Discoveries
from jaxsparse._results.forward import ForwardFit
from jaxsparse._results.learning import LearningCurve
from jaxsparse._results.penalised import GLMFit, PathFit
from jaxsparse._results.permutation import PermutationTest
from jaxsparse._results.rvm import RVMFit
from jaxsparse._results.saving import load, save
from jaxsparse._results.scores import MethodResult
from jaxsparse._results.stability import StabilitySelection
from jaxsparse._results.study import Study
from jaxsparse._results.tuning import TunedPenalty

__all__ = [
    "CVFit",
    "CalibratedFit",
    "ConvergenceWarning",
    "Dataset",
    "Discoveries",
    "Explanation",
    "ForwardFit",
    "GLMFit",
    "LearningCurve",
    "MethodResult",
    "PathFit",
    "PermutationTest",
    "RVMFit",
    "Simulated",
    "StabilitySelection",
    "Status",
    "Study",
    "Survival",
    "TunedPenalty",
    "calibrate",
    "explain",
    "fit_constrained",
    "fit_cv",
    "fit_forward",
    "fit_glm",
    "fit_many",
    "fit_path",
    "fit_rvm",
    "irrepresentable",
    "learning_curve",
    "load",
    "load_dataset",
    "mccv",
    "permutation_test",
    "save",
    "select_features",
    "simulate",
    "simulate_response",
    "stability_selection",
    "tune_penalty",
]
