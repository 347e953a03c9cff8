"""From the `methods` of a study, and its options, to a `Model` for each."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxsparse._inputs.checks import as_choice
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.spelling import spelled
from jaxsparse._methods.options import as_recipe, check_options, require_known
from jaxsparse._methods.slope import SLOPE
from jaxsparse._models.again import is_fit, model_of
from jaxsparse._models.cv import CVModel
from jaxsparse._models.forward import ForwardModel
from jaxsparse._models.model import Model, single_fit
from jaxsparse._models.own import OwnModel
from jaxsparse._models.path import GLMModel
from jaxsparse._models.rvm import RVMModel
from jaxsparse._models.scikit import EstimatorModel, is_estimator, last_step
from jaxsparse._models.subsets_cv import SubsetsCVModel
from jaxsparse._penalties.concave import ConcavePenalty
from jaxsparse._results.fit import reading_of, require_same_features

_STOPPING = ("tol", "max_steps")
_TUNING = ("n_folds", "n_repeats", "metric")
_PENALISED = (
    *("gamma", "l1_ratio", "penalty_factor", "lower", "upper", "standardize"),
    *("feature_groups", "grouped", "within_groups", "slope_weights", "screen"),
    *("lambdas", "n_lambdas", "lambda_min_ratio", *_TUNING, *_STOPPING),
)


class Shared(NamedTuple):
    """What all of a study's methods have in common."""

    data: Data
    options: dict[str, Any]  # the study's, as `read_rows` leaves them
    keep: np.ndarray
    why_weights: str | None  # as in `OwnModel`
    is_paper: bool = False  # whether each method is as in the paper's Algorithm 1
    given: tuple[Any, Any] | None = None  # the user's X and y, if a method may run on the host

    def arguments(self, *names: str) -> dict[str, Any]:
        """Those that every method takes, and any of these."""
        names = ("family", "fit_intercept", *_STOPPING, *names)
        return {k: v for k, v in self.options.items() if k in names} | {"keep": self.keep}


def _penalised(
    shared: Shared, own: dict[str, Any], *, default: Mapping[str, Any] = {}, **fixed: Any
) -> Model:
    given = shared.arguments(*_PENALISED)
    if "penalty" not in fixed:
        given.pop("gamma", None)  # it is meant for the study's other methods
    if fixed.get("penalty") != "slope":
        given.pop("slope_weights", None)
    _, model = CVModel.checked(shared.data, **{**default, **given, **fixed, **own})
    if not shared.is_paper:
        return model
    grid = dataclasses.replace(model.grid, is_default=False)
    return dataclasses.replace(model, grid=grid, takes_median=True)


def _rvm(shared: Shared, own: dict[str, Any]) -> Model:
    usual: dict[str, Any] = {"max_features": shared.options.get("rvm_max_features")}
    usual["recalibrate"] = not shared.is_paper
    return RVMModel.checked(shared.data, **shared.arguments() | usual | own)[1]


def _forward(shared: Shared, own: dict[str, Any]) -> Model:
    usual: dict[str, Any] = {"criterion": "test" if shared.is_paper else "search"}
    return ForwardModel.checked(shared.data, **shared.arguments() | usual | own)[1]


def _subsets(shared: Shared, own: dict[str, Any]) -> Model:
    return SubsetsCVModel.checked(shared.data, **shared.arguments(*_TUNING) | own)[1]


class _Entry(NamedTuple):
    build: Callable[[Shared, dict[str, Any]], Model]
    options: tuple[str, ...] = _PENALISED


METHODS = {
    "lasso": _Entry(_penalised),
    "elastic_net": _Entry(functools.partial(_penalised, default={"l1_ratio": 0.5})),
    "ridge": _Entry(functools.partial(_penalised, l1_ratio=0.0)),
    **{
        penalty: _Entry(functools.partial(_penalised, penalty=penalty))
        for penalty in ("relaxed", "adaptive", "scad", "mcp", "slope")
    },
    "forward": _Entry(_forward, ("threshold", "criterion", "max_features", *_STOPPING)),
    "subsets": _Entry(_subsets, ("max_features", "ridge", "exhaustive", *_TUNING, *_STOPPING)),
    "rvm": _Entry(_rvm, ("method", "noise_std", "max_features", "recalibrate", *_STOPPING)),
}


def own_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those of a study's that go to its methods, without any that are at their default."""
    usual = {"n_folds": 10, "n_lambdas": 100}
    names = (name for name in (*_PENALISED, "rvm_max_features") if name in options)
    return {k: options[k] for k in names if k not in usual or options[k] != usual[k]}


def named_methods(methods: Any) -> dict[str, Any]:
    """`methods` is a name, a fit or an estimator, several, or a mapping from the user's names."""
    if not isinstance(methods, Mapping):
        is_one = _is_listable(methods) or not np.iterable(methods)
        listed = [methods] if is_one else list(methods)
        if not all(map(_is_listable, listed)):
            raise ValueError(
                "methods must be names or fits, scikit-learn estimators, or a mapping such as "
                "{'mine': ('mcp', {'gamma': 2})} or {'mine': function}"
            )
        names = [
            as_choice("method", own, METHODS) if isinstance(own, str) else _name_of(own)
            for own in listed
        ]
        if not all(isinstance(own, str) for own in listed) and len(set(names)) < len(names):
            raise ValueError(f"the methods would be called {names}; pass a mapping from your names")
        methods = dict(zip(names, listed, strict=True))
    if not methods:
        raise ValueError(f"methods is empty; the valid ones are {list(METHODS)}")
    if not all(isinstance(name, str) for name in methods):
        raise ValueError(f"the keys of methods must be names, but they are {list(methods)}")
    return dict(methods)


def _is_listable(method: Any) -> bool:
    return isinstance(method, str | ConcavePenalty) or is_fit(method) or is_estimator(method)


def _name_of(result: Any) -> str:
    if isinstance(result, ConcavePenalty):
        return result.name
    if is_estimator(result):
        return getattr(result, "__name__", type(last_step(result)).__name__)
    kind, arguments = model_of(result)
    if kind not in (CVModel, GLMModel):
        return "subsets" if kind is SubsetsCVModel else kind.name
    name, share = as_recipe(arguments.get("penalty", "lasso")).name, arguments.get("l1_ratio", 1)
    return name if name != "lasso" or share == 1 else "elastic_net" if share else "ridge"


def choose_methods(methods: dict[str, Any], shared: Shared) -> tuple[Data, dict[str, Model]]:
    """The data as all of them can read it, and their models."""
    options = shared.options
    require_known(options.keys() - {*_PENALISED, "rvm_max_features"}, ("max_features", "penalty"))
    data, chosen = shared.data, {}
    for name, description in methods.items():
        own, chosen[name] = _model(name, description, shared)
        if own.X is not shared.data.X:
            if len(methods) > 1:
                raise ValueError(
                    f"{name!r} keeps a text column, so pass that keep to the study too"
                )
            data = own
    if data.storage.is_sparse and not all("sparse" in model.reads for model in chosen.values()):
        return choose_methods(methods, shared._replace(data=data.densified()))

    by_name = (model for name, model in chosen.items() if not is_fit(methods[name]))
    recipes = [model.options.recipe for model in by_name if isinstance(model, CVModel)]
    if options.get("gamma") is not None and not any(recipe.has_gamma for recipe in recipes):
        raise ValueError("gamma applies only to the methods relaxed, adaptive, scad, mcp and slope")
    if options.get("slope_weights") is not None and SLOPE not in recipes:
        raise ValueError("slope_weights applies only to the method slope")
    if options.get("feature_groups") is not None and not recipes:
        raise ValueError(
            f"{spelled('feature_groups')} applies only to the lasso and the elastic net"
        )
    if not recipes:  # they have no effect, but a mistake in one is still a mistake
        unused = ("l1_ratio", "penalty_factor", "lower", "upper", "within_groups", "grouped")
        given = shared.arguments(*unused, "standardize")
        del given["keep"]
        check_options(data, **given)
    return data, {name: model.for_resamples() for name, model in chosen.items()}


def _model(name: str, description: Any, shared: Shared) -> tuple[Data, Model]:
    own: Mapping[str, Any]
    match description:
        case result if is_fit(result):
            return _model_of_fit(name, result, shared)
        case estimator if is_estimator(estimator):
            family = shared.options["family"]
            return EstimatorModel.checked(shared.data, name, estimator, family, shared.given)
        case str(kind):
            own = {}
        case (str(kind), Mapping() as own):
            pass
        case Mapping() as own:
            kind = name
        case ConcavePenalty():
            return shared.data, _penalised(shared, {}, penalty=description)
        case function if callable(function):
            family = shared.options["family"]
            return OwnModel.checked(
                shared.data, name, function, family, shared.keep, shared.why_weights
            )
        case _:
            raise ValueError(
                f"methods[{name!r}] must be a method's name, a (name, options) pair, a fit or a "
                f"function, or a scikit-learn estimator, but it is {description!r:.60}"
            )
    entry = METHODS[as_choice("method", kind, METHODS)]
    for option in own:
        as_choice(f"option of {kind!r}", option, entry.options)
    return shared.data, entry.build(shared, dict(own))


def _model_of_fit(name: str, result: Any, shared: Shared) -> tuple[Data, Model]:
    """With its own options, and the study's `keep` beside its own."""
    kind, arguments = model_of(result)
    fit, common = single_fit(result), shared.options
    require_same_features(fit, shared.data, repr(name))
    family, fit_intercept = common["family"], common["fit_intercept"]
    if fit._family != family:
        raise ValueError(f"{name!r} was fitted to another number of classes than y has")
    arguments = {k: v for k, v in arguments.items() if k not in reading_of(fit)}
    keep = np.union1d(arguments.get("keep", shared.keep), shared.keep)
    return kind.checked(
        shared.data, **arguments | {"family": family, "fit_intercept": fit_intercept, "keep": keep}
    )
