"""The elastic net within bounds, and what a solver may ask of any penalty."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from jaxsparse._numerics.linalg import divide_or_zero, weighted_sum
from jaxsparse._numerics.sums import over_classes

# Ridge has no lambda_max, so its grid starts where this l1_ratio's would.
MIN_L1_RATIO = 1e-3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Penalty:
    """`lam * sum(l1 * abs(coef) + l2 / 2 * coef**2)`. Equal bounds hold a coordinate at 0.

    Arrays are (G, P), since each member's standardisation appears in its penalty. A concave kind
    overrides `tangent`: solvers take their steps on that, and the certificate is measured on it.
    One that is not separable overrides `pooled` and whatever else joins its coordinates.
    """

    scale: jax.Array  # the model's `s`
    lasso: jax.Array  # `l1` at an l1_ratio of 1
    l1: jax.Array
    l2: jax.Array
    lower: jax.Array
    upper: jax.Array
    gamma: jax.Array  # (): a second parameter, for the kinds that have one
    # JAX takes two dataclasses with the same fields for one, and so its caches would now and then
    # run one kind's program for another.
    kind: type | None = dataclasses.field(default=None, metadata={"static": True})

    is_convex: ClassVar[bool] = True
    is_separable: ClassVar[bool] = True  # it is a sum over single coordinates
    needs_isotropic_step: ClassVar[bool] = False  # see `isotropic`

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", type(self))

    @classmethod
    def of(cls, structure: jax.Array | None, n_classes: int, /, **fields: jax.Array) -> Self:
        """From the `structure` of `PathOptions`, the members in a fit, and the fields above."""
        return cls(**fields)  # type: ignore[arg-type]

    def pooled(self, values: jax.Array) -> jax.Array:
        """For each coordinate, the total over those that are penalised together with it."""
        return values

    def size(self, values: jax.Array) -> jax.Array:
        """Likewise, the Euclidean norm."""
        return jnp.abs(values)

    def tangent(self, coef: jax.Array, lam: jax.Array) -> "Penalty":
        """The elastic net that touches this penalty at `coef`, and lies nowhere below it."""
        return self

    def curvature(self, coef: jax.Array, lam: jax.Array) -> jax.Array:
        """The second derivative, off the kink, but for any `coupling`."""
        return lam * self.l2

    def coupling(self, coef: jax.Array, lam: jax.Array) -> jax.Array | None:
        """The Hessian times `v` is `curvature * v`, less `coupling * pooled(coupling * v)`."""
        return None

    def slope_at(self, coef: jax.Array, sign: jax.Array, lam: jax.Array) -> jax.Array:
        """The derivative, off the kink, for coefficients that keep this `sign`."""
        return lam * (self.tangent(coef, lam).l1 * sign + self.l2 * coef)

    def slope_change(self, old: jax.Array, new: jax.Array, lam: jax.Array) -> jax.Array:
        """How the derivative changes between two points, without the jumps at kinks."""
        return self.curvature((new + old) / 2, lam) * (new - old)

    def value(self, coef: jax.Array, lam: jax.Array) -> jax.Array:
        """Each member's penalty, (G,)."""
        size = jnp.abs(coef)
        return lam * weighted_sum(size, self.l1 + self.l2 * size / 2)

    def isotropic(self, stiffness: jax.Array) -> jax.Array:
        """About this stiffness, but one for which `proximal` is exact."""
        return stiffness

    def settled(self, coef: jax.Array, n_classes: int) -> jax.Array:
        """Adding to all of a fit's classes leaves its loss as it is, and may leave the penalty.

        Of such ties, this is the one whose classes have a mean of 0; or for a lasso, a median.
        """
        if n_classes == 1:
            return coef

        def over(reduce: Callable[..., jax.Array], values: jax.Array) -> jax.Array:
            return over_classes(reduce, values, n_classes)

        shift = jnp.where((self.l1 == 0) & (self.l2 == 0), over(jnp.mean, coef), 0)
        if self.is_convex and self.is_separable and n_classes % 2 == 0:
            for side in (1, -1):
                is_there = side * coef > 0
                has_half = over(jnp.sum, is_there.astype(jnp.int32)) == n_classes // 2
                nearest = over(jnp.min, jnp.where(is_there, side * coef, jnp.inf))
                shift += jnp.where(has_half & (self.l1 > 0) & (self.l2 == 0), side * nearest / 2, 0)
        return coef - jnp.where(jnp.isinf(self.lower) & jnp.isinf(self.upper), shift, 0)

    def proximal(self, target: jax.Array, stiffness: jax.Array, lam: jax.Array) -> jax.Array:
        """The minimiser of `stiffness / 2 * (coef - target)**2` plus the penalty."""
        pull = stiffness * target
        shrunk = pull - jnp.clip(pull, -lam * self.l1, lam * self.l1)
        return self.clip(shrunk / (stiffness + lam * self.l2))

    def steepest(self, coef: jax.Array, gradient: jax.Array, lam: jax.Array) -> jax.Array:
        """The objective's smallest subgradient within the bounds, which is 0 at the optimum."""
        smooth = gradient + lam * self.l2 * coef
        kink = lam * self.l1
        upwards = smooth + jnp.where(coef >= 0, kink, -kink)
        downwards = smooth + jnp.where(coef > 0, kink, -kink)
        # Written this way round so that a NaN coefficient gives NaN, and is never certified.
        rising = jnp.where(coef >= self.upper, 0, jnp.minimum(upwards, 0))
        return rising + jnp.where(coef <= self.lower, 0, jnp.maximum(downwards, 0))

    def pull(self, gradient: jax.Array) -> jax.Array:
        """How hard the loss draws a coefficient of 0 in a direction that its bounds allow."""
        may_move = jnp.where(gradient < 0, self.upper > 0, self.lower < 0)
        return jnp.where(may_move, jnp.abs(gradient), 0)

    def lambda_max(self, pull: jax.Array) -> jax.Array:
        """Each member's smallest lambda that holds every penalised coefficient at 0, (G,)."""
        kink = jnp.maximum(self.l1, MIN_L1_RATIO * self.lasso)
        return jnp.max(divide_or_zero(pull, kink), axis=1)

    def nearness(self, gradient: jax.Array, lam: jax.Array, slack: jax.Array) -> jax.Array:
        """What screening ranks: at 1, a coefficient of 0 violates optimality by `slack`."""
        return self.pull(gradient) / (lam * self.l1 + slack)

    def is_free(self, coef: jax.Array) -> jax.Array:
        """Where the objective is smooth: inside the bounds, and off the penalty's kink."""
        return (coef > self.lower) & (coef < self.upper) & ((coef != 0) | (self.l1 == 0))

    def is_out(self, coef: jax.Array) -> jax.Array | None:
        """Where a whole group is 0, and so can leave only along `steepest`."""
        return None

    def short_of_kinks(self, coef: jax.Array, heading: jax.Array) -> jax.Array:
        """Stop each coefficient at its bounds, and at any kink on its way from `heading`'s side."""
        return jnp.clip(coef, *self.smooth_interval(heading))

    def clip(self, coef: jax.Array) -> jax.Array:
        """The nearest coefficients within the bounds."""
        return jnp.clip(coef, self.lower, self.upper)

    def smooth_interval(self, sign: jax.Array) -> tuple[jax.Array, jax.Array]:
        """How far a coefficient of this sign can move before it meets a kink or a bound."""
        kinked = self.l1 > 0
        return (
            jnp.where(kinked & (sign > 0), 0, self.lower),
            jnp.where(kinked & (sign < 0), 0, self.upper),
        )

    def first_order_change(
        self, coef: jax.Array, gradient: jax.Array, moved: jax.Array, lam: jax.Array
    ) -> jax.Array:
        """The objective's change from `coef` to `moved`, with the loss taken as linear. (G,)"""
        step = moved - coef
        penalty = self.l1 * (jnp.abs(moved) - jnp.abs(coef)) + self.l2 * step * (coef + moved) / 2
        return jnp.sum(jnp.where(step == 0, 0, gradient * step + lam * penalty), axis=-1)

    def hold(self, held: jax.Array) -> Self:
        """The same penalty, with some coordinates held at 0."""
        lower, upper = (jnp.where(held, 0, bound) for bound in (self.lower, self.upper))
        return dataclasses.replace(self, lower=lower, upper=upper)

    def times(self, factor: jax.Array) -> Self:
        """The same penalty, with each coordinate's factor multiplied."""
        lasso, l1, l2 = (factor * field for field in (self.lasso, self.l1, self.l2))
        return dataclasses.replace(self, lasso=lasso, l1=l1, l2=l2)

    def with_weights(self, l1: jax.Array, l2: jax.Array) -> "Penalty":
        """An elastic net within the same bounds."""
        return Penalty(self.scale, self.lasso, l1, l2, self.lower, self.upper, self.gamma)

    def restrict(self, index: jax.Array) -> Self:
        """The penalty on some coordinates, with the others held at 0."""
        return self.map(lambda field: field[:, index])

    def map(self, function: Callable[[jax.Array], jax.Array]) -> Self:
        """Apply `function` to every (G, P) array, as to choose members or coordinates."""
        return jax.tree.map(lambda field: function(field) if field.ndim == 2 else field, self)
