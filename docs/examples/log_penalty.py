"""A new penalty: `gamma * lam**2 * log(1 + abs(b) / (gamma * lam))`."""

import jax

from jaxsparse._methods.options import PENALTIES
from jaxsparse._path.recipe import Gamma, Recipe
from jaxsparse._penalties.concave import Concave


@jax.tree_util.register_dataclass
class LogPenalty(Concave):
    def slope(self, size):
        return self.gamma / (self.gamma + size)


PENALTIES["log"] = Recipe("log", Gamma(5.0, lambda gamma: gamma > 1, "above 1"), LogPenalty)
