"""Slopes on the link's scale, with intervals that allow for how they came to be reported."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import scipy

from jaxsparse._resampling.analysis.regression import profiles, regress
from jaxsparse._resampling.analysis.sample import Sample

MISSES = 0.05  # the share of the intervals that may miss
_AT_ONCE = 2**22  # numbers in an array


class Slopes(NamedTuple):
    """For each of some features."""

    ends: np.ndarray  # (3, count) for one `span`: the estimate, and its interval's two ends
    pair: np.ndarray  # (2, count) among K classes, the one whose odds rise, and the other


def of_features(sample: Sample, features: np.ndarray) -> Slopes:
    """Each beside the covariates alone. With R of p selected, each interval misses only R / p as
    often, which bounds the false coverage rate (Benjamini and Yekutieli, 2005)."""
    misses = MISSES * len(features) / np.count_nonzero(sample.Z.any(axis=1))
    size = max(_AT_ONCE // (sample.outcome.offset.size * sample.family.n_members), 1)
    parts = np.split(features, range(size, len(features), size))
    each = (_slopes(sample, sample.covariates, own, sample.Z[own], misses) for own in parts)
    return Slopes(*map(np.hstack, zip(*each, strict=True)))


def of_covariates(sample: Sample) -> Slopes:
    """In the model that holds them and nothing else. NaN for one that the others span."""
    each = []
    for i, feature in enumerate(sample.kept):
        others, own = np.delete(sample.covariates, i, axis=0), sample.covariates[[i]]
        if np.mean(sample.apart_from(others, own) ** 2) > 1e-8:
            each.append(_slopes(sample, others, np.array([feature]), own, MISSES))
        else:
            each.append(Slopes(np.full((3, 1), np.nan), np.zeros((2, 1), int)))
    return Slopes(*map(np.hstack, zip(*each, strict=True)))


def of_score(sample: Sample, scores: np.ndarray, widening: float) -> np.ndarray:
    """(3,) for one deviation of the held-out score, beside the covariates: the repeats' median.

    `scores` is (repeats, classes, n), with NaN in a row that is never held out. The interval is
    wider by `widening`, since each row also trained the others' scores.
    """
    weight = sample.outcome.weight * (is_scored := np.isfinite(scores).all(axis=(0, 1)))
    scores = np.where(is_scored, scores - np.nanmean(scores, axis=2, keepdims=True), 0)
    deviation = np.sqrt(np.mean(scores[..., is_scored] ** 2, axis=(1, 2)))
    if np.mean(varies := deviation > 0) < 0.5:
        return np.full(3, np.nan)
    added = (scores[varies] / deviation[varies, None, None]).reshape(varies.sum(), 1, -1)
    clusters = np.zeros_like(sample.clusters)
    for own, numbers in zip(clusters, sample.clusters, strict=True):
        own[is_scored] = np.unique(numbers[is_scored], return_inverse=True)[1]
    degrees = dataclasses.replace(sample, clusters=clusters).degrees(len(sample.kept) + 1)
    quantile = widening * scipy.special.stdtrit(degrees, 1 - MISSES / 2)
    outcome = dataclasses.replace(sample.outcome, weight=weight)
    base = sample.design(sample.covariates)
    found = profiles(sample.family, outcome, base, added, clusters, quantile)
    return sample.unit * np.quantile(found, 0.5, axis=1, method="nearest")


def _slopes(
    sample: Sample, held: np.ndarray, features: np.ndarray, columns: np.ndarray, misses: float
) -> Slopes:
    """Among K classes, that between the two that differ most. All pairs share the misses."""
    family, base, count = sample.family, sample.design(held), sample.family.n_members
    classes = np.zeros((len(columns), 1), int)
    if count > 1:
        residual = regress(family, sample.outcome, base).residual * sample.outcome.weight
        share = sample.outcome.essential_rows() @ sample.outcome.weight
        classes = np.argsort(-(columns @ residual.T) / share, axis=1)
    misses /= max(math.comb(count, 2), 1)
    quantile = -scipy.special.stdtrit(sample.degrees(len(held) + 1), misses / 2)
    added = sample.additions(columns, classes[:, : max(count - 1, 1)])
    found = profiles(family, sample.outcome, base, added, sample.clusters, quantile)
    per_span = sample.unit * sample.span[features] / sample.deviation[features]
    return Slopes(np.array(found) * per_span, classes[:, [0, -1]].T)
