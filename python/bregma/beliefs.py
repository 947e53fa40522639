"""Beliefs to approximate. Arrays of samples and `scipy.stats` distributions need no wrapping."""

from ._theory.beliefs.density import LogDensity
from ._theory.beliefs.mixture import Mixture
from ._theory.beliefs.points import Discrete, Grid

__all__ = ["Discrete", "Grid", "LogDensity", "Mixture"]
