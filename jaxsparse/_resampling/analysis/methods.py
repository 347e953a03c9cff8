"""What was analysed and how, in words from which someone could repeat it."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsparse import __version__
from jaxsparse._inputs.data import Data
from jaxsparse._models.cv import CVModel
from jaxsparse._models.folds import count_units
from jaxsparse._resampling.analysis.covariates import FEWEST_AT_A_VALUE, covariate_names
from jaxsparse._resampling.analysis.features import count_shuffles
from jaxsparse._resampling.analysis.limits import Reasons
from jaxsparse._resampling.analysis.redraws import are_plain
from jaxsparse._resampling.analysis.signature import LEVEL, LOSS_OF_A_STAND_IN, SHORTLIST
from jaxsparse._resampling.analysis.validation import OUTER_FOLDS, OuterFolds, Procedure
from jaxsparse._resampling.analysis.wording import listed
from jaxsparse._resampling.discoveries.periods import calendar_of
from jaxsparse._results.report import describe_key


def class_counts(data: Data) -> np.ndarray:
    """The weight of each class; empty if there are none."""
    return data.outcome.essential_rows() @ data.weight.astype(float) if data.labels else np.zeros(0)


def describe_rows(procedure: Procedure) -> str:
    """The rows, the features and the outcome."""
    data, family, counted = procedure.data, procedure.family, procedure.data.weight > 0
    text = f"The data have {counted.sum():,} rows"
    if data.row_groups is not None:
        text += f" in {count_units(counted, data):,} groups"
    text += ", in time order," * (data.order is not None)
    text += f" and {(count := int(np.sum(~procedure.kept))):,} feature{'s' * (count != 1)}"
    if names := covariate_names(data, procedure.kept):
        text += f", beside the covariate{'s' * (len(names) > 1)} {listed(names, len(names))}"
    counts = (data.outcome.essential_rows() & counted).sum(axis=1)
    if data.labels:
        classes = [
            f"{name} ({count:,} row{'s' * int(count != 1)})"
            for name, count in zip(data.labels.classes, counts, strict=True)
        ]
        outcome = (
            f"{classes[1]} against {classes[0]}"
            if family.outcome.is_binary
            else f"one of {listed(classes)}"
        )
    elif family.joins_rows:
        outcome = f"the time to an event, with {counts[0]:,} events"
    else:
        outcome = "a count" if family.outcome.is_count else "a quantity"
    text += f". The outcome is {outcome}."
    if unused := np.count_nonzero(~counted):
        text += f" Rows that were incomplete or had no weight were left out ({unused:,})."
    if data.gaps is not None and (filled := np.count_nonzero(data.gaps[counted])):
        text += f" Missing values of features were filled with medians ({filled:,})."
    return text


def describe_methods(
    procedure: Procedure,
    lasso: CVModel,
    plan: OuterFolds | None,
    reasons: Reasons,
    fdr: float,
    feature_groups: Any,
) -> str:
    """Only of the questions that were answered."""
    data, seed = procedure.data, describe_key(procedure.arguments["key"], "seed {}", "the key {}")
    run = (
        f"The analysis was run with analyze in jaxsparse {__version__} (JAX {jax.__version__}, "
        f"{data.X.dtype.name}), with {seed} and the {lasso.family.name} family"
    )
    of_tests = [] if reasons.untested else _of_tests(data, procedure.kept.sum(), fdr)
    of_model = []
    if not reasons.unfitted:
        unit = "features" if feature_groups is None else "groups of features"
        of_tests.append(
            f"Necessary {unit} came from distilled conditional randomisation tests (Liu et al., "
            f"2022), at a false discovery rate of {fdr:g}"
        )
        options = dataclasses.replace(lasso.options, penalty_factor=None)  # told of above
        of_model.append(
            f"The model was {dataclasses.replace(lasso, options=options).account().procedure}; it "
            "was then rescaled by the regression of the outcomes on those folds' predictions"
        )
    of_model += _of_validation(data, plan) if plan else []
    paragraphs = [run, *_of_rows(procedure)], of_tests, of_model
    return "\n\n".join(". ".join(own) + "." for own in paragraphs if own)


def _of_rows(procedure: Procedure) -> list[str]:
    data, sentences = procedure.data, []
    if ties := getattr(procedure.family, "ties", None):
        strata = ", and each stratum had its own baseline hazard" * (
            data.outcome.strata is not None
        )
        sentences.append(f"Tied times were handled by {ties.title()}'s method{strata}")
    if procedure.kept.any():
        sentences.append("Every test and model held the covariates, as linear terms")
        if procedure.family.may_separate:
            sentences.append(
                "The model penalised a covariate only if it separated the outcomes, or had under "
                f"{FEWEST_AT_A_VALUE} events or rows of a class at one of its two values"
            )
    if data.gaps is not None:
        sentences.append(
            "Missing values were filled with medians, which each split took from its training rows"
        )
    if not np.isin(data.weight, (0, 1)).all():
        sentences.append("Rows were weighted")
    if data.outcome.has_offset:
        sentences.append("Every model had an offset")
    if data.row_groups is not None:
        sentences.append("The rows of a group were shuffled, held out and resampled together")
    return sentences


def _of_tests(data: Data, n_covariates: int, fdr: float) -> list[str]:
    count, periods = count_shuffles(fdr) - 1, ""
    if data.order is not None:
        periods = f", within periods of {calendar_of(data).shape[1]} rows, which moved whole"
        periods += " and each had an intercept"
    subject = (
        "Each later step of the signature" if are_plain(data, n_covariates) else "Each finding"
    )
    return [
        f"Features had studentised score tests against {count:,} shuffles of the residuals "
        f"(Freedman and Lane, 1983){periods}",
        f"{subject} also had to hold against flips of the residuals' signs (Hemerik et al., 2020)",
        "The test for any signal took the least p-value of three statistics: the largest score, "
        "the sum of squared scores, and that sum over the leading principal components",
        "Associated features came from the rule of Benjamini and Hochberg (1995) at a rate of "
        f"{fdr:g}, provided that the test for any signal was significant at that rate",
        "The signature came from forward selection: among the features whose scores beat the "
        f"shuffles' largest at the {LEVEL:g} level, each step took the one of greatest likelihood",
        f"Stand-ins were sought among the {SHORTLIST} best scores, and lost under "
        f"{LOSS_OF_A_STAND_IN} in log likelihood, and under half of the member's gain",
        "Effects came from unpenalised regressions, with profile-likelihood intervals that were "
        "widened wherever the sandwich variance was larger, and for associated features to a false "
        "coverage rate of 0.05 (Benjamini and Yekutieli, 2005)",
    ]


def _of_validation(data: Data, plan: OuterFolds) -> list[str]:
    if data.order is not None:
        return [
            f"That whole procedure was tested on {OUTER_FOLDS} successive blocks of the later half "
            "of the rows, each time trained and tuned only on earlier rows",
            "Intervals came from a Bayesian bootstrap of periods, and cannot foresee a change",
        ]
    repeats = f"{len(plan.test) // OUTER_FOLDS} repeats of " * (len(plan.test) > OUTER_FOLDS)
    return [
        f"That whole procedure was tested by {repeats}"
        f"{OUTER_FOLDS}-fold cross-validation, so on models that had a fifth fewer rows",
        "Intervals came from a Bayesian bootstrap; they, and the tests of held-out predictions, "
        "were widened for the luck of the training rows",
    ]
