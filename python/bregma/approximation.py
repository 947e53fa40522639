"""The type of what `approximate` returns."""

from ._theory.approximation.projection import Approximation

__all__ = ["Approximation"]
