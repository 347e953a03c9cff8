"""The group lasso (Yuan and Lin, 2006), and the sparse-group lasso (Simon et al., 2013).

A share `gamma` of the L1 term stays as it is. The rest becomes, for each group, the root of its
size times the Euclidean norm of its weighted coefficients. That is smooth but where a whole group
is 0, so steps treat a group as they treat one coordinate of a lasso.
"""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsparse._numerics.derivatives import safe_sqrt
from jaxsparse._numerics.linalg import divide_or_zero
from jaxsparse._numerics.sums import over_classes
from jaxsparse._penalties.penalty import MIN_L1_RATIO, Penalty

_MAX_ROOT_STEPS = 30


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupLasso(Penalty):
    """Its bounds are 0 or infinite."""

    group: jax.Array  # (P,): a number below P. The intercept's group has no penalty.
    root_size: jax.Array  # (P,): of the whole group, of which a working set may hold a part

    is_separable = False

    @classmethod
    def of(cls, structure: jax.Array | None, n_classes: int, /, **fields: jax.Array) -> Self:
        assert structure is not None
        group = jnp.pad(structure, (1, 0))
        size = jnp.bincount(group, length=len(group))[group].astype(fields["l1"].dtype)
        return cls(**fields, group=group, root_size=jnp.sqrt(size))  # type: ignore[arg-type]

    def restrict(self, index: jax.Array) -> Self:
        group, places = self.group[index], np.arange(len(index), dtype=np.int32)
        first_place = jnp.full_like(self.group, len(index)).at[group].min(places)
        own = {"group": first_place[group], "root_size": self.root_size[index]}
        return dataclasses.replace(super().restrict(index), **own)  # type: ignore[arg-type]

    def pooled(self, values: jax.Array) -> jax.Array:
        totals = jnp.zeros_like(values.T).at[self.group].add(values.T, mode="promise_in_bounds")
        return totals.at[self.group].get(mode="promise_in_bounds").T

    def size(self, values: jax.Array) -> jax.Array:
        # Squares in the data's own units could leave the range of float32.
        unit = lax.stop_gradient(self.largest(jnp.abs(values)))
        unit = jnp.where(unit > 0, unit, 1)
        return unit * safe_sqrt(self.pooled((values / unit) ** 2))

    def largest(self, values: jax.Array) -> jax.Array:
        """A maximum that is the same throughout each group."""
        return jnp.max(values, axis=-1, keepdims=True)

    @property
    def _alone(self) -> Penalty:
        """The terms that each coordinate has to itself."""
        return self.with_weights(self.gamma * self.l1, self.l2)

    @property
    def _weight(self) -> jax.Array:
        """Of each coordinate, in its group's norm."""
        return (1 - self.gamma) * self.root_size[None] * self.l1

    def _direction(self, coef: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The norm's gradient, or 0 at its kink; and the norm."""
        norm = self.size(self._weight * coef)
        return self._weight * divide_or_zero(self._weight * coef, norm), norm

    def value(self, coef: jax.Array, lam: jax.Array) -> jax.Array:
        return self._alone.value(coef, lam) + lam * jnp.sum(self._direction(coef)[0] * coef, -1)

    def slope_at(self, coef: jax.Array, sign: jax.Array, lam: jax.Array) -> jax.Array:
        return self._alone.slope_at(coef, sign, lam) + lam * self._direction(coef)[0]

    def curvature(self, coef: jax.Array, lam: jax.Array) -> jax.Array:
        return lam * self.l2 + self._weight * divide_or_zero(
            lam * self._weight, self._direction(coef)[1]
        )

    def coupling(self, coef: jax.Array, lam: jax.Array) -> jax.Array:
        direction, norm = self._direction(coef)
        return direction * jnp.sqrt(divide_or_zero(lam, norm))

    def slope_change(self, old: jax.Array, new: jax.Array, lam: jax.Array) -> jax.Array:
        (before, was), (after, now) = self._direction(old), self._direction(new)
        turn = jnp.where((was > 0) & (now > 0), after - before, 0)
        return lam * (self.l2 * (new - old) + turn)

    def first_order_change(
        self, coef: jax.Array, gradient: jax.Array, moved: jax.Array, lam: jax.Array
    ) -> jax.Array:
        # A difference of norms, as one of squares over their sum, keeps its digits.
        norms = self._direction(coef)[1] + self._direction(moved)[1]
        secant = self._weight * divide_or_zero(self._weight * (coef + moved), norms)
        return self._alone.first_order_change(coef, gradient + lam * secant, moved, lam)

    def proximal(self, target: jax.Array, stiffness: jax.Array, lam: jax.Array) -> jax.Array:
        free = self._alone.proximal(target, stiffness, lam)
        softness = self._weight * divide_or_zero(lam * self._weight, stiffness + lam * self.l2)
        norm = self._shrunk_norm(self._weight * free, softness)
        return jnp.where(softness > 0, free * divide_or_zero(norm, norm + softness), free)

    def _shrunk_norm(self, free: jax.Array, softness: jax.Array) -> jax.Array:
        """The root of `size(free / (norm + softness)) = 1`, or 0 if there is none.

        The reciprocal is concave in `norm`, so Newton's method rises to it (Moré and Sorensen,
        1983). Where a group's softness is even, that takes one step.
        """
        resolution = 0.1 * jnp.finfo(free.dtype).eps ** 0.5

        def rise(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            norm, _, steps = state
            inverse = divide_or_zero(1, norm + softness)
            squares = (free * inverse) ** 2
            total, slope = jnp.split(self.pooled(jnp.concatenate([squares, squares * inverse])), 2)
            step = jnp.maximum(divide_or_zero(total * (jnp.sqrt(total) - 1), slope), 0)
            return norm + step, jnp.any(step * inverse > resolution), steps + 1

        start: tuple = (jnp.zeros_like(free), jnp.bool_(True), jnp.int32(0))
        return lax.while_loop(lambda s: s[1] & (s[2] < _MAX_ROOT_STEPS), rise, start)[0]

    def steepest(self, coef: jax.Array, gradient: jax.Array, lam: jax.Array) -> jax.Array:
        direction, norm = self._direction(coef)
        alone = self._alone.steepest(coef, gradient + lam * direction, lam)
        pull = self.size(divide_or_zero(alone, self._weight))
        left = divide_or_zero(jnp.maximum(pull - lam, 0), pull)
        return jnp.where((norm == 0) & (self._weight > 0), left * alone, alone)

    def lambda_max(self, pull: jax.Array) -> jax.Array:
        """The penalty's dual norm: the most that `pull` gains along any direction, for its cost.

        Dinkelbach's method takes the best direction for the last ratio, which then rises.
        """
        pull = divide_or_zero(pull, jnp.maximum(self.l1, MIN_L1_RATIO * self.lasso))
        just_below = 1 - 4 * jnp.finfo(pull.dtype).eps

        def ratio(pull: jax.Array, lam: jax.Array) -> jax.Array:
            way = lax.stop_gradient(jnp.maximum(pull - just_below * self.gamma * lam, 0))
            way = divide_or_zero(way, self.size(way))
            cost = (1 - self.gamma) * self.root_size[None]
            return divide_or_zero(self.pooled(way * pull), cost + self.gamma * self.pooled(way))

        def rise(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            lam, _, steps = state
            higher = lax.stop_gradient(jnp.max(ratio(pull, lam), axis=1, keepdims=True))
            return jnp.maximum(higher, lam), jnp.any(just_below * higher > lam), steps + 1

        start: tuple = (jnp.zeros_like(pull[:, :1]), jnp.bool_(True), jnp.int32(0))
        lam = lax.while_loop(lambda s: s[1] & (s[2] < _MAX_ROOT_STEPS), rise, start)[0]
        return jnp.max(ratio(pull, just_below * lam), axis=1)

    def nearness(self, gradient: jax.Array, lam: jax.Array, slack: jax.Array) -> jax.Array:
        alone = self._alone
        left = jnp.maximum(self.pull(gradient) - lam * alone.l1, 0)
        together = self.size(jnp.where(self.l1 > 0, left / (lam * self._weight + slack), 0))
        together = jnp.where(self.l1 > 0, self.gamma + (1 - self.gamma) * together, jnp.inf)
        own = alone.nearness(gradient, lam, slack)
        return jnp.where(self.gamma < 1, jnp.minimum(own, together), own)

    def is_free(self, coef: jax.Array) -> jax.Array:
        return self._alone.is_free(coef) & ~self.is_out(coef)

    def is_out(self, coef: jax.Array) -> jax.Array:
        return (self._weight > 0) & (self._direction(coef)[1] == 0)

    def short_of_kinks(self, coef: jax.Array, heading: jax.Array) -> jax.Array:
        coef = self._alone.short_of_kinks(coef, heading)
        has_turned = self.pooled(self._direction(heading)[0] * coef) <= 0
        return jnp.where(has_turned & (self._weight > 0), 0, coef)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class AcrossClasses(GroupLasso):
    """A group holds its features' coefficients for all the classes. Its size counts features."""

    n_classes: int = dataclasses.field(metadata={"static": True})
    has_groups: bool = dataclasses.field(metadata={"static": True})  # of more than one feature

    @classmethod
    def of(cls, structure: jax.Array | None, n_classes: int, /, **fields: jax.Array) -> Self:
        own: dict = {"n_classes": n_classes, "has_groups": structure is not None}
        if structure is None:
            structure = jnp.arange(1, fields["l1"].shape[1], dtype=jnp.int32)
        return super().of(structure, 1, **own, **fields)

    def pooled(self, values: jax.Array) -> jax.Array:
        values = super().pooled(values) if self.has_groups else values
        return over_classes(jnp.sum, values, self.n_classes)

    def largest(self, values: jax.Array) -> jax.Array:
        values = super().largest(values) if self.has_groups else values
        return over_classes(jnp.max, values, self.n_classes)

    def proximal(self, target: jax.Array, stiffness: jax.Array, lam: jax.Array) -> jax.Array:
        """One feature's classes are equally stiff, so they all shrink by the same share."""
        if self.has_groups:
            return super().proximal(target, stiffness, lam)
        free = self._alone.proximal(target, stiffness, lam)
        kink = lam * self._weight
        pull = divide_or_zero(free * (stiffness + lam * self.l2), kink)
        return jnp.where(kink > 0, free * jnp.maximum(1 - lax.rsqrt(self.pooled(pull**2)), 0), free)
