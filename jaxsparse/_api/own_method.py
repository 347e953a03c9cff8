"""A function of the user's, as a method of `mccv`."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._design.design import Predictor
from jaxsparse._families.family import Family
from jaxsparse._inputs.data import Data
from jaxsparse._numerics.status import Status
from jaxsparse._resampling.methods import Account, Fitted, Method, with_folds
from jaxsparse._resampling.splits import Splits
from jaxsparse._results.cv import CVFit
from jaxsparse._results.models import Model, predictor_of


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class UsersOwn(Method):
    """`function(X, y, ...)`, which is given the named `keywords`."""

    function: Callable[..., Any] = dataclasses.field(metadata={"static": True})
    keywords: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    kept: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    likelihood: Family = dataclasses.field(metadata={"static": True})

    @property
    def family(self) -> Family:
        return self.likelihood

    def fit(self, train: Data, key: jax.Array) -> Fitted:
        offered = {"key": key, "sample_weight": train.weight, "offset": train.offset}
        offered["keep"] = np.array(self.kept, int)
        result = self.function(train.X, train.y, **{name: offered[name] for name in self.keywords})
        p, dtype = train.X.shape[1], train.X.dtype
        model = result.best if isinstance(result, CVFit) else result
        if isinstance(model, Model) and model.coef.shape == (p,):
            if model.family != self.family.name:
                raise ValueError(f"a method fits family {model.family!r}, not {self.family.name!r}")
            fitted = Fitted(
                predictor_of(model), model.status, result.n_steps, getattr(model, "lam", np.nan)
            )
            if result is model:
                return fitted
            return with_folds(fitted, result.fold_status, result.eligible)
        if not isinstance(result, tuple | list) or list(map(jnp.shape, result)) != [(p,), ()]:
            raise ValueError(
                "a method's function must return one fit of jaxsparse's, or (coef, intercept) "
                f"with the shapes ({p},) and ()"
            )
        coef, level = (jnp.asarray(part, dtype)[None] for part in result)
        n_rows = jnp.sum(train.weight > 0, dtype=jnp.int32)
        predictor = Predictor(coef, level, jnp.zeros((3, p), dtype), n_rows)
        sound = jnp.all(jnp.isfinite(coef)) & jnp.isfinite(level[0])
        status = jnp.where(sound, Status.CONVERGED.value, Status.INVALID_INPUT.value)
        return Fitted(predictor, status, jnp.int32(0))

    def account(self) -> Account:
        return Account(None, "a function supplied by the analyst")

    def settings(self) -> None:
        """A function is known by its program."""

    def fit_bytes(self, n: int, p: int) -> int:
        return 32 * n * p  # a guess


def users_own(
    name: str,
    function: Callable[..., Any],
    data: Data,
    splits: Splits,
    why_weights: str | None,
    kept: np.ndarray,
    family: Family,
) -> Method:
    """It gets what it asks for, and must take whatever it would be wrong to ignore.

    `why_weights` says why some rows will have a weight of 0, if any will.
    """
    needed = {
        "key": False,
        "sample_weight": why_weights or np.any(data.weight[splits.train.any(axis=0)] != 1),
        "offset": np.any(data.offset),
        "keep": len(kept) > 0,
    }
    parameters = inspect.signature(function).parameters
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    keywords = []
    for keyword, is_needed in needed.items():
        named = parameters.get(keyword)
        if is_needed and not (named or takes_any):
            why = f" ({why_weights})" if why_weights and keyword == "sample_weight" else ""
            raise ValueError(f"the function given as {name!r} must take {keyword}= here{why}")
        if is_needed or (named and (keyword == "key" or named.default in (named.empty, None))):
            keywords.append(keyword)
    return UsersOwn(function, tuple(keywords), tuple(kept.tolist()), family)
