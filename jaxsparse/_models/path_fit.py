"""What `fit_path` and `fit_glm` return."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._families.reading import ANY_STORAGE, read_rows
from jaxsparse._inputs.alignment import in_row_order
from jaxsparse._inputs.checks import Array, as_numbers, cast, require_finite
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.forking import require_own_process
from jaxsparse._inputs.tracing import array_module, is_traced
from jaxsparse._numerics.status import Status, describe_failures
from jaxsparse._path.pipeline import Estimate
from jaxsparse._results.fit import (
    AnyFit,
    Fit,
    SingleFit,
    common_fields,
    only_point,
    reading_of,
    require_same_features,
)
from jaxsparse._results.kept import NOT_RECORDED, beside
from jaxsparse._results.report import (
    feature_frame,
    feature_labels,
    ranked,
    require_one,
    table,
    warn_of_problems,
)
from jaxsparse._runtime.compiling import stage

_NEAR = 0.055  # so every lambda within a default grid has a point near it


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class GLMFit(SingleFit):
    """A penalised fit at one lambda.

    Attributes:
        lam: The penalty's strength.
        deviance_ratio: The fraction of the null model's deviance that the fit explains.
        kkt: The largest violation of the optimality conditions, relative to the null gradient.
        gamma: The second parameter of `penalty`; 1 for the lasso, which has none.
        penalty: The penalty's name. With `feature_groups` it is "group", and with `grouped` it is
            "grouped"; then `gamma` holds `within_groups`.
        status: A `Status` value.
        n_steps: The steps that the solver took.
    """

    lam: jax.Array
    deviance_ratio: jax.Array
    kkt: jax.Array
    gamma: jax.Array
    penalty: str = dataclasses.field(metadata={"static": True})

    def _headline(self) -> list[str]:
        return [
            f"Penalised fit ({describe_penalty(self)}) at lambda {self.lam:.4g}",
            self._verdict(f"deviance explained {self.deviance_ratio:.1%}", f"kkt {self.kkt:.1e}"),
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "fits")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class PathFit(Fit):
    """Penalised fits at L lambdas: the fields of `GLMFit`, each with an axis of length L.

    Attributes:
        lambdas: The grid, in the order in which it was given.
    """

    lambdas: jax.Array
    deviance_ratio: jax.Array
    kkt: jax.Array
    gamma: jax.Array
    penalty: str = dataclasses.field(metadata={"static": True})
    _checksum: jax.Array | None  # of the outcome; None if it was saved without

    @property
    def coef(self) -> jax.Array:
        """The coefficients on the scale of X, (L, p) or (L, K, p), with exact zeros."""
        return self._linear.coef

    @property
    def intercept(self) -> jax.Array:
        """The linear predictor at x = 0, (L,) or (L, K)."""
        return self._linear.intercept

    @property
    def n_nonzero(self) -> jax.Array:
        """How many features are selected, (L,)."""
        return self._linear.n_nonzero

    def at(self, lam: Any) -> GLMFit:
        """The fit at the point of the grid nearest to `lam`. A batch may give one for each fit.

        That point must be within about 5% of `lam`, unless the model is empty there; `refit` takes
        any other. Inside `jit` or `vmap`, such a `lam` gives the status `INVALID_INPUT`.
        """
        lam = cast(as_numbers("lam", lam), self.lambdas.dtype)
        require_finite("lam", lam)
        if lam.shape not in ((), self._batch_shape):
            raise ValueError(f"lam must be a single number, but its shape is {lam.shape}")
        fit, is_off = self._nearest(lam), self._is_off_the_grid(lam)
        if is_traced(is_off):
            return invalid_where(is_off, fit)
        if is_off.any():
            lam, nearest = (np.broadcast_to(own, is_off.shape)[is_off][0] for own in (lam, fit.lam))
            raise ValueError(
                f"lam is {lam:.4g}, but the nearest point of the grid is {nearest:.4g}, over 5% "
                "away; for the fit at lam itself, use path.refit(X, y, lam)"
            )
        return fit

    def refit(
        self, X: Any, y: Any, lam: Any, *, sample_weight: Any = None, offset: Any = None
    ) -> GLMFit:
        """The exact fit at any `lam`, with this path's options, starting from its nearest point.

        A path does not hold its rows, so pass the same ones again, with their weights and offset.
        `max_features` does not apply.
        """
        require_one(self, "refit")
        require_own_process()
        rows = in_row_order(X, y=y, sample_weight=sample_weight, offset=offset)
        kept: Any = self._model
        if not kept.is_whole:
            raise AttributeError(NOT_RECORDED)
        if self._linear.has_offset != (offset is not None):
            had = "an offset" if offset is None else "no offset"
            raise ValueError(f"the path had {had}, and refit needs the same")
        arguments = kept.kind.arguments_of(self)
        # Traced flags pass no check. They only allow an origin, so False is safe while reading.
        flags = {name: arguments[name] for name in ("fit_intercept", "standardize")}
        arguments |= {name: False for name, flag in flags.items() if is_traced(flag)}
        reading = {name: arguments.pop(name) for name in (*reading_of(self), "fit_intercept")}
        data, checked = read_rows(X, rows.pop("y"), ANY_STORAGE, **rows, **reading)
        require_same_features(self, data, "the path")
        self._require_same_rows(data)
        data = data.filled_with(self._linear.schema.fill)
        _, model = kept.kind.checked(data, lam=lam, **arguments, **checked)
        guess, gamma = (
            cast(own, data.X.dtype) for own in (nearest_point(self, lam).coef, self.gamma)
        )
        options = dataclasses.replace(model.options, gamma=gamma, **flags)
        fit = dataclasses.replace(model, options=options, guess=guess).fit(data)
        fit = dataclasses.replace(fit, _model=fit._model.marked(**kept.marks))
        warn_of_problems(fit, data, options.penalty_factor == 0)
        return fit

    def _require_same_rows(self, data: Data) -> None:
        """X is taken on trust."""
        if is_traced(self._checksum, data.outcome):
            return
        if np.abs(data.outcome.checksum() - np.asarray(self._checksum)).max() > 1e-3:
            raise ValueError(
                "refit takes the y and the sample_weight that the path was fitted with, but these "
                "differ; for other rows, use fit_glm with init=path"
            )

    def _is_off_the_grid(self, lam: Array) -> Array:
        xp = array_module()
        lambdas, selected = xp.asarray(self.lambdas), xp.asarray(self._linear.selected)
        lam = xp.broadcast_to(lam, self._batch_shape)[..., None]
        if self._model and self._model.is_whole:  # a model of kept features alone is empty too
            selected = selected & (
                xp.asarray(self._model.arrays["penalty_factor"])[..., None, :] > 0
            )
        # Once the model is empty, a larger lambda changes nothing.
        is_empty = ~selected.any(axis=-1) & (xp.asarray(self.status) == Status.CONVERGED.value)
        is_near = abs(lambdas - lam) <= _NEAR * lam
        return ~(is_near | (is_empty & (lambdas <= lam)) | xp.isnan(lambdas)).any(axis=-1)

    def to_frame(self) -> Any:
        """The coefficients as a pandas frame, with a row for each feature and a column a lambda.

        A multinomial path has a column for each lambda and class.
        """
        require_one(self, "to_frame")
        solved = solved_points(self)
        coef, lambdas = (np.asarray(field)[solved] for field in (self.coef, self.lambdas))
        return frame_of_models(self, coef, "lam", lambdas)

    def _nearest(self, lam: jax.Array) -> GLMFit:
        linear, along = self._linear, (self.deviance_ratio, self.kkt, self.status, self.n_steps)
        models = {name: getattr(linear, name) for name in linear.of_each_model}
        models, (lam, ratio, kkt, status, n_steps) = take_nearest(lam, models, self.lambdas, *along)
        return GLMFit(
            lam,
            ratio,
            kkt,
            self.gamma,
            self.penalty,
            status=status,
            n_steps=n_steps,
            _linear=dataclasses.replace(linear, **models),
            _scale=self._scale,
            _labels=self._labels,
            _model=self._model,
            _family=self._family,
        )

    def _lines(self) -> list[str]:
        solved = solved_points(self)
        fields = (self.lambdas, self.n_nonzero, self.deviance_ratio, self.status, self.kkt)
        lambdas, counts, ratios, status, kkt = (np.asarray(own)[solved] for own in fields)
        shown = np.unique(np.linspace(0, len(lambdas) - 1, 6).round().astype(int))
        rows = [[f"{i}", f"{lambdas[i]:.4g}", f"{counts[i]}", f"{ratios[i]:.1%}"] for i in shown]
        # A feature's place in the queue is the largest lambda at which it is selected.
        rank = 1 + np.argsort(np.argsort(lambdas))
        entry = np.max(
            np.where(np.asarray(self._linear.selected)[solved], rank[:, None], 0), axis=0
        )
        first = ", ".join(feature_labels(ranked(entry)[:5], self.feature_names)) or "none"
        within = status != Status.MAX_FEATURES
        return [
            f"Path ({describe_penalty(self)}) of {len(lambdas)} lambdas on "
            f"{len(self._scale)} features",
            *table(["point", "lambda", "selected", "deviance explained"], rows),
            f"First to enter: {first}",
            f"{np.sum(status == Status.CONVERGED)} of {within.sum()} points converged; "
            f"largest kkt {np.max(kkt[within], initial=0):.1e}",
        ]

    def _problems(self) -> list[str]:
        status = np.asarray(self.status)[..., solved_points(self)]
        return describe_failures(status, "points of the path")


def solved_points(path: PathFit) -> slice:
    """All but the repeats of its last, where one cross-validation ended its grid early."""
    if path._batch_shape or not (path._model and path._model.marks.get("is_tuned")):
        return slice(None)
    return slice(2 + np.flatnonzero(np.diff(np.asarray(path.lambdas))).max(initial=-1))


def frame_of_models(fit: Fit, coef: np.ndarray, name: str, values: np.ndarray) -> Any:
    """A column for each of a path's models, headed by its value, and for each class."""
    import pandas as pd

    header = pd.Index(values, name=name)
    if coef.ndim == 3:
        header = pd.MultiIndex.from_product([header, fit.classes], names=[name, "class"])
    columns = dict(enumerate(coef.reshape(len(header), -1)))
    return feature_frame(columns, fit.feature_names, fit.classes).set_axis(header, axis=1)


def invalid_where(is_invalid: jax.Array, fit: AnyFit) -> AnyFit:
    """The fit, or those of a batch, with NaN and the status `INVALID_INPUT`."""

    def blank(field: jax.Array) -> jax.Array:
        mask = jnp.expand_dims(is_invalid, range(is_invalid.ndim, field.ndim))
        return jnp.where(mask, jnp.nan, field)

    linear = fit._linear
    linear = dataclasses.replace(linear, coef=blank(linear.coef), level=blank(linear.level))
    status = jnp.where(is_invalid, Status.INVALID_INPUT.value, fit.status)
    return dataclasses.replace(fit, _linear=linear, status=status)


def nearest_point(path: PathFit, lam: Any) -> GLMFit:
    """`path.at`, without its checks."""
    return path._nearest(cast(as_numbers("lam", lam), path.lambdas.dtype))


def describe_penalty(fit: GLMFit | PathFit) -> str:
    """The outcome, after the penalty if that is not the lasso."""
    penalty = "" if fit.penalty == "lasso" else f"{fit.penalty} with gamma {fit.gamma:.3g}; "
    if fit.penalty in ("group", "grouped"):
        within = f" with within_groups {fit.gamma:.3g}" * bool(fit.gamma)
        penalty = f"{fit.penalty} lasso{within}; "
    elif fit.penalty == "slope":
        penalty = "SLOPE; "
    return penalty + fit._outcome


def path_fit(found: Estimate, data: Data, model: Any) -> PathFit:
    """From what the solver of this `Model` reported."""
    outcome = lax.stop_gradient(data.outcome) if is_traced(data.outcome) else data.outcome
    checksum = beside(found.status, outcome.checksum())
    own = (found.lambdas, found.deviance_ratio, found.kkt, found.gamma, model.options.recipe.name)
    return PathFit(*own, checksum, **common_fields(found, data, model))


def glm_fit(found: Estimate, data: Data, model: Any) -> GLMFit:
    """From a path of one point."""
    found = only_point(found)
    own = (found.lambdas, found.deviance_ratio, found.kkt, found.gamma, model.options.recipe.name)
    return GLMFit(*own, **common_fields(found, data, model))


@stage()
def take_nearest(
    lam: jax.Array, models: dict[str, jax.Array], lambdas: jax.Array, *others: jax.Array
) -> tuple[dict[str, Any], list[jax.Array]]:
    """The `models`, `lambdas` and `others` of a path, at its point nearest to `lam`."""
    distance = lambdas - jnp.broadcast_to(lam, lambdas.shape[:-1])[..., None]
    index, axis = jnp.argmin(jnp.abs(distance), axis=-1), lambdas.ndim - 1

    def nearest(field: jax.Array) -> jax.Array:
        return jnp.take_along_axis(field, jnp.expand_dims(index, range(axis, field.ndim)), axis)

    return jax.tree.map(nearest, models), [nearest(field)[..., 0] for field in (lambdas, *others)]
