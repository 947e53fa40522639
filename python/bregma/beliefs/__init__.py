"""Beliefs to approximate. Arrays of samples and `scipy.stats` distributions need no wrapping."""

from .density import LogDensity
from .mixture import Mixture
from .points import Discrete, Grid

__all__ = ["Discrete", "Grid", "LogDensity", "Mixture"]
