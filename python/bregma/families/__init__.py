"""Exponential families: one definition for decompositions, divergences, regions and approximation.

`family.natural(...)` packs the usual parameters. To add a family, subclass `Family`.
"""

from .base import Family, Support
from .discrete import Bernoulli, Categorical, Poisson
from .multivariate_normal import MultivariateNormal
from .normal import Normal
from .positive import Exponential, Gamma
from .simplex import Beta, Dirichlet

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
