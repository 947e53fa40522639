"""The type of what `confidence_region` returns."""

from ._theory.regions import ConfidenceRegion

__all__ = ["ConfidenceRegion"]
