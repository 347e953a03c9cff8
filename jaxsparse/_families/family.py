"""What is particular to one likelihood, as functions of the linear predictor `eta`."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse._families.numbers import Measurements, Numbers, Quantities
from jaxsparse._inputs.outcome import Outcome
from jaxsparse._inputs.parts import Part, code_of, is_own
from jaxsparse._inputs.spelling import setting, spelled
from jaxsparse._numerics.linalg import weighted_sum

_FAR = 30.0  # stands in for the infinite link of an outcome at a limit


class Family(Part):
    """The base of a family of your own. Pass an object of it as `family`.

    Define `mean`, `link` and `loss`, in JAX and element by element. The loss must be convex in the
    linear predictor `eta`, and least where that is `link(y)`. Its derivatives follow from it.
    The object's attributes must be plain numbers, and each new value compiles again.

    Attributes:
        name: For summaries; by default the class's, in lower case.
        limits: Those of the mean; by default none. An outcome may lie at a limit.
        has_dispersion: False if `loss` is the whole negative log-likelihood, with no unknown scale.
            The RVM needs that, and forward selection then takes likelihood ratios for F tests.
        depends_on_residual: True if `loss` is a function of `y - eta` alone. A `y` with a huge
            level then keeps its digits.
        max_move: How far `eta` may move before a quadratic model misleads; by default 1.

    Example:
        >>> import jax, jaxsparse as js
        >>> from jax.scipy.special import log_ndtr, ndtr, ndtri
        >>> class Probit(js.Family):
        ...     limits, has_dispersion = (0, 1), False
        ...
        ...     def mean(self, eta):
        ...         return ndtr(eta)
        ...
        ...     def link(self, mean):
        ...         return ndtri(mean)
        ...
        ...     def loss(self, y, eta):
        ...         return -y * log_ndtr(eta) - (1 - y) * log_ndtr(-eta)
        >>> fit = js.fit_glm([[-1.0], [1.0]], [0.1587, 0.8413], 1e-3, family=Probit())
        >>> round(float(fit.coef[0]), 2)
        1.0
    """

    limits: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    has_dispersion: ClassVar[bool] = True
    depends_on_residual: ClassVar[bool] = False
    max_move: ClassVar[float] = 1.0

    link_name: ClassVar[str] = "own"
    effect_name: ClassVar[str] = "slope"  # any other is a ratio: a coefficient's exponential
    is_canonical: ClassVar[bool] = False  # the loss's slope is `mean(eta) - y`
    is_quadratic: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True
    has_free_shift: ClassVar[bool] = False  # adding to all of a fit's members changes no loss
    shares_support: ClassVar[bool] = False  # a fit's members always take a feature together
    joins_rows: ClassVar[bool] = False  # a row's loss depends on other rows' predictors
    # A kind of `Loss` that solvers read in this one's place, where a fit joins rows or members.
    joint_loss: ClassVar[Any] = None

    @property
    def outcome(self) -> type[Outcome]:
        """The kind of its `y`."""
        if self.depends_on_residual:
            return Quantities
        return Measurements if self.has_dispersion else Numbers

    def settings(self) -> dict[str, Any]:
        """What a checkpoint records. These names are part of its format."""
        if is_own(self):
            return {"family": self.name, "family's code": code_of(self.loss)}
        parameters = {name: own for name, own in vars(self).items() if not name.startswith("n_")}
        return {"family": self.name} | parameters

    @property
    def n_members(self) -> int:
        """The members of a group that make up one fit: a row of coefficients each."""
        return 1

    def with_ties(self, ties: str) -> Self:
        """With the user's `ties`."""
        if ties != "efron":
            raise ValueError(f"{spelled('ties')} applies only to {setting('family', 'cox')}")
        return self

    def suited_to(self, outcome: Outcome) -> Self:
        """With whatever it takes from the data."""
        return self

    def observed(self, rows: Outcome) -> Any:
        """What scores take as `y`."""
        return rows.y

    def identified(self, intercept: Any) -> Any:
        """The intercept that is reported, where the loss leaves a part of it free."""
        return intercept

    def mean(self, eta: jax.Array) -> jax.Array:
        """The expected outcome."""
        raise NotImplementedError

    def link(self, mean: jax.Array) -> jax.Array:
        """The inverse of `mean`."""
        raise NotImplementedError

    def loss(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The negative log-likelihood, or any other convex loss. It may lack a function of `y`."""
        raise NotImplementedError

    def accepts(self, y: jax.Array) -> jax.Array:
        """Which outcomes are possible; by default, those within `limits`."""
        return self.allows(y)

    def perfect(self, y: jax.Array) -> jax.Array:
        """The `eta` that fits `y`, or a far one where none does."""
        inside = self.mean(jnp.zeros_like(y))  # which keeps the derivative finite
        is_open = jnp.isinf(far := self.link(jax.lax.stop_gradient(y)))
        return jnp.where(is_open, _FAR * jnp.sign(far), self.link(jnp.where(is_open, inside, y)))

    def deviance(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """Twice the loss in excess of a perfect fit's."""
        return 2 * (self.loss(y, eta) - self.loss(y, self.perfect(y)))

    def total_loss(self, y: Any, eta: jax.Array, weight: jax.Array) -> jax.Array:
        """Of the `observed` rows, which have these weights."""
        return weighted_sum(weight, self.loss(y, eta))

    def mean_deviance(self, y: Any, eta: jax.Array, weight: jax.Array) -> jax.Array:
        """The score of the rows with weight."""
        return weighted_sum(weight, self.deviance(y, eta)) / jnp.sum(weight)

    def squared_error(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """Of the expected outcome."""
        return (y - self.mean(eta)) ** 2

    def misclassified(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """For classes: 1 where the more probable one is wrong."""
        return jnp.where(eta > 0, 1 - y, y)

    def slope(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The loss's first derivative."""
        return _derivative(self.loss, y, eta)

    def curvature(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The loss's second derivative."""
        return _derivative(self.slope, y, eta)

    def third_derivative(self, y: jax.Array, eta: jax.Array) -> jax.Array:
        """The slope of `curvature`."""
        return _derivative(self.curvature, y, eta)

    def remainder(self, y: jax.Array, eta: jax.Array, move: jax.Array) -> jax.Array:
        """The change in loss from `eta` to `eta + move`, less its first-order part.

        Line searches use it because, near an optimum, the difference of two losses is noise.
        """
        exact = self.loss(y, eta + move) - self.loss(y, eta) - self.slope(y, eta) * move
        is_small = jnp.abs(move) < 0.03 * self.max_move
        return jnp.where(is_small, self.curvature(y, eta) * move**2 / 2, exact)

    def baseline(self, rows: Any, eta: jax.Array) -> Any:
        """What takes an intercept's place, if it has none: from (L, n) linear predictors."""
        raise NotImplementedError

    def smoothing(self, outcome: Outcome, worth: np.ndarray) -> np.ndarray:
        """The outcomes less Platt's (1999) targets, where each row is `worth` so many.

        Those are as if one more row of each kind went either way. They keep a few rows that are all
        called rightly from giving a recalibration an infinite slope.
        """
        return np.zeros(outcome.offset.shape)

    @property
    def may_separate(self) -> bool:
        """Whether an outcome can lie at a limit of the mean, which no finite `eta` reaches."""
        finite: Any = np.array([own for own in self.limits if math.isfinite(own)], np.float32)
        with jax.core.eval_context():
            return bool(np.any(self.accepts(finite)))

    def allows(self, mean: jax.Array) -> jax.Array:
        """Whether this is a possible mean."""
        return (mean >= self.limits[0]) & (mean <= self.limits[1])

    def escape(self, y: jax.Array) -> jax.Array:
        """The direction in which a row's loss falls for ever; 0 if it has a finite minimum."""
        return (y == self.limits[1]).astype(y.dtype) - (y == self.limits[0]).astype(y.dtype)


def _derivative(function: Callable[..., jax.Array], y: jax.Array, eta: jax.Array) -> jax.Array:
    return jax.jvp(functools.partial(function, y), (eta,), (jnp.ones_like(eta),))[1]
