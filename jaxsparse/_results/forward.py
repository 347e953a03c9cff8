"""What `fit_forward` returns."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._inputs.checks import Array
from jaxsparse._inputs.data import Data
from jaxsparse._numerics.status import describe_failures
from jaxsparse._path.options import PathOptions
from jaxsparse._path.pipeline import Estimate
from jaxsparse._results.models import Model, common_fields, only_point


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class ForwardFit(Model):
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
        order, columns = np.asarray(self.order), np.full((2, len(self.coef)), np.nan)
        steps = np.flatnonzero(order >= 0)
        columns[:, order[steps]] = steps + 1, np.asarray(self.p_values)[steps]
        return {"coef": self.coef, "step": columns[0], "p_value": columns[1]}

    def _importance(self) -> jax.Array:
        return jnp.asarray(np.nan_to_num(1 / self._columns()["step"]))

    def _headline(self) -> list[str]:
        return [
            f"Forward selection ({self._outcome}); its p-values are not valid after selection",
            self._verdict(f"deviance explained {self.deviance_ratio:.1%}", f"kkt {self.kkt:.1e}"),
        ]

    def _problems(self) -> list[str]:
        return describe_failures(self.status, "forward selections")


def forward_fit(found: Estimate, data: Data, options: PathOptions) -> ForwardFit:
    """From what the pipeline reported."""
    found = only_point(found)
    order, p_values = found.extra
    common = common_fields(found, data, options.family)
    return ForwardFit(order, p_values, found.deviance_ratio, found.kkt, **common)
