"""The public names, which the package loads on first use."""

from jaxsparse._datasets.files import Dataset
from jaxsparse._datasets.irrepresentable import irrepresentable
from jaxsparse._datasets.public import load_dataset
from jaxsparse._datasets.simulate import Simulated, simulate, simulate_response
from jaxsparse._explain import Explanation, explain
from jaxsparse._families.family import Family
from jaxsparse._families.gamma import Gamma
from jaxsparse._families.huber import Huber
from jaxsparse._inputs.survival import Survival
from jaxsparse._models.cv import fit_cv
from jaxsparse._models.cv_fit import CVFit
from jaxsparse._models.forward import ForwardFit, fit_forward
from jaxsparse._models.path import fit_constrained, fit_glm, fit_path
from jaxsparse._models.path_fit import GLMFit, PathFit
from jaxsparse._models.rvm import fit_rvm
from jaxsparse._models.rvm_fit import RVMFit
from jaxsparse._models.subsets import fit_subsets
from jaxsparse._models.subsets_cv import fit_subsets_cv
from jaxsparse._models.subsets_fit import SubsetFit, SubsetsCVFit, SubsetsFit
from jaxsparse._models.tuning import TunedPenalty, tune_penalty
from jaxsparse._numerics.status import ConvergenceWarning, Status
from jaxsparse._penalties.concave import ConcavePenalty
from jaxsparse._resampling.analysis.analyze import analyze
from jaxsparse._resampling.analysis.result import Analysis
from jaxsparse._resampling.calibration import CalibratedFit, calibrate
from jaxsparse._resampling.discoveries.select import Discoveries, select_features
from jaxsparse._resampling.evaluation.evaluate import evaluate
from jaxsparse._resampling.evaluation.result import Evaluation
from jaxsparse._resampling.many import fit_many
from jaxsparse._resampling.permutation import PermutationTest, permutation_test
from jaxsparse._resampling.stability import StabilitySelection, stability_selection
from jaxsparse._resampling.study.learning import LearningCurve, learning_curve
from jaxsparse._resampling.study.mccv import mccv
from jaxsparse._resampling.study.result import Study
from jaxsparse._resampling.study.scores import MethodResult
from jaxsparse._saving import load, save

__all__ = [
    "Analysis",
    "CVFit",
    "CalibratedFit",
    "ConcavePenalty",
    "ConvergenceWarning",
    "Dataset",
    "Discoveries",
    "Evaluation",
    "Explanation",
    "Family",
    "ForwardFit",
    "GLMFit",
    "Gamma",
    "Huber",
    "LearningCurve",
    "MethodResult",
    "PathFit",
    "PermutationTest",
    "RVMFit",
    "Simulated",
    "StabilitySelection",
    "Status",
    "Study",
    "SubsetFit",
    "SubsetsCVFit",
    "SubsetsFit",
    "Survival",
    "TunedPenalty",
    "analyze",
    "calibrate",
    "evaluate",
    "explain",
    "fit_constrained",
    "fit_cv",
    "fit_forward",
    "fit_glm",
    "fit_many",
    "fit_path",
    "fit_rvm",
    "fit_subsets",
    "fit_subsets_cv",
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
