"""`fit_subsets`: the best model that it can find of each size."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._inputs.checks import Array, require_memory
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.tracing import is_traced
from jaxsparse._inputs.unpenalised import blank_references
from jaxsparse._methods.options import check_options
from jaxsparse._methods.subsets.solver import SubsetOptions, solve_subsets
from jaxsparse._models.model import Account, Cost, Model
from jaxsparse._models.subsets_fit import SubsetFit, SubsetsFit
from jaxsparse._numerics.status import Status
from jaxsparse._path.options import MAX_STEPS, PathOptions
from jaxsparse._results.fit import common_fields
from jaxsparse._results.kept import KeptModel

_OPTIONS = ("tol", "max_steps", "memory_budget")


@takes_rows
def fit_subsets(
    X: Any,
    y: Any,
    *,
    max_features: int | None = None,
    family: str | Family = "binomial",
    ties: str = "efron",
    ridge: Any = None,
    exhaustive: bool | None = None,
    keep: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    positive_class: Any = None,
    missing: str | None = None,
    tol: Any = 1e-4,
    max_steps: Any = MAX_STEPS,
    memory_budget: float | None = None,
) -> SubsetsFit:
    """Search for the best model of each size, by forward steps, backward steps and swaps.

    The objective is half the mean deviance, plus `ridge / 2` times the squares of the standardised
    coefficients. Each model's certificate says that no swap of one feature improves it. That is no
    proof that it is the best of all, and the subsets need not be nested.

    Args:
        X: (n, p) features.
        y: (n,) outcomes, or (n, m) under "gaussian".
        max_features: The largest size; by default 20, or the rank of X if that is less. It is an
            error to ask for more than the rank.
        family: As in `fit_path`. A feature enters for all K classes or outcomes.
        ridge: By default 1e-5 for classes, counts and survival, where it keeps a model finite that
            separates the outcomes, and must be above 0. For other families the default is 0.
        exhaustive: Whether to refit every swap, rather than those that a quadratic model leaves in
            doubt. By default it does so on small problems. For least squares that model is exact.
        keep: Features that every model holds: names, positions or a boolean mask. They count
            towards its size.
        max_steps: The most steps of one refit, and the most batches of refits from one subset.
        offset: This and the other arguments are those of `fit_path`.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(120, 8))
        >>> X[:, 0] = X[:, 1] + X[:, 2] + 0.5 * rng.normal(size=120)
        >>> subsets = js.fit_subsets(X, X[:, 1] + X[:, 2], max_features=3, family="gaussian")
        >>> [np.flatnonzero(subsets.at(size).coef).tolist() for size in (1, 2)]
        [[0], [1, 2]]
    """
    return SubsetsModel.run(**locals())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SubsetsModel(Model):
    """One search over all the sizes."""

    options: PathOptions
    search: SubsetOptions

    name, reads = "subsets", ("sparse",)

    @classmethod
    def checked(
        cls,
        data: Data,
        /,
        family: Family,
        fit_intercept: bool,
        max_features: int | None = None,
        ridge: Any = None,
        exhaustive: bool | None = None,
        keep: Any = None,
        **given: Any,
    ) -> tuple[Data, Self]:
        if unknown := sorted(given.keys() - _OPTIONS):
            raise TypeError(f"fit_subsets has no option {unknown[0]!r}")
        data, keep = blank_references(data, keep, fit_intercept)
        search = SubsetOptions.checked(data, family, max_features, keep, ridge, exhaustive)
        return data, cls(check_options(data, family, fit_intercept, **given), search)

    def check(self, data: Data) -> None:
        self.require_range(data)
        n = len(data.y) if is_traced(data.weight) else int(np.count_nonzero(data.weight))
        self._require_rank(min(n - int(self.options.fit_intercept), data.X.shape[1]), "at most ")

    def require_range(self, data: Data) -> None:
        """Refuse a `y` whose deviance would overflow or vanish."""
        if not is_traced(data.outcome) and not self.search.can_square(data):
            raise ValueError(
                f"the squares of y, by which subsets are compared, are out of {data.y.dtype}'s "
                "range; rescale y to a spread nearer 1"
            )

    def _require_rank(self, rank: int, qualifier: str = "") -> None:
        if (asked := self.search.model_size.max_features) is not None and asked > rank:
            centred = ", less its means," * bool(self.options.fit_intercept)
            raise ValueError(
                f"max_features is {asked}, but X{centred} has a rank of {qualifier}{rank}, so no "
                "more of its columns are linearly independent to within rounding; lower "
                "max_features, or if some are nearly collinear, turn on float64"
            )

    def fit(self, data: Data) -> Any:
        path = self.up_to_rank(data)
        if (asked := self.search.model_size.max_features) is None:
            return path
        if not is_traced(path.sizes):
            self._require_rank(int(np.asarray(path.sizes)[-1]))
            return path
        is_short = path.sizes < np.arange(self.search.model_size.n_kept, asked + 1, dtype=np.int32)
        status = jnp.where(is_short, Status.INVALID_INPUT.value, path.status)
        return dataclasses.replace(path, status=status)

    def up_to_rank(self, data: Data) -> SubsetsFit:
        """With `max_features` as a limit, which it need not reach."""
        require_memory(self.cost(data.X.shape).bytes, "lower max_features, or use fewer columns")
        found = solve_subsets(data.for_solver(), self.options, self.search)
        is_proved = self.family.is_quadratic or self.search.refits_all(data.X.shape)
        own = (found.extra.sizes, found.deviance_ratio, found.kkt, is_proved)
        return SubsetsFit(*own, **common_fields(found, data, self))

    def cost(self, shape: tuple[int, int]) -> Cost:
        count, capacity = self.family.n_members, self.search.capacity(*shape)
        result_bytes = (count * (capacity + 1) + 8) * shape[1] * self.search.ridge.dtype.itemsize
        steps = (f"floating search up to {capacity} features",)
        return Cost(shape, steps, self.search.fit_bytes(shape, count), result_bytes)

    def unpenalised(self, p: int) -> np.ndarray:
        return self.search.model_size.mask(p)

    def account(self) -> Account:
        return Account("subsets", "a search for the best subset")

    def settings(self) -> dict[str, Any]:
        return self.options.settings() | self.search.settings()

    def kept(self) -> KeptModel:
        """As its results keep it: only one size of them can be run again."""
        size, names = self.search.model_size, ("tol", "max_steps", "fit_intercept")
        arrays = {name: getattr(self.options, name) for name in names}
        arrays |= {"ridge": self.search.ridge, "keep": size.keep}
        constants = {"max_features": size.max_features, "exhaustive": self.search.exhaustive}
        return KeptModel.of(OneSizeModel, arrays, **constants)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OneSizeModel(SubsetsModel):
    """The same search, of which one size counts."""

    size: Array = None

    name = "subset"

    @classmethod
    def checked(cls, data: Data, /, *, size: Any, **given: Any) -> tuple[Data, Self]:  # type: ignore[override]
        data, model = super().checked(data, **given)
        return data, dataclasses.replace(model, size=np.int32(size))

    def check(self, data: Data) -> None:
        """Only its own size must be within the rank."""
        self.require_range(data)

    def fit(self, data: Data) -> SubsetFit:
        return self.up_to_rank(data).at(self.size)

    def account(self) -> Account:
        return Account("subsets", f"{super().account().procedure} of {self.size} features")

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"size": self.size}

    @classmethod
    def arguments_of(cls, result: Any) -> dict[str, Any]:
        return super().arguments_of(result) | {"size": result.size}
