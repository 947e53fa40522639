"""The type of what `compare` returns."""

from ._measures.comparison import Comparison

__all__ = ["Comparison"]
