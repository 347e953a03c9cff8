"""Likelihoods, the loss that they give a group of fits, and held-out scores."""

from jaxsparse._families.binomial import BINOMIAL
from jaxsparse._families.cox import Cox
from jaxsparse._families.family import Family
from jaxsparse._families.gaussian import GAUSSIAN
from jaxsparse._families.multinomial import Multinomial
from jaxsparse._families.poisson import POISSON

FAMILIES: dict[str, Family] = {
    family.name: family for family in (BINOMIAL, GAUSSIAN, POISSON, Multinomial(), Cox())
}
