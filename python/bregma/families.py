"""Exponential families: one definition for decompositions, divergences, regions and approximation.

`family.natural(...)` packs the usual parameters. To add a family, subclass `Family`.
"""

from ._theory.families.base import Family, Support
from ._theory.families.discrete import Bernoulli, Categorical, Poisson
from ._theory.families.multivariate_normal import MultivariateNormal
from ._theory.families.normal import Normal
from ._theory.families.positive import Exponential, Gamma
from ._theory.families.simplex import Beta, Dirichlet

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "Dirichlet",
    "Exponential",
    "Family",
    "Gamma",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "Support",
]
