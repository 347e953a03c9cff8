"""`calibrate`: rescale a model so that its predictions mean what they say."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxsparse._families.choosing import require_one_outcome
from jaxsparse._families.cox import Baseline
from jaxsparse._families.family import Family
from jaxsparse._families.gaussian import GAUSSIAN
from jaxsparse._families.loss import loss_of
from jaxsparse._families.reading import read_on_host
from jaxsparse._inputs.alignment import in_row_order
from jaxsparse._inputs.checks import as_flag
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.forking import require_own_process
from jaxsparse._inputs.order import with_order
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.preparing import with_row_groups
from jaxsparse._inputs.units import effective_rows, observations
from jaxsparse._models.again import held_together, model_of, order_of, require_untuned
from jaxsparse._models.cv_fit import CVFit, tried_mixes
from jaxsparse._models.folds import held_out, left_out, prepare_folds
from jaxsparse._models.model import Model, single_fit
from jaxsparse._models.path import GLMModel
from jaxsparse._models.recalibration import Recalibration, overdispersion
from jaxsparse._models.rvm import RVMModel
from jaxsparse._models.rvm_fit import RVMFit, has_collapsed
from jaxsparse._models.windows import folds_in_order, require_a_past, tests_every_kind
from jaxsparse._numerics.status import Status, describe_failures
from jaxsparse._results.calibration import fit_level, fit_line
from jaxsparse._results.fit import SingleFit, linear_of, reading_of
from jaxsparse._results.hazards import Hazards
from jaxsparse._results.report import require_one, warn_of_problems
from jaxsparse._runtime.compiling import stage
from jaxsparse._runtime.driver import require_concrete

# How far a refit's linear predictor may be from the model's, as a share of the latter's spread.
_REPRODUCED = 0.05
_OF_TUNING = ("metric", "n_folds", "n_repeats", "lambdas", "n_lambdas", "lambda_min_ratio")
_MOST_FOLDS = 10  # with which each refit chooses its lambda
_STRAY = 1.25


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class CalibratedFit(SingleFit):
    """A model whose linear predictor, less any offset, is `shift + slope *` another's.

    Attributes:
        slope: Below 1, the other model was too sure of itself. It is 0 if that model's held-out
            predictions were no use, and then this one selects nothing.
        shift: What is added to the linear predictor: (K,) for K classes, and 0 for Cox's model.
        status: The worst `Status` of the model and its refits.
        n_steps: The solver's steps, summed over the model and its refits.
    """

    slope: jax.Array
    shift: jax.Array
    _rvm: RVMFit | None  # with this slope and shift, if the other model is one

    @property
    def noise_std(self) -> jax.Array:
        """As in `RVMFit`, if that is what was recalibrated."""
        return self._with_posterior.noise_std

    @property
    def predict_std(self) -> Callable[..., jax.Array]:
        """The method of `RVMFit`, if that is what was recalibrated."""
        return self._with_posterior.predict_std

    @property
    def _with_posterior(self) -> RVMFit:
        if self._rvm is None:
            raise AttributeError("this model holds no posterior; one from calibrate(rvm, ...) does")
        return self._rvm

    def _headline(self) -> list[str]:
        shift = ", ".join(f"{own:.3g}" for own in np.atleast_1d(self.shift))
        return [
            f"Recalibrated model ({self._outcome})",
            self._verdict(f"slope {self.slope:.3g}", f"shift {shift}"),
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "recalibrations")


def calibrate(
    fit: Any,
    X: Any,
    y: Any,
    *,
    key: Any = 0,
    n_folds: int = 10,
    n_repeats: int | None = None,
    row_groups: Any = None,
    order: Any = None,
    new_rows: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
    **options: Any,
) -> CalibratedFit:
    """Rescale a model's linear predictor, so that its predictions are neither bold nor timid.

    The method is fitted again without each fold, with its own options and any tuning, and the
    outcomes are regressed on the held-out predictions. The result has the same features, and one
    slope for them all. Each class gets a shift, and Cox's model a new baseline hazard. An RVM's own
    recalibration is replaced. It cannot be called inside `jit` or `vmap`.

    Args:
        fit: One model, from any fitting function. Or a function of
            `(X, y, sample_weight=, **options)` that returns one. Pass a `CVFit` itself, since
            its `best` does not say how to choose lambda again.
        X: (n, p) the features that it was fitted to.
        y: (n,) their outcomes.
        key: A JAX key or an integer seed, for the folds.
        n_folds: The number of folds.
        n_repeats: How many times to draw them: by default 3, or once with `order`.
        row_groups: (n,) labels. Rows with the same label are held out together. By default, a
            `CVFit`'s own `row_groups` or `folds` apply.
        order: (n,) times, as in `fit_cv`: each refit is tested on later rows, and tuned in that way
            too. By default, a `CVFit`'s own apply. A function must see to its own tuning.
        new_rows: Whether `X` and `y` are rows that the model has never seen. Then nothing is
            fitted again, and the model takes on their prevalence.
        sample_weight: (n,) as in the fit.
        offset: As in the fit. It is not rescaled.
        **options: For a function. A fit needs none, unless 0.6 saved it or it had an `init`.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(60, 200))
        >>> y = 2 * X[:, 3] + rng.logistic(size=60) > 0
        >>> model = js.calibrate(js.fit_rvm(X, y), X, y)
        >>> bool(model.slope < 0.5)  # the RVM's mode was far too sure
        True
    """
    require_concrete("calibrate", fit, X, y, key, sample_weight, offset)
    require_own_process()
    given = {"y": y, "sample_weight": sample_weight, "offset": offset, "row_groups": row_groups}
    y, sample_weight, offset, row_groups, order = in_row_order(X, **given, order=order).values()
    options = options | in_row_order(X, **{"folds": options["folds"]} if "folds" in options else {})
    if as_flag("new_rows", new_rows) and (options or callable(fit)):
        raise ValueError(
            f"new_rows=True fits nothing, so takes no {min(options, default='function')}"
        )
    if new_rows and order is not None:
        raise ValueError("new_rows=True draws no folds, so takes no order")
    options |= {} if offset is None else {"offset": offset}
    function = fit if callable(fit) else None
    if function is not None:
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        fit = function(X, y, sample_weight=weights, **options)
    model = _one_model(fit)
    require_one_outcome(model._family, "calibrate")
    if offset is None and linear_of(model).has_offset:
        raise ValueError("offset is needed to calibrate, because the fit had one")
    rows = {"sample_weight": sample_weight, "offset": offset}
    data, _ = read_on_host(X, y, ("sparse",), row_groups, **rows, **reading_of(model))
    if data.labels is not None and (classes := data.labels.classes) != model.classes:
        raise ValueError(f"y has the classes {classes}, but the fit's are {model.classes}")

    held = _CrossFit(_linear_part(model, X, data)[None], Status.CONVERGED, 0)
    if not new_rows:
        own_folds = options.get("folds")
        data = with_order(data, order_of(fit, data) if order is None else order)
        if n_repeats is None:
            n_repeats = 3 if data.order is None else 1
        if row_groups is None and own_folds is None:
            row_groups, own_folds = held_together(fit, data)
            data = with_row_groups(data, row_groups)
        if own_folds is not None:
            n_folds, n_repeats = int(np.max(own_folds)) + 1, 1
        folds, n_folds = prepare_folds(data, key, n_folds, n_repeats, own_folds)
        if data.order is not None:
            folds = _with_a_past(np.asarray(folds), data, is_tuned=fit is not model)
        if function is None:
            # The other folds choose lambda, so that nothing is divided there either.
            inner = {"key": key, "row_groups": row_groups, "order": data.order}
            inner |= (
                {"folds": folds, "n_folds": n_folds}
                if own_folds is not None and n_folds > 2
                else {}
            )
            function, options = _refitting(fit, X, y, data, options, inner), {}
        refit = functools.partial(function, X, y, **options)
        held = _cross_fit(refit, X, data, np.asarray(folds), n_folds)
        held = held._replace(eta=_without_strays(held.eta, model, data))

    result = _calibrated(model, data, held)
    warn_of_problems(result)
    return result


def calibrated_by_its_folds(cv: CVFit, data: Data) -> CalibratedFit:
    """From the predictions that its own cross-validation held out, so nothing is fitted again."""
    eta = np.asarray(cv._recorded.eta, float) - data.offset + data.outcome.origin
    return _calibrated(cv.best, data, _CrossFit(_without_strays(eta, cv.best, data), 0, 0))


def _without_strays(eta: np.ndarray, model: SingleFit, data: Data) -> np.ndarray:
    """Held-out predictions, little further out than is usual or than the model's own ever are.

    One wild cell in a row that its fold never saw would otherwise decide the slope alone.
    """
    coef = np.atleast_2d(np.asarray(model.coef, float))
    used = np.flatnonzero(coef.any(axis=0))
    fitted = data.host_columns(used) @ coef[:, used].T
    flat = eta.reshape(-1, len(coef))
    middle, *usual = np.nanquantile(flat, [0.5, 0.025, 0.975], axis=0)
    reach = np.abs([*(usual - middle), *(fitted - np.median(fitted, axis=0))]).max(axis=0)
    return np.clip(flat, middle - _STRAY * reach, middle + _STRAY * reach).reshape(eta.shape)


def _with_a_past(folds: np.ndarray, data: Data, is_tuned: bool) -> np.ndarray:
    """Folds in time order, less any whose past is too short to be cut into folds again."""
    require_a_past(data, to_recalibrate=True)
    for fold in np.unique(folds[folds >= 0]) if is_tuned else ():
        past = data.with_outcome(weight=data.weight * ~left_out(folds == fold, data.order)[0])
        if folds_in_order(past, 2).max() < 0:
            folds = np.where(folds == fold, -1, folds)
    if not tests_every_kind(folds[0], data).all():
        raise ValueError(
            "order has too few distinct times, or too few events early on, to tune the model "
            "again on the past alone; calibrate it on later rows, with new_rows=True"
        )
    return folds


class _CrossFit(NamedTuple):
    eta: np.ndarray  # (n_repeats, n) and then any classes, without the offset; NaN if not held out
    status: int  # the worst
    n_steps: int


def _cross_fit(
    refit: Callable[..., Any], X: Any, data: Data, folds: np.ndarray, n_folds: int
) -> _CrossFit:
    """Eager calls of one shape, so they run in the programs that the model itself compiled."""
    eta, status, n_steps = np.full((len(folds), *data.offset.shape), np.nan), 0, 0
    with _quietly():
        for number, test in enumerate(held_out(folds, n_folds)):
            if not test.any():
                continue
            training = ~left_out(test[None], data.order)[0]
            model = _one_model(refit(sample_weight=data.weight * training))
            eta[number // n_folds, test] = _linear_part(model, X, data)[test]
            status, n_steps = max(status, int(model.status)), n_steps + int(model.n_steps)
    return _CrossFit(eta, status, n_steps)


def _quietly() -> Any:
    """The first fit has warned of the data already, and a refit's status is kept."""
    return warnings.catch_warnings(action="ignore")


def _linear_part(model: SingleFit, X: Any, data: Data) -> np.ndarray:
    """Of an RVM, that of its mode."""
    return np.asarray(linear_of(model).relative(X, np.zeros(data.offset.shape)), float)[:, 0]


def _one_model(result: Any) -> SingleFit:
    if not isinstance(model := single_fit(result), SingleFit):
        raise ValueError(
            f"calibrate takes one model, not a {type(result).__name__}; from a path, take "
            "path.at(lam)"
        )
    require_one(model, "calibrate")
    return model


def _refitting(
    fit: Any, X: Any, y: Any, data: Data, options: dict[str, Any], inner: dict[str, Any]
) -> Callable[..., Any]:
    """The call that made it, for other weights. `inner` is for any folds of its own."""
    if fit._model is None:
        raise ValueError("this model is recalibrated already; for other rows, pass new_rows=True")
    require_untuned(fit)
    model, (kind, arguments) = single_fit(fit), model_of(fit)
    if options.get("slope_weights") is not None:  # they take the place of the fit's gamma
        arguments["gamma"] = None
    if kind is RVMModel:
        arguments["recalibrate"] = False
    if isinstance(fit, CVFit):
        n_folds = min(fit.fold_status.shape[1], _MOST_FOLDS)
        arguments |= {"n_folds": n_folds, "n_repeats": 1}
        if tried_mixes(fit) is None:  # or else each has a grid of its own
            arguments["lambdas"] = np.asarray(fit.lambdas)
    options = {name: own for name, own in options.items() if name != "folds"}
    if fit is model:
        _require_same_rows(model, X, y, data, kind, arguments | options)
        return functools.partial(kind.run, **arguments | options)
    of_point = {name: own for name, own in options.items() if name not in _OF_TUNING}
    if isinstance(fit, CVFit) or model._model.is_whole:
        of_point = of_point if isinstance(fit, CVFit) else {"offset": options.get("offset")}
        own = model._model.kind if model._model.is_whole else GLMModel
        _require_same_rows(model, X, y, data, own, own.arguments_of(model) | of_point)
    return functools.partial(kind.run, **arguments | inner | options)


def _require_same_rows(
    model: SingleFit, X: Any, y: Any, data: Data, kind: type[Model], arguments: dict[str, Any]
) -> None:
    """A result does not hold its rows, so only a fit to them can show that they are its own."""
    with _quietly():
        again = kind.run(X, y, sample_weight=data.weight, **arguments)
        own, other = (_linear_part(fit, X, data)[data.weight > 0] for fit in (model, again))
    rounding = 1e-5 * (1 + np.abs(own).max())
    if not np.sqrt(np.mean((own - other) ** 2)) <= _REPRODUCED * own.std() + rounding:
        if not model.converged:  # so it ends wherever its solver stopped
            raise ValueError(
                f"this model cannot be fitted again: {Status(int(model.status)).message}"
            )
        raise ValueError(
            "fitting again to X and y gives another model, so the recalibration would not suit "
            "this one; pass the rows, weights and options that it was fitted with, or "
            "new_rows=True if it has never seen these rows"
        )


def _calibrated(model: SingleFit, data: Data, held: _CrossFit) -> CalibratedFit:
    family, linear = model._family, linear_of(model)
    is_held_out = np.isfinite(held.eta).reshape(*held.eta.shape[:2], -1).any(axis=(0, 2))
    data = data.with_outcome(weight=data.weight * is_held_out)
    y = data.y.astype(float) + data.outcome.origin
    fields = {name: getattr(data, name).astype(float) for name in ("weight", "offset")}
    outcome = dataclasses.replace(data.outcome.nameless(), y=y, **fields)
    effective = effective_rows(data.with_outcome(weight=np.sign(data.weight)))
    worth = observations(data) * effective.for_slope / np.count_nonzero(data.weight)
    with jax.enable_x64(True):
        smoothing = family.smoothing(outcome, worth)
    slope = fit_line(family, outcome, held.eta, smoothing)[0]
    if not slope > 0:  # on noise, held-out predictions lean the wrong way
        slope = 0.0
    # From the outcomes themselves, since smoothing would raise a rare class's share.
    shift = fit_level(family, outcome, slope * held.eta)
    shift = shift if family.has_intercept else np.zeros(())
    eta = np.nan_to_num(outcome.offset + shift + slope * held.eta)

    def rounded(value: Any) -> jax.Array:
        return jnp.asarray(np.asarray(value, linear.coef.dtype))

    if not family.has_intercept:
        with jax.enable_x64(True):
            log_hazard, *others = jax.device_get(_baseline(family, outcome, eta))
        mean = scipy.special.logsumexp(log_hazard, axis=0, b=1 / len(eta), keepdims=True)
        linear = Hazards.with_baseline(linear, Baseline(rounded(mean), *others), data.outcome)
    rvm = model._rvm if isinstance(model, CalibratedFit) else model
    if isinstance(rvm, RVMFit):
        line: tuple[Any, ...] = slope, shift
        if rvm is not model:  # one line after the other
            line = slope * float(rvm.slope), shift + slope * np.asarray(rvm._line.shift)
        line += _deviations(outcome, eta, float(effective.for_level), rvm)
        rvm = dataclasses.replace(rvm, _recalibration=Recalibration(*map(rounded, line)))
    coef, level = (slope * np.asarray(field, float) for field in (linear.coef, linear.level))
    return CalibratedFit(
        rounded(slope),
        rounded(family.identified(shift)),
        rvm if isinstance(rvm, RVMFit) else None,
        status=jnp.asarray(np.int32(max(int(model.status), held.status))),
        n_steps=jnp.asarray(np.int32(int(model.n_steps) + held.n_steps)),
        _linear=dataclasses.replace(linear, coef=rounded(coef), level=rounded(shift + level)),
        _scale=model._scale,
        _labels=model._labels,
        _model=None,
        _family=family,
    )


@stage(static=["family"])
def _baseline(family: Family, outcome: Outcome, eta: jax.Array) -> Baseline:
    return family.baseline(outcome, eta)


def _deviations(
    outcome: Outcome, eta: np.ndarray, count: float, rvm: RVMFit
) -> tuple[float, float]:
    """`least_std` and `noise_std` of a `Recalibration` that makes these held-out predictions."""
    family, share = rvm._family, np.tile(outcome.weight / outcome.weight.sum(), (len(eta), 1))
    share /= len(eta)
    if family == GAUSSIAN:
        squares = np.sum(share * (outcome.y - eta) ** 2)
        noise = squares if has_collapsed(rvm) else min(squares, float(rvm.noise_std) ** 2)
        return np.sqrt(squares - noise + squares / count), np.sqrt(noise)
    with jax.enable_x64(True):
        curvature, widening = map(float, _of_level(family, outcome, share, eta))
    return family.has_intercept * widening / np.sqrt(count * curvature), np.nan


@stage(static=["family"])
def _of_level(
    family: Family, outcome: Outcome, share: jax.Array, eta: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The loss's curvature in one class's level, and any overdispersion."""
    by_member = eta.reshape(*share.shape, -1).mT.reshape(-1, share.shape[1])
    curvature = jnp.sum(loss_of(outcome, share, family).curvature(by_member)) / family.n_members
    y = jnp.broadcast_to(outcome.y, share.shape)
    return curvature, jnp.asarray(overdispersion(family, y.ravel(), eta.ravel(), share.ravel()))
