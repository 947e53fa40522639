"""The types of what `compare` returns."""

from ._measures.comparison.comparison import Comparison, Instance
from ._measures.comparison.difference import Difference
from ._measures.comparison.figures import Band

__all__ = ["Band", "Comparison", "Difference", "Instance"]
