"""`fit_forward`: forward stepwise selection."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.choosing import require_one_outcome
from jaxsparse._families.family import Family
from jaxsparse._inputs.checks import Array, require_memory
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.unpenalised import blank_references
from jaxsparse._methods.forward import ForwardOptions, solve_forward
from jaxsparse._methods.options import check_options
from jaxsparse._models.model import Account, Cost, Model
from jaxsparse._numerics.status import describe_failures
from jaxsparse._path.options import MAX_STEPS, PathOptions
from jaxsparse._results.fit import SingleFit, common_fields, only_point
from jaxsparse._results.kept import KeptModel


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class ForwardFit(SingleFit):
    """The unpenalised fit on the features that forward selection chose.

    Attributes:
        order: (max_features,) the features in the order in which they entered, and then -1.
        p_values: (max_features,) of each step's test, and NaN for the others and for `keep`.
            Each feature was the best of many, so these are far too small to be taken as they are.
        deviance_ratio: The fraction of the null model's deviance that the fit explains.
        kkt: The largest gradient on the selected features, relative to the null gradient.
        status: A `Status` value.
        n_steps: The Newton steps of all the refits.
    """

    order: jax.Array
    p_values: jax.Array
    deviance_ratio: jax.Array
    kkt: jax.Array

    def _columns(self) -> dict[str, Array]:
        order, columns = np.asarray(self.order), np.full((2, len(self._scale)), np.nan)
        steps = np.flatnonzero(order >= 0)
        columns[:, order[steps]] = steps + 1, np.asarray(self.p_values)[steps]
        return super()._columns() | {"step": columns[0], "p_value": columns[1]}

    def _importance(self) -> jax.Array:
        return jnp.asarray(np.nan_to_num(1 / self._columns()["step"]))

    def _headline(self) -> list[str]:
        return [
            f"Forward selection ({self._outcome}); its p-values are not valid after selection",
            self._verdict(f"deviance explained {self.deviance_ratio:.1%}", f"kkt {self.kkt:.1e}"),
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "forward selections")


@takes_rows
def fit_forward(
    X: Any,
    y: Any,
    *,
    family: str | Family = "binomial",
    ties: str = "efron",
    threshold: Any = 0.05,
    criterion: str = "search",
    max_features: int | None = None,
    keep: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    positive_class: Any = None,
    missing: str | None = None,
    tol: Any = 1e-4,
    max_steps: Any = MAX_STEPS,
    memory_budget: float | None = None,
) -> ForwardFit:
    """Start empty, add the feature that improves the fit most, and stop when that is too little.

    Args:
        X: (n, p) features.
        y: (n,) outcomes.
        family: As in `fit_path`. A feature enters for all of K classes, with K - 1 degrees of
            freedom. For Cox's model, BIC counts the events.
        threshold: The p-value below which a feature enters: of the F test for "gaussian" or any
            family with a dispersion, and else of the likelihood-ratio test.
        criterion: "search" divides `threshold` among the features that could enter, and has a test
            against shuffles confirm each, so it bounds the chance of selecting anything from noise.
            "test" applies it to each, and so admits noise where they are many. "aic", "bic" and
            "ebic" (the extended BIC, which allows for p) go on while that criterion falls.
        max_features: The most to select; by default `min(p, n, 255)`. Where it binds, the status
            is `MAX_FEATURES`.
        keep: Features to start with: names, positions or a boolean mask.
        sample_weight: (n,) counts: the likelihood takes their sum as the number of rows. "search"
            also does in its shuffles, but only for whole weights that vary within a class.
        offset: This and the other arguments are those of `fit_path`.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(120, 8))
        >>> y = X[:, 5] - 2 * X[:, 1] + rng.normal(size=120)
        >>> fit = js.fit_forward(X, y, family="gaussian")
        >>> fit.order[: fit.n_nonzero].tolist()
        [1, 5]
    """
    return ForwardModel.run(**locals())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ForwardModel(Model):
    """One search, which its own rule stops."""

    options: PathOptions
    search: ForwardOptions

    name, reads = "forward", ()  # each step takes the model out of every column

    @classmethod
    def checked(
        cls,
        data: Data,
        /,
        threshold: Any = 0.05,
        criterion: str = "search",
        max_features: int | None = None,
        keep: Any = None,
        **given: Any,
    ) -> tuple[Data, Self]:
        require_one_outcome(family := given["family"], "forward selection")
        if family.depends_on_residual and not family.is_quadratic:
            raise ValueError(
                f"forward selection does not take the {family.name} family: its tests estimate the "
                "noise from the deviance, which one outlier can swamp; use fit_cv"
            )
        data, keep = blank_references(data, keep, given["fit_intercept"])
        search = ForwardOptions.checked(data, threshold, criterion, max_features, keep)
        return data, cls(check_options(data, **given), search)

    def fit(self, data: Data) -> ForwardFit:
        require_memory(self.cost(data.X.shape).bytes, "lower max_features, or use fewer columns")
        found = only_point(solve_forward(data.for_solver(), self.options, self.search))
        own = (*found.extra, found.deviance_ratio, found.kkt)
        return ForwardFit(*own, **common_fields(found, data, self))

    def cost(self, shape: tuple[int, int]) -> Cost:
        return Cost(shape, ("its own search",), self.search.fit_bytes(shape, self.family.n_members))

    def unpenalised(self, p: int) -> np.ndarray:
        return self.search.model_size.mask(p)

    @property
    def has_own_limit(self) -> bool:
        return self.search.model_size.max_features is not None

    def account(self) -> Account:
        criterion, test = self.search.criterion, f"a test at {self.search.threshold:g}"
        tests = {"test": test, "search": f"{test} with Bonferroni's correction"}
        rule = tests.get(criterion, criterion.upper())
        return Account("forward", f"forward selection, stopped by {rule}")

    def settings(self) -> dict[str, Any]:
        return self.options.settings() | self.search.settings()

    def kept(self) -> KeptModel:
        """As its results keep it."""
        size, names = self.search.model_size, ("tol", "max_steps", "fit_intercept")
        arrays = {name: getattr(self.options, name) for name in names}
        arrays |= {"threshold": self.search.threshold, "keep": size.keep}
        return KeptModel.of(
            ForwardModel, arrays, criterion=self.search.criterion, max_features=size.max_features
        )
