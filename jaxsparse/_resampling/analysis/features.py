"""Is there any signal, which features carry it, and how strongly?"""

from collections.abc import Callable

import jax
import numpy as np
import scipy

from jaxsparse._inputs.data import Data
from jaxsparse._resampling.analysis import effects, redraws
from jaxsparse._resampling.analysis.regression import regress
from jaxsparse._resampling.analysis.sample import Sample
from jaxsparse._resampling.analysis.scan import (
    global_p_value,
    principal_components,
    scan,
)
from jaxsparse._resampling.analysis.signature import LEVEL, forward_steps

_FEWEST_SHUFFLES, _MOST_SHUFFLES = 2000, 20_000


def count_shuffles(fdr: float) -> int:
    """With the rows as they are. Enough that the global p-value can lie well below `fdr`."""
    return int(np.clip(20 / fdr, _FEWEST_SHUFFLES, _MOST_SHUFFLES))


def blank_columns(p: int) -> dict[str, np.ndarray]:
    """What `Analysis` holds for each feature, before anything is known. Effects are slopes."""
    numbers = ("statistic", "p_value", "q_value", "step_p_value", "effect", "low", "high", "per")
    places = ("step", "stands_in_for", "class", "against")
    columns: dict[str, np.ndarray] = {name: np.full(p, np.nan) for name in numbers}
    return columns | {name: np.full(p, -1, np.int32) for name in places}


def examine_features(
    sample: Sample,
    data: Data,
    key: jax.Array,
    fdr: float,
    begin: Callable[[str], object] = str,
) -> tuple[float, dict[str, np.ndarray]]:
    """The p-value for any signal, and the features' columns. `begin` hears of each stage."""
    begin("shuffles")
    columns, tested = blank_columns(len(sample.Z)), np.flatnonzero(sample.Z.any(axis=1))
    every, Z = redraws.draw(data, sample.clusters, key, count_shuffles(fdr)), sample.Z[tested]
    needed = every[:1] if redraws.are_plain(data, len(sample.kept)) else every
    residual = regress(sample.family, sample.outcome, sample.design(sample.covariates)).residual
    components = principal_components(Z, len(sample.levels) // 2).astype(Z.dtype)
    found, of_components = (
        scan(sample, sample.covariates, residual, own, needed) for own in (Z, components)
    )
    p_value = global_p_value(found, of_components)

    # Benjamini and Hochberg's rule alone can exceed its rate on correlated noise. Behind the
    # global test it cannot.
    p_values = found.p_value
    q_values = np.maximum(scipy.stats.false_discovery_control(p_values), p_value)
    for name, own in {
        "statistic": found.statistic,
        "p_value": p_values,
        "q_value": q_values,
    }.items():
        columns[name][tested] = own

    begin("signature")
    if p_value <= LEVEL:
        members, steps, columns["stands_in_for"] = forward_steps(sample, found, every)
        columns["step"][members] = np.arange(len(members))
        columns["step_p_value"][members] = steps

    begin("effects")
    if len(associated := tested[q_values <= fdr]):
        _record(columns, sample, associated, effects.of_features(sample, associated))
    if len(sample.kept):
        _record(columns, sample, sample.kept, effects.of_covariates(sample))
    return p_value, columns


def _record(
    columns: dict[str, np.ndarray], sample: Sample, features: np.ndarray, slopes: effects.Slopes
) -> None:
    names = ("effect", "low", "high", "class", "against", "per")
    for name, own in zip(names, (*slopes.ends, *slopes.pair, sample.span[features]), strict=True):
        columns[name][features] = own
