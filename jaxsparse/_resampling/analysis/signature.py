"""A short list of features, in which each adds significantly to those before it."""

from typing import NamedTuple

import numpy as np
import scipy

from jaxsparse._resampling.analysis.redraws import Redraws
from jaxsparse._resampling.analysis.regression import deviances, dispersion, regress
from jaxsparse._resampling.analysis.sample import Sample
from jaxsparse._resampling.analysis.scan import Scan, scan
from jaxsparse._resampling.discoveries.column_models import ratio
from jaxsparse._resampling.discoveries.neighbours import SPANNED
from jaxsparse._results.report import ranked

LEVEL = 0.05
MOST_MEMBERS = 20
LOSS_OF_A_STAND_IN = 3  # in log likelihood
SHORTLIST = 256  # of the best scores, which are refitted
_LATER_DRAWS = 1000


class Signature(NamedTuple):
    """Features are numbered by their column."""

    members: list[int]  # in the order of their steps
    p_values: list[float]  # of each, allowing for its being the best of all features
    stands_in_for: np.ndarray  # (p,) the member that each could replace, or -1


def forward_steps(sample: Sample, first: Scan, redraws: Redraws) -> Signature:
    """Go on while the best of all scores beats its own law under the current model.

    `first` is the scan of the testable features, given the covariates alone.
    """
    members: list[int] = []
    p_values: list[float] = []
    candidates, found = np.flatnonzero(sample.Z.any(axis=1)), first
    fewer = [own._replace(draws=own.draws[:_LATER_DRAWS]) for own in redraws]
    least_gain = scipy.special.chdtri(max(sample.family.n_members - 1, 1), LEVEL)
    null = fit = regress(sample.family, sample.outcome, sample.design(sample.covariates))
    while (adjusted := found.adjusted).min() <= LEVEL:
        best = ranked(found.statistic * (adjusted <= LEVEL))[:SHORTLIST]
        each = _deviances(sample, members, candidates[best])
        # Residuals of a nearly perfect fit can lean one way, and yet leave nothing to gain.
        if fit.deviance - each.min() < least_gain * _dispersion(sample, members, each.min()):
            break
        members.append(int(candidates[chosen := best[np.argmin(each)]]))
        p_values.append(float(adjusted[chosen]))
        held = sample.held(members)
        fit = regress(sample.family, sample.outcome, sample.design(held))
        candidates, Z = _left_to_add(sample, held)
        is_exhausted = not len(Z) or fit.deviance < 1e-9 * null.deviance
        if is_exhausted or len(members) == MOST_MEMBERS or sample.degrees(len(held)) < 4:
            break
        found = scan(sample, held, fit.residual, Z, fewer)
    return Signature(members, p_values, _stand_ins(sample, members, float(fit.deviance)))


def _stand_ins(sample: Sample, members: list[int], deviance: float) -> np.ndarray:
    """A feature that could replace several members goes with the one where it loses least."""
    member_of = np.full(len(sample.Z), -1, np.int32)
    least = np.full(len(sample.Z), 2 * LOSS_OF_A_STAND_IN * _dispersion(sample, members, deviance))
    for member in members:
        others = [own for own in members if own != member]
        held = sample.held(others)
        _, without, residual = regress(sample.family, sample.outcome, sample.design(held))
        candidates, Z = _left_to_add(sample, held)
        pull = np.abs(Z @ (residual * sample.outcome.weight).T).max(axis=1)
        best = candidates[np.argsort(-ratio(pull, np.linalg.norm(Z, axis=1)))[:SHORTLIST]]
        loss = _deviances(sample, others, best) - deviance
        # A weak member gains so little that anything would lose little.
        better = (loss < np.minimum(least[best], (without - deviance) / 2)) & (best != member)
        member_of[best[better]], least[best[better]] = member, loss[better]
    return member_of


def _left_to_add(sample: Sample, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features that a model's columns do not span, and their parts outside it."""
    Z = sample.apart_from(held, sample.Z)
    candidates = np.flatnonzero(np.mean(Z**2, axis=1) > SPANNED)
    return candidates, Z[candidates]


def _deviances(sample: Sample, members: list[int], candidates: np.ndarray) -> np.ndarray:
    base, added = sample.design(sample.held(members)), sample.additions(sample.Z[candidates])
    return deviances(sample.family, sample.outcome, base, added)


def _dispersion(sample: Sample, members: list[int], deviance: float) -> float:
    degrees = max(len(sample.levels) - len(sample.kept) - len(members) - len(sample.constants), 1)
    return max(float(dispersion(sample.outcome, deviance, degrees)), 1e-6)
