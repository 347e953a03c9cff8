"""When forward selection stops: by a significance test, or by an information criterion."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, erfc, gammaincc, ndtri

from jaxsparse._methods.shuffled import robust_correlations
from jaxsparse._numerics.linalg import divide_or_zero

CRITERIA = ("search", "test", "aic", "bic", "ebic")
# From here on, a normal approximation to the F distribution beats `betainc` in float32.
_MANY_DEGREES = 300
# Of the level. Ranks are a second chance for strong effects, and the bounds have that much slack.
_RANKS_SHARE = 0.2


@dataclasses.dataclass(frozen=True)
class Rule:
    """Judges adding one feature to `size` others, which takes `gain` off a mean `deviance`."""

    criterion: str
    threshold: jax.Array
    n: jax.Array  # the number of rows as the likelihood has it: the weights' sum
    counts: jax.Array  # (rows,) the observations that a shuffle would deal, from `observations`
    p: int
    estimates_noise: bool
    fit_intercept: jax.Array
    n_added: int  # the free coefficients of one feature: one less than any classes
    sample_size: jax.Array  # for BIC

    def admits(self, gain: jax.Array, deviance: jax.Array, size: jax.Array) -> jax.Array:
        """Whether the feature enters."""
        sound = (gain > 0) & ((self._degrees(size) >= 1) | (not self.estimates_noise))
        if self.criterion == "test":
            return sound & (self.p_value(gain, deviance, size) < self.threshold)
        if self.criterion == "search":
            return sound & self._survives_search(self.p_value(gain, deviance, size), size)
        cost = self.n_added * (2 if self.criterion == "aic" else jnp.log(self.sample_size))
        if self.criterion == "ebic":
            # Chen and Chen (2008) add twice the log of the number of models of each size.
            count = size.astype(gain.dtype)
            cost += 2 * jnp.log(jnp.maximum((self.p - count) / (count + 1), 1))
        return sound & (self._likelihood_ratio(gain, deviance) > cost)

    def confirms(
        self, columns: jax.Array, gradient: jax.Array, curvature: jax.Array, size: jax.Array
    ) -> jax.Array:
        """For which columns a test against shuffles agrees, if the criterion needs far tails.

        The likelihood ratio's is too light with few rows, and where y does not follow the family.
        `columns` is what the model leaves of each, by least squares with `counts` for weights.
        `gradient` and `curvature` have a row for each class, and those share the level.
        """
        if self.criterion != "search":
            return jnp.bool_(True)
        level = self.threshold / jnp.maximum(self.p - size, 1).astype(gradient.dtype)
        n_tests = len(gradient) if self.n_added > 1 else 1
        z = jnp.maximum(-ndtri(level / n_tests / 2), 1)
        f_test = dataclasses.replace(self, n=jnp.sum(self.counts), estimates_noise=True)

        def of_class(gradient: jax.Array, curvature: jax.Array) -> jax.Array:
            residual, working = (divide_or_zero(gradient, own) for own in (self.counts, curvature))
            plain, by_rank = (
                # Least squares on a column would remove that share of the residuals' variance.
                f_test.p_value(correlation**2, jnp.ones_like(z), size)
                for correlation in robust_correlations(columns, residual, working, self.counts, z)
            )
            return jnp.minimum(plain, by_rank / _RANKS_SHARE)

        p_values = jax.vmap(of_class)(gradient[:n_tests], curvature[:n_tests])
        return self._survives_search(n_tests * jnp.min(p_values, axis=0), size)

    def _survives_search(self, p_value: jax.Array, size: jax.Array) -> jax.Array:
        """Bonferroni's correction for having taken the best of the features that are left."""
        return p_value * (self.p - size).astype(p_value.dtype) < self.threshold

    def p_value(self, gain: jax.Array, deviance: jax.Array, size: jax.Array) -> jax.Array:
        """Of the F test where the noise is estimated, and else of the likelihood-ratio test."""
        statistic = self._likelihood_ratio(gain, deviance)
        if not self.estimates_noise and self.n_added > 1:
            return gammaincc(jnp.full_like(statistic, self.n_added / 2), statistic / 2)
        if not self.estimates_noise:
            return erfc(jnp.sqrt(statistic / 2))
        degrees = jnp.maximum(self._degrees(size), 1)
        few = jnp.minimum(degrees, _MANY_DEGREES)
        exact = betainc(few / 2, jnp.full_like(few, 0.5), jnp.clip(1 - gain / deviance, 0, 1))
        nearly = erfc(jnp.sqrt(statistic * (degrees - 0.5) / self.n / 2))
        return jnp.where(degrees <= _MANY_DEGREES, exact, nearly)

    def _likelihood_ratio(self, gain: jax.Array, deviance: jax.Array) -> jax.Array:
        if self.estimates_noise:
            return -self.n * jnp.log1p(-jnp.minimum(gain / deviance, 1))
        return self.n * gain

    def _degrees(self, size: jax.Array) -> jax.Array:
        """The residual degrees of freedom, once the feature is in."""
        return self.n - size.astype(self.n.dtype) - 1 - self.fit_intercept.astype(self.n.dtype)
