"""A new loss: positive outcomes whose spread grows with their mean."""

import jax.numpy as jnp

from jaxsparse._families import FAMILIES
from jaxsparse._families.family import Family
from jaxsparse._families.poisson import Counts


class GammaLoss(Family):
    name, link_name, outcome, limits = "gamma", "log", Counts, (0, jnp.inf)

    def mean(self, eta):
        return jnp.exp(eta)

    def link(self, mean):
        return jnp.log(mean)

    def loss(self, y, eta):
        return y * jnp.exp(-eta) + eta


FAMILIES["gamma"] = GammaLoss()
