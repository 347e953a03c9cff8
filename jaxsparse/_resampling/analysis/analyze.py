"""`analyze`: the library's procedures, run in the order in which their questions arise."""

import dataclasses
import itertools
import warnings
from typing import Any

import jax
import numpy as np

from jaxsparse._families import FAMILIES
from jaxsparse._families.choosing import require_one_outcome
from jaxsparse._families.reading import plain_family, read_on_host
from jaxsparse._inputs.checks import as_count, as_key, as_scalar, listing
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.spelling import spelled
from jaxsparse._models.cv import CVModel
from jaxsparse._models.folds import count_units
from jaxsparse._resampling.analysis import covariates, effects, limits, methods
from jaxsparse._resampling.analysis.features import blank_columns, examine_features
from jaxsparse._resampling.analysis.result import Analysis
from jaxsparse._resampling.analysis.sample import Sample
from jaxsparse._resampling.analysis.validation import (
    INNER_FOLDS,
    Procedure,
    Validation,
    open_checkpoint,
    validate,
)
from jaxsparse._resampling.discoveries.groups import read_groups
from jaxsparse._resampling.discoveries.select import Discoveries, select_features
from jaxsparse._resampling.evaluation.assess import assess, compare_forecasts
from jaxsparse._resampling.evaluation.horizons import times_for
from jaxsparse._resampling.evaluation.scores import headline_of
from jaxsparse._resampling.study.scores import SCORES
from jaxsparse._results.report import warn_of_problems
from jaxsparse._runtime.driver import progress_bar, require_concrete


@takes_rows
def analyze(
    X: Any,
    y: Any,
    *,
    family: str | None = None,
    keep: Any = None,
    row_groups: Any = None,
    order: Any = None,
    fdr: float = 0.1,
    key: Any = 0,
    feature_groups: Any = None,
    l1_ratio: Any = 1.0,
    screen: int | None = None,
    times: Any = None,
    n_repeats: int | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    positive_class: Any = None,
    ties: str = "efron",
    missing: str | None = None,
    checkpoint: Any = None,
    progress: bool | None = None,
) -> Analysis:
    """Which features matter, and how sure can you be? Print the result, or write its `report`.

    It tests for any signal, finds the associated, signature and necessary features and their
    effects, fits a calibrated lasso, and cross-validates that whole procedure. A question that the
    rows are too few for gets a sentence, and no number. It cannot be called inside `jit` or `vmap`.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        family: As in `fit_path`. By default "cox" for a `Survival`, "binomial" for two values,
            "multinomial" for more labels, and "gaussian" for fractional numbers. Whole numbers
            could be counts or classes, so they need it.
        keep: Covariates that every test adjusts for and every model holds: names, positions or a
            boolean mask.
        row_groups: (n,) labels. Rows with the same label are held out and shuffled together.
        order: (n,) times, as numbers or dates. Models then train on the past and are tested on
            what follows. Features are tested within periods of about √n rows, so a common drift is
            no finding, and nor is any effect that is as slow.
        fdr: The false discovery rate of the associated features, and of the necessary ones.
        key: A JAX key or an integer seed, for the shuffles and the folds.
        feature_groups: As in `select_features`: whole groups are then necessary, or not.
        l1_ratio: As in `fit_cv`, for the model.
        screen: Likewise.
        times: As in `evaluate`.
        n_repeats: How many times to draw the 5 folds that test the model. By default 10, falling
            to 2 from 200 rows to 1000. One cannot show how stable the model is, so its intervals
            are the widest.
        sample_weight: (n,) importances. In tests and effects a row counts as one observation.
        offset: As in `fit_path`. The features must add to it, as to `keep`.
        positive_class: As in `fit_path`.
        ties: As in `fit_path`.
        missing: As in `fit_path`, but a row with a gap in `keep` is always left out.
        checkpoint: A folder that keeps each finished split, so that the same call resumes.
        progress: As in `mccv`.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(60, 200))
        >>> answer = js.analyze(X, 2 * X[:, 3] + rng.normal(size=60), n_repeats=2)
        >>> answer.p_value < 0.05, answer.features.query("in_signature").index.tolist()
        (True, ['x3'])
    """
    require_concrete("analyze", X, y, key, sample_weight, offset)
    rate = float(
        as_scalar(spelled("fdr"), fdr, np.dtype(float), lambda q: 0 < q < 1, "between 0 and 1")
    )
    reading: dict[str, Any] = {"family": plain_family(y) if family is None else family}
    reading |= {"ties": ties, "positive_class": positive_class, "missing": missing}
    reading |= {"sample_weight": sample_weight, "offset": offset}
    data, given = read_on_host(X, y, (), row_groups, order, **reading)
    require_one_outcome(given["family"], "analyze")
    if given["family"].name not in FAMILIES:
        raise ValueError(
            f"analyze takes only the families {listing([*FAMILIES])}, whose error rates are "
            "known; for a family object, use fit_cv, permutation_test, select_features and evaluate"
        )
    kept, has_gap = covariates.read_covariates(data, keep)
    if has_gap.any():
        reading["sample_weight"] = data.weight * ~has_gap
        data, given = read_on_host(X, y, (), row_groups, order, **reading)
    tuning = {"l1_ratio": l1_ratio, "screen": screen}
    data, lasso = CVModel.checked(data, key, INNER_FOLDS, keep=keep, **given, **tuning)
    _require_variation(data)
    if feature_groups is not None:
        read_groups(feature_groups, data)
    times, n_repeats = times_for(times, data, lasso.family), _as_repeats(n_repeats, data)
    for_shuffles, for_splits, for_intervals = jax.random.split(as_key(key), 3)

    p, factor = data.X.shape[1], lasso.options.penalty_factor
    sample = Sample.of(data, lasso.family, np.ones(p) if factor is None else factor)
    shared = reading | {"row_groups": row_groups, "order": order, "key": key}
    procedure = Procedure(X, y, shared | tuning, data, lasso.family, kept)
    reasons, plan = limits.what_is_possible(procedure, sample, for_splits, n_repeats)
    store = None if checkpoint is None else open_checkpoint(checkpoint, data, lasso, times)

    answer = Analysis(
        performance=None,
        model=None,
        _necessary=None,
        _p_value=np.array(np.nan),
        _gain=np.full(4, np.nan),
        _score=np.full(3, np.nan),
        _columns=blank_columns(p),
        _kept=kept,
        _counts=methods.class_counts(data),
        _labels=data.labels,
        family=lasso.family.name,
        fdr=rate,
        feature_names=data.schema.feature_names,
        description=methods.describe_rows(procedure),
        methods=methods.describe_methods(procedure, lasso, plan, reasons, rate, feature_groups),
        _covariates=covariates.in_brief(data, kept),
        _reasons=reasons,
        _troubles=(),
    )
    n_stages = 3 * (not reasons.untested) + 2 * (not reasons.unfitted)
    n_splits, begun = len(plan.test) if plan else 0, itertools.count()
    with progress_bar("analyze", n_stages + n_splits, "step", progress) as bar:

        def begin(stage: str) -> None:
            bar.update(next(begun) - bar.n)
            bar.set_postfix_str(stage)

        if not reasons.untested:
            p_value, columns = examine_features(sample, data, for_shuffles, rate, begin)
            answer = dataclasses.replace(answer, _p_value=np.array(p_value), _columns=columns)
        if not reasons.unfitted:
            begin("necessary features")
            necessary = _necessary(procedure, shared, rate, feature_groups)
            begin("model")
            model, troubles = procedure.fit(data.weight > 0)
            answer = dataclasses.replace(
                answer, model=model, _necessary=necessary, _troubles=tuple(troubles)
            )
        if plan:
            found = validate(procedure, plan, times, store, begin)
            answer = _with_performance(answer, found, data, sample, for_intervals)
        begin("done")
    warn_of_problems(answer)
    return answer


def _require_variation(data: Data) -> None:
    rows = data.weight > 0
    if np.ptp(data.outcome.codes()[rows]) == 0:
        raise ValueError("y is the same in every row with weight, so there is nothing to explain")
    # A fit takes the level out, but its predictions must hold it.
    level = np.abs(data.outcome.baseline()[rows]).max().astype(data.y.dtype)
    if level and np.spacing(level) > (spread := np.std(data.y[rows], dtype=float)) / 30:
        raise ValueError(
            f"y lies near {level:.3g} and varies by only {spread:.3g}, which predictions in "
            f"{level.dtype} cannot show; subtract a constant, or any offset, from y"
        )


def _as_repeats(n_repeats: Any, data: Data) -> int:
    """More rows need fewer, since the luck of one division then counts for less."""
    if n_repeats is None:
        return int(np.clip(2000 // count_units(data.weight > 0, data), 2, 10))
    if as_count("n_repeats", n_repeats, 1) > 1 and data.order is not None:
        raise ValueError(
            f"{spelled('n_repeats')} must be 1 with {spelled('order')}, whose folds are not random"
        )
    return int(n_repeats)


def _necessary(
    procedure: Procedure, shared: dict[str, Any], fdr: float, feature_groups: Any
) -> Discoveries:
    data = procedure.data
    keep = covariates.unpenalised(data, procedure.family, procedure.kept, data.weight > 0)
    shared = shared | {"keep": np.flatnonzero(keep)}
    with warnings.catch_warnings(action="ignore"):  # the analysis warns of it all, once
        return select_features(
            procedure.X,
            procedure.y,
            **shared,
            fdr=fdr,
            feature_groups=feature_groups,
            progress=False,
        )


def _with_performance(
    answer: Analysis, found: Validation, data: Data, sample: Sample, key: jax.Array
) -> Analysis:
    family, gain, widening = sample.family, answer._gain, found.widening
    performance = assess(found.forecasts, data, family, key=key, widening=widening)
    if found.of_covariates is not None:
        change, low, high, p_value = compare_forecasts(
            found.forecasts, found.of_covariates, data, family, key=key, widening=widening
        )
        is_gain = SCORES[headline_of(family)].higher_is_better
        gain = np.array(
            [change, low, high, p_value] if is_gain else [0 - change, -high, -low, p_value]
        )
    failure = f"In {found.n_failed} of the splits that test it, the model did not converge."
    note = f"Intervals and tests are {widening:.1f} times wider, for the luck of the training rows."
    notes, converged = (*performance.notes, *[note] * (widening > 1)), np.array(not found.n_failed)
    return dataclasses.replace(
        answer,
        performance=dataclasses.replace(performance, converged=converged, notes=notes),
        _gain=gain,
        _score=effects.of_score(sample, found.scores[..., data.weight > 0], found.widening),
        _troubles=(*answer._troubles, *[failure] * bool(found.n_failed)),
    )
