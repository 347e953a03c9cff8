"""`fit_rvm`."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from jaxsparse._families.family import Family
from jaxsparse._families.gaussian import GAUSSIAN
from jaxsparse._inputs.checks import as_flag, as_key, require_memory
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.entry import takes_rows
from jaxsparse._inputs.order import with_order
from jaxsparse._inputs.preparing import with_row_groups
from jaxsparse._inputs.tracing import outside_any_transform
from jaxsparse._inputs.unpenalised import blank_references
from jaxsparse._models.model import STATIC, Account, Cost, Model
from jaxsparse._models.recalibration import require_rows_to_hold_out, solve_and_recalibrate
from jaxsparse._models.rvm_fit import RVMFit, rvm_fit
from jaxsparse._models.starts import earlier_rvm
from jaxsparse._results.kept import KeptModel
from jaxsparse._rvm.options import RVM_MAX_STEPS, RVM_TOL, RVMOptions
from jaxsparse._rvm.plan import plan_rvm


@takes_rows
def fit_rvm(
    X: Any,
    y: Any,
    *,
    family: str | Family = "binomial",
    ties: str = "efron",
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    positive_class: Any = None,
    missing: str | None = None,
    method: str = "sequential",
    noise_std: Any = None,
    keep: Any = None,
    tol: Any = RVM_TOL,
    max_steps: Any = RVM_MAX_STEPS,
    max_features: int | None = None,
    memory_budget: float | None = None,
    init: Any = None,
    recalibrate: bool = True,
    row_groups: Any = None,
    order: Any = None,
    key: Any = 0,
) -> RVMFit:
    """Fit a relevance vector machine: a linear model with one prior precision per feature.

    The precisions maximise the evidence (Tipping and Faul, 2003), which sends most of them to
    infinity and so prunes their features. There is no penalty to tune, and no kernel.

    With under five rows, or cases, for each feature, that posterior is too sure of itself. The RVM
    is then also fitted without each of five folds, and its predictions, `predict_std` and
    `noise_std` are made to agree with the held-out rows. `coef` and the selection do not change.

    Args:
        X: (n, p) features. Their units do not matter.
        y: (n,) outcomes, as in `fit_path`.
        family: As in `fit_path`. A multinomial fit selects each
            class's coefficient of a feature on its own, and `max_features` counts those.
        ties: As in `fit_path`. Cox's evidence is that of the partial likelihood.
        sample_weight: (n,) counts. They are not normalised: 2 means that a row was seen twice.
        offset: (n,) known part of the linear predictor; (n, K) for K classes.
        fit_intercept: Whether to fit an intercept, which has a flat prior.
        positive_class: The label to model; by default as in `fit_path`.
        missing: What to do about NaN: by default refuse it. "drop" leaves its row out, and
            "median" fills it. Either leaves out a row with no outcome.
        method: "sequential" starts empty. "fixed_point" starts with every feature and prunes,
            which is slower, and usually ends at another local maximum.
        noise_std: For "gaussian", the noise's standard deviation; by default it is estimated.
        keep: Features that are never pruned, and whose `coef` is not shrunk: names, positions or a
            boolean mask. A recalibration's `slope` scales them too.
        tol: The largest `max_gain`, in log evidence, at which the fit counts as converged.
        max_steps: The most Newton steps in all.
        max_features: The most to select; by default `min(p, max(n, 31), 1023)`. Where it
            binds, the status is `MAX_FEATURES`.
        memory_budget: As in `fit_path`.
        init: An earlier RVM on the same features, from which to start. The evidence has many local
            maxima, so the search follows that one, and a fresh start may find another.
        recalibrate: False gives the plain posterior whatever the size, and spares the five refits.
        row_groups: (n,) labels. Rows with the same label are held out together.
        order: (n,) times, as in `fit_cv`. Each of the five refits is then tested on later rows.
        key: A JAX key or an integer seed, for the folds.

    Raises:
        ValueError: An argument is invalid. Inside `jit` or `vmap`, a bad value gives the status
            `INVALID_INPUT` instead.

    Example:
        >>> import numpy as np, jaxsparse as js
        >>> X = np.random.default_rng(0).normal(size=(60, 200))
        >>> rvm = js.fit_rvm(X, X[:, 3] - X[:, 7] > 0)
        >>> bool(rvm.converged), bool(rvm.coef[3] > 0 > rvm.coef[7])
        (True, True)
    """
    return RVMModel.run(**locals())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RVMModel(Model):
    """It has nothing to tune."""

    options: RVMOptions
    recalibrates: bool = dataclasses.field(metadata=STATIC)

    name = "rvm"

    @classmethod
    def checked(
        cls,
        data: Data,
        /,
        keep: Any = None,
        init: Any = None,
        recalibrate: bool = True,
        row_groups: Any = None,
        order: Any = None,
        key: Any = 0,
        **given: Any,
    ) -> tuple[Data, Self]:
        data = with_order(with_row_groups(data, row_groups), order)
        data, keep = blank_references(data, keep, given["fit_intercept"])
        options = RVMOptions.checked(data, keep=keep, **given)
        if init is not None:
            if options.method != "sequential":
                raise ValueError(
                    f"init and method={options.method!r} both say where to start; pass one"
                )
            options = dataclasses.replace(options, earlier=earlier_rvm(init, data))
        return data, cls(options, as_flag("recalibrate", recalibrate), key=as_key(key))

    def check(self, data: Data) -> None:
        if self.family == GAUSSIAN and self.options.noise_std is None:
            data.require_counts("the Gaussian RVM")
        if self.recalibrates:
            require_rows_to_hold_out(data)

    def fit(self, data: Data) -> RVMFit:
        plan = plan_rvm(data.X.shape, self.options, pads=outside_any_transform())
        require_memory(plan.bytes, "lower max_features, or use fewer columns")
        key = self.key if self.recalibrates else None
        return rvm_fit(*solve_and_recalibrate(data, self.options, plan, key), data, self)

    def cost(self, shape: tuple[int, int]) -> Cost:
        plan = plan_rvm(shape, self.options, pads=not self.repeated)
        floats = 8 * shape[1] * self.family.n_members + plan.capacities[-1] ** 2
        return Cost(
            plan.shape, plan.describe(), plan.bytes, floats * self.options.tol.dtype.itemsize
        )

    def unpenalised(self, p: int) -> np.ndarray:
        return self.options.model_size.mask(p)

    @property
    def has_own_limit(self) -> bool:
        return self.options.model_size.max_features is not None

    def account(self) -> Account:
        procedure = "a relevance vector machine (RVM), which has nothing to tune"
        checked = ", recalibrated by cross-validation where features are many"
        return Account("rvm", procedure + checked * self.recalibrates)

    def settings(self) -> dict[str, Any]:
        return self.options.settings() | ({"recalibrate": True} if self.recalibrates else {})

    def kept(self) -> KeptModel:
        """As its results keep it."""
        own = self.options
        arrays = {"tol": own.tol, "max_steps": own.max_steps, "noise_std": own.noise_std}
        return KeptModel.of(
            RVMModel,
            arrays | {"keep": own.model_size.keep},
            max_features=own.model_size.max_features,
            fit_intercept=own.fit_intercept,
            method=own.method,
            recalibrate=self.recalibrates,
        )
