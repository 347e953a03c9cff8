"""What `fit_subsets` and `fit_subsets_cv` return."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import as_numbers
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._models.model import STATIC
from jaxsparse._models.path_fit import frame_of_models, invalid_where, take_nearest
from jaxsparse._numerics.status import Status, describe_failures
from jaxsparse._results.fit import Fit, SingleFit
from jaxsparse._results.kept import KeptModel
from jaxsparse._results.report import Composite, feature_labels, require_one, table


def _describe_swaps(is_proved: bool) -> str:
    which = "No swap" if is_proved else "No swap that a quadratic model leaves in doubt"
    return f"{which} improves a subset that has converged"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SubsetFit(SingleFit):
    """The best model that the search found with exactly `size` features.

    Attributes:
        size: How many features it has, counting those of `keep`.
        deviance_ratio: The fraction of the null model's deviance that the fit explains.
        kkt: The largest gradient on its features, relative to the null gradient.
        is_proved: Whether the certificate covers every swap: under least squares, or where the
            search was `exhaustive`.
        status: A `Status` value. `CONVERGED` says that `kkt` is within `tol`, and that no swap of
            one feature lowers the objective by `tol` of itself.
        n_steps: The steps of all the refits of this size.
    """

    size: jax.Array
    deviance_ratio: jax.Array
    kkt: jax.Array
    is_proved: bool = dataclasses.field(metadata=STATIC)

    def _headline(self) -> list[str]:
        return [
            f"Best subset found ({self._outcome})",
            self._verdict(f"deviance explained {self.deviance_ratio:.1%}", f"kkt {self.kkt:.1e}"),
            _describe_swaps(self.is_proved),
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "subsets")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SubsetsFit(Fit):
    """A model of each of L sizes: the fields of `SubsetFit`, each with an axis of length L.

    Attributes:
        sizes: From 0, or the number in `keep`, up to `max_features`. Past the rank of X, the last
            model repeats, and so does its size.
    """

    sizes: jax.Array
    deviance_ratio: jax.Array
    kkt: jax.Array
    is_proved: bool = dataclasses.field(metadata=STATIC)

    @property
    def coef(self) -> jax.Array:
        """The coefficients on the scale of X, (L, p) or (L, K, p), with exact zeros."""
        return self._linear.coef

    @property
    def intercept(self) -> jax.Array:
        """The linear predictor at x = 0, (L,) or (L, K)."""
        return self._linear.intercept

    def at(self, size: Any) -> SubsetFit:
        """The fit with exactly `size` features. A batch may give one size for each fit.

        Inside `jit` or `vmap`, a size that is not among `sizes` gives the status `INVALID_INPUT`.
        """
        size = as_numbers("size", size)
        if size.shape not in ((), self._batch_shape) or size.dtype.kind not in "iu":
            raise ValueError(f"size must be a single whole number, but it is {size}")
        fit = self._nearest(jnp.asarray(size, self.sizes.dtype))
        is_missing = fit.size != jnp.asarray(size, self.sizes.dtype)
        if is_traced(is_missing):
            return invalid_where(is_missing, fit)
        if is_missing.any():
            sizes = np.asarray(self.sizes)[np.asarray(is_missing)][0]
            raise ValueError(
                f"size is {size}, but the sizes run from {sizes[0]} to {sizes[-1]}; they start at "
                "the number in keep, and end at max_features or at the rank of X"
            )
        return fit

    def _nearest(self, size: jax.Array) -> SubsetFit:
        linear, along = self._linear, (self.deviance_ratio, self.kkt, self.status, self.n_steps)
        models = {name: getattr(linear, name) for name in linear.of_each_model}
        models, (size, ratio, kkt, status, n_steps) = take_nearest(size, models, self.sizes, *along)
        return SubsetFit(
            *(size, ratio, kkt, self.is_proved),
            status=status,
            n_steps=n_steps,
            _linear=dataclasses.replace(linear, **models),
            _scale=self._scale,
            _labels=self._labels,
            _model=self._model,
            _family=self._family,
        )

    def to_frame(self) -> Any:
        """The coefficients as a pandas frame, with a row for each feature and a column a size.

        K classes or outcomes have a column for each size and class.
        """
        require_one(self, "to_frame")
        sizes, first = np.unique(self.sizes, return_index=True)
        return frame_of_models(self, np.asarray(self.coef)[first], "size", sizes)

    def _lines(self) -> list[str]:
        sizes, first = np.unique(self.sizes, return_index=True)
        selected = np.asarray(self._linear.selected)[first]
        changes = np.diff(selected.astype(int), axis=0, prepend=0)

        def named(features: np.ndarray) -> str:
            names = feature_labels(np.flatnonzero(features), self.feature_names)
            return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)

        rows = [
            [f"{size}", f"{ratio:.1%}", named(change > 0), named(change < 0)]
            for size, ratio, change in zip(
                sizes, np.asarray(self.deviance_ratio)[first], changes, strict=True
            )
        ]
        return [
            f"Best subsets found ({self._outcome}) among {len(self._scale)} features",
            *table(["size", "deviance explained", "enters", "leaves"], rows),
            f"{np.sum(np.asarray(self.converged)[first])} of {len(sizes)} converged; "
            f"largest kkt {np.max(self.kkt):.1e}",
            _describe_swaps(self.is_proved),
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "subsets")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SubsetsCVFit(Composite):
    """The best subsets, with their size chosen by cross-validation.

    Attributes:
        mean: (L,) the held-out score of each of `path.sizes`. Each fold does its own search.
        se: (L,) its standard error.
        size_min: The size with the best score.
        size_1se: The smallest size within one standard error of that.
        fold_status: (n_repeats, n_folds, L) `Status` values.
        folds: (n_repeats, n) the fold that holds out each row.
        n_steps: The steps of all the folds' refits.
        path: The search on all the rows.
        metric: The score's name.
    """

    mean: jax.Array
    se: jax.Array
    size_min: jax.Array
    size_1se: jax.Array
    fold_status: jax.Array
    folds: jax.Array
    n_steps: jax.Array
    path: SubsetsFit
    metric: str = dataclasses.field(metadata=STATIC)
    _model: KeptModel

    @property
    def best(self) -> SubsetFit:
        """The fit to all the rows, at `size_min`."""
        return self.path._nearest(self.size_min)

    @property
    def best_1se(self) -> SubsetFit:
        """Likewise, at `size_1se`."""
        return self.path._nearest(self.size_1se)

    @property
    def converged(self) -> jax.Array:
        """Whether every size meets its certificate, on all the rows and in every fold."""
        in_folds = jnp.all(self.fold_status == Status.CONVERGED.value, (-3, -2, -1))
        return in_folds & jnp.all(self.path.converged, axis=-1)

    @property
    def coef(self) -> jax.Array:
        """That of `best`."""
        return self.best.coef

    @property
    def intercept(self) -> jax.Array:
        """That of `best`."""
        return self.best.intercept

    def predict(self, X: Any, offset: Any = None, *, allow_unseen: bool = False) -> jax.Array:
        """That of `best`."""
        return self.best.predict(X, offset, allow_unseen=allow_unseen)

    def to_frame(self) -> Any:
        """That of `best`."""
        return self.best.to_frame()

    @property
    def _inner(self) -> SubsetsFit:
        return self.path

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self.size_min.shape

    def _lines(self) -> list[str]:
        def row(name: str, size: jax.Array) -> list[str]:
            at = int(size - self.path.sizes[0])
            return [name, f"{size}", f"{self.mean[at]:.4g} ± {self.se[at]:.2g}"]

        rows = [row("best", self.size_min), row("best_1se", self.size_1se)]
        rank = min(len(self.path._scale), int(self.path._linear.n_rows) - 1)
        is_last = self.size_min == self.path.sizes[0] + len(self.mean) - 1 < rank
        return [
            f"Size chosen from {self.path.sizes[0]} to {self.path.sizes[-1]} by "
            f"{self.fold_status.shape[1]}-fold cross-validation",
            *table(["", "size", self.metric], rows),
            *["The largest size scored best; to try more, raise max_features"] * bool(is_last),
            *self.best._lines(),
        ]

    def _problems(self) -> list[str]:
        return self.path._problems() + describe_failures(self.fold_status, "subsets in folds")
