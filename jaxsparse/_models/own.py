"""A function of the user's, as a method of a study or of a permutation test."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._design.design import Predictor
from jaxsparse._families.choosing import as_argument
from jaxsparse._families.family import Family
from jaxsparse._inputs.data import Data
from jaxsparse._models.model import STATIC, Account, Cost, Fitted, Model, fitted_of, single_fit
from jaxsparse._numerics.linalg import dot
from jaxsparse._numerics.status import Status
from jaxsparse._results.fit import SingleFit
from jaxsparse._results.report import is_batch


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OwnModel(Model):
    """`function(X, y, ...)`, which is given the named `keywords`. It has no options."""

    function: Callable[..., Any] = dataclasses.field(metadata=STATIC)
    keywords: tuple[str, ...] = dataclasses.field(metadata=STATIC)
    keep: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    likelihood: Family = dataclasses.field(metadata=STATIC)

    name, reads = "own", ()

    @classmethod
    def checked(  # type: ignore[override]
        cls,
        data: Data,
        /,
        name: str,
        function: Callable[..., Any],
        family: Family,
        keep: np.ndarray,
        why_weights: str | None,
    ) -> tuple[Data, Self]:
        """It gets what it asks for, and must take whatever it would be wrong to ignore.

        `why_weights` says why some rows will have a weight of 0, if any will.
        """
        needed = {
            "key": False,
            "sample_weight": why_weights or not np.isin(data.weight, (0, 1)).all(),
            "offset": np.any(data.offset),
            "keep": len(keep) > 0,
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
        return data, cls(None, function, tuple(keywords), tuple(keep.tolist()), family)

    def fit(self, data: Data) -> Any:
        offered = {"key": self.key, "sample_weight": data.weight, "offset": data.offset}
        offered["keep"] = np.array(self.keep, int)
        keywords = {name: offered[name] for name in self.keywords}
        return self.function(data.X, data.outcome.as_argument(), **keywords)

    def select(self, train: Data, key: jax.Array) -> Fitted:
        result = dataclasses.replace(self, key=key).fit(train)
        classes, p, dtype = train.offset.shape[1:], train.X.shape[1], train.X.dtype
        if isinstance(fit := single_fit(result), SingleFit) and not is_batch(fit):
            if (own := as_argument(fit._family)) != (wanted := as_argument(self.family)):
                raise ValueError(f"a method fits family {own!r}, not {wanted!r}")
            if fit.coef.shape[-1] == p:
                return fitted_of(result)
        shapes = [(*classes, p), classes]
        if not isinstance(result, tuple | list) or list(map(jnp.shape, result)) != shapes:
            raise ValueError(
                "a method's function must return one fit of jaxsparse's, or (coef, intercept) "
                f"with the shapes {shapes[0]} and {shapes[1]}"
            )
        coef, level = (jnp.asarray(part, dtype)[None] for part in result)
        if not self.family.has_intercept:  # risks are relative to the mean training row's
            level = -dot(coef, dot(train.weight / jnp.sum(train.weight), train.X))
        n_rows = jnp.sum(train.weight > 0, dtype=jnp.int32)
        predictor = Predictor(coef, level, jnp.zeros((3, p), dtype), n_rows)
        sound = jnp.all(jnp.isfinite(coef)) & jnp.all(jnp.isfinite(level))
        status = jnp.where(sound, Status.CONVERGED.value, Status.INVALID_INPUT.value)
        return Fitted(predictor, status, jnp.int32(0))

    def cost(self, shape: tuple[int, int]) -> Cost:
        return Cost(shape, ("its own search",), 32 * shape[0] * shape[1])  # a guess

    def sharing_x(self) -> Self:
        return self

    @property
    def family(self) -> Family:
        return self.likelihood

    def unpenalised(self, p: int) -> np.ndarray:
        return np.isin(np.arange(p), self.keep)

    def account(self) -> Account:
        return Account(None, "a function supplied by the analyst")

    def settings(self) -> None:
        """A function is known by its program."""
