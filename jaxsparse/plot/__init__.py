"""Plots of fits and studies. Each takes an optional matplotlib `ax`, and returns it."""

from jaxsparse.plot._data import correlation
from jaxsparse.plot._evaluation import reliability, risk_groups, thresholds
from jaxsparse.plot._fits import coefficient_path, cv_curve, rvm_coefficients
from jaxsparse.plot._held_out import calibration, roc_curves
from jaxsparse.plot._scores import learning_curve, score_against_model_size, simulation_summary
from jaxsparse.plot._study import (
    estimated_coefficients,
    model_sizes,
    selection_frequency,
    split_times,
)

__all__ = [
    "calibration",
    "coefficient_path",
    "correlation",
    "cv_curve",
    "estimated_coefficients",
    "learning_curve",
    "model_sizes",
    "reliability",
    "risk_groups",
    "roc_curves",
    "rvm_coefficients",
    "score_against_model_size",
    "selection_frequency",
    "simulation_summary",
    "split_times",
    "thresholds",
]
