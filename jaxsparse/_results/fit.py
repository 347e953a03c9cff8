"""What every fitted model has, whichever method found it."""

import dataclasses
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._design.design import Predictor
from jaxsparse._families.choosing import as_argument
from jaxsparse._families.family import Family
from jaxsparse._inputs.alignment import in_class_order
from jaxsparse._inputs.buckets import unpadded
from jaxsparse._inputs.cells import as_pandas, is_frame
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.forking import require_own_process
from jaxsparse._inputs.labels import Labels
from jaxsparse._inputs.schema import FileLayout
from jaxsparse._numerics.status import Status
from jaxsparse._path.pipeline import Estimate
from jaxsparse._results.hazards import Hazards
from jaxsparse._results.kept import KeptModel, beside
from jaxsparse._results.linear import ClassLinear, Linear, VectorLinear
from jaxsparse._results.report import (
    OfFamily,
    by_class,
    describe_outcome,
    describe_sparsity,
    feature_frame,
    feature_labels,
    ranked,
    require_one,
    table,
)
from jaxsparse._runtime.compiling import stage


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Fit(OfFamily):
    """One linear model, or a path of them."""

    status: jax.Array
    n_steps: jax.Array
    _linear: Linear
    _scale: jax.Array  # (p,): the standard deviation of each selected column, to rank coefficients
    _labels: Labels | None
    _model: KeptModel | None  # None if it was recalibrated
    _family: Family = dataclasses.field(metadata={"static": True})

    @property
    def converged(self) -> jax.Array:
        """Whether the certificate is met."""
        return self.status == Status.CONVERGED.value

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The negative and the positive class, a multinomial fit's, or several outcomes' names."""
        return None if self._labels is None else self._labels.classes

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The features' names, (p,), if X was a data frame."""
        return self._linear.schema.feature_names

    @property
    def fill_values(self) -> np.ndarray | None:
        """What stands in for a missing value of each feature, (p,), with missing="median"."""
        fill = self._linear.schema.fill
        return None if fill is None else np.array(fill)

    def survival(
        self,
        X: Any,
        times: Any,
        offset: Any = None,
        *,
        strata: Any = None,
        allow_unseen: bool = False,
    ) -> jax.Array:
        """For Cox's model: the chance of no event up to each time, (n, T); on a path, (n, L, T).

        Each row keeps its features from time 0 on. Past the last event, the curve stays level.
        `strata` is (n,), and is needed if the fit had them.
        """
        X, offset, strata = self._linear.new_rows(X, allow_unseen, offset=offset, strata=strata)
        return self._per_row(jnp.exp(-self._hazards.cumulative_hazard(X, times, offset, strata)))

    def baseline_hazard(self, times: Any, *, stratum: Any = None) -> jax.Array:
        """For Cox's model: the cumulative hazard at x = 0, (T,); on a path, (L, T)."""
        return self._per_model(self._hazards.baseline_hazard(times, stratum))

    def linear_predictor(
        self, X: Any, offset: Any = None, *, allow_unseen: bool = False
    ) -> jax.Array:
        """`offset + intercept + X @ coef`, from the selected columns alone.

        It is (n,); a path adds an axis of length L, and K classes or outcomes then another.
        An RVM rescales it by its `slope` and `shift`.
        A text column's level that the fit never saw is an error; with `allow_unseen`, it sets none
        of the indicators.
        """
        return self._per_row(self._predicting.predictor(*self._new_rows(X, offset, allow_unseen)))

    def predict(self, X: Any, offset: Any = None, *, allow_unseen: bool = False) -> jax.Array:
        """The expected outcome, in that shape: the probability of `classes[1]` for a binomial fit,
        each class's for a multinomial one, and for Cox's model the risk relative to that of the
        mean training row."""
        rows = self._new_rows(X, offset, allow_unseen)
        return self._per_row(self._family.mean(self._predicting.relative(*rows)))

    @property
    def _predicting(self) -> Linear:
        return self._linear

    def _new_rows(self, X: Any, offset: Any, allow_unseen: bool) -> tuple[Any, Any]:
        X, offset = self._linear.new_rows(X, allow_unseen, offset=as_pandas(offset))
        if isinstance(self._linear, VectorLinear) and is_frame(offset):
            offset = in_class_order("offset", offset, self.classes or ())
        return X, offset

    def _per_model(self, values: jax.Array, axis: int = 0) -> jax.Array:
        """As the user gets values that have the models on this axis, after any of a batch."""
        return values

    def _per_row(self, values: jax.Array) -> jax.Array:
        return self._per_model(values, 1)

    @property
    def _hazards(self) -> Hazards:
        if not isinstance(linear := self._predicting, Hazards):
            raise ValueError(f"only family='cox' has a hazard, but this fit is {self.family!r}")
        return linear

    @property
    def _outcome(self) -> str:
        return describe_outcome(self._family, self._labels)

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self._scale.shape[:-1]


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SingleFit(Fit):
    """One linear model."""

    @property
    def coef(self) -> jax.Array:
        """On the scale of X, with exact zeros: (p,), or (K, p) for K classes or outcomes."""
        return self._per_model(self._linear.coef)

    @property
    def intercept(self) -> jax.Array:
        """The linear predictor at x = 0. Those of K classes sum to 0, and Cox's model has 0."""
        return self._per_model(self._linear.intercept)

    @property
    def n_nonzero(self) -> jax.Array:
        """How many features are selected."""
        return self._linear.n_nonzero[..., 0]

    @property
    def sparsity_ratio(self) -> jax.Array:
        """`n_nonzero * log(p) / n`. Above 0.5, the rows are too few to trust the support."""
        return self._linear.sparsity_ratio[..., 0]

    def _per_model(self, values: jax.Array, axis: int = 0) -> jax.Array:
        require_own_process()
        return values.squeeze(len(self._batch_shape) + axis)

    def to_frame(self) -> Any:
        """A pandas frame with a row for each feature."""
        require_one(self, "to_frame")
        standardised = np.asarray(self.coef) * np.asarray(self._scale)
        columns = self._columns() | by_class("standardised_coef", standardised, self.classes)
        return feature_frame(columns, self.feature_names, self.classes)

    def _columns(self) -> dict[str, Any]:
        """What is shown of each feature, (p,)."""
        parts = (by_class(*field, self.classes) for field in self._per_feature().items())
        return {name: column for part in parts for name, column in part.items()}

    def _per_feature(self) -> dict[str, jax.Array]:
        """The same, each in the shape of `coef`."""
        return {"coef": self.coef}

    def _importance(self) -> jax.Array:
        return jnp.max(jnp.abs(jnp.atleast_2d(self.coef)), axis=0) * self._scale

    def _headline(self) -> list[str]:
        raise NotImplementedError

    def _verdict(self, quality: str, certificate: str) -> str:
        return (
            f"{self.n_nonzero} of {len(self._scale)} features; {quality}; {certificate} "
            f"({Status(int(self.status)).name})"
        )

    def _lines(self, most: int | None = 10) -> list[str]:
        return [*self._headline(), *self._feature_lines(most)]

    def _feature_lines(self, most: int | None) -> list[str]:
        """The intercept, the `most` important selected features, and how far to trust them."""
        selected, columns = ranked(np.asarray(self._importance())), self._columns()
        shown = selected[:most]
        values = np.stack([np.asarray(column, float) for column in columns.values()], axis=1)
        levels = [f"{level:.4g}" for level in np.atleast_1d(self.intercept)]
        rows = [["intercept", *levels, *[""] * (len(columns) - len(levels))]]
        rows *= self._family.has_intercept
        for name, row in zip(feature_labels(shown, self.feature_names), values[shown], strict=True):
            rows.append([name, *("" if np.isnan(value) else f"{value:.4g}" for value in row)])
        hidden = len(selected) - len(shown)
        return [
            *table(["feature", *columns], rows),
            *([f"  and {hidden} more"] if hidden else []),
            describe_sparsity(float(self.sparsity_ratio)),
        ]


def common_fields(found: Any, data: Data, model: Any) -> dict[str, Any]:
    """Those of `Fit`, from what the solver of this `Model` reported."""
    # A weight of 0 may only stand for a gap.
    is_plain = (data.weight == 1) | ((data.weight == 0) & (data.schema.missing is not None))
    return {
        "status": found.status,
        "n_steps": found.n_steps,
        "_linear": _linear_of(found, data),
        "_scale": unpadded(found.scale, data.X.shape[1]),
        "_labels": data.labels and Labels(found.labels.numbers, data.labels.names),
        "_model": beside(found.status, model.kept().marked(is_weighted=~is_plain.all())),
        "_family": model.family,
    }


def _linear_of(found: Any, data: Data) -> Linear:
    of_columns = ClassLinear if data.outcome.has_classes else VectorLinear
    linear = (Linear if data.offset.ndim == 1 else of_columns).of(found.predictor, data)
    if found.baseline is None:
        return linear
    return Hazards.with_baseline(linear, found.baseline, data.outcome)


def reading_of(fit: Fit) -> dict[str, Any]:
    """The arguments by which its rows were read, but for those with a value for each."""
    family, labels = fit._family, fit._labels
    positive = labels.positive if labels and family.outcome.is_binary else None
    arguments = {"family": as_argument(family), "ties": getattr(family, "ties", "efron")}
    return arguments | {"positive_class": positive, "missing": fit._linear.schema.missing}


def require_same_features(fit: Fit, data: Data, name: str) -> None:
    """Refuse a fit whose coefficients are not for these columns."""
    if (own := fit._scale.shape[-1]) != (p := data.X.shape[1]):
        raise ValueError(f"{name} was fitted to {own} features, but X has {p}")
    theirs, ours = fit.feature_names, data.schema.feature_names
    if theirs and ours and theirs != ours:
        old, new = next(pair for pair in zip(theirs, ours, strict=True) if pair[0] != pair[1])
        raise ValueError(f"{name} was fitted to other features: it has {old!r} where X has {new!r}")


def only_point(path: Estimate) -> Estimate:
    """A path of one point, without that axis except in its predictor."""
    names = ("deviance_ratio", "lambdas", "kkt", "status", "n_steps")
    return path._replace(**_first({name: getattr(path, name) for name in names}))


@stage()
def _first(fields: dict[str, jax.Array]) -> dict[str, Any]:
    return {name: field[0] for name, field in fields.items()}


def predictor_of(fit: Fit) -> Predictor:
    """A fit's models, as a solver reports them, and as they predict."""
    linear = fit._predicting
    return Predictor(linear.coef, linear.level, linear.origin, linear.n_rows)


def linear_of(fit: Fit) -> Linear:
    """A fit's models, with how it reads new rows."""
    return fit._linear


AnyFit = TypeVar("AnyFit", bound=Fit)


def with_layout(model: AnyFit, layout: FileLayout | None) -> AnyFit:
    """The model, with a record of how its training file was read."""
    schema = dataclasses.replace(model._linear.schema, layout=layout)
    return dataclasses.replace(model, _linear=dataclasses.replace(model._linear, schema=schema))


def with_names(result: Any, data: Data) -> Any:
    """A result of `data.nameless()`, as if of the data itself."""

    def named(part: Any) -> Any:
        if isinstance(part, Hazards):
            part = dataclasses.replace(part, names=data.outcome.spells.names)  # type: ignore[attr-defined]
        if isinstance(part, Linear):
            return dataclasses.replace(part, has_offset=data.outcome.has_offset, schema=data.schema)
        if isinstance(part, Labels) and data.labels:
            return dataclasses.replace(part, names=data.labels.names)
        return part

    return jax.tree.map(named, result, is_leaf=lambda part: isinstance(part, Linear | Labels))


def scale_of(fit: Fit) -> jax.Array:
    """(p,) the standard deviation of each selected column."""
    return fit._scale


def every_line(model: SingleFit) -> list[str]:
    """A summary that leaves no selected feature out."""
    return model._lines(most=None)


def selected_columns(model: SingleFit) -> tuple[np.ndarray, dict[str, Any]]:
    """The selected features, the most important first, and the arrays that describe them."""
    return ranked(np.asarray(model._importance())), model._per_feature()
